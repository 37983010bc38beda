"""Poisson and binomial draws: by inversion at small means, and by rejection at large ones."""

import itertools
import math
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax.random.arithmetic import log1p, log1pmx, polynomial
from expfam_jax.random.bits import Stream, Tail
from expfam_jax.random.primitive import primitive, within
from expfam_jax.random.rejection import reject, verdict
from expfam_jax.random.standard import signed, to_uniform
from expfam_jax.special import sigmoid

# Below this mean, the counts past `_REACH` have a probability under 2⁻⁶⁴.
_SMALL, _REACH = 10, 50


def _invert(tail: Tail, zero: Array, ratio: Callable[[int], Array]) -> Array:
    """Invert the cdf, given P(0) and P(k) / P(k − 1). Each tail is summed from its own end."""
    masses = list(
        itertools.accumulate(map(ratio, range(1, _REACH + 1)), operator.mul, initial=zero)
    )

    def passed(masses: list[Array]) -> Array:
        sums = itertools.accumulate(masses)
        return sum(((s < tail.distance).astype(zero.dtype) for s in sums), jnp.zeros_like(zero))

    # The median is at most `_SMALL`.
    return jnp.where(tail.upper, _REACH - passed(masses[:0:-1]), passed(masses[:_SMALL]))


def hat(mean: Array, p: Array | float) -> tuple[Array, Array, Array]:
    """The a, b and area of Hörmann's (1993) transformed rejection, for p ≤ ½ and mean ≥ 10.

    The area bounds the probabilities themselves, not their ratio to the mode's. That saves
    computing the mode's, and lets p = 0 serve for the Poisson.
    """
    b = 1.15 + 2.53 * jnp.sqrt(mean * (1 - p))
    return 0.0248 * b + (0.01 * p - 0.0873), b, 1.13 + 1.8 / b


def _candidate(stream: Stream, mean: Array, p: Array | float) -> tuple[Array, Array, Array]:
    """A count, its difference from the mean, and the probability that it needs to be accepted."""
    place, height = stream.pair(mean.dtype)
    a, b, area = hat(mean, p)
    inverse = 1 / place.distance
    # Whole and fractional parts are kept apart, since a large count is rounded and its offset not.
    base = jnp.floor(mean)
    offset = signed(place, (2 * a * inverse + b) * (0.5 - place.distance))
    step = jnp.floor(offset + (mean - base + 0.5))
    needed = to_uniform(height) * area / (a * inverse * inverse + b)
    return base + step, step - (mean - base), needed


def _peak(k: Array) -> tuple[Array, Array]:
    """The Poisson probability of k at mean k, as an exponent and a factor."""
    exact = 10 if k.dtype == jnp.float64 else 3
    inverse = 1 / k
    stirling = [-1 / 12, 1 / 360, -1 / 1260, 1 / 1680, -1 / 1188]
    exponent = inverse * polynomial(stirling, inverse * inverse)
    for j in range(1, exact):
        value = j * math.log(j) - j - math.lgamma(j + 1) + math.log(2 * math.pi * j) / 2
        exponent = jnp.where(k == j, value, exponent)
    return jnp.where(k == 0, 0, exponent), jnp.where(
        k == 0, 1, lax.rsqrt(k) / math.sqrt(2 * math.pi)
    )


def _mass(k: Array, excess: Array) -> tuple[Array, Array]:
    """The Poisson probability of k at mean k − excess, likewise."""
    exponent, factor = _peak(k)
    return exponent + jnp.where(k == 0, excess, k * log1pmx(-excess / k)), factor


def _large_poisson(stream: Stream, rate: Array) -> Array:
    k, excess, needed = _candidate(stream, rate, 0.0)
    exponent, factor = _mass(k, excess)
    accepted = (k >= 0) & (needed <= factor * jnp.exp(exponent))
    return verdict(k, ~accepted, within(rate, 0))


def _any_poisson(stream: Stream, rate: Array) -> Array:
    few = _invert(stream.tail(rate.dtype), jnp.exp(-rate), lambda j: rate * (1 / j))
    return jnp.where((rate >= 0) & (rate < _SMALL), few, _large_poisson(stream, rate))


def whole(trials: Array) -> Array:
    return within(trials, 0) & (trials == jnp.floor(trials))


def _large_binomial(stream: Stream, n: Array, p: Array) -> Array:
    k, excess, needed = _candidate(stream, n * p, p)
    # Two Poisson counts, given their sum.
    (e1, f1), (e2, f2), (e3, f3) = _mass(k, excess), _mass(n - k, -excess), _peak(n)
    accepted = (k >= 0) & (k <= n) & (needed * f3 <= f1 * f2 * jnp.exp(e1 + e2 - e3))
    return verdict(k, ~accepted, whole(n) & (p >= 0))


def _any_binomial(stream: Stream, n: Array, p: Array) -> Array:
    zero, odds = jnp.exp(n * log1p(-p)), p / (1 - p)
    few = _invert(stream.tail(n.dtype), zero, lambda j: (n - (j - 1)) * odds * (1 / j))
    return jnp.where(whole(n) & (n * p < _SMALL), few, _large_binomial(stream, n, p))


def split(stream: Stream, trials: Array, p: Array, first: Array) -> tuple[Array, Array]:
    """Share out trials between two outcomes, given the rarer's probability and if it is first."""
    rare = reject(_any_binomial, stream, trials, p, retry=_large_binomial)
    return jnp.where(first, rare, trials - rare), jnp.where(first, trials - rare, rare)


@primitive
def poisson(key: Array, rate: Array) -> Array:
    """Poisson draws, as floats with zero derivative.

    >>> import jax
    >>> draws = poisson(jax.random.key(0), jnp.full(10_000, 1e8))
    >>> print(f"{(draws - 1e8).var() / 1e8:.1f}")
    1.0
    """
    return reject(_any_poisson, Stream.of(key, rate.shape), rate, retry=_large_poisson)


@primitive
def binomial(key: Array, trials: Array, logit: Array) -> Array:
    """Binomial draws, as floats with zero derivative.

    >>> import jax
    >>> print(binomial(jax.random.key(0), 10, jnp.array([-jnp.inf, jnp.inf])))
    [ 0. 10.]
    """
    trials, logit = lax.stop_gradient((trials, logit))
    stream = Stream.of(key, jnp.broadcast_shapes(trials.shape, logit.shape))
    return split(stream, trials, sigmoid(-abs(logit)), logit < 0)[0]
