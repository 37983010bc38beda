"""New declarations from old: truncated, pushed through a bijection, or joined independently."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import sets, trees
from expfam_jax.core.declaration import Declaration, Form, Function, Part, arguments, complete
from expfam_jax.core.member import Member
from expfam_jax.sets import Set
from expfam_jax.sets.scalar import is_infinite
from expfam_jax.trees import Params, Tree

_PER_PART = "pivot", "centre", "spread", "largest"


def _signed(body: Callable[..., Any], leading: int, *asked: dict[str, bool]) -> Function:
    """A function that asks for these names, and passes `body` what it gets as one dict."""

    def function(*first: Any, **values: Any) -> Any:
        return body(values, *first)

    P = inspect.Parameter
    names = {name: any(each.get(name) for each in asked) for each in asked for name in each}
    function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [P(f"_{i}", P.POSITIONAL_ONLY) for i in range(leading)]
        + [P(n, P.KEYWORD_ONLY, default=P.empty if must else None) for n, must in names.items()]
    )
    return function


@dataclass(frozen=True)
class _Inner:
    """A declaration inside another, where its parameters have other `names`.

    A part of a joint has an `index` into the joint's pivot, and may have a `dim` of its own.
    """

    declaration: Declaration
    names: Mapping[str, str]
    index: int | None = None
    dim: int | None = None

    def _wanted(self, function: Any, leading: int) -> dict[str, bool]:
        names = dict(arguments(function, leading)) if callable(function) else {}
        everything = names.pop("**", None) is not None and not leading
        return dict.fromkeys(self.declaration.params if everything else (), False) | names

    def asks(self, function: Any, leading: int) -> dict[str, bool]:
        wanted = self._wanted(function, leading)
        # An outer declaration's x is not this one's, so it cannot take T about an origin.
        hidden = {"origin", *["dim"] * bool(self.dim)}
        return {self.names.get(n, n): must for n, must in wanted.items() if n not in hidden}

    def values(self, outer: Params) -> Params:
        values = {old: outer[new] for old, new in self.names.items() if new in outer}
        values |= {name: outer[name] for name in ("dim", "alone") if name in outer}
        for name in outer.keys() & _PER_PART:
            values[name] = outer[name] if self.index is None else outer[name][self.index]
        return values | ({"dim": self.dim} if self.dim else {})

    def call(self, function: Any, outer: Params, *leading: Any) -> Any:
        if not callable(function):
            return function
        values, wanted = self.values(outer), self._wanted(function, len(leading))
        return function(*leading, **{name: values[name] for name in wanted if name in values})

    def lift(self, function: Any, leading: int) -> Any:
        """The function, asking for the outer names."""
        if not callable(function):
            return function
        return _signed(
            functools.partial(self.call, function), leading, self.asks(function, leading)
        )

    def found(self, function: Function | None, outer: Params, t: Tree) -> Params:
        """What a hook that returns parameters finds, by their outer names."""
        found = self.call(function, outer, t) or {}
        return {self.names[name]: value for name, value in found.items()}

    def fields(self) -> dict[str, Any]:
        """The parameters, their spellings and their conditions, by the outer names."""
        base, names = self.declaration, self.names

        def sized(set_: Any) -> Any:
            return (
                (set_(self.dim) if callable(set_) else set_).sized(self.dim) if self.dim else set_
            )

        spellings = {
            names[name]: dataclasses.replace(
                s,
                of=names[s.of],
                set=sized(s.set),
                to=self.lift(s.to, 0),
                back=self.lift(s.back, 0),
            )
            for name, s in base.spellings.items()
            if name in names
        }
        return {
            "params": {names[name]: sized(set_) for name, set_ in base.params.items()},
            "spellings": spellings,
            "requires": {text: self.lift(test, 0) for text, test in base.requires.items()},
        }


@functools.cache
def truncated(base: Declaration) -> Declaration:
    """The same η, T and h between the parameters `lower` and `upper`, with A left to be found."""
    if base.outline.ndim:
        raise TypeError(f"only a scalar family can be truncated, not {base.name}")
    if taken := base.sets.keys() & {"lower", "upper"}:
        raise ValueError(f"truncating {base.name} needs the name {taken.pop()!r} for a bound")
    inner = _Inner(base, {name: name for name in base.sets})

    def support(values: Params) -> Set:
        whole = inner.call(base.support, values)
        whole = sets.real if isinstance(whole, sets.Circle) else whole
        return sets.Truncated(whole, values["lower"], values["upper"])

    def guess(values: Params, t: Tree) -> Params:
        return inner.found(base.guess, values, t) | inner.found(base.inverse, values, t)

    plain = dataclasses.replace(base.plain, log_partition=None)
    stable = dataclasses.replace(base.stable, log_partition=None, screens=False)
    hooks = inner.asks(base.guess, 1), inner.asks(base.inverse, 1)
    return Declaration(
        name=f"truncated_{base.name}",
        params={**base.params, "lower": sets.extended_real, "upper": sets.extended_real},
        support=_signed(support, 0, inner.asks(base.support, 0), {"lower": True, "upper": True}),
        plain=plain,
        stable=plain if base.stable is base.plain else stable,
        spellings=base.spellings,
        parameters=base.parameters,
        guess=_signed(guess, 1, *hooks) if base.guess or base.inverse else None,
        affine=base.affine,
        requires={**base.requires, "lower ≤ upper": lambda lower, upper: lower <= upper},
    )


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
        with jax.core.eval_context():
            x = float(sets.Interval(whole.low, whole.high + whole.discrete).from_unconstrained(0.0))
            other = x + 1 if whole.discrete else (x + min(whole.high, x + 1)) / 2
            x, other = (float(round(x)), round(x) + 1.0) if whole.discrete else (x, other)
        step = self.at(other) - self.at(x)
        if not abs(self.at_inverse(self.at(x)) - x) <= 1e-6 * (1 + abs(x)):
            raise ValueError(f"inverse does not undo forward at x = {x}")
        if whole.discrete and (abs(step) != 1 or self.at(x) % 1):
            raise ValueError("integers can only be shifted by a whole number, or reflected")
        return step > 0

    def at_inverse(self, y: float) -> float:
        return Bijection(self.inverse, self.forward, None).at(y)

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
            *ends, (low and not is_infinite(ends[0]), high and not is_infinite(ends[1]))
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
        _Inner(base, {n: rename.get(n, n) for n in kept}),
        functools.cache(lambda: bijection.rises(outline)),
    )

    def over(function: Any, leading: int, body: Callable[..., Any]) -> Any:
        """`body(the function, *leading arguments)`, asking for what the function does."""

        def bound(values: Params, *first: Any) -> Any:
            return body(functools.partial(inner.call, function, values), *first)

        return function and _signed(bound, leading, inner.asks(function, leading))

    def finding(hook: Function | None) -> Any:
        return hook and _signed(functools.partial(inner.found, hook), 1, inner.asks(hook, 1))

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


@functools.cache
def joint(parts: tuple[Part, ...]) -> Declaration:
    """η and T are tuples with an entry for each part, and log h and A are sums over the parts."""
    inners = [
        _Inner(base, {n: f"{name}_{n}" for n in base.sets}, index, dim)
        for index, (name, base, dim) in enumerate(parts)
    ]
    names = [name for inner in inners for name in inner.names.values()]
    if len(set(names)) < len(names):
        raise ValueError(f"these parts give two parameters one name: {names}")

    def member(inner: _Inner, stable: bool, outer: Params, dtype: Any) -> Member:
        values, base = inner.values(outer), inner.declaration
        found = Member(base, base.plain, dtype, values.pop("dim", None), values)
        # Where data set no pivot for this part, its parameters do.
        return (
            found.stable(values.get("pivot"))
            if stable and base.stable.pivot
            else dataclasses.replace(found, form=base.stable if stable else base.plain)
        )

    def each(role: str, leading: int, stable: bool, combine: Callable = tuple) -> Function:
        """The role's function for every part that has one, on its entry of any leading argument."""
        forms = [i.declaration.stable if stable else i.declaration.plain for i in inners]
        asked = []
        for inner, form in zip(inners, forms, strict=True):
            asked.append(inner.asks(getattr(form, role), leading))
            if role == "log_partition" and not form.log_partition:
                asked += [inner.asks(f, 1) for f in (form.statistics, form.log_base)]
                asked += [inner.asks(inner.declaration.support, 0), {"dim": False}]
            if stable and role in ("natural", "log_base", "log_partition"):
                asked.append(dict.fromkeys(inner.asks(form.pivot, 0), False))

        def one(inner: _Inner, form: Form, values: Params, *first: Any) -> Any:
            if role == "log_partition" and not form.log_partition:
                return member(inner, stable, values, jax.tree.leaves(first)[0].dtype).log_partition(
                    *first
                )
            if (
                "pivot" in inner.asks(getattr(form, role), leading)
                and inner.values(values).get("pivot") is None
            ):
                own = lax.stop_gradient(inner.call(form.pivot, values))
                values = values | {"pivot": {inner.index: own}}
            function = (
                getattr(form, role) or (lambda x: x)
                if role == "coordinates"
                else getattr(form, role)
            )
            return inner.call(function, values, *first)

        def body(values: Params, *first: Any) -> Any:
            entries = [
                [a[parts[i].name] if isinstance(a, dict) else a[i] for a in first]
                for i in range(len(parts))
            ]
            return combine(
                [one(i, f, values, *e) for i, f, e in zip(inners, forms, entries, strict=True)]
            )

        return _signed(body, leading, *asked)

    def total(terms: list[Array]) -> Array:
        return sum(map(jnp.sum, terms))

    def form(stable: bool) -> Form:
        def some(role: str) -> bool:
            return stable and any(getattr(part.declaration.stable, role) for part in parts)

        return Form(
            natural=each("natural", 0, stable),
            statistics=each("statistics", 1, stable),
            log_base=each("log_base", 1, stable, total),
            log_partition=each("log_partition", 1, stable, total),
            pivot=each("pivot", 0, stable) if some("pivot") else None,
            data_pivot=each("data_pivot", 0, stable) if some("data_pivot") else None,
            coordinates=each("coordinates", 1, stable) if some("data_pivot") else None,
        )

    def finding(role: str, enough: Callable) -> Function | None:
        hooks = [getattr(part.declaration, role) for part in parts]

        def body(values: Params, t: Tree) -> Params:
            found = (
                i.found(hook, values, t[i.index]) for i, hook in zip(inners, hooks, strict=True)
            )
            return functools.reduce(dict.__or__, found)

        asked = (inner.asks(hook, 1) for inner, hook in zip(inners, hooks, strict=True))
        return _signed(body, 1, *asked) if enough(hooks) else None

    def support(values: Params) -> Set:
        found = [inner.call(inner.declaration.support, values) for inner in inners]
        return sets.Product(
            {p.name: s.sized(p.dim) if p.dim else s for p, s in zip(parts, found, strict=True)}
        )

    plain, fields = form(False), [inner.fields() for inner in inners]
    for part, each_fields in zip(parts, fields, strict=True):
        each_fields["requires"] = {
            f"{text} in {part.name}": f for text, f in each_fields["requires"].items()
        }
    rough = all(part.declaration.stable is part.declaration.plain for part in parts)
    return Declaration(
        name=f"joint({', '.join(f'{part.name}={part.declaration.name}' for part in parts)})",
        support=_signed(
            support, 0, *(inner.asks(inner.declaration.support, 0) for inner in inners)
        ),
        plain=plain,
        stable=plain if rough else form(True),
        parameters=finding("parameters", all),
        inverse=finding("inverse", any),
        guess=finding("guess", any),
        parts=parts,
        **{key: functools.reduce(dict.__or__, (f[key] for f in fields)) for key in fields[0]},
    )
