"""float16 as a format of storage: values are float32 between a load and a store, and so are derivatives everywhere.

The front end has float16 as i16, with calls that convert it. `expose_halves` gives the engine floats in their place:

    h = load i16 p                    x = fpext (load half p)
    y = f(widen(h))            =>     y = f(x)
    store narrow(y), q                store (fptrunc proxy(rounded(y), y)), q

The engine gives such memory a shadow of float16, in which a sum of some thousand terms would stall. `widen_shadows`
makes it one of float32, at twice the offsets. The host converts an argument's shadow ahead of the launch, and after.
"""

import struct
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import touched
from ..analysis.flow import moves
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.memory import Memory, Space
from ..ir.ops import Op, Region, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F16, F32, integer
from ..ir.values import Const, Value, const, integer_of, undef, zero
from .emit import calls
from .interface import NARROW, WIDEN
from .shared import SharedMemory

I16 = integer(16)


def expose_halves(body: Region, arguments: Collection[int]) -> None:
    """`arguments` are the numbers of the arrays of float16."""
    ops = body.walk()
    if not arguments and not any(calls(op, WIDEN, NARROW) for op in ops):
        return
    halves = _connected_to_halves(ops, arguments)
    made = {target for op in ops for _, target in moves(op)}
    made.update(op.result for op in ops if op.opcode == "load" or calls(op, NARROW))
    singles = {value for value in made & halves if value.type is I16}
    accesses = [op for op in ops if op.opcode in ("load", "store") and op.accessed_type is I16 and op.address in halves]
    for value in singles:
        value.type = F32
    with Rewriter(body) as rewriter:
        for op in ops:
            builder = rewriter.before(op)
            if op in accesses:
                _access_as_half(op, rewriter)
            elif calls(op, WIDEN):
                rewriter.replace(op, _single(builder, *op.arguments))
            elif calls(op, NARROW):
                (exact,) = op.arguments
                rounded = builder.resize(builder.resize(exact, F16), F32)
                op.become("math", [rounded, builder.resize(exact, F32)], function="proxy")
            else:
                _pass_on(op, builder, singles)


def _connected_to_halves(ops: list[Op], arguments: Collection[int]) -> set[Value]:
    """The values of 16 bits that are no integers, and the pointers to their memory."""
    links: dict[Hashable, list[Hashable]] = defaultdict(list)
    seeds: list[Hashable] = [*arguments]
    for op in ops:
        pairs: list[tuple[Hashable, Hashable]] = [*moves(op)]
        if op.opcode == "offset":
            pairs.append((op.base, op.result))
        elif op.opcode == "argument":
            pairs.append((op.number, op.result))
        elif op.opcode in ("load", "store") and op.accessed_type is I16:
            pairs.append((op.address, op.result if op.results else op.value))
        elif calls(op, WIDEN, NARROW):
            seeds += op.arguments if calls(op, WIDEN) else op.results
        for left, right in pairs:
            if not any(isinstance(each, Const) and not each.symbol for each in (left, right)):
                links[left].append(right)
                links[right].append(left)
    return {each for each in reverse_postorder(seeds, links.__getitem__) if isinstance(each, Value)}


def _single(builder: Builder, half: Value) -> Value:
    if half.type is F32:
        return half
    if not isinstance(half, Const):
        return builder.resize(builder.value("bitcast", [half], F16), F32)
    bits = integer_of(half)
    return undef(F32) if bits is None else const(F32, *struct.unpack("e", struct.pack("h", bits)))


def _access_as_half(op: Op, rewriter: Rewriter) -> None:
    if op.opcode == "store":
        builder = rewriter.before(op)
        op.value = builder.resize(_single(builder, op.value), F16)
    else:
        users, op.results = op.results, []
        rewriter.after(op).op("fpext", [op.add_result(F16)]).take_results(users)


def _pass_on(op: Op, builder: Builder, singles: Collection[Value]) -> None:
    """Through a choice or around a loop they go as float32. Any other operation gets their bits."""

    def convert(builder: Builder, values: list[Value], targets: Iterable[Value | None]) -> list[Value]:
        return [
            _single(builder, value) if target in singles else _bits(builder, value) if value in singles else value
            for value, target in zip(values, targets, strict=True)
        ]

    for region in op.regions:
        region.yields = convert(Builder(region.ops, op.location), region.yields, op.results)
    targets: list[Value | None] = [None] * len(op.args)
    if op.opcode in ("for", "while", "freeze"):
        targets = [*op.results]
    elif op.opcode == "select":
        targets = [None, op.result, op.result]
    op.args = convert(builder, op.args, targets)


def _bits(builder: Builder, single: Value) -> Value:
    return builder.value("bitcast", [builder.resize(single, F16)], I16)


def unrounded(builder: Builder, derivative: Value) -> Value:
    """As float32 if it is float16, and then what it was before the engine narrowed it."""
    if derivative.type is not F16:
        return derivative
    if derivative is zero(F16):
        return zero(F32)
    narrowing = definition(derivative, "fptrunc")
    return builder.resize(narrowing.value if narrowing else derivative, F32)


def widen_shadows(body: Region, shared: SharedMemory) -> frozenset[Memory]:
    """Returns their memories."""
    ops = body.walk()
    accesses = [op for op in ops if touched(op, Space.SHADOW)]
    typed = [op for op in accesses if op.opcode != "fill"]
    memories = {memory for op in typed if op.accessed_type is F16 for memory in touched(op, Space.SHADOW)}
    accesses = [op for op in accesses if not memories.isdisjoint(touched(op, Space.SHADOW))]
    if not accesses:
        return frozenset()
    with Rewriter(body) as rewriter:
        _double_offsets(ops, [op.address for op in accesses], shared, rewriter)
        loaded: set[Value] = set()
        for op in accesses:
            builder = rewriter.before(op)
            if op.opcode == "fill":
                op.size = builder.mul(op.size, 2)
            elif op.accessed_type is not F16:
                problem = "memory on the derivative's path holds both float16 and another type here"
                raise Refusal(problem, "Give the float16 numbers an array of their own.", op.location)
            elif op.opcode == "load":
                users, op.results = op.results, []
                rewriter.after(op).op("fptrunc", [op.add_result(F32)]).take_results(users)
                loaded.update(users)
            else:
                op.value = unrounded(builder, op.value)
        for op in ops:
            if op.opcode == "fpext" and op.value in loaded:
                rewriter.replace(op, unrounded(rewriter.before(op), op.value))
    return frozenset(memories)


def _double_offsets(ops: list[Op], addresses: list[Value], shared: SharedMemory, rewriter: Rewriter) -> None:
    """On the way to these addresses, and the sizes of the memory where that starts."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in ops:
        for source, target in moves(op):
            sources[target].append(source)
        if op.opcode == "offset":
            sources[op.result].append(op.base)
    pointers = reverse_postorder(addresses, sources.__getitem__)
    for op in filter(None, (definition(pointer, "offset", "shadow.scratch", "gpu.shared") for pointer in pointers)):
        if op.opcode == "offset":
            op.stride *= 2
        elif op.opcode == "shadow.scratch":
            op.size = rewriter.before(op).mul(op.size, 2)
        else:
            shared.double_shadow(op)
