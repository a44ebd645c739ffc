"""Derivatives on disk, across processes."""

import json
import os
import subprocess
import sys
import textwrap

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


def twice(folder, source):
    """What two processes print in turn. The second fails if it runs the passes."""
    prelude = "import math, sys, irad, numpy as np\nfrom numba import njit, prange\n"
    spy = "from irad._core import derivative\nif sys.argv[1] == 'again': derivative.differentiate = sys.exit\n"
    (folder / "main.py").write_text(prelude + spy + textwrap.dedent(source))
    command = [sys.executable, "-B", "-W", "error", "main.py"]
    return [subprocess.check_output([*command, run], cwd=folder, text=True).split() for run in ("first", "again")]


def test_the_option_caches_a_plain_function_whose_numbers_change(tmp_path):
    first, second = twice(
        tmp_path,
        """
        gain = 2.0 if sys.argv[1] == "first" else 3.0
        f = lambda x: gain * x * x
        print(irad.grad(f, cache=True)(5.0), irad.vjp(f, cache=True)(5.0)[1](2.0))
        """,
    )
    assert (first, second) == (["20.0", "40.0"], ["30.0", "60.0"])


@pytest.mark.long
def test_a_loaded_derivative_freezes_its_function_as_a_compiled_one_does(tmp_path):
    first, second = twice(
        tmp_path,
        """
        gain = 2.0
        f = njit(lambda x: gain * x)
        slope = irad.grad(f, cache=True)
        slope(1.0)
        gain = 3.0
        print(slope(1.0), f(1.0))
        """,
    )
    assert first == second == ["2.0", "2.0"]


@pytest.mark.long
def test_the_option_caches_a_solver_with_a_residual(tmp_path):
    first, second = twice(
        tmp_path,
        """
        root = njit(lambda a: math.sqrt(a))
        irad.defroot(root)(lambda a, result: result * result - a)
        print(irad.grad(root, cache=True)(4.0))
        """,
    )
    assert first == second == ["0.25"]


@pytest.mark.long
def test_the_option_caches_inner_derivatives_and_passed_functions(tmp_path):
    first, second = twice(
        tmp_path,
        """
        cube, stairs = njit(lambda x: x**3), njit(lambda x: np.rint(x))
        slope = irad.grad(cube)
        irad.defvjp(stairs)(lambda x, result, cotangent: slope(x) * cotangent)
        print(irad.grad(stairs, cache=True)(2.0))
        print(irad.vjp(njit(lambda x: slope(x)), cache=True)(2.0)[1](1.0))
        print(irad.grad(njit(lambda x, f: f(x)), cache=True)(3.0, cube))
        print(irad.autodiff(irad.Forward, cube, irad.Duplicated(1.0, 1.0), cache=True))
        """,
    )
    assert first == second == ["12.0", "12.0", "27.0", "3.0"]


@pytest.mark.long
def test_the_option_caches_trees_limits_threads_and_lapack(tmp_path):
    first, second = twice(
        tmp_path,
        """
        @njit(parallel=True)
        def total(x):
            result = 0.0
            for i in prange(x.size):
                result += x[i] ** 2
            return result
        print(irad.grad(total, cache=True)(np.ones(9)).sum())
        print(irad.vjp(lambda p: p["a"] * p["b"], tape_limit="1MB", cache=True)({"a": 2.0, "b": 3.0})[1](1.0)["a"])
        print(irad.grad(lambda a: np.linalg.solve(a, np.ones(2))[0], cache=True)(2 * np.eye(2))[0, 0])
        """,
    )
    assert first == second == ["18.0", "3.0", "-0.25"]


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
