"""Derivatives under each of Numba's threading layers, on more threads than most test machines have cores."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

# The fork comes ahead of the callers' threads: TBB warns at a fork while one of those is still exiting.
QUICK = ("eight_weights", *(["after_fork"] if hasattr(os, "fork") else []), "concurrent_callers")
SLOW = ("random_overlaps", "allocating_while_traced")
long = pytest.mark.long


def library_path():
    """The wheel of TBB puts its library where the loader does not look."""
    found = [file.locate() for each in metadata.distributions(name="tbb") for file in each.files]
    folders = {str(path.resolve().parent) for path in found if path.name.startswith("libtbb.so")}
    return os.pathsep.join([*folders, *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])


@pytest.mark.parametrize(
    ("layer", "checks"),
    [
        ("workqueue", QUICK),
        ("workqueue", ("worst_case_overlaps",)),
        pytest.param("workqueue", SLOW, marks=long),
        pytest.param("omp", QUICK + SLOW, marks=long),
        pytest.param("tbb", QUICK + SLOW, marks=long),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_threading_layer(layer, checks):
    settings = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "5", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("on_layer.py"), *checks],
        env=os.environ | settings | {"LD_LIBRARY_PATH": library_path()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    if "No threading layer could be loaded" in done.stderr:
        pytest.skip(f"{layer} is not installed")
    assert (done.returncode, done.stdout.strip()) == (0, layer), done.stderr
