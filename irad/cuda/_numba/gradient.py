"""The gradient of a device function, as a device function.

libNVVM cannot read the engine's IR, so the gradient reaches a plain kernel as PTX, which the linker joins to it.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from numba import cuda
from numba.core import cgutils, types
from numba.cuda.core import targetconfig
from numba.cuda.cudadrv.linkable_code import PTXSource
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.extending import intrinsic

from ..._arguments import Selector, parameters_of, positions_of
from ..._errors import definition_of, refusal
from ..._numba import markers
from ...passes.gpu.interface import Purpose
from ...passes.interface import Role
from .._compile import Compiled, compiled_for
from .._problem import Problem
from .root import root_type

_USE_AUTODIFF = "Use irad.autodiff(irad.Reverse, kernel[grid, block], ...)."


def gradient(function: Any, wrt: Selector, with_value: bool, has_aux: bool) -> Any:
    if not isinstance(function, CUDADispatcher):
        raise refusal("a kernel returns nothing, so it has no gradient", _USE_AUTODIFF, None)
    positions, is_tuple = tuple(positions_of(function, wrt)), isinstance(wrt, tuple | list)
    made = function.__dict__.setdefault("_irad_gradients", {})
    if (key := (positions, is_tuple, with_value, has_aux)) not in made:
        made[key] = _Gradient(function, *key).as_device_function()
    return made[key]


class _Gradient:
    def __init__(
        self, function: Any, positions: Sequence[int], is_tuple: bool, with_value: bool, has_aux: bool
    ) -> None:
        self.function, self.positions, self.is_tuple = function, positions, is_tuple
        self.with_value, self.has_aux = with_value, has_aux

    def as_device_function(self) -> Any:
        def typed(typing_context: Any, arguments: Any) -> Any:
            compiled = self._compile(tuple(map(types.unliteral, arguments)))
            signature = compiled.capture.compiled.signature
            result = self._arrange(signature.return_type, signature.args, types.Tuple, lambda pair: pair[1])
            return result(types.Tuple(signature.args)), lambda *site: self._emit(compiled, *site)

        parameters = parameters_of(self.function)
        if any(parameter.kind is not inspect.Parameter.POSITIONAL_OR_KEYWORD for parameter in parameters):
            advice = "Give it plain positional parameters."
            raise refusal("this device function has special parameters", advice, definition_of(self.function.py_func))
        names, scope = "".join(f"{p.name}, " for p in parameters), {"_irad": intrinsic(typed), "__name__": __name__}
        exec(f"def gradient({names}): return _irad(({names}))", scope)
        wrapper: Any = scope["gradient"]
        wrapper.__defaults__ = self.function.py_func.__defaults__
        wrapper.__name__ = wrapper.__qualname__ = f"grad_{self.function.__name__}"
        return cuda.jit(device=True)(wrapper)

    def _compile(self, signature: tuple[Any, ...]) -> Compiled:
        roles = tuple(Role.INPUT if place in self.positions else Role.CONSTANT for place in range(len(signature)))
        problem = Problem(self.function, signature, Purpose.FUNCTION, roles)
        for leaf in problem.leaves:
            if leaf.path[0] in self.positions and not isinstance(leaf.type, types.Float | types.Complex):
                advice = "Pass floats, or a tuple of them. For an array, differentiate the kernel with irad.autodiff."
                raise problem.refusal(f"a device function cannot return a gradient for `{leaf.name}`", advice)
        result = self.function.compile_device(signature).signature.return_type
        if self.has_aux and not (isinstance(result, types.BaseTuple) and len(result) == 2):
            raise problem.refusal(f"with has_aux the result must be a pair, not {result}", "Return (value, aux).")
        if not isinstance(value := result[0] if self.has_aux else result, types.Float):
            advice = _USE_AUTODIFF if value == types.none else "Return one float, or use has_aux."
            raise problem.refusal(f"a gradient needs a real scalar result, not {value}", advice)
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

    def _arrange(self, result: Any, gradients: Sequence[Any], pack: Any, aux_of: Any) -> Any:
        """What the caller gets, as types or as values."""
        chosen = [gradients[position] for position in self.positions]
        gradient = pack(chosen) if self.is_tuple else chosen[0]
        if self.with_value:
            return pack([result, gradient])
        return pack([gradient, aux_of(result)]) if self.has_aux else gradient

    def _emit(self, compiled: Compiled, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        problem, callee, name = compiled.problem, compiled.capture.compiled, compiled.code.request.root
        _link(compiled, context.active_code_library)
        type = root_type(problem, callee)
        values = cgutils.unpack_tuple(builder, args[0])
        sums = {place: cgutils.alloca_once(builder, values[place].type, zfill=True) for place in self.positions}
        result, status = (cgutils.alloca_once(builder, pointer.pointee, zfill=True) for pointer in type.args[-2:])
        slots = context.get_arg_packer(problem.signature).as_arguments(builder, values)
        shadows = [markers.raw(builder, pointer) for pointer in _shadow_pointers(problem, builder, sums)]
        builder.call(cgutils.get_or_insert_function(builder.module, type, name), [*slots, *shadows, result, status])
        outcome = callee.fndesc.call_conv._get_return_status(builder, builder.load(status))
        with cgutils.if_unlikely(builder, outcome.is_error):
            context.fndesc.call_conv.return_status_propagate(builder, outcome)
        result_type = callee.signature.return_type

        def pack(members: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
            whole = types.Tuple([member_type for member_type, _ in members])
            return whole, context.make_tuple(builder, whole, [value for _, value in members])

        gradients = [
            (t, builder.load(sums[place]) if place in sums else None) for place, t in enumerate(problem.signature)
        ]
        returned = (result_type, context.get_returned_value(builder, result_type, builder.load(result)))
        return self._arrange(returned, gradients, pack, lambda r: (r[0][1], builder.extract_value(r[1], 1)))[1]


def _shadow_pointers(problem: Problem, builder: Any, sums: dict[int, Any]) -> Iterator[Any]:
    for leaf in problem.leaves:
        if leaf.has_shadow:
            total = sums.get(leaf.path[0])
            yield markers.POINTER(None) if total is None else markers.member(builder, total, leaf.path[1:])


def _link(compiled: Compiled, library: Any) -> None:
    """One file for all callers, or the linker would find the function defined twice."""
    if "file" not in compiled.loaded:
        cc = targetconfig.ConfigStack().top().compute_capability
        compiled.loaded["file"] = PTXSource(compiled.ptx((cc[0], cc[1])).encode(), compiled.code.request.root + ".ptx")
    for file in (compiled.loaded["file"], *compiled.capture.library._linking_files):
        library.add_linking_file(file)
