"""Tails of the normal and inverse Gaussian distributions, through the Mills ratio.

The Mills ratio R(z) = (1 − Φ(z)) / φ(z) is w times a polynomial in w = 1 / (z + 4), fitted over all
of z ≥ −½. A difference of two ratios is then a divided difference, in which nothing cancels.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev

from expfam_jax.special.elementary import divide, floats
from expfam_jax.special.tails import Tails, both_tails, with_ends

_START, _POLE = -0.5, 4.0
_STRETCH = 2 * (_START + _POLE)
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@functools.cache
def _coefficients(degree: int) -> list[float]:
    """R / w in powers of `_STRETCH` w − 1, highest first."""

    def sample(t: float) -> float:
        z = _STRETCH / (t + 1) - _POLE
        if z < 2:
            ratio = math.sqrt(math.pi / 2) * math.exp(z * z / 2) * math.erfc(z / math.sqrt(2))
        else:
            ratio = 1 / functools.reduce(lambda rest, n: z + n / rest, range(200, 0, -1), z)
        return ratio * (z + _POLE)

    nodes = chebyshev.chebpts1(200)
    series = chebyshev.chebfit(nodes, np.array([sample(t) for t in nodes]), degree)
    return chebyshev.cheb2poly(series)[::-1].tolist()


def _polynomial(w: Array, other: Array) -> tuple[Array, Array]:
    """R / w at `w`, and its divided difference between `w` and `other`."""
    value = slope = jnp.zeros_like(w)
    for coefficient in _coefficients(24 if w.dtype == jnp.float64 else 12):
        slope = slope * (_STRETCH * other - 1) + value
        value = value * (_STRETCH * w - 1) + coefficient
    return value, _STRETCH * slope


def mills_ratio(z: Array) -> Array:
    """(1 − Φ(z)) / φ(z), for z ≥ −½."""
    w = divide(1, z + _POLE)
    return w * _polynomial(w, w)[0]


def log_normal_tails(z: ArrayLike) -> Tails:
    """(log Φ(z), log(1 − Φ(z))) for the standard normal cdf Φ.

    >>> print(*(f"{tail:.4e}" for tail in log_normal_tails(10.0)))
    -7.6199e-24 -5.3231e+01
    """
    return _log_normal_tails(*floats(z))


@jax.jit
def _log_normal_tails(z: Array) -> Tails:
    is_lower, edge = z < 0, abs(z) > jnp.finfo(z.dtype).max ** 0.5
    size = jnp.where(edge, 1, jnp.where(is_lower, -z, z))
    log_tail = jnp.log(mills_ratio(size)) - size / 2 * size - _LOG_ROOT_TWO_PI
    return with_ends(both_tails(log_tail, is_lower), edge & is_lower, edge & ~is_lower)


def normal_quantile(p: ArrayLike, q: ArrayLike) -> Array:
    """The z with Φ(z) = p and 1 − Φ(z) = q. Only the smaller of the two is read.

    >>> print(f"{normal_quantile(1.0, 1e-30):.4f}")
    11.4640
    """
    p, q = floats(p, q)
    z = _lower_quantile(jnp.where(p < q, p, jnp.where(p >= q, q, jnp.nan)))
    return jnp.where(p < q, z, -z)


@jax.custom_jvp
@jax.jit
def _lower_quantile(p: Array) -> Array:
    return ndtri(p)


@_lower_quantile.defjvp
def _lower_quantile_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (p,), (dp,) = primals, tangents
    z = _lower_quantile(p)
    # The density is p / R, which has none of the error that exp(−z² / 2) would magnify.
    slope = divide(mills_ratio(jnp.where(p == 0, 0, -z)), jnp.where(p == 0, 1, p))
    return z, jnp.where(p == 0, 0, slope) * dp


def log_inverse_gaussian_tails(x: ArrayLike, mean: ArrayLike, shape: ArrayLike) -> Tails:
    """The logarithms of the inverse Gaussian cdf at x in [0, inf], and of its complement.

    >>> print(*(f"{tail:.4e}" for tail in log_inverse_gaussian_tails(1e9, 1.0, 1e-7)))
    -1.4949e-32 -7.3281e+01
    """
    return _log_inverse_gaussian_tails(*floats(x, mean, shape))


@jax.jit
def _log_inverse_gaussian_tails(x: Array, mean: Array, shape: Array) -> Tails:
    at_start, at_end = x <= 0, x > jnp.finfo(x.dtype).max
    x = jnp.where(at_start | at_end, mean, x)
    root = divide(jnp.sqrt(shape), jnp.sqrt(x))
    z, mirror = root * divide(x - mean, mean), root * divide(x + mean, mean)
    # The lower tail is φ(z) (R(−z) + R(mirror)), and the upper φ(z) (R(z) − R(mirror)).
    is_lower = z < _START
    w, v = divide(1, jnp.where(is_lower, -z, z) + _POLE), divide(1, mirror + _POLE)
    value, slope = _polynomial(w, v)
    total = (w + v) * value + v * (v - w) * slope
    gap = 2 * root * w * v * (value + v * slope)
    log_tail = jnp.log(jnp.where(is_lower, total, gap)) - z / 2 * z - _LOG_ROOT_TWO_PI
    return with_ends(both_tails(log_tail, is_lower), at_start, at_end)
