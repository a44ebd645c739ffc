"""The differences between the series of Numba that irad supports."""

from typing import Any

import numba
import numba.typed
from llvmlite import ir
from numba.core import cgutils, types


class _Absent:
    """Stands for a class that this Numba lacks. Nothing is an instance of it."""


# Typed sets came with 0.66.
TypedSet: Any = getattr(numba.typed, "Set", _Absent)
SetType: Any = getattr(types, "SetType", _Absent)

# Before 0.66, the `pow` that Numba writes for `np.cbrt` lacked the flags that make LLVM call `cbrt`.
CALLS_CBRT = numba.version_info.short >= (0, 66)

_ADDS_POINTERS_AS_INTEGERS = numba.version_info.short < (0, 67)


def sum_along_axes() -> Any:
    """The intrinsic behind `sum(axis)`, since 0.67. It takes an array, its axes and a dtype."""
    from numba.np import arraymath  # which imports SciPy

    return getattr(arraymath, "_numpy_sum_axis", _Absent)


def restore_pointer_arithmetic(module: Any) -> None:
    """Turns `inttoptr(ptrtoint(p) + n)` into a step of `n` bytes from `p`, as Numba writes it since 0.67.

    Through an integer, the passes would lose track of which memory a pointer leads to.
    """
    if not _ADDS_POINTERS_AS_INTEGERS:
        return
    for block in (block for function in module.functions for block in function.blocks):
        for cast in [each for each in block.instructions if each.opname == "inttoptr"]:
            (total,) = cast.operands
            if _opname(total) != "add" or _opname(total.operands[0]) != "ptrtoint":
                continue
            address, offset = total.operands
            builder = ir.IRBuilder(block)
            builder.position_before(cast)
            builder.debug_metadata = cast.metadata.get("dbg")
            cast.operands = [builder.gep(builder.bitcast(address.operands[0], cgutils.voidptr_t), [offset])]
            cast.opname = "bitcast"
            cast._clear_string_cache()


def _opname(value: Any) -> str:
    return getattr(value, "opname", "")
