"""Datasets of one length, held as arrays with axes (dataset, row, *event)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.data.rows import RUN, Row, Rows, Terms, chunk, enlist, redo_all
from expfam_jax.statistics import Compact, is_compact
from expfam_jax.trees import Tree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Rows):
    """Sums run along the second axis, where a mask costs several times the sum itself."""

    masks_are_free: ClassVar[bool] = False

    def total(self, terms: Terms, each: Tree) -> tuple[Tree, Array]:
        one = jax.eval_shape(terms, trees.entry(self.row, 2), trees.entry(each))
        count = self.row.x.shape[1]
        length = trees.block_size(count, trees.size(one))

        def summed(row: Row, fresh: Array | None = None) -> tuple[Tree, Array]:
            def evaluate(row: Row, each: Tree) -> Tree:
                values, bad = _map(terms, row, each)
                return values if fresh is None else trees.where(fresh[None], values, 0), bad

            values, bad = evaluate(row, each)
            leaves, structure = jax.tree.flatten(values, is_leaf=is_compact)
            if bad is None and not any(map(is_compact, leaves)):
                # XLA would store what two sums have in common, which is slower than repeating it.
                for k in range(1, len(leaves)):
                    row, again = lax.optimization_barrier((row, each))
                    leaves[k] = jax.tree.leaves(evaluate(row, again)[0])[k]
            sums, bad = _sum_rows(leaves, bad)
            return jax.tree.unflatten(structure, sums), bad

        def add(index: Array, carry: Tree) -> Tree:
            """Kahan's compensated addition."""
            row, _, fresh = chunk(self.row, index, length, 1)
            (part, flag), (sums, lost, bad) = summed(row, fresh), carry
            part = trees.add(part, lost)
            more = trees.add(sums, part)
            return more, trees.subtract(part, trees.subtract(more, sums)), bad | flag

        if length == count:
            sums, bad = summed(self.row)
        else:
            sums, bad = trees.zeros_like(jax.eval_shape(summed, self.row))
            sums, _, bad = lax.fori_loop(0, -(-count // length), add, (sums, sums, bad))
        return sums, ~bad & jax.vmap(trees.finite)(sums)

    def largest(self, terms: Callable[[Row, Tree], Tree], each: Tree) -> Tree:
        return jax.tree.map(lambda a: a.max(1), _map(terms, self.row, each))

    def roundings(self) -> int:
        return 1

    def merged(self) -> Self:
        return trees.merge(self)

    def spread(self, each: Array) -> Array:
        return each[:, None]

    def redo(self, needed: Array, function: Callable, each: Tree, results: Tree) -> Tree:
        count = len(needed)
        length = trees.block_size(count, trees.size(trees.entry(self.row)))

        def gathered() -> Tree:
            none = jnp.full(count + length, count, jnp.int32), jnp.int32(0)
            order, found = enlist(none, needed, jnp.arange(count))

            def block(index: Array, results: Tree) -> Tree:
                which = lax.dynamic_slice_in_dim(order, index * length, length)
                part = function(*jax.tree.map(lambda a: a.at[which].get(mode="clip"), (self, each)))
                return jax.tree.map(lambda a, b: a.at[which].set(b, mode="drop"), results, part)

            return lax.fori_loop(0, -(-found // length), block, results)

        if length == count:
            return redo_all(needed, lambda: function(self, each), results)
        return lax.cond(needed.any(), gathered, lambda: results)


def _map(terms: Callable, row: Row, each: Tree) -> Tree:
    return jax.vmap(jax.vmap(terms, (0, None)))(row, each)


def _sum_rows(leaves: list, flags: Array | None) -> tuple[list[Array], Array]:
    """The sum of each leaf, and whether any flag is set, along the second axis."""
    sums = [_sum_compact(a) if is_compact(a) else a.sum(1, dtype=a.dtype) for a in leaves]
    if flags is None:
        return sums, jnp.zeros(len(sums[0]), bool)
    if len(leaves) > 1 or is_compact(leaves[0]) or leaves[0].ndim > 2 or flags.shape[1] > RUN:
        return sums, flags.any(1)
    # One reduction of both reads the data once.
    zero = np.zeros((), leaves[0].dtype), False
    total, flag = lax.reduce((*leaves, flags), zero, lambda a, b: (a[0] + b[0], a[1] | b[1]), [1])
    return [total], flag


def _sum_compact(statistic: Compact) -> Array:
    datasets, count = statistic.weight.shape
    runs = -(-count // RUN)
    length = -(-count // runs)

    def split(a: Array) -> Array:
        padding = [(0, 0), (0, runs * length - count)] + [(0, 0)] * (a.ndim - 2)
        return jnp.pad(a, padding).reshape(datasets * runs, length, *a.shape[2:])

    totals = jax.tree.map(split, statistic).total()
    return totals.reshape(datasets, runs, totals.shape[1]).sum(1)
