"""A declaration with no hook is enough for everything, and `check` finds what is wrong with one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import stats

import expfam_jax as ef

from . import declared
from .accuracy import close, flat
from .declared import MAXWELL, maxwell

pytestmark = pytest.mark.usefixtures("unoptimized")


def test_maxwell_distribution(dtype):
    scale = np.array([1e-3, 2.0, 1e4], dtype)
    d, truth = maxwell(scale=scale), stats.maxwell(scale=np.float64(scale))
    close(d.log_prob(1.5 * scale), truth.logpdf(np.float64(1.5 * scale)), dtype)
    close(d.mean(), truth.mean(), dtype)
    close(d.variance(), truth.var(), dtype)
    close(d.entropy(), truth.entropy(), dtype)
    close(d.fisher()[:, 0, 0], 6 / scale**2, dtype)
    close(d.score(scale)["scale"], -2 / scale, dtype)
    close(d.kl(maxwell(scale=2 * scale)), 3 * np.log(2) - 9 / 8, dtype)
    close(maxwell.from_natural(d.natural_params()).params["scale"], scale, dtype)
    close(maxwell.from_mean(3 * scale**2).params["scale"], scale, dtype)
    close(jax.grad(lambda s: maxwell(scale=s).mean())(dtype(2)), np.sqrt(8 / np.pi), dtype)
    assert d.log_prob(dtype(-1)).tolist() == [-np.inf] * 3


def test_maxwell_fit(dtype):
    x = (stats.maxwell.rvs(size=(5, 30), random_state=0) * np.logspace(-8, 8, 5)[:, None]).astype(
        dtype
    )
    fit, scale = ef.fit(maxwell, x), np.sqrt(np.mean(np.float64(x) ** 2, 1) / 3)
    close(fit.params["scale"], scale, dtype)
    close(fit.stderr()["scale"], scale / np.sqrt(6 * 30), dtype)
    close(
        fit.log_likelihood(),
        stats.maxwell.logpdf(np.float64(x), scale=scale[:, None]).sum(1),
        dtype,
    )


def test_no_member_has_this(x64):
    with pytest.raises(ValueError, match="no member"):
        maxwell.from_natural(0.5)
    with pytest.raises(ValueError, match="no member"):
        ef.normal.from_mean((2.0, 3.0))
    with pytest.raises(ValueError, match="no member"):
        ef.normal.given(scale=1.0).from_natural((1.0, -2.0))
    assert np.isnan(jax.jit(lambda eta: ef.gamma.from_natural(eta).mean())((1.0, 1.0)))


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("gamma", lambda r, a, b: r.gamma(0.1 + a / 10, b, (2000, 30))),
        ("normal", lambda r, a, b: r.normal(a * b * r.choice([-0.1, 0.1], a.shape), b, (2000, 30))),
        ("beta", lambda r, a, b: r.beta(0.5 + a / 3, 0.5 + b / 3, (2000, 30))),
        ("poisson", lambda r, a, b: r.poisson(1 + a * b, (2000, 30))),
    ],
)
def test_solver_needs_no_guess(x64, name, draw):
    rng = np.random.default_rng(0)
    x = draw(rng, *10 ** rng.uniform(-3, 3, (2, 2000, 1)))
    plain, tuned = ef.fit(getattr(declared, name), x), ef.fit(getattr(ef, name), x)
    for key, error in tuned.stderr().items():
        assert (abs(plain.params[key] - tuned.params[key]) < 1e-7 * error).all()
        np.testing.assert_allclose(plain.stderr()[key], error, rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "value", "limit"),
    [
        ("gamma", 0.1, np.nan),
        ("normal", 3.3, np.nan),
        ("beta", 0.3, np.nan),
        ("poisson", 0, 0),
        ("bernoulli", 1, np.nan),
        ("bernoulli", 0, np.nan),
    ],
)
def test_no_maximum_is_found_without_hooks(dtype, name, value, limit):
    with pytest.warns(ef.FitWarning, match="BOUNDARY"):
        fit = ef.fit(getattr(declared, name), np.full(7, value, dtype))
    np.testing.assert_array_equal(flat(fit.params), limit)


def test_lost_precision_is_not_a_plausible_number():
    x = np.random.default_rng(0).normal([[1], [3e3], [1e5]], size=(3, 50)).astype(np.float32)
    with pytest.warns(ef.FitWarning, match="2 NOT_CONVERGED"):
        fit = ef.fit(declared.normal, x)
    close(fit.params["scale"][0], x[0].std(), np.float32)


def test_redundant_parameters_are_singular(dtype):
    redundant = ef.Family(
        **MAXWELL
        | {
            "params": {"a": ef.sets.positive, "b": ef.sets.positive},
            "natural": lambda a, b: -a * b**3,
        }
    )
    with pytest.warns(ef.FitWarning, match="SINGULAR"):
        assert np.isnan(ef.fit(redundant, np.array([1, 2, 4], dtype)).params["a"])
    with pytest.raises(ef.DeclarationError, match="not identified"):
        ef.check(redundant)


def test_a_curved_family(x64):
    """The normal whose standard deviation equals its mean."""
    plain = declared.normal.declaration.plain
    curved = ef.Family(
        name="curved",
        params={"m": ef.sets.positive},
        support=ef.sets.real,
        natural=lambda m: plain.natural(m, m),
        statistics=plain.statistics,
        log_base=plain.log_base,
        log_partition=plain.log_partition,
    )

    def exact(x):
        return (jnp.sqrt(x.mean() ** 2 + 4 * jnp.mean(x**2)) - x.mean()) / 2

    for x in (np.array([3.0, 9.0, -1.0, 4.0]), np.array([-3.0, -3.5, -4.0, -3.2])):
        close(ef.fit(curved, x).params["m"], exact(x), np.float64)
    hessian = jax.jit(jax.hessian(lambda x: ef.fit(curved, x).params["m"]))(x)
    close(hessian, jax.hessian(exact)(x), np.float64, 10)


def test_moments_and_edges_without_hooks(dtype):
    d, truth = declared.beta(a=dtype(1), b=dtype(3)), stats.beta(1, 3)
    close(
        [d.mean(), d.variance(), d.entropy()], [truth.mean(), truth.var(), truth.entropy()], dtype
    )
    close(d.log_prob(dtype(0)), np.log(3), dtype)
    assert d.log_prob(dtype(1)) == -np.inf
    rate = np.array([0.1, 30], dtype)
    close(declared.poisson(rate=rate).entropy(), stats.poisson(np.float64(rate)).entropy(), dtype)


def test_a_vector_family_without_hooks(x64):
    x = np.random.default_rng(0).normal([1, -20, 300], 2, (50, 3))
    fit = ef.fit(declared.isotropic, x)
    scale = np.sqrt(x.var(0).mean())
    close(fit.params["loc"], x.mean(0), np.float64)
    close(fit.distribution.mean(), x.mean(0), np.float64)
    close(fit.distribution.variance(), np.full(3, scale**2), np.float64)
    close(fit.distribution.entropy(), 3 * stats.norm(scale=scale).entropy(), np.float64)
    ef.check(declared.isotropic)


def test_a_divergent_integral_is_not_a_number(x64):
    lomax = ef.Family(
        name="lomax",
        params={"shape": ef.sets.positive},
        support=ef.sets.positive,
        natural=lambda shape: -shape - 1,
        statistics=jnp.log1p,
        log_partition=lambda eta: -jnp.log(-eta - 1),
    )
    mean = lomax(shape=[0.7, 4.0]).mean()
    assert not np.isfinite(mean[0])
    close(mean[1], 1 / 3, np.float64)


def test_check_accepts_the_maxwell():
    assert ef.check(maxwell) is None
    assert not jax.enable_x64.value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_base": lambda x: 2 * jnp.log(x)}, "does not integrate to 1"),
        ({"log_partition": lambda eta: -jnp.log(-2 * eta)}, "does not integrate to 1"),
        ({"support": ef.sets.unit_interval}, "does not integrate to 1"),
        ({"natural": lambda scale: 0.5 / scale**2}, "log_partition is not finite"),
        (
            {"log_partition": lambda eta: -1.5 * jnp.log(-2 * jax.lax.stop_gradient(eta))},
            "gradient",
        ),
        ({"statistics": lambda x: (x, x**2)}, "same structure"),
        ({"inverse": lambda t: {"scale": jnp.sqrt(t)}}, "inverse"),
        ({"guess": lambda t: {"scale": jnp.inf * t}}, "guess"),
        ({"parameters": lambda eta: {"scale": -eta}}, "parameters hook"),
        ({"affine": ef.Affine(x=lambda t: t)}, "affine.x"),
        ({"stable": ef.Form(log_base=lambda x: 0.0)}, "stable form"),
        ({"stable": ef.Form(at_pivot=lambda: (-0.5, 0))}, "at_pivot gives another η"),
        ({"stable": ef.Form(at_pivot=lambda scale: (-0.5 / scale**2, 0))}, "another A"),
        ({"stable": ef.Form(screens=True)}, "screens"),
        ({"log_tails": lambda x: (jnp.log(-jnp.expm1(-x)), -x)}, "log_tails"),
        ({"sampler": lambda key, scale: jax.random.rayleigh(key, scale)}, "another distribution"),
        (
            {"sampler": lambda key, scale: jax.lax.stop_gradient(scale) * jax.random.maxwell(key)},
            "not reparameterised",
        ),
    ],
)
def test_check_names_the_fault(change, message):
    with pytest.raises(ef.DeclarationError, match=message):
        ef.check(ef.Family(**MAXWELL | change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"natural": lambda sigma: sigma}, "natural asks for 'sigma'"),
        ({"params": {"scale": (0, 1)}}, "needs a set"),
        ({"log_partition": 1.0}, "must be a function"),
    ],
)
def test_a_malformed_declaration_is_refused(change, message):
    with pytest.raises(TypeError, match=message):
        ef.Family(**MAXWELL | change)


def test_a_moment_past_a_pole_is_infinite(dtype):
    inverse_gamma = ef.Family(
        name="inverse_gamma",
        params={"a": ef.sets.positive, "b": ef.sets.positive},
        support=ef.sets.positive,
        natural=lambda a, b: (-a - 1, -b),
        statistics=lambda x: (jnp.log(x), 1 / x),
        log_partition=lambda eta: gammaln(-eta[0] - 1) + (eta[0] + 1) * jnp.log(-eta[1]),
    )
    a = np.array([0.001, 0.5, 0.999, 1.5, 1.9, 3], dtype)
    d, truth = inverse_gamma(a=a, b=2), stats.invgamma(np.float64(a), scale=2)
    close(d.mean(), truth.mean(), dtype)
    close(d.variance(), truth.var(), dtype)


def test_no_scale_gives_a_wrong_number():
    x = np.float32(np.logspace(-14, 14, 300)[:, None] * [1, 2, 3])
    with pytest.warns(ef.FitWarning, match=r"failed: \d+ NOT_CONVERGED[^;]*; try float64\)$"):
        fit = ef.fit(maxwell, x)
    ok = np.asarray(fit.status == ef.Status.OK)
    assert ok[abs(np.log10(x[:, 0])) < 8].all()
    close(fit.params["scale"][ok], np.sqrt(14 / 9) * x[ok, 0], np.float32)


def test_a_start_at_which_the_formula_is_undefined(x64):
    tilted = ef.Family(
        name="tilted",
        params={"t": ef.sets.real},
        support=ef.sets.unit_interval,
        natural=lambda t: t,
        statistics=lambda x: x,
        log_partition=lambda eta: jnp.log(jnp.expm1(eta) / eta),
    )
    t = np.array([-3.0, 5.0])
    close(ef.fit(tilted, (1 / -np.expm1(-t) - 1 / t)[:, None], axis=1).params["t"], t, np.float64)


def test_a_maximum_on_an_open_bound(dtype):
    bounded = ef.Family(**MAXWELL | {"params": {"scale": ef.sets.Interval(2.0)}})
    with pytest.warns(ef.FitWarning, match="BOUNDARY"):
        assert np.isnan(ef.fit(bounded, np.array([1, 2], dtype)).params["scale"])


def test_vectors_of_coin_tosses(dtype):
    tosses = ef.Family(
        name="tosses",
        params={"p": ef.sets.Vector(ef.sets.unit_interval)},
        support=ef.sets.Vector(ef.sets.binary),
        natural=lambda p: jnp.log(p / (1 - p)),
        statistics=lambda x: x,
        log_partition=lambda eta: jax.nn.softplus(eta).sum(),
    )
    ef.check(tosses)
    with pytest.warns(ef.FitWarning, match="BOUNDARY"):
        fit = ef.fit(tosses, np.array([[0, 1], [1, 1]], dtype))
    close(fit.params["p"], [0.5, 1], dtype)
    assert tosses(p=np.ones(2, dtype)).log_prob(np.array([[1, 1], [0, 1]], dtype)).tolist() == [
        0,
        -np.inf,
    ]


def test_tiny_constant_data_have_no_maximum():
    with pytest.warns(ef.FitWarning, match="300 BOUNDARY"):
        ef.fit(declared.normal, np.float32(np.logspace(-12, 3, 300)[:, None] * [1, 1, 1]))


def test_small_steps_down_a_narrow_peak_are_not_convergence():
    narrow = ef.Family(**MAXWELL | {"natural": lambda scale: -0.5 * scale**-2000})
    close(
        ef.fit(narrow, np.float32([1e-4, 1e-4])).params["scale"],
        (1e-8 / 3) ** (1 / 2000),
        np.float32,
    )
