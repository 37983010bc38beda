"""A declared family, with whichever of its parameters have been fixed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import statistics, trees
from expfam_jax.arrays import as_array, float_type, is_traced
from expfam_jax.core import maximum
from expfam_jax.core.declaration import Affine, Declaration, Form, Function, Spelling, complete
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.member import Member
from expfam_jax.sets import Set
from expfam_jax.trees import Params, Shape, Tree


@jax.tree_util.register_pytree_node_class
class Family:
    """The densities p(x | θ) = h(x) exp(η(θ)·T(x) − A(η)). Call it to get a `Distribution`.

    Write each function for one observation. Any of them may also name parameters as arguments.

    Args:
        name: For messages and tables.
        params: The set of each parameter, from `ef.sets`.
        support: The set of x, or a function from parameters to it.
        natural: η, from parameters by name. It may be a pytree.
        statistics: T(x), with the structure of η.
        log_base: log h(x).
        log_partition: A(η).

    The rest are optional hooks. They add speed or accuracy, and `ef.check` tests them.

    Args:
        spellings: Other ways to state parameters, by name.
        parameters: A dict of parameters from η.
        stable: A `Form` that rounds less. The hooks below take its statistics.
        inverse: A dict of maximum-likelihood parameters from the mean of T: some or all, exactly.
        guess: Likewise but roughly, and infinite or on an edge where there is no maximum.
        affine: How x, log x or log h is read from T.
        marginal: For a vector, `(family, function)`: the parameters of each entry's distribution.

    >>> import expfam_jax as ef
    >>> maxwell = ef.Family(
    ...     name="maxwell",
    ...     params={"scale": ef.sets.positive},
    ...     support=ef.sets.positive,
    ...     natural=lambda scale: -0.5 / scale**2,
    ...     statistics=lambda x: x**2,
    ...     log_base=lambda x: 2 * jnp.log(x) + 0.5 * jnp.log(2 / jnp.pi),
    ...     log_partition=lambda eta: -1.5 * jnp.log(-2 * eta),
    ... )
    >>> print(f"{maxwell(scale=2.0).mean():.4f}")
    3.1915
    """

    declaration: Declaration
    fixed: Params
    """The values given so far, by name."""
    dim: int | None
    """The length of every vector, if it has been given."""

    def __init__(
        self,
        *,
        name: str,
        params: Mapping[str, Set],
        support: Set | Function,
        natural: Function,
        statistics: Function,
        log_partition: Function,
        log_base: Function = lambda x: 0.0,
        spellings: Mapping[str, Spelling] | None = None,
        parameters: Function | None = None,
        stable: Form | None = None,
        inverse: Function | None = None,
        guess: Function | None = None,
        affine: Affine | None = None,
        marginal: tuple[Family, Function] | None = None,
    ) -> None:
        plain = Form(
            natural=natural, statistics=statistics, log_base=log_base, log_partition=log_partition
        )
        self.fixed, self.dim = {}, None
        self.declaration = Declaration(
            name=name,
            params=dict(params),
            support=support,
            plain=plain,
            stable=complete(stable, plain),
            spellings=dict(spellings or {}),
            parameters=parameters,
            inverse=inverse,
            guess=guess,
            affine=affine,
            marginal=marginal,
        )

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def params(self) -> dict[str, Set]:
        """The set of each parameter that is not given, in its first spelling."""
        given = set(map(self.declaration.first, self.fixed))
        return {name: s for name, s in self.declaration.params.items() if name not in given}

    def __call__(self, *positional: Any, **params: Any) -> Distribution:
        """The members with these parameters, which broadcast."""
        if positional:
            raise TypeError(f"pass the parameters of {self.name} by name: {self._choices()}")
        params = self._admit(params)
        if missing := self.params.keys() - map(self.declaration.first, params):
            raise TypeError(f"{self.name} needs {self._choices(missing)}")
        family, params, valid = _build(self, params)
        self._refuse(valid)
        return Distribution(family if self.fixed else self, params)

    def given(self, *, dim: int | None = None, **values: Any) -> Family:
        """The family with some parameters fixed. Values may be arrays that broadcast with the data.

        `dim` fixes the length of its vectors, such as the number of categories.

        >>> import expfam_jax as ef
        >>> print(f"{ef.fit(ef.binomial.given(trials=10), [3, 5]).params['prob']:.2f}")
        0.40
        """
        values = self._admit(values)
        if dim is not None and (
            operator.index(dim) < 1 or self.dim or not self.declaration.needs_dim
        ):
            raise ValueError("dim must be positive, given once, and for a family with vectors")
        family = self._with(self.fixed | values, dim or self.dim)
        family._dim({})
        self._refuse(_valid(family, values, gaps=True))
        return family

    def from_natural(self, eta: Tree) -> Distribution:
        """The members with natural parameters η, which has the structure that was declared."""
        return self._inverted(maximum.from_natural, eta, "eta")

    def from_mean(self, mu: Tree) -> Distribution:
        """The members with E[T] = μ. Where parameters are given, those nearest to it in KL."""
        return self._inverted(maximum.from_mean, mu, "mu")

    def statistics(self, x: Any) -> Tree:
        """T(x), as declared, for any number of observations."""
        return self._at_points(lambda member, x: statistics.dense(member.statistics(x)), x)

    def log_base(self, x: Any) -> Array:
        """log h(x), as declared, for any number of observations."""
        return self._at_points(Member.log_base, x)

    def __repr__(self) -> str:
        given = self.fixed | ({"dim": self.dim} if self.dim else {})
        listed = ", ".join(f"{name}={value}" for name, value in given.items())
        return f"{self.name}.given({listed})" if given else self.name

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Family)
            and jax.tree.structure(self) == jax.tree.structure(other)
            and all(np.array_equal(value, other.fixed[name]) for name, value in self.fixed.items())
        )

    def __hash__(self) -> int:
        return hash(self.declaration)

    def tree_flatten(self) -> tuple[tuple[Params], tuple[Declaration, int | None]]:
        return (self.fixed,), (self.declaration, self.dim)

    @classmethod
    def tree_unflatten(cls, static: tuple[Declaration, int | None], leaves: Any) -> Family:
        family = object.__new__(cls)
        (family.declaration, family.dim), (family.fixed,) = static, leaves
        return family

    def _with(self, fixed: Params, dim: int | None) -> Family:
        return self.tree_unflatten((self.declaration, dim), [fixed])

    def _choices(self, names: Any = None) -> str:
        declaration = self.declaration
        return ", ".join(
            " or ".join(n for n in declaration.sets if declaration.first(n) == name)
            for name in declaration.ordered(names or self.params)
        )

    def _admit(self, values: Params) -> Params:
        """Check the names of new values, and make arrays of them."""
        taken = {self.declaration.first(name): name for name in self.fixed}
        for name in values:
            if name not in self.declaration.sets:
                raise TypeError(
                    f"{self.name} has no parameter {name!r}; it takes {self._choices()}"
                )
            if (first := self.declaration.first(name)) in taken:
                raise TypeError(f"{self.name} got {name}, but already has {taken[first]}")
            taken[first] = name
        # A Python number stays one, so that it takes the precision of the arrays that it meets.
        return {
            name: float(value) if type(value) in (bool, int, float) else as_array(value, name)
            for name, value in values.items()
        }

    def _refuse(self, valid: dict[str, Array]) -> None:
        for name, flag in valid.items():
            if not is_traced(flag) and not flag:
                raise ValueError(f"{self.name}: {name} must be in {self.declaration.sets[name]}")

    def _ndims(self, values: Params) -> dict[str, int]:
        return {name: self.declaration.sets[name].ndim for name in values}

    def _batch_shapes(self, params: Params) -> dict[str, Shape]:
        values = self.fixed | params
        return {n: np.shape(values[n])[: -k or None] for n, k in self._ndims(values).items()}

    def _batch_shape(self, params: Params) -> Shape:
        return trees.broadcast_shapes(self._batch_shapes(params))

    def _dim(self, params: Params, dim: int | None = None) -> int | None:
        """The length of the family's vectors, on which all values must agree."""
        dim = self.dim or dim
        for name, value in (self.fixed | params).items():
            set_, shape = self.declaration.sets[name], np.shape(value)
            if set_.ndim and shape and not any(set_.shape(0)):
                dim = dim or shape[-1]
            if set_.ndim and (shape[-set_.ndim :] != set_.shape(dim or 0) or not shape[-1]):
                needed = set_.shape(dim or "d")  # type: ignore[arg-type]
                raise ValueError(f"{self.name}: {name} has shape {shape}, but must end in {needed}")
        return dim

    def _blank(self, dtype: Any, dim: int | None) -> Member:
        """A member that knows no values yet."""
        if dim is None and self.declaration.needs_dim:
            raise ValueError(f"{self.name} needs its size: use {self.name}.given(dim=...)")
        return Member(self.declaration, self.declaration.plain, dtype, dim, {})

    def _problem(self, dtype: Any, dim: int | None) -> maximum.Problem:
        """The problem of finding the parameters that are not given."""
        declaration = self.declaration
        for name in declaration.ordered(declaration.structural & self.params.keys()):
            raise ValueError(
                f"{self.name} needs {name} to be known: use {self.name}.given({name}=...)"
            )
        if not self.params:
            raise ValueError(f"every parameter of {self.name} is given, so none is left to find")
        blank = Member(declaration, declaration.stable, dtype, self._blank(dtype, dim).dim, {})
        whole = declaration.structural.issuperset(map(declaration.first, self.fixed))
        blank.shapes()
        return maximum.Problem(blank, tuple(self.params), whole)

    def _at_points(self, function: Callable[[Member, Array], Tree], x: Any) -> Tree:
        x, ndim = as_array(x, "x"), self.declaration.outline.ndim
        dtype = float_type(x, *self.fixed.values())
        blank = self._problem(dtype, self._dim({}, x.shape[-1] if ndim else None)).blank.plain()
        return trees.broadcast_map(
            lambda given, x: function(blank.at(given), x),
            trees.cast((self.fixed, x), dtype),
            (self._ndims(self.fixed), ndim),
        )

    def _inverted(self, function: Callable[..., Params], target: Tree, name: str) -> Distribution:
        params, found = _invert(function, name, self, self._like_statistics(target, name))
        if not is_traced(found) and not found:
            raise ValueError(f"no member of {self!r} has this {name}")
        return self(**params)

    def _like_statistics(self, target: Tree, name: str) -> Tree:
        """Make arrays of what stands where T has its leaves."""
        structure = jax.tree.structure(self._blank(float_type(), self._dim({}) or 3).shapes())
        try:
            parts = structure.flatten_up_to(target)
        except ValueError:
            raise ValueError(f"{name} must have the structure of T, {structure}") from None
        return structure.unflatten(as_array(part, name) for part in parts)


@partial(jax.jit, static_argnames="gaps")
def _valid(family: Family, values: Params, gaps: bool = False) -> dict[str, Array]:
    """Whether all of each parameter is in its set. An array may have `gaps`: missing entries."""

    def valid(set_: Set, value: Array) -> Array:
        def one(entry: Array) -> Array:
            return set_.contains(entry) | (
                jnp.isnan(entry).any() & (gaps and value.ndim > set_.ndim)
            )

        return trees.broadcast_map(one, (value.astype(float_type(value)),), (set_.ndim,)).all()

    return {name: valid(family.declaration.sets[name], value) for name, value in values.items()}


@jax.jit
def _build(family: Family, params: Params) -> tuple[Family, Params, dict[str, Array]]:
    """Give all values one batch rank, so that they still line up after vmap stacks them."""
    values = family.fixed | params
    dtype, dim = float_type(*values.values()), family._dim(params)
    family._blank(dtype, dim).shapes()
    rank = len(family._batch_shape(params))
    for name, ndim in family._ndims(values).items():
        value = values[name] if values[name].dtype.kind == "f" else values[name].astype(dtype)
        values[name] = value[(None,) * (rank + ndim - value.ndim)]
    fixed = {name: values.pop(name) for name in family.fixed}
    return family._with(fixed, family.dim), values, _valid(family, values)


@partial(jax.jit, static_argnums=(0, 1))
def _invert(function: Callable, name: str, family: Family, target: Tree) -> tuple[Params, Array]:
    leaves = jax.tree.leaves(target)
    lengths = {n + more for leaf in leaves for n in leaf.shape[-1:] for more in (0, 1)}
    known = family._dim({})
    for dim in [known] if known or not family.declaration.needs_dim else sorted(lengths - {0}):
        shapes = [a.shape for a in jax.tree.leaves(family._blank(float_type(), dim).shapes())]
        if all(a.shape[a.ndim - len(s) :] == s for a, s in zip(leaves, shapes, strict=True)):
            break
    else:
        raise ValueError(f"{name} has shapes {[a.shape for a in leaves]}, which T never has")
    problem = family._problem(float_type(*leaves, *family.fixed.values()), dim)
    ndims = jax.tree.structure(target).unflatten(map(len, shapes))
    params = trees.broadcast_map(
        partial(function, problem),
        trees.cast((target, family.fixed), problem.blank.dtype),
        (ndims, family._ndims(family.fixed)),
    )
    return params, trees.every(_valid(family, params).values())
