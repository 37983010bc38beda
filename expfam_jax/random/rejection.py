"""The one rejection loop: propose for every entry, then again for the rejected entries only.

The rejects are not compacted, since a running count and a scatter cost more than a proposal.
Instead a lane holds up to 32 entries as the bits of one word, and works through those that are set.
Attempt t for an entry reads the same bits whatever the layout, so the layout changes no draw.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax import trees
from expfam_jax.random.bits import Stream
from expfam_jax.trees import Shape, Tree

# From a stream and parameters, elementwise: a `verdict`, reading at most `_BLOCKS` blocks.
Proposal = Callable[..., Array]
_BLOCKS = 4
# No proposal here is rejected half the time, so an entry that gets this far never will be accepted.
_ATTEMPTS = 128
# Where a stream has bits that no attempt reads.
UNUSED = 2 * _BLOCKS * _ATTEMPTS


def verdict(draw: Array, rejected: Array, valid: Array) -> Array:
    """A proposal's result as one array, since XLA repeats shared work for each further output."""
    return jnp.where(valid, jnp.where(rejected, _mark(draw), draw), jnp.nan)


def _mark(like: Array) -> Any:
    return jnp.finfo(like.dtype).min


def reject(propose: Proposal, stream: Stream, *params: Array) -> Array:
    """The first accepted proposal for each entry of the stream. It has no derivative."""
    shape = stream.entry.shape
    batch = jax.tree.map(lambda a: _flatten(a, shape), (stream, *lax.stop_gradient(params)))
    if math.prod(shape) == 1:
        batch = jax.tree.map(lambda a: a.reshape(()), batch)
    return _sampler(propose)(batch).reshape(shape)


def _flatten(value: Array, shape: Shape) -> Array:
    """A value for each entry, or a scalar if they share it."""
    return jnp.reshape(value, ()) if np.size(value) == 1 else jnp.broadcast_to(value, shape).ravel()


def _shape(batch: Tree) -> Shape:
    return max(map(jnp.shape, jax.tree.leaves(batch)))


@functools.cache
def _sampler(propose: Proposal) -> Callable[[Tree], Array]:
    """A function of a batch whose leaves are scalars, or vectors of one length."""
    traced_once = jax.jit(propose)

    @jax.custom_batching.custom_vmap
    def sample(batch: Tree) -> Array:
        leaves, structure = jax.tree.flatten(batch)
        shape, dtype = _shape(batch), leaves[-1].dtype
        if shape == (0,):
            return jnp.zeros(0, dtype)

        def block(parts: list[Array | None]) -> Array:
            part = [leaf if a is None else a for leaf, a in zip(leaves, parts, strict=True)]
            return _settle(traced_once, jax.tree.unflatten(structure, part))

        if not shape:
            return _settle(traced_once, batch)
        return trees.blockwise(block, [leaf if leaf.ndim else None for leaf in leaves], 8)

    @sample.def_vmap
    def sample_all(count: int, mapped: list[Tree], batch: Tree) -> tuple[Array, bool]:
        """Make the mapped axis part of the batch, or all would repeat until the last is done."""
        inner = max(
            jax.tree.leaves(
                jax.tree.map(lambda a, m: np.empty(a.shape[m:] + (0,)), batch, *mapped)
            ),
            key=np.ndim,
        ).shape[:-1]
        shape = (count, *inner)

        def fold(leaf: Array, is_mapped: bool) -> Array:
            if not leaf.ndim:
                return leaf
            aligned = leaf[:, None] if is_mapped and leaf.ndim < len(shape) else leaf
            return jnp.broadcast_to(aligned, shape).ravel()

        return sample(jax.tree.map(fold, batch, *mapped)).reshape(shape), True

    return sample


def _layout(count: int) -> tuple[int, int]:
    """The entries in a lane, and the attempts that a lane makes in one step of the loop.

    A CPU pays for each proposal, and an accelerator for each step.
    """
    if jax.default_backend() == "cpu":
        return (1, 1) if count <= 512 else (32, 1)
    return (1, 4) if count <= 2**20 else (8, 2)


def _first_accepted(propose: Proposal, batch: Tree, attempt: Array, tries: int) -> Array:
    stream, *params = batch
    if tries == 1:
        return propose(stream.skip(_BLOCKS * attempt), *params)
    attempts = attempt + np.arange(tries, dtype=np.uint32).reshape(-1, *[1] * len(_shape(batch)))
    draws = propose(stream.skip(_BLOCKS * attempts), *params)
    return functools.reduce(lambda a, b: jnp.where(a == _mark(a), b, a), draws)


def _settle(propose: Proposal, batch: Tree) -> Array:
    shape = _shape(batch)
    count = math.prod(shape)
    depth, tries = _layout(count)
    if depth == 1:
        return _repeat(propose, batch, tries)
    draws = propose(*batch)
    lanes = -(-count // depth)
    rejected = jnp.pad(draws == _mark(draws), (0, depth * lanes - count)).reshape(depth, lanes)
    bits = np.uint32(1) << np.arange(depth, dtype=np.uint32)[:, None]
    pending = jnp.where(rejected, bits, 0).sum(0, dtype=jnp.uint32)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        draws, pending, attempt = state
        row = 31 - lax.clz(pending | 1)
        place = row.astype(jnp.int32) * lanes + lax.iota(jnp.int32, lanes)
        chosen = jax.tree.map(
            lambda a: a.at[place].get(mode="clip", wrap_negative_indices=False) if a.ndim else a,
            batch,
        )
        new = _first_accepted(propose, lax.optimization_barrier(chosen), attempt, tries)
        again = (new == _mark(new)) & (attempt < _ATTEMPTS)
        draws = draws.at[jnp.where(pending > 0, place, count)].set(
            jnp.where(new == _mark(new), jnp.nan, new), mode="drop", wrap_negative_indices=False
        )
        pending = jnp.where(again, pending, pending & ~(1 << row))
        return draws, pending, jnp.where(again, attempt + tries, 1)

    start = (draws, pending, jnp.ones_like(pending))
    return lax.while_loop(lambda state: state[1].max() > 0, step, start)[0]


def _repeat(propose: Proposal, batch: Tree, tries: int) -> Array:
    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        draws, attempt = state
        new = _first_accepted(propose, batch, attempt, tries)
        return jnp.where(draws == _mark(draws), new, draws), attempt + tries

    def unfinished(state: tuple[Array, Array]) -> Array:
        return (state[0] == _mark(state[0])).any() & (state[1] < _ATTEMPTS)

    like = propose(*batch)
    draws, _ = lax.while_loop(unfinished, step, (jnp.full_like(like, _mark(like)), jnp.uint32(0)))
    return jnp.where(draws == _mark(draws), jnp.nan, draws)
