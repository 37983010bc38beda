"""The gamma, and the chi-squared as its case of rate ½."""

import functools
import math

import jax.numpy as jnp
from jax import Array

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form, Spelling
from expfam_jax.core.family import Family
from expfam_jax.special import (
    deviance,
    log1mexp,
    log1pmx,
    log_gamma,
    log_gamma_remainder,
    log_gamma_tails,
    log_ratio,
)
from expfam_jax.trees import Params, Tree

Pair = tuple[Array, Array]


def about(x: Array, pivot: Array) -> Pair:
    """(log(x / c) − d, d), where d = (x − c) / c. The first is small where x is near c."""
    d = (x - pivot) / pivot
    return log1pmx(d, log_ratio(x, pivot)), d


def _statistics(x: Array, pivot: Array) -> Tree:
    return *about(x, pivot), 0


def _natural(shape: Array, rate: Array | float, pivot: Array) -> Tree:
    return shape, shape - rate * pivot, rate * pivot


def _log_partition(eta: Tree) -> Array:
    return log_gamma_remainder(eta[0]) + deviance(eta[0], eta[2], eta[1])


def _log_x(t: Pair, pivot: Array) -> Array:
    return t[0] + t[1] + jnp.log(pivot)


_AFFINE = Affine(
    x=lambda t, pivot: pivot + pivot * (t[1] - t[2]),
    log_base=lambda t, pivot: -_log_x(t, pivot),
)


def _from_plain(t: Pair) -> Tree:
    log_mean = jnp.log(t[1])
    gap = t[0] - log_mean
    return t[1], (gap, 0, 0), (1 + abs(log_mean)) / -gap


def digamma_excess(y: Array) -> Array:
    """a − y, where ψ(a) = log y. It is fitted to give a within 1%, and rises from 0 to ½."""
    return 1 / (2 + jnp.log(1 + (y + 0.008) / (y + 0.015) / (6 * y)))


def _guess_shape(t: Tree, scaled_pivot: Array) -> Array:
    """The shape at a known rate, by which the pivot has been multiplied."""
    y = jnp.exp(jnp.maximum(_log_x(t, scaled_pivot), -80))
    return y + digamma_excess(y)


_RATIONAL: Tree = (
    (0.00454744193, 0.1811903, 1.24641963, 2.21335993, 1.52551869, 0.5),
    (0.00457881936, 0.200618552, 1.65991383, 3.62996394, 2.71778066, 1.0),
)


def _guess(t: Tree, pivot: Array, shape: Array | None = None, rate: Array | None = None) -> Params:
    """A minimax rational function of s = log(mean) − mean(log), within 1e-6 above shape 0.03."""
    s = log1pmx(t[1]) - t[0]
    top, bottom = (functools.reduce(lambda sum_, c: sum_ * s + c, cs) for cs in _RATIONAL)
    if shape is None:
        free = jnp.where(s > 0, top / (s * bottom), jnp.inf)
        shape = free if rate is None else _guess_shape(t, pivot * rate)
    return {"shape": shape, "rate": shape / (pivot * (1 + t[1]))}


def gamma_tails(shape: Array | float, y: Array, log_y: Array) -> Pair:
    """The standard gamma's. Long before y underflows, the lower one is a power of it."""
    small = log_y < -40
    lower, upper = log_gamma_tails(shape, jnp.where(small, math.exp(-40), y))
    power = jnp.where(small, lower + shape * (log_y + 40), -1)
    return jnp.where(small, power, lower), jnp.where(small, log1mexp(power), upper)


gamma = Family(
    name="gamma",
    params={"shape": sets.positive, "rate": sets.positive},
    spellings={
        "scale": Spelling(
            of="rate", set=sets.positive, to=lambda scale: 1 / scale, back=lambda rate: 1 / rate
        )
    },
    support=sets.nonnegative,
    natural=lambda shape, rate: (shape, -rate),
    statistics=lambda x: (jnp.log(x), x),
    log_base=lambda x: -jnp.log(x),
    log_partition=lambda eta: log_gamma(eta[0]) - eta[0] * jnp.log(-eta[1]),
    parameters=lambda eta: {"shape": eta[0], "rate": -eta[1]},
    stable=Form(
        pivot=lambda shape, rate: shape / rate,
        data_pivot=lambda centre: centre,
        natural=_natural,
        statistics=_statistics,
        log_partition=_log_partition,
        from_plain=_from_plain,
        screens=True,
    ),
    guess=_guess,
    affine=_AFFINE,
    sampler=lambda key, shape, rate: random.gamma(key, shape) / rate,
    log_tails=lambda x, shape, rate: gamma_tails(shape, rate * x, jnp.log(rate) + jnp.log(x)),
)
"""Density ∝ x^(shape − 1) exp(−rate · x). Also takes `scale`, which is 1 / rate."""


def _chi_squared_from_plain(t: Array) -> Tree:
    log_pivot = jnp.maximum(t, 0)
    return jnp.exp(log_pivot), (t - log_pivot, 0, 0), 1 + log_pivot


chi_squared = Family(
    name="chi_squared",
    params={"df": sets.positive},
    support=sets.nonnegative,
    natural=lambda df: df / 2,
    statistics=lambda x: jnp.log(x),
    log_base=lambda x: -x / 2 - jnp.log(x),
    log_partition=lambda eta: log_gamma(eta) + eta * math.log(2),
    parameters=lambda eta: {"df": 2 * eta},
    stable=Form(
        pivot=lambda df: df,
        data_pivot=lambda centre: jnp.exp(jnp.maximum(centre, 0)),
        coordinates=lambda x: jnp.log(x),
        natural=lambda df, pivot: _natural(df / 2, 0.5, pivot),
        statistics=_statistics,
        log_base=lambda x: -jnp.log(x),
        log_partition=_log_partition,
        from_plain=_chi_squared_from_plain,
        screens=True,
    ),
    guess=lambda t, pivot: {"df": 2 * _guess_shape(t, pivot / 2)},
    affine=_AFFINE,
    sampler=lambda key, df: 2 * random.gamma(key, df / 2),
    log_tails=lambda x, df: gamma_tails(df / 2, x / 2, jnp.log(x) - math.log(2)),
)
"""The sum of the squares of `df` standard normals."""
