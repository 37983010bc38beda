"""What a fit reports beyond its estimates."""

import numpy as np
import pytest
from scipy import special, stats

import expfam_jax as ef

from .accuracy import close
from .oracles import ORACLES, to_float

pytestmark = pytest.mark.usefixtures("unoptimized")

X = np.array([1.0, 2, 4, 8])


def test_covariance_and_derived(x64):
    fit = ef.fit(ef.gamma, X)
    a, b = float(fit.params["shape"]), float(fit.params["rate"])
    information = 4 * np.array([[special.polygamma(1, a), -1 / b], [-1 / b, a / b**2]])
    close(fit.covariance(), np.linalg.inv(information), np.float64)
    for function in (lambda shape, scale: shape * scale, lambda p: p["shape"] / p["rate"]):
        close(fit.derived(function), (X.mean(), np.sqrt(a / b**2 / 4)), np.float64)
    both = fit.derived(lambda shape, rate: {"rate": rate, "log": np.array([1, 2]) * shape})
    close(both.stderr["log"], np.array([1, 2]) * fit.stderr()["shape"], np.float64)
    with pytest.raises(TypeError, match="'mean'"):
        fit.derived(lambda shape, mean: mean)


def test_information_criteria_count_free_parameters(x64):
    fit = ef.fit(ef.categorical, [0, 1, 1, 2, 2, 2])
    deviance = -2 * np.dot([1, 2, 3], np.log([1 / 6, 2 / 6, 3 / 6]))
    close([fit.aic(), fit.bic()], [deviance + 4, deviance + 2 * np.log(6)], np.float64)
    p = np.array([1, 2, 3]) / 6
    close(fit.covariance(), (np.diag(p) - np.outer(p, p)) / 6, np.float64)


def test_many_categories(dtype):
    counts = np.arange(1, 301)
    fit = ef.fit(ef.categorical, np.arange(300, dtype=dtype), weights=counts)
    p = counts / counts.sum()
    close(fit.stderr()["probs"], np.sqrt(p * (1 - p) / counts.sum()), dtype)


def test_a_concentrated_dirichlet_of_many_parts():
    x = np.float32(np.random.default_rng(0).dirichlet(np.linspace(1e4, 1e6, 12), 200))
    fit, exact = ef.fit(ef.dirichlet, x), ORACLES["dirichlet"].mle(x)
    errors = ORACLES["dirichlet"].stderr(len(x), **exact)
    close(fit.params["concentration"], to_float(exact["concentration"]), np.float32)
    close(fit.stderr()["concentration"], to_float(errors["concentration"]), np.float32)


def test_intervals_stay_in_range(x64):
    fit = ef.fit(ef.bernoulli, [1] + [0] * 19)
    z, error = stats.norm.ppf(0.995), 1 / np.sqrt(20 * 0.05 * 0.95)
    close(
        fit.interval(0.99)["prob"],
        special.expit(special.logit(0.05) + np.array([-z, z]) * error),
        np.float64,
    )
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.interval(95)


def test_intervals_cover():
    fit = ef.fit(ef.gamma, np.random.default_rng(0).gamma(3, 1 / 2, (10_000, 200)))
    for name, truth in (("shape", 3), ("rate", 2)):
        lower, upper = fit.interval()[name]
        assert 0.94 < np.mean((lower < truth) & (truth < upper)) < 0.96


def test_failures_are_counted_once_and_shown():
    x = np.array([X, X * np.nan, -X, X * 0 + 1, X * 0 + 2])
    with pytest.warns(ef.FitWarning) as caught:
        fit = ef.fit(ef.gamma, x)
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.raises(ef.FitError, match=r"4 of 5 .* 1 EMPTY .* 1 OUT_OF_SUPPORT .* 2 BOUNDARY"):
        fit.check()
    assert repr(fit).splitlines()[:3] == [
        "gamma fitted to 5 datasets: 1 OK, 1 EMPTY, 1 OUT_OF_SUPPORT, 2 BOUNDARY",
        "dataset    shape  shape_stderr      rate  rate_stderr  n          status",
        "      0  1.92277       1.25946  0.512739     0.383383  4              OK",
    ]
    assert fit.to_frame("polars")["status"].to_list()[:2] == ["OK", "EMPTY"]
    for values in (
        fit.aic(),
        fit.derived(lambda shape: 1.0).estimate,
        fit.interval()["rate"].lower,
    ):
        assert np.isnan(values).tolist() == [False, True, True, True, True]


def test_a_long_table_is_cut_short():
    fit = ef.fit(ef.poisson, np.arange(1, 1001), by=np.arange(1000)).check()
    lines = repr(fit).splitlines()
    assert len(lines) == 13 and lines[-1].split()[:2] == ["999", "1000"]


def test_errors_of_too_many_parameters_are_refused_but_the_fit_prints():
    fit = ef.fit(ef.categorical, np.arange(6000))
    assert "probs[0]" in repr(fit)
    with pytest.raises(ValueError, match="5,999 free parameters, and the limit is 5,000"):
        fit.stderr()
