"""The exponential, and the families that are an exponential in some function of x."""

import jax.numpy as jnp
from jax import Array

from expfam_jax import sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.special import divide, log_gamma, log_ratio
from expfam_jax.trees import Tree

exponential = Family(
    name="exponential",
    params={"rate": sets.positive},
    support=sets.nonnegative,
    natural=lambda rate: -rate,
    statistics=lambda x: x,
    log_partition=lambda eta: -log_ratio(-eta, 1),
    parameters=lambda eta: {"rate": -eta},
    inverse=lambda t: {"rate": 1 / t},
    affine=Affine(x=lambda t: t),
)
"""Density rate · exp(−rate · x)."""

pareto = Family(
    name="pareto",
    params={"minimum": sets.positive, "shape": sets.positive},
    support=lambda minimum: sets.Interval(minimum, closed=(True, False)),
    natural=lambda shape: -shape,
    statistics=lambda x, minimum: log_ratio(x, minimum),
    log_base=lambda x: -jnp.log(x),
    log_partition=lambda eta: -jnp.log(-eta),
    parameters=lambda eta: {"shape": -eta},
    inverse=lambda t: {"shape": 1 / t},
    affine=Affine(
        log_x=lambda t, minimum: t + jnp.log(minimum),
        log_base=lambda t, minimum: -t - jnp.log(minimum),
    ),
)
"""P(X > x) = (minimum / x)^shape."""


def _weibull_natural(shape: Array, scale: Array, pivot: Array) -> Tree:
    log_rate = shape * log_ratio(pivot, scale)
    return 1, -jnp.exp(log_rate), log_rate


def _weibull_statistics(x: Array, shape: Array, pivot: Array) -> Tree:
    log_y = shape * log_ratio(x, pivot)
    return log_y, jnp.exp(log_y), 0


def _weibull_log_partition(eta: Tree) -> Array:
    near = abs(eta[2]) < 40
    log_rate = jnp.where(near, jnp.log(jnp.where(near, -eta[1], 1)), eta[2])
    return log_gamma(eta[0]) - eta[0] * log_rate


def _weibull_from_plain(t: Array, shape: Array) -> Tree:
    return t ** (1 / shape), (0, 1, 0), 1 + float(jnp.finfo(t.dtype).tiny) ** 0.5 / t


weibull = Family(
    name="weibull",
    params={"shape": sets.positive, "scale": sets.positive},
    support=sets.nonnegative,
    natural=lambda shape, scale: -(scale**-shape),
    statistics=lambda x, shape: jnp.exp(shape * jnp.log(x)),
    log_base=lambda x, shape: jnp.log(shape) + (shape - 1) * jnp.log(x),
    log_partition=lambda eta: -jnp.log(-eta),
    parameters=lambda eta, shape: {"scale": (-eta) ** (-1 / shape)},
    # (x / c)^shape is a gamma with shape 1. Saying so makes log x a statistic.
    stable=Form(
        pivot=lambda scale: scale,
        data_pivot=lambda largest: largest,
        natural=_weibull_natural,
        statistics=_weibull_statistics,
        log_base=lambda x, shape: jnp.log(shape) - jnp.log(x),
        log_partition=_weibull_log_partition,
        from_plain=_weibull_from_plain,
    ),
    inverse=lambda t, shape, pivot: {"scale": pivot * t[1] ** (1 / shape)},
    affine=Affine(
        log_x=lambda t, shape, pivot: t[0] / shape + jnp.log(pivot),
        log_base=lambda t, shape, pivot: log_ratio(shape, pivot) - t[0] / shape,
    ),
)
"""P(X > x) = exp(−(x / scale)^shape)."""

laplace = Family(
    name="laplace",
    params={"loc": sets.real, "scale": sets.positive},
    support=sets.real,
    natural=lambda scale: -1 / scale,
    statistics=lambda x, loc: abs(x - loc),
    log_partition=lambda eta: log_ratio(2, -eta),
    parameters=lambda eta: {"scale": -1 / eta},
    # One statistic for each side makes x affine in T.
    stable=Form(
        natural=lambda scale: (divide(-1, scale),) * 2,
        statistics=lambda x, loc: (jnp.maximum(x - loc, 0), jnp.maximum(loc - x, 0)),
        log_partition=lambda eta: log_ratio(-eta[0] - eta[1], -eta[0]) - log_ratio(-eta[1], 1),
        from_plain=lambda t: (None, (t / 2, t / 2), 1),
    ),
    inverse=lambda t: {"scale": t[0] + t[1]},
    affine=Affine(x=lambda t, loc: loc + (t[0] - t[1])),
)
"""Density exp(−|x − loc| / scale) / (2 scale)."""
