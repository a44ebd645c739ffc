"""From a problem to machine code: capture, differentiate, link."""

import ctypes
import gc
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from .._capture.capture import Capture, capture
from .._capture.fallback import FALLBACK, bind_fallback
from .._capture.level import Level
from .._compat.deferred import load
from .._compat.libraries import global_address, target_machine
from .._compat.support import faults_refused
from .._emit import builtin_markers  # noqa: F401
from .._emit.externals import PLAIN_ALLOCATORS, RANDOM_STATES
from .._emit.imitations import trial_sizes
from .._emit.indices import MarkedIndices
from .._emit.overruns import error_at
from .._functions.captured import source_of
from .._runtime.checkpoints import load_checkpoint_runtime
from .._runtime.link import bind, fixed_addresses, link, vector_bytes
from .._runtime.threads import load_runtime
from .._tree.emitted.strided import holds_strided_rows
from .._tree.leaves import Leaf, Path, leaves_of
from ..passes import interface
from ..passes.ad.nan_origins import NOTE, watch_values
from ..passes.checkpoint.target import Budget, limited
from ..passes.cpu.host import host
from ..passes.interface import Derivative, Effect, External, Goal, Loan, ReplayPolicy, Report, Request, Role, Runtime
from ..passes.pipeline import Pass, Pipeline, differentiate
from ..passes.traceable import traceable
from .extensions import EXTENSIONS
from .modes import InPlaceMode, UnitSeed
from .problem import Probe, Problem
from .root import RootFunction, write_root

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY_FOLDERS = tuple(os.path.join(_PACKAGE, name, "") for name in ("_rules", "_solvers", "_mpi"))
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_BOOKKEEPING = re.compile(
    r"NRT_|numba_attempt_nocopy_reshape|numba_frexp|numba_signbit|irad_|irad\.(adopt|resized|claim|extent)"
)


@dataclass(frozen=True)
class CompiledDerivative:
    """A native function with the signature of `root`, which runs both sweeps."""

    library: Any
    name: str
    shadowed: frozenset[int]
    """The leaves that need a shadow."""
    written: frozenset[tuple[int, Path]]
    """The leaves, and the paths into them, whose memory may be written."""
    program: Capture
    report: Report
    active_inputs: frozenset[int]
    """The inputs that an output depends on, if a report was asked for."""
    has_strong_zeros: bool
    """If not, a gradient with a NaN has to be computed again by the fallback."""
    level: Level
    is_repeatable: bool
    """Whether a call leaves no trace."""
    calls_foreign_code: bool
    has_foreign_effects: bool
    draws: bool
    """Whether it may draw from the generators of `random` or `np.random`."""
    written_arguments: frozenset[int]
    loans: dict[int, Loan]
    """What a split derivative needs of the leaves that are lent to it."""
    nan_marked: frozenset[int]
    """The leaves whose gradient tells by its first entry whether the fallback is needed."""
    compile_fallback: Callable[[], int] | None = None
    """Gives the address of the fallback."""
    nan_sites: Sequence[object] = ()
    stored: object = None
    """Where the disk cache has it, for a caller that is cached too."""

    @property
    def address(self) -> int:
        return int(self.library.get_pointer_to_function(self.name))

    def publish(self, name: str = "") -> None:
        """Binds the late addresses by which callers reach it, under its own name or one that it had elsewhere."""
        name = name or self.name
        bind(name, self.address)
        bind(name + ".reverse", self.library.get_pointer_to_function(self.name + ".reverse"))
        if not self.has_strong_zeros and self.compile_fallback:
            bind_fallback(name, self.compile_fallback)


@global_compiler_lock
def compile_derivative(
    problem: Problem, outer: Level | None = None, has_strong_zeros: bool = False, is_for_disk: bool = False
) -> CompiledDerivative:
    """With `outer`, the library is text for that derivative to capture."""
    with faults_refused(source_of(problem.dispatcher)), _fewer_collections():
        return _compile(problem, outer, has_strong_zeros, is_for_disk)


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Nearly all that a compilation allocates lives until its end, so the garbage collector would search in vain."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _OBJECTS_BETWEEN_COLLECTIONS), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


def _captured(
    problem: Problem, name: str, outer: Level | None, owner: str, marked: MarkedIndices
) -> tuple[Level, RootFunction, Capture]:
    level = Level(problem.is_forward, problem.lanes, problem.structure, problem.captured, outer, owner, marked)
    root = write_root(problem, name)
    return level, root, capture(root.library, level)


def _compile(problem: Problem, outer: Level | None, has_strong_zeros: bool, is_for_disk: bool) -> CompiledDerivative:
    name = f"derivative.{uuid.uuid4().hex}"  # unlike any that the disk cache may bring from another process
    # A pullback points its own code, and so its own copy of the rules, at the global arrays as they were.
    # The disk cache points it at where another process has the same foreign functions.
    owner = name if problem.is_pulled_later or is_for_disk else problem.owner
    has_rows = any(holds_strided_rows(leaf.type) for leaf in problem.leaves)
    marked = MarkedIndices.STRIDED if has_rows else MarkedIndices.NONE
    marked = max(marked, outer.marked_indices) if outer else marked
    level, root, program = _captured(problem, name, outer, owner, marked)
    if marked is MarkedIndices.STRIDED and program.makes_contiguous:
        level, root, program = _captured(problem, name, outer, owner, MarkedIndices.ALL)
    for extension in EXTENSIONS:
        extension.refuse_checkpoints(problem, program.externals)
    if outer:
        program.set_apart("." + name)
    if (outer and problem.is_replay) or problem.probe is Probe.NAN_ORIGINS:  # the function has run before
        program.silence()
    nan_sites: list[object] = []
    pipeline = _pipeline_for(problem, level, program)
    if problem.probe is Probe.NAN_ORIGINS:
        program.externals[NOTE] = External(Effect.INERT, replay_policy=ReplayPolicy.RUNS)
        watch = Pass("nan_origins", lambda c: watch_values(c.program, nan_sites))
        pipeline = replace(pipeline, passes=[watch, *pipeline.passes])
    symbols = {function.name for function in program.module.functions}
    request = Request(
        name,
        [replace(argument, uncleared=_uncleared(problem, level, number)) for number, _, argument in root.memories],
        program.externals_at(level),
        frozenset(program.opaque),
        mode=_mode_of(problem),
        goal=_goal_of(problem, outer, has_strong_zeros),
        runtime=_runtime_of(problem, program),
        fast_math="" if outer else " ".join(sorted(program.fast_math)),
        keeps_result=not isinstance(problem.mode, UnitSeed) or problem.mode.keeps_result,
        follow_path=problem.options.follow_path,
        trial_sizes=trial_sizes(problem.inputs_type),
    )
    original = program.module.as_bitcode() if request.may_repeat else b""
    derivative, library = _build(program.module, request, pipeline, program, problem, level, is_for_disk)

    @global_compiler_lock
    def compile_fallback() -> int:
        module, again = llvm.parse_bitcode(original), replace(request, root=name + FALLBACK, goal=Goal.RUN)
        module.get_function(name).name = again.root
        return int(_build(module, again, pipeline, program, problem, level)[1].get_pointer_to_function(again.root))

    shadowed = frozenset(root.memories[number][0] for number in derivative.shadowed)
    written = frozenset(root.memories[number][:2] for number in derivative.written)
    report = derivative.report
    active = {problem.leaves[root.memories[number][0]].path[0] for number in report.active_arguments}
    inputs = frozenset({*active, *map(int, report.active_inputs)})
    return CompiledDerivative(
        library,
        name,
        shadowed,
        written,
        replace(program, module=None),
        report,
        inputs,
        derivative.has_strong_zeros,
        level,
        derivative.is_repeatable,
        derivative.calls_foreign_code,
        derivative.has_foreign_effects,
        draws=derivative.calls_foreign_code or any(symbol in symbols for symbol, _ in RANDOM_STATES),
        written_arguments=frozenset(problem.leaves[number].path[0] for number, _ in written),
        loans={root.memories[number][0]: loan for number, loan in report.loans.items()},
        nan_marked=frozenset(root.memories[number][0] for number in report.marks_nans),
        compile_fallback=compile_fallback,
        nan_sites=nan_sites,
    )


def _mode_of(problem: Problem) -> interface.Mode:
    if problem.structure:
        return interface.Sparsity(problem.structure)
    if problem.is_forward:
        return interface.Tangent(problem.lanes)
    if isinstance(problem.mode, InPlaceMode):
        return interface.Split(lends_arguments=True)
    return interface.Split(problem.lanes) if problem.is_split else interface.Fused(problem.lanes)


def _goal_of(problem: Problem, outer: Level | None, has_strong_zeros: bool) -> Goal:
    if outer:
        return Goal.TRACE
    if problem.probe is Probe.TAPE_COUNTS:
        return Goal.EXPLAIN
    if isinstance(problem.mode, InPlaceMode):
        return Goal.TRY_SWEEP
    if (
        has_strong_zeros or problem.is_split or problem.structure or Role.DUPLICATED in problem.roles
    ):  # it runs only once
        return Goal.RUN
    return Goal.TRY_ALL if problem.drops_result else Goal.TRY


def _runtime_of(problem: Problem, program: Capture) -> Runtime:
    return Runtime(
        retain="NRT_incref",
        release="NRT_decref",
        error_parameter=1,
        error_at=partial(error_at, source_of(problem.dispatcher)),
        bookkeeping=frozenset(symbol for symbol in program.externals if _BOOKKEEPING.match(symbol)),
        plain_allocators=PLAIN_ALLOCATORS,
        allocator="NRT_MemInfo_alloc",
        library=_LIBRARY_FOLDERS,
        random_states=RANDOM_STATES,
    )


def clears_own_shadow(problem: Problem, level: Level, leaf: Leaf) -> bool:
    if level.forward or level.outer:
        return False
    is_plain = leaf.is_array and leaf.type.layout != "A" and not isinstance(leaf.type.dtype, types.Record)
    return is_plain and problem.is_direct(leaf) and problem.role(leaf) is Role.INPUT


def _uncleared(problem: Problem, level: Level, number: int) -> tuple[int, int, int] | None:
    """Finds a leaf's parameters among the root's, where Numba spreads out arrays and tuples."""
    context, leaf = cpu_target.target_context, problem.leaves[number]
    if not clears_own_shadow(problem, level, leaf):
        return None
    widths = {
        each.path: len(context.get_arg_packer([each.type]).argument_types)
        for each in leaves_of(problem.inputs_type, "")
    }
    start = 2 + sum(width for path, width in widths.items() if path < leaf.path)
    count = start + context.data_model_manager[leaf.type].get_field_position("nitems")
    return 2 + sum(widths.values()) + number, count, context.get_abi_sizeof(context.get_data_type(leaf.type.dtype))


def _pipeline_for(problem: Problem, level: Level, program: Capture) -> Pipeline:
    if level.outer:
        return traceable(program.parallel_lines)
    lines = {} if level.structure or problem.probe is Probe.NAN_ORIGINS else program.parallel_lines
    if problem.tape_limit is None:
        return host(vector_bytes(), lines)
    load_checkpoint_runtime()
    return limited(Budget.within(problem.tape_limit), problem.is_replay, vector_bytes(), lines)


def _build(
    module: Any,
    request: Request,
    pipeline: Pipeline,
    program: Capture,
    problem: Problem,
    level: Level,
    is_for_disk: bool = False,
) -> tuple[Derivative, Any]:
    with faults_refused(source_of(problem.dispatcher)):
        derivative = differentiate(module, request, target_machine(), pipeline)
    if level.outer:
        library = program.around(request.root, derivative.text, level)
        library.externals |= derivative.externals
        return derivative, library
    load_runtime(bool(program.parallel_lines))
    native = [*program.real_functions.values(), *level.attachments]
    for library in native:
        load(library)
    copied = [library for library in native if is_for_disk or (level.owner and fixed_addresses(library))]
    return derivative, link(request.root, derivative.text, [*program.libraries, *copied], level.owner)


def tape_counts(derivative: CompiledDerivative) -> list[int]:
    """The bytes that each entry of the report has taped so far."""
    address = global_address(derivative.report.counters)
    return list((ctypes.c_int64 * len(derivative.report.taped)).from_address(address))
