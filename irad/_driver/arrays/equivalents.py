"""Takes a value from the real call, and its derivative from a formula that computes the same from simpler parts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..code.rewrite import rewritten
from ..frames import name_of, refused
from ..registry import Decorated, handles, harmless
from ..run import Run, is_float, this_thread
from ..tape.steps import same
from .screening import numeric, numeric_methods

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
    return relabelled(run, function, result, evaluate(formula, *given, **allowed))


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
    if not is_float(result) or twin is result:
        return result
    if twin is not None and _agrees(result, twin):
        if run.memory.place(twin) is None and (old := run.memory.place(result)) and np.ndim(result):
            run.tape.overwrite([old])
        shapes = np.shape(result), np.shape(twin)
        if shapes[0] == shapes[1]:
            return run.link(result, [(twin, same, same)], "copy")
        return run.link(result, [(twin, lambda d: np.reshape(d, shapes[0]), lambda d: np.reshape(d, shapes[1]))])
    problem = (
        f"irad cannot follow {name_of(function)} with these arguments"
        if twin is None
        else _DIFFERS.format(name_of(function))
    )
    result, place = run.new_place(result)
    run.tape.block([place], refused(problem))
    return result


def _agrees(result: Any, twin: Any) -> bool:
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


handles(constant)(harmless)
