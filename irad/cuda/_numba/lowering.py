# mypy: allow-subclassing-any
"""Private copies of numba-cuda's modules. The user's functions are lowered again, with lines and irad's overrides."""

import copy
import operator
from collections import ChainMap
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.cuda import lowering, utils
from numba.cuda.core import targetconfig
from numba.cuda.core.base import _wrap_impl
from numba.cuda.core.ir import FunctionIR, Loc
from numba.cuda.core.ir_utils import build_definitions
from numba.cuda.flags import CUDAFlags
from numba.cuda.target import CUDATargetContext

from ..._compat.lowering import LinesOnly
from ..._emit import markers
from ..._emit.overrides import Lowering, override_for, ufunc_overrides
from ..._errors import definition_of, refusal
from .rule_calls import lower_marked, rule_behind

_AS_ON_THE_CPU = (round, operator.floordiv, operator.ifloordiv, "array.view", np.frombuffer)
_LARGEST_UNROLLED_POWER = 1 << 16  # beyond it, numba-cuda calls pow
_own_subroutines: dict[object, Any] = {}


def lower_again(compiled: Any, cc: tuple[int, int]) -> Any:
    """A library like that of a kernel or compile result, from the typed IR that Numba kept."""
    context = copy.copy(compiled.target_context)
    _require_unchanged(compiled, _lowered(compiled, cc, context, lowering.CUDALower))
    context.__class__ = _CaptureContext
    context.cached_internal_func = ChainMap(_own_subroutines, context.cached_internal_func)
    context.enable_debuginfo = False
    return _lowered(compiled, cc, context, _CaptureLower)


def _lowered(compiled: Any, cc: tuple[int, int], context: Any, lower: Any) -> Any:
    flags = CUDAFlags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.compute_capability, flags.fastmath, flags.error_model = cc, bool(context.fastmath), "numpy"
    flags.debuginfo = context.enable_debuginfo
    flags.dbg_directives_only = not context.error_model.raise_on_fp_zero_division  # `lineinfo`, and not `debug`
    library = context.codegen().create_library(compiled.library.name)
    with utils.numba_target_override(), targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
        lower(context, library, compiled.fndesc, _kept_ir(compiled), metadata={}).lower()
    return library


def _require_unchanged(compiled: Any, today: Any) -> None:
    """Arrays and modules' attributes are read as a function is lowered, and end up among its constants."""
    if _constants(compiled.library._module, compiled) != _constants(today._module, compiled):
        raise refusal(
            "an array or a module's attribute that this function reads has changed since Numba compiled and froze it",
            "Pass the value as an argument.",
            definition_of(compiled.type_annotation.func_id.func),
        )


def _kept_ir(compiled: Any) -> Any:
    annotation, names = compiled.type_annotation, compiled.fndesc.args
    blocks = {label: block.copy() for label, block in annotation.blocks.items()}
    location = Loc(annotation.filename, int(annotation.linenum))
    return FunctionIR(blocks, False, annotation.func_id, location, build_definitions(blocks), len(names), names)


def _constants(module: Any, compiled: Any) -> list[str]:
    """In order. Those of its returns are left out, since numba-cuda rewrites these in a kernel."""
    function = module.globals[compiled.fndesc.llvm_func_name]
    helper = module.globals.get(function.name + "__exc_helper__")
    instructions = [
        each
        for block in function.blocks
        for each in block.instructions
        if each.opname not in ("ret", "ret void") and not any(operand is helper for operand in each.operands)
    ]
    operands = [value for each in instructions for value in each.operands if isinstance(value, ir.Constant)]
    arrays = [value.initializer for value in module.global_values if value.name.startswith("_cudapy_cmem")]
    return list(map(str, [*arrays, *(value for value in operands if isinstance(value.constant, int | float))]))


def _override(function: Any, sig: Any, original: Any) -> Lowering | None:
    key = function.typing_key if isinstance(function, types.BoundFunction | types.Function) else function
    kinds = [type(each) for each in sig.args]
    if key in (pow, operator.pow, operator.ipow) and kinds == [types.Float, types.Integer]:
        return partial(_integer_power, original)
    if key in (max, min) and kinds != [types.Float, types.Float]:  # those become fmax and fmin, which have rules
        extremum = override_for(function, sig, original)
        return extremum and _with_slopes_of(extremum, original)
    return override_for(function, sig, original) if key in _AS_ON_THE_CPU else None


def _with_slopes_of(surrogate: Lowering, original: Any) -> Lowering:
    def lower(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return markers.math(builder, "proxy", original(builder, args), surrogate(context, builder, sig, args))

    return lower


def _integer_power(original: Any, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """numba-cuda squares in a loop, which would need a tape. For a constant exponent, these are the same products."""
    value, count = original(builder, args), getattr(args[1], "constant", None)
    base, exponent = (context.cast(builder, arg, t, sig.return_type) for arg, t in zip(args, sig.args, strict=True))
    if not isinstance(count, int) or not 0 < abs(count) <= _LARGEST_UNROLLED_POWER:
        return markers.math(builder, "proxy", value, markers.math(builder, "pow", base, exponent))
    squares = [base]
    while len(squares) < abs(count).bit_length():
        squares.append(builder.fmul(squares[-1], squares[-1]))
    product = reduce(builder.fmul, [square for bit, square in enumerate(squares) if abs(count) >> bit & 1])
    if count > 0:
        return product
    return markers.math(builder, "inversepower", builder.fdiv(base.type(1.0), product), base, exponent)


class _CaptureContext(CUDATargetContext):
    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        original, plain = super().get_function(fn, sig, _firstcall), sig.as_function()
        if not _firstcall:
            return original
        ruled = rule_behind(fn)
        override = partial(lower_marked, ruled, original) if ruled else _override(fn, plain, original)
        return _wrap_impl(override, self, plain) if override else original

    def get_ufunc_info(self, ufunc_key: Any) -> Any:
        return ufunc_overrides(ufunc_key, super().get_ufunc_info(ufunc_key))


class _CaptureLower(lowering.Lower):
    def init(self) -> None:
        super().init()
        path = self.func_ir.loc.filename
        self.debuginfo = LinesOnly(self.module, path, self.context, directives_only=False)
        self.debuginfo.filepath = path


def editable_copy(module: Any) -> Any:
    """Operands still lead to the original, which prints the same, except for comparisons, which `protect` renames."""
    twin = _shallow(module)
    twin.scope = _shallow(module.scope)
    for function in module.functions:
        twin.globals[function.name] = edited = _shallow(function)
        edited.blocks = [_shallow(block) for block in function.blocks]
        for block in edited.blocks:
            block.instructions = [_shallow(instruction) for instruction in block.instructions]
        _use_own_comparisons([instruction for block in edited.blocks for instruction in block.instructions])
    return twin


def _use_own_comparisons(instructions: list[Any]) -> None:
    own = {each.name: each for each in instructions if isinstance(each, ir.FCMPInstr)}

    def redirected(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(redirected, value))
        return own.get(value.name, value) if isinstance(value, ir.FCMPInstr) else value

    for each in instructions if own else ():
        each.__dict__ = {name: redirected(value) for name, value in vars(each).items() if "__cached_" not in name}


def _shallow(item: Any) -> Any:
    twin = copy.copy(item)
    twin.__dict__ = {name: _unshared(value) for name, value in vars(item).items()}
    return twin


def _unshared(value: Any) -> Any:
    if not isinstance(value, set):
        return copy.copy(value) if isinstance(value, list | dict) else value
    attributes = type(value)()  # whose constructor would reject those that `protect` adds
    set.update(attributes, value)
    getattr(attributes, "__dict__", {}).update(getattr(value, "__dict__", {}))
    return attributes
