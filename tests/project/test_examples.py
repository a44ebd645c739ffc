import importlib
from pathlib import Path

import numpy as np
import pytest
from support import close


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    return lambda name, **options: importlib.import_module(name).main(**options)


def test_heat_inversion_recovers_the_field(example):
    losses, errors = example("heat_inversion", size=24, steps=4, iterations=80)
    assert losses[-1] < losses[0] / 20
    assert errors[-1] < errors[0] / 3
    assert Path("heat_inversion.png").stat().st_size > 1000


def test_neural_network_learns(example):
    loss, accuracy = example("neural_network")
    assert loss < 0.2 and accuracy > 0.95


def test_per_sample_gradients(example):
    weights, batch, labels, gradients = example("per_sample_gradients")
    close(gradients, -labels * batch / (1 + np.exp(labels * (weights @ batch))))


def test_captured_data(example):
    times, influence = example("captured_data")
    weights = np.exp(-(((1.3 - times) / 0.6) ** 2))
    close(influence, weights / weights.sum())


def test_custom_rule(example):
    a, gradient = example("custom_rule")
    close(gradient, 3 * (a @ a).T)
