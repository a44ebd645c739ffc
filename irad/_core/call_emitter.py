"""Emits a call of an adjoint: checks for aliases, provides the shadows, and collects the gradients.

A shadow has to have its array's strides. So a strided array either gets a shadow with gaps, or is differentiated
through a contiguous copy, which also gives each entry of a broadcast array a derivative of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np.arrayobj import _empty_nd_impl

from .._capture.fallback import NanSearch
from .._emit import markers
from .._emit.overlap import Layout, may_overlap_itself
from .._errors import IradError
from .._functions.captured import Captured, environment_slot
from .._runtime.link import late_address
from .._runtime.shortage import TapeMemoryError
from .._tree.arrays import (
    allocate_like,
    clear_array,
    contiguous_copy,
    contiguous_type,
    copy_into,
    fields_of,
    prefer_huge_pages,
)
from .._tree.clone import clone
from .._tree.leaves import Leaf, Path, Typed, assemble, extract, gradient_type, has_floats, member_of
from .._tree.strided import allocate_with_gaps, copy_if, is_strided
from .._tree.walk import Stream
from ..passes.interface import OUT_OF_MEMORY, OUT_OF_STACK, Role
from .aliases import AliasCheck
from .copies import Copies
from .derivative import CompiledDerivative, clears_own_shadow
from .problem import Problem
from .root import STREAM, call_function, root_signature

_NULL = markers.POINTER(None)
_TOO_DEEP = (
    "this function recurses too deeply for the stack, of which its derivative needs more than it does. "
    "Write the recursion as a loop, or call the derivative in a thread started after threading.stack_size(2**30)."
)


def gradients_type(problem: Problem) -> Any:
    pairs = zip(problem.inputs_type, problem.input_roles, strict=True)
    return types.BaseTuple.from_types([gradient_type(t) if role is Role.INPUT else types.none for t, role in pairs])


def call_checked(
    context: Any, builder: Any, address: Any, sig: Any, args: Sequence[Any], on_error: Callable[[], None]
) -> Any:
    type = context.call_conv.get_function_type(sig.return_type, sig.args)
    pointer = context.add_dynamic_addr(builder, address, "derivative") if isinstance(address, int) else address
    if isinstance(pointer, str):
        function = cgutils.get_or_insert_function(builder.module, type, pointer)
    else:
        function = builder.bitcast(pointer, type.as_pointer())
    status, result = context.call_conv.call_function(builder, function, sig.return_type, sig.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        on_error()
        is_full = builder.icmp_signed("==", status.code, status.code.type(OUT_OF_MEMORY))
        with builder.if_then(is_full):
            context.call_conv.return_user_exc(builder, TapeMemoryError, ())
        with builder.if_then(builder.icmp_signed("==", status.code, status.code.type(OUT_OF_STACK))):
            context.call_conv.return_user_exc(builder, IradError, (_TOO_DEEP,))
        context.call_conv.return_status_propagate(builder, status)
    return result


class Fill(Stream):
    """Overwrites the floats of a value with those of a stream."""

    def scalar(self, value: Any) -> Any:
        return markers.resize(self.builder, self.builder.load(self.advance()), value.type)

    def write(self, value: Any, address: Any) -> None:
        self.builder.store(value, address, align=1)

    def enter(self, type: Any, value: Any, path: Path) -> Any:
        """The integer fields of structured arrays are zero in a derivative."""
        if isinstance(type, types.Array) and isinstance(type.dtype, types.Record) and has_floats(type):
            clear_array(self.context, self.builder, (type, value))
        return value


class CallEmitter:
    def __init__(self, problem: Problem, adjoint: CompiledDerivative, context: Any, builder: Any) -> None:
        self.problem, self.adjoint, self.context, self.builder = problem, adjoint, context, builder
        self.copies = Copies(problem, adjoint)
        self.owned: list[Typed] = []
        self.staged: list[tuple[Typed, Typed]] = []  # copied back whether or not the call fails
        self.gradients: dict[Path, Callable[[], Any]] = {}
        self.clears: list[Callable[[], object]] = []
        self.streamed: list[Leaf] = []
        self.derivatives: Typed | None = None

    def call(
        self, received: Typed, seeds: Any = _NULL, shadows: Typed = (None, None), tape: Any = _NULL
    ) -> tuple[Any, Any]:
        """The gradients and the root's results, as new references. `shadows` mirrors the duplicated arguments."""
        problem, context, builder = self.problem, self.context, self.builder
        inputs, addresses = self._admit(self._convert(*received), shadows)
        derivatives = self._provide_stream(inputs)
        results = self._run(self._arguments(inputs, addresses, derivatives, seeds, tape))
        fill = Fill(context, builder, derivatives)
        filled = {leaf.path: fill.visit(leaf.type, self.gradients[leaf.path]()) for leaf in self.streamed}
        type = gradients_type(problem)
        gradients = assemble(context, builder, type, lambda path: filled.get(path) or self.gradients[path]())
        context.nrt.incref(builder, type, gradients)
        if tape is not _NULL and self.derivatives:
            context.nrt.incref(builder, *self.derivatives)
        self._finish()
        return gradients, results

    def call_on_streams(self, received: Typed, stream: Typed, seeds: Any, tape: Any) -> Any:
        """The root's results, as a new reference."""
        derivatives = fields_of(self.context, self.builder, stream).data
        if not self.adjoint.level.forward:
            self.derivatives = stream
            self.clears.append(partial(self._clear, stream))
        inputs, addresses = self._admit(self._convert(*received), (None, None))
        results = self._run(self._arguments(inputs, addresses, derivatives, seeds, tape))
        self._finish()
        return results

    def call_plainly(self, received: Typed) -> Any:
        inputs = self._convert(*received)
        AliasCheck(self.problem, self.adjoint, self.context, self.builder, inputs).emit()
        return call_function(self.problem, self.context, self.builder, inputs)

    def _admit(self, inputs: Any, shadows: Typed) -> tuple[Any, Any]:
        AliasCheck(self.problem, self.adjoint, self.context, self.builder, inputs).emit()
        return self._provide_shadows(inputs, shadows)

    def _arguments(
        self, inputs: Any, addresses: Any, derivatives: Any, seeds: Any = _NULL, tape: Any = _NULL
    ) -> list[Any]:
        return [inputs, addresses, *(markers.raw(self.builder, pointer) for pointer in (derivatives, seeds, tape))]

    def _derivatives_in(self, results: Any) -> list[Typed]:
        problem = self.problem
        if self.adjoint.level.forward:
            return [(STREAM, self.builder.extract_value(results, 1))]
        direct = [leaf for leaf in problem.leaves if problem.role(leaf) is Role.INPUT and problem.is_direct(leaf)]
        found = [(gradient_type(leaf.type), self.gradients[leaf.path]()) for leaf in direct]
        return [*found, self.derivatives] if self.derivatives else found

    def _run(self, args: list[Any]) -> Any:
        context, builder, sig, name = self.context, self.builder, root_signature(self.problem), self.adjoint.name
        if self.adjoint.level.outer:
            context.add_linking_libs([self.adjoint.library])
            return call_checked(context, builder, name, sig, args, self._finish)
        if self.adjoint.guarded:
            return call_checked(context, builder, late_address(builder, name), sig, args, self._finish)
        guarded = late_address(builder, name + ".guarded")
        is_hopeful = cgutils.is_null(builder, guarded)
        first = builder.select(is_hopeful, late_address(builder, name), guarded)
        results = cgutils.alloca_once_value(builder, call_checked(context, builder, first, sig, args, self._finish))
        with builder.if_then(is_hopeful):
            search = NanSearch(context, builder, bool(self.adjoint.program.parallel_lines))
            for derivative in self._derivatives_in(builder.load(results)):
                search.visit(*derivative)
            with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(search.found))):
                context.nrt.decref(builder, sig.return_type, builder.load(results))
                builder.store(self._run_guarded(args), results)
        return builder.load(results)

    def _run_guarded(self, args: list[Any]) -> Any:
        context, builder = self.context, self.builder
        provide = late_address(builder, self.adjoint.name + ".compile")
        address = builder.call(builder.bitcast(provide, ir.FunctionType(markers.POINTER, []).as_pointer()), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            self._finish()
            message = "this gradient has met a NaN or an infinity, and compiling the code for that was cut short"
            context.call_conv.return_user_exc(builder, RuntimeError, (message,))
        for clear in self.clears:
            clear()
        return call_checked(context, builder, address, root_signature(self.problem), args, self._finish)

    def _convert(self, received_type: Any, received: Any) -> Any:
        problem, context, builder = self.problem, self.context, self.builder
        self.copies.require_originals(received_type)
        values = [
            context.get_dummy_value()
            if isinstance(type, types.Omitted)
            else context.cast(builder, builder.extract_value(received, position), received_type[position], type)
            for position, type in enumerate(problem.argument_types)
        ]
        values += map(self._value_of, problem.captured)
        return context.make_tuple(builder, problem.inputs_type, values)

    def _value_of(self, variable: Captured) -> Any:
        """An outer derivative may have the variable as an input too."""
        known = self.adjoint.level.outer.captured if self.adjoint.level.outer else ()
        for other in filter(variable.is_same, known):
            return self.builder.load(environment_slot(self.context, self.builder, known, other))
        return self.context.get_constant_generic(self.builder, variable.type, variable.value)

    def _finish(self, copy_back: bool = True) -> None:
        for original, copy in self.staged if copy_back else ():
            copy_into(self.context, self.builder, original, copy)
        for value in self.owned:
            self.context.nrt.decref(self.builder, *value)

    def _own(self, value: Typed) -> Typed:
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
                self.streamed += [leaf] * (role is not Role.CONSTANT)
            elif leaf.is_number:
                address = self._number_shadow(leaf, value)
            elif role is Role.DUPLICATED:
                value = self._stage(leaf, value)
                address = self._given_shadow(leaf, value, member_of(builder, shadows, leaf.path))
            elif role is Role.INPUT:
                value = self._stage(leaf, value)
                address = self._input_shadow(leaf, value)
            elif position in self.adjoint.shadowed:
                value = self._stage(leaf, value)
                address = self._zero_shadow(leaf, value)
            elif problem.tape_limit is not None and (position, ()) in self.adjoint.written:
                value = self._stage(leaf, value)
            values.append(value)
            addresses.append(markers.raw(builder, address))
            inputs = builder.insert_value(inputs, value, list(leaf.path))
        return inputs, cgutils.pack_array(builder, addresses, markers.POINTER)

    def _provide_stream(self, inputs: Any) -> Any:
        """The gradients of streamed leaves start as copies, made before the call can change their structure."""
        context, builder = self.context, self.builder
        if not self.streamed:
            return _NULL
        count = Stream(context, builder)
        for leaf in self.streamed:
            original = leaf.type, extract(builder, inputs, leaf.path)
            count.visit(*original)
            _, copy = self._own((leaf.type, clone(context, builder, original)))
            self.gradients[leaf.path] = lambda copy=copy: copy  # type: ignore[misc]
        self.derivatives = self._own((STREAM, _empty_nd_impl(context, builder, STREAM, [count.position])._getvalue()))
        return self._cleared(self.derivatives)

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
        gradient = self._own(allocate_like(context, builder, (leaf.type, value)))
        prefer_huge_pages(context, builder, gradient)
        if self.copies.keeps_strides(leaf):
            shadow = self._strided_shadow(leaf, value)
            self.gradients[leaf.path] = partial(self._gathered, gradient, shadow)
            return fields_of(context, builder, shadow).data
        self.gradients[leaf.path] = lambda: gradient[1]
        if clears_own_shadow(self.problem, self.adjoint.level, leaf):
            return fields_of(context, builder, gradient).data
        return self._cleared(gradient)

    def _strided_shadow(self, leaf: Leaf, value: Any) -> Typed:
        """Zero, gaps and all. To a function that strays into them, the gaps are constants."""
        memory, shadow = allocate_with_gaps(self.context, self.builder, (leaf.type, value))
        prefer_huge_pages(self.context, self.builder, memory)
        self._cleared(self._own(memory))
        return shadow

    def _gathered(self, gradient: Typed, shadow: Typed) -> Any:
        copy_into(self.context, self.builder, gradient, shadow)
        return gradient[1]

    def _given_shadow(self, leaf: Leaf, value: Any, given: Typed) -> Any:
        shadow = given
        if self.copies.keeps_strides(leaf):
            shadow = self._strided_shadow(leaf, value)
        elif given[0].layout != contiguous_type(leaf.type).layout:
            shadow = self._own(allocate_like(self.context, self.builder, given, contiguous_type(leaf.type)))
        if shadow is not given:
            copy_into(self.context, self.builder, shadow, given)
            self.staged.append((given, shadow))
        return fields_of(self.context, self.builder, shadow).data

    def _stage(self, leaf: Leaf, value: Any) -> Any:
        context, builder, copies, array = self.context, self.builder, self.copies, (leaf.type, value)
        if not is_strided(leaf.type):
            return value
        if not copies.keeps_strides(leaf):
            copy = self._own(contiguous_copy(context, builder, array))
            self.staged += [(array, copy)] if copies.is_written(leaf) else []
            return copy[1]
        if self.problem.role(leaf) is Role.CONSTANT or copies.is_written(leaf):  # `AliasCheck` has seen to the latter
            return value
        overlaps = may_overlap_itself(builder, Layout.of(context, builder, *array))
        if not copies.can_be_told(leaf):
            return self._own(copy_if(context, builder, overlaps, array))[1]
        self._refuse_if(overlaps, copies.refusal(leaf))
        return value

    def _refuse_if(self, condition: Any, error: IradError) -> None:
        """Before anything has run."""
        with cgutils.if_unlikely(self.builder, condition):
            self._finish(copy_back=False)
            self.context.call_conv.return_user_exc(self.builder, type(error), error.args)
