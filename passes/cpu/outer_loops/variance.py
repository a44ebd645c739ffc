"""Uniformity analysis: which values differ between the lanes, and how each operation is then carried out."""

from collections import defaultdict
from collections.abc import Hashable
from enum import Enum, auto

from ...analysis.cfg import reverse_postorder
from ...analysis.flow import moves
from ...analysis.views import is_overrun
from ...calculus.partials import FIRST_OPERAND
from ...ir.operations import FLOAT_ARITHMETIC, LOOPS
from ...ir.ops import Op
from ...ir.types import BOOL, F64
from ...ir.values import Value
from ...pipeline import is_enabled
from ..vectors.straight import ACCESSES
from ..vectors.vector_math import FORMULAS
from .independence import Independence, slot_of

LANES = 8
IN_VECTORS = (F64, BOOL)
"""A varying value of any other type is one scalar for each lane."""
EXACT_IN_VECTORS = frozenset({"sqrt", "fabs", "copysign", "fma"})
_ELEMENTWISE = (FLOAT_ARITHMETIC - {"frem"}) | {"fcmp", "select", "freeze", "and", "or", "xor"}


class Form(Enum):
    ONCE = auto()  # all lanes would do the same. For a branch or a loop: they go the same way
    VECTOR = auto()
    SUMMED = auto()  # one update of a shared shadow, by the sum of the lanes' terms
    EACH = auto()  # one copy for each lane, in their order, with all that is inside it


class Variance:
    def __init__(self, loop: Op, independence: Independence) -> None:
        self.loop = loop
        self.independence = independence
        self._targets: dict[Hashable, list[Hashable]] = defaultdict(list)
        seeds: list[Hashable] = [loop.loop_index]
        in_order = {addition.result for addition in independence.ordered}
        seeds += [total.param for total in loop.carried() if total.following not in in_order]
        for op in loop.body.walk():
            if op.opcode == "load" and independence.is_private(op):
                seeds.append(op.result)
            if op not in independence.ordered:
                self._link(op)
        self._varying = set(reverse_postorder(seeds, self._targets.__getitem__))

    def __contains__(self, item: Hashable) -> bool:
        """Of a value or a slot of the tape: whether it varies. Of an operation: whether only some lanes may run it."""
        return item in self._varying

    def _link(self, op: Op) -> None:
        targets = self._targets
        if op.regions:
            for source, target in moves(op):
                targets[source].append(target)
            for variable in op.carried() if op.opcode in LOOPS else ():  # both are held in one form
                targets[variable.param].append(variable.final)
            inside = [inner for region in op.regions for inner in region.ops]
            params = [param for region in op.regions for param in region.params]
            for cause in (op, _control_of(op)):
                targets[cause] += [*inside, *params, *op.results]
            return
        outcomes = [slot_of(op)] if op.opcode == "tape.store" else op.results
        for operand in op.args:
            targets[operand] += outcomes
        targets[op] += outcomes
        if op.opcode == "tape.load":
            targets[slot_of(op)] += outcomes

    def has_lanes(self, op: Op) -> bool:
        """Whether it accesses memory in which each entry has become one for every lane."""
        return self.independence.is_private(op) and (not op.opcode.startswith("tape.") or slot_of(op) in self)

    def form_of(self, op: Op) -> Form:
        if op.regions:
            return Form.EACH if _control_of(op) in self else Form.ONCE
        if op.opcode in ACCESSES and op.address not in self:
            if not self.has_lanes(op) and op.opcode != "accumulate":
                return Form.ONCE
            if op.accessed_type is not F64:
                return Form.EACH
            return Form.VECTOR if self.has_lanes(op) else Form.SUMMED
        if not any(value in self for value in op.args):
            return Form.ONCE
        return Form.VECTOR if op not in self.independence.ordered and _has_vector_form(op) else Form.EACH

    def allows_lockstep(self) -> bool:
        """References are counted once for all lanes. And a later lane must not raise ahead of another kind of error.

        A refusal of an index may come early, as it does where a whole loop is checked ahead of its first iteration.
        """
        ops = self.loop.body.walk()
        once = [op for op in ops if op.opcode in ("call", "tape.rewind")]
        raising = [op for op in ops if op.opcode == "exit" and not is_overrun(op)]
        if any(each in self for op in once for each in (op, *op.args)):
            return False
        if any(value in self for op in raising for value in op.rest):
            return False
        kinds = {(op.error_path, *op.rest) for op in raising}
        return len(kinds) <= 1 or not any(op in self or op.condition in self for op in raising)


def _control_of(op: Op) -> Value:
    if op.opcode not in LOOPS:
        return op.condition
    return op.count if op.opcode == "for" else op.body.yields[0]


def _has_vector_form(op: Op) -> bool:
    if not all(value.type in IN_VECTORS for value in (*op.args, *op.results)):
        return False
    if op.opcode != "math":
        return op.opcode in _ELEMENTWISE
    if op.function in FIRST_OPERAND:
        return True
    is_relaxed = op.function in FORMULAS and "contract" in op.flags and is_enabled("vector_math")
    return not op.symbol and (is_relaxed or op.function in EXACT_IN_VECTORS)
