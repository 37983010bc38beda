"""Fitting float64 host data in float64, without changing any JAX setting for the user."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from expfam_jax.arrays import is_traced
from expfam_jax.data.dataset import Dataset
from expfam_jax.trees import Tree

_NARROW = (np.float32, np.float16)


@functools.cache
def _has_float64() -> bool:
    return jax.default_backend() in ("cpu", "gpu")


def at_full_precision(
    function: Callable[..., Tree], data: Dataset, *arguments: Tree, **static: Any
) -> Tree:
    """Call `function(*arguments, dtype=...)`, in float64 if the data call for it and it can be.

    `dtype` is the type in which the caller expects results.
    """
    x64 = jax.enable_x64.value
    dtype = np.float64 if x64 and data.x.dtype not in _NARROW else np.float32
    if x64 or not data.wants_float64 or is_traced(arguments) or not _has_float64():
        return function(*arguments, dtype=dtype, **static)
    # x64 cannot be switched inside a trace. These arguments are constants, so step out of any.
    with jax.core.eval_context(), jax.enable_x64(True):
        return function(*arguments, dtype=dtype, **static)


def narrowed(tree: Tree, dtype: Any) -> Tree:
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, tree)
