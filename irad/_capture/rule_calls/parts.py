"""Compiles one part of a rule, such as a pullback or a residual, and emits calls of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import cgutils, errors, imputils, types

from ..._errors import definition_of, refusal
from ..._functions.captured import is_stable
from ..._functions.overloads import resolve_overload
from ..._runtime.link import fixed_addresses
from ..._tree.leaves import Typed, holds


@dataclass(frozen=True, eq=False)
class CompiledPart:
    dispatcher: Any
    overload: Any
    folded: tuple[Any, ...]
    """The type of each parameter, with defaults added and the rest gathered for `*args`."""

    @classmethod
    def of(cls, dispatcher: Any, argument_types: Sequence[Any], title: str) -> "CompiledPart":
        """`title` names the part in a refusal."""
        try:
            folded = tuple(dispatcher.fold_argument_types(tuple(argument_types), {})[1])
            return cls(dispatcher, resolve_overload(dispatcher, folded), folded)
        except errors.TypingError as error:
            problem = f"{title} does not compile for ({', '.join(map(str, argument_types))})"
            raise refusal(problem, f"Numba says:\n{error}", definition_of(dispatcher.py_func)) from None

    @property
    def result_type(self) -> Any:
        return self.overload.signature.return_type

    @property
    def is_worth_linking(self) -> bool:
        """A library's rule for arrays is large, and gains nothing from being optimised again inside its caller."""
        takes_arrays = any(holds(type, types.Array) for type in self.folded)
        is_librarys = is_stable(self.dispatcher.py_func.__module__) and not fixed_addresses(self.overload.library)
        return not (is_librarys and takes_arrays)

    def try_call(self, context: Any, builder: Any, args: Sequence[Typed], links: bool = True) -> tuple[Any, Typed]:
        """Numba's status, and unless that is an error a new reference to the result.

        Unless it `links` a copy of the part, it calls the one that is compiled already.
        """
        sig = self.overload.signature
        values = [value for _, value in args] + [None] * (len(self.folded) - len(args))
        if isinstance(self.folded[-1], types.StarArgTuple | types.StarArgUniTuple):
            named = len(self.folded) - 1
            values[named:] = [context.make_tuple(builder, self.folded[-1], values[named:])]
        cast = [context.cast(builder, *each) for each in zip(values, self.folded, sig.args, strict=True)]
        if links:
            context.add_linking_libs([self.overload.library])
        status, value = context.call_internal_no_propagate(builder, self.overload.fndesc, sig, cast)
        return status, (sig.return_type, imputils.fix_returning_optional(context, builder, sig, status, value))

    def call(self, context: Any, builder: Any, args: Sequence[Typed]) -> Typed:
        """A new reference to the result. An exception is passed on."""
        status, returned = self.try_call(context, builder, args)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return returned


def call_own(context: Any, builder: Any, dispatcher: Any, args: Sequence[Typed]) -> Typed:
    """Compiles one of irad's own functions for exactly these types, and calls it."""
    argument_types = tuple(type for type, _ in args)
    part = CompiledPart(dispatcher, resolve_overload(dispatcher, argument_types), argument_types)
    return part.call(context, builder, args)
