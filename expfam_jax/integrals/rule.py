"""An integral as points with masses. The points are fixed, and the masses carry the derivatives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.integrals import panel
from expfam_jax.integrals.domain import Domain
from expfam_jax.integrals.panel import ORDER, Integrand
from expfam_jax.integrals.table import Table, slack


class Rule(NamedTuple):
    """Points, the log integrand at each, and the share of the integral that each stands for.

    With a table, the points are those of its panels and then one more row: the points of the ends,
    the table's outpost, and last a sliver at each cut.
    """

    x: Array
    values: Array
    mass: Array
    log_mass: Array  # of its size, and with no derivative. It tells what has underflowed.
    error: Array  # of the mass, relative to it
    before: Array  # for an end, the index of a point a little before it; for another, its own
    log_total: Array
    noise: Array  # how far rounding may move the values where the mass is
    sound: Array  # whether all of the mass was found
    table: Table | None

    @classmethod
    def listing(cls, f: Integrand, points: Array, inside: Array) -> Self:
        """The rule that visits each of the points that is `inside` the set."""
        points = trees.where(inside, points, points[jnp.argmax(inside)][None])
        values, sizes = jax.vmap(f)(points)
        values, ones = jnp.where(inside, values, -jnp.inf), jnp.ones_like(values)
        mass, total = panel.normalised(values, ones)
        logs = lax.stop_gradient(values - total)
        noise = jnp.finfo(ones.dtype).eps * lax.stop_gradient(sizes[jnp.argmax(values)])
        own = jnp.arange(len(points))
        return cls(
            points, values, mass, logs, 0 * ones, own, total, noise, jnp.isfinite(total), None
        )

    @classmethod
    def of(cls, f: Integrand, domain: Domain, table: Table) -> Self:
        """The rule for a table."""
        dtype, panels, centre, ends = domain.dtype, table.panels, table.centre, domain.layout()[1]
        nodes = jax.vmap(partial(panel.nodes, discrete=domain.discrete))(*panels[:3])

        def touched(x: Array, within: Array | float = 0) -> Array:
            """Whether a usable panel ends at each x, which shows that f is defined there."""
            gaps = jnp.minimum(abs(panels.low - x[:, None]), abs(panels.high - x[:, None]))
            return ((gaps <= within) & panels.usable).any(1)

        row, count = jnp.full(ORDER, centre), len(ends.anchor) if ends else 0
        weight, scale, error, live = (jnp.zeros(ORDER, t) for t in (dtype, dtype, dtype, bool))
        if ends:
            used = touched(ends.points[0])
            row = row.at[: 3 * count].set(jnp.where(used, ends.points, centre).ravel())
        if domain.lower is not None and not domain.discrete:
            cuts = jnp.stack([domain.lower, domain.upper]).astype(dtype)
            moving = domain.inside(cuts) & touched(cuts, domain.margin(jnp.zeros((), dtype)))
            middle, width = domain.sliver(cuts, moving, centre)
            row, live = row.at[-2:].set(middle), live.at[-2:].set(moving)
            weight = weight.at[-2:].set(width * jnp.array([-1, 1], dtype))
        x = jnp.concatenate([trees.where(panels.usable, nodes.x, centre[None, None]), row[None]])
        values = panel.evaluate(f, x)[0]
        if ends:
            beyond, miss = ends.log_scale(
                values[-1, : 3 * count].reshape(3, count), used, domain.cuts()
            )
            scale, error = scale.at[:count].set(beyond), error.at[:count].set(miss)
            weight, live = weight.at[:count].set(1), live.at[:count].set(used)

        def rows(of_panels: Array, last: Array) -> Array:
            whole = jnp.broadcast_to(of_panels, nodes.x.shape)
            return jnp.concatenate([whole, last[None]]).ravel()

        kept = panels.usable[:, None] & (nodes.weight != 0)
        scale, weight, error = lax.optimization_barrier(
            (
                rows(jnp.where(kept, nodes.log_scale, -jnp.inf), jnp.where(live, scale, -jnp.inf)),
                rows(jnp.where(kept, nodes.weight, 0), weight),
                rows(panels.error[:, None], error),
            )
        )
        logs = values.ravel() + scale
        mass, total = panel.normalised(logs, weight)
        fixed = lax.stop_gradient(total)
        # A panel that is of no use has an error of 1, and so all its mass is in doubt.
        doubt = (panels.error * jnp.exp(panels.bound - fixed)).sum() + jnp.exp(table.lost - fixed)
        doubt += (error * mass)[-ORDER:].sum()
        before = np.arange(x.size)
        before[x.size - ORDER :][:count] += count
        return cls(
            domain.push(x).ravel().at[-3].set(table.outpost[0]),
            values.ravel(),
            mass,
            lax.stop_gradient((logs + jnp.log(abs(weight))).at[-3].set(table.outpost[1]) - total),
            error,
            jnp.asarray(before),
            total,
            panels.noise[0],
            doubt < slack(dtype),
            table,
        )

    def mode(self) -> Array:
        """The point that has the most mass."""
        return lax.stop_gradient(self.x[panel.last(self.log_mass == self.log_mass.max())])

    def log_integral(self) -> Array:
        """The logarithm of the integral, or NaN if some of the mass is out of reach."""
        return jnp.where(self.sound, self.log_total, jnp.nan)

    def expect(self, function: Callable[[Array], Array], floor: float = 0) -> Array:
        """The mean of a function under the normalised integrand, or NaN if some is missed.

        What is missed is judged against the mean of the function's size, plus `floor`.
        """
        return self.average(jax.vmap(function)(self.x), floor)

    def average(self, values: Array, floor: float) -> Array:
        """`expect`, from the values of the function at the points."""
        limits, mass = jnp.finfo(self.mass.dtype), trees.leading(self.mass, values)
        log_mass, error = (trees.leading(a, values) for a in (self.log_mass, self.error))
        doubt = abs(values) * jnp.where(mass == 0, 1, error) + abs(values - values[self.before])
        doubt = jnp.log(jnp.where(doubt < limits.max, doubt, limits.max))
        missed = jnp.exp(log_mass + doubt).sum(0)
        values = jnp.where(self.sound & ((mass != 0) | (abs(values) < limits.max**0.5)), values, 0)
        good = self.sound & (missed <= slack(mass.dtype) * (floor + abs(mass * values).sum(0)))
        # About the mean itself, no derivative cancels.
        rough = lax.stop_gradient((mass * values).sum(0))
        return jnp.where(good, rough + (mass * (values - rough)).sum(0), jnp.nan)
