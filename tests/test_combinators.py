"""Truncated, transformed and joint families, and products of distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import expfam_jax as ef

from . import declared
from .accuracy import close

pytestmark = pytest.mark.usefixtures("unoptimized")
KEY = jax.random.key(0)


def test_a_truncated_normal(dtype):
    low = np.array([-1, 0, 30, -np.inf, 2], dtype)
    high = np.array([2, np.inf, 31, -8, 2.0078125], dtype)
    truth = stats.truncnorm(np.float64(low), np.float64(high))
    x = truth.ppf(0.25).astype(dtype)

    @jax.jit
    def run(low, high):
        d = ef.normal.truncated(low, high)(loc=0.0, scale=1.0)
        return d.log_prob(np.stack([x, x - 40, x + 40])), d.mean(), d.cdf(x), d.sample(KEY, 2000)

    log_prob, mean, cdf, draws = run(low, high)
    close(log_prob[0], truth.logpdf(x), dtype)
    assert (np.minimum(log_prob[1], log_prob[2]) == -np.inf).all()
    close(mean, truth.mean(), dtype)
    close(cdf, truth.cdf(x), dtype, 10)
    assert ((draws >= low) & (draws <= high)).all()
    assert (stats.kstest(truth.cdf(np.float64(draws)), "uniform").pvalue > 0.002).all()


def test_a_poisson_that_cannot_be_zero():
    positive = ef.poisson.truncated(1)
    with pytest.warns(ef.FitWarning):
        fit = ef.fit(positive, np.float32([[1, 1, 2, 2, 2], [1, 1, 1, 1, 1], [0, 1, 2, 3, 4]]))
    close(fit.params["rate"][0], 1.02717011, np.float32)
    assert fit.status.tolist() == [ef.Status.OK, ef.Status.BOUNDARY, ef.Status.OUT_OF_SUPPORT]
    assert positive.truncated(-3, 9.5) == ef.poisson.truncated(1, 9.5)


def test_truncations_that_mean_nothing_are_refused():
    with pytest.raises(ValueError, match="lower ≤ upper"):
        ef.normal.truncated(2, 1)
    with pytest.raises(ValueError, match="within 2π"):
        ef.von_mises.truncated(-10, 10)
    with pytest.raises(TypeError, match="scalar"):
        ef.dirichlet.truncated(0, 1)


def test_a_decreasing_bijection(dtype):
    gumbel = ef.exponential.transformed(lambda x: -jnp.log(x), lambda y: jnp.exp(-y))
    d, truth = gumbel(rate=dtype(np.e)), stats.gumbel_r(1)
    y, p = np.array([-3, 1, 40], dtype), np.array([2**-70, 0.5, 0.875], dtype)
    close(d.log_prob(y), truth.logpdf(y), dtype)
    close(d.log_sf(y), truth.logsf(np.float64(y)), dtype, 10)
    close(d.quantile(p), truth.ppf(np.float64(p)), dtype, 10)
    assert stats.kstest(d.sample(KEY, 2000), truth.cdf).pvalue > 0.01
    close(ef.fit(gumbel, y).params["rate"], 1 / np.exp(-np.float64(y)).mean(), dtype)


def test_other_bijections(x64):
    shifted = ef.poisson.transformed(lambda x: x + 1, lambda y: y - 1)(rate=2.0)
    close(shifted.cdf([0, 1, 4]), stats.poisson(2, 1).cdf([0, 1, 4]), np.float64)
    logs = ef.pareto.transformed(jnp.log, jnp.exp, rename={"shape": "rate"})(minimum=2.0, rate=3.0)
    close(logs.log_prob([0.5, 1.0]), stats.expon(np.log(2), 1 / 3).logpdf([0.5, 1]), np.float64)
    positive = ef.multivariate_normal.transformed(jnp.exp, jnp.log, support=ef.sets.positive_vector)
    d = positive(loc=np.zeros(2), covariance=np.eye(2))
    close(d.log_prob([2.0, 3.0]), stats.lognorm(1).logpdf([2, 3]).sum(), np.float64)
    with pytest.raises(ValueError, match="does not undo"):
        ef.gamma.transformed(jnp.sqrt, jnp.exp)
    with pytest.raises(ValueError, match="whole number"):
        ef.poisson.transformed(lambda x: 2 * x, lambda y: y / 2)
    with pytest.raises(TypeError, match="support="):
        ef.multivariate_normal.transformed(jnp.exp, jnp.log)


def test_a_bijection_need_hold_only_on_the_support_at_hand():
    d = ef.uniform.transformed(jnp.square, lambda y: -jnp.sqrt(y))(low=-3.0, high=-1.0)
    close([d.log_prob(4.0), d.cdf(2.25), d.quantile(0.25)], [-np.log(8), 0.25, 2.25], np.float32)
    less = ef.poisson.truncated(1).transformed(lambda x: x - 1, lambda y: y + 1)
    close(less(rate=2.0).log_prob(0.0), np.log(2 / np.expm1(2)), np.float32)
    with pytest.raises(ValueError, match="not monotone"):
        ef.normal.transformed(jnp.reciprocal, jnp.reciprocal)
    with pytest.raises(ValueError, match="support="):
        ef.gamma.transformed(lambda x: x / (1 + x), lambda y: y / (1 - y))


def test_cuts_beside_a_singular_end_and_far_out():
    lower, shape = np.float32([1e-35, 0]), np.float32([0.01, 0.001])
    truth = stats.gamma(np.float64(shape))
    exact = truth.logpdf(0.5) - np.log(truth.cdf(1) - truth.cdf(np.float64(lower)))
    close(ef.gamma.truncated(lower, 1.0)(shape=shape, rate=1.0).log_prob(0.5), exact, np.float32)

    def variances(rate):
        values = ef.exponential.truncated(np.float32([1e4, 1e30]))(rate=rate).variance()
        return values[0], values

    # The second member is out of reach, and must spoil no gradient but its own.
    slope, values = jax.jit(jax.grad(variances, has_aux=True))(1.0)
    np.testing.assert_allclose([slope, *values], [-2, 1, np.nan], 2e-3)


def test_a_joint_is_its_parts(x64):
    parts = {
        "wait": ef.gamma(shape=[2.0, 3.0], scale=0.5),
        "mix": ef.dirichlet(concentration=[1.0, 2.0, 3.0]),
        "label": ef.categorical(logits=[0.0, 1.0]),
    }
    d = ef.joint(**parts)
    x = d.sample(KEY, 2000)
    assert {name: part.shape[2:] for name, part in x.items()} == {
        "wait": (),
        "mix": (3,),
        "label": (),
    }
    assert abs(np.corrcoef(x["wait"][:, 0], x["mix"][:, 0, 0])[0, 1]) < 0.07
    expected = stats.gamma([2, 3], scale=0.5).logpdf(x["wait"][0])
    expected += stats.dirichlet([1, 2, 3]).logpdf(np.asarray(x["mix"][0].T))
    expected += x["label"][0] - np.log1p(np.e)
    close(d.log_prob(x)[0], expected, np.float64)
    close(d.mean()["mix"], [[1 / 6, 2 / 6, 3 / 6]] * 2, np.float64)
    close(d.entropy(), sum(part.entropy() for part in parts.values()), np.float64)
    other = ef.joint(**parts | {"wait": ef.gamma(shape=1.0, rate=1.0)})
    close(d.kl(other), parts["wait"].kl(ef.gamma(shape=1.0, rate=1.0)), np.float64)
    assert d.family.unconstrained_size == 6
    with pytest.raises(ValueError, match="needs the 3 parts"):
        d.log_prob({"wait": 1.0})
    with pytest.raises(TypeError, match="all families"):
        ef.joint(a=ef.gamma, b=parts["wait"])


def test_a_joint_fit_is_the_fits_of_its_parts(dtype):
    rng = np.random.default_rng(0)
    columns = {
        "hits": rng.binomial(10, 0.3, 50),
        "size": rng.normal(1e4, 1, 50),
        "speed": rng.gamma(4, 1, 50),
    }
    frame = pd.DataFrame(columns).astype(dtype).assign(note="unused")
    family = ef.joint(speed=declared.maxwell, hits=ef.binomial.given(trials=10), size=ef.normal)
    fit, x = ef.fit(family, frame), frame[list(columns)].astype(float)
    close(fit.params["speed_scale"], np.sqrt(np.mean(x["speed"] ** 2) / 3), dtype)
    close(fit.params["hits_prob"], x["hits"].mean() / 10, dtype)
    close(fit.params["size_scale"], x["size"].std(ddof=0), dtype)
    close(fit.stderr()["size_loc"], x["size"].std(ddof=0) / 50**0.5, dtype)


@pytest.mark.parametrize(
    ("family", "p", "q", "product", "frozen"),
    [
        (ef.gamma, (2, 1), (3.5, 2), (4.5, 3), lambda a, b: stats.gamma(a, scale=1 / b)),
        (
            ef.lognormal,
            (0, 1),
            (3, 1),
            (1, 0.5**0.5),
            lambda m, s: stats.lognorm(s, scale=np.exp(m)),
        ),
        (declared.gamma, (2, 1), (3.5, 2), (4.5, 3), lambda a, b: stats.gamma(a, scale=1 / b)),
    ],
)
def test_product(x64, family, p, q, product, frozen):
    d, log_normalizer = ef.product(
        *(family(**dict(zip(family.params, v, strict=True))) for v in (p, q))
    )
    close([d.params[name] for name in family.params], product, np.float64)
    total = integrate.quad(
        lambda x: frozen(*p).pdf(x) * frozen(*q).pdf(x), 0, np.inf, epsabs=0, epsrel=1e-12
    )
    close(log_normalizer, np.log(total[0]), np.float64)


def test_products_far_from_zero_and_of_labels():
    narrow = ef.normal.given(scale=1.0)
    d, log_normalizer = ef.product(narrow(loc=10_000.0), narrow(loc=10_002.0))
    close([d.params["loc"], d.params["scale"]], [10_001, 0.5**0.5], np.float32)
    close(log_normalizer, stats.norm(0, 2**0.5).logpdf(2), np.float32)
    d, log_normalizer = ef.product(
        *(ef.categorical(probs=p) for p in ([0.5, 0.5, 0], [0.2, 0.3, 0.5]))
    )
    np.testing.assert_allclose(d.params["probs"], [0.4, 0.6, 0], atol=1e-6)
    close(log_normalizer, np.log(0.25), np.float32)


def test_a_product_that_leaves_the_family():
    sharp = ef.gamma(shape=0.4, rate=1.0)
    with pytest.raises(ValueError, match="leaves the gamma"):
        ef.product(sharp, sharp)
    assert np.isnan(jax.jit(ef.product)(sharp, sharp)[1])
    for d in (ef.poisson(rate=1.0), ef.binomial(trials=1, prob=0.5)):
        with pytest.raises(TypeError, match="not affine"):
            ef.product(d, d)
    with pytest.raises(TypeError, match="one family"):
        ef.product(sharp, ef.normal(loc=0.0, scale=1.0))
