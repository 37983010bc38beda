"""The regularised incomplete beta function, at the same cost for all shapes and x."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from expfam_jax.special import tails
from expfam_jax.special.elementary import floats
from expfam_jax.special.gamma import deviance, log_beta_remainder
from expfam_jax.special.tails import CORNER, Tails


def log_beta_tails(a: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike) -> Tails:
    """(log Iₓ(a, b), log(1 − Iₓ(a, b))): the tails of the beta distribution at x = 1 − y.

    Both are accurate in the relative sense. Their derivatives are 0 at either end. Only the
    smaller of x and y is read, so differentiate with both of them moving.

    >>> print(f"{log_beta_tails(2.0, 5.0, 1.0, 1e-10)[1]:.3f}")
    -113.337
    """
    return _log_beta_tails(*floats(a, b, x, y))


@jax.jit
def _log_beta_tails(a: Array, b: Array, x: Array, y: Array) -> Tails:
    flip = y < x
    smaller = jnp.where(flip | jnp.isnan(y), y, x)
    tail = _tail(
        jnp.where(flip, b, a), jnp.where(flip, a, b), jnp.where(smaller <= 0, 0.5, smaller)
    )
    return tails.from_signed(tail, x <= 0, y <= 0, flip)


@tails.forward_derivatives
def _tail(a: Array, b: Array, x: Array, unroll: bool) -> Array:
    """xᵃ (1 − x)ᵇ / B(a, b), over the even part of Gauss's fraction, for x ≤ ½.

    The fraction is written in the distance from the mean, as by DiDonato and Morris, since its
    usual terms cancel at large shapes.
    """
    edge = lax.stop_gradient(CORNER / (b + 4 * CORNER))
    in_corner = (a < CORNER) & (x < edge)
    at = jnp.where(in_corner, edge, x)
    below = (b * at < a * (1 - at)) & ~in_corner
    total, gap = a + b, a * (1 - at) - b * at
    p, q, u, v, distance = (
        jnp.where(below, lower, upper)
        for lower, upper in ((a, b), (b, a), (at, 1 - at), (1 - at, at), (gap, -gap))
    )

    def terms(n: Array) -> tuple[Array, Array]:
        before, after = 1 / (p + (2 * n - 1)), 1 / (p + (2 * n + 1))
        shared = (q - n) * u * before * n
        alpha = shared * ((p + (n - 1)) * before) * ((total + (n - 1)) * u)
        return alpha, n + shared + (p + n) * after * (distance + 1 + n * (1 + v))

    fraction = p / (p + 1) * (distance + 1) + tails.fraction(terms, x.dtype, unroll)
    beyond = jnp.exp(b * jnp.log1p(-edge)) / fraction
    series = tails.corner(lambda n: (n - b) * (1 / n), a, x, edge, beyond, unroll)
    decay = deviance(a, total * x, gap) + deviance(b, total * (1 - x), -gap)
    log_tail = -decay - log_beta_remainder((a, b)) - jnp.log(fraction)
    log_tail = jnp.where(in_corner, series, log_tail)
    return tails.signed(log_tail, in_corner | below, jnp.minimum(a, b) < 0)
