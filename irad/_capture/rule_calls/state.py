"""What a rule has to find as it was when the function was called, although a copy of an argument would not do.

A random generator is wound back for the rule, and then put as it was, so that the rule's draws leave no trace.
"""

import dis
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numba.core import types
from numba.np.arrayobj import populate_array

from ..._compat.libraries import linking_module
from ..._compat.values import value_of
from ..._emit import markers
from ..._emit.externals import RANDOM_STATES
from ..._errors import IradError
from ..._functions.captured import current_value, outside_names, readers
from ..._functions.rule import codes_in
from ..._runtime.link import LATE_PREFIX
from ..._tree.leaves import Path, Typed, holds, leaves_of, member_of
from ...passes.interface import ReplayPolicy
from ..extents import state_size

GENERATORS = (types.NumPyRandomGeneratorType, types.NumPyRandomBitGeneratorType)
_BYTES = types.Array(types.uint8, 1, "C")
_BRING_CODE = (types.Callable, types.ClassInstanceType, types.StructRef)


@dataclass(frozen=True)
class ThreadState:
    """That of `np.random` or of `random`, on the running thread."""

    symbol: str
    size: int

    def view(self, context: Any, builder: Any) -> Typed:
        return bytes_at(
            context, builder, markers.call(builder, self.symbol, [], markers.POINTER), markers.I64(self.size)
        )


@dataclass(frozen=True)
class GeneratorState:
    position: int
    path: Path

    def view(self, context: Any, builder: Any, args: list[Typed], size: Any) -> Typed:
        address = builder.inttoptr(self._bits(context, builder, args).state_address, markers.POINTER)
        return bytes_at(context, builder, address, size)

    def size(self, context: Any, builder: Any, args: list[Typed], error: IradError) -> Any:
        bits = self._bits(context, builder, args)

        def emit(inner: Any, values: list[Any]) -> Any:
            return state_size(context, inner, values[0], values[1], error)

        return context.outline(builder, types.int64, [bits.parent, bits.state_address], emit, [], ReplayPolicy.RUNS)

    def _bits(self, context: Any, builder: Any, args: list[Typed]) -> Any:
        type, value = member_of(builder, args[self.position], self.path)
        if isinstance(type, types.NumPyRandomGeneratorType):
            value = context.make_helper(builder, type, value).bit_generator
        return context.make_helper(builder, types.NumPyRandomBitGeneratorType("bit_generator"), value)


@dataclass(frozen=True)
class LinkedState:
    """What the links of a recursive type lead to. They may run in circles, so irad keeps only a checksum."""

    position: int


@dataclass(frozen=True)
class Overlap:
    """Whether an `out` array has overlapped another argument, to some effect. It counts only if the rule is needed."""

    problem: str
    advice = "Pass a copy of what it reads, or write a function of one array and give that the rule."


EntryState = ThreadState | GeneratorState | LinkedState | Overlap
# Numba's internal generator only hashes NaNs.
_THREAD_STATES = [ThreadState(symbol, size) for symbol, size in RANDOM_STATES if "internal" not in symbol]


def draws_by_name(compiled: Any) -> list[ThreadState]:
    names = {function.name for function in linking_module(compiled.library).functions}
    return [state for state in _THREAD_STATES if state.symbol in names]


def thread_states_of(compiled: Any) -> list[ThreadState]:
    """Those that a compiled function may draw from. A derivative that it calls is known only by its address."""
    variables = linking_module(compiled.library).global_variables
    if any(variable.name.startswith(LATE_PREFIX) for variable in variables):
        return _THREAD_STATES
    return draws_by_name(compiled)


def generators_used_by(rules: Iterable[Any], argument_types: list[Any]) -> list[GeneratorState]:
    return [
        GeneratorState(position, leaf.path)
        for position, type in enumerate(argument_types)
        for leaf in leaves_of(type, "")
        if isinstance(leaf.type, GENERATORS) and any(uses_argument(rule, position) for rule in rules)
    ]


def uses_argument(dispatcher: Any, position: int) -> bool:
    code = dispatcher.py_func.__code__
    if position >= code.co_argcount:
        return bool(code.co_flags & inspect.CO_VARARGS)
    name = code.co_varnames[position]
    steps = dis.get_instructions(code)
    loaded = (step.argval for step in steps if "LOAD_FAST" in step.opname)
    return name in code.co_cellvars or any(name in (each if isinstance(each, tuple) else (each,)) for each in loaded)


def may_draw(rules: Iterable[Any], argument_types: list[Any]) -> bool:
    """A guess from the source, ahead of compiling them. It spares the tape a generator's state per call."""
    functions = [function for rule in rules for function in readers(rule.py_func)]
    names = [name for function in functions for code in codes_in(function.__code__) for name in code.co_names]
    values = [current_value(function, name) for function in functions for name in outside_names(function)]
    owners = [getattr(value, "__self__", value) for value in values]  # `normal` is a method of NumPy's generator
    names += [owner.__name__ if inspect.ismodule(owner) else type(owner).__module__ for owner in owners]
    return any("random" in name for name in names) or any(holds(type, _BRING_CODE) for type in argument_types)


def bytes_at(context: Any, builder: Any, address: Any, size: Any) -> Typed:
    array = context.make_array(_BYTES)(context, builder)
    one = markers.I64(1)
    populate_array(array, markers.raw(builder, address), [size], [one], one, meminfo=None)
    return _BYTES, value_of(array)
