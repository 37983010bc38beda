"""Trials with a few outcomes: Bernoulli, binomial, categorical and multinomial.

Their stable forms count every outcome, so that a probability near 1 is as exact as one near 0.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import random, sets, trees
from expfam_jax.core.declaration import Affine, Form, Spelling
from expfam_jax.core.family import Family
from expfam_jax.special import (
    log,
    log_beta_tails,
    log_gamma,
    log_mean_exp,
    log_poisson,
    log_ratio,
    logsumexp,
    sigmoid,
    softplus,
)
from expfam_jax.special.elementary import Parts, log_sigmoids, log_softmax
from expfam_jax.statistics import OneHot

_LOGIT = Spelling(
    of="prob",
    set=sets.extended_real,
    to=lambda logit: sigmoid(logit),
    back=lambda prob: log_ratio(prob, 1 - prob),
    wide=True,
)
_LOGITS = Spelling(
    of="probs",
    set=sets.logits,
    to=lambda logits: jnp.exp(log_softmax(logits)),
    back=lambda probs: log(probs),
    wide=True,
)


def _against_last(logits: Array) -> Array:
    """An impossible last outcome counts as one whose probability underflows, so η stays finite."""
    least = logits.max() + math.log(jnp.finfo(logits.dtype).tiny) - 40
    return logits[:-1] - jnp.where(logits[-1] == -jnp.inf, least, logits[-1])


def _with_last(logits: Array) -> Array:
    return jnp.append(logits, jnp.zeros(1, logits.dtype))


def possible(log_probs: Parts) -> Parts:
    """Log-probabilities that can serve as a pivot, in float32 too."""
    return jax.tree.map(lambda part: jnp.maximum(part, -80), log_probs)


def log_multinomial(counts: Parts, trials: Array, log_probs: Parts) -> Parts:
    """One term for each outcome. Counts are independent Poissons, given their total."""
    share = log_poisson(trials, trials) / len(counts)
    return jax.tree.map(lambda x, a: log_poisson(x, trials * jnp.exp(a)) - share, counts, log_probs)


def others(parts: Array) -> Array:
    """For each entry the sum of the other entries, without subtracting."""
    before, after = lax.cumsum(parts[:-1]), lax.cumsum(parts[1:], reverse=True)
    return jnp.pad(before, (1, 0)) + jnp.pad(after, (0, 1))


def _label_tails(x: Array, logits: Array) -> tuple[Array, Array]:
    """The log-probabilities of the labels up to x and of the rest, from the odds between them."""
    below, floor = jnp.arange(len(logits), dtype=x.dtype) <= x, -1e30
    shifted = jnp.maximum(logits - lax.stop_gradient(logits.max()), floor)
    odds = logsumexp(jnp.where(below, shifted, floor)) - logsumexp(jnp.where(below, floor, shifted))
    return log_sigmoids(jnp.where(abs(odds) < -floor / 2, odds, lax.stop_gradient(odds) * jnp.inf))


bernoulli = Family(
    name="bernoulli",
    params={"prob": sets.unit_interval},
    spellings={"logit": _LOGIT},
    support=sets.binary,
    natural=lambda logit: logit,
    statistics=lambda x: x,
    log_partition=softplus,
    parameters=lambda eta: {"logit": eta},
    stable=Form(
        natural=lambda logit: log_sigmoids(logit),
        at_pivot=lambda logit: (log_sigmoids(logit), 0),
        statistics=lambda x: (x, 1 - x),
        log_partition=logsumexp,
        from_plain=lambda t: (None, (t, 1 - t), 1 / (1 - t)),
    ),
    inverse=lambda t: {"logit": log_ratio(*t)},
    affine=Affine(x=lambda t: t[0]),
    sampler=lambda key, logit: random.logistic(key, (), logit.dtype) < logit,
    log_tails=lambda x, logit: log_sigmoids(-logit),
)
"""1 with probability `prob`, else 0. Also takes `logit`."""

binomial = Family(
    name="binomial",
    params={"trials": sets.counts, "prob": sets.unit_interval},
    spellings={"logit": _LOGIT},
    support=lambda trials: sets.Integers(0, trials),
    natural=lambda logit: logit,
    statistics=lambda x: x,
    log_base=lambda x, trials: log_gamma(trials + 1) - log_gamma(x + 1) - log_gamma(trials - x + 1),
    log_partition=lambda eta, trials: trials * softplus(eta),
    parameters=lambda eta: {"logit": eta},
    stable=Form(
        pivot=lambda logit: possible(log_sigmoids(lax.stop_gradient(logit))),
        natural=lambda logit, pivot: trees.subtract(log_sigmoids(logit), pivot),
        at_pivot=lambda logit, pivot: (trees.subtract(log_sigmoids(logit), pivot), 0),
        statistics=lambda x, trials: (x, trials - x),
        log_base=lambda x, trials, pivot: trees.add(
            *log_multinomial((x, trials - x), trials, pivot)
        ),
        log_partition=lambda eta, trials, pivot: trials * log_mean_exp(eta, pivot),
        from_plain=lambda t, trials: (None, (t, trials - t), trials / (trials - t)),
    ),
    inverse=lambda t: {"logit": log_ratio(*t)},
    affine=Affine(x=lambda t: t[0]),
    sampler=lambda key, trials, logit: random.binomial(key, trials, logit),
    log_tails=lambda x, trials, prob, logit: log_beta_tails(
        trials - x, x + 1, sigmoid(-logit), prob
    ),
)
"""The successes in `trials` Bernoulli trials."""

categorical = Family(
    name="categorical",
    params={"probs": sets.simplex},
    spellings={"logits": _LOGITS},
    support=lambda dim: sets.Integers(0, dim - 1),
    natural=_against_last,
    statistics=lambda x, dim: OneHot(x, dim - 1),
    log_partition=lambda eta: logsumexp(_with_last(eta)),
    parameters=lambda eta: {"logits": _with_last(eta)},
    stable=Form(
        natural=lambda logits: log_softmax(logits),
        at_pivot=lambda logits: (log_softmax(logits), 0),
        statistics=lambda x, dim: OneHot(x, dim),
        log_partition=logsumexp,
        from_plain=lambda t: (None, jnp.append(t, 1 - t.sum()), 1 / (1 - t.sum())),
    ),
    inverse=lambda t: {"probs": t / t.sum()},
    affine=Affine(x=lambda t: jnp.sum(t * jnp.arange(len(t), dtype=t.dtype))),
    sampler=lambda key, logits: random.categorical(key, logits),
    log_tails=_label_tails,
)
"""The label k, from 0 to K − 1, with probability `probs[k]`. Also takes `logits`."""

multinomial = Family(
    name="multinomial",
    params={"trials": sets.counts, "probs": sets.simplex},
    spellings={"logits": _LOGITS},
    support=lambda trials: sets.Compositions(trials),
    natural=_against_last,
    statistics=lambda x: x[:-1],
    log_base=lambda x, trials: log_gamma(trials + 1) - log_gamma(x + 1).sum(),
    log_partition=lambda eta, trials: trials * logsumexp(_with_last(eta)),
    parameters=lambda eta: {"logits": _with_last(eta)},
    stable=Form(
        pivot=lambda logits: possible(log_softmax(lax.stop_gradient(logits))),
        natural=lambda logits, pivot: log_softmax(logits) - pivot,
        at_pivot=lambda logits, pivot: (log_softmax(logits) - pivot, 0),
        statistics=lambda x: x,
        log_base=lambda x, trials, pivot: log_multinomial(x, trials, pivot),
        log_partition=lambda eta, trials, pivot: trials * log_mean_exp(eta, pivot),
        from_plain=lambda t, trials: (None, jnp.append(t, rest := trials - t.sum()), trials / rest),
    ),
    inverse=lambda t: {"probs": t / t.sum()},
    affine=Affine(x=lambda t: t),
    marginal=(
        binomial,
        lambda trials, probs: {"trials": trials, "logit": log_ratio(probs, others(probs))},
    ),
    sampler=lambda key, trials, logits: random.multinomial(key, trials, logits),
)
"""The count of each label in `trials` categorical trials."""
