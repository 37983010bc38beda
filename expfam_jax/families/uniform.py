"""Uniforms, and the families that tilt them by exp(tilt · x).

Their stable forms measure x from both ends, so that mass piled at either is as exact.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from expfam_jax import random, sets
from expfam_jax.core.declaration import Affine, Form, Spelling
from expfam_jax.core.family import Family
from expfam_jax.families.gamma import Pair
from expfam_jax.special import divide, log, log1mexp, log_exprel, log_ratio, logsumexp, sigmoid
from expfam_jax.special.tails import both_tails

Number = Array | float


def _heavy(tilt: Array, lower: Number, upper: Number) -> Array:
    """Whichever goes with the end that has more mass."""
    return jnp.where(tilt > 0, upper, lower)


def _slope(tilt: Array) -> Array:
    """The tilt as seen from the heavy end. Unlike −|tilt|, it follows `_heavy` at 0."""
    return _heavy(tilt, tilt, -tilt)


def _log_integral(tilt: Array, width: Number) -> Array:
    """The total mass, where the density at the heavy end is 1."""
    return jnp.log(width) + log_exprel(_slope(tilt) * width)


def _log_sum(tilt: Array, count: Array) -> Array:
    """The same for integers. The form that is smooth through 0 cancels on a steep slope."""
    steep = abs(tilt) > 1
    slope = jnp.where(steep, _slope(tilt), -1)
    gentle = _log_integral(tilt, count) - log_exprel(_slope(tilt))
    return jnp.where(steep, log1mexp(slope * count) - log1mexp(slope), gentle)


def _natural(tilt: Array) -> Pair:
    return _heavy(tilt, tilt, 0), _heavy(tilt, 0, -tilt)


def _log_partition(eta: Pair, width: Number) -> Array:
    tilt = eta[0] - eta[1]
    return _heavy(tilt, eta[1], eta[0]) * width + _log_integral(tilt, width)


def _x(t: Pair, tilt: Array, low: Number, high: Number) -> Array:
    return _heavy(tilt, low + t[0], high - t[1])


def _guess(t: Pair) -> Array:
    """Cohen's approximation to the inverse of the Langevin function, within 5%."""
    lean = (t[0] - t[1]) / (t[0] + t[1])
    return (1 / t[1] - 1 / t[0]) * (3 - lean**2) / 2


def _log_tails(below: Array, above: Array, tilt: Array) -> Pair:
    """The tails at a cut that has these lengths on either side."""
    width, slope = below + above, _slope(tilt)
    lower, upper = (
        log_ratio(part, width) + log_exprel(slope * part) - log_exprel(slope * width) + slope * gap
        for part, gap in ((below, _heavy(tilt, 0, above)), (above, _heavy(tilt, below, 0)))
    )
    return both_tails(jnp.where(lower < upper, lower, upper), lower < upper)


def _quantile(p: Array, q: Array, tilt: Array, low: Number, high: Number) -> Array:
    """Measured from the nearer end, in a form that does not divide by the tilt."""
    p, q, width = _heavy(tilt, p, q), _heavy(tilt, q, p), high - low
    fall = _slope(tilt) * width
    change = p * jnp.expm1(fall)
    level = jnp.where(
        change > -0.5,
        jnp.log1p(jnp.where(change > -0.5, change, 0)),
        logsumexp(jnp.stack([log(q), log(p) + fall])),
    )
    near = p * jnp.exp(log_exprel(fall) - log_exprel(level))
    far = jnp.exp(log(q) - level + log_exprel(fall) - log_exprel(fall - level))
    first, second = _heavy(tilt, near, far), _heavy(tilt, far, near)
    return jnp.where(first < second, low + width * first, high - width * second)


def _tilted(**rest: Any) -> Family:
    """What the continuous and the discrete family share."""
    return Family(
        natural=lambda tilt: tilt,
        statistics=lambda x: x,
        parameters=lambda eta: {"tilt": eta},
        affine=Affine(x=_x),
        **rest,
    )


_FROM_BOTH_ENDS = Form(
    natural=_natural,
    statistics=lambda x, low, high: (x - low, high - x),
    log_partition=lambda eta, low, high: _log_partition(eta, high - low),
    from_plain=lambda t, low, high: (None, (t - low, high - t), 1),
)

tilted_uniform = _tilted(
    name="tilted_uniform",
    params={"low": sets.real, "high": sets.real, "tilt": sets.real},
    requires={"low < high": lambda low, high: low < high},
    support=lambda low, high: sets.Interval(low, high, closed=(True, True)),
    log_partition=lambda eta, low, high: (
        eta * _heavy(eta, low, high) + _log_integral(eta, high - low)
    ),
    stable=_FROM_BOTH_ENDS,
    guess=lambda t: {"tilt": _guess(t)},
    log_tails=lambda x, low, high, tilt: _log_tails(x - low, high - x, tilt),
    quantile=_quantile,
)
"""Density ∝ exp(tilt · x) from `low` to `high`."""

uniform = tilted_uniform.replace({"tilt": 0.0}, None)
"""Constant density from `low` to `high`."""


def _discrete_log_partition(eta: Pair, low: Array, high: Array) -> Array:
    tilt = eta[0] - eta[1]
    return _heavy(tilt, eta[1], eta[0]) * (high - low) + _log_sum(tilt, high - low + 1)


def _discrete_guess(t: Pair) -> Array:
    """Exact for two integers, and where the far end is out of reach."""
    width, lean = t[0] + t[1], (t[0] - t[1]) / (t[0] + t[1])
    geometric = jnp.log1p(divide(1, t[1])) - jnp.log1p(divide(1, t[0]))
    return geometric * (3 - lean**2 + (lean**2 - 1) / width) / 2


def _discrete_sampler(key: Array, low: Array, high: Array, tilt: Array) -> Array:
    """A block and then a place in it, since one uniform has too few digits for 1e7 integers."""
    count, slope = high - low + 1, _slope(tilt)
    block, (u, v) = jnp.ceil(jnp.sqrt(count)), random.uniform(key, (2,), tilt.dtype)
    start = block * (jnp.minimum(_quantile(u, 1 - u, slope, 0, count), count - 1) // block)
    size = jnp.minimum(block, count - start)
    depth = start + jnp.minimum(jnp.floor(_quantile(v, 1 - v, slope, 0, size)), size - 1)
    return _heavy(tilt, low + depth, high - depth)


tilted_discrete_uniform = _tilted(
    name="tilted_discrete_uniform",
    params={"low": sets.integers, "high": sets.integers, "tilt": sets.real},
    requires={"low <= high": lambda low, high: low <= high},
    support=lambda low, high: sets.Integers(low, high),
    log_partition=lambda eta, low, high: (
        eta * _heavy(eta, low, high) + _log_sum(eta, high - low + 1)
    ),
    stable=dataclasses.replace(_FROM_BOTH_ENDS, log_partition=_discrete_log_partition),
    guess=lambda t: {"tilt": _discrete_guess(t)},
    sampler=_discrete_sampler,
    log_tails=lambda x, low, high, tilt: _log_tails(x - low + 1, high - x, tilt),
)
"""Probability ∝ exp(tilt · x) on the integers from `low` to `high`, both included."""

discrete_uniform = tilted_discrete_uniform.replace({"tilt": 0.0}, None)
"""Each integer from `low` to `high`, both included, with the same probability."""

continuous_bernoulli = Family(
    name="continuous_bernoulli",
    # The logit comes first, because prob rounds to 1 in float32 once the mean passes 0.94.
    params={"logit": sets.real},
    spellings={
        "prob": Spelling(
            of="logit",
            set=sets.Interval(0, 1),
            to=lambda prob: log_ratio(prob, 1 - prob),
            back=lambda logit: sigmoid(logit),
        )
    },
    support=sets.unit_interval,
    natural=lambda logit: logit,
    statistics=lambda x: x,
    log_partition=lambda eta: log_exprel(eta),
    parameters=lambda eta: {"logit": eta},
    stable=Form(
        natural=lambda logit: _natural(logit),
        statistics=lambda x: (x, 1 - x),
        log_partition=lambda eta: _log_partition(eta, 1.0),
        from_plain=lambda t: (None, (t, 1 - t), 1 / (1 - t)),
    ),
    guess=lambda t: {"logit": _guess(t)},
    affine=Affine(x=lambda t: t[0]),
    log_tails=lambda x, logit: _log_tails(x, 1 - x, logit),
    quantile=lambda p, q, logit: _quantile(p, q, logit, 0, 1),
)
"""Density ∝ exp(logit · x) on [0, 1]. Also takes `prob`, for prob^x (1 − prob)^(1 − x)."""
