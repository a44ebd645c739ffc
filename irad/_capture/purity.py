"""Whether a function with a rule may run twice, judged by all that its compiled code calls."""

import re
from typing import Any

from .._compat.libraries import linking_module
from ..passes.analysis.cfg import reverse_postorder
from ..passes.calculus.partials import function_of
from ..passes.interface import ReplayPolicy
from ..passes.ir.values import unquote

_NAME = r'("[^"]*"|[\w.$-]+)'
_REFERENCE, _INDIRECT_CALL = re.compile(f"@{_NAME}"), re.compile(rf"\bcall\b[^@\n]*%{_NAME}\(")
_HARMLESS = re.compile(
    r"llvm\.|NRT_|numba_|mem(cmp|cpy|move|set)$|bcmp$|sincos|ldexp|Py_FatalError$"
    r"|[gs]et_(num_threads|thread_id|parallel_chunksize|sched_size)|do_scheduling_|(de)?allocate_sched"
)
_DRAWS = re.compile(r"numba_get_\w+_random_state")


def again_of(compiled: Any) -> ReplayPolicy:
    """Printing and `objmode` show as calls of Python's C functions, ctypes and cffi as calls through pointers."""
    functions = {function.name: function for function in linking_module(compiled.library).functions}
    texts: dict[str, str] = {}

    def named_by(name: str) -> list[str]:
        texts[name] = str(functions[name])
        names = map(unquote, _REFERENCE.findall(texts[name]))
        return [each for each in names if each in functions and not each.startswith("__excinfo_unwrap")]

    reached = reverse_postorder([compiled.fndesc.llvm_func_name], named_by)
    foreign = [name for name in reached if functions[name].is_declaration]
    if any(map(_INDIRECT_CALL.search, texts.values())) or not all(
        _HARMLESS.match(n) or function_of(n) for n in foreign
    ):
        return ReplayPolicy.NEVER
    if not any(map(_DRAWS.match, foreign)):
        return ReplayPolicy.RUNS
    return (
        ReplayPolicy.NEVER if "numba_parallel_for" in foreign else ReplayPolicy.DRAWS_UNSEEN
    )  # each thread has its own generator
