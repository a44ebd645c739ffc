"""Code sinking: moves the work on a cotangent into the one arm of a branch where it is not zero.

    for j in range(n):                              for j in range(n):
        dr = g(j) if r[j] < cutoff else 0               if r[j] < cutoff:
        dx[j, 0] += dr * a                  =>              dr = g(j)
        total += dr * b                                     dx[j, 0] += dr * a
                                                            total += dr * b

The reverse sweep is linear in its cotangents, and zero times any slope is zero, so the other arm would only add zeros.
An update or a load moves up only past operations that commute with it.

Iterations that the function skips are then as cheap in its derivative. But the loop stays scalar, so this is left to
loops whose updates are strided or scattered, where vectors gain little.
"""

from ..ir.operations import PURE
from ..ir.ops import Op, Region, Var
from ..ir.rewrite import Rewriter
from ..ir.values import Value, number_of, zero
from ..loops.inner_loops import InnerLoop, for_each_inner_loop
from ..loops.noalias import may_alias
from ..scalar.dead_code import remove_dead_code

_KEEP_ZERO = ("fmul", "fneg", "fpext", "fptrunc")
_LOADS = ("load", "tape.load")


def skip_zero_cotangents(body: Region) -> None:
    branches: list[tuple[Op, Region]] = []

    def find(loop: InnerLoop) -> None:
        if any(_is_scattered(loop, op) for op in loop.inside if op.opcode == "accumulate"):
            branches.extend((op, region) for region in loop.op.body.regions() for op in region.ops if op.is_mirror)

    for_each_inner_loop(body, find)
    for branch, region in branches:  # outer ones first, so that an inner one goes on with what they gave it
        if (idle := _idle_arm(branch)) is not None:
            with Rewriter(region) as rewriter:
                _Sinker(branch, idle, rewriter).take(region.ops[region.ops.index(branch) + 1 :])
    if branches:
        remove_dead_code(body)


def _is_scattered(loop: InnerLoop, update: Op) -> bool:
    stride = loop.stride(update)
    return stride is None or abs(stride) > update.accessed_type.size


def _is_zero(value: Value | None) -> bool:
    return value is not None and value.type.holds_floats and (value is zero(value.type) or number_of(value) == 0)


def _idle_arm(branch: Op) -> Region | None:
    return next((arm for arm in branch.regions if not arm.ops and any(map(_is_zero, arm.yields))), None)


class _Sinker:
    def __init__(self, branch: Op, idle: Region, rewriter: Rewriter) -> None:
        self.branch = branch
        self.idle = idle
        self.busy = next(arm for arm in branch.regions if arm is not idle)
        self.rewriter = rewriter
        self.if_idle: dict[Value, Value] = dict(zip(branch.results, idle.yields, strict=True))
        self.if_busy: dict[Value, Value] = dict(zip(branch.results, self.busy.yields, strict=True))
        self.later: set[Value] = set()  # defined after the branch
        self.movable: set[Value] = set()  # of those, what the busy arm could compute
        self.effects: list[Op] = []  # what stands between the branch and the operation at hand

    def take(self, following: list[Op]) -> None:
        for op in following:
            can_move = self._can_move(op)
            self.later.update(op.results)
            if can_move and op.opcode == "accumulate" and _is_zero(self.if_idle.get(op.value)):
                self.busy.ops.append(op.copy([self._in_busy_arm(arg) for arg in op.args]))
                self.rewriter.erase(op)
                continue
            if can_move:
                self.movable.update(op.results)
            if can_move and op.opcode in PURE and (known := self._result_if_idle(op)):
                self._make_result(op, known)
            self.effects += [each for each in Region([], [op]).walk() if each.opcode not in PURE and not each.regions]

    def _can_move(self, op: Op) -> bool:
        if any(arg in self.later and arg not in self.movable for arg in op.args):
            return False
        if op.opcode in PURE:
            return all(each.opcode != "exit" for each in self.effects)
        return op.opcode in (*_LOADS, "accumulate") and op.is_plain and all(_commute(op, e) for e in self.effects)

    def _result_if_idle(self, op: Op) -> Value | None:
        """Of an operation on a zero cotangent, if that needs no computing."""
        operands = [op.chosen, op.otherwise] if op.opcode == "select" else op.args
        if not any(_is_zero(self.if_idle.get(operand)) for operand in operands):
            return None
        others = [value for operand in operands if not _is_zero(value := self.if_idle.get(operand, operand))]
        if op.opcode in _KEEP_ZERO or (op.opcode in ("fadd", "select") and not others):
            return zero(op.result.type)
        if op.opcode == "fadd" and self.later.isdisjoint(others):
            return others[0]
        return None

    def _make_result(self, op: Op, if_idle: Value) -> None:
        self.if_idle[op.result] = if_idle
        self.idle.yields.append(if_idle)
        self.busy.yields.append(self._in_busy_arm(op.result))
        self.rewriter.replace(op, self.branch.add_result(op.result.type))

    def _in_busy_arm(self, value: Value) -> Value:
        if value in self.later and value not in self.if_busy:
            assert isinstance(value, Var) and value.op is not None
            copy = value.op.copy([self._in_busy_arm(arg) for arg in value.op.args])
            self.busy.ops.append(copy)
            self.if_busy[value] = copy.result
        return self.if_busy.get(value, value)


def _commute(left: Op, right: Op) -> bool:
    are_alike = left.opcode == right.opcode and right.is_plain  # two loads, or two updates
    return are_alike or not may_alias(left, right)
