"""Random primitives for declaring samplers. Each takes one key, and is fast under vmap."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from expfam_jax.special.elementary import floats


def keys(key: Array, shape: Any) -> Array:
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    return jax.random.split(key, math.prod(shape)).reshape(shape)


def uniform(key: Array, shape: Any = (), dtype: Any = float) -> Array:
    dtype = jnp.result_type(dtype)
    return jnp.maximum(jax.random.uniform(key, shape, dtype), jnp.finfo(dtype).eps / 4)


def logistic(key: Array, shape: Any = (), dtype: Any = float) -> Array:
    return jax.random.logistic(key, shape, dtype)


def normal(key: Array, shape: Any = (), dtype: Any = float) -> Array:
    return jax.random.normal(key, shape, dtype)


def exponential(key: Array, shape: Any = (), dtype: Any = float) -> Array:
    return -jnp.log(uniform(key, shape, dtype))


def log_gamma(key: Array, a: ArrayLike) -> Array:
    (a,) = floats(a)
    return jax.random.loggamma(key, a, dtype=a.dtype)


def gamma(key: Array, a: ArrayLike) -> Array:
    (a,) = floats(a)
    return jax.random.gamma(key, a, dtype=a.dtype)


def beta(key: Array, a: ArrayLike, b: ArrayLike) -> Array:
    return dirichlet(key, jnp.stack(jnp.broadcast_arrays(*floats(a, b)), -1))[..., 0]


def dirichlet(key: Array, concentration: ArrayLike) -> Array:
    return jax.nn.softmax(log_gamma(key, concentration))


def poisson(key: Array, rate: ArrayLike) -> Array:
    (rate,) = floats(rate)
    return jax.random.poisson(key, lax.stop_gradient(rate)).astype(rate.dtype)


def binomial(key: Array, trials: ArrayLike, logit: ArrayLike) -> Array:
    trials, logit = lax.stop_gradient(floats(trials, logit))
    return jax.random.binomial(key, trials, jax.nn.sigmoid(logit), dtype=logit.dtype)


def categorical(key: Array, logits: ArrayLike) -> Array:
    (logits,) = floats(logits)
    return jax.random.categorical(key, logits).astype(logits.dtype)


def multinomial(key: Array, trials: ArrayLike, logits: ArrayLike) -> Array:
    trials, logits = lax.stop_gradient(floats(trials, logits))
    return jax.random.multinomial(key, trials, jax.nn.softmax(logits), dtype=logits.dtype)


def _cosine(key: Array, kappa: Array, m: int) -> Array:
    b = m / (2 * kappa + jnp.hypot(2 * kappa, m))
    x = (1 - b) / (1 + b)
    first, second = keys(key, 2)
    half = jnp.full((32, *kappa.shape), m / 2, kappa.dtype)
    z = beta(first, half, half)
    w = (1 - (1 + b) * z) / (1 - (1 - b) * z)
    ratio = kappa * (w - x) + m * jnp.log((1 - x * w) / (1 - x * x))
    accepted = ratio > -exponential(second, z.shape, z.dtype)
    return jnp.take_along_axis(w, accepted.argmax(0)[None], 0)[0]


def von_mises(key: Array, concentration: ArrayLike) -> Array:
    (kappa,) = floats(concentration)
    first, second = keys(key, 2)
    angle = jnp.arccos(_cosine(first, kappa, 1))
    return jnp.sign(normal(second, kappa.shape, kappa.dtype)) * angle


def von_mises_fisher(key: Array, direction: ArrayLike, concentration: ArrayLike) -> Array:
    direction, kappa = floats(direction, concentration)
    direction, kappa = jnp.broadcast_arrays(direction, kappa[..., None])
    first, second = keys(key, 2)
    w = _cosine(first, kappa[..., :1], direction.shape[-1] - 1)
    z = normal(second, direction.shape, direction.dtype)
    z -= direction * (z * direction).sum(-1, keepdims=True)
    return w * direction + jnp.sqrt(1 - w * w) * z / jnp.linalg.norm(z, axis=-1, keepdims=True)


def inverse_gaussian(key: Array, mean: ArrayLike, shape: ArrayLike) -> Array:
    mean, shape = jnp.broadcast_arrays(*floats(mean, shape))
    first, second = keys(key, 2)
    t = mean / shape * normal(first, mean.shape, mean.dtype) ** 2 / 2
    root = 1 + t + jnp.sqrt(t * (2 + t))
    return mean * jnp.where(uniform(second, t.shape, t.dtype) * (1 + root) < 1, root, 1 / root)
