"""A kernel's arguments as numba-cuda passes them: tuples flattened, and each array or number spread over slots."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np
from numba.core import types
from numba.np.numpy_support import as_dtype

from .._errors import definition_of, refusal
from .._functions.arguments import parameters_of
from .._once import once
from .._tree import leaves as tree
from .._tree.treedef import flatten
from ._views import View

# An array is its allocation, parent, size, item size and data, and then its shape and strides.
SIZE_SLOT, DATA_SLOT = 2, 4
_SCALARS = (types.Number, types.Boolean, types.EnumMember, types.NPDatetime, types.NPTimedelta)


@dataclass(frozen=True)
class KernelLeaf:
    name: str
    type: Any
    path: tuple[int, ...]
    """The argument's position, then positions in tuples."""

    @once
    def is_array(self) -> bool:
        return isinstance(self.type, types.Array)

    @once
    def has_floats(self) -> bool:
        return bool(tree.has_floats(self.type)) or self.is_half

    @once
    def is_half(self) -> bool:
        return "float16" in str(getattr(self.type, "dtype", self.type))

    @once
    def is_half_array(self) -> bool:
        return self.is_array and str(self.type.dtype) == "float16"

    @once
    def has_shadow(self) -> bool:
        """Whether a root takes a pointer for its derivative."""
        return self.is_array or self.has_floats

    @once
    def slot_count(self) -> int:
        if self.is_array:
            return DATA_SLOT + 1 + 2 * int(self.type.ndim)
        return 2 if isinstance(self.type, types.Complex) else 1

    @once
    def itemsize(self) -> int:
        """Of an array."""
        is_record = isinstance(self.type.dtype, types.Record)
        return 2 if self.is_half and not is_record else int(as_dtype(self.type.dtype).itemsize)

    @once
    def is_packed(self) -> bool:
        """Whether it is an array of records in which some field does not lie at a multiple of its size."""
        is_structured = self.is_array and isinstance(self.type.dtype, types.Record)
        return is_structured and not _is_aligned(as_dtype(self.type.dtype), self.itemsize)

    @once
    def scalar_dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self.type.dtype if isinstance(self.type, types.EnumMember) else self.type))

    def of(self, arguments: Any) -> Any:
        for position in self.path:
            arguments = arguments[position]
        return arguments

    def slots(self, value: Any) -> list[np.generic]:
        if isinstance(value, View):
            return [
                *map(np.int64, (0, 0, value.size, value.dtype.itemsize, value.address, *value.shape, *value.strides))
            ]
        number = np.array([value.value if isinstance(self.type, types.EnumMember) else value]).astype(self.scalar_dtype)
        is_float = number.dtype.kind in "fc" and not self.is_half
        return list(number.view(number.real.dtype if is_float else f"i{number.itemsize}"))


def _is_aligned(dtype: np.dtype[Any], step: int) -> bool:
    """`step` divides every address at which a value of this type may lie."""
    if dtype.fields is None and dtype.subdtype is None:
        return step % dtype.alignment == 0
    if dtype.fields is None:
        return _is_aligned(dtype.base, math.gcd(step, dtype.base.itemsize))
    return all(_is_aligned(field[0], math.gcd(step, field[1])) for field in dtype.fields.values())


@lru_cache(maxsize=256)
def leaves_of(function: Any, signature: tuple[Any, ...], is_kernel: bool) -> list[KernelLeaf]:
    names = [parameter.name for parameter in parameters_of(function)]
    if len(names) != len(signature):
        raise TypeError(f"{function.__name__} takes {len(names)} arguments, not {len(signature)}")
    found = [leaf for n, type in enumerate(signature) for leaf in tree.leaves_of(type, names[n], (n,))]
    for leaf in found:
        if not isinstance(leaf.type, (types.Array, *_SCALARS)) and (is_kernel or leaf.type != types.none):
            problem = f"`{leaf.name}` has type {leaf.type}, which irad cannot pass to device code"
            raise refusal(problem, "Pass arrays, numbers and tuples of them.", definition_of(function.py_func))
    return [KernelLeaf(leaf.name, leaf.type, leaf.path) for leaf in found]


def map_leaves(change: Callable[[int, Any], Any], args: Sequence[Any]) -> tuple[Any, ...]:
    """The arguments with each leaf replaced. `change` takes its number and its value."""
    leaves, treedef = flatten(tuple(args), lambda node: not isinstance(node, tuple))
    return tuple(treedef.unflatten(starmap(change, enumerate(leaves))))
