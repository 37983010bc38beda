import jax
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(params=[np.float32, np.float64], ids=["f32", "f64"])
def dtype(request):
    """Run in float32 with x64 off, and in float64 with it on. Mixing types is an error."""
    with jax.enable_x64(request.param is np.float64), jax.numpy_dtype_promotion("strict"):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Each compiled program holds memory mappings, and a process may have only so many."""
    yield
    jax.clear_caches()
