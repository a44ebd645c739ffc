"""Small Numba functions, written as text. The text holds placeholders and numbers only, never anything of a user's."""

from collections.abc import Iterable
from typing import Any

import numba
import numpy as np


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


def listed(items: Iterable[str]) -> str:
    """In brackets, as a tuple or as the arguments of a call."""
    return f"({''.join(item + ', ' for item in items)})"


def jitted(name: str, parameters: Iterable[str], body: Iterable[str], /, **names: Any) -> Any:
    """It counts as irad's own code, so refusals show only the user's lines."""
    namespace = {"np": np, "__name__": __name__, **names}
    text = "\n    ".join([f"def generated{listed(parameters)}:", *body])
    exec(compile(text, f"{__file__}.generated", "exec"), namespace)
    function: Any = namespace["generated"]
    function.__name__ = function.__qualname__ = name
    return numba.njit(function, nogil=True, no_cfunc_wrapper=True)
