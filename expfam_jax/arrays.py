"""Turning what users hold into arrays of numbers, with NaN for whatever is missing."""

import math
from collections.abc import Iterable, Sequence
from numbers import Number, Real
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

_NUMBERS = "biuf"


def as_array(value: Any, name: str, *, own: bool = False) -> Any:
    """A JAX array unchanged, or anything else as a NumPy array that JAX will not truncate.

    With `own` it is a copy, which later changes to the user's array cannot reach.
    """
    array = as_numbers(value, name)
    if isinstance(array, jax.Array):
        return array
    wraps = array.dtype.kind in "iu" and array.dtype.char in "IlLqQ" and not jax.enable_x64.value
    return _copy(array, np.float64 if wraps else array.dtype) if own or wraps else array


def _copy(array: np.ndarray, dtype: Any) -> np.ndarray:
    if array.nbytes < 2**16:
        return array.astype(dtype)
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy


def as_numbers(value: Any, name: str) -> Any:
    """A JAX array unchanged, or anything else as a NumPy array at its full precision."""
    if type(value) is not np.ndarray and not isinstance(value, jax.Array):
        value = _from_container(value, name)
    if value.dtype.kind in _NUMBERS and value.dtype.isnative and value.dtype.itemsize <= 8:
        return value
    if value.dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or durations: convert them to numbers in some unit")
    if value.dtype.kind == "O" and value.size and np.ndim(value.flat[0]):
        return as_numbers(value.tolist(), name)
    if value.dtype.kind == "O":
        if _plain_numbers(value.flat):
            return value.astype(float)
        return np.array([_number(v, name) for v in value.flat], float).reshape(value.shape)
    if value.dtype.kind in _NUMBERS or jnp.issubdtype(value.dtype, jnp.floating):
        return value.astype(np.float32 if value.dtype.itemsize <= 4 else np.float64)
    raise TypeError(f"{name} must hold real numbers, not {value.dtype}{_HINT}")


_HINT = ". Parse text first, and code categories as 0, 1, 2, …"


def _plain_numbers(values: Iterable) -> bool:
    """Whether NumPy can be left to convert them: it reads None as NaN, but would parse text."""
    return all(issubclass(kind, Real | None) for kind in set(map(type, values)))


def _is_mark(value: Any) -> bool:
    pandas = nw.dependencies.get_pandas()
    return any(value is mark for mark in (None, np.ma.masked, pandas and pandas.NA))


def is_missing(value: Any) -> bool:
    """Whether a Python object stands for a missing value."""
    return _is_mark(value) or bool(value != value)


def _number(value: Any, name: str) -> float:
    if np.ndim(value):
        raise ValueError(_ragged(name))
    if is_missing(value):
        return np.nan
    if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must hold real numbers, not {value!r}{_HINT}")
    return float(value)


def _ragged(name: str) -> str:
    return (
        f"{name} is not a rectangular array. For datasets of different lengths, join them into "
        "one column and label the rows with by=, or pad them with NaN"
    )


def as_table(value: Any) -> nw.DataFrame | nw.Series | None:
    """The value as a data frame or a column, if it is one."""
    table = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    return table if isinstance(table, nw.DataFrame | nw.Series) else None


def _from_container(value: Any, name: str) -> Any:
    table = as_table(value)
    if isinstance(table, nw.DataFrame):
        columns = [_from_column(c, f"column {c.name!r} of {name}") for c in table.iter_columns()]
        return np.stack(columns, axis=1)
    if isinstance(table, nw.Series):
        return _from_column(table, name)
    if isinstance(value, list | tuple) and not _plain_numbers(value):
        parts = [as_numbers(part, name) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise ValueError(_ragged(name))
        return jnp.stack(parts) if is_traced(parts) else np.stack(parts)
    if np.ma.isMaskedArray(value):
        return np.where(np.ma.getmaskarray(value), np.nan, as_numbers(np.asarray(value.data), name))
    if not (hasattr(value, "__array__") or isinstance(value, Number | Sequence) or _is_mark(value)):
        raise TypeError(
            f"{name} must be an array, list or column of real numbers, not {type(value).__name__}"
        )
    return np.asarray(value)


def _from_column(column: nw.Series, name: str) -> np.ndarray:
    if (column.dtype.is_numeric() or column.dtype == nw.Boolean) and column.null_count():
        column = column.cast(nw.Float32 if column.dtype == nw.Float32 else nw.Float64)
    return as_numbers(column.to_numpy(), name)


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that starts where JAX can use its memory without a copy."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def float_type(*arrays: Any) -> np.dtype:
    """The type to compute in: the widest float among the arrays, and at least float32."""
    floats = [a for a in arrays if jnp.issubdtype(jnp.result_type(a), jnp.floating)]
    dtype = jnp.result_type(float, *floats)
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
