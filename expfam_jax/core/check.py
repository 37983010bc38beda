"""Holding a declaration to its word, by numerical integration in float64."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import sets, statistics, trees
from expfam_jax.core import derive, quadrature
from expfam_jax.core.family import Family
from expfam_jax.core.maximum import Problem, Summary
from expfam_jax.core.member import Member, hook
from expfam_jax.trees import Params, Tree

_TOLERANCE = 1e-6
_MOST_AXES = 3
# What was computed, what it should equal, and what it means if it does not.
Claim = tuple[str, Tree, Tree]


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
    declaration = family.declaration
    chosen = family.given(**params)
    if chosen._batch_shape({}):
        raise ValueError("check tests one member at a time, so its values must have no batch axes")
    dim = chosen._dim({})
    if declaration.needs_dim and not dim:
        dim = 2 if declaration.outline.step_shape(declaration.outline.shape(3)) == (3,) else 3
    with jax.core.eval_context(), jax.enable_x64(True):
        blank = family._blank(np.dtype(np.float64), dim)
        try:
            blank.shapes()
        except TypeError as error:
            raise DeclarationError(str(error)) from error
        faults: list[str] = []

        @jax.jit
        def measure(values: Params) -> list[tuple[Array, Array]]:
            claims = list(_claims(blank.at(values)))
            faults[:] = [claim[0] for claim in claims]
            return [(trees.flatten(a), trees.flatten(b)) for _, a, b in claims]

        for values in _members(chosen, blank):
            for (actual, expected), fault in zip(
                jax.device_get(measure(values)), faults, strict=True
            ):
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


def _grid(member: Member) -> tuple[Array, Array]:
    """Points that cover a support of vectors, and the measure that each stands for."""
    support, shape = member.support(), member.event_shape()
    axes = math.prod(support.step_shape(shape))
    if axes > _MOST_AXES:
        raise ValueError(f"check integrates over at most {_MOST_AXES} dimensions, not {axes}")
    count = (512, 400, 100)[axes - 1]
    line, spacing = np.linspace(-4, 4, count, retstep=True)
    if isinstance(support, sets.Sphere):
        line, spacing = line * 5, spacing * 5
    if support.discrete:
        line, spacing = np.arange(count, dtype=float), 1
    u = np.array(list(itertools.product(line, repeat=axes)))
    if isinstance(support, sets.Compositions):
        x = jnp.concatenate([u, support.total - u.sum(1, keepdims=True)], 1)
        return x, jax.vmap(support.contains)(x).astype(x.dtype)
    origin = support.origin(shape[-1], member.dtype)

    def point(u: Array) -> Array:
        return support.move(origin, jnp.sinh(u))

    def measure(u: Array) -> Array:
        # A sphere has its area. Any other set has the volume of the entries that are free.
        jacobian = jax.jacfwd(point)(u)
        if isinstance(support, sets.Sphere):
            return jnp.prod(abs(jnp.diagonal(jnp.linalg.qr(jacobian, "r"))))
        free = jacobian[np.tril_indices(shape[0])] if support.ndim == 2 else jacobian[:axes]
        return abs(jnp.linalg.det(free))

    x, weights = jax.vmap(point)(u), jax.vmap(measure)(u) * spacing**axes
    if isinstance(support, sets.Sphere):  # Steps reach only the near half.
        x, weights = jnp.concatenate([x, -x]), jnp.tile(weights, 2)
    return x, jnp.where(jax.vmap(support.interior)(x), weights, 0)


def _claims(member: Member) -> Iterator[Claim]:
    declaration, eta = member.declaration, member.natural()
    log_partition, mean_t = jax.value_and_grad(member.log_partition)(eta)
    yield "log_partition is not finite", jnp.isfinite(log_partition), jnp.asarray(True)

    def plain(x: Array) -> Array:
        return member.log_kernel(member.statistics(x)) + member.log_base(x)

    if member.event_shape():
        x, weights = _grid(member)
        mass = jnp.where(weights > 0, weights * jnp.exp(jax.vmap(plain)(x)), 0)
    else:
        x, _, _, mass, _ = quadrature.rule(member)
    x = trees.where(mass > 1e-300, x, x[jnp.argmax(mass)][None])

    def expect(function: Any) -> Tree:
        values = jax.vmap(lambda x: statistics.dense(function(x)))(x)
        return jax.tree.map(lambda v: jnp.tensordot(mass, v, 1), values)

    yield (
        "the density does not integrate to 1: check log_partition, log_base and support",
        mass.sum(),
        jnp.ones(()),
    )
    yield (
        "the gradient of log_partition is not the mean of statistics",
        mean_t,
        expect(member.statistics),
    )
    free = tuple(n for n in declaration.params if n not in declaration.structural)
    at = {name: member[name] for name in free}
    independence = member.chart(at).basis(member.local(at), at).independence
    yield (
        "the parameters are not identified: some change in them changes nothing",
        independence > 1e-9,
        jnp.asarray(True),
    )

    for name, spelling in declaration.spellings.items():
        back = member.at({name: member[name]})[spelling.of]
        yield f"the spelling {name!r} does not convert back", back, member[spelling.of]
    yield (
        "the stable form is another density",
        expect(lambda x: abs(derive.log_prob(member, x) - plain(x))),
        jnp.zeros(()),
    )

    if declaration.stable.screens:
        trials = np.array([-1e30, -2, -1, -0.5, 0, 0.5, 1, 2, 1e30, np.inf, -np.inf, np.nan])
        points = jnp.asarray(trials).reshape(-1, *[1] * (x.ndim - 1)) * jnp.ones(x.shape[1:])
        unseen = jax.vmap(
            lambda x: trees.finite(member.statistics(x)) & ~member.support().interior(x)
        )
        yield (
            "screens is set, but T is finite off the support",
            unseen(points).any(),
            jnp.asarray(False),
        )

    stable = member.stable()
    for name, function in (("x", lambda x: x), ("log_x", jnp.log), ("log_base", stable.log_base)):
        if read := getattr(declaration.affine, name, None):
            miss = expect(
                lambda x: abs(
                    stable.call(read, statistics.dense(stable.statistics(x))) - function(x)
                )
            )  # noqa: B023
            yield f"affine.{name} does not recover it from the statistics", miss, 0 * miss
    if declaration.affine or declaration.marginal:
        hooks, mean = "the affine or marginal hook gives a wrong", expect(lambda x: x)
        yield f"{hooks} entropy", derive.entropy(member), -expect(plain)
        if declaration.marginal or (declaration.affine and declaration.affine.x):
            yield f"{hooks} mean", derive.mean(member), mean
            yield f"{hooks} variance", derive.variance(member), expect(lambda x: (x - mean) ** 2)

    given = {name: member[name] for name in declaration.structural}
    blank = Member(declaration, declaration.stable, member.dtype, member.dim, {})
    problem = Problem(blank, free, whole=True)

    def same(found: Params) -> Tree:
        return member.at(found).natural()

    yield (
        "the parameters hook does not invert natural",
        same(hook(member, declaration.parameters, eta)),
        eta,
    )
    summaries = {"inverse hook": Summary(expect(stable.statistics), stable["pivot"], given)}
    if converted := problem.convert(mean_t, given):
        summaries["from_plain hook"] = converted[0]
    if blank.form.data_pivot:
        coordinates = lambda x: member.call(blank.form.coordinates or (lambda x: x), x)  # noqa: E731
        centre = expect(coordinates)
        spread = expect(lambda x: jax.tree.map(abs, trees.subtract(coordinates(x), centre)))
        described = {"centre": centre, "spread": spread, "largest": trees.add(centre, spread)}
        pivot = blank.at(given | described).call(blank.form.data_pivot)
        summaries["data_pivot hook"] = Summary(
            expect(member.stable(pivot).statistics), pivot, given
        )
    for name, summary in (
        summaries.items() if declaration.inverse or declaration.guess or blank.form.pivot else ()
    ):
        yield (
            f"the {name}, or a guess, leads to other parameters",
            same(problem.invert(summary)),
            eta,
        )
