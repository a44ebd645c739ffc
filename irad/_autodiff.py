"""`autodiff`: one sweep, with every argument's part spelled out."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba import typeof
from numba.core import types
from numba.np.numpy_support import as_dtype

from ._annotations import Active, Const, Duplicated, Mode
from ._arguments import cuda_back_end, parameters_of
from ._numba.dispatch import as_dispatcher
from ._numba.leaves import Path, has_floats
from ._numba.problem import Problem, require_floats
from ._numba.sweep import sweep_for
from .passes.interface import Role


def autodiff(mode: Mode, f: Callable[..., Any] | Const, *args: Any, seed: Any = None) -> Any:
    """Run `f` once, and differentiate it as its arguments' annotations say: `Const`, `Active` or `Duplicated`.

    `Reverse` returns one entry per argument: the derivative where it is `Active`, and None elsewhere.
    `ReverseWithPrimal` returns `(those entries, the result)`.

    `seed` is the cotangent of the result, and has its structure. It is 1 by default for a real scalar, and has to be
    given for any other result that holds floats. `seed=0` ignores the result.
    """
    if not isinstance(mode, Mode):
        raise TypeError(f"the first argument of autodiff is a mode, such as irad.Reverse, not {mode!r}")
    target = f.value if isinstance(f, Const) else f
    if cuda := cuda_back_end(target):
        return cuda.autodiff(mode, target, args, seed)
    function = as_dispatcher(target)
    call = _Call(function, args)
    seed = _Seeds(call.problem).conform(seed)
    gradients, result = call.run(seed)
    return (gradients, result) if mode.with_primal else gradients


@dataclass(frozen=True)
class _Array:
    path: Path
    name: str
    value: Any
    shadow: Any


class _Call:
    def __init__(self, function: Any, args: tuple[Any, ...]) -> None:
        parameters = parameters_of(function)
        inspect.Signature(parameters).bind(*args)
        annotated = [arg if isinstance(arg, Const | Active | Duplicated) else Const(arg) for arg in args]
        self.count = len(annotated)
        defaults = [p.default for p in parameters[len(args) :] if p.kind is not p.VAR_POSITIONAL]
        self.values = (*(arg.value for arg in annotated), *(None for _ in defaults))
        self.shadows = (*(getattr(arg, "shadow", None) for arg in annotated), *(None for _ in defaults))
        roles = [{Const: Role.CONSTANT, Active: Role.INPUT}.get(type(arg), Role.DUPLICATED) for arg in annotated]
        argument_types = (*(typeof(arg.value) for arg in annotated), *map(types.Omitted, defaults))
        self.problem = Problem(function, argument_types, (*roles, *[Role.CONSTANT] * len(defaults)))
        require_floats(self.problem)
        self.arrays = [
            array
            for position, (arg, parameter) in enumerate(zip(annotated, parameters, strict=False))
            for array in self._arrays(arg.value, self.shadows[position], roles[position], (position,), parameter.name)
        ]

    def _arrays(self, value: Any, shadow: Any, role: Role, path: Path, name: str) -> Iterator[_Array]:
        duplicated = role is Role.DUPLICATED and has_floats(typeof(value))
        if isinstance(value, tuple):
            if duplicated and not (isinstance(shadow, tuple) and len(shadow) == len(value)):
                raise self.problem.refusal(
                    f"the shadow of `{name}` is not a tuple of {len(value)}, as `{name}` is", _MIRROR
                )
            for index, member in enumerate(value):
                yield from self._arrays(
                    member, shadow[index] if duplicated else None, role, (*path, index), f"{name}[{index}]"
                )
        elif isinstance(value, np.ndarray):
            if duplicated:
                self._check_shadow(name, value, shadow)
            yield _Array(path, name, value, shadow if duplicated else None)
        elif duplicated:
            problem = f"`{name}` is a number, so reverse mode cannot update its shadow in place"
            raise self.problem.refusal(problem, "Annotate it as Active, and its derivative is returned.")

    def _check_shadow(self, name: str, value: Any, shadow: Any) -> None:
        if not isinstance(shadow, np.ndarray):
            fault = f"is a {type(shadow).__name__}, not an array"
        elif shadow.shape != value.shape:
            fault = f"has shape {shadow.shape}, not {value.shape}"
        elif shadow.dtype != value.dtype:
            fault = f"has dtype {shadow.dtype}, not {value.dtype}"
        elif not shadow.flags.writeable:
            fault = "is read-only"
        elif _overlaps_itself(shadow):
            fault = "has entries that share memory"
        else:
            return
        raise self.problem.refusal(
            f"the shadow of `{name}` {fault}", f"Pass a fresh one, as np.zeros_like({name}) gives."
        )

    def run(self, seed: Any) -> tuple[tuple[Any, ...], Any]:
        twins = self._twins()
        problem = replace(self.problem, seed_type=typeof(seed), twins=tuple(twins.items()))
        sweep = sweep_for(problem)
        written = {problem.leaves[number].path for number in sweep.adjoint.written}
        distinct = [array for array in self.arrays if array.shadow is not None and array.path not in twins]
        shadows, sums = self.shadows, []
        for position, array in enumerate(distinct):
            for other in self.arrays:
                if np.shares_memory(array.shadow, other.value):
                    problem_text = f"the shadow of `{array.name}` overlaps the argument `{other.name}`"
                    raise problem.refusal(
                        problem_text, f"Give it memory of its own, as np.zeros_like({array.name}) does."
                    )
            for other in distinct[:position]:
                if np.shares_memory(array.shadow, other.shadow):
                    if written & {array.path, other.path}:
                        problem_text = (
                            f"the shadows of `{other.name}` and `{array.name}` overlap, and one of the two is written"
                        )
                        raise problem.refusal(problem_text, "Give each a shadow of its own.")
                    sums.append((array.shadow, part := np.zeros_like(array.shadow)))
                    shadows = _replaced(shadows, array.path, part)
                    break
        gradients, result = sweep(self.values, shadows, seed)
        for total, part in sums:
            total += part
        return gradients[: self.count], result

    def _twins(self) -> dict[Path, Path]:
        first: dict[object, Path] = {}
        twins = {}
        for array in self.arrays:
            if array.shadow is not None or self.problem.roles[array.path[0]] is Role.CONSTANT:
                original = first.setdefault((_identity(array.value), _identity(array.shadow)), array.path)
                if original != array.path:
                    twins[array.path] = original
        return twins


_MIRROR = "Give the shadow the structure of its argument."


def _identity(array: Any) -> object:
    return (
        None if array is None else (array.ctypes.data, array.shape, array.strides, array.dtype, array.flags.writeable)
    )


def _overlaps_itself(array: Any) -> bool:
    covered = array.itemsize
    for stride, length in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < covered:
            return bool(array.size)
        covered += stride * (length - 1)
    return False


def _replaced(tree: Any, path: Path, leaf: Any) -> Any:
    return (*tree[: path[0]], _replaced(tree[path[0]], path[1:], leaf), *tree[path[0] + 1 :]) if path else leaf


class _Seeds:
    """Brings a seed into the structure and dtypes of the result."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def conform(self, seed: Any) -> Any:
        type = self.problem.result_type
        if seed is None and isinstance(type, types.Float):
            seed = 1.0
        return self._conform(type, seed, "the result")

    def _conform(self, type: Any, seed: Any, name: str) -> Any:
        if not has_floats(type):
            return None
        if seed is None:
            raise self.problem.refusal(
                f"{name} has type {type}, so it needs a seed",
                "Pass its cotangent as seed=..., with the structure of the result, or seed=0 to ignore the result.",
            )
        if isinstance(seed, int | float) and seed == 0:
            return None
        if isinstance(type, types.Optional):
            return self._conform(type.type, seed, name)
        if isinstance(type, types.BaseTuple):
            if not isinstance(seed, tuple | list) or len(seed) != len(type):
                raise self._mismatch(name, f"a tuple of {len(type)}")
            return tuple(self._conform(t, s, f"{name}[{n}]") for n, (t, s) in enumerate(zip(type, seed, strict=True)))
        dtype, rank = as_dtype(getattr(type, "dtype", type)), getattr(type, "ndim", 0)
        try:
            array = np.asarray(seed).astype(dtype, order="C", casting="same_kind")  # a copy, which nothing overwrites
        except (TypeError, ValueError):
            raise self._mismatch(name, f"of dtype {dtype}") from None
        if array.ndim not in (0, rank):
            raise self._mismatch(name, f"{rank}-dimensional" if rank else "a number")
        return array if array.ndim else array[()]

    def _mismatch(self, name: str, expected: str) -> Exception:
        return self.problem.refusal(f"the seed for {name} is not {expected}", "Give it the structure of the result.")
