"""Runs a list of passes. Three variables of the environment help to debug them:

IRAD_DUMP     `all`, or names of passes: prints the IR after each. With `times` among them, how long each pass took
IRAD_DISABLE  `all`, or names of optional passes: skips them
IRAD_VERIFY   if set, runs the verifier after each pass
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import llvmlite.binding as llvm

from ..ad.shadows import Shadows
from ..analysis.activity import Activity
from ..analysis.overwrites import Overwrites
from ..analysis.points_to import HIDDEN_FOREIGN, PointsTo
from ..importer import limits
from ..importer.lift import lift
from ..importer.prepare import prepare
from ..interface import Derivative, External, Report, Request
from ..ir.memory import Memory
from ..ir.ops import Op, Region
from ..ir.parser import parse_module
from ..ir.printer import print_function, print_module
from ..ir.verifier import VerifyError, verify
from ..program import Program, Sweeps
from ..scalar.simplify import simplify

_Fact = TypeVar("_Fact")


class Facts:
    """What the passes of one target leave for its later ones, each known by its class."""

    def __init__(self) -> None:
        self._by_class: dict[type, Any] = {}

    def add(self, fact: _Fact) -> _Fact:
        self._by_class[type(fact)] = fact
        return fact

    def __getitem__(self, kind: type[_Fact]) -> _Fact:
        fact: _Fact = self._by_class[kind]
        return fact

    def __contains__(self, kind: type) -> bool:
        return kind in self._by_class


@dataclass(eq=False, repr=False)
class Compilation:
    """A program on its way through a pipeline, and what is known about it. Stages fill in the fields in this order."""

    program: Program
    points_to: PointsTo = field(init=False)
    activity: Activity = field(init=False)
    replayed_reads: Callable[[Op], frozenset[Memory]] = lambda call: frozenset()
    """The caller's memory that a foreign call must leave alone, for the sake of the loops that run again."""
    written: frozenset[Memory] = field(init=False)
    is_repeatable: bool = field(init=False)
    overwrites: Overwrites = field(init=False)
    replayed: set[Op] = field(default_factory=set)
    """The loops whose iterations the reverse sweep is to run again, one at a time."""
    shadows: Shadows = field(init=False)
    sweeps: list[Sweeps] = field(default_factory=list)
    """Those that still lack their tape, and so use values out of scope."""
    report: Report = field(default_factory=Report)
    externals: Mapping[str, External] = field(default_factory=dict)
    """As in `Derivative`."""
    facts: Facts = field(default_factory=Facts)

    @property
    def request(self) -> Request:
        return self.program.request


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Compilation], object]
    is_optional: bool = False
    """Whether it only serves speed, so that IRAD_DISABLE may skip it."""
    only_if: Callable[[Compilation], object] | None = None

    def is_due(self, compilation: Compilation) -> bool:
        if self.is_optional and not is_enabled(self.name):
            return False
        return self.only_if is None or bool(self.only_if(compilation))


@dataclass(frozen=True)
class Pipeline:
    passes: Sequence[Pass]
    optimizes_first: bool = True
    """Whether LLVM optimises the function before it is differentiated."""


def on_bodies(
    name: str,
    change: Callable[[Region], object],
    simplifies: bool = False,
    is_optional: bool = False,
    only_if: Callable[[Compilation], object] | None = None,
) -> Pass:
    """The pass that applies `change` to the body of each function, and then `simplify` if asked to."""

    def run(compilation: Compilation) -> None:
        for function in compilation.program.functions:
            change(function.body)
            if simplifies:
                simplify(function.body)

    return Pass(name, run, is_optional, only_if)


def is_enabled(name: str) -> bool:
    return {name, "all"}.isdisjoint(_listed("IRAD_DISABLE"))


def differentiate(
    module: llvm.ModuleRef, request: Request, machine: llvm.TargetMachine, pipeline: Pipeline
) -> Derivative:
    """Consumes `module`. Raises `Refusal` if something on the derivative's path has no derivative."""
    done = run_pipeline(module, request, machine, pipeline)
    arguments = list(enumerate(done.points_to.arguments))
    foreign_calls = done.points_to.foreign_calls
    return Derivative(
        print_module(done.program.module),
        shadowed=frozenset(number for number, memory in arguments if memory in done.shadows.memories),
        written=frozenset(number for number, memory in arguments if memory in done.written),
        report=done.report,
        has_strong_zeros=done.program.has_strong_zeros,
        is_repeatable=done.is_repeatable,
        calls_foreign_code=bool(foreign_calls),
        has_foreign_effects=any(call.callee != HIDDEN_FOREIGN for call in foreign_calls),
        externals=done.externals,
    )


def run_pipeline(
    module: llvm.ModuleRef, request: Request, machine: llvm.TargetMachine, pipeline: Pipeline
) -> Compilation:
    """As `differentiate`, for a back end that wants the lowered module and its own facts in place of text."""
    log = _Log()
    with _deep_recursion():
        with log.timing("prepare"):
            calls = {*request.externals, *request.opaque}
            text = prepare(module, request.root, calls, machine, pipeline.optimizes_first)
        log.dump("prepare", lambda: text)
        with log.timing("lift"):
            compilation = Compilation(lift(parse_module(text), request))
        _inspect("lift", compilation, log)
        for each in pipeline.passes:
            if each.is_due(compilation):
                with log.timing(each.name):
                    each.run(compilation)
                _inspect(each.name, compilation, log)
    log.dump_times(request.root)
    return compilation


class _Log:
    def __init__(self) -> None:
        self.wanted = _listed("IRAD_DUMP")
        self.seconds: list[tuple[str, float]] = []

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds.append((name, time.process_time() - start))

    def dump(self, name: str, text: Callable[[], str]) -> None:
        if name in self.wanted or "all" in self.wanted:
            print(f"; *** after {name} ***\n{text()}\n", file=sys.stderr)

    def dump_times(self, root: str) -> None:
        if "times" in self.wanted:
            lines = [f"; {1000 * seconds:9.1f} ms  {name}" for name, seconds in self.seconds]
            print(f"; *** times of {root} ***", *lines, sep="\n", file=sys.stderr)


def _inspect(name: str, compilation: Compilation, log: _Log) -> None:
    program = compilation.program
    if program.is_lowered:
        log.dump(name, lambda: print_module(program.module))
        return
    log.dump(name, lambda: "\n\n".join(map(print_function, program.functions)))
    if os.environ.get("IRAD_VERIFY"):
        try:
            for function in program.functions:
                verify(function, is_complete=not compilation.sweeps)
        except VerifyError as error:
            raise VerifyError(f"after the pass `{name}`: {error}") from None


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").split(",")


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
