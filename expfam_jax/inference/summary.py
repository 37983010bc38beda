"""From rows to each dataset's mean statistics.

One pass of plain sums serves nearly all datasets. Those with a missing value are read again with
masks, and those whose plain sums cancel are read about a pivot.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import statistics, trees
from expfam_jax.core.declaration import arguments
from expfam_jax.core.maximum import Problem, Summary
from expfam_jax.core.member import Member
from expfam_jax.data.rows import Row, Rows
from expfam_jax.trees import Params, Tree


class Reading(NamedTuple):
    """A dataset's summary, its count or total weight, and whether all its values are possible."""

    summary: Summary
    n: Array
    possible: Array


class Screened(NamedTuple):
    """A row, made safe: its weight is 0 unless it is `used`, and it is `bad` if it cannot be."""

    member: Member
    x: Array
    weight: Array
    used: Array
    bad: Array

    def terms(self, values: Tree) -> Tree:
        """The weighted values. Those of a row of no weight stay, for the derivative in that."""
        keep = self.used & ((self.weight > 0) | trees.finite(values))
        return statistics.weighted(self.weight, trees.where(keep, values, 0))


def screen(member: Member, row: Row) -> Screened:
    """Set aside a row with anything missing, and flag one that is impossible but has weight."""
    present = trees.present(row)
    weight = jnp.ones((), row.x.dtype) if row.weight is None else row.weight
    bound = member.at(row.given)
    support, sets = bound.support(), member.sets
    possible = trees.every(sets[name].contains(value) for name, value in row.given.items())
    possible &= trees.every(bound.conditions().values() if row.given else ())
    possible &= support.contains(row.x) & (weight >= 0)
    used = present & possible & ((weight > 0) | support.interior(row.x))
    # What is set aside must not reach the derivatives of anything that the rest share.
    values, x = trees.guard(used, (bound.values, row.x))
    return Screened(
        member.at(values), x, jnp.where(used, weight, 0), used, present & ~possible & (weight != 0)
    )


def average(
    rows: Rows,
    member: Callable[[Tree], Member],
    function: Callable,
    each: Tree,
    strict: bool = False,
) -> tuple[Tree, Array, Array]:
    """Each dataset's weighted mean of `function(screened row, each)`, its n, and if it is sound.

    If `strict`, a value on the edge of the support is not sound either.
    """

    def terms(row: Row, each: Tree) -> tuple[Tree, Array]:
        safe = screen(member(each), row)
        count = safe.used.astype(jnp.int32) if row.weight is None else safe.weight
        edge = safe.used & ~safe.member.support().interior(safe.x)
        return (safe.terms(function(safe, each)), count), safe.bad | edge if strict else safe.bad

    (sums, n), sound = rows.total(terms, each)
    return _divide(sums, n), n, sound


def _divide(sums: Tree, n: Array) -> Tree:
    return jax.tree.map(lambda a: a / trees.leading(n.astype(a.dtype), a), sums)


def _data_pivot(blank: Member, rows: Rows, given: Params, typical: Params) -> Tree:
    form = blank.form
    if form.data_pivot is None:
        return None

    def coordinates(safe: Screened) -> Tree:
        return safe.member.coordinates(safe.x)

    def mean(function: Callable[[Tree], Tree], centre: Tree) -> Tree:
        def deviation(safe: Screened, each: Tree) -> Tree:
            return jax.tree.map(function, trees.subtract(coordinates(safe), each[1]))

        return average(rows, lambda each: blank.at(each[0]), deviation, (given, centre))[0]

    asked, found = arguments(form.data_pivot, 0), {}
    if "centre" in asked or "spread" in asked:
        rough = average(rows, blank.at, lambda safe, _: coordinates(safe), given)[0]
        # The correction makes the centre of constant data exactly that constant.
        found["centre"] = trees.add(rough, mean(lambda d: d, rough))
    if "spread" in asked:
        found["spread"] = mean(abs, found["centre"])
    if "largest" in asked:
        found["largest"] = extreme(blank, rows, given, coordinates)
    return jax.vmap(lambda values: blank.at(values).call(form.data_pivot))(typical | found)


def extreme(blank: Member, rows: Rows, given: Params, function: Callable) -> Tree:
    """Each dataset's maximum of `function(screened row)`, over the rows that have weight."""

    def terms(row: Row, given: Params) -> Tree:
        safe = screen(blank.at(given), row)
        return trees.where(safe.weight > 0, function(safe), -jnp.inf)

    return rows.largest(terms, given)


def careful(problem: Problem, rows: Rows, given: Params) -> Reading:
    """Read with masks, about a pivot. Given values that differ by row are averaged."""
    blank, typical = problem.blank, given
    if rows.row.given:
        own = average(
            rows, blank.at, lambda safe, _: {k: safe.member[k] for k in rows.row.given}, given
        )
        typical = given | own[0]
    pivot = _data_pivot(blank, *lax.stop_gradient((rows, given, typical)))
    t, n, possible = average(
        rows,
        lambda each: blank.at(each[0] | {"pivot": each[1]}),
        lambda safe, _: safe.member.statistics(safe.x),
        (given, pivot),
    )
    return Reading(Summary(t, pivot, typical), n, possible)


def _unmasked(
    rows: Rows, member: Callable[[Tree], Member], function: Callable, each: Tree
) -> tuple[Tree, Array, Array]:
    """`average` for datasets with nothing to set aside. Any other is not sound."""

    def terms(row: Row, each: Tree) -> tuple[Tree, Array | None]:
        bound = member(each)
        flags = [] if bound.declaration.stable.screens else [bound.support().interior(row.x)]
        flags += [] if row.weight is None else [row.weight >= 0]
        weight = jnp.ones((), bound.dtype) if row.weight is None else row.weight
        t = statistics.weighted(weight, function(bound, row.x))
        return (t, row.weight), ~trees.every(flags) if flags else None

    (sums, weight), sound = rows.total(terms, each)
    n = jnp.full_like(sound, rows.row.x.shape[1], jnp.int32) if weight is None else weight
    return _divide(sums, n), n, sound


def _plain(problem: Problem, masked: bool, rows: Rows, given: Params) -> tuple[Reading, Array]:
    """A reading with no pivot, `possible` only where it will do, and where its sums are sound."""
    blank, form = problem.blank, problem.blank.form
    bind = blank.plain().at if form.data_pivot else blank.at

    def mean(function: Callable[[Member, Array], Tree], values: Params) -> Tree:
        if not masked:
            return _unmasked(rows, bind, function, values)
        return average(rows, bind, lambda safe, _: function(safe.member, safe.x), values, True)

    values = given
    if form.data_pivot and "origin" in arguments(form.from_plain, 1):
        # Any observation is near enough to the rest, unless a matrix's rank is at stake.
        averaged = masked or blank.event_shape()
        values = given | {
            "origin": mean(lambda _, x: x, given)[0] if averaged else rows.row.x[:, 0]
        }
    t, n, sound = mean(
        lambda m, x: m.statistics(x - m["origin"] if m.knows("origin") else x), values
    )
    if not form.data_pivot:
        return Reading(Summary(t, None, given), n, sound), sound
    converted: Tree = jax.vmap(problem.convert)(t, values)
    summary, loss = converted
    allowed = (3e-5 if blank.dtype == jnp.float32 else 1e-11) / jnp.finfo(blank.dtype).eps
    loss *= jnp.asarray(rows.roundings(), loss.dtype)
    return Reading(summary, n, sound & (loss > 0) & (loss < allowed)), sound


def read(problem: Problem, rows: Rows, given: Params) -> Reading:
    """Each dataset's reading, by the cheapest pass that is accurate for it. Not differentiable."""
    form, again = problem.blank.form, functools.partial(careful, problem)
    if rows.row.given or (form.data_pivot and not problem.converts):
        reading = trees.zeros_like(jax.eval_shape(again, rows, given))
    else:
        reading, sound = _plain(problem, rows.masks_are_free, rows, given)
        if form.data_pivot and not rows.masks_are_free:
            reading = rows.redo(~sound, lambda *a: _plain(problem, True, *a)[0], given, reading)
    return rows.redo(~reading.possible, again, given, reading)
