"""Fits of every family against mpmath, and what a bad dataset may and may not do to a batch."""

import warnings

import jax
import numpy as np
import pytest

import expfam_jax as ef

from ..accuracy import assert_accurate, entry, stack
from ..oracles import to_float, to_mp
from .shared import given

N = 40
can_be_fitted = pytest.mark.where(test=lambda oracle: oracle.mle)


def bind(family, oracle, params):
    """The family with its fixed parameters given, one value for each dataset."""
    values = {name: np.asarray(params[name])[..., None] for name in oracle.fixed}
    # The data tell the size of any family but one of labels.
    return family.given(**values) if oracle.event_shape else given(family, oracle, values)


def draws(oracle, dtype, members):
    """A dataset from each member. All batches of a family have one shape, and so one program."""
    count = max(len(oracle.datasets), 5)
    rng, params = np.random.default_rng(0), stack((members * count)[:count], dtype)
    return params, np.array([oracle.draw(rng, N, **entry(params, i)) for i in range(count)], dtype)


def results(fit):
    return fit.status, fit.params, fit.stderr(), fit.log_likelihood()


def assert_fitted(results, oracle, params, x, dtype):
    status, estimates, errors, log_likelihood = jax.device_get(results)
    assert (status == ef.Status.OK).all()
    for i, rows in enumerate(x):
        fixed = {name: params[name][i] for name in oracle.fixed}
        exact = oracle.mle(rows, **fixed)
        exact_errors = oracle.stderr(len(rows), **exact, **fixed)
        for name in oracle.free:
            # A location, which may be 0, is judged against its spread where that is the larger.
            signed = name in ("loc", "direction", "tilt", "logit", "p") or np.ndim(exact[name]) == 2
            located = np.ravel(to_float(exact_errors[name])) * signed
            assert_accurate(estimates[name][i], lambda v=exact[name]: v, {}, dtype, floor=located)
            assert_accurate(errors[name][i], lambda v=exact_errors[name]: v, {}, dtype)

        def total(rows=rows, fixed=fixed, **free):
            return sum(oracle.log_prob(row, **free, **fixed) for row in to_mp(rows))

        assert_accurate(log_likelihood[i], total, exact, dtype, floor=len(rows))


@can_be_fitted
def test_estimates_errors_and_likelihoods(family, oracle, dtype):
    params, x = draws(oracle, dtype, oracle.datasets)
    known, distinct = bind(family, oracle, params), x[: len(oracle.datasets)]
    fit = ef.fit(known, x)
    assert np.asarray(fit.n).tolist() == [N] * len(x)
    assert_fitted(jax.jit(results)(fit), oracle, params, distinct, dtype)

    # A missing row sends every dataset down the masked path.
    x[:, 3] = np.nan
    fit = ef.fit(known, x)
    assert_fitted(jax.jit(results)(fit), oracle, params, np.delete(distinct, 3, 1), dtype)


def spoiled(oracle, dtype):
    """Parameters, clean datasets, the same with some made bad, and the statuses of those."""
    params, clean = draws(oracle, dtype, oracle.members[:1])
    x, expected = clean.copy(), np.full(len(clean), ef.Status.OK)
    x[1], expected[1] = np.nan, ef.Status.EMPTY
    x[2, 5], expected[2] = np.inf, ef.Status.OUT_OF_SUPPORT
    if oracle.outside:
        x[3, 0], expected[3] = oracle.outside[0], ef.Status.OUT_OF_SUPPORT
    if oracle.boundary is not None:
        x[4], expected[4] = np.resize(oracle.boundary, x[4].shape), ef.Status.BOUNDARY
    return params, clean, x, expected


@can_be_fitted
def test_bad_datasets_get_their_status_and_disturb_nothing(family, oracle, dtype):
    params, clean, x, expected = spoiled(oracle, dtype)
    known, ok = bind(family, oracle, params), expected == ef.Status.OK
    with pytest.warns(ef.FitWarning):
        fit = ef.fit(known, x)
    with warnings.catch_warnings(action="ignore", category=ef.FitWarning):
        clean_params = jax.device_get(ef.fit(known, clean).params)
    np.testing.assert_array_equal(fit.status, expected)
    for name, values in jax.device_get(fit.params).items():
        np.testing.assert_array_equal(values[ok], clean_params[name][ok])
        assert np.isnan(values[1:3]).all()
        if oracle.limit:
            np.testing.assert_allclose(values[4], oracle.limit[name], atol=0.05 * (values.ndim > 1))
        elif oracle.boundary is not None:
            assert np.isnan(values[4]).all()


@pytest.mark.where(test=lambda oracle: oracle.boundary == [0.1] * 7)
def test_constant_data_have_no_maximum(family, oracle, dtype):
    """Whatever the constant and however many rows, though their sums round."""
    _, x = draws(oracle, dtype, oracle.members[:1])
    values = np.append(0.1, np.random.default_rng(0).uniform(size=45 * len(x) - 1) ** 8)
    values *= 1 if oracle.ends(**oracle.members[0])[1] == 1 else 50
    used = np.arange(N) <= np.arange(len(values))[:, None] % N
    for batch in np.where(used, values[:, None], np.nan).astype(dtype).reshape(-1, *x.shape):
        with pytest.warns(ef.FitWarning, match=f"{len(x)} BOUNDARY"):
            assert np.isnan(jax.tree.leaves(ef.fit(family, batch).params)).all()


# Between them these have each kind of statistic, pivot and solver.
@can_be_fitted
@pytest.mark.only("f32", "beta", "weibull", "binomial", "categorical", "multivariate_normal")
def test_groups_and_weights_are_repeated_rows(family, oracle, dtype, unoptimized):
    params, x = draws(oracle, dtype, oracle.datasets[:1])
    x, rng = x[:3], np.random.default_rng(1)
    weights, order = rng.integers(0, 4, x.shape[:2]), rng.permutation(3 * N)
    fit = ef.fit(
        bind(family, oracle, oracle.datasets[0]),
        x.reshape(3 * N, *x.shape[2:])[order],
        weights=weights.ravel()[order],
        by=np.repeat([10, 20, 30], N)[order],
    )
    assert fit.n.tolist() == weights.sum(1).tolist()
    assert fit.distribution.batch_shape == (3,)
    rows = [np.repeat(*a, 0) for a in zip(x, weights, strict=True)]
    assert_fitted(results(fit), oracle, params, rows, dtype)


@can_be_fitted
@pytest.mark.only("f32", "beta", "binomial", "von_mises", "multivariate_normal")
def test_bad_datasets_disturb_no_gradient(family, oracle, dtype, unoptimized):
    _, clean, x, expected = spoiled(oracle, dtype)
    known, ok = bind(family, oracle, oracle.members[0]), expected == ef.Status.OK

    @jax.jit
    def run(x, weights):
        def loss(x, weights):
            fit = ef.fit(known, x, weights=weights)
            return sum((v**2).sum(where=v == v) for v in fit.params.values()), fit.status

        return jax.grad(loss, (0, 1), has_aux=True)(x, weights)

    weights = np.ones(x.shape[:2], dtype)
    (gradients, status), (clean_gradients, _) = jax.device_get(
        [run(a, weights) for a in (x, clean)]
    )
    np.testing.assert_array_equal(status, expected)
    for gradient, clean_gradient in zip(gradients, clean_gradients, strict=True):
        np.testing.assert_array_equal(gradient[ok], clean_gradient[ok])
        assert np.isfinite(gradient).all()
        assert not gradient[~ok & (expected != ef.Status.BOUNDARY)].any()

    # The derivative in a weight is the change from counting that row a little more.
    fixed = {name: oracle.members[0][name] for name in oracle.fixed}
    rows = np.repeat(clean[0], 2, 0)
    more, fewer = (
        sum((v**2).sum() for v in map(np.asarray, to_float(oracle.mle(r, **fixed)).values()))
        for r in (np.concatenate([rows, rows[:1]]), rows[1:])
    )
    assert gradients[1][0, 0] == pytest.approx(more - fewer, rel=0.05, abs=1e-6)


# The other tests hold each hook to the truth. These have each kind of support and of hook.
@pytest.mark.only("gamma", "bernoulli", "von_mises_fisher", "multivariate_normal")
def test_declaration_passes_check(family, unoptimized):
    ef.check(family)
