"""Draws against the oracles, at the corners too. Seeds are fixed, and each bound is set so that a
right sampler would fail it for about one seed in a million."""

import functools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from ..accuracy import entry, flat, stack
from ..oracles import DIGITS, to_float
from .shared import each, in_first_spelling, moving, nudged, packed

N, ALPHA = 20_000, 1e-6
# How far an empirical cdf may lie from the true one: Dvoretzky, Kiefer and Wolfowitz.
GAP = np.sqrt(np.log(2 / ALPHA) / (2 * N))


def rounding(x, dtype):
    """How far arithmetic in this type may have moved a draw."""
    return 4 * np.finfo(dtype).eps * abs(np.float64(x))


@functools.partial(jax.jit, static_argnums=3)
def _sample(family, params, key, shape):
    d = family(**params)
    x = d.sample(key, shape)
    return x, d.log_prob(x)


def sample(family, oracle, params, dtype, shape=(N // 4, 4)):
    """Draws, in one leading axis, which are all inside the support."""
    x, log_prob = jax.device_get(_sample(family, params, jax.random.key(0), shape))
    x, members = packed(x, len(shape) + 1), [p for _, p in each(params)]
    event = oracle.points(**in_first_spelling(oracle, members[0])).shape[1:]
    assert x.shape == (*shape, len(members), *event)
    assert x.dtype == dtype or (oracle.discrete and x.dtype.kind == "i")
    x, finite = x.reshape(-1, len(members), *event), np.isfinite(log_prob).reshape(-1, len(members))
    assert not oracle.discrete or (x % 1 == 0).all()
    bad = [(x[~finite[:, i], i][0], p) for i, p in enumerate(members) if not finite[:, i].all()]
    assert not bad, f"log_prob is not finite at the draws {bad}"
    return x.astype(dtype)


def spelled(oracle, dtype, exhaustive):
    """The members, and those of a count in the second spelling, which reach further."""
    lists = [
        oracle.members,
        oracle.spellings * (exhaustive or (oracle.discrete and dtype is np.float32)),
    ]
    return [stack(members, dtype) for members in lists if members]


# Float32 is the harder. In float64, these have each of the primitives on which samplers rest.
@pytest.mark.only("f32")
@pytest.mark.only("normal", "gamma", "beta", "poisson", "binomial", "von_mises", "inverse_gaussian")
@pytest.mark.without("hypergeometric")
@pytest.mark.where(test=lambda oracle: not oracle.event_shape)
def test_scalars_follow_the_cdf(name, family, oracle, dtype, exhaustive, request):
    if name == "discrete_uniform" and jax.__version_info__ < (0, 11):
        reason = "on JAX 0.10 these draws are wrong late in a long process, for no known cause"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    for params in spelled(oracle, dtype, exhaustive):
        for x, (i, p) in zip(sample(family, oracle, params, dtype).T, each(params), strict=True):
            p = in_first_spelling(oracle, p)
            cuts, x = oracle.points(**p), np.float64(x)
            slack = rounding(cuts if not oracle.angle else np.pi, dtype) * (not oracle.discrete)
            if oracle.angle:
                low = float(oracle.ends(**p)[0])
                x, cuts = ((angles - low) % (2 * np.pi) + low for angles in (x, cuts))
            x, cuts = np.sort(x), cuts.astype(dtype)
            # Each count of draws below a point is binomial, which tests the tails as well.
            lower, upper = to_float([oracle.tails(cut, **p) for cut in cuts]).T
            fewest, most = (np.searchsorted(x, cuts + s * slack, "right") for s in (-1, 1))
            chances = stats.binom.cdf([most, N - fewest], N, np.clip([lower, upper], 0, 1))
            assert (chances > ALPHA).all(), f"{most} of {N} below {cuts}, not {N * lower}, at {p}"
            if i < 2:
                cuts = np.unique(x[N // 24 :: N // 12])
                lower = to_float([oracle.tails(cut, **p)[0] for cut in cuts])
                np.testing.assert_allclose(np.searchsorted(x, cuts, "right") / N, lower, 0, GAP)


def assert_alike(ours, theirs, slack, message):
    """The two-sample Kolmogorov-Smirnov test, where each value may be moved by its slack."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    for a, b in ((ours, theirs), (theirs, ours)):
        lead = np.arange(1, N + 1) - np.searchsorted(b, a + slack(a), "right")
        assert lead.max() / N < np.sqrt(2) * GAP, message


@pytest.mark.only("f32")
@pytest.mark.only("dirichlet", "von_mises_fisher", "wishart")
@pytest.mark.where(test=lambda oracle: oracle.event_shape)
def test_vectors_are_like_those_of_the_oracle(family, oracle, dtype, exhaustive):
    rng = np.random.default_rng(0)

    def slack(x):
        # Neither sampler resolves what underflows, or lies within a float32 rounding of 1.
        return 0 * x if oracle.discrete else rounding(x, dtype) + 1e-30 + 2e-7 * (abs(x - 1) < 2e-7)

    for params in spelled(oracle, dtype, exhaustive):
        x = sample(family, oracle, params, dtype)
        for i, p in each(params):
            ours = np.float64(x[:, i]).reshape(N, -1)
            theirs = oracle.draw(rng, N, **in_first_spelling(oracle, p)).reshape(N, -1)
            for k in range(ours.shape[1]):
                assert_alike(ours[:, k], theirs[:, k], slack, f"entry {k} at {p}")
            # Sums of entries test how they depend on one another.
            for _ in range(6 if i < 2 else 0):
                weights = rng.normal(size=ours.shape[1]) / theirs.std(0)
                assert_alike(ours @ weights, theirs @ weights, lambda x: 1e-6, f"{weights} at {p}")


@pytest.mark.only("f32")
@pytest.mark.where(test=lambda oracle: oracle.event_shape and not oracle.discrete)
def test_vectors_have_the_mean_of_their_statistics(family, oracle, dtype, unoptimized):
    x = sample(family, oracle, stack(oracle.members, dtype), dtype)[:, :2]
    t = jax.device_get(jax.jit(type(family).statistics)(family, x))
    for i, member in enumerate(oracle.members[:2]):
        values = np.column_stack([np.float64(part[:, i]) for part in jax.tree.leaves(t)])
        error = abs(values.mean(0) - to_float(oracle.mean_params(**member)))
        np.testing.assert_array_less(error, 5 * values.std(0) / np.sqrt(N))


@pytest.mark.only("f32")
@pytest.mark.where(test=lambda oracle: oracle.wide)
def test_draws_in_other_dimensions_have_the_mean(family, oracle, dtype):
    for members in oracle.wide:
        params = stack(members, dtype)
        x = np.float64(sample(family, oracle, params, dtype, (500,)))
        for i, p in each(params):
            mean, variance = to_float(oracle.mean(**p)), to_float(oracle.variance(**p))
            along = (x[:, i] - mean) @ mean
            assert abs(along.mean()) < 5 * along.std() / np.sqrt(500) + rounding(mean @ mean, dtype)
            ratios = ((x[:, i] - mean) ** 2).sum(1) / variance.sum()
            assert abs(ratios.mean() - 1) < 5 * ratios.std() / np.sqrt(500) + 1e-4


@pytest.mark.only("f32")
@pytest.mark.where(test=lambda oracle: not oracle.discrete)
@mp.workdps(DIGITS)
def test_gradients_of_expectations(family, oracle, dtype, unoptimized):
    """The gradient of the mean of T is that of ∇A. Without free parameters, X stands for T."""
    member, axes = entry(stack(oracle.members, dtype), 0), moving(family, oracle)
    truth, step = oracle.mean_params if oracle.free else oracle.mean, mp.mpf(10) ** -25
    changes = [np.subtract(truth(**nudged(member, (a, step))), truth(**member)) for a in axes]
    expected = to_float(changes).reshape(len(axes), -1).T / float(step)
    # Entry (r, a) of a batch of copies is replicate r of the gradient of statistic a.
    replicates, count = 100, 200
    batch = replicates, len(expected)
    params = {n: np.broadcast_to(v, batch + v.shape) for n, v in member.items()}

    @jax.jit
    @functools.partial(jax.grad, argnums=1)
    def run(params, changed, key):
        params = params | changed
        t = family(**params).sample(key, (count,))
        if oracle.free:
            t = family.given(**{name: params[name] for name in oracle.fixed}).statistics(t)
        t = packed(tuple(jax.tree.leaves(t)), 3, jnp)
        return (t * np.eye(len(expected), dtype=dtype)).sum() / count

    found = jax.device_get(run(params, {name: params[name] for name, _ in axes}, jax.random.key(1)))
    assert np.isfinite(flat(found)).all()
    gradients = np.stack([np.float64(found[name][:, :, *index]) for name, index in axes], -1)
    error, size = gradients.std(0) / np.sqrt(replicates), abs(expected).max()
    assert error.max() < 0.03 * size
    np.testing.assert_array_less(abs(gradients.mean(0) - expected), 5.5 * error + 1e-5 * size)
