"""What the code that the passes cannot read does in a trial: their run of a function on small, made-up arrays."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.core.datamodel.models import StructModel
from numba.core.registry import cpu_target
from numba.np.numpy_support import as_dtype

from ..passes.interface import TRIAL_LENGTH, Guess, Imitation, TrialMemory

Arguments = Sequence[Sequence[Any]]

_MOST_ENTRIES = 64
_LENGTH, _ITEM_SIZE, _ITEMS = 0, 8, 48
"""Offsets in Numba's `NB_List`."""


def trial_sizes(inputs: Any) -> dict[int, int]:
    """Those of the root's parameters into which Numba spreads out the arrays among its inputs."""
    return {position: field for position, field in enumerate(_parameters(inputs), 2) if field}


def _parameters(type: Any) -> list[int]:
    """Zero for one that may be anything."""
    context = cpu_target.target_context
    if isinstance(type, types.Array):
        itemsize = context.get_abi_sizeof(context.get_data_type(type.dtype))
        return _fields(0, (TRIAL_LENGTH,) * type.ndim, itemsize, type.layout)
    if isinstance(type, types.BaseTuple):
        return [field for member in type for field in _parameters(member)]
    model = context.data_model_manager[type]
    if isinstance(model, StructModel):
        return [field for member in model.inner_models() for field in _parameters(member.fe_type)]
    return [0] * len(context.get_arg_packer([type]).argument_types)


def running(overload: Any, argument_types: Sequence[Any]) -> Imitation:
    """For an outlined call of a compiled function, which then really runs. A type is None for a default."""

    def imitate(args: Arguments, memory: TrialMemory) -> int:
        (slot,), _error, *given = args
        scalars, arrays = itertools.chain(*given), list[tuple[int, Sequence[int], Any]]()
        values = [None if type is None else _read(type, scalars, memory, arrays) for type in argument_types]
        try:
            result = overload.entry_point(*values)
        except Exception as error:
            raise ArithmeticError from error
        for data, strides, array in arrays:
            _store_entries(array, data, strides, memory)
        memory.put(slot, _written(overload.signature.return_type, result, memory))
        return 0

    return imitate


def zeros_of(type: Any) -> Imitation:
    """For an outlined call whose result is a constant to the derivative."""
    return lambda args, memory: _return(type, 0.0, args, memory)


def some_function_of(type: Any) -> Imitation:
    """For one that must not run. Any smooth function of its numbers tells as much as can be known."""

    def imitate(args: Arguments, memory: TrialMemory) -> int:
        if not isinstance(type, types.Float) or any(len(scalars) > 1 for scalars in args):
            raise ArithmeticError
        floats = [number for (number,) in args if isinstance(number, float)]
        return _return(type, 1 + math.atan(sum(x / (2 + n) for n, x in enumerate(floats))), args, memory)

    return Guess(imitate)


def _return(type: Any, number: float, args: Arguments, memory: TrialMemory) -> int:
    (slot,), *_ = args
    if isinstance(type, types.Array | types.Number):
        value = np.full((TRIAL_LENGTH,) * type.ndim, number) if isinstance(type, types.Array) else number
        memory.put(slot, _written(type, value, memory))
    return 0


def _fields(data: int, shape: Sequence[int], itemsize: int, layout: str) -> list[int]:
    """Those of Numba's struct for a contiguous array, without a handle."""
    inner = (shape[:axis] if layout == "F" else shape[axis + 1 :] for axis in range(len(shape)))
    return [0, 0, math.prod(shape), itemsize, data, *shape, *(itemsize * math.prod(each) for each in inner)]


def _read(type: Any, scalars: Iterator[Any], memory: TrialMemory, arrays: list[Any]) -> Any:
    if isinstance(type, types.BaseTuple):
        return tuple(_read(member, scalars, memory, arrays) for member in type)
    if isinstance(type, types.Complex):
        return complex(next(scalars), next(scalars))
    if isinstance(type, types.Number | types.Boolean | types.NoneType):
        number = next(scalars)
        return None if type == types.none else number
    if not (isinstance(type, types.Array) and isinstance(type.dtype, types.Number)):
        raise ArithmeticError
    _handle, _parent, _count, _itemsize, data, *axes = itertools.islice(scalars, 5 + 2 * type.ndim)
    shape, strides = axes[: type.ndim], axes[type.ndim :]
    if min(shape, default=0) < 0 or math.prod(max(length, 1) for length in shape) > _MOST_ENTRIES:
        raise ArithmeticError
    array = np.empty(shape, as_dtype(type.dtype), order="F" if type.layout == "F" else "C")
    for part, index, address in _entries(array, data, strides):
        part[index] = memory.load(address, part.dtype.kind == "f")
    if not np.isfinite(array).all():
        raise ArithmeticError
    arrays.append((data, strides, array))
    return array


def _written(type: Any, value: Any, memory: TrialMemory) -> list[float]:
    if isinstance(type, types.BaseTuple):
        return [scalar for pair in zip(type, value, strict=True) for scalar in _written(*pair, memory)]
    if isinstance(type, types.Array) and isinstance(type.dtype, types.Number):
        array, data = np.asarray(value, as_dtype(type.dtype)), memory.allocate()
        fields = _fields(data, array.shape, array.itemsize, type.layout)
        _store_entries(array, data, fields[len(fields) - array.ndim :], memory)
        return [*fields]
    if isinstance(type, types.Complex):
        return [value.real, value.imag]
    if isinstance(type, types.Number | types.Boolean | types.NoneType):
        return [float(value) if isinstance(type, types.Float) else int(value or 0)]
    raise ArithmeticError


def _entries(array: Any, data: int, strides: Sequence[int]) -> Iterator[tuple[Any, tuple[int, ...], int]]:
    """The real or imaginary part, the index and the address of each number."""
    for place, part in enumerate((array.real, array.imag) if array.dtype.kind == "c" else (array,)):
        for index in np.ndindex(array.shape):
            yield part, index, data + place * part.itemsize + sum(map(math.prod, zip(index, strides, strict=True)))


def _store_entries(array: Any, data: int, strides: Sequence[int], memory: TrialMemory) -> None:
    for part, index, address in _entries(array, data, strides):
        memory.store(address, part[index].item())


def _new_list(args: Arguments, memory: TrialMemory) -> int:
    (slot,), (item_size,), _capacity = args
    memory.store(slot, header := memory.allocate())
    for offset, field in ((_LENGTH, 0), (_ITEM_SIZE, item_size), (_ITEMS, memory.allocate())):
        memory.store(header + offset, field)
    return 0


def _append(args: Arguments, memory: TrialMemory) -> int:
    (header,), (item,) = args
    length, item_size, items = (int(memory.load(header + each, False)) for each in (_LENGTH, _ITEM_SIZE, _ITEMS))
    memory.copy(items + length * item_size, item, item_size)
    memory.store(header + _LENGTH, length + 1)
    return 0


def _reshape(args: Arguments, memory: TrialMemory) -> int:
    *_, (rank,), (shape,), (strides,), (itemsize,), (is_fortran,) = args
    lengths = [int(memory.load(shape + 8 * axis, False)) for axis in range(rank)]
    fields = _fields(0, lengths, itemsize, "F" if is_fortran else "C")
    for axis, stride in enumerate(fields[len(fields) - rank :]):
        memory.store(strides + 8 * axis, stride)
    return 1


IMITATIONS: dict[str, Imitation] = {
    "numba_list_new": _new_list,
    "numba_list_append": _append,
    "numba_list_size_address": lambda args, memory: args[0][0] + _LENGTH,
    "numba_list_base_ptr": lambda args, memory: memory.load(int(args[0][0]) + _ITEMS, False),
    "numba_attempt_nocopy_reshape": _reshape,
}
"""Of Numba's C runtime."""
