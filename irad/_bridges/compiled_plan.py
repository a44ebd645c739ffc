"""The `CallPlan` of a function that Numba compiles."""

import inspect
from collections.abc import Callable
from typing import Any

from numba import from_dtype, typeof
from numba.core import types
from numba.np.numpy_support import as_dtype

from .._core.derivative import compile_derivative
from .._core.problem import Problem
from .._emit.ownership import EmittedFrame
from .._functions.arguments import parameters_of
from .._functions.overloads import resolve_overload
from .._tree.emitted.arrays import contiguous_copy, fields_of
from .._tree.emitted.mapping import members_of
from .._tree.leaves import Leaf, Typed, assemble, flatten_type, leaves_of, member_of, pack, type_of
from ..passes.interface import Role
from .arguments import Skeleton
from .call_plan import CallKind, CallPlan
from .compiled_flat import CompiledFlat
from .emitted import as_array, emitted_function
from .flat import array_type
from .repeats import RepeatHazards


class CompiledPlan(CallPlan):
    """Arrays without axes stand for numbers, unless `out` names them."""

    def __init__(self, function: Any, kind: CallKind) -> None:
        parameters = parameters_of(function)
        super().__init__(function.py_func, [parameter.name for parameter in parameters], kind)
        self._function = function
        is_variadic = bool(parameters) and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL
        self._fixed_count = len(parameters) - 1 if is_variadic else None
        self._leaf_types = [
            type if type.ndim or n in self._buffers else type.dtype for n, type in enumerate(kind.inputs)
        ]
        self._tree_type = type_of(kind.skeleton.treedef, kind.skeleton.with_constants(self._leaf_types, _constant_type))
        self._argument_types = tuple(self._gathered(list(self._tree_type), types.StarArgTuple))

        # A derivative with no inputs shows which arrays the function may write, so that only those are copied.
        problem = Problem(function, self._argument_types, (Role.CONSTANT,) * len(self._argument_types), seeded=())
        inert = compile_derivative(problem)
        written = {self._spread(problem.leaves[number].path) for number, _ in inert.written}
        self._written = {n for n, path in enumerate(kind.skeleton.array_paths) if path in written}

        returned = [] if problem.result_type == types.none else [problem.result_type]
        result = self._arranged([*returned, *(self._tree_type[n] for n in kind.outputs)], types.BaseTuple.from_types)
        leaf_types, treedef = flatten_type(types.Tuple([result]))
        self.result = Skeleton(treedef, tuple((n, None) for n, type in enumerate(leaf_types) if type == types.none))
        self._results = [leaf for leaf in leaves_of(result, "the result") if leaf.type != types.none]
        if not self._results:
            raise self._refusal("this function returns nothing", "Name the arguments that it writes with out=.")
        outputs = list(map(self._output_type, self._results))
        pure = emitted_function(function.__name__, len(kind.inputs), types.BaseTuple.from_types(outputs), self._body)
        self.flat = CompiledFlat(lambda: pure, kind.inputs, outputs, function.py_func, RepeatHazards.of(problem, inert))

    def _gathered(self, arguments: list[Any], pack: Callable[[list[Any]], Any]) -> list[Any]:
        """Numba has one parameter for all of `*args`."""
        count = self._fixed_count
        return arguments if count is None else [*arguments[:count], pack(arguments[count:])]

    def _spread(self, path: tuple[int, ...]) -> tuple[int, ...]:
        return (path[0] + path[1], *path[2:]) if path[0] == self._fixed_count else path

    def _output_type(self, leaf: Leaf) -> Any:
        dtype = types.unliteral(leaf.type.dtype if leaf.is_array else leaf.type)
        if not isinstance(dtype, types.Number | types.Boolean):
            problem = f"{leaf.name} has type {leaf.type}, which is no tensor"
            raise self._refusal(problem, "Return numbers, arrays of numbers, and tuples of them.")
        return array_type(from_dtype(self._kind.result_dtype(as_dtype(dtype))), leaf.type.ndim if leaf.is_array else 0)

    def _body(self, frame: EmittedFrame, arrays: list[Typed]) -> list[Typed]:
        context, builder = frame.context, frame.builder
        arguments = self._arguments(frame, arrays)
        gathered = self._gathered(arguments, lambda rest: (self._argument_types[-1], pack(context, builder, rest)[1]))
        returned = frame.call(resolve_overload(self._function, self._argument_types), gathered)
        parts = [] if returned[0] == types.none else [returned]
        parts += [arguments[position] for position in self._kind.outputs]
        result = self._arranged(parts, lambda members: pack(context, builder, members))
        pairs = zip(self._results, self.flat.outputs, strict=True)
        return [as_array(frame, member_of(builder, result, leaf.path), type) for leaf, type in pairs]

    def _arguments(self, frame: EmittedFrame, arrays: list[Typed]) -> list[Typed]:
        context, builder, skeleton = frame.context, frame.builder, self._kind.skeleton
        values = []
        for number, (array, type) in enumerate(zip(arrays, self._leaf_types, strict=True)):
            if not isinstance(type, types.Array):
                values.append(context.unpack_value(builder, type, fields_of(context, builder, array).data))
            elif number in self._written:
                values.append(frame.own(contiguous_copy(context, builder, array))[1])
            else:
                values.append(array[1])

        def constant(value: Any) -> Any:
            return context.get_constant_generic(builder, _constant_type(value), value)

        by_path = dict(zip(skeleton.treedef.paths(), skeleton.with_constants(values, constant), strict=True))
        return members_of(context, builder, (self._tree_type, assemble(context, builder, self._tree_type, by_path.get)))


def _constant_type(value: Any) -> Any:
    """A string may choose the key of a dict, or prune a branch."""
    return types.literal(value) if isinstance(value, str) else typeof(value)
