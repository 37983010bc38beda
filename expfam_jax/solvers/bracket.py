"""The point at which a cdf reaches a probability: Newton's method inside a shrinking bracket."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax.sets.scalar import beside

_NEWTON_STEPS, _MAX_STEPS = 24, 100


class _State(NamedTuple):
    x: Array
    low: Array
    high: Array
    running: Array
    steps: Array


def advance(x: Array, step: Array, low: Array, high: Array) -> Array:
    """x + step to first order, bent so as to approach a finite end geometrically."""
    end = jnp.where(step < 0, low, high)
    share = step / (x - end)
    bent = jnp.where(share < -1, end + (x - end) * jnp.exp(share), x + (x - end) * jnp.expm1(share))
    return jnp.where(jnp.isfinite(end), bent, x + step)


def _middle(low: Array, high: Array) -> Array:
    """About the middle float between the two, however many orders of magnitude that spans."""
    limits = jnp.finfo(low.dtype)
    a, b = (jnp.clip(abs(end), limits.tiny, limits.max) for end in (low, high))
    geometric = jnp.where(high > 0, 1, -1) * jnp.sqrt(a) * jnp.sqrt(b)
    middle = jnp.where((a > 4 * b) | (b > 4 * a), geometric, low / 2 + high / 2)
    return jnp.where((low < 0) & (high > 0), 0, middle)


def reach(
    evaluate: Callable[[Array], tuple[Array, Array, Array]],
    p: Array,
    q: Array,
    start: Array,
    ends: tuple[Array, Array],
    discrete: bool,
    rounded: bool,
) -> Array:
    """The least x with a probability of p up to it and q past it. Not differentiable.

    Args:
        evaluate: log cdf, log sf and the log density, at a point between the ends.
        start: A guess. One that is not between the ends is ignored.
        ends: Those of the support. For integers the first is one below the least.
        rounded: Only p is known, so an integer must agree with the cdf as that is rounded.
    """
    eps, logs = jnp.finfo(p.dtype).eps, (jnp.log(p), jnp.log(q))
    # An exact tie, such as ½ for a fair coin, must hold although the cdf has its error.
    fuzz = 16 * eps * (1 - jnp.minimum(*logs)) * jnp.minimum(p, q)

    def after(x: Array, side: int) -> Array:
        step = side * (beside(x, side) - x)
        return jnp.where(
            jnp.isinf(x),
            jnp.sign(x) * jnp.finfo(x.dtype).max,
            x + side * jnp.maximum(step, float(discrete)),
        )

    def within(x: Array, low: Array, high: Array, trusted: Array) -> Array:
        # An end of the support is worth a try, since a quantile may underflow onto it.
        trusted &= ((x > low) | (x == ends[0])) & ((x < high) | (x == ends[1]))
        x = jnp.where(trusted, x, _middle(low, high))
        return jnp.clip(jnp.ceil(x) if discrete else x, after(low, 1), after(high, -1))

    def iterate(state: _State) -> _State:
        x = state.x
        below, above, log_density = evaluate(x)
        miss = (below - logs[0]) - (above - logs[1])
        reached = miss >= 0
        if discrete and rounded:
            reached = jnp.exp(below) >= p - jnp.fmin(fuzz, jnp.exp(log_density) / 8)
        low, high = jnp.where(reached, state.low, x), jnp.where(reached, x, state.high)
        # On the logit of the cdf, a tail is nearly straight in x or in the distance's logarithm.
        step = -jnp.sign(miss) * jnp.exp(jnp.log(abs(miss)) + below + above - log_density)
        new, settled = advance(x, step, *ends), jnp.asarray(False)
        if not discrete:
            # The last step is taken too, and leaves about its own square.
            short = (abs(step) <= eps**0.4 * abs(x)) | (state.steps > _NEWTON_STEPS // 3)
            settled = (abs(miss) < eps**0.6) & short | (abs(step) <= eps * abs(x)) & (abs(miss) < 1)
        closed, failed = after(low, 1) >= high, jnp.isnan(below + above)
        new = jnp.where(
            settled,
            jnp.where(jnp.isfinite(new), new, x),
            within(new, low, high, state.steps < _NEWTON_STEPS),
        )
        new = jnp.where(failed, jnp.nan, jnp.where(closed & ~settled, high, new))
        return _State(new, low, high, ~(settled | closed | failed), state.steps + 1)

    low, high = ends
    running = after(low, 1) < high
    first = jnp.where(running, within(start, low, high, running), high)
    last = lax.while_loop(
        lambda state: state.running & (state.steps < _MAX_STEPS),
        iterate,
        _State(first, low, high, running, jnp.int32(0)),
    )
    return jnp.where(last.running, jnp.nan, last.x)
