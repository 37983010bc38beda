"""The normal, the lognormal and the multivariate normal.

Their pivot is a centre and a unit.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families.gamma import Pair
from expfam_jax.special import divide, log, log_normal_tails, log_ratio, normal_quantile
from expfam_jax.special.elementary import is_finite
from expfam_jax.statistics import Outer, pack, unpack
from expfam_jax.trees import Params, Tree

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def normal_natural(loc: Array, scale: Array, pivot: tuple = (0, 1)) -> Pair:
    precision = divide(pivot[1], scale) ** 2
    return (loc - pivot[0]) / pivot[1] * precision, -precision / 2


def standardised(x: Array, pivot: tuple) -> Array:
    """The unit is a number, a vector of them or, to undo correlation too, a Cholesky factor."""
    centre, unit = pivot
    if jnp.ndim(unit) == 2:
        return solve_triangular(unit, x - centre, lower=True)
    # A quotient that overflows would put NaN into the pivot's derivative.
    fits = is_finite((x - centre) / unit)
    return divide(*(jnp.where(fits, a, lax.stop_gradient(a)) for a in (x - centre, unit)))


def standard() -> Tree:
    """η and A where the pivot is the member's own mean and standard deviation."""
    return (None, -0.5), 0


def normal_statistics(x: Array, pivot: Pair) -> Pair:
    return (z := standardised(x, pivot)), z**2


def normal_log_partition(eta: Pair) -> Array:
    return -eta[0] * divide(eta[0], eta[1]) / 4 - log(-2 * eta[1]) / 2


def normal_parameters(eta: Pair) -> Params:
    return {"loc": -eta[0] / (2 * eta[1]), "scale": (-2 * eta[1]) ** -0.5}


def normal_data_pivot(
    centre: Array, spread: Array, loc: Array | None = None, scale: float = 0
) -> Pair:
    unit = spread + scale + (0 if loc is None else abs(centre - loc))
    return centre if loc is None else loc, jnp.where(unit > 0, unit, 1)


def variance_loss(square: Array, variance: Array) -> Array:
    """How cancellation, or squares that underflow, magnify rounding in the variance."""
    return (square + float(jnp.finfo(square.dtype).tiny) ** 0.5) / variance


def _from_plain(t: Pair, origin: Array | float = 0) -> Tree:
    variance = t[1] - t[0] ** 2
    return (origin + t[0], jnp.sqrt(variance)), (0, 1), variance_loss(t[1], variance)


def loc_offset(t: Pair, pivot: Pair, loc: Array | None) -> Array:
    """The mean of the standardised data, less the standardised `loc` if that is given."""
    return 0 * t[0] if loc is None else t[0] - standardised(loc, pivot)


def normal_estimate(
    t: Pair, pivot: Pair, loc: Array | None = None, scale: Array | None = None
) -> Params:
    variance = t[1] - t[0] ** 2 + loc_offset(t, pivot, loc) ** 2
    # Constant data that miss the pivot by a rounding leave a variance that is rounding too.
    variance = jnp.where(variance > 1e-4 * t[1], variance, 0)
    return {"loc": read_x(t, pivot), "scale": pivot[1] * jnp.sqrt(variance)}


def read_x(t: Pair, pivot: Pair) -> Array:
    return pivot[0] + ((pivot[1] * t[0]).sum(1) if pivot[1].ndim == 2 else pivot[1] * t[0])


def normal_draw(key: Array, loc: Array, scale: Array) -> Array:
    return loc + scale * random.normal(key, loc.shape, loc.dtype)


STANDARDISED = Form(
    pivot=lambda loc, scale: (loc, scale),
    at_pivot=standard,
    data_pivot=normal_data_pivot,
    natural=normal_natural,
    statistics=normal_statistics,
    log_base=lambda x, pivot: -LOG_ROOT_2PI - jnp.log(pivot[1]),
    from_plain=_from_plain,
    screens=True,
)

normal = Family(
    name="normal",
    params={"loc": sets.real, "scale": sets.positive},
    support=sets.real,
    natural=lambda loc, scale: normal_natural(loc, scale),
    statistics=lambda x: (x, x**2),
    log_base=lambda x: -LOG_ROOT_2PI,
    log_partition=normal_log_partition,
    parameters=normal_parameters,
    stable=STANDARDISED,
    inverse=normal_estimate,
    affine=Affine(x=read_x),
    sampler=normal_draw,
    log_tails=lambda x, loc, scale: log_normal_tails(divide(x - loc, scale)),
    quantile=lambda p, q, loc, scale: loc + scale * normal_quantile(p, q),
)
"""The normal with mean `loc` and standard deviation `scale`."""


def _log_statistics(x: Array, pivot: Pair) -> Pair:
    """Dividing before the logarithm keeps the digits of x that log x would round away."""
    near = jnp.exp(jnp.clip(lax.stop_gradient(pivot[0]), -80, 80))
    return normal_statistics(log_ratio(x, near), (pivot[0] - jnp.log(near), pivot[1]))


lognormal = normal.transformed(
    jnp.exp,
    jnp.log,
    name="lognormal",
    support=sets.positive,
    log_jacobian=lambda x: -jnp.log(x),
    stable=Form(statistics=_log_statistics, screens=True),
    affine=Affine(
        log_x=read_x, log_base=lambda t, pivot: -LOG_ROOT_2PI - jnp.log(pivot[1]) - read_x(t, pivot)
    ),
)
"""log X is normal with mean `loc` and standard deviation `scale`."""


def _vector_natural(loc: Array, covariance: Array, pivot: tuple = (0, 1)) -> Pair:
    if jnp.ndim(unit := pivot[1]) == 2:
        standardise = jax.vmap(lambda row: standardised(row, (0, unit)), 0, 1)
        factor = jnp.linalg.cholesky(standardise(standardise(covariance))), True
    else:
        # The test of validity has this factorisation already.
        factor = (jnp.linalg.cholesky(covariance).T / unit).T, True
    eye = jnp.eye(len(loc), dtype=loc.dtype)
    return cho_solve(factor, standardised(loc, pivot)), pack(-cho_solve(factor, eye) / (1 + eye))


def _precision_factor(eta: Pair) -> Array:
    return jnp.linalg.cholesky(-unpack(eta[1]) * (1 + jnp.eye(len(eta[0]), dtype=eta[0].dtype)))


def _vector_log_partition(eta: Pair) -> Array:
    factor = _precision_factor(eta)
    whitened = solve_triangular(factor, eta[0], lower=True)
    return (whitened**2).sum() / 2 - jnp.log(jnp.diagonal(factor)).sum()


def _vector_parameters(eta: Pair) -> Params:
    factor, eye = (_precision_factor(eta), True), jnp.eye(len(eta[0]), dtype=eta[0].dtype)
    return {"loc": cho_solve(factor, eta[0]), "covariance": unpack(pack(cho_solve(factor, eye)))}


def _vector_from_plain(t: Pair, origin: Array | float = 0) -> tuple[Pair, Pair, Array]:
    square = jnp.diagonal(unpack(t[1]))
    one = jnp.ones_like(square)
    return (origin * one, one), t, variance_loss(square, jnp.maximum(square - t[0] ** 2, 0)).max()


def _vector_inverse(
    t: Pair, pivot: Pair, loc: Array | None = None, covariance: Array | None = None
) -> Params:
    offset = loc_offset(t, pivot, loc)
    standard = unpack(t[1]) - jnp.outer(t[0], t[0]) + jnp.outer(offset, offset)
    restore = jax.vmap(lambda row: read_x((row, row), (jnp.zeros_like(row), pivot[1])), 0, 1)
    return {"loc": read_x(t, pivot), "covariance": unpack(pack(restore(restore(standard))))}


def _vector_pivot(loc: Array, covariance: Array, alone: bool = False) -> Pair:
    """Undoing one member's correlation would make that of another nearly singular."""
    return loc, jnp.linalg.cholesky(covariance) if alone else jnp.sqrt(jnp.diagonal(covariance))


def _log_volume(unit: Array) -> Array:
    return jnp.log(jnp.diagonal(unit) if unit.ndim == 2 else unit).sum()


multivariate_normal = Family(
    name="multivariate_normal",
    params={"loc": sets.real_vector, "covariance": sets.positive_definite},
    support=sets.real_vector,
    natural=lambda loc, covariance: _vector_natural(loc, covariance),
    statistics=lambda x: (x, Outer(x)),
    log_base=lambda x: -len(x) * LOG_ROOT_2PI,
    log_partition=_vector_log_partition,
    parameters=_vector_parameters,
    stable=Form(
        pivot=_vector_pivot,
        at_pivot=lambda dim: ((None, pack(-jnp.eye(dim) / 2)), 0),
        data_pivot=normal_data_pivot,
        natural=_vector_natural,
        statistics=lambda x, pivot: (z := standardised(x, pivot), Outer(z)),
        log_base=lambda x, pivot: -len(x) * LOG_ROOT_2PI - _log_volume(pivot[1]),
        from_plain=_vector_from_plain,
        screens=True,
    ),
    inverse=_vector_inverse,
    affine=Affine(x=read_x),
    sampler=lambda key, loc, covariance: (
        loc
        + jnp.matmul(
            jnp.linalg.cholesky(covariance),
            random.normal(key, loc.shape, loc.dtype),
            precision="highest",
        )
    ),
)
"""The normal in several dimensions, with mean `loc`."""
