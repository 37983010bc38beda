"""Arithmetic on pytrees, and mapping a function of single values over broadcast batches."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree: TypeAlias = Any
Params: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]


def add(*trees: Tree) -> Tree:
    return jax.tree.map(lambda *leaves: functools.reduce(operator.add, leaves), *trees)


def subtract(a: Tree, b: Tree) -> Tree:
    return jax.tree.map(operator.sub, a, b)


def scale(factor: Any, tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def dot(a: Tree, b: Tree) -> Array:
    # Leaves of one shape share a reduction, which is what costs when they are short.
    products: dict[Shape, list[Array]] = {}
    for product in jax.tree.leaves(jax.tree.map(operator.mul, a, b)):
        products.setdefault(product.shape, []).append(product)
    return add(*(jnp.sum(add(*alike)) for alike in products.values()))


def largest(tree: Tree) -> Array:
    """The largest absolute entry."""
    return functools.reduce(jnp.maximum, [abs(leaf).max() for leaf in jax.tree.leaves(tree)])


def every(flags: Iterable[Any]) -> Array:
    return functools.reduce(operator.and_, flags, jnp.asarray(True))


def finite(tree: Tree) -> Array:
    return every(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def present(tree: Tree) -> Array:
    """Whether no entry is NaN."""
    return every(~jnp.isnan(leaf).any() for leaf in jax.tree.leaves(tree))


def size(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def flatten(tree: Tree) -> Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


def zeros_like(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)


def entry(tree: Tree, axes: int = 1) -> Tree:
    """The shapes and types of one entry along the leading axes."""
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[axes:], a.dtype), tree)


def cast(tree: Tree, dtype: Any) -> Tree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def leading(array: Array, like: Array) -> Array:
    """`array`, with axes appended so that it lines up with the leading axes of `like`."""
    return array[(...,) + (None,) * (jnp.ndim(like) - jnp.ndim(array))]


def where(flag: Array, a: Tree, b: Tree) -> Tree:
    """Select leaf by leaf. `flag` covers the leading axes, and `b` may be a plain number."""
    if isinstance(b, int | float):
        return jax.tree.map(lambda x: jnp.where(leading(flag, x), x, b), a)
    return jax.tree.map(lambda x, y: jnp.where(leading(flag, x), x, y), a, b)


def guard(flag: Array, tree: Tree) -> Tree:
    """The same values, but no derivative passes where `flag` is false: not even a NaN."""
    return where(flag, tree, lax.stop_gradient(tree))


def reads(function: Callable[[Tree], Tree], argument: Tree) -> list[bool]:
    """For each leaf of the argument, whether the function uses its value."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    used = {id(var) for equation in jaxpr.eqns for var in equation.invars}
    used.update(map(id, jaxpr.outvars))
    return [id(var) in used for var in jaxpr.invars]


def broadcast_shapes(shapes: dict[str, Shape]) -> Shape:
    """The common shape, or an error that names each one."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"these batch shapes do not broadcast: {listed}") from None


def flatten_batch(array: Array, ndim: int, batch: Shape) -> Array:
    """Values of `ndim` axes, broadcast to a batch shape that is then made one axis."""
    event = array.shape[array.ndim - ndim :]
    return jnp.broadcast_to(array, batch + event).reshape(math.prod(batch), *event)


def merge(tree: Tree) -> Tree:
    """Make the first two axes one."""
    return jax.tree.map(lambda a: lax.collapse(a, 0, 2), tree)


def vmap(function: Callable[..., Tree], axes: int) -> Callable[..., Tree]:
    """The function, mapped over this many leading axes."""
    return vmap(jax.vmap(function), axes - 1) if axes else function


def broadcast_map(function: Callable[..., Tree], arguments: tuple, ndims: tuple) -> Tree:
    """Apply a function of single values to arguments whose batch axes broadcast.

    `ndims` gives, for each leaf, how many trailing axes make one value. An argument is not mapped
    along an axis that it lacks, so work that depends on it alone is done once.
    """
    leaves, structure = jax.tree.flatten(arguments)
    cuts = [leaf.ndim - n for leaf, n in zip(leaves, jax.tree.leaves(ndims), strict=True)]
    shapes = [leaf.shape[:cut] for leaf, cut in zip(leaves, cuts, strict=True)]
    batch = np.broadcast_shapes(*shapes)

    def mapped(*values: Array) -> Tree:
        return function(*jax.tree.unflatten(structure, values))

    for axis in range(-1, -len(batch) - 1, -1):
        axes = [0 if len(s) >= -axis and s[axis] != 1 else None for s in shapes]
        mapped = jax.vmap(mapped, tuple(axes), axis_size=batch[axis])
    squeezed = [
        leaf.reshape(tuple(n for n in shape if n != 1) + leaf.shape[len(shape) :])
        for leaf, shape in zip(leaves, shapes, strict=True)
    ]
    return mapped(*squeezed)


def block_size(count: int, width: int) -> int:
    """How many of `count` items of `width` numbers to work on at once.

    On a CPU the temporaries of a block should stay in the cache. An accelerator wants as much
    work per kernel as its memory allows.
    """
    numbers = 2**17 if jax.default_backend() == "cpu" else 2**26
    blocks = -(-count // max(1, numbers // max(width, 1)))
    blocks = next((n for n in range(max(blocks, 1), 2 * blocks) if count % n == 0), blocks)
    return -(-count // blocks) if count else 0


def blockwise(
    function: Callable[[Tree], Tree], batch: Tree, width: int, lean: bool = False
) -> Tree:
    """`function(batch)`, for a function that treats entries apart, computed a block at a time.

    If `lean`, a gradient works each block out again, and so holds only one in memory.
    """
    count = len(jax.tree.leaves(batch)[0])
    length = block_size(count, width)
    if length == count:
        return function(batch)
    # The last block overlaps the one before, so that one compiled body serves all.
    starts = np.minimum(np.arange(0, count, length), count - length).astype(np.int32)

    def block(start: Array) -> Tree:
        return function(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, length), batch))

    def join(blocks: Array) -> Array:
        flat = blocks.reshape(len(starts) * length, *blocks.shape[2:])
        done = len(flat) - length
        return flat if len(flat) == count else jnp.concatenate([flat[:done], flat[done - count :]])

    return jax.tree.map(join, lax.map(jax.checkpoint(block) if lean else block, starts))


def broadcast_blocks(
    function: Callable[[Tree, Any], Tree],
    shared: Tree,
    ndims: Tree,
    x: Array,
    ndim: int,
    width: int,
) -> Tree:
    """`broadcast_map` of `function(shared, x)`, for one whose every call holds `width` numbers.

    Work that depends on `shared` alone is done once for all the x in a block.
    """
    shapes = jax.tree.map(lambda a, n: np.empty((*a.shape[: a.ndim - n], 0)), shared, ndims)
    outer = np.broadcast_shapes(*(a.shape[:-1] for a in jax.tree.leaves(shapes)))
    batch = np.broadcast_shapes(outer, x.shape[: x.ndim - ndim])
    outer, event = (1,) * (len(batch) - len(outer)) + outer, x.shape[x.ndim - ndim :]
    order = sorted(range(len(batch)), key=lambda axis: outer[axis] == 1)
    each = math.prod(n for n, own in zip(batch, outer, strict=True) if own == 1)
    x = jnp.moveaxis(jnp.broadcast_to(x, batch + event), order, range(len(batch)))
    shared = jax.tree.map(lambda a, n: flatten_batch(a, n, outer), shared, ndims)

    def row(shared: Tree, x: Array) -> Tree:
        return blockwise(jax.vmap(lambda x: function(shared, x)), x, width // 4, lean=True)

    def restore(a: Array) -> Array:
        a = a.reshape(tuple(batch[axis] for axis in order) + a.shape[2:])
        return jnp.moveaxis(a, range(len(batch)), order)

    rows = shared, x.reshape(math.prod(outer), each, *event)
    results = blockwise(lambda b: jax.vmap(row)(*b), rows, width * (4 + each) // 4, lean=True)
    return jax.tree.map(restore, results)
