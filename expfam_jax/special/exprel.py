"""The log-partition of the uniform distribution on the unit interval."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from expfam_jax.special.elementary import floats


def log_exprel(x: ArrayLike) -> Array:
    """log((eˣ − 1) / x), which is 0 at x = 0 and smooth through it.

    >>> import jax
    >>> print(f"{log_exprel(1e-10):.4e} {1 / jax.grad(jax.grad(log_exprel))(0.0):.4f}")
    5.0000e-11 12.0000
    """
    (x,) = floats(x)
    # Nearer to 0, the poles of the closed form's two terms cancel in its derivatives.
    near = abs(x) < 3
    small, size = jnp.where(near, x, 0), jnp.where(near, 3, abs(x))
    series = jnp.zeros_like(x)  # sinh(x / 2) / (x / 2) − 1, whose terms are all positive
    for k in range(12 if x.dtype == jnp.float64 else 7, 0, -1):
        series = (series + 1 / math.factorial(2 * k + 1)) * (small * small / 4)
    far = jnp.where(x > 0, x, 0) + jnp.log1p(-jnp.exp(-size)) - jnp.log(size)
    return jnp.where(near, small / 2 + jnp.log1p(series), far)
