"""Argument promotion: a callee that gives its float through a slot on its caller's stack returns it instead.

    f(&slot, x)     =>      slot = f(slot, x)

The slot then needs no shadow. In a recursion that would be one allocation in every call, and two addresses on the tape.

The callee may only load and store through its first parameter, and the caller only do that and pass the slot there.
So nothing else can reach it, and it may as well be a variable in both.
"""

from ..ir.builder import Builder
from ..ir.ops import Cell, Function, Op, Region, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64
from ..ir.values import Value, undef
from ..program import Program
from .promote import promote
from .simplify import simplify


def promote_results(program: Program) -> None:
    for callee in program.functions[1:]:
        slots = {
            caller: list(dict.fromkeys(op.args[0] for op in caller.body.walk() if _calls(op, callee) and op.args))
            for caller in program.functions
        }
        if not callee.body.params or not _is_variable(callee.body.params[0], callee.body, None):
            continue
        places = [(slot, caller.body) for caller in slots for slot in slots[caller]]
        if all(definition(slot, "alloca") and _is_variable(slot, body, callee) for slot, body in places):
            _return_it(callee.body)
            for slot, body in places:
                _make_variable(slot, body, Cell(undef(F64), persistent=True))
            for body in dict.fromkeys([callee.body, *(body for _, body in places)]):
                promote(body)
                simplify(body)


def _calls(op: Op, callee: Function | None) -> bool:
    return op.opcode == "invoke" and op.invoked is callee


def _is_variable(slot: Value, body: Region, callee: Function | None) -> bool:
    """Whether it only ever holds a float, and is passed to nothing but that callee."""

    def is_plain_use(op: Op) -> bool:
        if op.opcode in ("load", "store"):
            return op.is_plain and op.accessed_type is F64
        return _calls(op, callee) and slot not in op.args[1:]

    is_yielded = any(slot in region.yields for region in body.regions())
    return not is_yielded and all(is_plain_use(op) for op in body.walk() if slot in op.args)


def _return_it(body: Region) -> None:
    slot, body.params[0] = body.params[0], Var(F64)
    cell = Cell(body.params[0], persistent=True)
    _make_variable(slot, body, cell)
    body.yields.append(Builder(body.ops).get(cell))


def _make_variable(slot: Value, body: Region, cell: Cell) -> None:
    with Rewriter(body) as rewriter:
        for op in [op for op in body.walk() if slot in op.args]:
            if op.opcode == "invoke":
                op.args[0] = rewriter.before(op).get(cell)
                rewriter.after(op).set(cell, op.add_result(F64))
            elif op.opcode == "load":
                rewriter.replace(op, rewriter.before(op).get(cell))
            else:
                rewriter.before(op).set(cell, op.value)
                rewriter.erase(op)
