"""Finding the mass of an integrand, wherever floats can reach, by splitting panels.

The search is guided by the logarithm, in which a narrow peak is a broad hill.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax.integrals import panel
from expfam_jax.integrals.domain import Domain
from expfam_jax.integrals.panel import ORDER, Integrand

_SPLITS, _PARTS = 48, 4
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
    """Panels, and the `Verdict` on each. Stacked, they are one array with these rows."""

    low: Array
    high: Array
    anchor: Array
    bound: Array
    error: Array
    usable: Array
    noise: Array


class Table(NamedTuple):
    """The heaviest panels, the first of them heaviest, and a bound on the log mass of the rest."""

    panels: Panels
    lost: Array
    centre: Array  # a point in the first panel
    outpost: (
        Array  # where the panels of no use add most to the mean of |x|, and their log mass there
    )


def _examined(f: Integrand, domain: Domain, low: Array, high: Array, anchor: Array) -> Array:
    verdict = jax.vmap(partial(panel.examine, f, discrete=domain.discrete))(low, high, anchor)
    return jnp.stack([low, high, anchor, *(row.astype(low.dtype) for row in verdict)])


def _urgency(domain: Domain, stacked: Array) -> Array:
    """The logarithm of the error in each panel's mass, or −inf if it is not to be split."""
    dtype, (low, high, anchor, bound, error, usable, _) = domain.dtype, stacked
    # A tail that holds this share of the mass is still wanted to full relative accuracy.
    floor = math.log(1e-8 if dtype == jnp.float64 else 1e-4)
    share = jnp.minimum(bound - bound.max() - floor, 0)
    wanted = jnp.log(error) + share > math.log(tolerance(dtype))
    wanted &= high - low > (4 if domain.discrete else 64) * jnp.finfo(dtype).eps * abs(low)
    if not domain.discrete:
        wanted &= (usable > 0) | (high - low > jnp.minimum(abs(low - anchor), abs(high - anchor)))
    return jnp.where(
        wanted | (bound == jnp.inf),
        bound + jnp.log(error + (bound == jnp.inf).astype(dtype)),
        -jnp.inf,
    )


def _split(f: Integrand, domain: Domain) -> Array:
    """Every panel that splitting has left. One that was split in its turn has no mass."""

    def split(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, stacked, urgency = state
        index = panel.last(urgency == urgency.max())
        low, high, anchor = stacked[:3, index]
        steps = jnp.arange(_PARTS + 1, dtype=low.dtype) / _PARTS
        inner = panel.between(low, high, anchor, jnp.where(low > anchor, steps, 1 - steps))[0]
        inner = jnp.clip(jnp.round(inner) if domain.discrete else inner, low, high)
        edges = jnp.where(steps == 0, low, jnp.where(steps == 1, high, inner))
        parts = _examined(f, domain, edges[:-1], edges[1:], jnp.full(_PARTS, anchor))
        rows, columns = np.indices(stacked.shape, np.int32)
        stacked = jnp.where(
            (rows == Panels._fields.index("bound")) & (columns == index), -jnp.inf, stacked
        )
        stacked = jnp.concatenate([parts, stacked[:, :-_PARTS]], 1)
        return count + 1, stacked, _urgency(domain, lax.optimization_barrier(stacked))

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < _SPLITS) & (state[2].max() > -jnp.inf)

    first = jnp.pad(domain.layout()[0], ((0, 0), (0, _SPLITS * _PARTS)))
    unseen = jnp.where(first[1] > first[0], jnp.inf, -jnp.inf).astype(first.dtype)
    start = jnp.stack([*first, unseen, jnp.ones_like(unseen), *[jnp.zeros_like(unseen)] * 2])
    return lax.while_loop(unfinished, split, (jnp.int32(0), start, unseen))[1]


def search(f: Integrand, domain: Domain) -> Table:
    """The table for an integrand, which must carry no derivatives."""
    dtype, low, high = domain.dtype, domain.low, domain.high
    known = isinstance(low, int | float) and isinstance(high, int | float)
    if domain.discrete and known and high - low <= _LISTED:
        edges = domain.clip(jnp.asarray(np.arange(low, high + ORDER, ORDER), dtype))
        stacked = _examined(f, domain, edges[:-1], edges[1:], jnp.full_like(edges[1:], low - ORDER))
        count = len(edges) - 1
    else:
        stacked, count = _split(f, domain), 96 if dtype == jnp.float64 else 48
    bound = Panels(*stacked).bound
    # The CPU's fast top_k takes only float32.
    rank = jnp.maximum(bound - bound.max(), -1e30).astype(jnp.float32)
    order = lax.top_k(rank, min(count + 1, len(rank)))[1]
    panels = Panels(*stacked[:, order[:count]])
    lost = bound[order[-1]] + math.log(len(rank)) if len(order) > count else -jnp.inf
    every, inner = Panels(*stacked), jnp.minimum(abs(stacked[0]), abs(stacked[1]))
    idle = (every.usable == 0) | ((rank <= rank[order[-1]]) & (len(order) > count))
    moment = jnp.where(idle & (inner > 0), bound + jnp.log(inner), -jnp.inf)
    outpost = jnp.stack([jnp.sign(every.low) * inner, jnp.where(idle, bound, -jnp.inf)])
    centre = panels.low[0] / 2 + panels.high[0] / 2
    return Table(
        panels._replace(usable=(panels.usable > 0) & (panels.bound > -jnp.inf)),
        jnp.asarray(lost, dtype),
        jnp.floor(centre) if domain.discrete else centre,
        outpost[:, panel.last(moment == moment.max())],
    )
