"""The likelihood of a batch of datasets: its maximum, that maximum's derivatives, and its value."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from expfam_jax import statistics, trees
from expfam_jax.core import derive
from expfam_jax.core.maximum import Problem
from expfam_jax.core.member import Member
from expfam_jax.data.rows import Rows
from expfam_jax.inference import summary
from expfam_jax.inference.summary import Screened
from expfam_jax.solvers import implicit, scoring
from expfam_jax.solvers.linalg import Basis
from expfam_jax.solvers.scoring import Local
from expfam_jax.solvers.status import Status
from expfam_jax.trees import Params, Tree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Likelihood:
    """Datasets, the values given for each, and the problem that they pose.

    Where a given value differs from row to row, so does A, and no summary is enough. Every step
    then averages over the rows.
    """

    problem: Problem = field(metadata={"static": True})
    rows: Rows
    given: Params

    def guard(self, flags: Array) -> "Likelihood":
        return Likelihood(self.problem, self.rows.guard(flags), trees.guard(flags, self.given))

    def _average(self, function: Callable[[Screened], Tree], params: Params) -> Tree:
        bind = self.problem.blank.at
        return summary.average(self.rows, bind, lambda s, _: function(s), self.given | params)[0]

    def map_local(self, function: Callable[..., Tree], params: Params, *each: Tree) -> Tree:
        """`function(local, member, *each)`, with each dataset's mean log-likelihood near `params`.

        Unless values differ by row, the local has information but no gradient.
        """
        blank = self.problem.blank

        def of_row(safe: Screened) -> Tree:
            member = safe.member.stable()
            at = {name: member[name] for name in params}
            local = member.local(at, statistics.dense(member.statistics(safe.x)))
            zero, unravel = ravel_pytree(member.chart(at).zero(at))
            images = jax.vmap(lambda z: local.jacobian(unravel(z)))(
                jnp.eye(len(zero), dtype=zero.dtype)
            )
            project = jax.vmap(trees.dot, (0, None))
            return (
                jax.vmap(lambda image: project(images, local.hessian(image)))(images),
                project(images, local.residual),
                project(*jax.tree.map(abs, (images, local.magnitude))),
            )

        def one(params: Params, given: Params, averaged: Tree, *each: Tree) -> Tree:
            member = blank.at(given | params)
            if averaged is None:
                return function(member.stable().local(params), member, *each)
            information, *vectors = averaged
            local = Local(trees.flatten, lambda z: (information * z).sum(1), *vectors)
            return function(local, member, *each)

        averaged = self._average(of_row, params) if self.rows.row.given else None
        batch = params, self.given, averaged, *each
        width = 4 * trees.size(trees.entry(params)) ** 2
        return trees.blockwise(lambda batch: jax.vmap(one)(*batch), batch, width)

    def value(self, params: Params) -> Array:
        """The mean log-density of each dataset's rows."""
        blank, values = self.problem.blank, self.given | params
        known = (
            None
            if self.rows.row.given
            else jax.vmap(lambda v: derive.constants(blank.at(v)))(values)
        )
        return summary.average(
            self.rows,
            lambda each: blank.at(each[0]),
            lambda safe, each: derive.log_prob(
                safe.member, safe.x, trees.guard(safe.used, each[1])
            ),
            (values, known),
        )[0]

    def _solve_by_row(self, reading: summary.Reading, wanted: Array) -> tuple[Params, Array]:
        problem = self.problem
        exact, start, inside = jax.vmap(problem.start)(reading.summary)
        start = jax.vmap(problem.first_spelling)(reading.summary.given, exact | start)

        def propose(local: Local, member: Member, at: Params, by: Params) -> scoring.Proposal:
            return scoring.propose(local, member.chart(at), at, by)

        return problem.maximize(
            lambda at, by: self.map_local(propose, at, at, by), start, wanted, inside, False
        )

    def _name_the_edge(self, status: Array) -> Array:
        """Where the solver found no maximum and the data are constant, there is none."""

        def constant() -> Array:
            blank, ends = self.problem.blank, lambda safe: (safe.x, -safe.x)
            high, low = summary.extreme(blank, self.rows, self.given, ends)
            return jax.vmap(jnp.all)(high == -low)

        lost = status == Status.NOT_CONVERGED
        edge = lax.cond(lost.any(), lambda: lost & constant(), lambda: lost)
        return jnp.where(edge, Status.BOUNDARY, status).astype(status.dtype)


@jax.custom_jvp
def maximize(likelihood: Likelihood) -> tuple[Params, Array, Array]:
    """Each dataset's estimate, in whichever spelling is most exact, its n and its `Status`."""
    problem, given = likelihood.problem, likelihood.given
    reading = summary.read(problem, likelihood.rows, given)
    possible = reading.possible & jax.vmap(lambda g, _: problem.blank.at(g).valid())(
        given, reading.n
    )
    wanted = possible & (reading.n > 0)
    if likelihood.rows.row.given:
        params, status = likelihood._solve_by_row(reading, wanted)
    else:
        params, status = problem.solve(reading.summary, wanted)
    status = jnp.where(wanted, status, jnp.where(possible, Status.EMPTY, Status.OUT_OF_SUPPORT))
    status = status.astype(jnp.int32)
    if not problem.decided_by_hooks:
        status = likelihood._name_the_edge(status)
    return problem.limit(params, status), reading.n, status


def _follow(likelihood: Likelihood, solution: Params, ok: Array) -> tuple[Params, Array]:
    """The estimate and n, as functions that can be differentiated at the solution."""
    likelihood = likelihood.guard(ok)
    problem = likelihood.problem
    reading = summary.careful(problem, likelihood.rows, likelihood.given)
    if likelihood.rows.row.given:
        chart = problem.blank.chart(solution)
        steps = lax.stop_gradient(likelihood).map_local(
            lambda local, _, at: implicit.unit_steps(local, chart, at), solution, solution
        )
        params = implicit.differentiable(likelihood.value, chart, solution, steps)
    else:
        params = problem.differentiable(reading.summary, solution)
    return trees.where(ok, (params, reading.n), 0)


def _maximize_jvp(primals: tuple[Likelihood], tangents: tuple[Likelihood]) -> tuple[Tree, Tree]:
    solution, _, status = result = maximize(*primals)
    leaves, structure = jax.tree.flatten(primals[0])
    moving = {
        i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not isinstance(t, SymbolicZero)
    }

    def follow(changed: dict[int, Array]) -> Any:
        likelihood = structure.unflatten(changed.get(i, leaf) for i, leaf in enumerate(leaves))
        return *_follow(likelihood, lax.stop_gradient(solution), status == Status.OK), status

    return result, jax.jvp(follow, ({i: leaves[i] for i in moving},), (moving,))[1]


maximize.defjvp(_maximize_jvp, symbolic_zeros=True)


def map_deviations(
    likelihood: Likelihood, function: Callable[[Basis, Callable], Tree], estimate: Params, n: Array
) -> Tree:
    """`function(basis, deviation)` for each dataset.

    `deviation(step)` is a change in the reported parameters. Over the basis, the outer products of
    these changes sum to the covariance of the estimate.
    """
    problem = likelihood.problem

    def one(local: Local, member: Member, at: Params, given: Params, n: Array) -> Tree:
        chart = member.chart(at)
        _, change = jax.linearize(
            lambda step: problem.first_spelling(given, chart.move(at, step)), chart.zero(at)
        )
        shrink = lax.rsqrt(n.astype(member.dtype))
        return function(chart.basis(local, at), lambda step: trees.scale(shrink, change(step)))

    return likelihood.map_local(one, estimate, estimate, likelihood.given, n)
