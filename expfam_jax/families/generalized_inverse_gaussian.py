"""The generalised inverse Gaussian, whose A is an integral. Its pivot is the mode of log x."""

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.special import divide, log1pmx, log_gamma_remainder, log_ratio
from expfam_jax.trees import Params, Tree


def _pivot(p: Array, a: Array, b: Array) -> Array:
    size = abs(p) + jnp.hypot(p, jnp.sqrt(a) * jnp.sqrt(b))
    return jnp.where(p > 0, size / a, b / size)


def _natural(p: Array, a: Array, b: Array, pivot: Array) -> Tree:
    up, down = a * pivot / 2, b / pivot / 2
    return p - up + down, up, down


def _statistics(x: Array, pivot: Array) -> Tree:
    u = log_ratio(x, pivot)
    return u, log1pmx((x - pivot) / pivot, u), log1pmx(divide(pivot - x, x), -u)


def _from_plain(t: Tree) -> Tree:
    """The third moment of log x tells p, so rounding grows as the square of the concentration."""
    pivot = jnp.exp(t[0])
    above, below = 1 - t[1] / pivot, 1 - t[2] * pivot
    return pivot, (0, above, below), (1 + abs(t[0])) * (1 - 2 / (above + below)) ** 2


def _guess(t: Tree, pivot: Array, p: Array | None = None) -> Params:
    """Between the gamma and the inverse gamma that have the data's means of x and 1 / x.

    There is a maximum only if the mean of log x lies between theirs.
    """
    above, below = t[0] - t[1], -t[0] - t[2]
    gaps = jnp.log1p(above) - t[0], jnp.log1p(below) + t[0]
    shape = -1 / jnp.expm1(-gaps[0] - gaps[1])
    lean = (gaps[1] - gaps[0]) / (gaps[0] + gaps[1] + 2 * jax.grad(log_gamma_remainder)(shape))
    inside = abs(lean) < 1
    lean = jnp.clip(lean if p is None else p / shape, -0.99, 0.99)
    return {
        "p": jnp.where(inside, shape * lean, jnp.inf),
        "a": shape * (1 + lean) / (1 + above) / pivot,
        "b": shape * (1 - lean) / (1 + below) * pivot,
    }


generalized_inverse_gaussian = Family(
    name="generalized_inverse_gaussian",
    params={"p": sets.real, "a": sets.positive, "b": sets.positive},
    support=sets.positive,
    natural=lambda p, a, b: (p, -a / 2, -b / 2),
    statistics=lambda x: (jnp.log(x), x, 1 / x),
    log_base=lambda x: -jnp.log(x),
    parameters=lambda eta: {"p": eta[0], "a": -2 * eta[1], "b": -2 * eta[2]},
    stable=Form(
        pivot=_pivot,
        data_pivot=lambda centre: jnp.exp(centre),
        coordinates=lambda x: jnp.log(x),
        natural=_natural,
        statistics=_statistics,
        from_plain=_from_plain,
        screens=True,
    ),
    guess=_guess,
    affine=Affine(log_base=lambda t, pivot: -t[0] - jnp.log(pivot)),
)
"""Density ∝ x^(p − 1) exp(−(a x + b / x) / 2)."""
