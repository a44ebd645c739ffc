"""Chooses how a compiled function is called, once for each combination of types and differentiated arguments."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numba import typeof
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError

from ..._core.call import Call
from ..._core.dispatch import as_dispatcher
from ..._core.linearization import Linearization, linearization_of
from ..._core.problem import Problem
from ..._errors import IradError, refusal
from ..._functions.arguments import inputs_of, parameters_of
from ..._tree.leaves import has_floats, has_memory
from ...passes.interface import Role
from ..calls import follow
from ..frames import here
from ..native_objects import leaves_with_slots
from ..opaque import call_unfollowed, is_identical
from ..reach import Reach
from ..registry import handles_instances
from ..run import Run, is_float
from ..tape.places import Region
from .buffered import BufferedCall
from .frozen_variables import frozen_variables
from .in_place import InPlaceCall, is_simple

Caller = Callable[[Run, Sequence[Any]], Any]
_WHOLE = frozenset({int, bool, str, type(None), np.int64, np.int32, np.bool_})
_NUMBERS = frozenset({float, complex, np.float64, np.float32, np.complex128, np.complex64})
_CONSTANT, _GUARDED, _TRACKED = range(3)


class Kernel:
    """What one run knows of a dispatcher."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self.variables = frozen_variables(dispatcher)
        self.arrays = [value for _, value in self.variables if not isinstance(value, float | complex | np.generic)]
        """The variables that may yet be given differentiated data."""
        self.callers: dict[Hashable, Caller] = {}
        self.written: dict[Hashable, set[int]] = {}


@handles_instances(Dispatcher)
def call_kernel(run: Run, dispatcher: Any, /, *args: Any, **keywords: Any) -> Any:
    if dispatcher.targetoptions.get("forceobj"):
        return follow(dispatcher.py_func)(*args, **keywords)
    run.pause()
    try:
        kernel = run.kernels.get(id(dispatcher)) or run.kernels.setdefault(id(dispatcher), Kernel(dispatcher))
        if keywords:
            args = _positional(dispatcher, args, keywords)
        key = _describe(run, args), (kernel.arrays and Reach(run, kernel.arrays).is_tracked) or False
        caller = kernel.callers.get(key) or kernel.callers.setdefault(key, _choose(run, kernel, args, key[0]))
        return caller(run, args)
    finally:
        run.resume()


def _positional(dispatcher: Any, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
    given = Call(dispatcher, args, keywords).originals
    last = max(n for n, parameter in enumerate(parameters_of(dispatcher)) if parameter.name in keywords)
    return tuple(given[: last + 1])


def _describe(run: Run, args: Sequence[Any]) -> tuple[tuple[Any, ...], ...]:
    """For each argument: how far the tape is concerned, how it overlaps earlier ones, and its type."""
    parts: list[tuple[Any, ...]] = []
    regions: list[tuple[int, Region]] = []
    for position, value in enumerate(args):
        kind = type(value)
        if kind is np.ndarray:
            region, overlap = run.memory.locate(value), None
            buffer = region.buffer
            for earlier, other in regions:
                if other.buffer is buffer and other.start < region.end and region.start < other.end:
                    overlap = (
                        earlier
                        if _is_twin(region, other) and overlap is None
                        else overlap
                        if _is_twin(region, other)
                        else -1
                    )
            regions.append((position, region))
            state = _TRACKED if buffer.is_tracked else _GUARDED if buffer.is_guarded else _CONSTANT
            parts.append((state, -1 if region.overlaps_itself else overlap, value.dtype, value.ndim, value.flags.num))
        elif kind in _NUMBERS:
            parts.append((_TRACKED if id(value) in run.cells else _CONSTANT, None, kind))
        elif kind in _WHOLE:
            parts.append((_CONSTANT, None, kind))
        else:
            parts.append(_describe_other(run, value))
    return tuple(parts)


def _is_twin(region: Region, other: Region) -> bool:
    return all(getattr(region, name) == getattr(other, name) for name in ("address", "shape", "strides", "dtype"))


def _describe_other(run: Run, value: Any) -> tuple[Any, ...]:
    reach = Reach(run, [value])
    state = _TRACKED if reach.is_tracked else _GUARDED if any(map(run.memory.guarded, reach.arrays)) else _CONSTANT
    try:
        kind = typeof(value)
    except (ValueError, TypeError, NumbaError):  # a parameter tree, or what the plain call will reject
        kind = object()
    # Only arrays that are arguments by themselves can be lent.
    return state, -1 if reach.arrays or reach.native_objects else None, kind


def _choose(run: Run, kernel: Kernel, args: Sequence[Any], description: Sequence[tuple[Any, ...]]) -> Caller:
    dispatcher, states = kernel.dispatcher, [part[0] for part in description]
    names = [name for name, value in kernel.variables if Reach(run, [value]).is_tracked]
    if _TRACKED not in states and not names:
        if _GUARDED in states:
            return lambda run, args: call_unfollowed(run, dispatcher, args, {})
        return lambda run, args: dispatcher(*args)
    if _only_moves_arrays(dispatcher, args):
        return lambda run, args: dispatcher(*args)
    try:
        return _differentiated(run, kernel, args, description, names)
    except (IradError, NumbaError, TypeError, ValueError) as error:
        # If the function itself does not compile, its plain call raises that.
        return _Refused(dispatcher, error if isinstance(error, IradError) else IradError(str(error)))


def _only_moves_arrays(dispatcher: Any, args: Sequence[Any]) -> bool:
    """The methods of typed lists and dicts, where these hold no numbers of their own."""
    if not str(dispatcher.py_func.__module__).startswith("numba.typed."):
        return False
    return not any(_holds_numbers(typeof(value)) for value in args)


def _holds_numbers(kind: Any) -> bool:
    if isinstance(kind, types.ListType | types.DictType | types.BaseTuple):
        members = (
            [kind.item_type]
            if isinstance(kind, types.ListType)
            else kind.keyvalue_type
            if isinstance(kind, types.DictType)
            else kind
        )
        return any(map(_holds_numbers, members))
    return has_floats(kind) and not isinstance(kind, types.Array | types.ClassInstanceType | types.StructRef)


def _differentiated(
    run: Run, kernel: Kernel, args: Sequence[Any], description: Sequence[tuple[Any, ...]], names: Sequence[str | None]
) -> Caller:
    function = as_dispatcher(kernel.dispatcher)
    if None in names:
        problem = "this kernel reads differentiated data as an attribute of a module, which Numba freezes"
        raise refusal(problem, "Pass it as an argument.", None)
    captured = inputs_of(function, [name for name in names if name])[1] if names else ()
    for variable in captured:
        variable.require_unchanged()
    call = Call(function, args, {})
    options = dataclasses.replace(run.options, tape_limit=None)
    base = Problem(function, tuple(call.types), call.roles(()), captured=captured, options=options)
    base.require_reachable("the result", base.result_type)
    tracked = {n for n, value in enumerate(call.originals) if Reach(run, [value]).is_tracked}
    for position in tracked:
        base.require_reachable(f"`{base.input_names[position]}`", call.types[position])
    overlaps = [part[1] for part in description]
    is_starred = any(isinstance(kind, types.StarArgTuple) for kind in call.types)
    is_plain = all(isinstance(call.types[n], types.Array | types.Number) for n in tracked) and -1 not in overlaps
    is_in_place = is_plain and is_simple(base.result_type) and not (run.tape.is_forward or captured or is_starred)
    twins = {n: first for n, first in enumerate(overlaps) if is_in_place and first is not None}

    def linearized(written: set[int]) -> Linearization:
        outputs = {n for n in written if has_floats(call.types[n]) and has_memory(call.types[n])}
        active = {n for n in tracked | outputs if has_floats(call.types[n])}
        if not (is_in_place and any(isinstance(call.types[n], types.Array) for n in active)):
            return linearization_of(
                dataclasses.replace(base, roles=call.roles(list(active)), outputs=tuple(sorted(outputs)))
            )
        active |= {n for pair in twins.items() for n in pair if active & set(pair)}
        roles = tuple(_role_in_place(kind) if n in active else Role.CONSTANT for n, kind in enumerate(call.types))
        pairs = tuple(((n,), (first,)) for n, first in twins.items())
        return linearization_of(dataclasses.replace(base, roles=roles, twins=pairs))

    def entry_of(linearization: Linearization) -> Any:
        if Role.DUPLICATED in linearization.problem.roles:
            return linearization.forward_in_place()
        return linearization.flat(1).tangent() if run.tape.is_forward else linearization.flat(1).forward()

    # Which arguments are written is known only from a first derivative.
    key = base.argument_types, tuple(twins.items())
    if key not in kernel.written:
        kernel.written[key] = set(entry_of(linearized(set())).derivative.written_arguments)
    linearization = linearized(kernel.written[key])
    if Role.DUPLICATED in linearization.problem.roles:
        return InPlaceCall(linearization, len(call.types) - len(args))
    return BufferedCall(linearization, run.tape.is_forward)


def _role_in_place(kind: Any) -> Role:
    return Role.DUPLICATED if isinstance(kind, types.Array) else Role.INPUT


class _Refused:
    """A kernel without a derivative runs plainly. That is a reason to refuse only if its outputs are used."""

    def __init__(self, dispatcher: Any, error: IradError) -> None:
        self._dispatcher, self._error = dispatcher, error

    def __call__(self, run: Run, args: Sequence[Any]) -> Any:
        error = refusal(
            f"{self._error}\n\nThe driver calls {self._dispatcher.__name__} here:", "", here(), type(self._error)
        )
        arrays = [leaf for leaf, _, _ in leaves_with_slots(args) if isinstance(leaf, np.ndarray) and is_float(leaf)]
        copies = list(map(np.array, arrays))
        result = call_unfollowed(run, _exposed(run, self._dispatcher), args, {}, error)
        if result is None and all(map(is_identical, arrays, copies)):  # it has written the numbers that were there
            run.tape.block(list(map(run.memory.track, arrays)), error)
        return result


def _exposed(run: Run, dispatcher: Any) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        run.exposures += 1  # its variables may be all that is differentiated
        return dispatcher(*args)

    return call
