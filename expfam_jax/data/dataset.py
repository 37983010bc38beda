"""The host edge: from what the user passed to arrays and their labels."""

import dataclasses
import operator
from dataclasses import dataclass, field
from typing import Any

import jax
import narwhals as nw
import numpy as np

from expfam_jax.arrays import as_array, is_traced, private
from expfam_jax.core.family import Family
from expfam_jax.data import groups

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
        axis, labels = _table_rules(family, axis, x, weights, by)
    if weights is not None:
        weights = private(as_array(weights, "weights"))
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
    return Dataset(private(as_array(x, "x")), weights, ids, axis, num_groups), labels


def _table_rules(family: Family, axis: int | None, *inputs: Any) -> tuple[int | None, Labels]:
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
    return private(ids)


def with_size(family: Family, data: Dataset) -> Family:
    """A family of labels, told how many there are: one more than the largest."""
    declaration = family.declaration
    if declaration.outline.ndim or not declaration.outline.discrete or family.size():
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
