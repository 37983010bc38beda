"""How a gamma draw x moves with its shape a, at a fixed value of the cdf.

With r = log(x / a), the slope g = ∂ log x / ∂a solves g′(r) + a (1 − eʳ) g = ψ(a) − log a − r.
Three expansions of fixed length cover the plane, so there is no loop and no branch.
"""

import functools
import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax.random.arithmetic import log, polynomial
from expfam_jax.special import divide


@jax.jit
def gamma_slope(r: Array, a: Array) -> tuple[Array]:
    """∂r / ∂a."""
    large, terms, levels, orders, degree = (
        (8, 40, 16, 9, 13) if a.dtype == jnp.float64 else (3, 16, 7, 5, 7)
    )
    x = a * jnp.exp(r)
    central = (a >= large) & (abs(r) <= 1)
    upper = (x >= large) & (r > 0)
    inverse = divide(1, a)
    # Each expansion is given arguments at which it is finite, or its derivative would leak NaN.
    series, gap = _series(r, a, x, jnp.where(upper, 0, x), terms)
    fraction = _fraction(jnp.where(upper, a, 1), jnp.where(upper, x, large), inverse - gap, levels)
    small, near = jnp.where(central, inverse, 0), jnp.where(central, r, 0)
    uniform = small * polynomial([polynomial(row, near) for row in _table(orders, degree)], small)
    return (jnp.where(central, uniform, jnp.where(upper, fraction, series * inverse) - inverse),)


def _series(r: Array, a: Array, x: Array, argument: Array, terms: int) -> tuple[Array, Array]:
    """a g = Σ (ψ(a + k + 1) − log x) xᵏ / (a + 1)ₖ, and the first of those differences.

    Summed from the last term, where ψ is simple, so that its recurrence shares the divisions.
    """
    z = a + (terms + 0.5)
    w = (1 / z) ** 2
    gap = log(z / jnp.where(x > 0.1, x, a)) - jnp.where(x > 0.1, 0, r)
    gap += w * polynomial([1 / 24, -7 / 960, 31 / 8064], w)
    value = gap
    for k in range(terms, 0, -1):
        step = 1 / (a + k)
        gap -= step
        value = gap + argument * step * value
    return value, gap


def _fraction(a: Array, x: Array, excess: Array, levels: int) -> Array:
    """g = C · (log x − ψ(a)) + ∂C/∂a, where C is Legendre's fraction for eˣ x⁻ᵃ Γ(a, x)."""
    value, slope = jnp.zeros_like(x), jnp.zeros_like(x)
    for k in range(levels, 0, -1):
        top = k * (k - a)
        value, slope = 1 / (x - a + (2 * k - 1) - top * value), 1 + top * slope - k * value
        slope *= value * value
    return value * excess + slope


@functools.cache
def _table(orders: int, degree: int) -> list[list[float]]:
    """Taylor coefficients in r of the gₖ in a g − 1 = Σ gₖ(r) / aᵏ. They converge for |r| < 2π.

    The equation gives g₀ + 1 = r / (eʳ − 1), and gₖ = (g′ₖ₋₁(r) − g′ₖ₋₁(0)) / (eʳ − 1).
    """
    first: list[Any] = [Fraction(1)]
    for n in range(1, degree + 2 * orders):
        first.append(-sum(c / math.factorial(n + 1 - j) for j, c in enumerate(first)))
    rows = [first]
    for _ in range(orders - 1):
        top = [j * c for j, c in enumerate(rows[-1])][2:]
        rows.append([sum(top[j] * first[n - j] for j in range(n + 1)) for n in range(len(top))])
    rows[0] = [Fraction(0), *first[1:]]
    return [[float(c) for c in row[: degree + 1 - k]] for k, row in enumerate(rows)]
