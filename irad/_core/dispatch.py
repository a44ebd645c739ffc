"""Numba dispatchers whose specialisations are written by irad."""

import inspect
import types as python_types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
from .._compat.interrupts import safe_interrupts
from .._errors import IradError
from .._functions.advice import explain_call
from .._functions.arguments import cuda_back_end
from .._functions.captured import Captured, source_of
from .._functions.fingerprint import Fingerprint
from .._functions.overloads import resolve_overload
from .._functions.pickling import make_portable
from .._functions.plain import Plain, freeze_with, home_of, notice_recompiles
from .._functions.rule import Rule, rule_of, set_rule, source_lines
from .._functions.tree_dispatch import TreeDispatcher
from .._functions.variables import watch_over
from .._functions.watch import OtherResultType, Watch, compilation, note
from .._tree.byte_order import require_native_order
from .._tree.leaves import Typed, has_floats, pack, with_default
from ..passes.interface import Role
from .derivative import CompiledDerivative
from .front_ends import front_end_of
from .guard import Guard, SharedGuard
from .problem import Problem, require_floats

Emit = Callable[[Any, Any, Typed], Any]
"""Takes a context, a builder and the tuple of arguments; returns a new reference to the result."""


@dataclass(frozen=True)
class Specialization:
    result_type: Any
    emit: Emit
    adjoint: CompiledDerivative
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


_everything_generated: weakref.WeakSet["Generated"] = weakref.WeakSet()


def as_dispatcher(function: Any, **options: Any) -> Any:
    if isinstance(function, Dispatcher):
        notice_recompiles(function)
        return make_portable(function)
    if isinstance(function, DUFunc | GUFunc):
        function = _caller_of(function)
    if front_end := front_end_of(function):
        raise IradError(f"this is for CPU functions, and {function!r} is {front_end.kind}. {front_end.advice}")
    if cuda_back_end(function):
        advice = "Kernels take autodiff, and device functions grad, value_and_grad, jvp and hvp."
        raise IradError(f"this is for CPU functions, and {function!r} belongs to numba.cuda. {advice}")
    if hasattr(function, "inspect_llvm"):
        raise IradError(f"{function!r} cannot be differentiated again. Nest grad, jvp and hvp, which can.")
    if not isinstance(function, python_types.FunctionType):
        wrap = "Call it from a function of your own, such as `lambda x: np.sin(x)`, that Numba can compile."
        advice = wrap if callable(function) else "Pass the function itself, as in irad.grad(f)(x), not its result."
        raise TypeError(f"expected a Python function or a Numba dispatcher, not {type(function).__name__}. {advice}")
    return home_of(function, **options)


@global_compiler_lock
def adopt_rule(dispatcher: Any, rule: Rule) -> None:
    """Derivatives that pass through the function compile again on their next call, from compiled code too."""
    earlier, lines = rule_of(dispatcher), source_lines(dispatcher)
    set_rule(dispatcher, rule)
    freeze_with(dispatcher)
    # Pullbacks have no use for a first forward rule beside the reverse one that they were made with.
    changes_pullbacks = not earlier or replace(rule, pushforwards=earlier.pushforwards and rule.pushforwards) != earlier
    for generated in list(_everything_generated):
        if any(lines & used for adjoint in generated.adjoints() for used in adjoint.program.user_functions):
            generated.notice_rule(dispatcher, changes_pullbacks)


def _caller_of(ufunc: Any) -> Any:
    """A function with the parameters of a `vectorize` or `guvectorize` kernel, which calls the whole ufunc."""
    if "_irad_caller" not in vars(ufunc):
        kernel = ufunc._dispatcher if isinstance(ufunc, DUFunc) else ufunc.gufunc_builder
        ufunc._irad_caller = forwarder(kernel.py_func, njit(lambda arguments: ufunc(*arguments)))
        ufunc._irad_caller._irad_ufunc = ufunc
    return ufunc._irad_caller


class Generated(TreeDispatcher):
    """Has the parameters of `model`. It is an ordinary dispatcher, so compiled code can call it too."""

    _symbol = ""

    def __init__(self, model: Callable[..., Any], nogil: bool) -> None:
        self._specializations: dict[tuple[Any, ...], Specialization] = {}
        self._retired: list[object] = []
        options = {"nopython": True, "nogil": nogil, "no_cfunc_wrapper": True}
        super().__init__(forwarder(model, None), targetoptions=options)
        _everything_generated.add(self)

    def specialize(self, argument_types: tuple[Any, ...]) -> Specialization:
        raise NotImplementedError

    @global_compiler_lock
    @safe_interrupts()
    def compile(self, sig: Any) -> Any:
        argument_types = tuple(sigutils.normalize_signature(sig)[0])
        if argument_types not in self.overloads:
            chosen = self.specialization(argument_types)
            lower = partial(chosen.lower, self._guard(argument_types, self._symbol, chosen.watches))

            def typer(typing_context: Any, arguments: Any) -> tuple[Any, Callable[..., Any]]:
                return signature(chosen.result_type, arguments), lower

            self._compiler.py_func = forwarder(self.py_func, intrinsic(typer))
        return super().compile(sig)

    @global_compiler_lock
    def specialization(self, argument_types: tuple[Any, ...]) -> Specialization:
        self._refresh()
        if argument_types not in self._specializations:
            with compilation() as watches:
                chosen = self.specialize(argument_types)
            self._specializations[argument_types] = replace(chosen, watches=watches)
        note(*self._specializations[argument_types].watches)
        return self._specializations[argument_types]

    def _guard(self, argument_types: tuple[Any, ...], name: str, watches: Sequence[Watch]) -> Guard | None:
        """Only what compiled code can call needs one."""
        return None

    def _refresh(self) -> None:
        if not all(watch.holds() for each in self._specializations.values() for watch in each.watches):
            self._forget()

    def adjoints(self) -> list[CompiledDerivative]:
        return [each.adjoint for each in self._specializations.values()]

    def notice_rule(self, dispatcher: Any, changes_pullbacks: bool) -> None:
        """`dispatcher`, or another function with the same lines, is a part of this, and has a new rule."""
        self._forget()

    def _forget(self) -> None:
        self._retired.append((dict(self.overloads), self._specializations))
        self._specializations = {}
        self._reset_overloads()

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
        return self._specializations[signature].adjoint.library


class Transformed(Generated):
    """The derivative of `differentiated` for the inputs at `positions`. It can be differentiated again."""

    def __init__(
        self, function: Any, model: Callable[..., Any], positions: tuple[int, ...], captured: tuple[Captured, ...]
    ) -> None:
        self.differentiated, self._positions, self._captured = function, positions, captured
        self._guards: dict[tuple[Any, ...], Guard] = {}
        self._every_guard: list[Guard] = []
        self._result_types: dict[tuple[Any, ...], Any] = {}
        super().__init__(model, nogil=bool(function.targetoptions.get("nogil")))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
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

    def _guard(self, argument_types: tuple[Any, ...], name: str, watches: Sequence[Watch]) -> Guard:
        renew = partial(self._renew, argument_types, self._result_types)
        guard = self._guards[argument_types] = Guard(name, watches, renew)
        self._every_guard.append(guard)
        return guard

    def guard_loaded(self, argument_types: tuple[Any, ...], name: str) -> None:
        """For code from the disk cache, which has not been through the compilation that finds what to watch."""
        plain = [each for each in Fingerprint(self).dispatchers if isinstance(each, Plain)]
        watches = [watch_over(each.py_func, each.ignored) for each in plain]
        self._guard(argument_types, name, [*watches, *self._captured_watches()])

    def _captured_watches(self) -> list[Watch]:
        """These hold or raise, since a dispatcher cannot follow its variables."""
        for variable in self._captured:
            variable.require_unchanged()
        return [Watch(variable.require_unchanged, [variable.home], variable.arrays) for variable in self._captured]

    def _renew(self, argument_types: tuple[Any, ...], result_types: dict[tuple[Any, ...], Any]) -> int:
        if argument_types in self._guards and self._guards[argument_types].is_retired:
            self._forget()
        self._refresh()
        self.compile(argument_types)
        result = self.overloads[argument_types]
        if result.signature.return_type != result_types[argument_types]:
            raise OtherResultType(self)
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    def add_overload(self, result: Any) -> None:
        self._result_types[tuple(result.signature.args)] = result.signature.return_type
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
        inputs = [*function._compiler.pysig.parameters, *(variable.name for variable in self._captured)]
        names = tuple(inputs[position] for position in self._positions)
        function = function.differentiated if transform == "hvp" else function
        name = repr(function) if isinstance(function, Transformed) else function.__name__
        return f"irad.{transform}({name}, wrt={names if as_tuple else names[0]!r})"

    def _posed(self, argument_types: tuple[Any, ...], outer: Level | None) -> Problem:
        function, captured = self.differentiated, self._captured
        note(*self._captured_watches())
        roles = tuple(Role.INPUT if n in self._positions else Role.CONSTANT for n in range(len(argument_types)))
        chosen = [
            given_type(type) if role is Role.INPUT else type for type, role in zip(argument_types, roles, strict=True)
        ]
        if not function._can_compile:  # an explicit signature may turn an integer into a float
            declared = resolve_overload(function, tuple(chosen)).signature.args
            chosen = [type if has_floats(type) else wanted for type, wanted in zip(chosen, declared, strict=True)]
        passed = [part.dispatcher for type in argument_types for part in _functions_in(type)]
        sources = list(map(source_of, [function, *passed]))
        for variable in outer.captured if outer else ():  # as inputs here too, they are not compiled in as constants
            if any(map(variable.is_read_by, sources)) and not any(map(variable.is_same, captured)):
                captured += (variable,)
        problem = Problem(function, tuple(chosen), roles, captured=captured)
        require_floats(problem)
        return problem


def _functions_in(type: Any) -> list[Any]:
    if isinstance(type, types.BaseTuple):
        return [found for member in type for found in _functions_in(member)]
    return [type] * isinstance(type, types.Dispatcher)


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
