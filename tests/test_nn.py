"""Heads, and natural gradient against the Fisher matrix and exact results."""

import io
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.special import polygamma

import expfam_jax as ef
from expfam_jax.nn import steps
from tests import declared

pytestmark = pytest.mark.usefixtures("unoptimized")
EXACT = {"damping": 0.0, "max_kl": None}


def head(family, in_size=2, **options):
    return ef.nn.Head(family, in_size, key=jax.random.key(0), **options)


def normals(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def natural(make, grads, params, extra=None, **options):
    transformation = ef.nn.natural_gradient(make, **options)
    state = transformation.init(params)
    return eqx.filter_jit(transformation.update)(grads, state, params, **extra or {})


def descend(make, y, params, count, **options):
    """The parameters after unit steps, and the loss before each."""
    optimizer = optax.chain(ef.nn.natural_gradient(make, **options), optax.sgd(1.0))

    def step(carry, _):
        params, state = carry
        loss, grads = jax.value_and_grad(lambda p: -make(p).log_prob(y).mean())(params)
        updates, state = optimizer.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), loss

    (params, _), losses = jax.lax.scan(step, (params, optimizer.init(params)), length=count)
    return np.asarray(params), np.asarray(losses)


def test_importing_loads_no_library_that_is_needed_only_later():
    code = "import sys, expfam_jax; assert not {'equinox', 'optax', 'numpyro'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not hasattr(ef, "neural")


@pytest.mark.parametrize(
    ("family", "size"),
    [
        (declared.maxwell, 1),
        (ef.multivariate_normal.given(dim=3), 9),
        (ef.joint(a=ef.binomial.given(trials=4), b=ef.dirichlet.given(dim=3)), 4),
    ],
    ids=["declared", "matrix", "joint"],
)
def test_head_shapes(family, size):
    layer = eqx.filter_eval_shape(head, family, shape=5)
    assert [leaf.shape for leaf in jax.tree.leaves(layer)] == [(5, size, 2), (5, size)]
    for wrap, batch in [(eqx.filter_jit, ()), (eqx.filter_jit, (7, 6)), (eqx.filter_vmap, (6,))]:
        d = eqx.filter_eval_shape(lambda w, h, x: w(h)(x), wrap, layer, normals(*batch, 2))
        assert d.batch_shape == (*batch, 5)


def test_given_values_are_neither_trained_nor_saved():
    def build():
        return head(ef.binomial.given(trials=jnp.array([10.0, 20.0])), shape=2)

    x, optimizer, traces = normals(6, 2), optax.adamw(0.1, weight_decay=1.0), []

    @jax.jit
    def step(layer):
        traces.append(None)
        grads = jax.grad(lambda layer: -layer(x).log_prob(9).mean())(layer)
        layer = optax.apply_updates(layer, optimizer.update(grads, optimizer.init(layer), layer)[0])
        return layer, layer(x)

    trained, d = step(step(build())[0])
    assert_allclose(d.family.fixed["trials"], [[10, 20]])
    assert np.array_equal(np.sign(trained.bias), [[1], [-1]])
    eqx.tree_serialise_leaves(file := io.BytesIO(), trained)
    file.seek(0)
    loaded = eqx.tree_deserialise_leaves(file, build())
    assert np.array_equal(loaded.weight, trained.weight)
    step(loaded)
    assert len(traces) == 1
    assert jax.tree.structure(loaded) != jax.tree.structure(
        head(ef.binomial.given(trials=jnp.array([10.0, 21.0])), shape=2)
    )


def test_given_values_can_differ_by_row():
    layer, trials = head(ef.binomial.given(trials=1)), np.array([2, 40, 600])
    mean = jax.jit(lambda n: layer(np.zeros((3, 2)), trials=n).mean())(trials)
    assert_allclose(mean, trials / 2, rtol=1e-6)


def test_head_starts_at_init(dtype):
    init = ef.normal(loc=np.array([1e4, -2], dtype), scale=np.array([3, 1e-3], dtype))
    d = jax.jit(lambda: head(ef.normal, shape=2, init=init)(np.zeros(2, np.int32)))()
    assert d.params["scale"].dtype == dtype
    for name in init.params:
        assert_allclose(d.params[name], init.params[name], rtol=16 * np.finfo(dtype).eps)


def test_init_tells_the_size_and_lends_only_free_parameters():
    layer = head(ef.multinomial.given(trials=3), init=ef.multinomial(trials=9, probs=[0.2, 0.8]))
    assert layer.family == ef.multinomial.given(trials=3, dim=2)
    assert_allclose(layer.bias, [np.log(0.25)], rtol=1e-6)


def test_a_direction_starts_away_from_its_singularity():
    bias = jax.jit(lambda: head(ef.von_mises_fisher.given(dim=3)).bias)()
    assert_allclose(bias, [1, 0, 0, 0])


def test_head_ends_a_sequential_model():
    model = eqx.nn.Sequential([eqx.nn.Lambda(jnp.tanh), head(ef.poisson)])
    assert_allclose(eqx.filter_jit(model)(normals(2)).params["rate"], 1, atol=0.05)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: head(ef.poisson(rate=1.0)), TypeError, "needs a family"),
        (lambda: head(ef.dirichlet), ValueError, r"given\(dim"),
        (lambda: head(ef.binomial), ValueError, r"given\(trials"),
        (lambda: head(ef.gamma, init=ef.poisson(rate=1.0)), TypeError, "member of gamma"),
        (lambda: head(ef.poisson, init=ef.poisson(rate=0.0)), ValueError, "on an edge"),
        (lambda: head(ef.poisson, init=ef.poisson(rate=[1, 2])), ValueError, "batch shape"),
        (lambda: head(ef.poisson)(np.ones(3)), ValueError, "must end in 2"),
        (lambda: head(ef.poisson)(np.ones(2), rate=1.0), TypeError, "no given value 'rate'"),
        (
            lambda: jax.eval_shape(lambda n: head(ef.binomial.given(trials=n)), 3.0),
            TypeError,
            "cannot be traced",
        ),
    ],
)
def test_head_refuses(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("solver", "reduction"), [("direct", "mean"), ("cg", "sum")])
def test_it_inverts_the_fisher_matrices_of_several_distributions(solver, reduction, x64):
    rates = np.array([0.5, 1.0, 4.0])

    def make(p):
        return {
            "batch": declared.gamma(shape=p["a"][0], rate=p["a"][1] * rates),
            "one": ef.binomial(trials=7, prob=p["b"]),
        }

    params, grads = {"a": np.array([3.0, 2.0]), "b": np.array(0.2)}, np.array([1.0, -2.0, 3.0])
    each = jax.jit(lambda: {name: d.fisher() for name, d in make(params).items()})()
    chain = np.stack([np.ones(3), rates], 1)
    fisher = np.diag([0, 0, np.asarray(each["one"]).item()])
    fisher[:2, :2] = getattr(np, reduction)(
        np.asarray(each["batch"]) * chain[:, None] * chain[..., None], 0
    )
    options = {"solver": solver, "reduction": reduction, "max_kl": None}
    step, state = natural(
        make, {"a": grads[:2], "b": grads[2]}, params, damping=lambda n: 0.1 + n, **options
    )
    expected = np.linalg.solve(fisher + 0.1 * np.eye(3), grads)
    assert_allclose([*step["a"], step["b"]], expected, rtol=1e-10)
    assert state.updates == 1 and (state.iterations > 0) == (solver == "cg")


def test_one_step_in_mean_parameters_reaches_the_optimum(x64):
    y = 3 + 2 * normals(50).astype(float)

    def make(mu):
        return ef.normal(loc=mu[0], scale=jnp.sqrt(mu[1] - mu[0] ** 2))

    mu, _ = descend(make, y, np.array([-5.0, 26.0]), 1, **EXACT)
    assert_allclose(mu, [y.mean(), (y**2).mean()], rtol=1e-10)


def test_it_is_newtons_method_for_a_glm(x64):
    x, y = normals(40, 3).astype(float), np.arange(40) % 5
    found, _ = descend(lambda w: ef.poisson(rate=jnp.exp(x @ w)), y, np.zeros(3), 3, **EXACT)
    w = np.zeros(3)
    for _ in range(3):
        rate = np.exp(x @ w)
        w += np.linalg.solve(x.T * rate @ x, x.T @ (y - rate))
    assert_allclose(found, w, rtol=1e-10)


@pytest.mark.parametrize("logarithms", [False, True])
def test_the_step_does_not_depend_on_the_coordinates(logarithms, x64):
    theta, g = np.array([3.0, 1e-6]), np.array([0.5, 2e5])
    fisher = [[polygamma(1, 3), -1e6], [-1e6, 3e12]]
    slope, params = (theta, np.log(theta)) if logarithms else (1, theta)

    def make(p):
        shape, rate = jnp.exp(p) if logarithms else p
        return ef.gamma(shape=shape, rate=rate)

    step, _ = natural(make, slope * g, params, **EXACT)
    assert_allclose(slope * np.asarray(step), np.linalg.solve(fisher, g), rtol=1e-10)


def test_float32_is_right_far_from_zero_and_at_odd_scales():
    with jax.numpy_dtype_promotion("strict"):
        step, _ = natural(
            ef.normal.from_unconstrained, np.float32([1e4, 1]), np.float32([100, -7]), **EXACT
        )
    assert_allclose(step, [1e4 * np.exp(-14), 0.5], rtol=1e-4)


def test_defaults_descend_from_far_away():
    """An unguarded first step would raise the log rate by 1e8."""
    u, losses = descend(
        ef.poisson.from_unconstrained, np.array([9900, 10100]), np.float32([-14]), 20
    )
    assert_allclose(np.exp(u), 1e4, rtol=1e-4)
    assert (np.diff(losses) < 1e-5).all()


def test_a_long_step_is_kept_where_the_fisher_predicts_it():
    step, state = natural(
        lambda loc: ef.normal(loc=loc, scale=1.0), np.float32([1e3]), np.float32([0])
    )
    assert state.fraction == 1
    assert_allclose(step, 1e3 / (1 + 1e-4), rtol=1e-6)


def test_the_length_of_a_direction_is_singular_and_harmless():
    y = np.float32([1, 2, 2]) + 0.01 * normals(100, 3)
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    make = ef.von_mises_fisher.given(dim=3).from_unconstrained
    u, _ = descend(make, y, np.float32([1, 0, 0, 0]), 60)
    mean = (y / np.linalg.norm(y.astype(float), axis=1, keepdims=True)).mean(0)
    length = np.linalg.norm(u[:3])
    assert 1 < length < 5
    assert_allclose(u[:3] / length, mean / np.linalg.norm(mean), atol=1e-6)
    assert_allclose(np.exp(u[3]), 1 / (1 - np.linalg.norm(mean)), rtol=1e-4)


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_rounding_in_a_null_direction_does_not_become_a_step(solver):
    x = normals(3, 6)
    fisher = 1e6 * x.T @ x
    g = fisher @ np.ones(6, np.float32)
    solve, last = (steps.direct, 1) if solver == "direct" else (steps.conjugate, 50)
    (step, *_) = jax.tree.leaves(jax.jit(lambda g: solve(lambda v: fisher @ v, g, 0.0, last))(g))
    assert_allclose(x @ step, x.sum(1), rtol=1e-4)
    assert abs(step).max() < 3


def test_a_large_equinox_model_takes_its_batch_by_name():
    """Its matrix would have 1e10 entries. Its rank is 3, so a few iterations are exact."""
    x = normals(3, 100_000) / 300
    layer = eqx.tree_at(lambda h: h.weight, head(ef.poisson), np.zeros((1, x.shape[1]), np.float32))
    model = eqx.nn.Sequential([eqx.nn.Lambda(jnp.negative), layer])
    jacobian, residual = np.column_stack([-x, np.ones(3)]), np.array([0.1, -0.2, 0.3])
    unravel = ravel_pytree(eqx.filter(model, eqx.is_array))[1]
    grads = unravel((residual @ jacobian / 3).astype(np.float32))
    step, state = natural(lambda model, x: model(x), grads, model, {"x": x, "value": 1.0})
    expected = np.linalg.solve(jacobian @ jacobian.T + 3e-4 * np.eye(3), residual) @ jacobian
    assert_allclose(ravel_pytree(step)[0], expected, atol=1e-4 * abs(expected).max())
    assert 0 < state.iterations <= 5


def test_a_structural_parameter_is_refused_or_keeps_its_plain_gradient():
    g, u = np.float32([0.5, 0.25]), np.log(np.float32([2, 3]))
    for family, name in [(ef.weibull, "shape"), (ef.negative_binomial, "size")]:
        with pytest.raises(ValueError, match=f"cannot move the {name} of {family.name}"):
            natural(family.from_unconstrained, g, u)

    def make(u):
        return ef.weibull(shape=jax.lax.stop_gradient(jnp.exp(u[0])), scale=jnp.exp(u[1]))

    assert_allclose(natural(make, g, u, damping=0.0)[0], [0.5, 0.25 / 2**2], rtol=1e-5)


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_edge_cases_in_one_batch(solver):
    transformation = ef.nn.natural_gradient(lambda rate: ef.poisson(rate=rate), solver=solver)
    rates, grads = np.float32([2, -1, 2, 2, 2]), np.float32([0, 1, np.nan, np.inf, 1e30])
    update = jax.vmap(lambda g, p: transformation.update(g, transformation.init(p), p)[0])
    step = np.asarray(jax.jit(update)(grads, rates))
    assert step[0] == 0 and np.isnan(step[1:4]).all() and 0.5 < step[4] < 2


def test_natural_gradient_refuses():
    one = np.float32([1])
    for name, value in [("damping", -1), ("max_kl", 0), ("reduction", ""), ("solver", "lu")]:
        with pytest.raises(ValueError, match=name):
            ef.nn.natural_gradient(ef.poisson.from_unconstrained, **{name: value})
    with pytest.raises(ValueError, match="needs the parameters"):
        natural(ef.poisson.from_unconstrained, one, None)
    with pytest.raises(TypeError, match=r"batch=\.\.\."):
        natural(lambda u, batch: None, one, one)
    with pytest.raises(TypeError, match="returns a distribution"):
        natural(jnp.exp, one, one)
