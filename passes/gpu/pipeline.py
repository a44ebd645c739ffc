"""The engine's passes in their usual order, with those for the GPU in between. IRAD_DUMP works as on the CPU."""

import llvmlite.binding as llvm

from ..analysis.activity import analyze_activity
from ..analysis.overwrites import find_overwrites
from ..analysis.points_to import PointsTo
from ..errors import Refusal
from ..interface import Request
from ..ir.builder import Builder
from ..ir.ops import Declaration, Module, Op
from ..ir.parser import parse_module
from ..ir.printer import print_module
from ..ir.types import VOID
from ..ir.values import Value, i64, quote
from ..pipeline import _deep_recursion, _dump, _each
from ..program import Program
from ..transform.induction import canonicalize_inductions
from ..transform.lift import lift
from ..transform.lower import lower
from ..transform.prepare import prepare
from ..transform.reverse import reverse
from ..transform.shadows import add_shadows
from ..transform.simplify import simplify
from ..transform.tape import write_tape
from . import atomics, convergence, libdevice, warp
from .emit import calls, expand, when
from .externals import TRAP, externals_for
from .hazards import Hazards, order_dependent
from .interface import SHARED, Controls, DeviceCode, DeviceRequest, Purpose
from .ownership import Ownership
from .plan import allow_rollback, plan_tape
from .ptx import target_machine
from .shared import SharedMemory
from .tape import lower_tape

_FAST_MATH = "nsz arcp contract afn"


def compile_device_code(module: llvm.ModuleRef, request: DeviceRequest) -> DeviceCode:
    """Consumes `module`. Raises `Refusal` if something on the derivative's path has no derivative."""
    with _deep_recursion():
        return _compile(_lift(module, request), request)


def _lift(module: llvm.ModuleRef, request: DeviceRequest) -> Program:
    externals = externals_for((f.name for f in module.functions), with_adjoints=request.purpose is not Purpose.PLAIN)
    text = prepare(module, request.root, externals, target_machine())
    _dump("prepare", lambda: text)
    fast_math = _FAST_MATH * request.fast_math
    program = lift(parse_module(text), Request(request.root, request.arguments, externals, fast_math=fast_math))
    for op in program.walk():
        if op.opcode == "invoke":
            raise Refusal("recursion on the device is not supported", "Write it as a loop.", op.location)
        if request.purpose is Purpose.FUNCTION and _involves_other_threads(op):
            problem = "the gradient of a device function is one thread's own, but this line involves others"
            raise Refusal(problem, "Differentiate the kernel with irad.autodiff instead.", op.location)
    _each("simplify", program, simplify, simplify)
    _each("induction", program, canonicalize_inductions, simplify)
    return program


def _involves_other_threads(op: Op) -> bool:
    return convergence.is_barrier(op) or convergence.is_warp_operation(op) or calls(op, SHARED)


def _compile(program: Program, request: DeviceRequest) -> DeviceCode:
    body, is_kernel = program.root.body, request.purpose is not Purpose.FUNCTION
    controls = Controls[Value](*body.params[-len(Controls._fields) :]) if is_kernel else None
    shared = SharedMemory(program, controls.dynamic_bytes if controls else i64(0))
    depends_on_order = bool(order_dependent(body))
    aligned = not any(map(convergence.is_barrier, convergence.divergent_operations(body)))
    invertible = warp.invertible_shuffles(body)
    expand(body, lambda op: op.opcode == "exit", _trap)
    if request.purpose is Purpose.ADJOINT:
        convergence.keep_in_step(body)
    _each("adapt", program, libdevice.give_slopes, libdevice.allow_contraction, atomics.pin_extrema, simplify)

    points_to = PointsTo(program)
    activity = analyze_activity(program, points_to)
    overwrites = find_overwrites(program, points_to)
    written = {memory for op in program.walk() for memory in points_to.written(op)}
    ownership, accesses = Ownership(body, request, shared.numbers), [op for op in body.walk() if op.access]
    one_reader = ownership.owned(op for op in accesses if op.opcode == "load" and op.result in activity)
    one_writer = ownership.owned(op for op in accesses if op.opcode != "load")
    in_shared = frozenset(points_to.arguments[number] for number in shared.numbers)
    settled = Hazards(body, points_to, activity, in_shared).check(ownership.owned(accesses))
    allow_rollback(body, points_to, overwrites, in_shared & one_writer)

    shadows = add_shadows(program, points_to, activity)
    overwrites.stable.update(twin for twin, load in shadows.loads.items() if load in overwrites.stable)
    (sweeps,) = reverse(program, activity, shadows, set())
    write_tape(sweeps, plan_tape(sweeps, overwrites))
    _each("tape", program, simplify, atomics.sum_outside_loops)

    numbered = list(enumerate(points_to.arguments))
    shadowed, writes, settles = (
        frozenset(number for number, memory in numbered if memory in chosen)
        for chosen in (shadows.memories, written, settled)
    )
    if is_kernel:
        atomics.take_cotangents_once(body, one_writer)
        atomics.accumulate_safely(body, one_reader)
    tape = lower_tape(body, controls, runs_twice=bool(settled))
    layout = shared.place(shadowed)
    warp.lower_shuffles(body, invertible)
    convergence.lower_barriers(body, aligned)
    _each("device", program, atomics.lower_atomics, simplify, libdevice.choose_symbols)
    lower(program)
    _declare_callees(program.module)
    _dump("lower", lambda: print_module(program.module))
    return DeviceCode(
        request,
        program.module,
        shadowed - shared.numbers,
        writes - shared.numbers,
        settles,
        tape,
        layout,
        depends_on_order,
    )


def _trap(op: Op, builder: Builder) -> None:
    """A thread that raises an exception merely returns, so this is code that LLVM takes for unreachable."""
    with when(builder, op.args[0]):
        builder.call(TRAP, [])


def _declare_callees(module: Module) -> None:
    for op in [op for graph in module.graphs.values() for block in graph.blocks for op in block.ops]:
        if (name := op.callee) and name not in module.declarations and name not in module.graphs:
            result, params = op.result.type if op.results else VOID, ", ".join(arg.type.text for arg in op.args[1:])
            module.declarations[name] = Declaration(f"declare {result} @{quote(name)}({params})")
