"""The Dirichlet, the beta as its case of two parts, and the multivariate normal."""

import mpmath as mp
import numpy as np
from scipy import stats

from .base import (
    ALMOST_ONE,
    OFFSETS,
    TINY,
    Oracle,
    average,
    beta_points,
    block_diagonal,
    column,
    digamma,
    inverse,
    log,
    loggamma,
    newton,
    positive_points,
    sqrt,
    table,
    to_float,
    trigamma,
    xlogy,
)
from .tails import beta_tails


def _log_beta(concentration):
    return loggamma(concentration).sum() - loggamma(concentration.sum())


def _mean_logs(concentration):
    return digamma(concentration) - digamma(concentration.sum())


def _dirichlet_log_prob(x, concentration):
    return xlogy(concentration - 1, x / x.sum()).sum() - _log_beta(concentration)


def _dirichlet_variance(concentration):
    total = concentration.sum()
    return (concentration / total) * (1 - concentration / total) / (total + 1)


def _dirichlet_entropy(concentration):
    return _log_beta(concentration) - (concentration - 1) @ _mean_logs(concentration)


def _dirichlet_fisher(concentration):
    return np.diag(trigamma(concentration)) - trigamma(concentration.sum())


def _dirichlet_points(concentration):
    parts = [np.roll(positive_points(a, sqrt(a)), 2 * k) for k, a in enumerate(concentration)]
    points = np.transpose(parts)
    for row, point in enumerate(points):
        # A runner-up of this size keeps the largest part below 1 in float32.
        second, largest = np.argsort(point)[-2:]
        point[second] = max(point[second], point[largest] * 2.0**-22 * (row + 1))
    return points / points.sum(axis=1, keepdims=True)


def _dirichlet_mle(x):
    x = x / x.sum(axis=1, keepdims=True)
    mean, logs = average(x), average(log(x))

    def objective(a):
        return a @ logs - _log_beta(a)

    def step(a):
        change, level = inverse(_dirichlet_fisher(a)) @ (logs - _mean_logs(a)), objective(a)
        while min(a + change) <= 0 or objective(a + change) < level:
            change = change / 2
        return change

    # Stirling's formula gives the total; no part is much below -1 / E log x.
    total = (len(mean) - 1) / (2 * mean @ (log(mean) - logs))
    return newton(step, np.maximum(mean * total, -1 / (2 * logs - 1)))


def _pair(function):
    return lambda a, b: function(np.array([a, b]))


beta = Oracle(
    free=("a", "b"),
    members=table(
        "a b",
        *[(2.5, 4), (0.8, 1.5), (1, 1), (1e-3, 1e-3), (1, 1e-3), (1e6, 1e-3), (1e-3, 1e6)],
        *[(2, 1e6), (1e6, 1), (1e6, 1e6), (1e6 + 1e3, 1e6), (30, 1e3)],
    ),
    points=beta_points,
    outside=[-0.5, 1.5],
    log_prob=lambda x, a, b: _dirichlet_log_prob(np.array([x, 1 - x]), np.array([a, b])),
    mean=lambda a, b: a / (a + b),
    variance=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    entropy=_pair(_dirichlet_entropy),
    fisher=_pair(_dirichlet_fisher),
    natural=lambda a, b: [a, b],
    log_partition=_pair(_log_beta),
    mean_params=_pair(_mean_logs),
    draw=lambda rng, n, a, b: np.clip(rng.beta(a, b, n), TINY, ALMOST_ONE),
    datasets=table(
        "a b", (2.5, 4), (0.8, 1.5), (0.5, 0.5), (0.05, 3), (2, 1e6), (1e3, 5), (1e6, 1e6)
    ),
    mle=lambda x: dict(zip("ab", _dirichlet_mle(np.stack([x, 1 - x], axis=1)), strict=True)),
    scipy=lambda a, b: stats.beta(a, b),
    tails=beta_tails,
    boundary=[0.1] * 7,
)

dirichlet = Oracle(
    free=("concentration",),
    members=column(
        "concentration",
        *[(2.5, 4, 1.5), (0.8, 1.5, 3), (1, 1, 1), (1e-3, 1e-3, 1e-3), (1e-3, 1, 1e6)],
        *[(1e6, 1e-3, 1e-3), (1e6, 1e6, 1e-3), (2, 1e6, 3), (30, 1e3, 200)],
        *[(1e6, 1e6, 1e6), (1e6 + 1e3, 1e6, 1e6)],
    ),
    points=_dirichlet_points,
    outside=[[-0.25, 0.5, 0.75], [0.25, 0.25, 0.25], [0.5, 0.5, 0.5]],
    log_prob=_dirichlet_log_prob,
    mean=lambda concentration: concentration / concentration.sum(),
    variance=_dirichlet_variance,
    entropy=_dirichlet_entropy,
    fisher=_dirichlet_fisher,
    natural=lambda concentration: concentration,
    log_partition=_log_beta,
    mean_params=_mean_logs,
    draw=lambda rng, n, concentration: np.clip(rng.dirichlet(concentration, n), TINY, ALMOST_ONE),
    datasets=column(
        "concentration",
        *[(2.5, 4, 1.5), (0.8, 1.5, 3), (0.05, 2, 3), (0.3, 0.3, 0.3), (2, 1e6, 3)],
        *[(30, 1e3, 200), (1e6, 1e6, 1e6)],
    ),
    mle=lambda x: {"concentration": _dirichlet_mle(x)},
    scipy=lambda concentration: stats.dirichlet(concentration),
    boundary=[[0.2, 0.3, 0.5]] * 7,
)


def _symmetric(matrix):
    return (matrix + matrix.T) / 2


def _precision(covariance):
    return inverse(_symmetric(covariance))


def _log_det(covariance):
    return log(mp.det(mp.matrix(_symmetric(covariance).tolist())))


def _triangle(matrix):
    return matrix[np.tril_indices(len(matrix))]


def _colour(z, loc, covariance):
    return to_float(loc) + z @ np.linalg.cholesky(to_float(covariance)).T


def _normal_log_prob(x, loc, covariance):
    distance = (x - loc) @ _precision(covariance) @ (x - loc)
    return -(distance + _log_det(covariance) + len(loc) * log(2 * mp.pi)) / 2


def _normal_fisher(loc, covariance):
    precision, d = _precision(covariance), len(loc)
    products = np.multiply.outer(precision, precision)
    block = (products.transpose(0, 2, 1, 3) + products.transpose(0, 2, 3, 1)) / 4
    return block_diagonal(precision, block.reshape(d * d, d * d))


def _normal_natural(loc, covariance):
    precision = _precision(covariance)
    return [*precision @ loc, *_triangle(np.diag(np.diag(precision)) / 2 - precision)]


def _normal_mle(x):
    centred = x - average(x)
    return {"loc": average(x), "covariance": centred.T @ centred / len(x)}


def _normal_stderr(n, loc, covariance):
    variances = np.diag(covariance)
    spread = np.outer(variances, variances) + _symmetric(covariance) ** 2
    return {"loc": sqrt(variances / n), "covariance": sqrt(spread / n)}


_COVARIANCE = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.3], [-0.4, 0.3, 1.5]])
_UNITS = np.array([1e-9, 1, 1e9])
_NORMALS = table(
    "loc covariance",
    ([0.5, -1, 2], _COVARIANCE),
    ([-0.3, 0.2, 1], [[1, -0.2, 0.1], [-0.2, 0.5, 0.2], [0.1, 0.2, 2]]),
    ([0, 0, 0], np.eye(3)),
    ([1e5, -1e5, 3e4], _COVARIANCE),
    ([1e5 + 0.5, -1e5, 3e4], 1.1 * _COVARIANCE),
    ([1e-9, 0, -1e-4], 1e-18 * _COVARIANCE),
    ([1e9, 0, -1e14], 1e18 * _COVARIANCE),
    (_UNITS, np.outer(_UNITS, _UNITS) * _COVARIANCE),
    ([1, 2, 3], 0.99 + 0.01 * np.eye(3)),
)

multivariate_normal = Oracle(
    free=("loc", "covariance"),
    members=_NORMALS,
    points=lambda loc, covariance: _colour(
        OFFSETS[:, None] * np.cos(np.outer(range(1, 6), range(len(loc)))), loc, covariance
    ),
    outside=[],
    log_prob=_normal_log_prob,
    mean=lambda loc, covariance: loc,
    variance=lambda loc, covariance: np.diag(covariance),
    entropy=lambda loc, covariance: (_log_det(covariance) + len(loc) * log(2 * mp.pi * mp.e)) / 2,
    fisher=_normal_fisher,
    natural=_normal_natural,
    log_partition=lambda loc, covariance: (
        (loc @ _precision(covariance) @ loc + _log_det(covariance)) / 2
    ),
    mean_params=lambda loc, covariance: [
        *loc,
        *_triangle(_symmetric(covariance) + np.outer(loc, loc)),
    ],
    draw=lambda rng, n, loc, covariance: _colour(rng.normal(size=(n, len(loc))), loc, covariance),
    datasets=_NORMALS,
    mle=_normal_mle,
    stderr=_normal_stderr,
    scipy=lambda loc, covariance: stats.multivariate_normal(loc, covariance),
    # The last coordinate is the sum of the other two.
    boundary=[[a, b, a + b] for a in (0.0, 1.0, 3.0) for b in (-1.0, 2.0)],
)
