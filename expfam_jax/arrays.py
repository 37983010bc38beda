"""Turning what users hold into arrays of numbers, with NaN for whatever is missing."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

_NUMBERS = "biuf"


def as_array(value: Any, name: str) -> Any:
    """A JAX array unchanged, or anything else as a NumPy array at its full precision."""
    if isinstance(value, jax.Array):
        if jnp.issubdtype(value.dtype, jnp.complexfloating):
            raise TypeError(f"{name} must hold real numbers, not {value.dtype}")
        return value
    if type(value) is not np.ndarray:
        value = _from_container(value, name)
        if isinstance(value, jax.Array):
            return value
    if value.dtype.kind in _NUMBERS and value.dtype.isnative and value.dtype.itemsize <= 8:
        return value
    if value.dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or durations: convert them to numbers in some unit")
    if value.dtype.kind == "O":
        return np.array([_number(v, name) for v in value.flat], float).reshape(value.shape)
    if value.dtype.kind in _NUMBERS or jnp.issubdtype(value.dtype, jnp.floating):
        return value.astype(np.float32 if value.dtype.itemsize <= 4 else np.float64)
    raise TypeError(f"{name} must hold real numbers, not {value.dtype}{_HINT}")


_HINT = ". Parse text first, and code categories as 0, 1, 2, …"


def is_missing(value: Any) -> bool:
    """Whether a Python object stands for a missing value."""
    pandas = nw.dependencies.get_pandas()
    marks = (None, np.ma.masked, pandas and pandas.NA)
    return any(value is mark for mark in marks) or bool(value != value)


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


def _from_container(value: Any, name: str) -> Any:
    table = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        columns = [_from_column(c, f"column {c.name!r} of {name}") for c in table.iter_columns()]
        return np.stack(columns, axis=1)
    if isinstance(table, nw.Series):
        return _from_column(table, name)
    if isinstance(value, list | tuple):
        kinds = set(map(type, value))
        if not kinds <= {float, int, bool}:
            parts = [as_array(part, name) for part in value]
            if len({part.shape for part in parts}) > 1:
                raise ValueError(_ragged(name))
            return jnp.stack(parts) if is_traced(parts) else np.stack(parts)
    if np.ma.isMaskedArray(value):
        return np.where(np.ma.getmaskarray(value), np.nan, as_array(np.asarray(value.data), name))
    return np.asarray(value)


def _from_column(column: nw.Series, name: str) -> np.ndarray:
    if (column.dtype.is_numeric() or column.dtype == nw.Boolean) and column.null_count():
        column = column.cast(nw.Float32 if column.dtype == nw.Float32 else nw.Float64)
    return as_array(column.to_numpy(), name)


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that starts where JAX can use its memory without a copy."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def private(array: Any) -> Any:
    """A copy that later changes to the user's array cannot reach, aligned so that JAX shares it."""
    if not isinstance(array, np.ndarray):
        return array
    if array.nbytes < 2**16:
        return array.copy()
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def float_type(*arrays: Any) -> np.dtype:
    """The type to compute in: the widest float among the arrays, and at least float32."""
    floats = [a for a in arrays if jnp.issubdtype(jnp.result_type(a), jnp.floating)]
    dtype = jnp.result_type(float, *floats)
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
