"""Emits a call of a derivative: checks for aliases, provides the shadows, and collects the gradients.

A shadow has to have its array's strides. So a strided array either gets a shadow with gaps, or is differentiated
through a contiguous copy, which also gives each entry of a broadcast array a derivative of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

from ..._capture.fallback import FALLBACK, PROVIDER, NanSearch
from ..._capture.level import Level
from ..._emit import markers
from ..._emit.overlap import Layout, may_overlap_itself
from ..._errors import IradError
from ..._functions.captured import Captured, environment_slot
from ..._runtime.link import late_address
from ..._tree.emitted.arrays import (
    allocate_like,
    clear_array,
    contiguous_copy,
    contiguous_type,
    copy_into,
    fields_of,
    prefer_huge_pages,
)
from ..._tree.emitted.clone import clone
from ..._tree.emitted.strided import allocate_with_gaps, copy_if, flag_if_copy, has_strided_rows, is_strided
from ..._tree.emitted.walk import FlatCursor
from ..._tree.leaves import Leaf, Path, Typed, assemble, extract, gradient_type, member_of
from ...passes.interface import Role
from ..derivative import CompiledDerivative, clears_own_shadow
from ..modes import GivenSeeds, InPlaceMode
from ..problem import Problem
from ..root import root_signature
from ..selection import keep_only, members
from .aliases import AliasCheck
from .copies import Copies
from .flat_values import FLAT_BUFFER, FromFlat, new_buffer
from .native import call_checked, refuse_if

_NULL = markers.POINTER(None)
_NO_SHADOWS: Typed = None, None


class Admitted(NamedTuple):
    """The inputs as the root takes them, and the address of each leaf's shadow."""

    inputs: Any
    addresses: Any
    originals: Any
    """The inputs before any was replaced by a copy."""


class CallEmitter:
    """For one call. `call` does it all; or use `inputs`, `admit`, `run` and `finish`, in that order."""

    def __init__(self, problem: Problem, derivative: CompiledDerivative, context: Any, builder: Any) -> None:
        self.problem, self.derivative, self.context, self.builder = problem, derivative, context, builder
        self.copies = Copies(problem, derivative)
        self.owned: list[Typed] = []
        self.staged: list[tuple[Typed, Typed]] = []  # copied back whether or not the call fails
        self.gradients: dict[Path, Callable[[], Any]] = {}
        self.clears: list[Callable[[], object]] = []
        self.buffer: Typed | None = None

    def call(
        self, arguments: Typed, seeds: Any = _NULL, shadows: Typed = _NO_SHADOWS, tape: Any = _NULL
    ) -> tuple[Typed, Typed]:
        """The gradients and the root's results, as new references. `shadows` mirrors the duplicated arguments."""
        context, builder, type = self.context, self.builder, self.problem.gradients_type
        admitted = self.admit(self.inputs(arguments), shadows)
        derivatives = self._provide_buffer(admitted.inputs)
        results = self.run(admitted, derivatives, seeds, tape)
        reader = FromFlat(context, builder, derivatives)
        filled = {
            leaf.path: reader.visit(leaf.type, self.gradients[leaf.path]()) for leaf in self.problem.buffered_leaves
        }
        gradients = assemble(context, builder, type, lambda path: filled.get(path) or self.gradients[path]())
        context.nrt.incref(builder, type, gradients)
        self.finish()
        return (type, gradients), results

    def inputs(self, arguments: Typed) -> Typed:
        self.copies.require_originals(arguments[0])
        return inputs_of_call(self.problem, self.derivative.level.outer, self.context, self.builder, arguments)

    def count_floats(self, inputs: Typed) -> Any:
        return count_buffered(self.problem, self.context, self.builder, inputs)

    def check_aliases(self, inputs: Typed, problem: Problem | None = None) -> None:
        AliasCheck(problem or self.problem, self.derivative, self.context, self.builder, inputs[1]).emit()

    def admit(self, inputs: Typed, shadows: Typed = _NO_SHADOWS) -> Admitted:
        """Checks for aliases, and provides the shadows."""
        problem, originals = self.problem, inputs[1]
        broadcast = [
            leaf for leaf in problem.buffered_leaves if is_strided(leaf.type) and not self.copies.is_written(leaf)
        ]
        if broadcast:  # the copies would hide what these share with other arguments
            self.check_aliases(inputs, replace(problem, mode=GivenSeeds()))
        for leaf in broadcast:
            whole = self._unbroadcast(leaf, extract(self.builder, inputs[1], leaf.path))
            inputs = inputs[0], self.builder.insert_value(inputs[1], whole, list(leaf.path))
        self.check_aliases(inputs)
        return Admitted(*self._provide_shadows(inputs[1], shadows), originals)

    def accumulate_in(self, buffer: Typed) -> Any:
        """The address of a flat buffer of zeros, which the reverse sweep adds to."""
        self.buffer = buffer
        self.clears.append(partial(self._clear, buffer))
        return fields_of(self.context, self.builder, buffer).data

    def run(self, admitted: Admitted, derivatives: Any, seeds: Any = _NULL, tape: Any = _NULL) -> Typed:
        """The root's results, as a new reference."""
        pointers = [markers.raw(self.builder, pointer) for pointer in (derivatives, seeds, tape)]
        return root_signature(self.problem).return_type, self._run(
            [self._flagged(admitted), admitted.addresses, *pointers]
        )

    def _flagged(self, admitted: Admitted) -> Any:
        """The inputs, in which the root can tell the copies, to check their indices axis by axis."""
        builder, inputs = self.builder, admitted.inputs
        for leaf in self.problem.leaves:
            if has_strided_rows(leaf.type):
                array, original = (extract(builder, each, leaf.path) for each in (inputs, admitted.originals))
                flagged = flag_if_copy(self.context, builder, (leaf.type, array), original)
                inputs = builder.insert_value(inputs, flagged, list(leaf.path))
        return inputs

    def _search(self, search: NanSearch, results: Any) -> None:
        problem, derivative = self.problem, self.derivative
        if problem.is_forward:
            search.visit(FLAT_BUFFER, self.builder.extract_value(results, 1))
            return
        for number, leaf in enumerate(problem.leaves):
            if problem.role(leaf) is Role.INPUT and problem.is_direct(leaf):
                look = search.visit_first_entry if number in derivative.nan_marked else search.visit
                look(gradient_type(leaf.type), self.gradients[leaf.path]())
        if self.buffer:
            search.visit(*self.buffer)

    def _run(self, args: list[Any]) -> Any:
        context, builder, sig, name = self.context, self.builder, root_signature(self.problem), self.derivative.name
        if self.derivative.level.outer:
            context.add_linking_libs([self.derivative.library])
            return call_checked(context, builder, name, sig, args, self.finish)
        if self.derivative.has_strong_zeros:
            return call_checked(context, builder, late_address(builder, name), sig, args, self.finish)
        fallback = late_address(builder, name + FALLBACK)
        is_hopeful = cgutils.is_null(builder, fallback)
        first = builder.select(is_hopeful, late_address(builder, name), fallback)
        results = cgutils.alloca_once_value(builder, call_checked(context, builder, first, sig, args, self.finish))
        with builder.if_then(is_hopeful):
            search = NanSearch(context, builder, bool(self.derivative.program.parallel_lines))
            self._search(search, builder.load(results))
            with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(search.found))):
                context.nrt.decref(builder, sig.return_type, builder.load(results))
                builder.store(self._run_fallback(args), results)
        return builder.load(results)

    def _run_fallback(self, args: list[Any]) -> Any:
        context, builder = self.context, self.builder
        provide = late_address(builder, self.derivative.name + PROVIDER)
        address = builder.call(builder.bitcast(provide, ir.FunctionType(markers.POINTER, []).as_pointer()), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            self.finish()
            message = "this gradient has met a NaN or an infinity, and compiling the code for that was cut short"
            context.call_conv.return_user_exc(builder, RuntimeError, (message,))
        for clear in self.clears:
            clear()
        return call_checked(context, builder, address, root_signature(self.problem), args, self.finish)

    def finish(self, copy_back: bool = True) -> None:
        for original, copy in self.staged if copy_back else ():
            copy_into(self.context, self.builder, original, copy)
        for value in self.owned:
            self.context.nrt.decref(self.builder, *value)

    def own(self, value: Typed) -> Typed:
        self.owned.append(value)
        return value

    def _provide_shadows(self, inputs: Any, shadows: Typed) -> tuple[Any, Any]:
        problem, builder = self.problem, self.builder
        values: list[Any] = []
        addresses: list[Any] = []
        for position, leaf in enumerate(problem.leaves):
            value, address, role = extract(builder, inputs, leaf.path), _NULL, problem.role(leaf)
            if (twin := problem.number(leaf)) != position:
                value, address = values[twin], addresses[twin]
            elif not problem.is_direct(leaf):
                pass
            elif isinstance(problem.mode, InPlaceMode):
                address = builder.inttoptr(member_of(builder, shadows, leaf.path)[1], markers.POINTER)
            elif leaf.is_number:
                address = self._number_shadow(leaf, value)
            elif role is Role.DUPLICATED:
                value = self._stage(leaf, value)
                address = self._given_shadow(leaf, value, member_of(builder, shadows, leaf.path))
            elif role is Role.INPUT:
                value = self._stage(leaf, value)
                address = self._input_shadow(leaf, value)
            elif position in self.derivative.shadowed:
                value = self._stage(leaf, value)
                address = self._zero_shadow(leaf, value)
            elif problem.tape_limit is not None and (position, ()) in self.derivative.written:
                value = self._stage(leaf, value)
            values.append(value)
            addresses.append(markers.raw(builder, address))
            inputs = builder.insert_value(inputs, value, list(leaf.path))
        return inputs, cgutils.pack_array(builder, addresses, markers.POINTER)

    def _provide_buffer(self, inputs: Any) -> Any:
        """The gradients of buffered leaves start as copies, made before the call can change their structure."""
        problem, context, builder = self.problem, self.context, self.builder
        if not problem.buffered_leaves:
            return _NULL
        for leaf in problem.buffered_leaves:
            _, copy = self.own((leaf.type, clone(context, builder, (leaf.type, extract(builder, inputs, leaf.path)))))
            self.gradients[leaf.path] = lambda copy=copy: copy  # type: ignore[misc]
        buffer = self.own(new_buffer(context, builder, self.count_floats((problem.inputs_type, inputs))))
        self._clear(buffer)
        return self.accumulate_in(buffer)

    def _cleared(self, array: Typed) -> Any:
        self.clears.append(partial(self._clear, array))
        self._clear(array)
        return fields_of(self.context, self.builder, array).data

    def _clear(self, array: Typed) -> None:
        clear_array(self.context, self.builder, array)

    def _number_shadow(self, leaf: Leaf, value: Any) -> Any:
        address = cgutils.alloca_once_value(self.builder, value.type(None))
        self.gradients[leaf.path] = partial(self.builder.load, address)
        self.clears.append(partial(self.builder.store, value.type(None), address))
        return address

    def _input_shadow(self, leaf: Leaf, value: Any) -> Any:
        return self._zero_shadow(leaf, value)

    def _zero_shadow(self, leaf: Leaf, value: Any) -> Any:
        context, builder = self.context, self.builder
        gradient = self.own(allocate_like(context, builder, (leaf.type, value)))
        prefer_huge_pages(context, builder, gradient)
        if self.copies.keeps_strides(leaf):
            shadow = self._strided_shadow(leaf, value)
            self.gradients[leaf.path] = partial(self._gathered, gradient, shadow)
            return fields_of(context, builder, shadow).data
        self.gradients[leaf.path] = lambda: gradient[1]
        if clears_own_shadow(self.problem, self.derivative.level, leaf):
            return fields_of(context, builder, gradient).data
        return self._cleared(gradient)

    def _strided_shadow(self, leaf: Leaf, value: Any) -> Typed:
        """Zero, gaps and all. To a function that strays into them, the gaps are constants."""
        memory, shadow = allocate_with_gaps(self.context, self.builder, (leaf.type, value))
        prefer_huge_pages(self.context, self.builder, memory)
        self._cleared(self.own(memory))
        return shadow

    def _gathered(self, gradient: Typed, shadow: Typed) -> Any:
        copy_into(self.context, self.builder, gradient, shadow)
        return gradient[1]

    def _given_shadow(self, leaf: Leaf, value: Any, given: Typed) -> Any:
        shadow = given
        if self.copies.keeps_strides(leaf):
            shadow = self._strided_shadow(leaf, value)
        elif given[0].layout != contiguous_type(leaf.type).layout:
            shadow = self.own(allocate_like(self.context, self.builder, given, contiguous_type(leaf.type)))
        if shadow is not given:
            copy_into(self.context, self.builder, shadow, given)
            self.staged.append((given, shadow))
        return fields_of(self.context, self.builder, shadow).data

    def _stage(self, leaf: Leaf, value: Any) -> Any:
        context, builder, copies, array = self.context, self.builder, self.copies, (leaf.type, value)
        if not is_strided(leaf.type):
            return value
        if not copies.keeps_strides(leaf):
            copy = self.own(contiguous_copy(context, builder, array))
            self.staged += [(array, copy)] if copies.is_written(leaf) else []
            return copy[1]
        if self.problem.role(leaf) is Role.CONSTANT or copies.is_written(leaf):  # `AliasCheck` has seen to the latter
            return value
        return self._unbroadcast(leaf, value)

    def _unbroadcast(self, leaf: Leaf, value: Any) -> Any:
        """Entries that share memory could not have derivatives of their own."""
        context, builder, copies, array = self.context, self.builder, self.copies, (leaf.type, value)
        overlaps = may_overlap_itself(builder, Layout.of(context, builder, *array))
        if not copies.can_be_told(leaf):
            return self.own(copy_if(context, builder, overlaps, array))[1]
        self._refuse_if(overlaps, copies.refusal(leaf))
        return value

    def _refuse_if(self, condition: Any, error: IradError) -> None:
        """Before anything has run."""
        refuse_if(self.context, self.builder, condition, error, partial(self.finish, copy_back=False))


def replay(
    problem: Problem,
    derivative: CompiledDerivative,
    context: Any,
    builder: Any,
    seeds: Typed,
    arguments: Typed,
    shadows: Typed = _NO_SHADOWS,
) -> Typed:
    """Both sweeps, for seeds without extents. A new reference to the gradients, or to their flat buffer."""
    call, fields = CallEmitter(problem, derivative, context, builder), fields_of(context, builder, seeds)
    count = cgutils.alloca_once_value(builder, fields.nitems)
    if not problem.is_flat:
        gradients, results = call.call(arguments, fields.data, shadows, count)
        context.nrt.decref(builder, *results)
        return gradients
    inputs = call.inputs(arguments)
    admitted = call.admit(inputs)
    derivatives = call.own(new_buffer(context, builder, call.count_floats(inputs)))
    clear_array(context, builder, derivatives)
    keep_only(context, builder, derivatives, call.run(admitted, call.accumulate_in(derivatives), fields.data, count))
    call.finish()
    return derivatives


def inputs_of_call(problem: Problem, outer: Level | None, context: Any, builder: Any, arguments: Typed) -> Typed:
    """The arguments, converted to the problem's types, and the captured variables. It borrows them."""

    def value_of(variable: Captured) -> Any:
        known = outer.captured if outer else ()  # which may have the variable as an input too
        for other in filter(variable.is_same, known):
            return builder.load(environment_slot(context, builder, known, other))
        return context.get_constant_generic(builder, variable.type, variable.value)

    values = [
        context.get_dummy_value() if isinstance(type, types.Omitted) else context.cast(builder, value, given, type)
        for type, (given, value) in zip(problem.argument_types, members(builder, arguments), strict=True)
    ]
    values += map(value_of, problem.captured)
    return problem.inputs_type, context.make_tuple(builder, problem.inputs_type, values)


def count_buffered(problem: Problem, context: Any, builder: Any, inputs: Typed) -> Any:
    """The size of the flat buffer of tangents or derivatives."""
    count = FlatCursor(context, builder, lanes=problem.lanes)
    for leaf in problem.buffered_leaves:
        count.visit(*member_of(builder, inputs, leaf.path))
    return count.position
