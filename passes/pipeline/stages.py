"""The passes that every derivative needs. `GENERIC`, at the end, shows their order and where a target adds its own."""

from collections.abc import Callable

from ..ad.algebra import expand_products
from ..ad.reverse import reverse
from ..ad.shadows import add_shadows
from ..ad.tangent import push_forward
from ..ad.tape import keep_alive, take_snapshots, write_tape
from ..ad.watches import keep_secrets, share_snapshots, watch_foreign_calls
from ..analysis.activity import analyze_activity
from ..analysis.effects import is_repeatable
from ..analysis.loans import find_loans
from ..analysis.overwrites import find_overwrites
from ..analysis.plan import Plan, plan_tape
from ..analysis.points_to import PointsTo
from ..bounds.checks import check_bounds
from ..bounds.leftovers import drop_repeated_checks
from ..codegen.lower import lower
from ..decisions.settle import settle_decisions
from ..ir.verifier import verify
from ..loops.induction import canonicalize_inductions
from ..program import Sweeps
from ..scalar.simplify import simplify
from .manager import Compilation, Pass, Pipeline, on_bodies
from .report import count_tape, note_activity

Planner = Callable[[Compilation, Sweeps], Plan]


def is_forward(c: Compilation) -> bool:
    return c.request.forward


def is_reverse(c: Compilation) -> bool:
    return not c.request.forward


def _is_outermost(c: Compilation) -> bool:
    return not c.request.traceable


def _reports(c: Compilation) -> bool:
    return c.request.reports


def _find_points_to(c: Compilation) -> None:
    c.points_to = PointsTo(c.program)
    for op, access in c.points_to.accesses().items():
        op.access = access


def _find_activity(c: Compilation) -> None:
    c.activity = analyze_activity(c.program, c.points_to)


def _find_effects(c: Compilation) -> None:
    c.written = frozenset(memory for op in c.program.walk() for memory in c.points_to.written(op))
    c.is_repeatable = is_repeatable(c.program, c.points_to)
    c.program.has_strong_zeros = not (c.request.may_repeat and c.is_repeatable)


def _find_overwrites(c: Compilation) -> None:
    c.overwrites = find_overwrites(c.program, c.points_to)


def _add_shadows(c: Compilation) -> None:
    c.shadows = add_shadows(c.program, c.points_to, c.activity)
    c.report.runs_rules = bool(c.shadows.operands)
    if is_reverse(c):
        c.overwrites = c.overwrites.with_twins(c.shadows.loads)


def _reverse(c: Compilation) -> None:
    c.sweeps = reverse(c.program, c.activity, c.shadows, c.replayed)


def _take_snapshots(c: Compilation) -> None:
    share_snapshots(c.program, c.overwrites)
    take_snapshots(c.program, c.overwrites)


def _verify(c: Compilation) -> None:
    """Once in every compilation, as LLVM would not see all that a faulty pass has done."""
    for function in c.program.functions:
        verify(function)


def plan_by_cost(c: Compilation, sweeps: Sweeps) -> Plan:
    return plan_tape(sweeps, c.overwrites)


def tape(planner: Planner = plan_by_cost) -> Pass:
    """The pass that saves or recomputes, as `planner` chooses, what the reverse sweep needs."""

    def run(c: Compilation) -> None:
        plans = []
        for sweeps in c.sweeps:
            plans.append(planner(c, sweeps))
            write_tape(sweeps, plans[-1])
        c.program.functions += [sweeps.adjoint for sweeps in c.sweeps if sweeps.adjoint]
        keep_alive(c.program, plans, [sweeps.function.body for sweeps in c.sweeps if sweeps.is_iteration])
        if c.request.split:
            c.report.loans = find_loans(c.program, c.points_to, plans, c.report.runs_rules)
        c.sweeps = []

    return Pass("tape", run, only_if=is_reverse)


CANONICALIZE = (
    on_bodies("simplify", simplify, simplifies=True),
    on_bodies("induction", canonicalize_inductions, simplifies=True),
    Pass("decisions", lambda c: settle_decisions(c.program, c.report)),
)
POINTS_TO = Pass("points_to", _find_points_to)
ACTIVITY = Pass("activity", _find_activity)
CHECK = (
    Pass("report_activity", lambda c: note_activity(c.report, c.program, c.points_to, c.activity), only_if=_reports),
    Pass("watches", lambda c: watch_foreign_calls(c.program, c.points_to, c.activity.suspects, c.replayed_reads)),
    Pass("secrets", lambda c: keep_secrets(c.program, c.points_to, c.activity.secrets)),
    Pass("bounds", lambda c: check_bounds(c.program, c.points_to, c.activity)),
    Pass("effects", _find_effects),
)
OVERWRITES = Pass("overwrites", _find_overwrites, only_if=is_reverse)
DIFFERENTIATE = (
    Pass("shadows", _add_shadows),
    Pass("tangent", lambda c: push_forward(c.program, c.activity, c.shadows), only_if=is_forward),
    Pass("reverse", _reverse, only_if=is_reverse),
    Pass("products", lambda c: expand_products(c.program), only_if=_is_outermost),
    Pass("snapshots", _take_snapshots, only_if=lambda c: is_reverse(c) and _is_outermost(c)),
)
CLEAN_UP = (
    on_bodies("cleanup", simplify),
    Pass("report_tape", lambda c: count_tape(c.report, c.program), only_if=_reports),
)
DROP_CHECKS = on_bodies("optimize", drop_repeated_checks)
VERIFY = Pass("verify", _verify)
LOWER = Pass("lower", lambda c: lower(c.program))

GENERIC = Pipeline(
    [
        *CANONICALIZE,
        # Here a target may rewrite the function at will.
        POINTS_TO,
        # From here on it may make no new pointers.
        ACTIVITY,
        *CHECK,
        OVERWRITES,
        # Here it may narrow `overwrites`, and name loops to be `replayed` in place of taped.
        *DIFFERENTIATE,
        tape(),
        *CLEAN_UP,
        # Here it may rewrite the finished derivative.
        DROP_CHECKS,
        VERIFY,
        LOWER,
    ]
)
"""For any CPU, with no attention to speed."""
