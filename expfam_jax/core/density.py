"""The log-density of one member, its score, and its divergence from another."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import statistics, trees
from expfam_jax.core.affine import reader
from expfam_jax.core.declaration import arguments
from expfam_jax.core.member import Member
from expfam_jax.special import elementary
from expfam_jax.trees import Params, Tree

_HUGE = 2.0**100


def constants(member: Member) -> tuple[Tree, Tree, Array]:
    """The part of `log_prob` that does not depend on x: the pivot, η and A."""
    member = member.stable()
    if member.form.at_pivot:
        pivot = member.form.pivot and member.at({"alone": True}).call(member.form.pivot)
        eta, log_partition = member.at({"pivot": pivot}).call(member.form.at_pivot)
        return pivot, eta, log_partition
    eta = member.natural()
    if member.rough:
        # At η = +inf, as for a certain success, η·T and A must be finite to cancel.
        eta = jax.tree.map(lambda a: jnp.where(a == jnp.inf, _HUGE, a), eta)
    return member["pivot"], eta, member.log_partition(eta)


def filled(simple: Tree, eta: Tree) -> Tree:
    """The η that `at_pivot` gives, with the shapes and the derivatives of the form's own `eta`."""
    return jax.tree.map(lambda a, b: elementary.known(0.0 if b is None else b, a), eta, simple)


def log_prob(member: Member, x: Array, known: tuple[Tree, Tree, Array] | None = None) -> Array:
    """η·T(x) + log h(x) − A(η)."""
    if parts := member.parts():
        values = member.support().split(x, nested=False)
        terms = [log_prob(part, values[name]) for name, part in parts.items()]
        possible = trees.every(term != -jnp.inf for term in terms) | jnp.isnan(x).any()
        return jnp.where(possible, trees.add(*terms), -jnp.inf)
    pivot, eta, log_partition = known or constants(member)
    member, known_eta = member.stable(pivot).at({"pivot": pivot}), eta
    support, missing = member.support(), jnp.isnan(x).any()
    inside, moves = support.contains(x), member.form.at_pivot and member.form.pivot
    at_x = member.at(trees.guard(inside, member.params()))
    x, eta = trees.guard(inside, (x, eta))
    if moves:
        # Guarding the pivot instead would repeat its work, such as a factorisation, for every x.
        x = jnp.where(inside, x, lax.stop_gradient(support.origin(member.dim or 0, member.dtype)))
    t, log_base = at_x.statistics(x), at_x.base_terms(x)
    read = None if support.discrete or moves else reader(member, "log_base")
    if read and any(trees.reads(read, eta)):
        # On an edge T and log h are both infinite, and only their joint coefficient has a limit.
        edge = ~elementary.is_finite(log_base.sum())
        constant, slope = jax.value_and_grad(read)(trees.zeros_like(eta))
        eta = trees.add(eta, trees.where(edge, slope, 0))
        log_base = jnp.where(edge, constant, log_base.sum())
    value = statistics.total((statistics.products(eta, t), -log_partition, log_base))
    if member.rough:
        value = jnp.where(
            (trees.largest(known_eta) == _HUGE) & (value < -_HUGE / 2), -jnp.inf, value
        )
    return jnp.where(inside, value, jnp.where(missing, jnp.nan, -jnp.inf))


def _summed_rise(p: Member, q: Member) -> tuple[Array, Tree]:
    """A(η_q) − A(η_p) and ∇A(η_p) about p's pivot. Each is summed about its own, not to cancel."""

    def log_partition(eta: Tree) -> tuple[Array, Array]:
        return (rule := p.rule(eta)).log_integral(), rule.mode()

    (at_p, x), slope = jax.value_and_grad(log_partition, has_aux=True)(p.natural())
    return q.stable(p["pivot"]).unnormalised(x) - q.stable().log_density(x) - at_p, slope


def kl(p: Member, q: Member) -> Array:
    """A(η_q) − A(η_p) − ∇A(η_p)·(η_q − η_p), for members that differ only in η."""
    if p.declaration.parts:
        return trees.add(*map(kl, p.parts().values(), q.parts().values()))
    p = p.stable()
    eta_p, eta_q = p.natural(), q.stable(p["pivot"]).natural()
    # Only a constant is sure to round as η_q does where q is p, and the pivot must serve q too.
    simpler, pivot = p.form.at_pivot, p.form.pivot
    if simpler and pivot and not arguments(simpler, 0) and "alone" not in arguments(pivot, 0):
        eta_p = filled(constants(p)[1], eta_p)
    if not p.form.log_partition:
        rise, slope = _summed_rise(p, q)
    else:
        at_p, slope = jax.value_and_grad(p.log_partition)(eta_p)
        known = simpler and not pivot
        rise = constants(q)[2] - constants(p)[2] if known else p.log_partition(eta_q) - at_p
    value = rise - statistics.inner(trees.subtract(eta_q, eta_p), slope)
    if p.form.log_partition:
        value = jnp.where(jnp.isnan(value), jnp.inf, value)  # Both terms overflowed.
    # Rounding may not make it negative, and the correction may not cost it its curvature.
    return value - lax.stop_gradient(jnp.minimum(value, 0))


def score(member: Member, x: Array, names: tuple[str, ...]) -> Params:
    """The gradient of `log_prob` in the named parameters."""
    at = {name: member[name] for name in names}
    value, gradient = jax.value_and_grad(lambda params: log_prob(member.at(params), x))(at)
    defined = member.interior(names) & member.support().contains(x) & ~jnp.isnan(value)
    return trees.where(defined, gradient, np.nan)
