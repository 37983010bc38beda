"""The geometry of a model's distributions, as a function of one vector of parameters."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from expfam_jax import trees
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.member import Member
from expfam_jax.trees import Params, Tree


class Metric:
    """The Fisher information F = Σ weight · JᵀHJ of the members that `make` gives at θ.

    J = ∂η/∂θ and H = ∇²A are taken in each family's stable form, and F is never formed.
    """

    def __init__(
        self, make: Callable[[Array], Tree], theta: Array, reduction: Literal["mean", "sum"]
    ) -> None:
        def naturals(theta: Array) -> tuple[Tree, Tree]:
            distributions = _listed(make(theta))
            etas, members = zip(*map(_stable, distributions), strict=True)
            return etas, (members, distributions)

        self._make, self._dtype = make, theta.dtype
        self._etas, self._pull, (members, self._here) = jax.vjp(naturals, theta, has_aux=True)
        # Transposing the reverse pass serves layers that have only a custom_vjp, too.
        self._push = jax.linear_transpose(self._pull, self._etas)
        self._hessian = jax.linearize(lambda etas: tuple(map(_mean, members, etas)), self._etas)[1]
        counts = [math.prod(d.batch_shape) for d in self._here]
        self._weights = [1 / max(n, 1) if reduction == "mean" else 1.0 for n in counts]
        self.total_weight = sum(w * n for w, n in zip(self._weights, counts, strict=True)) or 1.0
        self.width = trees.size(self._etas)
        self.valid = trees.every(jax.vmap(Member.valid)(m).all() for m in members)

    def __call__(self, vector: Array) -> Array:
        """F · vector."""
        images = self._hessian(*self._push((vector,)))
        return self._pull(tuple(map(trees.scale, self._weights, images)))[0]

    def reached(self) -> Array:
        """Whether η depends on each entry of θ, to first order."""
        leaves, structure = jax.tree.flatten(self._etas)
        # Any pattern serves that a model's own symmetries will not cancel.
        probe = [
            2 + jnp.sin(index + jnp.arange(leaf.size, dtype=leaf.dtype)).reshape(leaf.shape)
            for index, leaf in enumerate(leaves)
        ]
        return self._pull(jax.tree.unflatten(structure, probe))[0] != 0

    def divergence(self, theta: Array) -> Array:
        """Σ weight · (KL(here ‖ there) + KL(there ‖ here)) / 2, which is ½ δᵀFδ to second order."""
        total = jnp.zeros((), self._dtype)
        for weight, p, q in zip(self._weights, self._here, _listed(self._make(theta)), strict=True):
            # As one batch, the two directions compile once.
            pair = jax.tree.map(lambda *a: jnp.stack(a), p, _with_structure_of(p, q))
            both = pair.kl(jax.tree.map(lambda a: a[::-1], pair))
            total += weight / 2 * both.sum().astype(self._dtype)
        return total


def _listed(tree: Tree) -> list[Distribution]:
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Distribution))
    strangers = [type(leaf).__name__ for leaf in leaves if not isinstance(leaf, Distribution)]
    if strangers or not leaves:
        raise TypeError(
            "natural_gradient needs a function that returns a distribution or a pytree of them, "
            f"but it returned {', '.join(strangers) or 'none'}"
        )
    return leaves


def _stable(d: Distribution) -> tuple[Tree, Member]:
    """η and the members, in the stable form about their own pivots, along one batch axis."""
    blank, declaration = d.blank(), d.family.declaration

    def one(values: Params) -> tuple[Tree, Member]:
        member = blank.at(values)
        for name in sorted(declaration.structural):
            member = member.at({name: _unmoved(member[name], declaration.name, name)})
        member = member.stable()
        return member.natural(), member

    values = trees.cast(d.values(), blank.dtype)
    ndims = declaration.ndims(values)
    return jax.vmap(one)(
        {name: trees.flatten_batch(v, ndims[name], d.batch_shape) for name, v in values.items()}
    )


def _mean(members: Member, eta: Tree) -> Tree:
    return jax.vmap(jax.grad(Member.log_partition, 1))(members, eta)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _unmoved(value: Array, family: str, name: str) -> Array:
    """The value. JAX calls its derivative rule only if it depends on the parameters."""
    return value


@_unmoved.defjvp
def _refuse(family: str, name: str, *_: Any) -> NoReturn:
    raise ValueError(
        f"natural_gradient cannot move the {name} of {family}: it is a structural parameter, "
        f"whose information is not in ∇²A. Fix it with .given({name}=...), or make it a parameter "
        "of its own and pass it through jax.lax.stop_gradient here, to keep its plain gradient"
    )


def _with_structure_of(p: Distribution, q: Distribution) -> Distribution:
    """q with p's structural parameters, which a step may have moved behind a stop_gradient."""
    declaration = p.family.declaration

    def merged(old: Params, new: Params) -> Params:
        return {n: (old if declaration.first(n) in declaration.structural else new)[n] for n in new}

    family = q.family.replace(merged(p.family.fixed, q.family.fixed), q.family.dim)
    return Distribution(family, merged(p.params, q.params))
