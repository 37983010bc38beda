"""A brute-force rule for any support of few dimensions, against which declarations are checked.

Most axes get a fixed grid. Where T and log h are quadratic in some axes, the density is normal in
those given the rest, and three points on each, placed anew for every point of the rest, are exact.
That reaches more dimensions, and follows a location whose spread is itself a variable.
"""

import enum
import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from expfam_jax import sets, statistics, trees
from expfam_jax.core import derive
from expfam_jax.core.member import Member
from expfam_jax.sets.scalar import is_infinite

# Points along each axis of the grid, by the number of its axes, and the fewest that will do.
_POINTS, _FEWEST = {0: 512, 1: 512, 2: 400, 3: 100}, 64
# The most points in a rule that has normal axes.
_BUDGET = 180_000


class _Axis(enum.IntEnum):
    """What one coordinate of the support stands for."""

    REAL = enum.auto()  # an unbounded entry of x
    FACTOR = enum.auto()  # an entry of a Cholesky factor, off its diagonal
    BOUNDED = enum.auto()
    COUNT = enum.auto()
    ANGLE = enum.auto()
    TANGENT = enum.auto()
    SIDE = enum.auto()  # which half of a sphere, since tangents reach only one


def rule(member: Member) -> tuple[Array, Array]:
    """Points of the support, and the probability that the member gives to each."""
    if member.event_shape():
        x, weights = _grid(member)
        mass = jnp.where(weights > 0, weights * jnp.exp(jax.vmap(member.log_density)(x)), 0)
    else:
        found = derive.centred(member).plain().rule(member.natural())
        x, mass = found.x, found.mass * jnp.exp(found.log_total - derive.log_partition(member))
    return trees.where(abs(mass) > 1e-300, x, x[jnp.argmax(mass)][None]), mass


def _parts(support: sets.Set) -> list[sets.Set]:
    if isinstance(support, sets.Product):
        return [part for set_ in support.keyed.values() for part in _parts(set_)]
    return [support]


def _axes(part: sets.Set, dim: int) -> list[_Axis]:
    shape = part.shape(dim)
    count = math.prod(part.step_shape(shape))
    if isinstance(part, sets.PositiveDefinite):
        rows, columns = np.tril_indices(shape[0])
        return [_Axis.FACTOR if off else _Axis.BOUNDED for off in rows != columns]
    if isinstance(part, sets.Sphere):
        return [_Axis.TANGENT] * count + [_Axis.SIDE]
    if isinstance(getattr(part, "entries", part), sets.Circle):
        return [_Axis.ANGLE] * count
    return [
        _Axis.COUNT if part.discrete else _Axis.REAL if part.has_units else _Axis.BOUNDED
    ] * count


def _line(axis: int, points: int) -> np.ndarray:
    """The pairs of a node and its weight along one axis of the grid."""
    if axis == _Axis.SIDE:
        return np.array([[1.0, 1.0], [-1.0, 1.0]])
    if axis in (_Axis.COUNT, _Axis.ANGLE):
        spacing = 1.0 if axis == _Axis.COUNT else 2 * math.pi / points
        return spacing * np.column_stack([np.arange(points), np.ones(points)])
    reach = 20 if axis == _Axis.TANGENT else 4
    line, spacing = np.linspace(-reach, reach, points, retstep=True)
    return np.column_stack([np.sinh(line), np.cosh(line) * spacing])


def _place(part: sets.Set, dim: int, u: Array) -> Array:
    """The value of one part at its coordinates."""
    if isinstance(part, sets.Compositions):
        return jnp.append(u, part.total - u.sum())
    if part.discrete:
        low = getattr(getattr(part, "entries", part), "low", 0)
        # Counts without a least one alternate in sign.
        whole = jnp.where(u % 2, -(u + 1) / 2, u / 2) if is_infinite(low) else low + u
        return whole.reshape(part.shape(dim))
    origin = part.origin(dim, u.dtype)
    if isinstance(part, sets.Sphere):
        return u[-1] * part.move(origin, u[:-1])
    return part.move(origin, u.reshape(part.step_shape(origin.shape)))


def _volume(part: sets.Set, dim: int, u: Array) -> Array:
    """A sphere has its area. Any other set has the volume of the entries that are free."""
    if part.discrete:
        return jnp.ones((), u.dtype)
    jacobian = jax.jacfwd(partial(_place, part, dim))(u)
    if isinstance(part, sets.Sphere):
        return jnp.prod(abs(jnp.diagonal(jnp.linalg.qr(jacobian[:, :-1], "r"))))
    if part.ndim == 2:
        jacobian = jacobian[np.tril_indices(len(jacobian))]
    return abs(jnp.linalg.det(jnp.atleast_2d(jacobian)[: len(u)]))


def _cut(member: Member, u: Array) -> list[tuple[sets.Set, int, Array]]:
    """Each part of the support, with its own coordinates."""
    parts, dim = _parts(member.support()), member.dim or 0
    ends = np.cumsum([len(_axes(part, dim)) for part in parts])
    return [(part, dim, own) for part, own in zip(parts, jnp.split(u, ends[:-1]), strict=True)]


def _point(member: Member, u: Array) -> Array:
    values = [_place(*part) for part in _cut(member, u)]
    return trees.flatten(values).reshape(member.event_shape())


def _normal_blocks(member: Member, axes: np.ndarray) -> list[np.ndarray]:
    """The groups of axes in which every member is normal, given the other axes."""
    blocks = [np.flatnonzero(axes == kind) for kind in (_Axis.FACTOR, _Axis.REAL) if kind in axes]
    if not blocks:
        return []
    # Runs of four evenly spaced points, along which a quadratic has no third difference.
    rng = np.random.default_rng(0)
    start, step = rng.uniform(-1, 1, (2, len(blocks), 16, 1, len(axes)))
    start = np.where(np.isin(axes, [_Axis.COUNT, _Axis.SIDE]), 1, start)
    moving = np.array([np.isin(range(len(axes)), block) for block in blocks])[:, None, None]
    u = start + moving * step * np.array([-3, -1, 1, 3])[:, None]

    def terms(u: Array) -> Array:
        origin = Member.blank(member.declaration, member.dtype, member.dim).origin()
        # A term that is not quadratic may vanish at the origin.
        chart = origin.chart(origin.values)
        steps = jax.tree.map(lambda zero: zero + 0.37, chart.zero(origin.values))
        one = origin.at(chart.move(origin.values, steps))
        x = _point(one, u)
        return trees.flatten([statistics.dense(one.statistics(x)), one.log_base(x)])

    with jax.core.eval_context():
        values = np.asarray(jax.jit(trees.vmap(terms, 3))(u))
    quadratic = abs(np.diff(values, 3, 2)) <= 1e-9 * (1 + abs(values).max(2, keepdims=True))
    return [block for block, flags in zip(blocks, quadratic, strict=True) if flags.all()]


def _normal(member: Member, block: np.ndarray, u: Array) -> tuple[Array, Array]:
    """u at the mode of the block's axes, and a factor of their covariance, given the others."""

    def slope(step: Array) -> tuple[Array, Array]:
        gradient = jax.grad(lambda s: member.log_density(_point(member, u.at[block].add(s))))(step)
        return gradient, gradient

    hessian, gradient = jax.jacfwd(slope, has_aux=True)(jnp.zeros(len(block), u.dtype))
    factor = jnp.linalg.inv(jnp.linalg.cholesky(-hessian)).T
    return u.at[block].add(factor @ (factor.T @ gradient)), factor


def _spread(member: Member, block: np.ndarray, u: Array, weight: Array) -> tuple[Array, Array]:
    """One point, spread over the block's axes by the Gauss–Hermite rule."""
    z = np.array(list(itertools.product([-math.sqrt(3), 0, math.sqrt(3)], repeat=len(block))))
    shares = (np.where(z == 0, 2 / 3, 1 / 6) * np.exp(z**2 / 2) * math.sqrt(2 * math.pi)).prod(1)
    mode, factor = _normal(member, block, u)
    points = jax.vmap(lambda z: mode.at[block].add(factor @ z))(z)
    return points, weight * jnp.prod(jnp.diagonal(factor)) * shares


def _grid(member: Member) -> tuple[Array, Array]:
    """Points that cover a support of vectors, and the measure that each stands for."""
    support = member.support()
    axes = np.array([axis for part in _parts(support) for axis in _axes(part, member.dim or 0)])
    blocks = _normal_blocks(member, axes)
    normal = [k for block in blocks for k in block]
    gridded = int((axes != _Axis.SIDE).sum()) - len(normal)
    points = _POINTS.get(gridded, 0)
    if normal:
        room = _BUDGET // 3 ** len(normal)
        points = min(points, int(room ** (1 / gridded)) if gridded else room * _FEWEST)
    if points < _FEWEST:
        raise ValueError(
            f"check cannot integrate over these {gridded + len(normal)} dimensions: it takes at "
            f"most {max(_POINTS)}, or a few more if the density is normal in some of them"
        )
    lines = [
        np.array([[0.0, 1.0]]) if k in normal else _line(a, points)
        for k, a in enumerate(axes.tolist())
    ]
    nodes = np.stack([a.ravel() for a in np.meshgrid(*(line[:, 0] for line in lines))], 1)
    cells = math.prod(np.meshgrid(*(line[:, 1] for line in lines)), start=np.ones(())).ravel()

    # The volume does not depend on the normal axes.
    u = jnp.asarray(nodes)
    weights = (
        jax.vmap(lambda u: jnp.stack([_volume(*p) for p in _cut(member, u)]).prod())(u) * cells
    )
    if len(blocks) == 2:
        # A matrix is spread as it would be with the vector whose covariance it is at its mode.
        u = jax.vmap(partial(_normal, member, blocks[1]))(u)[0]
    for block in blocks:
        u, weights = trees.merge(jax.vmap(partial(_spread, member, block))(u, weights))
    x = jax.vmap(partial(_point, member))(u)
    inside = support.contains if _Axis.COUNT in axes else support.interior
    return x, jnp.where(jax.vmap(inside)(x), weights, 0)
