"""Sums of products: `@`, `dot`, `einsum` and `convolve`."""

import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..calls import follow
from ..run import Run, is_float
from ..tape.places import Array
from .equivalents import evaluate, relabelled
from .indexing import as_operand, deliver
from .screening import numeric, numeric_methods
from .slopes import bilinear
from .ufuncs import RULES


def adjoint(matrix: Array) -> Array:
    return matrix.conj().swapaxes(-1, -2)


def _matmul(run: Run, result: Any, left: Array, right: Array) -> Any:
    """Vectors count as a row and a column."""
    left_shape = (1, *left.shape) if left.ndim == 1 else left.shape
    right_shape = (*right.shape, 1) if right.ndim == 1 else right.shape
    shape = (*np.broadcast_shapes(left_shape[:-2], right_shape[:-2]), left_shape[-2], right_shape[-1])
    is_column = right.ndim == 1
    a = run.tape.keep(left) if run.memory.place(right) else None
    b = run.tape.keep(right) if run.memory.place(left) else None

    def pull_left(cotangent: Any) -> Any:
        return bilinear(lambda c, b: np.reshape(c, shape) @ adjoint(b.reshape(right_shape)), cotangent, b)

    def pull_right(cotangent: Any) -> Any:
        product = bilinear(lambda c, a: adjoint(a.reshape(left_shape)) @ np.reshape(c, shape), cotangent, a)
        return product[..., 0] if is_column else product

    along_left = left, lambda tangent: bilinear(np.matmul, tangent, b), pull_left
    along_right = right, lambda tangent: bilinear(lambda t, a: a @ t, tangent, a), pull_right
    return run.link(result, [along_left, along_right], "dot")


RULES[np.matmul] = _matmul


@numeric(np.dot)
@numeric_methods("dot")
def _dot(run: Run, function: Any, a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_operand(run, a), as_operand(run, b)
    result = function(a, b)
    if not (np.ndim(a) and np.ndim(b)):
        result = RULES[np.multiply](run, result, a, b)
    elif b.ndim <= 2:
        result = _matmul(run, result, a, b)
    else:
        result = relabelled(run, function, result, follow(np.tensordot)(a, b, (-1, -2)))
    return deliver(run, result, out)


@numeric(np.einsum)
def _einsum(run: Run, function: Any, subscripts: Any, *operands: Any, out: Any = None, **options: Any) -> Any:
    if not isinstance(subscripts, str):
        subscripts, operands = _spelt_out(subscripts, *operands)
    operands = tuple(as_operand(run, operand) for operand in operands)
    result = function(subscripts, *operands, **options)
    if is_float(result) and run.memory.place(result) is None:
        *inputs, output = _labels(subscripts, [np.ndim(operand) for operand in operands])
        contraction = _Contraction(run, operands, inputs, output)
        result = run.link(result, [(operand, *contraction.along(n)) for n, operand in enumerate(operands)], "dot")
    return deliver(run, result, out)


def _spelt_out(*args: Any) -> tuple[str, tuple[Any, ...]]:
    """From operands that alternate with lists of numbers."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def term(numbers: Any) -> str:
        return "".join("..." if number is ... else letters[number] for number in numbers)

    output = "->" + term(args[-1]) if len(args) % 2 else ""
    return ",".join(map(term, args[1::2])) + output, args[:-1:2]


def _labels(subscripts: str, ranks: Sequence[int]) -> list[str]:
    """Those of each operand and then of the result, with every ellipsis written out."""
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(widths)]
    if not arrow:
        output = "..." + "".join(
            sorted(each for each, count in Counter(given).items() if count == 1 and each.isalpha())
        )
    inputs = [term.replace("...", spare[len(spare) - width :]) for term, width in zip(terms, widths, strict=True)]
    return [*inputs, output.replace("...", spare)]


class _Contraction:
    def __init__(self, run: Run, operands: Sequence[Any], inputs: Sequence[str], output: str) -> None:
        tracked = [n for n, operand in enumerate(operands) if run.memory.place(operand)]
        self._values = [None if tracked in ([n], []) else run.tape.keep(each) for n, each in enumerate(operands)]
        self._shapes = list(map(np.shape, operands))
        self._inputs, self._output = inputs, output

    def along(self, position: int) -> tuple[Any, Any]:
        own, shape = self._inputs[position], self._shapes[position]
        others = [n for n in range(len(self._inputs)) if n != position]

        def contract(derivative: Any, labels: str, wanted: str, adjust: Any) -> Any:
            formula = ",".join([labels, *(self._inputs[n] for n in others)]) + "->" + wanted
            values = [adjust(self._values[n]) for n in others]
            if len(values) == 1:
                return bilinear(lambda d, other: np.einsum(formula, d, other, optimize=True), derivative, *values)
            return np.einsum(formula, derivative, *values, optimize=True)

        def pull(cotangent: Any) -> Any:
            distinct = "".join(dict.fromkeys(own))
            elsewhere = self._output + "".join(self._inputs[n] for n in others)
            wanted = "".join(label for label in distinct if label in elsewhere and shape[own.index(label)] != 1)
            part = contract(cotangent, self._output, wanted, np.conj)
            derivative = np.zeros(shape, np.result_type(part, float))
            diagonal = np.einsum(f"{own}->{distinct}", derivative) if len(distinct) < len(own) else derivative
            diagonal[...] = np.expand_dims(part, tuple(n for n, label in enumerate(distinct) if label not in wanted))
            return derivative

        return lambda tangent: contract(tangent, own, self._output, np.asarray), pull


@numeric(np.convolve)
def _convolve(run: Run, function: Any, a: Any, v: Any, mode: str = "full") -> Any:
    a, v = (follow(np.atleast_1d)(each) for each in (a, v))
    result = function(a, v, mode)
    cut = a.size + v.size - 1 - result.size

    def along(operand: Any, other: Any) -> tuple[Any, Any, Any]:
        def pull(cotangent: Any) -> Any:
            return bilinear(np.correlate, np.pad(cotangent, (cut // 2, cut - cut // 2)), other)

        other = run.tape.keep(other)
        return operand, lambda tangent: bilinear(lambda t, w: function(t, w, mode), tangent, other), pull

    return run.link(result, [along(*pair) for pair in ((a, v), (v, a)) if run.memory.place(pair[0])])


@numeric(np.correlate)
def _correlate(run: Run, function: Any, a: Any, v: Any, mode: str = "valid") -> Any:
    return relabelled(run, function, function(a, v, mode), evaluate(_as_convolution, a, v, mode))


def _as_convolution(a: Any, v: Any, mode: Any) -> Any:
    if len(a) < len(v):
        return np.conj(np.convolve(v, np.conj(np.flip(a)), mode))[::-1]
    return np.convolve(a, np.conj(np.flip(v)), mode)
