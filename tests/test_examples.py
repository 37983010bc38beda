"""Each training example learns in a few steps."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("unoptimized")


def run(name, steps):
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / name))["main"](steps)


def test_dirichlet_head():
    scores = run("dirichlet_head.py", 100)
    assert scores["network"] > scores["marginal"] + 0.2


def test_gamma_vae():
    scores = run("gamma_vae.py", 300)
    assert scores["elbo"] > scores["independent"] + 2


def test_natural_gradient():
    losses = run("natural_gradient.py", 12)
    assert losses["natural gradient"][-1] < losses["Adam"][-1] - 0.5 < losses["Adam"][0] - 0.7


def test_gradient_through_fit():
    result = run("gradient_through_fit.py", 30)
    assert result["end"] < result["start"] - 0.08 and 5 < result["half_life"] < 30
