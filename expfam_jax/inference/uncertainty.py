"""Standard errors and covariances, from the Fisher information at the estimates.

A *deviation* is a change in the reported parameters. Each dataset has one for each degree of
freedom, and their outer products sum to the covariance of its estimate.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.core.member import Member
from expfam_jax.inference.likelihood import Likelihood
from expfam_jax.solvers.linalg import Basis
from expfam_jax.solvers.scoring import Local
from expfam_jax.solvers.status import Status
from expfam_jax.trees import Params, Tree


def _map(
    function: Callable[[Basis], Tree],
    likelihood: Likelihood,
    estimate: Params,
    n: Array,
    status: Array,
    reported: bool = True,
) -> Tree:
    """A function of each dataset's deviations, in the `reported` spelling or the estimate's."""
    ok, spell = status == Status.OK, likelihood.problem.first_spelling
    likelihood, (estimate, n) = likelihood.guard(ok), trees.guard(ok, (estimate, n))

    def one(local: Local, member: Member, at: Params, given: Params, n: Array) -> Tree:
        chart = member.chart(at)

        def moved(step: Params) -> Params:
            return spell(given, chart.move(at, step)) if reported else chart.move(at, step)

        basis, change = chart.basis(local, at), jax.linearize(moved, chart.zero(at))[1]
        return function(basis.map(lambda step, _: (trees.scale(lax.rsqrt(n), change(step)), None)))

    results = likelihood.map_local(one, estimate, estimate, likelihood.given, n)
    return trees.where(ok, results, np.nan)


def norm(total: Callable[[Callable], Tree]) -> Tree:
    """√Σv² entry by entry, from a function that sums over v. No square leaves the type's range."""
    unit = lax.stop_gradient(total(lambda v: jax.tree.map(abs, v)))
    squares = total(lambda v: jax.tree.map(lambda a, u: (a / jnp.where(u > 0, u, 1)) ** 2, v, unit))
    return jax.tree.map(lambda s, u: u * jnp.sqrt(jnp.where(u == 0, 1, s)), squares, unit)


def stderr(likelihood: Likelihood, *state: Tree) -> Params:
    return _map(lambda basis: norm(lambda f: basis.sum(lambda v, _: f(v))), likelihood, *state)


def covariance(likelihood: Likelihood, *state: Tree) -> Array:
    def one(basis: Basis) -> Array:
        rows = basis.stack(lambda v, _: trees.flatten([v[n] for n in likelihood.problem.free]))
        return jnp.matmul(rows.T, rows, precision="highest")

    return _map(one, likelihood, *state)


def deviations(likelihood: Likelihood, estimate: Params, n: Array, status: Array) -> Tree:
    """Each dataset's estimate, its deviations along a new axis, and its given values."""
    stacked = _map(
        lambda basis: basis.stack(lambda v, _: v), likelihood, estimate, n, status, False
    )
    return estimate, stacked, likelihood.given
