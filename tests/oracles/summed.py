"""Families whose A is a sum over nodes.

A smooth bell loses about exp(-2π² (sd / stride)²) when it is summed at a stride, so few nodes
serve. They are chosen in float64, which gives members that differ by less the same nodes.
"""

import functools
import math
from types import SimpleNamespace

import mpmath as mp
import numpy as np
from scipy import optimize, special, stats

from .base import OFFSETS, Oracle, average, inverse, log, table
from .counts import count_points

_DROP = 55


@functools.cache
def _log_factorial(x):
    return mp.loggamma(x + 1)


def _functions(natural, statistics, log_base, nodes):
    """Most of an oracle. `nodes` returns points, and the log of the measure at each."""

    @functools.cache
    def summed(**params):
        x, log_weights = nodes(**params)
        eta, t = natural(**params), [statistics(point) for point in x]
        logs = [mp.fdot(eta, s) + log_base(point, **params) for point, s in zip(x, t, strict=True)]
        top = max(logs)
        mass = [mp.exp(value - top + w) for value, w in zip(logs, log_weights, strict=True)]
        total = mp.fsum(mass)
        mass, log_partition = [m / total for m in mass], top + mp.log(total)
        columns = [x, *zip(*t, strict=True)]
        means = np.array([mp.fdot(mass, column) for column in columns])
        weighted = [[m * v for m, v in zip(mass, column, strict=True)] for column in columns]
        covariance = np.array([[mp.fdot(a, b) for b in columns[1:]] for a in weighted[1:]])
        return SimpleNamespace(
            log_partition=log_partition,
            mean=means[0],
            variance=mp.fdot(weighted[0], x) - means[0] ** 2,
            entropy=log_partition - mp.fdot(mass, logs),
            mean_params=means[1:],
            hessian=covariance - np.outer(means[1:], means[1:]),
        )

    def known(name):
        return lambda **params: getattr(summed(**dict(sorted(params.items()))), name)

    names = "log_partition", "mean", "variance", "entropy", "mean_params", "hessian"
    found = SimpleNamespace(**{name: known(name) for name in names}, natural=natural)
    found.log_prob = lambda x, **params: (
        mp.fdot(natural(**params), statistics(x))
        + log_base(x, **params)
        - found.log_partition(**params)
    )
    found.statistics = statistics
    return found


def _fields(family, slopes):
    """`slopes` gives the derivative of each entry of η in the one parameter that it reads."""
    names = "log_partition", "mean", "variance", "entropy", "mean_params", "natural", "log_prob"
    return {name: getattr(family, name) for name in names} | {
        "fisher": lambda **p: family.hessian(**p) * np.outer(slopes(**p), slopes(**p))
    }


def _maximise(family, x, start, parameters, positive=()):
    """Newton's method in η, with steps halved until the likelihood rises."""
    t = average(np.array([family.statistics(point) for point in x]))
    params = start

    def height(params):
        return mp.fdot(family.natural(**params), t) - family.log_partition(**params)

    for _ in range(100):
        residual = t - family.mean_params(**params)
        step = inverse(family.hessian(**params)) @ residual
        gain = step @ residual
        while True:
            moved = params | parameters(*(family.natural(**params) + step))
            near = all(moved[name] > params[name] / 8 for name in positive)
            if near and (gain < 1e-6 or height(moved) > height(params)):
                break
            step = step / 2
        params = moved
        if gain < 1e-19:
            return params
    raise ArithmeticError("Newton's method did not converge")


def _bulk(log_term, mode, low, high):
    """The integers that have all the mass and a few more, and their terms relative to the top."""
    reach = 8
    while True:
        x = np.arange(max(low, mode - reach), min(high, mode + reach) + 1)
        logs = log_term(x) - log_term(x).max()
        if (x[0] == low or logs[0] < -_DROP) and (x[-1] == high or logs[-1] < -_DROP):
            keep = (logs > -_DROP) | (abs(x - x[logs.argmax()]) <= 5)
            return x[keep], np.exp(logs[keep])
        reach *= 2


def _strided(x, terms):
    """Strides are powers of 2, so that members near one another share their factorials."""
    sd = math.sqrt(np.cov(x, aweights=terms, bias=True)) if len(x) > 1 else 0
    bell = max(terms[0], terms[-1]) < 1e-20 and sd > 4
    stride = 2 ** int(math.log2(sd / 2)) if bell else 1
    points = [mp.mpf(point) for point in x[x % stride == 0].tolist()]
    return points, [mp.log(stride)] * len(points)


def _draw(bulk):
    def draw(rng, n, **params):
        x, terms = bulk(**params)
        return rng.choice(x, n, p=terms / terms.sum())

    return draw


def _conway_bulk(rate, dispersion):
    log_rate, dispersion = float(log(rate)), float(dispersion)

    def log_term(x):
        return x * log_rate - dispersion * special.gammaln(x + 1)

    return _bulk(log_term, math.exp(log_rate / dispersion) // 1, 0, math.inf)


_conway = _functions(
    natural=lambda rate, dispersion: [log(rate), -dispersion],
    statistics=lambda x: (x, _log_factorial(x)),
    log_base=lambda x, **params: 0,
    nodes=lambda **params: _strided(*_conway_bulk(**params)),
)


def _conway_mle(x):
    mean = average(x)
    dispersion = mean / average((x - mean) ** 2)
    start = {"rate": mean * (mean + 1) ** (dispersion - 1), "dispersion": dispersion}
    return _maximise(
        _conway, x, start, lambda a, b: {"rate": mp.exp(a), "dispersion": -b}, ["dispersion"]
    )


def _conway_scipy(rate, dispersion):
    x = np.arange(100)
    terms = np.cumprod(np.append(1, rate / x[1:] ** dispersion))
    return stats.rv_discrete(values=(x, terms / terms.sum()))()


conway_maxwell_poisson = Oracle(
    **_fields(_conway, lambda rate, dispersion: [1 / rate, -1]),
    free=("rate", "dispersion"),
    members=table(
        "rate dispersion",
        *[(6, 1.3), (1.7, 0.55), (3.5, 1), (1e-9, 1), (1e-3, 0.1), (0.8, 1e-3), (1.2, 0.05)],
        *[(2, 30), (1e12, 10), (1e6, 1), (1e6 + 1000, 1), (1e3, 0.5), (1e18, 3)],
    ),
    spellings=table(
        "location dispersion",
        *[(4, 1.3), (2.6, 0.55), (1e-6, 0.1), (0.5, 30), (30, 0.05), (7.5, 100), (1e3, 20)],
        *[(1e6, 1), (1e6 + 1000, 1.1), (1e6, 0.01), (1e6, 1e3)],
    ),
    first=lambda location, dispersion: {"rate": location**dispersion, "dispersion": dispersion},
    points=lambda **p: count_points(_conway.mean(**p), _conway.variance(**p)),
    outside=[-1.0, 2.5],
    draw=_draw(_conway_bulk),
    datasets=table("rate dispersion", (6, 1.3), (2.5, 0.55), (3.5, 1), (200, 3), (100, 1)),
    mle=_conway_mle,
    scipy=_conway_scipy,
    ends=lambda **params: (0, mp.inf),
    boundary=[3.0, 4.0, 4.0, 3.0, 4.0],
)


def _margins(population, successes, draws):
    """Margins are integers, and have no rounding to be excused by."""
    return [math.ceil(count) for count in (population, successes, draws)]


def _table_ends(odds=1, **margins):
    population, successes, draws = _margins(**margins)
    return max(0, successes + draws - population), min(successes, draws)


def _cells(x, population, successes, draws):
    return x, successes - x, draws - x, population - successes - draws + x


def _table_log_base(x, odds, **margins):
    population, successes, draws = _margins(**margins)
    above = successes, population - successes, draws, population - draws
    below = population, *_cells(x, population, successes, draws)
    return mp.fsum(map(_log_factorial, above)) - mp.fsum(map(_log_factorial, below))


def _table_bulk(odds, **margins):
    counts = _margins(**margins)

    def log_term(x):
        return x * math.log(odds) - sum(special.gammaln(cell + 1) for cell in _cells(x, *counts))

    mode, above = ends = _table_ends(**margins)
    while mode < above:
        middle = (mode + above) // 2
        rises = log_term(middle + 1) > log_term(middle)
        mode, above = (middle + 1, above) if rises else (mode, middle)
    return _bulk(log_term, float(mode), *ends)


_table = _functions(
    natural=lambda odds, **margins: [log(odds)],
    statistics=lambda x: (x,),
    log_base=_table_log_base,
    nodes=lambda **params: _strided(*_table_bulk(**params)),
)


def _table_points(**params):
    sd = max(mp.sqrt(abs(_table.variance(**params))), 0.6)
    return np.clip(
        np.round(float(_table.mean(**params)) + OFFSETS * float(sd)),
        *map(float, _table_ends(**params)),
    )


def _table_mle(x, **margins):
    a, b, c, d = _cells(average(x), **margins)
    start = margins | {"odds": a * d / (b * c)}
    return {"odds": _maximise(_table, x, start, lambda eta: {"odds": mp.exp(eta)})["odds"]}


_TABLE = _fields(_table, lambda odds, **margins: [1 / odds]) | {
    "points": _table_points,
    "draw": _draw(_table_bulk),
    "ends": _table_ends,
}
_MARGINS = [
    (1e7, 5e6, 5e6),
    (1e7, 9e6, 8e6),
    (1e7, 10, 1e6),
    (1e7, 3000, 3000),
    (1e7, 1e7 - 3, 5e6),
]

fisher_noncentral_hypergeometric = Oracle(
    **_TABLE,
    fixed=("population", "successes", "draws"),
    free=("odds",),
    members=table(
        "population successes draws odds",
        *[(30, 12, 10, odds) for odds in (2.5, 0.6, 1, 1e-9, 1e9, 1e-30, 1e30)],
        *[(2, 1, 1, 3), (30, 25, 20, 0.1), (1000, 300, 400, 5)],
        *[(1e7, 5e6, 5e6, odds) for odds in (1.002, 1e-12, 1e12)],
        *[(*margins, odds) for margins, odds in zip(_MARGINS, (1, 0.3, 4, 50, 2), strict=True)],
    ),
    outside=[-1.0, 2.5, 11.0],
    datasets=table(
        "population successes draws odds",
        *[(30, 12, 10, 2.5), (30, 25, 20, 0.3), (2, 1, 1, 2), (1e7, 5e6, 5e6, 1e12)],
        *[(*margins, 2) for margins in _MARGINS],
    ),
    mle=_table_mle,
    scipy=lambda odds, **margins: stats.nchypergeom_fisher(*_margins(**margins), odds),
    boundary=[10.0] * 5,
)

hypergeometric = Oracle(
    **{name: functools.partial(function, odds=mp.mpf(1)) for name, function in _TABLE.items()}
    | {"fisher": lambda **margins: np.zeros((0, 0))},
    fixed=("population", "successes", "draws"),
    free=(),
    members=table(
        "population successes draws",
        *[(30, 12, 10)] * 2,
        *[(2, 1, 1), (30, 25, 20), (30, 30, 7), (30, 0, 7), (1000, 300, 400), (1e7, 1, 1)],
        *_MARGINS,
    ),
    outside=[-1.0, 2.5, 11.0],
    scipy=lambda **margins: stats.hypergeom(*_margins(**margins)),
)


def _bessel_shape(p, a, b):
    """The mode of log x, the log-density at a distance from it, and the curvature there."""
    p, a, b = float(p), float(a), float(b)
    root = math.hypot(p, math.sqrt(a * b))
    mode = math.log((p + root) / a if p > 0 else b / (root - p))
    up, down = a * math.exp(mode) / 2, b / math.exp(mode) / 2
    return mode, lambda u: p * u - up * math.expm1(u) - down * math.expm1(-u), root


def _bessel_nodes(p, a, b):
    """The trapezoid rule in log x, as far as the second moments of x and 1 / x need."""
    mode, height, curvature = _bessel_shape(p, a, b)
    step = 1.5 * 2.0 ** math.floor(-math.log2(56 + 9 * curvature) / 2)
    first = last = round(mode / step)
    while height(first * step - mode) - 2 * (first * step - mode) > -_DROP:
        first -= 1
    while height(last * step - mode) + 2 * (last * step - mode) > -_DROP:
        last += 1
    logs, log_step = [k * step for k in range(first, last + 1)], mp.log(step)
    return [*map(_exp, logs)], [log_step + u for u in logs]


_exp = functools.cache(mp.exp)
_bessel_statistics = functools.cache(lambda x: (mp.log(x), x, 1 / x))
_bessel = _functions(
    natural=lambda p, a, b: [p, -a / 2, -b / 2],
    statistics=_bessel_statistics,
    log_base=lambda x, **params: -_bessel_statistics(x)[0],
    nodes=_bessel_nodes,
)


def _bessel_points(**params):
    """Where the density of log x has fallen as a normal's does at the usual offsets."""
    mode, height, _ = _bessel_shape(**params)
    roots = [
        optimize.brentq(lambda u, z=z: height(u) + z**2 / 2, 0, 99 * np.sign(z)) for z in OFFSETS
    ]
    return np.exp(mode + np.array(roots))


def _bessel_mle(x):
    mean, reciprocal = average(x), average(1 / x)
    size = 1 / log(mean * reciprocal)
    start = {"p": mp.mpf(0), "a": size / mean, "b": size / reciprocal}
    return _maximise(_bessel, x, start, lambda p, a, b: {"p": p, "a": -2 * a, "b": -2 * b}, "ab")


def _bessel_scipy(p, a, b):
    return stats.geninvgauss(p, math.sqrt(a * b), scale=math.sqrt(b / a))


generalized_inverse_gaussian = Oracle(
    **_fields(_bessel, lambda p, a, b: [1, -0.5, -0.5]),
    free=("p", "a", "b"),
    members=table(
        "p a b",
        *[(0.3, 0.7, 0.4), (-1.2, 0.8, 2.5), (-0.5, 2, 3), (0, 1e-3, 2e-3), (1e-3, 1, 1e-9)],
        *[(3, 1, 1e-9), (-3, 1e-9, 1), (2, 1e6, 2e6), (1e6, 1, 1), (1e6 + 100, 1, 1)],
        *[(-1e6, 3, 1e3), (1.5, 1e-9, 3e9), (1.5, 1e9, 3e-9)],
    ),
    points=_bessel_points,
    outside=[-1.0, -1e-9],
    draw=lambda rng, n, **params: _bessel_scipy(**params).rvs(n, random_state=rng),
    datasets=table("p a b", (0.3, 0.7, 0.4), (-0.5, 0.5, 1), (0, 0.01, 0.02), (0.4, 1e-9, 3e8)),
    mle=_bessel_mle,
    scipy=_bessel_scipy,
    ends=lambda **params: (0, mp.inf),
    boundary=[0.1] * 7,
)
