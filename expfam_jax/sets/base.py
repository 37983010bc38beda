"""What every set can do. Methods are written for one value."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from expfam_jax.trees import Shape

# How far a sum or a norm may be from 1, or a matrix from symmetry. It admits float32 rounding.
SLACK = 1e-5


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

    def shape(self, dim: int) -> Shape:
        """The shape of a value, where each of its axes has length `dim`."""
        return (dim,) * self.ndim

    def step_shape(self, shape: Shape) -> Shape:
        """The shape of a step: one entry for each degree of freedom of a value of this shape."""
        return shape

    def move(self, x: Array, step: Array) -> Array:
        """The value at `step` in unconstrained coordinates centred on x."""
        return self.from_unconstrained(self.to_unconstrained(x) + step)

    def origin(self, dim: int, dtype: Any) -> Array:
        """An ordinary value in the interior."""
        return self.from_unconstrained(jnp.zeros(self.step_shape(self.shape(dim)), dtype))

    def resolution(self, x: Array, spread: Array) -> Array | float:
        """The size of step that counts as changing x wholly, given each coordinate's spread."""
        return 1.0

    def widen(self, x: Array, error: Array) -> Array:
        """x + error to first order, entry by entry, bent to stay within each entry's range."""
        return x + error

    def snap(self, x: Array) -> Array:
        """x, with any entry that has all but reached an edge of the set put on that edge."""
        return x
