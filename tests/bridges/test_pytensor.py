"""`to_pytensor`, against the same mathematics in PyTensor's own operations."""

import pickle

import bridged
import numpy as np
import pytest
from bridged import accumulate, accumulate_in, two_results, two_results_in
from support import close, refused, vector

import irad

pytensor = pytest.importorskip("pytensor")
pt, long = pytensor.tensor, pytest.mark.long

in_place = irad.to_pytensor(accumulate, out="out")
pair = irad.to_pytensor(two_results)
x, y = pt.dvector("x"), pt.dvector("y")


def evaluated(outputs, mode="FAST_COMPILE"):
    return pytensor.function([x, y], outputs, mode=mode, on_unused_input="ignore")(vector(6)[::2], vector(3, 1))


def agree(build, mode="FAST_COMPILE"):
    ours = evaluated(build(in_place, pair), mode)
    theirs = evaluated(build(lambda *args: accumulate_in(pt, *args), lambda *args: two_results_in(pt, *args)))
    for got, want in zip(ours, theirs, strict=True):
        close(got, want)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", pytest.param("NUMBA", marks=long)])
@pytest.mark.filterwarnings("error:.*object mode")
def test_values_and_gradients(mode):
    def build(in_place, pair):
        total = pair(in_place(y, x, 0.1), y)[1].sum()
        return [total, *pytensor.grad(total, [x, y])]

    agree(build, mode)


@long
def test_forward_mode_and_second_derivatives():
    def build(in_place, pair):
        total, products = pair(x, y)
        tangent = pytensor.gradient.Rop(products, x, y, use_op_rop_implementation=True)
        return [tangent, pytensor.grad(pytensor.grad(total, x).sum(), y)]

    agree(build)


def test_shapes_are_known_without_a_run():
    shaped = irad.to_pytensor(two_results, result_shapes=lambda x, y: x.shape)
    fixed = pt.tensor(dtype="float64", shape=(3,))
    assert shaped(fixed, fixed)[1].type.shape == in_place(fixed, fixed).type.shape == (3,)
    with refused("another shape than result_shapes"):
        evaluated(irad.to_pytensor(two_results, result_shapes=lambda x, y: (x.shape[0] + 1,))(x, y))


def test_a_graph_pickles_with_its_gradient():
    gradient = pytensor.grad(in_place(y, x).sum(), x)
    *inputs, gradient = pickle.loads(pickle.dumps([x, y, gradient]))
    found = pytensor.function(inputs, gradient, mode="FAST_COMPILE")(vector(3), vector(3))
    close(found, 2 * (np.sin(vector(3)) + vector(3) * np.cos(vector(3))))


@long
def test_trees_variables_and_random_draws():
    gain = 0.1
    total = irad.to_pytensor(lambda p, n: gain * p["x"][n] * p["y"].sum())({"x": x, "y": y}, 1)
    close(evaluated(pytensor.grad(total, x)), [0, 0.1 * vector(3, 1).sum(), 0])
    draw = irad.to_pytensor(bridged.noisy)
    assert evaluated(draw(x) - draw(x)) != 0
    with refused("draws random numbers"):
        evaluated(pytensor.grad(draw(x), x))
