"""Fisher's logarithmic series. With u = −log(1 − prob), its mean is (eᵘ − 1) / u."""

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form, Spelling
from expfam_jax.core.family import Family
from expfam_jax.special import expm1, log, log1mexp, log_exprel, sigmoid, softplus
from expfam_jax.trees import Params


def _inverse(t: Array) -> Params:
    """The start is within 4% of u, from where Newton's method needs three steps."""
    log_mean = jnp.log1p(t)
    u = log_mean + jnp.log1p(log_mean)
    for _ in range(3):
        value, slope = jax.value_and_grad(log_exprel)(u)
        u -= (value - log_mean) / slope
    return {"odds": u * (1 + t)}


def _sampler(key: Array, odds: Array) -> Array:
    """Kemp's mixture of geometrics."""
    first, second = random.keys(key, 2)
    rate = -log1mexp(-jnp.log1p(odds) * random.uniform(first, (), odds.dtype))
    return 1 + jnp.floor(random.exponential(second, (), odds.dtype) / rate)


logarithmic_series = Family(
    name="logarithmic_series",
    params={"prob": sets.Interval(0, 1, closed=(True, False))},
    spellings={
        "odds": Spelling(
            of="prob",
            set=sets.nonnegative,
            to=lambda odds: sigmoid(log(odds)),
            back=lambda prob: prob / (1 - prob),
            wide=True,
        )
    },
    support=sets.Integers(1),
    natural=lambda odds: -softplus(-log(odds)),
    statistics=lambda x: x,
    log_base=lambda x: -jnp.log(x),
    log_partition=lambda eta: eta - log_exprel(log1mexp(eta)),
    parameters=lambda eta: {"odds": 1 / expm1(-eta)},
    # Counting from 1 leaves terms that are small where nearly all the mass is there.
    stable=Form(
        statistics=lambda x: x - 1,
        log_partition=lambda eta: -log_exprel(log1mexp(eta)),
        from_plain=lambda t: (None, t - 1, t / (t - 1)),
    ),
    inverse=_inverse,
    affine=Affine(x=lambda t: 1 + t),
    sampler=_sampler,
)
"""Probability ∝ prob^x / x on 1, 2, …. Also takes `odds`, which is prob / (1 − prob)."""
