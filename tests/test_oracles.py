"""The oracles agree with SciPy at ordinary parameters and with one another at the corners."""

import dataclasses

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import expfam_jax as ef

from .oracles import DIGITS, ORACLES, to_float, to_mp


def oracles(test):
    chosen = {name: oracle for name, oracle in ORACLES.items() if test(oracle)}
    return pytest.mark.parametrize("oracle", chosen.values(), ids=chosen)


every_oracle, with_scipy = oracles(bool), oracles(lambda oracle: oracle.scipy)
with_free = oracles(lambda oracle: oracle.free)


@pytest.fixture(autouse=True)
def full_precision():
    with mp.workdps(DIGITS):
        yield


def scipy_log_prob(frozen, x):
    if hasattr(frozen, "logpmf"):
        return frozen.logpmf(x)
    return frozen.logpdf(x.T if hasattr(frozen, "alpha") else x)


def flat(oracle, params):
    return np.concatenate([np.ravel(params[name]) for name in oracle.free])


def nudged(oracle, params, step):
    """The parameters with a flat step added to the free ones."""
    params, start = to_mp(params), 0
    for name in oracle.free:
        size = np.size(params[name])
        params[name] = step[start : start + size].reshape(np.shape(params[name])) + params[name]
        start += size
    return params


def small_step(oracle, params, rng):
    values = abs(flat(oracle, to_mp(params)))
    return np.where(values == 0, 1e-9, values) * rng.uniform(-1e-30, 1e-30, len(values))


def assert_close(actual, expected, rtol):
    """Compare in mpmath, where nothing overflows."""
    assert np.all(abs(actual - expected) <= abs(expected) * rtol), (actual, expected)


@every_oracle
def test_tables_stack(oracle):
    for members in filter(None, [oracle.members, oracle.spellings, oracle.datasets, *oracle.wide]):
        assert len({tuple((k, np.shape(v)) for k, v in m.items()) for m in members}) == 1
    first, second = oracle.members[:2]
    assert set(first) == {*oracle.fixed, *oracle.free}
    assert all(first[name] == second[name] for name in oracle.fixed)


@with_scipy
def test_density_and_entropy_match_scipy(oracle):
    for params in oracle.members[:2]:
        frozen, points = oracle.scipy(**params), oracle.points(**params)
        log_probs = to_float([oracle.log_prob(x, **params) for x in points])
        assert_allclose(log_probs, scipy_log_prob(frozen, points), rtol=1e-11)
        assert_allclose(float(oracle.entropy(**params)), frozen.entropy(), rtol=1e-8)


@oracles(lambda oracle: oracle.scipy and oracle is not ORACLES["von_mises_fisher"])
def test_moments_match_scipy(oracle):
    for params in oracle.members[:2]:
        frozen = oracle.scipy(**params)
        if not callable(frozen.mean):
            mean, variance = frozen.mean, np.diag(frozen.cov)
        else:
            mean = frozen.mean()
            variance = frozen.var() if hasattr(frozen, "var") else np.diag(frozen.cov())
        assert_allclose(to_float(oracle.mean(**params)), mean, rtol=1e-9)
        assert_allclose(to_float(oracle.variance(**params)), variance, rtol=1e-9)


@oracles(lambda oracle: oracle.scipy and not oracle.event_shape)
def test_tails_match_scipy(oracle):
    for params in oracle.members[:2]:
        frozen, points = oracle.scipy(**params), oracle.points(**params)[1:4]
        tails = to_float([oracle.tails(x, **params) for x in points]).T
        assert_allclose(tails, [frozen.cdf(points), frozen.sf(points)], 1e-7, 1e-14)


@pytest.mark.parametrize("name", ["gamma", "inverse_gaussian", "binomial", "negative_binomial"])
def test_stated_tails_match_those_of_the_density_at_the_corners(name):
    oracle = ORACLES[name]
    summed = dataclasses.replace(oracle, tails=None)
    for params in oracle.members:
        for x in oracle.points(**params)[::2]:
            stated = np.array(oracle.tails(x, **params))
            assert_close(np.array(summed.tails(x, **params)), stated, 1e-11)


@with_scipy
def test_draws_have_the_moments_and_the_divergence(oracle):
    p, q = oracle.members[:2]
    x = oracle.draw(np.random.default_rng(0), 20_000, **p)
    mean = to_float(oracle.mean(**p))
    if oracle.angle:
        x = (x - mean + np.pi) % (2 * np.pi) - np.pi + mean
    ratios = scipy_log_prob(oracle.scipy(**p), x) - scipy_log_prob(oracle.scipy(**q), x)
    for values, truth in (
        (x, mean),
        ((x - mean) ** 2, oracle.variance(**p)),
        (ratios, oracle.kl(p, q)),
    ):
        error = values.std(axis=0) / np.sqrt(len(x))
        assert np.all(abs(values.mean(axis=0) - to_float(truth)) <= 4.5 * error)


@every_oracle
def test_points_stay_inside_in_float32(oracle):
    others = [oracle.first(**params) for params in oracle.spellings]
    for params in oracle.members + others + [members[0] for members in oracle.wide]:
        points = oracle.points(**params).astype(np.float32)
        assert len(points) == 5
        assert np.all((points == 0) | (abs(points) >= np.finfo(np.float32).tiny))
        for x in points:
            value = oracle.log_prob(x, **params)
            assert isinstance(value, mp.mpf) and mp.isfinite(value)


@with_free
def test_log_partition_generates_mean_params_and_fisher(oracle):
    # The divergence is A's remainder after its linear term, so it has this curvature only if
    # natural, log_partition, mean_params and fisher all agree.
    rng = np.random.default_rng(0)
    for params in oracle.members:
        step = small_step(oracle, params, rng)
        divergence = oracle.kl(params, nudged(oracle, params, step))
        assert_close(2 * divergence, step @ oracle.fisher(**params) @ step, 1e-12)


@with_free
def test_mle_is_stationary(oracle):
    rng = np.random.default_rng(0)
    for params in oracle.datasets:
        x = oracle.draw(rng, 40, **params).astype(np.float32)
        fixed = {name: params[name] for name in oracle.fixed}
        best = fixed | oracle.mle(x, **fixed)
        step = small_step(oracle, best, rng)
        moved = nudged(oracle, best, step)
        change = sum(oracle.log_prob(row, **moved) - oracle.log_prob(row, **best) for row in x)
        assert abs(change) < 1e-15 * mp.sqrt(oracle.kl(best, moved))


@with_free
def test_stderr_inverts_fisher(oracle):
    params = oracle.members[0]
    covariance = np.linalg.pinv(40 * to_float(oracle.fisher(**params)), rtol=1e-10)
    if "probs" in params:
        # Probabilities are pinned by their sum, not by the orthogonality that pinv assumes.
        project = np.eye(3) - np.array(params["probs"])[:, None]
        covariance = project @ covariance @ project.T
    errors = oracle.stderr(40, **params)
    assert all(np.shape(errors[name]) == np.shape(params[name]) for name in oracle.free)
    assert_allclose(to_float(flat(oracle, errors)), np.sqrt(np.diag(covariance)), rtol=1e-10)


@pytest.mark.parametrize("name", [name for name in ORACLES if ORACLES[name].limit])
def test_limit_is_the_estimate_on_the_boundary(name):
    oracle = ORACLES[name]
    fixed = {key: oracle.members[0][key] for key in oracle.fixed}
    estimate = oracle.mle(oracle.boundary, **fixed)
    assert_allclose(to_float(flat(oracle, estimate)), flat(oracle, oracle.limit))


@pytest.mark.parametrize(
    ("name", "params", "counts"),
    [
        ("poisson", {"rate": 1e-9}, range(5)),
        ("poisson", {"rate": 1e7}, range(9_960_000, 10_040_000, 1000)),
        ("binomial", {"trials": 1e7, "prob": 0.5}, range(4_980_000, 5_020_000, 500)),
        ("binomial", {"trials": 1e7, "prob": 1e-7}, range(30)),
        ("negative_binomial", {"size": 1e-3, "prob": 0.5}, range(80)),
        ("negative_binomial", {"size": 1e6, "prob": 0.1}, range(8_880_000, 9_120_000, 3000)),
        ("negative_binomial", {"size": 1e8, "prob": 1 - 5e-8}, range(50)),
    ],
)
def test_count_entropy_matches_a_sum(name, params, counts):
    # A smooth bell loses nothing when summed at a stride of a third of its width.
    logs = [ORACLES[name].log_prob(count, **params) for count in counts]
    entropy = -counts.step * sum(mp.exp(value) * value for value in logs)
    assert_close(ORACLES[name].entropy(**params), entropy, 1e-18)


def test_known_values():
    pole = np.eye(768)[0]
    bernoulli, negative_binomial = ORACLES["bernoulli"], ORACLES["negative_binomial"]
    for actual, expected in (
        (bernoulli.entropy(**bernoulli.first(logit=20)), 4.32842260e-8),
        (negative_binomial.log_prob(3, **negative_binomial.first(size=1e8, mean=5)), -1.96344573),
        (mp.log(ORACLES["gamma"].tails(800, shape=3, rate=1)[1]), -787.321423728),
        (ORACLES["beta"].log_prob(0, a=1, b=3), np.log(3)),
        (ORACLES["gamma"].mle([998, 999, 1000, 1001, 1002])["shape"], 499999.317),
        (ORACLES["beta"].mle(2.0 ** -np.array([60, 30, 12, 6, 3]))["b"], 2.81114677),
        (ORACLES["von_mises_fisher"].log_prob(pole, direction=pole, concentration=10), 1468.656052),
    ):
        assert_close(actual, expected, 1e-8)


def test_every_family_has_an_oracle():
    assert {n for n, v in vars(ef).items() if isinstance(v, ef.Family)} == ORACLES.keys()
