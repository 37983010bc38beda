"""How x, weights, labels and given values line up. All shape rules of a fit are here."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import sets, trees
from expfam_jax.arrays import float_type, is_traced
from expfam_jax.core.family import Family
from expfam_jax.data.dataset import Dataset
from expfam_jax.data.dense import Dense
from expfam_jax.data.grouped import Grouped
from expfam_jax.data.rows import Row, Rows
from expfam_jax.trees import Params, Shape

_MAX_CATEGORIES = 1_000_000


@dataclass(frozen=True)
class Frame:
    """Data, with the `shape` to which all of it broadcasts and the observation `axis` in that."""

    family: Family
    data: Dataset
    shape: Shape
    axis: int  # counted from the end
    dim: int | None

    @classmethod
    def of(cls, family: Family, data: Dataset) -> Self:
        declaration, shape = family.declaration, data.x.shape
        outline = declaration.outline
        rank = len(shape) - outline.ndim
        if rank < 1:
            wanted = f"(*batch, n{', d' * outline.ndim})"
            raise ValueError(f"x has shape {shape}, but {family.name} needs {wanted}")
        dim = family.size() or outline.dim(shape)
        if shape[rank:] != outline.shape(dim or 0) or 0 in shape[rank:]:
            raise ValueError(f"x has shape {shape}, but must end in {outline.shape(dim or 1)}")
        axis = _observation_axis(data, rank)
        n = shape[:rank][axis]
        if data.ids is not None and len(data.ids) != n:
            raise ValueError(f"by= has {len(data.ids)} labels, but x has {n} observations")

        family = _along_rows(family, shape[:rank], axis)
        shapes = {"x": shape[:rank]} | declaration.batch_shapes(family.fixed)
        if data.weights is not None:
            shapes["weights"] = _weight_shape(data.weights, axis)
        for name, other in shapes.items():
            if rank == 1 and other == (n, 1) and n > 1:
                raise ValueError(
                    f"{name} of shape {other} is ambiguous: flatten it for one value per "
                    f"observation, or pass x[None] for {n} datasets"
                )
        common = trees.broadcast_shapes(shapes)
        if common[axis] != n:
            raise ValueError(f"x has {n} observations, but the shapes {shapes} imply more")
        return cls(family, data, common, axis, dim)

    @property
    def batch(self) -> Shape:
        """The shape of the results: all axes but the observations', and then the groups."""
        groups = () if self.data.num_groups is None else (self.data.num_groups,)
        return (*self._others, *groups)

    @property
    def _others(self) -> Shape:
        return tuple(np.delete(self.shape, self.axis).tolist())

    def _given(self, by_row: bool) -> dict[str, int]:
        """The number of axes of each given value that does, or does not, differ by row."""
        declaration, fixed = self.family.declaration, self.family.fixed
        return {
            name: declaration.sets[name].ndim
            for name, shape in declaration.batch_shapes(fixed).items()
            if by_row == (len(shape) >= -self.axis and shape[self.axis] != 1)
        }

    def _lay(self, value: Any, ndim: int, length: int) -> Array:
        """The value with axes (dataset, row, *event). No rows at all become one missing row."""
        value = jnp.asarray(value, float_type(self.data.x))
        value = value[(None,) * (len(self.shape) + ndim - value.ndim)]
        value = jnp.moveaxis(value, self.axis - ndim, -1 - ndim)
        flat = trees.flatten_batch(value, ndim, (*self._others, length))
        shape = math.prod(self._others), max(length, 1), *flat.shape[1:]
        return flat.reshape(shape) if length else jnp.full(shape, jnp.nan, flat.dtype)

    def shared(self) -> Params:
        """Each dataset's given values, where its rows share them."""
        fixed, groups = self.family.fixed, self.data.num_groups
        shared = {
            name: jnp.repeat(
                self._lay(fixed[name], ndim, 1)[:, 0], 1 if groups is None else groups, 0
            )
            for name, ndim in self._given(by_row=False).items()
        }
        return trees.cast(shared, self.data.dtype)

    def rows(self) -> Rows:
        """The rows of all datasets, as one flat batch."""
        data, fixed, n = self.data, self.family.fixed, self.shape[self.axis]
        weights, groups, size = data.weights, data.num_groups, math.prod(self.batch)
        if weights is not None:
            weights = self._lay(weights.reshape(_weight_shape(weights, self.axis)), 0, n)
        own = {name: self._lay(fixed[name], k, n) for name, k in self._given(by_row=True).items()}
        row = Row(self._lay(data.x, self.family.declaration.outline.ndim, n), weights, own)
        if groups is None or not size:
            return Dense(jax.tree.map(lambda a: a[:size].astype(data.dtype), row))
        return Grouped.of(row, jnp.asarray(data.ids if n else [-1], jnp.int32), groups, data.dtype)

    def align(self, params: Params) -> tuple[Params, Params]:
        """Given values and estimates that broadcast: by dataset or, if need be, by row."""
        data, given = self.data, dict(self.family.fixed)
        ndims = self.family.declaration.ndims(given | params)

        def by_row(value: Array, ndim: int) -> Array:
            if data.num_groups is None:
                return jnp.expand_dims(value, self.axis - ndim)
            rows = jnp.take(value, jnp.where(data.ids < 0, data.num_groups, data.ids), -1 - ndim)
            return jnp.moveaxis(rows, -1 - ndim, self.axis - ndim)

        if self._given(by_row=True):
            params = {name: by_row(value, ndims[name]) for name, value in params.items()}
        else:
            for name, value in self.shared().items():
                if jnp.ndim(given[name]) > ndims[name]:
                    given[name] = value.reshape(self.batch + value.shape[1:])
        return trees.cast(given, float_type(*params.values())), params


def _observation_axis(data: Dataset, rank: int) -> int:
    """Which of the first `rank` axes of x holds the observations, counted from their end."""
    shape = data.x.shape
    if data.axis is None:
        if rank == len(shape) == 2 and shape[1] == 1 < shape[0]:
            raise ValueError(
                f"x has shape {shape}, which is ambiguous: pass axis=0 for one dataset of "
                f"{shape[0]} values, or axis=-1 for {shape[0]} datasets of one"
            )
        return -1
    axis = data.axis + len(shape)
    if not 0 <= axis < rank:
        raise ValueError(f"axis {data.axis} is no observation axis of x, whose shape is {shape}")
    return axis - rank


def _along_rows(family: Family, shape: Shape, axis: int) -> Family:
    """A given vector as long as a dataset lies along the observations, wherever they are."""
    fixed, n = dict(family.fixed), shape[axis]
    for name, batch in family.declaration.batch_shapes(fixed).items():
        if axis != -1 and batch == (n,) and n > 1:
            if shape[-1] == n:
                raise ValueError(
                    f"{name} could lie along either axis of length {n}: give it two axes, with "
                    f"{name}[:, None] or {name}[None, :]"
                )
            fixed[name] = jnp.expand_dims(fixed[name], tuple(range(1, -axis)))
    return family.replace(fixed, family.dim)


def with_size(family: Family, data: Dataset) -> Family:
    """A family of labels, told how many there are: one more than the largest in use."""
    outline = family.declaration.outline
    if outline.ndim or not outline.discrete or family.size():
        return family
    if is_traced(data.x):
        raise ValueError(
            f"under jit, vmap or grad, give the number of labels: {family.name}.given(dim=...)"
        )
    if is_traced(data.weights):
        data = dataclasses.replace(data, weights=None)
    if is_traced(data.ids):
        data = dataclasses.replace(data, ids=None, num_groups=None)
    with jax.core.eval_context():
        size = int(_largest_label(family.replace({}, None), data)) + 1
    if size > _MAX_CATEGORIES:
        raise ValueError(
            f"the label {size - 1} implies over {_MAX_CATEGORIES:,} categories: "
            f"recode the labels as 0, 1, 2, …, or use {family.name}.given(dim=...)"
        )
    return family.given(dim=max(size, 2))


@jax.jit
def _largest_label(family: Family, data: Dataset) -> Array:
    def label(row: Row, _: None) -> Array:
        used = sets.counts.contains(row.x) & (row.weight is None or row.weight > 0)
        return jnp.where(used, row.x, 0)

    return Frame.of(family, data).rows().largest(label, None).max(initial=0)


def _weight_shape(weights: Any, axis: int) -> Shape:
    """A vector of weights lies along the observation axis, wherever that is."""
    return weights.shape + (1,) * (-1 - axis) * (weights.ndim == 1)
