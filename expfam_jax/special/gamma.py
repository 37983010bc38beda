"""log Γ and its relatives, all built on one remainder that does not grow with its argument."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from expfam_jax.special.elementary import Parts, divide, floats, log1pmx, log_ratio, sum_parts

_BERNOULLI_NUMBERS = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6),
    *(-3617 / 510, 43867 / 798, -174611 / 330),
)


def log_gamma_remainder(x: ArrayLike) -> Array:
    """log Γ(x) − x log x + x, for x > 0. It tends to ½ log(2π / x).

    >>> print(f"{log_gamma_remainder(1e7):.4f}")
    -7.1401
    """
    return _remainder(0, *floats(x))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _remainder(order: int, x: Array) -> Array:
    """Derivative `order` of the remainder: Stirling's series at z ≥ shift, then Γ's recurrence."""
    shift, terms = (8, 10) if x.dtype == jnp.float64 else (4, 4)
    small = x < shift
    z = jnp.where(small, x + shift, x)
    sign, inverse = (-1) ** order, 1 / z
    series = jnp.zeros_like(x)
    for k in range(terms, 0, -1):
        scale = math.factorial(2 * k - 2 + order) / math.factorial(2 * k)
        series = series * (inverse * inverse) + _BERNOULLI_NUMBERS[k - 1] * scale
    if order == 0:
        product = math.prod((x + j) * inverse for j in range(shift))
        log_term = jnp.log(jnp.sqrt(z / (2 * math.pi)) * jnp.where(small, product, 1))
        recurrence = x * jnp.log(z / jnp.where(x == 0, 1, x)) - shift
        return series * inverse - log_term + jnp.where(small, recurrence, 0)
    # Σ (x + j)^-order as one fraction, since divisions are what costs.
    top, bottom = jnp.ones_like(x), x**order
    for j in range(1, shift):
        top, bottom = top * (x + j) ** order + bottom, bottom * (x + j) ** order
    if order == 1:
        recurrence = top / bottom - jnp.log(z / x)
    else:
        powers = inverse ** (order - 1) - 1 / x ** (order - 1)
        recurrence = math.factorial(order - 1) * top / bottom + math.factorial(order - 2) * powers
    stirling = (math.factorial(order - 1) / 2 + series * inverse) * inverse**order
    return sign * (stirling + jnp.where(small, recurrence, 0))


@_remainder.defjvp
def _remainder_jvp(
    order: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    return _remainder(order, *primals), _remainder(order + 1, *primals) * tangents[0]


def log_gamma(x: ArrayLike) -> Array:
    """log Γ(x), for x > 0, with fast branch-free derivatives of every order.

    >>> print(f"{jax.grad(log_gamma)(1.0):.5f}")
    -0.57722
    """
    return _log_gamma(*floats(x))


@jax.custom_jvp
def _log_gamma(x: Array) -> Array:
    return _remainder(0, x) + x * (jnp.log(jnp.where(x == 0, 1, x)) - 1)


_log_gamma.defjvps(lambda dx, _, x: (_remainder(1, x) + jnp.log(x)) * dx)


def deviance(x: ArrayLike, mean: ArrayLike, difference: ArrayLike | None = None) -> Array:
    """x log(x / mean) − x + mean, for x ≥ 0: half the Poisson deviance.

    Pass `difference` where you know x − mean better than the rounded arguments do.

    >>> print(f"{deviance(1e7 + 100, 1e7):.4e}")
    5.0000e-04
    """
    x, mean = floats(x, mean)
    return _deviance(*floats(x, mean, x - mean if difference is None else difference))


def _log_quotient(x: Array, mean: Array) -> Array:
    return log_ratio(jnp.where(x == 0, mean, x), mean)


@jax.custom_jvp
def _deviance(x: Array, mean: Array, difference: Array) -> Array:
    return jnp.where(x == 0, mean, -x * log1pmx(-difference / x, -_log_quotient(x, mean)))


@_deviance.defjvp
def _deviance_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (x, mean, difference), (dx, dmean, _) = primals, tangents
    near = abs(difference) < 0.5 * mean
    excess = divide(jnp.where(near, difference, x), mean) - jnp.where(near, 0, 1).astype(x.dtype)
    slope = jnp.where(near, jnp.log1p(jnp.where(near, excess, 0)), _log_quotient(x, mean))
    return _deviance(*primals), slope * dx - excess * dmean


def log_poisson(x: ArrayLike, mean: ArrayLike) -> Array:
    """log(meanˣ e⁻ᵐᵉᵃⁿ / Γ(x + 1)), for real x ≥ 0, without cancellation at large x.

    >>> print(f"{log_poisson(1e7, 1e7):.4f}")
    -8.9780
    """
    x, mean = floats(x, mean)
    some, rate = (jnp.where(x == 0, 1, value) for value in (x, mean))
    return jnp.where(x == 0, -mean, -deviance(some, rate) - _remainder(0, some) - jnp.log(some))


def log_beta_remainder(a: Parts) -> Array:
    """`log_beta(a)` − Σ a log(a / Σa).

    >>> print(f"{log_beta_remainder((1e6, 1e6)):.4f}")
    -5.6422
    """
    return _log_beta_remainder(_parts(a))


def _parts(a: Parts) -> Parts:
    return tuple(floats(*a)) if isinstance(a, tuple) else floats(a)[0]


def _split(a: Parts, share: float) -> tuple[Parts, Array]:
    """Which part has all but `share` of the total, if any, and the sum of the other parts."""
    dominant = jax.tree.map(lambda part: part > (1 - share) * sum_parts(a), a)
    return dominant, sum_parts(jax.tree.map(lambda top, part: jnp.where(top, 0, part), dominant, a))


@jax.custom_jvp
def _log_beta_remainder(a: Parts) -> Array:
    return sum_parts(jax.tree.map(partial(_remainder, 0), a)) - _remainder(0, sum_parts(a))


def _remainder_slope(a: Parts) -> Parts:
    # For a part that is nearly the total, the difference cancels: use the midpoint rule.
    total = sum_parts(a)
    dominant, rest = _split(a, float(jnp.finfo(total.dtype).eps) ** (1 / 3))
    midpoint, whole = -rest * _remainder(2, total - rest / 2), _remainder(1, total)
    return jax.tree.map(
        lambda top, part: jnp.where(top, midpoint, _remainder(1, part) - whole), dominant, a
    )


_log_beta_remainder.defjvps(
    lambda da, _, a: sum_parts(jax.tree.map(jnp.multiply, _remainder_slope(a), da))
)


def log_beta(a: Parts) -> Array:
    """Σ log Γ(a) − log Γ(Σa), over the entries of one vector or over a tuple of arrays.

    >>> print(f"{log_beta((1e6, 1.0)):.4f}")
    -13.8155
    """
    return _log_beta(_parts(a))


def _weigh_log_shares(weights: Parts, a: Parts) -> Array:
    """Σ weights · log(a / Σa)."""
    dominant, rest = _split(a, 0.25)

    def term(weight: Array, part: Array, top: Array) -> Array:
        near = -jnp.log1p(divide(rest, jnp.where(top, part, rest)))
        return weight * jnp.where(top, near, log_ratio(part, sum_parts(a)))

    return sum_parts(jax.tree.map(term, weights, a, dominant))


@jax.custom_jvp
def _log_beta(a: Parts) -> Array:
    return _log_beta_remainder(a) + _weigh_log_shares(a, a)


_log_beta.defjvps(
    lambda da, _, a: jax.jvp(_log_beta_remainder, (a,), (da,))[1] + _weigh_log_shares(da, a)
)
