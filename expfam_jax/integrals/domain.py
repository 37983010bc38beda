"""The range of an integral: where its anchors lie, where floats give out, and how its ends move."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import sets
from expfam_jax.arrays import is_traced
from expfam_jax.integrals import panel
from expfam_jax.integrals.panel import ORDER
from expfam_jax.sets.scalar import is_infinite
from expfam_jax.special import log1mexp


class End(NamedTuple):
    """What lies past the last floats on one side, taken to follow the power law seen there.

    Along their first axis, the points are the outermost and two more, evenly spaced in log distance
    from the anchor. Other axes hold several ends.
    """

    points: Array
    anchor: Array

    @classmethod
    def at(cls, x: Array, anchor: Array, outwards: Any) -> Self:
        """The end past x, which lies further from the anchor if `outwards`, and else nearer."""
        # A long baseline beats rounding, but floats near any anchor other than 0 leave no room.
        inwards = jnp.where(anchor == 0, jnp.maximum(abs(x) ** (-1 / 3), 2), 2)
        ratio = jnp.where(outwards, 2.0**-16, inwards).astype(x.dtype)
        return cls(jnp.stack([x, *(anchor + (x - anchor) * r for r in (ratio, ratio**2))]), anchor)

    def log_scale(
        self, values: Array, used: Array, cuts: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """The log of the mass over the integrand at the first point, and its relative error."""
        used &= (values[0] > -jnp.inf) & (values[1] > -jnp.inf)
        logs, values = jnp.log(abs(self.points - self.anchor)), jnp.where(used, values, 0)
        first, second = (
            ((values + logs)[k + 1] - (values + logs)[k]) / abs(logs[k + 1] - logs[k])
            for k in (0, 1)
        )
        falls = used & (first > 0)
        slope = jnp.where(falls, first, jnp.finfo(values.dtype).eps)
        noise = 4 * jnp.finfo(values.dtype).eps * abs(logs[0] / (logs[1] - logs[0])) / slope
        error = jnp.clip(abs(second / slope - 1) - jnp.minimum(noise, 0.03), 0, 1)
        # A cut between the anchor and the first point leaves only a part of the power law.
        gap = jnp.where(self.points[0] > self.anchor, cuts[0] - self.anchor, self.anchor - cuts[1])
        partial = (logs[1] > logs[0]) & (gap > 0) & (jnp.log(gap) < logs[0])
        share = log1mexp(slope * jnp.where(partial, jnp.log(gap) - logs[0], -1))
        scale = logs[0] - jnp.log(slope) + jnp.where(partial, share, 0)
        return scale, lax.stop_gradient(jnp.where(falls, error, 1))


def _drift(bound: Any) -> Any:
    """Zero, with the derivatives of the bound."""
    return bound - lax.stop_gradient(bound) if is_traced(bound) else 0


@dataclass(frozen=True)
class Domain:
    """The part from `lower` to `upper` of a set that runs from `low` to `high`.

    An end of the set that is infinite is None, and so is a cut that is not made. For integers the
    upper ends are one past the last.

    Panels stay where they are under differentiation. The set's own ends, where the integrand may be
    singular, carry the integrand along with them. A cut moves by adding a sliver of no width.
    """

    low: Any
    high: Any
    lower: Any
    upper: Any
    discrete: bool
    dtype: Any

    @classmethod
    def of(cls, support: Any, dtype: Any) -> Self:
        cut = isinstance(support, sets.Truncated)
        whole = support.whole if cut else support
        low, high = (None if is_infinite(end) else end for end in (whole.low, whole.high))
        lower, upper = (support.lower, support.upper) if cut else (None, None)
        if support.discrete:
            high = None if high is None else high + 1
            lower, upper = (
                (jnp.ceil(support.lower), jnp.floor(support.upper) + 1) if cut else (None, None)
            )
        return cls(low, high, lower, upper, support.discrete, dtype)

    def _fixed(self, value: Any, default: float) -> Array:
        return lax.stop_gradient(jnp.asarray(default if value is None else value, self.dtype))

    def clip(self, x: Array) -> Array:
        """x, or the nearest point of the domain that panels may reach."""
        most = float(jnp.finfo(self.dtype).max) / 16
        low, high = self.anchors()
        if not self.discrete:
            low, high = low + self.margin(low), high - self.margin(high)
        else:
            low, high = low + ORDER, high - ORDER
        x = jnp.clip(x, -most if self.low is None else low, most if self.high is None else high)
        return jnp.clip(x, *self.cuts())

    def ends(self) -> tuple[Array, Array]:
        """Where the cdf last is 0, and where it first is 1."""
        low = jnp.asarray(-math.inf if self.low is None else self.low, self.dtype)
        high = jnp.asarray(math.inf if self.high is None else self.high, self.dtype)
        if self.lower is not None:
            low = jnp.where(self.lower > low, self.lower, low)
            high = jnp.where(self.upper < high, self.upper, high)
        return low - int(self.discrete), high - int(self.discrete)

    def inside(self, x: Array) -> Array:
        """Whether x is strictly between the set's own ends."""
        return (x > self._fixed(self.low, -math.inf)) & (x < self._fixed(self.high, math.inf))

    def cuts(self) -> tuple[Array, Array]:
        return self._fixed(self.lower, -math.inf), self._fixed(self.upper, math.inf)

    def anchors(self) -> tuple[Array, Array]:
        """Those of the two ends. Where an end is infinite, its place is taken by 0."""
        room = ORDER * self.discrete
        return self._fixed(self.low, 0) - room, self._fixed(self.high, 0) + room

    def margin(self, anchor: Array) -> Array:
        """The least distance from an anchor at which floats still tell panels apart."""
        limits = jnp.finfo(self.dtype)
        # A second derivative in a moving end divides by the square of this.
        least = float(limits.tiny) ** 0.5 * 16 if self.moves else float(limits.tiny) * 2**24
        return jnp.maximum(4 * limits.eps * abs(anchor), least)

    def layout(self) -> tuple[Array, End | None]:
        """The low, high and anchor of the first panels, and the ends past them if there are any."""
        most = jnp.asarray(float(jnp.finfo(self.dtype).max) / 16, self.dtype)
        low, high = self._fixed(self.low, 0), self._fixed(self.high, 0)
        finite = self.low is not None and self.high is not None
        middle = low / 2 + high / 2
        middle = jnp.floor(middle) if self.discrete else middle
        sides = [(low, 1, middle if finite else most)] * (self.low is not None or self.high is None)
        sides += [(high, -1, middle if finite else -most)] * (
            self.high is not None or self.low is None
        )
        panels, ends = [], []
        for start, sign, stop in sides:
            anchor = start - sign * ORDER * self.discrete
            margin = self.margin(anchor)
            offsets = (
                [0, ORDER, panel.smooth_beyond(self.dtype)]
                if self.discrete
                else [margin, margin + 1]
            )
            edges = [sign * jnp.minimum(sign * start + offset, sign * stop) for offset in offsets]
            ends += [(edges[0], anchor, False)] * (not self.discrete)
            ends += [(stop, anchor, True)] * (not finite)
            panels += [(a, b, anchor) for a, b in itertools.pairwise([*edges, stop][::sign])]
        low, high, anchor = (jnp.stack(column) for column in zip(*panels, strict=True))
        first = jnp.stack([jnp.clip(low, *self.cuts()), jnp.clip(high, *self.cuts()), anchor])
        return first, End.at(*map(jnp.array, zip(*ends, strict=True))) if ends else None

    def _motion(self) -> tuple[Array, Any, Any]:
        """A point, how it moves, and how the domain stretches about it."""
        low, high = self._fixed(self.low, 0), self._fixed(self.high, 0)
        if self.low is None or self.high is None:
            return low, _drift(self.low) + _drift(self.high), 0
        return low, _drift(self.low), (_drift(self.high) - _drift(self.low)) / (high - low)

    @property
    def moves(self) -> bool:
        return not self.discrete and is_traced((self.low, self.high))

    def push(self, x: Array) -> Array:
        """The point that a fixed one stands for, as the ends of the set move."""
        if not self.moves:
            return x
        origin, shift, stretch = self._motion()
        return x + (shift + stretch * (x - origin))

    def pull(self, x: Array) -> Array:
        """The inverse of `push`."""
        if not self.moves:
            return x
        origin, shift, stretch = self._motion()
        return x - (shift + stretch * (x - origin)) / (1 + stretch)

    def log_stretch(self) -> Array:
        """The logarithm of the derivative of `push`."""
        return jnp.log1p(jnp.asarray(self._motion()[2], self.dtype))

    def sliver(self, x: Array, live: Array, elsewhere: Array) -> tuple[Array, Array]:
        """The midpoint and the width of what x sweeps as it moves. Two derivatives are exact."""
        x = self.pull(jnp.where(live, x, lax.stop_gradient(self.push(elsewhere))))
        width = jnp.where(live, _drift(x), 0).astype(self.dtype)
        return lax.stop_gradient(x) + width / 2, width
