"""Logarithms, sines and short reductions in a form that XLA vectorises on a CPU.

There `jnp.sin`, `jnp.log1p` and the float64 `jnp.log` are library calls, one element at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def polynomial(coefficients: Sequence, x: Array) -> Array:
    """The polynomial with these coefficients, from the constant term up."""
    return functools.reduce(lambda value, term: value * x + term, reversed(coefficients))


@jax.jit
def _logarithms(x: Array, excess: Array) -> tuple[Array, Array]:
    """log x and log x − excess, for finite x > 0. Near 1, x is taken to be 1 + excess."""
    limits, integer = jnp.finfo(x.dtype), np.dtype(f"int{8 * x.dtype.itemsize}")
    bits = lax.bitcast_convert_type(x, integer)
    power = (bits - np.asarray(math.sqrt(0.5), x.dtype).view(integer)) >> limits.nmant
    mantissa = lax.bitcast_convert_type(bits - (power << limits.nmant), x.dtype)
    # With s = f / (2 + f), log(1 + f) = 2 (s + s³/3 + …) and f = 2s + fs.
    f = jnp.where(power == 0, excess, mantissa - 1)
    s = f / (2 + f)
    terms = [2 / (2 * k + 3) for k in range(10 if limits.bits == 64 else 4)]
    bend = s * (s * s * polynomial(terms, s * s) - f)
    value = power.astype(x.dtype) * math.log(2) + (f + bend)
    return value, jnp.where(power == 0, bend, value - excess)


@jax.custom_jvp
def log(x: Array, excess: Array | None = None) -> Array:
    """log x, for finite x > 0. Pass x − 1 as `excess` where it is known better than x."""
    return _logarithms(x, x - 1 if excess is None else excess)[0]


log.defjvp(lambda primals, tangents: (log(*primals), tangents[0] / primals[0]))


def log1p(x: Array) -> Array:
    return log(1 + x, x)


def log1pmx(x: Array) -> Array:
    """log(1 + x) − x, with no derivative. It is very negative if x has rounded to −1 or below."""
    return _logarithms(jnp.maximum(1 + x, 0), x)[1]


def sine(x: Array) -> Array:
    """sin x, for |x| ≤ π/2."""
    count = 11 if x.dtype == jnp.float64 else 6
    return x * polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(count)], x * x)


def total(x: Array) -> Array:
    """The sum over the last axis, which is kept."""
    return _reduce(jnp.add, jnp.sum, x)


def largest(x: Array) -> Array:
    """The maximum over the last axis, which is kept."""
    return _reduce(jnp.maximum, jnp.max, x)


def _reduce(pairwise: Callable, whole: Callable, x: Array) -> Array:
    if not 0 < x.shape[-1] <= 8:
        return whole(x, axis=-1, keepdims=True)
    return functools.reduce(pairwise, (x[..., i : i + 1] for i in range(x.shape[-1])))
