"""Independent families as one."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import sets
from expfam_jax.core.combinators.inner import Inner, signed
from expfam_jax.core.declaration import Declaration, Form, Function, Part
from expfam_jax.core.member import Member
from expfam_jax.sets import Set
from expfam_jax.trees import Params, Tree


class _Side(NamedTuple):
    """One part of a joint, in one of its forms."""

    name: str
    inner: Inner
    form: Form

    def asks(self, role: str, leading: int) -> list[dict[str, bool]]:
        inner, form = self.inner, self.form
        asked = [inner.asks(getattr(form, role), leading)]
        if role == "log_partition" and not form.log_partition:
            asked += [inner.asks(function, 1) for function in (form.statistics, form.log_base)]
            asked += [inner.asks(inner.declaration.support, 0), {"dim": False}]
        if role in ("natural", "log_base", "log_partition"):
            asked.append(dict.fromkeys(inner.asks(form.pivot, 0), False))
        return asked

    def call(self, role: str, outer: Params, *whole: Tree) -> Any:
        """The role's function, on this part's entry of the joint's x or η."""
        inner, form, function = self.inner, self.form, getattr(self.form, role)
        own = [a[self.name] if isinstance(a, dict) else a[inner.index] for a in whole]
        if "pivot" in outer and outer["pivot"][inner.index] is None:
            # Where data set no pivot for this part, its parameters do.
            pivot = None if role == "statistics" else inner.call(form.pivot, outer)
            outer = outer | {"pivot": {inner.index: lax.stop_gradient(pivot)}}
        if role == "log_partition" and not function:
            values, dtype = inner.values(outer), jax.tree.leaves(own)[0].dtype
            dim = values.pop("dim", None)
            return Member(inner.declaration, form, dtype, dim, values).log_partition(*own)
        return (
            own[0] if role == "coordinates" and not function else inner.call(function, outer, *own)
        )


def _form(sides: list[_Side]) -> Form:
    def each(role: str, leading: int, combine: Callable = tuple) -> Function:
        return signed(
            lambda outer, *whole: combine([side.call(role, outer, *whole) for side in sides]),
            leading,
            *(names for side in sides for names in side.asks(role, leading)),
        )

    def total(terms: list[Array]) -> Array:
        return sum(map(jnp.sum, terms), start=jnp.asarray(0.0))

    from_data = any(side.form.data_pivot for side in sides)
    return Form(
        natural=each("natural", 0),
        statistics=each("statistics", 1),
        log_base=each("log_base", 1, total),
        log_partition=each("log_partition", 1, total),
        pivot=each("pivot", 0) if any(side.form.pivot for side in sides) else None,
        data_pivot=each("data_pivot", 0) if from_data else None,
        coordinates=each("coordinates", 1) if from_data else None,
    )


def _finding(inners: list[Inner], role: str, enough: Callable) -> Function | None:
    """One hook from those of the parts, if `enough` of them have it."""
    hooks = {inner.index: getattr(inner.declaration, role) for inner in inners}

    def body(outer: Params, t: Tree) -> Params:
        return _merged(inner.found(hooks[inner.index], outer, t[inner.index]) for inner in inners)

    asked = (inner.asks(hooks[inner.index], 1) for inner in inners)
    return signed(body, 1, *asked) if enough(hooks.values()) else None


def _merged(dicts: Iterable[dict]) -> dict:
    return {key: value for each in dicts for key, value in each.items()}


@functools.cache
def joint(parts: tuple[Part, ...]) -> Declaration:
    """η and T are tuples with an entry for each part, and log h and A are sums over the parts."""
    inners = {
        name: Inner(base, {n: f"{name}_{n}" for n in base.sets}, index, dim)
        for index, (name, base, dim) in enumerate(parts)
    }
    names = [name for inner in inners.values() for name in inner.names.values()]
    if len(set(names)) < len(names):
        raise ValueError(f"these parts give two parameters one name: {names}")

    def support(outer: Params) -> Set:
        found = {name: i.call(i.declaration.support, outer) for name, i in inners.items()}
        return sets.Product(
            {p.name: found[p.name].sized(p.dim) if p.dim else found[p.name] for p in parts}
        )

    plain = _form([_Side(name, i, i.declaration.plain) for name, i in inners.items()])
    stable = _form([_Side(name, i, i.declaration.stable) for name, i in inners.items()])
    rough = all(part.declaration.stable is part.declaration.plain for part in parts)
    fields, listed = {name: inner.fields() for name, inner in inners.items()}, [*inners.values()]
    return Declaration(
        name=f"joint({', '.join(f'{part.name}={part.declaration.name}' for part in parts)})",
        params=_merged(own["params"] for own in fields.values()),
        spellings=_merged(own["spellings"] for own in fields.values()),
        requires={
            f"{text} in {name}": test
            for name, own in fields.items()
            for text, test in own["requires"].items()
        },
        support=signed(support, 0, *(i.asks(i.declaration.support, 0) for i in listed)),
        plain=plain,
        stable=plain if rough else stable,
        parameters=_finding(listed, "parameters", all),
        inverse=_finding(listed, "inverse", any),
        guess=_finding(listed, "guess", any),
        parts=parts,
    )
