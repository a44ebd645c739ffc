"""Starts real MPI jobs. No test imports MPI into pytest's own process."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from project.test_docs import source_of

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
long = pytest.mark.long

pytestmark = pytest.mark.skipif(not (MPIEXEC and importlib.util.find_spec("numba_mpi")), reason="needs MPI")


def on_ranks(count, *command):
    environment = {**os.environ, "PYTHONPATH": str(HERE.parent), "MPIEXEC_TIMEOUT": "900"}
    arguments = [MPIEXEC, "-n", str(count), sys.executable, "-m", "mpi4py", *command]
    run = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=long), pytest.param(4, marks=long)])
def test_the_wave_solver_gives_the_gradient_of_one_process(count):
    assert float(on_ranks(count, ROOT / "examples" / "wave_mpi.py").split()[-1]) < 1e-12


@long
@pytest.mark.parametrize(
    ("count", "checks"),
    [
        (3, "reverse forward"),
        (3, "inactive_ranks_and_large_batches complex_numbers_and_repeated_pullbacks polling"),
        (2, "buffered_sends reductions_of_bytes refusals calls_that_bypass_numba_mpi"),
    ],
)
def test_against_the_complex_step(count, checks):
    assert on_ranks(count, HERE / "on_ranks.py", *checks.split()).count("passed") == len(checks.split())


@long
def test_the_manual(tmp_path):
    (script := tmp_path / "manual.py").write_text(source_of(ROOT / "docs" / "mpi.md"))
    on_ranks(2, script)
