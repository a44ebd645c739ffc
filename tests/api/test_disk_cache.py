"""Gradients of `cache=True` functions, across processes."""

import json
import os
import subprocess
import sys

import pytest

MODEL = """
import math
import numpy as np
from numba import njit
import irad
import helper

@irad.grad_jit(cache=True, wrt=("x", "k"))
def energy(x, k):
    if k < 0:
        raise ValueError("negative", k)
    y = x * helper.WEIGHTS
    return helper.shape(y.sum()) * k + math.sqrt(x[0] * x[0])
"""
HELPER = """
import os
import numpy as np
from numba import njit
WEIGHTS = np.array([1.0, float(os.environ["WEIGHT"])])

@njit
def shape(s):
    return s * s
"""
SCRIPT = """
import json, numpy as np
from model import energy
dx, dk = energy.grad(np.array([1.0, 2.0]), 3.0)
at_kink = energy.grad(np.array([0.0, 1.0]), 1.0)[0][0]
try:
    energy.grad(np.ones(2), -1.0)
except ValueError as error:
    print(json.dumps([[*dx, dk, at_kink], list(error.args), sum(energy.grad.stats.cache_hits.values())]))
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "helper.py").write_text(HELPER)
    return tmp_path


def start(folder, weight=2, errors=None):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-W", "error", "-c", SCRIPT]
    return subprocess.Popen(
        command, cwd=folder, env=environment | {"WEIGHT": str(weight)}, stdout=subprocess.PIPE, stderr=errors
    )


def outcome(process):
    numbers, error, hits = json.loads(process.communicate()[0])
    assert error == ["negative", -1.0]
    return numbers, hits


def forget_function(folder):
    """Numba's own cache does not notice changes in other files."""
    for path in folder.rglob("*.nb[ic]"):
        path.unlink()


def test_racing_writers_then_a_hit_then_damage(folder):
    expected = [31, 60, 25, 4]
    assert [outcome(process)[0] for process in [start(folder), start(folder)]] == [expected] * 2
    assert outcome(start(folder)) == (expected, 1)
    contents = {entry: entry.read_bytes() for entry in folder.rglob("*.irad")}
    for entry, content in contents.items():
        entry.write_bytes(content[:5000] + bytes(8) + content[5008:-1])
    assert outcome(start(folder)) == (expected, 0)
    assert outcome(start(folder)) == (expected, 1)


def test_values_and_callees_in_other_files_are_in_the_key(folder):
    assert outcome(start(folder)) == ([31, 60, 25, 4], 0)
    forget_function(folder)
    assert outcome(start(folder, weight=1)) == ([19, 18, 9, 2], 0)
    forget_function(folder)
    (folder / "helper.py").write_text(HELPER.replace("s * s", "s + s"))
    assert outcome(start(folder)) == ([7, 12, 10, 2], 0)
    # The first entry fits today's source again, but Numba's cache still holds the edited callee.
    (folder / "helper.py").write_text(HELPER)
    assert b"IradError" in start(folder, errors=subprocess.STDOUT).communicate()[0]


RULED = """
import sys
import numpy as np
from numba import njit
import irad

GAIN = float(sys.argv[1])

@njit
def square(a):
    return a @ a

irad.defvjp(square)(lambda a, result, cotangent: GAIN * cotangent)
irad.defjvp(square)(lambda a, result, tangent: GAIN * tangent)

@irad.grad_jit(cache=True)
def total(a):
    return square(a)[0, 0] ** 2 + a[1, 1] ** 2

found = [total.grad(np.eye(2)), total.hvp(np.eye(2), np.eye(2))]
print(*(each.trace() for each in found), *(sum(d.stats.cache_hits.values()) for d in (total.grad, total.hvp)))
"""


@pytest.mark.long
def test_rules_and_second_derivatives_are_cached(tmp_path):
    (tmp_path / "ruled.py").write_text(RULED)
    command = [sys.executable, "-W", "error", "ruled.py"]
    outputs = [subprocess.check_output([*command, gain], cwd=tmp_path, text=True).strip() for gain in "335"]
    assert outputs == ["8.0 20.0 0 0", "8.0 20.0 1 1", "12.0 52.0 0 0"]
