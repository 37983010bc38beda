"""One panel of an integral or a sum: a 16-point rule, and a judgement of how well it does.

A panel of reals is laid out evenly in the logarithm of the distance to an `anchor`, which makes a
power law there as easy as an exponential. A panel of integers runs from `low` to `high` − 1.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from expfam_jax import trees

ORDER = 16
_NODES, _WEIGHTS = legendre.leggauss(ORDER)
_UNIT = (_NODES + 1) / 2
# From values at the nodes to Legendre coefficients.
_SPECTRUM = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1))
# From those values to the polynomial's slopes at the nodes, and to its values at the two edges.
_SLOPES = legendre.legval(_NODES, legendre.legder(_SPECTRUM)).T
_EDGES = legendre.legval([-1, 1], _SPECTRUM).T
# The Bernoulli polynomials of degree 2, 4, … 14, at ½.
_MIDPOINT = (
    -1 / 12,
    7 / 240,
    -31 / 1344,
    127 / 3840,
    -2555 / 33792,
    1414477 / 5591040,
    -57337 / 49152,
)

# From x to the logarithm of the integrand, and the size of the terms that make up that logarithm.
Integrand = Callable[[Array], tuple[Array, Array]]


class Nodes(NamedTuple):
    """The integral of exp f is Σ weight · exp(f(x) + log_scale). A weight may be negative."""

    x: Array
    log_scale: Array
    weight: Array


class Verdict(NamedTuple):
    """The logarithm of a generous estimate of a panel's mass, and the rule's relative error."""

    bound: Array
    error: Array
    usable: Array  # whether the rule met nothing undefined
    noise: Array  # how far rounding may move the logarithm of the integrand


def smooth_beyond(dtype: Any) -> float:
    """The count of integers past which a sum is an integral."""
    return 2.0**20 if dtype == jnp.float64 else 2.0**12


def between(low: Array, high: Array, anchor: Array, unit: Any) -> tuple[Array, Array]:
    """Points from the end nearer the anchor (0) to the other (1), and the panel's log width."""
    near, far = jnp.where(low > anchor, low, high), jnp.where(low > anchor, high, low)
    width = jnp.log1p((far - near) / (near - anchor))
    return near + (near - anchor) * jnp.expm1(width * jnp.asarray(unit, low.dtype)), width


@functools.cache
def _sum_weights() -> np.ndarray:
    """The weights for a sum of N terms, as a polynomial in (2 / N)², by Euler and Maclaurin."""
    rows = [_WEIGHTS]
    for k, bernoulli in enumerate(_MIDPOINT, 1):
        ends = legendre.legval([-1, 1], legendre.legder(_SPECTRUM, 2 * k - 1))
        rows.append(bernoulli / math.factorial(2 * k) * (ends[:, 1] - ends[:, 0]))
    return np.array(rows[::-1]) / 2


def _is_wide(low: Array, high: Array, anchor: Array) -> Array:
    least = jnp.minimum(high - low, jnp.minimum(abs(low - anchor), abs(high - anchor)))
    return least >= smooth_beyond(low.dtype)


def nodes(low: Array, high: Array, anchor: Array, discrete: bool) -> Nodes:
    """The rule for a panel. An empty one has weights of 0."""
    dtype = low.dtype
    x, width = between(low, high, anchor, _UNIT)
    reals = Nodes(x, jnp.log(abs(x - anchor)), width * (_WEIGHTS / 2).astype(dtype))
    if not discrete:
        return reals
    count, steps = high - low, jnp.arange(ORDER, dtype=dtype)
    exact, wide, step = count <= ORDER, _is_wide(low, high, anchor), (2 / count) ** 2
    weight = functools.reduce(lambda sum_, row: sum_ * step + row, _sum_weights().astype(dtype))
    offsets = count * _UNIT.astype(dtype) - 0.5
    spaced = jnp.where(wide, x - 0.5, low + offsets)
    if dtype != jnp.float64:
        # Weights follow their nodes, to first order, to where rounding has put them.
        miss = 2 * (offsets - (lax.optimization_barrier(spaced) - low)) / count
        weight += jnp.matmul(weight * miss, _SLOPES.astype(dtype), precision="highest")
    return Nodes(
        jnp.where(exact, low + jnp.where(steps < count, steps, 0), spaced),
        jnp.where(wide, reals.log_scale, 0),
        jnp.where(
            exact, (steps < count).astype(dtype), jnp.where(wide, reals.weight, count * weight)
        ),
    )


def evaluate(f: Integrand, x: Array) -> tuple[Array, Array]:
    """f at an array of numbers, where anything undefined counts as −inf."""
    # XLA would work out f one point at a time if it were fused with the joining of those points.
    values, sizes = trees.vmap(f, x.ndim)(lax.optimization_barrier(x))
    return jnp.where(abs(values) <= jnp.finfo(values.dtype).max, values, -jnp.inf), sizes


def _reduce(operation: Callable, start: float, *arrays: Array) -> tuple[Array, ...]:
    """Several reductions of a vector in one kernel, since each kernel is slow to compile."""
    starts = (np.array(start, arrays[0].dtype),) * len(arrays)
    return lax.reduce(
        lax.optimization_barrier(arrays), starts, lambda a, b: tuple(map(operation, a, b)), (0,)
    )


def judge(
    low: Array,
    high: Array,
    rule: Nodes,
    values: Array,
    sizes: Array,
    discrete: bool,
    edges: Array | None = None,
) -> Verdict:
    """How much mass a panel may hide and how far its rule can be trusted, from f at its nodes.

    `edges` is f plus the log scale just before the first node and just after the last.
    """
    dtype, h = low.dtype, values + rule.log_scale
    around = (
        jnp.stack([h[1], h[-2]])
        if edges is None
        else jnp.where(edges > -jnp.inf, edges, h[np.array([1, -2])])
    )
    # A peak can stand above the node nearest to it by a part of that node's lead on the next.
    left, right = jnp.append(around[:1], h[:-1]), jnp.append(h[1:], around[1:])
    lead = h - jnp.minimum(left, right)
    peaks = jnp.where((h >= left) & (h >= right) & (lead < jnp.inf), h + lead / 2, h)
    rises = (h > -jnp.inf) & (
        h - jnp.maximum(left, right) > 8 * jnp.finfo(dtype).eps * (sizes + 1e3)
    )
    top, depth, peak, hill = _reduce(lax.max, -np.inf, h, -h, peaks, rises.astype(dtype))
    relative, spectrum = jnp.exp(h - top), _SPECTRUM.astype(dtype)
    total, mean, typical, *highest = _reduce(
        lax.add,
        0,
        abs(rule.weight) * relative,
        spectrum[0] * relative,
        spectrum[0] * relative * jnp.where(relative > 0, sizes + abs(rule.log_scale), 0),
        *(row * terms for terms in (relative, h - top) for row in spectrum[-2:]),
        *(row * (h - top) for row in _EDGES.astype(dtype)),
    )
    # The rule is exact to twice the degree that it can see, unless the logarithm has a kink.
    rough, kinks = (abs(highest[0]) + abs(highest[1])) / mean, abs(highest[2]) + abs(highest[3])
    error = rough * (rough + (30 / (high - low) ** 2 if discrete else 0)) + kinks / 8
    if edges is not None:
        # What happens between an edge and the nearest node shows only at the edge.
        surprise = jnp.where(edges > -jnp.inf, abs(edges - top - jnp.stack(highest[4:])), 0)
        error += jnp.where(discrete & (surprise < 1), 0, surprise * _UNIT[0].item()).sum()
        # Nothing bounds a hill until its outline is known.
        peak = jnp.where(
            (hill > 0) & ~(kinks < 1 + abs(top) * 1e-5), jnp.inf, jnp.maximum(peak, edges.max())
        )
    # Rounding is forgiven as it is where the mass lies.
    steepness = jnp.minimum(top + depth, 30) * (jnp.maximum(abs(low), abs(high)) / (high - low))
    noise, usable = 2 * jnp.finfo(dtype).eps * (typical / mean + steepness), depth < jnp.inf
    error -= jnp.minimum(noise, 0.03)
    error = jnp.where(usable & (error < 1), jnp.maximum(error, 0), 1)
    if discrete:
        exact = high - low <= ORDER
        error = jnp.where(exact, 0, error)
        peak, usable = jnp.where(exact, top, peak), usable | exact
    # Where the formula gives out part of the way, what it last showed may go on for any length.
    bound = peak + jnp.log(jnp.where(usable | (total > 1), total, 1))
    some = (high > low) & (peak > -jnp.inf)
    return Verdict(jnp.where(some, bound, -jnp.inf), error, usable & some, noise)


def examine(f: Integrand, low: Array, high: Array, anchor: Array, discrete: bool) -> Verdict:
    """`judge`, with the edges, and with a test that a sum may stand on f between the integers."""
    rule, edges = nodes(low, high, anchor, discrete), jnp.stack([low, high - int(discrete)])
    edges = jnp.where(rule.x[0] <= rule.x[1], edges, edges[::-1])
    probes = jnp.floor(rule.x[ORDER // 2]) + jnp.array([0, 0.5, 1][: 3 * discrete], low.dtype)
    values, sizes = evaluate(f, jnp.concatenate([rule.x, edges, probes]))
    in_logs = _is_wide(low, high, anchor) if discrete else True
    at_edges = values[ORDER : ORDER + 2] + jnp.where(in_logs, jnp.log(abs(edges - anchor)), 0)
    verdict = judge(low, high, rule, values[:ORDER], sizes[:ORDER], discrete, at_edges)
    if not discrete:
        return verdict
    in_line = abs(values[-3] - 2 * values[-2] + values[-1]) < 0.01 + 4 * verdict.noise
    # Where floats are coarse, a few integers are better summed than sampled.
    in_line &= high - low >= jnp.minimum(128 * jnp.finfo(low.dtype).eps * abs(low), 4 * ORDER + 1)
    return verdict._replace(error=jnp.where(in_line | (high - low <= ORDER), verdict.error, 1))


def last(flags: Array) -> Array:
    """The index of the last true flag, or 0. It is far quicker than `argmax` on a CPU."""
    return jnp.where(flags, jnp.arange(len(flags), dtype=jnp.float32), 0).max().astype(jnp.int32)


def scaled(logs: Array, weights: Array, log_unit: Array) -> Array:
    """weights · exp(logs − log_unit), with no derivative from a term that is out of range."""
    live = abs(logs - log_unit) < math.log(jnp.finfo(logs.dtype).max) - 1
    return jnp.where(live, weights * jnp.exp(jnp.where(live, logs - log_unit, 0)), 0)


def normalised(logs: Array, weights: Array) -> tuple[Array, Array]:
    """Each term's share of Σ weights · exp(logs), and the logarithm of that sum.

    Derivatives are taken about the largest term, so that none cancels.
    """
    top = jnp.where(weights > 0, logs, -jnp.inf).max()
    some = top > -jnp.inf
    terms = scaled(logs, weights, jnp.where(some, top, 0))
    total = jnp.where(some, terms.sum(), 1)
    return terms / total, top + jnp.log(total)
