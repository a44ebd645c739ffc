"""The kernel's own atomics, and the updates of shadows that several threads may reach."""

import math
from collections.abc import Collection
from itertools import pairwise

from ..analysis.effects import touched
from ..analysis.tree import Tree
from ..codegen.instructions import SUM_FLAGS
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin, Space
from ..ir.ops import Cell, Op, Region
from ..ir.rewrite import Rewriter, erase_all
from ..ir.values import FALSE, TRUE, Value, const, zero
from ..scalar.promote import promote
from .emit import RELAXED, atomic, calls, expand, when
from .interface import ATOMIC
from .tangents import kind_of, lower_offer, lower_serial
from .variance import varying_in_block
from .warp import add_across_warp

_INSTRUCTIONS = {"add": "fadd", "max": "fmaximum", "min": "fminimum", "nanmax": "fmax", "nanmin": "fmin"}


def is_extremum(op: Op) -> bool:
    return calls(op, ATOMIC) and not calls(op, ATOMIC + "add")


def pin_extrema(body: Region) -> None:
    """The winner is found by equality, so its value must be saved: computed again, it might round otherwise."""

    with Rewriter(body) as rewriter:
        for op in filter(is_extremum, body.walk()):
            _, value = op.arguments
            op.args.append(rewriter.before(op).value("gpu.pin", [value]))


def lower_atomics(body: Region) -> None:
    def emit(op: Op, builder: Builder) -> Value | None:
        if op.opcode == "gpu.offer":
            lower_offer(builder, *op.args)
            return None
        if op.opcode == "gpu.pin":
            return op.value
        if op.opcode == "gpu.claim":
            return _claim(builder, *op.args)
        kind = kind_of(op)
        pointer, value, *_ = op.arguments
        if kind in ("max", "min"):  # numba-cuda ignores a NaN that is offered, and keeps one that is there
            loser = const(value.type, -math.inf if kind == "max" else math.inf)
            value = builder.select(builder.compare("uno", value, value), loser, value)
        return atomic(builder, _INSTRUCTIONS[kind], pointer, value)

    expand(body, lambda op: op.is_serial, lower_serial)
    expand(body, lambda op: calls(op, ATOMIC) or op.opcode in ("gpu.pin", "gpu.claim", "gpu.offer"), emit)


def _claim(builder: Builder, value: Value, pointer: Value, shadow: Value) -> Value:
    """Of several threads that tie, the first takes all."""
    share = Cell(zero(value.type))
    final = builder.load(value.type, pointer, modifiers="atomic", ordering=RELAXED, alignment=value.type.size)
    with when(builder, builder.compare("oeq", value, final)):
        builder.set(share, atomic(builder, "xchg", shadow, zero(value.type)))
    return builder.get(share)


def sum_outside_loops(body: Region) -> None:
    """Scalar replacement: additions to one address in a loop become one after it, and so one atomic.

    This only reorders additions, as nothing else touches that shadow.
    """
    tree, ops = Tree(body), body.walk()
    observed = {memory for op in ops if op.opcode != "accumulate" for memory in touched(op, Space.SHADOW)}
    with Rewriter(body) as rewriter:
        for op in ops:
            if op.opcode == "accumulate" and observed.isdisjoint(touched(op, Space.SHADOW)):
                loops = [loop for loop in tree.loops_around(tree.region[op]) if not tree.contains(loop, op.address)]
                if loops:
                    _sum_in_register(op, loops[-1], rewriter)
    promote(body)


def _sum_in_register(update: Op, loop: Op, rewriter: Rewriter) -> None:
    total = Cell(zero(update.accessed_type))
    is_reached = Cell(FALSE)  # if not, the address may be out of bounds
    inside, after = rewriter.before(update), rewriter.after(loop)
    inside.set(total, inside.value("fadd", [inside.get(total), update.value], flags=SUM_FLAGS))
    inside.set(is_reached, TRUE)
    rewriter.erase(update)
    with when(after, after.get(is_reached)):
        after.ops.append(update.copy([after.get(total), update.address]))


def accumulate_safely(body: Region, owned: Collection[Memory]) -> None:
    varying = varying_in_block(body)

    def emit(op: Op, builder: Builder) -> None:
        value, pointer = op.args
        if not _is_contended(op, owned):
            old = builder.load(value.type, pointer, alignment=op.alignment, access=op.access)
            builder.store(
                builder.value("fadd", [old, value], flags=SUM_FLAGS), pointer, alignment=op.alignment, access=op.access
            )
        elif pointer in varying:
            atomic(builder, "fadd", pointer, value)
        else:
            add_across_warp(builder, value, pointer)

    expand(body, lambda op: op.opcode == "accumulate", emit)


def require_alignment(
    body: Region, packed: frozenset[Memory], one_reader: Collection[Memory], one_writer: Collection[Memory]
) -> None:
    """A misaligned atomic would end the process's use of the GPU."""
    for op in body.walk():
        owned = {"accumulate": one_reader, "store": one_writer}.get(op.opcode)
        if owned is not None and packed & touched(op, Space.SHADOW) and _is_contended(op, owned):
            problem = "threads may share an entry of packed records here, whose derivative needs aligned atomics"
            raise Refusal(problem, "Make the dtype with np.dtype(fields, align=True).", op.location)


def take_cotangents_once(body: Region, owned: Collection[Memory]) -> None:
    """Threads may all store one value at one address. Then just one of them must get its cotangent."""
    exchanged: set[Op] = set()
    for region in body.regions():
        accesses = [op for op in region.ops if op.regions or op.opcode == "call" or touched(op, Space.SHADOW)]
        for load, store in pairwise(accesses):
            is_pair = (load.opcode, store.opcode) == ("load", "store") and load.address is store.address
            if is_pair and store.value is zero(load.result.type) and _is_contended(store, owned):
                size = load.result.type.size
                load.become(
                    "atomicrmw", [store.address, store.value], operator="xchg", ordering=RELAXED, alignment=size
                )
                load.access = None
                exchanged.add(store)
    erase_all(body, exchanged.__contains__)


def _is_contended(op: Op, owned: Collection[Memory]) -> bool:
    if op.access is None:  # the derivative of a scalar
        return True
    common = [memory for memory in op.access.memories if memory.origin is Origin.ARGUMENT]
    if common and len(common) < len(op.access.memories):
        raise Refusal(
            "the array here is a local or constant one on some paths, and global or shared on others",
            "Read it in each branch, rather than choosing the array first.",
            op.location,
        )
    return any(memory not in owned for memory in common)
