"""From a problem to machine code: capture, differentiate, link."""

import ctypes
import itertools
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from .._capture.capture import Capture, capture
from .._capture.fallback import bind_fallback
from .._capture.level import Level
from .._compat.support import faults_refused
from .._emit import builtin_markers  # noqa: F401
from .._emit.externals import PLAIN_ALLOCATORS, RANDOM_STATES
from .._emit.overruns import error_at
from .._functions.captured import source_of
from .._runtime.checkpoints import load_checkpoint_runtime
from .._runtime.link import bind, fixed_addresses, link, target_machine, vector_bytes
from .._runtime.threads import load_runtime
from .._tree.leaves import Leaf, Path, leaves_of
from ..passes.checkpoint.target import Budget, Limited
from ..passes.cpu.host import Host
from ..passes.interface import Derivative, Report, Request, Role
from ..passes.pipeline import differentiate
from ..passes.traceable import Traceable
from .extensions import EXTENSIONS
from .problem import Problem, Seeding
from .root import write_root

_BOOKKEEPING = re.compile(
    r"NRT_|numba_attempt_nocopy_reshape|numba_frexp|numba_signbit|irad_|irad\.(adopt|resized|claim|extent)"
)
_serial_numbers = itertools.count()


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
    guarded: bool
    """If not, a gradient with a NaN has to be computed again by the fallback."""
    level: Level
    is_repeatable: bool
    """Whether a call leaves no trace."""
    calls_foreign_code: bool
    has_foreign_effects: bool

    @property
    def address(self) -> int:
        return int(self.library.get_pointer_to_function(self.name))

    @property
    def reverse_address(self) -> int:
        return int(self.library.get_pointer_to_function(self.name + ".reverse"))


@global_compiler_lock
def compile_derivative(
    problem: Problem, keeps_result: bool = True, name: str = "", guarded: bool = False, outer: Level | None = None
) -> CompiledDerivative:
    """With `outer`, the library is text for that derivative to capture. With a name, it is for the disk cache."""
    with faults_refused(source_of(problem.dispatcher)):
        return _compile(
            problem, keeps_result, name or f"derivative.{next(_serial_numbers)}", guarded, outer, bool(name)
        )


def _compile(
    problem: Problem, keeps_result: bool, name: str, guarded: bool, outer: Level | None, is_for_disk: bool
) -> CompiledDerivative:
    level = Level(problem.seeding is Seeding.FORWARD, problem.lanes, problem.structure, problem.captured, outer)
    root = write_root(problem, name)
    program = capture(root.library, level)
    for extension in EXTENSIONS:
        extension.refuse_checkpoints(problem, program.externals)
    if outer:
        program.set_apart("." + name)
    is_split = problem.seeding is Seeding.LATER
    runs_once = is_split or problem.reports or problem.structure or Role.DUPLICATED in problem.roles
    request = Request(
        name,
        [replace(argument, uncleared=_uncleared(problem, level, number)) for number, _, argument in root.memories],
        program.externals_at(level),
        frozenset(program.opaque),
        retain="NRT_incref",
        release="NRT_decref",
        error_parameter=1,
        error_at=partial(error_at, source_of(problem.dispatcher)),
        fast_math="" if outer else " ".join(sorted(program.fast_math)),
        reports=problem.reports,
        split=is_split,
        keeps_result=keeps_result,
        bookkeeping=frozenset(symbol for symbol in program.externals if _BOOKKEEPING.match(symbol)),
        plain_allocators=PLAIN_ALLOCATORS,
        random_states=RANDOM_STATES,
        may_repeat=not (guarded or runs_once or outer),
        guards_inner=not problem.drops_result,
        forward=level.forward,
        lanes=level.lanes,
        structure=level.structure,
        traceable=outer is not None,
        follow_path=problem.options.follow_path,
    )
    original = program.module.as_bitcode() if request.may_repeat else b""
    derivative, library = _build(program.module, request, program, problem, level, is_for_disk)

    @global_compiler_lock
    def compile_guarded() -> int:
        module, again = llvm.parse_bitcode(original), replace(request, root=name + ".guarded", may_repeat=False)
        module.get_function(name).name = again.root
        return int(_build(module, again, program, problem, level)[1].get_pointer_to_function(again.root))

    if not outer:
        bind(name, library.get_pointer_to_function(name))
    if not derivative.guarded:
        bind_fallback(name, compile_guarded)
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
        derivative.guarded,
        level,
        derivative.is_repeatable,
        derivative.calls_foreign_code,
        derivative.has_foreign_effects,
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


def _build(
    module: Any, request: Request, program: Capture, problem: Problem, level: Level, is_for_disk: bool = False
) -> tuple[Derivative, Any]:
    target = (
        Traceable(vector_bytes(), program.parallel_lines)
        if level.outer
        else Host(vector_bytes(), {} if level.structure else program.parallel_lines)
    )
    if problem.tape_limit is not None:
        target = Limited(Budget.within(problem.tape_limit), problem.is_rerun, vector_bytes(), program.parallel_lines)
        load_checkpoint_runtime()
    with faults_refused(source_of(problem.dispatcher)):
        derivative = differentiate(module, request, target_machine(), target)
    if isinstance(target, Traceable):
        library = program.around(request.root, derivative.text, level)
        library.externals |= target.externals
        return derivative, library
    load_runtime(bool(program.parallel_lines))
    # A pullback points its own code, and so its own copy of the rules, at the global arrays as they were.
    owner = request.root.removesuffix(".guarded") if request.split or problem.is_rerun else ""
    native = [*program.real_functions.values(), *level.attachments]
    copied = [library for library in native if is_for_disk or (owner and fixed_addresses(library))]
    return derivative, link(request.root, derivative.text, [*program.libraries, *copied], owner)


def tape_counts(adjoint: CompiledDerivative) -> list[int]:
    """The bytes that each entry of the report has taped so far."""
    address = adjoint.library.codegen._engine.get_global_value_address(adjoint.report.counters)
    return list((ctypes.c_int64 * len(adjoint.report.taped)).from_address(address))
