"""Fisher scoring with a capped step, for a whole batch of problems in one loop.

It never evaluates the objective, whose rounding error near the maximum exceeds its change.
A step is judged by the slope along it instead.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.sets import Set
from expfam_jax.solvers.linalg import Basis, Linear, orthonormalize
from expfam_jax.solvers.status import Status
from expfam_jax.trees import Params, Tree

_MAX_STEPS = 300
_FIRST_RADIUS = 2.0
_NEAR = 0.1
_RUNNING, _BRACKETED = -1, -2


class Local(NamedTuple):
    """An objective near a point: its gradient is Jᵀ residual and its information is JᵀHJ.

    `magnitude` is the size of the terms whose difference is the residual.
    """

    jacobian: Linear
    hessian: Linear
    residual: Tree
    magnitude: Tree


class Chart(dict[str, Set]):
    """The sets of the unknown parameters, by name. Methods are written for one problem."""

    def zero(self, params: Params) -> Params:
        return {
            name: jnp.zeros(set_.step_shape(params[name].shape), params[name].dtype)
            for name, set_ in self.items()
        }

    def move(self, params: Params, step: Params) -> Params:
        return {name: set_.move(params[name], step[name]) for name, set_ in self.items()}

    def snap(self, params: Params) -> Params:
        return {name: set_.snap(params[name]) for name, set_ in self.items()}

    def basis(self, local: Local, params: Params) -> Basis:
        balance = any(set_.has_units for set_ in self.values())
        return orthonormalize(local.jacobian, local.hessian, self.zero(params), balance)


class Proposal(NamedTuple):
    """The scoring step from a point. `size` and `noise` are relative to the parameters."""

    step: Params
    gain: Array  # the slope along the step
    size: Array
    noise: Array  # how far rounding the statistics would move the maximum
    slope: Array  # the slope along the step that led here
    independence: Array


def propose(local: Local, chart: Chart, params: Params, arrived_by: Params) -> Proposal:
    """The next step for one problem."""
    basis = chart.basis(local, params)

    def terms(step: Params, image: Tree) -> Tree:
        slope = trees.dot(image, local.residual)
        wobble = trees.dot(*jax.tree.map(abs, (image, local.magnitude)))
        extent = jax.tree.map(abs, step)
        return trees.scale(slope, step), slope**2, trees.scale(wobble, extent), extent

    step, gain, wobble, spread = basis.sum(terms)

    def relative(change: Params) -> Array:
        return trees.largest(
            [change[name] / s.resolution(params[name], spread[name]) for name, s in chart.items()]
        )

    noise = jnp.finfo(gain.dtype).eps * relative(wobble)
    slope = trees.dot(local.jacobian(arrived_by), local.residual)
    return Proposal(step, gain, relative(step), noise, slope, basis.independence)


class _State(NamedTuple):
    params: Params
    step: Params
    gain: Array
    size: Array
    noise: Any
    radius: Array  # the longest step allowed
    stretch: Any  # the multiple of the step to take, while the slope hardly falls
    status: Array


class _Stride(NamedTuple):
    """How much of the proposed step is taken."""

    share: Array
    length: Array  # of the whole step
    capped: Array


class _Verdict(NamedTuple):
    """What became of a step, and the limits on the next."""

    accepted: Array
    overshot: Array
    radius: Array
    stretch: Array | None


class _Rules(NamedTuple):
    """Step control and stopping rules, over a batch. The last three fields are as in `maximize`."""

    eps: float
    newton: bool
    wary: bool
    bend: float

    @property
    def tolerance(self) -> float:
        return self.eps**0.72

    @property
    def small(self) -> float:
        """The size of a step whose square is at the level of rounding."""
        return 3 * self.eps**0.5

    def stride(self, old: _State) -> _Stride:
        """Stretch the step, and cap it at the radius."""
        length = jax.vmap(trees.largest)(old.step)
        share = old.stretch if self.wary else 1
        capped = share * length > old.radius
        return _Stride(jnp.where(capped, old.radius / length, share), length, capped)

    def judge(self, old: _State, stride: _Stride, new: Proposal) -> _Verdict:
        """Accept or refuse a step, by the slope at its end."""
        share, length, capped = stride
        # At the level of rounding, Newton's slopes say nothing.
        telling = (old.size > self.small * self.newton) | (old.gain > _NEAR)
        overshot = telling & (new.slope < -0.5 * share * old.gain)
        accepted = (new.gain + new.size < jnp.inf) & ~overshot
        radius = jnp.where(accepted, jnp.where(capped, 2, 1) * old.radius, share * length / 4)
        crawling = accepted & (new.slope > 0.7 * share * old.gain)
        stretch = jnp.where(crawling, 2 * jnp.maximum(share, 1), 1) if self.wary else None
        return _Verdict(accepted, overshot, radius, stretch)

    def settled(self, count: Array, old: _State, params: Params, new: Proposal) -> Array:
        """Whether the step proposed at `params` is the last that can help."""
        gain, size = new.gain, new.size
        # The last step will be taken too. If it is Newton's, it leaves about its own square.
        error = self.bend * size * jnp.maximum(size, jnp.sqrt(gain)) if self.newton else size
        stuck = (size >= old.size) & (count > 0)
        if self.newton:
            stuck &= size < self.small
        else:
            stuck &= (size < 0.5) & (
                jax.vmap(trees.largest)(trees.subtract(params, old.params)) == 0
            )
        # A small step far from the maximum, as down the side of a narrow peak, has a large gain.
        return ((error <= self.tolerance) | stuck) & (gain < _NEAR) | (
            size < 4 * (self.eps + (new.noise if self.newton and self.wary else 0))
        )

    def stop(
        self,
        count: Array,
        old: _State,
        stride: _Stride,
        params: Params,
        new: Proposal,
        verdict: _Verdict,
    ) -> Array:
        """The status after the step to `params`. Later rules overrule earlier ones."""
        eps, settled = self.eps, self.settled(count, old, params, new)
        bracketed = (
            verdict.overshot & (stride.share * old.size <= self.tolerance) & (old.gain < _NEAR)
        )
        flat = (new.gain < eps**2 * jax.vmap(trees.largest)(new.step)) & (new.size > 1e-3)

        status = jnp.where(verdict.radius > eps**2, _RUNNING, Status.NOT_CONVERGED)
        status = jnp.where(bracketed, _BRACKETED, status)
        status = jnp.where(verdict.accepted & settled, Status.OK, status)
        status = jnp.where(verdict.accepted & flat, Status.BOUNDARY, status)
        if self.wary:
            singular = (count == 0) & ~(new.independence > 64 * eps) & ~jnp.isnan(new.slope)
            status = jnp.where(singular, Status.SINGULAR, status)
        return status


def maximize(
    evaluate: Callable[[Params, Params], Proposal],
    chart: Chart,
    start: Params,
    wanted: Array,
    *,
    newton: bool,
    wary: bool,
    bend: float = 1,
) -> tuple[Params, Array, Array]:
    """Maximise each `wanted` problem of a batch. Returns parameters, `Status` and noise.

    A finished problem stays as it is, so no answer depends on its neighbours.

    Args:
        evaluate: `propose` over the batch, from the parameters and the step that led to them.
        newton: The information is the Hessian at the maximum, so that errors square at each step.
        wary: The start may be poor and the formulas rough: measure the noise, lengthen timid
            steps, and test that the parameters are identified.
        bend: How many times its square one of Newton's steps may leave.
    """
    move = jax.vmap(chart.move)
    zero = jax.vmap(chart.zero)(start)
    blank = jnp.zeros_like(wanted, jax.tree.leaves(zero)[0].dtype)
    rules = _Rules(float(jnp.finfo(blank.dtype).eps), newton, wary, bend)

    def iterate(carry: tuple[Array, _State]) -> tuple[Array, _State]:
        count, old = carry
        stride = rules.stride(old)
        taken = jax.vmap(trees.scale)(stride.share, old.step)
        params = move(old.params, taken)
        new = evaluate(params, taken)
        # Without the barrier XLA would repeat the evaluation for each value that it decides.
        step, gain, size, slope = lax.optimization_barrier((*new[:3], new.slope))
        new = new._replace(step=step, gain=gain, size=size, slope=slope)

        verdict = rules.judge(old, stride, new)
        status = rules.stop(count, old, stride, params, new, verdict)
        running = old.status == _RUNNING
        status = jnp.where(running, status.astype(old.status.dtype), old.status)
        radius, stretch, noise = verdict.radius, verdict.stretch, new.noise if wary else None
        reached = _State(params, step, gain, size, noise, radius, stretch, status)
        state = trees.where(running & verdict.accepted, reached, old)
        return count + 1, state._replace(radius=radius, stretch=stretch, status=status)

    def unfinished(carry: tuple[Array, _State]) -> Array:
        return (carry[0] < _MAX_STEPS) & (carry[1].status == _RUNNING).any()

    status = jnp.where(wanted, _RUNNING, Status.NOT_CONVERGED).astype(jnp.int32)
    first = _State(start, zero, blank, blank, blank, blank + _FIRST_RADIUS, blank + 1, status)
    first = first if wary else first._replace(noise=None, stretch=None)
    _, end = lax.while_loop(unfinished, iterate, (jnp.int32(0), first))
    # A problem that did not converge moves on a little too, which shows an edge that it is next to.
    share = 1 / jnp.maximum(jax.vmap(trees.largest)(end.step), 1)
    params = move(
        end.params, jax.vmap(trees.scale)(jnp.where(end.status == Status.OK, 1, share), end.step)
    )
    params = trees.where((end.status == _BRACKETED) | ~wanted, end.params, params)
    status = jnp.where(end.status == _RUNNING, Status.NOT_CONVERGED, end.status)
    return params, jnp.where(status == _BRACKETED, Status.OK, status), end.noise if wary else blank
