"""Dense Jacobians and Hessians inside compiled code and inside other derivatives, against values worked out by hand."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from numba import float64, int64, njit
from numba.experimental import jitclass
from numba.typed import Dict, List
from support import close, leaks, product, refused, vector

import irad
from irad import grad, hessian, jacobian

long = pytest.mark.long


@njit
def polar(x):
    if x[0] < 0:
        raise ValueError("negative radius")
    return np.array([x[0] * math.cos(x[1]), x[0] * math.sin(x[1])])


def slopes_of_polar(r, angle):
    return np.array([[math.cos(angle), -r * math.sin(angle)], [math.sin(angle), r * math.cos(angle)]])


@pytest.mark.parametrize("mode", ["auto", "reverse"])
def test_newtons_method_in_compiled_code(mode):
    slopes = jacobian(polar, mode=mode)

    @njit
    def invert(u, v):
        x = np.array([1.0, 0.5])
        for _ in range(8):
            y, j = polar(x), slopes(x)
            determinant = j[0, 0] * j[1, 1] - j[0, 1] * j[1, 0]
            x[0] -= (j[1, 1] * (y[0] - u) - j[0, 1] * (y[1] - v)) / determinant
            x[1] -= (j[0, 0] * (y[1] - v) - j[1, 0] * (y[0] - u)) / determinant
        return x

    close(invert(1.0, 1.0), [math.sqrt(2), math.pi / 4])

    def attempt():
        close(slopes(np.array([2.0, 0.3])), slopes_of_polar(2.0, 0.3))
        with pytest.raises(ValueError, match="negative radius"):
            slopes(np.array([-2.0, 0.3]))

    assert leaks(attempt) <= 2  # the argument of the call that raised, as with any function of Numba


@pytest.mark.parametrize("mode", ["forward", pytest.param("reverse", marks=long)])
def test_the_gradient_of_a_jacobian(mode):
    slopes = jacobian(polar, mode=mode)
    close(grad(lambda x: (slopes(x) ** 2).sum())(np.array([2.0, 0.3])), [4, 0])


@long
def test_third_derivatives():
    third = jacobian(hessian(product))(vector(3))
    close(third, [[[float(len({i, j, k}) == 3) for k in range(3)] for j in range(3)] for i in range(3)])


def test_every_size_and_shape_in_one_compiled_caller():
    slopes = jacobian(njit(lambda x, rows: np.cumsum(x * x)[x.size - rows :]))
    compiled = njit(lambda x, rows: slopes(x, rows))
    for size, rows in [(0, 0), (1, 1), (9, 9), (40, 2), (40, 2), (40, 30)]:
        close(compiled(vector(size), rows), (np.tri(size) * 2 * vector(size))[size - rows :])


def test_a_missing_rule_is_found_once(monkeypatch):
    double = njit(lambda x: 2 * x)
    irad.defvjp(double)(lambda x, result, cotangent: 5 * cotangent)
    slopes = jacobian(double)
    close(slopes(vector(3)), 5 * np.eye(3))
    monkeypatch.setattr("irad._core.entries.compile_derivative", None)
    close(slopes(vector(3, 1)), 5 * np.eye(3))
    close(slopes(vector(4)), 5 * np.eye(4))


@long
def test_effects_of_one_call_in_compiled_code_and_inside_a_gradient(capsys):
    @njit
    def noisy(x):
        print("once")
        for i in range(x.size):
            x[i] *= x[i] * np.random.random()

    slopes, seed, draws = (
        jacobian(noisy, out=0, mode="forward"),
        njit(lambda: np.random.seed(3)),
        np.random.RandomState(3),
    )
    x, factors = vector(10), draws.random(10)
    seed()
    close(njit(lambda x: slopes(x))(x), np.diag(2 * vector(10) * factors))
    close(x, vector(10) ** 2 * factors)
    close(grad(lambda x: slopes(x).sum())(x), 2 * draws.random(10))
    assert capsys.readouterr().out == "once\nonce\n"


@long
def test_containers_are_put_back_between_sweeps():
    @njit
    def consume(x, queue, totals):
        first = queue.pop(0)
        first *= 2
        totals[len(totals)] = first[0]
        return x * first[0] * len(totals) * len(queue)

    queue, totals = List([np.ones(1), np.ones(1), np.ones(1)]), Dict.empty(int64, float64)
    head = queue[0]
    close(jacobian(consume, mode="forward")(vector(20), queue, totals), 4 * np.eye(20))
    assert (len(queue), dict(totals), head[0]) == (2, {0: 2.0}, 2.0)


@long
def test_blocks_for_containers():
    @jitclass([("gain", float64), ("taps", float64[::1])])
    class Filter:
        def __init__(self, gain, taps):
            self.gain, self.taps = gain, taps

    found = jacobian(lambda each: [each.gain * each.taps, each.taps])(Filter(2.0, vector(3)))
    assert type(found) is list and type(found[0]) is dict
    close([found[0]["gain"], found[1]["gain"]], [vector(3), np.zeros(3)])
    close([found[0]["taps"], found[1]["taps"]], [2 * np.eye(3), np.eye(3)])
    by_list = hessian(lambda p: p[0] * (p[1] ** 2).sum())([2.0, vector(2)])
    assert type(by_list) is list and type(by_list[0]) is list
    close(by_list[1][1], 4 * np.eye(2))


def test_a_broadcast_input_has_a_column_for_each_entry():
    close(jacobian(polar)(np.broadcast_to(0.5, 2)), slopes_of_polar(0.5, 0.5))


def test_a_sparse_jacobian_stays_in_python():
    with refused("cannot be differentiated again"):
        grad(jacobian(polar, sparse=True))


@long
def test_cache_spares_the_compiler(tmp_path):
    (tmp_path / "main.py").write_text(
        "import irad, numba, numpy as np\n"
        "f = numba.njit(lambda x: x[:2] ** 3)\n"
        "slopes = irad.jacobian(f, cache=True)\n"
        "print(slopes(np.ones(2)).sum(), slopes(np.ones(40)).sum(), len(f.overloads))\n"
    )
    runs = [
        subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True, env=os.environ)
        for _ in range(2)
    ]
    assert [(run.stdout, run.stderr) for run in runs] == [("6.0 6.0 1\n", ""), ("6.0 6.0 0\n", "")]
