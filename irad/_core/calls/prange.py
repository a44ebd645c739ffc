"""Carries a derivative's errors out of the user's `prange` loops, where Numba would drop them with the worker's chunk.

It is a rewrite of Numba's typed IR, and touches only the parallel loops that may call one of irad's derivatives:

    for i in prange(n):             cell = open_cell()
        y[i] = g(x[i])       =>     for i in prange(n):
                                        note_errors(cell)     # from here on, a worker notes its error and leaves
                                        y[i] = g(x[i])
                                    raise_noted(cell)

An array expression becomes such a loop too, so `u(x)` turns into `u(noting(cell, x))` if the ufunc `u` may call one.
A stencil has no place for the cell, so one that may call a derivative is kept from becoming a parallel loop.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from llvmlite import ir as llvm_ir
from numba import vectorize
from numba.core import analysis, cgutils, ir, rewrites, types
from numba.core.extending import intrinsic
from numba.core.imputils import impl_ret_borrowed

from ..._compat.callees import overloads_behind, stencil_statements
from ..._compat.lowering import intercept_returns, set_definition
from ..._compat.ufuncs import extend_element_calls
from ..._compat.values import status_of
from ..._emit import markers
from ..._errors import IradError
from ..._runtime.link import calls_a_derivative
from ..tapes.pullback import PullbackType

_CELL = llvm_ir.LiteralStructType([markers.I32, markers.POINTER])  # a status, and Numba's record of the exception
# An operand of each kind of expression that Numba may hoist out of a loop.
_OPERANDS = dict.fromkeys(["getattr", "getitem", "static_getitem", "unary"], "value")
_OPERANDS |= dict.fromkeys(["binop", "inplace_binop"], "rhs")
_LOST = (
    "a derivative has failed in a worker thread of this parallel loop, where Numba drops the message. "
    "Call it outside the loop, or set NUMBA_NUM_THREADS=1, to see why."
)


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
def _note_errors(typing_context: Any, cell: Any, operand: Any) -> Any:
    """Returns the operand, so that Numba cannot hoist what uses that ahead of this call."""

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        _start_noting(context, builder, args[0])
        return impl_ret_borrowed(context, builder, operand, args[1])

    return operand(cell, operand), emit


class _Noting:
    context: Any
    builder: Any

    def generate(self, cell: Any, element: Any) -> Any:
        _start_noting(self.context, self.builder, cell)
        return element


@cache
def _noting() -> Any:
    """`_note_errors` as a ufunc, since an array expression can call nothing else."""
    ufunc = vectorize(lambda cell, element: element)
    extend_element_calls(ufunc, _Noting)
    return ufunc


def _start_noting(context: Any, builder: Any, cell: Any) -> None:
    if _is_in_worker(context):
        variable = cgutils.alloca_once_value(builder, cell)  # null on the paths that do not come by here
        intercept_returns(builder, partial(_note, context, builder, variable))


def _note(context: Any, builder: Any, variable: Any, code: Any) -> Any:
    """Puts the loop's first error in the cell, and gives the status to return in its place."""
    cell, record = builder.load(variable), builder.load(builder.function.args[1])
    is_noted = builder.and_(cgutils.is_not_null(builder, cell), status_of(context, builder, code, record).is_error)
    with cgutils.if_unlikely(builder, is_noted):
        attempt = builder.cmpxchg(_field(builder, cell, 0), markers.I32(0), code, "monotonic", "monotonic")
        with builder.if_then(builder.extract_value(attempt, 1)):
            builder.store(markers.raw(builder, record), _field(builder, cell, 1))
    return builder.select(is_noted, markers.I32(0), code)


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


def _kind_of(statement: Any) -> str:
    return statement.value.op if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr) else ""


def _position(block: Any, statement: Any) -> int:
    return next(n for n, each in enumerate(block.body) if each is statement)


def _is_failing_stencil(callee: Any) -> bool:
    return any(_may_call_a_derivative(*each) for each in stencil_statements(callee))


def _may_call_a_derivative(statement: Any, typemap: Any, calltypes: Any) -> bool:
    callee = typemap[statement.value.func.name] if _kind_of(statement) == "call" else None
    if isinstance(callee, PullbackType | types.FunctionType) or _is_failing_stencil(callee):
        return True
    return any(map(calls_a_derivative, overloads_behind(statement, typemap, calltypes)))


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
        statements = [(block, each) for block in function.blocks.values() for each in block.body]
        self.expressions = [
            (block, each)
            for block, each in statements
            if _kind_of(each) == "arrayexpr" and _may_call_a_derivative(each, typemap, calltypes)
        ]
        self.stencils = [
            (block, each)
            for block, each in statements
            if _kind_of(each) == "call" and _is_failing_stencil(typemap[each.value.func.name])
        ]
        return bool(self.loops or self.expressions or self.stencils)

    def apply(self) -> Any:
        blocks = self.function.blocks
        first = blocks[min(blocks)]
        start = next(n for n, each in enumerate(first.body) if not isinstance(getattr(each, "value", None), ir.Arg))
        cell = self._insert(first, start, _open_cell)
        for block, statement in self.stencils:  # Numba inlines only those that it can trace to a global
            call = statement.value
            call.func = self._insert(block, _position(block, statement), _note_errors, cell, call.func)
        for block, statement in self.expressions:
            self._define(block, _position(block, statement), _noting())  # Numba looks for a variable that holds it
            statement.value.expr = self._watched(statement.value.expr, cell)
            self._insert(block, _position(block, statement) + 1, _raise_noted, cell)
        for block in [blocks[label] for label in sorted(set().union(*(loop.body for loop in self.loops)))]:
            for statement in self._calls_in(block):
                self._watch(block, statement, cell)
        for label in sorted(set().union(*(loop.exits for loop in self.loops))):
            self._insert(blocks[label], 0, _raise_noted, cell)
        return self.block

    def _watched(self, tree: Any, cell: Any) -> Any:
        if isinstance(tree, tuple):
            function, operands = tree
            return function, [self._watched(operand, cell) for operand in operands]
        is_array = isinstance(tree, ir.Var) and isinstance(self.typemap[tree.name], types.Array)
        return (_noting(), [cell, tree]) if is_array else tree

    def _watch(self, block: Any, statement: Any, cell: Any) -> None:
        position = _position(block, statement)
        if name := _OPERANDS.get(_kind_of(statement)):
            operand = getattr(statement.value, name)
            setattr(statement.value, name, self._insert(block, position, _note_errors, cell, operand))
        else:
            self._insert(block, position, _note_errors, cell, cell)

    def _calls_in(self, block: Any) -> list[Any]:
        return [each for each in block.body if _may_call_a_derivative(each, self.typemap, self.calltypes)]

    def _insert(self, block: Any, position: int, function: Any, *args: Any) -> Any:
        """A typed call of an intrinsic, ahead of the statement at `position`. Returns the variable of its result."""
        callee = self._define(block, position, function)
        call = ir.Expr.call(callee, list(args), (), callee.loc)
        operand_types = [self.typemap[arg.name] for arg in args]
        sig = self.typing_context.resolve_function_type(self.typemap[callee.name], operand_types, {})
        self.calltypes[call] = sig
        return self._assign(block, position + 1, call, sig.return_type)

    def _define(self, block: Any, position: int, function: Any) -> Any:
        value = ir.Global(function.__name__, function, block.body[position].loc)
        return self._assign(block, position, value, self.typing_context.resolve_value_type(function))

    def _assign(self, block: Any, position: int, value: Any, type: Any) -> Any:
        statement = ir.Assign(value, block.scope.redefine("$irad_value", value.loc), value.loc)
        self.typemap[statement.target.name] = type
        block.body.insert(position, statement)
        set_definition(self.function, statement)
        return statement.target
