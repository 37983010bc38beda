"""Calling one declaration's functions from inside another."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from expfam_jax.core.declaration import Declaration, Function, arguments
from expfam_jax.trees import Params, Tree

_PER_PART = "pivot", "centre", "spread", "largest"


def signed(body: Callable[..., Any], leading: int, *asked: dict[str, bool]) -> Function:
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
class Inner:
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
        return signed(functools.partial(self.call, function), leading, self.asks(function, leading))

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
