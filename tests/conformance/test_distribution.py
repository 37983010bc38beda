"""Every derived quantity against mpmath, over the corners of the promised range."""

import jax
import mpmath as mp
import numpy as np
import pytest

import expfam_jax as ef

from ..accuracy import TOLERANCE, assert_accurate, close, entry, flat, stack
from ..oracles import DIGITS, ORACLES, to_float, to_mp


def batches(oracle, dtype, wide=True):
    """Batches of rounded parameters in each spelling, with the exact map to the first."""
    yield stack(oracle.members, dtype), dict
    if oracle.spellings:
        yield stack(oracle.spellings, dtype), oracle.first
    for members in oracle.wide * wide:
        yield stack(members, dtype), dict


def each(params):
    return enumerate(entry(params, i) for i in range(len(next(iter(params.values())))))


def test_every_family_has_an_oracle():
    assert {n for n, v in vars(ef).items() if isinstance(v, ef.Family)} == ORACLES.keys()


def test_log_prob(family, oracle, dtype):
    for params, first in batches(oracle, dtype):
        x = np.stack([oracle.points(**first(**p)) for _, p in each(params)], 1).astype(dtype)
        values = np.asarray(family(**params).log_prob(x))
        for i, p in each(params):
            for j in range(len(x)):
                truth = lambda x, **p: oracle.log_prob(x, **first(**p))  # noqa: B023, E731
                assert_accurate(values[j, i], truth, p | {"x": x[j, i]}, dtype, floor=1)


def test_log_prob_outside_the_support(family, oracle, dtype):
    d = family(**oracle.members[0])
    inside = oracle.points(**oracle.members[0])[2]
    x = np.array([inside, *oracle.outside, inside + np.inf, inside + np.nan], dtype)
    values = d.log_prob(x)
    assert (values[1:-1] == -np.inf).all() and np.isnan(values[-1])
    with_bad = jax.grad(lambda d: d.log_prob(x).sum(where=np.isfinite(values)))(d)
    np.testing.assert_allclose(
        flat([with_bad.params[name] for name in oracle.free]),
        flat([d.score(x[0])[name] for name in oracle.free]),
        atol=1e-5,
    )


@pytest.mark.parametrize("method", ["mean", "variance", "entropy"])
def test_moments(family, oracle, dtype, method):
    for params, first in batches(oracle, dtype):
        values = getattr(family(**params), method)()
        for i, p in each(params):
            truth = lambda **p: getattr(oracle, method)(**first(**p))  # noqa: B023, E731
            # An angle has no natural zero, so its mean is judged like a logarithm.
            floor = method == "entropy" or (method == "mean" and family.name == "von_mises")
            assert_accurate(values[i], truth, p, dtype, floor=int(floor))


def test_fisher(family, oracle, dtype):
    params = stack(oracle.members, dtype)
    values = family(**params).fisher()

    def diagonal_scale(expected):
        root = np.sqrt(np.diagonal(expected.reshape(values.shape[1:])))
        return np.outer(root, root).ravel()

    for i, p in each(params):
        assert_accurate(values[i], oracle.fisher, p, dtype, floor=diagonal_scale)


def test_kl(family, oracle, dtype):
    for params, first in batches(oracle, dtype, wide=False):
        members = [p for _, p in each(params)]
        pairs = [
            (p, q) for p in members for q in members if all(p[k] == q[k] for k in oracle.fixed)
        ]
        p, q = (family(**stack(side, dtype)) for side in zip(*pairs, strict=True))
        values = np.asarray(p.kl(q))
        assert not (values < 0).any()

        def truth(first=first, **both):
            p = {name: v for name, v in both.items() if name[-1] != "_"}
            q = p | {name[:-1]: v for name, v in both.items() if name[-1] == "_"}
            return oracle.kl(first(**p), first(**q))

        for value, (p, q) in zip(values, pairs, strict=True):
            inputs = p | {f"{name}_": v for name, v in q.items() if name not in oracle.fixed}
            assert_accurate(value, truth, inputs, dtype, floor=1, factor=10)


def test_natural_and_mean_parameters(family, oracle, dtype):
    params = stack(oracle.members, dtype)
    d = family(**params)
    eta, log_partition, mu = d.natural_params(), d.log_partition(), d.mean_params()
    for i, p in each(params):
        largest = max(abs(to_float(oracle.natural(**p))))
        if largest and not np.finfo(dtype).tiny ** 0.5 < largest < np.finfo(dtype).max ** 0.5:
            continue  # The declared η, or its square, is beyond the type.
        assert_accurate(flat(entry(eta, i)), oracle.natural, p, dtype, floor=largest)
        assert_accurate(log_partition[i], oracle.log_partition, p, dtype, floor=1)
        # The multivariate normal's η mixes all entries of loc, so its E[T] is judged as a whole.
        floor = (lambda mu: abs(mu).max()) if family is ef.multivariate_normal else 0
        assert_accurate(flat(entry(mu, i)), oracle.mean_params, p, dtype, floor=floor)


def test_the_ways_in_invert_the_ways_out(family, oracle, dtype):
    params = stack(oracle.members[:2], dtype)
    given = family.given(**{name: oracle.members[0][name] for name in oracle.fixed})
    d = family(**params)
    for back in (given.from_natural(d.natural_params()), given.from_mean(d.mean_params())):
        assert back.batch_shape == (2,)
        actual, expected = map(flat, (back.natural_params(), d.natural_params()))
        np.testing.assert_allclose(actual, expected, TOLERANCE[dtype], TOLERANCE[dtype])


@mp.workdps(DIGITS)
def test_score_and_natural_fisher(family, oracle, dtype):
    p = entry(stack(oracle.members, dtype), 0)
    d, x = family(**p), oracle.points(**p)[3].astype(dtype)
    score, step = d.score(x), mp.mpf(10) ** -25
    assert score.keys() == set(oracle.free)
    etas, mus = [], []
    for name in oracle.free:
        for index in np.ndindex(p[name].shape):
            nudged = np.array(to_mp(p[name]), object)
            nudged[index] += step
            q = p | {name: nudged[()]}
            slope = float((oracle.log_prob(x, **q) - oracle.log_prob(x, **p)) / step)
            assert score[name][index] == pytest.approx(
                slope, abs=300 * float(np.finfo(dtype).eps) * max(1, abs(slope))
            )
            for changes, function in ((etas, oracle.natural), (mus, oracle.mean_params)):
                changes.append(to_float(np.subtract(function(**q), function(**p)) / step))
    # ∇²A takes each change in η to the change in E[T], and minimal coordinates make it definite.
    hessian = np.float64(d.fisher(coords="natural"))
    error = abs(np.array(etas) @ hessian - mus).max()
    assert error < 300 * np.finfo(dtype).eps * abs(np.array(mus)).max()
    assert np.linalg.eigvalsh(hessian).min() > 0


def test_scipy_agrees(family, oracle, dtype):
    p = oracle.members[1]
    frozen, x = oracle.scipy(**p), oracle.points(**p)
    density = getattr(frozen, "logpmf", None) or frozen.logpdf
    expected = np.array([density(point) for point in x])
    close(family(**p).log_prob(x.astype(dtype)) - 1, expected - 1, dtype)
