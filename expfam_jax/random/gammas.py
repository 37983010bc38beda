"""Gamma draws, and the beta and Dirichlet draws made of them.

A draw x of shape a is held as log(x / a). That stays finite where x underflows, and resolves the
spread at large a, where log x does not.
"""

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax.random.arithmetic import largest, log, log1p, log1pmx, total
from expfam_jax.random.bits import Stream
from expfam_jax.random.gamma_slope import gamma_slope
from expfam_jax.random.primitive import implicit, positive, primitive
from expfam_jax.random.rejection import reject, verdict
from expfam_jax.random.standard import to_exponential, to_normal
from expfam_jax.special import divide


def _propose(stream: Stream, a: Array) -> Array:
    """Marsaglia and Tsang (2000): d (1 + y)³ for a normal y, at shape a + 1 if a < 1."""
    small = a < 1
    shift = jnp.where(small, 2 / 3, -1 / 3).astype(a.dtype)
    d = a + shift
    y = to_normal(*stream.pair(a.dtype)) * lax.rsqrt(d) / 3
    bend = log1pmx(y)
    spare = to_exponential(stream.skip(2).tail(a.dtype)) + d * (3 * bend + y * y * (1.5 - y))
    # What is left of an exponential that passed the test is a new one, and takes a + 1 back to a.
    draw = 3 * (y + bend) + log1p(shift / a) - jnp.where(small, spare / a, 0)
    return verdict(draw, (y <= -1) | (spare < 0), positive(a))


def _log_relative(key: Array, a: Array) -> Array:
    return implicit(gamma_slope, reject(_propose, Stream.of(key, a.shape), a), a)


def _inside(x: Array) -> Array:
    return jnp.maximum(x, jnp.finfo(x.dtype).tiny)


@primitive
def log_gamma(key: Array, a: Array) -> Array:
    """Logarithms of gamma draws of shape a and rate 1, finite even where the draws underflow.

    >>> import jax
    >>> print(-1e12 < log_gamma(jax.random.key(0), 1e-8) < -1e3)
    True
    """
    return _log_relative(key, a) + log(a)


@primitive
def gamma(key: Array, a: Array) -> Array:
    """Gamma draws of shape a and rate 1. One that underflows is the least normal float, not 0.

    >>> import jax
    >>> slope = jax.grad(lambda a: gamma(jax.random.key(0), jnp.full(10_000, a)).mean())
    >>> print(f"{slope(3.0):.1f}")
    1.0
    """
    return _inside(a * jnp.exp(_log_relative(key, a)))


@primitive
def beta(key: Array, a: Array, b: Array) -> Array:
    """Beta draws, rounded so as to lie strictly between 0 and 1.

    >>> import jax
    >>> print(f"{beta(jax.random.key(0), 1e6, 3e6):.2f}")
    0.25
    """
    first, second = _log_relative(key, jnp.stack(jnp.broadcast_arrays(a, b)))
    top = lax.stop_gradient(jnp.maximum(first, second))
    x, y = a * jnp.exp(first - top), b * jnp.exp(second - top)
    # Only the smaller share has a derivative that does not cancel.
    share = divide(jnp.where(x < y, x, y), x + y)
    return jnp.minimum(_inside(jnp.where(x < y, share, 1 - share)), 1 - jnp.finfo(a.dtype).epsneg)


@primitive
def dirichlet(key: Array, concentration: Array) -> Array:
    """Dirichlet draws along the last axis. No part is exactly 0.

    >>> import jax
    >>> print(f"{dirichlet(jax.random.key(0), jnp.full(3, 1e-3)).sum():.5f}")
    1.00000
    """
    logs = _log_relative(key, concentration)
    parts = concentration * jnp.exp(logs - lax.stop_gradient(largest(logs)))
    return _inside(divide(parts, total(parts)))
