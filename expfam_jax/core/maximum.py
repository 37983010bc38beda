"""From mean statistics to the members that maximise the likelihood: the inverse of ∇A."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.core.member import Member, hook
from expfam_jax.sets import Truncated
from expfam_jax.solvers import implicit, scoring
from expfam_jax.solvers.status import Status
from expfam_jax.trees import Params, Tree


class Summary(NamedTuple):
    """What the likelihood needs of a dataset: the mean of T about a pivot, and given values."""

    t: Tree
    pivot: Tree
    given: Params


@dataclass(frozen=True)
class Problem:
    """The maximum-likelihood problem for the `free` parameters, in the form of `blank`.

    Hooks solve for every natural parameter at once. Unless that is `whole`ly the task, what they
    find is only a start, except that an `inverse` which asks for the given ones still `inverts`.
    Methods take batches unless they say otherwise.
    """

    blank: Member
    free: tuple[str, ...]
    whole: bool = False
    inverts: bool = False
    hooks: bool = False
    needs_rows: bool = False

    @classmethod
    def of(cls, blank: Member, given: Iterable[str], by_row: Iterable[str] = ()) -> Self:
        """The problem of finding every parameter that is not given, for all rows or `by_row`."""
        declaration, name = blank.declaration, blank.declaration.name
        known = set(map(declaration.first, [*given, *by_row]))
        free = tuple(n for n in declaration.params if n not in known)
        if needed := [n for n in free if n in declaration.structural]:
            raise ValueError(
                f"{name} needs {needed[0]} to be known: use {name}.given({needed[0]}=...)"
            )
        if not free:
            raise ValueError(f"every parameter of {name} is given, so none is left to find")
        blank.shapes()

        natural, varying = known - declaration.structural, set(map(declaration.first, by_row))
        asked = declaration.asked(declaration.inverse, 1)
        inverts = bool(declaration.inverse) and natural <= asked - varying
        # An exact inverse still holds for the mean of T, unless it or η reads what varies.
        readers = declaration.plain.natural, *(s.to for s in declaration.spellings.values())
        read = asked.union(*(declaration.asked(function, 0) for function in readers))
        summarised = inverts and not declaration.guess and varying.isdisjoint(read)
        stable = dataclasses.replace(blank, form=declaration.stable)
        return cls(stable, free, not natural, inverts, True, bool(varying) and not summarised)

    @property
    def decided_by_hooks(self) -> bool:
        """Whether the hooks tell the datasets that have no maximum."""
        declaration = self.blank.declaration
        trusted = declaration.guess and not declaration.numerical
        return self.inverts or (self.whole and self.hooks and bool(trusted))

    @property
    def full(self) -> bool:
        """Whether the free parameters fill the space of η, which makes scoring Newton's method."""
        blank = self.blank.plain()
        sets = blank.chart(self.free).values()
        freedom = sum(math.prod(s.step_shape(s.shape(blank.dim or 0))) for s in sets)
        return self.whole and freedom == trees.size(blank.shapes())

    def first_spelling(self, given: Params, params: Params) -> Params:
        """One dataset's parameters as they are reported."""
        member = self.blank.at(given | params)
        return {name: member[name] for name in self.free}

    def member(self, summary: Summary, params: Params) -> Member:
        """One dataset's member. Without a pivot from the data it uses its own."""
        member = self.blank.at(summary.given | params)
        if summary.pivot is not None:
            return member.at({"pivot": summary.pivot})
        return member.stable() if member.form.pivot and params else member

    def exact(self, summary: Summary) -> Params:
        """One dataset's parameters that the `inverse` hook settles."""
        declaration = self.blank.declaration
        found = hook(
            self.member(summary, {}), declaration.inverse if self.inverts else None, summary.t
        )
        return {
            name: value for name, value in found.items() if declaration.first(name) in self.free
        }

    def start(self, summary: Summary) -> tuple[Params, Params, Array]:
        """One dataset's exact parameters, a start for the rest, and if it may have a maximum."""
        declaration, member = self.blank.declaration, self.member(summary, {})
        exact, found = self.exact(summary), {}
        if self.hooks:
            found = hook(member, declaration.guess, summary.t)
            found |= hook(member, declaration.inverse, summary.t)
        member, inside = member.at(found), member.at(found).interior(exact)
        rest = [name for name in self.free if name not in map(declaration.first, exact)]
        hooked = [name for name in rest if name in map(declaration.first, found)]
        start = {name: member.sets[name].origin(member.dim or 0, member.dtype) for name in rest}
        if rest and not found:
            start = self._where_defined(summary, start)
        for name in hooked:
            set_, value = member.sets[name], member[name]
            usable = set_.interior(value)
            edge = self.whole & ~usable & (set_.contains(value) | jnp.isinf(value).any())
            start[name] = jnp.where(usable | edge, value, start[name])
            inside &= ~edge
        return exact, start, inside

    def _where_defined(self, summary: Summary, origin: Params) -> Params:
        """The origin or, if A is not finite there, a point to one side at which it is."""
        chart = self.blank.chart(origin)

        def trial(shift: Array) -> tuple[Params, Array]:
            params = chart.move(origin, jax.tree.map(lambda zero: zero + shift, chart.zero(origin)))
            member = self.member(summary, params)
            return params, jnp.isfinite(member.log_partition(member.natural()))

        points, defined = jax.vmap(trial)(jnp.array([0, -0.7, 0.7], self.blank.dtype))
        return jax.tree.map(lambda values: values[jnp.argmax(defined)], points)

    def solve(self, summary: Summary, wanted: Array) -> tuple[Params, Array]:
        """The maxima of the `wanted` datasets, and each one's `Status`. Not differentiable."""

        def block(batch: tuple[Summary, Array]) -> tuple[Params, Array]:
            summary, wanted = batch
            exact, start, inside = jax.vmap(self.start)(summary)
            if not start:
                return exact, jnp.where(inside, Status.OK, Status.BOUNDARY).astype(jnp.int32)

            def propose(summary: Summary, exact: Params, at: Params, by: Params) -> Tree:
                member = self.member(summary, exact | at)
                return scoring.propose(member.local(at, summary.t), member.chart(at), at, by)

            params, status = self.maximize(
                lambda *at: jax.vmap(propose)(summary, exact, *at), start, wanted, inside, self.full
            )
            if self.blank.rough and unknowns > 1:
                # Past this, the cubes of η in a textbook ∇²A vanish without a sign.
                most = float(jnp.finfo(self.blank.dtype).max) ** (1 / 3)
                eta = jax.vmap(lambda *a: self.member(*a).natural())(summary, exact | params)
                unsure = (status == Status.OK) & (jax.vmap(trees.largest)(eta) > most)
                status = jnp.where(unsure, Status.NOT_CONVERGED, status).astype(status.dtype)
            return exact | params, status

        one = trees.entry(summary)
        unknowns = trees.size(jax.eval_shape(self.start, one)[1])
        return trees.blockwise(block, (summary, wanted), 4 * unknowns * trees.size(one.t))

    def maximize(
        self, evaluate: Callable, start: Params, wanted: Array, inside: Array, newton: bool
    ) -> tuple[Params, Array]:
        """Run the solver where a maximum may lie `inside` the sets, and judge the outcome."""
        blank, chart = self.blank, self.blank.chart(start)
        # A pivot keeps the noise small, and may leave little information that is not shared.
        params, status, noise = scoring.maximize(
            evaluate,
            chart,
            start,
            wanted & inside,
            newton=newton,
            wary=isinstance(blank.declaration.outline, Truncated)
            or not (blank.form.pivot and newton),
            # Nothing is known of how the parameters curve where A has no formula.
            bend=100 if blank.declaration.numerical else 1,
        )
        # Counts carry no rounding, so a maximum that rounding alone would move is on the edge.
        unresolved = (noise > 0.03) & blank.declaration.outline.discrete
        edge = ~inside | unresolved | ~jax.vmap(lambda p: blank.at(p).interior(p))(params)
        status = jnp.where((status == Status.OK) & (noise > 2e-4), Status.NOT_CONVERGED, status)
        return params, jnp.where(edge, Status.BOUNDARY, status).astype(jnp.int32)

    def limit(self, params: Params, status: Array) -> Params:
        """What to report: the maximum, or a limit that is itself a member, or else NaN."""
        blank = self.blank

        def one(params: Params, status: Array) -> Params:
            edge = blank.at(params if self.decided_by_hooks else blank.chart(params).snap(params))
            sets = blank.sets
            closed = [name for name in params if sets[name].has_edge]
            kept = (status == Status.BOUNDARY) & edge.valid() & ~edge.interior(closed)
            other = trees.where(kept, edge.values, np.nan) if closed else np.nan
            return trees.where(status == Status.OK, params, other)

        return jax.vmap(one)(params, status)

    def differentiable(self, summary: Summary, solution: Params) -> Params:
        """The solution, with its derivatives in the summary."""
        exact = jax.vmap(self.exact)(summary)
        rest = {name: value for name, value in solution.items() if name not in exact}
        if not rest:
            return exact

        def steps(summary: Summary, solution: Params, rest: Params) -> Params:
            member = self.member(summary, solution)
            return implicit.unit_steps(member.local(rest), member.chart(rest), rest)

        def objective(summary: Summary, params: Params) -> Array:
            return self.member(summary, params).log_kernel(summary.t)

        return exact | implicit.differentiable(
            lambda rest: jax.vmap(objective)(summary, exact | rest),
            self.blank.chart(rest),
            rest,
            jax.vmap(steps)(*lax.stop_gradient((summary, solution, rest))),
        )

    def follows(self, solution: Params, status: Array) -> Array:
        """Which solutions have derivatives: maxima, and limits that the `inverse` hook gave."""
        exact = self.inverts and not (self.blank.declaration.guess or self.needs_rows)
        return jax.vmap(trees.present)(solution) if exact else status == Status.OK

    def invert(self, summary: Summary) -> Params:
        """One summary's member, differentiably, or NaN where there is none."""
        summary = jax.tree.map(lambda leaf: leaf[None], summary)
        fixed = lax.stop_gradient(summary)
        params, status = self.solve(fixed, jax.vmap(trees.finite)(fixed.t))
        ok = status == Status.OK
        smooth = self.differentiable(trees.guard(ok, summary), params)
        return jax.tree.map(
            lambda leaf: leaf[0], trees.where(ok, smooth, self.limit(params, status))
        )

    def plain(self) -> Self:
        """The problem in the plain form, which hooks on another form's statistics cannot serve."""
        blank = self.blank.plain()
        return self if blank.form is self.blank.form else type(self)(blank, self.free, self.whole)

    @property
    def converts(self) -> bool:
        """Whether `from_plain` applies: there is one, and no given value should set the pivot."""
        declaration, form = self.blank.declaration, self.blank.form
        given = declaration.params.keys() - self.free - declaration.structural
        return bool(form.from_plain) and given.isdisjoint(declaration.asked(form.data_pivot, 0))

    def convert(self, t: Tree, given: Params) -> tuple[Summary, Array] | None:
        """One mean of the plain T as a summary, with the factor by which rounding has grown."""
        form = self.blank.form
        if form.statistics is self.blank.declaration.plain.statistics and not form.data_pivot:
            return Summary(t, None, given), jnp.ones((), self.blank.dtype)
        if not self.converts:
            return None
        pivot, t, loss = self.blank.at(given).call(form.from_plain, t)
        return Summary(t, pivot, {k: v for k, v in given.items() if k != "origin"}), loss
