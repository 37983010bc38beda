"""The record of what is known about a family, and the arithmetic that the records share."""

import dataclasses
import functools
from collections.abc import Callable

import mpmath as mp
import numpy as np

# Logits of +80 and -80 side by side leave a probability of 1 - 1e-70.
DIGITS = 110
# Where test points lie, in standard deviations from the centre.
OFFSETS = np.array([-5.0, -1.0, 0.1, 2.0, 6.0])
# Draws stay between these, so that float32 cannot round them onto the edge of the support.
TINY, ALMOST_ONE = 1e-35, 1 - 2.0**-24


def to_mp(value):
    """Convert a number, an array or a dict of them to mpmath numbers, without rounding."""
    if isinstance(value, dict):
        return {name: to_mp(entry) for name, entry in value.items()}
    return np.frompyfunc(mp.mpmathify, 1, 1)(np.asarray(value).astype(object))


def to_float(value):
    """Round a number, an array or a dict of them to float64."""
    if isinstance(value, dict):
        return {name: to_float(entry) for name, entry in value.items()}
    return np.asarray(value, dtype=float)[()]


def _precise(function, convert):
    @mp.workdps(DIGITS)
    def call(*args, **params):
        return convert(function(*map(to_mp, args), **to_mp(params)))

    call.__wrapped__ = function
    return call


def _rounded(function):
    return lambda *args, **params: function(*args, **to_float(params))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Oracle:
    """One family. Functions take the first spelling as keywords, as floats or mpmath numbers.

    They work to DIGITS digits whatever the caller's precision, and return mpmath numbers, in
    object arrays for vectors and matrices. `points` and `draw` return float64.
    """

    fixed: tuple = ()  # parameters that a fit must be given
    free: tuple
    members: list  # two ordinary ones that share their fixed values, then the corners
    spellings: list = dataclasses.field(default_factory=list)  # members in the second spelling
    first: Callable | None = None  # (**second spelling) -> first spelling
    wide: list = dataclasses.field(default_factory=list)  # lists of members in other dimensions
    points: Callable  # five points inside the support, in float32 too
    outside: list  # observations outside the support of the first member
    log_prob: Callable  # (x, **params), for x in the support
    mean: Callable
    variance: Callable
    entropy: Callable
    kl: Callable | None = None  # (p, q); by default the Bregman divergence of log_partition
    fisher: Callable  # over the flattened free parameters
    natural: Callable  # a flat list, in minimal coordinates
    log_partition: Callable
    mean_params: Callable
    draw: Callable  # (rng, n, **params)
    # Members whose 40 draws almost surely have an interior maximum.
    datasets: list = dataclasses.field(default_factory=list)
    mle: Callable | None = None  # (x, **fixed) -> free parameters
    stderr: Callable | None = None  # (n, **params); by default from the inverse of fisher
    scipy: Callable | None = None
    # Scalar families only. Without `tails`, log_prob is summed or integrated between the `ends`.
    ends: Callable | None = None  # the least and greatest x, or ±inf; by default SciPy's support
    tails: Callable | None = None  # (x, **params) -> P(X ≤ x), P(X > x), each to 13 digits
    boundary: list | None = None  # data with no interior maximum, given the first member's fixed
    limit: dict | None = None  # the estimate there, if it is itself a distribution

    def __post_init__(self):
        assign = functools.partial(object.__setattr__, self)
        assign("kl", self.kl or self._bregman)
        assign("stderr", self.stderr or self._inverse_information)
        assign("tails", self.tails or self._summed_tails)
        assign("ends", self.ends or (lambda **params: self.scipy(**params).support()))
        for convert, names in (
            (to_mp, "first log_prob mean variance entropy kl fisher log_partition mle stderr"),
            (lambda flat: list(to_mp(flat)), "natural mean_params ends tails"),
            (to_float, "points"),
        ):
            for name in names.split():
                if function := getattr(self, name):
                    assign(name, _precise(function, convert))
        assign("draw", _rounded(self.draw))
        assign("scipy", self.scipy and _rounded(self.scipy))

    @functools.cached_property
    def event_shape(self):
        return self.points(**self.members[0]).shape[1:]

    @functools.cached_property
    def discrete(self):
        return not (self.points(**self.members[0]) % 1).any()

    def _summed_tails(self, x, **params):
        log_prob = functools.partial(self.log_prob.__wrapped__, **params)
        return (sum_tails if self.discrete else integrate_tails)(log_prob, x, *self.ends(**params))

    def _bregman(self, p, q):
        step = np.subtract(self.natural(**q), self.natural(**p))
        return self.log_partition(**q) - self.log_partition(**p) - step @ self.mean_params(**p)

    def _inverse_information(self, n, **params):
        errors = sqrt(np.diag(inverse(self.fisher(**params))) / n)
        if np.ndim(params[self.free[0]]):
            return {self.free[0]: errors}
        return dict(zip(self.free, errors, strict=True))


def table(names, *rows):
    """Parameter dicts of Python floats and lists, from rows of values."""
    return [
        {name: to_float(value).tolist() for name, value in zip(names.split(), row, strict=True)}
        for row in rows
    ]


def column(name, *values):
    return table(name, *zip(values))


log = np.frompyfunc(mp.log, 1, 1)
exp = np.frompyfunc(mp.exp, 1, 1)
sqrt = np.frompyfunc(mp.sqrt, 1, 1)
loggamma = np.frompyfunc(mp.loggamma, 1, 1)
digamma = np.frompyfunc(mp.digamma, 1, 1)
# Only matrices need this one, and it is slow at full precision.
trigamma = np.frompyfunc(mp.workdps(60)(lambda x: mp.psi(1, x)), 1, 1)
xlogy = np.frompyfunc(lambda x, y: x * mp.log(y) if x else mp.mpf(0), 2, 1)


def average(x):
    return x.sum(axis=0) / len(x)


def inverse(matrix):
    return np.array((mp.matrix(matrix.tolist()) ** -1).tolist())


def block_diagonal(upper, lower):
    corner = np.zeros((len(upper), len(lower)), dtype=object)
    return np.block([[upper, corner], [corner.T, np.array(lower)]])


def newton(step, x):
    """Iterate x + step(x) on positive numbers until 30 digits stand still."""
    for _ in range(200):
        change = step(x)
        x = x + change
        if np.all(abs(change) < x * 1e-30):
            return x
    raise ArithmeticError("Newton's method did not converge")


def positive_points(mean, sd):
    """Additive steps above the mean and multiplicative ones below it."""
    mean, sd = float(mean), float(sd)
    return np.where(OFFSETS > 0, mean + OFFSETS * sd, mean * (1 + sd / mean) ** OFFSETS)


def beta_points(a, b):
    a, b = float(a), float(b)
    odds = a / b * (1 + np.sqrt(1 / a + 1 / b)) ** OFFSETS
    return np.minimum(odds / (1 + odds), 1 - 2.0**-23 * np.array([16, 8, 4, 2, 1]))


_LEGENDRE = [
    (mp.mpf(1 + t) / 2, w / 2) for t, w in zip(*np.polynomial.legendre.leggauss(14), strict=True)
]


def _line(x, low, high):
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


def _outwards(log_f, widest):
    """The integral of exp(log_f) from 0 to where it has died away, in panels that double."""
    top, width = log_f(0), widest
    while (change := abs(log_f(width) - top)) > 3:
        width /= min(2**10, max(2, mp.sqrt(change / 3)))
    total, start = 0, 0
    while True:
        logs = [log_f(start + t * width) - top for t, _ in _LEGENDRE]
        total += width * sum(w * mp.exp(v) for v, (_, w) in zip(logs, _LEGENDRE, strict=True))
        if logs[-1] < -36:
            return total * mp.exp(top)
        start += width
        width = min(start, width * 12 / max(abs(logs[-1] - logs[0]), 6))


def _falls(log_f):
    return log_f(mp.mpf(2) ** -150) < log_f(0)


def integrate_tails(log_prob, x, low, high):
    """Both tails of a density with one mode, by integrating the one that leads away from it."""
    if not low < x < high:
        return (0, 1) if x <= low else (1, 0)
    start, back = _line(x, low, high)

    def log_f(step):
        point, log_slope = back(start + step)
        return log_prob(point) + log_slope

    widest = mp.mpf(2) ** (100 if mp.isinf(low) and mp.isinf(high) else 0)
    if _falls(log_f):
        upper = _outwards(log_f, widest)
        return 1 - upper, upper
    lower = _outwards(lambda step: log_f(-step), widest)
    return lower, 1 - lower


@functools.cache
def _gregory():
    """The coefficients of z / log(1 + z), after the first."""
    series = [mp.mpf(1)]
    for n in range(1, 15):
        series.append(-sum(c * (-1) ** (n - k) / (n - k + 1) for k, c in enumerate(series)))
    return series[1:]


def _sum_from(log_f, count):
    """The sum of exp(log_f(k)) over 0 ≤ k < count, where the terms fall.

    If 60 terms do not finish it, then it is smooth, and Gregory's formula makes it an integral.
    """
    terms = []
    while len(terms) < (count if count < 300 else 60):
        terms.append(mp.exp(log_f(mp.mpf(len(terms)))))
        if terms[-1] < terms[0] * 1e-18:
            return sum(terms)
    if count < 300:
        return sum(terms)

    def rim(terms):
        return sum(terms[:45]) + sum(
            c * np.diff(terms[45:], n)[0] for n, c in enumerate(_gregory())
        )

    if count > 1e30 or log_f(count - 1) < log_f(mp.mpf(0)) - 60:
        span = count - 46

        def clipped(t):
            return log_f(45 + t) if t <= span else -mp.inf

        return rim(terms) + _outwards(clipped, mp.mpf(32))
    # The far end counts too. Panels double inwards from both.
    far = [mp.exp(log_f(count - 1 - k)) for k in range(60)]
    total, start, half = rim(terms) + rim(far), mp.mpf(45), (count - 1) / 2
    while start < half:
        width = min(start, half - start, half / 4)
        for t, w in _LEGENDRE:
            k = start + t * width
            total += width * w * (mp.exp(log_f(k)) + mp.exp(log_f(count - 1 - k)))
        start += width
    return total


def sum_tails(log_prob, x, low, high):
    """Both tails of a count with one mode. Where it is wide, log_prob is read between integers."""
    x = mp.floor(x)
    if not low <= x < high:
        return (0, 1) if x < low else (1, 0)
    if log_prob(x + 1) < log_prob(x):
        upper = _sum_from(lambda k: log_prob(x + 1 + k), high - x)
        return 1 - upper, upper
    lower = _sum_from(lambda k: log_prob(x - k), x - low + 1)
    return lower, 1 - lower
