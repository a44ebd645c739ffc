"""The order of the work on equalities: samples first, then trials, and what neither can tell as the program runs."""

from collections.abc import Callable, Collection

from ...interface import Effect, Report
from ...ir.ops import Location, Op
from ...ir.values import FALSE, TRUE
from ..probe import Probe
from ..refusals import SPECIAL_CASE, UNTOLD, Verdicts
from ..suspects.dependences import Dependences, direct_comparisons
from ..suspects.special_cases import Equality, SpecialCase, special_cases
from ..suspects.tried_cases import Finding, TriedCase, has_guess, tried_cases
from ..terms import all_of, get, put, raise_flag, started, truth
from .movements import Movements, is_passing
from .reruns import Rerun
from .short_cuts import advances_a_cursor, can_follow, follow
from .soundings import Sounding

_SHORT_CUT = "a short cut at an exact value, which gets the derivative of the general side"
_SPECIAL_CASE = "a special case with another slope than its formula, which is refused where it is taken"
_SOUNDED = "a special case beside a function with a rule, which is compared with its formula where it is taken"


class ExactCases:
    """Each step that returns true has changed the program, and the next one needs new dependences."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.followed: set[Location] = set()
        """The short cuts whose own branch has got the derivative."""
        self.settled: set[Location] = set()
        """The comparisons of which nothing more is to be asked."""
        self.untold: set[Location] = set()
        self._sampled: tuple[Dependences, list[SpecialCase]] | None = None
        self._tried: tuple[Dependences, list[TriedCase]] | None = None

    def follow_short_cuts(self, dependences: Dependences) -> bool:
        """But not one that is part of a jump, as a sum is of a mean over the entries that are not zero."""
        lines = {case.equality.comparison.location for case in self._sample(dependences) if case.is_short_cut}
        tried = tried_cases(dependences, lines.__contains__, frozenset)
        doubtful = {case.equality.comparison.location for case in tried if case.finding is not Finding.GUARD}
        self.settled |= {case.equality.comparison.location for case in tried} - doubtful
        short_cuts = [case for case in self._unmended(dependences) if can_follow(case, dependences)]
        in_place = [case for case in short_cuts if not advances_a_cursor(case, dependences)]
        for case in reversed(in_place):  # inner ones first, so that copies include them
            follow(case, dependences)
        for case in short_cuts:
            self._note(case.equality, _SHORT_CUT, self.followed)
        return bool(short_cuts)

    def follow_the_rest(self, dependences: Dependences, of_solvers: Callable[[], Collection[Op]]) -> bool:
        """Gives a rerun to the short cuts that trials find, or else a sounding to each case that they cannot judge."""
        tried = self._try(dependences, of_solvers)
        if not dependences.program.request.runtime.allocator:
            return False
        movements = Movements(dependences.program)
        short_cuts = [case for case in tried if case.finding is Finding.SHORT_CUT]
        tied = list(dict.fromkeys(each for case in short_cuts for each in case.tied))
        if tied and (rerun := Rerun.of(tied, dependences)):
            rerun.write(movements, may_jump=not all(case.is_sure for case in short_cuts))
            for equality in tied:
                self._note(equality, _SHORT_CUT, self.settled)
        else:
            self._sound([case.equality for case in tried if case.finding is Finding.UNKNOWN], movements, dependences)
        if movements.questions:
            movements.answer()
        return bool(movements.questions)

    def _sound(self, equalities: list[Equality], movements: Movements, dependences: Dependences) -> None:
        cases = [case for each in equalities for case in _branches_of(each, dependences)]
        cases.sort(key=lambda case: dependences.tree(case.branch).start[case.branch], reverse=True)
        soundings = {case: Sounding.of(case, dependences) for case in cases if _calls_rule(case, dependences)}
        for case, sounding in soundings.items():
            if sounding:
                sounding.write(movements)
                self._note(case.equality, _SOUNDED, self.settled)
            elif has_guess(case.branch, dependences):
                self.untold.add(case.equality.comparison.location)

    def remaining(self, dependences: Dependences, of_solvers: Callable[[], Collection[Op]]) -> list[SpecialCase]:
        """Those that have to be refused where they are taken."""
        suspected = self._tried is not None and any(map(_is_lost, self._tried[1]))
        tried = self._try(dependences, of_solvers) if suspected or self.untold else []
        found = [case for case in tried if _is_lost(case) or self._is_untold(case.equality)]
        cases = self._unmended(dependences)
        sampled = {case.equality.comparison for case in cases}
        for lost in (each for each in found if each.equality.comparison not in sampled):
            equality, test = lost.equality, lost.equality.comparison.op
            at_test = SpecialCase(equality, test, True, is_short_cut=False, is_direct=False, reduction=lost.reduction)
            cases += [at_test] if lost.reduction else _branches_of(equality, dependences) or [at_test]
        for case in cases:
            self._note(case.equality, _SPECIAL_CASE, set())
        return cases

    def check(self, case: SpecialCase, probe: Probe, verdicts: Verdicts) -> None:
        equality = case.equality
        place = case.branch if case.is_direct else equality.comparison.op
        builder = verdicts.rewriter.before(place) if case.is_direct else verdicts.rewriter.after(place)
        conditions = [is_passing(equality.gap, builder, probe)]
        if case.reduction:
            moves, are_equal = (started(verdicts.rewriter.before(case.reduction), each) for each in (FALSE, TRUE))
            raise_flag(moves, conditions[0])
            put(are_equal, all_of(get(builder, are_equal), truth(builder, place.result, equality.outcome)))
            place, builder = case.reduction, verdicts.rewriter.after(case.reduction)
            conditions = [get(builder, moves), get(builder, are_equal)]
        if case.is_direct:
            conditions.append(truth(builder, case.branch.condition, case.condition))
        reason = UNTOLD if self._is_untold(equality) else SPECIAL_CASE
        verdicts.refuse_if(all_of(*conditions), place, reason, equality.comparison.location)

    def _is_untold(self, equality: Equality) -> bool:
        return equality.comparison.location in self.untold

    def _note(self, equality: Equality, text: str, kind: set[Location]) -> None:
        kind.add(equality.comparison.location)
        self.report.decisions.setdefault(equality.comparison.location, text)

    def _sample(self, dependences: Dependences) -> list[SpecialCase]:
        if self._sampled is None or self._sampled[0] is not dependences:
            self._sampled = dependences, special_cases(dependences)
        return self._sampled[1]

    def _unmended(self, dependences: Dependences) -> list[SpecialCase]:
        mended = self.followed | self.settled
        cases = self._sample(dependences)
        return [case for case in cases if not (case.is_short_cut and case.equality.comparison.location in mended)]

    def _try(self, dependences: Dependences, of_solvers: Callable[[], Collection[Op]]) -> list[TriedCase]:
        def known() -> set[Op]:
            refused = (case.equality.comparison.op for case in self._unmended(dependences) if not case.is_short_cut)
            return {*refused, *of_solvers()}

        if self._tried is None or self._tried[0] is not dependences:
            self._tried = dependences, tried_cases(dependences, lambda line: line not in self.settled, known)
        return self._tried[1]


def _is_lost(case: TriedCase) -> bool:
    return case.finding is Finding.LOST or (case.finding is Finding.SHORT_CUT and case.is_sure)


def _branches_of(equality: Equality, dependences: Dependences) -> list[SpecialCase]:
    """Those that it decides by itself, or with `and` and `or`."""
    cases = []
    for op in dependences.tree(equality.comparison.op).root.walk():
        outcomes = direct_comparisons(op.condition, dependences) if op.opcode == "if" else {}
        if (outcome := outcomes.get(equality.comparison)) is not None:
            cases.append(SpecialCase(equality, op, outcome == equality.outcome, is_short_cut=True, is_direct=True))
    return cases


def _calls_rule(case: SpecialCase, dependences: Dependences) -> bool:
    """One whose result has a derivative, and that samples do not see through."""
    calls = [op for side in case.sides for op in side.walk() if op in dependences.varied and op in dependences.useful]
    externals = filter(None, map(dependences.program.external, calls))
    return any(each.effect is Effect.DIFFERENTIABLE and not each.evaluate for each in externals)
