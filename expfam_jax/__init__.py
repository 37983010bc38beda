"""Exponential families in JAX: declare a distribution, and fit very many datasets at once."""

import importlib
from typing import TYPE_CHECKING, Any

from expfam_jax import random, sets, special, statistics
from expfam_jax.core.check import DeclarationError, check
from expfam_jax.core.declaration import Affine, Form, Spelling
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.family import Family
from expfam_jax.core.joint import joint
from expfam_jax.core.product import product
from expfam_jax.families.counts import geometric, negative_binomial, poisson
from expfam_jax.families.directional import von_mises, von_mises_fisher
from expfam_jax.families.exponential import exponential, laplace, pareto, weibull
from expfam_jax.families.factorials import (
    conway_maxwell_poisson,
    fisher_noncentral_hypergeometric,
    hypergeometric,
)
from expfam_jax.families.finite import bernoulli, binomial, categorical, multinomial
from expfam_jax.families.gamma import chi_squared, gamma
from expfam_jax.families.generalized_inverse_gaussian import generalized_inverse_gaussian
from expfam_jax.families.independent_normal import diagonal_normal, isotropic_normal
from expfam_jax.families.inverse_gaussian import inverse_gaussian
from expfam_jax.families.logarithmic_series import logarithmic_series
from expfam_jax.families.normal import lognormal, multivariate_normal, normal
from expfam_jax.families.normal_inverse import normal_inverse_gamma, normal_inverse_wishart
from expfam_jax.families.proportions import beta, dirichlet
from expfam_jax.families.transformed_gamma import chi, half_normal, inverse_gamma, maxwell, rayleigh
from expfam_jax.families.uniform import (
    continuous_bernoulli,
    discrete_uniform,
    tilted_discrete_uniform,
    tilted_uniform,
    uniform,
)
from expfam_jax.families.wishart import inverse_wishart, wishart
from expfam_jax.inference.fit import fit
from expfam_jax.inference.result import Fit, FitError, FitWarning
from expfam_jax.ppl import to_numpyro
from expfam_jax.solvers.status import Status

if TYPE_CHECKING:
    from expfam_jax import nn

__all__ = [
    "Affine",
    "DeclarationError",
    "Distribution",
    "Family",
    "Fit",
    "FitError",
    "FitWarning",
    "Form",
    "Spelling",
    "Status",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "check",
    "chi",
    "chi_squared",
    "continuous_bernoulli",
    "conway_maxwell_poisson",
    "diagonal_normal",
    "dirichlet",
    "discrete_uniform",
    "exponential",
    "fisher_noncentral_hypergeometric",
    "fit",
    "gamma",
    "generalized_inverse_gaussian",
    "geometric",
    "half_normal",
    "hypergeometric",
    "inverse_gamma",
    "inverse_gaussian",
    "inverse_wishart",
    "isotropic_normal",
    "joint",
    "laplace",
    "logarithmic_series",
    "lognormal",
    "maxwell",
    "multinomial",
    "multivariate_normal",
    "negative_binomial",
    "nn",
    "normal",
    "normal_inverse_gamma",
    "normal_inverse_wishart",
    "pareto",
    "poisson",
    "product",
    "random",
    "rayleigh",
    "sets",
    "special",
    "statistics",
    "tilted_discrete_uniform",
    "tilted_uniform",
    "to_numpyro",
    "uniform",
    "von_mises",
    "von_mises_fisher",
    "weibull",
    "wishart",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Equinox and Optax are slow to import, and only `nn` needs them.
        if name == "nn":
            return importlib.import_module("expfam_jax.nn")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
