"""Finds what Numba runs on threads in a `parallel=True` function, from the typed IR of its serial form."""

import os
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np
from numba.core import analysis, ir, ir_utils, types
from numba.stencils.stencil import StencilFunc

from .._compat.lowering import rebuild_definitions

_REDUCTIONS = {
    key for name in ("sum", "prod", "mean", "var", "std") for key in (getattr(np, name), (types.Array, name))
} | {"array.sum"}


@dataclass(frozen=True)
class ParallelCode:
    blocks: set[Any] = field(default_factory=set)
    """Those inside `prange` loops."""
    latches: set[Any] = field(default_factory=set)
    """The blocks that go on to the next iteration of an outermost `prange`."""
    lines: dict[tuple[str, int], bool] = field(default_factory=dict)
    """Those of all parallel loops, with whether each may reduce in any order."""


def keep_rolled(branch: Any) -> None:
    """LLVM would unroll a loop over a few chunks of the work, and leave none to run on threads."""
    module = branch.module
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = module.add_metadata([f"loop {len(module.metadata)}", option])
    loop.operands = (loop, option)
    branch.set_metadata("llvm.loop", loop)


def find_parallel_code(function: Any, typemap: Any) -> ParallelCode:
    rebuild_definitions(function)
    blocks = function.blocks
    loops = analysis.compute_cfg_from_blocks(blocks).loops().values()
    pranges = [loop for loop in loops if _is_prange(blocks[loop.header], function, typemap)]
    inside = {blocks[label] for loop in pranges for label in loop.body}
    outside = [statement for block in blocks.values() if block not in inside for statement in block.body]
    lines = {_line(statement): False for statement in outside if _maps_arrays(statement, typemap)}
    lines |= {_line(statement): True for statement in outside if _reduces_array(statement, typemap)}
    for loop in loops:  # a serial loop may share its line with an array expression
        for block in (blocks[loop.header], *(blocks[label] for label in loop.body if _may_leave(blocks[label], loop))):
            if isinstance(block.terminator, ir.Branch):
                lines.pop(_line(block.terminator), None)
    lines |= {_line(blocks[loop.header].terminator): True for loop in pranges}
    outermost = [loop for loop in pranges if sum(loop.header in other.body for other in pranges) == 1]
    ends = [(blocks[label], loop.header) for loop in outermost for label in loop.body]
    return ParallelCode(inside, {block for block, header in ends if header in block.terminator.get_targets()}, lines)


def _may_leave(block: Any, loop: Any) -> bool:
    return not loop.exits.isdisjoint(block.terminator.get_targets())


def _line(statement: Any) -> tuple[str, int]:
    return os.path.abspath(statement.loc.filename), statement.loc.line


def _called(source: Any, typemap: Any) -> Any:
    is_call = isinstance(source, ir.Expr) and source.op == "call"
    return getattr(typemap[source.func.name], "typing_key", None) if is_call else None


def _is_prange(header: Any, function: Any, typemap: Any) -> bool:
    def definition(variable: Any) -> Any:
        return ir_utils.guard(ir_utils.get_definition, function, variable)

    steps = list(header.find_exprs("iternext"))
    call = steps and definition(getattr(definition(steps[0].value), "value", None))
    return _called(call, typemap) is numba.prange


def _maps_arrays(statement: Any, typemap: Any) -> bool:
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        return isinstance(typemap[statement.value.name], types.Array)
    source = statement.value if isinstance(statement, ir.Assign) else None
    is_operator = isinstance(source, ir.Expr) and source.op in ("arrayexpr", "inplace_binop")
    is_elementwise = is_operator or isinstance(_called(source, typemap), np.ufunc | StencilFunc)
    return is_elementwise and isinstance(typemap[statement.target.name], types.Array)


def _reduces_array(statement: Any, typemap: Any) -> bool:
    is_reduction = isinstance(statement, ir.Assign) and _called(statement.value, typemap) in _REDUCTIONS
    return is_reduction and isinstance(typemap[statement.target.name], types.Number)
