"""Both tails of a distribution, to about 12 digits each, however small.

The tail that leads away from the mode is integrated, relative to the density where it starts, and
the other is its complement. Only the relative heights are in float64. mpmath's own incomplete
gamma and beta take seconds, or fail, at shapes of 1e6.
"""

import functools

import mpmath as mp
import numpy as np
from numpy.polynomial import legendre

_ROOTS, _WEIGHTS = legendre.leggauss(14)
_NODES = (1 + _ROOTS) / 2
# A panel's mean, and its last two Legendre coefficients, from its values at the nodes.
_MOMENTS = legendre.legvander(_ROOTS, 13).T[[0, 12, 13]] * _WEIGHTS * [[0.5], [12.5], [13.5]]


def _outwards(fall, width):
    """The integral of exp(fall(t)) from t = 0 to where it has died away, given fall(0) = 0."""
    while not (change := abs(fall(np.array([width]))[0])) < 6:
        width /= min(2.0**10, max(2, np.sqrt(change / 6)))
    total = start = 0.0
    while True:
        logs = fall(start + _NODES * width)
        area, *last = abs(_MOMENTS @ np.exp(logs)) * width
        # Gauss's rule has twice the degree of that series, so it has about twice the digits.
        error = sum(last) ** 2 / (area * (total + area)) if area else 0
        if error > 1e-13:
            width /= 2
            continue
        total, start = total + area, start + width
        if logs[-1] < -33:
            return mp.mpf(total)
        width *= 2 if error < 1e-17 else 1


def _relative(log_f, top):
    return lambda steps: np.array([float(log_f(mp.mpf(t)) - top) for t in steps])


def _away_from_the_mode(log_density, falls, fall, width=1.0):
    side = 1 if falls else -1
    tail = mp.exp(log_density) * _outwards(lambda t: fall(side * t), width)
    return (1 - tail, tail) if falls else (tail, 1 - tail)


@np.errstate(over="ignore")
def gamma_tails(x, shape):
    """For rate 1, by integrating over log x."""
    gap, size = float(shape - x), float(x)
    return _away_from_the_mode(
        shape * mp.log(x) - x - mp.loggamma(shape),
        gap < 0,
        lambda t: gap * t - size * (np.expm1(t) - t),
    )


def beta_tails(x, a, b):
    """By integrating over the logit of x."""
    if x > 0.5:
        return beta_tails(1 - x, b, a)[::-1]
    share, total = float(x), float(a + b)

    def fall(t):
        beyond = np.maximum(t - 600, 0)
        return float(a) * t - total * (np.log1p(share * np.expm1(t - beyond)) + beyond)

    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    return _away_from_the_mode(a * mp.log(x) + b * mp.log1p(-x) - log_beta, a < (a + b) * x, fall)


def normal_tails(z):
    small = mp.ncdf(-abs(z))
    return (1 - small, small) if z > 0 else (small, 1 - small)


def exponential_tails(wait):
    return -mp.expm1(-wait), mp.exp(-wait)


def line(x, low, high):
    """Where x lies on a line that covers (low, high), and the map back with its log slope."""
    if mp.isinf(low) and mp.isinf(high):
        return x, lambda u: (u, 0)
    if mp.isinf(high):
        return mp.log(x - low), lambda u: (low + mp.exp(u), u)
    if mp.isinf(low):
        return -mp.log(high - x), lambda u: (high - mp.exp(-u), -u)

    def back(u):
        share = 1 / (1 + mp.exp(-u))
        return low + (high - low) * share, mp.log((high - low) * share**2) - u

    return mp.log((x - low) / (high - x)), back


def integrate_tails(log_prob, x, low, high):
    """For any density with one mode."""
    start, back = line(x, low, high)

    def log_f(step):
        point, log_slope = back(start + step)
        return log_prob(point) + log_slope

    top = log_f(0)
    width = 2.0 ** (100 if mp.isinf(low) and mp.isinf(high) else 1)
    return _away_from_the_mode(top, log_f(mp.mpf(2) ** -150) < top, _relative(log_f, top), width)


@functools.cache
def _gregory():
    """The coefficients of z / log(1 + z), after the first."""
    series = [mp.mpf(1)]
    for n in range(1, 15):
        series.append(-sum(c * (-1) ** (n - k) / (n - k + 1) for k, c in enumerate(series)))
    return series[1:]


def _rim(term):
    """The k from which the terms are smooth, and their whole sum less their integral from k."""
    for k in (0, 15, 45):
        total, row = sum(map(term, range(k))), []
        for n, coefficient in enumerate(_gregory()):
            row.append(term(k + n))
            total += coefficient * (difference := np.diff(row, n)[0])
            if n > 2 and abs(difference) < 1e-12 * total:
                return k, total
    return k, total


def _sum_from(log_f, count):
    """The sum of exp(log_f(k)) over 0 ≤ k < count, where the terms fall.

    Where they fall slowly, Gregory's formula makes it an integral.
    """
    top = log_f(mp.mpf(0))
    term = functools.cache(lambda k: mp.exp(log_f(mp.mpf(k)) - top))
    if count < 200 or term(100) < 1e-16:
        terms = [term(0)]
        while len(terms) < count and terms[-1] > 1e-16:
            terms.append(term(len(terms)))
        return mp.exp(top) * sum(terms)
    start, total = _rim(term)
    if mp.isinf(count) or term(count - 1) < 1e-25:
        level = log_f(mp.mpf(start))
        fall = _relative(lambda t: log_f(start + t) if start + t <= count - 1 else -mp.inf, level)
        return mp.exp(top) * (total + term(start) * _outwards(fall, 2.0**20))
    # The far end counts too. Panels double inwards from both.
    halves = term, lambda k: term(count - 1 - k)
    total, middle = 0, float(count - 1) / 2
    for half in halves:
        start, rim = _rim(half)
        total += rim
        while start < middle:
            width = min(max(start, 8), middle - start, middle / 4)
            total += width * (_MOMENTS[0] @ [half(k) for k in start + _NODES * width])
            start += width
    return mp.exp(top) * total


def sum_tails(log_prob, x, low, high):
    """For any count with one mode. Where it is wide, log_prob is read between integers."""
    if log_prob(x + 1) < log_prob(x) and x - low >= 8:
        upper = _sum_from(lambda k: log_prob(x + 1 + k), high - x)
        return 1 - upper, upper
    lower = _sum_from(lambda k: log_prob(x - k), x - low + 1)
    return lower, 1 - lower if lower < 0.99 else _sum_from(lambda k: log_prob(x + 1 + k), high - x)
