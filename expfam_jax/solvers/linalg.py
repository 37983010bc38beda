"""Inverting an information matrix JᵀHJ without forming it.

Forming it squares the condition number of J: a gamma with shape 1e6 then has no correct digit in
float32. Instead the steps are made orthonormal under it, so that its inverse is Σ step stepᵀ.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from expfam_jax import trees
from expfam_jax.trees import Tree

Linear = Callable[[Tree], Tree]

# Up to this many unknowns the algebra is unrolled, so that under vmap it runs across the batch.
_UNROLLED = 6
# Memory grows as the square of the number of unknowns, and time as its cube.
_MOST_UNKNOWNS = 5000


@dataclass(frozen=True)
class Basis:
    """Orthonormal steps, each with its image under J.

    `independence` is the least share of any coordinate's information that is its own.
    """

    pairs: list[tuple[Tree, Tree]] | tuple[Tree, Tree]
    independence: Array

    def map(self, function: Callable[[Tree, Tree], tuple[Tree, Tree]]) -> "Basis":
        if isinstance(self.pairs, list):
            return Basis([function(*pair) for pair in self.pairs], self.independence)
        return Basis(jax.vmap(function)(*self.pairs), self.independence)

    def stack(self, function: Callable[[Tree, Tree], Tree]) -> Tree:
        """`function(step, image)` for every step, along a new first axis."""
        if isinstance(self.pairs, list):
            return jax.tree.map(lambda *a: jnp.stack(a), *(function(*p) for p in self.pairs))
        return jax.vmap(function)(*self.pairs)

    def sum(self, function: Callable[[Tree, Tree], Tree]) -> Tree:
        """The sum of `function(step, image)` over the steps."""
        if isinstance(self.pairs, list):
            return trees.add(*(function(*pair) for pair in self.pairs))
        return jax.tree.map(lambda a: a.sum(0), self.stack(function))

    def solve(self, residual: Tree) -> Tree:
        """(JᵀHJ)⁻¹ Jᵀ residual."""
        return self.sum(lambda step, image: trees.scale(trees.dot(image, residual), step))


def orthonormalize(jacobian: Linear, hessian: Linear, like: Tree, balance: bool = False) -> Basis:
    """The basis for J and H, given as linear functions. `like` is a step of the right shape.

    It is NaN unless the information is finite and positive. Steps that have units need `balance`,
    which scales them first so that their squares stay in range.
    """

    def start(axis: Tree) -> tuple[Tree, Tree]:
        image = jacobian(axis)
        return trees.scale(
            1 / lax.stop_gradient(trees.largest(image)) if balance else 1, (axis, image)
        )

    if trees.size(like) > _MOST_UNKNOWNS:
        raise ValueError(
            f"this needs the information matrix of {trees.size(like):,} free parameters, "
            f"and the limit is {_MOST_UNKNOWNS:,}"
        )
    if trees.size(like) <= _UNROLLED:
        return _gram_schmidt(map(start, _axes(like)), hessian)
    return _cholesky_twice(columns(lambda axis: start(axis)[0], like), jacobian, hessian)


def columns(jacobian: Linear, like: Tree) -> Tree:
    """The image of each coordinate axis, along a new first axis."""
    flat, unravel = ravel_pytree(like)
    return jax.vmap(lambda axis: jacobian(unravel(axis)))(jnp.eye(flat.size, dtype=flat.dtype))


def gram(images: Tree, hessian: Linear) -> Array:
    """The matrix of inner products, under H, of images that lie along the first axis."""
    duals = jax.vmap(lambda image: trees.flatten(hessian(image)))(images)
    matrix = jnp.matmul(jax.vmap(trees.flatten)(images), duals.T, precision="highest")
    return (matrix + matrix.T) / 2


def _axes(like: Tree) -> list[Tree]:
    """The unit steps, as constants."""
    leaves, structure = jax.tree.flatten(like)
    ends = np.cumsum([leaf.size for leaf in leaves])
    rows = [np.split(row, ends[:-1]) for row in np.eye(ends[-1], dtype=leaves[0].dtype)]
    shapes = [leaf.shape for leaf in leaves]
    return [jax.tree.unflatten(structure, map(np.reshape, row, shapes)) for row in rows]


def _gram_schmidt(starts: Iterable[tuple[Tree, Tree]], hessian: Linear) -> Basis:
    pairs: list[tuple[Tree, Tree]] = []
    duals: list[Tree] = []
    shares = []
    for pair in starts:
        shared = []
        for earlier, dual in zip(pairs, duals, strict=True):
            overlap = trees.dot(pair[1], dual)
            pair = trees.subtract(pair, trees.scale(overlap, earlier))
            shared.append(overlap**2)
        # H is applied after the projection, so that no large terms are left to cancel.
        # The barriers stop XLA from redoing the projections in everything that reads them.
        pair = lax.optimization_barrier(pair)
        dual = lax.optimization_barrier(hessian(pair[1]))
        own = trees.dot(pair[1], dual)
        pair, dual = trees.scale(jnp.where(own < jnp.inf, lax.rsqrt(own), jnp.nan), (pair, dual))
        pairs.append(pair)
        duals.append(dual)
        shares.append(own / sum(shared, own))
    return Basis(pairs, jnp.min(jnp.stack(shares)))


def _cholesky_twice(starts: Tree, jacobian: Linear, hessian: Linear) -> Basis:
    """A damped Cholesky factor makes the problem well conditioned, and a second one solves it."""
    unravel = ravel_pytree(jax.tree.map(lambda a: a[0], starts))[1]
    first = steps = jax.vmap(trees.flatten)(starts)
    eye, diagonals = jnp.eye(len(steps), dtype=steps.dtype), []
    for damping in (4 * len(steps) * float(jnp.finfo(steps.dtype).eps), 0):
        matrix = gram(jax.vmap(lambda step: jacobian(unravel(step)))(steps), hessian)
        diagonals.append(jnp.diagonal(matrix))
        factor = jnp.linalg.cholesky(
            jnp.where(matrix < jnp.inf, matrix, jnp.nan) * (1 + damping * eye)
        )
        steps = jax.scipy.linalg.solve_triangular(factor, steps, lower=True)
    independence = jnp.min(1 / (jnp.diagonal(steps / first) ** 2 * diagonals[0]))
    steps = jax.vmap(unravel)(steps)
    return Basis((steps, jax.vmap(jacobian)(steps)), independence)
