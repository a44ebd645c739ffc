"""Runs the function as it is compiled, or a stretch of it, on short arrays of made-up numbers.

A `Sample` takes one entry for all, and so cannot see what a mask drops or what a matrix does. A trial can, but costs
more, and gives up on large code. Errors are ignored and long loops cut short; what that leaves unwritten reads as
NaN. As with samples, no derivative comes from this.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...analysis.effects import touched
from ...interface import TRIAL_LENGTH, Effect, Guess
from ...ir.operations import LOOPS, MARKERS, PURE
from ...ir.ops import Op, Region, definition
from ...ir.types import Type
from ...ir.values import Const, Value, is_undef
from .arithmetic import compute, stands_for
from .dependences import Dependences
from .stretches import Stretch

_MOST_STEPS = 30_000
_LONGEST_LOOP, _LONGEST_NEST = 64, 9
"""A loop with more iterations, or one around other loops, stops after `TRIAL_LENGTH`."""
_DEEPEST = 60
_BLOCK = 1 << 32
_IGNORED = frozenset({"exit", "view", "reach", "tape.keep", "fence"})
_MAKES_MEMORY = (Effect.ALLOCATES, Effect.ALLOCATES_RESIZABLE, Effect.ALLOCATES_RAW, Effect.REPLACES)
_ADOPTS = ("irad.adopt", "irad.claim", "irad.resized")


class TooLong(Exception):
    pass


class Traced(float):
    """A differentiated number, which knows how it came about. A trial can pin it to another value, by its key."""

    key: Hashable
    op: Op | None
    operands: Sequence[Any]

    @classmethod
    def of(cls, number: float, key: Hashable, op: Op | None = None, operands: Sequence[Any] = ()) -> "Traced":
        traced = cls(number)
        traced.key, traced.op, traced.operands = key, op, operands
        return traced


@dataclass
class Stage:
    """What the trials of one attempt have in common."""

    dependences: Dependences
    bounds: tuple[float, float]
    forced: Mapping[Op, bool] = field(default_factory=dict)
    """Branches that go this way whatever their condition is."""
    stretch: Stretch | None = None
    """The part to run, if not the whole function. What it takes from the rest is made up too."""
    is_lenient: bool = False
    """Whether an operation that is undefined for the made-up numbers is replaced by some smooth function."""
    undefined: set[Op] = field(default_factory=set)
    draws: dict[Hashable, float] = field(default_factory=dict)
    blocks: dict[Hashable, int] = field(default_factory=dict)
    steps: int = 0

    def __post_init__(self) -> None:
        self.random = random.Random(0)
        self.results = self.stretch.results(self.dependences) if self.stretch else []
        loops = [op for op in self.dependences.program.walk() if op.opcode in LOOPS]
        self.nests = {op for op in loops if _holds_loops(op)}
        self.indices = {op.loop_index for op in loops}

    def draw(self, key: Hashable) -> float:
        if key not in self.draws:
            self.draws[key] = self.random.uniform(*self.bounds)
        return self.draws[key]

    def block(self, key: Hashable) -> int:
        """The address of memory that was there before the function."""
        return self.blocks.setdefault(key, (len(self.blocks) + 1) * _BLOCK)


def _holds_loops(op: Op) -> bool:
    return any(inner.opcode in (*LOOPS, "invoke") for inner in op.body.walk())


class _Memory:
    """One number at each address. What the function has made lies at negative ones."""

    def __init__(self, stage: Stage, pins: Mapping[Hashable, float]) -> None:
        self.stage = stage
        self.pins = pins
        self.contents: dict[int, dict[int, Any]] = defaultdict(dict)
        self.filled: dict[int, list[tuple[range, int]]] = defaultdict(list)
        self.slots: dict[int, Type] = {}
        self.made = 0

    def allocate(self) -> int:
        self.made += 1
        return -self.made * _BLOCK

    def stored(self, address: int) -> Any:
        found = self.contents[address // _BLOCK].get(address)
        if found is None:
            return next((byte for span, byte in self.filled[address // _BLOCK][::-1] if address in span), None)
        return found

    def load(self, address: int, is_float: bool) -> Any:
        if (found := self.stored(address)) is not None:
            if isinstance(found, float) == is_float:
                return found
            return (math.nan if found else 0.0) if is_float else 0
        return self.initial(address) if is_float else 0

    def initial(self, address: int) -> float:
        return math.nan if address < 0 else self.pins.get(address, self.stage.draw(address))

    def store(self, address: int, value: float) -> None:
        self.contents[address // _BLOCK][address] = value

    def copy(self, target: int, source: int, size: int) -> None:
        for address, value in [*self.contents[source // _BLOCK].items()]:
            if 0 <= address - source < size:
                self.store(target + address - source, value)

    def put(self, slot: int, scalars: Sequence[float]) -> None:
        if slot not in self.slots:
            raise ArithmeticError
        for (_, offset, _), scalar in zip(self.slots[slot].leaves(), scalars, strict=False):
            self.store(slot + offset, scalar)

    def fill(self, address: int, byte: int, size: int) -> None:
        span, block = range(address, address + size), address // _BLOCK
        self.contents[block] = {each: value for each, value in self.contents[block].items() if each not in span}
        self.filled[block].append((span, byte))


class Trial:
    """With `path`, comparisons of floats come out as they did in that trial, except for those in `free`."""

    def __init__(
        self,
        stage: Stage,
        pins: Mapping[Hashable, float] | None = None,
        path: "Trial | None" = None,
        free: frozenset[Op] = frozenset(),
        traces: bool = False,
    ) -> None:
        """Without `pins`, or if it `traces`, it finds what could be pinned. Raises `TooLong`."""
        self.stage, self.dependences = stage, stage.dependences
        self.is_tracing = traces or pins is None
        self.pins = pins or {}
        self.path, self.free = path, free
        self.memory = _Memory(stage, self.pins)
        self.compared: dict[Op, list[tuple[Any, Any, int]]] = defaultdict(list)
        """The two sides and the outcome, each time."""
        self.outputs: list[float] = []
        self.has_guessed = False
        self._results: set[int] = set()
        """The entries that it has written, of arguments whose final contents count."""
        self._counts: Counter[Op] = Counter()
        self._values: dict[Value, Any] = {}
        self._last_step, self._depth = stage.steps + _MOST_STEPS, 0
        body = self.dependences.program.root.body
        self._values.update((param, self._parameter(place, param)) for place, param in enumerate(body.params))
        try:
            ops = stage.stretch.ops if stage.stretch else body.ops
            self.outputs += self._run(Region(ops=ops, yields=[*stage.results]), ())
        except (ArithmeticError, LookupError, TypeError, ValueError):  # a call has failed, or has been given garbage
            self.outputs.append(math.nan)

    @cached_property
    def results(self) -> list[float]:
        """The function's outputs, and one number for all that it has changed in its arguments."""
        memory = self.memory
        changes = ((memory.load(each, True) - memory.initial(each)) * self.stage.draw(-each) for each in self._results)
        return [*self.outputs, sum(changes)]

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.results))

    def ties(self) -> Counter[Op]:
        """How often each comparison has had equal sides."""
        return Counter(op for op, times in self.compared.items() for left, right, _ in times if left == right)

    def _parameter(self, place: int, param: Value) -> Any:
        if param.type.is_float:
            return self.stage.draw(param)
        sizes = self.dependences.program.request.trial_sizes
        return self.stage.block(param) if param.type.is_pointer else sizes.get(place, _integer(param.type))

    def _get(self, value: Value) -> Any:
        if value not in self._values:
            self._values[value] = self._constant(value) if isinstance(value, Const) else self._outside(value)
        return self._values[value]

    def _outside(self, value: Value) -> Any:
        """Arithmetic ahead of the stretch is followed, so that sizes and addresses fit each other."""
        op = definition(value, *PURE, *MARKERS, "input", "alloca", "load")
        is_cut = op is None or (op.opcode == "load" and not value.type.is_float) or self._depth > _DEEPEST // 2
        if op is not None and not is_cut:
            self._depth += 1
            result = self._result(op, [*map(self._get, op.args)])
            self._depth -= 1
            return result
        if value in self.stage.indices:
            return 1
        if not value.type.is_float:
            return self.stage.block(value) if value.type.is_pointer else _integer(value.type)
        number = self.pins.get(value, self.stage.draw(value))
        return Traced.of(number, value) if self.is_tracing and value in self.dependences.varied else number

    def _constant(self, value: Const) -> Any:
        if value.number is not None:
            return value.number
        if value.type.is_aggregate:
            return {path: 0.0 if leaf.is_float else 0 for path, _, leaf in value.type.leaves()}
        if value.type.is_float:
            return math.nan
        return 0 if is_undef(value) or value.text == "null" else self.stage.block(value)

    def _run(self, region: Region, args: Sequence[Any]) -> list[Any]:
        values = self._values
        values.update(zip(region.params, args, strict=True))
        self.stage.steps += len(region.ops) + 1
        self._depth += 1
        if self.stage.steps > self._last_step or self._depth > _DEEPEST:
            raise TooLong
        for op in region.ops:
            if op.opcode in _IGNORED:
                continue
            operands = [*map(self._get, op.args)]
            if op.regions or op.opcode == "invoke":
                values.update(zip(op.results, self._enter(op, operands), strict=True))
            elif op.results:
                values[op.result] = self._result(op, operands)
            else:
                self._effect(op, operands)
        self._depth -= 1
        return [*map(self._get, region.yields)]

    def _enter(self, op: Op, operands: list[Any]) -> list[Any]:
        if op.opcode == "if":
            return self._run(op.regions[0 if self.stage.forced.get(op, operands[0]) else 1], ())
        if op.opcode == "invoke":
            callers, self._values = self._values, {}
            results = self._run(op.invoked.body, operands)
            self._values = callers
            return results
        count, *carried = operands
        longest = _LONGEST_NEST if op in self.stage.nests else _LONGEST_LOOP
        if op.opcode == "while":
            count = longest
        elif not 0 < count <= longest:
            count = TRIAL_LENGTH if count > 0 else 1
        for index in range(count):
            again, *carried = self._run(op.body, [index, *carried])
            if not again:
                break
        return [index + 1, *carried]

    def _result(self, op: Op, operands: list[Any]) -> Any:
        opcode = op.opcode
        if opcode == "select":
            return operands[1] if operands[0] else operands[2]
        if opcode == "load":
            return self._load(op, operands[0])
        if opcode == "fcmp":
            return self._compare(op, operands)
        if opcode == "input":
            return self._pinned(op, operands[0])
        if (operand := stands_for(op)) is not None:
            return float(self._get(operand)) if vars(op).get("function") == "stop" else self._get(operand)
        if opcode == "insertvalue":
            whole, part = operands
            parts = part if isinstance(part, dict) else {(): part}
            return whole | {(*op.path, *path): scalar for path, scalar in parts.items()}
        if opcode == "extractvalue":
            size = len(op.path)
            parts = {path[size:]: scalar for path, scalar in operands[0].items() if path[:size] == op.path}
            return parts.get((), parts)
        if opcode in PURE:
            if (result := compute(op, operands)) is None:
                if opcode == "pure_call" and len(operands) == 1:  # such as the number of a thread
                    return 1
                raise ArithmeticError
            return (
                self._pinned(op, self._defined(op, result, operands), operands) if op.result.type.is_float else result
            )
        return self._pointer(op, operands) if opcode != "call" else self._call(op, operands[1:])

    def _pointer(self, op: Op, operands: list[Any]) -> Any:
        """A handle is the address of its own data."""
        if op.opcode == "data":
            return operands[-1]
        if op.opcode in MARKERS or op.opcode == "snapshot":
            return operands[0]
        if op.opcode not in ("alloca", "shadow.scratch", "shadow.block"):
            raise ArithmeticError
        address = self.memory.allocate()
        if op.opcode == "alloca":
            self.memory.slots[address] = op.element
        return address

    def _defined(self, op: Op, number: float, operands: list[Any]) -> float:
        if not (self.stage.is_lenient and op.opcode == "math" and math.isnan(number)):
            return number
        if self.is_tracing:
            self.stage.undefined.add(op)
        self.has_guessed = True
        return 2 + math.atan(sum(operands)) if op in self.stage.undefined else number

    def _pinned(self, op: Op, number: float, operands: Sequence[Any] = ()) -> float:
        if op.result not in self.dependences.varied:
            return number
        self._counts[op] += 1
        key = op, self._counts[op]
        if not self.is_tracing:
            return self.pins.get(key, number)
        return Traced.of(number, key, op, operands) if not operands or Traced in map(type, operands) else number

    def _compare(self, op: Op, operands: list[Any]) -> int:
        left, right = operands
        earlier = self.path.compared.get(op, ()) if self.path and op not in self.free else ()
        count = len(self.compared[op])
        outcome: int = earlier[count][2] if count < len(earlier) else compute(op, operands)
        self.compared[op].append((left, right, outcome))
        return outcome

    def _load(self, load: Op, address: int) -> Any:
        type = load.result.type
        if type.is_aggregate:
            return {path: self.memory.load(address + offset, leaf.is_float) for path, offset, leaf in type.leaves()}
        if address > 0 and self.memory.stored(address) is None:
            return self._initial(load, address)
        number = self.memory.load(address, type.is_float)
        writers = (op for memory in touched(load) for op in self.dependences.writers[memory])
        is_from_rule = type.is_float and any(op.opcode == "call" for op in writers)
        return self._pinned(load, number) if is_from_rule else number

    def _initial(self, load: Op, address: int) -> Any:
        """The integers of an array count up, so that they can serve as indices. Those of an object may be sizes."""
        type = load.result.type
        if type.is_float:
            number = self.memory.load(address, True)
            is_traced = self.is_tracing and load.result in self.dependences.varied
            return Traced.of(number, address) if is_traced else number
        if type.is_pointer:
            return self.stage.block(address)
        is_object = any(memory.mixed for memory in touched(load))
        return _integer(type) if is_object or type.size == 1 else address % _BLOCK // type.size % TRIAL_LENGTH

    def _effect(self, op: Op, operands: list[Any]) -> None:
        if op.opcode == "store":
            value, address = operands
            for path, offset, leaf in op.value.type.leaves():
                self.memory.store(address + offset, value[path] if path else value)
                if leaf.is_float and not touched(op).isdisjoint(self.dependences.flows.outputs):
                    self._results.add(address + offset)
        elif op.opcode == "fill":
            self.memory.fill(*operands)
        elif op.opcode == "output":
            self.outputs.append(operands[0])
        elif op.opcode == "call":
            self._call(op, operands[1:])
        else:
            raise ArithmeticError

    def _call(self, op: Op, args: list[Any]) -> Any:
        external = self.dependences.program.external(op)
        if external and external.imitation:
            self.has_guessed |= isinstance(external.imitation, Guess)
            scalars = [[*arg.values()] if isinstance(arg, dict) else [arg] for arg in args]
            return external.imitation(scalars, self.memory)
        if (op.callee or "").startswith(_ADOPTS):
            return args[-1]
        if external and external.effect is Effect.RESIZES:
            return args[0]
        if external and external.effect in _MAKES_MEMORY:
            return args[0] if external.effect is Effect.REPLACES else self.memory.allocate()
        if not op.results or op.result.type.is_int:
            return 0
        if op.result.type.is_aggregate:
            raise ArithmeticError
        return self.stage.draw(op) if op.result.type.is_float else self.stage.block(op)


def _integer(type: Type) -> int:
    return 1 if type.size == 1 else TRIAL_LENGTH
