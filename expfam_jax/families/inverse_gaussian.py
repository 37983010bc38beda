"""The inverse Gaussian, or Wald, distribution."""

import jax.numpy as jnp
from jax import Array

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families.normal import LOG_ROOT_2PI
from expfam_jax.special import divide, log_inverse_gaussian_tails, log_ratio
from expfam_jax.trees import Tree


def _natural(mean: Array, shape: Array, pivot: Array) -> Tree:
    half, ratio = shape / pivot / 2, divide(pivot, mean)
    return -half, half * divide(mean - pivot, mean) * (1 + ratio), half * ratio**2


def _log_partition(eta: Tree) -> Array:
    half = -eta[0]
    return divide(eta[1], jnp.sqrt(half) + jnp.sqrt(eta[2])) ** 2 - log_ratio(half, 0.5) / 2


def _inverse(t: Tree, pivot: Array, mean: Array | None = None, shape: Array | None = None) -> Tree:
    """A given mean is the pivot."""
    shift = t[1] ** 2 / (1 + t[1]) if mean is None else 0
    return {"mean": pivot + pivot * t[1], "shape": pivot / (t[0] - shift)}


inverse_gaussian = Family(
    name="inverse_gaussian",
    params={"mean": sets.positive, "shape": sets.positive},
    support=sets.positive,
    natural=lambda mean, shape: (-shape / mean / mean / 2, -shape / 2),
    statistics=lambda x: (x, 1 / x),
    log_base=lambda x: -LOG_ROOT_2PI - 1.5 * jnp.log(x),
    log_partition=lambda eta: -2 * jnp.sqrt(-eta[0]) * jnp.sqrt(-eta[1]) - jnp.log(-2 * eta[1]) / 2,
    parameters=lambda eta: {"mean": jnp.sqrt(eta[1] / eta[0]), "shape": -2 * eta[1]},
    stable=Form(
        pivot=lambda mean: mean,
        data_pivot=lambda centre, mean=None: centre if mean is None else mean,
        natural=_natural,
        statistics=lambda x, pivot: ((d := (x - pivot) / pivot) * ((x - pivot) / x), d, 0),
        log_base=lambda x, pivot: jnp.log(pivot) / 2 - LOG_ROOT_2PI - 1.5 * jnp.log(x),
        log_partition=_log_partition,
        from_plain=lambda t: (t[0], (gap := t[0] * t[1] - 1, 0, 0), (2 + gap) / gap),
    ),
    inverse=_inverse,
    affine=Affine(x=lambda t, pivot: pivot + pivot * (t[1] - t[2])),
    sampler=lambda key, mean, shape: random.inverse_gaussian(key, mean, shape),
    log_tails=lambda x, mean, shape: log_inverse_gaussian_tails(x, mean, shape),
)
"""Density ∝ x^(−3/2) exp(−shape (x − mean)² / (2 mean² x))."""
