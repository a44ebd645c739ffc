"""The Python functions whose code a compiled function may run."""

from typing import Any

from .._compat.compiled import everything_compiled
from .._compat.libraries import linked_libraries
from .captured import is_stable, readers, source_of


def functions_run_by(dispatcher: Any) -> list[Any]:
    """Those that it names, and those that Numba has linked to it, such as methods and arguments. Its own is first."""
    linked = dict.fromkeys(result.library for result in dispatcher.overloads.values())
    pending = list(linked)
    while pending:
        further = [each for each in dict.fromkeys(linked_libraries(pending.pop())) if each not in linked]
        linked |= dict.fromkeys(further)
        pending += further
    callees = (source_of(each.dispatcher) for each in everything_compiled() if each.result.library in linked)
    users = dict.fromkeys([source_of(dispatcher), *(each for each in callees if not is_stable(each.__module__))])
    return list(dict.fromkeys(each for function in users for each in readers(function)))
