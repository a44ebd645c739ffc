import importlib
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")


def test_stiff_pde_agrees_with_an_explicit_solver():
    example = importlib.import_module("stiff_pde")
    solution = example.main(n=12, duration=2.0)
    explicit = solve_ivp(example.brusselator, (0.0, 2.0), example.initial_state(12), args=(12,), rtol=1e-9, atol=1e-11)
    assert solution.success and solution.njev > 0
    np.testing.assert_allclose(solution.y[:, -1], explicit.y[:, -1], rtol=1e-3)


def test_newton_cg_recovers_the_drive():
    fit, error = importlib.import_module("newton_cg").main(size=2000)
    assert fit.success and fit.nit < 20 and error < 0.05


def test_steady_state_inversion_recovers_the_field(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    losses, errors = importlib.import_module("steady_state_inversion").main(size=18, gradients=20)
    assert losses[-1] < losses[0] / 20
    assert errors[-1] < errors[0] / 3
    assert Path("steady_state_inversion.png").stat().st_size > 1000
