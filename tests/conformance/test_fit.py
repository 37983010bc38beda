"""Fits of every family against mpmath, and what a bad dataset may and may not do to a batch."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expfam_jax as ef

from ..accuracy import assert_accurate, entry, stack
from ..oracles import to_float, to_mp

N = 40


def bind(family, oracle, params):
    """The family with its fixed parameters given, one value for each dataset."""
    given = family.given(**{name: np.asarray(params[name])[..., None] for name in oracle.fixed})
    return given.given(dim=3) if family is ef.categorical else given


def draws(oracle, dtype, members, seed=0):
    rng, params = np.random.default_rng(seed), stack(members, dtype)
    x = [oracle.draw(rng, N, **entry(params, i)) for i in range(len(members))]
    return params, np.array(x, dtype)


def quietly(*args, **options):
    with warnings.catch_warnings(action="ignore", category=ef.FitWarning):
        return ef.fit(*args, **options)


def assert_fitted(fit, oracle, params, x, dtype):
    assert (fit.status == ef.Status.OK).all()
    errors, log_likelihood = fit.stderr(), fit.log_likelihood()
    for i, rows in enumerate(x):
        fixed = {name: params[name][i] for name in oracle.fixed}
        exact = oracle.mle(rows, **fixed)
        exact_errors = oracle.stderr(len(rows), **exact, **fixed)
        for name in oracle.free:
            # A location is judged against its spread, where that is the larger.
            located = np.ravel(to_float(exact_errors[name])) * (
                name in ("loc", "direction", "covariance")
            )
            assert_accurate(fit.params[name][i], lambda v=exact[name]: v, {}, dtype, floor=located)
            assert_accurate(errors[name][i], lambda v=exact_errors[name]: v, {}, dtype)

        def total(rows=rows, fixed=fixed, **free):
            return sum(oracle.log_prob(row, **free, **fixed) for row in to_mp(rows))

        assert_accurate(log_likelihood[i], total, exact, dtype, floor=len(rows))


def test_estimates_errors_and_likelihoods(family, oracle, dtype):
    params, x = draws(oracle, dtype, oracle.datasets)
    given = bind(family, oracle, params)
    fit = ef.fit(given, x)
    assert fit.n.tolist() == [N] * len(x)
    assert fit.distribution.batch_shape == (len(x),)
    assert_fitted(fit, oracle, params, x, dtype)

    # A missing row sends every dataset down the masked path.
    x[:, 3] = np.nan
    assert_fitted(ef.fit(given, x), oracle, params, np.delete(x, 3, 1), dtype)


def test_groups_and_weights_are_repeated_rows(family, oracle, dtype):
    params, x = draws(oracle, dtype, [oracle.datasets[0]] * 3)
    rng = np.random.default_rng(1)
    weights, order = rng.integers(0, 4, x.shape[:2]), rng.permutation(3 * N)
    fit = ef.fit(
        bind(family, oracle, oracle.datasets[0]),
        x.reshape(3 * N, *x.shape[2:])[order],
        weights=weights.ravel()[order],
        by=np.repeat([10, 20, 30], N)[order],
    )
    assert fit.n.tolist() == weights.sum(1).tolist()
    assert_fitted(
        fit, oracle, params, [np.repeat(*a, 0) for a in zip(x, weights, strict=True)], dtype
    )


def test_bad_datasets_get_their_status_and_disturb_nothing(family, oracle, dtype):
    _, clean = draws(oracle, dtype, [oracle.members[0]] * 6)
    x, expected = clean.copy(), [ef.Status.OK] * 6
    x[1], expected[1] = np.nan, ef.Status.EMPTY
    x[2, 5], expected[2] = np.inf, ef.Status.OUT_OF_SUPPORT
    if oracle.outside:
        x[3, 0], expected[3] = oracle.outside[0], ef.Status.OUT_OF_SUPPORT
    if oracle.boundary is not None:
        x[4], expected[4] = np.resize(oracle.boundary, x[4].shape), ef.Status.BOUNDARY
    given, ok = bind(family, oracle, oracle.members[0]), np.equal(expected, ef.Status.OK)

    @jax.jit
    def run(x, weights):
        def loss(x, weights):
            fit = ef.fit(given, x, weights=weights)
            return sum((v**2).sum(where=v == v) for v in fit.params.values()), fit

        return jax.grad(loss, (0, 1), has_aux=True)(x, weights)

    weights = jnp.ones(x.shape[:2], dtype)
    (gradients, fit), (clean_gradients, clean_fit) = run(x, weights), run(clean, weights)
    assert fit.status.tolist() == expected
    for name, values in fit.params.items():
        np.testing.assert_array_equal(values[ok], clean_fit.params[name][ok])
        assert np.isnan(values[1:3]).all()
        if oracle.limit:
            np.testing.assert_allclose(values[4], oracle.limit[name], atol=0.05 * (values.ndim > 1))
        elif oracle.boundary is not None:
            assert np.isnan(values[4]).all()
    for gradient, clean_gradient in zip(gradients, clean_gradients, strict=True):
        np.testing.assert_array_equal(gradient[ok], clean_gradient[ok])
        assert np.isfinite(gradient).all() and not gradient[~ok & (np.arange(6) != 4)].any()

    # The derivative in a weight is the change from counting that row a little more.
    fixed = {name: oracle.members[0][name] for name in oracle.fixed}
    rows = np.repeat(clean[0], 2, 0)
    more, fewer = (
        sum((v**2).sum() for v in map(np.asarray, to_float(oracle.mle(r, **fixed)).values()))
        for r in (np.concatenate([rows, rows[:1]]), rows[1:])
    )
    assert gradients[1][0, 0] == pytest.approx(more - fewer, rel=0.05, abs=1e-6)


def test_declaration_passes_check(family):
    ef.check(family)
