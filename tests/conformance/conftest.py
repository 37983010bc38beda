"""A family gets every test in this folder by having an oracle.

Time goes to compiling, so a family's tests share a few programs. Where some families or one
precision stand for the rest, a test runs `only` where one of those marks is met, and `without`
the cases that such a mark names. `--exhaustive` ignores both.
"""

import itertools

import numpy as np
import pytest

import expfam_jax as ef

from ..oracles import ORACLES
from .shared import NUMERICAL

INTEGRATED = *NUMERICAL, "von_mises", "logarithmic_series"
# Each shares its formulas or its method with a family that is not listed.
KIN = {
    *("conway_maxwell_poisson", "fisher_noncentral_hypergeometric", "hypergeometric"),
    *("logarithmic_series", "negative_binomial", "multinomial", "lognormal", "isotropic_normal"),
    *("chi", "chi_squared", "maxwell", "rayleigh", "inverse_gamma", "inverse_wishart"),
    *("normal_inverse_wishart", "continuous_bernoulli", "tilted_discrete_uniform"),
}
PRECISIONS = {"f32": np.float32, "f64": np.float64}


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        tests = [mark.kwargs["test"] for mark in metafunc.definition.iter_markers("where")]
        metafunc.parametrize("name", [n for n, o in ORACLES.items() if all(t(o) for t in tests)])


def _wanted(item):
    only, without = (
        [_meets(item.callspec.params, set(mark.args)) for mark in item.iter_markers(name)]
        for name in ("only", "without")
    )
    return (not only or any(only)) and not any(without)


def _meets(params, words):
    assert words <= {*PRECISIONS, *ORACLES}
    names, dtypes = words & ORACLES.keys(), [PRECISIONS[w] for w in words & PRECISIONS.keys()]
    return (not names or params["name"] in names) and (not dtypes or params["dtype"] in dtypes)


def _can_wait(item):
    """A quick run tests the kin of other families in float32 alone, and not their derivatives."""
    params = item.callspec.params if item.path.parent.name == "conformance" else {}
    derivatives = any(word in item.name for word in ("derivatives", "gradients", "score"))
    return params.get("name") in KIN and (params.get("dtype") is np.float64 or derivatives)


def pytest_collection_modifyitems(config, items):
    if config.getoption("exhaustive", False):
        return
    quick = not config.getoption("kin", False)
    kept = [_wanted(item) and not (quick and _can_wait(item)) for item in items]
    config.hook.pytest_deselected(
        items=[a for a, keep in zip(items, kept, strict=True) if not keep]
    )
    items[:] = itertools.compress(items, kept)


@pytest.fixture(autouse=True)
def _quick_compilation(request):
    """Rounding is tested in optimised code where it is tightest: in float32, with a declared A."""
    params = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    # Many draws take longer to make unoptimised than their program takes to optimise.
    integrated = params.get("name") in INTEGRATED and "follow_the_cdf" not in request.node.name
    if params.get("dtype") is np.float64 or integrated:
        request.getfixturevalue("unoptimized")


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("exhaustive", False)


@pytest.fixture
def family(name):
    return getattr(ef, name)


@pytest.fixture
def oracle(name):
    return ORACLES[name]
