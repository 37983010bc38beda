"""Whether the values that a family is handed make members of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import float_type, is_traced
from expfam_jax.core.member import Member
from expfam_jax.trees import Params, Tree

if TYPE_CHECKING:
    from expfam_jax.core.family import Family

REACH = (
    "a positive, finite sum or integral. At these parameters its range is empty, or the mass is "
    "infinite or lies beyond the reach of the numerical one, which is further in float64"
)


@partial(jax.jit, static_argnames="gaps")
def flags(family: Family, values: Params, gaps: bool = False) -> dict[str, Array]:
    """Whether each value is in its set, and each condition holds. `gaps` are missing entries."""
    declaration, known = family.declaration, family.fixed | values
    dim, ndims = family.size(values), declaration.ndims(known)
    blank = Member(declaration, declaration.plain, float_type(*known.values()), dim, {})

    def every(test: Callable[[Params], Tree], names: Any) -> Tree:
        def one(values: Params) -> Tree:
            may_miss = [v for k, v in values.items() if gaps and known[k].ndim > ndims[k]]
            return jax.tree.map(lambda flag: flag | ~trees.present(may_miss), test(values))

        chosen = {name: known[name].astype(float_type(known[name])) for name in names}
        flags = trees.broadcast_map(one, (chosen,), (declaration.ndims(chosen),))
        return jax.tree.map(jnp.all, flags)

    valid = {n: every(lambda one: blank.at(one).contained(), [n]) for n in values}
    if declaration.requires:
        valid |= every(lambda v: blank.at(trees.cast(v, blank.dtype)).conditions(), known)
    return valid


def refuse(family: Family, valid: dict[str, Array], values: Params) -> None:
    """Raise for the first flag that is known to be false."""
    if failed := [name for name, flag in valid.items() if not is_traced(flag) and not flag]:
        sets = family.declaration.sized(family.size(values))
        name = min(failed, key=lambda name: (name not in sets, name == REACH))
        fault = f": {name} must be in {sets[name]}" if name in sets else f" needs {name}"
        raise ValueError(family.name + fault)
