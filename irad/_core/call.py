"""A call from Python, with its arguments matched to the function's parameters."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from numba import typeof
from numba.core import types

from .._functions.arguments import parameters_of
from .._tree.native import to_native
from ..passes.interface import Role


class Call:
    """One entry per parameter: `*args` are gathered in a tuple, and defaults stay omitted unless they are wanted."""

    def __init__(
        self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any], wanted: Sequence[int] = ()
    ) -> None:
        parameters = parameters_of(function)
        signature = inspect.Signature(parameters)
        positional = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        by_keyword = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        if 0 < len(args) - positional <= len(by_keyword):  # Numba takes these by position too
            args, keywords = args[:positional], dict(zip(by_keyword, args[positional:], strict=False), **keywords)
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            error.add_note(
                f"Pass the arguments of {function.__name__}({', '.join(signature.parameters)}), and no more."
            )
            raise
        self.originals = [given.get(p.name, () if p.kind is p.VAR_POSITIONAL else p.default) for p in parameters]
        self.values = list(map(to_native, self.originals))
        self.types = list(map(typeof, self.values))
        for position, parameter in enumerate(parameters):
            if parameter.kind is parameter.VAR_POSITIONAL:
                self.types[position] = types.StarArgTuple(list(self.types[position]))
            elif parameter.name not in given and position not in wanted:
                self.values[position], self.types[position] = None, types.Omitted(parameter.default)

    def roles(self, inputs: Sequence[int]) -> tuple[Role, ...]:
        return tuple(Role.INPUT if position in inputs else Role.CONSTANT for position in range(len(self.types)))

    def with_argument(self, position: int, value: Any) -> "Call":
        """The same call of a function that has one more parameter."""
        call, native = copy.copy(self), to_native(value)
        call.originals, call.values, call.types = (
            [*items[:position], new, *items[position:]]
            for items, new in ((self.originals, value), (self.values, native), (self.types, typeof(native)))
        )
        return call
