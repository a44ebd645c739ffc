"""Which memory each pointer may point into."""

from collections import defaultdict
from collections.abc import Iterable

from ..interface import Effect
from ..ir.memory import Access, Memory, Origin
from ..ir.operations import INT_ARITHMETIC
from ..ir.ops import Op, definition
from ..ir.types import I64
from ..ir.values import Const, Value, integer_of
from ..program import Program
from .cfg import reverse_postorder
from .flow import moves

Place = tuple[Memory, int | None]
"""Memory and a byte offset into it, if that is known."""

HIDDEN_FOREIGN = "irad.rule.foreign"
"""A marker after a known external that calls foreign code, and so may write what that can reach."""
_MOST_OFFSETS = 4
_RUNTIME_PREFIXES = ("llvm.", "irad", "numba_", "NRT_", "_Py", "__nv_")
"""Of the helpers that compilers call. They touch only what they are given, and keep none of it."""
OPAQUE_EFFECTS = frozenset({"call", "atomicrmw", "cmpxchg"})
_PASS_ADDRESSES = INT_ARITHMETIC | {"ptrtoint", "inttoptr", "addrspacecast", "bitcast", "insertvalue", "extractvalue"}


class PointsTo:
    """Andersen's analysis, with fields told apart where their offsets are constant.

    It is sound because it ignores order and calling context, which can only add targets, follows addresses through
    integers, and lets an unknown call rearrange all that it can reach.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.foreign = Memory("foreign", Origin.FOREIGN, mixed=True)
        self.arguments = [
            Memory(f"argument{number}", Origin.ARGUMENT, mixed=argument.mixed, transient=argument.transient)
            for number, argument in enumerate(program.request.arguments)
        ]
        self._memories: dict[object, Memory] = {}
        self._places: dict[Value, set[Place]] = defaultdict(set)
        self._contents: dict[Memory, dict[tuple[int | None, bool], set[Place]]] = defaultdict(dict)
        self._contents[self.foreign][None, True] = {(self.foreign, None)}
        self.parameters = [self._parameter(p) for p in program.root.body.params if p.type.is_pointer]
        ops = program.walk()
        self._changed = True
        while self._changed:
            self._changed = False
            for op in ops:
                self._transfer(op)
        for memory in (memory for op in ops if op.opcode == "pun" for memory in self(op.base)):
            memory.punned = True
            memory.mixed = False
        self.foreign_calls = [op for op in ops if self._is_foreign(op)]
        self.foreign_stores = [op for op in ops if self._stores_anywhere(op)]
        self.callers = frozenset(self.arguments).union(*(self(op.result) for op in ops if op.opcode == "constant"))
        """The arguments, and the global arrays that are read in place."""
        self._in_reach = self.callers.union(*map(self.handed_over, self.foreign_calls))

    def __call__(self, value: Value) -> frozenset[Memory]:
        return frozenset(memory for memory, _ in self._of(value))

    def accesses(self) -> dict[Op, Access]:
        """What each plain access to memory may touch."""
        ops = (op for op in self.program.walk() if op.opcode in ("load", "store", "fill", "snapshot"))
        return {op: Access(self(op.address)) for op in ops}

    def reachable(self, memories: Iterable[Memory]) -> frozenset[Memory]:
        def held(memory: Memory) -> list[Memory]:
            return [target for places in self._contents[memory].values() for target, _ in places]

        return frozenset(reverse_postorder(memories, held))

    def escaping(self) -> frozenset[Memory]:
        """All that the root's caller can reach."""
        return self.reachable([*self.parameters, *self.arguments, self.foreign])

    def exposed(self, op: Op) -> frozenset[Memory]:
        """All that an operation we know nothing about may read and write."""
        args = op.arguments if op.opcode == "call" else op.args
        return self.reachable(memory for arg in args for memory in self(arg))

    def read(self, op: Op) -> frozenset[Memory]:
        """The memory on whose floats the results of a known external depend."""
        external = self.program.external(op)
        return self.reachable(
            m for position in (external.reads if external else ()) for m in self(op.arguments[position])
        )

    def written(self, op: Op) -> frozenset[Memory]:
        if op.opcode in ("store", "fill"):
            return frozenset() if op.is_noted else self(op.address)
        if (external := self.program.external(op)) is None:
            return self.exposed(op) if op.opcode in OPAQUE_EFFECTS else frozenset()
        positions = (0,) if external.effect in (Effect.RESIZES, Effect.REPLACES) else external.writes
        return frozenset(memory for position in positions for memory in self(op.arguments[position]))

    def changed(self, op: Op) -> frozenset[Memory]:
        """As `written`, but with the stores that are only noted, and with what foreign code may write unseen."""
        return (self(op.address) if op.opcode == "store" else self.written(op)) | self.unseen(op)

    def unseen(self, op: Op) -> frozenset[Memory]:
        """What foreign code may know without being given it in this call, and what a foreign pointer may lead to."""
        if self._stores_anywhere(op):
            return self._in_reach
        return self._in_reach - self.exposed(op) if self._is_foreign(op) else frozenset()

    def handed_over(self, call: Op) -> frozenset[Memory]:
        """What foreign code may keep the address of. The front end's wrapper keeps its result slots to itself."""
        is_wrapped = call.callee in self.program.request.opaque
        return frozenset(memory for memory in self.exposed(call) if not (is_wrapped and memory.origin is Origin.STACK))

    def _stores_anywhere(self, op: Op) -> bool:
        writes_floats = op.opcode == "fill" or (op.opcode == "store" and op.value.type.holds_floats)
        return writes_floats and self.foreign in self.written(op) and not self._is_private_state(op.address)

    def _is_private_state(self, address: Value) -> bool:
        """As the spare normal number of a generator, whose state comes from a call that LLVM knows to be pure."""
        while step := definition(address, "offset"):
            address = step.base
        call = definition(address, "pure_call")
        external = self.program.external(call) if call else None
        return external is not None and external.effect is Effect.PRIVATE_STATE

    def _is_foreign(self, op: Op) -> bool:
        is_unknown = op.opcode == "call" and self.program.external(op) is None
        return is_unknown and (op.callee == HIDDEN_FOREIGN or not (op.callee or "").startswith(_RUNTIME_PREFIXES))

    def _parameter(self, param: Value) -> Memory:
        memory = self._memory(param, "parameter", Origin.FOREIGN, mixed=True)
        self._places[param].add((memory, None))
        self._contents[memory][None, True] = {(self.foreign, None)}
        return memory

    def _memory(self, key: object, name: str, origin: Origin, **traits: bool) -> Memory:
        if key not in self._memories:
            site = key if isinstance(key, Op) else None
            self._memories[key] = Memory(f"{name}{len(self._memories)}", origin, site, **traits)
        return self._memories[key]

    def _of(self, value: Value) -> set[Place]:
        if not isinstance(value, Const):
            return self._places[value]
        if value.symbol is None:
            return {(self.foreign, None)} if value.text.startswith("inttoptr") else set()
        entity = self.program.module.globals.get(value.symbol)
        if entity is None:  # a function
            return set()
        if not entity.constant:
            return {(self.foreign, None)}
        memory = self._memory(value.symbol, "global", Origin.CONSTANT, mixed=True)
        if "ptr" in entity.type.text:
            self._contents[memory].setdefault((None, True), {(self.foreign, None)})
        return {(memory, None)}

    def _add(self, places: set[Place], more: Iterable[Place]) -> None:
        for memory, offset in [place for place in more if place not in places]:
            if (memory, None) not in places:
                crowded = offset is not None and sum(other is memory for other, _ in places) >= _MOST_OFFSETS
                places.add((memory, None if crowded else offset))
                self._changed = True

    def _transfer(self, op: Op) -> None:
        for source, target in moves(op):
            if not target.type.is_float:
                self._add(self._places[target], self._of(source))
        if op.opcode == "store":
            if stored := self._of(op.value):
                for memory, offset in list(self._of(op.address)):
                    self._add(self._contents[memory].setdefault((offset, op.value.type.is_pointer), set()), stored)
        elif op.opcode in OPAQUE_EFFECTS and self.program.external(op) is None:
            anywhere = [(memory, None) for memory in (*self.exposed(op), self.foreign)]
            for memory in self.exposed(op):
                if memory.origin is Origin.STACK or (memory.mixed and memory.origin is Origin.HEAP):
                    self._add(self._contents[memory].setdefault((None, True), set()), anywhere)
            if op.results and "ptr" in op.result.type.text:
                self._add(self._places[op.result], anywhere)
        elif len(op.results) == 1 and not op.result.type.is_float:
            self._add(self._places[op.result], self._result(op))

    def _result(self, op: Op) -> Iterable[Place]:
        opcode = op.opcode
        type = op.result.type
        if opcode == "offset":
            step = integer_of(op.index)
            return [(m, None if at is None or step is None else at + step * op.stride) for m, at in self._of(op.base)]
        if opcode == "load" and (type.is_pointer or type is I64):
            return [
                place
                for memory, offset in self._of(op.address)
                for (field, is_pointer), places in self._contents[memory].items()
                if is_pointer == type.is_pointer and (field == offset or None in (field, offset))
                for place in places
            ]
        if opcode == "field":  # far from any real offset
            return [(memory, -(integer_of(op.index) or 0) << 40) for memory in self(op.base)]
        if opcode in ("data", "pun"):
            if (site := definition(op.base, "call")) in self._memories and op.layout == "uniform":
                self._memories[site].mixed = False
            return self._of(op.base)
        if opcode in _PASS_ADDRESSES or opcode == "pure_call":
            memories = [memory for arg in op.args for memory in self(arg)]
            if type.is_pointer and opcode in ("inttoptr", "pure_call"):  # it may be made up
                memories.append(self.foreign)
            return [(memory, None) for memory in memories]
        if opcode == "argument":
            return [(self.arguments[op.number], None)]
        if opcode == "constant":
            return [(self._memory(op, "constant", Origin.CONSTANT, mixed=True), None)]
        if opcode == "alloca":
            only_floats = all(leaf.is_float for _, _, leaf in op.element.leaves())
            return [(self._memory(op, "stack", Origin.STACK, mixed=not only_floats), 0)]
        return self._external_result(op) if opcode == "call" and type.is_pointer else ()

    def _external_result(self, op: Op) -> Iterable[Place]:
        external = self.program.external(op)
        assert external is not None
        if external.effect in (Effect.ALLOCATES, Effect.ALLOCATES_RESIZABLE, Effect.ALLOCATES_RAW):
            transient = external.effect is not Effect.ALLOCATES
            return [(self._memory(op, "heap", Origin.HEAP, mixed=True, transient=transient), 0)]
        if external.effect is Effect.PRIVATE_STATE:
            return [(self._memory("private state", "state", Origin.FOREIGN, mixed=True), None)]
        return () if external.effect is Effect.INERT else self._of(op.arguments[0])
