"""One number for each member of a large batch, and its gradient, without large temporaries.

XLA's CPU back end gives each output a loop of its own, and writes out whatever two loops share.
Memory for that costs several times the arithmetic, so scalars share nothing and vectors, whose
sums need temporaries anyway, go a block at a time.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from expfam_jax import trees
from expfam_jax.special.elementary import is_finite
from expfam_jax.trees import Tree

# Arrays by their place among the arguments. Functions here take them all, as one such dict.
Leaves = dict[int, Array]
Mapped = Callable[[Leaves], Array]

# About how many arrays of a block are in use at once, and how many blocks make a batch large.
_LIVE, _FEWEST = 4, 8


def scalar_map(function: Callable[..., Array], arguments: tuple, ndims: tuple) -> Array:
    """`trees.broadcast_map` of a function that returns one number."""
    flat, structure = jax.tree.flatten(arguments)
    leaves, axes = dict(enumerate(flat)), jax.tree.leaves(ndims)
    shapes = [a.shape[: a.ndim - axes[i]] for i, a in leaves.items()]
    events = [a.shape[a.ndim - axes[i] :] for i, a in leaves.items()]
    batch = np.broadcast_shapes(*shapes)
    count, width = math.prod(batch), _LIVE * max(map(math.prod, events))
    own = {i for i in leaves if math.prod(shapes[i]) > 1}

    def whole(leaves: Leaves) -> Array:
        arguments = jax.tree.unflatten(structure, jax.tree.leaves(leaves))
        return trees.broadcast_map(function, arguments, ndims)

    def in_blocks(of_batch: Callable[[Leaves], Tree], leaves: Leaves) -> Tree:
        return trees.blockwise(lambda b: of_batch(leaves | b), {i: leaves[i] for i in own}, width)

    # Work for a member that serves several points is already done once.
    if count <= _FEWEST * trees.block_size(count, width) or any(
        math.prod(shapes[i]) < count for i in own
    ):
        return whole(leaves)
    if not any(axes):
        return _with_rule(whole, partial(_apart, whole), leaves)
    if not all(jax.typeof(leaf).sharding.mesh.empty for leaf in flat):
        return whole(leaves)

    def rule(leaves: Leaves, tangents: Leaves) -> tuple[Array, Array]:
        if tangents.keys() <= own:
            return _from_slopes(whole, in_blocks, leaves, tangents)
        return _jvp(whole, leaves, tangents)

    rows = {i: a.reshape((count,) * (i in own) + events[i]) for i, a in leaves.items()}
    return _with_rule(partial(in_blocks, whole), rule, rows).reshape(batch)


def _with_rule(function: Callable[[Leaves], Tree], rule: Callable, leaves: Leaves) -> Tree:
    """`function(leaves)`, differentiated by a rule that gets the tangents of those that move."""

    def jvp(primals: tuple[Leaves], tangents: tuple[Leaves]) -> Tree:
        moving = {i: a for i, a in tangents[0].items() if not isinstance(a, SymbolicZero)}
        return rule(*primals, moving)

    custom = jax.custom_jvp(lambda leaves: function(leaves))
    custom.defjvp(jvp, symbolic_zeros=True)
    return custom(leaves)


def _jvp(function: Callable[[Leaves], Tree], leaves: Leaves, tangents: Leaves) -> Tree:
    return jax.jvp(
        lambda new: function(leaves | new), [{i: leaves[i] for i in tangents}], [tangents]
    )


def _apart(whole: Mapped, leaves: Leaves, tangents: Leaves) -> tuple[Array, Array]:
    """The derivative in each argument, from a copy of the arguments that XLA cannot see through."""
    if len(tangents) < 2:
        return _jvp(whole, leaves, tangents)
    value, terms = whole(leaves), []
    for i, tangent in tangents.items():
        leaves = lax.optimization_barrier(leaves)
        terms.append(_jvp(whole, leaves, {i: tangent})[1])
    return value, trees.add(*terms)


def _from_slopes(
    whole: Mapped, in_blocks: Callable, leaves: Leaves, tangents: Leaves
) -> tuple[Array, Array]:
    """The derivative from each member's gradient, which is found along with its value."""
    moving = [*tangents]

    def with_slopes(leaves: Leaves) -> tuple[Array, Leaves]:
        value, pull = jax.vjp(lambda new: whole(leaves | new), {i: leaves[i] for i in moving})
        # A slope that overflows must still give 0 in a term of weight 0.
        most = float(jnp.finfo(value.dtype).max)
        return value, jax.tree.map(lambda a: a.clip(-most, most), *pull(jnp.ones_like(value)))

    # In reverse, each block would add to a whole batch, so higher derivatives go without blocks.
    value, slopes = _with_rule(partial(in_blocks, with_slopes), partial(_jvp, with_slopes), leaves)
    terms = []
    for i, slope in slopes.items():
        # Where the function has cut a derivative off, not even a NaN may pass.
        passes = trees.leading(is_finite(value), slope) | (slope != 0)
        product = jnp.multiply(*trees.where(passes, (slope, tangents[i]), 0))
        terms.append(product.reshape(len(value), -1).sum(1))
    return value, trees.add(*terms)
