"""The gap of a decision, by which one side exceeds the other, and the routes by which a probe reaches it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import touched
from ..calculus.formula import Term, call, where
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Op, Var, definition
from ..ir.types import F64
from ..ir.values import Value, zero
from .probe import Probe, Route
from .suspects.dependences import Dependences, LoopScope, defined_by
from .suspects.magnitudes import Magnitude, differences_in
from .terms import reading
from .twins.program import ProgramTwins


@dataclass(frozen=True)
class Noise:
    """The share of a derivative that counts as none, in double and in single precision."""

    double: float
    single: float

    def of(self, value: Value) -> float:
        return self.double if value.type is F64 else self.single


ROUNDING = Noise(1e-12, 1e-5)
NEGLIGIBLE = Noise(1e-7, 1e-3)


@dataclass(frozen=True)
class Gap:
    left: Value
    right: Value
    magnitude: Magnitude | None = None
    """What `left` is, if `right` is zero."""

    @classmethod
    def size_of(cls, value: Value, magnitude: Magnitude | None) -> "Gap":
        return cls(value, zero(value.type), magnitude)

    def as_norm(self, size: Term) -> Term:
        """Undoes a square."""
        degree = self.magnitude.degree if self.magnitude else 1
        if degree == 1:
            return size
        return call("sqrt", size) if degree == 2 else call("pow", size, 1 / degree)

    def size(self, builder: Builder) -> Term:
        return self.as_norm(abs(reading(builder, self.left) - reading(builder, self.right)))

    def derivative(self, builder: Builder, probe: Probe, noise: Noise) -> Term:
        """The size of its tangent."""
        if self.magnitude:
            return self.as_norm(reading(builder, probe.gauge(builder, self.left).value))
        left, right = (reading(builder, probe.tangent(side)) for side in (self.left, self.right))
        size = abs(left - right)
        return where(size.compare("uge", noise.of(self.left) * abs(left)), size, 0)


def add_gap(route: Route, gap: Gap, noise: Noise | None, dependences: Dependences) -> list[Value]:
    """Returns where the route has to lead."""
    if gap.magnitude:
        route.gauged |= gap.magnitude.chain
        route.signed |= gap.magnitude.signed
    leaves = gap.magnitude.leaves if gap.magnitude else [gap.left] if gap.right is zero(gap.right.type) else []
    route.measured |= {*gap.magnitude.leaves} if gap.magnitude else {gap.left, gap.right}
    if noise:
        route.noise |= {op: noise.of(op.result) for op in differences_in(leaves, dependences)}
    return [side for side in (gap.left, gap.right) if side in dependences.varied]


def route_through_loop(route: Route, targets: Iterable[Value], scope: LoopScope) -> None:
    """From whatever enters a loop that works on numbers alone. That needs no memory, and nothing far ahead of it."""
    dependences = scope.dependences
    tree = dependences.tree(scope.loop)
    lines = {_line(op) for op in scope.ops if op.regions}
    outer_loops = tree.loops_around(tree.region[scope.loop])
    nearby = (outer_loops[0].body if outer_loops else tree.root).walk()
    # LLVM copies the test of a `while` ahead of the loop, with any branches and loops that compute it.
    copies = [op for op in nearby if op.regions and _line(op) in lines and not tree.contains(op, scope.loop)]
    within = scope.inside | defined_by(copies)

    def is_followed(value: Hashable) -> bool:
        if not isinstance(value, Var) or definition(value, "load", "input", "invoke"):
            return False
        return value in within or definition(value, *PURE) is not None

    def sources(value: Hashable) -> list[Hashable]:
        return [each for each in dependences.sources(value) if each in dependences.varied] if is_followed(value) else []

    for value in reverse_postorder(list[Hashable](targets), sources):
        if is_followed(value):
            route.followed.add(value)
        elif isinstance(value, Var) and value.type.is_float:
            route.seeded.add(value)


def _line(op: Op) -> tuple[str, int] | None:
    return (op.location.file, op.location.line) if op.location else None


def route_from_inputs(route: Route, targets: list[Value], dependences: Dependences) -> None:
    """From the program's own inputs, since a Krylov method converges only for tangents that fit each other."""

    def varied_sources(node: Hashable) -> list[Hashable]:
        return [each for each in dependences.sources(node) if each in dependences.varied]

    def feeding(starts: Iterable[Hashable]) -> set[Hashable]:
        return set(reverse_postorder(starts, varied_sources))

    candidates = ProgramTwins(dependences, feeding(targets)).memories

    def is_lost(node: Hashable) -> bool:
        op = node.op if isinstance(node, Var) else None
        if op is None or op.opcode in PURE or op.regions:
            return False
        return op.opcode != "load" or candidates.isdisjoint(touched(op))

    reached = set(
        reverse_postorder(list[Hashable](targets), lambda node: [] if is_lost(node) else varied_sources(node))
    )
    route.twins = ProgramTwins(dependences, reached)
    route.followed = {node for node in reached if not is_lost(node)}
    if doubled := route.gauged & route.twins.memories & feeding(route.measured):
        route.gauge_twins = ProgramTwins(dependences, doubled | {each for each in reached if isinstance(each, Var)})
    route.has_rules = not reached.isdisjoint(route.twins.rules)
    lost = [node for node in reached - route.followed if isinstance(node, Var) and node.type.is_float]
    read = {memory for value in lost if value.op for memory in touched(value.op)}
    for value in lost:
        # What unknown code makes of other values may be seeded afresh, unless those also reach the gap by another way.
        made_of = feeding(each for source in varied_sources(value) for each in varied_sources(source))
        is_tied = not (made_of.isdisjoint(reached) and made_of.isdisjoint(read))
        (route.unknown if is_tied else route.seeded).add(value)
