"""Observations as users hold them, made one array."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from expfam_jax.arrays import as_array, as_table, float_type
from expfam_jax.sets import Product, Set


def observations(support: Set, x: Any, name: str = "x", own: bool = False) -> Any:
    """x as an array. Where an observation has parts, x may be a tuple, dict or frame of them."""
    if not isinstance(support, Product):
        return as_array(x, name, own=own)
    sets, table = support.keyed, as_table(x)
    if isinstance(table, nw.DataFrame) and isinstance(support.parts, Mapping):
        x = {column: table[column] for column in table.columns if column in sets}
    if not isinstance(x, tuple | Mapping):
        return as_array(x, name, own=own)
    parts = dict(x) if isinstance(x, Mapping) else dict(zip(sets, x, strict=False))
    if parts.keys() != sets.keys() or len(x) != len(sets):
        found = list(x) if isinstance(x, Mapping) else len(x)
        raise ValueError(f"{name} needs the {len(sets)} parts {list(sets)}, but has {found}")
    arrays = {key: observations(sets[key], part, f"{name}[{key!r}]") for key, part in parts.items()}
    # Counts take the precision of the measurements beside them, unless all are on the host.
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        dtype = float_type(*arrays.values())
        arrays = {key: array.astype(dtype) for key, array in arrays.items()}
    return support.join(arrays)
