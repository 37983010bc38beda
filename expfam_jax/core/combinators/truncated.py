"""A scalar family, cut to a range."""

import dataclasses
import functools

import jax.numpy as jnp

from expfam_jax import sets
from expfam_jax.core.combinators.inner import Inner, signed
from expfam_jax.core.declaration import Declaration
from expfam_jax.sets import Set
from expfam_jax.trees import Params, Tree


@functools.cache
def truncated(base: Declaration) -> Declaration:
    """The same η, T and h between the parameters `lower` and `upper`, with A left to be found."""
    if base.outline.ndim:
        raise TypeError(f"only a scalar family can be truncated, not {base.name}")
    if taken := base.sets.keys() & {"lower", "upper"}:
        raise ValueError(f"truncating {base.name} needs the name {taken.pop()!r} for a bound")
    inner = Inner(base, {name: name for name in base.sets})

    def support(values: Params) -> Set:
        whole = inner.call(base.support, values)
        whole = sets.real if isinstance(whole, sets.Circle) else whole
        lower, upper = values["lower"], values["upper"]
        if isinstance(whole, sets.Truncated):
            lower, upper = jnp.maximum(lower, whole.lower), jnp.minimum(upper, whole.upper)
            whole = whole.whole
        return sets.Truncated(whole, lower, upper)

    def guess(values: Params, t: Tree) -> Params:
        return inner.found(base.guess, values, t) | inner.found(base.inverse, values, t)

    plain = dataclasses.replace(base.plain, log_partition=None)
    stable = dataclasses.replace(base.stable, log_partition=None, at_pivot=None, screens=False)
    hooks = inner.asks(base.guess, 1), inner.asks(base.inverse, 1)
    requires = {**base.requires, "lower ≤ upper": lambda lower, upper: lower <= upper}
    if isinstance(base.outline, sets.Circle):
        requires["bounds within 2π of each other"] = lambda lower, upper: upper - lower < 6.28319
    return Declaration(
        name=f"truncated_{base.name}",
        params={**base.params, "lower": sets.extended_real, "upper": sets.extended_real},
        support=signed(support, 0, inner.asks(base.support, 0), {"lower": True, "upper": True}),
        plain=plain,
        stable=plain if base.stable is base.plain else stable,
        spellings=base.spellings,
        parameters=base.parameters,
        guess=signed(guess, 1, *hooks) if base.guess or base.inverse else None,
        affine=base.affine,
        requires=requires,
        cut=True,
    )
