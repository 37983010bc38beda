"""Derivatives of a maximum, of every order, from the condition that its gradient is zero."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.solvers.linalg import orthonormalize
from expfam_jax.solvers.scoring import Chart, Local
from expfam_jax.trees import Params


def differentiable(
    objective: Callable[[Params], Array], chart: Chart, maximum: Params, steps: Params
) -> Params:
    """`maximum`, with derivatives in whatever `objective` closes over. All are batches.

    `steps` are orthonormal under the information. In their coordinates the Hessian is close to
    −I, so it can be inverted in any precision.
    """
    maximum, steps = lax.stop_gradient((maximum, steps))
    first = jax.tree.leaves(steps)[0]

    def params(z: Array) -> Params:
        step = jax.tree.map(lambda each: (trees.leading(z, each) * each).sum(1), steps)
        return jax.vmap(chart.move)(maximum, step)

    def solve(minus_hessian: Callable[[Array], Array], right: Array) -> Array:
        axes = jnp.eye(right.shape[1], dtype=right.dtype)
        matrices = jax.vmap(lambda axis: minus_hessian(jnp.zeros_like(root) + axis), 0, 1)(axes)
        return jax.vmap(
            lambda m, y: orthonormalize(lambda z: z, lambda z: (m * z).sum(1), y).solve(y)
        )(matrices, right)

    root = jnp.zeros(first.shape[:2], first.dtype)
    descent = jax.grad(lambda z: -objective(params(z)).sum())
    return params(lax.custom_root(descent, root, lambda _, z: z, solve))


def unit_steps(local: Local, chart: Chart, params: Params) -> Params:
    """One problem's orthonormal steps, along a new first axis."""
    return chart.basis(local, params).stack(lambda step, _: step)
