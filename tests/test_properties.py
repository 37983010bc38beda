"""Seeded property-based tests."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

import expfam_jax as ef

from .accuracy import close

pytestmark = pytest.mark.filterwarnings("ignore::expfam_jax.FitWarning")
samples = arrays(np.float32, 12, elements=st.floats(2**-10, 2**10, width=32), unique=True)


@given(samples, st.integers(-60, 60))
@example(np.arange(1, 60, 5, dtype=np.float32), 60)
def test_a_change_of_units_changes_only_the_scale(x, power):
    unit = np.float32(2.0**power)
    for family, name, sign in (
        (ef.gamma, "rate", -1),
        (ef.normal, "scale", 1),
        (ef.inverse_gaussian, "shape", 1),
    ):
        fit = ef.fit(family, np.stack([x, x * unit]))
        for values in (fit.params[name], fit.stderr()[name]):
            close(values[1], values[0] * unit**sign, np.float32)


@pytest.mark.usefixtures("unoptimized")
@given(samples, arrays(np.int32, 12, elements=st.integers(0, 2)), st.permutations(range(12)))
def test_groups_are_masked_rows_in_any_order(x, by, order):
    grouped = ef.fit(ef.gamma, x[order], by=by[order], num_groups=3)
    masked = ef.fit(ef.gamma, np.where(by == np.arange(3)[:, None], x, np.float32("nan")))
    assert grouped.status.tolist() == masked.status.tolist()
    np.testing.assert_allclose(grouped.params["shape"], masked.params["shape"], rtol=1e-4)


@given(arrays(np.float32, (4, 5), elements=st.floats(width=32) | st.floats(0, 1, width=32)))
def test_any_data_give_a_finite_fit_or_a_status(x):
    for family in (ef.gamma, ef.beta, ef.normal, ef.poisson):
        fit = ef.fit(family, x)
        status, estimates = jax.device_get((fit.status, [*fit.params.values()]))
        assert all(np.isfinite(v[status == ef.Status.OK]).all() for v in estimates)
        assert all(np.isnan(v[~np.isin(status, (0, 3))]).all() for v in estimates)


@functools.partial(jax.jit, static_argnums=0)
def there_and_back(name, u):
    set_ = getattr(ef.sets, name)
    x = set_.from_unconstrained(u)
    return x, set_.interior(x), set_.to_unconstrained(x), set_.move(x, 0 * u)


@pytest.mark.parametrize(
    "name",
    [
        "real",
        "positive",
        "negative",
        "unit_interval",
        "circle",
        "positive_vector",
        "logits",
        "simplex",
        "positive_definite",
    ],
)
@given(u=arrays(np.float32, 3, elements=st.floats(-2, 2, width=32)))
def test_unconstrained_coordinates_reach_the_interior_and_come_back(name, u):
    u = u if getattr(ef.sets, name).ndim else u[0]
    x, interior, back, unmoved = there_and_back(name, u)
    assert interior
    np.testing.assert_allclose(back, u, atol=1e-3)
    np.testing.assert_allclose(unmoved, x, rtol=1e-4, atol=1e-5)


def test_a_large_batch_is_accurate_throughout():
    """It spans several blocks, and mixes datasets that take each of the three passes."""
    rng = np.random.default_rng(0)
    shape, scale = 10 ** rng.uniform([[[-1]], [[-6]]], [[[4]], [[6]]], (2, 30_011, 1))
    x = np.float32(rng.gamma(shape, scale, (30_011, 20)) + 1e-30)
    x[rng.random(x.shape) < 0.02] = np.nan
    n, mean = (x == x).sum(1), np.nanmean(np.float64(x), 1)
    gap = -np.nanmean(np.log(x / mean[:, None]), 1)
    a = 0.5 / gap
    for _ in range(10):
        a += (np.log(a) - special.digamma(a) - gap) / (special.polygamma(1, a) - 1 / a)
    trigamma = special.polygamma(1, a)
    errors = np.sqrt([a, trigamma * (a / mean) ** 2] / (n * (a * trigamma - 1)))
    order = rng.permutation(x.size)
    for fit in (ef.fit(ef.gamma, x), ef.fit(ef.gamma, x.ravel()[order], by=order // 20)):
        np.testing.assert_array_equal(fit.n, n)
        close([fit.params["shape"], fit.params["rate"]], [a, a / mean], np.float32)
        close([fit.stderr()["shape"], fit.stderr()["rate"]], errors, np.float32)
