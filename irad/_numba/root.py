"""Writes the function that the passes differentiate: it marks the inputs, calls the user's, and seeds its result."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, compiler, targetconfig, types
from numba.core.registry import cpu_target
from numba.core.typing import signature

from .._errors import IradError
from . import markers
from .arrays import element_pointers
from .context import CaptureContext, TextLibrary, written_function
from .leaves import Leaf, extract, has_floats
from .problem import Problem


def root_signature(problem: Problem) -> Any:
    """It takes the arguments, the address of a shadow for each leaf, and the seed."""
    shadows = types.UniTuple(types.voidptr, len(problem.leaves))
    return signature(types.Tuple([problem.result_type]), problem.arguments_type, shadows, problem.seed_type)


def write_root(problem: Problem, name: str) -> TextLibrary:
    with written_function(name, root_signature(problem)) as (context, builder, args):
        library: TextLibrary = context.active_code_library
        _Root(problem, context, builder).write(*args)
    return library


class _Root:
    def __init__(self, problem: Problem, context: CaptureContext, builder: Any) -> None:
        self.problem, self.context, self.builder = problem, context, builder

    def write(self, arguments: Any, shadows: Any, seed: Any) -> None:
        problem, context, builder = self.problem, self.context, self.builder
        for position, leaf in enumerate(problem.leaves):
            value, shadow = extract(builder, arguments, leaf.path), builder.extract_value(shadows, position)
            marked = self._mark_array(leaf, value, shadow) if leaf.is_array else self._mark_number(value, shadow)
            arguments = builder.insert_value(arguments, marked, list(leaf.path))
        overload = problem.overload
        pairs = zip(problem.argument_types, overload.signature.args, strict=True)
        args = [context.cast(builder, builder.extract_value(arguments, i), *pair) for i, pair in enumerate(pairs)]
        context.add_linking_libs([overload.library])
        result = context.call_internal(builder, overload.fndesc, overload.signature, args)
        self._seed(problem.result_type, result, problem.seed_type, seed, "the result")
        self._return(result)

    def _mark_array(self, leaf: Leaf, value: Any, shadow: Any) -> Any:
        builder = self.builder
        array = self.context.make_array(leaf.type)(self.context, builder, value)
        details = [markers.raw(builder, array.data), shadow, markers.I64(self.problem.number(leaf))]
        array.data = builder.bitcast(markers.call(builder, "irad.argument", details, markers.POINTER), array.data.type)
        array.meminfo = markers.pointer_marker(builder, "opaque", array.meminfo)
        array.parent = markers.pointer_marker(builder, "opaque", array.parent)
        return array._getvalue()

    def _mark_number(self, value: Any, shadow: Any) -> Any:
        builder = self.builder
        gradient = builder.bitcast(shadow, value.type.as_pointer())
        for path, _ in markers.scalars(value.type):
            part = markers.float_input(builder, extract(builder, value, path), markers.member(builder, gradient, path))
            value = builder.insert_value(value, part, list(path)) if path else part
        return value

    def _seed(self, type: Any, value: Any, seed_type: Any, seed: Any, name: str) -> None:
        context, builder = self.context, self.builder
        if seed_type == types.none or not has_floats(type):
            return
        if isinstance(type, types.Optional):
            optional = context.make_helper(builder, type, value)
            with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
                self._seed(type.type, optional.data, seed_type, seed, name)
        elif isinstance(type, types.BaseTuple):
            for index, member in enumerate(type):
                whole = not isinstance(seed_type, types.BaseTuple)
                part = (seed_type, seed) if whole else (seed_type[index], builder.extract_value(seed, index))
                self._seed(member, builder.extract_value(value, index), *part, f"{name}[{index}]")
        elif isinstance(seed_type, types.Array):
            self._seed_array(type, value, seed_type, seed, name)
        elif isinstance(type, types.Array):
            for (pointer,) in element_pointers(context, builder, (type, value)):
                self._seed(type.dtype, builder.load(pointer, align=1), seed_type, seed, name)
        else:
            seed = context.cast(builder, seed, seed_type, type)
            for path, _ in markers.scalars(value.type):
                markers.float_output(builder, extract(builder, value, path), extract(builder, seed, path))

    def _seed_array(self, type: Any, value: Any, seed_type: Any, seed: Any, name: str) -> None:
        context, builder = self.context, self.builder
        shapes = [context.make_array(t)(context, builder, v).shape for t, v in ((type, value), (seed_type, seed))]
        for axis in range(type.ndim):
            lengths = [builder.extract_value(shape, axis) for shape in shapes]
            with cgutils.if_unlikely(builder, builder.icmp_signed("!=", *lengths)):
                message = f"the seed for {name} has another length along axis {axis}. Give it the shape of {name}."
                context.call_conv.return_user_exc(builder, IradError, (message,))
        for pointer, cotangent in element_pointers(context, builder, (type, value), (seed_type, seed)):
            for path, scalar in markers.scalars(pointer.type.pointee):
                if isinstance(scalar, markers.FLOATS):
                    part = builder.load(markers.member(builder, pointer, path), align=1)
                    markers.float_output(builder, part, markers.member(builder, cotangent, path))

    def _return(self, result: Any) -> None:
        """In a tuple, so that success is always status 0. Numba has a status of its own for a bare None."""
        context, builder, type = self.context, self.builder, types.Tuple([self.problem.result_type])
        returned = context.get_return_value(builder, type, context.make_tuple(builder, type, [result]))
        builder.store(returned, builder.function.args[0])
        markers.call(builder, "irad.succeed", [])
        builder.ret(markers.I32(0))
