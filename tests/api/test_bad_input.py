"""Each mistake gets a message that names the argument and the fix, before anything is written."""

import numba
import numpy as np
import pytest
from numba import njit
from support import product, refused, square_into

import irad
from irad import Active, Duplicated, Reverse, autodiff, grad

UNFIT = {
    r"has shape \(2,\), not \(3,\)": np.zeros(2),
    "has dtype float32, not float64": np.zeros(3, np.float32),
    "is read-only": np.broadcast_to(0.0, 3),
    "has entries that share memory": np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)),
    "is a list, not an array": [0.0] * 3,
    "is a NoneType, not an array": None,
}


@pytest.mark.parametrize("fault", UNFIT)
def test_unfit_shadow(fault):
    out = np.zeros(3)
    with refused(f"the shadow of `x` {fault}", "support.py", r"np.zeros_like\(x\)"):
        autodiff(Reverse, square_into, Duplicated(out, np.ones(3)), Duplicated(np.ones(3), UNFIT[fault]))
    assert not out.any()


def test_shadow_that_overlaps_an_argument():
    out, x = np.zeros(3), np.ones(4)
    with refused("the shadow of `out` overlaps the argument `x`", "memory of its own"):
        autodiff(Reverse, square_into, Duplicated(out, x[1:]), Duplicated(x[:3], np.zeros(3)))
    assert not out.any()


def test_shadow_of_an_output_that_overlaps_another():
    out, shadow = np.zeros(3), np.ones(3)
    with refused("the shadows of `out` and `x` overlap", "of its own"):
        autodiff(Reverse, square_into, Duplicated(out, shadow), Duplicated(np.ones(3), shadow))
    assert not out.any()


def test_duplicated_number():
    with refused("`x` is a number", "Active"):
        autodiff(Reverse, lambda x: x * x, Duplicated(2.0, 0.0))


@pytest.mark.parametrize("shadow", [{"v": np.zeros(1)}, {}, np.zeros(1), None])
def test_shadow_of_another_structure(shadow):
    with refused("the shadow of `p` has another structure", r"make_zero\(p\)"):
        autodiff(Reverse, lambda p: p["w"][0], Duplicated({"w": np.ones(1)}, shadow))


def test_shadow_of_another_function():
    with refused("not one of this function", r"make_zero\(f\)"):
        autodiff(Reverse, Duplicated(product, irad.make_zero(lambda: SCALE)), np.ones(2))
    with refused("not one of this function"):
        autodiff(Reverse, Duplicated(product, None), np.ones(2))


SCALE = 2.0


def test_star_arguments_that_are_only_partly_duplicated():
    with refused(r"\*args", "all of them"):
        autodiff(Reverse, lambda *a: a[0][0], Duplicated(np.ones(1), np.zeros(1)), np.ones(1))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: grad(product)(x),
        lambda x: irad.vjp(product)(x),
        lambda x: irad.explain(product, x),
        lambda x: irad.check_grad(product, x, wrt=0),
        lambda x: autodiff(Reverse, product, Active(x)),
        lambda x: autodiff(Reverse, product, Duplicated(x, np.zeros(2))),
    ],
)
def test_integer_input(call):
    with refused("`x` has type array.int64", "holds no floats", r"x.astype\(float\)"):
        call(np.array([1, 2]))


@pytest.mark.parametrize("wrt", ["y", 1, -2, 0.0, None, ("x", "y"), True])
def test_unknown_wrt(wrt):
    with refused(r"names no parameter of product\(x\)", "name or position"):
        grad(product, wrt)


def test_empty_wrt_and_unknown_out():
    with refused("wrt names nothing"):
        grad(product, ())
    with refused(r"out='y' names no parameter of square_into\(out, x\)"):
        irad.vjp(square_into, "x", out="y")


def test_out_that_holds_no_memory():
    with refused("out names `k`", "cannot write"):
        irad.vjp(lambda x, k: x * k, out="k")(1.0, 2.0)


@njit
def pair(x):
    return 2 * x, x[0]


@pytest.mark.parametrize(
    "seed, message",
    [
        (None, "the result has type .* needs a seed.*seed=0"),
        ((None, 1.0), r"the result\[0\] has type array.* needs a seed"),
        (1.0, "the seed for the result is not made of 2 parts"),
        ((np.ones(2),), "is not made of 2 parts"),
        ((np.ones((2, 1)), 1.0), r"the seed for the result\[0\] is not an array of 1 dimensions"),
        ((np.ones(2), np.ones(1)), r"the seed for the result\[1\] is not a number"),
        ((np.ones(2) * 1j, 1.0), "is not of dtype float64"),
        ((["a", "b"], 1.0), "is not of dtype float64"),
        ((np.ones(3), 1.0), r"the result\[0\] has another shape"),
    ],
)
def test_unfit_seed(seed, message):
    dx = np.zeros(2)
    with refused(message):
        autodiff(Reverse, pair, Duplicated(np.ones(2), dx), seed=seed)
    assert not dx.any()


@pytest.mark.parametrize("function", [pair, lambda x: x[0] * 1j, lambda x: None])
def test_gradient_of_what_is_no_real_number(function):
    with refused("a gradient needs a real float", "has_aux=True", "vjp"):
        grad(function)(np.ones(2))


def test_has_aux_without_a_pair():
    with refused(r"has_aux needs a result \(value, aux\), not float64"):
        grad(product, has_aux=True)(np.ones(2))


def test_misplaced_arguments():
    with pytest.raises(TypeError, match=r"is a mode, such as irad\.Reverse"):
        autodiff(product, Active(np.ones(2)))
    with pytest.raises(TypeError, match="expected a Python function or a Numba dispatcher, not ufunc"):
        grad(np.sin)
    with pytest.raises(TypeError, match="too many"):
        autodiff(Reverse, product, Active(np.ones(2)), 1.0)
    with pytest.raises(TypeError, match="missing"):
        irad.vjp(product)()
    with refused("cannot be Active", "make_zero"):
        autodiff(Reverse, Active(product), np.ones(2))


def test_function_in_object_mode():
    with refused("object mode", "@njit"):
        grad(numba.jit(forceobj=True)(lambda x: x * x))(2.0)


def test_a_newcomers_mistakes_say_what_to_do():
    x = np.ones(2)
    with pytest.raises(TypeError, match="function itself"):
        irad.grad(2.0)
    with pytest.raises(TypeError, match="wrap their values"):
        irad.autodiff(irad.Reverse, product, irad.Active, irad.Active(x))
    with refused("names no parameter", "Arguments go to the derivative"):
        irad.grad(product, x)
    with refused("Active", "Pass the value itself"):
        irad.grad(product)(irad.Active(x))
    with refused("Numba does not know", "to_torch"):
        irad.grad(product)(object())


TABLE = {"gain": 2.0}


def not_compiled(x):
    return x


def scaled_sum(x, k):
    return x.size * k * x[0]


def sometimes(x):
    if x[0] > 0:
        return x[0]


ONES = np.ones(2)
MISTAKES = {
    r"cannot compile <lambda>\(x: float64\).*njit on `not_compiled`": lambda: grad(lambda x: not_compiled(x))(1.0),
    "Pass `TABLE` as an argument": lambda: grad(njit(lambda x: TABLE["gain"] * x))(1.0),
    r"`x` is a list.*np.asarray\(x\)": lambda: grad(scaled_sum)([1.0, 2.0], 1.0),
    r"`x` is a tuple.*np.asarray\(x\)": lambda: irad.grad_jit(scaled_sum)((1.0, 2.0), 1.0),
    "`k` is None": lambda: grad(scaled_sum)(ONES, None),
    r"x: float64.*Check those types": lambda: grad(scaled_sum)(1.0, 1.0),
    r"np.zeros\(\(2, 3\)\)": lambda: grad(lambda x: np.zeros(2, 3)[0] + x)(1.0),
    "choose wrt among 'x'": lambda: grad(scaled_sum, "k")(ONES, 1),
    "One path through it returns None": lambda: grad(sometimes)(ONES),
    "An integer has no derivative": lambda: grad(lambda x: 1)(1.0),
    r"masked array.*filled\(\)": lambda: grad(lambda x: x[0])(np.ma.array(ONES)),
    "write wrt='k'": lambda: irad.grad_jit("k"),
    "wrt=0 in place of argnums": lambda: irad.grad_jit(argnums=0),
    "argnums.*Choose the inputs with wrt": lambda: grad(product, argnums=0),
    r"irad.jvp\(f, wrt='x'\)\(x, tangent\)": lambda: irad.jvp(product, (ONES,), (ONES,)),
    r"takes \(x, tangent\): missing": lambda: irad.hvp(product)(ONES),
    "such as wrt go to the transform": lambda: grad(product)(ONES, wrt="x"),
    r"arguments of product\(x\).*goes to the pullback": lambda: irad.vjp(product)(ONES, 1.0),
}


@pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")
@pytest.mark.parametrize("advice", MISTAKES)
def test_a_mistake_gets_its_own_advice(advice):
    with pytest.raises(Exception, match="(?s)" + advice):
        MISTAKES[advice]()


@pytest.mark.parametrize("shape", [(5,), (5, 3)])
def test_index_past_the_end(shape):
    first_rows = grad(lambda x, count: sum([np.sum(x[i] * np.ones(1)) for i in range(count)]))
    roomy = np.ones(shape)
    np.testing.assert_array_equal(first_rows(roomy[:4], 4), roomy[:4])
    with refused("indexes past the end", r"x\[i\]", "boundscheck=True"):
        first_rows(roomy[:4], 5)


def test_inner_product_with_a_short_array():
    def inner(x, y):
        total = 0.0
        for i in range(y.size):
            total += x[i] * y[i]
        return total

    with refused("indexes past the end", r"total \+= x\[i\]"):
        grad(inner)(np.ones(50)[:40], np.ones(50))
