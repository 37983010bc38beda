"""A linear layer whose output is a distribution."""

import math
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax.arrays import as_array, float_type, is_traced
from expfam_jax.core import batching, unconstrained
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.family import Family
from expfam_jax.random.bits import as_shape
from expfam_jax.trees import Shape


@dataclass(frozen=True)
class _Constant:
    """A family that is not a pytree, so that no optimiser or checkpoint meets its given values."""

    family: Family


class Head(eqx.Module):
    """From features z to the distribution `family.from_unconstrained(weight @ z + bias)`.

    Its only leaves are `weight` and `bias`. The family's given values are constants.

    Args:
        family: Any family. One of vectors needs `.given(dim=...)`, unless `init` tells its size.
        in_size: The number of features.
        key: For the initial weights.
        shape: The batch shape that one feature vector gives, such as a number of latents.
        init: The member that features of 0 give at first, such as a marginal fit's `distribution`.
        weight_scale: The initial weights are normal, with deviation `weight_scale` / √in_size.
        dtype: That of the weights. By default JAX's float.

    >>> import expfam_jax as ef
    >>> start = ef.gamma(shape=2.0, rate=4.0)
    >>> head = ef.nn.Head(ef.gamma, 3, key=jax.random.key(0), init=start)
    >>> d = head(jnp.zeros((5, 3)))
    >>> print(d.batch_shape, f"{d.mean()[0]:.2f}")
    (5,) 0.50
    """

    weight: Array
    bias: Array
    _family: _Constant = eqx.field(static=True)

    def __init__(
        self,
        family: Family,
        in_size: int,
        *,
        key: Array,
        shape: Shape | int = (),
        init: Distribution | None = None,
        weight_scale: float = 0.01,
        dtype: Any = None,
    ) -> None:
        if not isinstance(family, Family):
            raise TypeError(f"Head needs a family, such as ef.gamma, not {type(family).__name__}")
        if in_size < 0:
            raise ValueError(f"in_size must not be negative, but is {in_size}")
        family, shape, dtype = _on_host(family), as_shape(shape), dtype or float_type()
        if init is None:
            # The round trip changes only a sphere's coordinates, from 0, where they are singular.
            zero = np.zeros(family.unconstrained_size, float_type())
            bias = family.from_unconstrained(zero).to_unconstrained()
            bias = bias[(0,) * (bias.ndim - 1)]
        else:
            family, bias = _start(family, init, shape)
        self.bias = jnp.broadcast_to(bias, (*shape, bias.shape[-1])).astype(dtype)
        noise = jax.random.normal(key, (*self.bias.shape, in_size), dtype)
        self.weight = weight_scale / math.sqrt(in_size or 1) * noise
        self._family = _Constant(family)

    @property
    def family(self) -> Family:
        return self._family.family

    def __call__(self, features: Any, *, key: Array | None = None, **given: Any) -> Distribution:
        """Members of batch shape `(*batch, *shape)`, from features of shape `(*batch, in_size)`.

        `given` replaces given values for this call, as with each row's number of trials. `key` is
        ignored: `eqx.nn.Sequential` passes one to every layer.
        """
        features, family = as_array(features, "features"), self.family
        in_size = self.weight.shape[-1]
        if features.shape[-1:] != (in_size,):
            raise ValueError(f"features have shape {features.shape}, but must end in {in_size}")
        if unknown := given.keys() - family.fixed.keys():
            raise TypeError(f"{family!r} has no given value {unknown.pop()!r} to replace")
        if given:
            kept = {name: value for name, value in family.fixed.items() if name not in given}
            family = family.replace(kept, family.dim).given(**given)
        dtype = float_type(features, self.weight)
        z, weight, bias = (jnp.asarray(a, dtype) for a in (features, self.weight, self.bias))
        u = jnp.tensordot(z, weight, (-1, -1), precision="highest")
        return family.from_unconstrained(u + jnp.broadcast_to(bias, u.shape))


def _on_host(family: Family) -> Family:
    if is_traced(family):
        raise TypeError(
            f"a Head keeps the given values of {family.name} as constants, so they cannot be "
            "traced: give placeholders here, and the values in the call, head(features, name=...)"
        )

    def constant(value: Any) -> Any:
        weak = isinstance(value, float) or getattr(value, "weak_type", False)
        return float(value) if weak and not np.ndim(value) else np.asarray(value)

    return jax.tree.map(constant, family)


def _start(family: Family, init: Distribution, shape: Shape) -> tuple[Family, Array]:
    """The family with its size settled, and the coordinates in it of `init`."""
    if not isinstance(init, Distribution):
        raise TypeError(
            f"init must be a distribution, such as fit.distribution, not {type(init).__name__}"
        )
    if init.family.declaration is not family.declaration:
        raise TypeError(f"init must be a member of {family.name}, not of {init.family.name}")
    dim = init.family.size(init.params)
    if family.size() not in (None, dim):
        raise ValueError(f"init has dimension {dim}, but the family has {family.size()}")
    if family.size() != dim:
        family = family.given(dim=dim)
    batch = init.batch_shape
    if len(batch) > len(shape) or any(
        n not in (1, m) for n, m in zip(batch[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"init has batch shape {batch}, which does not broadcast to shape={shape}")
    bias = batching.of_members(unconstrained.of_member, init, names=tuple(family.params))
    if not is_traced(bias) and not np.isfinite(bias).all():
        raise ValueError(
            "init has no finite coordinates: it comes from a failed fit, or lies on an edge, as "
            "with a rate or a probability of 0. Move it inside, as a pseudo-count does"
        )
    return family, bias
