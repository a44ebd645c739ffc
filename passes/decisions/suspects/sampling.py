"""Runs pieces of the function as it is compiled, on made-up numbers, to learn how they behave around a special point.

Whether a formula tends to its special case, and how fast, is a question for computer algebra that sample values
answer as well. Every unknown gets an arbitrary value, the same each time, and every loop runs once. No derivative
comes from this: it only picks the decisions that get a second look when the program runs.
"""

import math
import random
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ...analysis.effects import touched
from ...analysis.overwrites import base_of
from ...ir.memory import Memory
from ...ir.operations import LOOPS, PURE
from ...ir.ops import Op, Var, definition
from ...ir.types import BOOL
from ...ir.values import Const, Value, is_undef
from ..gaps import Gap
from .arithmetic import compute, operand_for, stands_for
from .dependences import Dependences

RANGES = ((0.3, 0.9), (1.2, 2.5), (0.2, 3.0))
"""Where the unknowns lie, in one attempt after another, since a formula may be defined only for some."""
STEPS = (2.0**-7, 2.0**-17)
_DEEPEST = 12


@dataclass
class Setting:
    """The unknowns of one attempt. Beyond `scope`, if there is one, only arithmetic is followed."""

    dependences: Dependences
    site: Op
    scope: Op | None
    bounds: tuple[float, float]
    draws: dict[Hashable, float] = field(default_factory=dict)
    cut: dict[Value, bool] = field(default_factory=dict)
    steps: int = 0
    factor: int = 0
    """Which of two differentiated factors makes their product zero."""

    def __post_init__(self) -> None:
        self.random = random.Random(0)
        self.tree = self.dependences.tree(self.site)
        self.around = self.dependences.enclosing(self.site)
        loops = [op for op, _ in self.around if op.opcode in LOOPS]
        self.indices = {loop.loop_index for loop in (loops if self.scope else loops[1:])}
        self.params = {p for loop in loops for p in loop.body.params[1:] if self.scope or not p.type.is_pointer}

    def draw(self, key: Hashable, is_float: bool = True) -> Any:
        if key not in self.draws:
            self.draws[key] = self.random.uniform(*self.bounds) if is_float else self.random.randrange(5, 10)
        return self.draws[key]

    def covers(self, op: Op) -> bool:
        return op in self.tree.region and (self.scope is None or self.scope is op or self.tree.contains(self.scope, op))


class Sample:
    """The program's values on the way to the setting's site, where a gap is `offset` or some arrays are shifted."""

    def __init__(
        self,
        setting: Setting,
        gap: Gap | None = None,
        offset: float = 0.0,
        given: dict[Value, Any] | None = None,
        shifts: dict[Memory, float] | None = None,
    ) -> None:
        self.shifts = shifts or {}
        self.setting = setting
        self.dependences = setting.dependences
        self.values: dict[Value, Any] = dict(given or {})
        self.contents: dict[int, float] = {}
        self.scaled: dict[Memory, float] = {}
        self.depth = 0
        self.values |= {op.condition: arm is op.body for op, arm in setting.around if op.opcode == "if"}
        if gap:
            fixed = dict(self.values)
            self._open(gap, offset)
            self.values |= fixed

    def _open(self, gap: Gap, offset: float) -> None:
        if gap.magnitude:
            for leaf in gap.magnitude.leaves:
                if load := definition(leaf, "load"):
                    self.scaled |= dict.fromkeys(touched(load), offset)
                else:
                    self._solve(leaf, offset * self.setting.draw(leaf))
        elif gap.left in self.dependences.varied:
            self._solve(gap.left, self(gap.right) + offset)
        else:
            self._solve(gap.right, self(gap.left) - offset)

    def _solve(self, value: Value, wanted: float) -> None:
        """Chooses the unknowns behind `value`, as far as that is easy, so that other uses of them fit."""
        op = definition(value, "fadd", "fsub", "fneg", "fmul", "fdiv", "fpext", "load")
        if op and op.opcode == "load":
            self.contents[self(op.address)] = wanted
        elif op and len(op.args) == 1:
            self._solve(op.value, -wanted if op.opcode == "fneg" else wanted)
        elif op and op.left is not op.right:
            is_left = op.left in self.dependences.varied
            if op.opcode == "fmul" and op.right in self.dependences.varied:
                is_left = is_left and self.setting.factor == 0
            unknown, other = (op.left, self(op.right)) if is_left else (op.right, self(op.left))
            if (operand := operand_for(op.opcode, wanted, other, is_left)) is not None:
                self._solve(unknown, operand)
        self.values[value] = wanted

    def __call__(self, value: Value) -> Any:
        if value not in self.values:
            self.setting.steps += 1
            try:
                self.values[value] = self._compute(value)
            except (ArithmeticError, ValueError, TypeError):
                self.values[value] = math.nan if value.type.is_float else 0
        return self.values[value]

    def result(self) -> float:
        """All the function's outputs in one number."""
        return float(sum(self(value) / (1 + place / 7) for place, value in enumerate(self.dependences.outputs)))

    def _unknown(self, value: Value) -> Any:
        if value.type.is_pointer:
            return int(self.setting.draw(value) * 2**40) << 12
        return (
            self.setting.draw(value, is_float=False) % 2
            if value.type is BOOL
            else self.setting.draw(value, value.type.is_float)
        )

    def _compute(self, value: Value) -> Any:
        setting = self.setting
        if isinstance(value, Const):
            if value.number is not None:
                return value.number
            return math.nan if is_undef(value) and value.type.is_float else self._unknown(value)
        assert isinstance(value, Var)
        if value in self.dependences.carried:
            loop, variable = self.dependences.carried[value]
            if value in setting.params or not setting.covers(loop):
                return self._unknown(value)
            return self(variable.initial if value is variable.param else variable.following)
        if (op := value.op) is None:
            is_index = value not in setting.indices and value not in setting.tree.root.params
            return 0 if is_index else self._unknown(value)
        if setting.covers(op) or op.opcode == "load":
            return self._result(op, value)
        if op.opcode not in PURE or setting.cut.setdefault(value, self.depth > _DEEPEST):
            return self._unknown(value)
        self.depth += 1
        try:
            return self._result(op, value)
        finally:
            self.depth -= 1

    def _result(self, op: Op, value: Var) -> Any:
        opcode = op.opcode
        if opcode == "if":
            return self(op.regions[0 if self(op.condition) else 1].yields[op.results.index(value)])
        if opcode == "select":
            return self(op.chosen if self(op.condition) else op.otherwise)
        if opcode == "load":
            return self._load(op)
        if (operand := stands_for(op)) is not None:
            return self(operand)
        is_scalar = opcode in PURE and opcode not in ("bitcast", "pure_call", "extractvalue", "insertvalue")
        if is_scalar and (result := compute(op, [*map(self, op.args)])) is not None:
            return result
        return 1 if opcode in LOOPS else self._unknown(value)

    def _load(self, load: Op) -> Any:
        if self(load.address) in self.contents:
            return self.contents[self(load.address)]
        if (result := self._from_rule(load)) is not None:
            return result
        found = self.stored(self(load.address), touched(load), before=self.setting.tree.start.get(load, 0))
        if found is not None and found.type is load.result.type:
            return self(found)
        return (
            self.initial(self(load.address), touched(load)) if load.result.type.is_float else self._unknown(load.result)
        )

    def _from_rule(self, load: Op) -> float | None:
        """The result of a library function that has a rule, which passes through a slot just ahead of the load."""
        tree = self.setting.tree
        writers = (op for memory in touched(load) for op in self.dependences.writers[memory])
        earlier = [op for op in writers if tree.start.get(op, math.inf) < tree.start.get(load, 0)]
        marker = max(earlier, key=tree.start.__getitem__, default=None)
        if marker is None or marker.opcode != "call" or tree.region[marker] is not tree.region[load]:
            return None
        external = self.dependences.program.external(marker)
        if external is None or external.evaluate is None:
            return None
        return external.evaluate(lambda position: self(marker.arguments[position]))

    def initial(self, address: int, memories: Iterable[Memory]) -> float:
        """What was there before the scope."""
        if address in self.contents:
            return self.contents[address]
        for memory in memories:
            if memory in self.shifts:
                return float(self.setting.draw(address) + self.shifts[memory])
            if memory in self.scaled:
                return float(self.scaled[memory] * self.setting.draw(address))
            writers = self.dependences.writers[memory]
            if any(op.opcode == "fill" for op in writers) and any(map(self.setting.covers, writers)):
                return 0.0
        return float(self.setting.draw(address))

    def stored(self, address: int, memories: Iterable[Memory], before: int) -> Value | None:
        """The last value that the scope has put there. An array that it has made itself counts as one place."""
        setting, tree = self.setting, self.setting.tree
        stores = [op for memory in memories for op in self.dependences.writers[memory] if op.opcode == "store"]
        stores = [op for op in stores if setting.covers(op) and tree.start[op] < before and not op.is_noted]
        stores = sorted(filter(self.runs, stores), key=tree.start.__getitem__, reverse=True)
        exact = (op for op in stores if self(op.address) == address)
        made = (op for op in stores if (site := definition(base_of(op.address), "call")) and setting.covers(site))
        store = next(exact, None) or next(made, None)
        return store.value if store else None

    def runs(self, op: Op) -> bool:
        branches = ((outer, arm) for outer, arm in self.dependences.enclosing(op) if outer.opcode == "if")
        return all(
            bool(self(outer.condition)) == (arm is outer.body) for outer, arm in branches if self.setting.covers(outer)
        )


def order_of(difference: Callable[[float], float], scale: float) -> float | None:
    """The `k` of a difference that is `c * t**k` around zero. Infinite if it is nothing, and None if neither."""
    for step in STEPS:
        far, near = difference(step), difference(step / 2)
        if abs(far) <= 1e-13 * scale:
            return math.inf if step is STEPS[0] else None
        if not far * near > 0 or abs(far) <= abs(near):
            continue
        order = math.log2(far / near)
        if round(order) >= 1 and abs(order - round(order)) < 0.03:  # nor `t * log(t)`
            between = difference(0.7 * step) / far / 0.7 ** round(order)
            if abs(between - 1) > 0.2:  # a rounding error can halve exactly with the step
                continue
            mirrored = difference(-step) / far * (-1) ** round(order)
            return round(order) if math.isnan(mirrored) or 0.8 < mirrored < 1.25 else None
    return None
