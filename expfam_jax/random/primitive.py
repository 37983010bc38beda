"""What every sampler with parameters shares: its types, its domain and its derivative rule."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import trees

Sampler = TypeVar("Sampler", bound=Callable[..., Array])


def primitive(sampler: Sampler) -> Sampler:
    """Compile a sampler, and give it its parameters in one float type of at least 32 bits."""

    @jax.jit
    def compiled(*args: Any, **kwargs: Any) -> Array:
        given = (leaf for leaf in jax.tree.leaves((args, kwargs)) if _is_float(leaf))
        dtype = jnp.result_type(float, *given)
        bound = inspect.signature(sampler).bind(*args, **kwargs)
        key, *params = bound.args
        return sampler(key, *(jnp.asarray(value, working(dtype)) for value in params)).astype(dtype)

    return cast(Sampler, functools.wraps(sampler)(compiled))


def _is_float(value: Array) -> bool:
    return jnp.issubdtype(value.dtype, jnp.floating)


def working(dtype: Any) -> Any:
    return jnp.dtype(jnp.float64 if dtype == jnp.float64 else jnp.float32)


def within(value: Array, low: float) -> Array:
    """Whether a value is finite and at least `low`."""
    return (value >= low) & (value <= jnp.finfo(value.dtype).max)


def positive(value: Array) -> Array:
    return within(value, float(jnp.finfo(value.dtype).tiny))


def implicit(slopes: Callable[..., tuple[Array, ...]], draw: Array, *params: Array) -> Array:
    """The draw, with the derivatives `slopes(draw, *params)` in place of its own.

    The slopes are those that hold the draw's cdf fixed (Figurnov et al., 2018). They can be
    differentiated in turn.
    """
    return _implicit(slopes, jax.lax.stop_gradient(draw), params)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _implicit(slopes: Callable, draw: Array, params: tuple[Array, ...]) -> Array:
    return draw


@_implicit.defjvp
def _implicit_jvp(slopes: Callable, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    draw = _implicit(slopes, *primals)
    return draw, trees.add(*jax.tree.map(jnp.multiply, slopes(draw, *primals[1]), tangents[1]))
