"""Uniforms, and their exponential tilts.

Near tilt 0 the textbook formulas cancel, so they are evaluated with digits to spare.
"""

import functools

import mpmath as mp
import numpy as np
from scipy import stats

from .base import DIGITS, Oracle, average, column, table


def _whole(end):
    """An end is an integer, and has no rounding to be excused by."""
    return mp.sign(end) * mp.ceil(abs(end))


def _edges(low, high, step):
    """The interval whose tilted uniform, rounded down if `step` is 1, is the distribution."""
    return (_whole(low), _whole(high) + 1) if step else (low, high)


@functools.cache
@mp.workdps(2 * DIGITS)
def _span(width, tilt):
    """log ∫ exp(tilt x) from 0 to width, and its first two derivatives."""
    if not tilt * width:
        return np.array([mp.log(width), width / 2, width**2 / 12])
    falls = mp.expm1(-tilt * width)
    return np.array(
        [
            mp.log(mp.expm1(tilt * width) / tilt),
            -width / falls - 1 / tilt,
            1 / tilt**2 - (width / 2 / mp.sinh(tilt * width / 2)) ** 2,
        ]
    )


def _cumulants(low, high, tilt, step):
    low, high = _edges(low, high, step)
    spans = _span(high - low, tilt) - (_span(mp.mpf(1), tilt) if step else 0)
    return spans + np.array([tilt * low, low, 0])


def _mle(x, low, high, step):
    """The mean is convex in the tilt below 0 and concave above, so Newton creeps out from 0."""
    tilt, mean = mp.mpf(0), average(x)
    for _ in range(200):
        _, expected, variance = _cumulants(low, high, tilt, step)
        tilt += (mean - expected) / variance
        if (mean - expected) ** 2 < 1e-60 * variance:
            return tilt
    raise ArithmeticError("Newton's method did not converge")


def _quantile(p, low, high, tilt, step):
    width = high - low + step
    depth = np.log1p(p * np.expm1(-abs(tilt) * width)) / -abs(tilt) if tilt else p * width
    depth = np.floor(depth) if step else depth
    return high - depth if tilt > 0 else low + depth


def _points(low, high, tilt, step):
    low, high, tilt = float(low), float(high), float(tilt)
    x = _quantile(np.array([1e-3, 0.2, 0.55, 0.9, 1 - 1e-4]), low, high, tilt, step)
    x[4] = (low if tilt > 0 else high) if step else x[4]
    return x


def _tails(x, low, high, tilt, step):
    low, high = _edges(low, high, step)
    cut = min(max(mp.floor(x) + 1 if step else x, low), high)
    total = _span(high - low, tilt)[0]
    return (
        mp.exp(_span(cut - low, tilt)[0] - total),
        mp.exp(_span(high - cut, tilt)[0] + tilt * (cut - low) - total),
    )


def _functions(step):
    def cumulant(order, low, high, tilt):
        return _cumulants(low, high, tilt, step)[order]

    def frozen(low, high, tilt):
        width = high - low + step
        if not tilt:
            return stats.randint(int(low), int(high) + 1) if step else stats.uniform(low, width)
        if step:
            return stats.boltzmann(-tilt, int(width), loc=int(low))
        return stats.truncexpon(-tilt * width, loc=low, scale=-1 / tilt)

    return {
        "points": functools.partial(_points, step=step),
        "log_prob": lambda x, **p: p["tilt"] * x - cumulant(0, **p),
        "mean": functools.partial(cumulant, 1),
        "variance": functools.partial(cumulant, 2),
        "entropy": lambda **p: cumulant(0, **p) - p["tilt"] * cumulant(1, **p),
        "fisher": lambda **p: [[cumulant(2, **p)]],
        "natural": lambda low, high, tilt: [tilt],
        "log_partition": functools.partial(cumulant, 0),
        "mean_params": lambda **p: [cumulant(1, **p)],
        "draw": lambda rng, n, **p: _quantile(rng.random(n), **p, step=step),
        "scipy": frozen,  # SciPy has no positive tilts.
        "ends": lambda low, high, tilt: _edges(low, high, step) - np.array([0, step]),
        "tails": functools.partial(_tails, step=step),
    }


def _restated(step, convert):
    """The functions, in terms of the parameters that `convert` takes."""
    return {
        name: lambda *args, function=function, **params: function(*args, **convert(**params))
        for name, function in _functions(step).items()
    }


def _untilted(step, members, outside):
    functions = _restated(step, lambda low, high: {"low": low, "high": high, "tilt": 0 * low})
    functions["fisher"] = lambda low, high: np.zeros((0, 0))
    return Oracle(**functions, fixed=("low", "high"), free=(), members=members, outside=outside)


tilted_uniform = Oracle(
    **_functions(0),
    fixed=("low", "high"),
    free=("tilt",),
    members=table(
        "low high tilt",
        *[(-1, 2.5, tilt) for tilt in (-0.8, -0.3, 0, 1e-6, -0.01, 0.57, 3, 80, -1e3)],
        *[(0, 1, -1e6), (0, 1, 1e3), (-1, 0, 1e6), (1e5, 1e5 + 1, 2), (1e5, 1e5 + 1, -1e-3)],
        *[(0, 1e-9, 3e9), (0, 1e-9, 1), (-1e9, 1e9, 2e-9), (0, 1e9, -1)],
    ),
    outside=[-1.5, 2.75],
    datasets=table(
        "low high tilt",
        *[(-1, 2.5, -0.8), (-1, 2.5, 0.3), (0, 1, 0), (0, 1, -1e6), (-1, 0, 1e6), (0, 1, 80)],
        *[(1e5, 1e5 + 1, 2), (0, 1e-9, 3e9), (-1e9, 1e9, 2e-9)],
    ),
    mle=lambda x, low, high: {"tilt": _mle(x, low, high, 0)},
    boundary=[2.5] * 5,
)

tilted_discrete_uniform = Oracle(
    **_functions(1),
    fixed=("low", "high"),
    free=("tilt",),
    members=table(
        "low high tilt",
        *[(-2, 7, tilt) for tilt in (-0.4, -0.15, 0, 1e-6, 0.2, -0.99, 1.01, 20, -80)],
        *[(0, 1, 0.5), (0, 1, -20), (-5, 0, 80), (1e7 - 5, 1e7, 0.3), (1e7 - 5, 1e7, -3)],
        *[(0, 1e7, tilt) for tilt in (0, 2e-7, -1e-3, 1e-3, -5)],
    ),
    outside=[-3.0, 2.5, 8.0],
    datasets=table(
        "low high tilt",
        *[(-2, 7, -0.4), (-2, 7, 0.15), (0, 1, 1), (1e7 - 5, 1e7, 0.3)],
        *[(0, 1e7, tilt) for tilt in (2e-7, -1e-3, 1e-3, -1.5, 1.5)],
    ),
    mle=lambda x, low, high: {"tilt": _mle(x, low, high, 1)},
    boundary=[-2.0] * 5,
)

uniform = _untilted(
    0,
    table("low high", *[(-1, 2.5)] * 2, (0, 1), (-1, 0), (1e5, 1e5 + 1), (0, 1e-9), (-1e9, 3e9)),
    [-1.5, 2.75],
)

discrete_uniform = _untilted(
    1,
    table("low high", *[(-2, 7)] * 2, (0, 1), (3, 3), (1, 6), (1e7 - 5, 1e7), (0, 1e7), (-1e6, 0)),
    [-3.0, 2.5, 8.0],
)

continuous_bernoulli = Oracle(
    **_restated(0, lambda logit: {"low": 0 * logit, "high": 1 + 0 * logit, "tilt": logit}),
    free=("logit",),
    members=column("logit", -1.5, -0.4, 0, 1e-6, -1e-3, 0.1, 1.99, 2.01, 5, 20, 80, -80, -1e4),
    spellings=column("prob", 0.3, 0.8, 0.5, 0.499, 0.5001, 1e-3, 1e-20, 0.999, 1 - 2.0**-23),
    first=lambda prob: {"logit": mp.log(prob / (1 - prob))},
    outside=[-1e-9, 1.25],
    datasets=column("logit", -1.5, 2, 0, 20, 80, -80, -1e4),
    mle=lambda x: {"logit": _mle(x, mp.mpf(0), mp.mpf(1), 0)},
    boundary=[0.0] * 5,
)
