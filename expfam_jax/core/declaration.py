"""What a family declares. The functions are written for one observation.

After its leading argument, if it has one, a function names what else it needs: a parameter in any
spelling, `dim` or `pivot`. An argument with a default keeps it when that value is unknown.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from expfam_jax.sets import Set
from expfam_jax.trees import Params, Shape

Function = Callable[..., Any]
_RESERVED = frozenset({"dim", "pivot", "alone", "origin", "centre", "spread", "largest"})


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """Another way to state the parameter `of`, as a value in `set`.

    `to` gives that parameter from this spelling, and `back` does the reverse. If `wide`, it
    reaches members that the first spelling rounds together, and `from_unconstrained` uses it.
    """

    of: str
    set: Set
    to: Function
    back: Function
    wide: bool = False


@dataclass(frozen=True, kw_only=True)
class Form:
    """The same density written so that rounding hurts it less. What is left out stays plain.

    All four functions may read a `pivot`: any pytree that leaves the density unchanged and keeps
    the terms small near it. η and T need not be minimal. In particular, what A needs and cannot
    recover accurately from η far from the pivot can ride along in η, against a statistic of 0.

    Attributes:
        pivot: The pivot for a member, from its parameters. It may ask for `alone`, with default
            False, which is true when the pivot need not serve any other member.
        at_pivot: `(η, A)` for a member about its own pivot, taken `alone`, where they simplify. An
            entry of η that is then 0 may be None. A log-density takes its derivatives through the
            pivot too, so T must be finite on the support, or the pivot under `stop_gradient`.
        data_pivot: The pivot for a dataset, needed when `statistics` reads one. It may ask for the
            `centre` (mean), `spread` (mean absolute deviation) and `largest` of the data.
        coordinates: What those three describe, as a function of x. By default x itself.
        from_plain: Takes the mean of the plain T and returns `(pivot, mean of this form's T,
            loss)`, where `loss` is the factor by which it magnifies rounding. A fit then makes
            one plain pass, and rereads only the datasets that lose too much. If it asks for
            `origin`, the plain T was taken at x − origin.
        screens: The plain T is not finite anywhere off the interior of the support, so that the
            plain pass need not test the data.
    """

    natural: Function | None = None
    statistics: Function | None = None
    log_base: Function | None = None
    log_partition: Function | None = None
    pivot: Function | None = None
    at_pivot: Function | None = None
    data_pivot: Function | None = None
    coordinates: Function | None = None
    from_plain: Function | None = None
    screens: bool = False


@dataclass(frozen=True, kw_only=True)
class Affine:
    """How to read x, log x or log h(x) from t = T(x), for those that are affine in it.

    Their moments then follow from A. Without this, they are looked for or integrated.
    """

    x: Function | None = None
    log_x: Function | None = None
    log_base: Function | None = None


@functools.lru_cache(maxsize=4096)
def arguments(function: Function, leading: int) -> dict[str, bool]:
    """The names that a function asks for after its leading ones, and whether each is required.

    `**keywords` asks for everything, and is listed as "**".
    """
    names = {}
    for p in list(inspect.signature(function).parameters.values())[leading:]:
        if p.kind == p.VAR_KEYWORD:
            names["**"] = False
        elif p.kind != p.VAR_POSITIONAL:
            names[p.name] = p.default is p.empty
    return names


class Part(NamedTuple):
    """An independent part of a joint family, whose parameters there are `name`_parameter."""

    name: str
    declaration: "Declaration"
    dim: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Declaration:
    """Everything about a family that is not a number. `Family` documents the fields."""

    name: str
    params: Mapping[str, Set | Function]
    support: Set | Function
    plain: Form
    stable: Form
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    parameters: Function | None = None
    inverse: Function | None = None
    guess: Function | None = None
    affine: Affine | None = None
    marginal: tuple[Any, Function] | None = None
    moments: Function | None = None
    sampler: Function | None = None
    log_tails: Function | None = None
    quantile: Function | None = None
    requires: Mapping[str, Function] = field(default_factory=dict)
    parts: tuple[Part, ...] = ()
    cut: bool = False  # whether the parameters `lower` and `upper` truncate X

    def __post_init__(self) -> None:
        for name, set_ in self.sets.items():
            if not isinstance(set_, Set):
                raise TypeError(f"{self.name}: {name!r} needs a set from ef.sets, not {set_!r}")
            if name in _RESERVED:
                raise ValueError(f"{self.name}: the name {name!r} is reserved; choose another")
        for form, extra in ((self.plain, []), (self.stable, ["pivot"] * bool(self.stable.pivot))):
            for role in ("natural", "statistics", "log_base", "log_partition"):
                if role != "log_partition" or form.log_partition is not None:
                    self._check_names(role, getattr(form, role), int(role != "natural"), extra)
        for role, leading in (("moments", 0), ("sampler", 1), ("log_tails", 1), ("quantile", 2)):
            if getattr(self, role) is not None:
                self._check_names(role, getattr(self, role), leading, [])
        for condition in self.requires.values():
            self._check_names("requires", condition, 0, [])
        if not isinstance(self.support, Set):
            self._check_names("support", self.support, 0, [])
        if "pivot" in arguments(self.stable.statistics, 1) and not self.stable.data_pivot:
            raise TypeError(f"{self.name}: statistics that read a pivot need a data_pivot")

    def _check_names(self, role: str, function: Any, leading: int, extra: list[str]) -> None:
        if not callable(function):
            raise TypeError(f"{self.name}: {role} must be a function, not {function!r}")
        known = [*self.sets, "dim", *extra]
        for name, required in arguments(function, leading).items():
            if required and name not in known:
                raise TypeError(f"{self.name}: {role} asks for {name!r}, which is none of {known}")

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    @functools.cached_property
    def sets(self) -> dict[str, Set]:
        """The set of every spelling of every parameter, for its kind and its number of axes."""
        return self.sized(None)

    def sized(self, dim: int | None) -> dict[str, Set]:
        """The set of every spelling of every parameter, where vectors have length `dim`."""
        declared = {**self.params, **{name: s.set for name, s in self.spellings.items()}}
        return {name: s(dim or 1) if callable(s) else s for name, s in declared.items()}

    def first(self, name: str) -> str:
        """The first spelling of a parameter."""
        return self.spellings[name].of if name in self.spellings else name

    def asked(self, function: Any, leading: int) -> set[str]:
        """The parameters that a function reads, if it is one, by their first spellings."""
        names = arguments(function, leading) if callable(function) else {}
        return (
            {*self.params}
            if "**" in names and not leading
            else {*map(self.first, names)} & self.params.keys()
        )

    def ordered(self, names: Any) -> list[str]:
        """The names, in the order in which their parameters were declared."""
        return sorted(names, key=lambda name: list(self.params).index(self.first(name)))

    def ndims(self, values: Params) -> dict[str, int]:
        """How many axes make one value of each parameter."""
        return {name: self.sets[name].ndim for name in values}

    def batch_shapes(self, values: Params) -> dict[str, Shape]:
        return {
            name: np.shape(values[name])[: -n or None] for name, n in self.ndims(values).items()
        }

    def dim(self, values: Params, dim: int | None) -> int | None:
        """The length of the family's vectors, on which the values and `dim` must agree."""
        for name, value in values.items():
            set_, shape = self.sets[name], np.shape(value)
            dim = dim or set_.dim(shape)
            if set_.ndim and (shape[-set_.ndim :] != set_.shape(dim or 0) or not shape[-1]):
                needed = str(set_.shape(dim or -1)).replace("-1", "d")
                raise ValueError(f"{self.name}: {name} has shape {shape}, but must end in {needed}")
        return dim

    @functools.cached_property
    def structural(self) -> frozenset[str]:
        """The parameters that enter other than through η. Each value makes another family."""
        readers = self.plain.statistics, self.plain.log_base, self.plain.log_partition
        return frozenset(self.asked(self.support, 0).union(*(self.asked(f, 1) for f in readers)))

    @functools.cached_property
    def needs_dim(self) -> bool:
        """Whether anything has a size that the declaration leaves open."""
        return any(set_.needs_dim for set_ in (self.outline, *self.sets.values()))

    @functools.cached_property
    def numerical(self) -> bool:
        """Whether A has to be summed or integrated."""
        return not self.plain.log_partition or any(p.declaration.numerical for p in self.parts)

    @functools.cached_property
    def outline(self) -> Set:
        """The support at arbitrary parameters, for its kind and its number of axes."""
        if isinstance(self.support, Set):
            return self.support
        return self.support(**dict.fromkeys(arguments(self.support, 0), 1))


def complete(form: Form | None, plain: Form) -> Form:
    """The form, with the plain functions in place of those that it leaves out."""
    if form is None:
        return plain
    if form.natural or form.log_partition or form.pivot:
        plain = dataclasses.replace(plain, at_pivot=None)
    return dataclasses.replace(plain, **{k: v for k, v in vars(form).items() if v is not None})
