"""One walk that folds, shares common subexpressions, hoists loop invariants and flattens trivial control flow."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from ..ir.builder import Builder
from ..ir.operations import INT_DIVISIONS, PURE
from ..ir.ops import Op, Region, Var, definition
from ..ir.values import FALSE, TRUE, Const, Value, i64, integer_of, is_undef
from .dead_code import remove_dead_code
from .folding import fold

_FREE = frozenset({"add", "sub", "mul", "shl", "offset", "icmp", "select"})


def simplify(body: Region) -> None:
    _Simplifier().visit(body, is_loop=False)
    remove_dead_code(body)


@dataclass
class _Scope:
    ops: list[Op]
    is_loop: bool
    computed: list[Hashable] = field(default_factory=list)


class _Simplifier:
    def __init__(self) -> None:
        self.scopes: list[_Scope] = []
        self.level: dict[Value, int] = {}
        self.replaced: dict[Value, Value] = {}
        self.known: dict[Value, Const] = {}  # the conditions of the enclosing branches
        self.available: dict[Hashable, Op] = {}

    def resolve(self, value: Value) -> Value:
        value = self.replaced.get(value, value)
        return self.known.get(value, value)

    def visit(self, region: Region, is_loop: bool) -> None:
        ops = region.detach()
        self.level.update(dict.fromkeys(region.params, len(self.scopes)))
        self.scopes.append(_Scope(region.ops, is_loop))
        self._emit_all(ops)
        region.yields = [self.resolve(value) for value in region.yields]
        for key in self.scopes.pop().computed:
            del self.available[key]

    def _emit_all(self, ops: list[Op]) -> None:
        for op in ops:
            op.args = list(map(self.resolve, op.args))
            if op.opcode in PURE and op.results:
                self._pure(op)
            elif op.opcode == "if":
                self._branch(op)
            elif op.regions:
                self._loop(op)
            elif op.opcode != "exit" or op.condition is not FALSE:
                self._place(op, len(self.scopes) - 1)

    def _place(self, op: Op, level: int) -> None:
        self.scopes[level].ops.append(op)
        self.level.update(dict.fromkeys(op.results, level))

    def _pure(self, op: Op) -> None:
        if (folded := fold(op)) is not None:
            self.replaced[op.result] = folded
            return
        key: tuple[Hashable, ...] = (op.opcode, op.result.type, *op.args)
        for name in op.operation.attributes:
            key += (getattr(op, name),)
        if earlier := self.available.get(key):
            if op.flags != earlier.flags:
                earlier.flags = " ".join(flag for flag in earlier.flags.split() if flag in op.flags.split())
            self.replaced[op.result] = earlier.result
            return
        level = len(self.scopes) - 1
        if may_run_early(op):
            needed = max((self.level.get(arg, 0) for arg in op.args), default=0)
            level = next((outer for outer in range(needed, level) if self.scopes[outer + 1].is_loop), level)
            if op.opcode in _FREE and not op.result.type.is_float:  # out of branches too, so that counts need no saving
                level = needed
        self._place(op, level)
        self.available[key] = op
        self.scopes[level].computed.append(key)

    def _inline(self, region: Region, results: list[Var], skip: int = 0) -> None:
        self._emit_all(region.ops)
        self.replaced.update(zip(results[skip:], map(self.resolve, region.yields[skip:]), strict=True))

    def _branch(self, op: Op) -> None:
        if (negation := definition(op.condition, "xor")) and negation.right is TRUE:
            op.condition = self.resolve(negation.left)
            op.regions = op.regions[::-1]
        condition = op.condition
        if isinstance(condition, Const):
            then, otherwise = op.regions
            self._inline(then if condition is TRUE else otherwise, op.results)
            return
        for region, truth in zip(op.regions, (TRUE, FALSE), strict=True):
            self.known[condition] = truth
            self.visit(region, is_loop=False)
        del self.known[condition]
        level = len(self.scopes) - 1
        self._place(op, level)
        builder = Builder([], op.location)
        choices = {}
        for result, *values in zip(op.results, *(region.yields for region in op.regions), strict=True):
            if all(self.level.get(value, 0) <= level for value in values):
                choices[result] = builder.select(condition, *values)
        self._emit_all(builder.ops)
        self.replaced.update({result: self.resolve(choice) for result, choice in choices.items()})

    def _loop(self, op: Op) -> None:
        body = op.body
        runs_once = integer_of(op.count) == 1 if op.opcode == "for" else body.yields[0] is FALSE
        if runs_once and not any(inner.opcode == "turn" for inner in body.ops):
            self.replaced.update(zip([op.result, *body.params], [i64(1), i64(0), *op.rest], strict=True))
            self._inline(body, op.results, skip=1)
            return
        if op.opcode == "for":
            self.replaced[op.result] = op.count
        for initial, param, following, final in op.carried():
            if following is param or following is initial:
                self.replaced[param] = self.replaced[final] = initial
        self.visit(body, is_loop=True)
        self._place(op, len(self.scopes) - 1)
        firsts: dict[Value, Value] = {}
        for _, _, following, final in op.carried():
            if (first := firsts.setdefault(following, final)) is not final and final not in self.replaced:
                self.replaced[final] = self.resolve(first)
            if self.level.get(following, 0) < len(self.scopes) and not is_undef(following):
                self.replaced[final] = following


def may_run_early(op: Op) -> bool:
    if op.opcode in INT_DIVISIONS:
        return integer_of(op.right) not in (None, 0, -1)
    return op.opcode != "pure_call" or (op.callee or "").startswith("llvm.")
