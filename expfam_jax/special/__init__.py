"""Special functions for declaring families, accurate to the third derivative in float32 too."""

from expfam_jax.special.bessel import log_bessel_i, log_bessel_i_scaled
from expfam_jax.special.elementary import (
    divide,
    expm1,
    log,
    log1mexp,
    log1pmx,
    log_mean_exp,
    log_ratio,
    logsumexp,
    sigmoid,
    softplus,
)
from expfam_jax.special.exprel import log_exprel
from expfam_jax.special.gamma import (
    deviance,
    log_beta,
    log_beta_remainder,
    log_gamma,
    log_gamma_remainder,
    log_poisson,
)
from expfam_jax.special.incomplete_beta import log_beta_tails
from expfam_jax.special.incomplete_gamma import log_gamma_tails
from expfam_jax.special.normal import log_inverse_gaussian_tails, log_normal_tails, normal_quantile

__all__ = [
    "deviance",
    "divide",
    "expm1",
    "log",
    "log1mexp",
    "log1pmx",
    "log_bessel_i",
    "log_bessel_i_scaled",
    "log_beta",
    "log_beta_remainder",
    "log_beta_tails",
    "log_exprel",
    "log_gamma",
    "log_gamma_remainder",
    "log_gamma_tails",
    "log_inverse_gaussian_tails",
    "log_mean_exp",
    "log_normal_tails",
    "log_poisson",
    "log_ratio",
    "logsumexp",
    "normal_quantile",
    "sigmoid",
    "softplus",
]
