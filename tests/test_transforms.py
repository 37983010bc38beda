"""Fits and distributions under jit, vmap and grad, and what a second call costs."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import expfam_jax as ef

from .accuracy import close
from .declared import MAXWELL
from .oracles import DIGITS, ORACLES, to_float, to_mp

pytestmark = pytest.mark.usefixtures("unoptimized")
X = np.array([[1.0, 2, 4, 8], [3, 1, 4, 1.5], [2, 7, 1, 8]])


@mp.workdps(DIGITS)
def test_derivatives_of_a_fit_to_second_order(dtype):
    def exact(*x):
        return ORACLES["gamma"].mle(np.array(x))["shape"]

    def partial(x, *indices):
        orders = np.bincount(indices, minlength=4).tolist()
        return to_float(mp.diff(exact, tuple(to_mp(x)), orders, h=1e-9))

    slope = jax.grad(lambda x: ef.fit(ef.gamma, x).params["shape"])
    derivatives = jax.jit(lambda x: jax.jvp(slope, (x,), (np.eye(4, dtype=dtype)[0],)))
    for x in (X[0] + [[0], [1000]]).astype(dtype):
        gradient, hessian_row = derivatives(x)
        close(gradient, [partial(x, i) for i in range(4)], dtype, 10)
        close(hessian_row, [partial(x, 0, j) for j in range(4)], dtype, 10)


def test_gradients_of_every_result_skip_failed_datasets(x64):
    def total(x, weights):
        fit = ef.fit(
            ef.gamma, x, weights=weights, by=jnp.array([0, 0, 0, 0, 1, 1, 2]), num_groups=4
        )
        mean = fit.derived(lambda shape, scale: shape * scale)
        results = (
            fit.stderr(),
            fit.bic(),
            fit.interval(),
            fit.covariance(),
            mean,
            fit.distribution.entropy(),
        )
        return sum(jnp.nansum(leaf) for leaf in jax.tree.leaves(results))

    x, weights = np.array([1.0, 2, np.nan, 8, 3, 3, -1]), np.ones(7)
    evaluate = jax.jit(jax.value_and_grad(total, (0, 1)))
    _, gradients = evaluate(x, weights)
    assert not np.array(gradients)[:, [2, 4, 5, 6]].any()
    step = 1e-5 * np.eye(7)[1]
    for gradient, (dx, dw) in zip(gradients, [(step, 0), (0, step)], strict=True):
        change = evaluate(x + dx, weights + dw)[0] - evaluate(x - dx, weights - dw)[0]
        assert gradient[1] == pytest.approx(float(change) / 2e-5, rel=1e-6)


def test_a_fit_passes_through_jit_and_vmap():
    x = np.float32(X)
    x[1, 0] = np.nan
    batch = ef.fit(ef.gamma, x)
    for fit in (jax.jit(ef.fit)(ef.gamma, x), jax.jit(jax.vmap(lambda x: ef.fit(ef.gamma, x)))(x)):
        for method in (ef.Fit.stderr, ef.Fit.aic, lambda fit: fit.distribution.mean()):
            jax.tree.map(lambda a, b: close(a, b, np.float32), method(fit), method(batch))
        assert fit.to_frame()["n"].tolist() == [4, 3, 4]


def test_a_float64_fit_passes_into_jit_with_x64_off():
    fit = ef.fit(ef.normal, X)
    close(jax.jit(ef.Fit.stderr)(fit)["loc"], X.std(1) / 2, np.float32)


def test_traced_weights_and_ids():
    @jax.jit
    def fit(x, weights, by):
        return ef.fit(ef.poisson, x, weights=weights, by=by, num_groups=3)

    result = fit(
        jnp.array([1, 3, 5, 7, 9]), jnp.array([1, 3, -1, 1, 1]), jnp.array([0, 0, 1, -1, 3])
    )
    assert result.status.tolist() == [ef.Status.OK, ef.Status.OUT_OF_SUPPORT, ef.Status.EMPTY]
    assert result.params["rate"][0] == 2.5
    with pytest.raises(TypeError, match="num_groups"):
        jax.jit(lambda by: ef.fit(ef.poisson, [1, 2], by=by))(jnp.zeros(2, int))
    with pytest.raises(ValueError, match="dim"):
        jax.jit(ef.fit)(ef.categorical, jnp.zeros(2))


def test_a_second_call_never_retraces():
    traces = []
    family = ef.Family(**MAXWELL | {"natural": lambda scale: traces.append(1) or -0.5 / scale**2})

    def use(x, scale):
        fit, d = ef.fit(family, x, by=["a", "b", "a", "b"]), family(scale=scale)
        return fit.stderr(), fit.interval(scale / 4), fit.aic(), d.log_prob(x), d.mean(), d.kl(d)

    use(X[0], 1.0)
    traces.clear()
    use(np.array([5, 6, np.nan, 7]), 2.0)
    assert not traces


def test_distributions_stack_under_vmap():
    stacked = jax.vmap(lambda scale: ef.normal(loc=jnp.zeros(2), scale=scale))(jnp.array([1.0, 2]))
    assert stacked.batch_shape == (2, 2)
    close(stacked.variance(), [[1, 1], [4, 4]], np.float32)


def test_invalid_parameters_raise_outside_jit_and_are_nan_inside():
    with pytest.raises(ValueError, match=r"rate must be in \(0, inf\)"):
        ef.gamma(shape=1, rate=[1, -1])

    def value(shape):
        return ef.gamma(shape=shape, rate=jnp.array([1.0, -1])).log_prob(2.0)

    assert np.isnan(jax.jit(value)(1.0)).tolist() == [False, True]
    close(jax.jit(jax.grad(lambda a: value(a)[0]))(1.0), np.log(2) + np.euler_gamma, np.float32)


def test_kl_has_the_fisher_information_as_its_curvature(x64):
    p = ef.gamma(shape=2.0, rate=3.0)
    hessian = jax.jit(jax.hessian(lambda v: p.kl(ef.gamma(shape=v[0], rate=v[1]))))
    close(hessian(jnp.array([2.0, 3])), p.fisher(), np.float64)


def test_float32_stays_float32_with_x64_on(x64):
    x = np.float32(X)
    assert ef.normal(loc=0, scale=1.0).log_prob(x).dtype == np.float32
    assert ef.fit(ef.gamma, x, weights=np.ones(4)).stderr()["rate"].dtype == np.float32


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_fit_lowers_for_accelerators(platform):
    function = jax.jit(lambda x: ef.fit(ef.gamma, x).stderr())
    exported = jax.export.export(function, platforms=[platform])(np.float32(X))
    assert "callback" not in exported.mlir_module()


def test_importing_changes_no_setting():
    code = (
        "import jax; a = dict(jax.config.values); import expfam_jax; assert a == jax.config.values"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_limit_has_gradients():
    def results(weights):
        fit = ef.fit(ef.categorical.given(dim=3), [0, 0, 1], weights=weights)
        return jnp.stack([fit.params["probs"][0], fit.log_likelihood()])

    expected = [[1 / 9, 1 / 9, -2 / 9], np.log([2 / 3, 2 / 3, 1 / 3])]
    close(jax.jit(jax.jacrev(results))(jnp.ones(3)), expected, np.float32)


def test_a_batch_of_fits_can_be_mapped_over():
    fit = ef.fit(ef.gamma, np.float32(X))
    close(jax.vmap(ef.Fit.aic)(fit), fit.aic(), np.float32)
    close(jax.tree.map(lambda leaf: leaf[1], fit).aic(), fit.aic()[1], np.float32)


def test_vmap_over_weights_and_ids():
    weights, ids = np.float32([[1, 2, 0, 1], [1, 1, 1, 3]]), np.array([[0, 0, 1, 1], [1, 0, 0, 9]])

    def rate(weights, ids):
        return ef.fit(ef.poisson, np.float32(X[0]), weights=weights, by=ids, num_groups=2).params[
            "rate"
        ]

    close(jax.vmap(rate)(weights, ids), [[5 / 3, 8], [3, 1]], np.float32)
    nested = jax.vmap(jax.vmap(jax.grad(lambda w, i: rate(w, i)[0]), (0, None)), (None, 0))
    close(nested(weights, ids)[0, 0, :2], [-2 / 9, 1 / 9], np.float32)


def test_a_limit_puts_no_nan_into_shared_gradients():
    def log_rate(weights):
        fit = ef.fit(ef.poisson, [[1, 3], [0, 0]], weights=weights)
        return fit.derived(lambda rate: jnp.log(rate)).estimate[0]

    def share(weights):
        fit = ef.fit(ef.categorical.given(dim=3), [[0, 1, 2], [0, 1, 1]], weights=weights)
        return fit.distribution.mean_params()[:, 0].sum()

    close(jax.jit(jax.grad(log_rate))(jnp.ones(2)), [-0.25, 0.25], np.float32)
    close(jax.jit(jax.grad(share))(jnp.ones(3)), [4 / 9, -2 / 9, -2 / 9], np.float32)
