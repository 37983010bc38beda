"""What the functions that return a pair of log tails have in common."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from numpy.polynomial import hermite_e

from expfam_jax import trees
from expfam_jax.special.elementary import log1mexp, log_ratio
from expfam_jax.trees import Tree

Tails = tuple[Array, Array]
Levels = tuple[tuple[int, ...], ...]

# Below this shape and this x (for the beta, about b times x), a series replaces the fraction.
CORNER = 2.0


def both_tails(log_tail: Array, is_lower: Array) -> Tails:
    """(log lower, log upper), from one of them."""
    # The derivative of a tail that underflows may overflow, and 0 · inf is NaN.
    other = log1mexp(trees.guard(log_tail > math.log(jnp.finfo(log_tail.dtype).tiny), log_tail))
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


def signed(log_tail: Array, is_lower: Array, invalid: Array | bool = False) -> Array:
    """A log lower tail as it is, and a log upper tail negated.

    With the side in the sign, no fusion can decide it again and round a tie the other way.
    """
    # XLA never duplicates a division. Given a product, it would split the work that leads here
    # into dozens of fusions as soon as both tails are used.
    return log_tail / jnp.where(invalid, jnp.nan, jnp.where(is_lower, 1, -jnp.ones_like(log_tail)))


def from_signed(tail: Array, at_start: Array, at_end: Array, flip: Array | bool = False) -> Tails:
    """(log lower, log upper) from a `signed` tail, and constants at the ends of the support."""
    is_lower, known = (tail <= 0) ^ flip, jnp.where(tail <= 0, tail, -tail)
    at_edge = (at_start | at_end) & ~jnp.isnan(tail)
    return both_tails(jnp.where(at_edge, -jnp.inf, known), jnp.where(at_edge, at_start, is_lower))


def _countdown(dtype: Any, single: int, double: int) -> np.ndarray:
    return np.arange(double if dtype == jnp.float64 else single, 0, -1).astype(dtype)


def fraction(terms: Callable[[Any], tuple[Array, Array]], dtype: Any, unroll: bool) -> Array:
    """α₁ / (β₁ + α₂ / (β₂ + …)) for smooth `terms(n)` = (αₙ, βₙ), from a fixed number of them.

    Near the mean of a large shape the plain fraction needs thousands of terms. But the error of
    its n-th convergent goes as (−1)ⁿ times the n-th moment of the tail, so a weighted sum of them
    has the error ∫ p(t) × density, for the polynomial p with those weights. The middle moment's
    integrand is a bell around the fixed point t = α / (β + t), and the Hermite polynomial of that
    bell makes the error vanish to rounding. Elsewhere the weights do no harm.
    """
    n = _countdown(dtype, 12, 24)
    # The degree, the middle and the width of the bell are tuned to the worst error over all shapes.
    degree, middle = len(n) * 5 // 6, len(n) * 5 // 8
    roots = 1 + math.sqrt(0.3 / middle) * hermite_e.hermegauss(degree)[0]
    weights = np.pad(np.poly(-roots), (0, len(n) - degree - 1)).astype(dtype)
    alpha, beta = lax.stop_gradient(terms(middle))
    # In units of β + t the recurrence stays in range without a division at each step.
    growth = beta * (0.5 + jnp.sqrt(jnp.maximum(0.25 + alpha / beta / beta, 0)))
    unit = jnp.maximum(1 / growth, jnp.finfo(dtype).tiny)
    fixed_point = alpha * unit * unit

    def step(carry: Tree, row: Tree) -> tuple[Tree, None]:
        (top, bottom, power), (alpha, beta) = carry, terms(row[0])
        bottom = bottom + row[1] * power
        return (alpha * unit * unit * bottom, beta * unit * bottom + top, power * fixed_point), None

    zero = jnp.zeros_like(unit)
    (top, bottom, _), _ = lax.scan(step, (zero, zero, zero + 1), (n, weights), unroll=unroll)
    return top / bottom / unit


def corner(
    ratio: Callable[[Array], Array], a: Array, x: Array, edge: Array, beyond: Array, unroll: bool
) -> Array:
    """The log lower tail at x < edge of a density ∝ xᵃ⁻¹ Σ cₙ xⁿ, with `ratio(n)` = cₙ / cₙ₋₁.

    The mass above `edge` is edgeᵃ · `beyond`. Normalising by that, rather than by log Γ, keeps
    every term proportional to a, and so the upper tail accurate however small a is.
    """

    def step(sums: Tree, n: Any) -> tuple[Tree, None]:
        term = 1 / (a + n)
        return (ratio(n) * x * (term + sums[0]), ratio(n) * edge * (term + sums[1])), None

    zero = jnp.zeros_like(beyond)
    (part, whole), _ = lax.scan(step, (zero, zero), _countdown(x.dtype, 14, 24), unroll=unroll)
    return a * log_ratio(x, edge) + jnp.log1p(a * part) - jnp.log1p(a * (whole + beyond))


def forward_derivatives(function: Callable[..., Array]) -> Callable[..., Array]:
    """Differentiate an elementwise `function(*shapes, x, unroll)` in forward mode, to any order.

    Reverse mode would store every step of its loops, and let NaN out of unselected branches.
    The value unrolls them into one fusion. Derivatives do not, or they would compile for minutes.
    """

    def wrapped(*arguments: Array) -> Array:
        arguments = _alike(*arguments)
        return _jet(function, (), lax.stop_gradient(jnp.minimum(arguments[-1], 1)), arguments)

    return wrapped


def _alike(*arrays: Array) -> tuple[Array, ...]:
    """The arrays broadcast, and also laid out alike over a mesh."""
    broadcast = jnp.broadcast_arrays(*arrays)
    return tuple(array + jnp.zeros_like(trees.add(*broadcast)) for array in broadcast)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
@partial(jax.jit, static_argnums=(0, 1))
def _jet(function: Callable[..., Array], levels: Levels, unit: Array, arguments: tuple) -> Tree:
    """The value, paired at each level with its partials in the arguments that the level lists.

    Those in x are per `unit`, a constant as small as x, so that they stay in range.
    """
    if not levels:
        return function(*arguments, unroll=True)

    def block(batch: list[Array]) -> Tree:
        unit, *arguments = batch
        jet: Callable[..., Tree] = partial(function, unroll=False)
        for moving in levels:
            jet = partial(_with_partials, jet, moving, unit)
        return jet(*arguments)

    if not jax.typeof(unit).sharding.mesh.empty:  # Blocks would cut across the shards.
        return block([unit, *arguments])
    width = 8 * math.prod(len(moving) + 1 for moving in levels)
    return _flattened(lambda batch: trees.blockwise(block, batch, width))(unit, *arguments)


@partial(_jet.defjvp, symbolic_zeros=True)
def _jet_jvp(function: Callable[..., Array], levels: Levels, primals: Tree, tangents: Tree) -> Tree:
    unit, arguments = primals
    moves = {i: t for i, t in enumerate(tangents[1]) if not isinstance(t, SymbolicZero)}
    value, partials = _jet(function, (*levels, tuple(moves)), unit, arguments)
    steps = [t / unit if i == len(arguments) - 1 else t for i, t in moves.items()]
    return value, trees.add(*map(trees.scale, steps, partials))


def _with_partials(
    function: Callable[..., Tree], moving: tuple[int, ...], unit: Array, *arguments: Array
) -> Tree:
    def along(direction: Any) -> Tree:
        units = [jnp.ones_like(unit)] * (len(arguments) - 1) + [unit]
        tangents = tuple(jnp.where(direction == i, step, 0) for i, step in enumerate(units))
        return jax.jvp(function, arguments, tangents)

    value, partials = jax.vmap(along, out_axes=(None, 0))(np.array(moving, np.int32))
    return value, [jax.tree.map(lambda a, i=i: a[i], partials) for i in range(len(moving))]


def _flattened(function: Callable[[list[Array]], Tree]) -> Callable[..., Tree]:
    """An elementwise function of vectors, which gets the whole batch as one even under vmap."""

    @custom_vmap
    def whole(*arguments: Array) -> Tree:
        results = function([a.ravel() for a in arguments])
        return jax.tree.map(lambda a: a.reshape(arguments[0].shape), results)

    @whole.def_vmap
    def _(size: int, mapped: list[bool], *arguments: Array) -> Tree:
        results = whole(*_alike(*arguments))
        return results, jax.tree.map(lambda _: True, results)

    return whole
