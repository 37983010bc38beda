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
    spaced = jnp.where(wide, x - 0.5, low + (count * _UNIT.astype(dtype) - 0.5))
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
    low: Array, high: Array, rule: Nodes, values: Array, sizes: Array, discrete: bool
) -> Verdict:
    """How much mass a panel may hide and how far its rule can be trusted, from f at its nodes."""
    dtype, h = low.dtype, values + rule.log_scale
    # A peak can stand above the node nearest to it by a part of that node's lead on the next.
    left, right = (h[np.pad(np.arange(ORDER), 1, "reflect")[k : k + ORDER]] for k in (0, 2))
    lead = h - jnp.minimum(left, right)
    peaks = jnp.where((h >= left) & (h >= right) & (lead < jnp.inf), h + lead / 2, h)
    top, depth, peak, size = _reduce(lax.max, -np.inf, h, -h, peaks, sizes + abs(rule.log_scale))
    relative, spectrum = jnp.exp(h - top), _SPECTRUM.astype(dtype)
    total, mean, *highest = _reduce(
        lax.add,
        0,
        abs(rule.weight) * relative,
        spectrum[0] * relative,
        *(row * terms for terms in (relative, h - top) for row in spectrum[-2:]),
    )
    # The rule is exact to twice the degree that it can see, unless the logarithm has a kink.
    rough, kinks = (abs(highest[0]) + abs(highest[1])) / mean, abs(highest[2]) + abs(highest[3])
    error = rough * (rough + (30 / (high - low) ** 2 if discrete else 0)) + kinks / 8
    steepness = (top + depth) * (jnp.maximum(abs(low), abs(high)) / (high - low))
    noise, usable = 2 * jnp.finfo(dtype).eps * (size + steepness), depth < jnp.inf
    error -= jnp.minimum(noise, 0.03)
    error = jnp.where(usable & (error < 1), jnp.maximum(error, 0), 1)
    if discrete:
        exact = high - low <= ORDER
        error, peak, usable = (
            jnp.where(exact, 0, error),
            jnp.where(exact, top, peak),
            usable | exact,
        )
    # Where the formula gives out part of the way, what it last showed may go on for any length.
    bound = peak + jnp.log(jnp.where(usable, total, jnp.maximum(total, 1)))
    some = (high > low) & (top > -jnp.inf)
    return Verdict(jnp.where(some, bound, -jnp.inf), error, usable & some, noise)


def examine(f: Integrand, low: Array, high: Array, anchor: Array, discrete: bool) -> Verdict:
    """`judge`, with a test that a sum may stand on the values of f between the integers."""
    rule = nodes(low, high, anchor, discrete)
    if not discrete:
        return judge(low, high, rule, *evaluate(f, rule.x), discrete)
    probes = jnp.floor(rule.x[ORDER // 2]) + jnp.array([0, 0.5, 1], low.dtype)
    values, sizes = evaluate(f, jnp.concatenate([rule.x, probes]))
    verdict = judge(low, high, rule, values[:ORDER], sizes[:ORDER], discrete)
    in_line = abs(values[-3] - 2 * values[-2] + values[-1]) < 0.01 + 4 * verdict.noise
    return verdict._replace(error=jnp.where(in_line | (high - low <= ORDER), verdict.error, 1))


def last(flags: Array) -> Array:
    """The index of the last true flag, or 0. It is far quicker than `argmax` on a CPU."""
    return jnp.where(flags, jnp.arange(len(flags), dtype=jnp.float32), 0).max().astype(jnp.int32)


def scaled(logs: Array, weights: Array, log_unit: Array) -> Array:
    """weights · exp(logs − log_unit), with no derivative from a term that is out of range."""
    live = abs(logs - log_unit) < math.log(jnp.finfo(logs.dtype).max) - 1
    return jnp.where(live, weights * jnp.exp(jnp.where(live, logs - log_unit, 0)), 0)


def log_sum(logs: Array, weights: Array) -> Array:
    """log Σ weights · exp(logs). Derivatives are taken about the largest term, so none cancels."""
    top = jnp.where(weights > 0, logs, -jnp.inf).max()
    some = top > -jnp.inf
    total = scaled(logs, weights, jnp.where(some, top, 0)).sum()
    return jnp.where(some, top + jnp.log(jnp.where(some, total, 1)), -jnp.inf)
