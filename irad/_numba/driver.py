"""Emits a call of an adjoint: checks for aliases, provides the shadows, and collects the gradients.

A shadow has to have its array's strides. So an array that is not contiguous is differentiated through a contiguous
copy, which also gives each entry of a broadcast array a derivative of its own.
"""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types
from numba.np.arrayobj import _empty_nd_impl

from ..passes.interface import OUT_OF_MEMORY, Role
from . import markers
from .adjoint import Adjoint
from .arrays import element_pointers
from .leaves import Leaf, Path, Typed, assemble, extract, gradient_type
from .overlap import Layout, may_overlap_itself, share_memory
from .problem import Problem
from .root import root_signature


def gradients_type(problem: Problem) -> Any:
    pairs = zip(problem.argument_types, problem.roles, strict=True)
    return types.BaseTuple.from_types([gradient_type(t) if role is Role.INPUT else types.none for t, role in pairs])


class Driver:
    def __init__(self, problem: Problem, adjoint: Adjoint, context: Any, builder: Any) -> None:
        self.problem, self.adjoint, self.context, self.builder = problem, adjoint, context, builder
        self.afterwards: list[Callable[[], None]] = []  # run whether or not the call fails
        self.gradients: dict[Path, Callable[[], Any]] = {}

    def call(self, received: Typed, seed: Any, shadows: Typed = (None, None)) -> tuple[Any, Any]:
        """The gradients and the result, as new references. `shadows` mirrors the duplicated arguments."""
        problem, context, builder = self.problem, self.context, self.builder
        arguments = self._convert(*received)
        self._refuse_aliases(arguments)
        values: list[Any] = []
        addresses: list[Any] = []
        for position, leaf in enumerate(problem.leaves):
            value = extract(builder, arguments, leaf.path)
            if (twin := problem.number(leaf)) != position:
                value, address = values[twin], addresses[twin]
            elif not leaf.is_array:
                address = self._number_shadow(leaf, value)
            elif problem.role(leaf) is Role.DUPLICATED:
                given = _member_type(shadows[0], leaf.path), extract(builder, shadows[1], leaf.path)
                value, address = self._stage(leaf, value, position), self._given_shadow(leaf, *given)
            elif problem.role(leaf) is Role.INPUT or position in self.adjoint.shadowed:
                value, address = self._stage(leaf, value, position), self._zero_shadow(leaf, value)
            else:
                address = markers.POINTER(None)
            values.append(value)
            addresses.append(markers.raw(builder, address))
            arguments = builder.insert_value(arguments, value, list(leaf.path))
        result = self._run([arguments, cgutils.pack_array(builder, addresses, markers.POINTER), seed])
        gradients = assemble(context, builder, gradients_type(problem), lambda path: self.gradients[path]())
        context.nrt.incref(builder, gradients_type(problem), gradients)
        self._finish()
        return gradients, result

    def _convert(self, received_type: Any, received: Any) -> Any:
        context, builder = self.context, self.builder
        values = [
            context.get_dummy_value()
            if isinstance(type, types.Omitted)
            else context.cast(builder, builder.extract_value(received, position), received_type[position], type)
            for position, type in enumerate(self.problem.argument_types)
        ]
        return context.make_tuple(builder, self.problem.arguments_type, values)

    def _run(self, args: list[Any]) -> Any:
        context, builder, sig = self.context, self.builder, root_signature(self.problem)
        address = context.add_dynamic_addr(builder, self.adjoint.address, "derivative")
        function = builder.bitcast(address, context.call_conv.get_function_type(sig.return_type, sig.args).as_pointer())
        status, result = context.call_conv.call_function(builder, function, sig.return_type, sig.args, args)
        with cgutils.if_unlikely(builder, status.is_error):
            self._finish()
            with builder.if_then(builder.icmp_signed("==", status.code, status.code.type(OUT_OF_MEMORY))):
                context.call_conv.return_user_exc(builder, MemoryError, ("no memory is left for irad's tape",))
            context.call_conv.return_status_propagate(builder, status)
        return builder.extract_value(result, 0)

    def _finish(self) -> None:
        for action in reversed(self.afterwards):
            action()

    def _refuse_if(self, condition: Any, problem: str, advice: str) -> None:
        error = self.problem.refusal(problem, advice)
        with cgutils.if_unlikely(self.builder, condition):
            self.context.call_conv.return_user_exc(self.builder, type(error), error.args)

    def _refuse_aliases(self, arguments: Any) -> None:
        context, builder, written = self.context, self.builder, self.adjoint.written
        leaves = {
            n: leaf for n, leaf in enumerate(self.problem.leaves) if leaf.is_array and self.problem.number(leaf) == n
        }
        layouts = {
            n: Layout.of(context, builder, leaf.type, extract(builder, arguments, leaf.path))
            for n, leaf in leaves.items()
        }
        for number in sorted(written):
            name, layout = leaves[number].name, layouts[number]
            others = [(f"`{leaves[n].name}`", layouts[n]) for n in leaves if n > number or n not in written]
            others += [
                ("a global array", Layout.of_constant(array)) for array in self.adjoint.program.arrays_by_address
            ]
            for other_name, other in others:
                self._refuse_if(
                    share_memory(context, builder, layout, other),
                    f"`{name}` is written, and shares memory with {other_name}; the derivative cannot follow that alias",
                    "Pass a copy of one of them, or call autodiff with the same Duplicated(x, dx) for both.",
                )
            if not layout.contiguous:
                problem = f"`{name}` is written, and its own entries alias each other"
                self._refuse_if(may_overlap_itself(builder, layout), problem, "Pass a copy of it.")

    def _number_shadow(self, leaf: Leaf, value: Any) -> Any:
        cell = cgutils.alloca_once_value(self.builder, value.type(None))
        self.gradients[leaf.path] = lambda: self.builder.load(cell)
        return cell

    def _allocate(self, type: Any, model_type: Any, model: Any) -> Any:
        context, builder = self.context, self.builder
        shape = cgutils.unpack_tuple(builder, context.make_array(model_type)(context, builder, model).shape, type.ndim)
        array = _empty_nd_impl(context, builder, type, shape)
        value = array._getvalue()
        self.afterwards.append(lambda: context.nrt.decref(builder, type, value))
        return array

    def _zero_shadow(self, leaf: Leaf, value: Any) -> Any:
        array = self._allocate(_contiguous(leaf.type), leaf.type, value)
        cgutils.memset(self.builder, array.data, self.builder.mul(array.nitems, array.itemsize), 0)
        shadow = array._getvalue()
        self.gradients[leaf.path] = lambda: shadow
        return array.data

    def _given_shadow(self, leaf: Leaf, type: Any, shadow: Any) -> Any:
        if type.layout != _contiguous(leaf.type).layout:
            shadow = self._copy_in(_contiguous(leaf.type), type, shadow, copy_back=True)
        return self.context.make_array(type)(self.context, self.builder, shadow).data

    def _stage(self, leaf: Leaf, value: Any, number: int) -> Any:
        if leaf.type.layout != "A":
            return value
        return self._copy_in(_contiguous(leaf.type), leaf.type, value, copy_back=number in self.adjoint.written)

    def _copy_in(self, type: Any, source_type: Any, source: Any, copy_back: bool) -> Any:
        copy = self._allocate(type, source_type, source)._getvalue()
        self._copy((type, copy), (source_type, source))
        if copy_back:
            self.afterwards.append(lambda: self._copy((source_type, source), (type, copy)))
        return copy

    def _copy(self, target: Typed, source: Typed) -> None:
        for to, start in element_pointers(self.context, self.builder, target, source):
            self.builder.store(self.builder.load(start, align=1), to, align=1)


def _contiguous(type: Any) -> Any:
    return types.Array(type.dtype, type.ndim, "F" if type.layout == "F" else "C")


def _member_type(type: Any, path: Path) -> Any:
    for index in path:
        type = type[index]
    return type
