"""The moments, entropy and Fisher information of one member."""

from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import statistics, trees
from expfam_jax.core.affine import reader
from expfam_jax.core.member import MIDDLE, Member
from expfam_jax.integrals import table
from expfam_jax.integrals.rule import Rule
from expfam_jax.sets import Circle
from expfam_jax.solvers import linalg
from expfam_jax.trees import Tree


def _sums_about_pivot(member: Member) -> bool:
    """Whether A is found numerically, and more exactly in another form than this one."""
    return member.rough and not member.form.log_partition and bool(member.declaration.stable.pivot)


def log_partition(member: Member) -> Array:
    """A(η)."""
    if _sums_about_pivot(member):
        own = member.stable()
        found = own.rule(own.natural())
        return (
            found.log_integral()
            + member.unnormalised(found.mode())
            - own.unnormalised(found.mode())
        )
    return member.log_partition(member.natural())


def mean_params(member: Member) -> Tree:
    """∇A(η) = E[T]."""
    if _sums_about_pivot(member):
        found = rule(member.stable())
        t = jax.vmap(lambda x: statistics.dense(member.statistics(x)))(found.x)
        return jax.tree.map(partial(found.average, floor=1), t)
    return member.mean_statistics(member.natural())


def integrates(member: Member, function: Callable) -> bool:
    """Whether the function is one that takes a numerical integral for this family."""
    if member.declaration.numerical:
        return function is not Member.natural
    if parts := member.parts():
        return any(integrates(part, function) for part in parts.values())
    quantities: dict = {mean: ("x", "log_x"), variance: ("x", "log_x"), entropy: ("log_base",)}
    stable = member.origin().stable()
    return function in quantities and not any(reader(stable, q) for q in quantities[function])


def centred(member: Member) -> Member:
    """The member in its stable form. An angle is taken within π of its pivot or mean direction."""
    member = member.stable()
    if not isinstance(member.declaration.outline, Circle):
        return member
    if member.form.pivot and jnp.shape(middle := member.call(member.form.pivot)) == ():
        return member.at({MIDDLE: middle})
    cos, sin = member.rule(member.natural()).expect(lambda x: jnp.stack([jnp.cos(x), jnp.sin(x)]))
    return member.at({MIDDLE: jnp.arctan2(sin, cos)})


def rule(member: Member) -> Rule:
    """The rule for a member that is `centred`. It must find all the mass that A declares."""
    eta = member.natural()
    found = member.rule(eta)
    if not member.form.log_partition:
        return found
    declared = lax.stop_gradient(member.log_partition(eta))
    noise = 8 * (found.noise + jnp.finfo(member.dtype).eps * abs(declared))
    whole = abs(found.log_total - declared) <= table.slack(member.dtype) + noise
    return found._replace(sound=found.sound & whole)


def _marginals(member: Member, function: Callable[[Member], Tree]) -> Tree:
    """A function of the distribution of each entry of X."""
    family, params = cast(tuple, member.declaration.marginal)
    each = jax.tree.map(lambda v: jnp.broadcast_to(v, member.event_shape()), member.call(params))
    blank = Member.blank(family.declaration, member.dtype, None)
    return jax.vmap(lambda values: function(blank.at(values)))(each)


def _delegated(member: Member, function: Callable[[Member], Array], index: int) -> Array | None:
    """A moment of X from the parts of a joint family or from the `moments` hook, if either is."""
    outline, hook = member.declaration.outline, member.declaration.moments
    if parts := member.parts():
        return outline.join({name: function(part) for name, part in parts.items()})
    return outline.join(member.call(hook)[index]) if hook else None


def _by_entry(function: Callable[[Tree], Array], read: Callable, like: Tree) -> Array:
    """`function(e)` for the coefficients e of each entry of an affine function of T."""
    value, pull = jax.vjp(read, trees.zeros_like(like))
    axes = jnp.eye(value.size, dtype=value.dtype).reshape(value.shape * 2)
    return trees.vmap(lambda axis: function(*pull(axis)), value.ndim)(axes)


def _curvature(member: Member, eta: Tree, direction: Tree) -> Array:
    """The variance of direction·T."""
    return trees.dot(direction, member.moments(eta)[1](direction))


def _tilt(member: Member, direction: Tree, power: float) -> Array:
    """log E[exp(power · direction·T)]. It is infinite where the tilted member does not exist."""
    eta = member.natural()

    def along(power: Array) -> Array:
        return member.log_partition(trees.add(eta, trees.scale(power, direction)))

    tilted = along(jnp.asarray(power, member.dtype))
    exists = ~jnp.isnan(tilted)
    if member.rough:
        # A formula such as log |Γ| turns finite again past a pole, where its slope jumps down.
        powers = jnp.linspace(0, power, 33, dtype=member.dtype)
        slopes = jax.vmap(jax.grad(along))(powers)
        exists &= (jnp.diff(slopes) >= -1e-3 * (1 + abs(slopes[1:]))).all()
    return jnp.where(exists, tilted, jnp.inf) - member.log_partition(eta)


def _second_difference(member: Member, direction: Tree) -> Array:
    """log(E[X²] / E[X]²), where log X is direction·T."""
    once, twice = (_tilt(member, direction, power) for power in (1, 2))
    direct = jnp.where(twice < jnp.inf, twice - 2 * once, jnp.inf)
    # Where the difference cancels, integrate ∇²A against a tent, with nodes dense near η.
    cancels = direct < 0.05
    nodes, weights = np.polynomial.legendre.leggauss(16)
    s = (nodes + 1) / 2
    powers = np.concatenate([s**2, 1 + s]).astype(member.dtype)
    tent = np.concatenate([s**3 * weights, (1 - s) * weights / 2]).astype(member.dtype)
    eta, step = member.natural(), trees.where(cancels, direction, 0)
    curvatures = jax.vmap(lambda p: _curvature(member, trees.add(eta, trees.scale(p, step)), step))
    return jnp.where(cancels, (tent * curvatures(powers)).sum(), direct)


def _log_mean(member: Member, read: Callable[[Tree], Array]) -> Array:
    eta = member.natural()
    return read(trees.zeros_like(eta)) + _by_entry(lambda e: _tilt(member, e, 1), read, eta)


def mean(member: Member) -> Array:
    """E[X]."""
    if (value := _delegated(member, mean, 0)) is not None:
        return value
    member = centred(member)
    if read := reader(member, "x"):
        return read(mean_params(member))
    if read := reader(member, "log_x"):
        return jnp.exp(_log_mean(member, read))
    return (
        _marginals(member, mean)
        if member.declaration.marginal
        else rule(member).expect(lambda x: x)
    )


def variance(member: Member) -> Array:
    """The variance of each entry of X."""
    if (value := _delegated(member, variance, 1)) is not None:
        return value
    member = centred(member)
    eta = member.natural()
    if read := reader(member, "x"):
        # Holding the unread leaves of η fixed keeps each entry's cost to that of the read ones.
        moving = jax.tree.unflatten(jax.tree.structure(eta), trees.reads(read, eta))

        def log_partition(new: Tree) -> Array:
            return member.log_partition(
                jax.tree.map(lambda m, a, b: a if m else b, moving, new, eta)
            )

        hessian = jax.linearize(jax.grad(log_partition), eta)[1]
        return _by_entry(lambda e: trees.dot(e, hessian(e)), read, eta)
    if read := reader(member, "log_x"):
        excess = jnp.expm1(_by_entry(lambda e: _second_difference(member, e), read, eta))
        return jnp.exp(2 * _log_mean(member, read) + jnp.log(excess))
    if member.declaration.marginal:
        return _marginals(member, variance)
    found = rule(member)
    offsets = found.x - found.mode()
    # Unlike the mean, this does not round with a large offset. If it is NaN, so is the result.
    centre = jnp.nan_to_num(found.average(offsets, 0))
    return found.average((offsets - centre) ** 2, 0)


def _log_stretch(member: Member) -> Array | float:
    """What a rule's values have gained from the motion of a scalar support's ends."""
    return 0.0 if member.event_shape() else member.domain().log_stretch()


def entropy(member: Member) -> Array:
    """A(η) − η·E[T] − E[log h]."""
    if parts := member.parts():
        return trees.add(*map(entropy, parts.values()))
    member = member.stable()
    eta, read = member.natural(), reader(member, "log_base")
    if not (read or member.declaration.marginal):
        found = rule(member)
        return found.log_total - found.average(found.values, 1) + _log_stretch(member)
    log_partition, mean_t = jax.value_and_grad(member.log_partition)(eta)
    if read:
        log_base = read(mean_t)
    else:
        # log h must be a sum of one term for each entry, and log_base must return those terms.
        rules = _marginals(member, lambda entry: rule(entry.stable()))
        terms = jax.vmap(lambda x: member.call(member.form.log_base, x), 1, 1)(rules.x)
        log_base = jax.vmap(partial(Rule.average, floor=1))(rules, terms).sum()
    return log_partition - statistics.inner(eta, mean_t) - log_base


def fisher(member: Member, names: tuple[str, ...], coords: str) -> Array:
    """JᵀHJ, where H = ∇²A and J is the Jacobian of η in the chosen coordinates."""
    if coords == "natural":
        eta = member.natural()
        return linalg.gram(linalg.columns(lambda step: step, eta), member.moments(eta)[1])
    if not names:
        return jnp.zeros((0, 0), member.dtype)
    member = member.stable()
    values = [member[name] for name in names]
    eta, jacobian = jax.linearize(
        lambda values: member.at(dict(zip(names, values, strict=True))).natural(), values
    )
    information = linalg.gram(linalg.columns(jacobian, values), member.moments(eta)[1])
    return jnp.where(member.interior(names), information, jnp.nan)
