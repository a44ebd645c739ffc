"""The order of the work: mend what can be mended, from the inside out, and check the rest as the program runs."""

from dataclasses import dataclass, field

from ..interface import Report
from ..ir.locations import NamedLocation
from ..ir.operations import LOOPS
from ..ir.ops import Location, Op
from ..ir.rewrite import Rewriter
from ..program import Program
from ..scalar.promote import promote
from ..scalar.simplify import simplify
from .continuation.arrays import Extension, silence
from .continuation.numbers import Continuation
from .continuation.snapshots import Extents
from .convergence import check_exit, check_guard, check_settled
from .exact.treatment import ExactCases
from .fields import forward_fields, forward_tested_fields
from .gaps import NEGLIGIBLE, ROUNDING, Gap, add_gap, route_from_inputs, route_through_loop
from .gauges import write_gauge
from .implied import write_implied_tolerances
from .inlining import inline_into_solvers
from .kinks import Kinks, unfold_squares
from .last_steps import is_final
from .narrowing import check_search, gaps_of, relay_gaps
from .normal_form import flatten_equalities, flatten_guard, keep_rolled, promote_entries
from .objectives import sharpen
from .probe import Probe, Route
from .recursion import Halving, recursive_decisions
from .refusals import RADIUS, Verdicts
from .roots import Equation
from .step_control import STEP_NOISE, check_step, fresh_starts
from .suspects.dependences import Dependences, LoopScope, with_callees
from .suspects.magnitudes import magnitude_of
from .suspects.searches import Search, search_in
from .suspects.special_cases import SpecialCase, expose_selections
from .suspects.tolerances import Form, Guard, StepTest, Tolerance, exit_tests, guards_of, step_tests
from .terms import all_of

_EQUATION = "a search, whose answer gets the derivative of the equation that it solves"
_SEARCH = "a search, which is refused if its steps lack the derivative of its answer"
_CONTINUED = "a tolerance: the loop goes on for the derivative alone, if that has not met it"
_CHECKED = "a tolerance: if the derivative has not met it, the loop goes on for that alone, or is refused"


def settle_decisions(program: Program, report: Report) -> None:
    if program.request.follow_path:
        for op in program.walk():  # so that no outer derivative takes them for decisions either
            if isinstance(line := op.location, NamedLocation):
                op.location = Location(line.file, line.line, line.function, line.caller)
    elif any(_may_decide(op, program) for op in program.walk()):
        _Settler(program, report).run()
        for function in program.functions if program.request.traceable else ():
            keep_rolled(function.body)


def _may_decide(op: Op, program: Program) -> bool:
    if op.opcode == "math":
        is_kink = program.request.traceable and op.function in ("fabs", "sqrt", "hypot")
        return is_kink or op.function in ("copysign", "gauge")
    return op.opcode == "fcmp" and not (op.is_zero_check or op.is_seam)


@dataclass
class _Solver:
    """A loop with suspect decisions."""

    scope: LoopScope
    search: Search | None
    tests: list[Tolerance]
    steps: list[StepTest]
    guards: list[Guard] = field(default_factory=list)

    def mending(self) -> Equation | Continuation | None:
        if self.search:
            return Equation.of(self.search)
        continuation = Continuation.of(self.scope, self.tests, self.guards) if self.tests else None
        return continuation if continuation and continuation.answers else None


class _Settler:
    def __init__(self, program: Program, report: Report) -> None:
        self.program = program
        self.report = report
        self.dependences = Dependences(program)
        self.mended: set[Op] = set()
        self.exact = ExactCases(report)

    def run(self) -> None:
        request = self.program.request
        for write in (write_implied_tolerances, write_gauge):
            if write(self.dependences):
                self._look_again()
        while inline_into_solvers(self.dependences):
            self._look_again()
        while forward_tested_fields(self.dependences):
            self._look_again()
        if request.traceable:
            self._mend_kinks()
        for normalize in (flatten_equalities, expose_selections):
            if normalize(self.dependences):
                self._look_again()
        if self.exact.follow_short_cuts(self.dependences):
            self._look_again()
        while self.exact.follow_the_rest(self.dependences, self._solvers_comparisons):
            self._look_again()
        while self._mend_innermost(solvers := self._solvers()):
            pass
        if request.runtime.error_at and request.has_numbers:
            self._check(solvers, self.exact.remaining(self.dependences, self._solvers_comparisons))

    def _note(self, location: Location | None, text: str) -> None:
        if location:
            self.report.decisions.setdefault(location, text)

    def _tidy(self) -> None:
        for function in self.program.functions:
            promote(function.body)
            simplify(function.body)

    def _look_again(self) -> None:
        self._tidy()
        self.dependences = Dependences(self.program)

    def _mend_kinks(self) -> None:
        if unfold_squares(self.dependences):
            self._look_again()
        if Kinks(self.dependences).take_sides():
            self._look_again()

    def _solvers_comparisons(self) -> set[Op]:
        solvers = self._solvers()
        tests = (test for each in solvers for test in (*each.tests, *(guard.tolerance for guard in each.guards)))
        searching = (each for solver in solvers if solver.search for each in solver.search.comparisons)
        return {each.op for each in (*searching, *(test.comparison for test in tests))}

    def _solvers(self) -> list[_Solver]:
        dependences, found = self.dependences, []
        deciding = {op for op in self.program.walk() if dependences.comparison(op)}
        calls = [op for op in self.program.walk() if op.opcode == "invoke"]
        examples = {op.invoked: op for op in calls}
        callees = {function for function, call in examples.items() if not deciding.isdisjoint(with_callees(call))}
        deciding |= {op for op in calls if op.invoked in callees}
        holders = {outer for op in deciding for outer, _ in dependences.enclosing(op)}
        for loop in self.program.walk():
            if loop.opcode not in LOOPS or (loop not in holders and loop not in self.mended):
                continue
            scope = LoopScope(loop, dependences)
            if dependences.useful.isdisjoint([*loop.results, *scope.written]):
                continue
            if loop in self.mended:
                solver = _Solver(scope, None, [], [])
            else:
                tests = exit_tests(scope)
                if not self.program.request.traceable:
                    tests = [each for each in tests if not is_final(each, scope)]
                solver = _Solver(scope, search_in(scope), tests, step_tests(scope))
            if solver.search and not solver.search.hands_on_points:
                continue
            if solver.tests or loop in self.mended:
                solver.guards = guards_of(scope)
            if solver.search or solver.tests or solver.steps or solver.guards:
                found.append(solver)
        return found

    def _mend_innermost(self, solvers: list[_Solver]) -> bool:
        scopes = [each.scope for each in solvers if each.search or each.tests]
        if any(flatten_guard(scope) or forward_fields(scope) or promote_entries(scope) for scope in scopes):
            self._look_again()
            return True
        mendings = {solver.scope.loop: each for solver in solvers if (each := solver.mending())}

        def holds_another(loop: Op) -> bool:
            inside = [inner for region in mendings[loop].top.regions for inner in region.walk()]
            return any(op in mendings and op is not loop for op in inside)

        ready = [loop for loop in mendings if not holds_another(loop)] or [*mendings][-1:]
        if not ready:
            return False
        continuations = [each for loop in ready if isinstance(each := mendings[loop], Continuation)]
        route = Route()
        for continuation in continuations:
            gaps = (test.gap for test in continuation.tolerances)
            targets = [value for gap in gaps for value in add_gap(route, gap, ROUNDING, self.dependences)]
            route_through_loop(route, targets, continuation.scope)
        probe = Probe(self.program, route)
        for body in {self.dependences.tree(each.top).root: None for each in continuations}:
            probe.write(body)
        for loop in ready:
            mending = mendings[loop]
            if isinstance(mending, Continuation):
                mending.write(probe)
                for test in mending.tolerances:
                    self._note(test.comparison.location, _CONTINUED)
            else:
                mending.write()
                self._note(mending.evaluation.comparison.location, _EQUATION)
        self.mended.update(ready)
        self._look_again()
        return True

    def _check(self, solvers: list[_Solver], cases: list[SpecialCase]) -> None:
        dependences = self.dependences
        radii = Kinks(dependences).lost_radii() if self.program.request.traceable else []
        guards = {guard.tolerance.comparison: guard for solver in solvers for guard in solver.guards}.values()
        tolerances = [*(test for each in solvers for test in each.tests), *(guard.tolerance for guard in guards)]
        steps = [test for each in solvers for test in each.steps]
        searched = [pair for each in solvers if each.search for pair in gaps_of(each.search)]
        # What rounding leaves of a residual is below its tolerance, and that of its derivative not far above.
        gaps = [(test.gap, NEGLIGIBLE if test.form is Form.EXACT else None) for test in tolerances]
        gaps += [(test.gap, STEP_NOISE) for test in steps]
        gaps += [(gap, ROUNDING) for _, gap in (*searched, *radii)] + [(case.equality.gap, ROUNDING) for case in cases]
        recursive = [each for function in self.program.functions for each in recursive_decisions(function, dependences)]
        gaps += [(each.gap, NEGLIGIBLE) for each in recursive]
        marks = [op for op in self.program.walk() if op.opcode == "math" and op.function == "settled"]
        inner = {op: Gap.size_of(op.value, magnitude_of(op.value, dependences)) for op in marks}
        gaps += [(gap, None) for gap in inner.values()]
        if not gaps:
            return
        route = Route(inner_gauges={each for gap in inner.values() if gap.magnitude for each in gap.magnitude.chain})
        route_from_inputs(
            route, [v for gap, noise in gaps for v in add_gap(route, gap, noise, dependences)], dependences
        )
        iterating = {each.scope.loop for each in solvers if each.search or each.tests} | self.mended
        extensions = self._extensions(solvers, iterating)
        probe = Probe(self.program, route)
        probe.write_program(self.program.functions)
        records = {each.scope.loop: relay_gaps(each.search, probe) for each in solvers if each.search}

        starts = fresh_starts([(test, each.scope) for each in solvers for test in each.steps])
        extents = Extents()
        for function in self.program.functions:
            here = set(function.body.walk())
            with Rewriter(function.body) as rewriter:
                verdicts = Verdicts(dependences, iterating, rewriter)
                extended = [extension for loop, extension in extensions.items() if loop in here]
                own = [each for each in solvers if each.scope.loop in here]
                for solver in own:
                    for test in solver.tests:
                        sharpen(test, solver.scope, probe, rewriter)
                for extension in extended:
                    extension.write(probe, verdicts, extents)
                silence(extended, rewriter)
                for solver in own:
                    if solver.search:
                        check_search(solver.search, records[solver.scope.loop], probe, verdicts)
                    for test in solver.tests:
                        check_exit(test, solver.scope, probe, verdicts)
                    for test in solver.steps:
                        check_step(test, solver.scope, starts[test], probe, verdicts)
                for guard in (each for each in guards if each.branch in here):
                    check_guard(guard, probe, verdicts)
                for case in (each for each in cases if each.branch in here):
                    self.exact.check(case, probe, verdicts)
                for decision in (each for each in recursive if each.comparison.op in here):
                    decision.check(probe, verdicts)
                for mark in (each for each in inner if each in here):
                    check_settled(mark, inner[mark], probe, verdicts)
                for op, gap in (each for each in radii if each[0] in here):
                    _check_radius(op, gap, probe, verdicts)
        extents.answer(self.program)
        for test in (*tolerances, *steps):
            self._note(test.comparison.location, _CHECKED)
        for comparison, _ in searched:
            self._note(comparison.location, _SEARCH)
        for decision in recursive:
            self._note(decision.comparison.location, _SEARCH if isinstance(decision, Halving) else _CHECKED)
        self._tidy()

    def _extensions(self, solvers: list[_Solver], iterating: set[Op]) -> dict[Op, Extension]:
        """They rely on refusals, for which a run that is only to be explained does not stop."""
        found: dict[Op, Extension] = {}
        request = self.program.request
        for solver in solvers if request.runtime.allocator and not request.reports else ():
            tests = [] if solver.search else solver.tests
            if extension := Extension.of(solver.scope, tests, solver.guards, iterating, found):
                found[solver.scope.loop] = extension
        return found


def _check_radius(op: Op, gap: Gap, probe: Probe, verdicts: Verdicts) -> None:
    builder = verdicts.rewriter.after(probe.ends.get(op, op))
    is_lost = all_of(gap.size(builder).equals(0), gap.derivative(builder, probe, ROUNDING) > 0)
    verdicts.refuse_if(is_lost, op, RADIUS, op.location)
