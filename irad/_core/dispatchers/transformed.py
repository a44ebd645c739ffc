"""The base of the transforms' dispatchers: they follow their function, nest, and keep their code on disk."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from numba import typeof
from numba.core import errors, sigutils, types
from numba.core.dispatcher import Dispatcher

from ..._capture.capture import forget_callers_of
from ..._capture.context import TextLibrary, written_function
from ..._capture.level import Level
from ..._compat.dispatchers import can_compile, parameter_names
from ..._compat.interrupts import safe_interrupts
from ..._functions.advice import explain_call
from ..._functions.captured import Captured, source_of
from ..._functions.fingerprint import Uncacheable
from ..._functions.frozen import compiling_now
from ..._functions.overloads import resolve_overload
from ..._functions.watch import OtherResultType, Watch, note
from ..._tree.byte_order import require_native_order
from ..._tree.leaves import has_floats, pack, with_default
from ...passes.interface import Role
from ..cache.files import CacheFile, folder_for
from ..cache.overloads import StoredOverload, save_overload
from ..options import DEFAULTS, Options
from ..problem import Problem, require_floats
from .generated import Generated, Specialization
from .guard import Guard, SharedGuard


class Transformed(Generated):
    """The derivative of `differentiated` for the inputs at `positions`. It can be differentiated again."""

    def __init__(
        self,
        function: Any,
        model: Callable[..., Any],
        positions: tuple[int, ...],
        captured: tuple[Captured, ...],
        options: Options = DEFAULTS,
    ) -> None:
        self.options = options
        self.differentiated, self._positions, self._captured = function, positions, captured
        self._guards: dict[tuple[Any, ...], Guard] = {}
        self._every_guard: list[Guard] = []
        self._result_types: dict[tuple[Any, ...], Any] = {}
        super().__init__(model, nogil=bool(function.targetoptions.get("nogil")))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._layouts and not keywords and (call := self.shortcut(args)):
            return call(*args)
        require_native_order((*args, *keywords.values()) if keywords else args)
        try:
            return Dispatcher.__call__(self, *args, **keywords)
        except (TypeError, errors.NumbaTypeError) as error:
            explain_call(error, self, args, keywords)
            raise
        except OtherResultType as error:
            if error.derivative is not self:
                raise
        except SharedGuard:
            self._forget()
        return Dispatcher.__call__(self, *args, **keywords)

    @property
    def cache_key(self) -> object:
        """With the function, its `repr` tells this from any other derivative."""
        names = [variable.name for variable in self._captured]
        return type(self).__name__, self._positions, names, replace(self.options, cache=False)

    def _cache_folder(self) -> str | None:
        return folder_for(self, self.options)

    def compile(self, sig: Any) -> Any:
        argument_types = tuple(sigutils.normalize_signature(sig)[0])
        with compiling_now(), safe_interrupts():
            if argument_types not in self.overloads and (folder := self._cache_folder()):
                self._compile_through_disk(argument_types, folder)
            return super().compile(sig)

    def _compile_through_disk(self, argument_types: tuple[Any, ...], folder: str) -> None:
        with suppress(Uncacheable):  # which the derivative reports, if it concerns that too
            file = CacheFile(folder, self, argument_types, (), "call")
            if file.leaves_variables_unfrozen():
                return
            stored: StoredOverload | None = file.read()
            if stored and stored.argument_types == argument_types and self._install(stored, file):
                return
            name = self.py_func.__qualname__
            self.py_func.__qualname__ += f"_{uuid.uuid4().hex}"  # its symbols must not clash with a later process's
            try:
                super().compile(argument_types)
            finally:
                self.py_func.__qualname__ = name
            guard, derivatives = self._guards[argument_types], self._derivatives[argument_types]
            save_overload(file, self.overloads[argument_types], guard.name, derivatives)

    def _install(self, stored: StoredOverload, file: CacheFile) -> bool:
        argument_types = stored.argument_types
        if (derivatives := stored.load_derivatives()) is None:
            return False
        for number, (name, derivative) in enumerate(derivatives):
            replace(derivative, compile_fallback=partial(self._compile_fallback, argument_types, number)).publish(name)
        self._guard(argument_types, [*file.watches(), *self._captured_watches()], stored.guard)
        result = stored.load(file)
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.add_overload(result)
        self._derivatives[argument_types] = [derivative for _, derivative in derivatives]
        self.count_cache_hit(argument_types)
        return True

    def _compile_fallback(self, argument_types: tuple[Any, ...], number: int) -> int:
        compile_fallback = self.specialization(argument_types).derivatives[number].compile_fallback
        assert compile_fallback is not None
        return int(compile_fallback())

    def get_call_template(self, args: Any, kws: Any) -> Any:
        self._refresh()
        return super().get_call_template(args, kws)

    def get_overload(self, sig: Any) -> Any:
        """An outer derivative lowers a compiled caller again, perhaps after this one has been forgotten."""
        return self.compile(tuple(sigutils.normalize_signature(sig)[0]))

    def require_signature(self, sig: Any) -> None:
        self._refresh()
        self.compile(sig.args)
        if self.overloads[tuple(sig.args)].signature.return_type != sig.return_type:
            raise OtherResultType(self)

    def _guard(self, argument_types: tuple[Any, ...], watches: Sequence[Watch], name: str = "") -> Guard | None:
        renew = partial(self._renew, argument_types, self._result_types)
        guard = self._guards[argument_types] = Guard(watches, renew, name)
        self._every_guard.append(guard)
        return guard

    def _captured_watches(self) -> list[Watch]:
        """These hold or raise, since a dispatcher cannot follow its variables."""
        for variable in self._captured:
            variable.require_unchanged()
        return [Watch(variable.require_unchanged, [variable.home], variable.arrays) for variable in self._captured]

    def _renew(self, argument_types: tuple[Any, ...], result_types: dict[tuple[Any, ...], Any]) -> int:
        if argument_types in self._guards and self._guards[argument_types].is_retired:
            self._forget()
        address = self.address_for(argument_types)
        if self.overloads[argument_types].signature.return_type != result_types[argument_types]:
            raise OtherResultType(self)
        return address

    def address_for(self, argument_types: tuple[Any, ...]) -> int:
        self._refresh()
        self.compile(argument_types)
        result = self.overloads[argument_types]
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    def add_overload(self, result: Any) -> None:
        self._result_types[tuple(result.signature.args)] = result.signature.return_type
        if guard := self._guards.get(tuple(result.signature.args)):
            guard.overload = self, result
        super().add_overload(result)

    def _forget(self) -> None:
        for guard in self._every_guard:  # the older ones too, so that they skip the links between
            guard.retire()
        self._guards, self._result_types = {}, {}
        forget_callers_of([result.library for result in self.overloads.values()])
        super()._forget()

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        raise NotImplementedError

    def as_text(self, compiled: Any, outer: Level) -> TextLibrary:
        """What an outer derivative captures in place of one compiled overload."""
        sig = compiled.signature
        self.require_signature(sig)
        chosen = self.specialize(tuple(sig.args), outer)
        with written_function(compiled.fndesc.mangled_name, sig) as (context, builder, args):
            library: TextLibrary = context.active_code_library
            given = [with_default(context, builder, arg) for arg in zip(sig.args, args, strict=True)]
            result = chosen.emit(context, builder, pack(context, builder, given))
            result = context.cast(builder, result, chosen.result_type, sig.return_type)
            context.call_conv.return_value(builder, context.get_return_value(builder, sig.return_type, result))
        return library

    def _describe(self, transform: str, as_tuple: bool) -> str:
        function = self.differentiated
        inputs = [*parameter_names(function), *(variable.name for variable in self._captured)]
        names = tuple(inputs[position] for position in self._positions)
        function = function.differentiated if transform == "hvp" else function
        name = repr(function) if isinstance(function, Transformed) else function.__name__
        return f"irad.{transform}({name}, wrt={names if as_tuple else names[0]!r})"

    def _posed(self, argument_types: tuple[Any, ...], outer: Level | None, outputs: Sequence[int] = ()) -> Problem:
        """The defaults of inputs and `outputs` are passed like any other value."""
        function, captured = self.differentiated, self._captured
        note(*self._captured_watches())
        roles = tuple(Role.INPUT if n in self._positions else Role.CONSTANT for n in range(len(argument_types)))
        passed_always = {*self._positions, *outputs}
        chosen = [given_type(type) if n in passed_always else type for n, type in enumerate(argument_types)]
        if not can_compile(function):  # an explicit signature may turn an integer into a float
            declared = resolve_overload(function, tuple(chosen)).signature.args
            chosen = list(map(_as_declared, chosen, declared))
        passed = [part.dispatcher for type in argument_types for part in _functions_in(type)]
        sources = list(map(source_of, [function, *passed]))
        for variable in outer.captured if outer else ():  # as inputs here too, they are not compiled in as constants
            if any(map(variable.is_read_by, sources)) and not any(map(variable.is_same, captured)):
                captured += (variable,)
        problem = Problem(function, tuple(chosen), roles, captured=captured, options=self.options)
        require_floats(problem)
        return problem


def _as_declared(given: Any, declared: Any) -> Any:
    """An address stays an integer, so that the passes see where the pointer comes from."""
    return given if has_floats(given) or declared == types.voidptr else declared


def _functions_in(type: Any) -> list[Any]:
    if isinstance(type, types.BaseTuple):
        return [found for member in type for found in _functions_in(member)]
    return [type] if isinstance(type, types.Dispatcher) else []


def given_type(type: Any) -> Any:
    """The type of an argument's value, also where a default stands in for it."""
    return typeof(type.value) if isinstance(type, types.Omitted) else types.unliteral(type)
