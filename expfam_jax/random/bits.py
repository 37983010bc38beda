"""Keys, and the random bits of each draw: Threefry-2x32 with 20 rounds (Salmon et al., 2011).

This is JAX's default generator. On a CPU JAX runs it as a loop that fuses with nothing, and is five
times slower under vmap than outside it. Written out, it joins the arithmetic that consumes it.
"""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax.trees import Shape

_LAST = np.uint32(2**32 - 1)


@jax.jit
def threefry(k0: Array, k1: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Encrypt the counter (x, y) under the key (k0, k1)."""
    schedule = (k0, k1, k0 ^ k1 ^ np.uint32(0x1BD11BDA))
    x, y = jnp.broadcast_arrays(x + k0, y + k1)
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = lax.add(x, y)
            high = lax.shift_left(y, np.uint32(turn))
            low = lax.shift_right_logical(y, np.uint32(32 - turn))
            y = lax.bitwise_xor(lax.bitwise_or(high, low), x)
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + np.uint32(group)
    return x, y


class Tail(NamedTuple):
    """A uniform variate as its distance from the nearer of 0 and 1, so both ends are resolved."""

    distance: Array
    upper: Array

    @classmethod
    def of(cls, dtype: Any, high: Array, low: Array | None = None) -> Self:
        def number(word: Array) -> Array:
            return (word & np.uint32(2**31 - 1)).astype(jnp.int32).astype(dtype)

        fraction = 0.5 if low is None else (number(low) + 0.5) * 2.0**-31
        return cls((number(high) + fraction) * 2.0**-32, high >= np.uint32(2**31))


class Stream(NamedTuple):
    """An independent sequence of bits for each entry of an array, and a position in it."""

    k0: Array
    k1: Array
    entry: Array
    position: Any

    @classmethod
    def of(cls, key: Array, shape: Shape) -> Self:
        return cls(*_words(key), _numbers(shape), np.uint32(0))

    def skip(self, hashes: Any) -> Self:
        """The stream this many hashes of 64 bits further on."""
        return self._replace(position=self.position + jnp.asarray(hashes).astype(jnp.uint32))

    def tail(self, dtype: Any) -> Tail:
        """The uniform variate that the next hash makes."""
        return Tail.of(dtype, *threefry(*self))

    def pair(self, dtype: Any) -> tuple[Tail, Tail]:
        """Two uniform variates: from one hash in float32, and from two in float64."""
        if dtype == jnp.float64:
            return self.tail(dtype), self.skip(1).tail(dtype)
        first, second = threefry(*self)
        return Tail.of(dtype, first), Tail.of(dtype, second)


def _words(key: Array) -> tuple[Array, Array]:
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape:
        raise ValueError(f"expected one key, got an array of shape {key.shape}: use jax.vmap")
    # Reading a key's data does not count as using it. This does, for `jax.debug_key_reuse`.
    jax.random.bits(key, (0,))
    words = [*jax.random.key_data(key).ravel(), jnp.asarray(_LAST)]
    k0, k1 = words[:2]
    for start in range(2, len(words) - 1, 2):
        k0, k1 = threefry(k0, k1, *words[start : start + 2])
    return k0, k1


def _numbers(shape: Shape) -> Array:
    if math.prod(shape) > _LAST:
        raise ValueError(f"one key gives fewer than 2³² draws, but the shape is {shape}")
    return lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def as_shape(shape: int | Sequence[int]) -> Shape:
    return tuple(map(operator.index, np.atleast_1d(shape)))


def keys(key: Array, shape: int | Sequence[int]) -> Array:
    """An array of independent Threefry keys, from one key of any kind.

    >>> first, second = keys(jax.random.key(0), 2)
    >>> keys(first, (3, 4)).shape
    (3, 4)
    """
    return _keys(key, as_shape(shape))


@partial(jax.jit, static_argnums=1)
def _keys(key: Array, shape: Shape) -> Array:
    # Threefry gives independent streams for consecutive keys, so only the first needs a hash.
    k0, k1 = lax.optimization_barrier(threefry(*_words(key), _LAST, _LAST))
    data = jnp.stack(jnp.broadcast_arrays(k0, k1 + _numbers(shape)), -1)
    return jax.random.wrap_key_data(data, impl="threefry2x32")
