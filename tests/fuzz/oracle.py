"""The expected outcome of a program: its plain Python source, run on object arrays of dual numbers."""

import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np

from . import dual
from .dual import Dual, lift
from .program import FLOAT_ARRAYS, FLOAT_PARAMETERS, Unsuitable

MAX_STEPS = 3000
FILENAME = "<generated>"
SMOOTH = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "gamma", "lgamma"),
)
MATH = SimpleNamespace(
    **{name: dual.smooth(name) for name in SMOOTH},
    sqrt=dual.sqrt,
    hypot=dual.hypot,
    floor=dual.floor,
    copysign=dual.copysign,
    fabs=abs,
    pow=pow,
)
MAX, MIN = partial(dual.extremum, max), partial(dual.extremum, min)
NUMPY = SimpleNamespace(
    zeros=lambda shape: np.full(shape, 0.0, dtype=object),
    full=partial(np.full, dtype=object),
    sum=sum,
    abs=abs,
    max=partial(dual.array_extremum, max),
    min=partial(dual.array_extremum, min),
    sin=np.frompyfunc(MATH.sin, 1, 1),
    tanh=np.frompyfunc(MATH.tanh, 1, 1),
    maximum=np.frompyfunc(MAX, 2, 1),
    minimum=np.frompyfunc(MIN, 2, 1),
)


@dataclass(frozen=True)
class Expected:
    result: float
    final: dict[str, np.ndarray]  # the contents of the array arguments after the call
    result_gradient: dict[str, np.ndarray]  # by active parameter
    gradient: dict[str, np.ndarray]  # the same for seed * result + sum(shadow * final contents)
    jacobian: np.ndarray  # of the result and then the float arrays' final contents, by all float parameters
    hessian: np.ndarray  # of the result
    coverage: float  # the share of lines that ran


def evaluate(program):
    arguments = program.arguments()
    sizes = [np.size(arguments[name]) for name in FLOAT_PARAMETERS]
    directions = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    basis = dict(zip(FLOAT_PARAMETERS, directions, strict=True))
    duals = arguments | {name: _seeded(arguments[name], basis[name]) for name in basis}
    returned, coverage = _run(program.source, duals.values())

    result = lift(returned)
    of_result = result.tangent + np.zeros(sum(sizes))
    total = of_result * (1.0 if program.seed is None else program.seed)
    for name, shadow in program.shadows().items():
        total += sum(weight * lift(item).tangent for weight, item in zip(shadow.flat, duals[name].flat, strict=True))

    def by_parameter(tangent):
        return {name: (basis[name] @ tangent).reshape(np.shape(arguments[name])) for name in program.activity}

    values = np.vectorize(lambda item: lift(item).value)
    final = {name: values(array) for name, array in duals.items() if isinstance(array, np.ndarray)}
    outputs = [result, *(lift(item) for name in FLOAT_ARRAYS for item in duals[name].flat)]
    jacobian = np.array([output.tangent + np.zeros(sum(sizes)) for output in outputs])
    hessian = result.bend + np.zeros((sum(sizes), sum(sizes)))
    return Expected(result.value, final, by_parameter(of_result), by_parameter(total), jacobian, hessian, coverage)


def _seeded(value, directions):
    items = [Dual(*pair) for pair in zip(np.ravel(value), directions, strict=True)]
    return np.array(items, dtype=object).reshape(value.shape) if isinstance(value, np.ndarray) else items[0]


def _run(source, arguments):
    """Call `f`, counting lines: a shrunk program may have lost the statement that ends a loop."""
    namespace = {"math": MATH, "np": NUMPY, "max": MAX, "min": MIN, "njit": lambda function: function}
    exec(compile(source, FILENAME, "exec"), namespace)
    steps = []

    def trace(frame, event, _):
        if frame.f_code.co_filename != FILENAME:
            return None
        if event == "line":
            steps.append(frame.f_lineno)
        if len(steps) > MAX_STEPS:
            raise Unsuitable("it runs too long")
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with np.errstate(all="ignore"):  # Dual refuses whatever is not finite
            returned = namespace["f"](*arguments)
    finally:
        sys.settrace(previous)
    lines = [line for line in source.splitlines() if line.startswith(" ") and line.strip() != "else:"]
    return returned, len(set(steps)) / len(lines)
