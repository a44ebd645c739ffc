"""`to_native` for one layout of arguments, written out as straight-line Python, which is five times as fast.

    def convert(args):
        if len(args) != 1: return None
        v0, = args
        if type(v0) is not dict or tuple(v0) != c0: return None
        v1, = v0.values()
        if type(v1) is not float: return None
        return (NativeTree(c1, c0, (v1,), c2),)

The source has only numbered names. Keys and classes are constants in its namespace.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from .._tree.native import to_native
from .._tree.tree_type import ONE_TYPE, TYPED_FLAGS, NativeTree, type_key

Converter = Callable[[tuple[Any, ...]], tuple[Any, ...] | None]
"""Gives None for arguments of another layout, or with other types of leaves."""


def converter_like(args: tuple[Any, ...], native: tuple[Any, ...]) -> Converter:
    """`native` is what `to_native` has made of `args`."""
    writer = _ConverterSource()
    writer.require(f"len(args) == {len(args)}")
    pairs = zip(writer.unpack("args", len(args)), args, native, strict=True)
    results = [writer.plain(name) if made is value else writer.tree(name, value, made) for name, value, made in pairs]
    exec("\n    ".join(["def convert(args):", *writer.lines, f"return {_listed(results)}"]), writer.namespace)
    convert: Converter = writer.namespace["convert"]
    return convert


def _listed(expressions: Sequence[str]) -> str:
    return f"({''.join(each + ', ' for each in expressions)})"


class _ConverterSource:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"NativeTree": NativeTree, "to_native": to_native, "type_key": type_key}
        self._numbers = count()

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def unpack(self, source: str, length: int) -> list[str]:
        names = [f"v{next(self._numbers)}" for _ in range(length)]
        self.lines.append(f"{_listed(names)} = {source}")
        return names

    def constant(self, value: object) -> str:
        name = f"c{next(self._numbers)}"
        self.namespace[name] = value
        return name

    def plain(self, name: str) -> str:
        """An argument whose type Numba will look at itself."""
        self.require(f"to_native({name}) is {name}")
        return name

    def tree(self, name: str, value: Any, native: Any) -> str:
        """Writes the checks of a variable, and returns the expression of its native form."""
        self.require(f"type({name}) is {self.constant(type(value))}")
        if isinstance(native, NativeTree):
            return self._named(name, value, native)
        if isinstance(native, tuple):
            self.require(f"len({name}) == {len(native)}")
            members = self._members(name, value, native)
            return self.constant(type(native)) + members if hasattr(native, "_fields") else members
        if type(value) is np.ndarray and value.dtype.names is None:
            flags = f"{name}.flags.num & {TYPED_FLAGS} == {value.flags.num & TYPED_FLAGS}"
            dtype = self.constant(value.dtype)
            self.require(f"{name}.dtype is {dtype} or {name}.dtype == {dtype}")
            self.require(f"{name}.ndim == {value.ndim} and {flags}")
        elif type(value) is int and value.bit_length() < 64:
            self.require(f"{name}.bit_length() < 64")
        elif type(value) not in ONE_TYPE:
            self.require(f"type_key([{self.plain(name)}]) == {self.constant(type_key([value]))}")
        return name

    def _named(self, name: str, value: Any, native: NativeTree) -> str:
        fields = self.constant(native.fields)
        if isinstance(value, dict):
            self.require(f"tuple({name}) == {fields}")
            members = self._members(f"{name}.values()", list(value.values()), native.values)
        else:
            parts = [getattr(value, field) for field in native.fields]
            members = self._members(f"[getattr({name}, field) for field in {fields}]", parts, native.values)
        return f"NativeTree({self.constant(native.kind)}, {fields}, {members}, {self.constant(native.known_type)})"

    def _members(self, source: str, values: Sequence[Any], natives: Sequence[Any]) -> str:
        rows = zip(self.unpack(source, len(values)), values, natives, strict=True)
        return _listed([self.tree(*row) for row in rows])
