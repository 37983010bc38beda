"""Special functions and their first three derivatives, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

from expfam_jax import special

WIDE = [1e-3, 0.07, 0.5, 1.1, 3.9, 4.1, 7.9, 8.1, 55, 1e4, 1e7]
BOTH = [-80, -20, -1.5, -0.3, 0.4, 2, 20, 80]

CASES = {
    "log": (special.log, mp.log, WIDE),
    "divide": (lambda y: special.divide(1e-9, y), lambda y: mp.mpf(1e-9) / y, [1e-11, 1, 1e3]),
    "expm1": (special.expm1, mp.expm1, [*BOTH, 1e-9]),
    "softplus": (special.softplus, lambda x: mp.log1p(mp.exp(x)), BOTH),
    "sigmoid": (special.sigmoid, mp.sigmoid, BOTH),
    "log1mexp": (
        special.log1mexp,
        lambda x: mp.log1p(-mp.exp(x)),
        [-80, -5, -0.71, -0.69, -0.5, -1e-9],
    ),
    "logsumexp": (
        lambda x: special.logsumexp(jnp.stack([x, 0 * x, 0 * x - 1])),
        lambda x: mp.log(mp.exp(x) + 1 + mp.exp(-1)),
        [*BOTH, 0],
    ),
    "log_mean_exp": (
        lambda x: special.log_mean_exp(jnp.stack([x, 0 * x]), np.log([0.25, 0.75]).astype(x.dtype)),
        lambda x: mp.log(mp.exp(x) / 4 + 0.75),
        [*BOTH, 1e-9],
    ),
    "log_ratio": (lambda x: special.log_ratio(x, 3), lambda x: mp.log(x / 3), [*WIDE, 3.000001]),
    "log1pmx": (
        special.log1pmx,
        lambda x: mp.log1p(x) - x,
        [-0.99, -0.26, -0.24, -1e-9, 0.24, 0.26, 30],
    ),
    "log_gamma": (special.log_gamma, mp.loggamma, WIDE),
    "log_gamma_remainder": (
        special.log_gamma_remainder,
        lambda x: mp.loggamma(x) - x * mp.log(x) + x,
        WIDE,
    ),
    "deviance": (
        lambda x: special.deviance(x, 1e4),
        lambda x: x * mp.log(x / 10000) - x + 10000,
        [1e-3, 4000, 9999, 10100, 1e7],
    ),
    "deviance in the mean": (
        lambda m: special.deviance(1e4, m),
        lambda m: 10000 * mp.log(10000 / m) - 10000 + m,
        [1e-3, 4000, 9999, 10100, 1e7],
    ),
    "log_poisson": (
        lambda x: special.log_poisson(x, 1e7),
        lambda x: x * mp.log(1e7) - 1e7 - mp.loggamma(x + 1),
        [1, 50, 9.99e6, 1.001e7],
    ),
    **{
        f"log_beta with {b}": (
            lambda a, b=b: special.log_beta((a, b)),
            lambda a, b=b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b),
            WIDE[:-1],
        )
        for b in (2.0**-10, 2.5, 1e6)
    },
}


@mp.workdps(50)
@pytest.mark.parametrize("name", CASES)
def test_value_and_three_derivatives(name, dtype):
    function, truth, points = CASES[name]
    x = np.array(points, dtype)
    derivatives = [function]
    for mode in (jax.grad, jax.jacfwd, jax.grad):
        derivatives.append(mode(derivatives[-1]))
    results = jax.jit(jax.vmap(lambda x: [f(x) for f in derivatives]))(x)
    for order, values in enumerate(results):
        assert values.dtype == dtype
        expected = [float(mp.diff(truth, mp.mpf(float(v)), order)) for v in x]
        tolerance = 1e-4 if dtype is np.float32 else 1e-10
        np.testing.assert_allclose(values, expected, rtol=tolerance, err_msg=f"order {order}")
