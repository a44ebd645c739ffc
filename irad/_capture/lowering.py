"""Lowers one function's typed Numba IR again, into text."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import callconv, cgutils, ir, ir_utils, targetconfig, types
from numba.core.ccallback import CFunc

from .._compat.array_expressions import entries_sent_to
from .._compat.broadcasting import stateless_broadcasting
from .._compat.compiled import Compiled
from .._compat.lowering import LinesOnly, OpenLower
from .._emit.indices import MarkedIndices
from .._emit.overrides import lower_known_foreign
from .._emit.slices import assign_to_slice, slice_for_loops
from .._functions.captured import Captured, environment_slot
from .._functions.frozen import as_compiled, without_inlining
from ..passes.interface import LOGGER
from .array_uses import ArrayUses, index_of
from .context import PRINTER, CaptureContext, TextLibrary
from .foreign import lower_foreign, note_objmode, only_logs, only_prints
from .iterations import latches_of_iterations
from .outer_products import OuterProducts
from .parallel_code import ParallelCode, find_parallel_code, keep_rolled

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_OWN_FOLDERS = [os.path.join(_PACKAGE, name) for name in ("_emit", "_runtime", "_tree", "_capture", "_core")]
_LIBRARY_FOLDERS = tuple(os.path.join(folder, "") for folder in (os.path.dirname(numba.__file__), *_OWN_FOLDERS))


def lower_again(compiled: Compiled, inline: bool, marked: MarkedIndices, captured: tuple[Captured, ...]) -> TextLibrary:
    typed = as_compiled(compiled) if inline else without_inlining(compiled)
    context = CaptureContext.like(compiled.context())
    context.marked_indices = marked
    library: TextLibrary = context.codegen().create_library(compiled.result.library.name)
    with (
        targetconfig.ConfigStack().enter(compiled.flags()),
        context.push_code_library(library),
        stateless_broadcasting(),
    ):
        _CaptureLower(context, library, typed.descriptor, typed.ir, metadata={}).run(compiled, captured)
    statements = (statement for block in typed.ir.blocks.values() for statement in block.body)
    library.source_lines = {(statement.loc.filename, statement.loc.line) for statement in statements}
    return library


class _CaptureLower(OpenLower):
    builder: Any
    pyapi: Any

    def run(self, compiled: Compiled, captured: tuple[Captured, ...]) -> None:
        self.py_func, self.captured = compiled.py_func, captured
        self.error_model = self.context.error_model
        self.parallel = (
            find_parallel_code(self.func_ir, self.fndesc.typemap) if compiled.is_parallel else ParallelCode()
        )
        self.library.parallel_lines = self.parallel.lines
        path = self.func_ir.loc.filename
        self.is_users = not path.startswith(_LIBRARY_FOLDERS) and not self.fndesc.qualname.startswith("__numba_stencil")
        self.uses = ArrayUses(self.func_ir, self.fndesc.typemap)
        self.totals: dict[int, Any] = {}
        self.outer_products = OuterProducts(self, self.uses)
        self.rolled = set(self.parallel.latches)
        if self.is_users:
            self.rolled |= latches_of_iterations(self.func_ir, self.fndesc.typemap)
            # Library code takes the line of the user's call.
            self.debuginfo = LinesOnly(self.module, path, self.context, directives_only=False)
        self.lower()

    def _definition(self, variable: Any) -> Any:
        return ir_utils.guard(ir_utils.get_definition, self.func_ir, variable)

    def pre_block(self, block: Any) -> None:
        """Numba compiles the body of a parallel loop so that a division by zero raises nothing."""
        is_parallel = block in self.parallel.blocks
        self.context.error_model = (
            callconv.create_error_model("numpy", self.context) if is_parallel else self.error_model
        )
        self.block = block
        super().pre_block(block)

    def lower_inst(self, statement: Any) -> None:
        if self.uses.stores_view_onto_itself(statement, self.block):
            return
        if self.context.enable_boundscheck or not self.uses.stores_temporary(statement):
            super().lower_inst(statement)
            return
        self.debuginfo.mark_location(self.builder, self.loc.line)
        array, index, source = map(self._typed, (statement.target, index_of(statement), statement.value))
        assign_to_slice(self.context, self.builder, array, index, source, partial(super().lower_inst, statement))

    def _typed(self, variable: Any) -> tuple[Any, Any]:
        return self.typeof(variable.name), self.loadvar(variable.name)

    def post_block(self, block: Any) -> None:
        super().post_block(block)
        if block in self.rolled:
            keep_rolled(self.builder.block.terminator)

    def lower_assign(self, type: Any, statement: Any) -> Any:
        if read := self._captured_read(statement.value):
            variable, frozen = read
            variable.require(frozen)
            value = self.builder.load(environment_slot(self.context, self.builder, self.captured, variable))
            if value.type != self.context.get_value_type(type):
                value = self.context.cast(self.builder, value, variable.type, type)
            self.incref(type, value)
            return value
        if not self.context.enable_boundscheck and self.uses.makes_view_for_loops(statement):
            array, index = map(self._typed, (statement.value.value, index_of(statement.value)))
            view = slice_for_loops(self.context, self.builder, array, index, type)
            self.incref(type, view)
            return view
        if id(statement) in self.totals:
            own, total = self.totals[id(statement)]
            return self.context.cast(self.builder, self.builder.load(total), own, type)
        if not self.func_ir.is_generator and (summation := self.uses.sum_of(statement, self.block)):
            return self._lower_summed(type, statement, summation)
        return self._lower_fused(type, statement)

    def _lower_fused(self, type: Any, statement: Any) -> Any:
        """Every array expression has to come this way, since an outer product among its operands was never made."""
        return self.outer_products.lower(type, statement, self.block) or super().lower_assign(type, statement)

    def _lower_summed(self, type: Any, statement: Any, summation: Any) -> Any:
        """Adds up the entries of an array expression as they are computed, in the order of `np.sum`, with no array."""
        builder = self.builder
        total = cgutils.alloca_once_value(builder, self.context.get_constant(type.dtype, 0))
        self.totals[id(summation)] = type.dtype, total
        with entries_sent_to(lambda entry: builder.store(builder.fadd(builder.load(total), entry), total), builder):
            return self._lower_fused(type, statement)

    def _captured_read(self, source: Any) -> tuple[Captured, Any] | None:
        """The input that this reads from outside, if any, and the value that Numba froze for it."""
        if isinstance(source, ir.Global | ir.FreeVar):
            name, value = source.name, source.value
            found = [v for v in self.captured if v.name == name and v.is_read_at(self.py_func, name, source.loc)]
        elif module := self._module_of(source):
            name, value = source.attr, vars(module).get(source.attr)
            found = [v for v in self.captured if v.name == name and v.home is vars(module)]
        else:
            return None
        self.library.outside_names.add(name)
        return (found[0], value) if found else None

    def _module_of(self, source: Any) -> Any:
        """The module whose attribute this expression reads, if it is such a one."""
        owner = self.typeof(source.value.name) if isinstance(source, ir.Expr) and source.op == "getattr" else None
        return owner.pymod if isinstance(owner, types.Module) else None

    def lower_call(self, type: Any, call: Any) -> Any:
        function = getattr(self.typeof(call.func.name), "typing_key", None) if isinstance(call.func, ir.Var) else None
        if self.is_users and (function is np.ascontiguousarray or function is np.asfortranarray):
            self.library.makes_contiguous |= any(getattr(self.typeof(a.name), "layout", "") == "A" for a in call.args)
        callee = self.typeof(call.func.name) if isinstance(call.func, ir.Var) else None
        if isinstance(callee, types.Dispatcher) and hasattr(callee.dispatcher, "differentiated"):
            callee.dispatcher.require_signature(self.fndesc.calltypes[call])
        return super().lower_call(type, call)

    def lower_objmode_call(self, function: Any, call: Any, sig: Any) -> Any:
        names, type = [arg.name for arg in call.args], function.dispatcher.output_types
        outer = self.builder, self.pyapi

        def emit(inner: Any, values: Sequence[Any]) -> Any:
            self.builder, self.pyapi, self.loadvar = inner, None, dict(zip(names, values, strict=True)).__getitem__
            try:
                return OpenLower.lower_objmode_call(self, function, call, sig)
            finally:
                self.builder, self.pyapi = outer
                del self.loadvar

        args = list(map(self.loadvar, names))
        note_objmode(function.dispatcher, self.context, self.builder, args)
        self.library.prints |= (prints := only_prints(function.dispatcher))
        label = LOGGER if only_logs(function.dispatcher) else ""
        if prints and isinstance(type, types.BaseTuple) and len(type) == 0:
            label += PRINTER
        return self.context.outline(self.builder, type, args, emit, writes=[] if prints else None, label=label)

    def _callee(self, call: Any) -> Any:
        """The Python object that is called, if it is a global, a captured variable or a module's attribute."""
        source = self._definition(call.func)
        if module := self._module_of(source):
            return getattr(module, source.attr)
        return source.value if isinstance(source, ir.Global | ir.FreeVar) else None

    def lower_pointer_call(self, function: Any, call: Any, sig: Any) -> Any:
        callee = self._callee(call)
        address = None if callee is None or function.get_pointer is None else function.get_pointer(callee)
        known = self._lower_known_foreign(function, call, sig, address)
        return known or super().lower_pointer_call(function, call, sig)

    def lower_first_class_call(self, function: Any, call: Any, sig: Any) -> Any:
        callee, known = self._callee(call), None
        if hasattr(callee, "__wrapper_address__"):
            known = self._lower_known_foreign(function, call, sig, callee.__wrapper_address__())
        elif isinstance(callee, CFunc):
            known = self._lower_known_foreign(function, call, sig, callee.address)
        return known or super().lower_first_class_call(function, call, sig)

    def lower_external_call(self, function: Any, call: Any, sig: Any) -> Any:
        known = self._lower_known_foreign(function, call, sig, llvm.address_of_symbol(function.symbol))
        return known or super().lower_external_call(function, call, sig)

    def _lower_known_foreign(self, function: Any, call: Any, sig: Any, address: int | None) -> Any:
        args = self.fold_call_args(function, sig, call.args, call.vararg, call.kws)
        known = lower_known_foreign(address, self.context, self.builder, sig, args)
        return known or lower_foreign(self._callee(call), address, self.context, self.builder, sig, args)
