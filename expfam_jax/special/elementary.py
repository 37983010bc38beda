"""Logarithms and exponentials whose derivatives keep their relative accuracy in the tails."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from expfam_jax import trees

# One vector, or a tuple of arrays that broadcast. XLA is many times faster with a short tuple.
Parts = Any

# Within this distance of 1, a ratio's logarithm is computed from the ratio's difference from 1.
_NEAR = 0.25


def floats(*values: ArrayLike) -> list[Array]:
    """The values in their common floating-point type."""
    dtype = jnp.result_type(float, *values)
    return [jnp.asarray(value, dtype) for value in values]


def sum_parts(a: Parts) -> Array:
    return trees.add(*a) if isinstance(a, tuple) else a.sum(-1)


def is_finite(x: Array) -> Array:
    """Like `jnp.isfinite`, whose comparison with infinity stops XLA from vectorising a loop."""
    return abs(x) <= float(jnp.finfo(x.dtype).max)


def log(x: ArrayLike) -> Array:
    """log x, with derivative 0 at x = 0, so that an impossible outcome spoils no gradient.

    >>> print(log(0.0), jax.grad(log)(0.0))
    -inf 0.0
    """
    return _log(*floats(x))


def _relative(dx: Array, x: Array) -> Array:
    return jnp.where(x == 0, 0, divide(dx, jnp.where(x == 0, 1, x)))


_log = jax.custom_jvp(lambda x: jnp.log(x))
_log.defjvp(lambda primals, tangents: (_log(*primals), _relative(*tangents, *primals)))


def known(value: ArrayLike, formula: Array) -> Array:
    """`value`, with the derivatives of a `formula` that equals it but costs or rounds more."""
    return _known(lax.stop_gradient(value), formula)


@jax.custom_jvp
def _known(value: Array, formula: Array) -> Array:
    return jnp.where(True, value, formula)  # This takes on the formula's shape, under vmap too.


_known.defjvp(lambda primals, tangents: (_known(*primals), tangents[1]))


def divide(x: ArrayLike, y: ArrayLike) -> Array:
    """x / y, with derivatives that never form y², which overflows long before they do.

    >>> print(f"{jax.grad(divide, 1)(1e-30, 1e-30):.1e}")
    -1.0e+30
    """
    return _divide(*floats(x, y))


@jax.custom_jvp
def _divide(x: Array, y: Array) -> Array:
    return x / y


@_divide.defjvp
def _divide_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, y), (dx, dy) = primals, tangents
    ratio = _divide(x, y)
    return ratio, _divide(dx - ratio * dy, y)


def expm1(x: ArrayLike) -> Array:
    """eˣ − 1, whose derivatives stay accurate for very negative x.

    >>> print(f"{jax.grad(expm1)(-30.0):.4e}")
    9.3576e-14
    """
    (x,) = floats(x)
    return jnp.where(x < -1, jnp.exp(x) - 1, jnp.expm1(x))


def _minus_abs(x: Array) -> Array:
    # Unlike -abs(x), this has the derivative of the same branch as `x > 0` at zero.
    return jnp.where(x > 0, -x, x)


def softplus(x: ArrayLike) -> Array:
    """log(1 + eˣ).

    >>> print(f"{jax.grad(jax.grad(softplus))(20.0):.4e}")
    2.0612e-09
    """
    (x,) = floats(x)
    return jnp.where(x > 0, x, 0) + jnp.log1p(jnp.exp(_minus_abs(x)))


def log_sigmoids(x: Array) -> tuple[Array, Array]:
    """The logarithms of sigmoid(x) and of sigmoid(−x), for the price of one."""
    rest = jnp.log1p(jnp.exp(_minus_abs(x)))
    return jnp.where(x > 0, 0, x) - rest, jnp.where(x > 0, -x, 0) - rest


def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + e⁻ˣ).

    >>> print(f"{jax.grad(sigmoid)(20.0):.4e}")
    2.0612e-09
    """
    (x,) = floats(x)
    small = jnp.exp(_minus_abs(x))
    return jnp.where(x > 0, 1, small) / (1 + small)


def log1mexp(x: ArrayLike) -> Array:
    """log(1 − eˣ), for x ≤ 0.

    >>> print(f"{log1mexp(-1e-20):.4f}")
    -46.0517
    """
    (x,) = floats(x)
    near = x > -0.7
    return jnp.where(
        near, jnp.log(-jnp.expm1(jnp.where(near, x, -1))), jnp.log1p(-jnp.exp(jnp.minimum(x, -0.5)))
    )


def _below_top(x: Array) -> tuple[Array, Array, Array]:
    """The largest entry, each entry less it, and log Σ exp of those.

    The largest is left out of the last two, so that none of their derivatives is a difference.
    """
    # Two plain reductions are several times faster than `argmax`.
    places, fixed = np.arange(x.shape[-1], dtype=np.int32), lax.stop_gradient(x)
    ties = jnp.where(fixed < fixed.max(-1, keepdims=True), len(places), places)
    is_top = places == ties.min(-1, keepdims=True)
    top = known(fixed.max(-1), jnp.where(is_top, x, 0).sum(-1))
    below = jnp.where(is_top, 0, x - top[..., None])
    return top, below, jnp.log1p(jnp.where(is_top, 0, jnp.exp(below)).sum(-1))


def log_softmax(x: Array) -> Array:
    """x − logsumexp(x), with derivatives that stay accurate for an entry that dominates."""
    _, below, rest = _below_top(x)
    return below - rest[..., None]


def logsumexp(x: Parts) -> Array:
    """log Σ eˣ over the last axis or a pair, with an accurate Hessian where one term dominates.

    >>> print(f"{jax.hessian(logsumexp)(jnp.array([20.0, 0.0]))[0, 0]:.4e}")
    2.0612e-09
    """
    if isinstance(x, tuple):
        a, b = floats(*x)
        return jnp.where(b > a, b, a) + jnp.log1p(jnp.exp(jnp.where(b > a, a - b, b - a)))
    top, _, rest = _below_top(*floats(x))
    return top + rest


def log_mean_exp(x: Parts, log_weights: Parts) -> Array:
    """log Σ w eˣ over the last axis or a pair, for weights that sum to 1. It is 0 at x = 0.

    >>> print(f"{log_mean_exp(jnp.array([1e-9, 0.0]), jnp.log(jnp.array([0.3, 0.7]))):.4e}")
    3.0000e-10
    """

    def term(x: Array, log_weight: Array) -> Array:
        x, log_weight = floats(x, log_weight)
        weight = jnp.exp(log_weight)
        return jnp.where(x < 1, weight * jnp.expm1(x), jnp.exp(x + log_weight) - weight)

    value = logsumexp(trees.add(x, log_weights))
    excess = sum_parts(jax.tree.map(term, x, log_weights))
    return known(jnp.where(abs(excess) < 0.5, jnp.log1p(excess), value), value)


def log_ratio(x: ArrayLike, y: ArrayLike) -> Array:
    """log(x / y), accurate where x is near y and where the ratio itself would overflow.

    Like `log`, it has derivative 0 in an argument that is 0.

    >>> print(f"{log_ratio(1e-30, 1e30):.3f}")
    -138.155
    """
    return _log_ratio(*floats(x, y))


def _series(s: Array) -> Array:
    """2 atanh(s) / s − 2, for |s| up to 0.172. The logarithm of (1 + s) / (1 − s) is 2 atanh(s)."""
    series = jnp.zeros_like(s)
    for k in range(10 if s.dtype == jnp.float64 else 4, 0, -1):
        series = (series + 2 / (2 * k + 1)) * (s * s)
    return series


def _binary(x: Array) -> tuple[Array, Array]:
    """The mantissa of |x|, from 1 to 2, and its power of 2 up to a constant."""
    limits, integer = jnp.finfo(x.dtype), np.dtype(f"int{8 * x.dtype.itemsize}")
    small = abs(x) < float(limits.tiny)
    bits = lax.bitcast_convert_type(abs(jnp.where(small, x * 2.0**limits.nmant, x)), integer)
    mantissa = bits & (2**limits.nmant - 1) | np.ones((), x.dtype).view(integer)
    power = (bits >> limits.nmant) - jnp.where(small, limits.nmant, 0)
    return lax.bitcast_convert_type(mantissa, x.dtype), power.astype(np.int32)


@jax.custom_jvp
@jax.jit
def _log_ratio(x: Array, y: Array) -> Array:
    # Mantissas within a factor √2 differ exactly, and their ratio cannot overflow.
    (a, i), (b, j), root = _binary(x), _binary(y), math.sqrt(2)
    power = (i - j + jnp.where(a > root * b, 1, jnp.where(b > root * a, -1, 0))).astype(x.dtype)
    a = a * jnp.where(a > root * b, 0.5, jnp.where(b > root * a, 2.0, 1.0))
    s = (a - b) / (a + b)
    value = power * math.log(2) + (2 * s + s * _series(s))
    ordinary = is_finite(x) & is_finite(y) & (x != 0) & (y != 0)
    value = jnp.where(ordinary, value, (abs(x) - abs(y)) * jnp.inf)
    return jnp.where((x < 0) == (y < 0), value, jnp.nan)


@_log_ratio.defjvp
def _log_ratio_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    dx, dy = map(_relative, tangents, primals)
    return _log_ratio(*primals), dx - dy


def log1pmx(x: ArrayLike, log1p: ArrayLike | None = None) -> Array:
    """log(1 + x) − x.

    Pass `log1p` where you know log(1 + x) better than x does, as when x rounds to −1.

    >>> print(f"{log1pmx(1e-6):.4e}")
    -5.0000e-13
    """
    return _log1pmx(*floats(x, jnp.log1p(x) if log1p is None else log1p))


@jax.custom_jvp
def _log1pmx(x: Array, log1p: Array) -> Array:
    # With s = x / (2 + x), log(1 + x) = 2 (s + s³/3 + …) and x = 2s + xs.
    s = x / (2 + x)
    return jnp.where(abs(x) < _NEAR, s * (_series(s) - x), log1p - x)


@_log1pmx.defjvp
def _log1pmx_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, log1p), (dx, dlog1p) = primals, tangents
    near = abs(x) < _NEAR
    small = jnp.where(near, x, 0)
    return _log1pmx(x, log1p), jnp.where(near, -small / (1 + small) * dx, dlog1p - dx)
