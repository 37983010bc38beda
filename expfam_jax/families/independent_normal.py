"""Normal vectors whose entries are independent. Their pivot is the scalar normal's."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from expfam_jax import sets
from expfam_jax.core.declaration import Affine
from expfam_jax.core.family import Family
from expfam_jax.families.gamma import Pair
from expfam_jax.families.normal import (
    LOG_ROOT_2PI,
    STANDARDISED,
    loc_offset,
    normal,
    normal_draw,
    normal_estimate,
    normal_log_partition,
    normal_natural,
    normal_parameters,
    read_x,
    standardised,
    variance_loss,
)
from expfam_jax.trees import Params, Tree


def _diagonal_from_plain(t: Pair, origin: Array | float = 0) -> Tree:
    variance, zero = jnp.maximum(t[1] - t[0] ** 2, 0), jnp.zeros_like(t[0])
    return (
        (origin + t[0], jnp.sqrt(variance)),
        (zero, zero + 1),
        variance_loss(t[1], variance).max(),
    )


diagonal_normal = Family(
    name="diagonal_normal",
    params={"loc": sets.real_vector, "scale": sets.positive_vector},
    support=sets.real_vector,
    natural=lambda loc, scale: normal_natural(loc, scale),
    statistics=lambda x: (x, x**2),
    log_base=lambda x: -len(x) * LOG_ROOT_2PI,
    log_partition=lambda eta: normal_log_partition(eta).sum(),
    parameters=normal_parameters,
    stable=dataclasses.replace(STANDARDISED, from_plain=_diagonal_from_plain),
    inverse=normal_estimate,
    affine=Affine(x=read_x),
    marginal=(normal, lambda loc, scale: {"loc": loc, "scale": scale}),
    sampler=normal_draw,
)
"""Independent normals, with a vector of means `loc` and one of standard deviations `scale`."""


def _isotropic_data_pivot(
    centre: Array, spread: Array, loc: Array | None = None, scale: float = 0
) -> Pair:
    centre, offset = (centre, 0) if loc is None else (loc, abs(centre - loc))
    unit = (spread + offset).max() + scale
    return centre, jnp.where(unit > 0, unit, 1)


def _isotropic_from_plain(t: Pair, origin: Array | float = 0) -> Tree:
    square = t[1] / len(t[0])
    variance = square - (t[0] ** 2).mean()
    pivot = origin + t[0], jnp.sqrt(variance)
    return pivot, (jnp.zeros_like(t[0]), len(t[0])), variance_loss(square, variance)


def _isotropic_inverse(
    t: Pair, pivot: Pair, loc: Array | None = None, scale: Array | None = None
) -> Params:
    total = t[1] - (t[0] ** 2).sum() + (loc_offset(t, pivot, loc) ** 2).sum()
    # Constant data that miss the pivot by a rounding leave a variance that is rounding too.
    variance = jnp.where(total > 1e-4 * t[1], total, 0) / len(t[0])
    return {"loc": read_x(t, pivot), "scale": pivot[1] * jnp.sqrt(variance)}


isotropic_normal = Family(
    name="isotropic_normal",
    params={"loc": sets.real_vector, "scale": sets.positive},
    support=sets.real_vector,
    natural=lambda loc, scale: normal_natural(loc, scale),
    statistics=lambda x: (x, (x**2).sum()),
    log_base=lambda x: -len(x) * LOG_ROOT_2PI,
    log_partition=lambda eta: normal_log_partition(eta).sum(),
    parameters=normal_parameters,
    stable=dataclasses.replace(
        STANDARDISED,
        data_pivot=_isotropic_data_pivot,
        statistics=lambda x, pivot: (z := standardised(x, pivot), (z**2).sum()),
        log_base=lambda x, pivot: -len(x) * (LOG_ROOT_2PI + jnp.log(pivot[1])),
        from_plain=_isotropic_from_plain,
    ),
    inverse=_isotropic_inverse,
    affine=Affine(x=read_x),
    marginal=(normal, lambda loc, scale: {"loc": loc, "scale": scale}),
    sampler=normal_draw,
)
"""Independent normals, with a vector of means `loc` and one standard deviation `scale` for all."""
