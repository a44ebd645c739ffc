"""Carries a derivative's errors out of the user's `prange` loops, where Numba would drop them with the worker's chunk.

It is a rewrite of Numba's typed IR, and touches only the parallel functions that link one of irad's derivatives:

    for i in prange(n):             cell = open_cell()
        y[i] = g(x[i])       =>     for i in prange(n):
                                        y[i] = watched(cell, g)(x[i])     # on an error, a worker notes it and leaves
                                    raise_noted(cell)
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm_ir
from numba.core import analysis, cgutils, ir, rewrites, types
from numba.core.datamodel import models
from numba.core.extending import intrinsic, lower_builtin, register_model
from numba.core.imputils import impl_ret_borrowed

from ..._compat.compiled import dispatchers_behind
from ..._compat.libraries import dynamic_globals
from ..._compat.lowering import set_definition
from ..._compat.values import status_of, value_of
from ..._emit import markers
from ..._errors import IradError
from ..._runtime.link import LATE_PREFIX
from ..._tree.leaves import Typed
from ..tapes.pullback import PullbackType
from .native import define

_CELL = llvm_ir.LiteralStructType([markers.I32, markers.POINTER])  # a status, and Numba's record of the exception
_LOST = (
    "a derivative has failed in a worker thread of this parallel loop, where Numba drops the message. "
    "Call it outside the loop, or set NUMBA_NUM_THREADS=1, to see why."
)


class _WatchedType(types.Callable):
    """A callee, with the address of the cell for its errors."""

    def __init__(self, callee: Any) -> None:
        self.callee = callee
        super().__init__(f"watched({callee})")

    @property
    def key(self) -> Any:
        return self.callee

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Any) -> Any:
        sig = self.callee.get_call_type(context, args, kws)
        return sig and sig.replace(recvr=self)

    def get_call_signatures(self) -> Any:
        return self.callee.get_call_signatures()

    def get_impl_key(self, sig: Any) -> Any:
        return _WatchedType


@register_model(_WatchedType)
class _WatchedModel(models.StructModel):
    def __init__(self, manager: Any, type: _WatchedType) -> None:
        super().__init__(manager, type, [("cell", types.intp), ("callee", type.callee)])


def _is_in_worker(context: Any) -> bool:
    """Numba may also leave a loop as it is, and then errors pass as usual."""
    return str(context.fndesc.qualname).startswith("__numba_parfor_gufunc")


def _field(builder: Any, cell: Any, index: int) -> Any:
    return markers.member(builder, builder.inttoptr(cell, _CELL.as_pointer()), (index,))


@intrinsic
def _open_cell(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, _CELL(None)), cgutils.intp_t)

    return types.intp(), emit


@intrinsic
def _watched(typing_context: Any, cell: Any, callee: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        both = context.make_helper(builder, sig.return_type)
        both.cell, both.callee = args
        return impl_ret_borrowed(context, builder, sig.return_type, value_of(both))

    return _WatchedType(callee)(cell, callee), emit


@lower_builtin(_WatchedType, _WatchedType, types.VarArg(types.Any))
def _lower_watched(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    callee, both = sig.args[0].callee, context.make_helper(builder, sig.args[0], args[0])
    own, values = sig.replace(args=sig.args[1:]), list(args[1:])
    if isinstance(callee, PullbackType | types.BoundFunction):
        receiver = callee.this if isinstance(callee, types.BoundFunction) else callee
        own, values = own.replace(args=(receiver, *own.args)), [both.callee, *values]
    call = context.get_function(callee, own)
    if not _is_in_worker(context):
        return call(builder, values)

    def body(inner: Any, *operands: Typed) -> Any:
        return call(inner, [value for _, value in operands])

    function, boxed = define(context, builder.module, own, body), types.Tuple([own.return_type])
    status, result = context.call_conv.call_function(builder, function, boxed, own.args, values)
    with cgutils.if_unlikely(builder, status.is_error):
        attempt = builder.cmpxchg(_field(builder, both.cell, 0), markers.I32(0), status.code, "monotonic", "monotonic")
        with builder.if_then(builder.extract_value(attempt, 1)):
            builder.store(markers.raw(builder, status.excinfoptr), _field(builder, both.cell, 1))
        context.call_conv.return_native_none(builder)
    return builder.extract_value(result, 0)


@intrinsic
def _raise_noted(typing_context: Any, cell: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        if _is_in_worker(context):  # after an inner loop
            return context.get_dummy_value()
        code, record = (builder.load(_field(builder, args[0], index)) for index in range(2))
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, code)):
            builder.store(markers.I32(0), _field(builder, args[0], 0))
            record_type = builder.function.args[1].type.pointee
            status = status_of(context, builder, code, builder.bitcast(record, record_type))
            with builder.if_then(status.is_python_exc):  # only the thread that it was set in has it
                python = context.get_python_api(builder)
                gil = python.gil_ensure()
                is_lost = cgutils.is_null(builder, python.err_occurred())
                python.gil_release(gil)
                markers.raise_if(context, builder, is_lost, IradError(_LOST))
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(cell), emit


def _links_a_derivative(callee: Any, sig: Any) -> bool:
    if isinstance(callee, PullbackType):
        return True
    overloads = (
        dispatcher.overloads.get(args)
        for dispatcher in dispatchers_behind(callee)
        for args in (tuple(sig.args), (sig.recvr, *sig.args))
    )
    names = (name for overload in overloads if overload for name in dynamic_globals(overload.library))
    return any(name.startswith(LATE_PREFIX) for name in names)


@rewrites.register_rewrite("after-inference")
class _CarryErrors(rewrites.Rewrite):
    """It changes the whole function at its first block."""

    def __init__(self, state: Any) -> None:
        super().__init__(state)
        self.typing_context, self.is_due = state.typingctx, bool(state.flags.auto_parallel.enabled)

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        if not self.is_due:
            return False
        self.is_due = False
        self.function, self.block, self.typemap, self.calltypes = function, block, typemap, calltypes
        loops = analysis.compute_cfg_from_blocks(function.blocks).loops().values()
        self.loops = [loop for loop in loops if any(self._calls_in(function.blocks[label]) for label in loop.body)]
        return bool(self.loops)

    def apply(self) -> Any:
        blocks = self.function.blocks
        first = blocks[min(blocks)]
        cell = self._insert(first, len(first.body) - 1, _open_cell)
        for block in [blocks[label] for label in sorted(set().union(*(loop.body for loop in self.loops)))]:
            for statement in self._calls_in(block):
                call, position = statement.value, next(n for n, each in enumerate(block.body) if each is statement)
                call.func = self._insert(block, position, _watched, cell, call.func)
                self.calltypes[call] = self.calltypes.pop(call).replace(recvr=self.typemap[call.func.name])
        for label in sorted(set().union(*(loop.exits for loop in self.loops))):
            self._insert(blocks[label], 0, _raise_noted, cell)
        return self.block

    def _calls_in(self, block: Any) -> list[Any]:
        calls = [each for each in block.find_insts(ir.Assign) if getattr(each.value, "op", None) == "call"]
        return [
            each
            for each in calls
            if _links_a_derivative(self.typemap[each.value.func.name], self.calltypes[each.value])
        ]

    def _insert(self, block: Any, position: int, function: Any, *args: Any) -> Any:
        """A typed call of an intrinsic, ahead of the statement at `position`. Returns the variable of its result."""
        location = block.body[position].loc
        callee, result = (block.scope.redefine(name, location) for name in ("$irad_intrinsic", "$irad_value"))
        call = ir.Expr.call(callee, list(args), (), location)
        self.typemap[callee.name] = type = self.typing_context.resolve_value_type(function)
        sig = self.typing_context.resolve_function_type(type, [self.typemap[arg.name] for arg in args], {})
        self.calltypes[call], self.typemap[result.name] = sig, sig.return_type
        statements = [
            ir.Assign(ir.Global(function.__name__, function, location), callee, location),
            ir.Assign(call, result, location),
        ]
        block.body[position:position] = statements
        for statement in statements:
            set_definition(self.function, statement)
        return result
