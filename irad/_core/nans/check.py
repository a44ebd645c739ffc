"""Emits the look at a derivative, and compiles the search for a NaN's origin once one is found."""

import ctypes
import inspect
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock

from ..._capture.fallback import PROVIDER, NanSearch, bind_fallback
from ..._emit import markers
from ..._errors import definition_of
from ..._functions.captured import source_of
from ..._runtime.link import late_address
from ..._tree.emitted.walk import Walk
from ..._tree.leaves import Typed, pack
from ..calls.native import Cleanup, call_checked, call_python, refuse_if
from ..derivative import CompiledDerivative, compile_derivative
from ..dispatchers.forwarding import model_with
from ..dispatchers.generated import Generated, Specialization
from ..modes import ReplayMode
from ..problem import Probe, Problem
from ..selection import members
from ..tapes.start import Start
from .records import PROBLEM, Records, running

Sweep = Callable[..., Typed]
"""Takes a problem, its derivative, a context, a builder and operands. Returns a new reference to the derivatives."""

_searches: list["_Search"] = []  # native code holds their addresses


class NanCheck:
    """For one call. `sweep` emits the same again, with the probe for origins. Its last operand is the arguments."""

    def __init__(self, problem: Problem, derivative: CompiledDerivative, sweep: Sweep) -> None:
        self.problem, self.derivative, self.sweep = problem, derivative, sweep
        self.start = Start(problem, derivative, is_lasting=problem.is_pulled_later)
        self.obstacle = self.start.obstacle()
        if derivative.level.outer:
            self.obstacle = "it runs inside another derivative"
        elif derivative.has_foreign_effects:
            self.obstacle = "it calls foreign code that may have effects"

    @property
    def saved_type(self) -> Any:
        return types.none if self.obstacle else self.start.type

    def save(self, context: Any, builder: Any, inputs: Typed) -> Typed:
        """A new reference to what the search will need. Of a function that leaves no trace, it copies nothing."""
        return (types.none, context.get_dummy_value()) if self.obstacle else self.start.save(context, builder, inputs)

    def look(self, context: Any, builder: Any, found: Typed, operands: Sequence[Typed], on_error: Cleanup) -> None:
        """At the derivatives that were `found`. The last operand is what was saved."""
        search = NanSearch(context, builder, bool(self.derivative.program.parallel_lines) and not self.obstacle)
        search.visit(*found)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(search.found))):
            if not self.obstacle:
                self._search(context, builder, operands, on_error)
            reason = self.obstacle or "compiling that was cut short"
            advice = f"irad cannot run the function again to find where that began, as {reason}."
            refuse_if(context, builder, cgutils.true_bit, self.problem.refusal(PROBLEM, advice), on_error)

    def _search(self, context: Any, builder: Any, operands: Sequence[Typed], on_error: Cleanup) -> None:
        name, (type, value) = f"search.{uuid.uuid4().hex}", pack(context, builder, operands)
        bind_fallback(name, partial(self._compile, type))
        provide = builder.bitcast(
            late_address(builder, name + PROVIDER), ir.FunctionType(markers.POINTER, []).as_pointer()
        )
        address = builder.call(provide, [])
        with builder.if_then(cgutils.is_not_null(builder, address)):
            call_checked(context, builder, address, types.int64(type), [value], on_error)

    @global_compiler_lock
    def _compile(self, operands_type: Any) -> int:
        problem = self.problem
        options = replace(problem.options, cache=False, check_nan=False, follow_path=True)
        mode = ReplayMode() if problem.is_pulled_later else problem.mode
        _searches.append(search := _Search(self, replace(problem, mode=mode, options=options, probe=Probe.NAN_ORIGINS)))
        search.compile((operands_type,))
        result = search.overloads[(operands_type,)]
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class _Search(Generated):
    """Takes the tuple of operands, and always raises. Compiled code calls `begin` and `report`."""

    def __init__(self, check: NanCheck, problem: Problem) -> None:
        self._check, self._problem = check, problem
        self._derivative = compile_derivative(problem, has_strong_zeros=True)
        self._derivative.publish()
        self._culprits = threading.local()
        super().__init__(model_with([inspect.Parameter("operands", inspect.Parameter.POSITIONAL_OR_KEYWORD)]), False)

    def notice_rule(self, rule: object) -> None:
        """It belongs to one derivative, and goes out of use with that."""

    def begin(self) -> int:
        """The address for the first NaN."""
        running.records, self._culprits.number = Records(self._derivative.nan_sites), ctypes.c_double()
        return ctypes.addressof(self._culprits.number)

    def report(self) -> None:
        records, running.records = running.records, Records(())
        raise records.error_for(self._culprits.number.value, definition_of(source_of(self._problem.dispatcher)))

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        def emit(context: Any, builder: Any, packed: Typed) -> Any:
            *leading, saved = members(builder, members(builder, packed)[0])
            python = context.get_python_api(builder)
            gil = python.gil_ensure()  # so that a worker thread keeps its Python state, and with that the records
            release = partial(python.gil_release, gil)
            culprit = call_python(
                context, builder, markers.I64(id(self)), "begin", type(python).long_as_longlong, release
            )
            sweep = partial(self._sweep, context)
            self._check.start.run(
                context, builder, saved, types.none, [*leading, (types.int64, culprit)], sweep, release
            )
            call_python(context, builder, markers.I64(id(self)), "report", on_error=release)
            release()
            return markers.I64(0)

        return Specialization(types.int64, emit, (self._derivative,))

    def _sweep(self, context: Any, builder: Any, *operands: Typed) -> Any:
        *leading, (_, culprit), arguments = operands
        found = self._check.sweep(self._problem, self._derivative, context, builder, *leading, arguments)
        _FirstCulprit(context, builder, builder.inttoptr(culprit, ir.DoubleType().as_pointer())).visit(*found)
        context.nrt.decref(builder, *found)
        return context.get_dummy_value()


class _FirstCulprit(Walk):
    """Stores the first NaN. An infinity has no record."""

    def __init__(self, context: Any, builder: Any, address: Any) -> None:
        super().__init__(context, builder)
        self.address = address

    def scalar(self, value: Any) -> Any:
        builder, known = self.builder, self.builder.load(self.address)
        wide = markers.resize(builder, value, known.type)
        is_first = builder.and_(builder.fcmp_unordered("uno", wide, wide), builder.fcmp_ordered("ord", known, known))
        builder.store(builder.select(is_first, wide, known), self.address)
        return value
