"""A family gets every test in this folder, in both precisions, by having an oracle."""

import pytest

import expfam_jax as ef

from ..oracles import ORACLES


@pytest.fixture(params=ORACLES)
def name(request):
    return request.param


@pytest.fixture
def family(name):
    return getattr(ef, name)


@pytest.fixture
def oracle(name):
    return ORACLES[name]
