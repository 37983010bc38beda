"""The regularised incomplete beta function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from expfam_jax.special.elementary import floats
from expfam_jax.special.gamma import deviance, log_beta_remainder
from expfam_jax.special.tails import Tails, both_tails, with_ends


def log_beta_tails(a: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike) -> Tails:
    """(log Iₓ(a, b), log(1 − Iₓ(a, b))): the tails of the beta distribution at x = 1 − y.

    >>> print(f"{log_beta_tails(2.0, 5.0, 1.0, 1e-10)[1]:.3f}")
    -113.337
    """
    return _log_beta_tails(*floats(a, b, x, y))


@jax.jit
def _log_beta_tails(a: Array, b: Array, x: Array, y: Array) -> Tails:
    at_start, at_end = x <= 0, y <= 0
    x, y = (jnp.where(at_start | at_end, 0.5, value) for value in (x, y))
    is_lower = b * x < a * y
    a, b, x, y = (jnp.where(is_lower, p, q) for p, q in ((a, b), (b, a), (x, y), (y, x)))
    n, gap = a + b, a * y - b * x
    t = np.arange(-4, 4, 1 / 32)
    nodes = np.exp(np.sinh(t) * 1.2)
    scale = lax.stop_gradient(1 / (gap + jnp.sqrt(n * x * y)))
    u = scale[..., None] * nodes.astype(x.dtype)
    a1, b1, x1, y1 = (value[..., None] for value in (a, b, x, y))
    v = jnp.minimum(u, 40)
    left = -a1 * u - (a1 + b1) * jnp.log1p(jnp.minimum(x1, 0.5) * jnp.expm1(-u))
    right = b1 * v - (a1 + b1) * jnp.log1p(y1 * jnp.expm1(v)) - a1 * (u - v)
    power = jnp.where(x1 < 0.5, left, right)
    total = (jnp.exp(power) * (nodes * np.cosh(t) * 1.2 / 32).astype(x.dtype)).sum(-1)
    front = deviance(a, n * x, gap) + deviance(b, n * y, -gap) + log_beta_remainder((a, b))
    return with_ends(both_tails(jnp.log(scale * total) - front, is_lower), at_start, at_end)
