"""Writes the function that the passes differentiate: it marks the inputs, and calls the user's.

It takes the user's arguments as numba-cuda passes them, then a pointer for each leaf that may have a shadow, or the
tangent itself of a number. A kernel's root ends with `Controls`. That of a device function ends with pointers to the
tangent of its result if it has one, to its result, and to its status.
"""

from itertools import islice
from typing import Any

from llvmlite import ir
from numba.core import types

from ..._emit import markers
from ..._emit.markers import I32, I64, POINTER
from ...passes.gpu.interface import ArrayLayout, Controls, DeviceReport, DeviceRequest, Purpose
from ...passes.interface import Argument, Role
from .._parameters import DATA_SLOT, SIZE_SLOT, KernelLeaf
from .._problem import DeviceProblem
from .rule_calls import MarkedCall, mark, rule_behind

_CONTROLS = Controls(dynamic_bytes=I64, tape=POINTER, tape_rows=I64, report=I64.as_pointer(), options=I64, gather=I64)


def root_type(problem: DeviceProblem, compiled: Any) -> Any:
    result, *slots = compiled.fndesc.declare_function(ir.Module()).function_type.args
    assert len(slots) == sum(leaf.slot_count for leaf in problem.leaves)
    shadows, remaining = [], iter(slots)
    for leaf in problem.leaves:
        own = list(islice(remaining, leaf.slot_count))
        shadows += own if problem.takes_tangent(leaf) else [POINTER] * leaf.has_shadow
    last: list[Any] = [*_CONTROLS] if problem.purpose.is_launched else []
    if problem.purpose is Purpose.FUNCTION:
        last = [*[result] * (1 + problem.forward), I32.as_pointer()]
    return ir.FunctionType(I32, [*slots, *shadows, *last])


def write_root(problem: DeviceProblem, compiled: Any, name: str) -> tuple[str, DeviceRequest]:
    module = ir.Module(name)
    root, callee = ir.Function(module, root_type(problem, compiled), name), compiled.fndesc.declare_function(module)
    builder, slots = ir.IRBuilder(root.append_basic_block()), list(root.args[: len(callee.args) - 1])
    shadows, layouts, first = iter(root.args[len(slots) :]), [], 0
    for number, leaf in enumerate(problem.leaves):
        shadow = next(shadows) if leaf.has_shadow and not problem.takes_tangent(leaf) else None
        if problem.takes_tangent(leaf):
            for place in range(first, first + leaf.slot_count):
                slots[place] = markers.float_input(builder, slots[place], next(shadows))
        elif leaf.is_array:
            data = slots[first + DATA_SLOT]
            details = [markers.raw(builder, data), shadow, I64(problem.memory(number))]
            slots[first + DATA_SLOT] = builder.bitcast(
                markers.call(builder, "irad.argument", details, POINTER), data.type
            )
            layouts.append(_layout(leaf, first + DATA_SLOT))
        elif problem.role(leaf) is not Role.CONSTANT:
            for part, value in enumerate(slots[first : first + leaf.slot_count]):
                gradient = builder.gep(builder.bitcast(shadow, value.type.as_pointer()), [I32(part)])
                slots[first + part] = markers.float_input(builder, value, gradient)
        first += leaf.slot_count
    result = builder.alloca(callee.args[0].type.pointee)
    status = builder.call(callee, [result, *slots])
    if problem.purpose is Purpose.FUNCTION:
        if ruled := rule_behind(types.Dispatcher(problem.function)):
            call = MarkedCall(*ruled, problem.signature, compiled.signature.return_type)
            builder.store(mark(builder, call, slots, builder.load(result)), result)
        _hand_over(builder, result, root.args[-2], root.args[-3] if problem.forward else None)
        builder.store(status, root.args[-1])
    elif problem.purpose.is_launched and problem.function.targetoptions.get("debug"):  # others drop their exceptions
        with builder.if_then(builder.icmp_signed(">", status, I32(0))):
            word = builder.gep(
                Controls(*root.args[-len(_CONTROLS) :]).report, [I32(DeviceReport._fields.index("status"))]
            )
            builder.atomic_rmw("max", word, builder.sext(status, I64), "monotonic")
    markers.call(builder, "irad.succeed", [])
    builder.ret(I32(0))
    fast_math = bool(problem.function.targetoptions.get("fastmath"))
    request = DeviceRequest(
        name,
        problem.purpose,
        _arguments(problem),
        problem.geometry,
        tuple(layouts),
        problem.may_assume,
        problem.may_assume and problem.may_gather_sums,
        fast_math,
        problem.forward,
        packed=frozenset(problem.memory(number) for number, leaf in enumerate(problem.leaves) if leaf.is_packed),
        halves=frozenset(problem.memory(number) for number, leaf in enumerate(problem.leaves) if leaf.is_half_array),
    )
    return str(module), request


def _layout(leaf: KernelLeaf, data: int) -> ArrayLayout:
    """Numba finds the entries of a contiguous array by its extents, and those of any other by its strides."""
    rank, itemsize = leaf.type.ndim, leaf.itemsize
    count = data - DATA_SLOT + SIZE_SLOT
    extents = tuple(range(data + 1, data + 1 + rank))
    if leaf.type.layout == "A":
        axes = tuple((extent, extent + rank) for extent in extents)
        steps = tuple((1, (stride,)) for _, stride in axes)
        return ArrayLayout(data, itemsize, steps, extents if rank > 1 else (None,), count, axes)
    extents = extents if leaf.type.layout == "C" else extents[::-1]
    dense_steps = tuple((itemsize, extents[axis + 1 :]) for axis in range(rank))
    return ArrayLayout(data, itemsize, dense_steps, (None, *extents[1:])[:rank], count)


def _arguments(problem: DeviceProblem) -> tuple[Argument, ...]:
    """One for each leaf, so that their numbers agree. Those of scalars and aliases stay unused."""
    arguments = []
    for number, leaf in enumerate(problem.leaves):
        sharing = [other for place, other in enumerate(problem.leaves) if problem.memory(place) == number]
        dtypes = {getattr(other.type, "dtype", None) for other in sharing}
        mixed = len(dtypes) > 1 or any(isinstance(dtype, types.Record) for dtype in dtypes)
        arguments.append(Argument(problem.role(leaf), mixed))
    return tuple(arguments)


def _hand_over(builder: Any, result: Any, result_out: Any, tangent_out: Any) -> None:
    """Without a place for tangents, the first number of the result is the one to differentiate."""
    for place, (path, type) in enumerate(markers.scalars(result.type.pointee)):
        value = builder.load(markers.member(builder, result, path))
        if tangent_out and isinstance(type, markers.FLOATS):
            markers.float_output(builder, value, markers.member(builder, tangent_out, path))
        elif not tangent_out and place == 0:
            markers.float_output(builder, value, type(1.0))
        builder.store(value, markers.member(builder, result_out, path))
