"""The result of a fit. What is not needed for the estimates is computed when it is asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import float_type, is_traced
from expfam_jax.core.declaration import arguments
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.family import Family
from expfam_jax.core.member import Member
from expfam_jax.data.dataset import Dataset, Labels
from expfam_jax.data.frame import Frame
from expfam_jax.inference import report, uncertainty
from expfam_jax.inference.likelihood import Likelihood
from expfam_jax.inference.precision import at_full_precision, narrowed
from expfam_jax.solvers.status import Status
from expfam_jax.trees import Params, Tree


class FitWarning(UserWarning):
    """Some datasets could not be fitted."""


class FitError(ValueError):
    """Raised by `Fit.check` if any dataset could not be fitted."""


class Bounds(NamedTuple):
    lower: Array
    upper: Array


class Derived(NamedTuple):
    estimate: Any
    stderr: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates for a batch of datasets. It is a pytree, and holds on to the data.

    Attributes:
        family: The family that was fitted.
        params: The estimates by name, of shape `(*batch, ...)`. NaN where a fit failed, unless the
            likelihood rose to a limit that is itself a distribution, such as a Poisson rate of 0.
        status: Each dataset's `Status`, as an integer.
        n: Each dataset's number of observations used, or their total weight.
    """

    family: Family
    params: Params
    status: Array
    n: Array
    _estimate: Params | None
    _data: Dataset
    _labels: Labels = field(metadata={"static": True})
    _rank: int = field(metadata={"static": True})

    @property
    def groups(self) -> np.ndarray | None:
        """With `by=`, the sorted labels of the last batch axis. Several keys make tuples."""
        keys = list(self._labels.groups.values())
        if len(keys) > 1:
            return np.fromiter(zip(*(key.tolist() for key in keys), strict=True), object)
        return keys[0] if keys else None

    @property
    def distribution(self) -> Distribution:
        """The fitted members. Where a given value differs by row, there is one for each row."""
        return _distribution(self.family, self.params, self._data, self._stacked)

    def stderr(self) -> Params:
        """Standard errors by name, from the Fisher information. NaN unless the status is OK."""
        return self._compute(uncertainty.stderr)

    def covariance(self) -> Array:
        """The covariance of the estimates' entries, in declared order: `(*batch, p, p)`."""
        return self._compute(uncertainty.covariance)

    def interval(self, level: float = 0.95) -> dict[str, Bounds]:
        """Wald intervals by name, taken on a scale on which they stay in the parameter's range."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
        z = -NormalDist().inv_cdf((1 - level) / 2)
        return _interval(self.family, self.params, self.stderr(), self.status, z)

    def derived(self, function: Callable[..., Tree]) -> Derived:
        """A function of one dataset's parameters, with its delta-method standard error.

        The function takes parameters by name, in any spelling, or else one dict of them.

        >>> import expfam_jax as ef
        >>> mean = ef.fit(ef.gamma, [1, 2, 4, 8]).derived(lambda shape, rate: shape / rate)
        >>> print(f"{mean.estimate:.3f} ± {mean.stderr:.3f}")
        3.750 ± 1.352
        """
        estimate, deviations, given = self._compute(uncertainty.deviations)
        dtype, size = float_type(*self.params.values()), self.family.size(self.params)
        blank = Member.blank(self.family.declaration, dtype, size or self._data.x.shape[-1])
        required = [name for name, needed in arguments(function, 0).items() if needed]
        unknown = [name for name in required if not blank.at(given | estimate).knows(name)]
        if unknown and (
            len(required) > 1 or get_close_matches(unknown[0], self.params, cutoff=0.8)
        ):
            raise TypeError(f"derived: {unknown} are not among the parameters {list(self.params)}")

        def value(values: Params) -> Tree:
            member = blank.at(values)
            return (
                function({n: member[n] for n in (*self.params, *given)})
                if unknown
                else member.call(function)
            )

        def one(params: Params, deviations: Params, given: Params, ok: Array) -> Derived:
            # At a limit the function may have no derivative, as log has none at a rate of 0.
            ones = jax.tree.map(jnp.ones_like, params)
            smooth = trees.finite(jax.jvp(lambda params: value(given | params), (params,), (ones,)))
            result = value(trees.guard(smooth & trees.present(params), given | params))
            params, deviations, given = trees.guard(ok, (params, deviations, given))
            changes = jax.vmap(jax.linearize(lambda params: value(given | params), params)[1])(
                deviations
            )
            errors = uncertainty.norm(lambda f: jax.tree.map(lambda a: a.sum(0), f(changes)))
            return Derived(
                trees.where(trees.present(params), result, np.nan), trees.where(ok, errors, np.nan)
            )

        ok = self.status == Status.OK
        return trees.vmap(one, ok.ndim)(estimate, deviations, given, ok)

    def log_likelihood(self) -> Array:
        """Each dataset's log-likelihood at its estimate."""
        return self._compute(_log_likelihood)

    def aic(self) -> Array:
        """−2 log L + 2p, for p free parameters."""
        return -2 * self.log_likelihood() + 2 * self._freedom()

    def bic(self) -> Array:
        """−2 log L + p log n."""
        log_likelihood = self.log_likelihood()
        n = jnp.where(self.n > 0, self.n, 1).astype(log_likelihood.dtype)
        return -2 * log_likelihood + self._freedom() * jnp.log(n)

    def to_frame(self, backend: str | None = None) -> Any:
        """A data frame with a row for each dataset: labels, estimates, errors, n and status.

        `backend` is "pandas" or "polars". By default it is that of the data, or else pandas.
        """
        return report.frame(
            self._columns(self.stderr(), slice(None)), backend or self._labels.backend
        )

    def check(self) -> Self:
        """Raise `FitError`, with the causes, unless every status is OK. Returns the fit."""
        if is_traced(self.status):
            raise TypeError("check cannot raise under jit or vmap: call it on the returned fit")
        if np.asarray(self.status).any():
            raise FitError(report.failures(self.status))
        return self

    def __repr__(self) -> str:
        if not isinstance(self.status, jax.Array | np.ndarray) or is_traced(self.status):
            return f"Fit({self.family.name}, params={self.params})"
        # Printing must stay quick, and errors cost the cube of the number of parameters.
        errors = self.stderr() if self.status.size * self._freedom() ** 3 < 1e9 else {}
        return report.table(self.family.name, self.status, partial(self._columns, errors))

    def _columns(self, errors: Params, which: Any) -> dict[str, np.ndarray]:
        params = {name: self.params[name] for name in self.family.params}
        return report.columns(self._labels, params, errors, self.n, self.status, which)

    def _freedom(self) -> int:
        rank, sets = self.status.ndim, self.family.params
        return sum(math.prod(s.step_shape(self.params[n].shape[rank:])) for n, s in sets.items())

    def _compute(self, function: Callable[..., Tree]) -> Tree:
        state = self.family, self._data, self._estimate or self.params, self.n, self.status
        return at_full_precision(_compute, self._data, *state, task=function, stacked=self._stacked)

    @property
    def _stacked(self) -> int:
        """How many leading axes vmap has added to every array."""
        return max(self.status.ndim - self._rank, 0)


@partial(jax.jit, static_argnames=("task", "stacked", "dtype"))
def _compute(*state: Tree, task: Callable[..., Tree], stacked: int, dtype: Any) -> Tree:
    """Run a task on the flat batch. A fit that came out of vmap is `stacked` on further axes."""

    def one(family: Family, data: Dataset, estimate: Params, n: Array, status: Array) -> Tree:
        frame = Frame.of(family, data)
        posed, batch = Likelihood.of(frame), frame.batch
        if status.shape != batch:
            raise ValueError(f"this fit has shape {status.shape}, but its data now imply {batch}")
        estimate, n, status = jax.tree.map(
            lambda a: a.reshape(math.prod(batch), *a.shape[len(batch) :]), (estimate, n, status)
        )
        results = task(posed, *trees.cast((estimate, n), data.dtype), status)
        return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), results)

    return narrowed(trees.vmap(one, stacked)(*state), dtype)


def _log_likelihood(posed: Likelihood, estimate: Params, n: Array, status: Array) -> Array:
    found = jax.vmap(trees.present)(estimate) & ~posed.blurred()
    estimate, n = trees.guard(found, (estimate, n))
    return jnp.where(found, n * posed.guard(found).value(estimate), jnp.nan)


@jax.jit
def _interval(family: Family, params: Params, errors: Params, status: Array, z: float) -> dict:
    def one(params: Params, errors: Params, status: Array) -> dict[str, Bounds]:
        params, errors = trees.guard(status == Status.OK, (params, errors))
        return {
            name: Bounds(*(set_.widen(params[name], side * errors[name]) for side in (-z, z)))
            for name, set_ in family.params.items()
        }

    return trees.vmap(one, status.ndim)(params, errors, status)


@partial(jax.jit, static_argnums=3)
def _distribution(family: Family, params: Params, data: Dataset, stacked: int) -> Distribution:
    def one(family: Family, params: Params, data: Dataset) -> Distribution:
        frame = Frame.of(family, data)
        given, params = frame.align(params)
        return family.replace(given, family.dim if family.size(params) else frame.dim)(**params)

    return trees.vmap(one, stacked)(family, params, data)
