"""Compiled maps of a function of one member over a distribution's batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import random, trees
from expfam_jax.arrays import is_traced
from expfam_jax.core import blocks, density, derive, sampling, tails
from expfam_jax.core.member import Member
from expfam_jax.integrals import table
from expfam_jax.trees import Params, Shape, Tree

if TYPE_CHECKING:
    from expfam_jax.core.distribution import Distribution


def _checked(function: Callable[..., Tree], blank: Member, values: Params, *rest: Any) -> Tree:
    """A function of one member, or NaN that reaches no other gradient if the member is invalid."""
    valid = blank.at(values).valid()
    floats = [trees.guard(valid, a) if jnp.issubdtype(a.dtype, jnp.floating) else a for a in rest]
    return trees.where(valid, function(blank.at(trees.guard(valid, values)), *floats), np.nan)


def _map(
    one: Callable,
    blank: Member,
    costly: bool,
    shared: Tree,
    x: Array | None = None,
    ndim: int = 0,
    scalar: bool = False,
) -> Tree:
    """`one(shared)` or `one(shared, x)`. Where each is `costly`, an integral, it goes in blocks."""
    ndims = [blank.declaration.ndims(values) for values in shared]
    if not costly:
        extra = () if x is None else (x,)
        mapping = blocks.scalar_map if scalar else trees.broadcast_map
        return mapping(one, (*shared, *extra), (*ndims, *(ndim for _ in extra)))
    return trees.broadcast_blocks(
        lambda values, point: one(*values) if x is None else one(*values, point),
        shared,
        tuple(ndims),
        jnp.zeros(()) if x is None else x,
        ndim,
        _width(blank),
    )


def _width(blank: Member) -> int:
    """About how many numbers one member's integral holds."""
    if parts := blank.parts():
        return max(map(_width, parts.values()))
    listed = None
    if blank.declaration.numerical:
        listed = jax.eval_shape(
            lambda: blank.origin().support().listed(blank.dim or 0, blank.dtype)
        )
    return listed.size if listed else math.prod(blank.event_shape()) * table.WIDTH


@partial(jax.jit, static_argnums=0, static_argnames=("names", "coords"))
def of_members(function: Callable, d: Distribution, **options: Any) -> Tree:
    blank = d.blank()
    one = partial(_checked, partial(function, **options), blank)
    return _map(
        one, blank, derive.integrates(blank, function), (trees.cast(d.values(), blank.dtype),)
    )


@partial(jax.jit, static_argnums=0, static_argnames="names")
def at_points(function: Callable, d: Distribution, x: Array, **options: Any) -> Tree:
    blank, event = d.blank(x), d.event_shape
    cut = x.ndim - len(event)
    if x.shape[max(cut, 0) :] != event:
        raise ValueError(f"x has shape {x.shape}, but must end in the event shape {event}")
    trees.broadcast_shapes({"x": x.shape[:cut], "the distribution": d.batch_shape})
    values, x = trees.cast((d.values(), x), blank.dtype)
    one = partial(_checked, partial(function, **options), blank)
    costly = (
        tails.integrates(blank, function)
        if function in tails.FUNCTIONS
        else blank.declaration.numerical
    )
    return _map(one, blank, costly, (values,), x, len(event), function is density.log_prob)


@partial(jax.jit, static_argnums=2)
def draws(d: Distribution, key: Array, shape: Shape) -> Array:
    blank, keys = d.blank(), random.keys(key, shape + d.batch_shape)
    values = trees.cast(d.values(), blank.dtype)
    return _map(
        partial(_checked, sampling.draw, blank), blank, sampling.integrates(blank), (values,), keys
    )


def _stable_log_partition(member: Member) -> Array:
    return derive.log_partition(member.stable())


def within_reach(d: Distribution) -> Array:
    """Whether every member's A could be summed or integrated."""
    return jnp.isfinite(of_members(_stable_log_partition, lax.stop_gradient(d))).all()


def refuse_strangers(p: Distribution, q: Any, operation: str) -> None:
    """Raise unless q is a distribution of p's family, in its dimension."""
    if not isinstance(q, type(p)):
        raise TypeError(f"{operation} needs another distribution, not {type(q).__name__}")
    if q.family.declaration is not p.family.declaration:
        raise TypeError(f"{operation} needs one family, not {p.family.name} and {q.family.name}")
    if (dim := p.family.size(p.params)) != (other := q.family.size(q.params)):
        raise ValueError(f"{operation} needs one dimension, not {dim} and {other}")


def refuse_differences(same: dict[str, Array], operation: str) -> None:
    for name, flag in same.items():
        if not is_traced(flag) and not flag:
            raise ValueError(f"{operation} needs the same {name}: each value makes another family")


@partial(jax.jit, static_argnums=0)
def of_pairs(function: Callable, p: Distribution, q: Distribution) -> tuple[Tree, dict[str, Array]]:
    """A function of two members, and whether they agree in each parameter that is not natural."""
    trees.broadcast_shapes({"self": p.batch_shape, "other": q.batch_shape})
    blank = p.blank(*q.values().values())

    def same(a: Params, b: Params) -> dict[str, Array]:
        return {n: jnp.all(blank.at(a)[n] == blank.at(b)[n]) for n in blank.declaration.structural}

    def one(a: Params, b: Params) -> Tree:
        valid = trees.every([blank.at(a).valid(), blank.at(b).valid(), *same(a, b).values()])
        return trees.where(valid, function(*map(blank.at, trees.guard(valid, (a, b)))), np.nan)

    both = trees.cast((p.values(), q.values()), blank.dtype)
    value = _map(one, blank, blank.declaration.numerical, both, scalar=function is density.kl)
    return value, jax.tree.map(jnp.all, _map(same, blank, False, both))
