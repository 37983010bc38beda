"""The set of an observation that has several parts."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import trees
from expfam_jax.sets.base import Set
from expfam_jax.trees import Shape, Tree


@dataclass(frozen=True)
class Product(Set):
    """Tuples or dicts with one value from each set.

    Its methods take a value as one vector: the parts, each flattened, one after another. `split`
    and `join` convert, with any batch axes.

    >>> import expfam_jax as ef
    >>> pairs = ef.sets.Product({"mean": ef.sets.real, "variance": ef.sets.positive})
    >>> print(pairs.contains(pairs.join({"mean": jnp.array(-1.0), "variance": jnp.array(2.0)})))
    True
    """

    parts: tuple[Set, ...] | Mapping[str, Set]
    ndim: ClassVar[int] = 1

    @property
    def keyed(self) -> dict[Any, Set]:
        """The sets, by name or by position."""
        return dict(self.parts if isinstance(self.parts, Mapping) else enumerate(self.parts))

    def _like_parts(self, values: dict) -> Any:
        return values if isinstance(self.parts, Mapping) else tuple(values.values())

    @property
    def discrete(self) -> bool:
        return all(set_.discrete for set_ in self.keyed.values())

    @property
    def has_edge(self) -> bool:
        return any(set_.has_edge for set_ in self.keyed.values())

    def _cut(self, x: Array, shape: Callable[[Set, int], Shape]) -> dict[Any, Array]:
        dim = self._dim(x.shape[-1], shape)
        shapes = {key: shape(set_, dim) for key, set_ in self.keyed.items()}
        ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes.values()), initial=0))
        return {
            key: x[..., start:stop].reshape(x.shape[:-1] + part)
            for (key, part), (start, stop) in zip(shapes.items(), ends, strict=True)
        }

    def _length(self, dim: int, shape: Callable[[Set, int], Shape]) -> int:
        return sum(math.prod(shape(set_, dim)) for set_ in self.keyed.values())

    def _dim(self, length: int, shape: Callable[[Set, int], Shape]) -> int:
        for dim in range(1, length + 2):
            if self._length(dim, shape) == length:
                return dim
        raise ValueError(f"no member of {self} has {length} numbers in all")

    def dim(self, shape: Shape) -> int | None:
        return self._dim(shape[-1], _shape) if self.needs_dim and shape else None

    def shape(self, dim: int) -> Shape:
        return (self._length(dim, _shape),)

    def step_shape(self, shape: Shape) -> Shape:
        return (self._length(self._dim(shape[0], _shape), _step_shape),)

    def unconstrained_shape(self, dim: int) -> Shape:
        return (self._length(dim, _unconstrained_shape),)

    def sized(self, dim: int) -> Self:
        return type(self)(self._like_parts({k: s.sized(dim) for k, s in self.keyed.items()}))

    def split(self, x: Array, nested: bool = True) -> Tree:
        """The parts of x. Unless `nested`, a part that has parts of its own stays one vector."""
        sets, parts = self.keyed, self._cut(x, _shape)
        return self._like_parts({k: sets[k].split(v) if nested else v for k, v in parts.items()})

    def join(self, parts: Tree) -> Array:
        if hasattr(parts, "shape"):
            return parts
        values = {key: set_.join(parts[key]) for key, set_ in self.keyed.items()}
        batches = {}
        for key, set_ in self.keyed.items():
            if values[key].ndim < set_.ndim:
                raise ValueError(
                    f"the part {key!r} has shape {values[key].shape}, but is in {set_}"
                )
            batches[key] = values[key].shape[: values[key].ndim - set_.ndim]
        batch = trees.broadcast_shapes(batches)
        # Data on the host stay there, with all their digits.
        xp = np if all(isinstance(value, np.ndarray) for value in values.values()) else jnp
        flat = []
        for key, value in values.items():
            event = value.shape[len(batches[key]) :]
            flat.append(xp.broadcast_to(value, batch + event).reshape(*batch, math.prod(event)))
        return xp.concatenate(flat, -1)

    def _each(self, method: str, *parts: dict) -> list[Array]:
        return [getattr(s, method)(*(p[key] for p in parts)) for key, s in self.keyed.items()]

    def contains(self, x: Any) -> Array:
        return trees.every(self._each("contains", self._cut(x, _shape)))

    def interior(self, x: Any) -> Array:
        return trees.every(self._each("interior", self._cut(x, _shape)))

    def inside(self, x: Array) -> Array:
        return trees.flatten(self._each("inside", self._cut(x, _shape)))

    def from_unconstrained(self, u: Any) -> Array:
        return trees.flatten(self._each("from_unconstrained", self._cut(u, _unconstrained_shape)))

    def to_unconstrained(self, x: Any) -> Array:
        return trees.flatten(self._each("to_unconstrained", self._cut(x, _shape)))

    def move(self, x: Array, step: Array) -> Array:
        return trees.flatten(self._each("move", self._cut(x, _shape), self._cut(step, _step_shape)))

    def origin(self, dim: int, dtype: Any) -> Array:
        return trees.flatten([set_.origin(dim, dtype) for set_ in self.keyed.values()])

    def __str__(self) -> str:
        return " × ".join(map(str, self.keyed.values()))


def _shape(set_: Set, dim: int) -> Shape:
    return set_.shape(dim)


def _step_shape(set_: Set, dim: int) -> Shape:
    return set_.step_shape(set_.shape(dim))


def _unconstrained_shape(set_: Set, dim: int) -> Shape:
    return set_.unconstrained_shape(dim)
