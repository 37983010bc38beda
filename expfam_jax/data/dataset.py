"""The host edge: from what the user passed to arrays and their labels."""

import dataclasses
import operator
from dataclasses import dataclass, field
from typing import Any

import jax
import narwhals as nw
import numpy as np

from expfam_jax.arrays import as_array, as_table, float_type, is_traced
from expfam_jax.core.family import Family
from expfam_jax.core.observations import observations
from expfam_jax.data import groups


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
    """Arrays in the shapes that the user gave them. `axis` counts from the end of x's shape.

    `wide` says that x came with more digits than float32 has, whatever JAX has made of it since.
    """

    x: Any
    weights: Any
    ids: Any
    axis: int | None = field(metadata={"static": True})
    num_groups: int | None = field(metadata={"static": True})
    wide: bool = field(metadata={"static": True})

    @property
    def wants_float64(self) -> bool:
        """Groups are summed one row after another, which float32 does badly."""
        return self.wide or self.ids is not None

    @property
    def dtype(self) -> np.dtype:
        """The type to compute in."""
        return float_type() if self.wants_float64 else float_type(self.x)


def read(
    family: Family, x: Any, weights: Any, by: Any, num_groups: int | None, axis: int | None
) -> tuple[Dataset, Labels]:
    """Take a private copy of the data, and check what can be checked only on the host."""
    labels, ids = NO_LABELS, None
    if not isinstance(x, np.ndarray | jax.Array) or by is not None or weights is not None:
        axis, labels = _table_rules(family, axis, x, weights, by)
    x = observations(family.declaration.outline, x, own=True)
    if weights is not None:
        weights = as_array(weights, "weights", own=True)
        if not is_traced(weights) and ((host := np.asarray(weights)) < 0).any():
            raise ValueError(f"weights must not be negative, but the least is {np.nanmin(host)}")
    if by is not None or num_groups is not None:
        ids, keys = groups.encode(by) if num_groups is None else groups.number(by, num_groups)
        labels, num_groups = (
            dataclasses.replace(labels, groups=keys),
            len(next(iter(keys.values()))),
        )
    if axis is not None:
        axis = operator.index(axis) - x.ndim * (0 <= axis < x.ndim)
    wide = x.dtype.itemsize > (4 if x.dtype.kind == "f" else 2)
    return Dataset(x, weights, ids, axis, num_groups, wide), labels


def _table_rules(family: Family, axis: int | None, *inputs: Any) -> tuple[int | None, Labels]:
    """A frame's rows are observations, and its columns are datasets or the entries of a vector."""
    x, weights, by = map(as_table, inputs)
    found = [table for table in (x, weights, by) if table is not None]
    indexes = [i for t in (*found, *family.tables) if (i := nw.maybe_get_index(t)) is not None]
    if not all(index.equals(indexes[0]) for index in indexes[1:] if len(index) == len(indexes[0])):
        raise ValueError("the columns passed have different indexes: align them, or pass arrays")
    backend = found[0].implementation if found else NO_LABELS.backend
    if not isinstance(x, nw.DataFrame):
        return axis, Labels(backend=backend) if found else NO_LABELS
    if axis not in (None, 0):
        raise ValueError("a data frame's rows are always the observations: leave axis out")
    for other in (weights, *family.tables):
        names = other.columns if isinstance(other, nw.DataFrame) else x.columns
        if names != x.columns and set(names) == set(x.columns):
            raise ValueError(
                f"x has the columns {x.columns}, but another frame has them as {names}"
            )
    scalar = not family.declaration.outline.ndim
    return 0, Labels(columns=tuple(x.columns) * scalar, backend=backend)
