"""Group labels of any kind, as integer ids into their sorted distinct values."""

import operator
from typing import Any

import jax
import narwhals as nw
import numpy as np

from expfam_jax.arrays import aligned, as_numbers, as_table, is_missing


def encode(by: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each row's id, or −1 where a label is missing, and the labels by key."""
    if isinstance(by, jax.core.Tracer):
        raise TypeError("under jit or vmap, by= takes integer ids and needs num_groups=")
    table = as_table(by)
    if isinstance(table, nw.DataFrame):
        return _combine({str(c.name): _encode_column(c) for c in table.iter_columns()})
    if isinstance(table, nw.Series):
        ids, labels = _encode_column(table)
        return ids, {"group" if table.name in (None, "") else str(table.name): labels}
    if isinstance(by, str):
        raise TypeError(f"by= takes the labels themselves, such as by=frame[{by!r}]")
    ids, labels = _encode_array(by)
    return ids, {"group": labels}


def number(by: Any, count: int) -> tuple[Any, dict[str, np.ndarray]]:
    """As `encode`, for labels that are ids already."""
    ids = None if by is None else as_numbers(by, "by")
    if ids is None or ids.dtype.kind not in "iu" or ids.ndim != 1 or operator.index(count) < 0:
        raise TypeError("num_groups= goes with by= as one integer id for each row")
    if not isinstance(ids, jax.core.Tracer) and (largest := np.asarray(ids).max(initial=0)) >= max(
        count, 1
    ):
        raise ValueError(f"by= holds the id {largest}, but num_groups is {count}")
    return ids.astype(np.int32), {"group": np.arange(count)}


def _combine(keys: dict[str, tuple]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """One group for each combination of keys that occurs."""
    ids: Any = 0
    codes: dict[str, np.ndarray] = {}
    for name, (more, labels) in keys.items():
        joint = np.ma.masked_where((ids < 0) | (more < 0), np.int64(ids) * len(labels) + more)
        ids, seen = _encode_array(joint)
        codes = {key: code[seen // len(labels)] for key, code in codes.items()}
        codes[name] = seen % len(labels)
    return ids, {name: keys[name][1][code] for name, code in codes.items()}


def _encode_column(column: nw.Series) -> tuple[np.ndarray, np.ndarray]:
    if column.dtype.is_integer() and not column.null_count():
        return _encode_array(column.to_numpy())
    if column.implementation.is_pandas():
        ids, labels = column.to_native().factorize(sort=True)
        return ids.astype(np.int32), np.asarray(labels)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    distinct = column.drop_nulls().unique().sort()
    ids = column.replace_strict(
        distinct.to_list(), range(len(distinct)), default=-1, return_dtype=nw.Int32
    )
    return ids.to_numpy(), distinct.to_numpy()


def _encode_array(by: Any) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(by)
    if (isinstance(by, list | tuple) and values.dtype.kind in "USf") or values.dtype.kind == "T":
        values = np.asarray(by, object)  # A NaN would turn into text, or round the integers.
    if values.ndim != 1:
        raise ValueError(
            f"by= must hold one label for each row, but has shape {values.shape}. "
            "For several keys, pass a data frame"
        )
    missing = np.ma.getmask(by)
    if values.dtype.kind == "O":
        return _encode_objects(np.where(missing, np.array(None), values).tolist())
    if values.dtype.kind not in "biuUS":
        missing = missing | (values != values)
    if not np.any(missing):
        return _rank(values)
    ids = np.full(len(values), -1, np.int32)
    ids[~missing], labels = _rank(values[~missing])
    return ids, labels


def _rank(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype.kind in "iu" and len(values):
        low, high = values.min(), values.max()
        if int(high) - int(low) < min(4 * len(values), 2**31 - 1) and values.itemsize >= 4:
            # Integers in a narrow range need neither sorting nor hashing.
            ids = np.subtract(values, low, out=aligned(values.shape, np.int32), casting="unsafe")
            seen = np.zeros(int(high) - int(low) + 1, bool)
            seen[ids] = True
            labels = np.flatnonzero(seen).astype(values.dtype) + low
            return ids if seen.all() else (np.cumsum(seen, dtype=np.int32) - 1)[ids], labels
    labels, ids = np.unique(values, return_inverse=True)
    return ids.astype(np.int32), labels


def _encode_objects(values: list) -> tuple[np.ndarray, np.ndarray]:
    ids = dict.fromkeys(values, -1)
    try:
        labels = sorted(label for label in ids if not is_missing(label))
    except TypeError:
        raise TypeError("by= holds labels of kinds that cannot be sorted together") from None
    ids.update(zip(labels, range(len(labels)), strict=True))
    return np.fromiter(map(ids.get, values), np.int32), np.fromiter(labels, object)
