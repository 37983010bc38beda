"""A brute-force rule for any support of few dimensions, against which declarations are checked."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import sets, trees
from expfam_jax.core import quadrature
from expfam_jax.core.member import Member

# Points along each axis, by the number of axes.
_POINTS = {1: 512, 2: 400, 3: 100}


def rule(member: Member) -> tuple[Array, Array]:
    """Points of the support, and the probability that the member gives to each."""
    if member.event_shape():
        x, weights = _grid(member)
        mass = jnp.where(weights > 0, weights * jnp.exp(jax.vmap(member.log_density)(x)), 0)
    else:
        x, _, _, mass, _ = quadrature.rule(member)
    return trees.where(mass > 1e-300, x, x[jnp.argmax(mass)][None]), mass


def _grid(member: Member) -> tuple[Array, Array]:
    """Points that cover a support of vectors, and the measure that each stands for."""
    support, shape = member.support(), member.event_shape()
    axes = math.prod(support.step_shape(shape))
    if axes not in _POINTS:
        raise ValueError(f"check integrates over at most {max(_POINTS)} dimensions, not {axes}")
    reach = 20 if isinstance(support, sets.Sphere) else 4
    spacing = 1 if support.discrete else 2 * reach / (_POINTS[axes] - 1)
    line = np.arange(_POINTS[axes]) * spacing - (0 if support.discrete else reach)
    u = jnp.asarray(np.array(list(itertools.product(line, repeat=axes)), float))
    if isinstance(support, sets.Compositions):
        x = jnp.concatenate([u, support.total - u.sum(1, keepdims=True)], 1)
        return x, jax.vmap(support.contains)(x).astype(x.dtype)
    if support.discrete:
        return u, jax.vmap(support.contains)(u).astype(u.dtype)
    origin = support.origin(shape[-1], member.dtype)

    def point(u: Array) -> Array:
        return support.move(origin, jnp.sinh(u))

    def measure(u: Array) -> Array:
        # A sphere has its area. Any other set has the volume of the entries that are free.
        jacobian = jax.jacfwd(point)(u)
        if isinstance(support, sets.Sphere):
            return jnp.prod(abs(jnp.diagonal(jnp.linalg.qr(jacobian, "r"))))
        free = jacobian[np.tril_indices(shape[0])] if support.ndim == 2 else jacobian[:axes]
        return abs(jnp.linalg.det(free))

    x, weights = jax.vmap(point)(u), jax.vmap(measure)(u) * spacing**axes
    if isinstance(support, sets.Sphere):  # Steps reach only the near half.
        x, weights = jnp.concatenate([x, -x]), jnp.tile(weights, 2)
    return x, jnp.where(jax.vmap(support.interior)(x), weights, 0)
