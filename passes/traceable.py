"""The target of a derivative that is to be differentiated again: IR as a front end writes it, markers and all.

The tape and the shadows stay in the runtime's hands. Markers describe each piece of them as an allocation.
"""

from dataclasses import replace
from itertools import count

from .analysis.views import describes_array, rank_of
from .calculus.partials import SYNTHETIC
from .codegen.instructions import math_symbol
from .codegen.lower import lower
from .cpu.accumulators import merge_accumulations
from .cpu.host import Host, run_pass
from .importer.protect import NO_UNTYPED_COPIES
from .interface import Effect, External, ReplayPolicy, Sweep
from .ir.builder import Builder
from .ir.operations import MARKERS
from .ir.ops import CallAbi, Declaration, Function, Module, Op, Var
from .ir.types import PTR, VOID
from .ir.values import Value, i64, quote, symbol
from .program import Program

_HELD = "held."  # stands for `irad.` while `lower`, which would carry out a marker, is at work
_PURE = " willreturn speculatable memory(none)"
_DESCRIBES = " willreturn memory(inaccessiblemem: readwrite)"
_slots = count(1)


def _mirrored_by(opcode: str) -> External:
    """The two moves between the old and the new memory of a shadow are each other's transposes."""

    def applying(name: str, op: Op, sweep: Sweep) -> None:
        if shadow := sweep.shadow(op.args[2]):
            sweep.builder.op(name, shadow[:1])

    transpose = {"shadow.unresize": "shadow.reresize", "shadow.reresize": "shadow.unresize"}[opcode]
    return External(
        Effect.DIFFERENTIABLE,
        writes=(1,),
        reads=(1,),
        adjoint=lambda op, sweep: applying(transpose, op, sweep),
        tangent=lambda op, sweep: applying(opcode, op, sweep),
    )


def runtime_externals(module: Module) -> dict[str, External]:
    """What the next derivative has to know about the calls that this one makes for its memory."""
    known = {name: External(Effect.INERT) for name in module.declarations if name.startswith("irad_")}
    known |= {
        "irad_shadow_unresize": _mirrored_by("shadow.unresize"),
        "irad_shadow_reresize": _mirrored_by("shadow.reresize"),
        "irad.claim": External(Effect.ALLOCATES_RAW),
        "irad.adopt": External(Effect.ALLOCATES_RESIZABLE),
        "irad.resized": External(Effect.RESIZES),
    }
    return {
        name: replace(each, replay_policy=ReplayPolicy.RUNS) for name, each in known.items()
    }  # each call has a tape of its own


class Traceable(Host):
    def optimize(self, program: Program) -> None:
        self.rearrange(program)
        run_pass("accumulators", program, merge_accumulations, then_simplify=False)

    def lower(self, program: Program) -> None:
        module = program.module
        _return_through_memory(program.functions)
        marker = _Marker(module)
        tails = [op.error_path for op in program.walk() if op.opcode == "exit"]
        others = [graph for name, graph in module.graphs.items() if name != program.root.name]
        blocks = [block for graph in dict.fromkeys([*others, *tails]) for block in graph.blocks]
        for holder in [*blocks, *(region for function in program.functions for region in function.body.regions())]:
            ops, holder.ops = holder.ops, []
            for op in ops:
                marker.convert(op, Builder(holder.ops, op.location))
        for graph in others:
            graph.attributes = graph.attributes.replace("alwaysinline", "")
        lower(program)
        for graph in module.graphs.values():
            graph.attributes += " " + NO_UNTYPED_COPIES
        for op in (op for graph in module.graphs.values() for block in graph.blocks for op in block.ops):
            if (op.callee or "").startswith(_HELD):
                op.args[0] = symbol("irad." + (op.callee or "").removeprefix(_HELD))
        module.declarations = {name: d for name, d in module.declarations.items() if not name.startswith(_HELD)}
        module.declarations |= marker.declarations
        self.externals = runtime_externals(module)


def _return_through_memory(functions: list[Function]) -> None:
    """As in Numba's own convention, which leaves a callee only its status to return."""
    for function in functions:
        for region in function.body.regions():
            ops, region.ops = region.ops, []
            builder = Builder(region.ops)
            for op in ops:
                results = op.results if op.opcode == "invoke" else []
                places = [
                    builder.value("alloca", [i64(1)], PTR, element=result.type, alignment=8) for result in results
                ]
                region.ops.append(op)
                if places:
                    op.args, op.results = [*op.args, *places], []
                for result, place in zip(results, places, strict=True):
                    builder.op("load", [place], alignment=1).results = [result]
    for function in functions[1:]:
        body = function.body
        for value in body.yields:
            body.params.append(place := Var(PTR))
            Builder(body.ops).store(value, place, alignment=1)
        body.yields = []


class _Marker:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.declarations: dict[str, Declaration] = {}
        self.slots: dict[object, Value] = {}

    def _call(self, builder: Builder, name: str, args: list[Value], results: list[Var], effects: str = "") -> Op:
        type = results[0].type if results else VOID
        text = f"declare {type} @{quote('irad.' + name)}({', '.join(arg.type.text for arg in args)}) nounwind"
        declaration = Declaration(text + effects, pure=effects == _PURE)
        self.declarations["irad." + name] = self.module.declarations[_HELD + name] = declaration
        call = builder.op("call", [symbol(_HELD + name), *args], abi=CallAbi())
        call.results = results
        return call

    def convert(self, op: Op, builder: Builder) -> None:
        opcode, args, results = op.opcode, op.args, op.results
        slot, op.access = op.access, None  # what lies apart in one call of this derivative may not in two
        if opcode == "math":
            known = f"irad.{op.function}.f{op.result.type.bits}" if op.function in SYNTHETIC else op.symbol
            name = f"math.{known or math_symbol(op.function, op.result.type)}"
            self._call(builder, name, args, results, effects=_PURE).flags = op.flags
        elif opcode == "fcmp":
            name = f"compare.{op.predicate}.f{args[0].type.bits}" + ".guard" * (op.is_zero_check)
            self._call(builder, name, args, results, effects=_PURE)
        elif opcode in MARKERS - {"argument"}:
            self._call(builder, opcode, args, results, effects=_PURE)
        elif opcode in ("data", "snapshot"):
            self._call(builder, opcode if opcode == "snapshot" else f"data.{op.layout or 'mixed'}", args, results)
        elif describes_array(op):
            self._call(builder, f"{opcode}.{rank_of(op)}", args, [], effects=_DESCRIBES)
        elif opcode == "store" and op.is_noted:
            self._call(builder, f"note.{'ptr' if args[0].type.is_pointer else f'f{args[0].type.bits}'}", args, [])
        elif (op.callee or "").startswith("irad."):
            self._call(builder, (op.callee or "").removeprefix("irad."), args[1:], results)
        else:
            if opcode in ("tape.store", "tape.load") and [*results, *args][0].type.is_pointer:
                field = Var(PTR)
                number = self.slots.setdefault(slot, i64(next(_slots)))
                self._call(builder, "field", [args[-1], number], [field], effects=_PURE)
                op.args = [*args[:-1], field]
            builder.ops.append(op)
            self._describe_memory(op, builder)

    def _describe_memory(self, op: Op, builder: Builder) -> None:
        args, results = op.args, op.results
        if op.opcode == "tape.keep":
            self._call(builder, "keep", args, [])
        elif op.opcode in ("tape.reserve", "shadow.scratch", "shadow.allocate", "shadow.block", "shadow.resize"):
            op.results = [raw := Var(PTR, op)]
            if op.opcode == "shadow.resize":
                self._call(builder, "resized", [*args[:2], raw], results)
            elif op.opcode in ("shadow.allocate", "shadow.block"):
                self._call(builder, "adopt", [args[-1], raw], results)
            else:
                self._call(
                    builder,
                    "claim",
                    [builder.mul(args[0], op.record_bytes if op.opcode == "tape.reserve" else 1), raw],
                    results,
                )
