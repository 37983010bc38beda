"""Draws without parameters, each a closed function of uniform variates."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax.random.arithmetic import log, sine
from expfam_jax.random.bits import Stream, Tail, as_shape
from expfam_jax.random.primitive import working
from expfam_jax.trees import Shape


def signed(tail: Tail, magnitude: Array) -> Array:
    return jnp.where(tail.upper, magnitude, -magnitude)


def to_uniform(tail: Tail) -> Array:
    return jnp.where(tail.upper, 1 - tail.distance, tail.distance)


def to_exponential(tail: Tail) -> Array:
    return -log(to_uniform(tail), jnp.where(tail.upper, -tail.distance, tail.distance - 1))


def to_normal(radius: Tail, angle: Tail) -> Array:
    """The transform of Box and Muller."""
    return jnp.sqrt(2 * to_exponential(radius)) * signed(angle, sine(math.pi * angle.distance))


def uniform(key: Array, shape: int | Sequence[int] = (), dtype: Any = float) -> Array:
    """Uniform draws strictly between 0 and 1, resolved down to 2⁻⁶⁴ in either precision.

    >>> print(f"{uniform(jax.random.key(0), 10_000).mean():.1f}")
    0.5
    """
    return _draw(_uniform, key, as_shape(shape), jnp.result_type(dtype))


def logistic(key: Array, shape: int | Sequence[int] = (), dtype: Any = float) -> Array:
    """Logits of uniform draws. Both tails reach 44 in either precision.

    >>> print(f"{logistic(jax.random.key(0), 10_000).std():.1f}")
    1.8
    """
    return _draw(_logistic, key, as_shape(shape), jnp.result_type(dtype))


def normal(key: Array, shape: int | Sequence[int] = (), dtype: Any = float) -> Array:
    """Standard normal draws, never exactly 0. They reach 6.7 in float32 and 9.4 in float64.

    >>> print(f"{normal(jax.random.key(0), 10_000).std():.1f}")
    1.0
    """
    return _draw(_normal, key, as_shape(shape), jnp.result_type(dtype))


def exponential(key: Array, shape: int | Sequence[int] = (), dtype: Any = float) -> Array:
    """Exponential draws of mean 1. They run from 2⁻⁶⁴ to 44 in either precision.

    >>> print(f"{exponential(jax.random.key(0), 10_000).mean():.1f}")
    1.0
    """
    return _draw(_exponential, key, as_shape(shape), jnp.result_type(dtype))


@partial(jax.jit, static_argnums=(0, 2, 3))
def _draw(transform: Callable[[Stream, Any], Array], key: Array, shape: Shape, dtype: Any) -> Array:
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"dtype must be a floating-point type, got {dtype}")
    return transform(Stream.of(key, shape), dtype).astype(dtype)


def _uniform(stream: Stream, dtype: Any) -> Array:
    limits = jnp.finfo(dtype)
    return jnp.clip(
        to_uniform(stream.tail(working(dtype))), float(limits.tiny), 1 - float(limits.epsneg)
    )


def _logistic(stream: Stream, dtype: Any) -> Array:
    tail = stream.tail(working(dtype))
    return signed(tail, log((1 - tail.distance) / tail.distance))


def _normal(stream: Stream, dtype: Any) -> Array:
    return to_normal(*stream.pair(working(dtype)))


def _exponential(stream: Stream, dtype: Any) -> Array:
    return to_exponential(stream.tail(working(dtype)))
