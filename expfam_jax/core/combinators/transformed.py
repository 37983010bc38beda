"""A family pushed through a bijection."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import sets, trees
from expfam_jax.core.combinators.inner import Inner, signed
from expfam_jax.core.declaration import Declaration, Form, Function, complete
from expfam_jax.sets import Set
from expfam_jax.special.elementary import floats
from expfam_jax.trees import Params, Tree


class Bijection(NamedTuple):
    forward: Function
    inverse: Function
    log_jacobian: Function | None

    def at(self, x: Any) -> Any:
        """forward(x), which stays a Python number if x is one, so that infinity stays declared."""
        if not isinstance(x, int | float):
            return self.forward(x)
        with jax.core.eval_context(), jax.enable_x64(True):
            return float(self.forward(jnp.asarray(x, float)))

    def rises(self, x: Array) -> Array:
        """Whether the map of a scalar increases at x. A slope that underflows keeps its sign."""
        return ~jnp.signbit(jax.grad(self.forward)(lax.stop_gradient(x)))

    def step(self) -> int:
        """1 or −1: a map of integers must be a shift or a reflection."""
        first, second, third = (self.at(x) for x in (0, 1, 5))
        if abs(second - first) != 1 or third - first != 5 * (second - first) or first % 1:
            raise ValueError("integers can only be shifted by a whole number, or reflected")
        return int(second - first)

    def fixed_image(self, support: sets.Interval) -> Set:
        """The image of an interval with known ends, over which the map is tested."""
        with jax.core.eval_context(), jax.enable_x64(True):
            x = support.from_unconstrained(jnp.linspace(-2.5, 2.5, 12))
            y = jax.vmap(self.forward)(x)
            undone = np.allclose(jax.vmap(self.inverse)(y), x)
        values = np.array([self.at(support.low), *y.tolist(), self.at(support.high)])
        if not undone:
            raise ValueError(f"inverse does not undo forward all over {support}")
        if np.isnan(values[[0, -1]]).any():
            raise ValueError(f"forward is NaN at an end of {support}: pass its image as support=")
        order = 1 if values[0] < values[-1] else -1
        if not (np.diff(values[::order]) >= 0).all():
            raise ValueError(f"forward is not monotone over {support}")
        (low, high), closed = values[[0, -1]][::order].tolist(), support.closed[::order]
        return sets.Interval(low, high, (closed[0] and low > -np.inf, closed[1] and high < np.inf))

    def image(self, support: Any) -> Set:
        """The image of a scalar support whose ends, and so the map's direction, may be traced."""
        cut = isinstance(support, sets.Truncated)
        whole = support.whole if cut else support
        low, high = whole.low, whole.high
        if whole.discrete:
            image = sets.Integers(*[self.at(low), self.at(high)][:: self.step()])
            cuts = [self.at(support.lower), self.at(support.upper)][:: self.step()] if cut else []
            return sets.Truncated(image, *cuts) if cut else image
        if cut:
            low, high = jnp.maximum(low, support.lower), jnp.minimum(high, support.upper)
        ends = floats(low, high)
        a, b = (self.forward(trees.guard(jnp.isfinite(end), end)) for end in ends)
        return sets.Truncated(sets.real, jnp.minimum(a, b), jnp.maximum(a, b))

    def log_volume(self, y: Array, outline: Set) -> Array | float:
        if self.log_jacobian:
            return jnp.sum(self.log_jacobian(y))
        if outline.discrete:
            return 0.0
        jacobian = jax.jacfwd(self.inverse)(y)
        return jnp.linalg.slogdet(jacobian)[1] if outline.ndim else jnp.log(abs(jacobian))


def transformed(
    base: Declaration,
    bijection: Bijection,
    name: str | None,
    support: Set | Function | None,
    rename: Mapping[str, str],
    hooks: dict[str, Any],
) -> Declaration:
    """The same η and A, with T and h taken at inverse(y), and the Jacobian in h."""
    outline, (forward, inverse, _) = base.outline, bijection
    scalar = isinstance(outline, sets.Interval | sets.Integers | sets.Truncated)
    if not scalar and support is None:
        raise TypeError(f"transforming {base.name} needs support=, the set of the new values")
    if not (scalar or isinstance(outline, sets.Vector | sets.Circle) or bijection.log_jacobian):
        raise TypeError(f"transforming {base.name} needs log_jacobian=, since x has constraints")
    if unknown := rename.keys() - base.sets.keys():
        raise TypeError(f"{base.name} has no parameter {unknown.pop()!r} to rename")
    kept = [n for n in base.sets if n in rename or n not in rename.values()]
    inner = Inner(base, {n: rename.get(n, n) for n in kept})

    def over(function: Any, leading: int, body: Callable[..., Any]) -> Any:
        """`body(the function, *leading arguments)`, asking for what the function does."""

        def bound(values: Params, *first: Any) -> Any:
            return body(functools.partial(inner.call, function, values), *first)

        return function and signed(bound, leading, inner.asks(function, leading))

    def finding(hook: Function | None) -> Any:
        return hook and signed(functools.partial(inner.found, hook), 1, inner.asks(hook, 1))

    def pushed(form: Form) -> Form:
        return Form(
            natural=inner.lift(form.natural, 0),
            statistics=over(form.statistics, 1, lambda f, y: f(inverse(y))),
            log_base=over(
                form.log_base,
                1,
                lambda f, y: jnp.sum(f(inverse(y))) + bijection.log_volume(y, outline),
            ),
            log_partition=inner.lift(form.log_partition, 1),
            pivot=inner.lift(form.pivot, 0),
            at_pivot=inner.lift(form.at_pivot, 0),
            data_pivot=inner.lift(form.data_pivot, 0),
            coordinates=over(form.coordinates or (lambda x: x), 1, lambda f, y: f(inverse(y))),
            from_plain=inner.lift(form.from_plain, 1),
        )

    plain = pushed(base.plain)
    stable = plain if base.stable is base.plain else pushed(base.stable)
    if stable is not plain and base.stable.statistics is base.plain.statistics:
        stable = dataclasses.replace(stable, statistics=plain.statistics)
    ordered = scalar and (not outline.discrete or bijection.step() > 0)
    wrap = outline.from_unconstrained if isinstance(outline, sets.Circle) else lambda x: x

    def draw(sampler: Callable, key: Array) -> Array:
        x = wrap(floats(sampler(key))[0])
        return forward(trees.guard(trees.finite(forward(lax.stop_gradient(x))), x))

    def log_tails(tails: Callable, y: Array) -> Tree:
        pair = tuple(tails(x := inverse(y)))
        return trees.where(bijection.rises(x), pair, pair[::-1])

    def quantile(invert: Callable, p: Array, q: Array) -> Array:
        rises = bijection.rises(invert(*[jnp.full_like(p, 0.5)] * 2))
        return forward(invert(*trees.where(rises, (p, q), (q, p))))

    derived = {
        "parameters": finding(base.parameters),
        "inverse": finding(base.inverse),
        "guess": finding(base.guess),
        "sampler": over(base.sampler, 1, draw),
        "log_tails": over(base.log_tails if ordered else None, 1, log_tails),
        "quantile": over(base.quantile if ordered else None, 2, quantile),
    }
    if support is None and isinstance(base.support, sets.Interval):
        support = bijection.fixed_image(base.support)
    elif support is None:
        support = over(base.support, 0, lambda whole: bijection.image(whole()))
    return Declaration(
        name=name or f"transformed_{base.name}",
        support=support,
        plain=plain,
        stable=complete(hooks.pop("stable", None), stable),
        **inner.fields() | derived | hooks,
    )
