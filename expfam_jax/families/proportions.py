"""Shares of a whole: the Dirichlet, and the beta as its case of two parts.

About a pivot c on the simplex, each part has the gamma's statistics and η = (α, α − c Σα).
"""

import jax.numpy as jnp
from jax import Array

from expfam_jax import sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families.finite import others, possible
from expfam_jax.families.gamma import Pair, about
from expfam_jax.special import deviance, log_beta, log_beta_remainder, logsumexp


def _natural(concentration: Array, pivot: Array) -> Pair:
    return concentration, concentration - concentration.sum() * pivot


def _log_partition(eta: Pair, pivot: Array) -> Array:
    alpha, excess = eta[0], eta[1] - eta[1].sum() * pivot
    return log_beta_remainder(alpha) + deviance(alpha, alpha.sum() * pivot, excess).sum()


def _log_x(t: Pair, pivot: Array) -> Array:
    return t[0] + t[1] + jnp.log(pivot)


def _from_plain(t: Array) -> tuple[Array, Pair, Array]:
    gap = logsumexp(t)
    log_pivot = possible(t - gap)
    pivot = jnp.exp(log_pivot)
    return pivot, (t - log_pivot, jnp.zeros_like(t)), (1 - (pivot * t).sum()) / -gap


def _guess(t: Pair, pivot: Array) -> Array:
    """The solution with ψ(α) ≈ log(α − ½), from the geometric means of the parts."""
    growth = jnp.expm1(t[0] + t[1])
    shortfall = (pivot * (t[1] - growth)).sum()
    guess = 0.5 + pivot * (1 + growth) * (len(pivot) - 1) / (2 * shortfall)
    return jnp.where(shortfall > 0, guess, jnp.inf)


def _parts(x: Array) -> Array:
    return jnp.stack([x, 1 - x])


beta = Family(
    name="beta",
    params={"a": sets.positive, "b": sets.positive},
    support=sets.unit_interval,
    natural=lambda a, b: (a, b),
    statistics=lambda x: (jnp.log(x), jnp.log1p(-x)),
    log_base=lambda x: -jnp.log(x) - jnp.log1p(-x),
    log_partition=lambda eta: log_beta(jnp.stack(eta)),
    parameters=lambda eta: {"a": eta[0], "b": eta[1]},
    stable=Form(
        pivot=lambda a, b: jnp.stack([a, b]) / (a + b),
        data_pivot=lambda centre: centre,
        coordinates=_parts,
        natural=lambda a, b, pivot: _natural(jnp.stack([a, b]), pivot),
        statistics=lambda x, pivot: about(_parts(x), pivot),
        log_partition=_log_partition,
        from_plain=lambda t: _from_plain(jnp.stack(t)),
    ),
    guess=lambda t, pivot: dict(zip("ab", _guess(t, pivot), strict=True)),
    affine=Affine(
        log_x=lambda t, pivot: _log_x(t, pivot)[0],
        log_base=lambda t, pivot: -_log_x(t, pivot).sum(),
    ),
)
"""Density ∝ x^(a − 1) (1 − x)^(b − 1)."""

dirichlet = Family(
    name="dirichlet",
    params={"concentration": sets.positive_vector},
    support=sets.simplex,
    natural=lambda concentration: concentration,
    statistics=lambda x: jnp.log(x),
    log_base=lambda x: -jnp.log(x),
    log_partition=log_beta,
    parameters=lambda eta: {"concentration": eta},
    stable=Form(
        pivot=lambda concentration: concentration / concentration.sum(),
        data_pivot=lambda centre: centre,
        natural=_natural,
        statistics=about,
        log_partition=_log_partition,
        from_plain=_from_plain,
    ),
    guess=lambda t, pivot: {"concentration": _guess(t, pivot)},
    affine=Affine(log_base=lambda t, pivot: -_log_x(t, pivot).sum()),
    marginal=(beta, lambda concentration: {"a": concentration, "b": others(concentration)}),
)
"""Density ∝ Π x^(concentration − 1) on the simplex. Data carry all the parts."""
