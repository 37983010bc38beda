"""Sets of vectors and matrices."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import special, trees
from expfam_jax.sets.base import SLACK, Set, temper, untemper
from expfam_jax.sets.scalar import Integers, counts, nonnegative, positive, real, unit_interval
from expfam_jax.trees import Shape

_MOST_LISTED = 2**20


def _sum(x: Array) -> Array:
    """The sum of the entries. XLA reduces a short axis far more slowly than it adds."""
    return trees.add(*jnp.moveaxis(x, -1, 0)) if x.shape[-1] <= 8 else x.sum(-1)


def _grid(low: Any, high: Any, length: int, dtype: Any) -> Array | None:
    """Every vector of the integers from `low` to `high`, if those are finite and known."""
    if not all(isinstance(end, int | float) and math.isfinite(end) for end in (low, high)):
        return None
    count = int(high - low) + 1
    if count**length > _MOST_LISTED:
        raise ValueError(
            f"a support of {count}^{length} points is past the {_MOST_LISTED:,} that can be "
            "enumerated: declare log_partition, and affine= and sampler= for moments and draws"
        )
    return low + jnp.indices((count,) * length, dtype).reshape(length, count**length).T


class _Arrays(Set):
    """A set of arrays whose axes all have length `size`, if that is stated."""

    size: int | None

    def shape(self, dim: int) -> Shape:
        return super().shape(self.size or dim)

    def sized(self, dim: int) -> Self:
        return dataclasses.replace(self, size=self.size or dim)  # type: ignore[type-var]


@dataclass(frozen=True)
class Vector(_Arrays):
    """Vectors with every entry in a set of numbers, and `size` entries if that is stated."""

    entries: Set
    size: int | None = None
    ndim: ClassVar[int] = 1

    @property
    def has_edge(self) -> bool:
        return self.entries.has_edge

    @property
    def discrete(self) -> bool:
        return self.entries.discrete

    @property
    def has_units(self) -> bool:
        return self.entries.has_units

    def contains(self, x: Any) -> Array:
        return self.entries.contains(x).all(-1)

    def interior(self, x: Any) -> Array:
        return self.entries.interior(x).all(-1)

    def from_unconstrained(self, u: Any) -> Array:
        return self.entries.from_unconstrained(u)

    def to_unconstrained(self, x: Any) -> Array:
        return self.entries.to_unconstrained(x)

    def from_tempered(self, u: Array) -> Array:
        return self.entries.from_tempered(u)

    def to_tempered(self, x: Array) -> Array:
        return self.entries.to_tempered(x)

    def inside(self, x: Array) -> Array:
        return self.entries.inside(x)

    def listed(self, dim: int, dtype: Any) -> Array | None:
        if not isinstance(self.entries, Integers):
            return None
        return _grid(self.entries.low, self.entries.high, self.size or dim, dtype)

    def move(self, x: Array, step: Array) -> Array:
        return self.entries.move(x, step)

    def resolution(self, x: Array, spread: Array) -> Array | float:
        return self.entries.resolution(x, spread)

    def widen(self, x: Array, error: Array) -> Array:
        return self.entries.widen(x, error)

    def snap(self, x: Array) -> Array:
        return self.entries.snap(x)

    def __str__(self) -> str:
        return f"the vectors with entries in {self.entries}"


@dataclass(frozen=True)
class Logits(_Arrays):
    """Unnormalised log-probabilities. The last is the reference for unconstrained coordinates."""

    size: int | None = None
    ndim: ClassVar[int] = 1
    has_edge: ClassVar[bool] = True

    def contains(self, x: Any) -> Array:
        return (x < jnp.inf).all(-1) & (x > -jnp.inf).any(-1)

    def interior(self, x: Any) -> Array:
        return jnp.isfinite(x).all(-1)

    def from_unconstrained(self, u: Any) -> Array:
        return jnp.append(u, jnp.zeros(1, u.dtype))

    def to_unconstrained(self, x: Any) -> Array:
        return x[:-1] - x[-1]

    def step_shape(self, shape: Shape) -> Shape:
        return (shape[0] - 1,)

    def move(self, x: Array, step: Array) -> Array:
        return x + self.from_unconstrained(step)

    def __str__(self) -> str:
        return "the vectors below +inf with a finite entry"


@dataclass(frozen=True)
class Simplex(_Arrays):
    """Non-negative vectors that sum to 1."""

    size: int | None = None
    ndim: ClassVar[int] = 1
    has_edge: ClassVar[bool] = True

    def contains(self, x: Any) -> Array:
        return (x >= 0).all(-1) & (abs(_sum(x) - 1) <= SLACK)

    def interior(self, x: Any) -> Array:
        return self.contains(x) & (x > 0).all(-1)

    def from_unconstrained(self, u: Any) -> Array:
        return jax.grad(special.logsumexp)(logits.from_unconstrained(u))

    def to_unconstrained(self, x: Any) -> Array:
        return special.log_ratio(x[:-1], x[-1])

    def from_tempered(self, u: Array) -> Array:
        return self.from_unconstrained(temper(u))

    def to_tempered(self, x: Array) -> Array:
        return untemper(self.to_unconstrained(x))

    def inside(self, x: Array) -> Array:
        return positive.inside(x)

    def step_shape(self, shape: Shape) -> Shape:
        return logits.step_shape(shape)

    def widen(self, x: Array, error: Array) -> Array:
        return unit_interval.widen(x, error)

    def snap(self, x: Array) -> Array:
        return (kept := nonnegative.snap(x)) / kept.sum()

    def __str__(self) -> str:
        return "the simplex (no negative entry, sum 1)"


@dataclass(frozen=True)
class Compositions(_Arrays):
    """Vectors of counts that sum to `total`. Unconstrained reals map by rounding."""

    total: Any
    size: int | None = None
    ndim: ClassVar[int] = 1
    discrete: ClassVar[bool] = True

    def contains(self, x: Any) -> Array:
        # A total too large for the type to count by ones is matched to its rounding.
        slack = jnp.finfo(jnp.result_type(x, float)).eps * self.total
        return counts.contains(x).all(-1) & (
            abs(x.sum(-1) - self.total) <= jnp.floor(slack / 2) * 4
        )

    def from_unconstrained(self, u: Any) -> Array:
        running = jnp.round(self.total * jnp.cumsum(simplex.from_unconstrained(u)))
        return jnp.diff(running, prepend=0)

    def to_unconstrained(self, x: Any) -> Array:
        return simplex.to_unconstrained(x)

    def listed(self, dim: int, dtype: Any) -> Array | None:
        first = _grid(0, self.total, (self.size or dim) - 1, dtype)
        return None if first is None else jnp.column_stack([first, self.total - first.sum(1)])

    def step_shape(self, shape: Shape) -> Shape:
        return logits.step_shape(shape)

    def __str__(self) -> str:
        return f"the vectors of counts that sum to {self.total}"


@dataclass(frozen=True)
class Sphere(_Arrays):
    """Unit vectors. Any non-zero vector of the same length serves as unconstrained coordinates."""

    size: int | None = None
    ndim: ClassVar[int] = 1

    def contains(self, x: Any) -> Array:
        return abs(jnp.linalg.norm(x, axis=-1) - 1) <= SLACK

    def from_unconstrained(self, u: Any) -> Array:
        return u / jnp.linalg.norm(u)

    def to_unconstrained(self, x: Any) -> Array:
        return jnp.asarray(x)

    def from_tempered(self, u: Array) -> Array:
        # A u too small to have a direction stands for the first axis, and can still turn from it.
        largest = lax.stop_gradient(abs(u).max())
        some = largest > 1e-12
        return self.from_unconstrained(
            u.at[0].add(jnp.where(some, 0, 1)) / jnp.where(some, largest, 1)
        )

    def unconstrained_shape(self, dim: int) -> Shape:
        return self.shape(dim)

    def step_shape(self, shape: Shape) -> Shape:
        return (shape[0] - 1,)

    def move(self, x: Array, step: Array) -> Array:
        # The reflection that takes the last axis to ±x takes the others to x's tangent plane.
        mirror = x.at[-1].add(jnp.where(x[-1] < 0, -1, 1))
        flat = logits.from_unconstrained(step)
        return self.from_unconstrained(x + flat - mirror * jnp.sum(mirror * flat) / abs(mirror[-1]))

    def origin(self, dim: int, dtype: Any) -> Array:
        return self.from_unconstrained(jnp.ones(self.shape(dim), dtype))

    def widen(self, x: Array, error: Array) -> Array:
        return jnp.clip(x + error, -1, 1)

    def __str__(self) -> str:
        return "the sphere (norm 1)"


@dataclass(frozen=True)
class PositiveDefinite(_Arrays):
    """Symmetric positive definite matrices.

    Coordinates are the entries of a Cholesky factor, with logarithms on its diagonal.
    A matrix that is within rounding of a singular one lies on the edge.
    """

    size: int | None = None
    ndim: ClassVar[int] = 2

    def contains(self, x: Any) -> Array:
        spread = jnp.sqrt(jnp.diagonal(x))
        symmetric = (abs(x - x.T) <= SLACK * jnp.outer(spread, spread)).all()
        return symmetric & jnp.isfinite(jnp.linalg.cholesky(x)).all()

    def interior(self, x: Any) -> Array:
        margin = 8 * math.sqrt(len(x)) * float(jnp.finfo(x.dtype).eps)
        shrunk = x * (1 - margin * jnp.eye(len(x), dtype=x.dtype))
        return jnp.isfinite(jnp.linalg.cholesky(shrunk, symmetrize_input=False)[-1, -1])

    def _factor(self, u: Array) -> Array:
        dim = math.isqrt(2 * len(u))
        lower = jnp.zeros((dim, dim), u.dtype).at[np.tril_indices(dim)].set(u)
        return jnp.tril(lower, -1) + jnp.diag(jnp.exp(jnp.diagonal(lower)))

    def from_unconstrained(self, u: Any) -> Array:
        factor = self._factor(u)
        return jnp.matmul(factor, factor.T, precision="highest")

    def to_unconstrained(self, x: Any) -> Array:
        factor = jnp.linalg.cholesky(x)
        lower = jnp.tril(factor, -1) + jnp.diag(jnp.log(jnp.diagonal(factor)))
        return lower[np.tril_indices(len(x))]

    def _limits(self, u: Array) -> Array:
        """Where tempering starts: the diagonal holds logarithms of square roots."""
        rows, columns = np.tril_indices(math.isqrt(2 * len(u)))
        return jnp.asarray(np.where(rows == columns, 7.5, math.exp(7.5)), u.dtype)

    def from_tempered(self, u: Array) -> Array:
        return self.inside(self.from_unconstrained(temper(u, self._limits(u))))

    def to_tempered(self, x: Array) -> Array:
        u = self.to_unconstrained(x)
        return untemper(u, self._limits(u))

    def inside(self, x: Array) -> Array:
        x, eye = (x + x.T) / 2, jnp.eye(len(x), dtype=bool)
        jitter = 32 * len(x) * float(jnp.finfo(x.dtype).eps)
        raised = jnp.where(eye, positive.inside(x) * (1 + jitter), x)
        return jnp.where(self.interior(lax.stop_gradient(x)), x, raised)

    def step_shape(self, shape: Shape) -> Shape:
        return (shape[0] * (shape[0] + 1) // 2,)

    def move(self, x: Array, step: Array) -> Array:
        factor = jnp.matmul(jnp.linalg.cholesky(x), self._factor(step), precision="highest")
        return jnp.matmul(factor, factor.T, precision="highest")

    def widen(self, x: Array, error: Array) -> Array:
        return jnp.where(jnp.eye(len(x), dtype=bool), positive.widen(x, error), x + error)

    def __str__(self) -> str:
        return "the symmetric positive definite matrices"


real_vector = Vector(real)
positive_vector = Vector(positive)
logits = Logits()
simplex = Simplex()
sphere = Sphere()
positive_definite = PositiveDefinite()
