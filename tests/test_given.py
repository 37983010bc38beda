"""Fits with known parameters, shared or differing by dataset or by row."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import expfam_jax as ef

from .accuracy import close

pytestmark = pytest.mark.usefixtures("unoptimized")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def root(function, low, high):
    return optimize.brentq(function, low, high, xtol=1e-300, rtol=1e-15)


def test_normal(dtype, rng):
    x = np.array([rng.normal(1e4, 1, 20), rng.normal(0, 1e12, 20), np.full(20, 3)], dtype)
    loc, exact = np.array([[1e4], [0], [1]], dtype), np.float64(x)
    fit = ef.fit(ef.normal.given(loc=loc), x)
    scale = np.sqrt(np.mean((exact - loc) ** 2, 1))
    close(fit.params["scale"], scale, dtype)
    close(fit.stderr()["scale"], scale / np.sqrt(40), dtype)
    close(fit.distribution.mean(), loc[:, 0], dtype)
    fit = ef.fit(ef.normal.given(scale=2.0), x)
    close(fit.params["loc"], exact.mean(1), dtype)
    close(fit.stderr()["loc"], 2 / np.sqrt(20), dtype)


def test_gamma(dtype, rng):
    x = np.array([rng.gamma(3, 1, 9), 1e-20 * rng.uniform(size=9), rng.gamma(1e6, 1, 9)], dtype)
    exact = np.float64(x)
    shapes = [
        root(lambda a, t=t: special.digamma(a) - t, 1e-3, 1e7) for t in np.log(exact / 2).mean(1)
    ]
    close(ef.fit(ef.gamma.given(scale=2.0), x).params["shape"], shapes, dtype)
    close(ef.fit(ef.gamma.given(shape=2.0), x).params["rate"], 2 / exact.mean(1), dtype)


def test_directions(dtype):
    x = np.array([[2.9, -3.0, 3.1, 2.5], [0.1, -0.3, 0.2, 0.0]], dtype)
    loc = np.angle(np.exp(1j * np.float64(x)).sum(1))
    np.testing.assert_allclose(
        ef.fit(ef.von_mises.given(concentration=0.1), x).params["loc"],
        loc,
        atol=1e3 * np.finfo(dtype).eps,
    )
    with pytest.warns(ef.FitWarning, match="1 BOUNDARY"):
        fit = ef.fit(ef.von_mises.given(loc=3.0), x)
    length = np.cos(np.float64(x[0]) - 3).mean()
    close(
        fit.params["concentration"],
        [root(lambda k: special.i1e(k) / special.i0e(k) - length, 1, 100), 0],
        dtype,
    )


def test_multivariate_normal_with_a_known_mean(x64, rng):
    x = rng.normal(size=(2, 30, 5)) @ rng.normal(size=(5, 5)) + 1
    fit = ef.fit(ef.multivariate_normal.given(loc=np.zeros(5)), x)
    covariance = x.mT @ x / 30
    close(fit.params["covariance"], covariance, np.float64)
    variances = np.diagonal(covariance, 0, 1, 2)
    exact = np.sqrt((variances[:, None] * variances[..., None] + covariance**2) / 30)
    close(fit.stderr()["covariance"], exact, np.float64)


def test_trials_by_row(dtype):
    trials, x = (
        np.array([10, 20, 5, 0, 8, np.nan, 3, 4], dtype),
        np.array([3, 7, 5, 0, 1, 2, 0, 0], dtype),
    )
    by = [0, 0, 1, 1, 1, 1, 2, 2]
    with pytest.warns(ef.FitWarning, match="1 BOUNDARY"):
        fit = ef.fit(ef.binomial.given(trials=trials), x, by=by)
    prob, total = np.array([10 / 30, 6 / 13, 0]), np.array([30, 13, 7])
    close(fit.params["prob"], prob, dtype)
    close(fit.stderr()["prob"][:2], np.sqrt(prob * (1 - prob) / total)[:2], dtype)
    assert fit.n.tolist() == [2, 3, 2]
    exact = stats.binom.logpmf(np.float64(x), np.float64(trials), prob[by])
    close(fit.log_likelihood()[:2], [exact[:2].sum(), exact[2:5].sum()], dtype)
    np.testing.assert_allclose(fit.distribution.log_prob(x), exact, atol=1e-5)


def test_known_errors_by_row(dtype, rng):
    scale = rng.uniform(0.1, 3, (2, 9)).astype(dtype)
    x = (50 + scale * rng.normal(size=(2, 9))).astype(dtype)
    fit, precision = ef.fit(ef.normal.given(scale=scale), x), np.float64(scale) ** -2
    close(fit.params["loc"], np.average(x, 1, precision), dtype)
    close(fit.stderr()["loc"], precision.sum(1) ** -0.5, dtype)
    gradient = jax.jit(
        jax.grad(lambda x: ef.fit(ef.normal.given(scale=scale), x).params["loc"].sum())
    )
    close(gradient(x), precision / precision.sum(1, keepdims=True), dtype)


def test_sizes_by_row_share_one_probability(x64):
    size, x = np.array([1.0, 5, 20]), np.array([2, 3, 40])
    close(ef.fit(ef.negative_binomial.given(size=size), x).params["prob"], 26 / 71, np.float64)


def test_gradient_in_a_given_value(x64):
    x = np.array([[1.0, 2, np.nan, 5], [-1, 2, 3, 4]])
    shape = jax.jit(jax.grad(lambda m: ef.fit(ef.pareto.given(minimum=m), x).params["shape"][0]))
    close(shape(0.5), np.log(np.array([1, 2, 5]) / 0.5).mean() ** -2 / 0.5, np.float64)


@pytest.mark.parametrize("x", [[100, 100.01, 100.02], [1e-20] * 3, [1e9]])
def test_a_given_shape_far_from_that_of_the_data(x):
    close(
        ef.fit(ef.gamma.given(shape=2.0), np.float32(x)).params["rate"], 2 / np.mean(x), np.float32
    )


def test_other_given_values_far_from_the_data(rng):
    x = np.float32([0.3, 0.30003, 0.30006])
    mean_log = np.log1p(-np.float64(x)).mean()
    b = root(lambda b: special.digamma(b) - special.digamma(b + 2) - mean_log, 1, 100)
    close(ef.fit(ef.beta.given(a=2.0), x).params["b"], b, np.float32)
    x = np.float32(1 + 0.3 * rng.uniform(size=(200, 6)))
    exact = np.float64(x)
    shape = 1 / np.mean((exact - 1e-4) ** 2 / (1e-8 * exact), 1)
    close(ef.fit(ef.inverse_gaussian.given(mean=1e-4), x).params["shape"], shape, np.float32)
    loc = np.angle(np.exp(1j * exact).sum(1))
    for concentration in (0.003, np.full(6, 0.003)):
        close(
            ef.fit(ef.von_mises.given(concentration=concentration), x).params["loc"],
            loc,
            np.float32,
        )
    rows = exact.reshape(40, 10, 3) - 10
    fit = ef.fit(ef.multivariate_normal.given(loc=[10] * 3), x.reshape(40, 10, 3))
    close(fit.params["covariance"], rows.mT @ rows / 10, np.float32)


def test_a_given_column_lies_along_the_rows_of_a_frame():
    frame = pd.DataFrame({"trials": [10, 20, 30], "u": [1, 2, 3], "v": [5, 10, 15]})
    family = ef.binomial.given(trials=frame["trials"])
    close(ef.fit(family, frame[["u"]]).params["prob"], [0.1], np.float32)
    close(ef.fit(family, frame[["u", "v"]]).params["prob"], [0.1, 0.5], np.float32)
    with pytest.raises(ValueError, match="either axis"):
        ef.fit(family, frame)
    with pytest.raises(ValueError, match="indexes"):
        ef.fit(family, frame["u"][::-1])


def test_weibull_shapes_by_row(dtype, rng):
    shape = (10 ** rng.uniform(0, 3.3, (300, 5))).astype(dtype)
    x = (7 * rng.weibull(shape)).astype(dtype)

    def slope(k, log_x):
        return lambda u: np.dot(k, np.expm1(np.minimum(k * (log_x - u), 600)))

    exact = [
        np.exp(root(slope(*a), -9, 9))
        for a in zip(np.float64(shape), np.log(np.float64(x)), strict=True)
    ]
    close(ef.fit(ef.weibull.given(shape=shape), x).params["scale"], exact, dtype)


def test_large_sizes_by_row(dtype):
    size, x = (
        np.array([[1e2], [1e4], [1e6]], dtype) * np.arange(10, 15, dtype=dtype),
        np.array([20, 30, 40, 30, 10], dtype),
    )
    close(
        ef.fit(ef.negative_binomial.given(size=size), x).params["prob"],
        1 / (1 + 130 / size.sum(1)),
        dtype,
    )


def test_tight_data_away_from_a_given_direction(rng):
    angles = np.float32(1 + 1e-4 * rng.normal(size=(50, 3)))
    lengths = np.cos(np.float64(angles) - 2).mean(1)
    exact = [root(lambda k, r=r: special.i1e(k) / special.i0e(k) - r, 0.1, 9) for r in lengths]
    close(ef.fit(ef.von_mises.given(loc=2.0), angles).params["concentration"], exact, np.float32)
    v = rng.normal(size=(200, 1, 3))
    v = np.float32(v / np.linalg.norm(v, axis=-1, keepdims=True))
    with pytest.warns(ef.FitWarning, match="200 BOUNDARY"):
        ef.fit(ef.von_mises_fisher.given(direction=v), np.repeat(v, 3, 1))
