"""Which floats cannot be negative, however the arithmetic before them is rounded."""

from collections import defaultdict
from collections.abc import Hashable
from enum import IntEnum

from ..calculus.partials import FIRST_OPERAND
from ..ir.memory import Memory, Origin
from ..ir.ops import Op
from ..ir.values import Const, Value, is_undef, number_of
from ..program import Program
from .flow import moves

_FLOOR = 1e-3
"""A smaller constant, as in `sqrt(d * d + 1e-30)`, only guards against 0/0. It leaves the function as steep as ever."""
_NEVER_NEGATIVE = frozenset({"exp", "exp2", "exp10", "cosh", "fabs", "hypot", "sqrt"})


class Sign(IntEnum):
    ANY = 0
    NONNEGATIVE = 1
    FLOORED = 2  # a sum of such terms and a constant that keeps it well clear of zero


def copies(program: Program) -> dict[Hashable, list[Hashable]]:
    """For each float and each memory, those whose contents it may hold unchanged."""
    sources: dict[Hashable, list[Hashable]] = defaultdict(list)
    for op in program.walk():
        for source, target in moves(op):
            if target.type.is_float:
                sources[target].append(source)
        if op.opcode == "load" and op.access and op.result.type.is_float:
            sources[op.result] += op.access.memories
        elif op.opcode == "store" and op.access:
            for memory in op.access.memories:
                sources[memory].append(op.value)
        elif op.opcode == "fill" and op.access:
            for memory in op.access.memories:
                sources[memory].append(op.byte)
        elif op.opcode in ("fpext", "fptrunc", "input") or (op.opcode == "math" and op.function in FIRST_OPERAND):
            sources[op.result].append(op.value)
    return dict(sources)


class Signs:
    """The greatest fixed point, which is sound by induction over a run: each value's sign follows from earlier ones'.

    Only a function's own arrays have a sign, since the stores that it shows are all that they get.
    """

    def __init__(self, program: Program, sources: dict[Hashable, list[Hashable]], observed: frozenset[Memory]) -> None:
        computed = {
            op.result: op for op in program.walk() if op.opcode in ("fadd", "fmul", "fdiv", "math") and op.results
        }
        nodes = [node for node in (*computed, *sources) if not isinstance(node, Memory) or _is_own(node, observed)]
        self._signs = dict.fromkeys(nodes, Sign.FLOORED)
        users: dict[Hashable, list[Hashable]] = defaultdict(list)
        operations: dict[Hashable, Op] = {result: op for result, op in computed.items() if result not in sources}
        for node in nodes:
            for source in operations[node].args if node in operations else sources[node]:
                users[source].append(node)
        while nodes:
            node = nodes.pop()
            if node in operations:
                sign = self._of_result(operations[node])
            else:
                sign = min(map(self, sources[node]), default=Sign.ANY)
            if sign < self._signs[node]:
                self._signs[node] = sign
                nodes += users[node]

    def __call__(self, node: Hashable) -> Sign:
        return _of_constant(node) if isinstance(node, Const) else self._signs.get(node, Sign.ANY)

    def _of_result(self, op: Op) -> Sign:
        signs = list(map(self, op.args))
        if op.opcode == "fadd":
            return Sign.ANY if Sign.ANY in signs else max(signs)
        if op.opcode == "math":
            if op.function == "pow":
                base, exponent = op.args
                return Sign.NONNEGATIVE if self(base) is not Sign.ANY or _is_even(exponent) else Sign.ANY
            return Sign.NONNEGATIVE if op.function in _NEVER_NEGATIVE else Sign.ANY
        is_square = op.left is op.right
        return Sign.NONNEGATIVE if is_square or Sign.ANY not in signs else Sign.ANY


def _is_own(memory: Memory, observed: frozenset[Memory]) -> bool:
    is_plain = not (memory.mixed or memory.punned or memory.transient)
    return is_plain and memory.origin in (Origin.HEAP, Origin.STACK) and memory not in observed


def _is_even(value: Value) -> bool:
    number = number_of(value)
    return number is not None and number % 2 == 0


def _of_constant(value: Const) -> Sign:
    if is_undef(value):
        return Sign.FLOORED
    number = number_of(value)
    if number == 0:  # of any type, as the byte of a fill is
        return Sign.NONNEGATIVE
    if number is None or not value.type.is_float or not number > 0:
        return Sign.ANY
    return Sign.FLOORED if number >= _FLOOR else Sign.NONNEGATIVE
