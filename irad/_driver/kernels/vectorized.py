"""`@vectorize` and `@guvectorize` functions. NumPy computes the value, and a compiled call the derivative."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from ..._core.dispatch import as_dispatcher
from ..arrays.equivalents import evaluate, relabelled
from ..arrays.screening import screened
from ..arrays.ufuncs import override_of
from ..calls import call_special
from ..frames import name_of, refused
from ..opaque import call_unfollowed
from ..reach import reaches_tracked
from ..registry import handles_instances
from ..run import Run
from .frozen_variables import frozen_variables


def _caller_of(ufunc: Any) -> Any:
    source = as_dispatcher(ufunc).py_func
    if "_irad_kernel" not in vars(source):
        source._irad_kernel = njit(source)
    return source._irad_kernel


@handles_instances(DUFunc, GUFunc)
def _call(run: Run, ufunc: Any, /, *args: Any, **keywords: Any) -> Any:
    if (override := override_of(args)) and ufunc.ufunc is not None:
        return call_special(override[1], override[0], ufunc, "__call__", *args, **keywords)
    variables = [value for _, value in run.quietly(lambda: frozen_variables(_caller_of(ufunc)))]
    if run.quietly(reaches_tracked, run, variables):
        problem = f"{name_of(ufunc)} reads differentiated data as a variable, which Numba freezes"
        raise run.fail(refused(problem, "Pass it as an argument."))
    return screened(_differentiated)(run, ufunc, *args, **keywords)


def _differentiated(run: Run, ufunc: Any, /, *args: Any, **keywords: Any) -> Any:
    is_general = isinstance(ufunc, GUFunc)
    layouts = [re.findall(r"\((.*?)\)", side) for side in ufunc.signature.split("->")] if is_general else []
    count = len(layouts[0]) if is_general else ufunc.nin
    out = keywords.get("out")
    given = [each for each in args[count:] or (out if isinstance(out, tuple) else [out]) if each is not None]
    inputs, initial = evaluate(_copies, args[:count], is_general), evaluate(_copies, given if is_general else [], True)
    error = refused(f"irad cannot follow {name_of(ufunc)} with these arguments")
    result = call_unfollowed(run, ufunc, args, keywords, error)
    if not keywords.keys() <= {"out", "axis", "axes"} or not reaches_tracked(run, result, given):
        return result
    outputs = tuple(given) or (result if isinstance(result, tuple) else (result,))
    if is_general:
        ranks = [[len(re.findall(r"\w+", core)) for core in side] for side in layouts]
        axes = _core_axes(keywords, [rank for side in ranks for rank in side])
        twins = evaluate(
            _general,
            _caller_of(ufunc),
            inputs,
            initial or outputs,
            bool(initial),
            axes,
            _dtypes(ufunc, inputs, outputs),
        )
    else:
        twins = (evaluate(_elementwise, _caller_of(ufunc), inputs),)
    labelled = relabelled(run, ufunc, outputs, twins)
    return result if given else labelled if isinstance(result, tuple) else labelled[0]


def _copies(values: Sequence[Any], is_needed: bool) -> list[Any]:
    return [np.array(value) if is_needed or np.ndim(value) else value for value in values]


def _elementwise(kernel: Any, inputs: Sequence[Any]) -> Any:
    return kernel(*inputs)


def _core_axes(keywords: dict[str, Any], ranks: Sequence[int]) -> list[tuple[int, ...]]:
    given = [np.atleast_1d(each).astype(int) for each in keywords.get("axes", ())]
    if "axis" in keywords:
        given = [np.array([keywords["axis"]] * rank, int) for rank in ranks]
    return [tuple(given[n].tolist()) if n < len(given) else tuple(range(-rank, 0)) for n, rank in enumerate(ranks)]


def _dtypes(ufunc: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
    """Those of the loop that NumPy has chosen."""
    return ufunc.ufunc.resolve_dtypes((*(each.dtype for each in inputs), *[None] * len(outputs)))  # type: ignore[no-any-return]


def _general(
    kernel: Any, inputs: list[Any], outputs: Any, has_initial: bool, axes: list[tuple[int, ...]], dtypes: Any
) -> tuple[Any, ...]:
    """Compiled code does not broadcast, so every operand gets the same single loop axis."""
    outputs = outputs if has_initial else [np.zeros_like(each) for each in outputs]
    lasts = [tuple(range(-len(core), 0)) for core in axes]
    moved = [np.moveaxis(each, core, last) for each, core, last in zip([*inputs, *outputs], axes, lasts, strict=True)]
    cores = [each.shape[each.ndim - len(core) :] for each, core in zip(moved, axes, strict=True)]
    loop = moved[-1].shape[: moved[-1].ndim - len(cores[-1])]
    rows = [
        np.array(np.broadcast_to(each, loop + core), dtype, order="C").reshape(math.prod(loop), *core)
        for each, core, dtype in zip(moved, cores, dtypes, strict=True)
    ]
    kernel(*rows)
    written = list(zip(rows, cores, lasts, axes, strict=True))[len(inputs) :]
    return tuple(np.moveaxis(each.reshape(loop + core), last, original) for each, core, last, original in written)
