"""Counts weighted by factorials, whose A is a sum: Conway-Maxwell-Poisson and hypergeometric.

Their pivot is a count near the mode. What is linear in x moves from the factorials into η.
"""

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import sets
from expfam_jax.core.declaration import Form, Spelling
from expfam_jax.core.family import Family
from expfam_jax.special import deviance, log, log_gamma_remainder, log_poisson, log_ratio
from expfam_jax.trees import Params, Tree


def _bend(x: Array, count: Array) -> Array:
    """log(x! / count!) − (x − count) log(count + 1): 0 at count and count + 1, else positive."""
    a, b, step = x + 1, count + 1, x - count
    # The difference of two large remainders is better taken from Stirling's series.
    large = jnp.minimum(a, b) > float(jnp.finfo(x.dtype).eps) ** -0.25
    series = -log_ratio(a, b) / 2 - step / a / b / 12
    remainders = jnp.where(large, series, log_gamma_remainder(a) - log_gamma_remainder(b))
    value = deviance(a, b, step) + remainders
    return value - lax.stop_gradient(jnp.where((step == 0) | (step == 1), value, 0))


def _power(base: Array, exponent: Array) -> Array:
    """Where one spelling is beyond the type's range, it may not spoil the other's derivatives."""
    size = lax.stop_gradient(exponent * jnp.log(base))
    fits = abs(size) < jnp.log(jnp.finfo(size.dtype).max) - 8
    return jnp.where(fits, jnp.where(fits, base, 1) ** exponent, jnp.exp(size))


def _conway_natural(rate: Array, location: Array, dispersion: Array, pivot: Array) -> Tree:
    """A large location resolves η better than the rate does, and the rate may have overflowed."""
    by_rate = (rate > 1e-30) & (rate < 1e30) & ((location < 2) | (location > 1e30))
    rate, location = jnp.where(by_rate, rate, 1), jnp.where(by_rate, 1, location)
    return log(rate) + dispersion * log_ratio(location, pivot + 1), -dispersion


def _conway_guess(t: Tree, pivot: Array, dispersion: Array | None = None) -> Params:
    """Data on two neighbouring counts have no bend, and no maximum."""
    mean = pivot + t[0]
    if dispersion is None:
        poisson = jnp.where(mean > 0, mean**2 / (2 * mean**2 + 3), 1)
        dispersion = (pivot + 1) * jnp.log1p(poisson / jnp.maximum(t[1], 0) / (pivot + 1))
    # This is exact for the geometric and the Poisson, and as the mean tends to 0.
    rate = jnp.minimum(mean * (mean + 1) ** (dispersion - 1), jnp.finfo(mean.dtype).max / 8)
    return {"rate": rate, "dispersion": dispersion}


conway_maxwell_poisson = Family(
    name="conway_maxwell_poisson",
    params={"rate": sets.positive, "dispersion": sets.positive},
    spellings={
        "location": Spelling(
            of="rate",
            set=sets.positive,
            to=lambda location, dispersion: _power(location, dispersion),
            back=lambda rate, dispersion: _power(rate, 1 / dispersion),
            wide=True,
        )
    },
    support=sets.counts,
    natural=lambda rate, location, dispersion: _conway_natural(
        rate, location, dispersion, 0 * dispersion
    ),
    statistics=lambda x: (x, _bend(x, jnp.zeros_like(x))),
    parameters=lambda eta: {"rate": jnp.exp(eta[0]), "dispersion": -eta[1]},
    stable=Form(
        pivot=lambda location: jnp.floor(location),
        data_pivot=lambda centre: jnp.floor(centre),
        natural=_conway_natural,
        statistics=lambda x, pivot: (x - pivot, _bend(x, pivot)),
    ),
    guess=_conway_guess,
)
"""Probability ∝ rate^x / x!^dispersion. Also takes `location`, rate^(1 / dispersion)."""


def _cells(x: Array, population: Array, successes: Array, draws: Array) -> Array:
    """The two-by-two table that has these margins and x in its first cell."""
    return jnp.stack([x, successes - x, draws - x, (population - successes) - (draws - x)])


def _table_support(population: Array, successes: Array, draws: Array) -> sets.Integers:
    low = jnp.maximum(draws - (population - successes), 0)
    return sets.Integers(low, jnp.minimum(successes, draws))


def _table_log_base(x: Array, population: Array, successes: Array, draws: Array) -> Array:
    """The cells are independent Poissons, given the margins."""
    margins = jnp.stack([successes, population - successes, draws, population - draws])
    expected = jnp.outer(margins[:2], margins[2:] / jnp.maximum(population, 1)).ravel()
    cells = log_poisson(_cells(x, population, successes, draws), expected)
    return (cells - log_poisson(margins, margins)).sum() + log_poisson(population, population)


def _table_mode(population: Array, successes: Array, draws: Array, odds: Array) -> Array:
    """The root of the quadratic at which neighbours are equally likely, in terms of one sign."""
    support = _table_support(population, successes, draws)
    a, b, c, d = _cells(support.low, population, successes, draws)
    b, c, rest = b + 1, c + 1, (a + d) / odds
    root = jnp.sqrt((b - c) ** 2 + rest * (rest + 2 * (b + c)) + 4 * b * c / odds)
    return jnp.minimum(support.low + jnp.floor(2 * b * c / (rest + b + c + root)), support.high)


def _table_natural(
    population: Array, successes: Array, draws: Array, odds: Array, pivot: Array
) -> Array:
    a, b, c, d = _cells(pivot, population, successes, draws) + 1
    return log_ratio(odds, a * d / (b * c))


def _table_bends(
    x: Array, population: Array, successes: Array, draws: Array, pivot: Array
) -> Array:
    return -_bend(*(_cells(count, population, successes, draws) for count in (x, pivot)))


def _table_guess(
    t: Array, population: Array, successes: Array, draws: Array, pivot: Array
) -> Params:
    """The odds ratio of the mean table. With an empty cell there is no maximum."""
    a, b, c, d = _cells(pivot, population, successes, draws) + jnp.stack([t, -t, -t, t])
    return {"odds": jnp.where((a * d > 0) | (b * c == 0), a * d / (b * c), jnp.inf)}


fisher_noncentral_hypergeometric = Family(
    name="fisher_noncentral_hypergeometric",
    params={
        "population": sets.counts,
        "successes": sets.counts,
        "draws": sets.counts,
        "odds": sets.positive,
    },
    requires={
        "successes <= population": lambda successes, population: successes <= population,
        "draws <= population": lambda draws, population: draws <= population,
    },
    support=_table_support,
    natural=lambda odds: log_ratio(odds, 1),
    statistics=lambda x: x,
    log_base=_table_log_base,
    parameters=lambda eta: {"odds": jnp.exp(eta)},
    stable=Form(
        pivot=_table_mode,
        data_pivot=lambda centre: jnp.round(centre),
        natural=_table_natural,
        statistics=lambda x, pivot: x - pivot,
        log_base=_table_bends,
    ),
    guess=_table_guess,
)
"""The hypergeometric, with the probability of x multiplied by odds^x."""

hypergeometric = fisher_noncentral_hypergeometric.replace({"odds": 1.0}, None)
"""The successes in `draws` draws without replacement from a `population` that has `successes`."""
