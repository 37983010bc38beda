"""The host edge: from what the user passed to rows of numbers. All shape rules are here."""

import dataclasses
import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import aligned, as_array, float_type, is_traced
from expfam_jax.core.family import Family
from expfam_jax.data import groups
from expfam_jax.data.dense import Dense
from expfam_jax.data.grouped import Grouped
from expfam_jax.data.rows import Row, Rows
from expfam_jax.trees import Params, Shape

MAX_CATEGORIES = 1_000_000


@dataclass(frozen=True, eq=False)
class Labels:
    """The names that came with the data, for showing results."""

    groups: dict[str, np.ndarray] = field(default_factory=dict)
    columns: tuple[Any, ...] = ()
    backend: Any = "pandas"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Labels)
            and self._outline() == other._outline()
            and all(map(np.array_equal, self.groups.values(), other.groups.values()))
        )

    def __hash__(self) -> int:
        return hash(self._outline())

    def _outline(self) -> tuple:
        return tuple(self.groups), self.columns, self.backend


NO_LABELS = Labels()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dataset:
    """Arrays in the shapes that the user gave them."""

    x: Any
    weights: Any
    ids: Any
    axis: int | None = field(metadata={"static": True})
    num_groups: int | None = field(metadata={"static": True})


def read(
    family: Family, x: Any, weights: Any, by: Any, num_groups: int | None, axis: int | None
) -> tuple[Dataset, Labels]:
    """Take a private copy of the data, and check what can be checked only on the host."""
    labels, ids = NO_LABELS, None
    if not isinstance(x, np.ndarray | jax.Array) or by is not None:
        axis, labels = _frame_rules(family, axis, x, weights, by)
    if weights is not None:
        weights = _keep(as_array(weights, "weights"))
        if not is_traced(weights) and ((host := np.asarray(weights)) < 0).any():
            raise ValueError(f"weights must not be negative, but the least is {np.nanmin(host)}")
    if num_groups is not None:
        ids = _ids(by, num_groups := operator.index(num_groups))
        labels = dataclasses.replace(labels, groups={"group": np.arange(num_groups)})
    elif by is not None:
        ids, keys = groups.encode(by)
        labels, num_groups = (
            dataclasses.replace(labels, groups=keys),
            len(next(iter(keys.values()))),
        )
    axis = None if axis is None else operator.index(axis)
    return Dataset(_keep(as_array(x, "x")), weights, ids, axis, num_groups), labels


def _keep(array: Any) -> Any:
    """A copy that later changes to the user's array cannot reach, aligned so that JAX shares it."""
    if not isinstance(array, np.ndarray):
        return array
    if array.nbytes < 2**16:
        return array.copy()
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def _frame_rules(family: Family, axis: int | None, *inputs: Any) -> tuple[int | None, Labels]:
    """A frame's rows are observations, and its columns are datasets or the entries of a vector."""
    tables = [
        nw.from_native(v, eager_only=True, allow_series=True, pass_through=True) for v in inputs
    ]
    found = [t for t in tables if isinstance(t, nw.DataFrame | nw.Series)]
    indexes = [index for t in found if (index := nw.maybe_get_index(t)) is not None]
    if not all(index.equals(indexes[0]) for index in indexes[1:] if len(index) == len(indexes[0])):
        raise ValueError("x, weights and by have different indexes: align them, or pass arrays")
    backend = found[0].implementation if found else NO_LABELS.backend
    if not isinstance(tables[0], nw.DataFrame):
        return axis, Labels(backend=backend) if found else NO_LABELS
    if axis not in (None, 0):
        raise ValueError("a data frame's rows are always the observations: leave axis out")
    scalar = not family.declaration.outline.ndim
    return 0, Labels(columns=tuple(tables[0].columns) * scalar, backend=backend)


def _ids(by: Any, num_groups: int) -> Any:
    ids = None if by is None else as_array(by, "by")
    if ids is None or ids.dtype.kind not in "iu" or ids.ndim != 1 or num_groups < 0:
        raise TypeError("num_groups= goes with by= as one integer id for each row")
    if not is_traced(ids) and (largest := np.max(ids, initial=0)) >= max(num_groups, 1):
        raise ValueError(f"by= holds the id {largest}, but num_groups is {num_groups}")
    return _keep(ids)


def with_size(family: Family, data: Dataset) -> Family:
    """A family of labels, told how many there are: one more than the largest."""
    declaration = family.declaration
    if declaration.outline.ndim or not declaration.outline.discrete or family._dim({}):
        return family
    if is_traced(data.x):
        raise ValueError(
            f"under jit or vmap, give the number of labels: {family.name}.given(dim=...)"
        )
    x = np.asarray(data.x, float)
    size = int(x.max(where=(x == np.floor(x)) & (x < np.inf), initial=0)) + 1
    if size > MAX_CATEGORIES:
        raise ValueError(
            f"the label {size - 1} implies over {MAX_CATEGORIES:,} categories: "
            f"recode the labels as 0, 1, 2, …, or use {family.name}.given(dim=...)"
        )
    return family.given(dim=max(size, 2))


class Frame(NamedTuple):
    """The axes that x, the weights and the given values share, once they are broadcast."""

    shape: Shape
    axis: int  # the observation axis, counted from the end
    dim: int | None

    def varies(self, value: Any, ndim: int) -> bool:
        """Whether a value of `ndim` axes differs from row to row."""
        shape = np.shape(value)[: -ndim or None]
        return len(shape) >= -self.axis and shape[self.axis] != 1

    @property
    def batch(self) -> Shape:
        return tuple(np.delete(self.shape, self.axis).tolist())


def frame(family: Family, data: Dataset) -> Frame:
    """Check all shapes, and find the observation axis."""
    outline, shape = family.declaration.outline, data.x.shape
    cut = len(shape) - outline.ndim
    wanted = f"(*batch, n{', d' * outline.ndim})"
    if cut < 1:
        raise ValueError(f"x has shape {shape}, but {family.name} needs {wanted}")
    dim = family._dim({}, shape[-1] if outline.ndim and not any(outline.shape(0)) else None)
    if shape[cut:] != outline.shape(dim or 0) or 0 in shape[cut:]:
        raise ValueError(f"x has shape {shape}, but must end in {outline.shape(dim or 1)}")
    if data.axis is None and not outline.ndim and cut == 2 and shape[1] == 1 < shape[0]:
        raise ValueError(
            f"x has shape {shape}, which is ambiguous: pass axis=0 for one dataset of {shape[0]} "
            f"values, or axis=-1 for {shape[0]} datasets of one"
        )
    axis = cut - 1 if data.axis is None else data.axis + len(shape) * (data.axis < 0)
    if not 0 <= axis < cut:
        raise ValueError(f"axis={data.axis} is no observation axis of x, whose shape is {shape}")
    if data.ids is not None and len(data.ids) != shape[axis]:
        raise ValueError(f"by= has {len(data.ids)} labels, but x has {shape[axis]} observations")
    shapes = {"x": shape[:cut]} | family._batch_shapes({})
    if data.weights is not None:
        shapes["weights"] = _weight_shape(data.weights, cut, axis)
    for name, other in shapes.items():
        if cut == 1 and other == (shape[0], 1) and shape[0] > 1:
            raise ValueError(
                f"{name} of shape {other} is ambiguous: flatten it for one value per observation, "
                f"or pass x[None] for {shape[0]} datasets"
            )
    common = trees.broadcast_shapes(shapes)
    if common[axis - cut] != shape[axis]:
        raise ValueError(f"x has {shape[axis]} observations, but the shapes {shapes} imply more")
    return Frame(common, axis - cut, dim)


def _weight_shape(weights: Any, cut: int, axis: int) -> Shape:
    """A vector of weights lies along the observation axis, wherever that is."""
    return weights.shape + (1,) * (cut - 1 - axis) * (weights.ndim == 1)


def arrange(family: Family, data: Dataset) -> tuple[Rows, Params, Shape]:
    """The rows of all datasets, each dataset's given values, and the shape of the batch."""
    axes, dtype = frame(family, data), float_type(data.x)
    batch, n = axes.batch, axes.shape[axes.axis]

    def last(value: Any, ndim: int, length: int) -> Array:
        """Shape (dataset, length, *event)."""
        value = jnp.asarray(value, dtype)
        value = value[(None,) * (len(axes.shape) + ndim - value.ndim)]
        value = jnp.moveaxis(value, axes.axis - ndim, -1 - ndim)
        flat = trees.flatten_batch(value, ndim, (*batch, length))
        rows = flat.reshape(math.prod(batch), length, *flat.shape[1:])
        return rows if length else jnp.full((len(rows), 1, *flat.shape[1:]), jnp.nan, dtype)

    own, shared = {}, {}
    for name, ndim in family._ndims(family.fixed).items():
        if axes.varies(family.fixed[name], ndim):
            own[name] = last(family.fixed[name], ndim, n)
        else:
            shared[name] = last(family.fixed[name], ndim, 1)[:, 0]
    weights = data.weights
    if weights is not None:
        weights = last(weights.reshape(_weight_shape(weights, 0, axes.axis)), 0, n)
    row = Row(last(data.x, family.declaration.outline.ndim, n), weights, own)
    if data.num_groups is None:
        return Dense(row), shared, batch

    each, size = data.num_groups, math.prod(batch) * data.num_groups
    if not size:
        row, shared = jax.tree.map(lambda a: a[:0], (row, shared))
        return Dense(row), shared, (*batch, each)
    ids = jnp.asarray(data.ids if n else [-1]).astype(jnp.int32)
    if len(row.x) == 1:
        ids = ids[None]
    else:
        offsets = each * jnp.arange(len(row.x), dtype=jnp.int32)[:, None]
        ids = jnp.where((ids >= 0) & (ids < each), ids + offsets, -1)
    row, ids = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), (row, ids))
    shared = jax.tree.map(lambda a: jnp.repeat(a, each, axis=0), shared)
    return Grouped.of(row, ids, size), shared, (*batch, each)


def align(family: Family, data: Dataset, params: Params) -> tuple[Params, Params]:
    """Given values and estimates in shapes that broadcast: by dataset or, if need be, by row."""
    axes, ndims = frame(family, data), family._ndims(family.fixed | params)
    dtype = float_type(*params.values())
    given = trees.cast(family.fixed, dtype)
    if not any(axes.varies(value, ndims[name]) for name, value in given.items()):
        _, shared, batch = arrange(family, data)
        return {
            name: value
            if value.ndim == ndims[name]
            else shared[name].astype(dtype).reshape(batch + value.shape[value.ndim - ndims[name] :])
            for name, value in given.items()
        }, params

    def by_row(value: Array, ndim: int) -> Array:
        if data.ids is None:
            return jnp.expand_dims(value, axes.axis - ndim)
        ids = jnp.where(data.ids < 0, data.num_groups, data.ids)
        return jnp.moveaxis(jnp.take(value, ids, -1 - ndim), -1 - ndim, axes.axis - ndim)

    return given, {name: by_row(value, ndims[name]) for name, value in params.items()}
