"""The likelihood of a batch of datasets: its maximum, that maximum's derivatives, and its value."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from expfam_jax import statistics, trees
from expfam_jax.core import density
from expfam_jax.core.maximum import Problem
from expfam_jax.core.member import Member
from expfam_jax.data.frame import Frame
from expfam_jax.data.rows import Rows
from expfam_jax.inference import summary
from expfam_jax.inference.summary import Screened
from expfam_jax.solvers import implicit, linalg, scoring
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
    rounded: bool = field(metadata={"static": True})  # The data had to lose digits to float32.

    @classmethod
    def of(cls, frame: Frame) -> Self:
        rows, given, dtype = frame.rows(), frame.shared(), frame.data.dtype
        blank = Member.blank(frame.family.declaration, dtype, frame.dim)
        rounded = (
            frame.data.wide and dtype != jnp.float64 and not blank.declaration.outline.discrete
        )
        return cls(Problem.of(blank, given, rows.row.given), rows, given, rounded)

    def guard(self, flags: Array) -> Self:
        """The same, with no derivative passing to a dataset whose flag is false."""
        return dataclasses.replace(
            self, rows=self.rows.guard(flags), given=trees.guard(flags, self.given)
        )

    def _ends(self) -> tuple[Array, Array]:
        """Each dataset's least and greatest value."""
        high, low = summary.extreme(
            self.problem.blank, self.rows, self.given, lambda s: (s.x, -s.x)
        )
        return -low, high

    def blurred(self) -> Array:
        """Which datasets lost a visible part of their spread when they were `rounded`."""
        if not self.rounded:
            return jnp.asarray(False)
        low, high = lax.stop_gradient(self)._ends()
        return jax.vmap(jnp.any)((low < high) & (high - low < 1e-4 * abs(high)))

    def map_local(self, function: Callable[..., Tree], params: Params, *each: Tree) -> Tree:
        """`function(local, member, *each)`, with each dataset's mean log-likelihood near `params`.

        Unless values differ by row, the local has information but no gradient.
        """
        blank = self.problem.blank

        def of_row(safe: Screened, _: Params) -> Tree:
            member = safe.member.stable()
            at = {name: member[name] for name in params}
            local = member.local(at, statistics.dense(member.statistics(safe.x)))
            images = linalg.columns(local.jacobian, member.chart(at).zero(at))
            project = jax.vmap(trees.dot, (0, None))
            return (
                linalg.gram(images, local.hessian),
                project(images, local.residual),
                project(*jax.tree.map(abs, (images, local.magnitude))),
            )

        def one(params: Params, given: Params, averaged: Tree, *each: Tree) -> Tree:
            member = blank.at(given | params)
            if averaged is None:
                return function(member.at({"alone": True}).stable().local(params), member, *each)
            information, *vectors = averaged
            local = Local(trees.flatten, lambda z: (information * z).sum(1), *vectors)
            return function(local, member, *each)

        averaged = None
        if self.rows.row.given:
            averaged = summary.average(self.rows, blank.at, of_row, self.given | params)[0]
        batch = params, self.given, averaged, *each
        width = 4 * trees.size(trees.entry(params)) ** 2
        return trees.blockwise(lambda batch: jax.vmap(one)(*batch), batch, width)

    def value(self, params: Params) -> Array:
        """The mean log-density of each dataset's rows."""
        blank, values = self.problem.blank, self.given | params
        known = None
        if not self.rows.row.given:
            known = jax.vmap(lambda values: density.constants(blank.at(values)))(values)

        def log_prob(safe: Screened, each: Tree) -> Array:
            return density.log_prob(safe.member, safe.x, trees.guard(safe.used, each[1]))

        return summary.average(self.rows, lambda e: blank.at(e[0]), log_prob, (values, known))[0]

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

        lost = status == Status.NOT_CONVERGED
        edge = lax.cond(
            lost.any(), lambda: lost & jax.vmap(jnp.all)(jnp.equal(*self._ends())), lambda: lost
        )
        return jnp.where(edge, Status.BOUNDARY, status).astype(status.dtype)


@jax.custom_jvp
def maximize(likelihood: Likelihood) -> tuple[Params, Array, Array]:
    """Each dataset's estimate, in whichever spelling is most exact, its n and its `Status`."""
    return _search(likelihood)


@jax.custom_batching.custom_vmap
def _search(likelihood: Likelihood) -> tuple[Params, Array, Array]:
    problem, given = likelihood.problem, likelihood.given
    reading = summary.read(problem, likelihood.rows, given)
    valid = jax.vmap(lambda values: problem.blank.at(values).valid())(given) if given else True
    possible = reading.possible & valid
    wanted = possible & (reading.n > 0)
    if problem.needs_rows:
        params, status = likelihood._solve_by_row(reading, wanted)
    else:
        params, status = problem.solve(reading.summary, wanted)
    status = jnp.where(wanted, status, jnp.where(possible, Status.EMPTY, Status.OUT_OF_SUPPORT))
    if not problem.decided_by_hooks:
        status = likelihood._name_the_edge(status)
    status = jnp.where(wanted & likelihood.blurred(), Status.NOT_CONVERGED, status).astype(
        jnp.int32
    )
    return problem.limit(params, status), reading.n, status


@_search.def_vmap
def _search_all(count: int, batched: list[Tree], likelihood: Likelihood) -> tuple[Tree, Tree]:
    """Make the mapped axis part of the batch, or vmap would take every branch for every dataset."""
    stacked = jax.tree.map(
        lambda a, mapped: a if mapped else jnp.broadcast_to(a, (count, *a.shape)),
        likelihood,
        *batched,
    )
    merged = dataclasses.replace(
        stacked, rows=stacked.rows.merged(), given=trees.merge(stacked.given)
    )
    results = jax.tree.map(
        lambda a: a.reshape(count, len(a) // max(count, 1), *a.shape[1:]), _search(merged)
    )
    return results, jax.tree.map(lambda _: True, results)


def _follow(likelihood: Likelihood, solution: Params, status: Array) -> tuple[Params, Array]:
    """The estimate and n, as functions that can be differentiated at the solution."""
    problem = likelihood.problem
    ok = problem.follows(solution, status)
    likelihood = likelihood.guard(ok)
    reading = summary.careful(problem, likelihood.rows, likelihood.given)
    if problem.needs_rows:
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
        likelihood = jax.tree.unflatten(
            structure, [changed.get(i, leaf) for i, leaf in enumerate(leaves)]
        )
        return *_follow(likelihood, lax.stop_gradient(solution), status), status

    return result, jax.jvp(follow, ({i: leaves[i] for i in moving},), (moving,))[1]


maximize.defjvp(_maximize_jvp, symbolic_zeros=True)
