"""Families in neural networks: an Equinox output layer, and natural gradient for Optax."""

from expfam_jax.nn.head import Head
from expfam_jax.nn.natural import NaturalGradientState, natural_gradient

__all__ = ["Head", "NaturalGradientState", "natural_gradient"]
