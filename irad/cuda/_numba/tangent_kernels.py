"""A kernel with its tangents, as one more kernel. Its derivatives are the second ones of the first, and so on."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

from numba import cuda
from numba.core import cgutils, types
from numba.cuda.extending import intrinsic

from ..._core.dispatchers.forwarding import forwarder, model_with
from ..._emit import markers
from ..._errors import definition_of, refusal
from ..._functions.arguments import parameters_of
from ..._functions.rule import rule_of
from ...passes.gpu.interface import Purpose
from ...passes.interface import Role
from .._compile import CompiledKernel, compiled_for
from .._problem import DeviceProblem
from .configuration import accepted_signature
from .linking import link_files
from .root import root_type


def tangent_kernel(kernel: Any, varied: tuple[int, ...]) -> Any:
    """It takes the kernel's arguments, and then a tangent for those at `varied`, of the same type and strides.

    It can be differentiated but not launched, so to numba-cuda it is a device function.
    """
    if rule_of(kernel):
        advice = "Give the rule to a device function that it calls instead, where it serves any order."
        raise refusal("the rule of a kernel gives only first derivatives", advice, definition_of(kernel.py_func))
    made = kernel.__dict__.setdefault("_irad_tangent_kernels", {})
    if varied not in made:
        names = [parameter.name for parameter in parameters_of(kernel)]
        for position in varied:
            name = "d" + names[position]
            while name in names:
                name += "_"
            names.append(name)
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        typed = intrinsic(lambda _, arguments: _typed(kernel, varied, tuple(map(types.unliteral, arguments))))
        wrapper = forwarder(model_with(parameters, kernel.py_func), typed)
        made[varied] = cuda.jit(device=True, fastmath=bool(kernel.targetoptions.get("fastmath")))(wrapper)
    return made[varied]


def _typed(kernel: Any, varied: tuple[int, ...], given: tuple[Any, ...]) -> Any:
    signature = accepted_signature(kernel, given[: len(given) - len(varied)])
    roles = tuple(Role.DUPLICATED if position in varied else Role.CONSTANT for position in range(len(signature)))
    compiled = compiled_for(DeviceProblem(kernel, signature, Purpose.THREAD, roles, forward=True))
    whole = types.Tuple([*signature, *(signature[position] for position in varied)])
    return types.none(whole), partial(_emit, compiled, varied)


def _emit(
    compiled: CompiledKernel, varied: tuple[int, ...], context: Any, builder: Any, _: Any, args: Sequence[Any]
) -> Any:
    problem, values = compiled.problem, cgutils.unpack_tuple(builder, args[0])
    count = len(problem.signature)
    tangents = dict(zip(varied, values[count:], strict=True))
    slots = list(context.get_arg_packer(problem.signature).as_arguments(builder, values[:count]))
    for leaf in (leaf for leaf in problem.leaves if leaf.has_shadow):
        if (tangent := tangents.get(leaf.path[0])) is None:
            slots.append(markers.POINTER(None))
        elif leaf.is_array:
            slots.append(markers.raw(builder, context.make_array(leaf.type)(context, builder, tangent).data))
        else:
            slots += context.get_arg_packer([leaf.type]).as_arguments(builder, [tangent])
    link_files(compiled, context)
    type = root_type(problem, compiled.capture.compiled)
    builder.call(cgutils.get_or_insert_function(builder.module, type, compiled.code.request.root), slots)
    return context.get_dummy_value()
