"""The mass on each side of a point: from the table, or far out from a few panels of its own."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.integrals import panel, table
from expfam_jax.integrals.domain import Domain, End
from expfam_jax.integrals.panel import ORDER, Integrand
from expfam_jax.integrals.table import Table
from expfam_jax.special import log1mexp

# The edges of a far tail's panels, as the fall of the log integrand if it kept its first slope.
_FALLS = np.array([0, 2, 5, 9, 14, 20, 27, 35, 44.0])
# About how many numbers the work on one point holds at once.
WIDTH = 16 * ORDER


class Lumps(NamedTuple):
    """A table's panels, slivers and ends, each with its range and its mass."""

    table: Table
    low: Array
    high: Array
    log: Array
    weight: Array
    doubt: Array  # the logarithm of the error in the mass
    log_total: Array

    @classmethod
    def of(cls, f: Integrand, domain: Domain, found: Table) -> Self:
        rule, (low, high, _, verdict) = table.rule(f, domain, found), found.panels
        count, ends = len(low) * ORDER, found.end_verdict
        logs = jax.vmap(panel.log_sum)(
            *(a[:count].reshape(-1, ORDER) for a in (rule.log, rule.weight))
        )
        slivers = len(rule.x) - count - len(ends.bound)
        # A sliver lies beyond all the rest.
        sides = jnp.array([-np.inf, np.inf][:slivers], domain.dtype)
        spots = jnp.concatenate([sides, found.ends.points[:, 0]])
        doubts = [v.bound + jnp.log(v.error) for v in (verdict, ends)]
        logs = jnp.concatenate([logs, rule.log[count:]])
        weight = jnp.concatenate([jnp.ones_like(low), rule.weight[count:]])
        return cls(
            found,
            jnp.concatenate([low, spots]),
            jnp.concatenate([high, spots]),
            logs,
            weight,
            jnp.concatenate([doubts[0], -abs(sides), doubts[1]]),
            panel.log_sum(logs, weight),
        )

    def near(self, p: Array) -> Array:
        """A point below which lies roughly the share p of the mass."""
        low, high, anchor, _ = self.table.panels
        mass = self.weight * jnp.exp(self.log - self.log_total)
        before = jnp.where(self.high <= low[:, None], mass, 0).sum(1)
        own = mass[: len(low)]
        best = jnp.argmin(jnp.where(own > 0, abs(p - before - own / 2) - own / 2, jnp.inf))
        share = jnp.clip((p - before[best]) / own[best], 0.01, 0.99)
        share = jnp.where(low[best] > anchor[best], share, 1 - share)
        return panel.between(low[best], high[best], anchor[best], share)[0]


def _far(
    f: Integrand,
    fixed: Integrand,
    domain: Domain,
    cut: Array,
    upper: Array,
    wanted: Array,
    centre: Array,
) -> tuple[Array, Array]:
    """The log mass past a point in a tail, and its relative error, if that is `wanted`."""
    dtype, discrete = domain.dtype, domain.discrete
    sign = jnp.where(upper, 1, -1).astype(dtype)
    bounded = jnp.where(upper, domain.high is not None, domain.low is not None)
    anchor = jnp.where(
        bounded, jnp.where(upper, *domain.anchors()[::-1]), centre - sign * (ORDER * discrete)
    )
    start = cut - jnp.where(upper, 0, 1 * discrete).astype(dtype)
    value, slope = jax.jvp(lambda x: fixed(x)[0], (start,), (sign * abs(cut - anchor),))
    direction = jnp.where(bounded, -1, 1).astype(dtype)
    slope = jnp.maximum(-slope - direction, 0.25)
    falls = _FALLS[: None if dtype == jnp.float64 else 7].astype(dtype)
    steps = direction * jnp.minimum(falls / slope, 80)
    edges = jnp.where(
        steps < -1,
        anchor + (cut - anchor) * jnp.exp(steps),
        cut + (cut - anchor) * jnp.expm1(steps),
    )
    if discrete:
        least = ORDER * jnp.arange(len(falls), dtype=dtype)
        edges = cut + sign * jnp.maximum(jnp.round(sign * (edges - cut)), least)
    limit = domain.clip(sign * jnp.inf)
    limit = sign * jnp.maximum(sign * limit, sign * cut)
    reaches = sign * edges[-1] >= sign * limit
    edges = sign * jnp.minimum(sign * edges, sign * limit)
    low, high = jnp.minimum(edges[:-1], edges[1:]), jnp.maximum(edges[:-1], edges[1:])
    verdict = jax.vmap(lambda a, b: panel.judge(fixed, a, b, anchor, discrete))(low, high)
    nodes = jax.vmap(lambda a, b: panel.nodes(a, b, anchor, discrete))(low, high)

    stops = (limit == jnp.where(upper, *domain.cuts()[::-1])) | (bounded & discrete)
    end = End.at(edges[-1], anchor, ~bounded)
    last = panel.height(jax.vmap(fixed)(end.points)[0])
    beyond, end_error = end.log_mass(last)
    extends = wanted & reaches & ~stops & (end_error < 1)
    unseen = last[0] + jnp.log(abs(edges[-1] - anchor) / slope)
    unseen = jnp.where(
        reaches & stops, -jnp.inf, jnp.where(extends, beyond + jnp.log(end_error), unseen)
    )

    used, defined = verdict.usable & wanted, wanted & jnp.isfinite(value)
    points = [
        trees.where(used, nodes.x, centre[None, None]).ravel(),
        jnp.where(extends, end.points, centre),
        jnp.where(defined, start, centre)[None],
    ]
    values = domain.logs(f, jnp.concatenate(points))
    logs = trees.where(used, values[:-4].reshape(-1, ORDER) + nodes.log_scale, -np.inf)
    beyond = jnp.where(extends, end.log_mass(jnp.where(extends, values[-4:-1], 0))[0], -jnp.inf)
    weights = jnp.append(trees.where(used, nodes.weight, 0).ravel(), jnp.ones(1, dtype))
    total = panel.log_sum(jnp.append(logs.ravel(), beyond), weights)
    doubt = jax.nn.logsumexp(jnp.append(verdict.bound + jnp.log(verdict.error), unseen))
    error = jnp.exp(doubt - total)
    # So far out that floats cannot follow the fall, the first slope tells all that they can hold.
    steep = jnp.where(defined, values[-1] + jnp.log(abs(cut - anchor) / slope), -jnp.inf)
    return jnp.where(error < 1, total, steep), lax.stop_gradient(jnp.where(error < 1, error, 1))


def log_tails(
    f: Integrand, fixed: Integrand, domain: Domain, lumps: Lumps, x: Array, far: bool
) -> tuple[Array, Array]:
    """The logarithms of the shares of the mass up to x and past it, for x in the domain.

    `fixed` is f without derivatives. Unless `far`, small tails are right only in absolute terms.
    """
    dtype, found = domain.dtype, lumps.table
    cut = lax.stop_gradient(x) + int(domain.discrete)
    low, high, anchor, verdict = found.panels
    holds = verdict.usable & (low < cut) & (cut < high)
    index, split = jnp.argmax(jnp.where(holds, jnp.inf, verdict.bound)), holds.any()
    edges = jnp.stack([low[index], jnp.where(split, cut, low[index]), high[index]])
    parts = jax.vmap(lambda a, b: panel.nodes(a, b, anchor[index], domain.discrete))(
        edges[:-1], edges[1:]
    )
    logs = domain.logs(f, parts.x.ravel()).reshape(2, ORDER) + parts.log_scale
    whole = jnp.stack([lumps.high <= cut, (lumps.low >= cut) & (lumps.high > cut)])
    sides = jax.vmap(panel.log_sum)(
        jnp.concatenate(
            [
                jnp.where(whole, lumps.log, -jnp.inf),
                jnp.where(split & (parts.weight != 0), logs, -jnp.inf),
            ],
            1,
        ),
        jnp.concatenate([jnp.broadcast_to(lumps.weight, whole.shape), parts.weight], 1),
    )
    upper = sides[1] < sides[0]
    small, error = jnp.where(upper, sides[1], sides[0]), jnp.zeros((), dtype)
    sliver_signs = jnp.where(upper, -1, 1).astype(dtype)[None]
    slivers, live = x[None], jnp.isfinite(fixed(lax.stop_gradient(x))[0])[None]
    if far:
        doubts = jnp.where(jnp.where(upper, whole[0], whole[1]), -jnp.inf, lumps.doubt)
        error = jnp.exp(jax.nn.logsumexp(jnp.append(doubts, found.lost)) - lax.stop_gradient(small))
        error = jnp.where(small > -jnp.inf, error, jnp.inf)
        wanted = error > 10 * table.tolerance(dtype)
        other, other_error = _far(f, fixed, domain, cut, upper, wanted, found.centre)
        better = wanted & (other_error < error)
        small, error = jnp.where(better, other, small), jnp.where(better, other_error, error)
        if domain.lower is not None:
            slivers = jnp.stack([x, jnp.where(upper, domain.upper, domain.lower).astype(dtype)])
            live = jnp.append(
                live, better & jnp.isfinite(slivers[1]) & jnp.where(upper, *found.live_cuts[::-1])
            )
            sliver_signs = jnp.append(sliver_signs, -sliver_signs)
    some = small > -jnp.inf
    if not domain.discrete:
        middle, width = domain.sliver(slivers, live & some, found.centre)
        ratios = domain.logs(f, middle) - jnp.where(some, small, 0)
        ratios = jnp.exp(jnp.minimum(ratios, math.log(jnp.finfo(dtype).max) - 1))
        small += jnp.log1p((sliver_signs * width * ratios).sum())
    small = jnp.where(some, jnp.minimum(small - lumps.log_total, 0), -jnp.inf)
    good = found.sound & (error <= table.slack(dtype) * jnp.maximum(-small, 1))
    small *= jnp.where(good, 1, jnp.nan).astype(dtype)
    return jnp.where(upper, log1mexp(small), small), jnp.where(upper, small, log1mexp(small))
