"""What every set can do. Methods are written for one value."""

import abc
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from expfam_jax.trees import Shape, Tree

# How far a sum or a norm may be from 1, or a matrix from symmetry. It admits float32 rounding.
SLACK = 1e-5
# Logarithms beyond this are tempered. It leaves alone all values from 3e-7 to 3e6.
_TEMPERATE = 15.0


def temper(u: Array, limit: Any = _TEMPERATE) -> Array:
    """u up to the limit, and past it a curve that rises for ever but stays within 7 of it."""
    excess = jnp.where(abs(u) > limit, abs(u) - limit, 0)
    return jnp.where(abs(u) > limit, jnp.sign(u) * (limit + jnp.log1p(jnp.log1p(excess))), u)


def untemper(u: Array, limit: Any = _TEMPERATE) -> Array:
    excess = jnp.where(abs(u) > limit, abs(u) - limit, 0)
    return jnp.where(abs(u) > limit, jnp.sign(u) * (limit + jnp.expm1(jnp.expm1(excess))), u)


class Set(abc.ABC):
    """A set of values, with a map onto its interior from unconstrained reals."""

    ndim: ClassVar[int] = 0

    @property
    def discrete(self) -> bool:
        return False

    @property
    def has_units(self) -> bool:
        """Whether a step is in the value's own units, and not relative to it."""
        return False

    @property
    def has_edge(self) -> bool:
        """Whether the set contains a limit of its interior, as the non-negative numbers do 0."""
        return False

    @abc.abstractmethod
    def contains(self, x: Any) -> Array:
        """Whether x is in the set."""

    def interior(self, x: Any) -> Array:
        """Whether x is in the set and not on its edge."""
        return self.contains(x)

    @abc.abstractmethod
    def from_unconstrained(self, u: Any) -> Array:
        """The value with unconstrained coordinates u."""

    @abc.abstractmethod
    def to_unconstrained(self, x: Any) -> Array:
        """The inverse of `from_unconstrained`."""

    def from_tempered(self, u: Array) -> Array:
        """Like `from_unconstrained`, but well inside the set, with a finite slope, for every u."""
        return self.from_unconstrained(u)

    def to_tempered(self, x: Array) -> Array:
        """The inverse of `from_tempered`."""
        return self.to_unconstrained(x)

    def inside(self, x: Array) -> Array:
        """x, moved just into the interior if rounding has put it on an edge or past one."""
        return x

    def listed(self, dim: int, dtype: Any) -> Array | None:
        """Points that include every member, if this is a finite set of vectors."""
        return None

    def shape(self, dim: int) -> Shape:
        """The shape of a value, where each of its axes has length `dim`."""
        return (dim,) * self.ndim

    @property
    def needs_dim(self) -> bool:
        """Whether the shape of a value is left open."""
        return self.shape(1) != self.shape(2)

    def dim(self, shape: Shape) -> int | None:
        """The `dim` that values of this shape imply, if the set leaves it open."""
        return shape[-1] if self.needs_dim and shape else None

    def sized(self, dim: int) -> Self:
        """The set with `dim` settled."""
        return self

    def split(self, x: Array, nested: bool = True) -> Tree:
        """Values as users and declarations hold them. Only a `Product` has more than one part."""
        return x

    def join(self, parts: Tree) -> Array:
        """The inverse of `split`."""
        return parts

    def unconstrained_shape(self, dim: int) -> Shape:
        """The shape of the argument of `from_unconstrained`."""
        return self.step_shape(self.shape(dim))

    def step_shape(self, shape: Shape) -> Shape:
        """The shape of a step: one entry for each degree of freedom of a value of this shape."""
        return shape

    def move(self, x: Array, step: Array) -> Array:
        """The value at `step` in unconstrained coordinates centred on x."""
        return self.from_unconstrained(self.to_unconstrained(x) + step)

    def origin(self, dim: int, dtype: Any) -> Array:
        """An ordinary value in the interior."""
        return self.from_unconstrained(jnp.zeros(self.unconstrained_shape(dim), dtype))

    def resolution(self, x: Array, spread: Array) -> Array | float:
        """The size of step that counts as changing x wholly, given each coordinate's spread."""
        return 1.0

    def widen(self, x: Array, error: Array) -> Array:
        """x + error to first order, entry by entry, bent to stay within each entry's range."""
        return x + error

    def snap(self, x: Array) -> Array:
        """x, with any entry that has all but reached an edge of the set put on that edge."""
        return x
