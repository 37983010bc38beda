"""Von Mises and von Mises-Fisher draws.

On a sphere of m dimensions, the angle θ from the mode has density ∝ exp(κ cos θ) sinᵐ⁻¹ θ. A draw is
held as tan(θ / 2), which resolves both poles and gives the sine and cosine by arithmetic.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax.random.arithmetic import log, log1pmx, sine, total
from expfam_jax.random.bits import Stream
from expfam_jax.random.primitive import implicit, positive, primitive, within
from expfam_jax.random.rejection import UNUSED, Proposal, reject, verdict
from expfam_jax.random.standard import signed, to_exponential, to_normal, to_uniform
from expfam_jax.special import log_bessel_i_scaled, sigmoid


def _propose(m: int, stream: Stream, kappa: Array) -> Array:
    """Wood's (1994) proposal, which scales the tangent of a uniform point, with a random sign."""
    turn, level = stream.pair(kappa.dtype)
    # The uniform point's angle: from its projection on a plane, whose radius has a closed form.
    half = math.pi / 2 * turn.distance
    cos, sin = sine(math.pi / 2 - 2 * half), sine(2 * half)
    third, fourth = stream.skip(2).pair(kappa.dtype)
    if m > 1:
        exponent = to_exponential(third) * (-2 / (m - 1))
        inside = -jnp.expm1(exponent)
        cos, sin = jnp.sqrt(inside) * cos, jnp.sqrt(jnp.exp(exponent) + inside * sin * sin)
    tangent = jnp.where(turn.upper, sin, 1 + cos) / jnp.where(turn.upper, 1 + cos, sin)
    ratio = kappa * (2 / m)
    b = 1 / (ratio + jnp.where(ratio < 1e9, jnp.sqrt(1 + ratio * ratio), ratio))
    pull = (1 - b) / (1 + b) * signed(turn, cos)
    accepted = (pull > -1) & (to_exponential(level) + m * log1pmx(-pull / (1 + pull)) >= 0)
    return verdict(signed(third, jnp.sqrt(b) * tangent), ~accepted, within(kappa, 0))


def _slope(m: int, tangent: Array, kappa: Array) -> tuple[Array]:
    """∂ tan(θ/2) / ∂κ, from ∂θ/∂κ = ∫ (cos t − E cos t) p(t) / p(θ) dt between θ and either pole.

    The integral runs towards the pole on whose side the integrand keeps its sign.
    """
    count, drop = (28, 28) if kappa.dtype == jnp.float64 else (14, 14)
    cos = lax.rsqrt(1 + tangent * tangent)
    sin = abs(tangent) * cos
    scaled = functools.partial(log_bessel_i_scaled, (m - 1) / 2)
    gap = -jax.jvp(scaled, (kappa,), (jnp.ones_like(kappa),))[1] - 2 * sin * sin
    # In the chord 2 sin(θ/2) the log-density's curvature is at least κ + 1.5 (m − 2).
    reach = math.sqrt(drop / 2) * lax.rsqrt(kappa + (1.5 * max(m - 2, 0) + 1e-3))
    end = sin + jnp.where(gap > 0, -reach, reach)
    inner = jnp.where((end > 0) & (end < 1), end, 0.5)
    end_sin = jnp.where(end <= 0, 0, jnp.where(end >= 1, 1, inner))
    end_cos = jnp.where(end <= 0, 1, jnp.where(end >= 1, 0, jnp.sqrt(1 - inner * inner)))
    span = jnp.arctan2(end_sin * cos - end_cos * sin, end_cos * cos + end_sin * sin)

    def add(integral: Array, node: Array) -> tuple[Array, None]:
        # The half-angle's sine and cosine at the node differ from the draw's by `up` and `down`.
        s, quarter = sine(span * node[0]), sine(span * node[0] / 2)
        versine = 2 * quarter * quarter
        up, down = cos * s - sin * versine, sin * s + cos * versine
        rise = 2 * up * (2 * sin + up)
        exponent = -kappa * rise
        if m > 1:
            excess = (up * (cos - down) - sin * down) / (sin * cos)
            exponent += (m - 1) * log(1 + excess, excess)
        return integral + node[1] * (gap - rise) * jnp.exp(exponent), None

    nodes, weights = np.polynomial.legendre.leggauss(count)
    rule = np.stack([(nodes + 1) / 2, weights / 2], -1).astype(kappa.dtype)
    integral, _ = lax.scan(add, jnp.zeros_like(span), rule)
    return (jnp.sign(tangent) * span * integral * (1 + tangent * tangent),)


@functools.cache
def _rules(m: int) -> tuple[Proposal, Callable]:
    return functools.partial(_propose, m), jax.jit(functools.partial(_slope, m))


def _tangent(m: int, stream: Stream, kappa: Array) -> Array:
    propose, slope = _rules(m)
    return implicit(slope, reject(propose, stream, kappa), kappa)


@primitive
def von_mises(key: Array, concentration: Array) -> Array:
    """Von Mises angles about 0, from −π to π.

    >>> print(f"{von_mises(jax.random.key(0), jnp.full(10_000, 1e6)).std():.4f}")
    0.0010
    """
    return 2 * jnp.arctan(_tangent(1, Stream.of(key, concentration.shape), concentration))


@primitive
def von_mises_fisher(key: Array, direction: Array, concentration: Array) -> Array:
    """Unit vectors along the last axis, about a direction that is normalised first.

    >>> draw = von_mises_fisher(jax.random.key(0), jnp.array([0.6, 0.8]), 1e8)
    >>> print(f"{draw[0]:.2f} {draw[1]:.2f}")
    0.60 0.80
    """
    if not direction.ndim or not direction.shape[-1]:
        raise ValueError(f"direction needs a last axis of coordinates, got shape {direction.shape}")
    m = direction.shape[-1] - 1
    batch = jnp.broadcast_shapes(direction.shape[:-1], concentration.shape)
    stream, kappa = Stream.of(key, (*batch, 1)), concentration[..., None]
    square = total(direction * direction)
    direction = direction * jnp.where(positive(square), lax.rsqrt(square), jnp.nan)
    if m == 0:
        flip = to_uniform(stream.tail(kappa.dtype)) < sigmoid(-2 * kappa)
        return jnp.where(within(kappa, 0), jnp.where(flip, -direction, direction), jnp.nan)
    tangent = _tangent(m, stream, kappa)
    # A reflection takes the first axis to ∓direction, and the other axes to its tangent space.
    first = np.arange(m + 1) == 0
    noise = to_normal(*stream.skip(UNUSED + 2 * np.arange(m + 1)).pair(kappa.dtype))
    noise = jnp.where(first, 0, noise)
    mirror = direction + jnp.where(first, jnp.where(direction < 0, -1, 1).astype(kappa.dtype), 0)
    across = noise - mirror * (total(noise * direction) / abs(mirror[..., :1]))
    scale = 1 / (1 + tangent * tangent)
    cos, sin = (1 - tangent) * (1 + tangent) * scale, 2 * tangent * scale
    return cos * direction + sin * lax.rsqrt(total(noise * noise)) * across
