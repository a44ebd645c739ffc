"""Numba dispatchers whose specialisations are written by irad."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numba.core import sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.extending import intrinsic
from numba.core.typing import signature

from ..._compat.interrupts import safe_interrupts
from ..._functions.frozen import compiling_now
from ..._functions.tree_dispatch import TreeDispatcher
from ..._functions.watch import Watch, compilation, note
from ..._tree.leaves import Typed
from ..cache.files import caching_in
from ..derivative import CompiledDerivative
from ..dispatch import NewRule, follow_rules
from .forwarding import forwarder
from .guard import Guard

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
