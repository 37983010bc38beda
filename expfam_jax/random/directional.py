"""Von Mises and von Mises-Fisher draws.

On a sphere of m dimensions, the angle θ from the mode has density ∝ exp(κ cos θ) sinᵐ⁻¹ θ. A draw
is held as tan(θ / 2), which resolves both poles and gives the sine and cosine by arithmetic.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax.random.arithmetic import log, log1p, log1pmx, sine, total
from expfam_jax.random.bits import Stream
from expfam_jax.random.primitive import implicit, positive, primitive, within
from expfam_jax.random.rejection import UNUSED, Proposal, reject, verdict
from expfam_jax.random.standard import signed, to_exponential, to_normal, to_uniform
from expfam_jax.special import log_bessel_i_scaled, sigmoid


def _propose(m: int, stream: Stream, kappa: Array) -> Array:
    """Wood's (1994) proposal, which scales the tangent of a uniform point, with a random sign."""
    turn, level = stream.pair(kappa.dtype)
    # The uniform point's angle: from its projection on a plane, whose radius has a closed form.
    cos, sin = sine(math.pi * (0.5 - turn.distance)), sine(math.pi * turn.distance)
    third = stream.skip(2).tail(kappa.dtype)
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
    count, drop = (24, 28) if kappa.dtype == jnp.float64 else (14, 14)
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
    rule = jnp.asarray(np.stack([(nodes + 1) / 2, weights / 2], -1), kappa.dtype)
    integral, _ = lax.scan(add, jnp.zeros_like(span), rule)
    return (jnp.sign(tangent) * span * integral * (1 + tangent * tangent),)


@functools.cache
def _rules(m: int) -> tuple[Proposal, Callable]:
    return functools.partial(_propose, m), jax.jit(functools.partial(_slope, m))


def _invert(stream: Stream, kappa: Array) -> Array:
    """In three dimensions cos θ is a truncated exponential, and needs no rejection."""
    level = stream.tail(kappa.dtype)
    u, rest = to_uniform(level), to_uniform(level._replace(upper=~level.upper))
    rate = jnp.maximum(2 * kappa, 1e-18)
    fall, floor = -jnp.expm1(-rate), jnp.exp(-rate)
    # κ (1 − cos θ) and κ (1 + cos θ). At a large rate no draw comes near the far pole.
    near = -log(rest + u * floor, -u * fall)
    far = jnp.where(rate < 60, log1p(rest * fall / floor), rate - near)
    return jnp.sqrt(jnp.where(within(kappa, 0), near / far, jnp.nan))


def _tangent(m: int, stream: Stream, kappa: Array) -> Array:
    propose, slope = _rules(m)
    fixed = lax.stop_gradient(kappa)
    draw = _invert(stream, fixed) if m == 2 else reject(propose, stream, fixed)
    return implicit(slope, draw, kappa)


def _sideways(m: int, stream: Stream, divisor: Array) -> Array:
    """A vector of any length, with first entry 0, in a uniformly distributed direction.

    The divisor is any positive array that XLA cannot take for a constant.
    """
    axis = np.arange(m + 1)
    if m == 1:
        # The angle has a sign of its own.
        return jnp.asarray(axis, divisor.dtype)
    if m == 2:
        turn = stream.tail(divisor.dtype)
        cos = sine(math.pi * jnp.maximum(0.5 - turn.distance, jnp.finfo(divisor.dtype).eps / 8))
        tangent = signed(turn, sine(math.pi * turn.distance)) / cos
        return jnp.where(
            axis == 2, (1 - tangent) * (1 + tangent), axis.astype(cos.dtype) * 2 * tangent
        )
    noise = jnp.where(axis == 0, 0, to_normal(*stream.skip(2 * axis).pair(divisor.dtype)))
    # XLA would draw it again for each use. JAX 0.10 ignores the barrier, but repeats no division.
    return lax.optimization_barrier(noise / divisor)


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
    noise = _sideways(m, stream.skip(UNUSED), lax.stop_gradient(abs(direction[..., :1]) + 1))
    mirror = direction + jnp.where(first, jnp.where(direction < 0, -1, 1).astype(kappa.dtype), 0)
    across = noise - mirror * (total(noise * direction) / abs(mirror[..., :1]))
    scale = 1 / (1 + tangent * tangent)
    cos, sin = (1 - tangent) * (1 + tangent) * scale, 2 * tangent * scale
    return cos * direction + sin * lax.rsqrt(total(noise * noise)) * across
