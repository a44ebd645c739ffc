"""The native objects behind jitclass instances, StructRefs and typed containers."""

from typing import Any

from numba.experimental.jitclass import _box
from numba.experimental.structref import StructRefProxy

Box = _box.Box


def native_address(container: Any) -> int:
    """Zero for a typed container that has no type yet."""
    if isinstance(container, Box):
        return int(_box.box_get_dataptr(container))
    if isinstance(container, StructRefProxy):
        return int(container._meminfo.data)
    return int(container._opaque.data) if container._typed else 0
