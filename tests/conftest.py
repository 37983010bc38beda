"""Settings for the whole suite, whose time goes mostly to compiling."""

import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

_FLAGS = ["--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):
    # The same operations, compiled in half the time. Later versions test the default emitters.
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")


def pytest_addoption(parser):
    parser.addoption(
        "--kin",
        action="store_true",
        help="also test, in float64 and in their derivatives, families that share another's code",
    )
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="run every conformance test on every family in both precisions, with XLA's defaults",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*names): the families or precisions that suffice")
    config.addinivalue_line("markers", "without(*names): those left to --exhaustive")
    config.addinivalue_line("markers", "where(test): the oracles to which a test applies")
    if not config.getoption("exhaustive", False):
        os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
    # Tests that share compiled programs must share a worker, and the short groups must come last.
    if getattr(config.option, "dist", None) == "load":
        config.option.dist, config.option.loadscopereorder = "loadgroup", False
    if hasattr(config, "workerinput"):
        config.option.loadgroup = True


def _group(item):
    """A conformance test belongs with its family, and any other with its file."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if item.path.parent.name == "conformance" and "name" in params:
        return 1, params["name"]
    return 0, item.path.stem if item.path.stem.startswith("test_") else "doctests"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_group)
    if items and items[0].config.pluginmanager.hasplugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group(item)[1]))


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_runtest_teardown(item, nextitem):
    """Each compiled program holds memory mappings, and Linux allows a process only 65,530."""
    if nextitem and _group(nextitem) != _group(item):
        maps = Path("/proc/self/maps")
        if not maps.exists() or maps.read_bytes().count(b"\n") > 15_000:
            jax.clear_caches()
            gc.collect()


@pytest.fixture(params=[np.float32, np.float64], ids=["f32", "f64"])
def dtype(request):
    """Run in float32 with x64 off, and in float64 with it on. Mixing types is an error."""
    with jax.enable_x64(request.param is np.float64), jax.numpy_dtype_promotion("strict"):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def unoptimized(request):
    """Compile in a half to a third of the time, without LLVM's optimisations.

    That changes the last bit of some results, by leaving multiplications and additions unfused.
    """
    name = "jax_disable_most_optimizations"
    before = jax.config.values[name]
    jax.config.update(name, not request.config.getoption("exhaustive", False))
    yield
    jax.config.update(name, before)
