"""Inverse Gaussian draws (Michael, Schucany and Haas, 1976), with implicit derivatives."""

import math

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax.random.bits import Stream
from expfam_jax.random.primitive import implicit, positive, primitive
from expfam_jax.random.standard import to_normal, to_uniform
from expfam_jax.special import divide


def _mills(z: Array) -> tuple[Array, Array]:
    """z Φ(−z) / φ(z) for z ≥ 0, and 1 less that, both with relative accuracy."""
    switch, levels = (6, 18) if z.dtype == jnp.float64 else (3, 12)
    near, far = jnp.where(z < switch, z, 0), jnp.where(z < switch, switch, z)
    ratio = math.sqrt(math.pi / 2) * near * jnp.exp(near * near / 2) * lax.erfc(near / math.sqrt(2))
    tail = jnp.zeros_like(z)
    for k in range(levels, 0, -1):
        tail = k / (far + tail)
    rest = tail / (far + tail)
    return jnp.where(z < switch, ratio, 1 - rest), jnp.where(z < switch, 1 - ratio, rest)


def _slopes(x: Array, mean: Array, shape: Array) -> tuple[Array, Array]:
    y = divide(x, mean)
    ratio, rest = _mills(jnp.sqrt(divide(shape, x)) * (1 + y))
    by_mean, by_shape = divide(2 * y * ratio, 1 + y), divide(1 - y + 2 * y * rest, 1 + y)
    return y * by_mean, divide(x, shape) * by_shape


@primitive
def inverse_gaussian(key: Array, mean: Array, shape: Array) -> Array:
    """Inverse Gaussian draws.

    >>> import jax
    >>> print(inverse_gaussian(jax.random.key(0), jnp.full(10_000, 1e4), 1.0).min() > 0)
    True
    """
    stream = Stream.of(key, jnp.broadcast_shapes(mean.shape, shape.shape))
    t = abs(to_normal(*stream.pair(mean.dtype))) * jnp.sqrt(mean / shape) / 2
    # The two roots are mean · (1 + excess) and mean / (1 + excess), neither of which cancels.
    excess = 2 * t * (t + jnp.sqrt(1 + t * t))
    larger = to_uniform(stream.skip(2).tail(mean.dtype)) * (2 + excess) < 1
    draw = jnp.where(larger, mean + mean * excess, mean / (1 + excess))
    return implicit(
        _slopes, jnp.where(positive(mean) & positive(shape), draw, jnp.nan), mean, shape
    )
