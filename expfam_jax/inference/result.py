"""The result of a fit. What is not needed for the estimates is computed when it is asked for."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import trees
from expfam_jax.arrays import float_type
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.family import Family
from expfam_jax.data import dataset
from expfam_jax.data.dataset import Dataset, Labels
from expfam_jax.inference import report
from expfam_jax.inference.likelihood import Likelihood, map_deviations
from expfam_jax.inference.precision import at_full_precision, narrowed
from expfam_jax.solvers.linalg import Basis
from expfam_jax.solvers.status import Status
from expfam_jax.trees import Params, Shape, Tree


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
        return _distribution(self.family, self.params, self._data, self.status.ndim - self._rank)

    def stderr(self) -> Params:
        """Standard errors by name, from the Fisher information. NaN unless the status is OK."""
        return self._compute(_stderr)

    def covariance(self) -> Array:
        """The covariance of the estimates' entries, in declared order: `(*batch, p, p)`."""
        return self._compute(_covariance)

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
        deviations, given = self._compute(_deviations)
        blank = self.family._blank(
            float_type(*self.params.values()), self.family._dim(self.params) or 1
        )
        required = [
            p for p in inspect.signature(function).parameters.values() if p.default is p.empty
        ]
        known = blank.at(given | self.params).knows
        unknown = [p.name for p in required if p.kind != p.VAR_KEYWORD and not known(p.name)]
        if unknown and len(required) > 1:
            raise TypeError(f"derived: {unknown} are not among the parameters {list(self.params)}")

        def one(params: Params, deviations: Params, given: Params, status: Array) -> Derived:
            params, deviations, given = trees.guard(
                status == Status.OK, (params, deviations, given)
            )

            def value(params: Params) -> Tree:
                return (
                    function(given | params) if unknown else blank.at(given | params).call(function)
                )

            estimate, change = jax.linearize(value, params)
            errors = jax.tree.map(
                lambda a: _norm(lambda f: f(a).sum(0)), jax.vmap(change)(deviations)
            )
            found = ~jnp.isnan(trees.flatten(params)).any()
            return Derived(
                trees.where(found, estimate, np.nan),
                trees.where(status == Status.OK, errors, np.nan),
            )

        return trees.vmap(one, self.status.ndim)(self.params, deviations, given, self.status)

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

        It is of the kind that the data came in, or pandas, unless `backend` says "pandas" or "polars".
        """
        return report.frame(self._columns(), backend or self._labels.backend)

    def check(self) -> Self:
        """Raise `FitError`, with the causes, unless every status is OK. Returns the fit."""
        if np.asarray(self.status).any():
            raise FitError(report.failures(self.status))
        return self

    def __repr__(self) -> str:
        if not isinstance(self.status, jax.Array) or isinstance(self.status, jax.core.Tracer):
            return f"Fit({self.family.name}, params={self.params})"
        return report.table(self.family.name, self.status, self._columns)

    def _columns(self, which: Any = slice(None)) -> dict[str, np.ndarray]:
        params = {name: self.params[name] for name in self.family.params}
        return report.columns(self._labels, params, self.stderr(), self.n, self.status, which)

    def _freedom(self) -> int:
        rank, sets = self.status.ndim, self.family.params
        return sum(math.prod(s.step_shape(self.params[n].shape[rank:])) for n, s in sets.items())

    def _compute(self, function: Callable[..., Tree]) -> Tree:
        state = self.family, self._data, self._estimate or self.params, self.n, self.status
        stacked = self.status.ndim - self._rank
        return at_full_precision(_compute, self._data.x, *state, task=function, stacked=stacked)


def pose(family: Family, data: Dataset) -> tuple[Likelihood, Shape]:
    """The likelihood of the datasets, in one flat batch, and the shape of the batch."""
    problem = family._problem(float_type(data.x), dataset.frame(family, data).dim)
    rows, given, batch = dataset.arrange(family, data)
    return Likelihood(problem, rows, given), batch


@partial(jax.jit, static_argnames=("task", "stacked", "narrow"))
def _compute(*state: Tree, task: Callable[..., Tree], stacked: int, narrow: bool) -> Tree:
    """Run a task on the flat batch. A fit that came out of vmap is `stacked` on further axes."""

    def one(family: Family, data: Dataset, estimate: Params, n: Array, status: Array) -> Tree:
        posed, batch = pose(family, data)
        estimate, n, status = jax.tree.map(
            lambda a: a.reshape(math.prod(batch), *a.shape[len(batch) :]), (estimate, n, status)
        )
        ok = status == Status.OK
        estimate, n = trees.guard(ok, trees.cast((estimate, n), posed.problem.blank.dtype))
        results = task(posed.guard(ok), estimate, n, ok)
        return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), results)

    return narrowed(trees.vmap(one, stacked)(*state), narrow)


def _norm(total: Callable[[Callable], Array]) -> Array:
    """√Σv², from a function that sums over v, without overflow or underflow in the squares."""
    unit = jax.lax.stop_gradient(total(abs))
    safe = jnp.where(unit > 0, unit, 1)
    return unit * jnp.sqrt(jnp.where(unit == 0, 1, total(lambda v: (v / safe) ** 2)))


def _stderr(posed: Likelihood, estimate: Params, n: Array, ok: Array) -> Params:
    def one(basis: Basis, deviation: Callable) -> Params:
        return {
            name: _norm(lambda f, name=name: basis.sum(lambda step, _: f(deviation(step)[name])))
            for name in posed.problem.free
        }

    return trees.where(ok, map_deviations(posed, one, estimate, n), np.nan)


def _covariance(posed: Likelihood, estimate: Params, n: Array, ok: Array) -> Array:
    def one(basis: Basis, deviation: Callable) -> Array:
        rows = basis.stack(
            lambda s, _: trees.flatten([deviation(s)[k] for k in posed.problem.free])
        )
        return jnp.matmul(rows.T, rows, precision="highest")

    return trees.where(ok, map_deviations(posed, one, estimate, n), np.nan)


def _deviations(posed: Likelihood, estimate: Params, n: Array, ok: Array) -> tuple[Params, Params]:
    def one(basis: Basis, deviation: Callable) -> Params:
        return basis.stack(lambda step, _: deviation(step))

    return map_deviations(posed, one, estimate, n), posed.given


def _log_likelihood(posed: Likelihood, estimate: Params, n: Array, ok: Array) -> Array:
    found = ~jnp.isnan(jax.vmap(trees.flatten)(estimate)).any(1)
    return jnp.where(found, n * posed.value(estimate), jnp.nan)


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
        given, params = dataset.align(family, data, params)
        dim = family.dim if family._dim(params) else dataset.frame(family, data).dim
        return family._with(given, dim)(**params)

    return trees.vmap(one, stacked)(family, params, data)
