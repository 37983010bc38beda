"""The logarithm of the modified Bessel function I, with accurate derivatives.

With a = order + 1/2, c = order + 3/2 and s = sqrt(x² + c²), the ratio I_{order+1}(x) / I_order(x)
is close to x / (a + s) for every order and x. The gap between the two, and each higher derivative
once its power of s is taken out, is a smooth function of c / s on [0, 1]. The order is static, so
each gets its own Chebyshev series, fitted while tracing. Unlike a recurrence in the order, this
leaves nothing to cancel at run time, and one short formula covers every x.
"""

import decimal
import functools
import math
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev


def log_bessel_i(order: float, x2: ArrayLike) -> Array:
    """Return log(Γ(order + 1) (2/x)^order I_order(x)) as a function of x2 = x² ≥ 0.

    This is log ₀F₁(; order + 1; x2/4), which is 0 and analytic at x2 = 0. `order` is a static
    number ≥ 0. The value and the first three derivatives are accurate in the relative sense.

    >>> from expfam_jax.special import log_bessel_i
    >>> print(f"{log_bessel_i(0.5, 4.0):.4f}")  # log(sinh(2) / 2)
    0.5952
    """
    return _evaluate(order, False, x2)


def log_bessel_i_scaled(order: float, x: ArrayLike) -> Array:
    """Return log(Γ(order + 1) (2/x)^order I_order(x)) − x as a function of x ≥ 0.

    Its derivative, I_{order+1}(x) / I_order(x) − 1, and the next two stay accurate in the relative
    sense at large x, where those of `log_bessel_i(order, x**2) - x` cancel.

    >>> from expfam_jax.special import log_bessel_i_scaled
    >>> print(f"{log_bessel_i_scaled(0.5, 1e6):.3f}")  # −log(2x)
    -14.509
    """
    return _evaluate(order, True, x)


def _evaluate(order: float, scaled: bool, z: ArrayLike) -> Array:
    if not 0 <= order < math.inf:
        raise ValueError(f"order must be finite and at least 0, got {order}")
    z = jnp.asarray(z)
    if not jnp.issubdtype(z.dtype, jnp.floating):
        z = z.astype(float)
    return _derivative(float(order), scaled, 0, z)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
@functools.partial(jax.jit, static_argnums=(0, 1, 2))  # Nested rules then trace each k once.
def _derivative(order: float, scaled: bool, k: int, z: Array) -> Array:
    """Return the k-th derivative in z, which is x for the scaled function and x² otherwise."""
    a, c = order + 0.5, order + 1.5
    s = jnp.hypot(z, c) if scaled else jnp.sqrt(z + c * c)
    p = c / s
    series = _clenshaw(_coefficients(order, scaled and k > 1, k), 2 * p - 1)
    if k == 0:
        rise = z * (z / (s + c)) if scaled else z / (s + c)  # s − c, which would cancel near 0
        lead = -2 * c * (z / (s + c + z)) if scaled else rise  # s − c − x, likewise at large x
        return lead - a * jnp.log1p(rise / (a + c)) + rise / s * series
    if k == 1 and scaled:
        return z / s * p / s * series - (a + c * c / (s + z)) / (a + s)
    if k == 1:
        return (1 / (a + s) + p / (s * s) * series) / 2
    if scaled:
        # Odd derivatives are odd in x: the explicit factor keeps them accurate near their zero.
        return (z / s) ** (k % 2) * p * (1 / s) ** (k - 1) * series
    return (1 / s) ** (2 * k - 1) * series


@_derivative.defjvp
def _derivative_jvp(
    order: float, scaled: bool, k: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    return _derivative(order, scaled, k, z), _derivative(order, scaled, k + 1, z) * dz


def _clenshaw(coefficients: np.ndarray, y: Array) -> Array:
    """Sum a Chebyshev series, leaving out the terms that the dtype of y cannot resolve."""
    # The floor keeps the cut above the rounding noise of the fit.
    cut = max(float(jnp.finfo(y.dtype).eps), 1e-14) * np.abs(coefficients).max()
    first, *rest = chebyshev.chebtrim(coefficients, cut).tolist()
    twice, b1, b2 = 2 * y, jnp.zeros_like(y), jnp.zeros_like(y)
    for term in reversed(rest):
        b1, b2 = twice * b1 + (term - b2), b1
    return y * b1 + (first - b2)


@functools.cache
def _coefficients(order: float, scaled: bool, k: int) -> np.ndarray:
    """Fit the series of `_derivative` in y = 2c/s − 1. For k < 2 both functions share it."""
    if k == 0:
        # Integrating the gap leaves 1 − c/s times the mean of its series over [y, 1].
        integral = chebyshev.chebint(_coefficients(order, False, 1), lbnd=1)
        return chebyshev.chebdiv(integral, [-1, 1])[0]

    def slope(z: Decimal) -> Decimal:
        return z * _ratio_over_x(v, z) if scaled else _ratio_over_x(v, z.sqrt()) / 2

    def sample(y: float) -> float:
        s = 2 * c / (1 + Decimal(y))
        x = (s * s - c * c).sqrt()
        z = x if scaled else x * x
        if k == 1:
            return float((2 * slope(z) - 1 / (c - 1 + s)) * s**3 / c)
        h = z / 10**20
        steps = ((-1) ** (k - 1 - j) * math.comb(k - 1, j) * slope(z + j * h) for j in range(k))
        unit = (x / s) ** (k % 2) * c / s**k if scaled else s ** (1 - 2 * k)
        return float(sum(steps) / h ** (k - 1) / unit)

    # Each finite difference costs the 20 digits of its step, and some more near x = 0.
    with decimal.localcontext(decimal.Context(prec=20 + 30 * k)):
        v = Decimal(order)
        c = v + Decimal("1.5")
        values = np.array([sample(y) for y in chebyshev.chebpts1(81)[::-1]])
    # A cosine transform by FFT: NumPy's chebinterpolate leaves a hundred times the rounding noise.
    n = len(values)
    spectrum = np.fft.rfft(np.concatenate([values, values[::-1]]))[:n]
    spectrum[0] /= 2
    return (spectrum * np.exp(-0.5j * np.pi * np.arange(n) / n)).real / n


def _ratio_over_x(order: Decimal, x: Decimal) -> Decimal:
    """Return I_{order+1}(x) / (x I_order(x)) by Perron's continued fraction.

    Unlike Gauss's fraction, it converges quickly for every order and x.
    """
    tail, b = Decimal(0), 2 * order + 2
    for n in range(64, 0, -1):
        tail = (b + (2 * n - 1)) * x / (b + n + 2 * x - tail)
    return 1 / (b + x - tail)
