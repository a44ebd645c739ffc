"""`grad_jit`, `grad` and `value_and_grad`: parameters, layouts, precisions, and use from compiled code."""

import math

import numpy as np
import pytest
from numba import njit, prange
from support import close, product, refused

import irad
from irad import grad, grad_jit, value_and_grad

long = pytest.mark.long


def test_grad_jit_is_njit_with_derivatives():
    @grad_jit(fastmath=True, wrt=("x", "k"))
    def spring(x, k, rest=1.0):
        """Potential energy."""
        return 0.5 * k * (x - rest) ** 2

    assert spring(4.0, 3.0) == njit(lambda x: spring(x, 3.0))(4.0) == 13.5
    assert spring.value_and_grad(4.0, k=3.0) == (13.5, (9.0, 4.5))
    assert spring.grad(rest=0.0, k=3.0, x=4.0) == (12.0, 8.0)
    assert spring.vjp(4.0, k=3.0)[1](2.0) == (18.0, 9.0)
    assert grad(spring)(4.0, 3.0) == 9.0
    assert (spring.grad.__name__, spring.grad.__doc__) == ("spring", "Potential energy.")
    assert repr(spring.grad) == "irad.grad(spring, wrt=('x', 'k'))"


def test_grad_jit_bare_and_with_a_signature():
    def cube(x):
        return x**3

    assert grad_jit(cube).grad(2.0) == 12.0
    typed = grad_jit("float64(float64)")(cube)
    assert typed.grad(2) == 12.0
    with pytest.raises(TypeError, match="No matching definition"):
        typed.grad(np.ones(2))


def test_grad_jit_over_njit_takes_no_options():
    assert grad_jit(njit(lambda x: x * x)).grad(3.0) == 6.0
    with pytest.raises(TypeError, match="already jitted"):
        grad_jit(fastmath=True)(product)


def test_default_value_as_input():
    assert grad(lambda x, k=3.0: x * k * k, "k")(2.0) == 12.0


@long
def test_wrt_may_be_negative_repeated_or_a_tuple_of_one():
    f = njit(lambda x, y: x * y * y)
    assert grad(f, (-1, "x", 1))(2.0, 3.0) == (12.0, 9.0, 12.0)
    assert grad(f, ("x",))(2.0, 3.0) == (9.0,)


@njit
def weighted(x, *weights):
    return x * weights[0] * weights[-1] ** 2


def test_star_arguments():
    assert grad(weighted, (0, 1))(2.0, 3.0, 5.0) == (75.0, (50.0, 60.0))


@long
def test_star_arguments_of_mixed_types_and_none():
    assert grad(weighted, "weights")(2.0, 3, 5.0) == (None, 60.0)
    assert grad(lambda x, *rest: x * x + len(rest))(3.0) == 6.0
    assert irad.vjp(weighted, (0, 1))(2.0, 3.0, 5.0)[1](2.0) == (150.0, (100.0, 120.0))
    assert njit(lambda x: grad_of_weighted(x, 3.0, 5.0))(2.0) == 75.0


grad_of_weighted = grad(weighted)


@long
def test_keyword_only_parameters():
    def f(x, *, k):
        return k * x * x

    assert grad(f, ("x", "k"))(3.0, k=2.0) == (12.0, 9.0)
    assert irad.vjp(f)(3.0, k=2.0)[1](1.0) == 12.0
    assert irad.autodiff(irad.Reverse, f, irad.Active(3.0), 2.0) == (12.0, None)


def test_function_as_an_argument():
    assert grad(lambda x, f: f(x) * x)(2.0, njit(lambda x: x * x)) == 12.0


def test_auxiliary_results():
    f = njit(lambda x: (x * x, (3 * x, "label")))
    assert value_and_grad(f, has_aux=True)(2.0) == ((4.0, (6.0, "label")), 4.0)
    assert grad(f, has_aux=True)(2.0) == (4.0, (6.0, "label"))


@njit
def weighted_squares(m):
    s = m.dtype.type(0)
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            s += m[i, j] ** 2 * (i + 1)
    return s


BASE = np.arange(24.0).reshape(4, 6)
LAYOUTS = {
    "C": BASE,
    "Fortran": BASE.T,
    "strided": BASE[1:, ::2],
    "reversed": BASE[::-1, ::-2].T,
    "broadcast": np.broadcast_to(BASE[1], (3, 6)),
    "single precision": BASE.astype(np.float32),
    "empty": np.empty((0, 3)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradient_has_the_shape_and_dtype_of_its_input(layout):
    m = LAYOUTS[layout]
    gradient = grad(weighted_squares)(m)
    assert gradient.dtype == m.dtype and gradient.flags.writeable
    close(gradient, 2 * m * np.arange(1, len(m) + 1)[:, None])


@long
def test_array_of_no_dimensions():
    close(grad(lambda x: x[()] ** 2)(np.array(3.0)), np.array(6.0))
    close(grad(lambda x: np.asarray(x * x))(3.0), 6.0)


def test_product_with_a_zero():
    close(grad(product)(np.array([2.0, 0.0, 5.0])), [0, 10, 0])


def test_a_million_iterations():
    assert (grad(product)(np.ones(10**6)) == 1).all()


def test_derivative_in_a_parallel_loop():
    gradient = grad(product)

    @njit(parallel=True)
    def per_column(batch, out):
        for k in prange(batch.shape[1]):
            out[0, k] = gradient(batch[:, k])[0]

    batch, out = np.random.default_rng(0).uniform(1, 2, (3, 500)), np.empty((1, 500))
    per_column(batch, out)
    close(out[0], batch[1] * batch[2])


def test_inspection():
    derivative = grad(lambda x: math.sin(x))
    derivative(1.0)
    (signature,) = derivative.signatures
    assert "cos" in derivative.inspect_llvm(signature) and "cos" in derivative.inspect_asm()[signature]


def test_names_and_text_are_never_run():
    def f(irad_target, forward, p1="'); raise SystemExit('", größe=2.0):
        return irad_target * forward * größe * len(p1)

    f.__name__ = f.__qualname__ = 'odd "name"); {0} %s'
    f.__doc__ = '"""; raise SystemExit'
    assert grad(f, (0, "größe"))(1.0, 3.0, p1="ab") == (12.0, 6.0)
    assert grad(f)(1.0, 1.0) == 2.0 * len(f.__defaults__[0])
    with refused("wrt=", "raise SystemExit"):
        grad(f, "x); raise SystemExit")


@long
def test_odd_file_name(tmp_path):
    path = tmp_path / 'a "quoted" \\ näme, line: 3).py'
    path.write_text(source := "def f(x):\n    return x * x\n")
    exec(compile(source, str(path), "exec"), namespace := {})
    assert "* " + "    return x * x" in str(irad.explain(namespace["f"], 3.0))
