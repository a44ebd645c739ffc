"""Reads and writes of attributes, and `with`."""

import ctypes
import threading
from collections import namedtuple
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ..arrays.indexing import as_operand, store
from ..arrays.ufuncs import part_of
from ..calls import MISSING, call_special, follow, lookup, written_in_python
from ..code.rewrite import hook
from ..frames import refused
from ..kernels.fields import read_field, write_field
from ..native_objects import is_field
from ..opaque import OPEN_MODULES, call_opaquely
from ..registry import handles, handles_methods
from ..run import Run, is_float, this_thread
from ..tape.memory import FLOATS

_BINDERS = (
    FunctionType,
    classmethod,
    staticmethod,
    MethodDescriptorType,
    WrapperDescriptorType,
    ClassMethodDescriptorType,
)
_TUPLE_FIELD = type(lookup(namedtuple("Pair", "first"), "first"))
_ADDRESSES = frozenset({"data", "ctypes", "__array_interface__", "__array_struct__"})
_OF_ANY_OBJECT = ("__dict__", "__class__")
_C_NUMBER = ctypes.c_double.__mro__[1]
_LAYOUT = frozenset({"shape", "strides", "dtype"})
_PYTHON_OBJECTS = (BaseException, FunctionType, type, ModuleType, property, threading.local)


@hook("getattr")
def get_attribute(owner: Any, name: str) -> Any:
    run, kind = this_thread.run, type(owner)
    if (kind, name) in run.plain_attributes and not (run.strangers and id(owner) in run.strangers):
        return getattr(owner, name)
    if kind is super:
        return _inherited(run, owner, name)
    first, fallback = written_in_python(kind, "__getattribute__"), written_in_python(kind, "__getattr__")
    if not (first or fallback) and _is_plain(kind, name):
        run.plain_attributes.add((kind, name))
    try:
        if first:
            return call_special(first, owner, name)
        return _get(run, lookup(kind, "__getattribute__") if fallback else getattr, owner, name)
    except AttributeError:
        if not fallback:
            raise
    return call_special(fallback, owner, name)


def _is_plain(kind: type, name: str) -> bool:
    """Whether reading it runs no Python code, and makes no new floats."""
    descriptor = lookup(kind, name)
    if issubclass(kind, _C_NUMBER):
        return False
    if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType):
        return not issubclass(kind, (*FLOATS, np.void)) and not (issubclass(kind, np.ndarray) and name in _ADDRESSES)
    return type(descriptor) in (*_BINDERS, _TUPLE_FIELD) or lookup(type(descriptor), "__get__") is MISSING


@handles_methods([object, type, dict, list, tuple, BaseException, ModuleType], "__getattribute__")
def _get(run: Run, default: Any, owner: Any, name: str) -> Any:
    kind = type(owner)
    descriptor = lookup(kind, name)
    if isinstance(descriptor, property) or written_in_python(type(descriptor), "__get__"):
        is_data = any(lookup(type(descriptor), each) is not MISSING for each in ("__set__", "__delete__"))
        if is_data or name not in _own_attributes(owner):
            return _through(run, descriptor, owner, kind, name)
    is_stranger = id(owner) in run.strangers or isinstance(owner, _C_NUMBER)
    if is_stranger and type(descriptor) not in _BINDERS:
        return call_opaquely(run, lambda stranger: (default(stranger, name), True), owner)[0]
    return _checked(run, owner, name, default(owner, name))


def _own_attributes(owner: Any) -> Any:
    try:
        return object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return ()


def _through(run: Run, descriptor: Any, owner: Any, kind: type, name: str) -> Any:
    if is_field(owner, name):
        return read_field(run, owner, name)
    if getter := written_in_python(type(descriptor), "__get__"):
        return call_special(getter, descriptor, owner, kind)
    return descriptor.__get__(owner, kind) if descriptor.fget is None else follow(descriptor.fget)(owner)


def _checked(run: Run, owner: Any, name: str, value: Any) -> Any:
    """The attributes of numbers and arrays."""
    if name in _ADDRESSES and isinstance(owner, np.ndarray) and not any(owner is each for each in run.addressed):
        run.addressed.append(owner)
    if callable(value) or not (isinstance(owner, (*FLOATS, np.ndarray, np.void)) and run.memory.place(owner)):
        return value
    if name in _ADDRESSES and type(lookup(type(owner), name)) is GetSetDescriptorType:
        raise run.fail(refused(f"`.{name}` hands out the memory of differentiated data, where irad cannot follow it"))
    if isinstance(owner, FLOATS) and name in ("real", "imag", "T"):
        return part_of(run, owner, "real" if name == "T" and value is owner else name, value)
    return follow(np.asarray)(owner).flat if name == "flat" and isinstance(owner, FLOATS) else value


def _inherited(run: Run, proxy: Any, name: str) -> Any:
    owner, classes = proxy.__self__, getattr(proxy.__self_class__, "__mro__", (proxy.__thisclass__,))
    later = classes[classes.index(proxy.__thisclass__) + 1 :]
    descriptor = next((vars(kind)[name] for kind in later if name in vars(kind)), None)
    is_computed = isinstance(descriptor, property) or written_in_python(type(descriptor), "__get__")
    if is_computed and owner is not proxy.__self_class__:
        return _through(run, descriptor, owner, type(owner), name)
    return _checked(run, owner, name, getattr(proxy, name))


@hook("super")
def _get_inherited(function: Any, kind: type, owner: Any, name: str) -> Any:
    return get_attribute(function(kind, owner), name)


@hook("store attribute")
def set_attribute(value: Any, owner: Any, name: str) -> None:
    setter = lookup(type(owner), "__setattr__")
    if type(setter) is WrapperDescriptorType:
        _set(this_thread.run, setattr, owner, name, value)
    else:
        call_special(setter, owner, name, value)


@handles_methods([object, type, dict, list, tuple, BaseException, ModuleType], "__setattr__")
def _set(run: Run, default: Any, owner: Any, name: str, value: Any) -> None:
    descriptor = lookup(type(owner), name)
    if setter := written_in_python(type(descriptor), "__set__"):
        call_special(setter, descriptor, owner, value)
    elif isinstance(descriptor, property) and descriptor.fset:
        if is_field(owner, name):
            write_field(run, owner, name, value)
        else:
            follow(descriptor.fset)(owner, value)
    elif isinstance(owner, np.ndarray) and type(descriptor) is GetSetDescriptorType:
        _set_on_array(run, default, owner, name, value)
    elif _holds_references(owner, descriptor):
        default(owner, name, value)
    else:
        call_opaquely(run, default, owner, name, value)


def _holds_references(owner: Any, descriptor: Any) -> bool:
    """A class that is written in C may convert what it is given."""
    if isinstance(owner, _PYTHON_OBJECTS):
        return True
    if type(descriptor) in (MemberDescriptorType, GetSetDescriptorType):
        kind = descriptor.__objclass__
        return "__slots__" in vars(kind) or kind.__module__ in OPEN_MODULES or descriptor.__name__ in _OF_ANY_OBJECT
    return bool(type(owner).__dictoffset__) or hasattr(type(owner), "__slots__")


def _set_on_array(run: Run, default: Any, array: Any, name: str, value: Any) -> None:
    if name in ("real", "imag") and is_float(array):
        store(run, getattr(array, name), ..., as_operand(run, value))
    elif name == "flat":
        follow(array.flat.__setitem__)(slice(None), value)
    elif name in _LAYOUT and not (name == "dtype" and run.memory.place(array)):
        default(array, name, value)
        run.memory.forget_layout(array)
    else:
        call_opaquely(run, default, array, name, value)


@handles(getattr)
def _getattr(run: Run, function: Any, owner: Any, name: str, *default: Any) -> Any:
    try:
        return get_attribute(owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


@handles(hasattr)
def _hasattr(run: Run, function: Any, owner: Any, name: str) -> bool:
    if isinstance(owner, np.ndarray | np.generic) and name in _ADDRESSES:
        return True
    return _getattr(run, getattr, owner, name, MISSING) is not MISSING


@handles(setattr)
def _setattr(run: Run, function: Any, owner: Any, name: str, value: Any) -> None:
    set_attribute(value, owner, name)


@handles_methods([property], "__get__")
def _get_property(run: Run, function: Any, descriptor: Any, owner: Any, kind: Any = None) -> Any:
    return descriptor if owner is None else follow(descriptor.fget)(owner)


@handles_methods([property], "__set__")
def _set_property(run: Run, function: Any, descriptor: Any, owner: Any, value: Any) -> None:
    follow(descriptor.fset or function.__get__(descriptor))(owner, value)


class _Manager:
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return call_special(lookup(type(self._manager), "__enter__"), self._manager)

    def __exit__(self, *details: Any) -> Any:
        return call_special(lookup(type(self._manager), "__exit__"), self._manager, *details)


@hook("manager")
def _followed_manager(manager: Any) -> Any:
    return _Manager(manager) if written_in_python(type(manager), "__enter__") else manager
