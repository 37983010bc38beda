"""Families of positive numbers whose shape is estimated."""

import mpmath as mp
import numpy as np
from scipy import stats

from .base import (
    TINY,
    Oracle,
    average,
    column,
    digamma,
    exp,
    log,
    loggamma,
    newton,
    positive_points,
    sqrt,
    table,
    trigamma,
    xlogy,
)
from .tails import gamma_tails


def _gamma_log_prob(x, shape, rate):
    return shape * log(rate) + xlogy(shape - 1, x) - rate * x - loggamma(shape)


def _gamma_entropy(shape, rate):
    return shape - log(rate) + loggamma(shape) + (1 - shape) * digamma(shape)


def _gamma_mle(x):
    # log a - ψ(a) is convex, falls and exceeds 1 / 2a, so Newton climbs to the root from there.
    gap = log(average(x)) - average(log(x))
    shape = newton(lambda a: (log(a) - digamma(a) - gap) / (trigamma(a) - 1 / a), 1 / (2 * gap))
    return {"shape": shape, "rate": shape / average(x)}


def _chi_squared_mle(x):
    # ψ is concave and the start lies below the root, so Newton cannot overshoot.
    y = average(log(x / 2))
    return {"df": 2 * newton(lambda a: (y - digamma(a)) / trigamma(a), 1 / mp.log1p(exp(-y)))}


def _inverse_gaussian_log_prob(x, mean, shape):
    return log(shape / (2 * mp.pi * x**3)) / 2 - shape * (x - mean) ** 2 / (2 * mean**2 * x)


def _inverse_gaussian_entropy(mean, shape):
    mean_log = log(mean) - exp(2 * shape / mean) * mp.e1(2 * shape / mean)
    return (log(2 * mp.pi * mp.e / shape) + 3 * mean_log) / 2


def _inverse_gaussian_tails(x, mean, shape):
    z, mirrored = (sqrt(shape / x) * (x / mean + sign) for sign in (-1, 1))
    image = exp(2 * shape / mean) * mp.ncdf(-mirrored)
    return mp.ncdf(z) + image, mp.ncdf(-z) - image


def _inverse_gaussian_roots(z, mean, shape):
    """The x at which (x - mean) sqrt(shape / x) / mean equals z."""
    return mean * np.exp(2 * np.arcsinh(z * np.sqrt(mean / shape) / 2))


def _inverse_gaussian_draw(rng, n, mean, shape):
    # NumPy's sampler subtracts nearly equal numbers where mean / shape is large.
    small = _inverse_gaussian_roots(-abs(rng.normal(size=n)), mean, shape)
    return np.where(rng.random(n) < mean / (mean + small), small, mean**2 / small)


gamma = Oracle(
    free=("shape", "rate"),
    members=table(
        "shape rate",
        *[(2.5, 1.5), (0.8, 0.4), (1, 1), (30, 2), (1e-3, 1), (1e-3, 1e-9), (1e3, 1e-3)],
        *[(1e6, 1), (1e6 + 100, 1), (1e6, 1e9), (3, 1e-9), (3, 1e9)],
    ),
    spellings=table(
        "shape scale", (2.5, 0.7), (0.8, 3), (1e-3, 10), (1e6, 3), (3, 1e-9), (3, 1e9), (1e6, 1e-9)
    ),
    first=lambda shape, scale: {"shape": shape, "rate": 1 / scale},
    points=lambda shape, rate: positive_points(shape / rate, sqrt(shape) / rate),
    outside=[-1.0, -1e-9],
    log_prob=_gamma_log_prob,
    mean=lambda shape, rate: shape / rate,
    variance=lambda shape, rate: shape / rate**2,
    entropy=_gamma_entropy,
    fisher=lambda shape, rate: [[trigamma(shape), -1 / rate], [-1 / rate, shape / rate**2]],
    natural=lambda shape, rate: [shape, -rate],
    log_partition=lambda shape, rate: loggamma(shape) - shape * log(rate),
    mean_params=lambda shape, rate: [digamma(shape) - log(rate), shape / rate],
    draw=lambda rng, n, shape, rate: np.maximum(rng.gamma(shape, 1 / rate, n), TINY),
    datasets=table(
        "shape rate", (2.5, 1.5), (0.8, 0.4), (0.05, 1), (1e3, 1), (1e6, 1e3), (3, 1e-9), (3, 1e9)
    ),
    mle=_gamma_mle,
    scipy=lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    tails=lambda x, shape, rate: gamma_tails(rate * x, shape),
    boundary=[0.1] * 7,
)

chi_squared = Oracle(
    free=("df",),
    members=column("df", 5, 1.5, 1, 2, 1e-3, 0.05, 60, 1e3, 1e6, 1e6 + 200),
    points=lambda df: positive_points(df, sqrt(2 * df)),
    outside=[-1.0, -1e-9],
    log_prob=lambda x, df: _gamma_log_prob(x, df / 2, 0.5),
    mean=lambda df: df,
    variance=lambda df: 2 * df,
    entropy=lambda df: _gamma_entropy(df / 2, 0.5),
    fisher=lambda df: [[trigamma(df / 2) / 4]],
    natural=lambda df: [df / 2],
    log_partition=lambda df: loggamma(df / 2) + df / 2 * log(2),
    mean_params=lambda df: [digamma(df / 2) + log(2)],
    draw=lambda rng, n, df: np.maximum(rng.chisquare(df, n), TINY),
    datasets=column("df", 5, 1.5, 0.1, 1e3, 1e6),
    mle=_chi_squared_mle,
    scipy=lambda df: stats.chi2(df),
    tails=lambda x, df: gamma_tails(x / 2, df / 2),
)

_INVERSE_GAUSSIANS = [(1.5, 4), (0.7, 1.2), (1, 1e6), (1, 1e-3), (1e-9, 3e-9), (1e9, 3e9), (1e4, 1)]

inverse_gaussian = Oracle(
    free=("mean", "shape"),
    members=table("mean shape", *_INVERSE_GAUSSIANS, (1.001, 1e6), (1e-3, 1e3), (1e3, 1e-3)),
    points=lambda mean, shape: _inverse_gaussian_roots(
        np.array([-5, -1, -0.1, 2, 6]), float(mean), float(shape)
    ),
    outside=[-1.0, -1e-9],
    log_prob=_inverse_gaussian_log_prob,
    mean=lambda mean, shape: mean,
    variance=lambda mean, shape: mean**3 / shape,
    entropy=_inverse_gaussian_entropy,
    fisher=lambda mean, shape: np.diag([shape / mean**3, 1 / (2 * shape**2)]),
    natural=lambda mean, shape: [-shape / (2 * mean**2), -shape / 2],
    log_partition=lambda mean, shape: -shape / mean - log(shape) / 2,
    mean_params=lambda mean, shape: [mean, 1 / mean + 1 / shape],
    draw=_inverse_gaussian_draw,
    datasets=table("mean shape", *_INVERSE_GAUSSIANS),
    mle=lambda x: {"mean": average(x), "shape": 1 / (average(1 / x) - 1 / average(x))},
    scipy=lambda mean, shape: stats.invgauss(mean / shape, scale=shape),
    tails=_inverse_gaussian_tails,
    boundary=[0.1] * 7,
)
