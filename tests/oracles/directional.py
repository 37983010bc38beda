"""Families on the circle and on spheres."""

import functools

import mpmath as mp
import numpy as np
from scipy import stats

from .base import (
    OFFSETS,
    Oracle,
    average,
    beta_points,
    block_diagonal,
    log,
    loggamma,
    newton,
    sqrt,
    table,
    to_float,
)
from .tails import integrate_tails


@functools.lru_cache(maxsize=1024)
def _bessel(order, kappa):
    return mp.besseli(order, kappa, maxterms=10**6, maxprec=10**5)


def _log_partition(d, kappa):
    """log E exp(κ x₁) under the uniform distribution on the sphere in d dimensions."""
    order = mp.mpf(d) / 2 - 1
    return log(_bessel(order, kappa)) + loggamma(order + 1) - order * log(kappa / 2)


def _length(d, kappa):
    """The mean of the cosine between x and the direction."""
    return _bessel(d / 2, kappa) / _bessel(d / 2 - 1, kappa)


def _spread(d, kappa):
    """The variance of that cosine."""
    length = _length(d, kappa)
    return 1 - length**2 - (d - 1) * length / kappa


def _log_normalizer(d, kappa):
    return _log_partition(d, kappa) + log(2) + d * log(mp.pi) / 2 - loggamma(d / 2)


def _entropy(d, kappa):
    return _log_normalizer(d, kappa) - kappa * _length(d, kappa)


def _concentration(d, length):
    # The length is concave in κ and the start lies below the root, so Newton cannot overshoot.
    start = (d - 1) * length / (1 - length**2)
    return newton(lambda kappa: (length - _length(d, kappa)) / _spread(d, kappa), start)


def _circle(angle):
    return np.array([mp.cos(angle), mp.sin(angle)])


def _angle_variance(loc, concentration):
    width = min(mp.pi, 20 / sqrt(concentration))

    def integrand(u):
        return u**2 * mp.exp(-2 * concentration * mp.sin(width * u / 2) ** 2)

    with mp.workdps(25):
        integral = mp.quad(integrand, mp.linspace(0, 1, 5), method="gauss-legendre")
    return 2 * width**3 * integral * mp.exp(concentration - _log_normalizer(2, concentration))


def _angle_tails(x, loc, concentration):
    constant = _log_normalizer(2, concentration)
    return integrate_tails(lambda y: concentration * mp.cos(y) - constant, x - loc, -mp.pi, +mp.pi)


def _angle_points(loc, concentration):
    angles = float(loc) + OFFSETS * min(0.5, float(concentration) ** -0.5)
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _angle_mle(x):
    cos, sin = average(np.array([_circle(angle) for angle in x]))
    return {"loc": mp.atan2(sin, cos), "concentration": _concentration(2, mp.hypot(cos, sin))}


_ANGLES = [(0.5, 2), (-1, 0.8), (2, 30), (3.14, 1e3), (-3.1, 5), (1, 1e6)]

von_mises = Oracle(
    free=("loc", "concentration"),
    members=table(
        "loc concentration", *_ANGLES, (1.001, 1e6), (0, 1e-3), (-2, 0.05), (0, 10), (0, 1e5)
    ),
    points=_angle_points,
    outside=[],
    log_prob=lambda x, loc, concentration: (
        concentration * mp.cos(x - loc) - _log_normalizer(2, concentration)
    ),
    mean=lambda loc, concentration: loc,
    variance=_angle_variance,
    entropy=lambda loc, concentration: _entropy(2, concentration),
    fisher=lambda loc, concentration: np.diag(
        [concentration * _length(2, concentration), _spread(2, concentration)]
    ),
    natural=lambda loc, concentration: _circle(loc) * concentration,
    log_partition=lambda loc, concentration: _log_partition(2, concentration),
    mean_params=lambda loc, concentration: _circle(loc) * _length(2, concentration),
    draw=lambda rng, n, loc, concentration: rng.vonmises(loc, concentration, n),
    datasets=table("loc concentration", *_ANGLES, (-2, 0.05)),
    mle=_angle_mle,
    scipy=lambda loc, concentration: stats.vonmises(concentration, loc),
    ends=lambda loc, concentration: (loc - mp.pi, loc + mp.pi),
    tails=_angle_tails,
    angle=True,
    boundary=[0.1] * 7,
)


def _unit(vector):
    return vector / (vector @ vector) ** 0.5


def _sphere_points(direction, concentration):
    # (1 - cosine) / 2 is placed as if it were a beta with its mean and variance.
    d, direction = len(direction), to_float(_unit(direction))
    mean = (1 - _length(d, concentration)) / 2
    total = 4 * mean * (1 - mean) / _spread(d, concentration) - 1
    half = beta_points(total * mean, total * (1 - mean))[:, None]
    tangents = np.sin(np.outer(range(1, 6), np.arange(d) ** 2 + 1))
    tangents = np.array([_unit(t - (t @ direction) * direction) for t in tangents])
    return (1 - 2 * half) * direction + 2 * np.sqrt(half * (1 - half)) * tangents


def _sphere_mean(direction, concentration):
    return _unit(direction) * _length(len(direction), concentration)


def _sphere_variance(direction, concentration):
    d, along = len(direction), _unit(direction) ** 2
    across = _length(d, concentration) / concentration
    return along * _spread(d, concentration) + (1 - along) * across


def _sphere_fisher(direction, concentration):
    d, direction = len(direction), _unit(direction)
    tangent = np.eye(d, dtype=object) - np.outer(direction, direction)
    across = concentration * _length(d, concentration)
    return block_diagonal(tangent * across, [[_spread(d, concentration)]])


def _sphere_mle(x):
    mean = average(np.array([_unit(point) for point in x]))
    return {"direction": _unit(mean), "concentration": _concentration(len(mean), sqrt(mean @ mean))}


def _sphere_stderr(n, direction, concentration):
    d = len(direction)
    across = n * concentration * _length(d, concentration)
    return {
        "direction": sqrt((1 - _unit(direction) ** 2) / across),
        "concentration": 1 / sqrt(n * _spread(d, concentration)),
    }


def _sphere_scipy(direction, concentration):
    return stats.vonmises_fisher(_unit(direction), concentration)


def _directions(*rows):
    return table("direction concentration", *[(_unit(to_float(v)), kappa) for v, kappa in rows])


_DIRECTIONS = [
    ([2, -1, 2], 3),
    ([1, 4, -8], 1.2),
    ([0, 0, 1], 30),
    ([-6, 2, 3], 1e3),
    ([2, -1, 2], 1e6),
    ([1, 1, 1], 0.05),
]

von_mises_fisher = Oracle(
    free=("direction", "concentration"),
    members=_directions(*_DIRECTIONS, ([2, -1, 2.003], 1e6), ([-1, 0, 0], 1e-3), ([1, 0, 0], 1e5)),
    wide=[
        _directions(
            *[
                (np.cos((k + 1) * np.arange(1, d + 1)), kappa)
                for k, kappa in enumerate([10, 300, 1e-3, 1, 1e3, 1e4, 1e6])
            ]
        )
        for d in (2, 1024)
    ],
    points=_sphere_points,
    outside=[[0.0, 0.0, 0.0], [0.5, 0.5, 0.5], [1.0, 1.0, 0.0]],
    log_prob=lambda x, direction, concentration: (
        concentration * (_unit(x) @ _unit(direction)) - _log_normalizer(len(x), concentration)
    ),
    mean=_sphere_mean,
    variance=_sphere_variance,
    entropy=lambda direction, concentration: _entropy(len(direction), concentration),
    fisher=_sphere_fisher,
    natural=lambda direction, concentration: _unit(direction) * concentration,
    log_partition=lambda direction, concentration: _log_partition(len(direction), concentration),
    mean_params=_sphere_mean,
    draw=lambda rng, n, **params: _sphere_scipy(**params).rvs(n, random_state=rng),
    datasets=_directions(*_DIRECTIONS),
    mle=_sphere_mle,
    stderr=_sphere_stderr,
    scipy=_sphere_scipy,
    boundary=[[0.6, 0.0, 0.8]] * 7,
)
