"""Supports and parameter sets.

>>> import expfam_jax as ef
>>> print(ef.sets.positive.contains(-1.0), ef.sets.positive.from_unconstrained(0.0))
False 1.0
"""

from expfam_jax.sets.base import Set
from expfam_jax.sets.product import Product
from expfam_jax.sets.scalar import (
    Circle,
    Integers,
    Interval,
    Truncated,
    binary,
    circle,
    counts,
    extended_real,
    integers,
    negative,
    nonnegative,
    positive,
    real,
    unit_interval,
)
from expfam_jax.sets.vector import (
    Compositions,
    Logits,
    PositiveDefinite,
    Simplex,
    Sphere,
    Vector,
    logits,
    positive_definite,
    positive_vector,
    real_vector,
    simplex,
    sphere,
)

__all__ = [
    "Circle",
    "Compositions",
    "Integers",
    "Interval",
    "Logits",
    "PositiveDefinite",
    "Product",
    "Set",
    "Simplex",
    "Sphere",
    "Truncated",
    "Vector",
    "binary",
    "circle",
    "counts",
    "extended_real",
    "integers",
    "logits",
    "negative",
    "nonnegative",
    "positive",
    "positive_definite",
    "positive_vector",
    "real",
    "real_vector",
    "simplex",
    "sphere",
    "unit_interval",
]
