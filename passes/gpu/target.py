"""The GPU's steps in the engine's pipeline."""

import llvmlite.binding as llvm

from ..analysis.activity import analyze_activity
from ..analysis.overwrites import Overwrites
from ..analysis.plan import Plan, plan_tape
from ..analysis.points_to import PointsTo
from ..errors import Refusal
from ..interface import Request
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.ops import Declaration, Op, Region
from ..ir.types import VOID
from ..ir.values import Value, i64, quote
from ..pipeline import differentiate
from ..program import Program, Sweeps
from ..scalar.simplify import simplify
from ..target import Target
from ..traceable import Traceable
from . import atomics, convergence, libdevice, warp
from .bounds import Bounds
from .emit import FENCE, calls, expand, when
from .externals import TRAP, externals_for
from .hazards import Hazards, order_dependent
from .interface import SHARED, Controls, DeviceCode, DeviceRequest, Premise, Purpose
from .ownership import Ownership
from .plan import DearMemory, allow_rollback, note_delayed_writes
from .ptx import target_machine
from .shared import SharedMemory
from .tape import lower_tape
from .variance import data_dependent

_FAST_MATH = "nsz arcp contract afn"


def compile_device_code(module: llvm.ModuleRef, request: DeviceRequest) -> DeviceCode:
    """Consumes `module`. Raises `Refusal` if something on the derivative's path has no derivative."""
    _inline_everything(module, request.root)
    externals = externals_for((f.name for f in module.functions), with_rules=request.purpose is not Purpose.PLAIN)
    engine_request = Request(
        request.root,
        request.arguments,
        externals,
        fast_math=_FAST_MATH * request.fast_math,
        forward=request.forward,
        traceable=request.traceable,
    )
    derivative = differentiate(module, engine_request, target_machine(), gpu := _Gpu(request))
    shadowed, written = (numbers - gpu.shared.numbers for numbers in (derivative.shadowed, derivative.written))
    return DeviceCode(
        request,
        gpu.module,
        shadowed,
        written,
        gpu.settled,
        gpu.tape,
        gpu.layout,
        gpu.depends_on_order,
        gpu.has_fences,
        gpu.premises,
        tuple(gpu.checked),
        gpu.indexes_by_data,
    )


def _inline_everything(module: llvm.ModuleRef, root: str) -> None:
    """The engine would leave large functions as calls, but the passes here have to see the whole kernel."""
    module.verify()
    for function in module.functions:
        if not function.is_declaration and function.name != root:
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
    manager = llvm.create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    manager.add_sroa_pass()
    manager.add_always_inliner_pass()
    manager.run(module, llvm.create_pass_builder(target_machine(), llvm.create_pipeline_tuning_options()))


class _Gpu(Target):
    """Each step leaves what it has found to the later ones."""

    def __init__(self, request: DeviceRequest) -> None:
        self.request = request
        self.reverses_threads = request.purpose is Purpose.KERNEL and not request.forward
        self.settled: frozenset[int] = frozenset()
        self.settling: list[Op] = []
        self.premises: frozenset[Premise] = frozenset()

    def adapt(self, program: Program) -> None:
        self._refuse_unsupported(program)
        body, is_kernel = program.root.body, self.request.purpose is not Purpose.FUNCTION
        self.controls = Controls[Value](*body.params[-len(Controls._fields) :]) if is_kernel else None
        self.shared = SharedMemory(program, self.controls.dynamic_bytes if self.controls else i64(0))
        self.depends_on_order = bool(order_dependent(body))
        self.has_fences = any(calls(op, FENCE) for op in body.walk())
        self.is_aligned = not any(map(convergence.is_barrier, convergence.divergent_operations(body)))
        self.invertible = warp.invertible_shuffles(body)
        expand(body, lambda op: op.opcode == "exit", _trap)
        if self.reverses_threads:
            convergence.keep_in_step(body)
        libdevice.give_slopes(body)
        libdevice.allow_contraction(body)
        if self.reverses_threads:
            atomics.pin_extrema(body)
        simplify(body)

    def _refuse_unsupported(self, program: Program) -> None:
        for op in program.walk():
            if op.opcode == "invoke":
                raise Refusal("recursion on the device is not supported", "Write it as a loop.", op.location)
            involves_others = convergence.is_barrier(op) or convergence.is_warp_operation(op) or calls(op, SHARED)
            if involves_others and self.request.purpose is Purpose.FUNCTION:
                problem = "the derivative of a device function is one thread's own, but this line involves others"
                raise Refusal(problem, "Differentiate the kernel with irad.autodiff instead.", op.location)

    def refine(self, program: Program, points_to: PointsTo) -> None:
        body, activity = program.root.body, analyze_activity(program, points_to)
        ownership, accesses = Ownership(body, self.request, self.shared.numbers), [o for o in body.walk() if o.access]
        self.points_to = points_to
        self.packed = frozenset(points_to.arguments[number] for number in self.request.packed)
        self.one_reader = ownership.owned(op for op in accesses if op.opcode == "load" and op.result in activity)
        self.one_writer = ownership.owned(op for op in accesses if op.opcode != "load")
        self.in_shared: frozenset[Memory] = frozenset(points_to.arguments[number] for number in self.shared.numbers)
        hazards = Hazards(body, points_to, activity, self.in_shared)
        hazards.check_results()
        if not self.request.forward:
            settled = hazards.check_reversal(ownership.owned(accesses))
            self.settled = frozenset(map(points_to.arguments.index, settled))
            self.settling = [op for op in body.walk() if atomics.is_extremum(op) and points_to.written(op) <= settled]
            self.premises = self.premises.union(*(each for m, each in ownership.premises.items() if m in activity))
        for op in hazards.mixed_atomics() if self.request.forward else ():
            op.is_serial = True
        self.checked = Bounds(body, self.request, self.shared, points_to).check(activity)
        unknown = data_dependent(body)
        self.indexes_by_data = any(op.args[0] in unknown for op in body.ops if op.opcode == "gpu.strayed")

    def replayed(self, program: Program, overwrites: Overwrites) -> set[Op]:
        note_delayed_writes(program.root.body, self.points_to, overwrites)
        allow_rollback(program.root.body, self.points_to, overwrites, self.in_shared & self.one_writer)
        return set()

    def plan(self, sweeps: Sweeps, overwrites: Overwrites) -> Plan:
        return plan_tape(sweeps, overwrites, DearMemory())

    def optimize(self, program: Program) -> None:
        body = program.root.body
        in_concert = any(convergence.is_barrier(op) or convergence.is_warp_operation(op) for op in body.walk())
        atomics.sum_outside_loops(body)
        if self.reverses_threads:
            atomics.require_alignment(body, self.packed, self.one_reader, self.one_writer)
            atomics.take_cotangents_once(body, self.one_writer)
            atomics.accumulate_safely(body, self.one_reader)
        self.tape = lower_tape(body, self.controls, self.settling, in_concert)
        self.layout = self.shared.place()
        if self.request.traceable:  # the rest is for the outermost derivative
            libdevice.release_slopes(body)
            simplify(body)
            return
        warp.lower_shuffles(body, self.invertible)
        convergence.lower_barriers(body, self.is_aligned)
        atomics.lower_atomics(body)
        simplify(body)
        libdevice.choose_symbols(body)
        _align(body, self.packed)

    def lower(self, program: Program) -> None:
        (Traceable() if self.request.traceable else Target()).lower(program)
        self.module = module = program.module
        for op in [op for graph in module.graphs.values() for block in graph.blocks for op in block.ops]:
            if (name := op.callee) and name not in module.declarations and name not in module.graphs:
                result, params = op.result.type if op.results else VOID, ", ".join(arg.type.text for arg in op.args[1:])
                module.declarations[name] = Declaration(f"declare {result} @{quote(name)}({params})")


def _trap(op: Op, builder: Builder) -> None:
    """A thread that raises an exception merely returns, so this is code that LLVM takes for unreachable."""
    with when(builder, op.args[0]):
        builder.call(TRAP, [])


def _align(body: Region, packed: frozenset[Memory]) -> None:
    """The GPU moves what may be misaligned a byte at a time, and only packed records can be."""
    for op in body.walk():
        if op.opcode in ("load", "store", "accumulate") and not (op.access and op.access.memories & packed):
            op.alignment = max(op.alignment, (op.result if op.opcode == "load" else op.args[0]).type.alignment)
