"""Reference count pruning: cancels a retain against a later release of the same handle.

    retain h; use h; release h      =>      use h

Every inlined call leaves such pairs, which LLVM keeps where errors can be raised in between. They are atomic, and in
a loop over small arrays take longer than the arithmetic.

Some other reference keeps the memory alive at the retain. That lasts at least until the next release of a handle that
may be the same one, or the next call that could make such a release. So a pair can go if nothing uses memory between
that point and its own release, and no error path in between releases anything.
"""

from dataclasses import dataclass, field

from ..analysis.effects import leaves_no_trace
from ..interface import Effect
from ..ir.operations import PURE
from ..ir.ops import Op, Region
from ..ir.rewrite import erase_all
from ..ir.values import Value
from ..program import Program


@dataclass
class _Retain:
    op: Op
    younger: set[Value] = field(default_factory=set)
    """The handles that were allocated since, and so are other ones."""
    may_be_last: bool = False


def prune_references(program: Program) -> None:
    for function in program.functions:
        cancelled: set[Op] = set()
        for region in reversed(function.body.regions()):
            _cancel_pairs(region, program, cancelled)
        erase_all(function.body, cancelled.__contains__)


def _cancel_pairs(region: Region, program: Program, cancelled: set[Op]) -> None:
    runtime = program.request.runtime
    pending: list[_Retain] = []
    for outer in region.ops:
        if outer.callee == runtime.release:
            partners = [each for each in pending if each.op.arguments == outer.arguments]
            if partners:
                pending.remove(partners[-1])
                cancelled.update((partners[-1].op, outer))
        for op in Region([], [outer]).walk() if pending else ():
            if op not in cancelled:
                pending = _past(op, pending, program)
        if outer.regions:  # a loop may use memory again after its last release
            pending = [each for each in pending if not each.may_be_last]
        elif outer.callee == runtime.retain:
            pending.append(_Retain(outer))


def _past(op: Op, pending: list[_Retain], program: Program) -> list[_Retain]:
    """Those that can still be cancelled after this operation."""
    if op.opcode in PURE:
        return pending
    if op.callee == program.request.runtime.release:
        for each in pending:
            each.may_be_last |= op.arguments[0] not in each.younger
        return pending
    if (external := program.external(op)) and external.effect is Effect.ALLOCATES:
        for each in pending:
            each.younger.add(op.result)
    elif _may_release(op, program):
        return []
    return [each for each in pending if not each.may_be_last]


def _may_release(op: Op, program: Program) -> bool:
    runtime = program.request.runtime
    if op.opcode == "exit":
        return any(each.callee == runtime.release for each in op.error_path.walk())
    if op.opcode != "call":
        return op.opcode == "invoke"
    is_marker = (op.callee or "").startswith("irad.rule")
    only_computes = leaves_no_trace(op, program) and op.callee not in runtime.bookkeeping
    return not (op.callee == runtime.retain or is_marker or only_computes)
