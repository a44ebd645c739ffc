"""Finds, by trials, the equalities whose path loses a derivative where samples cannot tell: masks, and matrices.

A first trial shows how the two sides of a comparison come about, and so which inputs would make them equal. With those,
a second one takes the path at the point. Beside the point, the function is then compared with what that path gives.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial
from itertools import islice

from ...interface import TRIAL_LENGTH, Guess
from ...ir.operations import LOOPS
from ...ir.ops import Location, Op, Var
from .arithmetic import operand_for
from .dependences import Dependences, with_callees
from .sampling import RANGES, STEPS, order_of
from .special_cases import Equality, equality_in, is_needed
from .stretches import Stretch
from .tolerances import reductions_around
from .trials import Stage, TooLong, Traced, Trial

_MOST_STEPS = 500_000
"""Of all the trials of one function."""
_ROUNDING = 1e-9
_KEEP_SIZE = ("sqrt", "zeronorm", "fadd")

Way = tuple[tuple[Op, bool], ...]
Pins = dict[Hashable, float]


class Finding(Enum):
    SHORT_CUT = auto()  # the path loses a derivative, and the general one gives the same result at the point itself
    LOST = auto()  # it loses one, and the general path is 0/0 there
    GUARD = auto()  # the function has a jump, a kink or a pole there
    NOTHING = auto()
    UNKNOWN = auto()


_LOSSES = (Finding.SHORT_CUT, Finding.LOST)


@dataclass(frozen=True)
class TriedCase:
    equality: Equality
    finding: Finding
    tied: tuple[Equality, ...] = ()
    """Of a short cut: all that hold at its point, such as the count of the entries that a mask keeps."""
    is_sure: bool = True
    """Not if the function jumps at another entry. The input that makes this one zero may just scale that jump."""
    reduction: Op | None = None
    """If it takes all the entries that this loop compares, as with `if not b.any()`."""


def tried_cases(
    dependences: Dependences, is_wanted: Callable[[Location], bool], known: Callable[[], Collection[Op]]
) -> list[TriedCase]:
    """The `known` comparisons are dealt with in another way. Finding those takes time, so it waits for an equality."""
    comparisons = [*filter(None, map(dependences.comparison, dependences.program.walk()))]
    equalities = [*filter(None, (equality_in(each, dependences) for each in comparisons))]
    if not any(is_wanted(each.comparison.location) for each in equalities):
        return []
    thresholds = {each.op for each in comparisons} - {each.comparison.op for each in equalities}
    judge = _Judge(dependences, equalities, frozenset({*known(), *thresholds}))
    return [case for location in judge.copies if is_wanted(location) for case in judge.examine_line(location)]


def has_guess(branch: Op, dependences: Dependences) -> bool:
    """Whether its sides call a function that trials know nothing of."""
    externals = (dependences.program.external(op) for op in with_callees(branch))
    return any(each and isinstance(each.imitation, Guess) for each in externals)


class _Judge:
    def __init__(self, dependences: Dependences, equalities: list[Equality], others: frozenset[Op]) -> None:
        """The `others` go their own way in every trial, so that a kink at the same point hides nothing."""
        self.dependences = dependences
        self.others = others
        self.copies: dict[Location, list[Equality]] = {}
        for equality in (each for each in equalities if each.comparison.op not in others):
            self.copies.setdefault(equality.comparison.location, []).append(equality)
        self.stages: list[Stage] = []
        self.scout = cache(self._scout)
        self.too_long: set[Stretch | None] = set()
        self.effort = 0

    def _scout(self, stretch: Stretch | None, bounds: tuple[float, float], forced: Way = ()) -> Trial:
        self.stages.append(Stage(self.dependences, bounds, dict(forced), stretch, is_lenient=bounds is RANGES[-1]))
        return Trial(self.stages[-1])

    def _is_spent(self) -> bool:
        return self.effort + sum(stage.steps for stage in self.stages) > _MOST_STEPS

    def examine_line(self, location: Location) -> list[TriedCase]:
        """The whole function tells best. Failing that, the stretch around a comparison may still show a loss."""
        equalities = self.copies[location]
        cases = self._examine_copies(equalities, None)
        if _gravest(cases).finding is not Finding.UNKNOWN or self._is_spent():
            return cases
        starts = [each.comparison.op for each in equalities]
        tree = self.dependences.tree(starts[0])
        self.effort += len(tree.region)
        sizes = (node for each in equalities if each.gap.magnitude for node in each.gap.magnitude.chain)
        starts += [node.op for node in sizes if isinstance(node, Var) and node.op and node.op in tree.region]
        stretch = Stretch.around(starts, self.dependences)
        local = self._examine_copies(equalities, stretch) if stretch else cases
        return local if _gravest(local).finding in _LOSSES else cases

    def _examine_copies(self, equalities: list[Equality], stretch: Stretch | None) -> list[TriedCase]:
        """LLVM's copies of a comparison that no trial reaches share the finding of the others."""
        try:
            if stretch not in self.too_long:
                reached = [each for each in equalities if each.comparison.op in self.scout(stretch, RANGES[0]).compared]
                cases = {each: self._examine(each, stretch) for each in reached or equalities[-1:]}
                if any(case.finding is Finding.GUARD for case in cases.values()):  # in an unrolled loop
                    cases = {each: replace(case, is_sure=False) for each, case in cases.items()}
                gravest = _gravest(cases.values())
                return [cases.get(each) or replace(gravest, equality=each) for each in equalities]
        except TooLong:
            self.too_long.add(stretch)
        return [TriedCase(each, Finding.UNKNOWN) for each in equalities]

    def _examine(self, equality: Equality, stretch: Stretch | None) -> TriedCase:
        test = equality.comparison.op
        way = tuple((op, arm is op.body) for op, arm in self.dependences.enclosing(test) if op.opcode == "if")
        for bounds in RANGES:
            scout = self.scout(stretch, bounds)
            scout = scout if test in scout.compared else self.scout(stretch, bounds, way)
            cases = []
            for points in islice(_points(scout, equality), TRIAL_LENGTH) if scout.is_finite else ():
                cases.append(_gravest(self._try(point, equality) for point in points))
                if cases[-1].finding in (Finding.GUARD, Finding.LOST):
                    break
            if cases and (case := _gravest(cases)).finding is not Finding.UNKNOWN:
                if case.finding is Finding.NOTHING and (loop := _loop_over_entries(test, self.dependences)):
                    whole = self._try(_all_entries(scout, equality), equality)
                    case = replace(whole, reduction=loop) if whole.finding in _LOSSES else case
                is_guess = scout.has_guessed and case.finding in (Finding.GUARD, Finding.NOTHING)
                is_sure = all(each.finding is not Finding.GUARD for each in cases)
                return TriedCase(equality, Finding.UNKNOWN) if is_guess else replace(case, is_sure=is_sure)
        return TriedCase(equality, Finding.UNKNOWN)

    def _try(self, point: "_Point | _JointPoint", equality: Equality) -> TriedCase:
        test = equality.comparison.op
        if self._is_spent():
            raise TooLong

        @cache
        def trial(offset: float, path: Trial | None = None, free: frozenset[Op] = self.others) -> Trial:
            return Trial(point.stage, point.pins(offset), path, free)

        def difference(place: int, offset: float) -> float:
            beside = trial(offset).results
            return beside[place] - trial(offset, special).results[place] if place < len(beside) else math.nan

        special, general = trial(0.0), trial(STEPS[0])
        along_path = trial(STEPS[0], special)
        if not (special.is_finite and general.is_finite and along_path.is_finite) or test not in special.ties():
            return TriedCase(equality, Finding.UNKNOWN)
        if len(general.results) != len(along_path.results):
            return TriedCase(equality, Finding.GUARD)
        scale = max(map(abs, general.results))
        orders = [order_of(partial(difference, place), scale) for place in range(len(general.results))]
        lost = [place for place, order in enumerate(orders) if is_needed(order, self.dependences)]
        if not lost or (point.stage.stretch and None in orders):  # what follows a stretch may join its results
            odd = (difference(place, STEPS[1]) for place, order in enumerate(orders) if order is None)
            is_guard = any(abs(each) > _ROUNDING * scale for each in odd)
            return TriedCase(equality, Finding.GUARD if is_guard else Finding.NOTHING)
        if trial(STEPS[0], special, self.others | {test}).results == along_path.results:
            return TriedCase(equality, Finding.NOTHING)  # another comparison at the same point is to blame
        pairs = zip(trial(0.0, general).results, special.results, strict=False)
        if not set(lost) <= {
            place for place, (one, other) in enumerate(pairs) if abs(one - other) <= _ROUNDING * scale
        }:
            return TriedCase(equality, Finding.LOST)
        before = general.ties()
        lines = {op.location: None for op, count in special.ties().items() if count > before[op] and op.location}
        tied = (each for line in lines for each in self.copies.get(line, ()))
        return TriedCase(equality, Finding.SHORT_CUT, (*self.copies[equality.comparison.location], *tied))


def _gravest(cases: Iterable[TriedCase]) -> TriedCase:
    return min(cases, key=lambda case: case.finding.value)


def _points(scout: Trial, equality: Equality) -> Iterator[list["_Point"]]:
    """For each time that it compares numbers which can be made equal: one for each factor that can make them so."""
    test = equality.comparison.op
    for left, right, _ in scout.compared.get(test, []):
        left, right = (left, right) if equality.gap.left is test.left else (right, left)
        if left != right and Traced in (type(left), type(right)):
            is_product = isinstance(left, Traced) and left.op is not None and left.op.opcode == "fmul"
            is_size = equality.gap.magnitude is not None
            factors = range(2 if is_product and not is_size else 1)
            yield [_Point(scout.stage, left, right, is_size, factor) for factor in factors]


def _loop_over_entries(test: Op, dependences: Dependences) -> Op | None:
    """The innermost one, unless those around it only go on with the same reduction."""
    innermost = next((op for op, _ in dependences.enclosing(test) if op.opcode in LOOPS), None)
    return [innermost, *reductions_around(test, dependences)][-1]


def _all_entries(scout: Trial, equality: Equality) -> "_JointPoint":
    """A loop that ends at the first difference shows the next entry only once that is gone."""
    joint, trial = _JointPoint(scout.stage, []), scout
    for _ in range(TRIAL_LENGTH**2):
        if not (points := [first for first, *_ in _points(trial, equality)]):
            break
        joint.points.extend(points)
        trial = Trial(scout.stage, joint.pins(0.0), traces=True)
    return joint


@dataclass(frozen=True)
class _JointPoint:
    stage: Stage
    points: list["_Point"]

    def pins(self, offset: float) -> Pins:
        each = (point.pins(offset / (1 + place / 7)) for place, point in enumerate(self.points))
        return {key: value for pins in each for key, value in pins.items()}


@dataclass(frozen=True)
class _Point:
    stage: Stage
    left: float
    right: float
    is_size: bool
    factor: int

    def pins(self, offset: float) -> Pins:
        """Those that open the gap by about so much."""
        pins: Pins = {}
        if self.is_size:
            self._scale(self.left, offset, pins)
        elif isinstance(self.left, Traced):
            self._solve(self.left, self.right + offset, pins)
        else:
            self._solve(self.right, self.left - offset, pins)
        return pins

    def _scale(self, size: float, factor: float, pins: Pins) -> None:
        """Scales all that it measures."""
        if not isinstance(size, Traced):
            return
        op, operands = size.op, [each for each in size.operands if isinstance(each, Traced)]
        name = "" if op is None or not operands else op.function if op.opcode == "math" else op.opcode
        is_square = name in ("fmul", "pow") and all(each.key == operands[0].key for each in operands)
        if name in ("fabs", "hypot", "fneg") or (is_square and (name == "pow" or len(operands) == 2)):
            for each in operands:
                self._solve(each, factor * each, pins)
        elif name in _KEEP_SIZE:
            for each in operands:
                self._scale(each, factor, pins)
        elif name in ("fmul", "fdiv"):
            self._scale(operands[0], factor, pins)
        else:
            self._solve(size, factor * size, pins)

    def _solve(self, number: float, wanted: float, pins: Pins) -> None:
        """Pins what lies behind it too, as far as that is easy, so that other uses of that fit."""
        while isinstance(number, Traced):
            pins[number.key] = wanted
            opcode = number.op.opcode if number.op else ""
            if opcode == "fneg":
                number, wanted = number.operands[0], -wanted
                continue
            if opcode not in ("fadd", "fsub", "fmul", "fdiv"):
                return
            left, right = number.operands
            is_left = isinstance(left, Traced) and not (opcode == "fmul" and self.factor and isinstance(right, Traced))
            number, other = (left, right) if is_left else (right, left)
            if (inverse := operand_for(opcode, wanted, other, is_left)) is None or left is right:
                return
            wanted = inverse
