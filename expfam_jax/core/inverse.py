"""The members of a family that have a given η, or a given E[T]."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.arrays import float_type
from expfam_jax.core.declaration import Declaration
from expfam_jax.core.maximum import Problem, Summary
from expfam_jax.core.member import Member, hook
from expfam_jax.trees import Params, Tree


def over_batch(
    function: Callable[[Problem, Tree, Params], Params],
    declaration: Declaration,
    dim: int | None,
    given: Params,
    target: Tree,
) -> Params:
    """`from_mean` or `from_natural` for a batch of targets, whose shapes may tell the size."""
    leaves = jax.tree.leaves(target)
    dtype = float_type(*leaves, *given.values())
    # A vector of T is as long as the family's vectors or, in minimal coordinates, one shorter.
    # It may also be the triangle of one of its matrices.
    last = [n for leaf in leaves for n in leaf.shape[-1:]]
    lengths = {size for n in last for size in (n, n + 1, math.isqrt(2 * n))} - {0}
    for size in [dim] if dim or not declaration.needs_dim else sorted(lengths):
        blank = Member.blank(declaration, dtype, size)
        shapes = blank.shapes()
        pairs = zip(leaves, jax.tree.leaves(shapes), strict=True)
        if all(leaf.shape[leaf.ndim - one.ndim :] == one.shape for leaf, one in pairs):
            return trees.broadcast_map(
                lambda *one, blank=blank: function(Problem.of(blank, given), *one),
                trees.cast((target, given), dtype),
                (jax.tree.map(np.ndim, shapes), declaration.ndims(given)),
            )
    raise ValueError(
        f"the statistics of {declaration.name} never end in {[a.shape for a in leaves]}"
    )


def from_mean(problem: Problem, t: Tree, given: Params) -> Params:
    """The one member whose E[T] is t."""
    converted = problem.convert(t, given)
    if converted is None:
        return problem.plain().invert(Summary(t, None, given))
    return problem.invert(converted[0])


def from_natural(problem: Problem, eta: Tree, given: Params) -> Params:
    """The one member with natural parameters η, or NaN if there is none."""
    member = problem.blank.plain().at(given)
    floor = 1e-3 * trees.largest(jax.tree.map(lambda a: jnp.where(jnp.isinf(a), 0, a), eta))
    unit = lax.stop_gradient(jax.tree.map(lambda a: abs(a) + jnp.where(floor > 0, floor, 1), eta))

    def compress(eta: Tree) -> Tree:
        return jax.tree.map(lambda a, b: jnp.arcsinh(a / b), eta, unit)

    params = hook(member, member.declaration.parameters, eta)
    if params and problem.whole:
        return params
    if params:
        params = problem.first_spelling(given, params)
    else:
        # Scoring on the log-partition ½|η|² is Gauss–Newton for least squares.
        def natural(**values: Array) -> Tree:
            return compress(problem.blank.plain().at(values).natural())

        form = dataclasses.replace(member.form, natural=natural, log_partition=_half_square)
        squares = Problem(dataclasses.replace(problem.blank, form=form), problem.free)
        params = squares.invert(Summary(compress(eta), None, given))
    miss = trees.largest(trees.subtract(compress(member.at(params).natural()), compress(eta)))
    return trees.where(miss < jnp.finfo(member.dtype).eps ** 0.5, params, np.nan)


def _half_square(eta: Tree) -> Array:
    return trees.dot(eta, eta) / 2
