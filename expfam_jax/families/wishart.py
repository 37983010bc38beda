"""The Wishart and its inverse: Y = X^sign has density ∝ det Y^(a − (d + 1)/2) exp(−tr R Y).

Here a is df / 2, and the rate R is scale^−sign / 2. The stable form is the gamma's, for matrices.
Its pivot is the Cholesky factor of the X at which Y is its mean, and makes that Y the identity:

    T = (log det Y − tr(Y − I), Y − I, 0, 0)        η = (a, a I − R, R, a triangular factor of R)

The factor rides along because R, in the units of a distant member, may round to a singular matrix.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form
from expfam_jax.core.family import Family
from expfam_jax.families.gamma import Pair
from expfam_jax.special import deviance, divide, log1pmx, log_gamma, log_gamma_remainder
from expfam_jax.statistics import pack, unpack
from expfam_jax.trees import Params, Tree

matmul = partial(jnp.matmul, precision="highest")
# A difference that is at least this share of its terms has digits enough.
RESOLVED = 1e-3


def _eye(like: Array) -> Array:
    return jnp.eye(len(like), dtype=like.dtype)


def square(factor: Array) -> Array:
    """factor factorᵀ, exactly symmetric."""
    product = matmul(factor, factor.T)
    return product / 2 + product.T / 2


def power(sign: int, matrix: Array) -> Array:
    """A positive definite matrix, or its inverse."""
    return matrix if sign == 1 else cho_solve((jnp.linalg.cholesky(matrix), True), _eye(matrix))


def log_det(matrix: Array) -> Array:
    return 2 * jnp.log(jnp.diagonal(jnp.linalg.cholesky(matrix))).sum()


def _shapes(shape: Array, dim: int) -> Array:
    """The arguments of the gamma functions whose product is the multivariate one."""
    return shape - jnp.arange(dim, dtype=shape.dtype) / 2


def _log_pi_factor(dim: int) -> float:
    return dim * (dim - 1) / 4 * math.log(math.pi)


def plain_natural(sign: int, df: Array, scale: Array) -> Pair:
    return df / 2, pack(-power(-sign, scale) / (1 + _eye(scale)))


def _rate(triangle: Array) -> Array:
    return -(matrix := unpack(triangle)) * (1 + _eye(matrix)) / 2


def plain_log_partition(eta: Pair, dim: int) -> Array:
    log_gammas = log_gamma(_shapes(eta[0], dim)).sum() + _log_pi_factor(dim)
    return log_gammas - eta[0] * log_det(_rate(eta[1]))


def parameters(sign: int, eta: Pair) -> Params:
    return {"df": 2 * eta[0], "scale": unpack(pack(power(-sign, 2 * _rate(eta[1]))))}


def relative(sign: int, matrix: Array, pivot: Array) -> Array:
    """A factor of matrix^sign in the pivot's units: lower triangular, or upper for the inverse."""
    factor = jnp.linalg.cholesky(matrix)
    if sign == 1:
        return solve_triangular(pivot, factor, lower=True)
    return solve_triangular(factor, pivot, lower=True).T


def _gap(factor: Array) -> Array:
    """log det Y − tr(Y − I), from a triangular factor of Y, as a sum of terms of one sign."""
    root = jnp.diagonal(factor)
    along = log1pmx((root - 1) * (root + 1), 2 * jnp.log(root))
    return along.sum() - ((factor - jnp.diag(root)) ** 2).sum()


def statistics(factor: Array) -> Tree:
    """The stable T, from a triangular factor of Y."""
    gap, step, zero = _gap(factor), factor - _eye(factor), jnp.zeros_like(factor)
    # Where Y overflows, the gap alone says that the density is 0.
    return gap, jnp.where(gap > -jnp.inf, step + step.T + matmul(step, step.T), 0), zero, zero


def natural(sign: int, df: Array, scale: Array, pivot: Array) -> Tree:
    factor = relative(-sign, scale, pivot) * math.sqrt(0.5)
    rate = matmul(factor, factor.T)
    return df / 2, df / 2 * _eye(rate) - rate, rate, factor


def _remainder(shape: Array, dim: int) -> Array:
    """The multivariate log Γ(a), less dim · (a log a − a)."""
    shapes, lags = _shapes(shape, dim), _shapes(jnp.zeros_like(shape), dim)
    terms = log_gamma_remainder(shapes) + deviance(shapes, shape, lags) + lags * jnp.log(shape)
    return terms.sum() + _log_pi_factor(dim)


def _at_pivot(shape: Array, dim: int) -> Tree:
    eye = jnp.eye(dim, dtype=shape.dtype)
    return (shape, None, shape * eye, jnp.sqrt(shape) * eye), _remainder(shape, dim)


def log_partition(eta: Tree, other: Array | float = 0) -> Array:
    """The stable A, where η holds R plus some `other` matrix."""
    shape, _, total, carried = eta
    # Only the sum is a natural parameter, so ∇A must read it wherever it keeps its digits.
    sound = (jnp.diagonal(carried) ** 2 > RESOLVED * jnp.diagonal(total)).all()
    factor = jnp.linalg.cholesky(jnp.where(sound, total - other, _eye(total)))
    factor = jnp.where(sound, factor, carried)
    return _remainder(shape, len(factor)) - shape * _gap(factor / jnp.sqrt(shape))


def log_det_x(sign: int, t: Tree, pivot: Array) -> Array:
    return sign * (t[0] + jnp.trace(t[1])) + 2 * jnp.log(jnp.diagonal(pivot)).sum()


def from_plain(sign: int, t: Pair) -> Tree:
    mean = unpack(t[1])
    squares = jnp.diagonal(jnp.linalg.cholesky(mean)) ** 2
    gap, zero = t[0] - jnp.log(squares).sum(), jnp.zeros_like(mean)
    size = (jnp.diagonal(mean) / squares + abs(jnp.log(squares))).sum()
    loss = size / jnp.clip(-gap, 0, 1)
    return jnp.linalg.cholesky(power(sign, mean)), (gap, zero, zero, zero), loss


def solve_shape(at_mean: Array, mean: Array, dim: int) -> Array:
    """The estimate of a, from the first stable statistic at the mean of Y and from its own mean."""
    # Constant data that miss the pivot by a rounding leave a gap that is rounding too.
    exists = at_mean - mean > -1e-4 * mean
    gap = jnp.where(exists, at_mean - mean, 1)

    def newton(_: int, shape: Array) -> Array:
        # The gap's reciprocal is nearly linear in the shape, and less so as dim grows.
        slope = jax.grad(partial(_remainder, dim=dim))
        value, change = jax.jvp(slope, (shape,), (shape,))
        return shape - shape * divide(value, change) * divide(-value - gap, gap)

    below = jnp.maximum((dim - 1) / 2 + 0.5 / gap, dim * (dim + 1) / 4 / gap)
    shape = lax.fori_loop(0, 5 + dim.bit_length(), newton, lax.stop_gradient(below))
    return jnp.where(exists, shape, jnp.inf)


def inverse(sign: int, t: Tree, pivot: Array, df: Array | None = None) -> Params:
    factor = jnp.linalg.cholesky(_eye(pivot) + t[1])
    if df is None:
        # Adding the identity rounds away what the diagonal must keep.
        across = (jnp.tril(factor, -1) ** 2).sum(1)
        at_mean = (log1pmx(jnp.diagonal(t[1]) - across) - across).sum()
        df = 2 * solve_shape(at_mean, t[0], len(pivot))
    if sign == 1:
        return {"df": df, "scale": square(matmul(pivot, factor)) / df}
    return {"df": df, "scale": square(solve_triangular(factor, pivot.T, lower=True).T) * df}


def sample_factor(sign: int, key: Array, df: Array, scale: Array) -> Array:
    """A factor of one draw, by Bartlett's decomposition."""
    first, second = random.keys(key, 2)
    limits, dim = jnp.finfo(scale.dtype), len(scale)
    logs = jnp.maximum(random.log_gamma(first, _shapes(df / 2, dim)), math.log(limits.tiny))
    below = jnp.tril(random.normal(second, scale.shape, scale.dtype), -1)
    bartlett, root = below + jnp.diag(math.sqrt(2) * jnp.exp(logs / 2)), jnp.linalg.cholesky(scale)
    if sign == 1:
        return matmul(root, bartlett)
    # Near the least df, most draws of the inverse lie beyond the range of the type.
    most = math.sqrt(limits.max / (2 * dim))
    return jnp.clip(solve_triangular(bartlett, root.T, lower=True).T, -most, most)


def inverse_moments(df: Array, scale: Array) -> Pair:
    """The inverse Wishart's mean and variance. Off the diagonal, entries take both signs."""
    k, scale = df - len(scale), (scale + scale.T) / 2
    mean = scale / jnp.where(k > 1, k - 1, 1)
    finite = jnp.where(k > 3, k, 4)
    share = mean / jnp.sqrt(finite * (finite - 3))
    variance = (k + 1) * share * share + jnp.outer((k - 1) * jnp.diag(share), jnp.diag(share))
    divergent = jnp.where((_eye(scale) == 1) | (k > 1), jnp.inf, jnp.nan).astype(scale.dtype)
    return jnp.where(k > 1, mean, divergent), jnp.where(k > 3, variance, divergent)


def degrees_of_freedom(dim: int) -> sets.Set:
    return sets.Interval(dim - 1)


def _x(t: Tree, pivot: Array) -> Array:
    x = matmul(matmul(pivot, _eye(pivot) + t[1] - t[2]), pivot.T)
    return x / 2 + x.T / 2


def _family(name: str, sign: int) -> Family:
    return Family(
        name=name,
        params={"df": degrees_of_freedom, "scale": sets.positive_definite},
        support=sets.positive_definite,
        natural=lambda df, scale: plain_natural(sign, df, scale),
        statistics=lambda x: (sign * log_det(x), pack(power(sign, x))),
        log_base=lambda x: -(len(x) + 1) / 2 * log_det(x),
        log_partition=plain_log_partition,
        parameters=partial(parameters, sign),
        stable=Form(
            pivot=lambda df, scale: jnp.linalg.cholesky(scale) * df ** (sign / 2),
            at_pivot=lambda df, dim: _at_pivot(df / 2, dim),
            data_pivot=lambda centre: jnp.linalg.cholesky(power(sign, centre)),
            coordinates=partial(power, sign),
            natural=partial(natural, sign),
            statistics=lambda x, pivot: statistics(relative(sign, x, pivot)),
            log_partition=lambda eta: log_partition(eta),
            from_plain=partial(from_plain, sign),
        ),
        inverse=partial(inverse, sign),
        affine=Affine(
            x=_x if sign == 1 else None,
            log_base=lambda t, pivot: -(len(pivot) + 1) / 2 * log_det_x(sign, t, pivot),
        ),
        moments=None if sign == 1 else inverse_moments,
        sampler=lambda key, df, scale: square(sample_factor(sign, key, df, scale)),
    )


wishart = _family("wishart", 1)
"""The sum of `df` outer products of normal vectors with covariance `scale`, for any df > d − 1."""

inverse_wishart = _family("inverse_wishart", -1)
"""X⁻¹ is Wishart, with `df` degrees of freedom and the inverse of `scale`."""
