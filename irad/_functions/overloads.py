"""Finds the compiled function that a plain call would run."""

from typing import Any

from .._compat.dispatchers import can_compile
from .._compat.interrupts import safe_interrupts
from .._compat.support import require_jit
from .._errors import definition_of, refusal
from .advice import compile_errors_explained
from .plain import Plain


def resolve_overload(dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
    """The compiled function that a plain call would run. Numba has to compile it before capture lowers it again."""
    require_jit()
    if isinstance(dispatcher, Plain):
        dispatcher = dispatcher.as_now()
    if dispatcher.targetoptions.get("forceobj"):
        problem = "this function is compiled in object mode, so it runs in Python, where irad cannot follow it"
        raise refusal(problem, "Compile it with @njit.", definition_of(dispatcher.py_func))
    if can_compile(dispatcher):
        if argument_types not in dispatcher.overloads:
            with safe_interrupts(), compile_errors_explained(dispatcher.py_func, argument_types):
                dispatcher.compile(argument_types)
        return dispatcher.overloads[argument_types]
    signatures = dispatcher.nopython_signatures
    chosen = dispatcher.typingctx.resolve_overload(dispatcher.py_func, signatures, argument_types, {})
    if chosen is None:
        raise TypeError(f"No matching definition for argument type(s) {', '.join(map(str, argument_types))}")
    return dispatcher.overloads[tuple(chosen.args)]
