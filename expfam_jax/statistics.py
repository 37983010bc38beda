"""Statistics too large to write out for every observation, and the arithmetic that avoids it."""

import abc
import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.special.elementary import is_finite
from expfam_jax.trees import Tree


def pack(matrix: Array) -> Array:
    """The lower triangle of a matrix, row by row."""
    return matrix[(..., *np.tril_indices(matrix.shape[-1]))]


def unpack(triangle: Array) -> Array:
    """The symmetric matrix with this lower triangle.

    >>> unpack(jnp.array([1, 2, 3])).tolist()
    [[1, 2], [2, 3]]
    """
    rows, columns = np.indices((math.isqrt(2 * triangle.shape[-1]),) * 2)
    high, low = np.maximum(rows, columns), np.minimum(rows, columns)
    return triangle[..., high * (high + 1) // 2 + low]


@dataclasses.dataclass(frozen=True)
class Compact(abc.ABC):
    """A vector statistic, times `weight`, held as the smaller `value` that determines it."""

    value: Any
    weight: Any = dataclasses.field(default=None, kw_only=True)

    @abc.abstractmethod
    def dense(self) -> Array:
        """The vector written out, without its weight."""

    @abc.abstractmethod
    def dot(self, eta: Array) -> Array:
        """Its inner product with η, for one observation."""

    @abc.abstractmethod
    def total(self) -> Array:
        """The weighted sum over the second axis, where the first two are dataset and row."""

    def add_to(self, table: Array, index: Array) -> Array:
        """`table` with each row's weighted vector added to the table row that `index` names."""
        return table.at[index].add(self.weight[:, None] * self.dense(), mode="drop")

    def weighted(self, weight: Array) -> Self:
        return dataclasses.replace(self, weight=weight)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Outer(Compact):
    """The statistic `pack(x xᵀ)`. Its sum over a dataset is one matrix product.

    >>> Outer(jnp.array([1.0, 2.0])).dense().tolist()
    [1.0, 2.0, 4.0]
    """

    def dense(self) -> Array:
        return pack(self.value[..., :, None] * self.value[..., None, :])

    def dot(self, eta: Array) -> Array:
        product = jnp.matmul(jnp.tril(unpack(eta)), self.value, precision="highest")
        return jnp.matmul(product, self.value, precision="highest")

    def total(self) -> Array:
        pair = self.value * self.weight[..., None], self.value
        return pack(jnp.einsum("bni,bnj->bij", *pair, precision="highest"))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OneHot(Compact):
    """The indicator vector of a label, of length `size`. A label beyond it gives all zeros.

    >>> OneHot(jnp.array(1.0), 3).dense().tolist()
    [0.0, 1.0, 0.0]
    """

    size: int = dataclasses.field(metadata={"static": True})

    def dense(self) -> Array:
        return jax.nn.one_hot(self.value.astype(jnp.int32), self.size, dtype=self.value.dtype)

    def dot(self, eta: Array) -> Array:
        return eta.at[self.value.astype(jnp.int32)].get(mode="fill", fill_value=0)

    def total(self) -> Array:
        table = jnp.zeros((len(self.value), self.size), self.value.dtype)
        return self.add_to(table, np.arange(len(table), dtype=np.int32)[:, None])

    def add_to(self, table: Array, index: Any) -> Array:
        return table.at[index, self.value.astype(jnp.int32)].add(self.weight, mode="drop")


def is_compact(node: Any) -> bool:
    return isinstance(node, Compact)


def dense(t: Tree) -> Tree:
    """The statistics as plain arrays."""
    return jax.tree.map(lambda a: a.dense() if is_compact(a) else a, t, is_leaf=is_compact)


def weighted(weight: Array, t: Tree) -> Tree:
    return jax.tree.map(
        lambda a: a.weighted(weight) if is_compact(a) else weight * a, t, is_leaf=is_compact
    )


def spoiled(bad: Array, statistic: Any) -> Any:
    """Rows of one statistic, made to give a sum of NaN wherever they are `bad`."""
    if is_compact(statistic):
        return trees.where(~bad, statistic, 0).weighted(jnp.where(bad, jnp.nan, statistic.weight))
    return trees.where(~bad, statistic, np.nan)


def products(eta: Tree, t: Tree) -> Tree:
    """The terms of η·T, where None and 0 · ∞ are 0, and an infinite term has no derivative."""

    def term(a: Array | None, b: Any) -> Array | None:
        if a is None:
            return None
        if is_compact(b):
            return b.dot(a)
        finite = is_finite(a) & is_finite(b)
        limit = lax.stop_gradient(jnp.where((a == 0) | (b == 0), 0, a * b))
        return jnp.where(finite, jnp.where(finite, a, 0) * jnp.where(finite, b, 0), limit)

    return jax.tree.map(term, eta, t, is_leaf=lambda a: a is None)


def total(terms: Tree) -> Array:
    """The sum of every entry. Leaves of one shape share a reduction, which is what costs."""
    alike: dict[trees.Shape, list[Array]] = {}
    for leaf in jax.tree.leaves(terms):
        alike.setdefault(leaf.shape, []).append(leaf)
    return trees.add(*(jnp.sum(trees.add(*leaves)) for leaves in alike.values()))


def inner(eta: Tree, t: Tree) -> Array:
    """η·T, the sum of the `products`."""
    return total(products(eta, t))
