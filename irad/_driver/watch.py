"""The net under the hooks: notices Python code that starts without having been rewritten.

The interpreter and C code call Python functions in more ways than the hooks emulate: special methods, finalisers,
callbacks. A tracer, which belongs to one thread, hears of each such frame, and treats it as an opaque call.
"""

import dis
import re
from types import CodeType, FrameType
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from .._capture.references import named_globals, package_of
from .._errors import IradError, refusal
from ..passes.ir.ops import Location
from .code.sites import sites_of
from .frames import GIVE_A_RULE, here
from .neighbours import neighbours_of
from .opaque import Exposure
from .run import Run, Tracer

# What these compute goes back to C code, which is itself either known or opaque.
_IGNORED = {"irad", "numba", "llvmlite", "numpy", "abc", "codecs", "encodings", "enum", "inspect", "linecache"}
_IGNORED |= {"logging", "typing", "warnings", "_py_warnings", "weakref", "_weakrefset"}
_IMPORTERS = ("importlib", "_frozen_importlib", "_frozen_importlib_external")
_COMPUTES = re.compile(r"(BINARY|CALL|UNPACK|FORMAT)_?\w*|UNARY_(NEGATIVE|POSITIVE)|\w*_ITER|STORE_S\w+|LIST_EXTEND")
_LOOKS_INSIDE = frozenset({"real", "imag", "T", "data"})


def tracer_for(run: Run) -> Tracer:
    cleared: dict[int, CodeType] = {}
    began_in_compiler = global_compiler_lock.is_locked()
    neighbours_of(run).look_around()

    def on_call(frame: FrameType, event: str, argument: Any) -> Tracer | None:
        if run.pauses or id(frame.f_code) in cleared:
            return None
        if package_of(frame.f_globals) in _IMPORTERS:
            return _paused_until_return(run, frame)
        if sites_of(frame.f_code) or _is_ignored(package_of(frame.f_globals)) or _only_moves(frame.f_code):
            cleared[id(frame.f_code)] = frame.f_code
            return None
        if global_compiler_lock.is_locked() and not began_in_compiler:
            return None  # from Numba's own objects, each search would reach all that it has ever compiled
        return _exposed_until_return(run, frame)

    return on_call


def _is_ignored(package: str) -> bool:
    return package in _IGNORED or package.startswith("namedtuple_")


def _only_moves(code: CodeType) -> bool:
    computes = any(_COMPUTES.fullmatch(each.opname) for each in dis.get_instructions(code))
    return not computes and _LOOKS_INSIDE.isdisjoint(code.co_names)


def _paused_until_return(run: Run, frame: FrameType) -> Tracer:
    def on_event(frame: FrameType, event: str, argument: Any) -> Tracer:
        if event == "return":
            run.pauses -= 1
        return on_event

    run.pauses += 1  # without switching the tracer off, which has to hear of the return
    frame.f_trace_lines = False
    return on_event


def _exposed_until_return(run: Run, frame: FrameType) -> Tracer:
    code = frame.f_code
    variables = [] if frame.f_locals is frame.f_globals else list(frame.f_locals.values())
    exposure = Exposure(run, [*variables, *named_globals(code, frame.f_globals)])

    def explain() -> IradError:
        problem = f"{code.co_qualname} has differentiated data, and is called by code that irad cannot follow"
        return refusal(problem, GIVE_A_RULE, Location(code.co_filename, code.co_firstlineno, code.co_name, here()))

    def on_event(frame: FrameType, event: str, result: Any) -> Tracer | None:
        if event != "return":
            return on_event
        frame.f_trace = None
        assigned = [*(frame.f_locals.get(name) for name in code.co_freevars), *named_globals(code, frame.f_globals)]
        exposure.finish({"result": result, "assigned": assigned}, explain, code.co_consts)
        return None

    frame.f_trace_lines = False
    return on_event
