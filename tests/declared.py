"""Families declared as a user would, with no hook."""

import jax.numpy as jnp
from jax.scipy.special import gammaln

import expfam_jax as ef

MAXWELL = {
    "name": "maxwell",
    "params": {"scale": ef.sets.positive},
    "support": ef.sets.positive,
    "natural": lambda scale: -0.5 / scale**2,
    "statistics": lambda x: x**2,
    "log_base": lambda x: 2 * jnp.log(x) + 0.5 * jnp.log(2 / jnp.pi),
    "log_partition": lambda eta: -1.5 * jnp.log(-2 * eta),
}
maxwell = ef.Family(**MAXWELL)

gamma = ef.Family(
    name="plain_gamma",
    params={"shape": ef.sets.positive, "rate": ef.sets.positive},
    support=ef.sets.positive,
    natural=lambda shape, rate: {"log": shape - 1, "x": -rate},
    statistics=lambda x: {"log": jnp.log(x), "x": x},
    log_partition=lambda eta: gammaln(eta["log"] + 1) - (eta["log"] + 1) * jnp.log(-eta["x"]),
)

normal = ef.Family(
    name="plain_normal",
    params={"loc": ef.sets.real, "scale": ef.sets.positive},
    support=ef.sets.real,
    natural=lambda loc, scale: jnp.stack([loc, -0.5]) / scale**2,
    statistics=lambda x: jnp.stack([x, x**2]),
    log_base=lambda x: -0.5 * jnp.log(2 * jnp.pi),
    log_partition=lambda eta: -(eta[0] ** 2) / (4 * eta[1]) - 0.5 * jnp.log(-2 * eta[1]),
)

beta = ef.Family(
    name="plain_beta",
    params={"a": ef.sets.positive, "b": ef.sets.positive},
    support=ef.sets.unit_interval,
    natural=lambda a, b: (a, b),
    statistics=lambda x: (jnp.log(x), jnp.log1p(-x)),
    log_base=lambda x: -jnp.log(x) - jnp.log1p(-x),
    log_partition=lambda eta: gammaln(eta[0]) + gammaln(eta[1]) - gammaln(eta[0] + eta[1]),
)

poisson = ef.Family(
    name="plain_poisson",
    params={"rate": ef.sets.nonnegative},
    support=ef.sets.counts,
    natural=lambda rate: jnp.log(rate),
    statistics=lambda x: x,
    log_base=lambda x: -gammaln(x + 1),
    log_partition=jnp.exp,
)

bernoulli = ef.Family(
    name="plain_bernoulli",
    params={"logit": ef.sets.real},
    support=ef.sets.binary,
    natural=lambda logit: logit,
    statistics=lambda x: x,
    log_partition=lambda eta: jnp.logaddexp(0, eta),
)

isotropic = ef.Family(
    name="isotropic",
    params={"loc": ef.sets.real_vector, "scale": ef.sets.positive},
    support=ef.sets.real_vector,
    natural=lambda loc, scale: (loc / scale**2, -0.5 / scale**2),
    statistics=lambda x: (x, jnp.sum(x**2)),
    log_base=lambda x: -len(x) / 2 * jnp.log(2 * jnp.pi),
    log_partition=lambda eta: (
        -jnp.sum(eta[0] ** 2) / (4 * eta[1]) - len(eta[0]) / 2 * jnp.log(-2 * eta[1])
    ),
)
