"""Expectations over a scalar support, by a rule that finds the mass and checks its total."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.core.member import Member
from expfam_jax.sets import Circle, Integers

NODES = 512


class Rule(NamedTuple):
    """Nodes, at `offset` from `centre`, and the probability that each stands for."""

    x: Array
    centre: Array
    offset: Array
    mass: Array
    beyond: Array  # per node, a bound on the probability left out past it

    def expect(self, values: Array) -> Array:
        """The mean of a function from its values at the nodes, or NaN if some is missed."""
        slack = float(jnp.finfo(self.mass.dtype).eps) ** 0.42
        values = jnp.where(self.mass > 0, values, 0)
        total = self.mass.sum()
        missed = (self.beyond * abs(values)).sum() > slack * (self.mass * abs(values)).sum()
        return jnp.where(
            (abs(total - 1) > slack) | missed, jnp.nan, (self.mass * values).sum() / total
        )


def rule(member: Member) -> Rule:
    """The rule for a member. Its nodes are fixed, and its masses carry the derivatives."""
    fixed = member.at(lax.stop_gradient(member.values))
    nodes = _integers if member.declaration.outline.discrete else _reals
    x, centre, offset, weight, width = lax.stop_gradient(nodes(fixed))
    live = (weight > 0) & (jax.vmap(lambda x: _log_density(fixed, x))(x) > -jnp.inf)
    x = jnp.where(live, x, centre)
    density = jnp.exp(jax.vmap(lambda x: _log_density(member, x))(x))
    mass, beyond = (jnp.where(live, w, 0) * density for w in (weight, width))
    return Rule(x, centre, offset, mass, lax.stop_gradient(beyond))


def _log_density(member: Member, x: Array) -> Array:
    value = member.log_density(x)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


def _peak(height: Callable[[Array], Array], dtype: Any) -> Array:
    """Where a function of one real number is highest, by zooming in on a grid in asinh."""
    grid = np.linspace(-1, 1, 65, dtype=dtype)

    def zoom(best: Array, span: Array) -> tuple[Array, None]:
        points = best + span * grid
        return points[jnp.argmax(jax.vmap(height)(jnp.sinh(points)))], None

    spans = 45 / 32.0 ** np.arange(jnp.finfo(dtype).nmant // 5 + 2)
    return jnp.sinh(lax.scan(zoom, jnp.zeros((), dtype), jnp.asarray(spans, dtype))[0])


def _reach(height: Callable[[Array], Array], dtype: Any, drop: float) -> Array:
    """How far below and above 0 the function last comes within `drop` of its value there."""
    floor = height(jnp.zeros((), dtype)) - drop

    def farthest(side: Array) -> Array:
        reach = jnp.ones((), dtype)
        for factors in (4.0 ** np.arange(-32, 32), 4 ** np.linspace(-1, 0, 25)):
            distances = reach * factors.astype(dtype)
            high = jax.vmap(height)(side * distances[:-1]) > floor
            reach = jnp.where(high, distances[1:], distances[0]).max()
        return reach

    return jax.vmap(farthest)(jnp.array([-1, 1], dtype))


def _reals(member: Member) -> tuple[Array, ...]:
    """A tanh-sinh rule on each side of the mode, in the support's unconstrained coordinates."""
    support, dtype = member.support(), member.dtype

    def height(point: Callable[[Array], Array], u: Array) -> Array:
        x, slope = jax.jvp(point, (u,), (jnp.ones_like(u),))
        return jnp.where(support.interior(x), _log_density(member, x) + jnp.log(slope), -jnp.inf)

    periodic = isinstance(support, Circle)
    if periodic and member.form.pivot:
        centre = member["pivot"]
    else:
        mode = _peak(lambda u: height(support.from_unconstrained, u), dtype)
        centre = support.from_unconstrained(mode)

    def point(u: Array) -> Array:
        return centre + u if periodic else support.move(centre, u)

    reach = _reach(lambda u: height(point, u), dtype, 100)
    reach = jnp.minimum(reach, math.pi) if periodic else reach
    t, spacing = np.linspace(-3.2, 3.2, NODES // 2, retstep=True)
    unit = 1 / (1 + np.exp(-math.pi * np.sinh(t)))
    weight = spacing * math.pi * np.cosh(t) * unit * unit[::-1]
    u = (reach[:, None] * np.stack([-unit, unit]).astype(dtype)).ravel()
    x, slope = jax.jvp(jax.vmap(point), (u,), (jnp.ones_like(u),))
    slope = jnp.where(support.interior(x), slope, 0)
    weights = (reach[:, None] * weight.astype(dtype)).ravel() * slope
    # The outermost live node on each side stands for what lies past it.
    live = (weights > 0).reshape(2, -1)
    last = (live & ~jnp.pad(live[:, 1:], ((0, 0), (0, 1)))).ravel() & (not periodic)
    return x, centre, u if periodic else x - centre, weights, jnp.where(last, slope, 0)


def _integers(member: Member) -> tuple[Array, ...]:
    """Every integer in reach or, if they are too many, nodes that start so and then spread out.

    The sum of a smooth function over the integers equals its sum over such nodes, weighted by
    their spacing, to within terms that are exponentially small (Poisson's summation formula).
    """
    support, dtype = cast(Integers, member.support()), member.dtype

    def height(x: Array) -> Array:
        return jnp.where(support.contains(x), _log_density(member, x), -jnp.inf)

    centre = support.from_unconstrained(
        _peak(lambda u: height(support.from_unconstrained(u)), dtype)
    )
    below, above = jnp.ceil(_reach(lambda offset: height(centre + jnp.round(offset)), dtype, 50))
    low = jnp.maximum(centre - below, support.low)
    high = jnp.minimum(centre + above, support.high)
    t = np.arange(NODES)
    onset = np.array([math.erfc((40 - k) / 6) / 2 for k in t])
    growth = np.exp((t - t[-1]) / 20)
    spread = growth * onset
    spreading = spread / 20 + growth * np.exp(-(((40 - t) / 6) ** 2)) / (6 * math.sqrt(math.pi))
    t, spread, spreading = trees.cast((t, spread, spreading), dtype)
    # Away from the support's edge, every k-th integer serves, and none of them is rounded.
    stride = jnp.where(low > support.low, jnp.maximum(jnp.ceil((high - low) / t[-1]), 1), 1)
    extra = jnp.maximum(high - low - stride * t[-1], 0)
    x = low + (stride * t + extra * spread)
    weights = jnp.where(x <= high, stride + extra * spreading, 0)
    return x, centre, x - centre, weights, jnp.zeros_like(x)
