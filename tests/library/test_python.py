"""Numba's list of supported Python features, where the tests of programs and containers leave an entry out."""

import array
import operator

import cffi
import numba
import numpy as np
import pytest
from numba import njit, typed, types
from numba.extending import models, register_model, typeof_impl

import irad

from .table import check, check_refused, each, groups

INPUTS = {"x": 0.37, "y": 1.72, "v": np.array([0.9, 0.2, 1.6])}


@numba.vectorize(identity="reorderable")
def grow(a, b):
    return a + a * b


NAMES = {"operator": operator, "numba": numba, "ffi": cffi.FFI(), "grow": grow, "INDEX": np.array([0, 2, 0])}

EXPRESSIONS = {
    "operator": [
        *each("add sub mul truediv floordiv mod pow iadd isub imul itruediv ifloordiv imod ipow", "operator.{}(y, x)"),
        *each("lt le gt ge eq ne", "x * operator.{}(x, y)"),
        *("operator.neg(x)", "operator.pos(x)", "operator.matmul(v, v)", "operator.getitem(v, slice(1, 3))"),
    ],
    "builtins": ["x * int(y) * bool(x) + (hash(x) == 0)", "getattr(x, 'real') * hasattr(y, 'imag')", "tuple((x, y))"],
    "raw memory": ["np.frombuffer(v.tobytes(), np.float64) * x", "numba.farray(ffi.from_buffer(v), 3) * x"],
    "sort keys": ["sorted(v, key=lambda e: -e)"],
}
STATEMENTS = {
    "s = {x, y}; s.update({x * y}); s.discard(y); t = s.union({y}).difference({x})": [
        "s.pop() * s.pop()",
        "sum(list(t))",
    ],
    "d = {x: y}; pairs = {(x, 1): y}": ["sum([k * e for k, e in d.items()])", "pairs.popitem()[0][0]"],
    "d = {'a': x, 'b': v}; mixed = [x, v]": ["d['a'] * d['b'] * mixed[0] * mixed[1]"],
    "grow.at(v, INDEX, x)": ["grow.reduce(v)", "grow.reduceat(v, INDEX)"],
}


@groups(EXPRESSIONS, quick=("operator",))
def test_expressions(expressions):
    check(expressions, INPUTS, namespace=NAMES)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:ufunc.*experimental")
@pytest.mark.parametrize("statements", STATEMENTS)
def test_statements(statements):
    grow(1.0, 1.0)
    check(STATEMENTS[statements], INPUTS, before=statements, namespace=NAMES)


@pytest.mark.long
@pytest.mark.parametrize("buffer", [array.array("d", [2.0, 3.0]), memoryview(np.array([2.0, 3.0]))])
def test_a_buffer_may_be_constant_only(buffer):
    function = njit(lambda x, data: x * data[1])
    assert irad.grad(function)(5.0, buffer) == 3.0
    with pytest.raises(irad.IradError, match="`data`"):
        irad.grad(function, "data")(5.0, buffer)


@pytest.mark.long
def test_a_buffer_as_scratch_space_is_refused():
    @njit
    def function(x, scratch):
        scratch[0] = x * x
        return scratch[0] * scratch[1]

    with pytest.raises(irad.IradError, match=r"(?s)scratch\[0\] = x \* x.*pass the array"):
        irad.grad(function)(5.0, array.array("d", [2.0, 3.0]))


def test_a_vectorized_function_as_it_is():
    assert irad.grad(grow, ("a", "b"))(2.0, 3.0) == (4.0, 2.0)
    with pytest.raises(TypeError, match="cannot have a rule"):
        irad.defvjp(grow)(lambda a, b, result, cotangent: (None, None))


@pytest.mark.long
def test_a_generalised_ufunc_as_it_is():
    @numba.guvectorize("(n),()->(n)")
    def running_product(row, scale, out):
        for i in range(row.size):
            out[i] = row[i] * (out[i - 1] if i else scale)

    rows = np.arange(1.0, 7.0).reshape(2, 3)
    irad.check_grad(running_product, rows, 0.5, np.zeros((2, 3)), out="out")
    irad.check_grad(grow, rows, INPUTS["v"])


def test_a_position_inside_star_arguments_is_refused():
    with pytest.raises(irad.IradError, match=r"\*rest counts as one parameter"):
        irad.grad(lambda *rest: rest[1], wrt=1)


@pytest.mark.skipif(not hasattr(typed, "Set"), reason="came with Numba 0.66")
def test_a_typed_set_is_refused():
    def function(x):
        distinct = typed.Set.empty(np.float64)
        distinct.add(x)
        return sum([entry * entry for entry in distinct])

    with pytest.raises(irad.IradError, match=r"(?s)typed\.Set\.empty.*stop_gradient"):
        irad.grad(function)(2.0)


def test_the_bits_of_a_number_are_refused():
    check_refused("np.float64(x).view(np.int64) * 1.0", "bits of a float", x=2.0)


class Reading:
    pass


class ReadingType(types.Type):
    pass


READING = ReadingType("Reading")
typeof_impl.register(Reading)(lambda value, context: READING)
register_model(ReadingType)(lambda manager, type: models.StructModel(manager, type, [("level", types.float64)]))


def test_an_extension_type_as_input_is_refused():
    with pytest.raises(irad.IradError, match=r"`reading` .*Reading"):
        irad.grad(lambda reading: 1.0)(Reading())
