"""The passes, in order. Set IRAD_DUMP to `all`, or to some of their names, to see the IR after each."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import llvmlite.binding as llvm

from . import limits
from .ad.algebra import expand_products
from .ad.reverse import reverse
from .ad.shadows import Shadows, add_shadows
from .ad.tangent import push_forward
from .ad.tape import keep_alive, take_snapshots, write_tape
from .ad.watches import share_snapshots, watch_foreign_calls
from .analysis.activity import Activity, analyze_activity
from .analysis.effects import is_repeatable
from .analysis.overwrites import find_overwrites
from .analysis.points_to import HIDDEN_FOREIGN, PointsTo
from .bounds.checks import check_bounds
from .bounds.leftovers import drop_repeated_checks
from .importer.lift import lift
from .importer.prepare import prepare
from .interface import Derivative, Report, Request
from .ir.ops import Region
from .ir.parser import parse_module
from .ir.printer import print_function, print_module
from .ir.verifier import verify
from .loops.induction import canonicalize_inductions
from .program import Program
from .report import count_tape, note_activity
from .scalar.simplify import simplify
from .target import Target


def differentiate(module: llvm.ModuleRef, request: Request, machine: llvm.TargetMachine, target: Target) -> Derivative:
    """Consumes `module`. Raises `Refusal` if something on the derivative's path has no derivative."""
    report = Report()
    with _deep_recursion():
        text = prepare(module, request.root, {*request.externals, *request.opaque}, machine, target.optimizes_first)
        _dump("prepare", lambda: text)
        program = lift(parse_module(text), request)
        for function in program.functions:
            limits.require_depth(function.body)
        _check("lift", program)
        _each("simplify", program, simplify, simplify)
        _each("induction", program, canonicalize_inductions, simplify)
        target.adapt(program)

        points_to = PointsTo(program)
        target.refine(program, points_to)
        activity = analyze_activity(program, points_to)
        if request.reports:
            note_activity(report, program, points_to, activity)
        watch_foreign_calls(program, points_to, activity.suspects, target.replayed_reads)
        check_bounds(program, points_to, activity)
        _check("bounds", program)
        written = {memory for op in program.walk() for memory in points_to.written(op)}

        leaves_no_trace = is_repeatable(program, points_to)
        if request.may_repeat and leaves_no_trace:
            program.request = replace(request, guarded=False)
        shadows = (_forward if request.forward else _reverse)(program, points_to, activity, target)
        _each("cleanup", program, simplify)
        if request.reports:
            count_tape(report, program)
        target.optimize(program)
        _each("optimize", program, drop_repeated_checks)

        target.lower(program)
        text = print_module(program.module)
        _dump("lower", lambda: text)
    numbered = list(enumerate(points_to.arguments))
    return Derivative(
        text,
        shadowed=frozenset(number for number, memory in numbered if memory in shadows.memories),
        written=frozenset(number for number, memory in numbered if memory in written),
        report=report,
        guarded=program.request.guarded,
        is_repeatable=leaves_no_trace,
        calls_foreign_code=bool(points_to.foreign_calls),
        has_foreign_effects=any(call.callee != HIDDEN_FOREIGN for call in points_to.foreign_calls),
    )


def _forward(program: Program, points_to: PointsTo, activity: Activity, target: Target) -> Shadows:
    shadows = add_shadows(program, points_to, activity)
    _check("shadows", program)
    push_forward(program, activity, shadows)
    expand_products(program)
    _check("tangent", program)
    return shadows


def _reverse(program: Program, points_to: PointsTo, activity: Activity, target: Target) -> Shadows:
    overwrites = find_overwrites(program, points_to)
    replayed = target.replayed(program, overwrites)
    shadows = add_shadows(program, points_to, activity)
    overwrites.stable.update(twin for twin, load in shadows.loads.items() if load in overwrites.stable)
    _check("shadows", program)
    all_sweeps = reverse(program, activity, shadows, replayed)
    expand_products(program)
    _dump("reverse", lambda: _listing(program))  # not yet in scope, so not verified

    if not program.request.traceable:  # they are for the outermost derivative
        share_snapshots(program, overwrites)
        take_snapshots(program, overwrites)
    plans = []
    for sweeps in all_sweeps:
        plans.append(target.plan(sweeps, overwrites))
        write_tape(sweeps, plans[-1])
    program.functions += [sweeps.adjoint for sweeps in all_sweeps if sweeps.adjoint]
    keep_alive(program, plans, [sweeps.function.body for sweeps in all_sweeps if sweeps.is_round])
    _check("tape", program)
    return shadows


def _each(name: str, program: Program, *passes: Callable[[Region], None]) -> None:
    for run in passes:
        for function in program.functions:
            run(function.body)
    _check(name, program)


def _check(name: str, program: Program) -> None:
    _dump(name, lambda: _listing(program))
    for function in program.functions:
        verify(function)


def _listing(program: Program) -> str:
    return "\n\n".join(map(print_function, program.functions))


def _dump(name: str, text: Callable[[], str]) -> None:
    if {name, "all"}.intersection(os.environ.get("IRAD_DUMP", "").split(",")):
        print(f"; *** after {name} ***\n{text()}\n", file=sys.stderr)


@contextmanager
def _deep_recursion() -> Iterator[None]:
    """The passes recurse along nested regions and chains of operands, both long in generated code."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 20_000))
    try:
        yield
    except RecursionError:
        raise limits.too_deep() from None
    finally:
        sys.setrecursionlimit(limit)
