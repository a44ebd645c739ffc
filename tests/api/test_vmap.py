"""`vmap`, against NumPy on whole batches and derivatives worked out by hand."""

import math
import os
import pickle
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numba import float64, njit, objmode
from numba.experimental import jitclass
from numba.typed import Dict
from support import close, leaks, refused, square_into, vector

import irad
from irad import grad, vmap

long = pytest.mark.long
BATCH = vector(12).reshape(4, 3)
Pair = namedtuple("Pair", "first second")


@dataclass
class Sample:
    x: np.ndarray
    weight: float


@njit
def spiral(x):
    if x[0] < 0:
        raise ValueError("negative", x[0])
    return np.array([x[0] * math.cos(x[1]), x[0] * math.sin(x[2])])


def spirals(xs):
    return np.stack([xs[:, 0] * np.cos(xs[:, 1]), xs[:, 0] * np.sin(xs[:, 2])], axis=1)


def slopes_of_spirals(xs):
    r, a, b = xs.T
    return np.stack([np.cos(a) + np.sin(b), -r * np.sin(a), r * np.cos(b)], axis=1)


@njit
def scaled(x, gain=2.0):
    return gain * x


def test_axes_of_inputs_and_outputs():
    close(vmap(spiral)(BATCH), spirals(BATCH))
    close(vmap(spiral, -1, -1)(BATCH.T.copy()), spirals(BATCH).T)
    assert leaks(lambda: vmap(spiral)(BATCH)) == 0
    assert repr(vmap(spiral)) == "irad.vmap(spiral)" and "define" in vmap(spiral).inspect_llvm(
        vmap(spiral).signatures[0]
    )


def test_trees_and_their_prefixes():
    @njit
    def f(sample, p):
        return 1, Pair(sample.weight * sample.x + p["shift"], p["gains"][0] * p["gains"][1]), None

    p = {"shift": vector(3), "gains": (np.arange(4), 0.5)}
    in_axes = Sample(1, 0), {"gains": (0, None), "shift": None}
    one, pair, nothing = vmap(f, in_axes, (None, Pair(1, 0), 0))(Sample(BATCH.T, vector(4)), p)
    assert (one, nothing) == (1, None)
    close(pair.first, (vector(4)[:, None] * BATCH + p["shift"]).T)
    close(pair.second, 0.5 * np.arange(4))


def test_gradients_of_each_sample_follow_a_plain_function():
    def loss(layers, x):
        return power * (layers[0] * layers[1] * x).sum()

    layers, each = [vector(3), vector(3, 1)], vmap(grad(loss), (None, 0))
    for power in (1.0, 3.0):
        close(each(layers, BATCH), [power * layers[1] * BATCH, power * layers[0] * BATCH])
    assert len(each.signatures) == 1


def test_nested_in_compiled_code_with_defaults():
    table = vmap(vmap(scaled, (0, None)), (None, 0))
    close(njit(lambda x, gains: table(x, gains))(vector(3), vector(2)), np.outer(vector(2), vector(3)))
    close(vmap(scaled)(x=np.float32([1, 2])), [2, 4])


def test_both_modes_through_it():
    batched = vmap(spiral)
    close(grad(lambda xs: batched(xs).sum())(BATCH), slopes_of_spirals(BATCH))
    close(irad.jvp(batched)(BATCH, np.ones((4, 3)))[1].sum(axis=1), slopes_of_spirals(BATCH).sum(axis=1))


def test_writes_reach_the_batch_and_strided_slices_can_be_reshaped():
    @njit
    def flat_squares(out, x):
        square_into(out.reshape(out.size), x.reshape(x.size))

    out, cube = np.zeros((2, 3, 2)), BATCH.reshape(2, 3, 2)
    assert vmap(flat_squares, 1)(out, cube) is None
    close(out, cube**2)


def test_threads_bring_back_the_first_exception():
    batched, xs = vmap(spiral, parallel=True), vector(3000).reshape(-1, 3)
    close(batched(xs), spirals(xs))
    xs[[400, 900], 0] = -4.0, -9.0
    with pytest.raises(ValueError, match=r"negative', -4\.0"):
        batched(xs)


@long
def test_derivatives_keep_the_threads_and_their_refusals():
    batched, xs = vmap(spiral, parallel=True), vector(3000).reshape(-1, 3)
    gradient = grad(lambda xs: batched(xs).sum())
    close(gradient(xs), slopes_of_spirals(xs))
    assert "irad_threads" in gradient.inspect_llvm(gradient.signatures[0])
    xs[900, 0] = -9.0
    with pytest.raises(ValueError, match="negative"):
        gradient(xs)
    picks = vmap(grad(lambda x, n: x[n]), (None, 0), parallel=True)
    with refused("out of bounds", r"x\[n\]"):
        picks(vector(3), np.r_[np.zeros(500, int), 7])


@long
def test_an_exception_of_python_arrives_from_a_thread():
    @njit
    def inverse(n):
        with objmode(result="float64"):
            result = 1 / n
        return result

    with pytest.raises(ZeroDivisionError):
        vmap(inverse, parallel=True)(np.arange(-40, 2))


def test_mistakes():
    with refused(r"`x` has 4 elements, and `gain` has 3 along axis 0"):
        vmap(scaled)(vector(4), vector(3))
    with refused("axis 0 of `gain`, which is a float64", "None"):
        vmap(scaled)(vector(4), 2.0)
    with refused("in_axes has 1 entries", "2 arguments"):
        vmap(scaled, (0,))(vector(4), 2.0)
    with refused("no array an axis"):
        vmap(scaled, (None, None))(vector(4), 2.0)
    with refused(r"keys \['v'\] for `x`", r"keys \['w'\]"):
        vmap(scaled, ({"v": 0},))({"w": vector(4)})
    with pytest.raises(ValueError, match="out_axes asks for axis 1"):
        vmap(scaled, out_axes=1)(vector(4))
    with refused("out_axes is None", "element 1"):
        vmap(scaled, out_axes=None)(vector(4))
    with refused(r"`result\[1\]`", "cannot be stacked"):
        vmap(irad.vjp(scaled))(vector(4))
    with pytest.raises(TypeError, match="in_axes"):
        vmap(scaled, "x")


def test_empty_and_ragged_batches():
    assert vmap(scaled)(np.empty(0)).shape == (0,)
    with refused("batch is empty"):
        vmap(spiral)(np.empty((0, 3)))
    ragged = vmap(lambda n: np.zeros(n))

    def attempt():
        with refused("element 2 of the batch", "another shape"):
            ragged(np.array([3, 3, 4]))

    assert leaks(attempt) == 0


@long
def test_containers_and_variadic_functions():
    @jitclass([("slope", float64), ("shifts", float64[::1])])
    class Line:
        def __init__(self, slope, shifts):
            self.slope, self.shifts = slope, shifts

    found = vmap(grad(lambda line, x: line.slope * x + line.shifts[0] ** 2), (None, 0))(Line(2.0, vector(1)), vector(3))
    close(found["slope"], vector(3))
    close(found["shifts"], np.tile(2 * vector(1), (3, 1)))
    table = Dict()
    table["a"], table["b"] = vector(3), vector(3, 1)
    found = vmap(grad(lambda table: table["a"] * table["b"]))(table)
    close([found["a"], found["b"]], [table["b"], table["a"]])
    close(vmap(lambda k, *rest: k * rest[0] + rest[1], (None, 0, None))(2.0, vector(3), 1.0), 2 * vector(3) + 1)


def test_a_later_rule_reaches_it():
    rounded = njit(lambda x: np.rint(x))
    each = vmap(grad(rounded))
    close(each(vector(2)), [0, 0])
    irad.defvjp(rounded)(lambda x, result, cotangent: 3 * cotangent)
    close(each(vector(2)), [3, 3])


def test_pickles():
    close(pickle.loads(pickle.dumps(vmap(spiral, out_axes=1)))(BATCH), spirals(BATCH).T)


@long
@pytest.mark.parametrize("parallel", [False, True])
def test_cache(tmp_path, parallel):
    (tmp_path / "main.py").write_text(
        "import irad, numba, numpy as np\n"
        "@numba.njit\n"
        "def f(x):\n"
        "    return (x**3).sum()\n"
        f"both = [irad.vmap(g, cache=True, parallel={parallel}) for g in (f, irad.grad(f))]\n"
        "print(*(each(np.full((3, 1), 2.0)).sum() for each in both), len(f.overloads))\n"
    )
    runs = [
        subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True, env=os.environ)
        for _ in range(2)
    ]
    assert [(run.stdout, run.stderr) for run in runs] == [("24.0 36.0 1\n", ""), ("24.0 36.0 0\n", "")]


@long
def test_nested_threads_on_the_layer_that_has_none():
    script = (
        "import irad, numpy as np\n"
        "inner = irad.vmap(lambda x: 2 * x, parallel=True)\n"
        "print(irad.vmap(inner, parallel=True)(np.ones((50, 40))).sum())\n"
    )
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment).stdout == b"4000.0\n"


@long
def test_records():
    rows = np.array([(1.0, 2), (3.0, 4)], [("mass", "f8"), ("count", "i4")])
    close(vmap(lambda row: row.mass * row.count)(rows), [2, 12])
    assert vmap(lambda row: row)(rows).tolist() == rows.tolist()
    found = vmap(irad.jacobian(lambda rows: rows["mass"] ** 2))(rows.reshape(2, 1))
    assert found["mass"].ravel().tolist() == [2, 6] and not found["count"].any()
