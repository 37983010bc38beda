"""Categorical and multinomial draws, by descending a binary tree of the classes' total weights.

Each fork is decided by the share of its lighter side. A rare class thus keeps its relative
accuracy, which it would lose in a running sum. With K classes, node i has children 2i and 2i + 1,
the root is 1, and class j is node K + j.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from expfam_jax.random.arithmetic import largest
from expfam_jax.random.bits import Stream
from expfam_jax.random.counts import split, whole
from expfam_jax.random.primitive import primitive
from expfam_jax.random.standard import to_uniform


def _forks(logits: Array) -> tuple[Array, Array]:
    """The lighter child's share at nodes 0 to K − 1, and whether the logits are valid.

    The sign bit is set where the lighter child is the right one, even if its share is 0.
    """
    if not logits.ndim or not logits.shape[-1]:
        raise ValueError(
            f"logits need a last axis of one or more classes, got shape {logits.shape}"
        )
    logits = lax.stop_gradient(logits)
    weights = jnp.exp(logits - largest(logits))
    shares: list[Array] = []
    while weights.shape[-1] > 1:
        # The weights are those of nodes n to 2n − 1. If n is odd, the first has no sibling yet.
        odd = weights.shape[-1] % 2
        left, right = weights[..., odd::2], weights[..., odd + 1 :: 2]
        both = left + right
        share = jnp.minimum(left, right) / jnp.where(both > 0, both, 1)
        shares.insert(0, jnp.where(left < right, share, -share))
        weights = jnp.concatenate([both, weights[..., :odd]], -1)
    return jnp.concatenate([jnp.zeros_like(weights), *shares], -1), weights[..., 0] > 0


@primitive
def categorical(key: Array, logits: Array) -> Array:
    """Labels from 0 to K − 1 for logits along the last axis, as floats with zero derivative.

    >>> import jax
    >>> print(categorical(jax.random.key(0), jnp.array([-jnp.inf, 0.0, -jnp.inf])))
    1.0
    """
    forks, valid = _forks(logits)
    classes, stream = logits.shape[-1], Stream.of(key, valid.shape)

    def descend(level: Array, node: Array) -> Array:
        fork = jnp.take_along_axis(forks, node[..., None], -1, mode="clip")[..., 0]
        lighter = to_uniform(stream.skip(level).tail(logits.dtype)) < abs(fork)
        child = 2 * node + (lighter == jnp.signbit(fork)).astype(node.dtype)
        return jnp.where(node < classes, child, node)

    # Made from the stream and the weights, the root varies across a mesh as they do.
    root = jnp.ones_like(stream.k0.astype(forks.dtype) + forks[..., 0], jnp.int32)
    leaf = lax.fori_loop(0, (classes - 1).bit_length(), descend, root)
    return jnp.where(valid, (leaf - classes).astype(logits.dtype), jnp.nan)


@primitive
def multinomial(key: Array, trials: Array, logits: Array) -> Array:
    """Counts by class for logits along the last axis, as floats with zero derivative.

    >>> import jax
    >>> print(multinomial(jax.random.key(0), 7, jnp.array([-jnp.inf, 0.0, -jnp.inf])))
    [0. 7. 0.]
    """
    forks, valid = _forks(logits)
    trials = lax.stop_gradient(trials)
    valid &= whole(trials)
    classes, stream = logits.shape[-1], Stream.of(key, valid.shape)
    # Nodes are split a run at a time, so that one compiled step serves all, in few steps. A run
    # that reaches below its own level is repeated there, once those nodes have their counts.
    width = 1 << max(0, classes.bit_length() - 4)
    starts = [1 << level for level in range(width.bit_length() - 1)]
    starts += [min(start, classes - width) for start in range(width, classes, width)]

    def descend(counts: Array, start: Array) -> tuple[Array, None]:
        here, fork = (lax.dynamic_slice_in_dim(a, start, width, -1) for a in (counts, forks))
        nodes = start.astype(jnp.uint32) + lax.iota(jnp.uint32, width)
        run = stream._replace(entry=stream.entry[..., None] * classes + nodes)
        children = jnp.stack(split(run, here, abs(fork), ~jnp.signbit(fork)), -1)
        return lax.dynamic_update_slice_in_dim(
            counts, lax.collapse(children, -2), 2 * start, -1
        ), None

    zero = jnp.zeros_like(stream.k0.astype(forks.dtype) + forks[..., :1])
    counts = jnp.where(np.arange(2 * classes) == 1, trials[..., None], zero)
    counts, _ = lax.scan(descend, counts, jnp.array(starts, jnp.int32))
    return jnp.where(valid[..., None], counts[..., classes:], jnp.nan)
