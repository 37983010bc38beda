"""The direction (F + λI)⁻¹ g from products with F alone, and how far to follow it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import trees

Product = Callable[[Array], Array]

# Curvature below this many roundings of the largest cannot be told from none. Raising it to that
# keeps the rounding error of g, which points anywhere, from becoming a step.
_ROUNDINGS = 4
# Enough halvings to bring any finite float32 step down to 1.
_MOST_TRIALS = 160


def direct(product: Product, g: Array, damping: Array, width: int) -> Array:
    """By an eigendecomposition. One product holds about `width` numbers."""
    eye = jnp.eye(len(g), dtype=g.dtype)
    matrix = trees.blockwise(jax.vmap(product), eye, width) + damping * eye
    # With a unit diagonal, the floor on curvature does not depend on each parameter's units.
    diagonal = jnp.diagonal(matrix)
    unit = jnp.where(diagonal <= 0, 0, lax.rsqrt(diagonal))
    values, vectors = jnp.linalg.eigh(unit[:, None] * matrix * unit[None, :])
    floor = _ROUNDINGS * jnp.finfo(g.dtype).eps * jnp.maximum(values[-1], 1)
    return unit * (vectors @ ((unit * g) @ vectors / jnp.maximum(values, floor)))


class _Search(NamedTuple):
    iterations: Array
    x: Array
    residual: Array
    direction: Array
    damping: Array
    going: Array


def conjugate(product: Product, g: Array, damping: Array, most: int) -> tuple[Array, Array]:
    """By conjugate gradients from 0, with their number. Every iterate is a descent direction."""
    eps, size = float(jnp.finfo(g.dtype).eps), abs(g).max()
    g = g / jnp.where(size > 0, size, 1)
    enough = eps ** (4 / 3) * (g @ g)

    def iterate(s: _Search) -> _Search:
        p, before = s.direction, s.residual @ s.residual
        image = product(p)
        floor = _ROUNDINGS * eps * (p @ image) / (p @ p)
        damping = jnp.where(s.iterations == 0, jnp.maximum(s.damping, floor), s.damping)
        image += damping * p
        curvature = p @ image
        length = jnp.where(curvature <= 0, 0, before / curvature)
        residual = s.residual - length * image
        after = residual @ residual
        going = (curvature > 0) & (after > enough) & (s.iterations + 1 < most)
        direction = residual + after / before * p
        return _Search(s.iterations + 1, s.x + length * p, residual, direction, damping, going)

    start = _Search(jnp.zeros((), jnp.int32), 0 * g, g, g, damping, size > 0)
    end = lax.while_loop(lambda s: s.going, iterate, start)
    return size * end.x, end.iterations


def trusted(divergence: Callable[[Array], Array], root: Array, limit: float) -> Array:
    """The fraction t ≤ 1 of a step to take, where F predicts that `divergence(t)` is (t · root)².

    A fraction is trusted if neither the divergence nor its prediction passes the limit, or if they
    agree within a factor of 2. The prediction alone would not do: at a Poisson rate of 1e-6 it
    allows the log rate a step of 1,400. The search starts where the prediction meets the limit,
    so that it cannot land on a chance agreement far away.
    """

    def attempt(state: tuple) -> tuple:
        count, t, best, shrunk, _ = state
        actual, predicted = divergence(t), (t * root) ** 2
        near = (actual <= limit) & (t <= first)
        ok = near | (actual / 2 <= predicted) & (predicted / 2 <= actual) & (actual < jnp.inf)
        done = jnp.where(ok, shrunk | (t == 1), best > 0) | (count + 1 == _MOST_TRIALS)
        following = jnp.where(ok, jnp.minimum(2 * t, 1), t / 2)
        return count + 1, following, jnp.where(ok, t, best), shrunk | ~ok, done

    first = jnp.minimum(limit**0.5 / root, 1)
    start = jnp.zeros((), jnp.int32), first, jnp.zeros_like(first), first < 0, jnp.isnan(first)
    return lax.while_loop(lambda state: ~state[-1], attempt, start)[2]
