"""Every derived quantity against mpmath, over the corners of the promised range."""

import functools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import expfam_jax as ef

from ..accuracy import TOLERANCE, assert_accurate, entry, flat, stack
from ..oracles import DIGITS, to_float, to_mp
from .shared import NUMERICAL, batches, each, given, in_first_spelling, packed, padded, repeated

# It is a member of Fisher's family, and shares every function with it.
pytestmark = pytest.mark.without("f64", "hypergeometric")
has_free = pytest.mark.where(test=lambda oracle: oracle.free)


@functools.partial(jax.jit, static_argnames="every")
def _evaluate(family, params, x, others, every):
    d, q = family(**params), family(**others)
    values = {"log_prob": d.log_prob(x), "kl": d.kl(q), "cross_entropy": d.cross_entropy(q)}
    names = ["fisher", "natural_params", "log_partition", "mean_params"] * every
    return values | {name: getattr(d, name)() for name in ["mean", "variance", "entropy", *names]}


def evaluate(family, oracle, params, x=None, others=None):
    """Every method, from one program for each spelling, in which they share their common work."""
    ordinary = {name: np.shape(value) for name, value in oracle.members[0].items()}
    every = bool(oracle.free) and ordinary == {name: v.shape[1:] for name, v in params.items()}
    like = next(iter(params.values()))
    if x is None:
        x = oracle.points(**in_first_spelling(oracle, entry(params, 0)))[:, None]
    x = np.broadcast_to(x, (len(x), len(like), *x.shape[2:]))
    return jax.device_get(_evaluate(family, params, padded(x, like.dtype), others or params, every))


def test_log_prob(family, oracle, dtype):
    for params, first in batches(oracle, dtype):
        x = np.stack([oracle.points(**first(**p)) for _, p in each(params)], 1).astype(dtype)
        values = evaluate(family, oracle, params, x)["log_prob"]
        for i, p in each(params):
            for j in range(len(x)):
                truth = lambda x, **p: oracle.log_prob(x, **first(**p))  # noqa: B023, E731
                assert_accurate(values[j, i], truth, p | {"x": x[j, i]}, dtype, floor=1)


def bad_points(oracle, dtype):
    """One point inside the first member's support, NaN, and then points outside it."""
    inside = oracle.points(**oracle.members[0])[3]
    return np.array([inside, inside + np.nan, inside + np.inf, *oracle.outside], dtype)


def test_log_prob_outside_the_support(family, oracle, dtype):
    params, x = repeated(oracle, oracle.members[:1], dtype), bad_points(oracle, dtype)
    values = evaluate(family, oracle, params, x[:, None])["log_prob"]
    assert np.isfinite(values[0]).all() and np.isnan(values[1]).all()
    assert (values[2 : len(x)] == -np.inf).all()


@pytest.mark.parametrize("method", ["mean", "variance", "entropy"])
def test_moments(family, oracle, dtype, method):
    for params, first in batches(oracle, dtype):
        values = packed(evaluate(family, oracle, params)[method], 1)
        for i, p in each(params):
            truth = lambda **p: getattr(oracle, method)(**first(**p))  # noqa: B023, E731
            # An angle has no natural zero, so its mean is judged like a logarithm.
            floor = method == "entropy" or (method == "mean" and oracle.angle)
            assert_accurate(values[i], truth, p, dtype, floor=int(floor))


@pytest.mark.where(test=lambda oracle: oracle.limit and np.ndim([*oracle.limit.values()]) == 1)
def test_a_point_mass_has_no_spread(family, oracle, dtype):
    values = evaluate(family, oracle, repeated(oracle, [oracle.members[0] | oracle.limit], dtype))
    np.testing.assert_allclose(values["mean"], oracle.boundary[0], atol=1e-6)
    np.testing.assert_allclose(
        [values[name] for name in ("variance", "entropy", "kl")], 0, atol=1e-6
    )


@has_free
def test_fisher(family, oracle, dtype):
    params = stack(oracle.members, dtype)
    values = evaluate(family, oracle, params)["fisher"]

    def diagonal_scale(expected):
        root = np.sqrt(np.diagonal(expected.reshape(values.shape[1:])))
        return np.outer(root, root).ravel()

    for i, p in each(params):
        assert_accurate(values[i], oracle.fisher, p, dtype, floor=diagonal_scale)


def test_kl(family, oracle, dtype):
    for params, first in batches(oracle, dtype, wide=False):
        members = [p for _, p in each(params)]

        def truth(first=first, **both):
            p = {name: v for name, v in both.items() if name[-1] != "_"}
            q = p | {name[:-1]: v for name, v in both.items() if name[-1] == "_"}
            return oracle.kl(first(**p), first(**q))

        for q in members:
            # Each member is compared with q, or with itself if it is of another family.
            others = [q if all(p[k] == q[k] for k in oracle.fixed) else p for p in members]
            values = evaluate(family, oracle, params, others=stack(others, dtype))["kl"]
            assert not (values < 0).any()
            for value, p, other in zip(values, members, others, strict=True):
                if other is q:
                    inputs = p | {f"{k}_": v for k, v in q.items() if k not in oracle.fixed}
                    assert_accurate(value, truth, inputs, dtype, floor=1, factor=10)


def test_cross_entropy(family, oracle, dtype):
    ps, qs = (repeated(oracle, oracle.members[:2][::step], dtype) for step in (1, -1))
    values = evaluate(family, oracle, ps, others=qs)["cross_entropy"]
    for i in range(2):
        p, q = entry(ps, i), entry(qs, i)
        expected = oracle.entropy(**p) + oracle.kl(p, q)
        assert_accurate(values[i], lambda v=expected: v, {}, dtype, floor=1, factor=10)


@has_free
def test_natural_and_mean_parameters(family, oracle, dtype):
    params = stack(oracle.members, dtype)
    values = evaluate(family, oracle, params)
    eta, log_partition, mu = (values[n] for n in ("natural_params", "log_partition", "mean_params"))
    # Where η mixes the entries of a matrix, E[T] is judged as a whole.
    matrix = any(np.ndim(value) == 2 for value in oracle.members[0].values())
    for i, p in each(params):
        largest = max(abs(to_float(oracle.natural(**p))))
        if largest and not np.finfo(dtype).tiny ** 0.5 < largest < np.finfo(dtype).max ** 0.5:
            continue  # The declared η, or its square, is beyond the type.
        assert_accurate(flat(entry(eta, i)), oracle.natural, p, dtype, floor=largest)
        terms = abs(to_float(oracle.natural(**p)) * to_float(oracle.mean_params(**p))).sum()
        if terms > 1e4 * max(1, abs(float(oracle.log_partition(**p)))):
            continue  # One rounding of the declared η moves A further than the bound.
        assert_accurate(log_partition[i], oracle.log_partition, p, dtype, floor=1)
        floor = (lambda mu: abs(mu).max()) if matrix else 0
        assert_accurate(flat(entry(mu, i)), oracle.mean_params, p, dtype, floor=floor)


def assert_inverts(family, oracle, dtype, way_in, way_out):
    params = repeated(oracle, oracle.members[:2], dtype)
    known = family.given(**{name: oracle.members[0][name] for name in oracle.fixed})
    back = way_in(known, evaluate(family, oracle, params)[way_out])
    assert back.batch_shape == (len(oracle.members),)
    for i in range(2):
        found = {name: params[name][i] for name in oracle.fixed} | entry(back.params, i)
        actual = to_float(oracle.natural(**in_first_spelling(oracle, found)))
        expected = to_float(oracle.natural(**entry(params, i)))
        np.testing.assert_allclose(actual, expected, TOLERANCE[dtype], TOLERANCE[dtype])


@has_free
@pytest.mark.only("f32")
@pytest.mark.without(*NUMERICAL[1:])
def test_from_natural(family, oracle, dtype):
    assert_inverts(family, oracle, dtype, ef.Family.from_natural, "natural_params")


# Every family's fit takes the same way from the mean of T.
@has_free
@pytest.mark.only("f32", "normal", "gamma", "multinomial", "von_mises", "multivariate_normal")
def test_from_mean(family, oracle, dtype, unoptimized):
    assert_inverts(family, oracle, dtype, ef.Family.from_mean, "mean_params")


@has_free
@pytest.mark.only("f32")
@pytest.mark.without(*NUMERICAL[1:])
@mp.workdps(DIGITS)
def test_score_and_natural_fisher(family, oracle, dtype, unoptimized):
    p, x = entry(stack(oracle.members, dtype), 0), bad_points(oracle, dtype)

    @jax.jit
    def run(p, x):
        def total(free):
            values = family(**p | free).log_prob(x)
            return jnp.where(jnp.isfinite(values), values, 0).sum()

        d = family(**p)
        return d.score(x[0]), jax.grad(total)({n: p[n] for n in oracle.free}), d.fisher("natural")

    score, among_bad_points, hessian = jax.device_get(run(p, x))
    assert score.keys() == set(oracle.free)
    etas, mus, step = [], [], mp.mpf(10) ** -25
    for name in oracle.free:
        for index in np.ndindex(p[name].shape):
            nudged = np.array(to_mp(p[name]), object)
            nudged[index] += step
            q = p | {name: nudged[()]}
            slope = float((oracle.log_prob(x[0], **q) - oracle.log_prob(x[0], **p)) / step)
            assert [score[name][index], among_bad_points[name][index]] == pytest.approx(
                [slope] * 2, abs=300 * float(np.finfo(dtype).eps) * max(1, abs(slope))
            )
            for changes, function in ((etas, oracle.natural), (mus, oracle.mean_params)):
                changes.append(to_float(np.subtract(function(**q), function(**p)) / step))
    # ∇²A takes each change in η to the change in E[T], and minimal coordinates make it definite.
    error = abs(np.array(etas) @ np.float64(hessian) - mus).max()
    assert error < 300 * np.finfo(dtype).eps * abs(np.array(mus)).max()
    assert np.linalg.eigvalsh(np.float64(hessian)).min() > 0


@has_free
@pytest.mark.only("f32")
def test_unconstrained_coordinates(family, oracle, dtype, unoptimized):
    known = given(family, oracle, oracle.members[0])
    size, x = known.unconstrained_size, oracle.points(**oracle.members[0])[2].astype(dtype)
    signs = np.array([np.ones(size), (-1) ** np.arange(size), (-1) ** (np.arange(size) // 2)])
    u = np.concatenate([reach * signs for reach in (0, 30, -30, 1e4, -1e4)]).astype(dtype)
    ordinary = stack([{n: m[n] for n in oracle.free} for m in oracle.members[:2]], dtype)

    @jax.jit
    def run(u, x, ordinary):
        def outputs(u):
            d = known.from_unconstrained(u)
            assert d.batch_shape == u.shape[:-1]
            return d.params, d.log_prob(x)

        u = jnp.concatenate([known(**ordinary).to_unconstrained(), u])
        values, pull = jax.vjp(outputs, u)
        return u, values, pull(jax.tree.map(jnp.ones_like, values))

    u, values, gradient = jax.device_get(run(u, x, ordinary))
    for i, row in enumerate(u):
        found = entry((values, gradient), i)
        assert np.isfinite(flat(found)).all(), f"{found} at u = {row}"
    for i, member in enumerate(oracle.members[:2]):
        found = {name: member[name] for name in oracle.fixed} | entry(values[0], i)
        back = to_float(in_first_spelling(oracle, found))
        np.testing.assert_allclose(flat(back), flat(member), TOLERANCE[dtype], 1e-6)
