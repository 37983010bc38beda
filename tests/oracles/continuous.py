"""Families that are a normal or an exponential after a change of variable."""

import mpmath as mp
import numpy as np
from scipy import stats

from .base import OFFSETS, Oracle, average, column, exp, log, sqrt, table, xlogy
from .tails import exponential_tails, normal_tails

# Points of a unit exponential, and a cap on their logarithms that keeps powers within float32.
_WAITS = np.array([0.02, 0.3, 1.1, 3.0, 12.0])
_LOG_CAPS = np.array([40.0, 20.0, 10.0, 30.0, 40.0])


def _normal_log_prob(x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - log(scale * sqrt(2 * mp.pi))


def _normal_entropy(loc, scale):
    return log(scale * sqrt(2 * mp.pi * mp.e))


def _normal_mle(x):
    return {"loc": average(x), "scale": sqrt(average((x - average(x)) ** 2))}


def _laplace_tails(x, loc, scale):
    small = exp(-abs(x - loc) / scale) / 2
    return (1 - small, small) if x > loc else (small, 1 - small)


def _pareto_points(minimum, shape):
    logs = np.clip(_WAITS / float(shape), 2.0**-22, [5, 10, 20, 30, 40])
    return float(minimum) * np.exp(logs)


def _pareto_variance(minimum, shape):
    return minimum**2 * shape / ((shape - 1) ** 2 * (shape - 2)) if shape > 2 else mp.inf


def _weibull_points(shape, scale):
    return float(scale) * np.exp(np.clip(np.log(_WAITS) / float(shape), -_LOG_CAPS, _LOG_CAPS))


def _weibull_variance(shape, scale):
    return scale**2 * (mp.gamma(1 + 2 / shape) - mp.gamma(1 + 1 / shape) ** 2)


_GAUSSIAN = {
    "free": ("loc", "scale"),
    "fisher": lambda loc, scale: np.diag([1 / scale**2, 2 / scale**2]),
    "natural": lambda loc, scale: [loc / scale**2, -1 / (2 * scale**2)],
    "log_partition": lambda loc, scale: (loc / scale) ** 2 / 2 + log(scale),
    "mean_params": lambda loc, scale: [loc, loc**2 + scale**2],
    "boundary": [0.1] * 7,
}
_LOCATIONS = [(1e5, 1), (-1e4, 0.1), (0, 1e-9), (1e-4, 1e-9), (2e9, 1e9), (-1e14, 1e9)]

normal = Oracle(
    **_GAUSSIAN,
    members=table("loc scale", (0.5, 1.5), (-1, 0.7), (0, 1), (1e5 + 0.5, 1.1), *_LOCATIONS),
    points=lambda loc, scale: OFFSETS * scale + loc,
    outside=[],
    log_prob=_normal_log_prob,
    mean=lambda loc, scale: loc,
    variance=lambda loc, scale: scale**2,
    entropy=_normal_entropy,
    draw=lambda rng, n, loc, scale: rng.normal(loc, scale, n),
    datasets=table("loc scale", (0.5, 1.5), (-1, 0.7), *_LOCATIONS),
    mle=_normal_mle,
    scipy=lambda loc, scale: stats.norm(loc, scale),
    tails=lambda x, loc, scale: normal_tails((x - loc) / scale),
)

_LOG_LOCATIONS = [(0, 1e-3), (10, 1e-4), (-1, 1e-5), (20.7, 1), (-20.7, 1), (0, 4)]

lognormal = Oracle(
    **_GAUSSIAN,
    members=table("loc scale", (0.5, 0.6), (-1, 0.9), (0, 1), *_LOG_LOCATIONS),
    points=lambda loc, scale: exp(OFFSETS * scale + loc),
    outside=[-1.0, -1e-9],
    log_prob=lambda x, loc, scale: _normal_log_prob(log(x), loc, scale) - log(x),
    mean=lambda loc, scale: exp(loc + scale**2 / 2),
    variance=lambda loc, scale: mp.expm1(scale**2) * exp(2 * loc + scale**2),
    entropy=lambda loc, scale: loc + _normal_entropy(loc, scale),
    draw=lambda rng, n, loc, scale: rng.lognormal(loc, scale, n),
    datasets=table("loc scale", (0.5, 0.6), (-1, 0.9), *_LOG_LOCATIONS),
    mle=lambda x: _normal_mle(log(x)),
    scipy=lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
    tails=lambda x, loc, scale: normal_tails((log(x) - loc) / scale),
)

exponential = Oracle(
    free=("rate",),
    members=column("rate", 1.5, 0.4, 1, 1.001, 1e-9, 1e-3, 1e6, 1e9),
    points=lambda rate: _WAITS / rate,
    outside=[-1.0, -1e-9],
    log_prob=lambda x, rate: log(rate) - rate * x,
    mean=lambda rate: 1 / rate,
    variance=lambda rate: 1 / rate**2,
    entropy=lambda rate: 1 - log(rate),
    fisher=lambda rate: [[1 / rate**2]],
    natural=lambda rate: [-rate],
    log_partition=lambda rate: -log(rate),
    mean_params=lambda rate: [1 / rate],
    draw=lambda rng, n, rate: rng.exponential(1 / rate, n),
    datasets=column("rate", 1.5, 0.4, 1e-9, 1e9),
    mle=lambda x: {"rate": 1 / average(x)},
    scipy=lambda rate: stats.expon(scale=1 / rate),
    tails=lambda x, rate: exponential_tails(rate * x),
    boundary=[0.0] * 5,
)

laplace = Oracle(
    fixed=("loc",),
    free=("scale",),
    members=table("loc scale", (0.5, 1.5), (0.5, 0.7), (0, 1), (1e5, 1.1), *_LOCATIONS),
    points=lambda loc, scale: 2 * OFFSETS * scale + loc,
    outside=[],
    log_prob=lambda x, loc, scale: -abs(x - loc) / scale - log(2 * scale),
    mean=lambda loc, scale: loc,
    variance=lambda loc, scale: 2 * scale**2,
    entropy=lambda loc, scale: 1 + log(2 * scale),
    fisher=lambda loc, scale: [[1 / scale**2]],
    natural=lambda loc, scale: [-1 / scale],
    log_partition=lambda loc, scale: log(2 * scale),
    mean_params=lambda loc, scale: [scale],
    draw=lambda rng, n, loc, scale: rng.laplace(loc, scale, n),
    datasets=table("loc scale", (0.5, 1.5), (0.5, 0.7), *_LOCATIONS),
    mle=lambda x, loc: {"scale": average(abs(x - loc))},
    scipy=lambda loc, scale: stats.laplace(loc, scale),
    ends=lambda loc, scale: (-mp.inf, mp.inf),
    tails=_laplace_tails,
    boundary=[0.5] * 5,
)

pareto = Oracle(
    fixed=("minimum",),
    free=("shape",),
    members=table(
        "minimum shape",
        *[(1.5, 5), (1.5, 3.5), (1.5, 1.5), (1.5, 0.5), (1.5, 1e-3), (1.5, 1e6)],
        *[(1e-9, 3), (1e-9, 1e-3), (1e9, 3), (1e9, 1e3)],
    ),
    points=_pareto_points,
    outside=[-1.0, 0.0, 1.25],
    log_prob=lambda x, minimum, shape: log(shape / x) - shape * log(x / minimum),
    mean=lambda minimum, shape: minimum * shape / (shape - 1) if shape > 1 else mp.inf,
    variance=_pareto_variance,
    entropy=lambda minimum, shape: log(minimum / shape) + 1 + 1 / shape,
    fisher=lambda minimum, shape: [[1 / shape**2]],
    natural=lambda minimum, shape: [-shape],
    log_partition=lambda minimum, shape: -log(shape),
    mean_params=lambda minimum, shape: [1 / shape],
    draw=lambda rng, n, minimum, shape: (
        minimum * np.exp(np.maximum(rng.exponential(1 / shape, n), 2.0**-22))
    ),
    datasets=table(
        "minimum shape", (1.5, 5), (1.5, 3.5), (1.5, 0.3), (1.5, 1e5), (1e-9, 3), (1e9, 1e3)
    ),
    mle=lambda x, minimum: {"shape": 1 / average(log(x / minimum))},
    scipy=lambda minimum, shape: stats.pareto(shape, scale=minimum),
    ends=lambda minimum, shape: (minimum, mp.inf),
    tails=lambda x, minimum, shape: exponential_tails(shape * log(x / minimum)),
    boundary=[1.5] * 5,
)

_WEIBULLS = [(1.5, 2), (1.5, 0.7), (1.5, 1e-9), (1.5, 1e9), (0.2, 3), (50, 1e3), (1e6, 1)]

weibull = Oracle(
    fixed=("shape",),
    free=("scale",),
    members=table("shape scale", *_WEIBULLS, (1, 1), (1e-3, 1), (1e-3, 1e9), (1e3, 1e-9)),
    points=_weibull_points,
    outside=[-1.0, -1e-9],
    log_prob=lambda x, shape, scale: (
        log(shape / scale) + xlogy(shape - 1, x / scale) - (x / scale) ** shape
    ),
    mean=lambda shape, scale: scale * mp.gamma(1 + 1 / shape),
    variance=_weibull_variance,
    entropy=lambda shape, scale: mp.euler * (1 - 1 / shape) + log(scale / shape) + 1,
    fisher=lambda shape, scale: [[(shape / scale) ** 2]],
    natural=lambda shape, scale: [-(scale**-shape)],
    log_partition=lambda shape, scale: shape * log(scale),
    mean_params=lambda shape, scale: [scale**shape],
    draw=lambda rng, n, shape, scale: scale * rng.weibull(shape, n),
    datasets=table("shape scale", *_WEIBULLS),
    mle=lambda x, shape: {"scale": average(x**shape) ** (1 / shape)},
    scipy=lambda shape, scale: stats.weibull_min(shape, scale=scale),
    ends=lambda shape, scale: (0, mp.inf),
    tails=lambda x, shape, scale: exponential_tails((x / scale) ** shape),
)
