"""The product of two densities of one family."""

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import is_traced
from expfam_jax.core import batching, density, derive, inverse
from expfam_jax.core.affine import base_slope
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.maximum import Problem
from expfam_jax.core.member import Member
from expfam_jax.trees import Params


def product(p: Distribution, q: Distribution) -> tuple[Distribution, Array]:
    """The distribution proportional to p(x) q(x), and the logarithm of ∫ p(x) q(x) dx.

    It is in the family if log h is affine in T, and η stays in range. Otherwise this raises, except
    that under jit an η out of range gives NaN.

    >>> import expfam_jax as ef
    >>> d, log_normalizer = ef.product(ef.beta(a=2.0, b=3.0), ef.beta(a=4.0, b=1.0))
    >>> print(d, f"{log_normalizer:.4f}")
    beta(a=5.0, b=3.0) -0.7828
    """
    if not isinstance(p, Distribution):
        raise TypeError(f"product needs distributions, not {type(p).__name__}")
    batching.refuse_strangers(p, q, "product")
    (values, log_normalizer), same = batching.of_pairs(_product, p, q)
    batching.refuse_differences(same, "product")
    if not is_traced(missing := jnp.isnan(log_normalizer).any()) and missing:
        raise ValueError(
            f"the product leaves the {p.family.name} family: no member has the sum of the natural "
            "parameters, as happens where the product has no finite, positive integral"
        )
    # What was given stays given, unless the product changes it.
    declaration = p.family.declaration
    kept = [name for name in p.family.fixed if declaration.first(name) in declaration.structural]
    family = p.family.replace({name: values.pop(name) for name in kept}, p.family.dim)
    return Distribution(family, values), log_normalizer


def _add(a: Array, b: Array, slope: Array) -> Array:
    """The slope goes first with the term that it cancels, so that a small other one survives."""
    return jnp.where(abs(a + slope) < abs(b + slope), (a + slope) + b, (b + slope) + a)


def _product(p: Member, q: Member) -> tuple[Params, Array]:
    declaration = p.declaration
    given = {name: p[name] for name in declaration.structural}
    blank = Member.blank(declaration, p.dtype, p.dim)
    eta = jax.tree.map(_add, p.natural(), q.natural(), base_slope(declaration, p.dtype, p.dim))
    params = inverse.from_natural(Problem.of(blank, given), eta, given)
    valid = blank.at(given | params).valid()
    r = blank.at(trees.guard(valid, given | params))
    # log Z = E[log p + log q − log r] under r. Unlike a difference of A's, this does not cancel.
    log_normalizer = -derive.entropy(r) - density.kl(r, p) - density.kl(r, q)
    return trees.where(
        valid & (log_normalizer > -jnp.inf),
        ({name: r[name] for name in p.params()}, log_normalizer),
        jnp.nan,
    )
