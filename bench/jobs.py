"""The benchmark's datasets. Parameters differ from dataset to dataset."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import expfam_jax as ef


def spread(rng, low, high, *shape):
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def gamma(rng, dtype, datasets, n):
    shape, scale = spread(rng, 0.5, 20, datasets, 1), spread(rng, 0.1, 10, datasets, 1)
    return rng.standard_gamma(shape, (datasets, n), dtype) * scale.astype(dtype)


def gamma_missing(rng, dtype, datasets, n):
    x = gamma(rng, dtype, datasets, n)
    x[rng.random(x.shape, np.float32) < 0.05] = np.nan
    return x


def gamma_grouped(rng, dtype, groups, n):
    group = rng.integers(groups, size=groups * n)
    shape, scale = spread(rng, 0.5, 20, groups), spread(rng, 0.1, 10, groups)
    return pd.DataFrame({"x": rng.gamma(shape[group], scale[group]).astype(dtype), "group": group})


def dirichlet(rng, dtype, datasets, n, parts=5):
    x = rng.standard_gamma(spread(rng, 0.5, 20, datasets, 1, parts), (datasets, n, parts))
    return (x / x.sum(-1, keepdims=True)).astype(dtype)


def beta(rng, dtype, datasets, n):
    return np.minimum(dirichlet(rng, dtype, datasets, n, 2)[..., 0], 1 - np.finfo(dtype).epsneg)


def normal(rng, dtype, datasets, n, *event):
    loc, scale = (spread(rng, 0.1, high, datasets, 1, *event).astype(dtype) for high in (100, 10))
    return loc + scale * rng.standard_normal((datasets, n, *event), dtype)


def poisson(rng, dtype, datasets, n):
    return rng.poisson(spread(rng, 1, 100, datasets, 1), (datasets, n)).astype(dtype)


class Job(NamedTuple):
    peers: str
    family: ef.Family
    draw: Callable[..., Any]
    size: tuple[int, ...]

    def data(self, dtype, times=1):
        return self.draw(np.random.default_rng(0), dtype, self.size[0] * times, *self.size[1:])

    def fit(self, x):
        if isinstance(x, pd.DataFrame):
            return ef.fit(self.family, x["x"], by=x["group"])
        return ef.fit(self.family, x)


JOBS = {
    "gamma 100,000 × 30": Job("gamma", ef.gamma, gamma, (100_000, 30)),
    "gamma 10,000 × 1,000": Job("gamma", ef.gamma, gamma, (10_000, 1000)),
    "beta 100,000 × 30": Job("beta", ef.beta, beta, (100_000, 30)),
    "Dirichlet 20,000 × 30 × 5": Job("dirichlet", ef.dirichlet, dirichlet, (20_000, 30)),
    "normal 100,000 × 30": Job("normal", ef.normal, normal, (100_000, 30)),
    "normal 10,000 × 1,000": Job("normal", ef.normal, normal, (10_000, 1000)),
    "Poisson 100,000 × 30": Job("poisson", ef.poisson, poisson, (100_000, 30)),
    "Poisson 10,000 × 1,000": Job("poisson", ef.poisson, poisson, (10_000, 1000)),
    "multivariate normal 1,000 × 500 × 20": Job(
        "multivariate_normal", ef.multivariate_normal, normal, (1000, 500, 20)
    ),
    "gamma 100,000 × 30, 5% NaN": Job("gamma_missing", ef.gamma, gamma_missing, (100_000, 30)),
    "gamma by=, 10,000,000 rows": Job("gamma_grouped", ef.gamma, gamma_grouped, (100_000, 100)),
}
