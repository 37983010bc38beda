"""Large batches and simplified forms take other routes, to the same values and derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import expfam_jax as ef
from expfam_jax import trees

COUNT = 43


def inputs(event):
    """Members and points, among them an invalid member, a missing x and one that is outside."""
    a, b, x = np.random.default_rng(0).uniform(0.5, 2, (3, COUNT, *event)).astype(np.float32)
    b[3], x[5], x[7] = -1, np.nan, np.inf
    return a, b, x


def derivatives(function, arguments):
    def total(arguments):
        values = function(*arguments)
        # The square gives the bad entries a cotangent that is not finite.
        return (values**2).sum()

    gradient, ones = jax.grad(total), jax.tree.map(jnp.ones_like, arguments)
    return (
        jax.jvp(function, arguments, ones),
        gradient(arguments),
        jax.jvp(gradient, (arguments,), (ones,))[1],
        jax.grad(lambda arguments: trees.dot(gradient(arguments), ones))(arguments),
    )


def vector(loc, scale):
    return ef.diagonal_normal(loc=loc, scale=scale)


@pytest.mark.parametrize(
    "function, event",
    [
        (lambda a, b, x: ef.normal(loc=a, scale=b).log_prob(x), ()),
        (lambda a, b, x: vector(a, b).log_prob(x), (3,)),
        (lambda a, b, x: vector(a, b).kl(vector(x, jnp.ones(3))), (3,)),
        (lambda a, b, x: vector(a, b[0]).log_prob(x), (3,)),
    ],
    ids=["scalars", "vectors", "kl", "shared"],
)
def test_a_large_batch_is_like_a_small_one(function, event, monkeypatch):
    def run():
        jax.clear_caches()
        return jax.tree.leaves(jax.jit(lambda *a: derivatives(function, a))(*inputs(event)))

    expected = run()
    monkeypatch.setattr(trees, "block_size", lambda count, width: min(count, 4))
    for found, wanted in zip(run(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4)
    assert all(np.isfinite(a).all() for a in expected[2:])
    jax.clear_caches()
