"""How Numba calls the kernels of `@vectorize` and `@guvectorize` functions, from compiled code and on threads."""

from collections.abc import Callable
from typing import Any

from numba.np.ufunc import decorators, parallel, ufuncbuilder, wrappers
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

Loop = wrappers._wrapper_info
"""A function with the signature of NumPy's inner loops: its library, environment and name."""


def ufunc_of(type: Any) -> DUFunc | GUFunc | None:
    key = getattr(type, "typing_key", None)
    return key if isinstance(key, DUFunc | GUFunc) else None


def compiled_kernels(ufunc: DUFunc | GUFunc) -> list[Any]:
    return list(ufunc._dispatcher.overloads.values())


def extend_element_calls(ufunc: DUFunc | GUFunc, mixin: type) -> None:
    """The mixin's `generate` emits the call for one element, in what compiles from now on."""
    lowering = ufunc._lower_me
    if not issubclass(lowering.kernel, mixin):
        lowering.kernel = type(lowering.kernel.__name__, (mixin, lowering.kernel), {})


def threaded(result: Any, loop: Any, dimensions: int) -> Any:
    """A loop that shares the elements among Numba's threads, and hands its last parameter on to `loop`."""
    parallel._launch_threads()
    return parallel.build_gufunc_kernel(result.library, result.target_context, loop, result.signature, dimensions)


def extend_parallel_target(applies: Callable[[Any], bool], spread: Callable[[Any, int, int], int]) -> None:
    """For the kernels that apply, `spread` gives the address of the parallel loop from that of the serial one."""

    class Builder(parallel.ParallelUFuncBuilder):
        def build(self, result: Any, sig: Any) -> Any:
            if not applies(result):
                return super().build(result, sig)
            dtypes, serial, kept = ufuncbuilder.UFuncBuilder.build(self, result, sig)
            return dtypes, spread(result, serial, len(sig.args)), kept

    class GeneralBuilder(parallel.ParallelGUFuncBuilder):
        def build(self, result: Any) -> Any:
            if not applies(result):
                return super().build(result)
            dtypes, serial, kept = ufuncbuilder.GUFuncBuilder.build(self, result)
            dimensions = {name for core in (*self.sin, *self.sout) for name in core}
            return dtypes, spread(result, serial, len(dimensions)), kept

    decorators.Vectorize.target_registry.update(parallel=Builder)
    decorators.GUVectorize.target_registry.update(parallel=GeneralBuilder)
