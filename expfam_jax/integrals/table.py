"""Finding the mass of an integrand, wherever floats can reach, by splitting panels.

The search is guided by the logarithm, in which a narrow peak is a broad hill. It is not
differentiated: the nodes that it leaves are fixed, and their masses carry the derivatives.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.integrals import panel
from expfam_jax.integrals.domain import Domain, End
from expfam_jax.integrals.panel import ORDER, Integrand, Verdict

_SPLITS, _PARTS = 40, 4
# A finite set of up to this many integers is summed term by term.
_LISTED = 4096
# About how many numbers the work on one integrand holds at once.
WIDTH = 64 * ORDER


def tolerance(dtype: Any) -> float:
    """The relative error at which a panel is left alone."""
    return 1e-12 if dtype == jnp.float64 else 1e-6


def slack(dtype: Any) -> float:
    """The estimated relative error past which there is no answer."""
    return float(jnp.finfo(dtype).eps) ** 0.5


class Panels(NamedTuple):
    low: Array
    high: Array
    anchor: Array
    verdict: Verdict


class Table(NamedTuple):
    """Panels and ends that hold all of the mass, if the table is `sound`."""

    panels: Panels
    ends: End
    end_verdict: Verdict
    live_cuts: Array  # whether the integrand is defined at each cut, and the cut inside the set
    centre: Array  # a point in the heaviest panel
    lost: Array  # the logarithm of a bound on the mass of the panels that found no room
    sound: Array


def _split(f: Integrand, domain: Domain, first: Panels) -> Panels:
    dtype, slots = domain.dtype, _SPLITS * _PARTS
    # A tail that holds this share of the mass is still wanted to full relative accuracy.
    floor = math.log(1e-8 if dtype == jnp.float64 else 1e-4)

    def urgency(panels: Panels) -> Array:
        low, high, anchor, (bound, error, usable) = panels
        share = jnp.where(bound < jnp.inf, bound - bound.max() - floor, 0)
        wanted = error * jnp.exp(jnp.minimum(share, 0)) > tolerance(dtype)
        room = (high - low) / jnp.minimum(abs(low - anchor), abs(high - anchor))
        wanted &= high - low > 64 * jnp.finfo(dtype).eps * abs(low)
        wanted &= usable | (room > 1) | domain.discrete
        return jnp.where(wanted, bound + jnp.log(error), -jnp.inf)

    def split(state: tuple[Array, Panels, Array]) -> tuple[Array, Panels, Array]:
        count, panels, priority = state
        index = jnp.argmax(priority)
        low, high, anchor = (values[index] for values in panels[:3])
        inner = panel.between(low, high, anchor, np.arange(1, _PARTS) / _PARTS)[0]
        inner = jnp.where(low > anchor, inner, inner[::-1])
        inner = jnp.clip(jnp.round(inner) if domain.discrete else inner, low, high)
        edges = jnp.concatenate([low[None], inner, high[None]])
        parts = _judged(f, domain, edges[:-1], edges[1:], jnp.full(_PARTS, anchor))
        bound = jnp.where(jnp.arange(len(priority)) == index, -jnp.inf, panels.verdict.bound)
        panels = panels._replace(verdict=panels.verdict._replace(bound=bound))
        panels = jax.tree.map(lambda new, old: jnp.concatenate([new, old[:-_PARTS]]), parts, panels)
        return count + 1, panels, urgency(panels)

    def unfinished(state: tuple[Array, Panels, Array]) -> Array:
        return (state[0] < _SPLITS) & (state[2].max() > -jnp.inf)

    start = jax.tree.map(lambda a: jnp.pad(a, (0, slots), mode="edge"), first)
    bound = jnp.pad(first.verdict.bound, (0, slots), constant_values=-jnp.inf)
    start = start._replace(verdict=start.verdict._replace(bound=bound))
    return lax.while_loop(unfinished, split, (jnp.int32(0), start, bound))[1]


def _judged(f: Integrand, domain: Domain, low: Array, high: Array, anchor: Array) -> Panels:
    verdict = jax.vmap(lambda *a: panel.judge(f, *a, domain.discrete))(low, high, anchor)
    return Panels(low, high, anchor, verdict)


def _log_total(logs: Array) -> Array:
    return jax.nn.logsumexp(logs)


def search(f: Integrand, domain: Domain) -> Table:
    """The table for an integrand, which must carry no derivatives."""
    dtype, (first, ends) = domain.dtype, domain.layout()
    ends_left = jnp.array([left for _, left in ends], bool)
    stacked = End(
        jnp.array([end.points for end, _ in ends], dtype).reshape(-1, 3),
        jnp.array([end.anchor for end, _ in ends], dtype),
    )
    lost = jnp.asarray(-jnp.inf, dtype)
    bounds = domain.low, domain.high
    if (
        domain.discrete
        and all(isinstance(b, int | float) for b in bounds)
        and bounds[1] - bounds[0] <= _LISTED
    ):
        edges = domain.clip(jnp.asarray(np.arange(bounds[0], bounds[1] + ORDER, ORDER), dtype))
        panels = _judged(
            f, domain, edges[:-1], edges[1:], jnp.full_like(edges[1:], bounds[0] - ORDER)
        )
    else:
        low, high, anchor = (jnp.stack(values) for values in zip(*first, strict=True))
        unseen = Verdict(jnp.where(high > low, jnp.inf, lost), jnp.ones_like(low), high < low)
        panels = _split(f, domain, Panels(low, high, anchor, unseen))
        bound = panels.verdict.bound
        # The CPU's fast top_k takes only float32.
        rank = jnp.maximum(bound - bound.max(), -1e30).astype(jnp.float32)
        kept = lax.top_k(rank, 64 if dtype == jnp.float64 else 40)[1]
        lost = _log_total(bound.at[kept].set(-jnp.inf))
        panels = jax.tree.map(lambda values: values[kept], panels)

    cuts = jnp.stack(domain.cuts())
    values = panel.height(jax.vmap(f)(jnp.concatenate([stacked.points.ravel(), cuts]))[0])
    mass, error = jax.vmap(End.log_mass)(stacked, values[:-2].reshape(-1, 3))
    mass = jnp.where(ends_left, mass, -jnp.inf)
    bound, _, usable = panels.verdict
    total = _log_total(jnp.concatenate([bound, mass]))
    # Every panel that is of no use has an error of 1.
    doubt = _log_total(
        jnp.concatenate([bound + jnp.log(panels.verdict.error), mass + jnp.log(error), lost[None]])
    )
    best = jnp.argmax(bound)
    centre = panels.low[best] / 2 + panels.high[best] / 2
    inside = (cuts >= domain.low if domain.low is not None else True) & (
        cuts <= domain.high if domain.high is not None else True
    )
    return Table(
        panels._replace(verdict=panels.verdict._replace(usable=usable & (bound > -jnp.inf))),
        stacked,
        Verdict(mass, error, (mass > -jnp.inf) & (error < 1)),
        inside & (values[-2:] > -jnp.inf),
        jnp.floor(centre) if domain.discrete else centre,
        lost,
        doubt - total < math.log(slack(dtype)),
    )


class Rule(NamedTuple):
    """Points, each with a mass of `weight` · exp(`log`), and the relative error of that mass.

    The last points are the ends. Each stands for all past it, and `inward` lies a little before it.
    """

    x: Array
    log: Array
    weight: Array
    error: Array
    inward: Array
    sound: Array

    def log_total(self) -> Array:
        """The logarithm of the integral, or NaN if some of the mass is out of reach."""
        return panel.log_sum(self.log, self.weight) * jnp.where(self.sound, 1, jnp.nan).astype(
            self.log.dtype
        )

    def masses(self) -> Array:
        """The share of the total that each point stands for."""
        logs = self.log - panel.log_sum(self.log, self.weight)
        live = abs(logs) < math.log(jnp.finfo(logs.dtype).max) - 1
        return jnp.where(live, self.weight * jnp.exp(jnp.where(live, logs, 0)), 0)

    def points(self) -> Array:
        """Where `average` needs the values of a function."""
        return jnp.concatenate([self.x, self.inward])

    def expect(self, function: Callable[[Array], Array], floor: float = 0) -> Array:
        """The mean of a function under the normalised integrand, or NaN if some is missed.

        What is missed is judged against the mean of the function's size, plus `floor`.
        """
        return self.average(jax.vmap(function)(self.points()), floor)

    def average(self, values: Array, floor: float) -> Array:
        dtype, mass, count = self.log.dtype, self.masses(), len(self.x)
        values, inward = values[:count], values[count:]
        logs = self.log - panel.log_sum(self.log, self.weight)
        seen = (mass != 0) | ((self.weight == 0) & (logs > -jnp.inf))  # The last is a sliver.
        size = abs(values) * trees.leading(jnp.where(mass == 0, 1, self.error), values)
        size = size.at[count - len(inward) :].add(abs(values[count - len(inward) :] - inward))
        size = jnp.log(jnp.minimum(size, jnp.finfo(dtype).max))
        missed = jnp.where(
            trees.leading((self.weight != 0) & (logs > -jnp.inf), size),
            trees.leading(abs(self.weight), size) * jnp.exp(trees.leading(logs, size) + size),
            0,
        ).sum(0)
        values, mass = trees.where(seen, values, 0), trees.leading(mass, values)
        # About the mean itself, no derivative cancels.
        rough = lax.stop_gradient((mass * values).sum(0))
        good = self.sound & (missed <= slack(dtype) * (floor + abs(mass * values).sum(0)))
        return (rough + (mass * (values - rough)).sum(0)) * jnp.where(good, 1, jnp.nan).astype(
            dtype
        )


def enumerated(f: Integrand, points: Array, inside: Array) -> Rule:
    """The rule that visits each of the points that is `inside` the set."""
    points = trees.where(inside, points, points[jnp.argmax(inside)][None])
    logs = jnp.where(inside, panel.height(jax.vmap(f)(points)[0]), -jnp.inf)
    return Rule(
        points,
        logs,
        jnp.ones_like(logs),
        jnp.zeros_like(logs),
        points[:0],
        jnp.isfinite(logs).any(),
    )


def rule(f: Integrand, domain: Domain, table: Table) -> Rule:
    """The table's nodes, then a sliver at each cut, then the ends, with derivatives through f."""
    (low, high, anchor, verdict), ends, centre = table.panels, table.ends, table.centre
    nodes = jax.vmap(lambda *a: panel.nodes(*a, domain.discrete))(low, high, anchor)
    x = trees.where(verdict.usable, nodes.x, centre[None, None]).ravel()
    scale, weight = (trees.where(verdict.usable, a, 0).ravel() for a in nodes[1:])
    error = jnp.repeat(verdict.error, ORDER)
    live = jnp.repeat(verdict.usable, ORDER) & (weight != 0)
    if domain.lower is not None and not domain.discrete:
        cuts = jnp.stack([domain.lower, domain.upper]).astype(domain.dtype)
        middle, width = domain.sliver(cuts, table.live_cuts, centre)
        signed = width * jnp.array([-1, 1], domain.dtype)
        x, weight, live = (
            jnp.concatenate(pair)
            for pair in ((x, middle), (weight, signed), (live, table.live_cuts))
        )
        scale, error = jnp.pad(scale, (0, 2)), jnp.pad(error, (0, 2))
    used = table.end_verdict.usable
    points = trees.where(used, ends.points, centre[None, None])
    values = domain.logs(f, jnp.concatenate([x, points.ravel()]))
    beyond = jax.vmap(End.log_mass)(ends, trees.where(used, values[len(x) :].reshape(-1, 3), 0))[0]
    return Rule(
        domain.push(jnp.concatenate([x, points[:, 0]])),
        jnp.where(
            jnp.concatenate([live, used]),
            jnp.concatenate([values[: len(x)] + scale, beyond]),
            -jnp.inf,
        ),
        jnp.concatenate([weight, used.astype(domain.dtype)]),
        jnp.concatenate([error, table.end_verdict.error]),
        points[:, 1],
        table.sound,
    )
