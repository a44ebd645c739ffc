"""Takes a value from the real call, and its derivative from a formula that computes the same from simpler parts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..code.rewrite import rewritten
from ..frames import name_of, refused
from ..opaque import may_hide_data
from ..reach import exported_by, reaches_tracked
from ..registry import Decorated, handles, harmless
from ..run import Run, is_float, this_thread
from ..tape.steps import same
from .indexing import store
from .screening import numeric, numeric_methods

_UNKNOWN = "irad cannot follow {} with these arguments"
_DIFFERS = "irad follows {} by another formula, which gives another value here"


def formula_for(*functions: object, methods: str = "", takes_result: bool = False) -> Callable[[Decorated], Decorated]:
    """The formula has the function's parameters, after the real result if it `takes_result`. It may return None."""

    def register(formula: Decorated) -> Decorated:
        handler = functools.partial(_by_formula, formula, takes_result)
        numeric(*functions)(handler)
        if methods:
            numeric_methods(methods)(handler)
        return formula

    return register


def _by_formula(formula: Any, takes_result: bool, run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    if keywords.get("out") is not None:
        return NotImplemented
    keywords.pop("out", None)
    # SciPy's `overwrite_a` and the like only allow a write.
    allowed = {name: value for name, value in keywords.items() if not name.startswith("overwrite_")}
    result = function(*args, **allowed)
    given = (result, *args) if takes_result else args
    return _described(run, function, result, formula, given, allowed)


def formula_writing(position: int, *functions: object, takes_result: bool = False) -> Callable[[Decorated], Decorated]:
    """For routines that fill the argument at `position`. The formula lacks that parameter, and returns its contents."""

    def register(formula: Decorated) -> Decorated:
        numeric(*functions)(functools.partial(_written_by_formula, formula, position, takes_result))
        return formula

    return register


def _written_by_formula(
    formula: Any, position: int, takes_result: bool, run: Run, function: Any, /, *args: Any, **keywords: Any
) -> Any:
    if len(args) == position and "out" in keywords:
        args = (*args, keywords.pop("out"))
    if len(args) <= position:
        return NotImplemented
    before, out, after = args[:position], args[position], args[position + 1 :]
    result = np.array(out)
    returned = function(*before, result, *after, **keywords)
    given = (result, *before, *after) if takes_result else (*before, *after)
    store(run, out, ..., _described(run, function, result, formula, given, keywords))
    return returned if returned is None else out


def _described(run: Run, function: Any, result: Any, formula: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """The real call has accepted the arguments, so a formula that does not has met a case that it lacks."""
    if not reaches_tracked(run, args, keywords):
        return result
    try:
        twin = evaluate(formula, *args, **keywords)
    except (LookupError, TypeError, ValueError):
        twin = None
    return relabelled(run, function, result, twin)


def evaluate(formula: Any, /, *args: Any, **keywords: Any) -> Any:
    """Follows a function of irad's own. None if it does not take these arguments."""
    run = this_thread.run
    run.pause()
    try:
        with np.errstate(all="ignore"):
            return rewritten(formula)(*args, **keywords)
    except TypeError as error:
        assert error.__traceback__ is not None
        if error.__traceback__.tb_next is None:
            return None
        raise
    finally:
        run.resume()


def relabelled(run: Run, function: Any, result: Any, twin: Any) -> Any:
    """The result, with the derivative of its twin. Where they differ, or there is none, it is a dead end."""
    if isinstance(result, tuple):
        twins = twin if isinstance(twin, tuple) and len(twin) == len(result) else [None] * len(result)
        parts = [relabelled(run, function, *pair) for pair in zip(result, twins, strict=True)]
        return type(result)(*parts) if hasattr(result, "_fields") else tuple(parts)
    if twin is result:
        return result
    if not is_float(result):
        return _relabelled_inside(run, function, result, twin)
    if twin is not None and agrees(result, twin):
        if run.memory.place(twin) is None and (old := run.memory.place(result)) and np.ndim(result):
            run.tape.overwrite([old])
        shapes = np.shape(result), np.shape(twin)
        if shapes[0] == shapes[1]:
            return run.link(result, [(twin, same, same)], "copy")
        return run.link(result, [(twin, lambda d: np.reshape(d, shapes[0]), lambda d: np.reshape(d, shapes[1]))])
    problem = (_UNKNOWN if twin is None else _DIFFERS).format(name_of(function))
    result, place = run.new_place(result)
    run.tape.block([place], refused(problem))
    return result


def _relabelled_inside(run: Run, function: Any, result: Any, twin: Any) -> Any:
    if isinstance(result, list):
        return list(relabelled(run, function, tuple(result), tuple(twin) if isinstance(twin, list) else None))
    if may_hide_data(result):
        if (exported := exported_by(result)) is not None and is_float(exported):  # a view of Cython's
            relabelled(run, function, exported, twin)
        else:
            run.strangers[id(result)] = result, refused(_UNKNOWN.format(name_of(function)))
    return result


def agrees(result: Any, twin: Any) -> bool:
    """Loosely, since this looks for a misread option and not for rounding."""
    result, twin = np.asarray(result).ravel(), np.asarray(twin).ravel()
    if result.size != twin.size:
        return False
    tolerance = max(float(np.finfo(each.dtype).eps) for each in (result, twin) if each.dtype.kind in "fc") ** (1 / 3)
    is_finite = np.isfinite(result)
    with np.errstate(all="ignore"):
        size = np.max(np.abs(result[is_finite]), initial=0)
        return bool(np.all(np.abs(result - twin)[is_finite] <= tolerance * size + tolerance**2))


def constant(value: Any) -> Any:
    """For formulas: a copy without a derivative."""
    return np.array(value)


def varies(value: Any) -> bool:
    """For formulas that do not cover a parameter: whether it is differentiated."""
    return reaches_tracked(this_thread.run, value)


handles(constant, varies)(harmless)
