"""Writes the function that the passes differentiate: it marks the inputs, calls the user's, and seeds the outputs."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature

from .._capture import extents
from .._capture.context import CaptureContext, TextLibrary, written_function
from .._compat.values import value_of
from .._emit import markers
from .._emit.overlap import Layout
from .._emit.views import mark_arrays, mark_block
from .._errors import IradError
from .._functions.captured import environment_slot
from .._tree.emitted.arrays import byte_count, fields_of
from .._tree.emitted.containers import DictEntries, ListItems
from .._tree.emitted.strided import has_strided_rows, take_flag
from .._tree.emitted.walk import FlatCursor
from .._tree.leaves import Leaf, Path, Typed, extract, holds, insert, member_of, pack
from ..passes.analysis.views import VIEW
from ..passes.interface import HANDLE_DATA, Argument, Role
from ..passes.runtime.layout import WORD
from .calls.flat_values import FLAT_BUFFER, new_buffer
from .calls.native import refuse_if
from .extensions import EXTENSIONS
from .modes import GivenSeeds, UnitSeed
from .problem import Problem
from .undefined import watch_outputs

_DOUBLE = ir.DoubleType()


@dataclass
class RootFunction:
    library: TextLibrary
    memories: list[tuple[int, Path, Argument]] = field(default_factory=list)
    """What each `irad.argument` stands for: a leaf by its number, and a path into it."""


def root_signature(problem: Problem) -> Any:
    """Takes the inputs, an address per leaf, the flat buffers of derivatives and of seeds, and one more word:
    the place for a split derivative's tape, or the number of a replay's seeds.

    A split derivative has no seeds yet. In their place come cells for the shadows of the exported arrays.

    The result comes in a tuple, so that success is always status 0; Numba has another for a bare None.
    """
    addresses = types.UniTuple(types.voidptr, len(problem.leaves))
    results = [problem.returned_type]
    if problem.is_split or problem.is_forward:
        results.append(FLAT_BUFFER)
    return signature(types.BaseTuple.from_types(results), problem.inputs_type, addresses, *[types.voidptr] * 3)


def write_root(problem: Problem, name: str) -> RootFunction:
    with written_function(name, root_signature(problem)) as (context, builder, args):
        root = RootFunction(context.active_code_library)
        _Writer(problem, root, context, builder).write(*args)
    return root


def call_function(problem: Problem, context: Any, builder: Any, inputs: Any) -> Any:
    overload = problem.overload
    pairs = zip(problem.argument_types, overload.signature.args, strict=True)
    args = [context.cast(builder, builder.extract_value(inputs, n), *pair) for n, pair in enumerate(pairs)]
    context.add_linking_libs([overload.library])
    return context.call_internal(builder, overload.fndesc, overload.signature, args)


class _Writer:
    def __init__(self, problem: Problem, root: RootFunction, context: CaptureContext, builder: Any) -> None:
        self.problem, self.root, self.context, self.builder = problem, root, context, builder
        self.is_copy: Any = None  # of the leaf at hand, if that can matter

    def write(self, inputs: Any, shadows: Any, derivatives: Any, seeds: Any, word: Any) -> None:
        problem, context, builder = self.problem, self.context, self.builder
        inputs = self._mark_inputs(inputs, shadows, builder.bitcast(derivatives, _DOUBLE.as_pointer()))
        if problem.tape_limit is not None:
            unknown = problem.refusal("checkpoints cannot copy this generator's state", "Use one of NumPy's own kinds.")
            extents.mark_generators(context, builder, (problem.inputs_type, inputs), unknown)
        for position, variable in enumerate(problem.captured, len(problem.argument_types)):
            slot = environment_slot(context, builder, problem.captured, variable)
            builder.store(builder.extract_value(inputs, position), slot)
        result = problem.result_type, call_function(problem, context, builder, inputs)
        outputs = [
            ("the result" + "".join(f"[{n}]" for n in path), member_of(builder, result, path))
            for path in problem.seeded
        ]
        outputs += [
            (f"`{problem.input_names[n]}`", member_of(builder, (problem.inputs_type, inputs), (n,)))
            for n in problem.outputs
        ]
        watch_outputs(problem, context, builder, inputs, [output for _, output in outputs])
        for number, leaf in enumerate(problem.exported):
            data = markers.raw(builder, fields_of(context, builder, member_of(builder, result, leaf.path)).data)
            markers.call(builder, "irad.export", [data, builder.gep(seeds, [markers.I64(WORD * number)])])
        returned = [result, *self._seed(result, outputs, builder.bitcast(seeds, _DOUBLE.as_pointer()), word)]
        for extension in EXTENSIONS:
            extension.before_return(context, builder)
        if problem.drops_result:
            context.nrt.decref(builder, *result)
            returned[0] = types.none, context.get_dummy_value()
        builder.store(context.get_return_value(builder, *pack(context, builder, returned)), builder.function.args[0])
        markers.call(builder, "irad.succeed", [])
        builder.ret(markers.I32(0))

    def _mark_inputs(self, inputs: Any, shadows: Any, derivatives: Any) -> Any:
        problem, builder = self.problem, self.builder
        walk = _Import(self, derivatives)
        for position, leaf in enumerate(problem.leaves):
            value, shadow = extract(builder, inputs, leaf.path), builder.extract_value(shadows, position)
            walk.leaf = leaf
            self.is_copy = cgutils.true_bit if problem.runs_on_copies else None
            if has_strided_rows(leaf.type):
                value, is_flagged = take_flag(self.context, builder, (leaf.type, value))
                self.is_copy = self.is_copy or is_flagged
            if problem.is_own_shadow(leaf):
                shadow = markers.raw(builder, walk.advance(fields_of(self.context, builder, (leaf.type, value)).nitems))
                value = self.mark_array((leaf.type, value), shadow, self.describe(leaf, (), leaf.type, Role.INPUT))
            elif not problem.is_direct(leaf):
                value = walk.visit(leaf.type, value)
            elif leaf.is_array:
                value = self.mark_array(
                    (leaf.type, value), shadow, self.describe(leaf, (), leaf.type, problem.role(leaf))
                )
            else:
                value = self._mark_number(leaf, value, builder.bitcast(shadow, value.type.as_pointer()))
            inputs = builder.insert_value(inputs, value, list(leaf.path))
        for position, original in problem.repeats:
            inputs = builder.insert_value(inputs, builder.extract_value(inputs, original), position)
        return inputs

    def _mark_number(self, leaf: Leaf, value: Any, gradient: Any) -> Any:
        builder = self.builder
        for path, _ in markers.scalars(value.type):
            part = markers.float_input(
                builder, extract(builder, value, path), markers.member(builder, gradient, path), leaf.path[0]
            )
            value = insert(builder, value, part, path)
        return value

    def describe(self, leaf: Leaf, path: Path, type: Any, role: Role) -> Any:
        """The number of a class of argument memory."""
        is_array, memories = isinstance(type, types.Array), self.root.memories
        moves = isinstance(type, types.List | types.ListType | types.DictType)
        entry = (self.problem.number(leaf), path, Argument(role, not is_array or holds(type, types.Record), moves))
        if entry not in memories:
            memories.append(entry)
        return markers.I64(memories.index(entry))

    def mark(self, pointer: Any, shadow: Any, number: Any) -> Any:
        details = [markers.raw(self.builder, pointer), shadow, number]
        return self.builder.bitcast(markers.call(self.builder, "irad.argument", details, markers.POINTER), pointer.type)

    def measured(self, pointer: Any, size: Any) -> Any:
        mark_block(self.builder, pointer, size)
        if self.problem.tape_limit is not None:
            extents.mark_object(self.builder, pointer, size)
        return pointer

    def mark_array(self, array: Typed, shadow: Any, number: Any) -> Any:
        fields = fields_of(self.context, self.builder, array)
        fields.data = self.mark(fields.data, shadow, number)
        if array[0].layout == "A":
            is_copy = self.is_copy if has_strided_rows(array[0]) else None
            mark_arrays(self.builder, VIEW, value_of(fields), is_copy=is_copy)
        else:
            mark_block(self.builder, fields.data, byte_count(self.context, self.builder, array))
        if self.problem.tape_limit is not None:
            extents.mark_array(self.context, self.builder, array, fields.data)
        fields.meminfo = markers.pointer_marker(self.builder, "opaque", fields.meminfo)
        fields.parent = markers.pointer_marker(self.builder, "opaque", fields.parent)
        return value_of(fields)

    def _seed(self, result: Typed, outputs: list[tuple[str, Typed]], seeds: Any, word: Any) -> list[Typed]:
        problem, context, builder, returned = self.problem, self.context, self.builder, []
        count = FlatCursor(context, builder, lanes=problem.lanes)
        for _, output in outputs if problem.is_forward or problem.is_pulled_later else ():
            count.visit(*output)
        if problem.is_replay:
            given = builder.load(builder.bitcast(word, markers.I64.as_pointer()))
            error = problem.refusal(
                "this function returned a result of another size when its pullback ran it again",
                "Let it depend on its arguments alone.",
            )
            release = partial(context.nrt.decref, builder, *result)
            refuse_if(context, builder, builder.icmp_signed("!=", count.position, given), error, release)
        elif problem.is_forward or problem.is_split:
            returned = [new_buffer(context, builder, count.position)]
            seeds = fields_of(context, builder, returned[0]).data
            seeds = markers.pointer_marker(builder, "opaque", seeds) if problem.is_split else seeds
        walk = _Seed(context, builder, seeds, problem, result)
        for walk.name, output in outputs:
            walk.visit(*output)
        return returned


class _Import(FlatCursor):
    """Makes a leaf's memory known to the passes, with shadows from the tape, and its floats inputs one by one.

    Constant floats are noted as stored too: reversing that leaves their shadows zero for another reverse sweep.
    """

    leaf: Leaf

    def __init__(self, writer: _Writer, derivatives: Any) -> None:
        super().__init__(writer.context, writer.builder, derivatives, lanes=writer.problem.lanes)
        self.writer = writer

    def scalar(self, value: Any) -> Any:
        if self.writer.problem.role(self.leaf) is Role.CONSTANT:
            return value
        wide = markers.float_input(
            self.builder, markers.resize(self.builder, value, _DOUBLE), self.advance(), self.leaf.path[0]
        )
        return markers.resize(self.builder, wide, value.type)

    def write(self, value: Any, address: Any) -> None:
        markers.note_store(self.builder, value, address)

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        context, builder, writer = self.context, self.builder, self.writer
        number = writer.describe(self.leaf, path, type, Role.CONSTANT)

        def shadow(kind: str, size: Any) -> Any:
            return markers.call(builder, f"irad.{kind}", [builder.mul(size, self.lanes)], markers.POINTER)

        if isinstance(type, types.Record):
            size = markers.I64(type.size)
            return writer.measured(writer.mark(value, shadow("scratch", size), number), size)
        fields = context.make_helper(builder, type, value)
        if path:  # its container may let go of it
            markers.call(builder, "irad.keep", [markers.raw(builder, fields.meminfo)])
        if isinstance(type, types.Array):
            layout = Layout.of(context, builder, type, value)
            low, high = layout.extent(builder)
            size = builder.select(layout.is_empty(builder), markers.I64(0), builder.sub(high, low))
            return writer.mark_array(
                (type, value),
                builder.gep(shadow("scratch", size), [builder.mul(builder.sub(layout.address, low), self.lanes)]),
                number,
            )
        if isinstance(type, types.List | types.StructRef):
            size = builder.load(cgutils.pointer_add(builder, fields.meminfo, HANDLE_DATA + 8, markers.I64.as_pointer()))
            fields.meminfo = writer.mark(fields.meminfo, shadow("block", size), number)
            if isinstance(type, types.List):
                fields.parent = markers.pointer_marker(builder, "opaque", fields.parent)
            elif writer.problem.tape_limit is not None:
                writer.measured(context.nrt.meminfo_data(builder, fields.meminfo), size)
            return value_of(fields)
        if isinstance(type, types.ClassInstanceType):
            size = markers.I64(context.get_abi_sizeof(fields.data.type.pointee))
            fields.data = writer.measured(writer.mark(fields.data, shadow("scratch", size), number), size)
        else:
            view = ListItems if isinstance(type, types.ListType) else DictEntries
            fields.data = writer.mark(
                fields.data, shadow("block", view(context, builder, type, value).capacity), number
            )
        fields.meminfo = markers.pointer_marker(builder, "opaque", fields.meminfo)
        return value_of(fields)


class _Seed(FlatCursor):
    name = ""

    def __init__(self, context: Any, builder: Any, seeds: Any, problem: Problem, result: Typed) -> None:
        super().__init__(context, builder, seeds, isinstance(problem.mode, GivenSeeds), problem.lanes)
        self.mode, self.result = problem.mode, result

    def scalar(self, value: Any) -> Any:
        if isinstance(self.mode, UnitSeed):
            markers.float_output(self.builder, value, value.type(1))
        else:
            markers.float_output(self.builder, markers.resize(self.builder, value, _DOUBLE), self.advance())
        return value

    def length(self, value: Any) -> None:
        if self.with_lengths:
            builder, length = self.builder, self.builder.sitofp(value, _DOUBLE)
            problem = f"the seed or shadow for {self.name} has another shape, or other keys, or another order of keys"
            message = f"{problem}. Make it like {self.name} as the call leaves it."
            differs = builder.fcmp_unordered("!=", builder.load(self.advance()), length)
            release = partial(self.context.nrt.decref, builder, *self.result)
            refuse_if(self.context, builder, differs, IradError(message), release)
