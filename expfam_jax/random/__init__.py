"""Random primitives for declaring samplers.

Each takes one key and parameters that broadcast. Write a sampler for one draw, and map it over
`keys`: vmap changes no draw, and its axes are folded into one batch. Invalid parameters give NaN.
"""

from expfam_jax.random.bits import keys
from expfam_jax.random.classes import categorical, multinomial
from expfam_jax.random.counts import binomial, poisson
from expfam_jax.random.directional import von_mises, von_mises_fisher
from expfam_jax.random.gammas import beta, dirichlet, gamma, log_gamma
from expfam_jax.random.standard import exponential, logistic, normal, uniform
from expfam_jax.random.wald import inverse_gaussian

__all__ = [
    "beta",
    "binomial",
    "categorical",
    "dirichlet",
    "exponential",
    "gamma",
    "inverse_gaussian",
    "keys",
    "log_gamma",
    "logistic",
    "multinomial",
    "normal",
    "poisson",
    "uniform",
    "von_mises",
    "von_mises_fisher",
]
