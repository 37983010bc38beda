"""Constraints that NumPyro lacks, each with the map from unconstrained reals that it samples by."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to, constraints, transforms

from expfam_jax import sets, special, trees
from expfam_jax.trees import Shape

# The deviation of the logarithm of a unit vector's auxiliary length. A wide one would let the
# length approach 0, where a concentrated direction makes a funnel.
_LENGTH_SPREAD = 0.2


class _Onto(transforms.Transform):
    """A map onto a constraint, which holds all its parameters."""

    def __init__(self, target: Any) -> None:
        self.target = target

    @property
    def domain(self) -> constraints.Constraint:
        return constraints.real_vector if self.target.event_dim else constraints.real

    @property
    def codomain(self) -> constraints.Constraint:
        return self.target

    def tree_flatten(self) -> tuple:
        return (self.target,), (("target",), {})

    def eq(self, other: object, static: bool = False) -> Any:
        return isinstance(other, type(self)) and self.target.eq(other.target, static=static)


class Between(constraints.interval):
    """An interval either of whose bounds may prove to be infinite when the program runs."""

    def feasible_like(self, prototype: Any) -> Array:
        return _OntoBetween(self)(jnp.zeros(jnp.shape(prototype)))


@biject_to.register(Between)
class _OntoBetween(_Onto):
    def _ends(self, like: Array) -> tuple[Array, ...]:
        """Whether each bound is finite, and the bounds, with stand-ins that keep slopes finite."""
        low, high = trees.cast((self.target.lower_bound, self.target.upper_bound), like.dtype)
        below, above = jnp.isfinite(low), jnp.isfinite(high)
        return below, above, jnp.where(below, low, 0), jnp.where(above, high, 0)

    def __call__(self, x: Any) -> Array:
        below, above, low, high = self._ends(x := jnp.asarray(x))
        # Measuring from the nearer bound keeps rounding from carrying a value past it.
        share = (high - low) * special.sigmoid(jnp.where(x > 0, -x, x))
        gap = jnp.exp(jnp.where(below == above, 0, jnp.where(below, x, -x)))
        both = jnp.where(x > 0, high - share, low + share)
        return jnp.select([below & above, below, above], [both, low + gap, high - gap], x)

    def _inverse(self, y: Any) -> Array:
        below, above, low, high = self._ends(y := jnp.asarray(y))
        odds = jnp.log(jnp.where(below, y - low, 1)) - jnp.log(jnp.where(above, high - y, 1))
        return jnp.where(below | above, odds, y)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        below, above, low, high = self._ends(x := jnp.asarray(x))
        log_width = jnp.log(jnp.where(below & above, high - low, 1))
        both = log_width - special.softplus(x) - special.softplus(-x)
        return jnp.select([below & above, below, above], [both, x, -x], 0)


class UnitVector(constraints.ParameterFreeConstraint):
    """The sphere. NumPyro's own has no map, so it cannot be a latent variable's support."""

    event_dim = 1

    def __call__(self, x: Any) -> Array:
        return sets.sphere.contains(x)

    def feasible_like(self, prototype: Any) -> Any:
        return constraints.sphere.feasible_like(prototype)

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, UnitVector)

    def __repr__(self) -> str:
        return "UnitVector()"


@biject_to.register(UnitVector)
class _OntoSphere(_Onto):
    """x ↦ x / |x|. The length is an auxiliary lognormal variable, counted in with the Jacobian."""

    def __call__(self, x: Any) -> Array:
        return x / jnp.linalg.norm(x, axis=-1, keepdims=True)

    def _inverse(self, y: Any) -> Array:
        return y

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        log_length = jnp.log(jnp.linalg.norm(x, axis=-1))
        return jax.scipy.stats.norm.logpdf(log_length, 0, _LENGTH_SPREAD) - x.shape[-1] * log_length


class Parts(constraints.Constraint):
    """Vectors that hold one flattened value of each shape, each under its own constraint."""

    event_dim = 1

    def __init__(self, parts: list[constraints.Constraint], shapes: tuple[Shape, ...]) -> None:
        self.parts, self.shapes = parts, shapes

    @property
    def is_discrete(self) -> bool:
        return any(part.is_discrete for part in self.parts)

    def __call__(self, x: Any) -> Array:
        return trees.every(c(v) for c, v in zip(self.parts, _cut(x, self.shapes), strict=True))

    def feasible_like(self, prototype: Any) -> Array:
        pairs = zip(self.parts, _cut(prototype, self.shapes), strict=True)
        return _joined([part.feasible_like(value) for part, value in pairs], self.shapes)

    def tree_flatten(self) -> tuple:
        return (self.parts,), (("parts",), {"shapes": self.shapes})

    def __repr__(self) -> str:
        return f"Parts({self.parts})"


@biject_to.register(Parts)
class _OntoParts(_Onto):
    def _maps(self) -> list[transforms.Transform]:
        return [biject_to(part) for part in self.target.parts]

    def _free(self) -> list[Shape]:
        return [m.inverse_shape(s) for m, s in zip(self._maps(), self.target.shapes, strict=True)]

    def __call__(self, x: Any) -> Array:
        pairs = zip(self._maps(), _cut(x, self._free()), strict=True)
        return _joined([onto(u) for onto, u in pairs], self.target.shapes)

    def _inverse(self, y: Any) -> Array:
        pairs = zip(self._maps(), _cut(y, self.target.shapes), strict=True)
        return _joined([onto.inv(value) for onto, value in pairs], self._free())

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        each = zip(self._maps(), _cut(x, self._free()), _cut(y, self.target.shapes), strict=True)
        return trees.add(*(onto.log_abs_det_jacobian(u, value) for onto, u, value in each))

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], sum(map(math.prod, self.target.shapes)))

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], sum(map(math.prod, self._free())))


def _cut(x: Array, shapes: Any) -> list[Array]:
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    parts = jnp.split(x, ends[:-1], -1)
    return [part.reshape(x.shape[:-1] + shape) for part, shape in zip(parts, shapes, strict=True)]


def _joined(values: list, shapes: Any) -> Array:
    pairs = list(zip(values, shapes, strict=True))
    batch = jnp.broadcast_shapes(*(v.shape[: v.ndim - len(shape)] for v, shape in pairs))
    flat = [jnp.broadcast_to(v, batch + s).reshape(*batch, math.prod(s)) for v, s in pairs]
    return jnp.concatenate(flat, -1)
