"""The Wishart, its inverse, and the joint distributions of a normal's mean and (co)variance."""

import math
from functools import partial
from types import SimpleNamespace

import mpmath as mp
import numpy as np
from scipy import special, stats

from .base import (
    OFFSETS,
    Oracle,
    average,
    block_diagonal,
    digamma,
    log,
    loggamma,
    newton,
    positive_points,
    sqrt,
    table,
    to_float,
    trigamma,
)


def _symmetric(matrix):
    return (matrix + np.swapaxes(matrix, -1, -2)) / 2


def _det(matrix):
    """In one or two dimensions, which is far quicker than mpmath's matrices."""
    if len(matrix) == 1:
        return matrix[0, 0]
    (a, b), (c, d) = matrix
    return a * d - (b + c) ** 2 / 4


def _inverse(matrix):
    if len(matrix) == 1:
        return 1 / matrix
    (a, b), (_, d) = _symmetric(matrix)
    return np.array([[d, -b], [-b, a]]) / _det(matrix)


def _triangle(matrix):
    return _symmetric(matrix)[np.tril_indices(len(matrix))]


def _shapes(df, d):
    return np.array([(df - j) / 2 for j in range(d)])


# With `sign` 1, Y = X is Wishart. With −1, Y = X⁻¹ is, and its scale is the inverse of X's.
def _power(sign, matrix):
    return _symmetric(matrix) if sign == 1 else _inverse(matrix)


def _log_partition(sign, df, scale):
    d = len(scale)
    log_gamma = loggamma(_shapes(df, d)).sum() + d * (d - 1) * log(mp.pi) / 4
    return log_gamma + df / 2 * log(2**d * _det(scale) ** sign)


def _log_prob(sign, x, df, scale):
    trace = (_power(-sign, scale) * _power(sign, x)).sum()
    log_kernel = (sign * df - len(x) - 1) / 2 * log(_det(x)) - trace / 2
    return log_kernel - _log_partition(sign, df, scale)


def _mean_log_det(sign, df, scale):
    """E[log det Y]."""
    return digamma(_shapes(df, len(scale))).sum() + log(2 ** len(scale) * _det(scale) ** sign)


def _entropy(sign, df, scale):
    d, mean_log = len(scale), _mean_log_det(sign, df, scale)
    return _log_partition(sign, df, scale) + df * d / 2 - (df - sign * (d + 1)) / 2 * mean_log


def _natural(sign, df, scale):
    rate = _power(-sign, scale)
    return [df / 2, *_triangle(np.diag(np.diag(rate)) / 2 - rate)]


def _mean_params(sign, df, scale):
    return [_mean_log_det(sign, df, scale), *_triangle(df * _power(sign, scale))]


def _fisher(sign, df, scale):
    precision, d = _inverse(scale), len(scale)
    products = np.multiply.outer(precision, precision)
    block = (products.transpose(0, 2, 1, 3) + products.transpose(0, 2, 3, 1)) * df / 4
    of_df = trigamma(_shapes(df, d)).sum() / 4
    fisher = block_diagonal(np.array([[of_df]]), block.reshape(d * d, d * d))
    fisher[0, 1:] = fisher[1:, 0] = sign * precision.ravel() / 2
    return fisher


def _products(scale):
    return np.outer(np.diag(scale), np.diag(scale))


def _stderr(n, df, scale):
    # The estimates of df and of E[Y] are uncorrelated.
    d, squares = len(scale), _symmetric(scale) ** 2
    of_df = 1 / (trigamma(_shapes(df, d)).sum() / 4 - d / (2 * df))
    of_scale = (squares + _products(scale)) / df + squares * of_df / df**2
    return {"df": sqrt(of_df / n), "scale": sqrt(of_scale / n)}


def _mle(sign, x):
    y, d = np.array([_power(sign, row) for row in x]), x.shape[-1]
    gap = log(_det(average(y))) - average(log([_det(row) for row in y]))

    def step(df):
        excess = d * log(df / 2) - digamma(_shapes(df, d)).sum() - gap
        return excess / (trigamma(_shapes(df, d)).sum() / 2 - d / df)

    # The excess is convex and falls, and both starts lie below its root.
    df = newton(step, max(d - 1 + 1 / gap, d * (d + 1) / (2 * gap)))
    return {"df": df, "scale": _power(sign, average(y) / df)}


def _colour(sign, factors, scale):
    """Factors of X, from the Cholesky factors of Wisharts whose scale is the identity."""
    factors = factors if sign == 1 else np.linalg.inv(factors).mT
    return np.linalg.cholesky(to_float(scale)) @ factors


def _square(factors):
    return _symmetric(factors @ factors.mT)


def _point_factors(sign, df, scale):
    df, d = float(df), len(scale)
    squares = np.transpose([np.roll(positive_points(df, sqrt(2 * df)), 2 * j) for j in range(d)])
    below = np.tri(d, k=-1) * OFFSETS[::-1, None, None] / 3
    return _colour(sign, below + np.sqrt(squares)[:, None] * np.eye(d), scale)


def _drawn_factors(sign, rng, n, df, scale):
    d = len(scale)
    diagonal = np.sqrt(rng.chisquare(df - np.arange(d), (n, d)))[:, None] * np.eye(d)
    return _colour(sign, np.tril(rng.normal(size=(n, d, d)), -1) + diagonal, scale)


def _divergent(scale):
    """Off the diagonal an entry takes both signs, so that its mean is undefined."""
    return np.where(np.eye(len(scale)), mp.inf, mp.nan)


def _inverse_mean(df, scale):
    excess = df - len(scale) - 1
    return _symmetric(scale) / excess if excess > 0 else _divergent(scale)


def _inverse_variance(df, scale):
    k = df - len(scale)
    if k <= 3:
        return np.full(scale.shape, mp.inf) if k > 1 else _divergent(scale)
    top = (k + 1) * _symmetric(scale) ** 2 + (k - 1) * _products(scale)
    return top / (k * (k - 1) ** 2 * (k - 3))


def _scipy(sign, df, scale):
    frozen, d = (stats.wishart if sign == 1 else stats.invwishart)(df, scale), len(scale)
    entropy = stats.wishart(df, np.linalg.matrix_power(scale, sign)).entropy()
    # SciPy's entropy of the inverse is wrong, so it is taken from the change of variable.
    mean_log = special.digamma(_shapes(df, d)).sum() - np.linalg.slogdet(scale / 2)[1]
    return SimpleNamespace(
        logpdf=lambda x: frozen.logpdf(x.T),
        entropy=lambda: entropy - (sign == -1) * (d + 1) * mean_log,
        mean=frozen.mean,
        var=frozen.var,
    )


_SCALE, _OTHER = np.array([[2.0, 0.6], [0.6, 1.0]]), np.array([[0.7, -0.3], [-0.3, 1.5]])
_MIXED = np.outer([1e4, 1e-4], [1e4, 1e-4]) * _SCALE
_ALIGNED = np.array([[1.0, 0.99], [0.99, 1.0]])
_MATRICES = [
    *[(14.5, _SCALE), (12, _OTHER), (1e6, _SCALE), (1e6 + 1e3, _SCALE)],
    *[(7, 1e-9 * _SCALE), (1e3, 1e9 * _OTHER), (6, _MIXED), (30, _ALIGNED)],
]
_NOT_DEFINITE = [[[1.0, 2.0], [2.0, 1.0]], [[2.0, 1.0], [0.0, 2.0]], [[-1.0, 0.0], [0.0, -1.0]]]


def _matrix_oracle(sign, least_df, **moments):
    signed = {
        "points": lambda *args, **params: _square(_point_factors(*args, **params)),
        "log_prob": _log_prob,
        "entropy": _entropy,
        "fisher": _fisher,
        "natural": _natural,
        "log_partition": _log_partition,
        "mean_params": _mean_params,
        "draw": lambda *args, **params: _square(_drawn_factors(*args, **params)),
        "mle": _mle,
        "scipy": _scipy,
    }
    return Oracle(
        **{name: partial(function, sign) for name, function in signed.items()},
        **moments,
        free=("df", "scale"),
        members=table("df scale", *_MATRICES, (least_df, np.eye(2)), (4, _OTHER)),
        outside=_NOT_DEFINITE,
        datasets=table("df scale", *_MATRICES[::2], *_MATRICES[5::2], (2.5, _OTHER)),
        stderr=_stderr,
        boundary=[_OTHER.tolist()] * 7,
    )


wishart = _matrix_oracle(
    1,
    1.002,
    mean=lambda df, scale: df * _symmetric(scale),
    variance=lambda df, scale: df * (_symmetric(scale) ** 2 + _products(scale)),
)
# At a smaller df, as at a smaller shape below, too many draws overflow to be compared.
inverse_wishart = _matrix_oracle(-1, 1.2, mean=_inverse_mean, variance=_inverse_variance)


def _split(x):
    d = math.isqrt(x.shape[-1])
    return x[..., :d], x[..., d:].reshape(*x.shape[:-1], d, d)


def _join(mean, covariance):
    return np.concatenate([mean, covariance.reshape(*mean.shape[:-1], -1)], -1)


def _scatter(z, factors, loc, count):
    steps = (factors @ z[..., None])[..., 0]
    return _join(to_float(loc) + steps / math.sqrt(count), _square(factors))


def _joint_points(loc, count, df, scale):
    z = OFFSETS[[1, 4, 2, 3, 0], None] * np.cos(np.outer(range(1, 6), range(len(loc))))
    return _scatter(z, _point_factors(-1, df, scale), loc, count)


def _joint_draw(rng, n, loc, count, df, scale):
    return _scatter(
        rng.normal(size=(n, len(loc))), _drawn_factors(-1, rng, n, df, scale), loc, count
    )


def _joint_log_prob(x, loc, count, df, scale):
    mean, covariance = _split(x)
    distance = count * (mean - loc) @ _inverse(covariance) @ (mean - loc)
    volume = _det(2 * mp.pi * covariance / count)
    return _log_prob(-1, covariance, df, scale) - (distance + log(volume)) / 2


def _joint_mean(loc, count, df, scale):
    return _join(loc if df > len(loc) else loc * mp.nan, _inverse_mean(df, scale))


def _joint_variance(loc, count, df, scale):
    of_mean = np.diag(_inverse_mean(df, scale)) / count if df > len(loc) else loc * mp.nan
    return _join(of_mean, _inverse_variance(df, scale))


def _joint_entropy(loc, count, df, scale):
    of_mean = len(loc) * log(2 * mp.pi * mp.e / count) - _mean_log_det(-1, df, scale)
    return _entropy(-1, df, scale) + of_mean / 2


def _joint_fisher(loc, count, df, scale):
    of_mean = block_diagonal(count * df * _inverse(scale), [[len(loc) / (2 * count**2)]])
    return block_diagonal(of_mean, _fisher(-1, df, scale))


def _joint_natural(loc, count, df, scale):
    return [*_natural(-1, df, scale + count * np.outer(loc, loc)), *count * loc, -count / 2]


def _joint_log_partition(loc, count, df, scale):
    return _log_partition(-1, df, scale) - len(loc) * log(count) / 2


def _joint_mean_params(loc, count, df, scale):
    weighted = df * _inverse(scale) @ loc
    return [*_mean_params(-1, df, scale), *weighted, loc @ weighted + len(loc) / count]


def _joint_mle(x):
    means, covariances = _split(x)
    pairs = list(zip(means, map(_inverse, covariances), strict=True))
    loc = _inverse(sum(y for _, y in pairs)) @ sum(y @ mean for mean, y in pairs)
    distance = sum((mean - loc) @ y @ (mean - loc) for mean, y in pairs) / len(x)
    return {"loc": loc, "count": len(loc) / distance, **_mle(-1, covariances)}


def _joint_stderr(n, loc, count, df, scale):
    of_loc, of_count = np.diag(scale) / (count * df), 2 * count**2 / len(loc)
    return {"loc": sqrt(of_loc / n), "count": sqrt(of_count / n), **_stderr(n, df, scale)}


def _joint_scipy(loc, count, df, scale):
    d, outer = len(loc), _scipy(-1, df, scale)
    mean_log = special.digamma(_shapes(df, d)).sum() - np.linalg.slogdet(scale / 2)[1]

    def logpdf(x):
        mean, covariance = _split(x)
        factor = np.linalg.cholesky(covariance / count)
        z = np.linalg.solve(factor, (mean - loc)[..., None])[..., 0]
        inner = stats.norm.logpdf(z).sum(-1) - np.linalg.slogdet(factor)[1]
        return inner + outer.logpdf(covariance)

    return SimpleNamespace(
        logpdf=logpdf,
        entropy=lambda: outer.entropy() + d * stats.norm(0, count**-0.5).entropy() - mean_log / 2,
        mean=lambda: np.append(loc, outer.mean()),
        var=lambda: np.append(np.diag(np.atleast_2d(outer.mean())) / count, outer.var()),
    )


_JOINT = {
    "points": _joint_points,
    "log_prob": _joint_log_prob,
    "mean": _joint_mean,
    "variance": _joint_variance,
    "entropy": _joint_entropy,
    "natural": _joint_natural,
    "log_partition": _joint_log_partition,
    "mean_params": _joint_mean_params,
    "draw": _joint_draw,
}
_JOINT_MATRICES = [
    *[([0.5, -1], 2, 14.5, _SCALE), ([-0.3, 0.2], 0.7, 12, _OTHER)],
    *[([1, -2], 1e6, 1e6, 1e6 * _SCALE), ([1e-5, 0], 1e-3, 7, 1e-9 * _SCALE)],
    *[([1e4, 1e-4], 3, 6, _MIXED), ([1, 1], 1, 30, _ALIGNED)],
    ([1e5, -3e4], 1, 10, 10 * _SCALE),
]

normal_inverse_wishart = Oracle(
    **_JOINT,
    free=("loc", "count", "df", "scale"),
    members=table(
        "loc count df scale",
        *_JOINT_MATRICES,
        ([1e5 + 0.5, -3e4], 1.1, 11, 10 * _SCALE),
        ([1.001, -2], 1e6, 1e6 + 1e3, 1e6 * _SCALE),
        ([0, 0], 1, 1.2, np.eye(2)),
        ([0, 1], 1, 2.5, _OTHER),
    ),
    outside=[[0.0, 0.0, *np.ravel(matrix)] for matrix in _NOT_DEFINITE],
    fisher=_joint_fisher,
    datasets=table("loc count df scale", *_JOINT_MATRICES),
    mle=_joint_mle,
    stderr=_joint_stderr,
    scipy=_joint_scipy,
    # The covariances differ, but the means do not.
    boundary=[[0.1, -7.3, *matrix.ravel()] for matrix in (_SCALE, _OTHER, _ALIGNED)],
)


def _as_matrices(function):
    """The inverse gamma is the inverse Wishart in one dimension, with both parameters doubled."""
    return lambda *leading, loc, count, shape, scale: function(
        *leading, np.array([loc]), count, 2 * shape, np.array([[2 * scale]])
    )


def _as_numbers(found):
    loc, count, df, scale = (np.ravel(value)[0] for value in found.values())
    return {"loc": loc, "count": count, "shape": df / 2, "scale": scale / 2}


_DOUBLED = np.array([1, 1, 2, 2])
_JOINT_NUMBERS = [
    *[(0.5, 2, 7.5, 1.5), (-0.3, 0.7, 6, 4), (1, 1e6, 1e6, 1e6), (1e-9, 1e-3, 3, 1e-18)],
    *[(-1e9, 3, 1.5, 1e18), (1e5, 1, 5, 5), (0, 1, 0.25, 1)],
]

normal_inverse_gamma = Oracle(
    **{name: _as_matrices(function) for name, function in _JOINT.items()},
    free=("loc", "count", "shape", "scale"),
    members=table(
        "loc count shape scale",
        *_JOINT_NUMBERS,
        *[(1e5 + 0.5, 1.1, 6, 5), (1.001, 1e6, 1e6 + 1e3, 1e6), (0, 1, 0.1, 1), (1, 1, 0.8, 2)],
    ),
    outside=[[0.0, -1.0], [1.0, -1e-9]],
    fisher=lambda **params: _as_matrices(_joint_fisher)(**params) * np.outer(_DOUBLED, _DOUBLED),
    datasets=table("loc count shape scale", *_JOINT_NUMBERS),
    mle=lambda x: _as_numbers(_joint_mle(x)),
    stderr=lambda n, **params: _as_numbers(_as_matrices(_joint_stderr)(n, **params)),
    scipy=_as_matrices(_joint_scipy),
    # The means differ, but the variances do not.
    boundary=[[mean, 0.1] for mean in (0.0, 1.0, 3.0)],
)
