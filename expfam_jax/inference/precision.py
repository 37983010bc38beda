"""Fitting float64 host data in float64, without changing any JAX setting for the user."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from expfam_jax.arrays import is_traced
from expfam_jax.trees import Tree


@functools.cache
def _has_float64() -> bool:
    return jax.default_backend() in ("cpu", "gpu")


def at_full_precision(
    function: Callable[..., Tree], x: Any, *arguments: Tree, **static: Any
) -> Tree:
    """Call `function(*arguments, narrow=...)`, in float64 if the data x call for it.

    `narrow` says that the caller has x64 off, and so expects results in float32.
    """
    wide = x.dtype == np.float64 or (isinstance(x, np.ndarray) and x.dtype.kind != "f")
    if not wide or jax.enable_x64.value or is_traced(arguments) or not _has_float64():
        return function(*arguments, narrow=False, **static)
    # x64 cannot be switched inside a trace. These arguments are constants, so step out of any.
    with jax.core.eval_context(), jax.enable_x64(True):
        return function(*arguments, narrow=True, **static)


def narrowed(tree: Tree, narrow: bool) -> Tree:
    return jax.tree.map(
        lambda a: a.astype(jnp.float32) if narrow and a.dtype.kind == "f" else a, tree
    )
