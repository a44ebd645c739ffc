"""Ufuncs, the operators of numbers and arrays, and `math`. All three share one table."""

import cmath
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..calls import call_special, follow, written_in_python
from ..opaque import call_opaquely
from ..registry import Handler, handles_instances, handles_methods
from ..run import Run, is_float
from ..tape.steps import same
from .elementwise import elementwise, is_complex_value
from .equivalents import evaluate, relabelled
from .indexing import as_operand, deliver
from .screening import NUMERIC_TYPES, OBJECT_HANDLERS, numeric, screen, screened
from .slopes import HOLOMORPHIC

UfuncRule = Callable[..., Any]
"""Takes the run, the result and the operands, records the step, and returns the result."""

RULES: dict[Any, UfuncRule] = {}
RULE_FINDERS: list[Callable[[Run, Any, Sequence[Any]], UfuncRule | None]] = []
"""For the ufuncs of other packages. Each takes the run, the ufunc and its operands."""
UFUNC_FINDERS: list[Callable[[np.ufunc], Handler | None]] = []
"""For ufuncs that need a handler of their own."""

_SAME_NAME = "sqrt cbrt hypot exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh fabs copysign nextafter"
_PARTIALS = {
    **{getattr(np, name): name for name in _SAME_NAME.split()},
    **{getattr(np, f"arc{name}"): f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{np.add: "fadd", np.subtract: "fsub", np.multiply: "fmul", np.divide: "fdiv", np.negative: "fneg"},
    **{np.power: "pow", np.float_power: "pow", np.fmod: "frem", np.remainder: "frem", np.absolute: "fabs"},
    **{np.maximum: "maximum", np.minimum: "minimum", np.fmax: "maxnum", np.fmin: "minnum"},
}
_OF_COMPLEX: dict[str, Callable[[Any], Any]] = {
    "fabs": lambda z: np.hypot(z.real, z.imag),
    "asinh": lambda z: -1j * np.arcsin(1j * z),
    "sign": lambda z: z / abs(z),
}
_STEPWISE = (np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.spacing, np.isnan, np.isinf, np.isfinite)
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift, np.invert)

BINARY_OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "matmul": np.matmul, "divmod": np.divmod, "and": np.bitwise_and},
    **{"or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift},
}
OTHER_OPERATORS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal},
    **{"ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}


def from_table(name: str, run: Run, result: Any, *operands: Any) -> Any:
    if name in HOLOMORPHIC or not any(map(is_complex_value, operands)):
        return elementwise(name, run, result, *operands)
    formula = _OF_COMPLEX.get(name)
    return relabelled(run, name, result, formula and evaluate(formula, *operands))


def by_formula(name: str, formula: Callable[..., Any]) -> UfuncRule:
    return lambda run, result, *operands: relabelled(run, name, result, evaluate(formula, *operands))


def _constant(run: Run, result: Any, *operands: Any) -> Any:
    return result


def _ordered(run: Run, result: Any, left: Any, right: Any = 0.0) -> Any:
    run.decisions.order(left, right)
    return result


def _equated(run: Run, result: Any, left: Any, right: Any) -> Any:
    run.decisions.equality(left, right)
    return result


def _tested(run: Run, result: Any, *operands: Any) -> Any:
    for operand in operands:
        run.decisions.equality(operand, 0)
    return result


def _sign(run: Run, result: Any, x: Any) -> Any:
    if is_complex_value(x):
        return from_table("sign", run, result, x)
    run.decisions.sign(x, result)
    return result


RULES.update({ufunc: functools.partial(from_table, name) for ufunc, name in _PARTIALS.items()})
RULES.update(dict.fromkeys((*_STEPWISE, *_BITWISE), _constant))
RULES.update(dict.fromkeys(_LOGICAL, _tested))
RULES.update(dict.fromkeys((np.less, np.less_equal, np.greater, np.greater_equal, np.signbit), _ordered))
RULES.update({np.equal: _equated, np.not_equal: _equated, np.sign: _sign})
RULES[np.square] = lambda run, result, x: elementwise("pow", run, result, x, 2)
RULES[np.reciprocal] = lambda run, result, x: elementwise("fdiv", run, result, 1.0, x)
RULES[np.positive] = lambda run, result, x: run.link(result, [(x, same, same)], "copy")
RULES[np.conjugate] = lambda run, result, x: run.link(result, [(x, np.conj, np.conj)], "copy")


def apply_rule(run: Run, ufunc: Any, function: Any, operands: Sequence[Any], **keywords: Any) -> Any:
    """`function` computes the value, and `ufunc` says what it means."""
    operands = [as_operand(run, operand) for operand in operands]
    if not any(map(run.memory.place, operands)):
        return function(*operands, **keywords)
    rule = RULES.get(ufunc) or next(filter(None, (find(run, ufunc, operands) for find in RULE_FINDERS)), None)
    is_numeric = all(
        isinstance(operand, int | np.ndarray | np.number | np.bool_ | float | complex) for operand in operands
    )
    if rule is None or not is_numeric:
        return NotImplemented
    return rule(run, function(*operands, **keywords), *operands)


def override_of(operands: Sequence[Any]) -> tuple[Any, Any] | None:
    """The first operand with an `__array_ufunc__` in Python, and that method."""
    for operand in operands:
        if type(operand) not in NUMERIC_TYPES and (method := written_in_python(type(operand), "__array_ufunc__")):
            return operand, method
    return None


def call_ufunc_method(handler: Any, run: Run, ufunc: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    if name == "__call__" and len(args) > ufunc.nin:
        args, keywords = args[: ufunc.nin], {**keywords, "out": args[ufunc.nin :]}
    if ufunc.ntypes == 1 and "O" in ufunc.types[0]:  # it calls a Python function
        function = ufunc if name == "__call__" else getattr(ufunc, name)
        result = run.quietly(OBJECT_HANDLERS[0], run, function, *args, **keywords)
        return call_opaquely(run, function, *args, **keywords) if result is NotImplemented else result
    out = keywords.pop("out", None)
    outputs = tuple(each for each in (out if isinstance(out, tuple) else [out]) if each is not None)
    if outputs:
        keywords["out"] = ... if out is ... else outputs
    if override := override_of([*args, *outputs]):
        operand, method = override
        result = run.watching(call_special, method, operand, ufunc, name, *args, **keywords)
        if result is not NotImplemented:
            return result
    return screen(handler, run, ufunc if name == "__call__" else getattr(ufunc, name), *args, **keywords)


@handles_instances(np.ufunc)
def call_ufunc(run: Run, ufunc: Any, /, *args: Any, **keywords: Any) -> Any:
    return call_ufunc_method(_call, run, ufunc, "__call__", *args, **keywords)


handles_methods([np.ufunc], "__call__")(lambda run, method, /, *args, **keywords: call_ufunc(run, *args, **keywords))


def _call(run: Run, ufunc: Any, /, *operands: Any, out: Any = None, where: Any = True, **keywords: Any) -> Any:
    if (
        ufunc not in RULES
        and where is True
        and (handler := next(filter(None, (f(ufunc) for f in UFUNC_FINDERS)), None))
    ):
        return handler(run, ufunc, *operands, out=out, **keywords)
    if ufunc.signature and keywords.keys() & {"axis", "keepdims"} and out is None:
        return _along_axis(run, ufunc, *operands, **keywords)
    if not keywords.keys() <= {"dtype", "signature", "casting", "order", "subok"} or (
        isinstance(out, tuple) and ufunc.nout > 1
    ):
        return NotImplemented
    with np.errstate(**({} if where is True else {"all": "ignore"})):  # type: ignore[arg-type]
        result = apply_rule(run, ufunc, ufunc, operands, **keywords)
    if isinstance(out, tuple) and result is not NotImplemented and not _fits(result, out[0], keywords.get("casting")):
        return NotImplemented
    return result if result is NotImplemented else deliver(run, result, out, where)


def _along_axis(run: Run, ufunc: Any, *operands: Any, axis: int = -1, keepdims: bool = False, **keywords: Any) -> Any:
    """For those that make a number of vectors, such as `vecdot`."""
    result = ufunc(*operands, axis=axis, keepdims=keepdims, **keywords)
    twin = _call(run, ufunc, *(follow(np.moveaxis)(operand, axis, -1) for operand in operands), **keywords)
    return relabelled(
        run, ufunc, result, twin if twin is not NotImplemented and ufunc.signature.endswith("()") else None
    )


def _fits(result: Any, out: Any, casting: Any = None) -> bool:
    if not isinstance(out, np.ndarray) or not out.flags.writeable or np.ndim(result) > out.ndim:
        return False
    return bool(np.can_cast(np.asarray(result).dtype, out.dtype, casting or "same_kind"))


@handles_methods([np.ndarray], "__array_ufunc__")
def _default_override(run: Run, function: Any, array: Any, ufunc: Any, name: str, *args: Any, **keywords: Any) -> Any:
    if override_of([*args, *keywords.get("out", ())]):
        return NotImplemented
    return follow(ufunc if name == "__call__" else getattr(ufunc, name))(*args, **keywords)


def operate(run: Run, ufunc: Any, function: Any, *operands: Any) -> Any:
    """An operator whose method is NumPy's or that of a Python number."""
    if override_of(operands):
        return call_ufunc(run, ufunc, *operands)
    return screen(lambda run, function, *given: apply_rule(run, ufunc, function, given), run, function, *operands)


def operate_in_place(run: Run, ufunc: Any, plain: Any, in_place: Any, array: Any, other: Any) -> Any:
    def update(run: Run, function: Any, array: Any, other: Any) -> Any:
        result = apply_rule(run, ufunc, plain, [array, other])
        return deliver(run, result, array) if result is not NotImplemented and _fits(result, array) else NotImplemented

    if override_of([array, other]):
        return call_ufunc(run, ufunc, array, other, out=array)
    return screen(update, run, in_place, array, other)


def _special_method(ufunc: Any, is_reflected: bool, run: Run, method: Any, *operands: Any) -> Any:
    """As a subclass calls it."""
    if is_reflected:
        return operate(run, ufunc, lambda other, own: method(own, other), *reversed(operands))
    return operate(run, ufunc, method, *operands)


def _special_method_in_place(name: str, run: Run, method: Any, array: Any, other: Any) -> Any:
    return operate_in_place(run, BINARY_OPERATORS[name], getattr(np.ndarray, f"__{name}__"), method, array, other)


for _name, _ufunc in {**BINARY_OPERATORS, **OTHER_OPERATORS}.items():
    handles_methods(NUMERIC_TYPES, f"__{_name}__")(functools.partial(_special_method, _ufunc, False))
for _name, _ufunc in BINARY_OPERATORS.items():
    handles_methods(NUMERIC_TYPES, f"__r{_name}__")(functools.partial(_special_method, _ufunc, True))
    handles_methods([np.ndarray], f"__i{_name}__")(functools.partial(_special_method_in_place, _name))


def _like(ufunc: Any) -> Any:
    def handle(run: Run, function: Any, *operands: Any) -> Any:
        return apply_rule(run, ufunc, function, operands) if len(operands) == ufunc.nin else NotImplemented

    return handle


for _ufunc, _name in _PARTIALS.items():
    if _name not in ("log", "hypot"):  # these take more operands
        numeric(*filter(None, (getattr(module, _name, None) for module in (math, cmath))))(_like(_ufunc))
for _function, _ufunc in {math.fmod: np.fmod, math.remainder: np.fmod, math.degrees: np.rad2deg}.items():
    numeric(_function)(_like(_ufunc))
for _function, _ufunc in {
    math.radians: np.deg2rad,
    math.modf: np.modf,
    math.frexp: np.frexp,
    math.ldexp: np.ldexp,
}.items():
    numeric(_function)(_like(_ufunc))
for _function, _name in {math.erf: "erf", math.erfc: "erfc", math.gamma: "tgamma", math.lgamma: "lgamma"}.items():
    numeric(_function)(lambda run, function, x, name=_name: elementwise(name, run, function(x), x))


def _conjugated(run: Run, function: Any, value: Any) -> Any:
    result = function(value)
    return result if result is value or not is_float(result) else RULES[np.conjugate](run, result, value)


handles_methods(NUMERIC_TYPES, "conj conjugate")(screened(_conjugated))


def part_of(run: Run, number: Any, name: str, part: Any) -> Any:
    """The `real` or `imag` attribute of a number."""
    if name == "real":
        return part if part is number else run.link(part, [(number, operator.attrgetter("real"), same)], "copy")
    return (
        run.link(part, [(number, operator.attrgetter("imag"), lambda d: 1j * d)]) if is_complex_value(number) else part
    )
