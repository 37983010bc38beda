"""Summing over the rows of each dataset, whether datasets are array rows or labelled groups.

Sums are taken in blocks. That bounds the memory, and keeps float32 totals from drifting.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import statistics, trees
from expfam_jax.statistics import is_compact
from expfam_jax.trees import Params, Tree

# The most terms that are ever added one after another.
_RUN = 1024


class Row(NamedTuple):
    """An observation, its weight if there are weights, and any given values of its own."""

    x: Array
    weight: Array | None
    given: Params


# From one row and its dataset's entry of `each`: the terms to combine, and whether the row is bad.
Terms = Callable[[Row, Tree], tuple[Tree, Array]]


@dataclass(frozen=True)
class Rows(abc.ABC):
    """The rows of a batch of datasets."""

    row: Row

    @abc.abstractmethod
    def total(self, terms: Terms, each: Tree) -> tuple[Tree, Array]:
        """Each dataset's sum of the terms, and whether it is finite with no bad row."""

    @abc.abstractmethod
    def largest(self, terms: Callable[[Row, Tree], Tree], each: Tree) -> Tree:
        """Each dataset's maximum of the terms."""

    @abc.abstractmethod
    def counts(self) -> Array:
        """The number of rows in each dataset."""

    @abc.abstractmethod
    def spread(self, each: Array) -> Array:
        """For each row, its dataset's entry."""

    @abc.abstractmethod
    def redo(self, needed: Array, function: Callable, each: Tree, results: Tree) -> Tree:
        """`results`, with `function(rows, each)` in their place for the datasets that need it."""

    def guard(self, flags: Array) -> Self:
        """The rows, with no derivative passing to those of datasets whose flag is false."""
        return dataclasses.replace(self, row=trees.guard(self.spread(flags), self.row))

    def _width(self, terms: Callable, each: Tree, axes: int) -> int:
        """How many numbers one row makes."""
        one = jax.eval_shape(terms, trees.entry(self.row, axes), trees.entry(each, 1))
        return trees.size(one)


def _in_chunks(update: Callable, initial: Callable, rows: Tree, axis: int, width: int) -> Tree:
    """Fold `update(carry, chunk, fresh)` over the rows. The last chunk overlaps the one before."""
    count = jax.tree.leaves(rows)[0].shape[axis]
    length = trees.block_size(count, width)

    def step(index: Any, carry: Tree) -> Tree:
        start = jnp.minimum(index * length, count - length)
        chunk = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, length, axis), rows)
        return update(carry, chunk, start + jnp.arange(length, dtype=start.dtype) >= index * length)

    return lax.fori_loop(0, -(-count // length), step, initial(length))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Rows):
    """Datasets of one length. Arrays have axes (dataset, row, *event)."""

    def _map(self, terms: Callable, row: Row, each: Tree) -> Tree:
        return jax.vmap(jax.vmap(terms, (0, None)))(row, each)

    def total(self, terms: Terms, each: Tree) -> tuple[Tree, Array]:
        count, width = self.row.x.shape[1], self._width(terms, each, 2)
        if trees.block_size(count, width) == count:
            sums, bad = _sum_rows(*self._map(terms, self.row, each))
            return sums, ~bad & jax.vmap(trees.finite)(sums)

        def update(carry: Tree, chunk: Row, fresh: Array) -> Tree:
            values, flags = self._map(terms, chunk, each)
            part, flag = _sum_rows(trees.where(fresh[None], values, 0), flags)
            # Kahan's compensated addition.
            sums, lost, bad = carry
            part = trees.add(part, lost)
            more = trees.add(sums, part)
            return more, trees.subtract(part, trees.subtract(more, sums)), bad | flag

        sums, bad = trees.zeros_like(
            jax.eval_shape(lambda: _sum_rows(*self._map(terms, self.row, each)))
        )
        sums, _, bad = _in_chunks(update, lambda _: (sums, sums, bad), self.row, 1, width)
        return sums, ~bad & jax.vmap(trees.finite)(sums)

    def largest(self, terms: Callable[[Row, Tree], Tree], each: Tree) -> Tree:
        return jax.tree.map(lambda a: a.max(1), self._map(terms, self.row, each))

    def counts(self) -> Array:
        return jnp.full(*self.row.x.shape[:2], jnp.int32)

    def spread(self, each: Array) -> Array:
        return each[:, None]

    def redo(self, needed: Array, function: Callable, each: Tree, results: Tree) -> Tree:
        count = len(needed)
        length = trees.block_size(count, trees.size(trees.entry(self.row, 1)))

        def gathered() -> Tree:
            order = jnp.flatnonzero(needed, size=count + length, fill_value=count)

            def block(index: Array, results: Tree) -> Tree:
                which = lax.dynamic_slice_in_dim(order, index * length, length)
                part = function(*jax.tree.map(lambda a: a.at[which].get(mode="clip"), (self, each)))
                return jax.tree.map(lambda a, b: a.at[which].set(b, mode="drop"), results, part)

            return lax.fori_loop(0, -(-needed.sum(dtype=order.dtype) // length), block, results)

        if length == count:
            return _redo_all(needed, lambda: function(self, each), results)
        return lax.cond(needed.any(), gathered, lambda: results)


def _redo_all(needed: Array, function: Callable[[], Tree], results: Tree) -> Tree:
    return lax.cond(needed.any(), lambda: trees.where(needed, function(), results), lambda: results)


def _sum_rows(values: Tree, flags: Array) -> tuple[Tree, Array]:
    """The sum of the values, and whether any flag is set, along the second axis."""
    leaves, structure = jax.tree.flatten(values, is_leaf=is_compact)
    sums = [_sum_compact(a) if is_compact(a) else a.sum(1, dtype=a.dtype) for a in leaves]
    return structure.unflatten(sums), flags.any(1)


def _sum_compact(statistic: statistics.Compact) -> Array:
    datasets, count = statistic.weight.shape
    runs = -(-count // _RUN)
    length = -(-count // runs)

    def split(a: Array) -> Array:
        padding = [(0, 0), (0, runs * length - count)] + [(0, 0)] * (a.ndim - 2)
        return jnp.pad(a, padding).reshape(datasets * runs, length, *a.shape[2:])

    totals = jax.tree.map(split, statistic).total()
    return totals.reshape(datasets, runs, totals.shape[1]).sum(1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grouped(Rows):
    """Datasets of any lengths. Arrays have axes (row, *event), and `ids` says whose each row is.

    An id of `size` is nobody's.
    """

    ids: Array
    sizes: Array
    size: int = field(metadata={"static": True})

    @classmethod
    def of(cls, row: Row, ids: Array, size: int) -> Self:
        return cls(row, ids, jnp.zeros(size, jnp.int32).at[ids].add(1, mode="drop"), size)

    def _map(self, terms: Callable, row: Row, ids: Array, each: Tree) -> Tree:
        return jax.vmap(terms)(row, jax.tree.map(lambda a: a.at[ids].get(mode="clip"), each))

    def total(self, terms: Terms, each: Tree) -> tuple[Tree, Array]:
        # A large group's rows are scattered over several slots, so that no run of sums is long.
        extra = jnp.append(self.sizes // _RUN, 0)
        first = self.size + jnp.cumsum(extra) - extra
        slots = self.size + len(self.ids) // _RUN

        def update(tables: Tree, chunk: tuple[Row, Array, Array], fresh: Array) -> Tree:
            row, ids, position = chunk
            values, bad = self._map(terms, row, ids, each)
            leaves, structure = jax.tree.flatten(values, is_leaf=is_compact)
            leaves[0] = statistics.spoiled(bad, leaves[0])

            def scattered() -> Array:
                draw = (position * np.uint32(0x9E3779B1) >> 8).astype(jnp.float32) / 2**24
                choice = (draw * (extra[ids] + 1).astype(draw.dtype)).astype(ids.dtype)
                return jnp.where(choice >= extra[ids], ids, first[ids] + choice)

            slot = lax.cond(extra.any(), scattered, lambda: ids)
            slot = jnp.where(fresh & (ids < self.size), slot, slots)
            return jax.tree.map(
                lambda table, a: (
                    a.add_to(table, slot) if is_compact(a) else table.at[slot].add(a, mode="drop")
                ),
                tables,
                structure.unflatten(leaves),
            )

        one = jax.eval_shape(
            lambda *a: statistics.dense(terms(*a)[0]),
            trees.entry(self.row, 1),
            trees.entry(each, 1),
        )
        empty = jax.tree.map(lambda a: jnp.zeros((slots, *a.shape), a.dtype), one)
        rows = self.row, self.ids, jnp.arange(len(self.ids), dtype=jnp.uint32)
        tables = _in_chunks(update, lambda _: empty, rows, 0, self._width(terms, each, 1))
        owner = (
            jnp.searchsorted(first, jnp.arange(self.size, slots, dtype=first.dtype), "right") - 1
        )
        sums = jax.tree.map(functools.partial(self._gather, owner, extra[:-1]), tables)
        return sums, jax.vmap(trees.finite)(sums)

    def _gather(self, owner: Array, extra: Array, table: Array) -> Array:
        """Add each group's extra slots to its own. They are alike, so add up how they differ."""
        own, others = table[: self.size], table[self.size :]
        differences = others - own.at[owner].get(mode="clip")
        copies = trees.leading(extra + 1, own).astype(own.dtype)
        return copies * own + jnp.zeros_like(own).at[owner].add(differences, mode="drop")

    def largest(self, terms: Callable[[Row, Tree], Tree], each: Tree) -> Tree:
        values = self._map(terms, self.row, self.ids, each)
        return jax.tree.map(lambda a: jax.ops.segment_max(a, self.ids, self.size), values)

    def counts(self) -> Array:
        return self.sizes

    def spread(self, each: Array) -> Array:
        return each.at[self.ids].get(mode="fill", fill_value=0)

    def redo(self, needed: Array, function: Callable, each: Tree, results: Tree) -> Tree:
        return _redo_all(needed, lambda: function(self, each), results)
