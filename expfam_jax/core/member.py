"""One member of a family, in one form, with no batch axes: where the declaration is called."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import statistics, trees
from expfam_jax.core.declaration import Declaration, Form, Function, arguments
from expfam_jax.integrals import table
from expfam_jax.integrals.domain import Domain
from expfam_jax.integrals.panel import Integrand
from expfam_jax.integrals.rule import Rule
from expfam_jax.sets import Circle, Interval, Set
from expfam_jax.solvers.linalg import Linear
from expfam_jax.solvers.scoring import Chart, Local
from expfam_jax.trees import Params, Shape, Tree

# No declared function can ask for this name, so it takes none from a parameter.
MIDDLE = "middle of the circle"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Member:
    """A declaration bound to the values known so far: parameters in any spelling, and a pivot."""

    declaration: Declaration = field(metadata={"static": True})
    form: Form = field(metadata={"static": True})
    dtype: Any = field(metadata={"static": True})
    dim: int | None = field(metadata={"static": True})
    values: Params = field(hash=False)

    @classmethod
    def blank(cls, declaration: Declaration, dtype: Any, dim: int | None) -> Self:
        """A member that knows no values yet, in the plain form."""
        if dim is None and declaration.needs_dim:
            raise ValueError(f"{declaration.name} needs its size: use .given(dim=...)")
        return cls(declaration, declaration.plain, dtype, dim, {})

    @property
    def sets(self) -> dict[str, Set]:
        return self.declaration.sized(self.dim)

    @property
    def rough(self) -> bool:
        """Whether its formulas are the textbook ones, which may cancel or overflow."""
        return self.form is self.declaration.plain

    def parts(self) -> dict[str, "Member"]:
        """The independent parts of a joint family's member, in the plain form."""
        return {
            name: Member.blank(part, self.dtype, dim or self.dim).at(
                {k: self.values[f"{name}_{k}"] for k in part.sets if f"{name}_{k}" in self.values}
            )
            for name, part, dim in self.declaration.parts
        }

    def knows(self, name: str) -> bool:
        first = self.declaration.first
        return name == "dim" or first(name) in map(first, self.values)

    def __getitem__(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if name == "dim":
            return self.dim
        spellings = self.declaration.spellings
        if name in spellings:
            return self.call(spellings[name].back)
        return next(
            self.call(s.to) for n, s in spellings.items() if n in self.values and s.of == name
        )

    def call(self, function: Any, *leading: Any) -> Any:
        """Call a declared function with the values that it asks for by name."""
        names = [*arguments(function, len(leading))]
        if "**" in names and not leading:
            names += self.declaration.params
        result = function(*leading, **{name: self[name] for name in names if self.knows(name)})
        return result if isinstance(result, Set) else trees.cast(result, self.dtype)

    def at(self, values: Params) -> Self:
        """The member with these values in place of any spelling of them that it had."""
        first = self.declaration.first
        kept = {k: v for k, v in self.values.items() if first(k) not in map(first, values)}
        return dataclasses.replace(self, values=kept | values)

    def plain(self) -> Self:
        values = {name: value for name, value in self.values.items() if name != "pivot"}
        return dataclasses.replace(self, form=self.declaration.plain, values=values)

    def stable(self, pivot: Tree = None) -> Self:
        """The member in the stable form, about the given pivot or else its own."""
        form = self.declaration.stable
        if pivot is None and form.pivot:
            pivot = self.call(form.pivot)
        return dataclasses.replace(self.at({"pivot": lax.stop_gradient(pivot)}), form=form)

    def origin(self) -> Self:
        """An ordinary member, in the plain form."""
        sets = self.chart(self.declaration.params)
        return self.plain().at({n: s.origin(self.dim or 0, self.dtype) for n, s in sets.items()})

    def params(self) -> Params:
        return {k: v for k, v in self.values.items() if k in self.declaration.sets}

    def conditions(self) -> dict[str, Array]:
        """Whether each declared condition holds, of those that the known values settle."""
        return {
            text: self.call(condition).all()
            for text, condition in self.declaration.requires.items()
            if all(map(self.knows, arguments(condition, 0)))
        }

    def contained(self) -> Array:
        return trees.every(self.sets[name].contains(value) for name, value in self.params().items())

    def valid(self) -> Array:
        return trees.every([self.contained(), *self.conditions().values()])

    def interior(self, names: Any) -> Array:
        return trees.every(self.sets[name].interior(self[name]) for name in names)

    def chart(self, names: Any) -> Chart:
        return Chart({name: self.sets[name] for name in names})

    def support(self) -> Set:
        support = self.declaration.support
        return support if isinstance(support, Set) else self.call(support)

    def event_shape(self) -> Shape:
        return self.declaration.outline.shape(self.dim or 0)

    def natural(self) -> Tree:
        return self.call(self.form.natural)

    def statistics(self, x: Array) -> Tree:
        return self.call(self.form.statistics, self.declaration.outline.split(x))

    def log_base(self, x: Array) -> Array:
        return jnp.sum(self.base_terms(x))

    def base_terms(self, x: Array) -> Array:
        return self.call(self.form.log_base, self.declaration.outline.split(x))

    def log_partition(self, eta: Tree) -> Array:
        if self.form.log_partition:
            return self.call(self.form.log_partition, eta)
        return _log_partition(self, eta)

    def integrand(self, eta: Tree) -> Integrand:
        """η·T(x) + log h(x) and the size of its terms, at points that move with the support."""
        moves = not self.event_shape() and self.domain().moves

        def function(x: Array) -> tuple[Array, Array]:
            member, stretch = self, jnp.zeros((), self.dtype)
            if moves:
                # With its own copy of the values, each point cancels its large derivatives itself.
                member = self.at(jax.tree.map(lambda v: jnp.where(x == x, v, 0), self.params()))
                x, stretch = member.domain().push(x), member.domain().log_stretch()
            t, log_base = member.statistics(x), member.log_base(x)
            size = statistics.inner(*jax.tree.map(abs, (eta, t))) + abs(log_base)
            return statistics.inner(eta, t) + log_base + stretch, size

        return function

    def domain(self) -> Domain:
        """The range of a scalar X. A circle is cut opposite the value `MIDDLE`, or else at ±π."""
        support = self.support()
        if isinstance(support, Circle):
            middle = self.values.get(MIDDLE, 0.0)
            support = Interval(middle - math.pi, middle + math.pi)
        return Domain.of(support, self.dtype)

    def search(self, eta: Tree) -> table.Table:
        """Where the mass of a scalar X lies."""
        return _search(*lax.stop_gradient((self, eta)))

    def rule(self, eta: Tree) -> Rule:
        """Points of a scalar or finite support, with masses exp(η·T + log h)."""
        if not self.event_shape():
            return Rule.of(self.integrand(eta), self.domain(), self.search(eta))
        support = self.support()
        if (points := support.listed(self.dim or 0, self.dtype)) is None:
            raise NotImplementedError(
                f"{self.declaration.name}: this needs an integral over a vector, and only scalar "
                "or finite supports are covered. Declare log_partition for the density, affine= "
                "or marginal= for moments and entropy, and sampler= for draws"
            )
        return Rule.listing(self.integrand(eta), points, jax.vmap(support.contains)(points))

    def mean_statistics(self, eta: Tree) -> Tree:
        """∇A."""
        value, gradient = jax.value_and_grad(self.log_partition)(eta)
        if not self.declaration.numerical:
            return gradient
        return trees.scale(jnp.where(jnp.isnan(value), jnp.nan, 1).astype(self.dtype), gradient)

    def moments(self, eta: Tree) -> tuple[Tree, Linear]:
        """∇A, and ∇²A as a linear function."""
        return jax.linearize(self.mean_statistics, eta)

    def log_kernel(self, t: Tree) -> Array:
        """η·t − A(η): the log-likelihood, less the part that no natural parameter changes."""
        eta = self.natural()
        return statistics.inner(eta, t) - self.log_partition(eta)

    def unnormalised(self, x: Array) -> Array:
        """η·T(x) + log h(x)."""
        return statistics.inner(self.natural(), self.statistics(x)) + self.log_base(x)

    def log_density(self, x: Array) -> Array:
        """The formula for log p(x), whether or not x is in the support."""
        return self.log_kernel(self.statistics(x)) + self.log_base(x)

    def coordinates(self, x: Array) -> Tree:
        """What a pivot for data describes."""
        parts = self.declaration.outline.split(x)
        return self.call(self.form.coordinates, parts) if self.form.coordinates else parts

    def local(self, params: Params, t: Tree = None) -> Local:
        """The log-likelihood of mean statistics t near `params`, in steps of those parameters."""
        chart = self.chart(params)
        eta, jacobian = jax.linearize(
            lambda step: self.at(chart.move(params, step)).natural(), chart.zero(params)
        )
        mean, hessian = self.moments(eta)
        t = mean if t is None else t
        return Local(jacobian, hessian, trees.subtract(t, mean), t)

    def shapes(self) -> Tree:
        """The shapes of η. Raises unless those of T are the same and A is a scalar."""

        def evaluate() -> Tree:
            member = self.origin()
            t = member.statistics(jnp.zeros(self.event_shape(), self.dtype))
            return member.natural(), statistics.dense(t)

        name, (eta, t) = self.declaration.name, jax.eval_shape(evaluate)
        shapes = jax.tree.map(lambda a: f"{a.shape}", (eta, t))
        if shapes[0] != shapes[1]:
            raise TypeError(
                f"{name}: natural and statistics must return the same structure and shapes, "
                f"but they return {shapes[0]} and {shapes[1]}"
                + f". Vectors have length {self.dim} here; .given(dim=...) sets that"
                * bool(self.dim)
            )
        if not self.form.log_partition:
            return eta
        value = jax.eval_shape(lambda eta: self.origin().log_partition(eta), eta)
        if getattr(value, "shape", None) != ():
            raise TypeError(f"{name}: log_partition must return one number")
        return eta


# These two are compiled functions so that each is traced once, however often A is called.
@jax.jit
def _search(member: Member, eta: Tree) -> table.Table:
    return table.search(member.integrand(eta), member.domain())


@jax.jit
def _log_partition(member: Member, eta: Tree) -> Array:
    return member.rule(eta).log_integral()


def hook(member: Member, function: Function | None, t: Tree) -> Params:
    """The parameters that an `inverse`, `guess` or `parameters` hook finds, if there is one."""
    if function is None:
        return {}
    found = member.call(function, t)
    if not isinstance(found, dict) or not found.keys() <= member.declaration.sets.keys():
        raise TypeError(f"{member.declaration.name}: a hook must return a dict of parameters")
    return found
