"""Flattens cotangents into the flat buffer that a derivative reads, in the order of `_tree.emitted.walk`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba.core import types
from numba.np.numpy_support import as_dtype

from .._tree.emitted.walk import KEY_BITS
from .._tree.flat import converted, interleaved
from .._tree.leaves import Path, has_floats, is_group, parts_of, unreachable_floats
from .._tree.nodes import children_of
from .._tree.values import zeros_like
from .problem import Problem


def is_ignored(seed: Any) -> bool:
    return isinstance(seed, int | float) and seed == 0


def with_zeros(cotangent: Any, result: Any) -> Any:
    if is_ignored(cotangent):
        return zeros_like(result)
    if isinstance(cotangent, tuple | list) and isinstance(result, tuple) and len(cotangent) == len(result):
        return tuple(map(with_zeros, cotangent, result))
    return cotangent


class SeedBuffer:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.word = "cotangent" if problem.is_pulled_later else "seed"
        self.parts: list[Any] = []
        self.size = 0
        self.lengths: list[int] = []
        """The positions that hold an extent, not a cotangent."""

    def array(self) -> Any:
        return np.concatenate(self.parts, dtype=float) if self.parts else np.empty(0)

    def add_result(self, type: Any, seed: Any, name: str = "the result", path: Path = ()) -> list[Path]:
        """Adds all but the parts whose seed is a plain 0, and returns the paths of those added."""
        if is_ignored(seed) and not isinstance(type, types.Number):
            return []
        if not (has_floats(type) or unreachable_floats(type)):
            return []
        if not is_group(type) or seed is None:
            self.add(type, seed, name)
            return [path]
        members = enumerate(zip(type.types, self._members(type, seed, name), strict=True))
        return [each for n, pair in members for each in self.add_result(*pair, f"{name}[{n}]", (*path, n))]

    def add(self, type: Any, seed: Any, name: str) -> None:
        self.problem.require_reachable(name, type)
        if not has_floats(type):
            return
        if isinstance(type, types.Optional):
            self._add_lengths(seed is not None)
            if seed is not None:
                self.add(type.type, seed, name)
        elif seed is None and self.problem.is_pulled_later:
            raise self._mismatch(name, f"of type {type}")
        elif seed is None:
            raise self.problem.refusal(
                f"{name} has type {type}, so it needs a seed",
                "Pass its cotangent as seed=..., with the structure of the result, or seed=0 to ignore the result.",
            )
        elif isinstance(type, types.Array | types.Number | types.Record):
            self._add_numbers(type, seed, name)
        elif isinstance(type, types.DictType):
            if not isinstance(seed, Mapping):
                raise self._mismatch(name, "a dict")
            self._add_lengths(len(seed))
            for key, item in seed.items():
                self._add_lengths(hash(key) & KEY_BITS)
                self.add(type.value_type, item, f"{name}[{key!r}]")
        elif isinstance(type, types.List | types.ListType):
            items = list(seed) if isinstance(seed, np.ndarray) else self._members(None, seed, name)
            self._add_lengths(len(items))
            for index, item in enumerate(items):
                self.add(parts_of(type)[0], item, f"{name}[{index}]")
        else:
            for index, pair in enumerate(zip(parts_of(type), self._members(type, seed, name), strict=True)):
                self.add(*pair, f"{name}[{index}]")

    def _members(self, type: Any, seed: Any, name: str) -> list[Any]:
        children = children_of(seed)
        names = getattr(type, "fields", None) or getattr(type, "struct", None) or getattr(type, "field_dict", None)
        if names and children is None and all(hasattr(seed, each) for each in names):
            return [getattr(seed, each) for each in names]
        if children is None or (type is not None and len(children) != len(parts_of(type))):
            raise self._mismatch(name, "a sequence" if type is None else f"made of {len(parts_of(type))} parts")
        if names and not isinstance(seed, tuple | list):
            if children.keys() != set(names):
                raise self._mismatch(name, f"made of the parts {list(names)}")
            return [children[each] for each in names]
        return list(children.values())

    def _add_lengths(self, *lengths: int) -> None:
        self.lengths += range(self.size, self.size + len(lengths))
        self._append(np.array(lengths, float))

    def _append(self, numbers: Any) -> None:
        self.parts.append(numbers.ravel())
        self.size += numbers.size

    def _add_numbers(self, type: Any, seed: Any, name: str) -> None:
        dtype, rank = as_dtype(type.dtype if isinstance(type, types.Array) else type), getattr(type, "ndim", 0)
        try:
            array = converted(seed, dtype, "same_kind")
        except (TypeError, ValueError):
            raise self._mismatch(name, f"of dtype {dtype}") from None
        if array.ndim != rank:
            raise self._mismatch(name, f"an array of {rank} dimensions" if rank else "a number")
        self._add_lengths(*array.shape)
        self._append(interleaved(array))

    def _mismatch(self, name: str, expected: str) -> Exception:
        problem = f"the {self.word} for {name} is not {expected}"
        return self.problem.refusal(problem, f"Give it the structure of {name}.")
