"""The logarithmic series."""

import functools

import mpmath as mp
import numpy as np
from scipy import stats

from .base import Oracle, average, column, log, newton
from .counts import count_points


def _total(prob):
    return -mp.log1p(-prob)


def _mean(prob):
    return prob / (1 - prob) / _total(prob) if prob else 1


def _variance(prob):
    return _mean(prob) * (1 / (1 - prob) - _mean(prob))


@functools.cache
def _mean_log(prob):
    """Frullani's integral for log x is linear in exp(-x t), whose mean is known."""
    gap = 1 - prob
    with mp.workdps(30):
        times = [mp.exp(u) for u in np.arange(float(log(gap)) - 40, 4, 0.25)]
        logs = [mp.log1p(-prob * mp.expm1(-t) / gap) for t in times]
        return (mp.fsum(logs) / mp.log1p(prob / gap) + mp.fsum(mp.expm1(-t) for t in times)) / 4


def _mle(x):
    # With u = -log(1 - prob), the log of the mean is convex in u, and u / 2 lies below it.
    target = log(average(x))
    if not target:
        return {"prob": 0}

    def step(u):
        return (target - log(mp.expm1(u) / u)) / (-1 / mp.expm1(-u) - 1 / u)

    return {"prob": -mp.expm1(-newton(step, 2 * target))}


logarithmic_series = Oracle(
    free=("prob",),
    members=column("prob", 0.7, 0.4, 0.5, 0.02, 1e-3, 1e-7, 1e-20, 0.95, 0.999, 1 - 2.0**-22),
    spellings=column("odds", 2.2, 0.7, 1, 150, 1e7, 1e-9, 1e-30),
    first=lambda odds: {"prob": odds / (1 + odds)},
    points=lambda prob: 1 + count_points(_mean(prob) - 1, _variance(prob)),
    outside=[-1.0, 0.0, 2.5],
    log_prob=lambda x, prob: x * log(prob) - log(x * _total(prob)),
    mean=_mean,
    variance=_variance,
    entropy=lambda prob: log(_total(prob)) - _mean(prob) * log(prob) + _mean_log(prob),
    fisher=lambda prob: [[_variance(prob) / prob**2]],
    natural=lambda prob: [log(prob)],
    log_partition=lambda prob: log(_total(prob)),
    mean_params=lambda prob: [_mean(prob)],
    draw=lambda rng, n, prob: rng.logseries(prob, n).astype(float),
    datasets=column("prob", 0.7, 0.4, 0.95, 0.999, 1 - 1e-6),
    mle=_mle,
    scipy=lambda prob: stats.logser(prob),
    boundary=[1.0] * 5,
    limit={"prob": 0.0},
)
