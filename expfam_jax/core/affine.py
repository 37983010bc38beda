"""Which of x, log x and log h(x) are affine in T, so that A alone gives their moments."""

import functools
import math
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
from expfam_jax.sets import Truncated
from expfam_jax.trees import Tree

# The search is a regression, whose cost is cubic in the length of T.
_LONGEST = 500


def reader(member: Member, quantity: str) -> Callable[[Tree], Array] | None:
    """The affine function from T(x) to "x", "log_x" or "log_base", if one is known.

    The member must be in its stable form.
    """
    declaration = member.declaration
    if quantity != "log_base" and declaration.numerical:
        return None  # An integral of its own can tell whether a moment is out of reach.
    if declared := getattr(declaration.affine, quantity, None):
        join = declaration.outline.join if quantity != "log_base" else jnp.asarray
        return lambda t: join(member.call(declared, t))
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


def _probe(member: Member, count: int, summed: bool = False) -> tuple[np.ndarray, dict]:
    """T, and x, log x and log h, at scattered points. If `summed`, each leaf of T is one number."""

    def probe(u: Array) -> tuple[Array, dict[str, Array]]:
        x = member.support().from_unconstrained(u)
        t = statistics.dense(member.statistics(x))
        t = trees.flatten(jax.tree.map(jnp.sum, t) if summed else t)
        return t, {"x": x, "log_x": jnp.log(x), "log_base": member.log_base(x)}

    shape = member.declaration.outline.unconstrained_shape(member.dim or 0)
    u = np.random.default_rng(0).normal(
        0, 1.5 / max(math.prod(shape) / 4, 1) ** 0.5, (count, *shape)
    )
    return jax.tree.map(
        np.float64, jax.device_get(jax.jit(jax.vmap(probe))(u.astype(member.dtype)))
    )


def _regress(t: np.ndarray, values: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The slope and the intercept of the values in t, if the relation is exact."""
    if not (np.isfinite(t).all() and np.isfinite(values).all()):
        return None
    y = values.reshape(len(t), -1)
    slope = np.linalg.lstsq(t - t.mean(0), y - y.mean(0))[0]
    # True coefficients are nearly always simple fractions, and an edge needs them exactly.
    simple = np.round(slope * 120) / 120
    slope = np.where(abs(slope - simple) < np.finfo(dtype).eps ** 0.7, simple, slope)
    intercept = np.median(y - t @ slope, axis=0)
    bound = 16 * np.finfo(dtype).eps * (1 + abs(t) @ abs(slope) + abs(intercept))
    if not (abs(y - t @ slope - intercept) <= bound).all():
        return None
    shape = values.shape[1:]
    return slope.reshape(-1, *shape).astype(dtype), intercept.reshape(shape).astype(dtype)


@functools.cache
def _search(declaration: Declaration, dtype: Any, dim: int | None) -> dict[str, tuple | None]:
    """Regress each quantity on T, and keep the exact relations."""
    member = Member.blank(declaration, dtype, dim).stable()
    with jax.core.eval_context():
        length = trees.size(member.shapes())
        if length > _LONGEST:
            return {}
        t, quantities = _probe(member, 8 * length + 256)
    return {name: _regress(t, values, dtype) for name, values in quantities.items()}


@functools.cache
def base_slope(declaration: Declaration, dtype: Any, dim: int | None) -> Tree:
    """The coefficients of log h in the plain T. Raises unless it is affine, with fixed ones."""
    blank = Member.blank(declaration, dtype, dim)
    with jax.core.eval_context():
        if declaration.parts:
            return tuple(
                base_slope(part, dtype, size or dim) for _, part, size in declaration.parts
            )
        leaves, structure = jax.tree.flatten(blank.shapes())
        sizes, x = [leaf.size for leaf in leaves], jnp.zeros(blank.event_shape(), dtype)
        if not any(trees.reads(blank.origin().log_base, x)):
            return jax.tree.unflatten(structure, [np.zeros(a.shape, dtype) for a in leaves])
        # One coefficient for each leaf is the usual case, and can be found for a T of any length.
        for summed in (True, False)[: 1 + (len(sizes) < sum(sizes) <= _LONGEST)]:
            slopes = []
            for member in _unlike_members(blank):
                t, quantities = _probe(member, 256 + 8 * sum(sizes) * (not summed), summed)
                slopes.append((_regress(t, quantities["log_base"], dtype) or [np.nan])[0])
            if np.allclose(slopes[0], slopes[1], 1e-5, 1e-5):
                flat = np.repeat(slopes[0], sizes) if summed else slopes[0]
                parts = zip(np.split(flat, np.cumsum(sizes)), leaves, strict=False)
                return jax.tree.unflatten(structure, [a.reshape(b.shape) for a, b in parts])
    raise TypeError(
        f"a product of {declaration.name} densities leaves that family: it has h(x) twice, and "
        "log h is not affine in T"
    )


def _unlike_members(blank: Member) -> list[Member]:
    """Two members that differ in every parameter, and are cut nowhere."""
    origin = blank.origin()
    chart = blank.chart(origin.values)
    uncut = (
        {"lower": -np.inf, "upper": np.inf}
        if isinstance(blank.declaration.outline, Truncated)
        else {}
    )
    steps = (
        jax.tree.map(lambda zero, s=size: zero + s, chart.zero(origin.values))
        for size in (0.9, 1.7)
    )
    return [origin.at(chart.move(origin.values, step) | uncut) for step in steps]
