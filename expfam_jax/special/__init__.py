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
from expfam_jax.special.gamma import (
    deviance,
    log_beta,
    log_beta_remainder,
    log_gamma,
    log_gamma_remainder,
    log_poisson,
)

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
    "log_gamma",
    "log_gamma_remainder",
    "log_mean_exp",
    "log_poisson",
    "log_ratio",
    "logsumexp",
    "sigmoid",
    "softplus",
]
