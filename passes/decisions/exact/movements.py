"""Tells, as the program runs, whether an equality holds only at these inputs, and not for nearby ones too."""

from ...calculus.formula import Term
from ...ir.builder import Builder
from ...ir.ops import Op
from ...ir.rewrite import Rewriter
from ...ir.values import FALSE
from ...program import Program
from ..gaps import ROUNDING, Gap, add_gap, route_from_inputs
from ..probe import Probe, Route
from ..suspects.dependences import Dependences
from ..suspects.special_cases import equality_in
from ..terms import all_of


def is_passing(gap: Gap, builder: Builder, probe: Probe) -> Term:
    """Whether it is closed, and may open. One without a derivative, as that of a point from itself, stays closed."""
    return all_of(gap.size(builder).equals(0), gap.derivative(builder, probe, ROUNDING).compare("ugt", 0))


class Movements:
    """The probe has to follow the copies of a comparison too, so the answers are filled in once those are written."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.questions: dict[Op, Op] = {}

    def ask(self, builder: Builder, comparison: Op) -> Term:
        """For `is_passing`."""
        question = builder.op("freeze", [FALSE], [FALSE.type])
        self.questions[question] = comparison
        return Term(question.result, builder)

    def answer(self) -> None:
        dependences = Dependences(self.program)
        comparisons = {question: dependences.comparison(op) for question, op in self.questions.items()}
        equalities = {question: each and equality_in(each, dependences) for question, each in comparisons.items()}
        gaps = {question: each.gap for question, each in equalities.items() if each}
        route = Route()
        targets = [value for gap in gaps.values() for value in add_gap(route, gap, ROUNDING, dependences)]
        route_from_inputs(route, targets, dependences)
        probe = Probe(self.program, route)
        probe.write_program(self.program.functions)
        for function in self.program.functions:
            with Rewriter(function.body) as rewriter:
                for question in (op for op in function.body.walk() if op in gaps):
                    rewriter.replace(question, is_passing(gaps[question], rewriter.before(question), probe).value)
