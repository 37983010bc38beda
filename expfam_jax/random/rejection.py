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

# From a stream and parameters, elementwise: a `verdict`, reading at most `_HASHES` hashes.
Proposal = Callable[..., Array]
_HASHES = 4
# No proposal here is rejected half the time, so an entry that gets this far never will be accepted.
_ATTEMPTS = 128
# A block's length is a multiple of this: XLA vectorises no loop that threads share unevenly.
_ROUND = 768
# Where a stream has bits that no attempt reads.
UNUSED = 2 * _HASHES * _ATTEMPTS


def verdict(draw: Array, rejected: Array, valid: Array) -> Array:
    """A proposal's result as one array, since XLA repeats shared work for each further output."""
    return jnp.where(valid, jnp.where(rejected, jnp.finfo(draw.dtype).min, draw), jnp.nan)


def _rejected(draws: Array) -> Array:
    return draws == jnp.finfo(draws.dtype).min


def reject(
    propose: Proposal, stream: Stream, *params: Array, retry: Proposal | None = None
) -> Array:
    """The first accepted proposal for each entry of the stream. It has no derivative.

    `retry` is a cheaper proposal, which agrees with `propose` for the entries that it may reject.
    """
    shape = stream.entry.shape

    def flatten(value: Any) -> Array:
        if np.size(value) == 1:
            return jnp.reshape(value, ())
        return jnp.broadcast_to(value, shape).ravel()

    batch = jax.tree.map(flatten, (stream, *lax.stop_gradient(params)))
    return _sampler(propose, retry or propose)(batch).reshape(shape)


def _shape(batch: Tree) -> Shape:
    return max(map(jnp.shape, jax.tree.leaves(batch)))


def _blank(batch: Tree) -> Array:
    """A rejected draw for each entry. Made from the batch, it varies across a mesh as that does."""
    like = trees.add(*trees.cast(jax.tree.leaves(batch), batch[-1].dtype))
    return jnp.full_like(like, jnp.finfo(like.dtype).min)


@functools.cache
def _sampler(propose: Proposal, retry: Proposal) -> Callable[[Tree], Array]:
    """A function of a batch whose leaves are vectors of one length, or shared scalars."""
    settle = functools.partial(_settle, propose, retry)

    @jax.custom_batching.custom_vmap
    def sample(batch: Tree) -> Array:
        return _in_blocks(settle, batch)

    @sample.def_vmap
    def sample_all(count: int, mapped: list[Tree], batch: Tree) -> tuple[Array, bool]:
        """Make the mapped axis part of the batch, or all would repeat until the last is done."""
        shape = (count, *_shape(jax.tree.map(trees.entry, batch, *mapped)))

        def fold(leaf: Array, is_mapped: bool) -> Array:
            aligned = leaf[:, None] if is_mapped and leaf.ndim < len(shape) else leaf
            return jnp.broadcast_to(aligned, shape).ravel() if leaf.ndim else leaf

        return sample(jax.tree.map(fold, batch, *mapped)).reshape(shape), True

    return sample


def _in_blocks(settle: Callable[[Tree], Array], batch: Tree) -> Array:
    """Like `trees.blockwise`, whose final join would keep the draws' users from vectorising."""
    count = math.prod(_shape(batch))
    length = -(-trees.block_size(count, 8) // _ROUND) * _ROUND
    if length >= count:
        return settle(batch) if count else _blank(batch)

    def block(index: Array, draws: Array) -> Array:
        # Slices are clamped, so the last block overlaps the one before.
        start = index * length
        part = jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, start, length) if a.ndim else a, batch
        )
        return lax.dynamic_update_slice_in_dim(draws, settle(part), start, 0)

    return lax.fori_loop(0, -(-count // length), block, _blank(batch))


def _layout(count: int) -> tuple[int, int]:
    """The entries in a lane, and the attempts that a lane makes in one step of the loop.

    A CPU pays for each proposal, and an accelerator for each step.
    """
    if jax.default_backend() == "cpu":
        return (1, 1) if count <= 512 else (32, 1)
    return (1, 4) if count <= 2**20 else (8, 2)


def _settle(propose: Proposal, retry: Proposal, batch: Tree) -> Array:
    depth, tries = _layout(math.prod(_shape(batch)))

    def attempt(part: Tree, first: Array) -> Array:
        """The first accepted of the next few proposals."""
        stream, *params = part
        if tries == 1:
            return retry(stream.skip(_HASHES * first), *params)
        numbers = first + np.arange(tries, dtype=np.uint32).reshape(-1, *[1] * len(_shape(part)))
        draws = retry(stream.skip(_HASHES * numbers), *params)
        return functools.reduce(lambda a, b: jnp.where(_rejected(a), b, a), draws)

    if depth > 1:
        draws = _revisit(attempt, batch, propose(*batch), depth, tries)
    elif retry is propose:
        # With the first attempt inside the loop, the proposal is compiled once.
        draws = _repeat(attempt, batch, _blank(batch), 0, tries)
    else:
        draws = _repeat(attempt, batch, propose(*batch), 1, tries)
    return jnp.where(_rejected(draws), jnp.nan, draws)


def _repeat(attempt: Callable, batch: Tree, draws: Array, done: int, tries: int) -> Array:
    """With a lane for each entry, there is nothing to gather."""

    def unfinished(state: tuple[Array, Array]) -> Array:
        return _rejected(state[0]).any() & (state[1] < _ATTEMPTS)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        draws, number = state
        return jnp.where(_rejected(draws), attempt(batch, number), draws), number + tries

    return lax.while_loop(unfinished, step, (draws, jnp.uint32(done)))[0]


def _revisit(attempt: Callable, batch: Tree, draws: Array, depth: int, tries: int) -> Array:
    lanes = -(-len(draws) // depth)
    flags = jnp.pad(_rejected(draws), (0, depth * lanes - len(draws))).reshape(depth, lanes)
    bits = np.uint32(1) << np.arange(depth, dtype=np.uint32)[:, None]
    pending = jnp.where(flags, bits, 0).sum(0, dtype=jnp.uint32)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        draws, pending, number = state
        row = 31 - lax.clz(pending | 1)
        place = row * lanes + lax.iota(jnp.uint32, lanes)
        part = jax.tree.map(lambda a: a.at[place].get(mode="clip") if a.ndim else a, batch)
        target = jnp.where(pending > 0, place, len(draws))
        draws = draws.at[target].set(attempt(part, number), mode="drop")
        # Read back, since XLA would compute the proposal anew for each use.
        again = _rejected(draws.at[place].get(mode="clip")) & (number < _ATTEMPTS)
        pending = jnp.where(again, pending, pending & ~(1 << row))
        return draws, pending, jnp.where(again, number + tries, 1)

    start: tuple[Array, ...] = (draws, pending, jnp.ones_like(pending))
    return lax.while_loop(lambda state: state[1].max() > 0, step, start)[0]
