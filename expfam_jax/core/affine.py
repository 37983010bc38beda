"""Which of x, log x and log h(x) are affine in T, so that A alone gives their moments."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from expfam_jax import statistics, trees
from expfam_jax.core.declaration import Declaration
from expfam_jax.core.member import Member
from expfam_jax.sets import Sphere
from expfam_jax.trees import Tree

# The search is a regression, whose cost is cubic in the length of T.
_LONGEST = 500


def reader(member: Member, quantity: str) -> Callable[[Tree], Array] | None:
    """The affine function from T(x) to "x", "log_x" or "log_base", if one is known.

    The member must be in its stable form.
    """
    declaration = member.declaration
    if declared := getattr(declaration.affine, quantity, None):
        return lambda t: member.call(declared, t)
    if quantity == "log_base":
        x = jnp.zeros(member.event_shape(), member.dtype)
        if not any(trees.reads(member.log_base, x)):
            return lambda t: member.log_base(x)
    if declaration.affine or declaration.structural or declaration.stable.pivot:
        return None
    found = _search(declaration, member.dtype, member.dim).get(quantity)
    if found is None:
        return None
    slope, intercept = found
    return lambda t: jnp.tensordot(ravel_pytree(t)[0], slope, 1, precision="highest") + intercept


@functools.cache
def _search(declaration: Declaration, dtype: Any, dim: int | None) -> dict[str, tuple]:
    """Regress each quantity on T at scattered points, and keep the exact relations."""
    member = Member.blank(declaration, dtype, dim).stable()

    def probe(u: Array) -> tuple[Array, dict[str, Array]]:
        x = member.support().from_unconstrained(u)
        t = trees.flatten(statistics.dense(member.statistics(x)))
        return t, {"x": x, "log_x": jnp.log(x), "log_base": member.log_base(x)}

    with jax.core.eval_context():
        length = trees.size(member.shapes())
        if length > _LONGEST:
            return {}
        shape, outline = member.event_shape(), declaration.outline
        shape = shape if isinstance(outline, Sphere) else outline.step_shape(shape)
        u = np.random.default_rng(0).normal(0, 1.5, (8 * length + 256, *shape)).astype(dtype)
        t, quantities = jax.tree.map(np.float64, jax.device_get(jax.jit(jax.vmap(probe))(u)))
    found = {}
    for name, values in quantities.items():
        if not (np.isfinite(t).all() and np.isfinite(values).all()):
            continue
        y = values.reshape(len(t), -1)
        slope = np.linalg.lstsq(t - t.mean(0), y - y.mean(0))[0]
        # True coefficients are nearly always simple fractions, and an edge needs them exactly.
        simple = np.round(slope * 120) / 120
        slope = np.where(abs(slope - simple) < np.finfo(dtype).eps ** 0.7, simple, slope)
        intercept = np.median(y - t @ slope, axis=0)
        bound = 16 * np.finfo(dtype).eps * (1 + abs(t) @ abs(slope) + abs(intercept))
        if (abs(y - t @ slope - intercept) <= bound).all():
            shapes = (length, *values.shape[1:]), values.shape[1:]
            found[name] = tuple(
                a.reshape(s).astype(dtype) for a, s in zip((slope, intercept), shapes, strict=True)
            )
    return found
