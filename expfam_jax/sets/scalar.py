"""Sets of numbers."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import special
from expfam_jax.sets.base import SLACK, Set, temper, untemper
from expfam_jax.special.elementary import floats


def is_infinite(bound: Any) -> bool:
    """Whether a bound is infinite as declared. One that comes from a parameter never is."""
    return isinstance(bound, float) and math.isinf(bound)


def beside(x: Array, side: int) -> Array:
    """The nearest float above x (1) or below it (−1), passing over those too small to be normal."""
    x = lax.stop_gradient(x)
    limits, step = jnp.finfo(x.dtype), side * (jnp.nextafter(x, side * jnp.inf) - x)
    return x + side * jnp.where(step >= limits.tiny, step, limits.tiny + limits.eps * abs(x))


@dataclass(frozen=True)
class Interval(Set):
    """The reals between two bounds, each of which is included if `closed` says so."""

    low: Any = -math.inf
    high: Any = math.inf
    closed: tuple[bool, bool] = (False, False)

    @property
    def has_edge(self) -> bool:
        return any(self.closed)

    @property
    def has_units(self) -> bool:
        return is_infinite(self.low) and is_infinite(self.high) and not self.has_edge

    def contains(self, x: Any) -> Array:
        (x,) = floats(x)
        # Comparing with the largest float, and not with infinity, lets XLA vectorise the test.
        most = float(jnp.finfo(x.dtype).max)
        above = x >= -most if is_infinite(self.low) else x > self.low
        below = x <= most if is_infinite(self.high) else x < self.high
        closed_low, closed_high = self.closed
        return (x >= self.low if closed_low else above) & (x <= self.high if closed_high else below)

    def interior(self, x: Any) -> Array:
        return Interval(self.low, self.high).contains(x)

    def from_unconstrained(self, u: Any) -> Array:
        if is_infinite(self.low):
            return jnp.asarray(u) if is_infinite(self.high) else self.high - jnp.exp(-u)
        if is_infinite(self.high):
            return self.low + jnp.exp(u)
        return self.low + (self.high - self.low) * special.sigmoid(u)

    def to_unconstrained(self, x: Any) -> Array:
        if is_infinite(self.low):
            return jnp.asarray(x) if is_infinite(self.high) else -jnp.log(self.high - x)
        if is_infinite(self.high):
            return jnp.log(x - self.low)
        return special.log_ratio(x - self.low, self.high - x)

    def from_tempered(self, u: Array) -> Array:
        if is_infinite(self.low) and is_infinite(self.high):
            return u
        return self.inside(self.from_unconstrained(temper(u)))

    def to_tempered(self, x: Array) -> Array:
        if is_infinite(self.low) and is_infinite(self.high):
            return x
        return untemper(self.to_unconstrained(x))

    def inside(self, x: Array) -> Array:
        most = float(jnp.finfo(x.dtype).max)
        low = -most if is_infinite(self.low) else beside(jnp.asarray(self.low, x.dtype), 1)
        high = most if is_infinite(self.high) else beside(jnp.asarray(self.high, x.dtype), -1)
        return jnp.where(x < low, low, jnp.where(x > high, high, x))

    def move(self, x: Array, step: Array) -> Array:
        if is_infinite(self.high) and not is_infinite(self.low):
            # A logarithm would keep fewer of x's digits than a product does.
            return self.low + (x - self.low) * jnp.exp(step)
        return super().move(x, step)

    def resolution(self, x: Array, spread: Array) -> Array | float:
        unbounded = is_infinite(self.low) and is_infinite(self.high)
        return abs(x) + jnp.minimum(spread, 1) if unbounded else 1.0

    def widen(self, x: Array, error: Array) -> Array:
        return self.move(x, jax.jvp(self.to_unconstrained, (x,), (error,))[1])

    def snap(self, x: Array) -> Array:
        for bound in (self.low, self.high):
            x = jnp.where(abs(x - bound) < SLACK, bound, x)
        return x

    def __str__(self) -> str:
        return f"{'(['[self.closed[0]]}{self.low}, {self.high}{')]'[self.closed[1]]}"


@dataclass(frozen=True)
class Circle(Set):
    """Angles in radians. Any finite number is one."""

    def contains(self, x: Any) -> Array:
        return jnp.isfinite(x)

    def from_unconstrained(self, u: Any) -> Array:
        return u - 2 * math.pi * jnp.round(u / (2 * math.pi))

    def to_unconstrained(self, x: Any) -> Array:
        return jnp.asarray(x)

    def from_tempered(self, u: Array) -> Array:
        return u

    def __str__(self) -> str:
        return "the finite angles"


@dataclass(frozen=True)
class Integers(Set):
    """The integers from `low` to `high`, both included. Unconstrained reals map by rounding."""

    low: Any = -math.inf
    high: Any = math.inf
    discrete: ClassVar[bool] = True

    def contains(self, x: Any) -> Array:
        closed = (not is_infinite(self.low), not is_infinite(self.high))
        return Interval(self.low, self.high, closed).contains(x) & (x == jnp.floor(x))

    def from_unconstrained(self, u: Any) -> Array:
        return jnp.floor(Interval(self.low, self.high + 1).from_unconstrained(u))

    def to_unconstrained(self, x: Any) -> Array:
        return Interval(self.low, self.high + 1).to_unconstrained(x + 0.5)

    def __str__(self) -> str:
        return f"the integers from {self.low} to {self.high}"


@dataclass(frozen=True)
class Truncated(Set):
    """The members of `whole` from `lower` to `upper`, both included. Either may be infinite."""

    whole: Interval | Integers
    lower: Any
    upper: Any

    @property
    def discrete(self) -> bool:
        return self.whole.discrete

    def contains(self, x: Any) -> Array:
        return self.whole.contains(x) & (x >= self.lower) & (x <= self.upper)

    def interior(self, x: Any) -> Array:
        return self.whole.interior(x) & self.contains(x)

    def from_unconstrained(self, u: Any) -> Array:
        return self.inside(self.whole.from_unconstrained(u))

    def to_unconstrained(self, x: Any) -> Array:
        return self.whole.to_unconstrained(x)

    def inside(self, x: Array) -> Array:
        lower, upper = self.lower, self.upper
        if self.discrete:
            lower, upper = jnp.ceil(lower), jnp.floor(upper)
        return self.whole.inside(jnp.where(x < lower, lower, jnp.where(x > upper, upper, x)))

    def __str__(self) -> str:
        return f"{self.whole}, from {self.lower} to {self.upper}"


real = Interval()
extended_real = Interval(closed=(True, True))
positive = Interval(0)
nonnegative = Interval(0, closed=(True, False))
negative = Interval(high=0)
unit_interval = Interval(0, 1, closed=(True, True))
circle = Circle()
integers = Integers()
counts = Integers(0)
binary = Integers(0, 1)
