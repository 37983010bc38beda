"""What the oracles cannot say about the scalar families: real data, edges and missing maxima."""

import warnings

import numpy as np
import pytest

import expfam_jax as ef

pytestmark = pytest.mark.usefixtures("unoptimized")


def statuses(family, *datasets, dtype):
    x = np.array([np.resize(rows, 40) for rows in datasets], dtype)
    with warnings.catch_warnings(action="ignore", category=ef.FitWarning):
        return np.asarray(ef.fit(family, x).status)


def test_counts_too_spread_or_too_close_have_no_maximum(dtype):
    beyond_geometric = [0, 0, 0, 0, 1, 1, 2, 30], [0] * 39 + [3], [1, 5, 20, 3000]
    neighbours = [0], [0, 1], [7], [1e6, 1e6 + 1]
    found = statuses(ef.conway_maxwell_poisson, *beyond_geometric, *neighbours, dtype=dtype)
    assert np.isin(found[:3], [ef.Status.BOUNDARY, ef.Status.NOT_CONVERGED]).all()
    assert (found[3:] == ef.Status.BOUNDARY).all()


def test_data_more_skewed_than_a_gamma_or_its_reciprocal_have_no_maximum(dtype):
    skewed = np.array([1, 9, 10, 11, 12, 13, 14, 15])
    found = statuses(ef.generalized_inverse_gaussian, skewed, 1 / skewed, dtype=dtype)
    assert (found == ef.Status.BOUNDARY).all()


def test_a_half_normal_may_be_zero(dtype):
    x = np.array([0, 1, 2], dtype)
    np.testing.assert_allclose(ef.fit(ef.half_normal, x).params["scale"], np.sqrt(5 / 3), 1e-6)
    np.testing.assert_allclose(ef.half_normal(scale=1.0).log_prob(x[0]), -0.22579135, 1e-6)
