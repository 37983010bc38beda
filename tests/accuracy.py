"""The accuracy that the library promises, as an assertion."""

import jax
import mpmath as mp
import numpy as np

from .oracles import DIGITS, to_float, to_mp

TOLERANCE = {np.float32: 1e-4, np.float64: 1e-10}
# Parameters that are whole numbers, and so are never rounded.
WHOLE = {"trials", "population", "successes", "draws"}


def stack(members, dtype):
    return {name: np.array([m[name] for m in members], dtype) for name in members[0]}


def entry(tree, *index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def close(actual, expected, dtype, factor=1):
    np.testing.assert_allclose(actual, expected, rtol=factor * TOLERANCE[dtype], equal_nan=False)


@mp.workdps(DIGITS)
def _one_rounding(truth, inputs, exact, dtype):
    """The furthest that rounding any one input moves the truth."""
    moves = [np.zeros(exact.shape)]
    for name, value in inputs.items():
        for index in np.ndindex(np.shape(value)) if name not in WHOLE else ():
            nudged = np.array(to_mp(value), object)
            nudged[index] *= 1 - mp.mpf(float(np.finfo(dtype).eps)) / 2
            moved = np.ravel(truth(**inputs | {name: nudged[()]}))
            moves.append(abs(to_float(moved - exact)))
    return np.max(moves, axis=0)


def assert_accurate(actual, truth, inputs, dtype, floor=0, factor=1):
    """`actual` is `truth(**inputs)` to the tolerance, relative to max(floor, |truth|).

    It is NaN where the truth is undefined. Where one rounding of an input moves the truth further,
    32 such roundings are allowed.
    """
    actual = np.ravel(actual)
    assert actual.dtype == dtype
    exact = np.ravel(np.asarray(truth(**inputs), object))
    with np.errstate(over="ignore", invalid="ignore"):
        expected = to_float(exact)
        overflows = np.isinf(expected.astype(dtype)) & (actual == expected.astype(dtype))
        undefined = np.isnan(expected) & np.isnan(actual)
        error = np.where(overflows | undefined, 0, abs(actual - expected))
    floor = floor(expected) if callable(floor) else floor
    bound = factor * TOLERANCE[dtype] * np.fmax(abs(expected), floor) + np.finfo(dtype).tiny
    if not (error <= bound).all():
        bound = np.fmax(bound, 32 * _one_rounding(truth, inputs, exact, dtype))
    assert np.isfinite(error).all() and (error <= bound).all(), (
        f"{actual} != {expected} at {inputs}, for {getattr(truth, '__name__', '')}"
    )
