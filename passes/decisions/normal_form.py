"""Puts what may be suspect into the form that the other passes can work with.

An entry of an array that the loop iterates on is kept in a variable, so that the loop works on numbers:

    while abs(step) > tol:              value = x[i]
        step = f(x[i]) / g(x[i])   =>   while abs(step) > tol:
        x[i] -= step                        ...
                                        x[i] = value

LLVM cannot do this, as it does not know that the loop's other arrays lie elsewhere. And a short circuit in the test
ahead of the loop is flattened, so that all its comparisons are in scope there.
"""

import math

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import touched
from ..ir.builder import Builder
from ..ir.locations import NamedLocation
from ..ir.memory import Memory
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import BOOL
from ..ir.values import FALSE, TRUE, Value, integer_of
from ..scalar.simplify import may_run_early
from .speculation import Speculation
from .suspects.dependences import Dependences, LoopScope, moved_from
from .terms import redefine, started


def flatten_guard(scope: LoopScope) -> bool:
    """True if there was a short circuit of plain arithmetic."""

    def operands(value: Value) -> list[Value]:
        return op.args if value.type is BOOL and (op := definition(value, "and", "or", "xor", "freeze")) else []

    conditions = (outer.condition for outer, _ in scope.dependences.enclosing(scope.loop) if outer.opcode == "if")
    branches = (definition(value, "if") for value in reverse_postorder(conditions, operands))
    return any(_flatten(branch, scope.dependences) for branch in branches)


def flatten_equalities(dependences: Dependences) -> bool:
    """The same for the likes of `r <= 0 or r == 1`."""

    def tests_equality(branch: Op) -> bool:
        tests = (definition(arm, "fcmp") for result in branch.results for arm in moved_from(result))
        return any(op and (found := dependences.comparison(op)) and found.relation in ("eq", "ne") for op in tests)

    branches = [op for op in dependences.program.walk() if op.opcode == "if" and tests_equality(op)]
    flattened = [_flatten(branch, dependences) or _sink_choices(branch, dependences) for branch in reversed(branches)]
    return any(flattened)


def _sink_choices(branch: Op, dependences: Dependences) -> bool:
    """Where LLVM has put the general side into the short circuit, and chooses between the sides only afterwards."""
    tree = dependences.tree(branch)

    def is_ahead(value: Value) -> bool:
        return not isinstance(value, Var) or value.op is None or tree.end.get(value.op, math.inf) <= tree.start[branch]

    later = tree.region[branch].ops
    choices = [op for op in later if op.opcode == "select" and op.condition in branch.results]
    choices = [op for op in choices if all(is_ahead(arm) or arm in branch.results for arm in (op.chosen, op.otherwise))]
    with Rewriter(tree.root) as rewriter:
        for choice in choices:
            rewriter.replace(choice, _chosen_inside(branch, choice.condition, choice.chosen, choice.otherwise))
    return bool(choices)


def _chosen_inside(branch: Op, condition: Value, chosen: Value, otherwise: Value) -> Value:
    """A new result of the branch, for `select(condition, chosen, otherwise)`. Each may be one of its results."""
    for region, taken in zip(branch.regions, (TRUE, FALSE), strict=True):
        known: dict[Value, Value] = dict(zip(branch.results, region.yields, strict=False))
        known[branch.condition] = taken
        test, *arms = (known.get(each, each) for each in (condition, chosen, otherwise))
        inner = [op for arm in arms if (op := definition(arm, "if")) and op in region.ops]
        if test in (TRUE, FALSE):
            value = arms[0] if test is TRUE else arms[1]
        elif len(inner) == 1 and test is inner[0].condition and chosen not in branch.results:
            value = _chosen_inside(inner[0], test, *arms)
        else:
            value = Builder(region.ops, branch.location).select(test, *arms)
        region.yields.append(value)
    return branch.add_result(chosen.type)


def _flatten(branch: Op | None, dependences: Dependences) -> bool:
    def is_plain(op: Op) -> bool:
        is_test = op.opcode == "if" and all(result.type is BOOL for result in op.results)
        return is_test or (op.opcode in PURE and may_run_early(op))

    if branch is None or not all(is_plain(op) for region in branch.regions for op in region.walk()):
        return False
    with Rewriter(dependences.tree(branch).root) as rewriter:
        rewriter.replace(branch, *_both_sides(branch, rewriter.before(branch)))
    return True


def _both_sides(branch: Op, builder: Builder) -> list[Value]:
    for op in (each for region in branch.regions for each in region.ops):
        if op.opcode == "if":
            for result, value in zip([*op.results], _both_sides(op, builder), strict=True):
                redefine(builder, result, value)
        else:
            builder.ops.append(op)
    return [builder.select(branch.condition, *moved_from(each)) for each in branch.results]


def promote_entries(scope: LoopScope) -> bool:
    """True if the loop has such entries, and no other use for the memory that it writes."""
    loop, speculation = scope.loop, Speculation([scope.loop], scope.dependences)
    accesses = [op for op in speculation.inside if not speculation.written.isdisjoint(touched(op))]
    by_memory: dict[frozenset[Memory], list[Op]] = {}
    for op in accesses:
        by_memory.setdefault(touched(op), []).append(op)
    are_apart = sum(map(len, by_memory)) == len(speculation.written)
    if not (by_memory and are_apart and speculation.is_possible() and not speculation.calls):
        return False
    if not all(_is_one_entry(ops, scope) for ops in by_memory.values()):
        return False
    with Rewriter(scope.dependences.tree(loop).root) as rewriter:
        for ops in by_memory.values():
            _promote(ops, loop, rewriter)
    return True


def _is_one_entry(ops: list[Op], scope: LoopScope) -> bool:
    """Every iteration has to touch it, or its address might be invalid."""
    first = ops[0]
    if any(op.opcode not in ("load", "store") for op in ops) or first.address in scope.inside:
        return False
    is_same = all(op.address is first.address and op.accessed_type is first.accessed_type for op in ops)
    return is_same and first.accessed_type.is_float and any(op in scope.loop.body.ops for op in ops)


def _promote(ops: list[Op], loop: Op, rewriter: Rewriter) -> None:
    model = ops[0]
    before, after = rewriter.before(loop), rewriter.after(loop)
    before.location = after.location = model.location
    cell = started(before, before.load(model.accessed_type, model.address, alignment=model.alignment))
    for op in ops:
        if op.opcode == "load":
            rewriter.replace(op, rewriter.before(op).get(cell))
        else:
            rewriter.before(op).set(cell, op.value)
            rewriter.erase(op)
    after.store(after.get(cell), model.address, alignment=model.alignment)


def keep_rolled(body: Region) -> None:
    """An outer derivative runs LLVM again, which would unroll a short search that only it depends on."""
    for loop in (op for op in body.walk() if op.opcode in LOOPS):
        inside = loop.body.walk()
        decides = any(op.opcode == "fcmp" and isinstance(op.location, NamedLocation) for op in inside)
        may_unroll = loop.opcode == "while" or integer_of(loop.count) is not None
        if decides and may_unroll and all(op.opcode != "store" for op in inside):
            loop.is_cold = True
