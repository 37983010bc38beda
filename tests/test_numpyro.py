"""Distributions in NumPyro models."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers, infer
from numpyro.contrib.control_flow import scan
from numpyro.distributions import biject_to, constraints
from scipy import stats

import expfam_jax as ef
from expfam_jax.ppl.constraints import Between, Parts, UnitVector
from tests import declared

pytestmark = pytest.mark.usefixtures("unoptimized")
COUNTS = np.array([3, 5, 4, 8, 2])


def site(name, d, **options):
    return numpyro.sample(name, ef.to_numpyro(d), **options)


def counts_model(y=None):
    rate = site("rate", declared.gamma(shape=2.0, rate=0.5))
    with numpyro.plate("rows", len(COUNTS)):
        site("y", ef.poisson(rate=rate), obs=y)


def test_nuts_finds_conjugate_posteriors():
    def model():
        counts_model(COUNTS)
        direction = site("direction", ef.von_mises_fisher(direction=[1, 0, 0], concentration=3.0))
        numpyro.factor("seen", 4 * direction[1])

    mcmc = infer.MCMC(infer.NUTS(model), num_warmup=300, num_samples=9000, progress_bar=False)
    draws = jax.jit(lambda key: (mcmc.run(key), mcmc.get_samples())[1])(jax.random.key(0))
    rate, along = np.asarray(draws["rate"]), np.asarray(draws["direction"]) @ [0.6, 0.8, 0]
    # Draws must be independent. Each platform has its own chain, so chance must rarely fail one.
    assert stats.kstest(rate[::6], stats.gamma(2 + COUNTS.sum(), scale=1 / 5.5).cdf).pvalue > 1e-4
    assert stats.kstest(1 - along[::6], stats.truncexpon(10, scale=1 / 5).cdf).pvalue > 1e-4


def test_svi_finds_a_conjugate_posterior():
    def model():
        loc = site("loc", ef.normal(loc=0.0, scale=1.0))
        site("y", ef.normal(loc=loc, scale=1.0), obs=np.array([1.0, 2.0, 5.0]))

    def guide():
        site("loc", ef.normal.from_unconstrained(numpyro.param("u", np.zeros(2, np.float32))))

    optimizer = numpyro.optim.Adam(lambda i: 0.1 * 0.99**i)
    svi = infer.SVI(model, guide, optimizer, infer.TraceMeanField_ELBO(num_particles=16))
    u = jax.jit(lambda key: svi.run(key, 500, progress_bar=False).params["u"])(jax.random.key(0))
    assert_allclose([u[0], np.exp(u[1])], [2, 0.5], atol=0.03)


def test_predictive_draws_integers_in_plates():
    predictive = infer.Predictive(counts_model, {"rate": np.float32([0, 1e4, -1])}, parallel=True)
    y = np.asarray(jax.jit(predictive)(jax.random.key(0))["y"])
    assert y.dtype == np.int32 and y.shape == (3, 5) and len(set(y[1])) > 1
    assert (y[0] == 0).all() and (abs(y[1] - 1e4) < 500).all() and (y[2] == -(2**31)).all()


def test_shapes_under_expand_to_event_vmap_and_scan():
    def model():
        d = ef.to_numpyro(ef.normal(loc=np.zeros((3, 1)), scale=1.0))
        assert d.has_rsample and not ef.to_numpyro(ef.poisson(rate=1.0)).has_rsample
        block = d.expand([2, 3, 4]).to_event(1)
        stacked = jax.vmap(lambda loc: ef.to_numpyro(ef.normal(loc=loc, scale=1.0)))(np.zeros(6))
        assert stacked.batch_shape == (6,)
        walk = scan(lambda x, _: (site("x", ef.normal(loc=x, scale=1.0)),) * 2, 0.0, None, 7)[1]
        return (x := numpyro.sample("block", block)), block.log_prob(x), walk

    shapes = jax.eval_shape(lambda key: handlers.seed(model, key)(), jax.random.key(0))
    assert [a.shape for a in shapes] == [(2, 3, 4), (2, 3), (7,)]


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (ef.normal, constraints.real),
        (ef.gamma, constraints.nonnegative),
        (declared.maxwell, constraints.positive),
        (ef.beta, constraints.unit_interval),
        (ef.von_mises, constraints.circular),
        (ef.dirichlet.given(dim=3), constraints.simplex),
        (ef.wishart.given(dim=2), constraints.positive_definite),
        (ef.von_mises_fisher.given(dim=3), UnitVector()),
        (ef.diagonal_normal.given(dim=2), constraints.independent(constraints.real, 1)),
        (ef.bernoulli, constraints.boolean),
        (ef.poisson, constraints.nonnegative_integer),
        (ef.categorical.given(dim=4), constraints.integer_interval(0, 3)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_fixed_supports(family, expected):
    d = jax.eval_shape(family.from_unconstrained, np.zeros(family.unconstrained_size))
    assert ef.to_numpyro(d).support == expected


def test_supports_follow_traced_bounds():
    @jax.jit
    def supports(a):
        members = [
            ef.pareto(minimum=a, shape=2.0),
            ef.exponential.truncated(high=a)(rate=1.0),
            ef.binomial(trials=2 * a, prob=0.5),
            ef.poisson.truncated(a)(rate=1.0),
            ef.multinomial(trials=2 * a, probs=[0.5, 0.5]),
        ]
        return [ef.to_numpyro(d).support for d in members]

    a = np.float32([1.5, 4])
    *ranges, compositions = supports(a)
    expected = [(a, np.inf), (0, a), (0, 2 * a), ([2, 4], np.inf)]
    for support, (low, high) in zip(ranges, expected, strict=True):
        assert_allclose(support.lower_bound, low)
        assert_allclose(support.upper_bound, high)
    assert [s.is_discrete for s in ranges] == [False, False, True, True]
    assert compositions(np.array([[1, 2], [1, 2]])).tolist() == [True, False]


def test_a_latent_bound_is_replayed_for_each_draw():
    def model():
        site("x", ef.pareto(minimum=numpyro.sample("minimum", dist.Exponential()), shape=2.0))

    def constrained(key):
        info = infer.util.initialize_model(key, model)
        return info.postprocess_fn({"minimum": jnp.log(50.0), "x": jnp.zeros(())})["x"]

    assert_allclose(jax.jit(constrained)(jax.random.key(0)), 51, rtol=1e-6)


def test_maps_onto_intervals_and_parts():
    low, high = np.float32([1, 1, -np.inf, -np.inf]), np.float32([3, np.inf, 3, np.inf])
    parts = [constraints.independent(Between(low, high), 1), constraints.positive_definite]
    onto = biject_to(support := Parts(parts, ((4,), (2, 2))))
    assert onto.inverse_shape((5, 8)) == (5, 7) and onto.forward_shape((7,)) == (8,)

    @jax.jit
    def facts(u):
        jacobian = jax.jacrev(onto)(u)[np.array([0, 1, 2, 3, 4, 6, 7])]
        y = onto(u)
        return support(y), onto.inv(y), onto.log_abs_det_jacobian(u, y), jacobian

    inside, back, log_det, jacobian = facts(u := np.float32([0.5, -1, 2, 0.3, 0.2, -0.4, 1]))
    assert inside
    assert_allclose(back, u, atol=1e-5)
    assert_allclose(log_det, np.linalg.slogdet(np.asarray(jacobian))[1], rtol=1e-5)


def test_parts_are_one_vector_and_angles_are_wrapped():
    @jax.jit
    def facts(key):
        parts = {"angle": ef.von_mises(loc=9.0, concentration=1.0), "on": ef.bernoulli(prob=0.3)}
        d = ef.to_numpyro(ef.joint(**parts))
        assert d.is_discrete and not d.has_rsample
        x = d.sample(key, (50,))
        values = d.split(x)
        each = sum(part.log_prob(values[name]) for name, part in parts.items())
        return d.support(x), d.log_prob(d.join(values)), each

    inside, log_prob, each = facts(jax.random.key(0))
    assert np.all(inside)
    assert_allclose(log_prob, each, rtol=1e-6)


def test_finite_supports_are_enumerated():
    d = ef.to_numpyro(ef.binomial(trials=2, prob=[0.1, 0.2]))
    assert d.enumerate_support().tolist() == [[0, 0], [1, 1], [2, 2]]
    assert d.enumerate_support(expand=False).shape == (3, 1)
    assert not ef.to_numpyro(ef.poisson(rate=1.0)).has_enumerate_support


def test_kl_is_exact_or_left_to_numpyro():
    p, q = (ef.to_numpyro(ef.poisson(rate=rate)) for rate in (1.0, 2.0))
    assert_allclose(dist.kl_divergence(p, q), 1 - np.log(2), rtol=1e-6)
    with pytest.raises(NotImplementedError):
        dist.kl_divergence(p, ef.to_numpyro(ef.binomial(trials=2, prob=[0.1, 0.2])))


def test_a_missing_numpyro_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpyro", None)
    with pytest.raises(ImportError, match=r"expfam_jax\[numpyro\]"):
        ef.to_numpyro(ef.poisson(rate=1.0))


def test_a_family_is_refused():
    with pytest.raises(TypeError, match="needs a distribution"):
        ef.to_numpyro(ef.gamma)
