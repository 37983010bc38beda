"""The cdf, its logarithms and its inverse, for every scalar family, far into both tails."""

import functools
import itertools

import jax
import mpmath as mp
import numpy as np
import pytest

from ..accuracy import TOLERANCE, assert_accurate, entry, stack
from ..oracles import DIGITS, to_float, to_mp
from ..oracles.tails import line
from .shared import NUMERICAL, ROWS, batches, each, moving, nudged, padded

pytestmark = [
    pytest.mark.where(test=lambda oracle: not oracle.event_shape),
    # The von Mises and the logarithmic series test integrated tails in float64.
    pytest.mark.without("f64", *NUMERICAL),
]
discrete = pytest.mark.where(test=lambda oracle: oracle.discrete)
continuous = pytest.mark.where(test=lambda oracle: not oracle.discrete)


@pytest.fixture(autouse=True)
def full_precision():
    with mp.workdps(DIGITS):
        yield


@functools.partial(jax.jit, static_argnames="inverse")
def _evaluate(family, params, x, levels, inverse):
    d = family(**params)
    return (d.log_cdf(x), d.log_sf(x), d.cdf(x)), d.quantile(levels) if inverse else None


class Methods:
    """Those of a batch, from one program, in which they share their common work."""

    def __init__(self, family, oracle, params, inverse=False):
        inverse |= params.keys() == oracle.members[0].keys()
        self.run = functools.partial(_evaluate, family, params, inverse=inverse)

    def cdfs(self, x):
        """log_cdf, log_sf and cdf."""
        return np.array(jax.device_get(self.run(x, np.full_like(x, 0.5))[0]))

    def quantile(self, levels):
        return np.asarray(self.run(np.ones_like(levels), levels)[1])


def _points(oracle, dtype, low, high, *points):
    if oracle.angle:
        points = [(x - low) % (2 * mp.pi) + low for x in points]
    points = sorted(points)
    if oracle.discrete:
        left, right = points[2] - points[0] + 3, points[4] - points[2] + 3
        far = points[0] - 4 * left, points[0] - left, points[4] + 4 * right
        return np.clip([*far, *points], float(low), float(min(high, 2**24))).astype(dtype)
    # Points stay normal float32 numbers, strictly inside the support.
    limits = np.finfo(np.float32)
    least = max(np.nextafter(dtype(low), np.inf), -limits.max / 8) if low else 8 * limits.tiny
    most = min(np.nextafter(dtype(high), -np.inf), limits.max / 8) if high else -8 * limits.tiny
    if not low:
        least = min(least, dtype(points[0]))
    (first, back), (middle, _), (last, _) = (
        line(mp.mpf(float(x)), low, high) for x in np.clip(points[::2], least, most)
    )
    far = first - 4 * (middle - first), first - (middle - first), last + 4 * (last - middle)
    return np.clip(to_float([*(back(u)[0] for u in far), *points]), least, most).astype(dtype)


def points(oracle, params, first, dtype):
    """For each member, the oracle's points and three more, up to five times as far out."""
    members = [first(**p) for _, p in each(params)]
    return np.stack(
        [_points(oracle, dtype, *oracle.ends(**p), *oracle.points(**p)) for p in members], 1
    )


def exact_cdfs(oracle, x, params):
    lower, upper = oracle.tails(x, **params)
    logs = (mp.log(a) if a < 0.5 else mp.log1p(-b) for a, b in ((lower, upper), (upper, lower)))
    return [*logs, lower]


def exact_quantile(oracle, p, params, near, error=1e-13):
    """Newton's method on the log of the smaller tail, along a line that covers the support."""
    u, back = line(to_mp(near), *oracle.ends(**params))
    p, lowest, highest = to_mp(p), -mp.inf, mp.inf
    side, target = (0, p) if p < 0.5 else (1, 1 - p)
    for _ in range(200):
        x, log_slope = back(u)
        tail = oracle.tails(x, **params)[side]
        miss = mp.log(target / tail)
        step = (-1) ** side * miss * tail / mp.exp(oracle.log_prob(x, **params) + log_slope)
        if miss**2 < error:
            return back(u + step)[0]
        lowest, highest = (u, highest) if step > 0 else (lowest, u)
        u = u + step if lowest < u + step < highest else (lowest + highest) / 2
    raise ArithmeticError("Newton's method did not converge")


def test_cdfs(family, oracle, dtype, exhaustive):
    # A second spelling exists for the sake of float32.
    for params, first in batches(oracle, dtype, spelled=exhaustive or dtype is np.float32):
        x = points(oracle, params, first, dtype)
        values = Methods(family, oracle, params, exhaustive).cdfs(x)
        for (i, p), j in itertools.product(each(params), range(ROWS)):
            # A count is exact, and has no rounding to be excused by.
            def truth(x=x[j, i], first=first, **p):
                return exact_cdfs(oracle, x, first(**p))

            truth.__name__ = f"log_cdf, log_sf and cdf of {x[j, i]!r}"
            inputs = p if oracle.discrete else p | {"x": x[j, i]}
            assert_accurate(values[:, j, i], truth, inputs, dtype, factor=10)


def ends(oracle, params):
    return np.transpose([to_float(oracle.ends(**p)) for _, p in each(params)])


def test_cdfs_off_the_support(family, oracle, dtype):
    params = stack(oracle.members, dtype)
    d, (low, high) = Methods(family, oracle, params), ends(oracle, params)
    below, above, infinite = low - 1 - abs(low), high + 1 + abs(high), np.full_like(low, np.inf)
    # An angle has no outside, and its ends are rounded.
    rows = [] if oracle.angle else [below, -infinite, above, infinite, high]
    values = d.cdfs(padded([infinite * np.nan, *rows], dtype)).T
    assert np.isnan(values[:, 0]).all()
    if rows:
        assert (values[:, 1:3] == [-np.inf, 0, 0]).all()
        assert (values[:, 3:6] == [0, -np.inf, 1]).all()


@discrete
def test_cdfs_are_flat_between_counts(family, oracle, dtype):
    params = stack(oracle.members, dtype)
    d, k = Methods(family, oracle, params), points(oracle, params, dict, dtype)
    for x in (np.where(abs(k) < 2**22, k + 0.5, k), np.nextafter(k + 1, k)):
        x = np.where(abs(x) < np.finfo(dtype).tiny, k, x)
        np.testing.assert_array_equal(d.cdfs(x), d.cdfs(np.floor(x)))


@continuous
def test_quantiles(family, oracle, dtype, exhaustive):
    limits = np.finfo(dtype)
    least, most = 1e3 * limits.tiny, 1 - limits.eps
    for params, first in batches(oracle, dtype, spelled=exhaustive):
        x = points(oracle, params, first, dtype)
        lower = [[oracle.tails(v, **first(**p))[0] for v in x[:, i]] for i, p in each(params)]
        levels = np.clip(to_float(lower).T, least, most).astype(dtype)
        values = Methods(family, oracle, params, exhaustive).quantile(levels)
        for i, p in each(params):
            # Of the points that share a level, the innermost is nearest to its quantile.
            inwards = np.argsort([-min(v, 1 - v) for v in lower[i]], kind="stable")
            for j in inwards[np.unique(levels[inwards, i], return_index=True)[1]]:

                def truth(level, first=first, near=x[j, i], **p):
                    return exact_quantile(oracle, level, first(**p), near, TOLERANCE[dtype] / 1e3)

                inputs = p | {"level": levels[j, i]}
                assert_accurate(values[j, i], truth, inputs, dtype, factor=10)


@discrete
def test_a_quantile_is_the_least_count_that_reaches_its_level(family, oracle, dtype, exhaustive):
    levels = [1e-30, 1e-6, 0.01, 0.3, 0.55, 0.9, 0.999, 1 - 2.0**-20]
    for params, first in batches(oracle, dtype, spelled=exhaustive):
        d = Methods(family, oracle, params, exhaustive)
        k = points(oracle, params, first, dtype)
        at, before = d.cdfs(k)[2], d.cdfs(k - 1)[2]
        steps = (before < at) & (at < 1) & (at >= np.finfo(dtype).tiny)
        np.testing.assert_array_equal(d.quantile(at)[steps], k[steps])

        p = np.broadcast_to(np.array(levels, dtype)[:, None], k.shape)
        found = d.quantile(p).astype(dtype)
        assert (found % 1 == 0).all()
        previous = np.minimum(found - 1, np.floor(np.nextafter(found, -np.inf)))
        np.testing.assert_array_less(d.cdfs(previous)[2], p)
        # A level may tie with the exact cdf, which the computed one misses by its rounding.
        assert (d.cdfs(found)[2] >= p * (1 - 16 * np.finfo(dtype).eps * (1 - np.log(p)))).all()


def test_quantiles_at_and_beyond_the_ends(family, oracle, dtype):
    params = stack(oracle.members, dtype)
    levels = np.outer([0, 1, -0.1, 1.1, -1e-30, np.inf, np.nan], np.ones(len(oracle.members)))
    values = Methods(family, oracle, params).quantile(padded(levels, dtype))
    eps = np.finfo(dtype).eps * oracle.angle
    np.testing.assert_allclose(values[:2], ends(oracle, params).astype(dtype), 0, 8 * eps)
    assert np.isnan(values[2:7]).all()


def assert_two_derivatives(family, oracle, dtype, methods):
    """Of each method at a point on either side of the centre, or at the levels of those."""
    member, axes = entry(stack(oracle.members, dtype), 0), moving(family, oracle)
    x = oracle.points(**member)[[1, 3]].astype(dtype)
    if oracle.discrete:
        x = np.minimum(x, dtype(oracle.ends(**member)[1] - 1))
    levels = np.array([oracle.tails(v, **member)[0] for v in x], dtype)

    def exact(method, p, k):
        if method == "quantile":
            return exact_quantile(oracle, levels[k], p, x[k])
        return exact_cdfs(oracle, x[k], p)[("log_cdf", "log_sf", "cdf").index(method)]

    def truth(*steps):
        p = nudged(member, *steps)
        return np.array([exact(method, p, k) for method in methods for k in range(2)])

    # Entry (a, b) of a batch of copies gives output a, differentiated once and then along axis b.
    outputs, h = len(truth()), mp.mpf(2) ** -11
    batch = outputs, len(axes)
    params = {n: np.broadcast_to(v, batch + v.shape) for n, v in member.items()}
    along = {name: np.zeros_like(params[name]) for name, _ in axes}
    for b, (name, index) in enumerate(axes):
        along[name][:, b, *index] = 1

    @jax.jit
    def run(params, along, x, levels):
        def total(changed):
            d = family(**params | changed)
            values = [getattr(d, m)(levels if m == "quantile" else x) for m in methods]
            return sum(value[2 * k : 2 * k + 2].sum() for k, value in enumerate(values))

        return jax.jvp(jax.grad(total), ({name: params[name] for name in along},), (along,))

    found = jax.device_get(run(params, along, *(np.resize(a, (outputs, 1)) for a in (x, levels))))
    gradient, hessian = (np.stack([part[n][:, :, *i] for n, i in axes], -1) for part in found)
    slopes = [(truth((a, h)) - truth((a, -h))) / (2 * h) for a in axes]
    curvatures = [
        [
            sum(s * t * truth((a, s * h / 2), (b, t * h / 2)) for s in (1, -1) for t in (1, -1))
            for a in axes
        ]
        for b in axes
    ]
    # Differences are good to about 1e-5, so both precisions are held to the bound of float32.
    for actual, expected in (
        (gradient[:, 0], to_float(slopes).T),
        (hessian, to_float(curvatures).T / float(h) ** 2),
    ):
        for a in range(outputs):
            np.testing.assert_allclose(
                actual[a], expected[a], 1e-3, 1e-4 * abs(expected[a]).max() + 1e-6
            )


@pytest.mark.only("f32")
@pytest.mark.where(test=lambda oracle: oracle.free or not oracle.discrete)
@pytest.mark.without(*NUMERICAL[1:], "logarithmic_series")
def test_two_derivatives_of_log_cdf(family, oracle, dtype, unoptimized):
    assert_two_derivatives(family, oracle, dtype, ["log_cdf"])


# These follow from the same tails, in the same way for every family.
@pytest.mark.only("f32", "normal", "gamma", "weibull", "geometric")
@pytest.mark.where(test=lambda oracle: oracle.free or not oracle.discrete)
def test_two_derivatives_of_the_other_methods(family, oracle, dtype, unoptimized):
    methods = ["log_sf", "cdf"] if oracle.discrete else ["log_sf", "quantile"]
    assert_two_derivatives(family, oracle, dtype, methods)
