"""Distributions in NumPyro models. NumPyro is imported on first use."""

import importlib.util
from typing import TYPE_CHECKING

from expfam_jax.core.distribution import Distribution

if TYPE_CHECKING:
    from expfam_jax.ppl.adapter import Adapter


def to_numpyro(d: Distribution) -> "Adapter":
    """d as a NumPyro distribution, to serve as a prior, a likelihood or a guide.

    Discrete draws are integers, and angles lie within π of 0. A value with several parts is one
    vector, which the result's `split` and `join` convert.

    >>> import expfam_jax as ef
    >>> prior = ef.to_numpyro(ef.gamma(shape=2.0, rate=4.0)).expand([3]).to_event(1)
    >>> print(prior.event_shape, prior.mean)
    (3,) [0.5 0.5 0.5]
    """
    if not isinstance(d, Distribution):
        raise TypeError(
            f"to_numpyro needs a distribution, such as ef.poisson(rate=2), not {type(d).__name__}"
        )
    if importlib.util.find_spec("numpyro") is None:
        raise ImportError('to_numpyro needs NumPyro: pip install "expfam_jax[numpyro]"')
    from expfam_jax.ppl.adapter import Adapter

    return Adapter(d)
