"""The mass on each side of a point: from the table, or far out from a few panels of its own."""

from functools import partial
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.integrals import panel
from expfam_jax.integrals.domain import Domain, End
from expfam_jax.integrals.panel import ORDER, Integrand
from expfam_jax.integrals.rule import Rule
from expfam_jax.integrals.table import Table, slack, tolerance
from expfam_jax.special import log_ratio
from expfam_jax.special.tails import both_tails

# The edges of a far tail's panels, as the fall of the log integrand if it kept its first slope.
_FALLS = np.array([0, 2, 5, 9, 14, 20, 27, 35, 44.0])
# A share below this is not taken from the table, whose masses are not held as logarithms.
_LEAST = 1e-18


class Sums(NamedTuple):
    """For each panel of a table, the shares of the mass below it and above it, as two rows."""

    table: Table
    own: Array
    beside: Array
    doubt: Array  # the error in those, and in the panel's own
    mode: Array
    log_total: Array
    sound: Array

    @classmethod
    def of(cls, rule: Rule) -> Self:
        table = cast(Table, rule.table)
        low, high, _, bound, error, *_ = table.panels
        mass, extra = rule.mass[:-ORDER].reshape(-1, ORDER).sum(1), rule.mass[-ORDER:]
        # A sliver lies beyond all the rest.
        spots = (
            lax.stop_gradient(rule.x[-ORDER:]).at[-2:].set(jnp.array([-np.inf, np.inf], low.dtype))
        )
        sides = jnp.stack(
            [
                jnp.concatenate([high, spots]) <= low[:, None],
                jnp.concatenate([low, spots]) >= high[:, None],
            ]
        )
        total = lax.stop_gradient(rule.log_total)
        unsure = error * jnp.exp(bound - total)
        doubts = jnp.concatenate([unsure, lax.stop_gradient(extra) * rule.error[-ORDER:]])
        return cls(
            table,
            mass,
            jnp.where(sides, jnp.concatenate([mass, extra]), 0).sum(2),
            jnp.where(sides, doubts, 0).sum(2) + unsure + jnp.exp(table.lost - total),
            rule.mode(),
            rule.log_total,
            rule.sound,
        )

    def _nearest(self, starts: Array, point: Array) -> Array:
        """The usable panel whose start is the last up to the point, or else the first of all."""
        most = jnp.finfo(starts.dtype).max
        starts = jnp.where(self.table.panels.usable, starts, most)
        latest = jnp.where(starts <= point, starts, -most).max()
        return panel.last(starts == jnp.maximum(latest, starts.min()))

    def holding(self, x: Array) -> Array:
        return self._nearest(self.table.panels.low, x)

    def guess(self, p: Array, q: Array) -> Array:
        """Roughly the point with the share p of the mass below it, and q above."""
        (low, high, anchor, *_), (below, above), lower = self.table.panels, self.beside, p < q
        index = self._nearest(jnp.where(lower, below, above), jnp.minimum(p, q))
        # In a tail, it is the logarithm of the share that is nearly straight across a panel.
        before, own = jnp.where(lower, below[index], above[index]), self.own[index]
        before = jnp.maximum(before, own / 1e4)
        share = jnp.log(jnp.minimum(p, q) / before) / jnp.log1p(own / before)
        share = jnp.where(share > 0.01, jnp.minimum(share, 0.99), 0.01)
        share = jnp.where(lower == (low[index] > anchor[index]), share, 1 - share)
        return panel.between(low[index], high[index], anchor[index], share)[0]


class _Far(NamedTuple):
    """Panels that follow a tail outwards from a point, and what lies past them."""

    low: Array
    high: Array
    end: End
    slope: Array  # how fast the log integrand first falls, in log distance from the anchor
    stops: Array  # whether nothing lies past the panels

    @classmethod
    def of(cls, fixed: Integrand, domain: Domain, cut: Array, upper: Array, centre: Array) -> Self:
        dtype, unit = domain.dtype, int(domain.discrete)
        sign = jnp.where(upper, 1, -1).astype(dtype)
        bounded = jnp.where(upper, domain.high is not None, domain.low is not None)
        anchor = jnp.where(
            bounded, jnp.where(upper, *domain.anchors()[::-1]), centre - sign * (ORDER * unit)
        )
        start, distance = jnp.where(upper, cut, cut - unit), cut - anchor
        direction = jnp.where(bounded, -1, 1).astype(dtype)
        rise = jax.jvp(lambda x: fixed(x)[0], (start,), (sign * abs(distance),))[1] + direction
        slope = jnp.where(rise < -0.25, jnp.minimum(-rise, jnp.finfo(dtype).max), 0.25)
        falls = _FALLS[: None if dtype == jnp.float64 else 7].astype(dtype)
        steps = direction * jnp.minimum(falls / slope, 80)
        edges = jnp.where(
            steps < -1, anchor + distance * jnp.exp(steps), cut + distance * jnp.expm1(steps)
        )
        if domain.discrete:
            least = ORDER * jnp.arange(len(falls), dtype=dtype)
            edges = cut + sign * jnp.maximum(jnp.round(sign * (edges - cut)), least)
        limit = sign * jnp.maximum(sign * domain.clip(sign * jnp.inf), sign * cut)
        reaches = sign * edges[-1] >= sign * limit
        edges = sign * jnp.minimum(sign * edges, sign * limit)
        hard = (limit == jnp.where(upper, *domain.cuts()[::-1])) | (bounded & domain.discrete)
        low, high = jnp.minimum(edges[:-1], edges[1:]), jnp.maximum(edges[:-1], edges[1:])
        return cls(low, high, End.at(edges[-1], anchor, ~bounded), slope, reaches & hard)

    def log_mass(
        self, nodes: panel.Nodes, values: Array, sizes: Array, at_end: Array, domain: Domain
    ) -> tuple[Array, Array]:
        """The log mass of the tail and its relative error, from f at the nodes and the end."""
        fixed, sizes = lax.stop_gradient((values, sizes))
        verdict = jax.vmap(partial(panel.judge, discrete=domain.discrete))(
            self.low, self.high, nodes, fixed, sizes
        )
        scale, miss = self.end.log_scale(at_end, ~self.stops, domain.cuts())
        extends = ~self.stops & (miss < 1)
        beyond = jnp.where(extends, at_end[0] + scale, -jnp.inf)
        weights = trees.where(verdict.usable, nodes.weight, 0)
        logs = jnp.where(weights != 0, values + nodes.log_scale, -jnp.inf)
        unit = lax.stop_gradient(jnp.maximum(logs.max(), beyond))
        total = panel.scaled(logs, weights, unit).sum() + panel.scaled(
            beyond, jnp.ones_like(unit), unit
        )
        unseen = at_end[0] + jnp.log(abs(self.end.points[0] - self.end.anchor) / self.slope)
        unseen = jnp.where(self.stops, -jnp.inf, jnp.where(extends, beyond + jnp.log(miss), unseen))
        doubt = (verdict.error * jnp.exp(verdict.bound - unit)).sum() + jnp.exp(unseen - unit)
        return unit + jnp.log(jnp.where(total > 0, total, 1)), lax.stop_gradient(doubt / total)


class _Side(NamedTuple):
    """The log share of the mass on one side of a point, and its relative error."""

    upper: Array
    log: Array
    error: Array


def _far_side(domain: Domain, sums: Sums, index: Array, cut: Array) -> tuple[Array, Array, Array]:
    """Which side of a point is its tail, whether that needs panels, and if it is past them all."""
    beside, doubt = lax.stop_gradient((sums.beside[:, index], sums.doubt[:, index]))
    upper = jnp.where(beside.max() > 0.5, beside[1] < beside[0], cut > sums.mode)
    share, unsure = jnp.where(upper, beside[1], beside[0]), jnp.where(upper, doubt[1], doubt[0])
    gap = cut - domain.clip(cut)
    wanted = (share < 1e-2) & (unsure + _LEAST > 10 * tolerance(domain.dtype) * share)
    return jnp.where(gap != 0, gap > 0, upper), wanted | (gap != 0), gap != 0


def _evaluate(f: Integrand, *points: Array) -> tuple[list[Array], Array]:
    """f at several arrays of points, compiled once, and the size of its terms at the first."""
    values, sizes = panel.evaluate(f, trees.flatten(points))
    parts = jnp.split(values, np.cumsum([x.size for x in points[:-1]]))
    shaped = [part.reshape(x.shape) for part, x in zip(parts, points, strict=True)]
    return shaped, sizes[: points[0].size].reshape(points[0].shape)


def _near(sums: Sums, index: Array, nodes: panel.Nodes, values: Array) -> _Side:
    """The lighter side, from the table and from f on the two parts of the point's own panel."""
    parts = panel.scaled(values[:2] + nodes.log_scale[:2], nodes.weight[:2], sums.log_total)
    sides, doubt = sums.beside[:, index] + parts.sum(1), sums.doubt[:, index]
    upper = sides[1] < sides[0]
    share = jnp.maximum(jnp.where(upper, sides[1], sides[0]), 0)
    error = (jnp.where(upper, doubt[1], doubt[0]) + _LEAST**2) / lax.stop_gradient(share)
    return _Side(upper, log_ratio(share, 1), error)


def log_tails(
    f: Integrand, fixed: Integrand, domain: Domain, sums: Sums, x: Array, far: bool
) -> tuple[Array, Array]:
    """The logarithms of the shares of the mass up to x and past it, for x inside the domain.

    `fixed` is f without derivatives. Unless `far`, small tails are right only in absolute terms.
    """
    dtype, centre = domain.dtype, sums.table.centre
    cut = lax.stop_gradient(x) + int(domain.discrete)
    index = sums.holding(cut)
    start, stop, anchor = jnp.stack(sums.table.panels[:3])[:, index]
    inner = jnp.clip(cut, start, stop)
    panels = jnp.stack([jnp.stack([start, inner]), jnp.stack([inner, stop]), jnp.full(2, anchor)])
    rule = jax.vmap(partial(panel.nodes, discrete=domain.discrete))
    if not far:
        nodes, (middles, widths) = rule(*panels), domain.sliver(x[None], jnp.ones(1, bool), centre)
        (values, at_middles), _ = _evaluate(f, nodes.x, middles)
        side = _near(sums, index, nodes, values)._replace(error=jnp.zeros((), dtype))
    else:
        upper, wanted, astray = _far_side(domain, sums, index, cut)
        tail = _Far.of(fixed, domain, cut, upper, centre)
        own = jnp.stack([tail.low, tail.high, jnp.full_like(tail.low, tail.end.anchor)])
        nodes = rule(*jnp.concatenate([panels, own], 1))
        # A tail that runs into a cut moves with it, as it does with x.
        edge = (
            x
            if domain.lower is None
            else jnp.where(upper, domain.upper, domain.lower).astype(dtype)
        )
        follows = wanted & tail.stops & domain.inside(edge) & (domain.lower is not None)
        middles, widths = domain.sliver(
            jnp.stack([x, edge]), jnp.stack([jnp.asarray(True), follows]), centre
        )
        points = trees.where((jnp.arange(len(nodes.x)) < 2) | wanted, nodes.x, centre[None, None])
        (values, at_middles, at_end), sizes = _evaluate(
            f, points, middles, jnp.where(wanted, tail.end.points, centre)
        )
        rest = jax.tree.map(lambda a: a[2:], (nodes, values, sizes))
        log, error = tail.log_mass(rest[0], rest[1], rest[2], at_end, domain)
        # So far out that floats cannot follow the fall, the first slope tells all they can hold.
        steep = at_middles[0] + jnp.log(abs(cut - tail.end.anchor)) - jnp.log(tail.slope)
        other = _Side(upper, jnp.where(error < 1, log, steep) - sums.log_total, jnp.fmin(error, 1))
        side = _near(sums, index, nodes, values)
        # Panels that follow a valley down do not see the mode beyond it, but the table does.
        agrees = (side.error > 0.5) | (other.log > side.log - 2 * side.error - slack(dtype))
        better = astray | wanted & (other.error < side.error) & (upper == side.upper) & agrees
        side = trees.where(better, other, side)
        widths *= jnp.stack([jnp.ones((), dtype), -better.astype(dtype)])
    upper, small, error = side
    some = small > -jnp.inf
    allowed = slack(dtype) * jnp.maximum(-small, 1)
    if not domain.discrete:
        whole = jnp.where(some, small, jnp.inf) + sums.log_total
        # Beside an end, a few roundings of x itself move the tail by a large part.
        allowed += jnp.exp(at_middles[0] - whole) * (8 * jnp.finfo(dtype).eps * abs(x))
        small += jnp.log1p(panel.scaled(at_middles, jnp.where(upper, -widths, widths), whole).sum())
    small = jnp.where(some, jnp.minimum(small, 0), -jnp.inf)
    small = jnp.where(sums.sound & ((error <= allowed) | ~some), small, jnp.nan)
    return both_tails(small, ~upper)
