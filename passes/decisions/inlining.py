"""Inlines the large functions that a search calls, or that test a loop's tolerance. `prepare` has left them as calls.

The analyses merge all the calls of a function, and its result passes through memory. So they could tie no compared
value to its trial point. Only such loops pay for the copies.
"""

from itertools import pairwise

from ..analysis.cfg import reverse_postorder
from ..analysis.overwrites import base_of
from ..ir.operations import LOOPS
from ..ir.ops import Cell, Function, Op, Region, definition
from ..ir.rewrite import Rewriter, clone_region, substitute
from ..ir.values import Value, integer_of, undef
from .suspects.dependences import Dependences, LoopScope, moved_from, with_callees
from .suspects.searches import narrows
from .suspects.tolerances import exit_tests, step_tests

_MOST_OPERATIONS = 50_000
"""Of the function that takes in the copies."""


def inline_into_solvers(dependences: Dependences) -> bool:
    """One level of calls. True if there were any."""
    program = dependences.program
    for function in program.functions if len(program.functions) > 1 else ():
        ops = function.body.walk()
        slots = {call.args[0] for op in ops if op.opcode in LOOPS for call in _calls_of_solver(op, dependences)}
        calls = [op for op in ops if op.opcode == "invoke" and op.args[0] in slots and not _is_recursive(op)]
        if calls and len(ops) + sum(len(op.invoked.body.walk()) for op in calls) <= _MOST_OPERATIONS:
            _inline(calls, function.body)
            for slot in dict.fromkeys(op.args[0] for op in calls):
                _keep_in_variables(slot, function.body)
            called = set(reverse_postorder([program.root], _callees))
            program.functions[:] = [each for each in program.functions if each in called]
            return True
    return False


def _callees(function: Function) -> list[Function]:
    return [op.invoked for op in function.body.walk() if op.opcode == "invoke"]


def _is_recursive(call: Op) -> bool:
    return call.invoked in reverse_postorder(_callees(call.invoked), _callees)


def _calls_of_solver(loop: Op, dependences: Dependences) -> list[Op]:
    calls = [op for op in loop.body.walk() if op.opcode == "invoke" and op.args]
    if not calls or not any(map(dependences.comparison, with_callees(loop))):
        return []
    scope = LoopScope(loop, dependences)
    if dependences.useful.isdisjoint([*loop.results, *scope.written]):
        return []
    if narrows(scope):
        return calls
    tests = {test.comparison.op for test in (*exit_tests(scope), *step_tests(scope))}
    return [op for op in calls if _takes_step(op, scope) or not tests.isdisjoint(with_callees(op))]


def _takes_step(call: Op, scope: LoopScope) -> bool:
    """Whether it gets two of the loop's variables, and chooses whether to hand each back as it is."""
    body = call.invoked.body
    results = (op.value for op in body.walk() if op.opcode == "store" and base_of(op.address) is body.params[0])
    copied = set(reverse_postorder(results, moved_from))
    kept = [arg for arg, param in zip(call.args, body.params, strict=True) if param in copied and arg.type.is_float]
    return sum(arg in scope.following for arg in kept) >= 2


def _inline(calls: list[Op], body: Region) -> None:
    with Rewriter(body) as rewriter:
        for call in calls:
            copy = clone_region(call.invoked.body, {})
            substitute(copy, dict(zip(copy.params, call.args, strict=True)))
            for op in copy.ops:
                is_slot = op.opcode == "alloca" and integer_of(op.count) is not None
                (rewriter.at_start(body) if is_slot else rewriter.before(call)).ops.append(op)
            rewriter.replace(call, *copy.yields)


def _keep_in_variables(slot: Value, body: Region) -> None:
    """If the slot is only ever loaded from and stored to, at fixed places that do not overlap."""
    offsets = {slot: 0}
    accesses: list[Op] = []
    for op in body.walk():
        if any(each in offsets for region in op.regions for each in region.yields):
            return
        if offsets.keys().isdisjoint(op.args):
            continue
        if op.opcode == "offset" and (index := integer_of(op.index)) is not None:
            offsets[op.result] = offsets[op.base] + index * op.stride
        elif op.opcode == "load" or (op.opcode == "store" and op.value not in offsets):
            accesses.append(op)
        elif op.opcode == "fill" and integer_of(op.byte) == 0 and op.address is slot:
            continue  # Numba clears a slot that the callee then writes
        else:
            return
    places = sorted({(offsets[op.address], op.accessed_type) for op in accesses}, key=lambda place: place[0])
    overlaps = any(start + type.size > following for (start, type), (following, _) in pairwise(places))
    if overlaps or not definition(slot, "alloca"):
        return
    cells = {start: Cell(undef(type)) for start, type in places}
    with Rewriter(body) as rewriter:
        for op in accesses:
            builder, cell = rewriter.before(op), cells[offsets[op.address]]
            if op.opcode == "load":
                rewriter.replace(op, builder.get(cell))
            else:
                builder.set(cell, op.value)
                rewriter.erase(op)
