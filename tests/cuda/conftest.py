"""The tests that take `device` run on a GPU where there is one, and in the emulator otherwise."""

import contextlib
import importlib.util
import sys
import warnings
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2]))  # for `bench`; last, so that an installed irad wins
collect_ignore_glob = [] if importlib.util.find_spec("numba_cuda") else ["*.py"]


@pytest.fixture(autouse=True)
def small_grids_are_fine():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(Grid size|Host array used)")
        yield


@pytest.fixture
def device():
    from numba import cuda

    import irad

    with contextlib.nullcontext() if cuda.is_available() else irad.cuda.emulator():
        yield


@pytest.fixture
def emulator():
    import irad

    with irad.cuda.emulator():
        yield
