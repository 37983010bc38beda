"""The regularised incomplete gamma functions, at the same cost for every shape and x."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from expfam_jax.special import tails
from expfam_jax.special.elementary import floats
from expfam_jax.special.gamma import deviance, log_gamma_remainder
from expfam_jax.special.tails import CORNER, Tails


def log_gamma_tails(a: ArrayLike, x: ArrayLike) -> Tails:
    """(log P(a, x), log Q(a, x)): the tails of the gamma distribution at x in [0, inf].

    Both are accurate in the relative sense. Their derivatives are 0 at either end.

    >>> print(f"{log_gamma_tails(3.0, 800.0)[1]:.2f}")
    -787.32
    """
    return _log_gamma_tails(*floats(a, x))


@jax.jit
def _log_gamma_tails(a: Array, x: Array) -> Tails:
    at_start, at_end = x <= 0, x > jnp.finfo(x.dtype).max
    return tails.from_signed(_tail(a, jnp.where(at_start | at_end, 1, x)), at_start, at_end)


@tails.forward_derivatives
def _tail(a: Array, x: Array, unroll: bool) -> Array:
    """xᵃ e⁻ˣ / Γ(a), over Perron's fraction below the mean and Legendre's above it."""
    in_corner = jnp.maximum(a, x) < CORNER
    edge = jnp.full_like(x, CORNER)
    at = jnp.where(in_corner, edge, x)
    below = at < a
    first = jnp.where(below, a - at, at - a + 1)

    def terms(n: Array) -> tuple[Array, Array]:
        return n * jnp.where(below, at, a - n), first + jnp.where(below, n, 2 * n)

    fraction = first + tails.fraction(terms, x.dtype, unroll)
    series = tails.corner(lambda n: -1 / n, a, x, edge, math.exp(-CORNER) / fraction, unroll)
    # The deviance forms x / a, and is close to x where that overflows.
    decay = jnp.where(x > a * (float(jnp.finfo(x.dtype).max) / 2), x, deviance(a, x))
    log_tail = jnp.where(in_corner, series, -decay - log_gamma_remainder(a) - jnp.log(fraction))
    return tails.signed(log_tail, in_corner | below, a < 0)
