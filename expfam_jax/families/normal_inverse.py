"""A normal's mean with its variance or covariance: the conjugate priors of the two together.

The pivot is a centre for the mean, and the inverse gamma's or inverse Wishart's for the rest. The
stable T is theirs, with (Y z, zᵀ Y z) beside it for the precision Y and the standardised mean z.
"""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families import wishart
from expfam_jax.families.gamma import Pair, about
from expfam_jax.families.normal import LOG_ROOT_2PI, normal_log_partition
from expfam_jax.families.wishart import log_det, matmul, power, solve_shape
from expfam_jax.special import deviance, divide, log1pmx, log_gamma, log_gamma_remainder, log_ratio
from expfam_jax.statistics import pack, unpack
from expfam_jax.trees import Params, Tree


def _count(distance: Array, about_pivot: Array, dim: int) -> Array:
    """The estimate from the mean of the squared distance to `loc`, in each row's own metric."""
    # Constant means that miss the pivot by a rounding leave a distance that is rounding too.
    return divide(dim, jnp.where(distance > 1e-4 * about_pivot, distance, 0))


def _mean_moments(loc: Array, count: Array, defined: Array, mean_variance: Array) -> Pair:
    """The mean's own mean and variance. It is Student's t, whose mean may not be `defined`."""
    finite = mean_variance < jnp.inf
    variance = jnp.where(finite, jnp.where(finite, mean_variance, 0) / count, jnp.inf)
    return jnp.where(defined, loc, jnp.nan), jnp.where(defined, variance, jnp.nan)


def _plain_statistics(x: Pair) -> Tree:
    mean, variance = x
    return -jnp.log(variance), 1 / variance, mean / variance, mean * (mean / variance)


def _parameters(eta: Tree) -> Params:
    loc = eta[2] / (count := -2 * eta[3])
    return {"loc": loc, "count": count, "shape": eta[0], "scale": -eta[1] - eta[2] * loc / 2}


def _plain_log_partition(eta: Tree) -> Array:
    scale = -eta[1] + eta[2] * divide(eta[2], eta[3]) / 4
    return log_gamma(eta[0]) - eta[0] * log_ratio(scale, 1) - jnp.log(-2 * eta[3]) / 2


def _natural(loc: Array, count: Array, shape: Array, scale: Array, pivot: Pair) -> Tree:
    z, rate = (loc - pivot[0]) / jnp.sqrt(pivot[1]), scale / pivot[1]
    pull = count * z * z / 2
    # The rate rides along, since a distant pivot leaves none of its digits in the sum.
    return (shape, shape - rate - pull, rate + pull, rate), (count * z, -count / 2)


def _statistics(x: Pair, pivot: Pair) -> Tree:
    distance = (x[0] - pivot[0]) / jnp.sqrt(x[1])
    weighted = distance * (jnp.sqrt(pivot[1]) / jnp.sqrt(x[1]))
    gap, excess = about(pivot[1], x[1])
    # Where the precision overflows, the gap alone says that the density is 0.
    return (gap, jnp.where(gap > -jnp.inf, excess, 0), 0, 0), (weighted, distance**2)


def _stable_log_partition(eta: Tree) -> Array:
    (shape, _, total, carried), (linear, quadratic) = eta
    rate = total + linear * divide(linear, quadratic) / 4
    rate = jnp.where(carried > wishart.RESOLVED * total, rate, carried)
    return log_gamma_remainder(shape) + deviance(shape, rate) + normal_log_partition(eta[1])


def _from_plain(t: Tree) -> Tree:
    loc, gap = t[2] / t[1], t[0] - jnp.log(t[1])
    distance = jnp.maximum(t[3] - loc * t[2], 0)
    loss = jnp.maximum((1 + abs(jnp.log(t[1]))) / jnp.maximum(-gap, 0), t[3] / distance)
    return (loc, 1 / t[1]), ((gap, 0, 0, 0), (0, distance)), loss


def _inverse(
    t: Tree,
    pivot: Pair,
    loc: Array | None = None,
    count: Array | None = None,
    shape: Array | None = None,
) -> Params:
    (gap, excess, *_), (weighted, square) = t
    precision, unit = 1 + excess, jnp.sqrt(pivot[1])
    z = weighted / precision
    offset = 0 if loc is None else z - (loc - pivot[0]) / unit
    shape = solve_shape(log1pmx(excess), gap, 1) if shape is None else shape
    return {
        "loc": pivot[0] + unit * z,
        "count": _count(square - z * weighted + precision * offset**2, square, 1),
        "shape": shape,
        "scale": shape * pivot[1] / precision,
    }


def _moments(loc: Array, count: Array, shape: Array, scale: Array) -> Tree:
    mean, variance = (a[0, 0] for a in wishart.inverse_moments(2 * shape, 2 * scale[None, None]))
    of_mean = _mean_moments(loc, count, shape > 0.5, mean)
    return (of_mean[0], mean), (of_mean[1], variance)


def _sample(key: Array, loc: Array, count: Array, shape: Array, scale: Array) -> Pair:
    first, second = random.keys(key, 2)
    # At a small shape, most variances lie beyond the range of the type.
    least = lax.stop_gradient(jnp.log(scale)) - math.log(jnp.finfo(scale.dtype).max / 2)
    log_draw = random.log_gamma(first, shape)
    root = jnp.sqrt(scale) * jnp.exp(-jnp.where(log_draw < least, least, log_draw) / 2)
    return loc + root * lax.rsqrt(count) * random.normal(second, (), loc.dtype), root**2


normal_inverse_gamma = Family(
    name="normal_inverse_gamma",
    params={
        "loc": sets.real,
        "count": sets.positive,
        "shape": sets.positive,
        "scale": sets.positive,
    },
    support=sets.Product((sets.real, sets.positive)),
    natural=lambda loc, count, shape, scale: (
        (shape, -scale - count * loc * loc / 2, count * loc, -count / 2)
    ),
    statistics=_plain_statistics,
    log_base=lambda x: -LOG_ROOT_2PI - 1.5 * jnp.log(x[1]),
    log_partition=_plain_log_partition,
    parameters=_parameters,
    stable=Form(
        pivot=lambda loc, shape, scale: (loc, scale / shape),
        # The plain mean of the means would follow those of huge variance.
        data_pivot=lambda centre: (centre[1] / centre[0], 1 / centre[0]),
        coordinates=lambda x: (1 / x[1], x[0] / x[1]),
        natural=_natural,
        statistics=_statistics,
        log_partition=_stable_log_partition,
        from_plain=_from_plain,
        screens=True,
    ),
    inverse=_inverse,
    affine=Affine(
        log_base=lambda t, pivot: -LOG_ROOT_2PI + 1.5 * (t[0][0] + t[0][1] - jnp.log(pivot[1]))
    ),
    moments=_moments,
    sampler=_sample,
)
"""Pairs (mean, variance). The variance is inverse gamma with this `shape` and `scale`, and given
that, the mean is normal about `loc` with variance / `count`."""


def _vector_plain_natural(loc: Array, count: Array, df: Array, scale: Array) -> Tree:
    pulled = scale + jnp.outer(count * loc, loc)
    return *wishart.plain_natural(-1, df, pulled), count * loc, -count / 2


def _weigh(x: Pair) -> Pair:
    return (precision := power(-1, x[1])), matmul(precision, x[0])


def _vector_plain_statistics(x: Pair) -> Tree:
    precision, weighted = _weigh(x)
    return -log_det(x[1]), pack(precision), weighted, (x[0] * weighted).sum()


def _pull(linear: Array, quadratic: Array) -> Array:
    """count · loc locᵀ / 2, from the last two natural parameters."""
    return jnp.outer(linear, divide(linear, quadratic)) / -4


def _of_covariance(eta: Tree) -> Pair:
    """The plain η of the inverse Wishart."""
    off_diagonal = 1 - jnp.eye(len(eta[2]), dtype=eta[2].dtype)
    return eta[0], eta[1] + pack(_pull(eta[2], eta[3]) * (1 + off_diagonal))


def _vector_plain_log_partition(eta: Tree, dim: int) -> Array:
    return wishart.plain_log_partition(_of_covariance(eta), dim) - dim * jnp.log(-2 * eta[3]) / 2


def _vector_parameters(eta: Tree) -> Params:
    count = -2 * eta[3]
    return {"loc": eta[2] / count, "count": count} | wishart.parameters(-1, _of_covariance(eta))


def _vector_natural(loc: Array, count: Array, df: Array, scale: Array, pivot: Pair) -> Tree:
    shape, excess, rate, factor = wishart.natural(-1, df, scale, pivot[1])
    z = solve_triangular(pivot[1], loc - pivot[0], lower=True)
    pull = jnp.outer(count * z, z) / 2
    return (shape, excess - pull, rate + pull, factor), (count * z, -count / 2)


def _vector_statistics(x: Pair, pivot: Pair) -> Tree:
    factor = wishart.relative(-1, x[1], pivot[1])
    distance = solve_triangular(jnp.linalg.cholesky(x[1]), x[0] - pivot[0], lower=True)
    return wishart.statistics(factor), (matmul(factor, distance), (distance**2).sum())


def _vector_log_partition(eta: Tree) -> Array:
    return wishart.log_partition(eta[0], _pull(*eta[1])) + normal_log_partition(eta[1]).sum()


def _vector_data_pivot(centre: Pair) -> Pair:
    covariance = power(-1, centre[0])
    return matmul(covariance, centre[1]), jnp.linalg.cholesky(covariance)


def _vector_from_plain(t: Tree) -> Tree:
    _, own, loss = wishart.from_plain(-1, t[:2])
    pivot = loc, _ = _vector_data_pivot((unpack(t[1]), t[2]))
    distance = jnp.maximum(t[3] - (loc * t[2]).sum(), 0)
    size = t[3] + (jnp.diagonal(unpack(t[1])) * loc * loc).sum()
    return pivot, (own, (jnp.zeros_like(loc), distance)), jnp.maximum(loss, size / distance)


def _vector_inverse(
    t: Tree,
    pivot: Pair,
    loc: Array | None = None,
    count: Array | None = None,
    df: Array | None = None,
) -> Params:
    own, (weighted, square) = t
    precision = own[1] + jnp.eye(len(weighted), dtype=weighted.dtype)
    z = matmul(power(-1, precision), weighted)
    distance = square - (z * weighted).sum()
    if loc is not None:
        offset = z - solve_triangular(pivot[1], loc - pivot[0], lower=True)
        distance += (offset * matmul(precision, offset)).sum()
    found = {"loc": pivot[0] + matmul(pivot[1], z), "count": _count(distance, square, len(z))}
    return found | wishart.inverse(-1, own, pivot[1], df)


def _vector_moments(loc: Array, count: Array, df: Array, scale: Array) -> Tree:
    mean, variance = wishart.inverse_moments(df, scale)
    of_mean = _mean_moments(loc, count, df > len(loc), jnp.diagonal(mean))
    return (of_mean[0], mean), (of_mean[1], variance)


def _vector_sample(key: Array, loc: Array, count: Array, df: Array, scale: Array) -> Pair:
    first, second = random.keys(key, 2)
    factor = wishart.sample_factor(-1, first, df, scale)
    step = matmul(factor, random.normal(second, loc.shape, loc.dtype))
    return loc + step * lax.rsqrt(count), wishart.square(factor)


def _vector_log_base(log_det: Array, dim: int) -> Array:
    return -dim * LOG_ROOT_2PI - (dim + 2) / 2 * log_det


normal_inverse_wishart = Family(
    name="normal_inverse_wishart",
    params={
        "loc": sets.real_vector,
        "count": sets.positive,
        "df": wishart.degrees_of_freedom,
        "scale": sets.positive_definite,
    },
    support=sets.Product((sets.real_vector, sets.positive_definite)),
    natural=_vector_plain_natural,
    statistics=_vector_plain_statistics,
    log_base=lambda x, dim: _vector_log_base(log_det(x[1]), dim),
    log_partition=_vector_plain_log_partition,
    parameters=_vector_parameters,
    stable=Form(
        pivot=lambda loc, df, scale: (loc, jnp.linalg.cholesky(scale) * lax.rsqrt(df)),
        data_pivot=_vector_data_pivot,
        coordinates=_weigh,
        natural=_vector_natural,
        statistics=_vector_statistics,
        log_partition=_vector_log_partition,
        from_plain=_vector_from_plain,
    ),
    inverse=_vector_inverse,
    affine=Affine(
        log_base=lambda t, pivot, dim: _vector_log_base(wishart.log_det_x(-1, t[0], pivot[1]), dim)
    ),
    moments=_vector_moments,
    sampler=_vector_sample,
)
"""Pairs (mean, covariance). The covariance is inverse Wishart with this `df` and `scale`, and given
that, the mean is normal about `loc` with covariance / `count`."""
