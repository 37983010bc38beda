"""Families that are a gamma in 1 / x or in x²: the inverse gamma, and the chi with its cases."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfinv

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families.exponential import standard_quantile, standard_tails
from expfam_jax.families.gamma import Pair, chi_squared, gamma, gamma_tails
from expfam_jax.special import (
    divide,
    log1pmx,
    log_gamma,
    log_ratio,
    normal_quantile,
)
from expfam_jax.trees import Tree

_LOG_2 = math.log(2)


def _log_gamma_variable(t: Tree, pivot: Array) -> Array:
    return t[0] + t[1] + jnp.log(pivot)


def _reciprocal_statistics(x: Array, pivot: Array) -> Tree:
    """The gamma's, but with a logarithm that outlasts 1 / x."""
    d = (divide(1, x) - pivot) / pivot
    return log1pmx(d, log_ratio(1 / pivot, x)), d, 0


inverse_gamma = gamma.transformed(
    lambda x: divide(1, x),
    lambda y: divide(1, y),
    name="inverse_gamma",
    support=sets.positive,
    log_jacobian=lambda y: -2 * jnp.log(y),
    rename={"rate": "scale"},
    stable=Form(statistics=_reciprocal_statistics, log_base=lambda x: -jnp.log(x), screens=True),
    affine=Affine(
        log_x=lambda t, pivot: -_log_gamma_variable(t, pivot), log_base=_log_gamma_variable
    ),
    log_tails=lambda x, shape, scale: gamma_tails(shape, divide(scale, x), log_ratio(scale, x))[
        ::-1
    ],
)
"""Density ∝ x^(−shape − 1) exp(−scale / x): the reciprocal of a gamma whose rate is `scale`."""


def _chi_statistics(x: Array, pivot: Array) -> Tree:
    """The chi-squared's, but with a logarithm that outlasts x²."""
    d = (x**2 - pivot) / pivot
    return log1pmx(d, 2 * log_ratio(x, jnp.sqrt(pivot))), d, 0


def _chi_tails(x: Array, df: Array | float, scale: Array | float = 1) -> Pair:
    return gamma_tails(df / 2, divide(x, scale) ** 2 / 2, 2 * log_ratio(x, scale) - _LOG_2)


chi = chi_squared.transformed(
    lambda x: jnp.sqrt(x),
    lambda y: y**2,
    name="chi",
    support=sets.nonnegative,
    log_jacobian=lambda y: jnp.log(2 * y),
    stable=Form(
        coordinates=lambda x: 2 * jnp.log(x),
        statistics=_chi_statistics,
        log_base=lambda x: _LOG_2 - jnp.log(x),
    ),
    affine=Affine(
        log_x=lambda t, pivot: _log_gamma_variable(t, pivot) / 2,
        log_base=lambda t, pivot: _LOG_2 - _log_gamma_variable(t, pivot) / 2,
    ),
    sampler=lambda key, df: math.sqrt(2) * jnp.exp(random.log_gamma(key, df / 2) / 2),
    log_tails=lambda x, df: _chi_tails(x, df),
)
"""The length of a vector of `df` standard normals."""


def _length_log_partition(eta: Tree) -> Array:
    near = abs(eta[2]) < 40
    log_rate = jnp.where(near, jnp.log(jnp.where(near, -eta[1], 1)), eta[2])
    return log_gamma(eta[0]) - eta[0] * log_rate


def _length(name: str, df: int, **hooks: Any) -> Family:
    """The length of a vector of `df` normals, each with standard deviation `scale`."""
    constant = (1 - df / 2) * _LOG_2 - math.lgamma(df / 2)

    def natural(scale: Array, pivot: Array) -> Tree:
        return df / 2, -(divide(pivot, scale) ** 2) / 2, 2 * log_ratio(pivot, scale) - _LOG_2

    def off_zero(x: Array, pivot: Array) -> Array:
        """The half-normal allows x = 0, and its logarithms cancel, so any other x serves them."""
        return jnp.where(x == 0, pivot, x)

    def from_plain(t: Array) -> Tree:
        return jnp.sqrt(t), (0, 1, 0), (t + float(jnp.finfo(t.dtype).tiny) ** 0.5) / t

    def sampler(key: Array, scale: Array) -> Array:
        return scale * jnp.linalg.norm(random.normal(key, (df,), scale.dtype))

    return Family(
        name=name,
        params={"scale": sets.positive},
        support=sets.positive if df > 1 else sets.nonnegative,
        natural=lambda scale: -0.5 / scale**2,
        statistics=lambda x: x**2,
        log_base=lambda x: constant + ((df - 1) * jnp.log(x) if df > 1 else 0),
        log_partition=lambda eta: -df / 2 * log_ratio(-eta, 0.5),
        parameters=lambda eta: {"scale": (-2 * eta) ** -0.5},
        # (x / c)² is a gamma with shape df / 2. Saying so makes log x a statistic.
        stable=Form(
            pivot=lambda scale: scale,
            data_pivot=lambda largest: jnp.where(largest > 0, largest, 1),
            natural=natural,
            statistics=lambda x, pivot: (
                2 * log_ratio(off_zero(x, pivot), pivot),
                (x / pivot) ** 2,
                0,
            ),
            log_base=lambda x, pivot: log_ratio(2, off_zero(x, pivot)),
            log_partition=_length_log_partition,
            from_plain=from_plain,
        ),
        inverse=lambda t, pivot: {"scale": pivot * jnp.sqrt(t[1] / df)},
        affine=Affine(
            log_x=lambda t, pivot: t[0] / 2 + jnp.log(pivot),
            log_base=lambda t, pivot: log_ratio(2, pivot) - t[0] / 2,
        ),
        sampler=sampler,
        **hooks,
    )


def _half_normal_quantile(p: Array, q: Array, scale: Array) -> Array:
    lower = math.sqrt(2) * erfinv(jnp.where(p < q, p, 0))
    return scale * jnp.where(p < q, lower, normal_quantile((1 + p) / 2, q / 2))


half_normal = _length(
    "half_normal",
    1,
    log_tails=lambda x, scale: _chi_tails(x, 1, scale),
    quantile=_half_normal_quantile,
)
"""The size of a normal with mean 0 and standard deviation `scale`."""

rayleigh = _length(
    "rayleigh",
    2,
    log_tails=lambda x, scale: standard_tails(2 * log_ratio(x, scale) - _LOG_2),
    quantile=lambda p, q, scale: scale * jnp.sqrt(2 * standard_quantile(p, q)),
)
"""Density ∝ x exp(−x² / (2 scale²)): the length of two such normals."""

maxwell = _length("maxwell", 3, log_tails=lambda x, scale: _chi_tails(x, 3, scale))
"""Density ∝ x² exp(−x² / (2 scale²)): the length of three."""
