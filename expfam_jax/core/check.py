"""Holding a declaration to its word, by numerical integration in float64."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import random, statistics, trees
from expfam_jax.core import cubature, density, derive, sampling, tails
from expfam_jax.core.family import Family
from expfam_jax.core.maximum import Problem, Summary
from expfam_jax.core.member import Member, hook
from expfam_jax.sets import Integers
from expfam_jax.trees import Params, Tree

_TOLERANCE, _DRAWS = 1e-6, 2**14
# What it means if the claim is false, a computed value, and what that should equal.
Claim = tuple[str, Tree, Tree]
Expect = Callable[[Callable[[Array], Tree]], Tree]


class DeclarationError(ValueError):
    """A family's functions contradict one another."""


def check(family: Family, **params: Any) -> None:
    """Raise `DeclarationError`, naming the fault, unless the declaration is consistent.

    It tests that the density normalises, that ∇A = E[T], that the parameters are identified and
    that every hook agrees, at the `params` of one member or else at a few ordinary ones. A family
    of vectors is tested in two or three dimensions.

    >>> import expfam_jax as ef
    >>> ef.check(ef.poisson)
    """
    if not isinstance(family, Family):
        raise TypeError(f"check needs a family, not {type(family).__name__}")
    declaration, chosen = family.declaration, family.given(**params)
    if any(declaration.batch_shapes(chosen.fixed).values()):
        raise ValueError("check tests one member at a time, so its values must have no batch axes")
    outline, dim = declaration.outline, chosen.size()
    if declaration.needs_dim and not dim:
        dim = 3 if math.prod(outline.step_shape(outline.shape(3))) < 3 else 2
    faults: list[str] = []

    @jax.jit
    def measure(values: Params) -> list[tuple[Array, ...]]:
        claims = list(_claims(blank.at(values)))
        faults[:] = [claim[0] for claim in claims]
        return [tuple(map(trees.flatten, trees.cast(claim[1:], float))) for claim in claims]

    with jax.core.eval_context(), jax.enable_x64(True):
        blank = Member.blank(declaration, np.dtype(np.float64), dim)
        try:
            blank.shapes()
        except TypeError as error:
            raise DeclarationError(str(error)) from error
        for values in _members(chosen, blank):
            results = jax.device_get(measure(values))
            for fault, (actual, expected) in zip(faults, results, strict=True):
                if not np.allclose(actual, expected, _TOLERANCE, _TOLERANCE):
                    at = ", ".join(f"{name}={np.round(value, 4)}" for name, value in values.items())
                    found = f"found {actual[:4].squeeze()}, expected {expected[:4].squeeze()}"
                    raise DeclarationError(f"{family.name}: {fault} ({found}, at {at})")


def _members(chosen: Family, blank: Member) -> Iterator[Params]:
    rng, fixed = np.random.default_rng(0), trees.cast(chosen.fixed, blank.dtype)
    wanted = 3 if chosen.params else 1
    for _ in range(100):
        values = {}
        for name, set_ in blank.chart(chosen.params).items():
            origin = set_.origin(blank.dim or 0, blank.dtype)
            step = rng.uniform(0.3, 1.3, set_.step_shape(origin.shape)) / math.sqrt(origin.size)
            values[name] = set_.move(origin, jnp.asarray(step * (3 if set_.discrete else 1)))
        member = blank.at(fixed | values)
        if member.valid() and not _is_constant(member):
            yield member.values
            if not (wanted := wanted - 1):
                return
    raise ValueError(f"check found no ordinary member of {chosen.name}: pass the parameters of one")


def _is_constant(member: Member) -> bool:
    support = member.support()
    return isinstance(support, Integers) and bool(support.low == support.high)


def _claims(member: Member) -> Iterator[Claim]:
    x, mass = cubature.rule(member)

    def expect(function: Callable[[Array], Tree]) -> Tree:
        values = jax.vmap(lambda x: statistics.dense(function(x)))(x)
        return jax.tree.map(lambda v: jnp.tensordot(mass, v, 1), values)

    declaration = member.declaration
    yield "log_partition is not finite", jnp.isfinite(derive.log_partition(member)), True
    yield (
        "the density does not integrate to 1; see log_partition, log_base and support",
        mass.sum(),
        1,
    )
    mean_t = expect(member.statistics)
    yield "the gradient of log_partition is not E[T]", derive.mean_params(member), mean_t
    at = {n: member[n] for n in declaration.params if n not in declaration.structural}
    independence = member.chart(at).basis(member.local(at), at).independence
    yield "the parameters are not identified", independence > 1e-9, True
    for name, spelling in declaration.spellings.items():
        back = member.at({name: member[name]})[spelling.of]
        yield f"the spelling {name!r} does not convert back", back, member[spelling.of]
    if declaration.stable.at_pivot:
        pivot, eta, log_partition = density.constants(member)
        full = (own := member.stable(pivot)).natural()
        yield "at_pivot gives another η", density.filled(eta, full), full
        yield "at_pivot gives another A", log_partition, own.log_partition(full)
    # A sum's points may lie between the integers.
    snap = jnp.floor if declaration.outline.discrete else jnp.asarray
    miss = expect(lambda x: abs(density.log_prob(member, snap(x)) - member.log_density(snap(x))))
    yield "the stable form is another density", miss, 0
    if declaration.stable.screens:
        trials = jnp.array([-1e30, -2, -1, -0.5, 0, 0.5, 1, 2, 1e30, np.inf, -np.inf, np.nan])
        points = jax.vmap(lambda value: jnp.full(member.event_shape(), value))(trials)
        unseen = jax.vmap(trees.finite)(jax.vmap(member.statistics)(points))
        unseen &= ~jax.vmap(member.support().interior)(points)
        yield "screens is set, but T is finite off the support", unseen.any(), False
    yield from _moment_hooks(member, expect)
    yield from _fitting_hooks(member, expect)
    yield from _tail_hooks(member, x, mass)
    if declaration.sampler:
        yield from _sampler(member)
    if declaration.moments:
        mean = expect(jnp.asarray)
        for function, terms in ((derive.mean, x), (derive.variance, (x - mean) ** 2)):
            # The grid cannot vouch for a moment to which its farthest points still add.
            total, faint = (jnp.tensordot(m, terms, 1) for m in (mass, mass * (mass < 1e-12)))
            off = (abs(faint) < 1e-5 * abs(total)) & ~jnp.isclose(
                function(member), total, 1e-2, 1e-6
            )
            yield f"the moments hook gives a wrong {function.__name__}", off.any(), False


def _moment_hooks(member: Member, expect: Expect) -> Iterator[Claim]:
    affine, marginal, stable = (
        member.declaration.affine,
        member.declaration.marginal,
        member.stable(),
    )

    def miss(name: str, function: Callable[[Array], Array], x: Array) -> Array:
        t = statistics.dense(stable.statistics(x))
        return abs(stable.call(getattr(affine, name), t) - function(x)).max()

    for name, function in (("x", jnp.asarray), ("log_x", jnp.log), ("log_base", stable.log_base)):
        if getattr(affine, name, None):
            yield (
                f"affine.{name} does not recover it from T",
                expect(partial(miss, name, function)),
                0,
            )
    fault, mean = "the affine or marginal hook gives a wrong", expect(jnp.asarray)
    if marginal or (affine and affine.log_base):
        yield f"{fault} entropy", derive.entropy(member), -expect(member.log_density)
    if marginal or (affine and affine.x):
        yield f"{fault} mean", derive.mean(member), mean
        yield f"{fault} variance", derive.variance(member), expect(lambda x: (x - mean) ** 2)


def _tail_hooks(member: Member, x: Array, mass: Array) -> Iterator[Claim]:
    declaration = member.declaration
    if not (declaration.log_tails or declaration.quantile):
        return
    p, step = jnp.array([0.01, 0.43, 0.97]), float(declaration.outline.discrete)
    quantiles = jax.vmap(lambda p: tails.quantile(member, p))(p) if declaration.quantile else p
    points = jnp.concatenate([quantiles, jnp.floor(x) if step else x])
    both = jnp.stack([points, points - 1]) if step else points[None]
    below, above = jnp.exp(jnp.array(trees.vmap(partial(tails.log_tails, member), 2)(both)))
    fault, at_x = "the log_tails hook is not the cdf", below[0, 3:]
    yield f"{fault} and its complement", abs(below + above - 1).max(), 0
    if step:
        each = jnp.exp(jax.vmap(member.log_density)(points[3:]))
        yield fault, mass @ abs(at_x - below[1, 3:] - each), 0
    else:
        # A cdf makes X uniform.
        yield fault, [mass @ at_x, mass @ at_x**2], [1 / 2, 1 / 3]
    if declaration.quantile:
        found = jnp.clip(p, below[1, :3], below[0, :3]) if step else below[0, :3]
        yield "the quantile hook does not invert the cdf", found, p


def _sampler(member: Member) -> Iterator[Claim]:
    """The mean of T over draws must be ∇A, and follow it as the parameters move."""
    declaration, keys = member.declaration, random.keys(jax.random.key(0), _DRAWS)
    at = {n: member[n] for n in declaration.params if n not in declaration.structural}
    chart = member.chart(at)

    def errors(shift: Array) -> Array:
        steps = {
            name: zero + shift * (1 + i) for i, (name, zero) in enumerate(chart.zero(at).items())
        }
        moved = member.at(chart.move(at, steps))
        t = jax.vmap(
            lambda key: trees.flatten(statistics.dense(moved.statistics(sampling.draw(moved, key))))
        )(keys)
        return t - trees.flatten(derive.mean_params(moved))

    found = (
        [errors(jnp.zeros(()))] if declaration.outline.discrete else jax.jvp(errors, (0.0,), (1.0,))
    )
    for fault, error in zip(
        ("draws from another distribution", "is not reparameterised"), found, strict=False
    ):
        near = abs(error.mean(0)) <= 5 * error.std(0) / math.sqrt(_DRAWS) + _TOLERANCE
        yield f"the sampler {fault}", near.all(), True


def _fitting_hooks(member: Member, expect: Expect) -> Iterator[Claim]:
    """Each way to summarise the member's own distribution must lead back to it."""
    declaration, eta, stable = member.declaration, member.natural(), member.stable()
    found = hook(member, declaration.parameters, eta)
    yield "the parameters hook does not invert natural", member.at(found).natural(), eta
    if not (
        declaration.inverse or declaration.guess or declaration.stable is not declaration.plain
    ):
        return
    given = {name: member[name] for name in declaration.structural}
    problem = Problem.of(Member.blank(declaration, member.dtype, member.dim), given)
    summaries = {"inverse or guess": Summary(expect(stable.statistics), stable["pivot"], given)}
    if stable.form.from_plain and (converted := problem.convert(expect(member.statistics), given)):
        summaries["from_plain"] = converted[0]
    if stable.form.data_pivot:
        centre = expect(stable.coordinates)
        spread = expect(lambda x: jax.tree.map(abs, trees.subtract(stable.coordinates(x), centre)))
        described = {"centre": centre, "spread": spread, "largest": trees.add(centre, spread)}
        pivot = problem.blank.at(given | described).call(stable.form.data_pivot)
        summaries["data_pivot"] = Summary(expect(member.stable(pivot).statistics), pivot, given)
    for name, summary in summaries.items():
        yield f"the {name} hook leads elsewhere", member.at(problem.invert(summary)).natural(), eta
    for name in problem.free if len(problem.free) > 1 else ():
        known = given | {name: member[name]}
        if (part := Problem.of(problem.blank, known)).inverts:
            found = part.exact(summaries["inverse or guess"]._replace(given=known))
            yield f"the inverse hook is wrong given {name}", member.at(found).natural(), eta
