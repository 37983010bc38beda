"""Sets of numbers."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import special
from expfam_jax.sets.base import SLACK, Set
from expfam_jax.special.elementary import floats


def _is_infinite(bound: Any) -> bool:
    return isinstance(bound, float) and math.isinf(bound)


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
        return _is_infinite(self.low) and _is_infinite(self.high) and not self.has_edge

    def contains(self, x: Any) -> Array:
        (x,) = floats(x)
        # Comparing with the largest float, and not with infinity, lets XLA vectorise the test.
        most = float(jnp.finfo(x.dtype).max)
        above = x >= -most if _is_infinite(self.low) else x > self.low
        below = x <= most if _is_infinite(self.high) else x < self.high
        closed_low, closed_high = self.closed
        return (x >= self.low if closed_low else above) & (x <= self.high if closed_high else below)

    def interior(self, x: Any) -> Array:
        return Interval(self.low, self.high).contains(x)

    def from_unconstrained(self, u: Any) -> Array:
        if _is_infinite(self.low):
            return jnp.asarray(u) if _is_infinite(self.high) else self.high - jnp.exp(-u)
        if _is_infinite(self.high):
            return self.low + jnp.exp(u)
        return self.low + (self.high - self.low) * special.sigmoid(u)

    def to_unconstrained(self, x: Any) -> Array:
        if _is_infinite(self.low):
            return jnp.asarray(x) if _is_infinite(self.high) else -jnp.log(self.high - x)
        if _is_infinite(self.high):
            return jnp.log(x - self.low)
        return special.log_ratio(x - self.low, self.high - x)

    def move(self, x: Array, step: Array) -> Array:
        if _is_infinite(self.high) and not _is_infinite(self.low):
            # A logarithm would keep fewer of x's digits than a product does.
            return self.low + (x - self.low) * jnp.exp(step)
        return super().move(x, step)

    def resolution(self, x: Array, spread: Array) -> Array | float:
        unbounded = _is_infinite(self.low) and _is_infinite(self.high)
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

    def __str__(self) -> str:
        return "the finite angles"


@dataclass(frozen=True)
class Integers(Set):
    """The integers from `low` to `high`, both included. Unconstrained reals map by rounding."""

    low: Any = -math.inf
    high: Any = math.inf
    discrete: ClassVar[bool] = True

    def contains(self, x: Any) -> Array:
        closed = (not _is_infinite(self.low), not _is_infinite(self.high))
        return Interval(self.low, self.high, closed).contains(x) & (x == jnp.floor(x))

    def from_unconstrained(self, u: Any) -> Array:
        return jnp.floor(Interval(self.low, self.high + 1).from_unconstrained(u))

    def to_unconstrained(self, x: Any) -> Array:
        return Interval(self.low, self.high + 1).to_unconstrained(x + 0.5)

    def __str__(self) -> str:
        return f"the integers from {self.low} to {self.high}"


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
