"""For each family that a peer has: random members, and the same members in NumPyro and TFP."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as npd
from tensorflow_probability.substrates.jax import distributions as tfd

DIM = 8


class Members(NamedTuple):
    params: dict[str, Callable]  # by name, from a generator and a count
    numpyro: Callable | None
    tfp: Callable | None
    width: int = 1  # the numbers in one observation
    fixed: tuple[str, ...] = ()  # the parameters that KL needs to agree, and no gradient reaches


def spread(low, high, *shape):
    return lambda rng, n: np.exp(rng.uniform(np.log(low), np.log(high), (n, *shape)))


def real(*shape):
    return lambda rng, n: rng.normal(0, 2, (n, *shape))


def trials(rng, n):
    return np.round(spread(1, 1000)(rng, n))


def unit(rng, n):
    return (v := rng.normal(size=(n, DIM))) / np.linalg.norm(v, axis=1, keepdims=True)


def definite(rng, n):
    return (v := rng.normal(size=(n, DIM, DIM))) @ v.transpose(0, 2, 1) / DIM + np.eye(DIM)


def chol(matrix):
    return jnp.linalg.cholesky(matrix)


shape, scale, prob = spread(0.3, 100), spread(0.1, 10), spread(0.02, 0.9)
MEMBERS = {
    "bernoulli": Members({"logit": real()}, npd.BernoulliLogits, lambda a: tfd.Bernoulli(logits=a)),
    "binomial": Members(
        {"trials": trials, "logit": real()},
        lambda n, a: npd.BinomialLogits(a, n.astype(int)),
        lambda n, a: tfd.Binomial(n, logits=a),
        fixed=("trials",),
    ),
    "categorical": Members({"logits": real(DIM)}, npd.CategoricalLogits, tfd.Categorical, DIM),
    "multinomial": Members(
        {"trials": trials, "logits": real(DIM)},
        lambda n, a: npd.MultinomialLogits(a, n, total_count_max=1000),
        tfd.Multinomial,
        DIM,
        ("trials",),
    ),
    "poisson": Members({"rate": spread(0.1, 1000)}, npd.Poisson, tfd.Poisson),
    "geometric": Members({"prob": prob}, npd.GeometricProbs, lambda p: tfd.Geometric(probs=p)),
    "negative_binomial": Members(
        {"size": shape, "mean": shape},
        lambda r, m: npd.NegativeBinomial2(m, r),
        lambda r, m: tfd.NegativeBinomial(r, logits=jnp.log(m / r)),
        fixed=("size",),
    ),
    "exponential": Members({"rate": scale}, npd.Exponential, tfd.Exponential),
    "gamma": Members({"shape": shape, "rate": scale}, npd.Gamma, tfd.Gamma),
    "chi_squared": Members({"df": shape}, npd.Chi2, tfd.Chi2),
    "chi": Members({"df": shape}, None, tfd.Chi),
    "inverse_gamma": Members({"shape": shape, "scale": scale}, npd.InverseGamma, tfd.InverseGamma),
    "half_normal": Members({"scale": scale}, npd.HalfNormal, tfd.HalfNormal),
    "pareto": Members(
        {"minimum": scale, "shape": shape},
        npd.Pareto,
        lambda m, a: tfd.Pareto(a, m),
        fixed=("minimum",),
    ),
    "weibull": Members(
        {"shape": spread(0.5, 5), "scale": scale},
        lambda k, s: npd.Weibull(s, k),
        tfd.Weibull,
        fixed=("shape",),
    ),
    "laplace": Members({"loc": real(), "scale": scale}, npd.Laplace, tfd.Laplace, fixed=("loc",)),
    "normal": Members({"loc": real(), "scale": scale}, npd.Normal, tfd.Normal),
    "lognormal": Members({"loc": real(), "scale": spread(0.1, 3)}, npd.LogNormal, tfd.LogNormal),
    "inverse_gaussian": Members({"mean": scale, "shape": shape}, None, tfd.InverseGaussian),
    "beta": Members({"a": shape, "b": spread(1, 100)}, npd.Beta, tfd.Beta),
    "continuous_bernoulli": Members(
        {"logit": real()}, None, lambda a: tfd.ContinuousBernoulli(logits=a)
    ),
    "von_mises": Members({"loc": real(), "concentration": shape}, npd.VonMises, tfd.VonMises),
    "dirichlet": Members(
        {"concentration": spread(0.3, 100, DIM)}, npd.Dirichlet, tfd.Dirichlet, DIM
    ),
    "von_mises_fisher": Members(
        {"direction": unit, "concentration": shape}, None, tfd.VonMisesFisher, DIM
    ),
    "diagonal_normal": Members(
        {"loc": real(DIM), "scale": spread(0.1, 10, DIM)},
        lambda m, s: npd.Normal(m, s).to_event(1),
        lambda m, s: tfd.Independent(tfd.Normal(m, s), 1),
        DIM,
    ),
    "multivariate_normal": Members(
        {"loc": real(DIM), "covariance": definite},
        npd.MultivariateNormal,
        lambda m, c: tfd.MultivariateNormalTriL(m, chol(c)),
        DIM**2,
    ),
    "wishart": Members(
        {"df": spread(DIM + 2, 100), "scale": definite},
        npd.Wishart,
        lambda df, c: tfd.WishartTriL(df, chol(c)),
        DIM**2,
    ),
}
