"""Recognises sizes: absolute values, squares, and their sums, maxima, roots and multiples, such as any norm.

The slope of a size at zero hides the derivative of what it measures. So a probe takes the same size of that derivative
instead, which is called its gauge: the gauge of `r @ r` is `dr @ dr`, and not `2 * r @ dr`.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import touched
from ...interface import Effect
from ...ir.memory import Memory, Origin
from ...ir.ops import Op, Var, definition
from ...ir.values import Value, number_of
from .dependences import Dependences, moved_from

_CONSTANT = 0.0
"""The degree of what has no derivative, such as the start of a sum."""
_LARGEST_OFFSET = 1e-2
_EXTREMA = ("extremum", "maxnum", "maximum", "minnum", "minimum")


@dataclass(frozen=True)
class Magnitude:
    degree: float
    """1 for a norm, and 2 for its square."""
    chain: frozenset[Hashable]
    """The values and memory that have a gauge."""
    leaves: tuple[Value, ...]
    """What it measures."""
    signed: frozenset[Value] = frozenset()
    """The leaves whose extremes it takes, as in `max(r, -r)`."""


@dataclass(frozen=True)
class Extremes:
    """How a value is picked from others by maxima, minima and changes of sign."""

    chain: frozenset[Value]
    signs: dict[Value, set[int]]
    """Those with which each leaf comes in."""
    is_reduction: bool

    @classmethod
    def of(cls, value: Value, dependences: Dependences) -> "Extremes":
        def operands(each: Value) -> list[Value]:
            if each in dependences.carried:
                _, variable = dependences.carried[each]
                return [variable.initial, variable.following]
            if (op := definition(each, "math")) and op.function in _EXTREMA:
                return op.rest if op.function == "extremum" else op.args
            return op.args if (op := definition(each, "fneg")) else moved_from(each)

        def sources(node: tuple[Value, int]) -> list[tuple[Value, int]]:
            sign = -node[1] if definition(node[0], "fneg") else node[1]
            return [(each, sign) for each in operands(node[0]) if each in dependences.varied]

        reached = reverse_postorder([(value, 1)], sources)
        signs: dict[Value, set[int]] = {}
        for each, sign in (node for node in reached if not operands(node[0])):
            signs.setdefault(each, set()).add(sign)
        chain = frozenset(each for each, _ in reached if each not in signs)
        return cls(chain, signs, not chain.isdisjoint(dependences.carried))

    def sources(self) -> dict[Hashable, set[int]]:
        """The same signs, where all entries that a reduction reads from one array count as one leaf."""
        found: dict[Hashable, set[int]] = {}
        for leaf, signs in self.signs.items():
            load = definition(leaf, "load")
            key = leaf if load is None else touched(load) if self.is_reduction else load.address
            found.setdefault(key, set()).update(signs)
        return found

    def as_magnitude(self) -> Magnitude:
        return Magnitude(1.0, self.chain, tuple(self.signs), frozenset(self.signs))


def magnitude_of(value: Value, dependences: Dependences) -> Magnitude | None:
    finder = _Finder(dependences)
    if not (degree := finder.degree(value)):
        return None
    chain = frozenset(node for node, each in finder.degrees.items() if each is not None and node in dependences.varied)
    return Magnitude(degree, chain, tuple(finder.leaves), frozenset(finder.signed))


def signed_operand(op: Op) -> Value | None:
    """The `x` of `x if x > 0 else -x`."""
    for arm, other in ((op.chosen, op.otherwise), (op.otherwise, op.chosen)) if op.opcode == "select" else ():
        if (negation := definition(other, "fneg")) and negation.value is arm:
            return arm
    return None


def differences_in(leaves: Iterable[Value], dependences: Dependences) -> set[Op]:
    """The last sums and differences on the way to these values, in which a small derivative is rounding noise."""

    def sources(node: Hashable) -> list[Hashable]:
        if isinstance(node, Var) and node.op is not None:
            if node.op.opcode == "fdiv":
                return [node.op.left]
            if node.op.opcode in ("fadd", "fsub", "math"):
                return []
        return [each for each in dependences.sources(node) if each in dependences.varied]

    reached = [node for node in reverse_postorder(list[Hashable](leaves), sources) if isinstance(node, Var)]
    return {op for node in reached if (op := definition(node, "fadd", "fsub"))}


class _Finder:
    def __init__(self, dependences: Dependences) -> None:
        self.dependences = dependences
        self.degrees: dict[Hashable, float | None] = {}
        self.leaves: dict[Value, None] = {}
        self.signed: set[Value] = set()

    def degree(self, node: Value | Memory) -> float | None:
        if node not in self.dependences.varied:
            return _CONSTANT
        if node not in self.degrees:
            self.degrees[node] = _CONSTANT  # for a running sum, which depends on itself
            self.degrees[node] = self._of_memory(node) if isinstance(node, Memory) else self._of_value(node)
        return self.degrees[node]

    def _of_all(self, nodes: Iterable[Value | Memory]) -> float | None:
        highest = _CONSTANT
        for node in nodes:
            if (degree := self.degree(node)) is None:
                return None
            highest = max(highest, degree)
        return highest

    def _of_memory(self, memory: Memory) -> float | None:
        writers = [op for op in self.dependences.writers[memory] if op.opcode != "fill" and not self._keeps_items(op)]
        if memory.origin is not Origin.HEAP or any(op.opcode != "store" for op in writers):
            return None
        return self._of_all(op.value for op in writers)

    def _keeps_items(self, op: Op) -> bool:
        external = self.dependences.program.external(op)
        return external is not None and (external.keeps_items or external.effect is Effect.RESIZES)

    def _of_value(self, value: Value) -> float | None:
        if value in self.dependences.carried:
            _, variable = self.dependences.carried[value]
            is_offset = definition(variable.following, "fadd") and not self._may_add(variable.initial)
            return None if is_offset else self._of_all([variable.following, variable.initial])
        op = value.op if isinstance(value, Var) else None
        if op is None:
            return None
        if signed := signed_operand(op):
            return self._measure(signed)
        if moved := moved_from(value):
            is_negated = op.opcode == "select" and any(definition(arm, "fneg") for arm in moved)
            degree = self._of_all(moved)
            return self._of_both_sides(value) if degree is None and is_negated else degree
        if op.opcode == "load":
            return self._of_all(touched(op))
        if op.opcode == "fadd":
            products = [term for arg in op.args for term in self._inner_product_terms(arg)]
            for term in products:
                self.degrees[term.result] = self._measure(term.left) + self._measure(term.right)
            return self._of_all(op.args) if all(map(self._may_add, op.args)) else None
        if op.opcode in ("fpext", "fptrunc"):
            return self._of_all(op.args)
        if op.opcode == "fdiv":
            return self.degree(op.left) or None
        if op.opcode == "fmul":
            return self._of_product(op)
        return self._of_function(op) if op.opcode == "math" else None

    def _of_both_sides(self, value: Value) -> float | None:
        """Of a norm that is written without `abs`, as `max(r.max(), -r.min())` is."""
        extremes = Extremes.of(value, self.dependences)
        sources = extremes.sources()
        if not sources or any(len(signs) < 2 for signs in sources.values()):
            return None
        self.degrees.update(dict.fromkeys(extremes.chain, 1.0))
        self.leaves.update(dict.fromkeys(extremes.signs))
        self.signed.update(extremes.signs)
        return 1.0

    def _may_add(self, term: Value) -> bool:
        """Not a constant that could cancel the rest, as that of `x * x - 2` does."""
        if (literal := number_of(term)) is not None:
            return 0 <= literal <= _LARGEST_OFFSET
        op = definition(term, "fneg", "fsub", "fadd", "fmul", "fdiv", "sitofp")
        is_square = op is not None and op.opcode == "fmul" and op.left is op.right
        is_argument = isinstance(term, Var) and term.op is None and term not in self.dependences.carried
        return term in self.dependences.varied or is_square or not (op or is_argument)

    def _inner_product_terms(self, value: Value) -> list[Op]:
        """As of `r @ z` or `np.sum(r * z)`, for a residual and its preconditioned form."""
        load = definition(value, "load")
        values = [store.value for store in self.dependences.stores_to(load)] if load else [value]
        products = [op for each in values if (op := definition(each, "fmul")) and op.left is not op.right]
        return products if all(map(self._is_term, products)) and len(products) == len(values) else []

    def _is_term(self, product: Op) -> bool:
        """Of two entries, or of one with itself and a weight."""
        for entry, other in (product.args, product.args[::-1]):
            load, weighted = definition(entry, "load"), definition(other, "fmul", "fdiv")
            if load and entry in self.dependences.varied and other in self.dependences.varied:
                factors = [] if weighted is None else weighted.args if weighted.opcode == "fmul" else [weighted.left]
                again = (each for factor in factors if (each := definition(factor, "load")))
                if definition(other, "load") or any(each.address is load.address for each in again):
                    return True
        return False

    def _measure(self, value: Value) -> float:
        """The degree of its absolute value. A sum under it may cancel, whatever its terms are."""
        if definition(value, "math") and (degree := self.degree(value)):
            return degree
        self.leaves[value] = None
        return 1.0

    def _of_product(self, op: Op) -> float | None:
        loads = [load for arg in op.args if (load := definition(arg, "load"))]
        if op.left is op.right or (len(loads) == 2 and loads[0].address is loads[1].address):
            return self._measure(op.left) + self._measure(op.right)
        return self.degree(op.left) or self.degree(op.right) or None

    def _of_function(self, op: Op) -> float | None:
        if op.function in ("fabs", "hypot"):
            return max(self._measure(arg) for arg in op.args if arg in self.dependences.varied)
        if op.function == "proxy":
            return self._of_all(op.rest)
        if op.function in ("extremum", "maxnum", "maximum"):
            degree = self._of_all(op.rest if op.function == "extremum" else op.args)
            return self._of_both_sides(op.result) if degree is None else degree
        if op.function in ("sqrt", "zeronorm"):
            return degree / 2 if (degree := self.degree(op.args[-1])) else None
        exponent = number_of(op.rest[0]) if op.function == "pow" else None
        if exponent is not None and exponent > 0 and (exponent % 2 == 0 or self.degree(op.value)):
            return exponent * self._measure(op.value)
        return None
