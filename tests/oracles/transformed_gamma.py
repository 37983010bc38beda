"""Families that are a gamma in 1 / x or in x²."""

import mpmath as mp
import numpy as np
from scipy import stats

from . import positive
from .base import (
    TINY,
    Oracle,
    average,
    column,
    digamma,
    exp,
    log,
    loggamma,
    positive_points,
    sqrt,
    table,
    trigamma,
    xlogy,
)


def _inverse_gamma_mle(x):
    shape, scale = positive.gamma.mle(1 / x).values()
    return {"shape": shape, "scale": scale}


def _chi_log_prob(x, df, scale=1):
    z = x / scale
    return xlogy(df - 1, z) - z**2 / 2 - (df / 2 - 1) * log(2) - loggamma(df / 2) - log(scale)


def _chi_mean(df):
    return sqrt(2) * exp(loggamma((df + 1) / 2) - loggamma(df / 2))


def _chi_entropy(df):
    return loggamma(df / 2) + (df - log(2) - (df - 1) * digamma(df / 2)) / 2


inverse_gamma = Oracle(
    free=("shape", "scale"),
    members=table(
        "shape scale",
        *[(6.5, 1.5), (4.5, 2), (1, 1), (1.5, 2), (2, 1), (2.01, 1), (30, 2), (1e-3, 1)],
        *[(1e-3, 1e-9), (1e3, 1e-3), (1e6, 1), (1e6 + 100, 1), (1e6, 1e9), (3, 1e-9), (3, 1e9)],
    ),
    points=lambda shape, scale: 1 / positive_points(shape / scale, sqrt(shape) / scale)[::-1],
    outside=[-1.0, -1e-9],
    log_prob=lambda x, shape, scale: shape * log(scale / x) - scale / x - log(x) - loggamma(shape),
    mean=lambda shape, scale: scale / (shape - 1) if shape > 1 else mp.inf,
    variance=lambda shape, scale: (scale / (shape - 1)) ** 2 / (shape - 2) if shape > 2 else mp.inf,
    entropy=lambda shape, scale: (
        shape + log(scale) + loggamma(shape) - (1 + shape) * digamma(shape)
    ),
    fisher=lambda shape, scale: [[trigamma(shape), -1 / scale], [-1 / scale, shape / scale**2]],
    natural=lambda shape, scale: [shape, -scale],
    log_partition=lambda shape, scale: loggamma(shape) - shape * log(scale),
    mean_params=lambda shape, scale: [digamma(shape) - log(scale), shape / scale],
    draw=lambda rng, n, shape, scale: 1 / np.maximum(rng.gamma(shape, 1 / scale, n), TINY),
    datasets=table(
        "shape scale", (6.5, 1.5), (0.8, 0.4), (0.05, 1), (1e3, 1), (1e6, 1e3), (3, 1e-9), (3, 1e9)
    ),
    mle=_inverse_gamma_mle,
    scipy=lambda shape, scale: stats.invgamma(shape, scale=scale),
    boundary=[0.1] * 7,
)

chi = Oracle(
    free=("df",),
    members=column("df", 5, 1.5, 1, 2, 1e-3, 0.05, 60, 1e3, 1e6, 1e6 + 200),
    # The square of the first point underflows in float32.
    points=lambda df: np.sqrt(positive_points(df, sqrt(2 * df))) * [1e-20 ** (df < 1), 1, 1, 1, 1],
    outside=[-1.0, -1e-9],
    log_prob=lambda x, df: _chi_log_prob(x, df),
    mean=_chi_mean,
    variance=lambda df: df - _chi_mean(df) ** 2,
    entropy=_chi_entropy,
    fisher=lambda df: [[trigamma(df / 2) / 4]],
    natural=lambda df: [df / 2],
    log_partition=lambda df: loggamma(df / 2) + df / 2 * log(2),
    mean_params=lambda df: [digamma(df / 2) + log(2)],
    draw=lambda rng, n, df: np.maximum(np.sqrt(rng.chisquare(df, n)), TINY),
    datasets=column("df", 5, 1.5, 0.05, 1e3, 1e6),
    mle=lambda x: positive.chi_squared.mle(x**2),
    scipy=lambda df: stats.chi(df),
)


def _scaled_chi(df, frozen):
    df = mp.mpf(df)

    def tails(x, scale):
        y = (max(x, 0) / scale) ** 2 / 2
        return [mp.gammainc(df / 2, *ends, regularized=True) for ends in ((0, y), (y, mp.inf))]

    return Oracle(
        free=("scale",),
        members=column("scale", 1.5, 0.7, 1, 1.001, 1e-9, 1e-3, 1e6, 1e9),
        points=lambda scale: np.array([1e-22, 0.3, 1.1, 3, 15]) * scale,
        outside=[-1.0, -1e-9],
        log_prob=lambda x, scale: _chi_log_prob(x, df, scale),
        mean=lambda scale: scale * _chi_mean(df),
        variance=lambda scale: scale**2 * (df - _chi_mean(df) ** 2),
        entropy=lambda scale: _chi_entropy(df) + log(scale),
        fisher=lambda scale: [[2 * df / scale**2]],
        natural=lambda scale: [-1 / (2 * scale**2)],
        log_partition=lambda scale: df * log(scale),
        mean_params=lambda scale: [df * scale**2],
        draw=lambda rng, n, scale: scale * np.sqrt(rng.chisquare(float(df), n)),
        datasets=column("scale", 1.5, 0.7, 1e-9, 1e9, 1e-25, 1e25),
        mle=lambda x: {"scale": sqrt(average(x**2) / df)},
        scipy=lambda scale: frozen(scale=scale),
        tails=tails,
        boundary=[0.0] * 5 if df == 1 else None,
    )


half_normal = _scaled_chi(1, stats.halfnorm)
rayleigh = _scaled_chi(2, stats.rayleigh)
maxwell = _scaled_chi(3, stats.maxwell)
