"""The vector forms of math functions, compiled alone and compared with mpmath."""

import ctypes
import math

import mpmath
import numpy as np
import pytest
from hosting import compile_text

from irad.passes.cpu.vectors.vector_math import FORMULAS, vector_function
from irad.passes.ir.printer import print_graph
from irad.passes.ir.types import F32, F64

LANES = 4
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, -5e-324, 1e-310, 1e-40, 1e22, -1e300, 1.0, -1.0, 2.0**20]
EDGES = [709.78, 709.79, -708.4, -745.13, -745.14, 88.72, 88.73, -103.9, 19.06, 0.5**0.5, 2**0.5, 1 + 1e-15, 1 - 1e-16]


def apply(function, type, *operands, mask=()):
    scalar, vector, count = function + "f" * (type is F32), f"<{LANES} x {type}>", len(operands)
    masks = [f"<{LANES} x i1> <{', '.join(f'i1 {bit}' for bit in mask)}>"] * bool(mask)
    text = f"""
        declare {type} @{scalar}({", ".join([type.text] * count)})
        {print_graph(vector_function("form", function, scalar, type, LANES, bool(mask)))}
        define void @run(ptr %at, ptr %other) {{
          %x = load {vector}, ptr %at, align 1
          %y = load {vector}, ptr %other, align 1
          %r = call {vector} @form({", ".join([f"{vector} %x", f"{vector} %y"][:count] + masks)})
          store {vector} %r, ptr %at, align 1
          ret void
        }}"""
    run, results = compile_text(text, "run", None, ctypes.c_void_p, ctypes.c_void_p), operands[0].copy()
    for group, other in zip(results.reshape(-1, LANES), operands[-1].reshape(-1, LANES), strict=True):
        run(group.ctypes.data, other.ctypes.data)
    return results


def exponents(bases):
    """Most give a power that the vector form covers, up to the very end of its range."""
    random = np.random.default_rng(1)
    found = (
        random.choice([1.0, 10.0, 63.0], bases.size) * random.uniform(-1, 1, bases.size).round(1) / np.log(abs(bases))
    )
    found[::97] = random.choice([*SPECIAL, 2.0, -3.0, 0.5, 700.0], found[::97].size)
    return found.astype(bases.dtype)


def arguments(dtype):
    random = np.random.default_rng(0)
    spread = [random.uniform(-scale, scale, 400) for scale in (1e-8, 0.4, 3, 25, 750, 1e6)]
    near_roots = np.arange(1, 401) ** 2 * (math.pi / 2)
    ordinary = np.concatenate([*spread, near_roots, 10 ** random.uniform(-307, 308, 400), random.uniform(0.5, 2, 400)])
    beside_ordinary = [each for value in SPECIAL + EDGES for each in (value, 0.3, 1.7, 0.9)]
    with np.errstate(over="ignore"):
        return np.concatenate([ordinary, abs(ordinary), beside_ordinary]).astype(dtype)


@pytest.mark.parametrize("type, dtype", [(F64, np.float64), (F32, np.float32)])
@pytest.mark.parametrize("function", FORMULAS)
def test_within_four_ulp(function, type, dtype):
    values = arguments(dtype)
    with np.errstate(all="ignore"), mpmath.workprec(120):
        operands = [values, exponents(values)] if function == "pow" else [values]
        name = "power" if function == "pow" else function
        results, usual = apply(function, type, *operands), getattr(np, name)(*operands)
        plain = np.isfinite(operands).all(axis=0) & np.isfinite(usual) & (usual != 0)
        np.testing.assert_array_equal(results[~plain], usual[~plain])
        assert (np.signbit(results) == np.signbit(usual))[usual == 0].all()
        for *value, result in np.array([*operands, results]).T[plain]:
            exact = getattr(mpmath, name)(*map(float, value))
            assert abs(float(result) - exact) <= 4 * float(np.spacing(dtype(abs(exact)))), value


@pytest.mark.parametrize("function", FORMULAS)
def test_lanes_that_are_masked_off_change_nothing(function):
    values = np.array([0.3, math.nan, 1.7, -1e300, math.inf, 0.0, 2.5, 4.0])
    operands = [values] * (2 if function == "pow" else 1)
    with np.errstate(all="ignore"):
        usual = getattr(np, "power" if function == "pow" else function)(*operands)
    np.testing.assert_allclose(apply(function, F64, *operands, mask=(1, 0, 1, 0))[::2], usual[::2], rtol=1e-15)
