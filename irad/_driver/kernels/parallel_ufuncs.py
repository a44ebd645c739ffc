"""`@vectorize` and `@guvectorize` with `target="parallel"`, which leave a bare ufunc that has lost its function.

That is looked for by its name, and compiled again for the default target. This twin gives the derivative, provided that
it gives the same values, both at the arguments and beside them. The second finds a namesake or a changed global that
happens to agree at one point.
"""

import gc
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from ..._capture.references import is_library
from ..._functions.rule import codes_in
from ..arrays.equivalents import agrees, evaluate, relabelled
from ..arrays.ufuncs import UFUNC_FINDERS
from ..frames import GIVE_A_RULE, name_of, refused
from ..opaque import call_unfollowed
from ..registry import Handler
from ..run import Run, is_float

_NUDGE = 1e-2
_twins: dict[np.ufunc, Any] = {}


def _find_handler(ufunc: np.ufunc) -> Handler | None:
    is_numbas = any(type(each).__module__ == "numba" for each in gc.get_referents(ufunc))
    return _call if is_numbas else None


UFUNC_FINDERS.append(_find_handler)


def _call(run: Run, ufunc: np.ufunc, /, *operands: Any, out: Any = None, **keywords: Any) -> Any:
    given = out if isinstance(out, tuple) else ()
    copies = evaluate(_copied, [*operands, *given])
    problem = f'Numba keeps no source of {name_of(ufunc)}, which has target="parallel", and irad has not found it'
    error = refused(problem, f"Use the default target. {GIVE_A_RULE}")
    result = call_unfollowed(run, ufunc, [*operands, *given], keywords, error)
    if (twin := _twin_of(ufunc, copies, keywords)) is None:
        return result
    return relabelled(run, ufunc, result, evaluate(_applied, twin, copies, keywords))


def _copied(values: Sequence[Any]) -> list[Any]:
    return [np.array(value) if np.ndim(value) else value for value in values]


def _applied(twin: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return twin(*arguments, **keywords)


def _twin_of(ufunc: np.ufunc, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if ufunc not in _twins:
        found = {(each.__code__.co_filename, each.__code__.co_firstlineno): each for each in _namesakes(ufunc)}
        twin = _compiled(ufunc, *found.values()) if len(found) == 1 else None
        _twins[ufunc] = twin if twin and _agree_nearby(ufunc, twin, arguments, keywords) else None
    return _twins[ufunc]


def _namesakes(ufunc: np.ufunc) -> Iterator[FunctionType]:
    """Those that are made again from code, and then those that are still alive."""
    alive = [each for each in gc.get_objects() if type(each) is FunctionType and not is_library(each.__globals__)]
    homes = [each for each in list(sys.modules.values()) if _holds(each, ufunc)]
    enclosing = [(each.__code__, each.__globals__) for each in alive]
    enclosing += [(code, vars(module)) for module in homes if (code := _code_of(module))]
    for outer, namespace in enclosing:
        for code in codes_in(outer):
            if code is not outer and _fits(code, ufunc) and not code.co_freevars:
                yield FunctionType(code, namespace)
    yield from (each for each in alive if each.__name__ == ufunc.__name__ and _fits(each.__code__, ufunc))


def _holds(module: Any, ufunc: np.ufunc) -> bool:
    return type(module) is ModuleType and vars(module).get(ufunc.__name__) is ufunc


def _code_of(module: ModuleType) -> CodeType | None:
    try:
        return module.__loader__.get_code(module.__name__)  # type: ignore[union-attr, no-any-return]
    except (AttributeError, ImportError, OSError, SyntaxError):
        return None


def _fits(code: CodeType, ufunc: np.ufunc) -> bool:
    return code.co_name == ufunc.__name__ and code.co_argcount == (ufunc.nargs if ufunc.signature else ufunc.nin)


def _compiled(ufunc: np.ufunc, function: FunctionType) -> Any:
    """A core without dimensions may be a number or an array. As an input it is taken for a number."""
    loops = [[numba.from_dtype(np.dtype(letter)) for letter in loop.replace("->", "")] for loop in ufunc.types]
    try:
        if not ufunc.signature:
            return numba.vectorize([result(*operands) for *operands, result in loops])(function)
        ranks = [len(re.findall(r"\w+", core)) for core in re.findall(r"\((.*?)\)", ufunc.signature)]
        ranks[ufunc.nin :] = [max(rank, 1) for rank in ranks[ufunc.nin :]]
        signatures = [
            tuple(numba.types.Array(kind, rank, "A") if rank else kind for kind, rank in zip(loop, ranks, strict=True))
            for loop in loops
        ]
        return numba.guvectorize(signatures, ufunc.signature)(function)
    except NumbaError:
        return None


def _agree_nearby(ufunc: np.ufunc, twin: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    def results(function: Any) -> tuple[Any, ...]:
        found = function(
            *(np.add(each, _NUDGE) if is_float(each) else np.array(each) for each in arguments), **keywords
        )
        return found if isinstance(found, tuple) else (found,)

    with np.errstate(all="ignore"):
        pairs = zip(results(ufunc), results(twin), strict=True)
        return all(agrees(own, other) for own, other in pairs if is_float(own))
