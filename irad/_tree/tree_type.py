"""Python's dicts and dataclasses in compiled code: fixed keys, each with a value of its own type, for reading.

Numba is told about a wrapper only, so other functions go on rejecting dicts as they always have.
"""

import operator
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import typeof
from numba.core import cgutils, errors, types
from numba.core.datamodel import models
from numba.core.extending import (
    NativeValue,
    box,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    overload,
    overload_method,
    register_model,
    unbox,
)
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

from .nodes import make_node
from .pooled.vector import Vector

TYPED_FLAGS = 0x0503  # NumPy's C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED and WRITEABLE
ONE_TYPE = frozenset({float, complex, bool, str, type(None), np.float64, np.float32, np.int64})
_MOST_KNOWN = 1024
_known_types: dict[tuple[object, ...], Any] = {}


@dataclass(slots=True)
class NativeTree:
    """A dict or a dataclass on its way into compiled code. It comes out as itself."""

    kind: type
    fields: tuple[str, ...]
    values: tuple[Any, ...]
    known_type: "TreeType | None" = field(default=None, repr=False, compare=False)

    @property
    def _numba_type_(self) -> "TreeType":
        return quick_typeof(self) if self.known_type is None else self.known_type


def quick_typeof(native: Any) -> Any:
    """As `typeof`, for a tree."""
    key = tuple(type_key((native,)))
    if (found := _known_types.get(key)) is None:
        if len(_known_types) > _MOST_KNOWN:
            _known_types.clear()
        is_tree = isinstance(native, NativeTree)
        found = TreeType(native.kind, native.fields, list(map(typeof, native.values))) if is_tree else typeof(native)
        _known_types[key] = found
    if type(native) is NativeTree:
        native.known_type = found
    return found


def type_key(values: Iterable[Any]) -> list[object]:
    """Values with equal keys have the same Numba types. It runs at each call, and takes a tenth of `typeof`'s time."""
    key: list[object] = []
    _add_keys(values, key)
    return key


def _add_keys(values: Iterable[Any], key: list[object]) -> None:
    for value in values:
        kind = type(value)
        if kind is np.ndarray and value.dtype.names is None:
            key += kind, value.dtype, value.ndim, value.flags.num & TYPED_FLAGS
        elif kind in ONE_TYPE or (kind is int and value.bit_length() < 64):
            key.append(kind)
        elif kind is NativeTree:
            key += value.kind, value.fields
            _add_keys(value.values, key)
        elif isinstance(value, tuple):
            key += kind, len(value)
            _add_keys(value, key)
        elif kind is list and value:
            key.append(kind)
            _add_keys(value[:1], key)
        else:
            key.append(typeof(value))


class TreeType(types.IterableType):
    def __init__(self, kind: type, fields: tuple[str, ...], members: Sequence[Any]) -> None:
        self.kind, self.fields, self.types = kind, fields, tuple(members)
        self.is_dict = issubclass(kind, dict)
        self.as_tuple = types.BaseTuple.from_types(self.types)
        listing = ", ".join(f"{field!r}: {member}" for field, member in zip(fields, members, strict=True))
        super().__init__(f"{kind.__name__}({listing})")

    @property
    def key(self) -> object:
        return self.kind, self.fields, self.types

    def __hash__(self) -> int:
        return hash(self.name)  # that of the key would visit every member again

    @property
    def iterator_type(self) -> Any:
        if not self.is_dict:
            raise errors.TypingError(f"{self.kind.__name__} is not iterable")
        return self.keys_type.iterator_type

    @property
    def keys_type(self) -> Any:
        return types.UniTuple(types.unicode_type, len(self))

    def __len__(self) -> int:
        return len(self.types)

    def __getitem__(self, index: int) -> Any:
        return self.types[index]

    def __iter__(self) -> Any:
        return iter(self.types)


@register_model(TreeType)
class TupleModel(models.ProxyModel):
    """Lays a type out as its `as_tuple`."""

    def __init__(self, manager: Any, type: Any) -> None:
        super().__init__(manager, type)
        self._proxied_model = manager.lookup(type.as_tuple)

    def traverse(self, builder: Any) -> Any:
        return self._proxied_model.traverse(builder)

    def traverse_types(self) -> Any:
        return self._proxied_model.traverse_types()

    def inner_models(self) -> Any:
        return self._proxied_model.inner_models()


@unbox(TreeType)
def _unbox(type: TreeType, tree: Any, c: Any) -> Any:
    values = c.pyapi.object_getattr_string(tree, "values")
    native = c.unbox(_with_vectors(type.as_tuple), values)
    c.pyapi.decref(values)
    return NativeValue(native.value, is_error=native.is_error, cleanup=native.cleanup)


def _with_vectors(type: Any) -> Any:
    """A type with the same layout, whose lists are unboxed without asking again for the type of each item."""
    if isinstance(type, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(_with_vectors, type)), getattr(type, "instance_class", None))
    return Vector(type.dtype, type.reflected) if isinstance(type, types.List) else type


def _constant(c: Any, value: object) -> Any:
    """A borrowed reference."""
    return c.env_manager.read_const(c.env_manager.add_const(value))


def call_in_python(c: Any, function: Callable[..., Any], constants: Sequence[object], boxed: Any) -> Any:
    """Emits `function(*constants, boxed)`, and releases `boxed`."""
    callee, *leading = (_constant(c, each) for each in (function, *constants))
    result = c.pyapi.call_function_objargs(callee, [*leading, boxed])
    c.pyapi.decref(boxed)
    return result


@box(TreeType)
def _box(type: TreeType, value: Any, c: Any) -> Any:
    if type.kind is not dict:
        return call_in_python(c, make_node, (type.kind, type.fields), c.box(type.as_tuple, value))
    result = c.pyapi.dict_new()
    for position, (key, member_type) in enumerate(zip(type.fields, type.types, strict=True)):
        member = c.box(member_type, c.builder.extract_value(value, position))
        with c.builder.if_then(cgutils.is_not_null(c.builder, member), likely=True):
            c.pyapi.dict_setitem(result, _constant(c, key), member)
            c.pyapi.decref(member)
    return result


@intrinsic
def values_of(typing_context: Any, tree: Any) -> Any:
    return tree.as_tuple(tree), lambda c, builder, sig, args: impl_ret_borrowed(c, builder, sig.return_type, args[0])


@intrinsic
def items_of(typing_context: Any, tree: Any) -> Any:
    result = types.BaseTuple.from_types([types.BaseTuple.from_types([types.unicode_type, each]) for each in tree])

    def emit(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        keys = context.get_constant_generic(builder, tree.keys_type, tree.fields)
        pairs = [[builder.extract_value(part, index) for part in (keys, args[0])] for index in range(len(tree))]
        items = [context.make_tuple(builder, *each) for each in zip(result, pairs, strict=True)]
        return impl_ret_borrowed(context, builder, result, context.make_tuple(builder, result, items))

    return result(tree), emit


@lower_builtin("getiter", TreeType)
def _iterate(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    tree = sig.args[0]
    keys = context.get_constant_generic(builder, tree.keys_type, tree.fields)
    return context.get_function("getiter", sig.return_type(tree.keys_type))(builder, [keys])


@infer_getattr
class _TreeFields(AttributeTemplate):
    key = TreeType

    def generic_resolve(self, tree: TreeType, name: str) -> Any:
        return tree[tree.fields.index(name)] if not tree.is_dict and name in tree.fields else None


def _field(context: Any, builder: Any, tree: TreeType, value: Any, name: str) -> Any:
    index = tree.fields.index(name)
    return impl_ret_borrowed(context, builder, tree[index], builder.extract_value(value, index))


lower_getattr_generic(TreeType)(_field)


def _is_dict(type: Any) -> bool:
    return isinstance(type, TreeType) and type.is_dict


def position_of(key: str, fields: Sequence[str]) -> int:
    if key not in fields:
        raise errors.TypingError(f"the dict has no key {key!r}, only {reprlib.repr(list(fields))}")
    return fields.index(key)


@infer_global(operator.getitem)
class _TreeItem(AbstractTemplate):
    """As an overload, it would compile a function for each key."""

    prefer_literal = True

    def generic(self, args: Sequence[Any], keywords: Any) -> Any:
        tree, key = args
        if _is_dict(tree) and isinstance(key, types.StringLiteral):
            return tree[position_of(key.literal_value, tree.fields)](tree, key)
        return None


@lower_builtin(operator.getitem, TreeType, types.StringLiteral)
def _at_constant_key(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    tree, key = sig.args
    return _field(context, builder, tree, args[0], key.literal_value)


@overload(operator.getitem)
def _at_any_key(tree, key):  # type: ignore[no-untyped-def]
    if not (_is_dict(tree) and isinstance(key, types.UnicodeType) and isinstance(tree.as_tuple, types.UniTuple)):
        return None

    def look_up(tree, key):  # type: ignore[no-untyped-def]
        for name, value in items_of(tree):
            if name == key:
                return value
        raise KeyError(key)

    return look_up


def _for_dicts(register: Callable[..., Any], implement: Callable[[tuple[str, ...]], Callable[..., Any]]) -> None:
    register(lambda tree: implement(tree.fields) if _is_dict(tree) else None)


_for_dicts(overload(len), lambda fields: lambda tree: len(fields))
_for_dicts(overload_method(TreeType, "keys"), lambda fields: lambda tree: fields)
_for_dicts(overload_method(TreeType, "values"), lambda fields: lambda tree: values_of(tree))
_for_dicts(overload_method(TreeType, "items"), lambda fields: lambda tree: items_of(tree))


@overload(operator.contains)
def _contains(tree, key):  # type: ignore[no-untyped-def]
    if not _is_dict(tree):
        return None
    fields = tree.fields
    return lambda tree, key: key in fields
