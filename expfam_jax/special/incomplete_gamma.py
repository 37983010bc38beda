"""The regularised incomplete gamma functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from expfam_jax.special.elementary import floats
from expfam_jax.special.gamma import deviance, log_gamma_remainder
from expfam_jax.special.tails import Tails, both_tails, with_ends


def log_gamma_tails(a: ArrayLike, x: ArrayLike) -> Tails:
    """(log P(a, x), log Q(a, x)): the tails of the gamma distribution at x in [0, inf].

    >>> print(f"{log_gamma_tails(3.0, 800.0)[1]:.2f}")
    -787.32
    """
    return _log_gamma_tails(*floats(a, x))


@jax.jit
def _log_gamma_tails(a: Array, x: Array) -> Tails:
    at_start, at_end = x <= 0, x > jnp.finfo(x.dtype).max
    x = jnp.where(at_start | at_end, 1, x)
    is_lower = x < a
    t = np.arange(-4, 4, 1 / 32)
    nodes = np.exp(np.sinh(t) * 1.2)
    scale = lax.stop_gradient(1 / (abs(x - a) + jnp.sqrt(x)))
    u = jnp.where(is_lower, -scale, scale)[..., None] * nodes.astype(x.dtype)
    v = jnp.minimum(u, 80)
    power = a[..., None] * v - x[..., None] * jnp.expm1(v)
    total = (jnp.exp(power) * (nodes * np.cosh(t) * 1.2 / 32).astype(x.dtype)).sum(-1)
    log_tail = jnp.log(scale * total) - deviance(a, x) - log_gamma_remainder(a)
    return with_ends(both_tails(log_tail, is_lower), at_start, at_end)
