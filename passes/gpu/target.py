"""The GPU as a target: its passes, in order, and the facts that they leave for each other."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import llvmlite.binding as llvm

from ..ad.algebra import expand_products
from ..analysis.plan import plan_tape
from ..errors import Refusal
from ..importer.attributes import with_attributes
from ..interface import Fused, Goal, Request, Runtime, Tangent
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.ops import Declaration, Location, Op, Region
from ..ir.types import VOID
from ..ir.values import Value, i64, quote
from ..pipeline import Compilation, Pass, Pipeline, on_bodies, run_pipeline, stages
from ..pipeline.report import note_activity
from ..scalar.simplify import simplify
from ..traceable import LOWER_WITH_MARKERS
from . import atomics, convergence, fusion, halves, libdevice, rules, warp
from .bounds import Bounds
from .emit import FENCE, calls, expand, when
from .externals import TRAP, externals_for
from .interface import DYNAMIC_BYTES, SHARED, Controls, DeviceCode, DeviceRequest, Purpose, SharedLayout, TapeKind
from .plan import DearMemory, with_delayed_writes, with_rollback
from .premises import Premise
from .ptx import target_machine
from .refusals import DeviceRefusals
from .shared import SharedMemory, declared_bytes
from .sharing.extraction import ForwardedInVain, Gathers, extract_gathers
from .sharing.gather import Scatter
from .sharing.hazards import ThreadHazards, order_dependent
from .sharing.ownership import Ownership
from .sharing.tiles import Tiles, forward_tiles
from .tape import lower_tape
from .variance import data_dependent

_FAST_MATH = "nsz arcp contract afn"


@dataclass(frozen=True)
class _Source:
    """What holds of the code as the user wrote it."""

    controls: Controls[Value] | None
    depends_on_order: bool
    has_fences: bool
    has_collectives: bool
    has_aligned_barriers: bool
    invertible_shuffles: set[Op]


@dataclass(frozen=True)
class _Sharing:
    """How the threads share each memory."""

    one_reader: frozenset[Memory]
    one_writer: frozenset[Memory]
    in_shared: frozenset[Memory]
    packed: frozenset[Memory]
    settled: frozenset[Memory]
    settling: list[Op]
    """The atomic extrema into `settled`."""
    premises: frozenset[Premise]
    starts: dict[Memory, Op]
    """The marker of each array that shares no memory with another."""


@dataclass(frozen=True)
class _Checks:
    lines: tuple[Location | None, ...]
    index_by_data: bool


@dataclass(frozen=True)
class _Widened:
    memories: frozenset[Memory]


def compile_device_code(module: llvm.ModuleRef, request: DeviceRequest) -> DeviceCode:
    """Consumes `module`. Raises `Refusal` if something on the derivative's path has no derivative."""
    module = _inline_everything(module, request.root)
    if request.may_gather_sums and any(function.name.startswith(SHARED) for function in module.functions):
        with suppress(ForwardedInVain):
            return _compile(module.clone(), request, forwards_tiles=True)
    return _compile(module, request, forwards_tiles=False)


def _compile(module: llvm.ModuleRef, request: DeviceRequest, forwards_tiles: bool) -> DeviceCode:
    names = (function.name for function in module.functions)
    custom = rules.Rules(request.ruled_calls)
    refusals = DeviceRefusals()
    engine_request = Request(
        request.root,
        request.arguments,
        externals_for(names, with_rules=request.purpose is not Purpose.PLAIN) | custom.externals(),
        mode=Tangent() if request.forward else Fused(),
        goal=Goal.TRACE if request.traceable else Goal.RUN,
        fast_math=_FAST_MATH if request.fast_math else "",
        runtime=Runtime(error_at=refusals.error_at),
        follow_path=request.follow_path,
    )
    c = run_pipeline(module, engine_request, target_machine(), device(request, custom, refusals, forwards_tiles))
    source, sharing, checks = c.facts[_Source], c.facts[_Sharing], c.facts[_Checks]
    gathers = c.facts[Gathers]

    def numbers(memories: Collection[Memory]) -> frozenset[int]:
        arguments = enumerate(c.points_to.arguments)
        return frozenset(number for number, each in arguments if each in memories and each not in sharing.in_shared)

    return DeviceCode(
        request,
        c.program.module,
        shadowed=numbers(c.shadows.memories),
        widened=numbers(c.facts[_Widened].memories),
        written=numbers(c.written),
        settled=numbers(sharing.settled),
        tape=c.facts[TapeKind],
        shared=c.facts[SharedLayout],
        depends_on_order=source.depends_on_order,
        has_fences=source.has_fences,
        premises=sharing.premises | gathers.premises,
        premises_of_sums=gathers.premises_of_sums,
        checked=checks.lines,
        refusals=tuple(refusals.made),
        indexes_by_data=checks.index_by_data,
        report=c.report,
        gathers=tuple(gather.margins for gather in gathers.launches),
    )


def device(request: DeviceRequest, custom: rules.Rules, refusals: DeviceRefusals, forwards_tiles: bool) -> Pipeline:
    """All is inlined, so the root is the only function."""

    def reverses_threads(c: Compilation) -> bool:
        return request.purpose is Purpose.KERNEL and not request.forward

    def is_outermost(c: Compilation) -> bool:
        return not request.traceable

    def choose_rules(c: Compilation) -> None:
        custom.choose_parts(_body(c), c.points_to, c.activity, c.written, request.forward)

    for_outer_derivative = [
        on_bodies("join_rules", rules.join),
        on_bodies("release_slopes", libdevice.release_slopes, simplifies=True),
        stages.VERIFY,
        LOWER_WITH_MARKERS,
    ]
    for_launch = [
        Pass("shuffles", lambda c: warp.lower_shuffles(_body(c), c.facts[_Source].invertible_shuffles)),
        Pass("barriers", lambda c: convergence.lower_barriers(_body(c), c.facts[_Source].has_aligned_barriers)),
        on_bodies("atomics", atomics.lower_atomics, simplifies=True),
        on_bodies("symbols", libdevice.choose_symbols),
        Pass("align", lambda c: _align(_body(c), c.facts[_Sharing].packed)),
        stages.VERIFY,
        stages.LOWER,
    ]
    return Pipeline(
        [
            on_bodies("split_rules", rules.split),
            on_bodies("halves", lambda body: halves.expose_halves(body, request.halves), only_if=is_outermost),
            *stages.CANONICALIZE,
            Pass("support", partial(_refuse_unsupported, request)),
            Pass("refusals", lambda c: refusals.lower(c.program, request.purpose)),
            Pass("shared_arguments", partial(_read_source, request)),
            on_bodies("traps", lambda body: expand(body, lambda op: op.opcode == "exit", _trap)),
            on_bodies("convergence", convergence.keep_in_step, only_if=reverses_threads),
            on_bodies("give_slopes", libdevice.give_slopes),
            Pass(
                "declare_slopes",
                lambda c: _declare_callees(c, [op for op in c.program.walk() if op.opcode == "pure_call"]),
            ),
            on_bodies("contraction", fusion.allow_contraction),
            on_bodies("pin_extrema", atomics.pin_extrema, only_if=reverses_threads),
            on_bodies("simplify", simplify),
            stages.POINTS_TO,
            stages.ACTIVITY,
            Pass("hazards", partial(_find_sharing, request)),
            Pass("device_bounds", partial(_check_bounds, request)),
            stages.ACTIVITY,  # the checks have rebuilt the loops' variables
            Pass("tiles", partial(_forward_tiles, request), only_if=lambda c: forwards_tiles and reverses_threads(c)),
            *(each for each in stages.CHECK if each.name not in ("watches", "bounds")),
            Pass("choose_rules", choose_rules),
            Pass("note_activity", lambda c: note_activity(c.report, c.program, c.points_to, c.activity)),
            stages.OVERWRITES,
            Pass("thread_overwrites", _adjust_overwrites, only_if=stages.is_reverse),
            *(each for each in stages.DIFFERENTIATE if each.name != "products"),
            on_bodies("drop_rules", rules.drop_markers, only_if=is_outermost),
            Pass(
                "gather",
                partial(_extract_gathers, request),
                only_if=lambda c: reverses_threads(c) and request.may_assume,
            ),
            Pass("products", lambda c: expand_products(c.program), only_if=is_outermost),
            Pass("wide_shadows", _widen_shadows),
            stages.tape(lambda c, sweeps: plan_tape(sweeps, c.overwrites, DearMemory())),
            *stages.CLEAN_UP,
            on_bodies("sink_atomics", atomics.sum_outside_loops),
            Pass("share_shadows", _share_shadows, only_if=reverses_threads),
            Pass("device_tape", _lower_tape),
            Pass("attach_gathers", _attach_gathers),
            Pass("rolls", lambda c: convergence.lower_rolls(_body(c), c.facts[SharedMemory])),
            Pass("shared_layout", partial(_place_shared, request)),
            *(for_outer_derivative if request.traceable else for_launch),
            Pass(
                "declare",
                lambda c: _declare_callees(
                    c, [op for graph in c.program.module.graphs.values() for op in graph.walk()]
                ),
            ),
        ]
    )


def _inline_everything(module: llvm.ModuleRef, root: str) -> llvm.ModuleRef:
    """The engine would leave large functions as calls, but the passes here have to see the whole kernel."""
    module.verify()
    callees = [function for function in module.functions if not function.is_declaration and function.name != root]
    for function in callees:
        function.linkage = "internal"
    module = with_attributes(module, {function.name: "alwaysinline" for function in callees})
    manager = llvm.create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    manager.add_sroa_pass()
    manager.add_always_inliner_pass()
    manager.run(module, llvm.create_pass_builder(target_machine(), llvm.create_pipeline_tuning_options()))
    return module


def _body(c: Compilation) -> Region:
    return c.program.root.body


def _refuse_unsupported(request: DeviceRequest, c: Compilation) -> None:
    for op in c.program.walk():
        if op.opcode == "invoke":
            raise Refusal("recursion on the device is not supported", "Write it as a loop.", op.location)
        if request.purpose is Purpose.FUNCTION and (convergence.is_collective(op) or calls(op, SHARED)):
            problem = "the derivative of a device function is one thread's own, but this line involves others"
            raise Refusal(problem, "Differentiate the kernel with irad.autodiff instead.", op.location)
        if request.purpose is Purpose.THREAD and (uses := _only_first_order(op, request)):
            problem = f"a kernel that uses {uses} has only first derivatives"
            raise Refusal(problem, "Move that part to a kernel of its own, or do without it.", op.location)


def _only_first_order(op: Op, request: DeviceRequest) -> str | None:
    if atomics.is_extremum(op):
        return "an atomic maximum or minimum of floats"
    if op.callee == DYNAMIC_BYTES or (calls(op, SHARED) and not declared_bytes(op.callee or "")):
        return "dynamic shared memory"
    return "float16" if request.halves and op.opcode == "load" else None


def _read_source(request: DeviceRequest, c: Compilation) -> None:
    body = _body(c)
    controls = Controls[Value](*body.params[-len(Controls._fields) :]) if request.purpose.is_launched else None
    c.facts.add(SharedMemory(c.program, controls.dynamic_bytes if controls else i64(0)))
    source = _Source(
        controls,
        depends_on_order=bool(order_dependent(body)),
        has_fences=any(calls(op, FENCE) for op in body.walk()),
        has_collectives=any(map(convergence.is_collective, body.walk())),
        has_aligned_barriers=not any(map(convergence.is_barrier, convergence.divergent_operations(body))),
        invertible_shuffles=warp.invertible_shuffles(body),
    )
    c.facts.add(source)
    c.facts.add(Gathers())
    c.facts.add(Tiles())


def _find_sharing(request: DeviceRequest, c: Compilation) -> None:
    """Refuses the ways to share that have no derivative."""
    body, points_to, shared = _body(c), c.points_to, c.facts[SharedMemory].numbers
    accesses = [op for op in body.walk() if op.access]
    ownership = Ownership(body, request, shared)
    one_reader = ownership.owned(op for op in accesses if op.opcode == "load" and op.result in c.activity)
    one_writer = ownership.owned(op for op in accesses if op.opcode != "load")
    in_shared = frozenset(points_to.arguments[number] for number in shared)
    packed = frozenset(points_to.arguments[number] for number in request.packed)
    markers = [op for op in body.walk() if op.opcode == "argument"]
    counts = Counter(op.number for op in markers)
    starts = {points_to.arguments[op.number]: op for op in markers if counts[op.number] == 1}
    hazards = ThreadHazards(body, points_to, c.activity, in_shared)
    hazards.check_results()
    if request.forward:
        for op in hazards.mixed_atomics():
            op.is_serial = True
        c.facts.add(_Sharing(one_reader, one_writer, in_shared, packed, frozenset(), [], frozenset(), starts))
        return
    settled = hazards.check_reversal(ownership.owned(accesses))
    settling = [op for op in body.walk() if atomics.is_extremum(op) and points_to.written(op) <= settled]
    premises = frozenset(each for memory, found in ownership.premises.items() if memory in c.activity for each in found)
    c.facts.add(_Sharing(one_reader, one_writer, in_shared, packed, settled, settling, premises, starts))


def _check_bounds(request: DeviceRequest, c: Compilation) -> None:
    body = _body(c)
    bounds = Bounds(body, request, c.facts[SharedMemory], c.points_to)
    lines = [] if request.purpose is Purpose.THREAD else bounds.check(c.activity)  # the outer derivative checks it
    unknown = data_dependent(body)
    index_by_data = any(op.value in unknown for op in body.ops if op.opcode == "gpu.strayed")
    c.facts.add(_Checks(tuple(lines), index_by_data))


def _forward_tiles(request: DeviceRequest, c: Compilation) -> None:
    """After the checks of bounds, which thus stay with the accesses that the kernel makes."""
    sharing = c.facts[_Sharing]
    if not c.facts[_Source].has_aligned_barriers:
        return
    contended = {memory for memory in sharing.starts if memory in c.activity} - sharing.one_reader
    shared = [memory for memory in c.points_to.arguments if memory in sharing.in_shared]
    c.facts.add(tiles := forward_tiles(_body(c), request.geometry, c.points_to, shared, contended))
    if tiles.loaded:
        for stage in (stages.POINTS_TO, stages.ACTIVITY):
            stage.run(c)
        _find_sharing(request, c)


def _adjust_overwrites(c: Compilation) -> None:
    body, sharing = _body(c), c.facts[_Sharing]
    overwrites = with_delayed_writes(c.overwrites, body, c.points_to)
    c.overwrites = with_rollback(overwrites, body, c.points_to, sharing.in_shared & sharing.one_writer)


def _extract_gathers(request: DeviceRequest, c: Compilation) -> None:
    sharing, (sweeps,) = c.facts[_Sharing], c.sweeps

    def analyze() -> Scatter:
        expand_products(c.program)  # only now, since it drops the proxies of tiles
        bounds = Bounds(_body(c), request, c.facts[SharedMemory], c.points_to)
        return Scatter(sweeps, request, c.points_to, bounds, sharing.starts, sharing.one_writer)

    owned = sharing.one_reader
    gathers = extract_gathers(sweeps, analyze, c.facts[Tiles], owned, sharing.packed, request.may_gather_sums)
    c.facts.add(gathers)
    c.facts.add(replace(sharing, one_reader=owned | gathers.owned))


def _widen_shadows(c: Compilation) -> None:
    """Each gather has copies of the pointers that it uses."""
    parts = [_body(c), *(gather.code for gather in c.facts[Gathers].launches)]
    memories = [memory for part in parts for memory in halves.widen_shadows(part, c.facts[SharedMemory])]
    c.facts.add(_Widened(frozenset(memories)))


def _attach_gathers(c: Compilation) -> None:
    gathers, controls = c.facts[Gathers], c.facts[_Source].controls
    if controls and gathers.launches:
        gathers.attach(_body(c), controls.gather)


def _place_shared(request: DeviceRequest, c: Compilation) -> None:
    shared = c.facts[SharedMemory]
    if request.purpose is Purpose.THREAD:
        shared.leave_to_outer(request.root)
    c.facts.add(SharedLayout() if request.purpose is Purpose.THREAD else shared.place())


def _share_shadows(c: Compilation) -> None:
    body, sharing = _body(c), c.facts[_Sharing]
    atomics.require_alignment(body, sharing.packed, sharing.one_reader, sharing.one_writer)
    atomics.take_cotangents_once(body, sharing.one_writer)
    atomics.accumulate_safely(body, sharing.one_reader)


def _lower_tape(c: Compilation) -> None:
    source = c.facts[_Source]
    c.facts.add(lower_tape(_body(c), source.controls, c.facts[_Sharing].settling, source.has_collectives))


def _declare_callees(c: Compilation, ops: Iterable[Op]) -> None:
    module = c.program.module
    for op in ops:
        if (name := op.callee) and name not in module.declarations and name not in module.graphs:
            result = op.result.type if op.results else VOID
            params = ", ".join(arg.type.text for arg in op.arguments)
            is_pure = op.opcode == "pure_call"
            effects = " nounwind willreturn memory(none)" if is_pure else ""
            module.declarations[name] = Declaration(f"declare {result} @{quote(name)}({params}){effects}", is_pure)


def _trap(op: Op, builder: Builder) -> None:
    """A thread that raises an exception merely returns, so this is code that LLVM takes for unreachable."""
    with when(builder, op.condition):
        builder.call(TRAP, [])


def _align(body: Region, packed: frozenset[Memory]) -> None:
    """The GPU moves what may be misaligned a byte at a time, and only packed records can be."""
    for op in body.walk():
        if op.opcode in ("load", "store", "accumulate") and not (op.access and op.access.memories & packed):
            op.alignment = max(op.alignment, op.accessed_type.alignment)
