"""irad's derivatives of random solver loops and special cases against their equations."""

from dataclasses import replace
from random import Random

import pytest
from fuzz import solvers
from fuzz.check import WrongGradient

from irad.passes.pipeline import stages


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.long] * (kind == "linalg")) for kind in solvers.KINDS]
)
def test_solver(kind, pytestconfig, tmp_path):
    for number in range(max(pytestconfig.getoption("programs") // 12, 1)):
        program = solvers.generate(Random(f"{kind}/{pytestconfig.getoption('program_seed')}/{number}"), kind)
        try:
            solvers.check_solver(program, tmp_path)
        except Exception as error:
            raise AssertionError(str(program)) from error


def test_the_slope_of_a_path_is_caught(monkeypatch, tmp_path):
    monkeypatch.setattr(stages, "settle_decisions", lambda program, report: None)
    with pytest.raises(WrongGradient):
        solvers.check_solver(replace(solvers.generate(Random(0), "steps"), mode="grad"), tmp_path)
