"""Records a function that acts on each entry by itself."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..run import Run
from ..tape.steps import Dependence, same
from .slopes import slope_of

_SIGNS = {1: same, -1: operator.neg}


def elementwise(name: str, run: Run, result: Any, *operands: Any) -> Any:
    """`name` is an entry of `PARTIALS`."""
    places = list(map(run.memory.place, operands))
    known: tuple[float | None, ...] = (None,) * len(operands)
    if name == "pow" and places[1] is None and isinstance(operands[1], int | float | np.integer | np.floating):
        known = None, float(operands[1])
    values, dependences = (result, *operands), []
    is_complex = is_complex_value(result)
    for position, place in enumerate(places):
        if place is None or (slope := slope_of(name, position, known)) is None:
            continue
        if slope.number is not None:
            dependences.append(Dependence(place, _SIGNS[slope.number], _SIGNS[slope.number]))
            continue
        needed = [kept(run, values[n], is_complex) for n in slope.needs]
        dependences.append(Dependence(place, *with_transpose(functools.partial(slope.times, needed), is_complex)))
    return run.derive(result, dependences, "square" if known[-1] == 2 else name) if dependences else result


def with_transpose(times_slope: Callable[[Any], Any], is_complex: bool) -> Sequence[Callable[[Any], Any]]:
    """A cotangent is multiplied by the conjugate slope."""
    return times_slope, (lambda cotangent: np.conj(times_slope(np.conj(cotangent)))) if is_complex else times_slope


def kept(run: Run, value: Any, is_complex: bool) -> Any:
    """As one of NumPy's floats, whose arithmetic raises nothing."""
    if not isinstance(value, np.ndarray):
        return np.complex128(value) if is_complex else np.float64(value)
    if value.dtype.kind == ("c" if is_complex else "f"):
        return run.tape.keep(value)
    return np.asarray(value, complex if is_complex else float)


def is_complex_value(value: Any) -> bool:
    return value.dtype.kind == "c" if isinstance(value, np.ndarray) else isinstance(value, complex | np.complexfloating)
