"""Numba dispatchers whose specialisations are written by irad."""

import inspect
import types as python_types
import uuid
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from numba import njit, typeof
from numba.core import errors, sigutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.extending import intrinsic
from numba.core.typing import signature
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from .._capture.capture import forget_callers_of
from .._capture.context import TextLibrary, written_function
from .._capture.level import Level
from .._compat.dispatchers import can_compile, kernel_function, parameter_names
from .._compat.interrupts import safe_interrupts
from .._errors import IradError
from .._functions.advice import explain_call, for_non_function
from .._functions.arguments import Selector, inputs_of
from .._functions.captured import Captured, source_of
from .._functions.fingerprint import Uncacheable
from .._functions.frozen import compiling_now
from .._functions.overloads import resolve_overload
from .._functions.pickling import RESTORERS, make_portable
from .._functions.plain import freeze_with, home_of, notice_recompiles
from .._functions.rule import Rule, rule_of, set_rule, source_lines
from .._functions.tree_dispatch import TreeDispatcher
from .._functions.watch import OtherResultType, Watch, compilation, note
from .._tree.byte_order import require_native_order
from .._tree.leaves import Typed, has_floats, pack, with_default
from ..passes.interface import Role
from .cache.files import CacheFile, caching_in, folder_for
from .cache.overloads import StoredOverload, save_overload
from .derivative import CompiledDerivative
from .front_ends import front_end_of
from .guard import Guard, SharedGuard
from .options import DEFAULTS, Options
from .problem import Problem, require_floats
from .selection import Selection

Emit = Callable[[Any, Any, Typed], Any]
"""Takes a context, a builder and the tuple of arguments; returns a new reference to the result."""


@dataclass(frozen=True)
class Specialization:
    result_type: Any
    emit: Emit
    derivatives: Sequence[CompiledDerivative] = ()
    watches: Sequence[Watch] = ()

    def lower(self, guard: Guard | None, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        """Numba leaks what a function holds when it raises, so meanwhile only the caller holds the arguments."""
        arguments = sig.args[0], args[0]
        context.nrt.decref(builder, *arguments)
        if guard:
            guard.emit(context, builder)
        result = self.emit(context, builder, arguments)
        context.nrt.incref(builder, *arguments)
        return result


@dataclass(frozen=True)
class NewRule:
    dispatcher: Any
    lines: set[tuple[str, int]]
    changes_pullbacks: bool
    """Pullbacks have no use for a first forward rule beside the reverse one that they were made with."""

    def concerns(self, derivative: CompiledDerivative) -> bool:
        """Whether it passes through the function, or through another with the same lines."""
        return any(self.lines & used for used in derivative.program.user_functions)


class _Follower(Protocol):
    def notice_rule(self, rule: NewRule) -> None: ...


_followers: weakref.WeakSet[_Follower] = weakref.WeakSet()


@global_compiler_lock
def follow_rules(follower: _Follower) -> None:
    _followers.add(follower)


def as_dispatcher(function: Any, **options: Any) -> Any:
    if isinstance(function, Dispatcher):
        notice_recompiles(function)
        return make_portable(function)
    if isinstance(function, DUFunc | GUFunc):
        function = _caller_of(function)
    if front_end := front_end_of(function):
        raise IradError(f"this is for CPU functions, and {function!r} is {front_end.kind}. {front_end.advice}")
    if hasattr(function, "inspect_llvm"):
        raise IradError(
            f"{function!r} cannot be differentiated again. Nest the transforms without sparse=True, which can."
        )
    if not isinstance(function, python_types.FunctionType):
        advice = for_non_function(function)
        raise TypeError(f"expected a Python function or a Numba dispatcher, not {type(function).__name__}. {advice}")
    return home_of(function, **options)


@global_compiler_lock
def adopt_rule(dispatcher: Any, rule: Rule) -> None:
    """Derivatives that pass through the function compile again on their next call, from compiled code too."""
    earlier, lines = rule_of(dispatcher), source_lines(dispatcher)
    set_rule(dispatcher, rule)
    freeze_with(dispatcher)
    changes_pullbacks = not earlier or replace(rule, pushforwards=earlier.pushforwards and rule.pushforwards) != earlier
    for follower in list(_followers):
        follower.notice_rule(NewRule(dispatcher, lines, changes_pullbacks))


RESTORERS.as_dispatcher, RESTORERS.adopt_rule = as_dispatcher, adopt_rule


def inputs_named(function: Any, wrt: Selector) -> tuple[Selection, tuple[Captured, ...]]:
    positions, captured = inputs_of(function, wrt)
    return Selection(positions, isinstance(wrt, tuple | list)), captured


def _caller_of(ufunc: Any) -> Any:
    """A function with the parameters of a `vectorize` or `guvectorize` kernel, which calls the whole ufunc."""
    if "_irad_caller" not in vars(ufunc):
        ufunc._irad_caller = forwarder(kernel_function(ufunc), njit(lambda arguments: ufunc(*arguments)))
        ufunc._irad_caller._irad_ufunc = ufunc
    return ufunc._irad_caller


class Generated(TreeDispatcher):
    """Has the parameters of `model`. It is an ordinary dispatcher, so compiled code can call it too."""

    def __init__(self, model: Callable[..., Any], nogil: bool) -> None:
        self._specializations: dict[tuple[Any, ...], Specialization] = {}
        self._derivatives: dict[tuple[Any, ...], Sequence[CompiledDerivative]] = {}
        self._retired: list[object] = []
        options = {"nopython": True, "nogil": nogil, "no_cfunc_wrapper": True}
        super().__init__(forwarder(model, None), targetoptions=options)
        follow_rules(self)

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        raise NotImplementedError

    @global_compiler_lock
    @safe_interrupts()
    def compile(self, sig: Any) -> Any:
        argument_types = tuple(sigutils.normalize_signature(sig)[0])
        if argument_types not in self.overloads:
            chosen = self.specialization(argument_types)
            lower = partial(chosen.lower, self._guard(argument_types, chosen.watches))

            def typer(typing_context: Any, arguments: Any) -> tuple[Any, Callable[..., Any]]:
                return signature(chosen.result_type, arguments), lower

            self.compile_from(forwarder(self.py_func, intrinsic(typer)))
        return super().compile(sig)

    @global_compiler_lock
    def specialization(self, argument_types: tuple[Any, ...]) -> Specialization:
        self._refresh()
        if argument_types not in self._specializations:
            with compiling_now(), compilation() as watches, caching_in(self._cache_folder()):
                chosen = self.specialize(argument_types)
            self._derivatives[argument_types] = chosen.derivatives
            self._specializations[argument_types] = replace(chosen, watches=watches)
        note(*self._specializations[argument_types].watches)
        return self._specializations[argument_types]

    def _guard(self, argument_types: tuple[Any, ...], watches: Sequence[Watch], name: str = "") -> Guard | None:
        """Only what compiled code can call needs one."""
        return None

    def _cache_folder(self) -> str | None:
        return None

    def _refresh(self) -> None:
        if not all(watch.holds() for each in self._specializations.values() for watch in each.watches):
            self._forget()

    @property
    def compiled_derivatives(self) -> list[CompiledDerivative]:
        return [derivative for each in self._derivatives.values() for derivative in each]

    def notice_rule(self, rule: NewRule) -> None:
        if any(not each or any(map(rule.concerns, each)) for each in self._derivatives.values()):
            self._forget()

    def _forget(self) -> None:
        self._retired.append((dict(self.overloads), self._specializations))
        self._specializations, self._derivatives = {}, {}
        self.drop_overloads()

    @global_compiler_lock
    def recompile(self) -> None:
        signatures = list(self.overloads)
        self._forget()
        for each in signatures:
            self.compile(each)

    def inspect_llvm(self, signature: Any = None) -> Any:
        """The optimised LLVM IR of the derivative for one signature, or a dict of them all."""
        return self._inspect(signature, lambda library: library.get_llvm_str())

    def inspect_asm(self, signature: Any = None) -> Any:
        """The assembly of the derivative for one signature, or a dict of them all."""
        return self._inspect(signature, lambda library: library.get_asm_str())

    def _inspect(self, signature: Sequence[Any] | None, show: Callable[[Any], str]) -> Any:
        if signature is None:
            return {each: self._inspect(each, show) for each in self.signatures}
        return show(self._library_of(tuple(signature)))

    def _library_of(self, signature: tuple[Any, ...]) -> Any:
        derivatives = self._derivatives[signature]
        return derivatives[-1].library if derivatives else self.overloads[signature].library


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


def model_with(parameters: Sequence[inspect.Parameter], original: Callable[..., Any] | None = None) -> Any:
    def model() -> None: ...

    if original:
        model.__name__, model.__qualname__, model.__doc__ = original.__name__, original.__qualname__, original.__doc__
    model.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return model


def given_type(type: Any) -> Any:
    """The type of an argument's value, also where a default stands in for it."""
    return typeof(type.value) if isinstance(type, types.Omitted) else types.unliteral(type)


def forwarder(model: Callable[..., Any], target: Any) -> Callable[..., Any]:
    """`def f(<the model's parameters>): return target((<all of them>,))`.

    The source is made of placeholders, and the names go in afterwards, so that none of the user's text is run.
    """
    parameters = list(inspect.signature(model, follow_wrapped=False).parameters.values())
    names = [f"p{position}" for position in range(len(parameters))]
    header = ", ".join("*" * (p.kind is p.VAR_POSITIONAL) + name for p, name in zip(parameters, names, strict=True))
    namespace = {"irad_target": target, "__name__": "irad"}
    exec(f"def forward({header}): return irad_target(({''.join(name + ', ' for name in names)}))", namespace)
    function: Any = namespace["forward"]
    function.__code__ = function.__code__.replace(co_varnames=tuple(parameter.name for parameter in parameters))
    function.__defaults__ = tuple(p.default for p in parameters if p.default is not p.empty) or None
    function.__name__, function.__qualname__, function.__doc__ = model.__name__, model.__qualname__, model.__doc__
    return function  # type: ignore[no-any-return]
