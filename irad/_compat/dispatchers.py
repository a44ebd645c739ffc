"""Numba's dispatchers: what they keep to themselves, and the methods that irad's own replace."""

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher, cpu_target
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc


class OpenDispatcher(CPUDispatcher):
    """Has a public method for each private one that a subclass may replace."""

    def compile_for_values(self, *args: Any, **keywords: Any) -> Any:
        """For a call from Python that matches no overload. Returns what to call with the same arguments."""
        return super()._compile_for_args(*args, **keywords)

    def pickled_state(self) -> dict[str, Any]:
        return dict(super()._reduce_states())

    @classmethod
    def from_pickled_state(cls, *args: Any, **state: Any) -> Any:
        return super()._rebuild(*args, **state)

    @classmethod
    def keep_alive(cls, dispatcher: Dispatcher) -> None:
        """Among the few that were unpickled last."""
        cls._recent.append(dispatcher)

    def compile_from(self, function: Callable[..., Any]) -> None:
        """Later overloads are made of this function, in place of `py_func`."""
        self._compiler.py_func = function

    def drop_overloads(self) -> None:
        self._reset_overloads()

    def count_cache_hit(self, argument_types: tuple[types.Type, ...]) -> None:
        self._cache_hits[argument_types] += 1

    def _compile_for_args(self, *args: Any, **keywords: Any) -> Any:
        return self.compile_for_values(*args, **keywords)

    def _reduce_states(self) -> dict[str, Any]:
        return self.pickled_state()

    @classmethod
    def _rebuild(cls, **state: Any) -> Any:
        return cls.from_pickled_state(**state)


def can_compile(dispatcher: Dispatcher) -> bool:
    """False for one with declared signatures."""
    return bool(dispatcher._can_compile)


def parameter_names(dispatcher: Dispatcher) -> list[str]:
    return list(dispatcher._compiler.pysig.parameters)


def dispatcher_if_alive(type: types.Dispatcher) -> Dispatcher | None:
    return type._wr()


def kernel_function(ufunc: DUFunc | GUFunc) -> Any:
    """The Python function under `@vectorize` or `@guvectorize`."""
    return (ufunc._dispatcher if isinstance(ufunc, DUFunc) else ufunc.gufunc_builder).py_func


def cache_folder(dispatcher: Dispatcher) -> str | None:
    return getattr(dispatcher._cache, "cache_path", None)


def saved_overload(dispatcher: Dispatcher, argument_types: tuple[types.Type, ...]) -> Any:
    """What Numba's disk cache holds for these types, not yet loaded, or None."""
    if cache_folder(dispatcher) is None:
        return None
    cache = dispatcher._cache
    return cache._cache_file.load(cache._index_key(argument_types, cpu_target.target_context.codegen()))


def reduce_overload(result: CompileResult) -> tuple[Any, ...]:
    return tuple(result._reduce())


def rebuild_overload(reduced: tuple[Any, ...]) -> CompileResult:
    return CompileResult._rebuild(cpu_target.target_context, *reduced)


class SaltedCache(FunctionCache):
    """Numba's own key covers neither callees nor constants from other files. The salt stands for those."""

    def __init__(self, function: object, salt: str) -> None:
        super().__init__(function)
        self._salt = salt

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), self._salt


def set_cache(function: CFunc | Dispatcher, cache: Any) -> None:
    function._cache = cache
