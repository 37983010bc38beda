"""A family gets every test in this folder by having an oracle.

Time goes to compiling, so a family's tests share a few programs. Where some families or one
precision stand for the rest, a test runs `only` where one of those marks is met, and `without`
the cases that such a mark names. `--exhaustive` ignores both.
"""

import numpy as np
import pytest

import expfam_jax as ef

from ..oracles import ORACLES
from .shared import NUMERICAL

INTEGRATED = *NUMERICAL, "von_mises", "logarithmic_series"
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


def pytest_collection_modifyitems(config, items):
    if not config.getoption("exhaustive", False):
        config.hook.pytest_deselected(items=[item for item in items if not _wanted(item)])
        items[:] = filter(_wanted, items)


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
