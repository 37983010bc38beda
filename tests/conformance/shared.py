"""Batches of members, in the shapes for which a family's programs are compiled once."""

import jax
import mpmath as mp
import numpy as np

from ..accuracy import entry, stack
from ..oracles import DIGITS, to_mp

# Points for each member. Every call of log_prob has this many.
ROWS = 8
# One integrator finds the A and the tails of these, and takes seconds to compile at each use.
NUMERICAL = (
    "conway_maxwell_poisson",
    "generalized_inverse_gaussian",
    "fisher_noncentral_hypergeometric",
    "hypergeometric",
)


def batches(oracle, dtype, wide=True, spelled=True):
    """Batches of rounded parameters in each spelling, with the exact map to the first."""
    yield stack(oracle.members, dtype), dict
    if oracle.spellings and spelled:
        yield stack(oracle.spellings, dtype), oracle.first
    for members in oracle.wide * wide:
        yield stack(members, dtype), dict


def each(params):
    return enumerate(entry(params, i) for i in range(len(next(iter(params.values())))))


def in_first_spelling(oracle, params):
    return params if params.keys() == oracle.members[0].keys() else oracle.first(**params)


def repeated(oracle, members, dtype):
    """The members over and over, in a batch of the shape of the oracle's own."""
    return stack([members[i % len(members)] for i in range(len(oracle.members))], dtype)


def padded(rows, dtype):
    return np.resize(np.array(rows, dtype), (ROWS, *np.shape(rows)[1:]))


def packed(value, ndim, numpy=np):
    """An observation with several parts as one vector, after `ndim` leading axes."""
    if not isinstance(value, tuple):
        return numpy.asarray(value)
    parts = map(numpy.asarray, jax.tree.leaves(value))
    return numpy.concatenate([part.reshape(*part.shape[:ndim], -1) for part in parts], -1)


def given(family, oracle, values):
    """The family with the oracle's fixed parameters given, and its size if it needs one."""
    family = family.given(**{name: values[name] for name in oracle.fixed})
    sizes = [shape[-1] for shape in map(np.shape, oracle.members[0].values()) if shape]
    return family.given(dim=sizes[0]) if sizes else family


def moving(family, oracle):
    """Each entry of the first member's continuous parameters, as a name and an index."""
    return [
        (name, index)
        for name, value in oracle.members[0].items()
        if not family.params[name].discrete
        for index in np.ndindex(np.shape(value))
    ]


@mp.workdps(DIGITS)
def nudged(params, *steps):
    """The parameters in mpmath, after each step: `(name, index), size`."""
    params = {name: np.array(value, object) for name, value in to_mp(params).items()}
    for (name, index), size in steps:
        params[name][index] += size
    return params
