"""Normal vectors whose entries are independent."""

from types import SimpleNamespace

import mpmath as mp
import numpy as np
from scipy import stats

from .base import OFFSETS, Oracle, average, log, sqrt, table, to_float


def _points(loc, scale):
    return to_float(loc + scale * OFFSETS[:, None] * np.cos(np.outer(range(1, 6), range(len(loc)))))


def _scipy(loc, scale):
    entries = stats.norm(loc, scale)
    return SimpleNamespace(
        logpdf=lambda x: entries.logpdf(x).sum(-1),
        entropy=lambda: entries.entropy().sum(),
        mean=entries.mean,
        var=entries.var,
    )


def _squares(x):
    return average((x - average(x)) ** 2)


_SHARED = {
    "free": ("loc", "scale"),
    "points": _points,
    "outside": [],
    "log_prob": lambda x, loc, scale: (
        -(((x - loc) / scale) ** 2 + log(2 * mp.pi * scale**2)).sum() / 2
    ),
    "mean": lambda loc, scale: loc,
    "variance": lambda loc, scale: 0 * loc + scale**2,
    "entropy": lambda loc, scale: (0 * loc + log(2 * mp.pi * mp.e * scale**2)).sum() / 2,
    "log_partition": lambda loc, scale: ((loc / scale) ** 2 / 2 + log(scale)).sum(),
    "draw": lambda rng, n, loc, scale: rng.normal(loc, scale, (n, len(loc))),
    "scipy": _scipy,
}

_DIAGONAL = table(
    "loc scale",
    ([0.5, -1], [1.5, 0.7]),
    ([-0.3, 0.2], [0.8, 2]),
    ([0, 0], [1, 1]),
    ([1e5, -3e4], [1, 2]),
    ([1e5 + 0.5, -3e4], [1.1, 2]),
    ([1e-9, -1e-4], [1e-9, 2e-9]),
    ([1e9, -1e14], [2e9, 1e9]),
    ([1e-9, 1e9], [1e-9, 1e9]),
)

diagonal_normal = Oracle(
    **_SHARED,
    members=_DIAGONAL,
    fisher=lambda loc, scale: np.diag([*1 / scale**2, *2 / scale**2]),
    natural=lambda loc, scale: [*loc / scale**2, *-1 / (2 * scale**2)],
    mean_params=lambda loc, scale: [*loc, *loc**2 + scale**2],
    datasets=_DIAGONAL,
    mle=lambda x: {"loc": average(x), "scale": sqrt(_squares(x))},
    stderr=lambda n, loc, scale: {"loc": scale / sqrt(n), "scale": scale / sqrt(2 * n)},
    # One constant entry is enough.
    boundary=[[a, 0.1] for a in (0.0, 1.0, 3.0)],
)

_ISOTROPIC = table(
    "loc scale",
    *[([0.5, -1], 1.5), ([-0.3, 0.2], 0.8), ([0, 0], 1), ([1e5, -3e4], 1)],
    *[([1e5 + 0.5, -3e4], 1.1), ([1e-9, -1e-4], 1e-9), ([1e9, -1e14], 1e9)],
)

isotropic_normal = Oracle(
    **_SHARED,
    members=_ISOTROPIC,
    fisher=lambda loc, scale: np.diag([1] * len(loc) + [2 * len(loc)]) / scale**2,
    natural=lambda loc, scale: [*loc / scale**2, -1 / (2 * scale**2)],
    mean_params=lambda loc, scale: [*loc, (loc**2 + scale**2).sum()],
    datasets=_ISOTROPIC,
    mle=lambda x: {"loc": average(x), "scale": sqrt(average(_squares(x)))},
    stderr=lambda n, loc, scale: {
        "loc": 0 * loc + scale / sqrt(n),
        "scale": scale / sqrt(2 * n * len(loc)),
    },
    boundary=[[0.1, -7.3]] * 7,
)
