"""The ways in which a library function gets its derivative: from a rule, or from a surrogate that is traced.

An outer derivative traces a rule's own code. So a rule has to be right near the point and not only at it: a zero seed
is no reason for a short cut, and foreign calls go through functions that have rules themselves.
"""

import itertools
import os
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.extending import intrinsic
from numba.core.typing import signature

from ..._capture.context import CaptureContext
from ..._capture.uncaptured import callees_left_compiled
from ..._core.cache.library import LibraryJit
from ..._emit import markers
from ..._emit.overrides import Lowering, call_dispatcher, overrides
from ..._errors import IradError, refusal
from ..._tree.leaves import extract, insert
from ...passes.errors import Refusal
from ...passes.interface import Effect, External, ReplayPolicy, Sweep
from ...passes.ir.ops import Location, Op
from ...passes.ir.types import F64
from ...passes.ir.values import const
from .. import registry
from ..registry import constant_in as constant_in
from ..registry import keeps_only_shapes as keeps_only_shapes

Override = Callable[..., Any]

jit = LibraryJit(error_model="numpy")
"""It inherits no options from its first caller, whose `fastmath` would erase the tests for NaN."""
jit_wrapper = LibraryJit(error_model="python")
"""For a thin wrapper. Numba has already spent seconds on what the user called, under these options."""

# A library's functions depend on their arguments alone, though many call LAPACK or SciPy.
defvjp = partial(registry.defvjp, pure=True)
defjvp = partial(registry.defjvp, pure=True)

SHORT_SITES = 1 << 19
"""The number of a line is also known modulo this, where there is little room for it."""
_sites: dict[int | None, Location | None] = {}
_serial_numbers = itertools.count()


class NoDerivativeError(IradError):
    """What a rule raises at a point where no derivative exists. Compiled code knows the user's line by its number."""

    def __init__(self, problem: str, advice: str = "", site: int | None = None) -> None:
        super().__init__(*refusal(problem, advice, _sites.get(site)).args)


def replaces(*keys: object) -> Callable[[Any], Any]:
    """Compiles a function, which is to get a rule, and has capture call it in place of `keys`.

    If its first parameter is `site`, that gets the number of the user's line, for `NoDerivativeError`.
    """

    def register(function: Any) -> Any:
        dispatcher = jit_wrapper(function)

        @overrides(*keys)
        def _(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
            if function.__code__.co_varnames[0] == "site":
                sig = signature(sig.return_type, types.intp, *sig.args)
                args = [site_of(builder), *args]
            return call_dispatcher(context, builder, dispatcher, sig, args)

        return dispatcher

    return register


def site_of(builder: Any) -> Any:
    """A number for the line that is being lowered."""
    location = _location(builder)
    number = zlib.crc32(repr(location).encode())  # not a count, as cached code brings its numbers to other processes
    _sites[number] = _sites[number % SHORT_SITES] = location
    return cgutils.intp_t(number)


def _location(builder: Any) -> Location | None:
    """Numba's own code has no lines."""
    if builder.debug_metadata is None:
        return None
    position = dict(builder.debug_metadata.operands)
    function = dict(position["scope"].operands)
    file = dict(function["file"].operands)
    return Location(os.path.join(file["directory"], file["filename"]), position["line"], function["name"])


def _mark(function: str, context: Any, builder: Any, value: Any, *others: Any) -> Any:
    """Applies a marker to each part of a real or complex number. Numba compiles the same code for real, without."""
    for path, type in markers.scalars(value.type) if isinstance(context, CaptureContext) else ():
        if isinstance(type, markers.FLOATS):
            part = markers.math(builder, function, *(extract(builder, each, path) for each in (value, *others)))
            value = insert(builder, value, part, path)
    return value


@intrinsic
def constant(typing_context: Any, value: Any) -> Any:
    """A number, without its derivative."""
    return value(value), lambda context, builder, sig, args: _mark("stop", context, builder, *args)


@intrinsic
def proxy(typing_context: Any, value: Any, surrogate: Any) -> Any:
    """A number with the derivative of `surrogate`, whose own value is never used."""

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return _mark("proxy", context, builder, args[0], context.cast(builder, args[1], surrogate, value))

    return value(value, surrogate), emit


@intrinsic
def zero_norm(typing_context: Any, value: Any, squares: Any) -> Any:
    """A norm that is zero. It has no slope, but its square has the curvature of `squares`."""

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return _mark("zeronorm", context, builder, args[0], context.cast(builder, args[1], squares, value))

    return value(value, squares), emit


@intrinsic
def is_traced(typing_context: Any) -> Any:
    """In a rule: whether an outer derivative is reading this code."""
    return types.boolean(), lambda context, *_: context.get_constant(types.boolean, isinstance(context, CaptureContext))


@jit
def weigh(seed: Any, slope: Any) -> Any:
    """Their product, which is zero for a zero seed even if the slope is infinite or NaN."""
    product = seed * slope
    return product if seed != 0 else proxy(type(product)(0), product)


def untraced(
    original: Lowering,
    context: Any,
    builder: Any,
    sig: Any,
    args: Sequence[Any],
    replay_policy: ReplayPolicy = ReplayPolicy.RUNS,
) -> Any:
    """An override whose result is constant, and whose foreign calls the passes do not see."""

    def emit(inner: Any, values: Sequence[Any]) -> Any:
        if replay_policy is not ReplayPolicy.RUNS:  # checkpoints have to see which generators it draws from
            return original(context, inner, sig, values)
        with callees_left_compiled(context, inner.function):
            return original(context, inner, sig, values)

    return context.outline(builder, sig.return_type, args, emit, [], replay_policy)


def amended(amend: Callable[..., Any], foreign: bool = False) -> Override:
    """An override that returns `amend(value, *args)` for Numba's value, which is constant if it is `foreign`.

    `amend` keeps the value and corrects its derivative with `proxy`. A surrogate is the function itself, up to a
    constant and near the point, so that higher derivatives are right too.
    """
    dispatcher = jit(amend)

    def override(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        value = untraced(original, context, builder, sig, args) if foreign else original(context, builder, sig, args)
        extended = signature(sig.return_type, sig.return_type, *sig.args)
        result = call_dispatcher(context, builder, dispatcher, extended, [value, *args])
        context.nrt.decref(builder, sig.return_type, value)
        return result

    return override


amended_foreign = partial(amended, foreign=True)


def tripwire(context: Any, builder: Any, sources: Sequence[Any], problem: str, advice: str) -> Any:
    """A float64 zero that depends on `sources`. A derivative that passes through it is refused as it compiles."""

    def refuse(marker: Op, sweep: Sweep) -> None:
        raise Refusal(problem, advice, marker.location)

    name = f"irad.rule.tripwire.{next(_serial_numbers)}"
    slot = cgutils.alloca_once_value(builder, ir.DoubleType()(0))
    parts = [extract(builder, source, path) for source in sources for path, _ in markers.scalars(source.type)]
    markers.call(builder, name, [markers.raw(builder, slot), *parts])
    context.active_code_library.externals[name] = External(
        Effect.DIFFERENTIABLE, writes=(0,), adjoint=refuse, tangent=refuse
    )
    return builder.load(slot)


def depending_on(context: Any, builder: Any, value: Any, zero: Any) -> Any:
    """A real or complex `value` that also depends on a `tripwire`."""
    surrogate = value
    for path, type in markers.scalars(value.type):
        part = builder.fadd(extract(builder, value, path), builder.fptrunc(zero, type))
        surrogate = insert(builder, surrogate, part, path)
    return _mark("proxy", context, builder, value, surrogate)


def stopped(context: Any, builder: Any, value: Any) -> Any:
    """As `constant`, for an override."""
    return _mark("stop", context, builder, value)


def proxied(context: Any, builder: Any, value: Any, surrogate: Any) -> Any:
    """As `proxy`, for an override."""
    return _mark("proxy", context, builder, value, surrogate)


def count_as_result(context: Any, builder: Any, zero: Any) -> None:
    """Puts a float on the derivative's path, for effects that reach the result by way of integers or shapes."""

    def seed(marker: Op, sweep: Sweep) -> None:
        """Rules are skipped for a cotangent of zero."""
        if shadow := sweep.shadow(marker.args[1]):
            sweep.builder.store(const(F64, 1), shadow[0], access=shadow[1])

    name = f"irad.rule.result.{next(_serial_numbers)}"
    markers.call(builder, name, [markers.raw(builder, cgutils.alloca_once_value(builder, zero))])
    context.active_code_library.externals[name] = External(
        Effect.DIFFERENTIABLE, reads=(0,), adjoint=seed, tangent=lambda marker, sweep: None, is_output=True
    )
