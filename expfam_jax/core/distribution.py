"""A batch of members of one family."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import jax
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import as_array, float_type
from expfam_jax.core import batching, density, derive, tails, unconstrained
from expfam_jax.core.member import Member
from expfam_jax.core.observations import observations
from expfam_jax.random.bits import as_shape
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
        return trees.broadcast_shapes(self.family.declaration.batch_shapes(self.values()))

    @property
    def event_shape(self) -> Shape:
        return self.blank().event_shape()

    def log_prob(self, x: Any) -> Array:
        """log p(x): −inf outside the support, its limit on the edge, and NaN for a missing x."""
        return batching.at_points(density.log_prob, self, self._observed(x))

    def score(self, x: Any) -> Params:
        """The gradient of `log_prob(x)`, by name, in each natural parameter that is not given."""
        return batching.at_points(
            density.score, self, self._observed(x), names=self._natural_names()
        )

    def sample(self, key: Array, shape: Shape | int = ()) -> Tree:
        """Independent draws, of shape `shape + batch_shape + event_shape`. Counts are floats.

        Draws of a continuous X are reparameterised: they carry derivatives in the parameters.

        >>> import expfam_jax as ef
        >>> ef.gamma(shape=[1.0, 2.0], rate=4.0).sample(jax.random.key(0), 5).shape
        (5, 2)
        """
        return self._split(batching.draws(self, key, as_shape(shape)))

    def cdf(self, x: Any) -> Array:
        """P(X ≤ x), for a scalar X."""
        return self._of_scalar(tails.cdf, x, "x")

    def log_cdf(self, x: Any) -> Array:
        """log P(X ≤ x), accurate where that probability underflows, and where it rounds to 1."""
        return self._of_scalar(tails.log_cdf, x, "x")

    def log_sf(self, x: Any) -> Array:
        """log P(X > x), as accurate as `log_cdf`."""
        return self._of_scalar(tails.log_sf, x, "x")

    def quantile(self, p: Any) -> Array:
        """The least x with P(X ≤ x) ≥ p. It is NaN unless p is from 0 to 1.

        >>> import expfam_jax as ef
        >>> print(ef.poisson(rate=3.0).quantile([0.0, 0.5, 1.0]))
        [ 0.  3. inf]
        """
        return self._of_scalar(tails.quantile, p, "p")

    def natural_params(self) -> Tree:
        """η, as declared."""
        return batching.of_members(Member.natural, self)

    def log_partition(self) -> Array:
        """A(η)."""
        return batching.of_members(derive.log_partition, self)

    def mean_params(self) -> Tree:
        """∇A(η) = E[T(X)]."""
        return batching.of_members(derive.mean_params, self)

    def mean(self) -> Tree:
        """E[X]."""
        return self._split(batching.of_members(derive.mean, self))

    def variance(self) -> Tree:
        """The variance of X, or of each of its entries."""
        return self._split(batching.of_members(derive.variance, self))

    def entropy(self) -> Array:
        """−E[log p(X)], in nats."""
        return batching.of_members(derive.entropy, self)

    def fisher(self, coords: Literal["params", "natural"] = "params") -> Array:
        """The Fisher information of one observation, E[score scoreᵀ].

        Its rows are the entries of `score`, in declared order. With `coords="natural"` it is ∇²A,
        and its rows are the entries of η.
        """
        if coords not in ("params", "natural"):
            raise ValueError(f"coords must be 'params' or 'natural', not {coords!r}")
        return batching.of_members(derive.fisher, self, names=self._natural_names(), coords=coords)

    def kl(self, other: Distribution) -> Array:
        """KL(self ‖ other), for another member of the same family."""
        return self._against(density.kl, other, "kl")

    def cross_entropy(self, other: Distribution) -> Array:
        """−E[log other(X)] for X from this distribution: its entropy plus `kl(other)`."""
        return self._against(density.kl, other, "cross_entropy") + self.entropy()

    def to_unconstrained(self) -> Array:
        """The u from which `family.from_unconstrained` makes these members."""
        return batching.of_members(unconstrained.of_member, self, names=tuple(self.family.params))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={self.params[name]}" for name in self._ordered())
        return f"{self.family!r}({values})"

    def _observed(self, x: Any) -> Array:
        return observations(self.family.declaration.outline, x)

    def _split(self, x: Array) -> Tree:
        return self.family.declaration.outline.split(x)

    def _of_scalar(self, function: Callable, x: Any, name: str) -> Array:
        if self.family.declaration.outline.ndim:
            raise TypeError(f"{function.__name__} needs a scalar family, not {self.family.name}")
        return batching.at_points(function, self, as_array(x, name))

    def _against(self, function: Callable, other: Distribution, name: str) -> Array:
        batching.refuse_strangers(self, other, name)
        value, same = batching.of_pairs(function, self, other)
        batching.refuse_differences(same, name)
        return value

    def _ordered(self) -> list[str]:
        return self.family.declaration.ordered(self.params)

    def _natural_names(self) -> tuple[str, ...]:
        first, structural = self.family.declaration.first, self.family.declaration.structural
        return tuple(name for name in self._ordered() if first(name) not in structural)

    def values(self) -> Params:
        """Every parameter, given ones included."""
        return self.family.fixed | self.params

    def blank(self, *others: Any) -> Member:
        """A member that knows no values yet, in the precision that these arrays call for too."""
        dtype = float_type(*self.values().values(), *others)
        return Member.blank(self.family.declaration, dtype, self.family.size(self.params))
