"""Holding a declaration to its word, by numerical integration in float64."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import statistics, trees
from expfam_jax.core import cubature, derive
from expfam_jax.core.family import Family
from expfam_jax.core.maximum import Problem, Summary
from expfam_jax.core.member import Member, hook
from expfam_jax.trees import Params, Tree

_TOLERANCE = 1e-6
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
    for _ in range(3 if chosen.params else 1):
        values = {}
        for name, set_ in chosen.params.items():
            origin = set_.origin(blank.dim or 0, blank.dtype)
            step = rng.uniform(0.3, 1.3, set_.step_shape(origin.shape)) / math.sqrt(origin.size)
            values[name] = set_.move(origin, jnp.asarray(step))
        yield fixed | values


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
    miss = expect(lambda x: abs(derive.log_prob(member, x) - member.log_density(x)))
    yield "the stable form is another density", miss, 0
    if declaration.stable.screens:
        trials = jnp.array([-1e30, -2, -1, -0.5, 0, 0.5, 1, 2, 1e30, np.inf, -np.inf, np.nan])
        points = jax.vmap(lambda value: jnp.full(member.event_shape(), value))(trials)
        unseen = jax.vmap(trees.finite)(jax.vmap(member.statistics)(points))
        unseen &= ~jax.vmap(member.support().interior)(points)
        yield "screens is set, but T is finite off the support", unseen.any(), False
    yield from _moment_hooks(member, expect)
    yield from _fitting_hooks(member, expect)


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
