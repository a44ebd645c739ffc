"""The examples and the benchmark."""

import runpy
from pathlib import Path

import pytest

from bench.cuda_adjoints import SMALL, contenders
from bench.cuda_kernels import WORKLOADS
from bench.cuda_registers import usage

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(autouse=True)
def plots_go_elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_wave_inversion(device):
    misfits = runpy.run_path(str(EXAMPLES / "cuda_wave_inversion.py"))["main"](size=8, iterations=6)
    assert misfits[-1] < misfits[0] / 10


def test_network(device):
    assert runpy.run_path(str(EXAMPLES / "cuda_network.py"))["main"](samples=32, width=5, epochs=60) > 0.9


@pytest.mark.parametrize("name", WORKLOADS)
def test_benchmark_adjoints_agree_with_those_written_by_hand(name, device):
    contenders(name, SMALL)


@pytest.mark.parametrize("cc", [(8, 0), (9, 0)])
@pytest.mark.parametrize("name", WORKLOADS)
def test_registers(name, cc):
    kernel, adjoint, _ = usage(WORKLOADS[name], cc)
    assert adjoint.spilled_bytes == 0
    assert adjoint.registers <= 2 * kernel.registers + 16
