"""Test points and entropies for count distributions of any width."""

import functools

import mpmath as mp
import numpy as np

from .base import DIGITS, OFFSETS, loggamma, xlogy

STEP = 0.125


def count_points(mean, variance):
    """The floor keeps the points apart where nearly all the mass is at zero."""
    return np.maximum(np.round(float(mean) + OFFSETS * float(variance) ** 0.5), [0, 0, 1, 2, 5])


def binomial_points(trials, prob):
    if prob > 0.5:
        return float(trials) - binomial_points(trials, 1 - prob)
    return np.minimum(count_points(trials * prob, trials * prob * (1 - prob)), float(trials))


@functools.cache
@mp.workdps(DIGITS)
def _nodes():
    times = [mp.exp(u) for u in np.arange(-92, 16, STEP)]
    return [(t, mp.exp(-t), -mp.expm1(-t)) for t in times]


def expected_loggamma(shift, mean, pgf):
    """E log Γ(X + shift), for a count X with E (1 - s)^X = pgf(s) and a shift from 1e-5.

    Malmstén's integral for log Γ(z) is linear in z and exp(-z t), so the expectation moves inside.
    In log t the integrand is analytic within π/2 of the axis and the trapezoid rule errs by
    about exp(-π² / STEP). Cutting it off at exp(-92) costs 1e-40 E (X + shift)².
    """
    total, slope, end = 0, mean + shift - 1, 100 / min(shift, 1)
    for t, decay, s in _nodes():
        if t < end:
            shifted = decay if shift == 1 else mp.exp(-shift * t)
            total += slope * decay - (decay - shifted * pgf(s)) / s
    return total * STEP


def poisson_entropy(rate):
    return rate - xlogy(rate, rate) + expected_loggamma(1, rate, lambda s: mp.exp(-rate * s))


def multinomial_entropy(trials, probs):
    def part(p):
        factorial = expected_loggamma(1, trials * p, lambda s: (1 - p * s) ** trials)
        return factorial - trials * xlogy(p, p)

    return sum(map(part, probs)) - loggamma(trials + 1)


def negative_binomial_entropy(size, prob):
    odds = (1 - prob) / prob
    mean = size * odds

    @functools.cache
    def pgf(s):
        return (1 + odds * s) ** -size

    choose = expected_loggamma(size, mean, pgf) - expected_loggamma(1, mean, pgf) - loggamma(size)
    return -choose - size * mp.log(prob) - xlogy(mean, 1 - prob)
