"""One panel of an integral or a sum: a 16-point rule, and a judgement of how well it does.

A panel of reals is laid out evenly in the logarithm of the distance to an `anchor`, which makes a
power law there as easy as an exponential. A panel of integers runs from `low` to `high` − 1.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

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


def height(value: Array) -> Array:
    """A logarithm of the integrand, where anything undefined counts as −inf."""
    return jnp.where(abs(value) <= jnp.finfo(value.dtype).max, value, -jnp.inf)


def judge(f: Integrand, low: Array, high: Array, anchor: Array, discrete: bool) -> Verdict:
    """How much mass the panel may hide, and how far its rule can be trusted."""
    dtype, rule = low.dtype, nodes(low, high, anchor, discrete)
    # A sum may stand on values between the integers only if those on them are in line.
    probes = jnp.floor(rule.x[ORDER // 2]) + jnp.arange(3 * discrete, dtype=dtype) / 2
    values, sizes = jax.vmap(f)(jnp.concatenate([rule.x, probes]))
    values, probed, sizes = height(values[:ORDER]), values[ORDER:], sizes[:ORDER]
    h, live = values + rule.log_scale, values > -jnp.inf
    top, usable = h.max(), live.all()
    relative = jnp.where(live, jnp.exp(h - top), 0)
    total = (abs(rule.weight) * relative).sum()

    # A peak can stand above the node nearest to it by a part of that node's lead on the next.
    padded = jnp.pad(h, 1, mode="reflect")
    lead = h - jnp.minimum(padded[:-2], padded[2:])
    is_peak = (h >= jnp.maximum(padded[:-2], padded[2:])) & (lead < jnp.inf)
    hidden = jnp.where(is_peak, h + lead / 2, h).max() - top

    def roughness(values: Array) -> Array:
        return abs((_SPECTRUM[-2:].astype(dtype) * values).sum(1)).sum()

    # The rule is exact to twice the degree that it can see, unless the logarithm has a kink.
    rough = roughness(relative) / (_WEIGHTS.astype(dtype) / 2 * relative).sum()
    error = rough * (rough + discrete * 30 / (high - low) ** 2) + roughness(h - top) / 8
    steepness = (values.max() - values.min()) * (jnp.maximum(abs(low), abs(high)) / (high - low))
    noise = (sizes + abs(rule.log_scale)).max() + steepness
    error -= jnp.minimum(2 * jnp.finfo(dtype).eps * noise, 0.03)
    error = jnp.where(usable & (error < 1), jnp.maximum(error, 0), 1)
    # Where the formula gives out part of the way, what it last showed may go on for any length.
    bound = top + hidden + jnp.log(jnp.where(usable, total, jnp.maximum(total, 1)))
    if discrete:
        in_line = (
            abs(probed[0] + probed[2] - 2 * probed[1]) < 0.01 + 8 * jnp.finfo(dtype).eps * noise
        )
        exact = high - low <= ORDER
        error = jnp.where(exact, 0, jnp.where(in_line, error, 1))
        bound, usable = jnp.where(exact, top + jnp.log(total), bound), usable | exact
    some = (high > low) & live.any()
    return Verdict(jnp.where(some, bound, -jnp.inf), error, usable & some)


def log_sum(logs: Array, weights: Array) -> Array:
    """log Σ weights · exp(logs). Derivatives are taken about the largest term, so none cancels."""
    rank = lax.stop_gradient(jnp.where(weights > 0, logs, -jnp.inf))
    some = rank.max() > -jnp.inf
    top = jnp.where(some & (jnp.arange(len(logs)) == jnp.argmax(rank)), logs, 0).sum()
    most = math.log(jnp.finfo(logs.dtype).max) - 1
    live = abs(logs - top) < most
    total = jnp.where(live, weights * jnp.exp(jnp.where(live, logs - top, 0)), 0).sum()
    return jnp.where(some, top + jnp.log(jnp.where(some, total, 1)), -jnp.inf)
