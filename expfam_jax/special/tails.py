"""What the functions that return a pair of log tails have in common."""

import jax.numpy as jnp
from jax import Array

from expfam_jax.special.elementary import log1mexp

Tails = tuple[Array, Array]


def both_tails(log_tail: Array, is_lower: Array) -> Tails:
    """(log lower, log upper), from one tail that is not close to 1."""
    other = log1mexp(log_tail)
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


def with_ends(tails: Tails, at_start: Array, at_end: Array) -> Tails:
    """The tails, with their constant values at the ends of the support. NaN stays NaN."""
    lower, upper = tails
    edge = (at_start | at_end) & ~jnp.isnan(lower)
    return (
        jnp.where(edge, jnp.where(at_start, -jnp.inf, jnp.zeros_like(lower)), lower),
        jnp.where(edge, jnp.where(at_start, jnp.zeros_like(upper), -jnp.inf), upper),
    )
