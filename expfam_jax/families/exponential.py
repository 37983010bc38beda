"""The exponential, and the families that are an exponential in some function of x."""

import math

import jax.numpy as jnp
from jax import Array

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.special import divide, log, log1mexp, log_gamma, log_ratio
from expfam_jax.trees import Tree


def standard_tails(log_y: Array) -> tuple[Array, Array]:
    """The log cdf and log sf of the exponential of rate 1, from log y, since y may underflow."""
    y, small = jnp.exp(log_y), log_y < -30
    return jnp.where(small, log_y - y / 2, log1mexp(jnp.where(small, -1, -y))), -y


def standard_quantile(p: Array, q: Array) -> Array:
    return -jnp.where(p < q, jnp.log1p(-jnp.where(p < q, p, 0)), jnp.log(q))


exponential = Family(
    name="exponential",
    params={"rate": sets.positive},
    support=sets.nonnegative,
    natural=lambda rate: -rate,
    statistics=lambda x: x,
    log_partition=lambda eta: -log(-eta),
    parameters=lambda eta: {"rate": -eta},
    inverse=lambda t: {"rate": 1 / t},
    affine=Affine(x=lambda t: t),
    sampler=lambda key, rate: divide(random.exponential(key, (), rate.dtype), rate),
    log_tails=lambda x, rate: standard_tails(log_ratio(x, 1) + log_ratio(rate, 1)),
    quantile=lambda p, q, rate: divide(standard_quantile(p, q), rate),
)
"""Density rate · exp(−rate · x)."""


def _times_exp(scale: Array, y: Array) -> Array:
    """scale · exp(y), held at the largest float where it would overflow and spoil derivatives."""
    most = math.log(jnp.finfo(y.dtype).max) - 1e-4 - jnp.log(scale)
    half = jnp.exp(jnp.where(y < most, y, most) / 2)
    return scale * half * half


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
    log_tails=lambda x, minimum, shape: (
        log1mexp(log_sf := -shape * log_ratio(x, minimum)),
        log_sf,
    ),
    quantile=lambda p, q, minimum, shape: _times_exp(minimum, standard_quantile(p, q) / shape),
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
    log_tails=lambda x, shape, scale: standard_tails(shape * log_ratio(x, scale)),
    quantile=lambda p, q, shape, scale: _times_exp(scale, jnp.log(standard_quantile(p, q)) / shape),
)
"""P(X > x) = exp(−(x / scale)^shape)."""


def _laplace_tails(x: Array, loc: Array, scale: Array) -> tuple[Array, Array]:
    above = x > loc
    small = divide(jnp.where(above, loc - x, x - loc), scale) - math.log(2)
    return jnp.where(above, log1mexp(small), small), jnp.where(above, small, log1mexp(small))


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
        at_pivot=lambda scale: ((divide(-1, scale),) * 2, log(scale) + math.log(2)),
        statistics=lambda x, loc: (jnp.maximum(x - loc, 0), jnp.maximum(loc - x, 0)),
        log_partition=lambda eta: log_ratio(-eta[0] - eta[1], -eta[0]) - log_ratio(-eta[1], 1),
        from_plain=lambda t: (None, (t / 2, t / 2), 1),
    ),
    inverse=lambda t: {"scale": t[0] + t[1]},
    affine=Affine(x=lambda t, loc: loc + (t[0] - t[1])),
    log_tails=_laplace_tails,
    quantile=lambda p, q, loc, scale: (
        loc + scale * jnp.where(p < q, jnp.log(2 * p), -jnp.log(2 * q))
    ),
)
"""Density exp(−|x − loc| / scale) / (2 scale)."""
