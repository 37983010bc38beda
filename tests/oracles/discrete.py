"""Families of counts and labels."""

import mpmath as mp
import numpy as np
from scipy import stats

from .base import Oracle, average, column, exp, log, loggamma, sqrt, table, xlogy
from .counts import (
    binomial_points,
    count_points,
    multinomial_entropy,
    negative_binomial_entropy,
    poisson_entropy,
)
from .tails import beta_tails, exponential_tails, gamma_tails


def _sigmoid(logit):
    return 1 / (1 + mp.exp(-logit))


def _unit(probs):
    return probs / probs.sum()


def _multinomial_log_prob(x, trials, probs):
    return loggamma(trials + 1) + (xlogy(x, _unit(probs)) - loggamma(x + 1)).sum()


def _multinomial_points(trials, probs):
    """Each class in turn, rarest first, takes a binomial's share of what is left."""
    points = np.zeros((5, len(probs)))
    order = np.argsort(probs)
    for row, point in enumerate(points):
        for rank, k in enumerate(order):
            share = probs[k] / probs[order[rank:]].sum()
            left = trials - point.sum()
            point[k] = left if share == 1 else binomial_points(left, share)[(row + 2 * rank) % 5]
    return points


def _simplex_fisher(trials, probs):
    return (np.diag(1 / _unit(probs)) - 1) * trials


def _simplex_variance(probs):
    return _unit(probs) * (1 - _unit(probs))


def _label_mean(probs):
    return _unit(probs) @ np.arange(len(probs))


def _negative_binomial_log_prob(x, size, prob):
    choose = loggamma(x + size) - loggamma(size) - loggamma(x + 1)
    return choose + size * log(prob) + xlogy(x, 1 - prob)


bernoulli = Oracle(
    free=("prob",),
    members=column("prob", 0.3, 0.8, 0.5, 1e-3, 1e-7, 1e-20, 0.999, 1 - 2.0**-20, 1 - 2.0**-23),
    spellings=column("logit", -0.8, 1.5, 0, 1e-6, 20, -20, 40, 80, -80),
    first=lambda logit: {"prob": _sigmoid(logit)},
    points=lambda prob: [0, 1, 1, 0, 1],
    outside=[-1.0, 0.5, 2.0],
    log_prob=lambda x, prob: log(prob if x else 1 - prob),
    mean=lambda prob: prob,
    variance=lambda prob: prob * (1 - prob),
    entropy=lambda prob: -xlogy(prob, prob) - xlogy(1 - prob, 1 - prob),
    fisher=lambda prob: [[1 / (prob * (1 - prob))]],
    natural=lambda prob: [log(prob / (1 - prob))],
    log_partition=lambda prob: -log(1 - prob),
    mean_params=lambda prob: [prob],
    draw=lambda rng, n, prob: rng.binomial(1, prob, n).astype(float),
    datasets=column("prob", 0.4, 0.5, 0.25, 0.75),
    mle=lambda x: {"prob": average(x)},
    scipy=lambda prob: stats.bernoulli(prob),
    tails=lambda x, prob: (1 - prob, prob),
    boundary=[1.0] * 5,
    limit={"prob": 1.0},
)

binomial = Oracle(
    fixed=("trials",),
    free=("prob",),
    members=table(
        "trials prob",
        *[(10, 0.3), (10, 0.8), (1, 0.5), (10, 1e-9), (10, 1 - 2.0**-20), (1000, 0.02)],
        *[(1e7, 0.5), (1e7, 0.5002), (1e7, 1e-7), (1e7, 0.999), (1e7, 1 - 2.0**-22)],
    ),
    spellings=table(
        "trials logit",
        *[(10, -0.8), (10, 1.5), (10, 20), (10, 80), (10, -80), (1e7, 0), (1e7, 16), (1e7, -16)],
    ),
    first=lambda trials, logit: {"trials": trials, "prob": _sigmoid(logit)},
    points=binomial_points,
    outside=[-1.0, 2.5, 11.0],
    log_prob=lambda x, trials, prob: _multinomial_log_prob(
        np.array([x, trials - x]), trials, np.array([prob, 1 - prob])
    ),
    mean=lambda trials, prob: trials * prob,
    variance=lambda trials, prob: trials * prob * (1 - prob),
    entropy=lambda trials, prob: multinomial_entropy(trials, [prob, 1 - prob]),
    fisher=lambda trials, prob: [[trials / (prob * (1 - prob))]],
    natural=lambda trials, prob: [log(prob / (1 - prob))],
    log_partition=lambda trials, prob: -trials * log(1 - prob),
    mean_params=lambda trials, prob: [trials * prob],
    draw=lambda rng, n, trials, prob: rng.binomial(int(trials), prob, n).astype(float),
    datasets=table(
        "trials prob", (10, 0.3), (10, 0.8), (1, 0.5), (1e7, 0.5), (1e7, 1e-7), (1e7, 1 - 1e-6)
    ),
    mle=lambda x, trials: {"prob": average(x) / trials},
    scipy=lambda trials, prob: stats.binom(int(trials), prob),
    ends=lambda trials, prob: (0, trials),
    tails=lambda x, trials, prob: beta_tails(1 - prob, trials - x, x + 1),
    boundary=[0.0] * 5,
    limit={"prob": 0.0},
)

_PROBS = [
    [0.2, 0.3, 0.5],
    [0.6, 0.3, 0.1],
    [1 / 3, 1 / 3, 1 / 3],
    [1e-7, 0.4, 0.6 - 1e-7],
    [0.7, 0.3, 1e-20],
    [1 - 2.0**-19, 2.0**-20, 2.0**-20],
    [1e-3, 0.998, 1e-3],
    [1e-9, 2.0**-20, 1 - 2.0**-20 - 1e-9],
]
_LOGITS = [
    [0.3, -1, 1.2],
    [1, 0.5, -0.5],
    [0, 0, 0],
    [20, 0, 0],
    [0, 1, -80],
    [-40, 40, 0],
    [80, 79, 78],
    [-80, -79, -80],
    [80, 0, -80],
]

categorical = Oracle(
    free=("probs",),
    members=column("probs", *_PROBS),
    spellings=column("logits", *_LOGITS),
    first=lambda logits: {"probs": _unit(exp(logits))},
    points=lambda probs: np.arange(5) % len(probs),
    outside=[-1.0, 0.5, 3.0],
    log_prob=lambda x, probs: log(_unit(probs)[int(mp.nint(x))]),
    mean=_label_mean,
    variance=lambda probs: _unit(probs) @ (np.arange(len(probs)) - _label_mean(probs)) ** 2,
    entropy=lambda probs: -xlogy(_unit(probs), _unit(probs)).sum(),
    fisher=lambda probs: _simplex_fisher(1, probs),
    natural=lambda probs: log(probs[:-1] / probs[-1]),
    log_partition=lambda probs: -log(_unit(probs)[-1]),
    mean_params=lambda probs: _unit(probs)[:-1],
    draw=lambda rng, n, probs: rng.choice(len(probs), n, p=_unit(probs)).astype(float),
    datasets=column("probs", [0.25, 0.3, 0.45], [0.5, 0.25, 0.25], [1 / 3, 1 / 3, 1 / 3]),
    mle=lambda x: {"probs": np.bincount(x.astype(int)) / mp.mpf(len(x))},
    stderr=lambda n, probs: {"probs": sqrt(_simplex_variance(probs) / n)},
    scipy=lambda probs: stats.rv_discrete(values=(np.arange(len(probs)), _unit(probs)))(),
    tails=lambda x, probs: [part.sum() for part in np.split(_unit(probs), [int(x) + 1])],
    boundary=[0.0, 2.0, 2.0, 2.0],
    limit={"probs": [0.25, 0.0, 0.75]},
)

multinomial = Oracle(
    fixed=("trials",),
    free=("probs",),
    members=table(
        "trials probs",
        *zip([10, 10, 1e7, 1e7, 10, 1e7, 1000, 10], _PROBS, strict=True),
        (1e7, [0.3334, 0.3333, 0.3333]),
        (1, _PROBS[0]),
    ),
    spellings=table(
        "trials logits", *zip([10, 10, 1e7, 1e7, 10, 10, 1000, 1000, 10], _LOGITS, strict=True)
    ),
    first=lambda trials, logits: {"trials": trials, "probs": _unit(exp(logits))},
    points=_multinomial_points,
    outside=[[-1.0, 5.0, 6.0], [2.5, 2.5, 5.0], [2.0, 3.0, 4.0], [4.0, 4.0, 4.0]],
    log_prob=_multinomial_log_prob,
    mean=lambda trials, probs: _unit(probs) * trials,
    variance=lambda trials, probs: _simplex_variance(probs) * trials,
    entropy=lambda trials, probs: multinomial_entropy(trials, _unit(probs)),
    fisher=_simplex_fisher,
    natural=lambda trials, probs: log(probs[:-1] / probs[-1]),
    log_partition=lambda trials, probs: -trials * log(_unit(probs)[-1]),
    mean_params=lambda trials, probs: _unit(probs)[:-1] * trials,
    draw=lambda rng, n, trials, probs: rng.multinomial(int(trials), _unit(probs), n).astype(float),
    datasets=table(
        "trials probs", *zip([10, 10, 1e7, 1e7, 1e7], _PROBS[:4] + _PROBS[5:6], strict=True)
    ),
    mle=lambda x, trials: {"probs": average(x) / trials},
    stderr=lambda n, trials, probs: {"probs": sqrt(_simplex_variance(probs) / (n * trials))},
    scipy=lambda trials, probs: stats.multinomial(int(trials), _unit(probs)),
    boundary=[[2.0, 0.0, 8.0], [3.0, 0.0, 7.0], [1.0, 0.0, 9.0], [4.0, 0.0, 6.0]],
    limit={"probs": [0.25, 0.0, 0.75]},
)

poisson = Oracle(
    free=("rate",),
    members=column("rate", 3.5, 0.8, 1e-9, 1e-3, 30, 1e3, 1e5, 1e7, 1e7 + 3000),
    points=lambda rate: count_points(rate, rate),
    outside=[-1.0, 2.5],
    log_prob=lambda x, rate: xlogy(x, rate) - rate - loggamma(x + 1),
    mean=lambda rate: rate,
    variance=lambda rate: rate,
    entropy=poisson_entropy,
    fisher=lambda rate: [[1 / rate]],
    natural=lambda rate: [log(rate)],
    log_partition=lambda rate: rate,
    mean_params=lambda rate: [rate],
    draw=lambda rng, n, rate: rng.poisson(rate, n).astype(float),
    datasets=column("rate", 3.5, 20, 0.3, 1e4, 1e7),
    mle=lambda x: {"rate": average(x)},
    scipy=lambda rate: stats.poisson(rate),
    tails=lambda x, rate: gamma_tails(rate, x + 1)[::-1],
    boundary=[0.0] * 5,
    limit={"rate": 0.0},
)

geometric = Oracle(
    free=("prob",),
    members=column("prob", 0.3, 0.7, 0.02, 1e-3, 1e-6, 1.01e-6, 0.999, 1 - 2.0**-22),
    spellings=column("mean", 2.5, 0.4, 1e-9, 1e-3, 1e6),
    first=lambda mean: {"prob": 1 / (1 + mean)},
    points=lambda prob: count_points((1 - prob) / prob, (1 - prob) / prob**2),
    outside=[-1.0, 2.5],
    log_prob=lambda x, prob: log(prob) + xlogy(x, 1 - prob),
    mean=lambda prob: (1 - prob) / prob,
    variance=lambda prob: (1 - prob) / prob**2,
    entropy=lambda prob: -log(prob) - xlogy(1 - prob, 1 - prob) / prob,
    fisher=lambda prob: [[1 / (prob**2 * (1 - prob))]],
    natural=lambda prob: [log(1 - prob)],
    log_partition=lambda prob: -log(prob),
    mean_params=lambda prob: [(1 - prob) / prob],
    draw=lambda rng, n, prob: rng.geometric(prob, n) - 1.0,
    datasets=column("prob", 0.3, 0.1, 0.75, 1e-3, 1e-6),
    mle=lambda x: {"prob": 1 / (1 + average(x))},
    scipy=lambda prob: stats.geom(prob, loc=-1),
    tails=lambda x, prob: exponential_tails(-(x + 1) * log(1 - prob)),
    boundary=[0.0] * 5,
    limit={"prob": 1.0},
)

negative_binomial = Oracle(
    fixed=("size",),
    free=("prob",),
    members=table(
        "size prob",
        *[(3.5, 0.4), (3.5, 0.7), (3.5, 1e-6), (3.5, 1 - 2.0**-20), (100, 0.5)],
        *[(1e-3, 0.5), (1e-3, 1e-6), (1e-3, 0.999)],
        *[(1e6, 0.1), (1e6, 0.1001), (1e6, 1 - 2.0**-18)],
    ),
    spellings=table(
        "size mean",
        *[(3.5, 5), (3.5, 1.5), (3.5, 1e6), (3.5, 1e-6), (1e-3, 1e3), (1e6, 1e7)],
        *[(1e8, 5), (1e8, 6)],
    ),
    first=lambda size, mean: {"size": size, "prob": size / (size + mean)},
    points=lambda size, prob: count_points(size * (1 - prob) / prob, size * (1 - prob) / prob**2),
    outside=[-1.0, 2.5],
    log_prob=_negative_binomial_log_prob,
    mean=lambda size, prob: size * (1 - prob) / prob,
    variance=lambda size, prob: size * (1 - prob) / prob**2,
    entropy=negative_binomial_entropy,
    fisher=lambda size, prob: [[size / (prob**2 * (1 - prob))]],
    natural=lambda size, prob: [log(1 - prob)],
    log_partition=lambda size, prob: -size * log(prob),
    mean_params=lambda size, prob: [size * (1 - prob) / prob],
    draw=lambda rng, n, size, prob: rng.negative_binomial(size, prob, n).astype(float),
    datasets=table(
        "size prob", (3.5, 0.4), (3.5, 0.7), (0.05, 1e-4), (3.5, 2e-6), (1e6, 0.1), (1e6, 1 - 1e-6)
    ),
    mle=lambda x, size: {"prob": size / (size + average(x))},
    scipy=lambda size, prob: stats.nbinom(size, prob),
    ends=lambda size, prob: (0, mp.inf),
    tails=lambda x, size, prob: beta_tails(prob, size, x + 1),
    boundary=[0.0] * 5,
    limit={"prob": 1.0},
)
