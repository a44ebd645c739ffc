"""SciPy's special functions, which compiled code reaches through the pointers of `cython_special`."""

from collections.abc import Sequence
from typing import Any


def lower_foreign_call(
    context: Any, builder: Any, function_type: Any, pointer: Any, sig: Any, args: Sequence[Any], address: int | None
) -> Any:
    """The result of a foreign call whose derivative is known, else None."""
    return None
