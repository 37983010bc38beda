"""The benchmark's peers, each at its fastest setting that still converges.

`PEERS[job][name].fit(x)` fits every dataset of `x`, of shape (datasets, n) or (datasets, n, d),
by maximum likelihood. The "gamma_grouped" job takes a frame with columns "x" and "group".
"""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats


class Peer(NamedTuple):
    fit: Callable[[Any], dict[str, Any]]
    host: bool  # Whether `fit` wants NumPy or pandas data, and not a JAX array.


@jax.jit
def bare_pass(x):
    """The least that any gamma fit must do: sum x and log x along each row."""
    return x.sum(1), jnp.log(x).sum(1)


def scipy_loop(x):
    """Fit a gamma to each row in turn."""
    shape, _, scale = np.array([stats.gamma.fit(row, floc=0) for row in x]).T
    return {"shape": shape, "rate": 1 / scale}


def zeta_trigamma(a):
    """SciPy's faster trigamma: `polygamma` wraps this, adds a digamma and widens float32."""
    return special.zeta(2, a)


def series_trigamma(a):
    """Trigamma to five digits, which is enough for a Hessian, and far cheaper than SciPy's."""
    r = 1 / (a + 3)
    tail = r * (1 + r * (1 / 2 + r * (1 / 6 - r * r * (1 / 30 - r * r / 42))))
    return 1 / a**2 + 1 / (a + 1) ** 2 + 1 / (a + 2) ** 2 + tail


def row_mean(x):
    """Both forms are several times faster than `x.mean(1)`."""
    n = x.shape[1]
    return (np.einsum("ij->i", x) if x.ndim == 2 else np.ones(n, x.dtype) @ x) / n


def solve_gamma(mean, mean_log, trigamma):
    """Minka's guess and his Newton step in 1 / shape ("Estimating a Gamma distribution")."""
    s = np.log(mean) - mean_log
    a = (3 - s + np.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
    for _ in range(1 if a.dtype == np.float32 else 2):
        a = a / (1 + (np.log(a) - special.digamma(a) - s) / (1 - a * trigamma(a)))
    return {"shape": a, "rate": a / mean}


def solve_dirichlet(mean_log, trigamma):
    """Newton by Sherman-Morrison on (parts, datasets), dropping each dataset as it converges."""
    # The guess is exact if digamma(a) = log(a - 1/2).
    geometric = np.exp(mean_log)
    fitted = 0.5 + geometric * (len(mean_log) - 1) / (2 - 2 * geometric.sum(0))
    # Convergence is quadratic, so a step this small leaves an error like that of rounding.
    tolerance = 3e-3 if fitted.dtype == np.float32 else 3e-7
    a, active = fitted, np.arange(fitted.shape[1])
    for _ in range(50):
        total = a.sum(0)
        gradient = mean_log + special.digamma(total) - special.digamma(a)
        w = 1 / trigamma(a)
        shift = (w * gradient).sum(0) / (1 / trigamma(total) - w.sum(0))
        step = w * (gradient + shift) / a
        # Stepping down in 1 / a keeps a positive.
        a = a * (1 + np.maximum(step, 0)) / (1 - np.minimum(step, 0))
        fitted[:, active] = a
        keep = np.flatnonzero(np.abs(step).max(0) > tolerance)
        if not keep.size:
            break
        a, mean_log, active = a.take(keep, 1), mean_log.take(keep, 1), active[keep]
    return fitted


def numpy_fits(trigamma):
    def gamma(x):
        return solve_gamma(row_mean(x), row_mean(np.log(x)), trigamma)

    def beta(x):
        mean_log = np.stack([row_mean(np.log(x)), row_mean(np.log1p(-x))])
        a, b = solve_dirichlet(mean_log, trigamma)
        return {"a": a, "b": b}

    def dirichlet(x):
        return {"concentration": solve_dirichlet(row_mean(np.log(x)).T.copy(), trigamma).T}

    def missing(x):
        return solve_gamma(np.nanmean(x, 1), np.nanmean(np.log(x), 1), trigamma)

    return {"gamma": gamma, "beta": beta, "dirichlet": dirichlet, "gamma_missing": missing}


def pandas_fits(trigamma):
    def grouped(frame):
        means = frame.assign(log=np.log(frame["x"])).groupby("group")[["x", "log"]].mean()
        return solve_gamma(means["x"].to_numpy(), means["log"].to_numpy(), trigamma)

    return {"gamma_grouped": grouped}


def textbook_fits():
    def multivariate_normal(x):
        loc = x.mean(1)
        centred = x - loc[:, None]
        # A GPU's default keeps only three digits of each float32 factor.
        squares = jnp.matmul(centred.mT, centred, precision="highest")
        return {"loc": loc, "covariance": squares / x.shape[1]}

    return {
        "normal": lambda x: {"loc": x.mean(1), "scale": x.std(1)},
        "poisson": lambda x: {"rate": x.mean(1)},
        "multivariate_normal": multivariate_normal,
    }


def efax_fits():
    import efax
    import optimistix

    def solve(mean, steps32, steps64):
        # The default bisects for the gamma, and allows 1,000 steps towards a tolerance that
        # float32 cannot meet. The caps below are just enough for the benchmark's data.
        steps = steps64 if jax.config.jax_enable_x64 else steps32
        newton = optimistix.Newton(rtol=0.0, atol=1e-7)
        minimizer = dataclasses.replace(
            mean.minimizer, solver=newton, max_steps=steps, send_lower_and_upper=False
        )
        return dataclasses.replace(mean, minimizer=minimizer).to_nat()

    def gamma(x):
        fitted = solve(efax.GammaEP(x.mean(1), jnp.log(x).mean(1)), 2, 3)
        return {"shape": fitted.shape_minus_one + 1, "rate": -fitted.negative_rate}

    def beta(x):
        mean_log = jnp.stack([jnp.log(x).mean(1), jnp.log1p(-x).mean(1)], -1)
        a, b = solve(efax.BetaEP(mean_log), 13, 14).alpha_minus_one.T + 1
        return {"a": a, "b": b}

    def dirichlet(x):
        fitted = solve(efax.DirichletEP(jnp.log(x).mean(1)), 11, 12)
        return {"concentration": fitted.alpha_minus_one + 1}

    return {"gamma": gamma, "beta": beta, "dirichlet": dirichlet}


def tfp_fits():
    from tensorflow_probability.substrates.jax import distributions

    def gamma(x):
        fitted = distributions.Gamma.experimental_fit(x)
        return {"shape": fitted.concentration, "rate": fitted.rate}

    return {"gamma": jax.vmap(gamma)}


def normix_fits():
    # normix asks for float64 throughout, and warns at each request when x64 is off.
    with warnings.catch_warnings(action="ignore"):
        import normix

    def gamma(x):
        # Faster than `fit_mle`, which stacks the statistics of every observation first.
        with warnings.catch_warnings(action="ignore"):
            fitted = normix.Gamma.from_expectation(jnp.stack([jnp.log(x).mean(), x.mean()]))
        return {"shape": fitted.alpha, "rate": fitted.beta}

    return {"gamma": jax.vmap(gamma)}


def collect_peers():
    peers = {}
    for name, factory, host in [
        ("efax", efax_fits, False),
        ("tfp", tfp_fits, False),
        ("normix", normix_fits, False),
        ("textbook", textbook_fits, False),
        ("numpy", partial(numpy_fits, zeta_trigamma), True),
        ("numpy_series", partial(numpy_fits, series_trigamma), True),
        ("pandas", partial(pandas_fits, zeta_trigamma), True),
        ("pandas_series", partial(pandas_fits, series_trigamma), True),
    ]:
        try:
            fits = factory()
        except ModuleNotFoundError as error:
            print(f"Leaving out {name}: {error}")
            continue
        for job, fit in fits.items():
            peers.setdefault(job, {})[name] = Peer(fit if host else jax.jit(fit), host)
    return peers


PEERS: dict[str, dict[str, Peer]] = collect_peers()
