"""The target of a derivative that is to be differentiated again: IR as a front end writes it, markers and all.

The tape and the shadows stay in the runtime's hands. Markers describe each piece of them as an allocation.
"""

from dataclasses import replace
from functools import partial
from itertools import count

from .analysis.views import describes_array
from .calculus.partials import SYNTHETIC
from .codegen.instructions import math_symbol
from .codegen.lower import lower
from .cpu import host
from .cpu.accumulators import merge_accumulations
from .importer.protect import NO_UNTYPED_COPIES
from .interface import Effect, External, ReplayPolicy, Sweep
from .ir.builder import Builder
from .ir.operations import MARKERS
from .ir.ops import Declaration, Function, Graph, Module, Op, Region, Var
from .ir.rewrite import Rewriter
from .ir.types import PTR, VOID
from .ir.values import Value, i64, quote, symbol
from .pipeline import Compilation, Pass, Pipeline, on_bodies, stages
from .threads.marks import ParallelLines, is_parallel
from .threads.nesting import PARALLEL, hoist_frames, plant_markers

_HELD = "held."  # stands for `irad.` while `lower`, which would carry out a marker, is at work
_PURE = " willreturn speculatable memory(none)"
_DESCRIBES = " willreturn memory(inaccessiblemem: readwrite)"
_NEW_MEMORY = ("tape.reserve", "shadow.scratch", "shadow.allocate", "shadow.block", "shadow.resize")
_slots = count(1)


def traceable(parallel_lines: ParallelLines | None = None) -> Pipeline:
    merge = partial(merge_accumulations, may_queue=lambda loop: not is_parallel(loop))
    return host.on_cpu(
        *stages.CANONICALIZE,
        *host.ADAPT,
        stages.POINTS_TO,
        *host.refine(parallel_lines),
        stages.ACTIVITY,
        *stages.CHECK,
        stages.OVERWRITES,
        host.REPLAY,
        *stages.DIFFERENTIATE,
        stages.tape(),
        *stages.CLEAN_UP,
        *host.REARRANGE,
        on_bodies("accumulators", merge, is_optional=True),
        stages.DROP_CHECKS,
        on_bodies("hoist_frames", hoist_frames, only_if=lambda c: parallel_lines),
        on_bodies("parallel_markers", plant_markers, only_if=lambda c: parallel_lines),
        stages.VERIFY,
        LOWER_WITH_MARKERS,
    )


def _lower_with_markers(c: Compilation) -> None:
    program, module = c.program, c.program.module
    _return_through_memory(program.functions)
    writer = _MarkerWriter(module)
    error_paths = [op.error_path for op in program.walk() if op.opcode == "exit"]
    others = [graph for name, graph in module.graphs.items() if name != program.root.name]
    for graph in dict.fromkeys([*others, *error_paths]):
        writer.convert(graph)
    for function in program.functions:
        writer.convert(function.body)
    for graph in others:
        graph.attributes = graph.attributes.replace("alwaysinline", "")
    lower(program)
    for graph in module.graphs.values():
        graph.attributes += " " + NO_UNTYPED_COPIES
        for op in graph.walk():
            if op.callee and op.callee.startswith(_HELD):
                op.target = symbol("irad." + op.callee.removeprefix(_HELD))
    module.declarations = {name: each for name, each in module.declarations.items() if not name.startswith(_HELD)}
    module.declarations |= writer.declarations
    c.externals = _runtime_externals(module)


LOWER_WITH_MARKERS = Pass("lower", _lower_with_markers)


def _runtime_externals(module: Module) -> dict[str, External]:
    """What the next derivative has to know about the calls that this one makes for its memory."""
    known = {name: External(Effect.INERT) for name in module.declarations if name.startswith("irad_")}
    known |= {
        "irad_shadow_unresize": _move("shadow.unresize", transpose="shadow.reresize"),
        "irad_shadow_reresize": _move("shadow.reresize", transpose="shadow.unresize"),
        "irad.claim": External(Effect.ALLOCATES_RAW),
        "irad.adopt": External(Effect.ALLOCATES_RESIZABLE),
        "irad.adopt.shadow": External(Effect.ALLOCATES_RESIZABLE, gives_shadows=True),
        "irad.resized": External(Effect.RESIZES),
    }
    # Each call of the derivative has a tape of its own, so a replay may run them again.
    return {name: replace(each, replay_policy=ReplayPolicy.RUNS) for name, each in known.items()}


def _move(opcode: str, transpose: str) -> External:
    """One of the two moves between the old and the new memory of a shadow."""

    def on_shadow(move: str, call: Op, sweep: Sweep) -> None:
        _tape, data = call.arguments
        if shadow := sweep.shadow(data):
            pointer, _access = shadow
            sweep.builder.op(move, [pointer])

    adjoint, tangent = partial(on_shadow, transpose), partial(on_shadow, opcode)
    return External(Effect.DIFFERENTIABLE, writes=(1,), reads=(1,), adjoint=adjoint, tangent=tangent)


def _return_through_memory(functions: list[Function]) -> None:
    """As in Numba's own convention, which leaves a callee only its status to return."""
    for function in functions:
        with Rewriter(function.body) as rewriter:
            for call in [op for op in function.body.walk() if op.opcode == "invoke"]:
                for result in call.results:
                    place = rewriter.before(call).alloca(result.type, alignment=8)
                    call.args.append(place)
                    rewriter.after(call).op("load", [place], alignment=1).take_results([result])
                call.results = []
    for callee in functions[1:]:
        body = callee.body
        for value in body.yields:
            body.params.append(place := Var(PTR))
            Builder(body.ops).store(value, place, alignment=1)
        body.yields = []


class _MarkerWriter:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.declarations: dict[str, Declaration] = {}
        self.slots: dict[object, Value] = {}

    def convert(self, code: Region | Graph) -> None:
        with Rewriter(code) as rewriter:
            for op in code.walk():
                if marker := _marker_for(op):
                    name, effects = marker
                    args = op.arguments if op.callee else op.args
                    self._call(rewriter.before(op), name, args, op.results, effects).flags = op.flags
                    rewriter.erase(op)
                elif op.opcode in ("tape.store", "tape.load") and op.accessed_type.is_pointer:
                    self._tell_slot(op, rewriter.before(op))
                elif op.opcode == "tape.keep":
                    self._call(rewriter.after(op), "keep", op.args, [])
                elif op.opcode in _NEW_MEMORY:
                    self._describe_memory(op, rewriter.after(op))
                op.access = None  # what cannot alias in one call of this derivative may in two

    def _call(self, builder: Builder, name: str, args: list[Value], results: list[Var], effects: str = "") -> Op:
        type = results[0].type if results else VOID
        text = f"declare {type} @{quote('irad.' + name)}({', '.join(arg.type.text for arg in args)}) nounwind"
        declaration = Declaration(text + effects, pure=effects == _PURE)
        self.declarations["irad." + name] = self.module.declarations[_HELD + name] = declaration
        call = builder.call(_HELD + name, args)
        call.take_results(results)
        return call

    def _tell_slot(self, access: Op, before: Builder) -> None:
        """So that the next derivative does not mix up the pointers in one frame."""
        field = Var(PTR)
        number = self.slots.setdefault(access.access, i64(next(_slots)))
        self._call(before, "field", [access.address, number], [field], _PURE)
        access.address = field

    def _describe_memory(self, op: Op, after: Builder) -> None:
        described, raw = op.results, Var(PTR)
        op.take_results([raw])
        if op.opcode == "shadow.resize":
            self._call(after, "resized", [op.handle, op.size, raw], described)
        elif op.opcode in ("shadow.allocate", "shadow.block"):
            self._call(after, "adopt.shadow", [op.size, raw], described)
        else:
            size = after.mul(op.count, op.record_bytes) if op.opcode == "tape.reserve" else op.size
            self._call(after, "claim", [size, raw], described)


def _marker_for(op: Op) -> tuple[str, str] | None:
    """The name of the marker that stands for an operation, and its effects."""
    if op.opcode == "math":
        known = f"irad.{op.function}.f{op.result.type.bits}" if op.function in SYNTHETIC else op.symbol
        return f"math.{known or math_symbol(op.function, op.result.type)}", _PURE
    if op.opcode == "fcmp":
        name = f"compare.{op.predicate}.f{op.left.type.bits}"
        return name + ".guard" if op.is_zero_check else name, _PURE
    if op.opcode in MARKERS and op.opcode != "argument":
        return op.opcode, _PURE
    if op.opcode == "data":
        return f"data.{op.layout or 'mixed'}", ""
    if op.opcode == "snapshot":
        return op.opcode, ""
    if describes_array(op):
        return f"{op.opcode}.{len(op.rest)}", _DESCRIBES
    if op.opcode == "store" and op.is_noted:
        return "note.ptr" if op.value.type.is_pointer else f"note.f{op.value.type.bits}", ""
    if op.callee and op.callee.startswith("irad."):
        return op.callee.removeprefix("irad."), _DESCRIBES if op.callee == PARALLEL else ""
    return None
