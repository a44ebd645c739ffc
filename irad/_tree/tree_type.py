"""Python's dicts and dataclasses in compiled code: fixed keys, each with a value of its own type, for reading.

Numba is told about a wrapper only, so other functions go on rejecting dicts as they always have.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numba import typeof
from numba.core import errors, types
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
from numba.core.typing.templates import AttributeTemplate


@dataclass(frozen=True)
class Tree:
    kind: type
    fields: tuple[str, ...]
    values: tuple[Any, ...]

    @property
    def _numba_type_(self) -> "TreeType":
        return TreeType(self.kind, self.fields, [typeof(value) for value in self.values])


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
class _TreeModel(models.ProxyModel):
    """Laid out as the tuple of its values."""

    def __init__(self, manager: Any, type: TreeType) -> None:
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
    native = c.unbox(type.as_tuple, values)
    c.pyapi.decref(values)
    return NativeValue(native.value, is_error=native.is_error, cleanup=native.cleanup)


@box(TreeType)
def _box(type: TreeType, value: Any, c: Any) -> Any:
    parts = [c.pyapi.unserialize(c.pyapi.serialize_object(part)) for part in (Tree, type.kind, type.fields)]
    parts.append(c.box(type.as_tuple, value))
    tree = c.pyapi.call_function_objargs(parts[0], parts[1:])
    for part in parts:
        c.pyapi.decref(part)
    return tree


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
class _Fields(AttributeTemplate):
    key = TreeType

    def generic_resolve(self, tree: TreeType, name: str) -> Any:
        return tree[tree.fields.index(name)] if not tree.is_dict and name in tree.fields else None


@lower_getattr_generic(TreeType)
def _field(context: Any, builder: Any, tree: TreeType, value: Any, name: str) -> Any:
    index = tree.fields.index(name)
    return impl_ret_borrowed(context, builder, tree[index], builder.extract_value(value, index))


def _is_dict(type: Any) -> bool:
    return isinstance(type, TreeType) and type.is_dict


@overload(operator.getitem, prefer_literal=True)
def _item(tree, key):  # type: ignore[no-untyped-def]
    if not _is_dict(tree):
        return None
    fields = tree.fields
    if isinstance(key, types.StringLiteral):
        if key.literal_value not in fields:
            raise errors.TypingError(f"the dict has no key {key.literal_value!r}, only {list(fields)}")
        index = fields.index(key.literal_value)
        return lambda tree, key: values_of(tree)[index]
    if isinstance(key, types.UnicodeType) and isinstance(tree.as_tuple, types.UniTuple):

        def look_up(tree, key):  # type: ignore[no-untyped-def]
            for name, value in items_of(tree):
                if name == key:
                    return value
            raise KeyError(key)

        return look_up
    return None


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
