"""A declared family, with whichever of its parameters have been fixed."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import statistics, trees
from expfam_jax.arrays import as_array, as_table, float_type, is_traced
from expfam_jax.core import inverse, unconstrained, validity
from expfam_jax.core.batching import within_reach
from expfam_jax.core.combinators.transformed import Bijection, transformed
from expfam_jax.core.combinators.truncated import truncated
from expfam_jax.core.declaration import Affine, Declaration, Form, Function, Spelling, complete
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.member import Member
from expfam_jax.core.observations import observations
from expfam_jax.sets import Set
from expfam_jax.trees import Params, Tree


@jax.tree_util.register_pytree_node_class
class Family:
    """The densities p(x | θ) = h(x) exp(η(θ)·T(x) − A(η)). Call it to get a `Distribution`.

    Write each function for one observation. Any of them may also name parameters as arguments.

    Args:
        name: For messages and tables.
        params: The set of each parameter, from `ef.sets`, or a function from `dim` to it.
        support: The set of x, or a function from parameters to it.
        natural: η, from parameters by name. It may be a pytree.
        statistics: T(x), with the structure of η.
        log_base: log h(x).
        log_partition: A(η). If left out, it is found numerically, on a scalar or finite support.
        requires: Conditions that join several parameters, as functions of them, by description.

    The rest are optional hooks. They add speed or accuracy, and `ef.check` tests them.

    Args:
        spellings: Other ways to state parameters, by name.
        parameters: A dict of parameters from η.
        stable: A `Form` that rounds less. The hooks below take its statistics.
        inverse: A dict of maximum-likelihood parameters from the mean of T: some or all, exactly.
            It may ask for a natural parameter, with default None, to stay exact when that is given.
        guess: Likewise but roughly, and infinite or on an edge where there is no maximum.
        affine: How x, log x or log h is read from T.
        marginal: For a vector, `(family, function)`: the parameters of each entry's distribution.
        moments: The mean and variance of a vector X, where neither of the last two can give them.
        sampler: One draw, from a key. If X is continuous, its derivatives must be a draw's.
        log_tails: (log cdf, log sf) at an x inside a scalar support.
        quantile: The quantile, from the probabilities below and above it.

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
    tables: tuple = ()
    """The given values that came as columns, whose labels must match the data's."""

    def __init__(
        self,
        *,
        name: str,
        params: Mapping[str, Set | Function],
        support: Set | Function,
        natural: Function,
        statistics: Function,
        log_partition: Function | None = None,
        log_base: Function = lambda x: 0.0,
        requires: Mapping[str, Function] | None = None,
        spellings: Mapping[str, Spelling] | None = None,
        parameters: Function | None = None,
        stable: Form | None = None,
        inverse: Function | None = None,
        guess: Function | None = None,
        affine: Affine | None = None,
        marginal: tuple[Family, Function] | None = None,
        moments: Function | None = None,
        sampler: Function | None = None,
        log_tails: Function | None = None,
        quantile: Function | None = None,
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
            moments=moments,
            sampler=sampler,
            log_tails=log_tails,
            quantile=quantile,
            requires=dict(requires or {}),
        )

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def params(self) -> dict[str, Set]:
        """The set of each parameter that is not given, in its first spelling."""
        given = set(map(self.declaration.first, self.fixed))
        sets = self.declaration.sized(self.size())
        return {name: sets[name] for name in self.declaration.params if name not in given}

    @property
    def unconstrained_size(self) -> int:
        """How many numbers `from_unconstrained` takes for one member."""
        return unconstrained.size(self.declaration, self.params, self.size())

    def __call__(self, *positional: Any, **params: Any) -> Distribution:
        """The members with these parameters, which broadcast."""
        if positional:
            raise TypeError(f"pass the parameters of {self.name} by name: {self._choices()}")
        params = self._admit(params)
        if missing := self.params.keys() - map(self.declaration.first, params):
            raise TypeError(f"{self.name} needs {self._choices(missing)}")
        family, params, valid = _build(self, params)
        validity.refuse(self, valid, params)
        return Distribution(family if self.fixed else self, params)

    def given(self, *, dim: int | None = None, **values: Any) -> Family:
        """The family with some parameters fixed. Values may be arrays that broadcast with the data.

        `dim` fixes the length of its vectors, such as the number of categories.

        >>> import expfam_jax as ef
        >>> print(f"{ef.fit(ef.binomial.given(trials=10), [3, 5]).params['prob']:.2f}")
        0.40
        """
        tables = tuple(table for table in map(as_table, values.values()) if table is not None)
        values = self._admit(values)
        if dim is not None and (self.dim or not self.declaration.needs_dim):
            raise TypeError(f"{self!r} has no size left to give")
        if dim is not None and (dim := operator.index(dim)) < 1:
            raise ValueError(f"dim must be positive, not {dim}")
        family = self.replace(self.fixed | values, dim or self.dim)
        family.tables = self.tables + tables
        validity.refuse(family, validity.flags(family, values, gaps=True), values)
        return family

    def truncated(self, low: Any = None, high: Any = None) -> Family:
        """The family of X given that low ≤ X ≤ high. Either may be an array, or be left out.

        The bounds become the given parameters `lower` and `upper`.

        >>> import expfam_jax as ef
        >>> print(f"{ef.poisson.truncated(1)(rate=2.0).mean():.4f}")
        2.3130
        """
        fixed, declaration = dict(self.fixed), self.declaration
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if declaration.cut:
            low = jnp.maximum(as_array(low, "low"), fixed.pop("lower"))
            high = jnp.minimum(as_array(high, "high"), fixed.pop("upper"))
        else:
            declaration = truncated(declaration)
        family = self.tree_unflatten((declaration, self.dim), [fixed])
        family.tables = self.tables
        return family.given(lower=low, upper=high)

    def transformed(
        self,
        forward: Function,
        inverse: Function,
        *,
        name: str | None = None,
        support: Set | Function | None = None,
        log_jacobian: Function | None = None,
        rename: Mapping[str, str] | None = None,
        **hooks: Any,
    ) -> Family:
        """The family of Y = forward(X), for a bijection with no parameters.

        Args:
            forward: From x to y.
            inverse: From y to x.
            name: For messages and tables.
            support: The set of y. That of a scalar is found if it is left out.
            log_jacobian: log |det ∂x/∂y| as a function of y. By default from autodiff.
            rename: New names for parameters, by their old ones.
            **hooks: Hooks to set. The fields of a `stable` form replace those derived.

        >>> import expfam_jax as ef
        >>> gumbel = ef.exponential.transformed(lambda x: -jnp.log(x), lambda y: jnp.exp(-y))
        >>> print(f"{gumbel(rate=1.0).mean():.4f}")
        0.5772
        """
        rename = dict(rename or {})
        bijection = Bijection(forward, inverse, log_jacobian)
        declaration = transformed(self.declaration, bijection, name, support, rename, hooks)
        fixed = {rename.get(k, k): value for k, value in self.fixed.items()}
        return self.tree_unflatten((declaration, self.dim), [fixed])

    def from_unconstrained(self, u: Any) -> Distribution:
        """The members with coordinates u, of shape `(*batch, unconstrained_size)`.

        Every u gives valid parameters with finite derivatives, so u may be a network's output.

        >>> import expfam_jax as ef
        >>> print(ef.normal.from_unconstrained([2.0, 0.0]))
        normal(loc=2.0, scale=1.0)
        """
        return self(**_constrained(self, as_array(u, "u")))

    def from_natural(self, eta: Tree) -> Distribution:
        """The members with natural parameters η, which has the structure that was declared."""
        return self._inverted(inverse.from_natural, eta, "eta")

    def from_mean(self, mu: Tree) -> Distribution:
        """The members with E[T] = μ. Where parameters are given, those nearest to it in KL."""
        return self._inverted(inverse.from_mean, mu, "mu")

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
            and self.tree_flatten()[1] == other.tree_flatten()[1]
            and self.fixed.keys() == other.fixed.keys()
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

    def replace(self, fixed: Params, dim: int | None) -> Family:
        """The same declaration with these given values, unchecked."""
        return self.tree_unflatten((self.declaration, dim), [fixed])

    def size(self, params: Params | None = None) -> int | None:
        """The length of the family's vectors, if what is given or these parameters tell it."""
        return self.declaration.dim(self.fixed | (params or {}), self.dim)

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
            name: float(value)
            if type(value) in (bool, int, float)
            else as_array(value, name, own=True)
            for name, value in values.items()
        }

    def _at_points(self, function: Callable[[Member, Array], Tree], x: Any) -> Tree:
        declaration, outline = self.declaration, self.declaration.outline
        x = observations(outline, x)
        dtype = float_type(x, *self.fixed.values())
        blank = Member.blank(declaration, dtype, self.size() or outline.dim(x.shape))
        return trees.broadcast_map(
            lambda given, x: function(blank.at(given), x),
            trees.cast((self.fixed, x), dtype),
            (declaration.ndims(self.fixed), outline.ndim),
        )

    def _inverted(self, function: Callable[..., Params], target: Tree, name: str) -> Distribution:
        structure = _structure(self.declaration, self.size() or 3)
        try:
            parts = structure.flatten_up_to(target)
        except ValueError:
            raise ValueError(f"{name} must have the structure of T, {structure}") from None
        target = structure.unflatten(as_array(part, name) for part in parts)
        family, params, valid = _invert(function, self, target)
        if not is_traced(valid) and not all(valid.values()):
            raise ValueError(f"no member of {self!r} has this {name}")
        return Distribution(family, params)


@functools.cache
def _structure(declaration: Declaration, dim: int) -> Any:
    return jax.tree.structure(Member.blank(declaration, float_type(), dim).shapes())


@jax.jit
def _constrained(family: Family, u: Array) -> Params:
    return unconstrained.to_params(family.declaration, family.params, family.size(), u)


@jax.jit
def _build(family: Family, params: Params) -> tuple[Family, Params, dict[str, Array]]:
    """Give all values one batch rank, so that they still line up after vmap stacks them."""
    declaration, values = family.declaration, family.fixed | params
    dtype = float_type(*values.values())
    Member.blank(declaration, dtype, family.size(params)).shapes()
    rank = len(trees.broadcast_shapes(declaration.batch_shapes(values)))
    for name, ndim in declaration.ndims(values).items():
        value = values[name] if values[name].dtype.kind == "f" else values[name].astype(dtype)
        values[name] = value[(None,) * (rank + ndim - value.ndim)]
    fixed = {name: values.pop(name) for name in family.fixed}
    family, valid = family.replace(fixed, family.dim), validity.flags(family, values)
    if declaration.numerical:
        valid[validity.REACH] = within_reach(Distribution(family, values))
    return family, values, valid


@partial(jax.jit, static_argnums=0)
def _invert(function: Callable, family: Family, target: Tree) -> tuple[Family, Params, dict]:
    params = inverse.over_batch(function, family.declaration, family.size(), family.fixed, target)
    return _build(family, params)
