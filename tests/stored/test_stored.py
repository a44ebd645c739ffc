"""Pickles that releases have written open and run. `write.py` wrote each file, with the irad of its format."""

import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.serialize import dumps
from stored.write import things
from support import close

import irad

FILES = sorted(Path(__file__).parent.glob("*.pickle"))
X = np.array([2.5, 4.0])
SLOPES = np.array([3 * X[1], 2.5])
HESSIAN = np.array([[0.0, 3.0], [3.0, 0.0]])
long = pytest.mark.long


@pytest.fixture(params=FILES, ids=lambda file: file.stem)
def stored(request):
    pickles = pickle.loads(request.param.read_bytes())
    if pickles.pop("versions") != (sys.version_info[:2], numba.version_info.short):
        pytest.skip("functions are stored as bytecode, for one Python and one Numba")
    return pickles


def test_everything_opens(stored):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    opened = {name: pickle.loads(each) for name, each in stored.items()}
    assert repr(opened["vjp"]) == repr(opened["model"].vjp)
    assert all(each == getattr(irad, getattr(each, "__name__", repr(each))) for each in opened["public"])


def test_in_a_process_that_has_not_imported_irad(stored):
    script = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read())(3.0))"
    done = subprocess.run([sys.executable, "-c", script], input=stored["caller"], capture_output=True, check=True)
    assert float(done.stdout) == 2 * 3.0 * 3


def test_a_function_keeps_its_options_and_its_callees_rules(stored):
    model = pickle.loads(stored["model"])
    assert model(1.0, X) == 10.0
    close(pickle.loads(stored["jvp"])(1.0, X, X)[1], SLOPES @ X)
    assert irad.grad(pickle.loads(stored["plain"]))(1.0) == 7.0


def test_a_rule_with_out_and_forward(stored):
    _, pullback = pickle.loads(stored["in_place"])(np.zeros(2), X)
    close(pullback(X), 5 * X)


def test_a_captured_variable(stored):
    dx, dweights = pickle.loads(stored["captured"])(X)
    close(dx, [1, 2] * X)
    close(dweights, X**2)


@long
def test_the_other_transforms(stored):
    def call(name, *args):
        return pickle.loads(stored[name])(*args)

    close(call("grad", 1.0, X), SLOPES)
    close(call("value_and_grad", 1.0, X)[1], SLOPES)
    close(call("vjp", 1.0, X)[1](1.0), SLOPES)
    close(call("hvp", 1.0, X, X), HESSIAN @ X)
    close(call("hessian", 1.0, X), HESSIAN)
    close(call("jacobian", 1.0, X).toarray(), HESSIAN)
    close(call("ufunc", X), np.diag(3 * X**2))
    close(call("tree", {"w": X})["w"], 2 * X)
    close(np.hstack(call("annotated", X)), [10, *-SLOPES])


@long
def test_the_bridges(stored):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    x = torch.tensor(X, requires_grad=True)
    pickle.loads(stored["torch"])(1.0, x).backward()
    close(x.grad.numpy(), SLOPES)
    with jax.enable_x64():
        close(jax.grad(pickle.loads(stored["jax"]), 1)(1.0, X), SLOPES)


def modules_named(data):
    for _, argument, _ in pickletools.genops(data):
        if isinstance(argument, str) and argument.startswith("irad."):
            yield argument
        elif isinstance(argument, bytes) and argument.startswith(pickle.PROTO) and argument.endswith(pickle.STOP):
            yield from modules_named(argument)  # Numba wraps a pickle in another


def test_new_pickles_name_no_module_that_may_move():
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    named = {(name, module) for name, thing in things().items() for module in modules_named(dumps(thing))}
    assert ("model", "irad._stored") in named
    assert [each for each in sorted(named) if each[1] != "irad._stored"] == []
