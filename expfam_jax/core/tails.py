"""The cdf and the quantiles of one member with a scalar support."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import special, trees
from expfam_jax.core import derive
from expfam_jax.core.affine import reader
from expfam_jax.core.member import Member
from expfam_jax.integrals import tails
from expfam_jax.solvers import bracket


def _sums(member: Member) -> tails.Sums | None:
    """What every point's tails share, unless a hook gives them."""
    if member.declaration.log_tails:
        return None
    return tails.Sums.of(derive.rule(member))


@partial(jax.jit, static_argnames="far")
def _inner_tails(
    member: Member, sums: tails.Sums | None, x: Array, far: bool
) -> tuple[Array, Array]:
    """log cdf and log sf, at an x between the ends of the support."""
    if sums is None:
        return tuple(member.call(member.declaration.log_tails, x))
    eta, domain = member.natural(), member.domain()
    fixed, fixed_eta = lax.stop_gradient((member, eta))
    return tails.log_tails(member.integrand(eta), fixed.integrand(fixed_eta), domain, sums, x, far)


def _ordinary(member: Member, sums: tails.Sums | None) -> Array:
    """A point at which the tails can safely be worked out."""
    return lax.stop_gradient(
        sums.table.centre if sums else member.support().origin(0, member.dtype)
    )


def log_tails(member: Member, x: Array) -> tuple[Array, Array]:
    member = derive.centred(member)
    domain, sums = member.domain(), _sums(member)
    low, high = domain.ends()
    x = jnp.floor(lax.stop_gradient(x)) if domain.discrete else x
    inside = (x > low) & (x < high)
    known = ~jnp.isnan(x) & (sums is None or sums.sound)
    # A guard would make every point build a table of its own, and an ordinary x makes it needless.
    member = trees.guard(inside, member) if sums is None else member
    inner = _inner_tails(member, sums, jnp.where(inside, x, _ordinary(member, sums)), True)
    outer = (
        jnp.where(known, jnp.where(flag, 0, -jnp.inf), jnp.nan) for flag in (x >= high, x < high)
    )
    return trees.where(inside, inner, trees.cast(tuple(outer), member.dtype))


def log_cdf(member: Member, x: Array) -> Array:
    return log_tails(member, x)[0]


def log_sf(member: Member, x: Array) -> Array:
    return log_tails(member, x)[1]


def cdf(member: Member, x: Array) -> Array:
    return jnp.exp(log_cdf(member, x))


def _guess(member: Member, p: Array, q: Array, ends: tuple[Array, Array]) -> Array:
    """The quantile of a normal with the mean and variance of x or of log x, if A gives those."""
    read = reader(member, "x")
    if not (either := read or reader(member, "log_x")):
        return member.support().origin(0, member.dtype)
    mean_t, hessian = member.moments(member.natural())
    centre, direction = jax.value_and_grad(either)(mean_t)
    step = jnp.sqrt(trees.dot(direction, hessian(direction))) * special.normal_quantile(p, q)
    if not read:
        centre = jnp.exp(centre)
        step *= centre
    return bracket.advance(centre, step, *ends)


def _divide_by_slope(linear: Callable[[Array], Array], y: Array) -> Array:
    return special.divide(y, jnp.maximum(linear(jnp.ones_like(y)), jnp.finfo(y.dtype).tiny))


def invert(member: Member, p: Array, q: Array, far: bool) -> Array:
    """The quantile with probabilities p and q on its two sides, neither of which is 0."""
    if member.declaration.quantile:
        return member.call(member.declaration.quantile, p, q)
    member = derive.centred(member)
    domain, sums = member.domain(), _sums(member)
    fixed, fixed_sums, shares = lax.stop_gradient((member, sums, (p, q)))
    ends, eta = lax.stop_gradient(domain.ends()), fixed.natural()
    log_total = fixed_sums.log_total if fixed_sums else fixed.log_partition(eta)
    start = fixed_sums.guess(*shares) if fixed_sums else _guess(fixed, *shares, ends)

    def evaluate(x: Array) -> tuple[Array, Array, Array]:
        below, above = _inner_tails(fixed, fixed_sums, x, far)
        return below, above, fixed.integrand(eta)(x)[0] - log_total

    root = bracket.reach(evaluate, *shares, start, ends, domain.discrete, far)
    if domain.discrete:
        return root

    def miss(x: Array) -> Array:
        below, above = _inner_tails(member, sums, x, far)
        return below - above - (jnp.log(p) - jnp.log(q))

    # A quantile that has underflowed onto an end of the support stays there.
    inner = (root > ends[0]) & (root < ends[1]) & (abs(root) < jnp.finfo(root.dtype).max)
    start = jnp.where(inner, root, _ordinary(member, sums))
    smooth = lax.custom_root(miss, start, lambda _, x: x, _divide_by_slope)
    return jnp.where(inner, smooth, root)


def quantile(member: Member, p: Array) -> Array:
    inner = (p > 0) & (p < 1)
    share = jnp.where(inner, p, 0.5)
    domain = derive.centred(member).domain()
    low, high = domain.ends()
    x = jnp.where(
        inner,
        invert(member, share, 1 - share, far=True),
        jnp.where(p == 0, low + int(domain.discrete), high),
    )
    return jnp.where((p >= 0) & (p <= 1), lax.stop_gradient(x) if domain.discrete else x, jnp.nan)


FUNCTIONS = cdf, log_cdf, log_sf, quantile


def integrates(member: Member, function: Callable) -> bool:
    """Whether one of these functions takes a numerical integral for this family."""
    declaration = member.declaration
    if function is quantile and declaration.quantile:
        return False
    return not declaration.log_tails or (function is quantile and declaration.numerical)
