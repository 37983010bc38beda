"""Datasets of any lengths, held as arrays with axes (row, *event) and an id for each row."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import statistics, trees
from expfam_jax.data.rows import INSIDE, RUN, Row, Rows, Terms, chunk, enlist, redo_all
from expfam_jax.statistics import is_compact
from expfam_jax.trees import Tree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grouped(Rows):
    """Rows are added to their group's slot in a table. A row with any other id is nobody's.

    A large group has `extra` slots, over which its rows are scattered so that no run is long.
    They follow the groups' own, each group's from its `first`, and each has its `owner`.
    If there is a `selection`, it holds the positions of the only rows to read, and their number.
    """

    ids: Array
    counts: Array
    first: Array
    owner: Array
    dtype: Any = field(metadata={"static": True})  # Rows are widened to it a chunk at a time.
    selection: tuple[Array, Array] | None = None
    masks_are_free: ClassVar[bool] = True

    @classmethod
    def of(cls, row: Row, ids: Array, size: int, dtype: Any) -> Self:
        """Each of a batch of arrays of rows, split into `size` groups by the same ids."""

        def count(index: Array, counts: Array) -> Array:
            part, _, fresh = chunk(ids, index, length, 0)
            return counts.at[part].add(fresh.astype(counts.dtype), **INSIDE)

        length, batch = trees.block_size(len(ids), 2), len(row.x)
        counts = lax.fori_loop(0, -(-len(ids) // length), count, jnp.zeros(size, jnp.int32))
        return cls._join(row, jnp.tile(ids, (batch, 1)), jnp.tile(counts, (batch, 1)), dtype)

    @classmethod
    def _join(cls, row: Row, ids: Array, counts: Array, dtype: Any) -> Self:
        """One set of groups, from several along the first axis."""
        batch, size = counts.shape
        if batch > 1:
            offsets = size * jnp.arange(batch, dtype=ids.dtype)[:, None]
            ids = jnp.where((ids >= 0) & (ids < size), ids + offsets, -1)
        row, ids, counts = trees.merge((row, ids, counts))
        ends = jnp.cumsum(counts // RUN, dtype=ids.dtype)
        owner = jnp.searchsorted(ends, jnp.arange(len(ids) // RUN, dtype=ids.dtype), "right")
        return cls(row, ids, counts, len(counts) + ends - counts // RUN, owner, dtype)

    def merged(self) -> Self:
        return self._join(self.row, self.ids, self.counts, self.dtype)

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def extra(self) -> Array:
        return self.counts // RUN

    def roundings(self) -> Array:
        return jnp.clip(self.counts, 8, RUN) // 8

    def _map(self, terms: Callable, row: Row, ids: Array, each: Tree) -> Tree:
        each = jax.tree.map(lambda a: jnp.take(a, ids, 0, mode="clip"), each)
        return jax.vmap(terms)(trees.cast(row, self.dtype), each)

    def total(self, terms: Terms, each: Tree) -> tuple[Tree, Array]:
        first, owner, crowded = self.first, self.owner, self.extra.any()
        slots = self.size + len(owner)
        shapes = jax.eval_shape(
            lambda: statistics.dense(self._map(terms, self.row, self.ids, each)[0])
        )
        one = trees.entry(shapes)
        length = trees.block_size(len(self.ids), trees.size(one))

        def scattered(ids: Array, positions: Array) -> Array:
            """A slot of each row's group, by Fibonacci hashing of the row's position."""
            draw = (positions.astype(jnp.uint32) * np.uint32(0x9E3779B1)).astype(
                jnp.float32
            ) / 2.0**32
            extra, start = (jnp.take(a, ids, mode="clip") for a in (self.extra, first))
            choice = (draw * (extra + 1).astype(draw.dtype)).astype(ids.dtype)
            return jnp.where(choice >= extra, ids, start + choice)

        def add(index: Array, tables: Tree) -> Tree:
            (row, ids), positions, fresh = self._chunk(index, length)
            values, bad = self._map(terms, row, ids, each)
            leaves, structure = jax.tree.flatten(values, is_leaf=is_compact)
            leaves[0] = statistics.spoiled(bad, leaves[0])
            slot = lax.cond(crowded, scattered, lambda ids, _: ids, ids, positions)
            slot = jnp.where(fresh & (ids >= 0) & (ids < self.size), slot, slots)

            def add_to(table: Array, a: Tree) -> Array:
                return a.add_to(table, slot) if is_compact(a) else table.at[slot].add(a, **INSIDE)

            return jax.tree.map(add_to, tables, jax.tree.unflatten(structure, leaves))

        count = len(self.ids) if self.selection is None else self.selection[1]
        empty = jax.tree.map(lambda a: jnp.zeros((slots, *a.shape), a.dtype), one)
        tables = lax.fori_loop(0, -(-count // length), add, empty)

        def add_up(table: Array) -> Array:
            return table[: self.size].at[owner].add(table[self.size :], **INSIDE)

        def gather(table: Array) -> Array:
            """A second sum, of how each slot differs from its group's mean, corrects the first."""
            if not jnp.issubdtype(table.dtype, jnp.floating):
                return add_up(table)
            copies = trees.leading(self.extra + 1, table).astype(table.dtype)
            mean = add_up(table) / copies
            means = jnp.concatenate([mean, jnp.take(mean, owner, 0, mode="clip")])
            return copies * mean + add_up(table - means)

        sums = jax.tree.map(gather, tables)
        return sums, jax.vmap(trees.finite)(sums)

    def _chunk(self, index: Array, length: int) -> tuple[Tree, Array, Array]:
        rows = self.row, self.ids
        if self.selection is None:
            return chunk(rows, index, length, 0)
        positions, ranks, fresh = chunk(self.selection[0], index, length, 0)
        part = jax.tree.map(lambda a: jnp.take(a, positions, 0, mode="clip"), rows)
        return part, positions, fresh & (ranks < self.selection[1])

    def largest(self, terms: Callable[[Row, Tree], Tree], each: Tree) -> Tree:
        values = self._map(terms, self.row, self.ids, each)
        return jax.tree.map(lambda a: jax.ops.segment_max(a, self.ids, self.size), values)

    def spread(self, each: Array) -> Array:
        return each.at[self.ids].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    def redo(self, needed: Array, function: Callable, each: Tree, results: Tree) -> Tree:
        count = len(self.ids)
        length = trees.block_size(count, 2)

        def select(index: Array, selection: tuple[Array, Array]) -> tuple[Array, Array]:
            ids, positions, fresh = chunk(self.ids, index, length, 0)
            wanted = fresh & dataclasses.replace(self, ids=ids).spread(needed)
            return enlist(selection, wanted, positions)

        def selected() -> Tree:
            none = jnp.zeros(count, jnp.int32), jnp.int32(0)
            selection = lax.fori_loop(0, -(-count // length), select, none)
            return function(dataclasses.replace(self, selection=selection), each)

        return redo_all(
            needed, selected if length < count else lambda: function(self, each), results
        )
