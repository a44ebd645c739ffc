"""Copies and checks of all that an argument holds, and not only its floats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit
from numba.core import cgutils, types
from numba.core.extending import intrinsic

from ..._compat.versions import SetType
from ..._emit import markers
from ..._emit.overlap import Layout, share_memory
from ..._tree.emitted.arrays import contiguous_copy
from ..._tree.emitted.checksum import Checksum
from ..._tree.emitted.clone import clone
from ..._tree.emitted.walk import Walk
from ..._tree.leaves import CONTAINERS, Path, Typed, has_floats, has_memory, holds, is_group, map_leaves
from ...passes.interface import ReplayPolicy

SETS = (types.Set, SetType)
BUFFERS = (types.ByteArray, types.PyArray, types.MemoryView)
_ADDRESSES = types.Set(types.int64)
_MULTIPLIER = 6364136223846793005  # Knuth's, for a linear congruential generator


def can_change(type: Any) -> bool:
    return has_memory(type) or holds(type, (*SETS, *BUFFERS))


def as_array(buffer: Any) -> Any:
    return types.Array(buffer.dtype, buffer.ndim, buffer.layout)


class EverySlot(Walk):
    def _contents(self, type: Any, source: Any, target: Any, path: Path) -> None:
        if not isinstance(type, CONTAINERS):
            super()._contents(type, source, target, path)
            return
        for step, member, (start, to) in self._slots(type, source, target):
            self._slot(member, start, to, (*path, step))


class _Unshare(EverySlot):
    """Replaces the sets and buffers that a clone still shares with its original."""

    def visit(self, type: Any, value: Any, path: Path = ()) -> Any:
        context, builder = self.context, self.builder
        if isinstance(type, SETS):
            copy = context.compile_internal(builder, lambda items: items.copy(), type(type), [value])
        elif isinstance(type, BUFFERS):
            copy = contiguous_copy(context, builder, (as_array(type), value))[1]
        else:
            return super().visit(type, value, path) if holds(type, (*SETS, *BUFFERS)) else value
        context.nrt.decref(builder, type, value)
        return copy

    def _slot(self, type: Any, source: Any, target: Any, path: Path) -> None:
        if holds(type, (*SETS, *BUFFERS)):
            value = self.visit(type, self.context.unpack_value(self.builder, type, source), path)
            self.context.pack_value(self.builder, type, value, target)


def full_clone(context: Any, builder: Any, original: Typed) -> Any:
    return _Unshare(context, builder).visit(original[0], clone(context, builder, original))


def private_copy(context: Any, builder: Any, original: Typed) -> Typed:
    """For the length of one call, so that a single record can be copied to the stack."""

    def copy(leaf: Typed) -> Typed:
        if isinstance(leaf[0], types.Record):
            return leaf[0], cgutils.alloca_once_value(builder, builder.load(leaf[1], align=1))
        return leaf[0], full_clone(context, builder, leaf)

    return original[0], map_leaves(context, builder, original, copy)[1]


@intrinsic
def _fully_cloned(typing_context: Any, value: Any) -> Any:
    return value(value), lambda context, builder, sig, args: full_clone(context, builder, (sig.args[0], args[0]))


@njit
def full_copy(value: Any) -> Any:
    return _fully_cloned(value)


class _FullChecksum(EverySlot, Checksum):
    """A reverse sweep loads an integer again if it sees no write to it, so those count too."""

    def __init__(self, context: Any, builder: Any, visited: Any, followers: dict[Any, Any]) -> None:
        """`visited` is the set of the addresses that links have led to, and `followers` has a function per link."""
        super().__init__(context, builder)
        self.visited, self.followers = visited, followers

    def visit(self, type: Any, value: Any, path: Path = ()) -> Any:
        if isinstance(type, types.Integer | types.Boolean):
            self.length(self.builder.zext(value, markers.I64))
        elif isinstance(type, types.DeferredType):
            self._follow(type.get(), self.context.cast(self.builder, value, type, type.get()))
        elif isinstance(type, SETS):
            self.length(self.context.compile_internal(self.builder, _digest_of_set, types.int64(type), [value]))
        else:
            super().visit(as_array(type) if isinstance(type, BUFFERS) else type, value, path)
        return value

    def _follow(self, type: Any, node: Any) -> None:
        context = self.context
        module = self.builder.module
        sig = types.int64(type, _ADDRESSES)
        if type not in self.followers:
            function_type = context.call_conv.get_function_type(sig.return_type, sig.args)
            function = self.followers[type] = ir.Function(module, function_type, module.get_unique_name("follow"))
            function.linkage = "internal"
            self._write_follower(type, function)
        self.length(
            context.call_conv.call_function(
                self.builder, self.followers[type], types.int64, sig.args, [node, self.visited]
            )[1]
        )

    def _write_follower(self, type: Any, function: Any) -> None:
        context = self.context
        builder = ir.IRBuilder(function.append_basic_block())
        node, visited = context.call_conv.decode_arguments(builder, (type, _ADDRESSES), function)
        walk = _FullChecksum(context, builder, visited, self.followers)
        is_new = cgutils.true_bit
        for _, handle in context.nrt.get_meminfos(builder, type, node)[:1]:
            details = [visited, builder.ptrtoint(handle, markers.I64)]
            is_new = context.compile_internal(builder, _is_first_visit, types.boolean(_ADDRESSES, types.int64), details)
        with builder.if_then(is_new):
            walk.visit(type, node)
        context.call_conv.return_value(builder, builder.load(walk.total))

    def _length(self, type: Any, value: Any) -> None:
        self.length(value)

    def _slot(self, type: Any, source: Any, target: Any, path: Path) -> None:
        context, builder = self.context, self.builder
        if not (isinstance(type, types.Number | types.Record) or is_group(type)) or isinstance(type, types.Integer):
            self.visit(type, context.unpack_value(builder, type, source), path)
            return
        super()._slot(type, source, target, path)
        for field in type.fields.values() if isinstance(type, types.Record) else ():
            if not has_floats(field.type):
                size = context.get_abi_sizeof(context.get_data_type(field.type))
                with cgutils.for_range(builder, markers.I64(size)) as loop:
                    byte = builder.gep(
                        markers.raw(builder, source), [builder.add(loop.index, markers.I64(field.offset))]
                    )
                    self.length(builder.zext(builder.load(byte), markers.I64))


def _is_first_visit(visited: set[int], address: int) -> bool:
    count = len(visited)
    visited.add(address)
    return len(visited) > count


def _digest_of_set(items: Any) -> int:
    total = len(items)
    for item in items:
        total = 31 * total + (hash(item) if item == item else 0)
    return total


def digest_of(context: Any, builder: Any, parts: Sequence[Typed]) -> Any:
    has_links = any(holds(type, types.DeferredType) for type, _ in parts)
    visited = context.compile_internal(builder, lambda: {np.int64(0)}, _ADDRESSES(), []) if has_links else None
    walk = _FullChecksum(context, builder, visited, {})
    for part in parts:
        walk.visit(*part)
    if has_links:
        context.nrt.decref(builder, _ADDRESSES, visited)
    return builder.load(walk.total)


def full_checksum(context: Any, builder: Any, part: Typed) -> Any:
    """In captured code it must carry no derivative."""
    if not getattr(context, "is_capturing", False):
        return digest_of(context, builder, [part])

    def emit(inner: Any, values: Sequence[Any]) -> Any:
        return digest_of(context, inner, [(part[0], values[0])])

    return context.outline(builder, types.int64, [part[1]], emit, [], ReplayPolicy.RUNS)


class Scrambler(Walk):
    """A walk that overwrites floats, and has numbers at hand that follow no pattern."""

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self._state = cgutils.alloca_once_value(builder, markers.I64(1))

    def draw(self, type: Any) -> Any:
        """Between 1 and 2, and the same on every run."""
        builder = self.builder
        state = builder.add(builder.mul(builder.load(self._state), markers.I64(_MULTIPLIER)), markers.I64(1))
        builder.store(state, self._state)
        fraction = builder.fmul(builder.uitofp(builder.lshr(state, markers.I64(41)), type), type(2**-23))
        return builder.fadd(fraction, type(1))

    def write(self, value: Any, address: Any) -> None:
        self.builder.store(value, address, align=1)


class _SharingSearch(Walk):
    visits_elements = False

    def __init__(self, context: Any, builder: Any, array: Typed) -> None:
        super().__init__(context, builder)
        self.layout = Layout.of(context, builder, *array)
        self.found = cgutils.alloca_once_value(builder, cgutils.false_bit)

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        context, builder = self.context, self.builder
        if isinstance(type, types.Array):
            shared = share_memory(context, builder, self.layout, Layout.of(context, builder, type, value))
            builder.store(builder.or_(builder.load(self.found), shared), self.found)
        return value


def shares_memory(context: Any, builder: Any, array: Typed, other: Typed) -> Any:
    """Whether `array` shares memory with any array in `other`."""
    search = _SharingSearch(context, builder, array)
    search.visit(*other)
    return builder.load(search.found)


def shares_with(context: Any, builder: Any, array: Typed, other: Typed) -> Any:
    """The same in captured code, which need not see how that is found."""

    def emit(inner: Any, values: Sequence[Any]) -> Any:
        return shares_memory(context, inner, (array[0], values[0]), (other[0], values[1]))

    return context.outline(builder, types.boolean, [array[1], other[1]], emit, [], ReplayPolicy.RUNS)
