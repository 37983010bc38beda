"""Summing over the rows of each dataset, whether datasets are array rows or labelled groups.

Sums are taken in blocks. That bounds the memory, and keeps float32 totals from drifting.
"""

import abc
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.trees import Params, Tree

# The most terms that are ever added one after another.
RUN = 1024
# Options for an indexed update that ignores every index out of range.
INSIDE: dict = {"mode": "drop", "wrap_negative_indices": False}


class Row(NamedTuple):
    """An observation, its weight if there are weights, and any given values of its own."""

    x: Array
    weight: Array | None
    given: Params


# From one row and its dataset's entry of `each`: the terms to add, and whether the row is bad.
Terms = Callable[[Row, Tree], tuple[Tree, Array | None]]


@dataclass(frozen=True)
class Rows(abc.ABC):
    """The rows of a batch of datasets."""

    row: Row
    masks_are_free: ClassVar[bool]

    @abc.abstractmethod
    def total(self, terms: Terms, each: Tree) -> tuple[Tree, Array]:
        """Each dataset's sum of the terms, and whether it is finite with no bad row."""

    @abc.abstractmethod
    def largest(self, terms: Callable[[Row, Tree], Tree], each: Tree) -> Tree:
        """Each dataset's maximum of the terms."""

    @abc.abstractmethod
    def roundings(self) -> Array | int:
        """About how many roundings each dataset's sums may be off by."""

    @abc.abstractmethod
    def merged(self) -> Self:
        """One batch, from rows whose arrays have a further leading axis."""

    @abc.abstractmethod
    def spread(self, each: Array) -> Array:
        """For each row, its dataset's entry."""

    @abc.abstractmethod
    def redo(self, needed: Array, function: Callable, each: Tree, results: Tree) -> Tree:
        """`results`, with `function(rows, each)` in their place for the datasets that need it."""

    def guard(self, flags: Array) -> Self:
        """The rows, with no derivative passing to those of datasets whose flag is false."""
        return dataclasses.replace(self, row=trees.guard(self.spread(flags), self.row))


def chunk(rows: Tree, index: Any, length: int, axis: int) -> tuple[Tree, Array, Array]:
    """A chunk of rows, their positions, and which are new: the last chunk overlaps another."""
    start = jnp.minimum(index * length, jax.tree.leaves(rows)[0].shape[axis] - length)
    part = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, length, axis), rows)
    positions = start + jnp.arange(length, dtype=start.dtype)
    return part, positions, positions >= index * length


def enlist(listed: tuple[Array, Array], wanted: Array, items: Array) -> tuple[Array, Array]:
    """Append the wanted items to a list, which is held as an array and its length so far."""
    array, length = listed
    ends = length + jnp.cumsum(wanted, dtype=length.dtype)
    places = jnp.where(wanted, ends - 1, len(array))
    return array.at[places].set(items.astype(array.dtype), **INSIDE), ends[-1]


def redo_all(needed: Array, function: Callable[[], Tree], results: Tree) -> Tree:
    return lax.cond(needed.any(), lambda: trees.where(needed, function(), results), lambda: results)
