"""Shares of a whole: the Dirichlet, and the beta as its case of two parts.

About a pivot c on the simplex, each part has the gamma's statistics and η = (α, α − c Σα).
"""

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import random, sets, trees
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families.finite import others, possible
from expfam_jax.families.gamma import about, digamma_excess
from expfam_jax.special import deviance, log_beta, log_beta_remainder, log_beta_tails
from expfam_jax.special.elementary import Parts, sum_parts
from expfam_jax.trees import Tree

# The Dirichlet's parts are a vector and the beta's are a pair. These functions take either.
_each = jax.tree.map


def _less_shares(parts: Parts, pivot: Parts) -> Parts:
    return trees.subtract(parts, trees.scale(sum_parts(parts), pivot))


def _statistics(x: Parts, pivot: Parts) -> Tree:
    return jax.tree.transpose(jax.tree.structure(x), None, _each(about, x, pivot))


def _log_partition(eta: Tree, pivot: Parts) -> Array:
    alpha, shares = eta[0], trees.scale(sum_parts(eta[0]), pivot)
    return log_beta_remainder(alpha) + sum_parts(
        _each(deviance, alpha, shares, _less_shares(eta[1], pivot))
    )


def _log_x(t: Tree, pivot: Parts) -> Parts:
    return trees.add(*t, _each(jnp.log, pivot))


def _from_plain(t: Parts) -> Tree:
    """The pivot is the geometric means, scaled to sum to 1 by exp(−gap)."""
    logs = _each(possible, t)
    # A part near 1 enters by its distance from 1.
    total = sum_parts(_each(lambda log: jnp.where(log > -0.6, jnp.expm1(log), jnp.exp(log)), logs))
    large = sum_parts(_each(lambda log: (log > -0.6).astype(log.dtype), logs))
    gap = jnp.where(large > 0, jnp.log1p(total + (large - 1)), jnp.log(total))
    pivot = _each(lambda log: jnp.exp(log - gap), logs)
    first = _each(lambda mean_log, log: gap + (mean_log - log), t, logs)
    return pivot, (first, trees.zeros_like(t)), (trees.dot(pivot, t) - 1) / gap


def _guess(t: Tree, pivot: Parts) -> Parts:
    """With y = exp ψ(Σα), each exp ψ(α) is y times its part's geometric mean. Σα then fixes y."""
    log_growth = trees.add(*t)
    shortfall = trees.dot(pivot, trees.subtract(t[1], _each(jnp.expm1, log_growth)))
    means = _each(lambda c, log: jnp.maximum(c * jnp.exp(log), 1e-30), pivot, log_growth)
    y = (trees.size(pivot) - 1) / (2 * shortfall)
    for _ in range(2):
        excess = sum_parts(_each(digamma_excess, trees.scale(y, means))) - digamma_excess(y)
        y = jnp.maximum(excess, 1e-2) / shortfall
    return _each(lambda m: jnp.where(shortfall > 0, m * y + digamma_excess(m * y), jnp.inf), means)


beta = Family(
    name="beta",
    params={"a": sets.positive, "b": sets.positive},
    support=sets.unit_interval,
    natural=lambda a, b: (a, b),
    statistics=lambda x: (jnp.log(x), jnp.log1p(-x)),
    log_base=lambda x: -jnp.log(x) - jnp.log1p(-x),
    log_partition=log_beta,
    parameters=lambda eta: {"a": eta[0], "b": eta[1]},
    stable=Form(
        pivot=lambda a, b: (a / (a + b), b / (a + b)),
        data_pivot=lambda centre: centre,
        coordinates=lambda x: (x, 1 - x),
        natural=lambda a, b, pivot: ((a, b), _less_shares((a, b), pivot)),
        statistics=lambda x, pivot: _statistics((x, 1 - x), pivot),
        log_partition=_log_partition,
        from_plain=_from_plain,
        screens=True,
    ),
    guess=lambda t, pivot: dict(zip("ab", _guess(t, pivot), strict=True)),
    affine=Affine(
        log_x=lambda t, pivot: _log_x(t, pivot)[0],
        log_base=lambda t, pivot: -sum_parts(_log_x(t, pivot)),
    ),
    sampler=lambda key, a, b: random.beta(key, a, b),
    log_tails=lambda x, a, b: log_beta_tails(a, b, x, 1 - x),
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
        natural=lambda concentration, pivot: (concentration, _less_shares(concentration, pivot)),
        statistics=_statistics,
        log_partition=_log_partition,
        from_plain=_from_plain,
    ),
    guess=lambda t, pivot: {"concentration": _guess(t, pivot)},
    affine=Affine(log_base=lambda t, pivot: -sum_parts(_log_x(t, pivot))),
    marginal=(beta, lambda concentration: {"a": concentration, "b": others(concentration)}),
    sampler=lambda key, concentration: random.dirichlet(key, concentration),
)
"""Density ∝ Π x^(concentration − 1) on the simplex. Data carry all the parts."""
