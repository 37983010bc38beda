"""Directions: the von Mises–Fisher on a sphere, and the von Mises for angles.

About a pivot direction c, the first statistic is c·x − 1, computed without cancellation.
A given direction serves as the pivot.
"""

import math

import jax.numpy as jnp
from jax import Array

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families.gamma import Pair
from expfam_jax.special import log_bessel_i, log_bessel_i_scaled
from expfam_jax.trees import Params


def _log_excess(along: Array, across2: Array, dim: int, whole: Array, part: Array) -> Array:
    """log E[exp(η·x)] for uniform x, less `part`. Here `whole` is `along` − `part`, exactly.

    η is `along` the pivot, with `across2` for the square of the rest.
    """
    order, square = dim / 2 - 1, along**2 + across2
    tight = (square > dim**2) & (along > 0)
    length = jnp.sqrt(jnp.where(tight, square, dim**2))
    far = log_bessel_i_scaled(order, length) + across2 / (length + abs(along)) + whole
    return jnp.where(tight, far, log_bessel_i(order, jnp.where(tight, 0, square)) - part)


def _concentration(length: Array, gap: Array, shortfall: Array, dim: int) -> Array:
    """Banerjee's approximation, from the mean's length and 1 − length² = `shortfall`.

    `gap` is the mean squared distance from the pivot. Data that are all at one point make the
    shortfall a rounding error of it.
    """
    return jnp.where(shortfall > 1e-3 * gap, length * (dim - length**2) / shortfall, jnp.inf)


def _angle_pivot(centre: Pair, loc: Array | None = None) -> Array:
    return jnp.arctan2(centre[1], centre[0]) if loc is None else loc


def _angle_guess(t: Pair, loc: Array | None = None) -> Params:
    across = t[1] if loc is None else 0
    shortfall = -2 * t[0] - t[0] ** 2 - across**2
    return {"concentration": _concentration(jnp.hypot(1 + t[0], across), -2 * t[0], shortfall, 2)}


def _angle_from_plain(t: Pair) -> tuple[Array, Pair, Array]:
    length = jnp.hypot(*t)
    return jnp.arctan2(t[1], t[0]), (length - 1, jnp.zeros_like(length)), 1 / (1 - length)


von_mises = Family(
    name="von_mises",
    params={"loc": sets.circle, "concentration": sets.nonnegative},
    support=sets.circle,
    natural=lambda loc, concentration: (concentration * jnp.cos(loc), concentration * jnp.sin(loc)),
    statistics=lambda x: (jnp.cos(x), jnp.sin(x)),
    log_base=lambda x: -math.log(2 * math.pi),
    log_partition=lambda eta: log_bessel_i(0, eta[0] ** 2 + eta[1] ** 2),
    parameters=lambda eta: {"loc": jnp.arctan2(eta[1], eta[0]), "concentration": jnp.hypot(*eta)},
    stable=Form(
        pivot=lambda loc: loc,
        at_pivot=lambda concentration: (
            (concentration, None),
            log_bessel_i_scaled(0, concentration),
        ),
        data_pivot=_angle_pivot,
        coordinates=lambda x: (jnp.cos(x), jnp.sin(x)),
        natural=lambda loc, concentration, pivot: (
            concentration * jnp.cos(loc - pivot),
            concentration * jnp.sin(loc - pivot),
        ),
        statistics=lambda x, pivot: (-2 * jnp.sin((x - pivot) / 2) ** 2, jnp.sin(x - pivot)),
        log_partition=lambda eta: _log_excess(eta[0], eta[1] ** 2, 2, 0 * eta[0], eta[0]),
        from_plain=_angle_from_plain,
        screens=True,
    ),
    inverse=lambda t, pivot, concentration=None: {
        "loc": sets.circle.from_unconstrained(pivot + jnp.arctan2(t[1], 1 + t[0]))
    },
    guess=_angle_guess,
    sampler=lambda key, loc, concentration: loc + random.von_mises(key, concentration),
)
"""Density ∝ exp(concentration · cos(x − loc)). Moments are of the angle within π of `loc`."""


def _unit(vector: Array) -> Array:
    """The vector at length 1, or the first axis if it has no direction."""
    first = jnp.zeros_like(vector).at[0].set(1)
    return sets.sphere.from_unconstrained(jnp.where((vector != 0).any(), vector, first))


def _log_partition(eta: Pair, pivot: Array) -> Array:
    extra = (eta[1] * pivot).sum()
    across2 = ((eta[1] - extra * pivot) ** 2).sum()
    return _log_excess(eta[0] + extra, across2, len(pivot), extra, eta[0])


def _guess(t: Pair, pivot: Array, direction: Array | None = None) -> Params:
    mean = t[1] if direction is None else (1 + t[0]) * pivot
    shortfall, length = -2 * t[0] - ((mean - pivot) ** 2).sum(), jnp.linalg.norm(mean)
    return {"concentration": _concentration(length, -2 * t[0], shortfall, len(pivot))}


def _from_plain(t: Array) -> tuple[Array, Pair, Array]:
    length = jnp.linalg.norm(t)
    return _unit(t), (length - 1, t), 1 / (1 - length)


von_mises_fisher = Family(
    name="von_mises_fisher",
    params={"direction": sets.sphere, "concentration": sets.nonnegative},
    support=sets.sphere,
    natural=lambda direction, concentration: concentration * _unit(direction),
    statistics=lambda x: x,
    log_base=lambda x: math.lgamma(len(x) / 2) - math.log(2) - len(x) / 2 * math.log(math.pi),
    log_partition=lambda eta: log_bessel_i(len(eta) / 2 - 1, (eta**2).sum()),
    parameters=lambda eta: {"direction": _unit(eta), "concentration": jnp.linalg.norm(eta)},
    stable=Form(
        pivot=lambda direction: _unit(direction),
        at_pivot=lambda concentration, dim: (
            (concentration, None),
            log_bessel_i_scaled(dim / 2 - 1, concentration),
        ),
        data_pivot=lambda centre, direction=None: _unit(centre) if direction is None else direction,
        natural=lambda direction, concentration, pivot: (
            concentration,
            concentration * (_unit(direction) - _unit(pivot)),
        ),
        statistics=lambda x, pivot: (-((x - pivot) ** 2).sum() / 2, x),
        log_partition=_log_partition,
        from_plain=_from_plain,
    ),
    inverse=lambda t, concentration=None: {"direction": _unit(t[1])},
    guess=_guess,
    affine=Affine(x=lambda t: t[1]),
    sampler=lambda key, direction, concentration: random.von_mises_fisher(
        key, _unit(direction), concentration
    ),
)
"""Density ∝ exp(concentration · direction·x) on the unit sphere."""
