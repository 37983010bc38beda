"""What every sampler with parameters shares: its types, its domain and its derivative rule."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import trees

# From a draw and its parameters, all of which broadcast: the draw's derivative in each parameter.
Slopes = Callable[..., tuple[Array, ...]]


def primitive(sampler: Callable[..., Array]) -> Callable[..., Array]:
    """Compile a sampler, and give it its parameters in one float type of at least 32 bits."""
    compiled, signature = jax.jit(sampler), inspect.signature(sampler)

    @functools.wraps(sampler)
    def converted(*args: Any, **kwargs: Any) -> Array:
        key, *params = signature.bind(*args, **kwargs).args
        # Integers take the others' type, even where promotion is strict.
        given = [
            a for a in jax.tree.leaves(params) if jnp.issubdtype(jnp.result_type(a), jnp.floating)
        ]
        dtype = jnp.result_type(float, *given)
        return compiled(key, *(jnp.asarray(a, working(dtype)) for a in params)).astype(dtype)

    return converted


def working(dtype: Any) -> Any:
    return jnp.dtype(jnp.float64 if dtype == jnp.float64 else jnp.float32)


def within(value: Array, low: float) -> Array:
    """Whether a value is finite and at least `low`."""
    return (value >= low) & (value <= jnp.finfo(value.dtype).max)


def positive(value: Array) -> Array:
    return within(value, float(jnp.finfo(value.dtype).tiny))


def implicit(slopes: Slopes, draw: Array, *params: Array) -> Array:
    """The draw, with `slopes` as its derivatives, which can be differentiated in turn.

    The slopes are those that hold the draw's cdf fixed (Figurnov et al., 2018).
    """
    return _implicit(slopes, lax.stop_gradient(draw), params)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _implicit(slopes: Slopes, draw: Array, params: tuple[Array, ...]) -> Array:
    return draw


@_implicit.defjvp
def _implicit_jvp(slopes: Slopes, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    draw = _implicit(slopes, *primals)
    terms = jax.tree.map(jnp.multiply, _elementwise(slopes, (draw, *primals[1])), tangents[1])
    return draw, trees.add(*terms)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _elementwise(slopes: Slopes, point: tuple[Array, ...]) -> tuple[Array, ...]:
    return slopes(*point)


@_elementwise.defjvp
def _elementwise_jvp(slopes: Slopes, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """Partial derivatives in forward mode, since reverse mode would store each term of a series."""
    (point,), terms = primals, []
    for i, tangent in enumerate(tangents[0]):
        # The barrier keeps the passes apart, and so each in a few fusions.
        own = lax.optimization_barrier(point)
        partials = jax.jvp(
            lambda x, i=i, own=own: slopes(*own[:i], x, *own[i + 1 :]),
            (own[i],),
            (jnp.ones_like(own[i]),),
        )[1]
        terms.append(trees.scale(tangent, partials))
    return _elementwise(slopes, point), trees.add(*terms)
