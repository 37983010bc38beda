"""The NumPyro constraint for each set."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints

from expfam_jax import sets, trees
from expfam_jax.core.distribution import Distribution
from expfam_jax.ppl.constraints import Between, Parts, UnitVector
from expfam_jax.trees import Tree


def of(d: Distribution) -> constraints.Constraint:
    """The support of every member. Bounds that depend on parameters have their batch shape."""
    declaration, blank = d.family.declaration, d.blank()
    if not declaration.asked(declaration.support, 0):
        return _constraint(blank.support(), blank.dim or 0)
    values = trees.cast(d.values(), blank.dtype)
    return trees.broadcast_map(
        lambda values: _constraint(blank.at(values).support(), blank.dim or 0),
        (values,),
        (declaration.ndims(values),),
    )


def partly_discrete(set_: sets.Set) -> bool:
    if isinstance(set_, sets.Product):
        return any(map(partly_discrete, set_.keyed.values()))
    return set_.discrete


def wrapped(set_: sets.Set, x: Tree) -> Array:
    """x as one array, with its angles in NumPyro's range."""
    if isinstance(set_, sets.Product):
        return set_.join({key: wrapped(part, x[key]) for key, part in set_.keyed.items()})
    entries = set_.entries if isinstance(set_, sets.Vector) else set_
    return entries.from_unconstrained(x) if isinstance(entries, sets.Circle) else x


def _constraint(set_: sets.Set, dim: int) -> constraints.Constraint:
    match set_:
        case sets.Interval():
            return _interval(set_)
        case sets.Integers():
            return _integers(set_.low, set_.high)
        case sets.Truncated(whole=whole):
            low, high = jnp.maximum(whole.low, set_.lower), jnp.minimum(whole.high, set_.upper)
            return (
                _integers(jnp.ceil(low), jnp.floor(high)) if set_.discrete else Between(low, high)
            )
        case sets.Circle():
            return constraints.circular
        case sets.Vector():
            # A bound needs the event's axis before it gains the batch's.
            entries = jax.tree.map(
                lambda bound: bound if _known(bound) else jnp.broadcast_to(bound, set_.shape(dim)),
                _constraint(set_.entries, dim),
            )
            return constraints.independent(entries, 1)
        case sets.Logits():
            return constraints.real_vector
        case sets.Simplex():
            return constraints.simplex
        case sets.Compositions():
            return constraints.multinomial(set_.total)
        case sets.Sphere():
            return UnitVector()
        case sets.PositiveDefinite():
            return constraints.positive_definite
        case sets.Product():
            parts = set_.keyed.values()
            return Parts([_constraint(s, dim) for s in parts], tuple(s.shape(dim) for s in parts))
    raise NotImplementedError(f"NumPyro has no constraint for {set_}, so it can only be observed")


def _known(*bounds: Any) -> bool:
    return all(isinstance(bound, int | float) for bound in bounds)


def _interval(set_: sets.Interval) -> constraints.Constraint:
    low, high = set_.low, set_.high
    if not _known(low, high):
        return Between(low, high)
    if math.isinf(low) and math.isinf(high):
        return constraints.real
    if math.isinf(low):
        return (constraints.less_than_eq if set_.closed[1] else constraints.less_than)(high)
    if math.isinf(high) and low == 0:
        return constraints.nonnegative if set_.closed[0] else constraints.positive
    if math.isinf(high):
        return (constraints.greater_than_eq if set_.closed[0] else constraints.greater_than)(low)
    if not set_.has_edge:
        return constraints.open_interval(low, high)
    return constraints.unit_interval if (low, high) == (0, 1) else constraints.interval(low, high)


def _integers(low: Any, high: Any) -> constraints.Constraint:
    if _known(low, high) and (low, high) == (0, 1):
        return constraints.boolean
    if _known(low, high) and (low, high) == (0, math.inf):
        return constraints.nonnegative_integer
    return constraints.integer_interval(low, high)
