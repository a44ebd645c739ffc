"""The derivatives of a device function, as device functions."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numba import cuda
from numba.core import cgutils, types
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.extending import intrinsic

from ..._core.dispatchers.forwarding import forwarder, model_with
from ..._emit import markers
from ..._errors import definition_of, refusal
from ..._functions.arguments import Selector, parameters_of, positions_of, with_tangent
from ..._tree.leaves import Typed, assemble, extract, gradient_type, has_floats, has_memory, member_of, pack
from ...passes.gpu.interface import Purpose
from ...passes.interface import Role
from .._compile import CompiledKernel, compiled_for
from .._problem import DeviceProblem
from .linking import link
from .root import root_type

_USE_AUTODIFF = "Use irad.autodiff(mode, kernel[grid, block], ...)."


def gradient(function: Any, wrt: Selector, with_value: bool, has_aux: bool, follow_path: bool = False) -> Any:
    return _Gradient(*_inputs(function, wrt), follow_path, with_value, has_aux).device_function()


def jvp(function: Any, wrt: Selector, out: Selector | None = None, follow_path: bool = False) -> Any:
    inputs = _inputs(function, wrt)
    if out is not None:
        raise refusal("the jvp of a device function has no `out`", _USE_AUTODIFF, definition_of(function.py_func))
    return _Directional(*inputs, follow_path, with_value=True).device_function()


def hvp(function: Any, wrt: Selector, follow_path: bool = False) -> Any:
    inputs = _inputs(gradient(function, wrt, False, False, follow_path), wrt)
    return _Directional(*inputs, follow_path, with_value=False).device_function()


def _inputs(function: Any, wrt: Selector) -> tuple[Any, tuple[int, ...], bool]:
    if not isinstance(function, CUDADispatcher):
        raise refusal("a kernel returns nothing that could be differentiated", _USE_AUTODIFF, None)
    if any(each.kind is not each.POSITIONAL_OR_KEYWORD for each in parameters_of(function)):
        advice = "Give it plain positional parameters."
        raise refusal("this device function has special parameters", advice, definition_of(function.py_func))
    return function, tuple(positions_of(function, wrt)), isinstance(wrt, tuple | list)


@dataclass(frozen=True)
class _Derivative:
    function: Any
    positions: tuple[int, ...]
    is_tuple: bool
    follow_path: bool
    with_value: bool

    def device_function(self) -> Any:
        made = self.function.__dict__.setdefault("_irad_gradients", {})
        if self not in made:
            typed = intrinsic(lambda _, arguments: self._typed(tuple(map(types.unliteral, arguments))))
            wrapper = forwarder(model_with(self._parameters()), typed)
            wrapper.__name__ = wrapper.__qualname__ = f"derivative_of_{self.function.__name__}"
            made[self] = cuda.jit(device=True)(wrapper)
        return made[self]

    def _parameters(self) -> list[inspect.Parameter]:
        return parameters_of(self.function)

    def _typed(self, argument_types: tuple[Any, ...]) -> Any:
        """A signature, and the function that emits its code."""
        raise NotImplementedError

    def _problem(self, signature: tuple[Any, ...], forward: bool) -> tuple[DeviceProblem, Any]:
        """With the type of the function's result."""
        roles = tuple(Role.INPUT if place in self.positions else Role.CONSTANT for place in range(len(signature)))
        problem = DeviceProblem(
            self.function, signature, Purpose.FUNCTION, roles, forward=forward, follow_path=self.follow_path
        )
        for leaf in problem.leaves:
            if leaf.path[0] in self.positions and not isinstance(leaf.type, types.Float | types.Complex):
                advice = "Pass floats, or a tuple of them. For an array, differentiate the kernel with irad.autodiff."
                raise problem.refusal(f"a device function cannot return a derivative for `{leaf.name}`", advice)
        return problem, self.function.compile_device(signature).signature.return_type


@dataclass(frozen=True)
class _Gradient(_Derivative):
    has_aux: bool

    def _typed(self, argument_types: tuple[Any, ...]) -> Any:
        problem, result = self._problem(argument_types, forward=False)
        if self.has_aux and not (isinstance(result, types.BaseTuple) and len(result) == 2):
            raise problem.refusal(f"with has_aux the result must be a pair, not {result}", "Return (value, aux).")
        if not isinstance(value := result[0] if self.has_aux else result, types.Float):
            advice = _USE_AUTODIFF if value == types.none else "Return one float, or use has_aux."
            raise problem.refusal(f"a gradient needs a real scalar result, not {value}", advice)
        returned = self._arrange(result, argument_types, types.BaseTuple.from_types, lambda pair: pair[1])
        return returned(types.Tuple(argument_types)), partial(self._emit, _compile(problem))

    def _arrange(self, result: Any, gradients: Any, pack: Any, aux_of: Any) -> Any:
        """What the caller gets, as types or as values."""
        chosen = [gradients[position] for position in self.positions]
        gradient = pack(chosen) if self.is_tuple else chosen[0]
        if self.with_value:
            return pack([result, gradient])
        return pack([gradient, aux_of(result)]) if self.has_aux else gradient

    def _emit(self, compiled: CompiledKernel, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        problem, values = compiled.problem, cgutils.unpack_tuple(builder, args[0])
        sums = {place: cgutils.alloca_once(builder, values[place].type, zfill=True) for place in self.positions}
        shadows = [
            markers.raw(builder, markers.member(builder, sums[leaf.path[0]], leaf.path[1:]))
            if leaf.path[0] in sums
            else markers.POINTER(None)
            for leaf in problem.leaves
            if leaf.has_shadow
        ]
        (result,) = _call(compiled, context, builder, values, shadows)
        gradients = {place: (problem.signature[place], builder.load(total)) for place, total in sums.items()}
        return self._arrange(result, gradients, partial(pack, context, builder), lambda r: member_of(builder, r, (1,)))[
            1
        ]


class _Directional(_Derivative):
    def _parameters(self) -> list[inspect.Parameter]:
        return with_tangent(parameters_of(self.function), self.positions)[0]

    def _typed(self, argument_types: tuple[Any, ...]) -> Any:
        signature, place = list(argument_types), max(self.positions) + 1
        given = signature.pop(place)
        problem, result = self._problem(tuple(signature), forward=True)
        if has_memory(result) or not has_floats(result):
            advice = _USE_AUTODIFF if result == types.none else "Return floats, or tuples of them."
            raise problem.refusal(f"the jvp of a device function needs floats for a result, not {result}", advice)
        if len(set(self.positions)) < len(self.positions):
            raise problem.refusal("wrt names an input twice", "Name it once, and add up its tangents.")
        chosen = [signature[position] for position in self.positions]
        signature.insert(place, wanted := types.Tuple(chosen) if self.is_tuple else chosen[0])
        if not _fits(given, wanted):
            raise problem.refusal(f"the tangent has type {given}", f"Pass one of type {wanted}.")
        returned = types.BaseTuple.from_types([result, gradient_type(result)]) if self.with_value else result
        return returned(types.Tuple(signature)), partial(self._emit, _compile(problem))

    def _emit(self, compiled: CompiledKernel, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        problem, values = compiled.problem, cgutils.unpack_tuple(builder, args[0])
        given, shadows = values.pop(max(self.positions) + 1), []
        for leaf in problem.leaves:
            if problem.takes_tangent(leaf):
                path = (self.positions.index(leaf.path[0]), *leaf.path[1:])[not self.is_tuple :]
                shadows += context.get_arg_packer([leaf.type]).as_arguments(builder, [extract(builder, given, path)])
            elif leaf.has_shadow:
                shadows.append(markers.POINTER(None))
        (_, whole), result = _call(compiled, context, builder, values, shadows)
        tangent = assemble(context, builder, gradient_type(result[0]), partial(extract, builder, whole))
        return context.make_tuple(builder, signature.return_type, [result[1], tangent]) if self.with_value else tangent


def _fits(tangent: Any, primal: Any) -> bool:
    if isinstance(primal, types.BaseTuple):
        is_alike = isinstance(tangent, types.BaseTuple) and len(tangent) == len(primal)
        return is_alike and all(map(_fits, tangent, primal))
    return isinstance(tangent, types.Number if isinstance(primal, types.Complex) else types.Float | types.Integer)


def _compile(problem: DeviceProblem) -> CompiledKernel:
    compiled = compiled_for(problem)
    if compiled.code.shadowed:
        name = problem.leaves[min(compiled.code.shadowed)].name
        advice = "Use a cuda.local.array inside the function instead."
        raise problem.refusal(f"a derivative passes through the array `{name}`, which has no shadow here", advice)
    if compiled.code.written and sum(leaf.is_array for leaf in problem.leaves) > 1:
        name = problem.leaves[min(compiled.code.written)].name
        advice = "Write it outside the differentiated function."
        raise problem.refusal(f"`{name}` is written, and may share memory with another array argument", advice)
    return compiled


def _call(compiled: CompiledKernel, context: Any, builder: Any, values: list[Any], shadows: list[Any]) -> list[Typed]:
    """Returns the tangent of the result in forward mode, and the result."""
    problem, callee = compiled.problem, compiled.capture.compiled
    type = root_type(problem, callee)
    link(compiled, context, type)
    slots = [*context.get_arg_packer(problem.signature).as_arguments(builder, values), *shadows]
    *results, status = (cgutils.alloca_once(builder, each.pointee, zfill=True) for each in type.args[len(slots) :])
    root = cgutils.get_or_insert_function(builder.module, type, compiled.code.request.root)
    builder.call(root, [*slots, *results, status])
    outcome = callee.fndesc.call_conv._get_return_status(builder, builder.load(status))
    with cgutils.if_unlikely(builder, outcome.is_error):
        context.fndesc.call_conv.return_status_propagate(builder, outcome)
    result_type = callee.signature.return_type
    return [(result_type, context.get_returned_value(builder, result_type, builder.load(each))) for each in results]
