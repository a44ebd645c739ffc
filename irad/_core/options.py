"""The options that all transforms share. A new one is a field of `Options`, and for type checkers of `Keywords`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from .._runtime.memory import Size, parse_size


class Keywords(TypedDict, total=False):
    cache: bool
    follow_path: bool


@dataclass(frozen=True)
class Options:
    cache: bool = False
    """Keep the derivative on disk, even if the function itself is not cached."""
    follow_path: bool = False
    """Give the slope of the path that ran, even where the answer may have another."""
    tape_limit: int | None = None
    """In bytes. Only the transforms with a reverse sweep of their own take it."""
    check_nan: bool = False
    """Refuse a derivative that is not finite, with the line where that began. Not every transform takes it."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any], tape_limit: Size | None = None, check_nan: bool = False) -> "Options":
        for name, value in keywords.items():
            if name not in SHARED:
                raise TypeError(f"got an unexpected keyword argument {name!r}")
            if value not in (True, False):
                raise TypeError(f"{name} is True or False, not {value!r}")
        limit = None if tape_limit is None else parse_size(tape_limit)
        return cls(
            **{name: bool(value) for name, value in keywords.items()}, tape_limit=limit, check_nan=bool(check_nan)
        )

    @property
    def keywords(self) -> dict[str, Any]:
        """What asks any other transform for the same, as far as all of them take it."""
        return {name: True for name in SHARED if getattr(self, name)}


DEFAULTS = Options()
SHARED = tuple(field.name for field in fields(Options) if field.name not in ("tape_limit", "check_nan"))
