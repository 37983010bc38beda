"""The record of what is known about a family, and the arithmetic that the records share."""

import dataclasses
import functools
from collections.abc import Callable

import mpmath as mp
import numpy as np

from .tails import integrate_tails, sum_tails

# Logits of +80 and -80 side by side leave a probability of 1 - 1e-70.
DIGITS = 110
# Where test points lie, in standard deviations from the centre.
OFFSETS = np.array([-5.0, -1.0, 0.1, 2.0, 6.0])
# Draws stay between these, so that float32 cannot round them onto the edge of the support.
TINY, ALMOST_ONE = 1e-35, 1 - 2.0**-24

_mpmathify = np.frompyfunc(mp.mpmathify, 1, 1)


def to_mp(value):
    """Convert a number, an array or a dict of them to mpmath numbers, without rounding."""
    if isinstance(value, dict):
        return {name: to_mp(entry) for name, entry in value.items()}
    return value if isinstance(value, mp.mpf) else _mpmathify(np.asarray(value).astype(object))


def to_float(value):
    """Round a number, an array or a dict of them to float64."""
    if isinstance(value, dict):
        return {name: to_float(entry) for name, entry in value.items()}
    return np.asarray(value, dtype=float)[()]


def _key(value):
    if isinstance(value, dict):
        return tuple((name, _key(entry)) for name, entry in value.items())
    return value._mpf_ if hasattr(value, "_mpf_") else (value.shape, *map(_key, value.flat))


def _precise(function, convert):
    """Results are kept, since tests and precisions ask for many of the same."""
    known = {}

    @mp.workdps(DIGITS)
    def call(*args, **params):
        args, params = [*map(to_mp, args)], to_mp(params)
        if (key := (*map(_key, args), _key(params))) not in known:
            known[key] = function(*args, **params)
        return convert(known[key])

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
    tails: Callable | None = None  # (x, **params) -> P(X ≤ x), P(X > x), for x between them
    angle: bool = False  # x has a period of 2π, and no natural zero
    boundary: list | None = None  # data with no interior maximum, given the first member's fixed
    limit: dict | None = None  # the estimate there, if it is itself a distribution

    def __post_init__(self):
        assign = functools.partial(object.__setattr__, self)
        assign("kl", self.kl or self._bregman)
        assign("stderr", self.stderr or self._inverse_information)
        assign("tails", functools.partial(self._tails, self.tails or self._summed_tails))
        assign("ends", self.ends or self._scipy_ends)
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

    def _scipy_ends(self, **params):
        """Freezing a SciPy distribution is slow, and only a fixed parameter can move the ends."""
        ordinary = to_mp({name: self.members[0][name] for name in self.free})
        return self._support(**params | ordinary)

    @functools.cached_property
    def _support(self):
        return _precise(lambda **params: self.scipy(**params).support(), to_mp)

    def _tails(self, inside, x, **params):
        x, (low, high) = mp.floor(x) if self.discrete else x, self.ends(**params)
        if x >= high:
            return 1, 0
        return (0, 1) if x < low or (x == low and not self.discrete) else inside(x, **params)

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
