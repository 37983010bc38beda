"""A family's free parameters as one vector of reals."""

import math
from collections.abc import Iterable

import jax.numpy as jnp
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import float_type
from expfam_jax.core.declaration import Declaration
from expfam_jax.core.member import Member
from expfam_jax.sets import Set
from expfam_jax.trees import Params


def _sets(declaration: Declaration, free: Iterable[str], dim: int | None) -> dict[str, Set]:
    """The set of each free parameter, in its widest spelling."""
    wide = {s.of: name for name, s in declaration.spellings.items() if s.wide}
    sets = declaration.sized(dim)
    tied = set().union(*(declaration.asked(test, 0) for test in declaration.requires.values()))
    for name in free:
        if sets[name].discrete or name in tied:
            reason = "is a whole number" if sets[name].discrete else "is tied to another parameter"
            raise ValueError(
                f"{name} {reason}, and so has no unconstrained value: "
                f"use {declaration.name}.given({name}=...)"
            )
    return {wide.get(name, name): sets[wide.get(name, name)] for name in free}


def size(declaration: Declaration, free: Iterable[str], dim: int | None) -> int:
    Member.blank(declaration, float_type(), dim)
    sets = _sets(declaration, free, dim).values()
    return sum(math.prod(set_.unconstrained_shape(dim or 0)) for set_ in sets)


def to_params(declaration: Declaration, free: Iterable[str], dim: int | None, u: Array) -> Params:
    """The parameters for a batch of vectors, whose length tells `dim` if nothing else has."""
    length, u = u.shape[-1] if u.ndim else 0, u.astype(float_type(u))
    if dim is None and declaration.needs_dim:
        dim = next((d for d in range(1, length + 2) if size(declaration, free, d) >= length), 1)
    if (needed := size(declaration, free, dim)) != length or not u.ndim:
        raise ValueError(f"u has shape {u.shape}, but for {declaration.name} must end in {needed}")

    def one(u: Array) -> Params:
        params = {}
        for name, set_ in _sets(declaration, free, dim).items():
            shape = set_.unconstrained_shape(dim or 0)
            part, u = jnp.split(u, [math.prod(shape)])
            params[name] = set_.from_tempered(part.reshape(shape))
        return params

    return trees.vmap(one, u.ndim - 1)(u)


def of_member(member: Member, names: tuple[str, ...]) -> Array:
    sets = _sets(member.declaration, names, member.dim)
    parts = [set_.to_tempered(member[name]) for name, set_ in sets.items()]
    return trees.flatten([jnp.zeros(0, member.dtype), *parts])
