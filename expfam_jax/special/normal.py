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

from expfam_jax import trees
from expfam_jax.special.elementary import divide, floats, log_ratio
from expfam_jax.special.tails import Tails, from_signed, signed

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


@jax.custom_jvp
@jax.jit
def _polynomial(*nodes: Array) -> Array:
    """R / w at one value of w, or its divided difference over several, by Horner's rule."""
    points = [_STRETCH * w - 1 for w in nodes]
    rows = [jnp.zeros_like(t) for t in points]
    for coefficient in _coefficients(24 if nodes[0].dtype == jnp.float64 else 12):
        addends: list[ArrayLike] = [coefficient, *rows[:-1]]
        rows = [row * t + addend for row, t, addend in zip(rows, points, addends, strict=True)]
    return rows[-1] * _STRETCH ** (len(nodes) - 1)


@_polynomial.defjvp
def _polynomial_jvp(nodes: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    slopes = [_polynomial(*nodes, w) * dw for w, dw in zip(nodes, tangents, strict=True)]
    return _polynomial(*nodes), trees.add(*slopes)


def log_normal_tails(z: ArrayLike) -> Tails:
    """(log Φ(z), log(1 − Φ(z))) for the standard normal cdf Φ.

    >>> print(*(f"{tail:.4e}" for tail in log_normal_tails(10.0)))
    -7.6199e-24 -5.3231e+01
    """
    return _log_normal_tails(*floats(z))


@jax.jit
def _log_normal_tails(z: Array) -> Tails:
    is_lower, edge = z < 0, _overflows(z)
    size = jnp.where(edge, 1, jnp.where(is_lower, -z, z))
    w = divide(1, size + _POLE)
    log_tail = jnp.log(w * _polynomial(w)) - size / 2 * size - _LOG_ROOT_TWO_PI
    return from_signed(signed(log_tail, is_lower), edge & is_lower, edge & ~is_lower)


def _overflows(z: Array) -> Array:
    """Whether z² / 2 does."""
    return abs(z) > math.sqrt(2) * math.sqrt(jnp.finfo(z.dtype).max)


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
    finite = jnp.where(p == 0, 0, z)
    return z, jnp.where(p == 0, 0, jnp.exp(finite * finite / 2 + _LOG_ROOT_TWO_PI)) * dp


def log_inverse_gaussian_tails(x: ArrayLike, mean: ArrayLike, shape: ArrayLike) -> Tails:
    """The logarithms of the inverse Gaussian cdf at x in [0, inf], and of its complement.

    >>> print(*(f"{tail:.4e}" for tail in log_inverse_gaussian_tails(1e9, 1.0, 1e-7)))
    -1.4949e-32 -7.3281e+01
    """
    return _log_inverse_gaussian_tails(*floats(x, mean, shape))


@jax.jit
def _log_inverse_gaussian_tails(x: Array, mean: Array, shape: Array) -> Tails:
    def standardize(x: Array) -> tuple[Array, Array, Array]:
        root, ratio = divide(jnp.sqrt(shape), jnp.sqrt(x)), divide(x, mean)
        # The first form keeps the value accurate near the mean, the second the slope far below.
        excess = jnp.where(ratio > 0.5, divide(x - mean, mean), ratio - 1)
        return root, root * excess, root * (ratio + 1)

    edge = (x <= 0) | (x > jnp.finfo(x.dtype).max) | _overflows(standardize(x)[1])
    root, z, mirror = standardize(jnp.where(edge, mean, x))
    # The tails are φ(z) (R(−z) + R(mirror)) and φ(z) (R(z) − R(mirror)).
    is_lower = z < _START
    shifted = jnp.where(is_lower, -z, z) + _POLE
    w, v = divide(1, shifted), divide(1, mirror + _POLE)
    value, slope = _polynomial(w), _polynomial(w, v)
    total = value + v * shifted * (value + (v - w) * slope)
    difference = 2 * root * v * (value + v * slope)
    log_ratios = log_ratio(jnp.where(is_lower, total, difference), shifted)
    tail = signed(log_ratios - z / 2 * z - _LOG_ROOT_TWO_PI, is_lower)
    return from_signed(tail, edge & (x < mean), edge & (x >= mean))
