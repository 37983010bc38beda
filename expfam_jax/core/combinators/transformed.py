"""A family pushed through a bijection."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import sets, trees
from expfam_jax.core.combinators.inner import Inner, signed
from expfam_jax.core.declaration import Declaration, Form, Function, complete
from expfam_jax.sets import Set
from expfam_jax.sets.scalar import is_infinite
from expfam_jax.trees import Params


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

    def rises(self, outline: Any) -> bool:
        """Whether the map of a scalar increases. That of an integer must be ±x plus a constant."""
        whole = outline.whole if isinstance(outline, sets.Truncated) else outline
        low = whole.low if math.isfinite(whole.low) else min(whole.high, 2) - 2
        step = 1 if whole.discrete else min(whole.high - low, 3) / 3
        x = float(low + step * (not whole.discrete))
        y, next_y = self.at(x), self.at(x + step)
        if not math.isclose(self._replace(forward=self.inverse).at(y), x, abs_tol=1e-6):
            raise ValueError(f"inverse does not undo forward at x = {x}")
        if whole.discrete and (abs(next_y - y) != 1 or y % 1):
            raise ValueError("integers can only be shifted by a whole number, or reflected")
        return next_y > y

    def image(self, support: Any, rises: bool) -> Set:
        order = 1 if rises else -1
        if isinstance(support, sets.Truncated):
            whole: Any = self.image(support.whole, rises)
            low, high = support.whole.low, support.whole.high
            cuts = [
                jnp.where(
                    inside,
                    self.forward(trees.guard(inside, jnp.asarray(cut))),
                    side * order * jnp.inf,
                )
                for cut, inside, side in (
                    (support.lower, support.lower > low, -1),
                    (support.upper, support.upper < high, 1),
                )
            ]
            return sets.Truncated(whole, *cuts[::order])
        ends = [self.at(support.low), self.at(support.high)][::order]
        if support.discrete:
            return sets.Integers(*ends)
        low, high = support.closed[::order]
        return sets.Interval(
            ends[0], ends[1], (low and not is_infinite(ends[0]), high and not is_infinite(ends[1]))
        )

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
    inner, rises = (
        Inner(base, {n: rename.get(n, n) for n in kept}),
        functools.cache(lambda: bijection.rises(outline)),
    )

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
    ordered = scalar and (not outline.discrete or rises())
    derived = {
        "parameters": finding(base.parameters),
        "inverse": finding(base.inverse),
        "guess": finding(base.guess),
        "sampler": over(base.sampler, 1, lambda f, key: forward(f(key))),
        "log_tails": over(
            base.log_tails if ordered else None,
            1,
            lambda f, y: tuple(f(inverse(y)))[:: 1 if rises() else -1],
        ),
        "quantile": over(
            base.quantile if ordered else None,
            2,
            lambda f, p, q: forward(f(p, q) if rises() else f(q, p)),
        ),
    }
    if support is None:
        rises()
        support = over(base.support, 0, lambda f: bijection.image(f(), rises()))
    return Declaration(
        name=name or f"transformed_{base.name}",
        support=support,
        plain=plain,
        stable=complete(hooks.pop("stable", None), stable),
        **inner.fields() | derived | hooks,
    )
