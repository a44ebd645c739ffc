"""The indices of the operands in Numba's loops for ufuncs and array expressions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.np import npyimpl

_HELPER = npyimpl._ArrayIndexingHelper
_UPDATE_BY_BRANCHES = _HELPER.update_indices


@contextmanager
def stateless_broadcasting() -> Iterator[None]:
    """Has capture write each as `i if length == count or length > 1 else 0`. The compiler's lock has to be held.

    Numba assigns it only if the axis is longer than 1. That makes it a variable that every loop of the nest carries,
    which has to be taped, and hides that the addresses are affine. The comparison with the loop's count changes no
    index. It folds where an operand is known to have the result's shape, which spares a second nest for a length of 1.
    """
    before, _HELPER.update_indices = _HELPER.update_indices, _update_indices
    try:
        yield
    finally:
        _HELPER.update_indices = before


def _update_indices(helper: Any, loop_indices: Any, name: Any) -> None:
    array = helper.array
    if not getattr(array.context, "is_capturing", False):  # lowering may have Numba compile something for real
        _UPDATE_BY_BRANCHES(helper, loop_indices, name)
        return
    builder = array.builder
    innermost = loop_indices[len(loop_indices) - len(helper.indices) :]
    for index, variable, length in zip(innermost, helper.indices, array.shape, strict=False):
        is_longer = builder.icmp_unsigned(">", length, length.type(1))
        is_walked = builder.or_(builder.icmp_unsigned("==", length, _count_of(index)), is_longer)
        builder.store(builder.select(is_walked, index, index.type(0)), variable)


def _count_of(index: Any) -> Any:
    """What the header of its loop compares it with."""
    (test,) = (each for each in index.parent.instructions if each.opname == "icmp" and each.operands[0] is index)
    return test.operands[1]
