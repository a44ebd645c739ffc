"""The places where a loop can be kept from ending, and what it would have handed on had it ended there."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import product

from ...analysis.effects import counts_references, touched
from ...calculus.formula import Term
from ...ir.builder import Builder
from ...ir.operations import LOOPS, PURE
from ...ir.ops import Op, Region, Var, definition
from ...ir.rewrite import clone, erase_all, substitute, uses
from ...ir.types import BOOL
from ...ir.values import FALSE, TRUE, Const, Value, const
from ...scalar.folding import fold
from ..suspects.dependences import Dependences, LoopScope
from ..suspects.tolerances import Form, Guard, Tolerance
from ..terms import redefine, set_aside

_LEAVE_NO_TRACE = PURE | {"load", "if", "data", "view", "reach"}


class Outlook:
    """A copy of the code from a test to the end of its loop, for the path that ends the loop and does nothing else."""

    def __init__(self, dependences: Dependences, known: dict[Value, Value]) -> None:
        self.dependences = dependences
        self.copies = known
        self.region = Region()
        self.builder = Builder(self.region.ops)
        """Appends to the place that is reached if the path is taken."""
        self.passed: list[Op] = []
        """The originals."""
        self.conditions: list[Value] = []
        """Those on which it depends whether the path is taken."""

    def __getitem__(self, value: Value) -> Value:
        return self.copies.get(value, value)

    def follow(self, ops: list[Op]) -> bool:
        """False if there is no such path."""
        return all(map(self._follow, ops))

    def leave(self, region: Region, branch: Op) -> None:
        self.copies.update(zip(branch.results, [self[value] for value in region.yields], strict=True))

    def require(self, condition: Value, outcome: Const) -> bool:
        if isinstance(known := self[condition], Const):
            return known is outcome
        self.conditions.append(condition)
        branch = self.builder.branch(known)
        self.builder = Builder(branch.regions[0 if outcome is TRUE else 1].ops)
        self.copies[condition] = outcome
        return True

    def _follow(self, op: Op) -> bool:
        if op.opcode == "exit":
            return self.require(op.condition, FALSE)
        if op.opcode == "if" and (isinstance(self[op.condition], Const) or not self._is_quiet([op])):
            return self._take_quiet_arm(op)
        if not self._is_quiet([op]):
            return False
        self.passed.append(op)
        copy = clone(op, self.copies)
        if op.opcode in PURE and (folded := fold(copy)) is not None:
            self.copies[op.result] = folded
        else:
            erase_all(holder := Region(ops=[copy]), lambda each: not each.results and not each.regions)
            self.builder.ops += holder.ops
        return True

    def _take_quiet_arm(self, branch: Op) -> bool:
        for arm, outcome in zip(branch.regions, (TRUE, FALSE), strict=True):
            is_known = self[branch.condition] is outcome
            if (is_known or self._is_quiet(arm.ops)) and self.require(branch.condition, outcome):
                is_found = self.follow(arm.ops)
                self.leave(arm, branch)
                return is_found
        return False

    def _is_quiet(self, ops: list[Op]) -> bool:
        program = self.dependences.program
        return all(op.opcode in _LEAVE_NO_TRACE or counts_references(op, program) for op in Region(ops=ops).walk())


@dataclass(eq=False)
class Gate:
    op: Op
    """A comparison, or an inner loop that makes one for each entry, as `np.allclose` does."""
    tests: list[Tolerance]
    unmet: dict[Value, Value]
    """The values by which it learns their outcomes, and what they are if the tolerance is not met."""
    top: Op
    """The loop that it ends, or the branch that skips the loop."""
    outlook: Outlook
    results: dict[Var, Value]
    """What those of `top` are at the end of the outlook."""
    start: Op
    """Ahead of which none of its comparisons is made."""

    @property
    def is_guard(self) -> bool:
        return self.top.opcode == "if"

    def detach(self) -> dict[Var, Var]:
        """Gives the operation new variables for its verdicts. `hold_if` defines the old ones again."""
        verdicts = {old: set_aside(self.op, old) for old in [*self.op.results] if old.type is BOOL}
        renamed = dict[Value, Value](verdicts.items())
        substitute(self.outlook.region, renamed)
        self.results = {result: renamed.get(value, value) for result, value in self.results.items()}
        return verdicts

    def hold_if(self, condition: Term, verdicts: dict[Var, Var]) -> None:
        """The program then goes on as if the tolerance had not been met."""
        builder = condition.builder
        branch = builder.branch(condition.value)
        if self.op.regions:
            copies: dict[Value, Value] = {}
            branch.body.ops.append(clone(self.op, copies))
            erase_all(branch.body, lambda op: op.opcode in ("store", "fill", "exit", "call"))
            substitute(
                branch.body, {copies[value]: outcome for value, outcome in self.unmet.items() if value in copies}
            )
            branch.body.yields = [copies[plain] for plain in verdicts.values()]
        else:
            branch.body.yields = [*self.unmet.values()]
        branch.regions[1].yields = [*verdicts.values()]
        for old in verdicts:
            redefine(builder, old, branch.add_result(BOOL))


def exit_gates(scope: LoopScope, tests: list[Tolerance], solvers: Collection[Op]) -> list[Gate]:
    """In program order."""
    dependences, loop = scope.dependences, scope.loop
    tree = dependences.tree(loop)
    by_op: dict[Op, list[Tolerance]] = {}
    for test in tests:
        readers = {op for value in _unmet([test], dependences) if (op := definition(value, "fcmp", "load"))}
        if test.form is not Form.ONE_SIDED and all(tree.contains(loop, op) for op in (test.comparison.op, *readers)):
            for op in {[op, *tree.loops_around(tree.region[op], loop.body)][-1] for op in readers}:
                by_op.setdefault(op, []).append(test)
    ops = [op for op in sorted(by_op, key=tree.start.__getitem__) if op not in solvers and _can_run_again(op)]
    return [gate for op in ops if (gate := _exit_gate(op, by_op[op], scope))]


def _can_run_again(op: Op) -> bool:
    """Without its stores, for its verdicts alone."""
    inside = Region(ops=[op]).walk()
    has_stores = any(each.opcode in ("store", "fill") for each in inside)
    is_plain = not any(each.opcode == "invoke" or (each.opcode == "call" and each.results) for each in inside)
    return op.opcode != "load" and is_plain and not (has_stores and any(each.opcode == "while" for each in inside))


def _unmet(tests: list[Tolerance], dependences: Dependences) -> dict[Value, Value]:
    """Outcomes that go into an array, as for `np.all`, count where they are loaded."""
    found: dict[Value, Value] = {}
    ops = dependences.program.walk()
    for test in tests:
        result = test.comparison.op.result
        stores = (
            op for op in ops if op.opcode == "store" and (cast := definition(op.value, "zext")) and cast.value is result
        )
        arrays = {memory for op in stores for memory in touched(op)}
        loaded = [op.result for op in ops if op.opcode == "load" and touched(op) & arrays]
        found |= {value: const(value.type, not test.outcome) for value in loaded or [result]}
    return found


def _met(test: Tolerance) -> dict[Value, Value]:
    return {test.comparison.op.result: TRUE if test.outcome else FALSE}


def _exit_gate(op: Op, tests: list[Tolerance], scope: LoopScope) -> Gate | None:
    """An inner loop has met the tolerance if it gives the verdict that is sure to end the outer one."""
    if not op.regions:
        return _looking_ahead(op, tests, scope, Outlook(scope.dependences, _met(tests[0])))
    for verdict, outcome in product((result for result in op.results if result.type is BOOL), (TRUE, FALSE)):
        outlook = Outlook(scope.dependences, {})
        outlook.require(verdict, outcome)
        gate = _looking_ahead(op, tests, scope, outlook)
        if gate and len(outlook.conditions) == 1:
            return gate
    return None


def _looking_ahead(op: Op, tests: list[Tolerance], scope: LoopScope, outlook: Outlook) -> Gate | None:
    dependences, loop = scope.dependences, scope.loop
    tree = dependences.tree(loop)
    last = op
    for outer, region in dependences.enclosing(op):
        if not outlook.follow([each for each in region.ops if tree.start[each] > tree.start[last]]):
            return None
        if outer is loop:
            break
        outlook.leave(region, outer)
        outlook.copies[outer.condition] = TRUE if region is outer.body else FALSE
        last = outer
    if not outlook.require(loop.body.yields[0], FALSE):
        return None
    results = {each.final: outlook[each.following] for each in loop.carried()}
    results[loop.result] = outlook.builder.add(loop.loop_index, 1)
    return Gate(op, tests, _unmet(tests, dependences), loop, outlook, results, loop)


def guard_gates(guards: list[Guard]) -> list[Gate]:
    by_op: dict[tuple[Op, Op], list[Guard]] = {}
    for guard in (each for each in guards if each.tolerance.form is not Form.ONE_SIDED):
        dependences = guard.scope.dependences
        region = dependences.tree(guard.branch).region[guard.branch]
        for value in _unmet([guard.tolerance], dependences):
            assert isinstance(value, Var) and value.op is not None
            around = (value.op, *(outer for outer, _ in dependences.enclosing(value.op)))
            if op := next((each for each in around if each in region.ops and each is not guard.branch), None):
                same = by_op.setdefault((op, guard.branch), [])
                if guard not in same:
                    same.append(guard)
    return [gate for (op, _), same in by_op.items() if (gate := _guard_gate(op, same))]


def _guard_gate(op: Op, guards: list[Guard]) -> Gate | None:
    guard, tests = guards[0], [each.tolerance for each in guards]
    dependences, branch = guard.scope.dependences, guard.branch
    tree = dependences.tree(branch)
    if not _only_gives_verdicts(op, dependences) or _is_used_later(op, guard):
        return None
    outlook = Outlook(dependences, {} if op.regions else _met(tests[0]))
    between = [each for each in tree.region[op].ops if tree.start[op] < tree.start[each] < tree.start[branch]]
    skips = TRUE if guard.skip is branch.body else FALSE
    if not (outlook.follow(between) and outlook.require(branch.condition, skips) and outlook.follow(guard.skip.ops)):
        return None
    outlook.leave(guard.skip, branch)
    results = {result: outlook[result] for result in branch.results}
    start = min([op, *(each.holder or op for each in guards)], key=tree.start.__getitem__)
    return Gate(op, tests, _unmet(tests, dependences), branch, outlook, results, start)


def _only_gives_verdicts(op: Op, dependences: Dependences) -> bool:
    """Its other results would be those of the path that skips the loop, and a call may free what it has read."""
    others = {result for result in op.results if result.type is not BOOL}
    is_used = any(not others.isdisjoint(uses(each)) for each in dependences.tree(op).root.walk())
    return not is_used and all(each.opcode in _LEAVE_NO_TRACE | LOOPS for each in Region(ops=[op]).walk())


def _is_used_later(test: Op, guard: Guard) -> bool:
    """Other than to choose among pointers, which stay those of the path that ran."""
    tree = guard.scope.dependences.tree(guard.branch)
    region = tree.region[test]
    decided: set[Value] = {*test.results}
    for op in region.walk():
        is_inside = op is guard.branch or tree.contains(guard.branch, op)
        operands = [*op.args, *(value for inner in op.regions for value in inner.yields)]
        if is_inside or decided.isdisjoint(operands):
            continue
        if op.opcode not in PURE:
            return True
        if not (definition(op.result, "select") and op.result.type.is_pointer):
            decided.add(op.result)
    return not decided.isdisjoint(region.yields)
