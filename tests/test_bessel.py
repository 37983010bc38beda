"""The log-Bessel functions and their derivatives, against mpmath on the rounded inputs."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from expfam_jax.special.bessel import log_bessel_i, log_bessel_i_scaled

ORDERS = [0, 0.5, 1, 4, 15.5, 49, 511]
TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
both_functions = pytest.mark.parametrize("function", [log_bessel_i, log_bessel_i_scaled])


@functools.cache
def truth(function, order, z):
    """Return derivatives 0 to 3, from d/dx² ₀F₁(; b; x²/4) = ₀F₁(; b + 1; x²/4) / 4b."""
    with mpmath.workdps(60):
        z, b = mpmath.mpf(z), mpmath.mpf(order) + 1
        x2 = z if function is log_bessel_i else z * z
        f = [mpmath.hyp0f1(b + k, x2 / 4, maxterms=10**6) / mpmath.rf(b, k) for k in range(4)]
        m1, m2, m3 = (f[k] / f[0] / 4**k for k in (1, 2, 3))
        d = [mpmath.log(f[0]), m1, m2 - m1**2, m3 - 3 * m1 * m2 + 2 * m1**3]
        if function is log_bessel_i_scaled:
            d = [
                d[0] - z,
                2 * z * d[1] - 1,
                2 * d[1] + 4 * x2 * d[2],
                z * (12 * d[2] + 8 * x2 * d[3]),
            ]
        return [float(value) for value in d]


def derivatives(function, order, z):
    chain = [functools.partial(function, order)]
    for differentiate in (jax.grad, jax.jacfwd, jax.grad):
        chain.append(differentiate(chain[-1]))
    return jax.jit(jax.vmap(lambda z: [f(z) for f in chain]))(z)


def grid(function, order):
    largest = 1e6 if function is log_bessel_i else 1e8
    x = np.r_[0, np.geomspace(1e-6, largest, 43), (order + 1) * np.linspace(0.125, 4, 32)]
    # Exact in both dtypes, so that they share one reference.
    return np.float32(x * x if function is log_bessel_i else x)


@both_functions
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("order", ORDERS)
def test_matches_mpmath(function, dtype, order):
    z = grid(function, order).astype(dtype)
    expected = np.transpose([truth(function, order, value) for value in z.tolist()])
    with jax.enable_x64(dtype == "float64"):
        actual = derivatives(function, order, z)
    for k, slack in enumerate([1, 1, 1, 10]):
        assert actual[k].dtype == dtype
        np.testing.assert_allclose(
            actual[k], expected[k], rtol=slack * TOLERANCE[dtype], err_msg=f"derivative {k}"
        )


@both_functions
def test_forward_and_reverse_modes_agree(function):
    for outer in (jax.jacfwd, jax.jacrev):
        for inner in (jax.jacfwd, jax.jacrev):
            second = jax.jit(outer(inner(functools.partial(function, 1))))(3.0)
            np.testing.assert_allclose(second, truth(function, 1, 3.0)[2], rtol=1e-5)


@both_functions
def test_keeps_float32_under_x64_and_strict_promotion(function):
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        results = derivatives(function, np.float64(4), jnp.ones(2, jnp.float32))
    assert all(result.dtype == jnp.float32 for result in results)


@both_functions
def test_is_elementwise_and_accepts_integers(function):
    with jax.numpy_dtype_promotion("strict"):
        result = function(1, np.arange(6).reshape(2, 3))
    expected = [truth(function, 1, z)[0] for z in range(6)]
    np.testing.assert_allclose(result, np.reshape(expected, (2, 3)), rtol=1e-5)


@both_functions
@pytest.mark.parametrize("order", [-0.5, np.inf, np.nan])
def test_rejects_an_invalid_order(function, order):
    with pytest.raises(ValueError, match="order must be"):
        function(order, 1.0)
