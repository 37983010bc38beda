"""Counts without an upper limit: Poisson, geometric and negative binomial."""

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import random, sets, trees
from expfam_jax.core.declaration import Affine, Form, Spelling
from expfam_jax.core.family import Family
from expfam_jax.families.finite import log_multinomial, possible
from expfam_jax.special import (
    expm1,
    log,
    log1mexp,
    log_beta_tails,
    log_gamma,
    log_gamma_tails,
    log_poisson,
    log_ratio,
)
from expfam_jax.special.elementary import log_sigmoids
from expfam_jax.trees import Tree

_SUCCESS = sets.Interval(0, 1, closed=(False, True))

poisson = Family(
    name="poisson",
    params={"rate": sets.nonnegative},
    support=sets.counts,
    natural=lambda rate: log(rate),
    statistics=lambda x: x,
    log_base=lambda x: -log_gamma(x + 1),
    log_partition=lambda eta: jnp.exp(eta),
    parameters=lambda eta: {"rate": jnp.exp(eta)},
    stable=Form(
        pivot=lambda rate: jnp.maximum(rate, 1e-18),
        natural=lambda rate, pivot: log_ratio(rate, pivot),
        log_base=lambda x, pivot: log_poisson(x, pivot),
        log_partition=lambda eta, pivot: pivot * expm1(eta),
    ),
    inverse=lambda t: {"rate": t},
    affine=Affine(x=lambda t: t),
    sampler=lambda key, rate: random.poisson(key, rate),
    log_tails=lambda x, rate: log_gamma_tails(x + 1, rate)[::-1],
)
"""The number of events that occur independently, at `rate` on average."""


def _log_failure(mean: Array) -> Array:
    return log_sigmoids(-log(mean))[1]


geometric = Family(
    name="geometric",
    params={"prob": _SUCCESS},
    spellings={
        "mean": Spelling(
            of="prob",
            set=sets.nonnegative,
            to=lambda mean: 1 / (1 + mean),
            back=lambda prob: (1 - prob) / prob,
            wide=True,
        )
    },
    support=sets.counts,
    natural=_log_failure,
    statistics=lambda x: x,
    log_partition=lambda eta: -log1mexp(eta),
    parameters=lambda eta: {"mean": 1 / expm1(-eta)},
    stable=Form(at_pivot=lambda prob, mean: (_log_failure(mean), -log(prob))),
    inverse=lambda t: {"mean": t},
    affine=Affine(x=lambda t: t),
    sampler=lambda key, mean: jnp.floor(
        random.exponential(key, (), mean.dtype) / -_log_failure(mean)
    ),
    log_tails=lambda x, mean: (log1mexp(log_sf := (x + 1) * _log_failure(mean)), log_sf),
)
"""The failures before the first success, which has probability `prob`. Also takes `mean`."""


def _log_probs(size: Array, mean: Array) -> tuple[Array, Array]:
    """The log-probabilities of success and of failure."""
    return log_sigmoids(log_ratio(size, mean))


def _natural(size: Array, mean: Array, pivot: Tree) -> Tree:
    return trees.subtract(_log_probs(size, mean), pivot)


def _log_partition(eta: tuple[Array, Array], size: Array, pivot: Tree) -> Array:
    """−size · log(prob / its pivot). Near the pivot it is a function of log(1 − prob) alone."""
    near = eta[0] > -1
    change = -jnp.exp(pivot[1] - pivot[0]) * expm1(jnp.where(near, eta[1], 0))
    return -size * jnp.where(near, jnp.log1p(change), eta[0])


def _mixed_poisson(key: Array, size: Array, mean: Array) -> Array:
    first, second = random.keys(key, 2)
    return random.poisson(second, random.gamma(first, size) / size * mean)


negative_binomial = Family(
    name="negative_binomial",
    params={"size": sets.positive, "prob": _SUCCESS},
    spellings={
        "mean": Spelling(
            of="prob",
            set=sets.nonnegative,
            to=lambda size, mean: size / (size + mean),
            back=lambda size, prob: size * (1 - prob) / prob,
            wide=True,
        )
    },
    support=sets.counts,
    natural=lambda size, mean: _log_probs(size, mean)[1],
    statistics=lambda x: x,
    log_base=lambda x, size: log_gamma(x + size) - log_gamma(size) - log_gamma(x + 1),
    log_partition=lambda eta, size: -size * log1mexp(eta),
    parameters=lambda eta, size: {"mean": size / expm1(-eta)},
    stable=Form(
        pivot=lambda size, mean: possible(_log_probs(*lax.stop_gradient((size, mean)))),
        natural=_natural,
        at_pivot=lambda size, mean, pivot: (eta := _natural(size, mean, pivot), -size * eta[0]),
        statistics=lambda x: (0, x),
        log_base=lambda x, size, pivot: (
            trees.add(*log_multinomial((size, x), size + x, pivot)) - jnp.log1p(x / size)
        ),
        log_partition=_log_partition,
        from_plain=lambda t: (None, (0, t), 1),
    ),
    inverse=lambda t: {"mean": t[1]},
    affine=Affine(x=lambda t: t[1]),
    sampler=_mixed_poisson,
    log_tails=lambda x, size, prob, mean: log_beta_tails(size, x + 1, prob, mean / (size + mean)),
)
"""The failures before success number `size`, as in SciPy. Also takes `mean` for `prob`."""
