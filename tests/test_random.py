"""The random primitives: draws against SciPy's distributions, and derivatives against mpmath."""

import functools
import re

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import integrate, special, stats

from expfam_jax import random
from expfam_jax.random import bits, counts, directional, rejection, wald
from expfam_jax.random.gamma_slope import gamma_slope

N = 30_000
LEVELS = np.r_[2e-4, 2e-3, np.linspace(0.02, 0.98, 25), 0.998, 0.9998]
SLOPE_TOLERANCE = {np.float32: 1e-4, np.float64: 1e-9}
NAN, INF = np.nan, np.inf


def draw(sampler, dtype, *params, count=N):
    """Draws as `Distribution.sample` makes them: a row for each entry along the first axis."""

    def rows(key, *params):
        each = jax.vmap(sampler, (0, *[None] * len(params)))
        return jax.vmap(each)(random.keys(key, (len(params[0]), count)), *params)

    draws = jax.jit(rows)(jax.random.key(0), *(np.asarray(p, dtype) for p in params))
    assert draws.dtype == dtype
    return np.asarray(draws)


def assert_follows(draws, cdf):
    """A chi-squared test on bins that end halfway between floats, so that rounding is allowed."""
    assert np.isfinite(draws).all()
    draws = np.sort(draws)
    edges = np.unique(np.quantile(draws, LEVELS, method="lower"))
    edges = edges[edges < draws[-1]]
    observed = np.diff(np.r_[0, np.searchsorted(draws, edges, "right"), len(draws)])
    halfway = edges.astype(float) + abs(np.spacing(edges)).astype(float) / 2
    expected = np.diff(np.r_[0, cdf(halfway), 1]) * len(draws)
    assert stats.chisquare(observed, expected).pvalue > 1e-4


def angle_cdf(dimensions, kappa):
    angle = np.linspace(
        1e-12, min(3.14159265, 2 * (dimensions**0.5 + 9) / (kappa + 1) ** 0.5), 20_000
    )
    log_density = (dimensions - 2) * np.log(np.sin(angle)) - 2 * kappa * np.sin(angle / 2) ** 2
    cdf = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), angle, initial=0)
    return lambda x: np.interp(x, angle, cdf / cdf[-1])


def test_the_hash_is_threefry():
    words = np.random.default_rng(0).integers(2**32, size=4, dtype=np.uint32)
    np.testing.assert_array_equal(bits.threefry(*words), threefry_2x32(words[:2], words[2:]))


def test_keys_of_every_kind():
    old, new, other = jax.random.PRNGKey(1), jax.random.key(1), jax.random.key(1, impl="rbg")
    a, b, c = (jax.random.key_data(random.keys(key, 3)) for key in (old, new, other))
    np.testing.assert_array_equal(a, b)
    assert len(np.unique(np.r_[b, c], axis=0)) == 6
    with pytest.raises(ValueError, match="one key"):
        random.normal(random.keys(new, 3))


def test_neighbouring_keys_and_entries_are_uncorrelated():
    draws = draw(lambda key, _: random.uniform(key, 2), np.float32, [0]).ravel()
    for lag in (1, 2, 3, 4):
        assert abs(np.corrcoef(draws[lag:], draws[:-lag])[0, 1]) < 4 / len(draws) ** 0.5


def test_standard_draws(dtype):
    samplers = (random.uniform, random.logistic, random.normal, random.exponential)
    draws = draw(lambda key, _: jnp.stack([f(key, (), dtype) for f in samplers]), dtype, [0])[0]
    for x, law in zip(
        draws.T, (stats.uniform, stats.logistic, stats.norm, stats.expon), strict=True
    ):
        assert_follows(x, law.cdf)


def test_the_most_extreme_bits_stay_inside(dtype, monkeypatch):
    words = np.array([[0, 2**31], [0, 0]], np.uint32)
    monkeypatch.setattr(bits, "threefry", lambda *_: tuple(map(jnp.asarray, words)))
    samplers = (random.uniform, random.logistic, random.exponential)
    uniform, logistic, exponential = (f(jax.random.key(0), 2, dtype) for f in samplers)
    np.testing.assert_array_equal(uniform, [2.0**-64, 1 - np.finfo(dtype).epsneg])
    np.testing.assert_allclose(logistic, np.log([2.0**-64, 2.0**64]), rtol=1e-6)
    np.testing.assert_allclose(exponential, [np.log(2.0**64), 2.0**-64], rtol=1e-6)


def test_gamma(dtype):
    shapes = [1e-8, 1e-3, 0.5, 1, 3, 1e3, 1e8]
    both = draw(
        lambda key, a: jnp.stack([random.log_gamma(key, a), random.gamma(key, a)]),
        dtype,
        [*shapes, 0, -1, INF, NAN],
    )
    for a, (logs, draws) in zip(shapes, both.mT, strict=False):
        assert (draws > 0).all()
        if a > 0.1:
            assert_follows(draws, stats.gamma(a).cdf)
        assert_follows(logs, stats.loggamma(a).cdf)
    assert np.isnan(both[len(shapes) :]).all()


def test_beta_and_dirichlet():
    dtype = np.float32
    cases = [(0.5, 2), (1e6, 1e6), (0.3, 1e6), (1e-3, 2e-3)]

    def both(key, a):
        return jnp.append(random.beta(key, *a), random.dirichlet(key, a))

    for (a, b), draws in zip(cases, draw(both, dtype, cases), strict=True):
        assert (draws > 0).all() and (draws[:, 0] < 1).all()
        np.testing.assert_allclose(draws[:, 1:].sum(1), 1, rtol=2 * np.finfo(dtype).eps)
        for share in draws.T[:2]:
            assert_follows(np.clip(share, 1e-30, 0.9999), stats.beta(a, b).cdf)


def test_poisson(dtype):
    rates = [1e-3, 3, 9.99, 10, 30, 1e4, 1e8, 1e15]
    draws = draw(random.poisson, dtype, [*rates, 0, -1, INF, NAN])
    for rate, x in zip(rates, draws, strict=False):
        rate = float(dtype(rate))
        assert_follows(x, (stats.poisson(rate) if rate < 1e9 else stats.norm(rate, rate**0.5)).cdf)
    assert (draws[-4] == 0).all() and np.isnan(draws[-3:]).all()


def test_binomial(dtype):
    cases = [
        (1, -1),
        (5, 2),
        (19, 0),
        (20, 0),
        (100, -2),
        (1e4, 7),
        (1e9, -20),
        (1e9, -17),
        (1e9, 0),
    ]
    edges = {(0, 1): 0, (7, INF): 7, (1e9, -INF): 0, (-1, 0): NAN, (2.5, 0): NAN, (3, NAN): NAN}
    draws = draw(random.binomial, dtype, *zip(*cases, *edges, strict=True))
    for (trials, logit), x in zip(cases, draws, strict=False):
        assert_follows(x, stats.binom(trials, special.expit(logit)).cdf)
    for value, x in zip(edges.values(), draws[len(cases) :], strict=True):
        np.testing.assert_array_equal(x, value)


def test_the_hat_covers_every_count(x64):
    """Otherwise the draws would be wrong by too little for a test of fit to see."""
    means = np.r_[np.linspace(10, 16, 300), np.geomspace(16, 1e8, 100)][:, None, None]
    trials = np.ceil(means / np.array([1e-6, 0.03, 0.1, 0.25, 0.4, 0.5])[:, None])
    a, b, area = map(np.asarray, jax.jit(counts.hat)(means, means / trials))
    k = np.round(means + means**0.5 * np.linspace(-8, 8, 81))
    # The hat is lowest at the end of a count's interval that is further from the centre.
    linear = abs(k - means) + 0.5 + 2 * a - b / 2
    distance = 2 * a / (linear + np.sqrt(linear**2 + 4 * a * b))
    assert (stats.binom.pmf(k, trials, means / trials) * (a / distance**2 + b) < area).all()


@pytest.mark.parametrize("classes", [1, 19])
def test_categorical_and_multinomial(classes):
    logits = np.random.default_rng(0).normal(size=(2, classes))
    logits[0, 1::4], logits[1, 0] = -INF, NAN

    def both(key, logits):
        return jnp.append(random.categorical(key, logits), random.multinomial(key, 200, logits))

    draws, invalid = draw(both, np.float32, logits, count=10_000)
    labels, tallies = draws[:, 0], draws[:, 1:]
    assert np.isnan(invalid).all() and (tallies.sum(1) == 200).all()
    for j, p in enumerate(special.softmax(logits[0])):
        assert stats.binomtest(int((labels == j).sum()), len(labels), p).pvalue > 1e-4
        if 0 < p < 1:
            assert_follows(tallies[:, j], stats.binom(200, p).cdf)
        else:
            assert (tallies[:, j] == 200 * p).all()


def test_rare_classes_keep_their_share_in_float32():
    tallies = draw(random.multinomial, np.float32, [1e9], [[0, -20, -19]])[0]
    for x, logit in zip(tallies.T[1:], (-20, -19), strict=True):
        assert_follows(x, stats.poisson(1e9 * np.exp(logit)).cdf)


def test_shared_logits_are_not_copied_for_each_draw():
    many = jax.jit(jax.vmap(random.categorical, (0, None)))
    keys = jax.eval_shape(lambda: random.keys(jax.random.key(0), 10**6))
    program = many.lower(keys, np.zeros(10**5, np.float32)).as_text()
    assert "<1000000x" in program and not re.search(r"<1000000x(1x)*\d\d+x", program)


def test_von_mises(x64):
    kappas = [0, 0.5, 3, 1e6, 1e12]
    draws = draw(random.von_mises, np.float64, [*kappas, -1, NAN])
    for kappa, x in zip(kappas, draws, strict=False):
        cdf = angle_cdf(2, kappa)
        assert_follows(x, lambda x, cdf=cdf: (1 + np.sign(x) * cdf(abs(x))) / 2)
    assert np.isnan(draws[-2:]).all()


@pytest.mark.parametrize(("dimensions", "count"), [(2, N), (3, N), (1024, 400)])
def test_von_mises_fisher(dimensions, count):
    kappas = [0, 2, 40, 1e6, -1]
    frame = np.linalg.qr(np.random.default_rng(0).normal(size=(dimensions, 2)))[0].T
    draws = draw(random.von_mises_fisher, np.float32, [frame[0]] * 5, kappas, count=count)
    assert np.isnan(draws[-1]).all()
    for kappa, x in zip(kappas, draws[:-1].astype(float), strict=False):
        np.testing.assert_allclose(np.linalg.norm(x, axis=1), 1, rtol=1e-6)
        cos, side = frame @ x.T
        sin = np.linalg.norm(x - cos[:, None] * frame[0], axis=1)
        for values, cdf in [
            (np.arctan2(sin, cos), angle_cdf(dimensions, kappa)),
            ((side / sin + 1) / 2, stats.beta(dimensions / 2 - 1, dimensions / 2 - 1).cdf),
        ][: dimensions - 1]:
            assert stats.kstest(values, cdf).pvalue > 1e-4
        assert stats.binomtest(int((side > 0).sum()), count).pvalue > 1e-4


def test_von_mises_fisher_in_one_dimension():
    draws = draw(random.von_mises_fisher, np.float32, [[-1]], [0.5])
    assert stats.binomtest(int((draws == -1).sum()), N, special.expit(1)).pvalue > 1e-4


def test_inverse_gaussian(dtype):
    cases = [(1, 1), (1e4, 1), (1, 1e6)]
    draws = draw(random.inverse_gaussian, dtype, *zip(*cases, (0, 1), (1, -1), strict=True))
    for (mean, shape), x in zip(cases, draws, strict=False):
        assert (x > 0).all()
        assert_follows(x, stats.invgauss(mean / shape, scale=shape).cdf)
    assert np.isnan(draws[-2:]).all()


@functools.cache
def gamma_slopes():
    """Shapes, log(x / a) and ∂ log x / ∂a, in both tails and around each change of method."""
    rows = []
    for a in np.float32([1e-8, 0.1, 1, 2.99, 3, 7.99, 8, 30]).tolist():
        points = [a * 1e-3, a * 0.36, a * 0.37, a, a * 2.7, a * 2.75, 2.99, 3.01, 7.99, 8.01, 45]
        for r in np.float32([*np.log(np.divide(points, a)), -3 / a]).tolist():
            with mp.workdps(50):
                x = a * mp.exp(r)
                change = mp.diff(
                    lambda b, x=x: mp.gammainc(b, 0, x, regularized=True), a, h=1e-17 * a
                )
                rows.append((a, r, float(-change * mp.gamma(a) * mp.exp(x) / x**a)))
    return np.array(rows).T


def test_gamma_slope(dtype):
    a, r, truth = gamma_slopes()
    (slope,) = gamma_slope(r.astype(dtype), a.astype(dtype))
    np.testing.assert_allclose(np.asarray(slope) + 1 / a, truth, rtol=SLOPE_TOLERANCE[dtype])


def test_two_derivatives_of_gamma_draws_follow_the_quantile():
    a = np.repeat([0.25, 2, 7, 20, 1e4], 8)

    def slope(a):
        x, first = jax.jvp(lambda a: random.gamma(jax.random.key(0), a), (a,), (jnp.ones_like(a),))
        return first.sum(), (x, first)

    second, (x, first) = jax.jit(jax.grad(slope, has_aux=True))(np.float32(a))
    h = 1e-3 * a
    near = stats.gamma.ppf(stats.gamma.cdf(np.float64(x), a), a + h * np.arange(-2, 3)[:, None])
    np.testing.assert_allclose(first, [1, -8, 0, 8, -1] @ near / (12 * h), rtol=1e-4)
    # The second derivative passes through 0, so its error is judged against the first over a.
    error = np.asarray(second) - [-1, 16, -30, 16, -1] @ near / (12 * h * h)
    assert (abs(error) < 1e-3 * np.asarray(first) / a).all()


@functools.cache
def angle_slope(m, kappa, tangent):
    angle, width = 2 * mp.atan(tangent), (kappa + m) ** -0.5
    mean = mp.besseli((m + 1) / 2, kappa) / mp.besseli((m - 1) / 2, kappa) if kappa else 0
    sign = 1 if mp.cos(angle) < mean else -1

    def integrand(t):
        log_ratio = kappa * (mp.cos(t) - mp.cos(angle))
        return (mp.cos(t) - mean) * mp.exp(log_ratio) * (mp.sin(t) / mp.sin(angle)) ** (m - 1)

    cuts = [min(max(angle + sign * width * j, 0), mp.pi) for j in (0, 3, 12)]
    return float(mp.quad(integrand, cuts, method="gauss-legendre") * (1 + tangent**2) / 2)


@pytest.mark.parametrize("m", [1, 63])
def test_angle_slope(dtype, m):
    kappa, spread = (a.ravel() for a in np.meshgrid([0, 12, 30, 1e6], [-0.9, 0, 3]))
    tangent = np.float32((1 + spread / m**0.5) * np.sqrt(m / (m + 4 * kappa)))
    with mp.workdps(22):
        truth = [angle_slope(m, *point) for point in zip(kappa, tangent.tolist(), strict=True)]
    (slope,) = directional._rules(m)[1](tangent.astype(dtype), kappa.astype(dtype))
    np.testing.assert_allclose(slope, truth, rtol=SLOPE_TOLERANCE[dtype])


def test_gradients_of_von_mises_fisher_draws_are_unbiased():
    """In three dimensions the mean is (coth κ − 1/κ) · direction, along any axis too."""
    directions, kappas = np.array([[1, 0, 0], [-1, 0, 0], [0, 0.6, 0.8], [0, 0, 1]]), [2, 2, 2, 0]

    def gradient(key, *params):
        return jnp.append(
            *jax.grad(lambda *p: random.von_mises_fisher(key, *p).sum(), (0, 1))(*params)
        )

    draws = draw(gradient, np.float32, directions, kappas)
    for direction, kappa, x in zip(directions, kappas, draws, strict=True):
        length, slope = (1 / np.tanh(2) - 1 / 2, 1 / 4 - np.sinh(2) ** -2) if kappa else (0, 1 / 3)
        truth = np.append(length * (1 - direction * direction.sum()), slope * direction.sum())
        assert (abs(x.mean(0, dtype=float) - truth) <= 4 * x.std(0) / N**0.5 + 1e-6).all()


def test_inverse_gaussian_slopes(dtype):
    def cdf(x, mean, shape):
        root = mp.sqrt(shape / x)
        mirrored = mp.exp(2 * shape / mean) * mp.ncdf(-root * (x / mean + 1))
        return mp.ncdf(root * (x / mean - 1)) + mirrored

    points = [(x, 1, shape) for x in (0.25, 1, 3) for shape in (0.125, 2.25, 2.5, 8.75, 9.25)]
    points += [(0.5, 1e4, 1), (1e5, 1e4, 1), (1 + 2**-10, 1, 1e6)]
    with mp.workdps(40):
        partials = [
            [mp.diff(cdf, p, order) for order in np.eye(3, dtype=int).tolist()] for p in points
        ]
    by_x, *by_params = np.array(partials, float).T
    slopes = jax.jit(wald._slopes)(*np.array(points, dtype).T)
    np.testing.assert_allclose(slopes, -np.array(by_params) / by_x, rtol=SLOPE_TOLERANCE[dtype])


def coin(stream, scale):
    """A cheap proposal that shows which attempt was accepted, and for which entry."""
    tail = stream.tail(scale.dtype)
    return rejection.verdict(scale * tail.distance, tail.upper | (scale < 0), True)


@pytest.mark.parametrize("layout", [(1, 1), (32, 1), (1, 4), (8, 2)])
def test_neither_vmap_nor_the_layout_changes_a_draw(layout, monkeypatch):
    """The last two layouts are an accelerator's."""
    monkeypatch.setattr(rejection, "_layout", lambda _: layout)
    propose = functools.partial(coin)
    scales = np.float32(np.arange(-1, 17_002 if layout[0] > 1 else 69)).reshape(7, -1)
    keys = random.keys(jax.random.key(0), 2)

    def sample(key, scale):
        return rejection.reject(propose, bits.Stream.of(key, scale.shape), scale)

    draws = jax.jit(jax.vmap(jax.vmap(sample, (None, 0)), (0, None)))(keys, scales)
    stream = bits.Stream.of(keys[1], scales.shape[1:])
    distance, upper = map(np.asarray, stream.skip(4 * np.arange(32)[:, None]).tail(np.float32))
    first = np.take_along_axis(distance, upper.argmin(0)[None], 0)
    # An entry that is always rejected ends as NaN.
    np.testing.assert_array_equal(draws[1], np.where(scales < 0, NAN, scales * first))


def everything(key, a):
    """A sum of one draw of each kind, for a vector of parameters."""
    samplers = [
        *(random.log_gamma, random.gamma, random.poisson, random.von_mises),
        *(functools.partial(random.beta, b=2), functools.partial(random.inverse_gaussian, shape=2)),
        lambda key, a: random.binomial(key, np.int32(5), a),
        lambda key, a: random.dirichlet(key, a).max(),
        lambda key, a: random.von_mises_fisher(key, a, a[0]).sum(),
        lambda key, a: random.multinomial(key, 5, a).max(),
        random.categorical,
    ]
    return sum(f(key, a) for f, key in zip(samplers, random.keys(key, len(samplers)), strict=True))


def test_tracing_under_every_setting_and_for_every_platform(x64):
    def gradient(key, a):
        return jax.grad(lambda a: jax.vmap(everything)(random.keys(key, len(a)), a).sum())(a)

    key = jax.random.key(0)
    with jax.numpy_dtype_promotion("strict"), jax.debug_key_reuse(True):
        empty = jax.eval_shape(
            jax.vmap(everything), random.keys(key, 0), np.ones((0, 4), np.float32)
        )
        export = jax.export.export(jax.jit(gradient), platforms=["cuda", "tpu"])
        text = export(key, np.ones((8, 4), np.float32)).mlir_module()
        with pytest.raises(jax.errors.KeyReuseError):
            jax.jit(lambda key: random.normal(key) + random.uniform(key))(key)
    assert (empty.shape, empty.dtype) == ((0, 4), np.float32)
    assert "callback" not in text
