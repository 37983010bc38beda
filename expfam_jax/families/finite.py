"""Trials with a few outcomes: Bernoulli, binomial, categorical and multinomial.

Their stable forms count every outcome, so that a probability near 1 is as exact as one near 0.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import random, sets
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
    to=lambda logits: jnp.exp(_log_probs(logits)),
    back=lambda probs: log(probs),
    wide=True,
)


def both_log_probs(logit: Array) -> Array:
    return -jnp.stack([softplus(-logit), softplus(logit)])


def _log_probs(logits: Array) -> Array:
    shifted = logits - lax.stop_gradient(logits.max())
    return shifted - logsumexp(shifted)


def _against_last(logits: Array) -> Array:
    """An impossible last outcome counts as one whose probability underflows, so η stays finite."""
    least = logits.max() + math.log(jnp.finfo(logits.dtype).tiny) - 40
    return logits[:-1] - jnp.where(logits[-1] == -jnp.inf, least, logits[-1])


def _with_last(logits: Array) -> Array:
    return jnp.append(logits, jnp.zeros(1, logits.dtype))


def possible(log_probs: Array) -> Array:
    """Log-probabilities that can serve as a pivot, in float32 too."""
    return jnp.maximum(log_probs, -80)


def log_multinomial(counts: Array, trials: Array, log_probs: Array) -> Array:
    """One term for each outcome. Counts are independent Poissons, given their total."""
    total = log_poisson(trials, trials)
    return log_poisson(counts, trials * jnp.exp(log_probs)) - total / len(counts)


def others(parts: Array) -> Array:
    """For each entry the sum of the other entries, without subtracting."""
    before, after = lax.cumsum(parts[:-1]), lax.cumsum(parts[1:], reverse=True)
    return jnp.pad(before, (1, 0)) + jnp.pad(after, (0, 1))


def _label_tails(x: Array, logits: Array) -> tuple[Array, Array]:
    """The log-probabilities of the labels up to x and of the rest, from the odds between them."""
    below, floor = jnp.arange(len(logits), dtype=x.dtype) <= x, -1e30
    shifted = jnp.maximum(logits - lax.stop_gradient(logits.max()), floor)
    odds = logsumexp(jnp.where(below, shifted, floor)) - logsumexp(jnp.where(below, floor, shifted))
    lower, upper = both_log_probs(
        jnp.where(abs(odds) < -floor / 2, odds, lax.stop_gradient(odds) * jnp.inf)
    )
    return lower, upper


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
        natural=lambda logit: tuple(both_log_probs(logit)),
        statistics=lambda x: (x, 1 - x),
        log_partition=lambda eta: logsumexp(jnp.stack(eta)),
        from_plain=lambda t: (None, (t, 1 - t), 1 / (1 - t)),
    ),
    inverse=lambda t: {"logit": log_ratio(*t)},
    affine=Affine(x=lambda t: t[0]),
    sampler=lambda key, logit: random.logistic(key, (), logit.dtype) < logit,
    log_tails=lambda x, logit: tuple(both_log_probs(-logit)),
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
        pivot=lambda logit: possible(both_log_probs(logit)),
        natural=lambda logit, pivot: tuple(both_log_probs(logit) - pivot),
        statistics=lambda x, trials: (x, trials - x),
        log_base=lambda x, trials, pivot: log_multinomial(
            jnp.stack([x, trials - x]), trials, pivot
        ),
        log_partition=lambda eta, trials, pivot: trials * log_mean_exp(jnp.stack(eta), pivot),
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
        natural=_log_probs,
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
        pivot=lambda logits: possible(_log_probs(logits)),
        natural=lambda logits, pivot: _log_probs(logits) - pivot,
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
