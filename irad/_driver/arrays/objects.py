"""Arrays of objects. Their entries are Python's own numbers, so NumPy's loops over them are repeated in Python."""

import functools
import gc
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..calls import follow
from ..code.rewrite import rewritten
from ..registry import handler_of, handler_of_method
from ..run import Run, is_float
from ..tape.places import Array
from .equivalents import evaluate, relabelled
from .moves import converted
from .screening import OBJECT_HANDLERS, is_object_array
from .ufuncs import BINARY_OPERATORS, OTHER_OPERATORS

_OPERATORS = {
    ufunc: getattr(operator, f"__{name}__")
    for name, ufunc in {**BINARY_OPERATORS, **OTHER_OPERATORS}.items()
    if ufunc not in (np.matmul, np.divmod)
}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def _call(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    if _is_conversion(function):
        return _converted(run, function, *args, **keywords)
    if function is np.ndarray.__setitem__ and not is_object_array(args[0]):
        array, index, objects = args
        return follow(function)(array, index, follow(np.array)(objects, array.dtype))
    is_reduction = getattr(function, "__name__", "") == "reduce"
    operation = _on_entries(function.__self__ if is_reduction else function)
    if operation is None or any(type(arg) is not np.ndarray for arg in args if isinstance(arg, np.ndarray)):
        return NotImplemented
    if is_reduction:
        return _reduced(run, operation, *args, **keywords)
    keeps_arrays = keywords.get("out") is ...
    if len(keywords) > int(keeps_arrays) or len(args) != getattr(function, "nin", len(args)):
        return NotImplemented
    outputs = _mapped(run, operation, args, getattr(function, "nout", 1))
    results = tuple(output if output.ndim or keeps_arrays else output[()] for output in outputs)
    return results if len(results) > 1 else results[0]


OBJECT_HANDLERS.append(_call)


def _is_conversion(function: Any) -> bool:
    owner = getattr(function, "__objclass__", None)
    handler = handler_of_method(owner, function.__name__) if owner else handler_of(function)
    return converted in getattr(handler, "args", ())


def _converted(run: Run, function: Any, objects: Array, *options: Any, **keywords: Any) -> Any:
    result = function(objects, *options, **keywords)
    if not is_float(result):
        return result if np.asarray(result).dtype.kind in "Obiu" else NotImplemented
    return relabelled(run, function, result, evaluate(_numbers, objects, np.asarray(result).dtype))


def _numbers(objects: Array, dtype: Any) -> Any:
    return np.array(list(objects.flat), dtype)


def _on_entries(function: Any) -> Callable[..., Any] | None:
    if not isinstance(function, np.ufunc):
        return function if function in _OPERATORS.values() else None
    if function.ntypes == 1:  # from `np.frompyfunc`, which shows its function to the garbage collector alone
        return next(filter(callable, gc.get_referents(function)), None)
    return _OPERATORS.get(function)


def _mapped(run: Run, operation: Callable[..., Any], operands: Sequence[Any], count: int) -> list[Array]:
    arrays = np.broadcast_arrays(*(follow(np.asarray)(operand, object) for operand in operands))
    outputs = [np.empty(arrays[0].shape, bool if operation in _COMPARISONS else object) for _ in range(count)]
    for index in np.ndindex(arrays[0].shape):
        result = run.watching(rewritten(_applied), operation, [array[index] for array in arrays])
        for output, part in zip(outputs, result if count > 1 else [result], strict=True):
            output[index] = part
    return outputs


def _applied(operation: Callable[..., Any], entries: list[Any]) -> Any:
    return operation(*entries)


def _reduced(
    run: Run,
    operation: Callable[..., Any],
    objects: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = np._NoValue,
    where: Any = True,
) -> Any:
    is_default = dtype is None and out is None and not keepdims and initial is np._NoValue and where is True
    if not is_default or isinstance(axis, tuple) or not np.size(objects):
        return NotImplemented
    rows = np.ravel(objects) if axis is None else np.moveaxis(objects, axis, 0)
    if rows.ndim == 1:
        return functools.reduce(lambda *pair: run.watching(rewritten(_applied), operation, pair), rows)
    return functools.reduce(lambda *pair: _mapped(run, operation, pair, 1)[0], rows)
