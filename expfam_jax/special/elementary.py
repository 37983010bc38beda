"""Logarithms and exponentials whose derivatives keep their relative accuracy in the tails."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

# Within this distance of 1, a ratio's logarithm is computed from the ratio's difference from 1.
_NEAR = 0.25


def floats(*values: ArrayLike) -> list[Array]:
    """The values in their common floating-point type."""
    dtype = jnp.result_type(float, *values)
    return [jnp.asarray(value, dtype) for value in values]


def log(x: ArrayLike) -> Array:
    """log x, with derivative 0 at x = 0, so that an impossible outcome spoils no gradient.

    >>> print(log(0.0), jax.grad(log)(0.0))
    -inf 0.0
    """
    (x,) = floats(x)
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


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


def logsumexp(x: ArrayLike) -> Array:
    """log Σ eˣ over the last axis, with an accurate Hessian even where one term dominates.

    >>> print(f"{jax.hessian(logsumexp)(jnp.array([20.0, 0.0]))[0, 0]:.4e}")
    2.0612e-09
    """
    (x,) = floats(x)
    is_top = jnp.arange(x.shape[-1]) == jnp.argmax(x, axis=-1, keepdims=True)
    top = jnp.where(is_top, x, 0).sum(-1)
    return top + jnp.log1p(jnp.where(is_top, 0, jnp.exp(x - top[..., None])).sum(-1))


def log_mean_exp(x: ArrayLike, log_weights: ArrayLike) -> Array:
    """log Σ w eˣ over the last axis, for weights that sum to 1. It is exactly 0 at x = 0.

    >>> print(f"{log_mean_exp(jnp.array([1e-9, 0.0]), jnp.log(jnp.array([0.3, 0.7]))):.4e}")
    3.0000e-10
    """
    x, log_weights = floats(x, log_weights)
    value = logsumexp(x + log_weights)
    weights = jnp.exp(log_weights)
    excess = jnp.where(x < 1, weights * jnp.expm1(x), jnp.exp(x + log_weights) - weights).sum(-1)
    better = jnp.where(abs(excess) < 0.5, jnp.log1p(excess), value)
    return lax.stop_gradient(better) + (value - lax.stop_gradient(value))


def log_ratio(x: ArrayLike, y: ArrayLike) -> Array:
    """log(x / y), accurate where x is near y and where the ratio itself would overflow.

    Like `log`, it has derivative 0 in an argument that is 0.

    >>> print(f"{log_ratio(1e-30, 1e30):.3f}")
    -138.155
    """
    return _log_ratio(*floats(x, y))


@jax.custom_jvp
def _log_ratio(x: Array, y: Array) -> Array:
    ratio, limits = x / y, jnp.finfo(x.dtype)
    fits = (ratio >= limits.tiny) & (ratio <= limits.max)
    # What the division rounded away matters only where the logarithm is small.
    rounding = jnp.where(abs(x - y) < _NEAR * y, ((x - y) / y - (ratio - 1)) * y / x, 0)
    return jnp.log(jnp.where(fits, ratio, x)) + jnp.where(fits, rounding, -jnp.log(y))


@_log_ratio.defjvp
def _log_ratio_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    dx, dy = (
        jnp.where(value == 0, 0, divide(tangent, jnp.where(value == 0, 1, value)))
        for value, tangent in zip(primals, tangents, strict=True)
    )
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
    series = jnp.zeros_like(x)
    for k in range(10 if x.dtype == jnp.float64 else 4, 0, -1):
        series = (series + 2 / (2 * k + 1)) * (s * s)
    return jnp.where(abs(x) < _NEAR, s * (series - x), log1p - x)


@_log1pmx.defjvp
def _log1pmx_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, log1p), (dx, dlog1p) = primals, tangents
    near = abs(x) < _NEAR
    small = jnp.where(near, x, 0)
    return _log1pmx(x, log1p), jnp.where(near, -small / (1 + small) * dx, dlog1p - dx)
