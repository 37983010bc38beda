"""Natural gradient as an Optax transformation."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from expfam_jax import trees
from expfam_jax.arrays import float_type, is_traced
from expfam_jax.nn import steps
from expfam_jax.nn.metric import Metric
from expfam_jax.trees import Tree

# The matrix takes one product for each parameter: up to here, about as many as an iterative solve.
_MOST_DIRECT = 128


class NaturalGradientState(NamedTuple):
    """The number of updates so far, and how the last one went."""

    updates: Array
    fraction: Array
    """The share of the natural gradient that `max_kl` let through."""
    iterations: Array
    """How many conjugate-gradient iterations it took. A direct solve takes 0."""


def natural_gradient(
    make: Callable[..., Tree],
    *,
    damping: optax.ScalarOrSchedule = 1e-4,
    max_kl: float | None = 1.0,
    reduction: Literal["mean", "sum"] = "mean",
    solver: Literal["auto", "direct", "cg"] = "auto",
    max_iterations: int = 50,
) -> optax.GradientTransformationExtraArgs:
    """Turn the gradient g of a loss into (F + damping · I)⁻¹ g. Put it first in a chain.

    F is the Fisher information in the parameters: JᵀHJ, with J = ∂η/∂params and H = ∇²A, averaged
    over each distribution's batch and summed over the distributions. Followed by `optax.sgd(1.0)`
    it is Fisher scoring. Parameters that no η depends on keep their plain gradient. It is an error
    for a structural parameter, such as a Weibull's shape, to depend on the parameters.

    Args:
        make: From the parameters, any pytree, to a distribution or a pytree of them. Its other
            arguments are taken by name from those of `update(grads, state, params, **extra)`.
        damping: A number or a schedule, in the units of F. It slows any parameter with less
            information than that, such as a `loc` beside a `scale` of 1,000. With 0, F should
            have full rank.
        max_kl: The result is shortened until a step of minus it changes the average member by at
            most this, in symmetrised KL, or else by what F predicts to within a factor of 2.
            None leaves it whole.
        reduction: "mean" suits the loss `-d.log_prob(y).mean()`, and "sum" suits `.sum()`.
        solver: "direct" forms F, and "cg" runs conjugate gradients on products with it. "auto" is
            direct for up to 128 parameters.
        max_iterations: The most iterations of conjugate gradients.

    >>> import expfam_jax as ef
    >>> make = lambda rate: ef.poisson(rate=rate)
    >>> optimizer = optax.chain(ef.nn.natural_gradient(make), optax.sgd(1.0))
    >>> rate, counts = jnp.array(3.0), jnp.array([2, 4, 6])
    >>> grad = jax.grad(lambda rate: -make(rate).log_prob(counts).mean())(rate)
    >>> step, state = jax.jit(optimizer.update)(grad, optimizer.init(rate), rate)
    >>> print(f"{rate + step:.2f}")  # in mean parameters, one step reaches the optimum
    4.00
    """
    if not callable(make):
        raise TypeError(f"make must be a function of the parameters, not {type(make).__name__}")
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean' or 'sum', not {reduction!r}")
    if solver not in ("auto", "direct", "cg"):
        raise ValueError(f"solver must be 'auto', 'direct' or 'cg', not {solver!r}")
    if not (callable(damping) or is_traced(damping) or 0 <= damping < jnp.inf):
        raise ValueError(f"damping must be finite and not negative, but is {damping}")
    if not (max_kl is None or is_traced(max_kl) or max_kl > 0):
        raise ValueError(f"max_kl must be positive or None, not {max_kl}")
    if not (is_traced(max_iterations) or max_iterations >= 1):
        raise ValueError(f"max_iterations must be at least 1, not {max_iterations}")

    def init(params: Tree) -> NaturalGradientState:
        count = jnp.zeros((), jnp.int32)
        return NaturalGradientState(count, jnp.ones((), jnp.float32), count)

    def update(
        updates: Tree, state: NaturalGradientState, params: Tree = None, **extra: Any
    ) -> tuple[Tree, NaturalGradientState]:
        if params is None:
            raise ValueError("natural_gradient needs the parameters: update(grads, state, params)")
        inputs = _asked(make, extra)
        grads, others = eqx.partition(updates, eqx.is_inexact_array)
        moving = jax.tree.map(
            lambda g, p: None if g is None else p, grads, params, is_leaf=lambda g: g is None
        )
        if not trees.size(grads):
            return updates, state
        dtype = float_type(*jax.tree.leaves(grads))
        g, unravel = ravel_pytree(trees.cast(grads, dtype))
        theta = trees.flatten(trees.cast(moving, dtype))

        def restore(flat: Array) -> Tree:
            return jax.tree.map(lambda a, like: a.astype(like.dtype), unravel(flat), grads)

        with jax.default_matmul_precision("highest"):
            metric = Metric(
                lambda theta: make(eqx.combine(restore(theta), params), **inputs), theta, reduction
            )
            reached = metric.reached()
            target = jnp.where(reached, g, 0)
            ridge = jnp.asarray(damping(state.updates) if callable(damping) else damping, dtype)
            if solver == "direct" or (solver == "auto" and g.size <= _MOST_DIRECT):
                step, iterations = steps.direct(metric, target, ridge, metric.width), jnp.int32(0)
            else:
                step, iterations = steps.conjugate(metric, target, ridge, max_iterations)
            step = jnp.where(reached, step, 0)
            fraction = 1.0 if max_kl is None else _fraction(metric, theta, step, max_kl)
        result = jnp.where(metric.valid, jnp.where(reached, fraction * step, g), jnp.nan)
        return eqx.combine(restore(result), others), NaturalGradientState(
            optax.safe_increment(state.updates), jnp.asarray(fraction, jnp.float32), iterations
        )

    return optax.GradientTransformationExtraArgs(init, update)


def _fraction(metric: Metric, theta: Array, step: Array, max_kl: float) -> Array:
    # The square of a step from far away may overflow where its length does not.
    size = abs(step).max()
    unit = step / jnp.where(size > 0, size, 1)
    root = size * jnp.sqrt(abs(unit @ metric(unit)) / (2 * metric.total_weight))
    return steps.trusted(
        lambda t: metric.divergence(theta - t * step) / metric.total_weight, root, max_kl
    )


def _asked(make: Callable, extra: dict[str, Any]) -> dict[str, Any]:
    """The extra arguments that `make` names. A chain hands every link those of all the others."""
    after_params = list(inspect.signature(make).parameters.values())[1:]
    named = [p for p in after_params if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if missing := [p.name for p in named if p.default is p.empty and p.name not in extra]:
        raise TypeError(
            f"the function given to natural_gradient takes {missing[0]}: "
            f"call update(grads, state, params, {missing[0]}=...)"
        )
    if any(p.kind == p.VAR_KEYWORD for p in after_params):
        return extra
    return {p.name: extra[p.name] for p in named if p.name in extra}
