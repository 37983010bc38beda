"""A batch of members of one family."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import as_array, float_type, is_traced
from expfam_jax.core import derive, quadrature
from expfam_jax.core.member import Member
from expfam_jax.trees import Params, Shape, Tree

if TYPE_CHECKING:
    from expfam_jax.core.family import Family


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """Members of a family, with parameters that broadcast. Make one by calling the family.

    Every method follows from the family's declaration, and works under jit, vmap and grad.
    Invalid parameters raise an error outside those, and give NaN inside.

    >>> import expfam_jax as ef
    >>> d = ef.gamma(shape=[1.0, 2.0], rate=4.0)
    >>> print(d.batch_shape, d.mean())
    (2,) [0.25 0.5 ]
    """

    family: Family
    params: Params

    @property
    def batch_shape(self) -> Shape:
        return trees.broadcast_shapes(self.family.declaration.batch_shapes(self._values()))

    @property
    def event_shape(self) -> Shape:
        return self._blank().event_shape()

    def log_prob(self, x: Any) -> Array:
        """log p(x): −inf outside the support, its limit on the edge, and NaN for a missing x."""
        return _at_points(derive.log_prob, self, as_array(x, "x"))

    def score(self, x: Any) -> Params:
        """The gradient of `log_prob(x)`, by name, in each natural parameter that is not given."""
        return _at_points(derive.score, self, as_array(x, "x"), names=self._natural_names())

    def natural_params(self) -> Tree:
        """η, as declared."""
        return _of_members(Member.natural, self)

    def log_partition(self) -> Array:
        """A(η)."""
        return _of_members(derive.log_partition, self)

    def mean_params(self) -> Tree:
        """∇A(η) = E[T(X)]."""
        return _of_members(derive.mean_params, self)

    def mean(self) -> Array:
        """E[X]."""
        return _of_members(derive.mean, self)

    def variance(self) -> Array:
        """The variance of X, or of each of its entries."""
        return _of_members(derive.variance, self)

    def entropy(self) -> Array:
        """−E[log p(X)], in nats."""
        return _of_members(derive.entropy, self)

    def fisher(self, coords: Literal["params", "natural"] = "params") -> Array:
        """The Fisher information of one observation, E[score scoreᵀ].

        Its rows are the entries of `score`, in declared order. With `coords="natural"` it is ∇²A,
        and its rows are the entries of η.
        """
        if coords not in ("params", "natural"):
            raise ValueError(f"coords must be 'params' or 'natural', not {coords!r}")
        return _of_members(derive.fisher, self, names=self._natural_names(), coords=coords)

    def kl(self, other: Distribution) -> Array:
        """KL(self ‖ other), for another member of the same family."""
        if not isinstance(other, Distribution):
            raise TypeError(f"kl needs another distribution, not {type(other).__name__}")
        if other.family.declaration is not self.family.declaration:
            raise TypeError(f"kl needs one family, not {self.family.name} and {other.family.name}")
        value, same = _kl(self, other)
        for name, flag in same.items():
            if not is_traced(flag) and not flag:
                raise ValueError(f"kl needs the same {name}: each value makes another family")
        return value

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={self.params[name]}" for name in self._ordered())
        return f"{self.family!r}({values})"

    def _ordered(self) -> list[str]:
        return self.family.declaration.ordered(self.params)

    def _natural_names(self) -> tuple[str, ...]:
        first, structural = self.family.declaration.first, self.family.declaration.structural
        return tuple(name for name in self._ordered() if first(name) not in structural)

    def _values(self) -> Params:
        return self.family.fixed | self.params

    def _blank(self, *others: Any) -> Member:
        dtype = float_type(*self._values().values(), *others)
        return Member.blank(self.family.declaration, dtype, self.family.size(self.params))


def _checked(function: Callable[..., Tree], blank: Member, values: Params, *rest: Any) -> Tree:
    """A function of one member, or NaN that reaches no other gradient if the member is invalid."""
    valid = blank.at(values).valid()
    values, rest = trees.guard(valid, (values, rest))
    return trees.where(valid, function(blank.at(values), *rest), np.nan)


@partial(jax.jit, static_argnums=0, static_argnames=("names", "coords"))
def _of_members(function: Callable, d: Distribution, **options: Any) -> Tree:
    blank, batch = d._blank(), d.batch_shape
    values = trees.cast(d._values(), blank.dtype)
    ndims = blank.declaration.ndims(values)
    one = partial(_checked, partial(function, **options), blank)
    if not derive.integrates(blank, function):
        return trees.broadcast_map(one, (values,), (ndims,))
    flat = {name: trees.flatten_batch(value, ndims[name], batch) for name, value in values.items()}
    result = trees.blockwise(jax.vmap(one), flat, math.prod(d.event_shape) * quadrature.NODES)
    return result.reshape(batch + result.shape[1:])


@partial(jax.jit, static_argnums=0, static_argnames="names")
def _at_points(function: Callable, d: Distribution, x: Array, **options: Any) -> Tree:
    blank, event = d._blank(x), d.event_shape
    cut = x.ndim - len(event)
    if x.shape[max(cut, 0) :] != event:
        raise ValueError(f"x has shape {x.shape}, but must end in the event shape {event}")
    trees.broadcast_shapes({"x": x.shape[:cut], "the distribution": d.batch_shape})
    values, x = trees.cast((d._values(), x), blank.dtype)
    one = partial(_checked, partial(function, **options), blank)
    return trees.broadcast_map(one, (values, x), (blank.declaration.ndims(values), len(event)))


@jax.jit
def _kl(p: Distribution, q: Distribution) -> tuple[Array, dict[str, Array]]:
    """The divergence, and whether the two agree in each parameter that is not a natural one."""
    trees.broadcast_shapes({"self": p.batch_shape, "other": q.batch_shape})
    blank = p._blank(*q._values().values())
    if q._blank().dim != blank.dim:
        raise ValueError(f"kl needs one dimension, not {blank.dim} and {q._blank().dim}")

    def one(a: Params, b: Params) -> tuple[Array, dict[str, Array]]:
        same = {n: jnp.all(blank.at(a)[n] == blank.at(b)[n]) for n in blank.declaration.structural}
        valid = trees.every([blank.at(a).valid(), blank.at(b).valid(), *same.values()])
        value = derive.kl(*map(blank.at, trees.guard(valid, (a, b))))
        return jnp.where(valid, value, jnp.nan), same

    both = trees.cast((p._values(), q._values()), blank.dtype)
    value, same = trees.broadcast_map(one, both, tuple(map(blank.declaration.ndims, both)))
    return value, jax.tree.map(jnp.all, same)
