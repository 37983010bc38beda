"""Log tails and their first two derivatives, against mpmath on the rounded inputs."""

import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.special

from expfam_jax import special

TOLERANCE = {np.float32: 1e-4, np.float64: 1e-10}
INF, NAN = np.inf, np.nan


def exact_beta(a, b, x):
    """Gauss's fraction, run until it converges. mpmath's own series fails at large shapes."""
    if x > (a + 1) / (a + b + 2):
        return exact_beta(b, a, 1 - x)[::-1]
    value, top, bottom = 1, 1, 0
    for n in itertools.count(1):
        m = n // 2
        term = (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n))
        top, bottom = 1 + term / top, 1 / (1 + term * bottom)
        value *= top * bottom
        if n % 2 and abs(top * bottom - 1) < 1e-50:
            break
    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    lower = a * mp.log(x) + b * mp.log1p(-x) - log_beta - mp.log(a * value)
    return lower, mp.log1p(-mp.exp(lower))


def exact_gamma(a, x):
    return exact_beta(a, mp.mpf(10) ** 30, x / 10**30)


def logs(lower, upper):
    return (mp.log(lower), mp.log1p(-lower)) if lower < upper else logs(upper, lower)[::-1]


def exact_normal(z):
    return logs(mp.ncdf(z), mp.ncdf(-z))


def exact_inverse_gaussian(x, mean, shape):
    root = mp.sqrt(shape / x)
    z, image = root * (x / mean - 1), mp.exp(2 * shape / mean) * mp.ncdf(-root * (x / mean + 1))
    return logs(mp.ncdf(z) + image, mp.ncdf(-z) - image)


def beta_tails(a, b, x):
    return special.log_beta_tails(a, b, x, 1 - x)


# Each function with its truth, hard points, and points (start, end, NaN) outside the interior.
CASES = {
    "gamma": (
        special.log_gamma_tails,
        exact_gamma,
        [
            *itertools.product([1e-3, 1.99, 2, 30], [1e-15, 0.3, 1.99, 2, 29, 800]),
            *[
                (3, 3),
                (3, 800),
                (12, 12.1),
                (100, 99.9),
                (1e3, 1e3),
                (1e6, 1.001e6),
                (1e8, 0.9997e8),
            ],
            *[(1e8, 1), (0.5, 1e8), (1e-6, 1e-15), (1e-6, 1.5)],
        ],
        [(0.5, 0), (0.5, INF), (NAN, 0), (NAN, 1), (1, NAN), (-1, 1)],
    ),
    "beta": (
        beta_tails,
        exact_beta,
        [
            *itertools.product([1e-3, 2, 40], [2e-3, 5], [1e-12, 0.2, 0.5, 0.97]),
            *[(1e-3, 1e8, 1e-8), (1.9, 1e8, 2.1e-8), (1e-6, 3, 0.1), (4, 1e8, 5e-8)],
            *[(3, 3, 0.5), (30, 70, 0.3), (3e6, 7e6, 0.3005), (1e8, 1e8, 0.4998)],
            *[(1e4, 0.5, 0.9999), (1e8, 1e-3, 0.75), (1e3, 1e7, 1e-4), (2, 1e7, 0.4)],
        ],
        [(0.5, 2, 0), (2, 0.5, 1), (NAN, 1, 0), (1, NAN, 0.1), (1, 1, NAN), (1, -1, 0.1)],
    ),
    "normal": (
        special.log_normal_tails,
        exact_normal,
        [(sign * z,) for sign in (-1, 1) for z in (1e-9, 0.5, 1, 3, 11, 37, 1e3, 1e9)],
        [(-INF,), (INF,), (NAN,)],
    ),
    "inverse_gaussian": (
        special.log_inverse_gaussian_tails,
        exact_inverse_gaussian,
        [
            *itertools.product([1e-8, 1e-3, 0.9, 3, 4.5, 1e3, 1e9], [3], [3e-7, 0.1, 5, 1e3]),
            *itertools.product([1, 2.9997, 3, 3.0001, 5], [3], [3e9]),
        ],
        [(0, 1, 2), (INF, 1, 2), (NAN, 1, 1), (0, NAN, 1), (INF, 1, NAN)],
    ),
}


@functools.cache
@mp.workdps(100)
def truth(exact, point):
    """Values, gradients and Hessians by central differences, with the two tails first."""
    point = np.array([mp.mpf(value) for value in point])
    h = point / 10**15
    steps, value = np.diag(h), np.array(exact(*point))

    @functools.cache
    def ends(*axes):
        return np.array([exact(*(point + sign * steps[list(axes)].sum(0))) for sign in (1, -1)])

    def bend(*axes):
        return ends(*sorted(axes)).sum(0) - 2 * value

    axes = range(len(point))
    gradient = [(ends(i)[0] - ends(i)[1]) / (2 * h[i]) for i in axes]
    hessian = [
        [(bend(i) if i == j else (bend(i, j) - bend(i) - bend(j)) / 2) / h[i] / h[j] for j in axes]
        for i in axes
    ]
    return [np.array(part).astype(float).T for part in (value, gradient, hessian)]


def run(function, *arguments):
    """Compile without optimising, which is most of the time that these tests take."""
    options = {"xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=options)(*arguments)


@pytest.mark.parametrize("name", CASES)
def test_matches_mpmath_to_second_order(name, dtype):
    function, exact, points, outside = CASES[name]
    # Exact in both dtypes, so that they share one reference.
    points = np.float32(points).astype(dtype)

    def pair(point):
        return (jnp.stack(function(*point)),) * 2

    def gradient_and_value(point):
        gradient, value = jax.jacrev(pair, has_aux=True)(point)
        return gradient, (value, gradient)

    everything = np.concatenate([points, np.array(outside, dtype)])
    # Hessians are slow to compile, and these two use every series that is longer in float64.
    if dtype is np.float32 or name in ("gamma", "normal"):
        second, first = run(jax.vmap(jax.jacfwd(gradient_and_value, has_aux=True)), everything)
        actual = [np.asarray(part) for part in (*first, second)]
    else:
        actual = [np.asarray(part) for part in run(jax.vmap(gradient_and_value), everything)[1]]
    assert all(part.dtype == dtype for part in actual)

    count, limits = len(points), np.finfo(dtype)
    np.testing.assert_array_equal(actual[0][count : count + 2], [[-INF, 0], [0, -INF]])
    assert np.isnan(actual[0][count + 2 :]).all()
    assert not any(part[count : count + 2].any() for part in actual[1:])

    for i, point in enumerate(points):
        value, gradient, hessian = truth(exact, tuple(point.tolist()))
        roundings = 4 * limits.eps * abs(gradient * point).sum(1)
        bound = np.maximum(TOLERANCE[dtype] * np.minimum(abs(value), 1), roundings) + limits.tiny
        assert (abs(actual[0][i] - value) <= bound).all(), point
        for tail in np.flatnonzero(abs(value) > limits.tiny / limits.eps):
            relative = max(TOLERANCE[dtype], roundings[tail] / abs(value[tail]))
            np.testing.assert_allclose(actual[1][i, tail], gradient[tail], relative, err_msg=point)
            diagonal = np.sqrt(abs(np.diag(hessian[tail])))
            scale = np.maximum(abs(hessian[tail]), np.outer(diagonal, diagonal))
            # In log parameters, the gradient adds to the diagonal, and with it its rounding.
            bound = 10 * relative * scale + 8 * limits.eps * np.diag(abs(gradient[tail] / point))
            assert all((abs(h[i, tail] - hessian[tail]) <= bound).all() for h in actual[2:]), point
        assert all(np.isfinite(part[i]).all() for part in actual), point


def test_matches_scipy_across_the_bulk(dtype):
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-3, 3, (2, 5000)).astype(dtype)
    u, tiny = rng.uniform(1e-3, 1 - 1e-3, 5000), np.finfo(dtype).tiny
    x = np.maximum(scipy.special.gammaincinv(a, u), tiny).astype(dtype)
    wide = np.float64([a, x])
    expected = scipy.special.gammainc(*wide), scipy.special.gammaincc(*wide)
    actual = run(special.log_gamma_tails, a, x)
    np.testing.assert_allclose(np.exp(actual), expected, TOLERANCE[dtype])
    x = np.clip(scipy.special.betaincinv(a, b, u), tiny, 0.5).astype(dtype)
    wide = np.float64([a, b, x])
    expected = np.array([scipy.special.betainc(*wide), scipy.special.betaincc(*wide)])
    seen = expected.min(0) > 1e-10
    mirrored = run(special.log_beta_tails, b, a, 1 - x, x)[::-1]
    for tails in (run(special.log_beta_tails, a, b, x, 1 - x), mirrored):
        np.testing.assert_allclose(np.exp(tails)[:, seen], expected[:, seen], TOLERANCE[dtype])


def test_beta_on_a_mesh_and_where_x_has_rounded_to_one():
    def tails(a, t):
        return jnp.stack(special.log_beta_tails(a, 5.0, special.sigmoid(t), special.sigmoid(-t)))

    def slope(a, t):
        return jax.jvp(lambda s: tails(a + s, jnp.where(t > 0, t + s, t)), (0.0,), (1.0,))

    mesh, spec = jax.make_mesh((1,), ("i",)), jax.P("i")
    mapped = jax.shard_map(jax.vmap(slope), mesh=mesh, in_specs=spec, out_specs=spec)
    inputs = np.float32([2, 2]), np.float32([-np.log(3), 80])
    values, slopes = np.array(run(mapped, *jax.device_put(inputs, jax.NamedSharding(mesh, spec))))
    np.testing.assert_allclose(np.exp(values[0, 0]) * slopes[0, 0], -0.270186996, 1e-5)
    # There the upper tail is y⁵ / (5 B(a, 5)).
    np.testing.assert_allclose(values[1, 1], np.log(6) - 400, 1e-6)
    np.testing.assert_allclose(slopes[1, 1], sum(1 / np.arange(2, 7)) - 5, 1e-5)


def test_reverse_mode_twice_under_nested_vmap_with_x64_on(x64):
    a, x = np.float32([0.5, 3]), np.float32([0.25, 4, 800])
    bend = jax.grad(jax.grad(lambda a, x: special.log_gamma_tails(a, x)[1]))
    with jax.numpy_dtype_promotion("strict"):
        actual = run(jax.vmap(jax.vmap(bend, (None, 0)), (0, None)), a, x)
    expected = [[truth(exact_gamma, (p, q))[2][1, 0, 0] for q in x.tolist()] for p in a.tolist()]
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, 1e-4)


def test_extreme_arguments():
    dtype = np.float32
    tiny, huge = np.finfo(dtype).tiny, np.finfo(dtype).max
    lower, upper = run(special.log_gamma_tails, dtype(0.5), np.array([tiny, huge]))
    np.testing.assert_allclose(lower[0], np.log(tiny) / 2 - scipy.special.gammaln(1.5), 1e-6)
    np.testing.assert_allclose(upper[1], -huge, 1e-6)

    def log_upper(x):
        return special.log_inverse_gaussian_tails(x, 1.0, 1.0)[1]

    assert not run(jax.vmap(jax.jacfwd(log_upper)), np.array([tiny, tiny**0.75], dtype)).any()


def test_normal_quantile(dtype):
    p = np.array([np.finfo(dtype).tiny, 1e-30, 1e-8, 0.02, 0.3, 0.499, 0.5], dtype)
    z = scipy.special.ndtri(np.float64(p))
    slope = np.sqrt(2 * np.pi) * np.exp(z * z / 2 + np.log(np.float64(p)))

    def jet(p):
        """Both quantiles, and their derivatives under a relative change of p."""
        both = lambda s: special.normal_quantile(  # noqa: E731
            jnp.stack([s * p, 1 - s * p]), jnp.stack([1 - s * p, s * p])
        )
        return [f(dtype(1)) for f in (both, jax.jacfwd(both), jax.jacfwd(jax.jacfwd(both)))]

    for actual, expected in zip(run(jet, p), [z, slope, z * slope**2], strict=True):
        np.testing.assert_allclose(actual, [expected, -expected], TOLERANCE[dtype])
    p, q = np.array([[0, 1, NAN, 0.1], [1, 0, 0.1, NAN]], dtype)
    z, slopes = run(jax.vmap(jax.value_and_grad(special.normal_quantile, (0, 1))), p, q)
    np.testing.assert_array_equal(z, [-INF, INF, NAN, NAN])
    assert not np.array(slopes)[:, :2].any()
