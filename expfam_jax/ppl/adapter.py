"""A distribution behind NumPyro's interface."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions
from numpyro.distributions import constraints
from numpyro.distributions.batch_util import promote_batch_shape

from expfam_jax import sets
from expfam_jax.arrays import is_traced
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.observations import observations
from expfam_jax.ppl import supports
from expfam_jax.sets.scalar import is_infinite
from expfam_jax.trees import Shape, Tree


class Adapter(distributions.Distribution):
    """What `ef.to_numpyro` returns. `distribution` is the original."""

    pytree_data_fields = ("distribution",)

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution
        super().__init__(distribution.batch_shape, distribution.event_shape, validate_args=False)

    @property
    def _outline(self) -> sets.Set:
        return self.distribution.family.declaration.outline

    @property
    def batch_shape(self) -> Shape:
        # It is read afresh because vmap and scan add axes to the leaves.
        return self.distribution.batch_shape

    @property
    def support(self) -> constraints.Constraint:
        return supports.of(self.distribution)

    @property
    def has_rsample(self) -> bool:
        return not supports.partly_discrete(self._outline)

    @property
    def has_enumerate_support(self) -> bool:
        outline = self._outline
        return isinstance(outline, sets.Integers) and not (
            is_infinite(outline.low) or is_infinite(outline.high)
        )

    def enumerate_support(self, expand: bool = True) -> Array:
        name = self.distribution.family.name
        if not self.has_enumerate_support:
            raise NotImplementedError(f"{name} has no finite range of integers to enumerate")
        support: Any = self.support
        low, high = (
            getattr(support, f"{end}_bound", i) for i, end in enumerate(("lower", "upper"))
        )
        if is_traced((low, high)) or np.ptp(low) or np.ptp(high):
            raise NotImplementedError(f"enumerating {name} needs one range that is not traced")
        values = jnp.arange(int(np.min(low)), int(np.max(high)) + 1)
        values = values.reshape(-1, *(1 for _ in self.batch_shape))
        return jnp.broadcast_to(values, (len(values), *self.batch_shape)) if expand else values

    def sample(self, key: Any, sample_shape: Shape = ()) -> Array:
        x = self._wrapped(self.distribution.sample(key, sample_shape))
        if not self._outline.discrete:
            return x
        # Integers have no NaN, and a cast would turn an invalid member's draw into a plausible 0.
        whole = x.astype(int)
        return jnp.where(jnp.isnan(x), jnp.iinfo(whole.dtype).min, whole)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.distribution.log_prob(value)

    @property
    def mean(self) -> Array:
        return self._wrapped(self.distribution.mean())

    @property
    def variance(self) -> Array:
        return self.join(self.distribution.variance())

    def entropy(self) -> Array:
        return self.distribution.entropy()

    def cdf(self, value: Any) -> Array:
        return self._ordered().cdf(value)

    def icdf(self, q: Any) -> Array:
        return self._ordered().quantile(q)

    def split(self, value: Array) -> Tree:
        """The parts of a site's value, where the family has several."""
        return self._outline.split(value)

    def join(self, parts: Tree) -> Array:
        """Parts, or a data frame of them, as one value for a site."""
        return observations(self._outline, parts, "parts")

    def _wrapped(self, parts: Tree) -> Array:
        return supports.wrapped(self._outline, parts)

    def _ordered(self) -> Distribution:
        if isinstance(self._outline, sets.Circle):
            raise NotImplementedError("angles from −π to π have no cdf here: use the original's")
        return self.distribution


@promote_batch_shape.register
def _promote(d: Adapter) -> Adapter:
    return Adapter(d.distribution)


@distributions.kl_divergence.register(Adapter, Adapter)
def _kl(p: Adapter, q: Adapter) -> Array:
    declaration = p.distribution.family.declaration
    # Structural values may differ, unseen under jit. This error makes NumPyro use draws instead.
    if q.distribution.family.declaration is not declaration or declaration.structural:
        raise NotImplementedError
    return p.distribution.kl(q.distribution)
