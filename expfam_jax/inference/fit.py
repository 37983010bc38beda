"""Maximum likelihood for very many datasets at once."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import trees
from expfam_jax.core.family import Family
from expfam_jax.data import dataset
from expfam_jax.data.dataset import Dataset
from expfam_jax.data.frame import Frame, with_size
from expfam_jax.inference import likelihood, report
from expfam_jax.inference.precision import at_full_precision, narrowed
from expfam_jax.inference.result import Fit, FitWarning
from expfam_jax.solvers.status import Status


def fit(
    family: Family,
    x: Any,
    *,
    weights: Any = None,
    by: Any = None,
    num_groups: int | None = None,
    axis: int | None = None,
) -> Fit:
    """Fit a family to each dataset of a batch by maximum likelihood.

    A dataset that cannot be fitted gets a `Status` that says why, and disturbs no other. The fit
    works under jit, vmap and grad.

    Args:
        family: A built-in family or your own, with any known parameters `given`.
        x: An array of shape `(*batch, n, *event)`, a list, a column or a data frame. NaN, null and
            masked entries are missing.
        weights: Frequencies that broadcast against x. A vector lies along the observations.
        by: A label for each observation, or a data frame of several. Each group is one dataset.
        num_groups: With it, `by` holds ids from 0 to `num_groups` − 1 and may be traced.
        axis: The axis of x that holds the observations, if not the last before the event's.

    >>> import expfam_jax as ef
    >>> result = ef.fit(ef.gamma, [1, 2, None, 4, 8])
    >>> print(f"{result.params['shape']:.4f} ± {result.stderr()['shape']:.4f}, n = {result.n}")
    1.9228 ± 1.2595, n = 4
    """
    if not isinstance(family, Family):
        raise TypeError(f"fit needs a family, such as ef.gamma, not {type(family).__name__}")
    data, labels = dataset.read(family, x, weights, by, num_groups, axis)
    if family.declaration.needs_dim:
        family = with_size(family, data)
    (params, n, status, estimate), failed = at_full_precision(_fit, data, family, data)
    if not isinstance(failed, jax.core.Tracer) and np.asarray(failed):
        warnings.warn(report.failures(status), FitWarning, stacklevel=2)
    return Fit(family, params, status, n, estimate, data, labels, status.ndim)


@partial(jax.jit, static_argnames="dtype")
def _fit(family: Family, data: Dataset, dtype: Any) -> tuple[tuple, Array]:
    """The parameters, n, status and any more exact estimate, and then whether any fit failed."""
    frame = Frame.of(family, data)
    posed = likelihood.Likelihood.of(frame)
    problem = posed.problem
    estimate, n, status = likelihood.maximize(posed)
    fitted = trees.guard(problem.follows(estimate, status), (posed.given, estimate))
    params, n = narrowed((jax.vmap(problem.first_spelling)(*fitted), n), dtype)
    if dtype != data.dtype:
        # An estimate may be beyond the range of the type in which it is reported.
        lost = (status == Status.OK) & ~jax.vmap(lambda p: problem.blank.at(p).valid())(params)
        params, estimate = trees.where(~lost, (params, estimate), np.nan)
        status = jnp.where(lost, Status.NOT_CONVERGED, status).astype(status.dtype)
    spare = estimate if dtype != data.dtype or estimate.keys() != params.keys() else None
    results = jax.tree.map(
        lambda a: a.reshape(frame.batch + a.shape[1:]), (params, n, status, spare)
    )
    return results, (status != Status.OK).any()
