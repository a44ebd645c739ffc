"""Finds the loops that may be a solver's, which LLVM has to leave as loops for `passes/decisions` to recognise."""

import operator
from typing import Any

from numba.core import analysis, ir, types

_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def latches_of_iterations(function: Any, typemap: Any) -> set[Any]:
    """The blocks that go on to the next iteration of a loop which compares floats, unless it only visits items."""
    blocks = function.blocks
    deciding = {label for label, block in blocks.items() if _compares_floats(block, typemap)}
    if not deciding:
        return set()
    latches = set()
    for loop in analysis.compute_cfg_from_blocks(blocks).loops().values():
        if not deciding.isdisjoint(loop.body) and not _visits_items(loop, blocks):
            body = [blocks[label] for label in loop.body]
            latches |= {block for block in body if loop.header in block.terminator.get_targets()}
    return latches


def _compares_floats(block: Any, typemap: Any) -> bool:
    comparisons = [each for each in block.find_exprs("binop") if each.fn in _COMPARISONS]
    return any(isinstance(typemap[side.name], types.Float) for each in comparisons for side in (each.lhs, each.rhs))


def _visits_items(loop: Any, blocks: Any) -> bool:
    """Whether it is a `for` that runs to its end and reads its variable, as one over three coordinates does."""
    header = blocks[loop.header]
    inner = [blocks[label] for label in loop.body - {loop.header}]
    leaving = {target for block in inner for target in block.terminator.get_targets()} & loop.exits
    if any(not isinstance(blocks[label].terminator, ir.Raise | ir.StaticRaise | ir.DynamicRaise) for label in leaving):
        return False
    items = {each.target.name for each in header.find_insts(ir.Assign) if _is_item(each.value)}
    statements = [statement for block in (header, *inner) for statement in block.body]
    for statement in statements * 2:  # a copy may stand ahead of the one that it copies
        if _is_copy(statement) and statement.value.name in items:
            items.add(statement.target.name)
    readers = [each for each in statements if not _is_copy(each) and not isinstance(each, ir.Del)]
    return any(variable.name in items for each in readers for variable in _read_by(each))


def _is_item(source: Any) -> bool:
    return isinstance(source, ir.Expr) and source.op == "pair_first"


def _is_copy(statement: Any) -> bool:
    return isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Var)


def _read_by(statement: Any) -> list[Any]:
    target = statement.target if isinstance(statement, ir.Assign) else None
    return [variable for variable in statement.list_vars() if variable is not target]
