"""Finds all that a function may read otherwise now, if it is lowered again, than when Numba compiled it."""

import builtins
import math
import types as python_types
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numba.core import ir, types
from numba.core.imputils import builtin_registry
from numba.core.registry import cpu_target
from numba.stencils.stencil import StencilFunc

from .._compat.compiled import BY_ADDRESS_ABOVE, Compiled, TypedFunction, assignments, linked_into
from .._compat.dispatchers import dispatcher_if_alive
from .._compat.functions import Intrinsic, typer_of
from .._errors import definition_of
from ..passes.ir.ops import Location
from .captured import current_value, is_stable, outside_names
from .rule import codes_in, source_lines

_CONSTANTS = {"pi": 3.141592653589793, "e": 2.718281828459045, "inf": float("inf")}


class Likelihood(IntEnum):
    """That something is to blame, if the machine code differs."""

    LOW = 0
    FAIR = 1
    HIGH = 2


@dataclass(frozen=True)
class Doubt:
    name: str
    """Empty if it could be any."""
    location: Location | None
    likelihood: Likelihood = Likelihood.FAIR


def find_doubts(compiled: Compiled, typed: TypedFunction) -> list[Doubt]:
    doubts = [] if compiled.from_disk else list(_replaced_callees(compiled, typed))
    doubts += _redefined_constants(compiled)
    if is_stable(compiled.py_func.__module__):
        return doubts
    doubts += _values_not_kept(compiled, typed)
    if compiled.from_disk or compiled.is_parallel or typed.ir.is_generator:
        doubts += _names_resolved_again(compiled, typed)
    return doubts


def reads_as_today(compiled: Compiled, kept: TypedFunction) -> bool:
    """Whether each name that the old IR shows, and the source has, still stands for the same."""
    function, typemap = compiled.py_func, kept.descriptor.typemap
    for assignment, name in _outside_reads(kept):
        source = assignment.value
        if isinstance(source, ir.Global | ir.FreeVar):
            if source.value is not current_value(function, name) and source.value is not vars(builtins).get(name):
                return False
        elif isinstance(type := typemap[assignment.target.name], types.Dummy):
            module = typemap[source.value.name]
            if not hasattr(module.pymod, source.attr) or type != cpu_target.typing_context.resolve_getattr(
                module, source.attr
            ):
                return False
    shown = values_read(kept)
    return all(name in shown or _is_fixed(current_value(function, name)) for name in outside_names(function))


def values_read(typed: TypedFunction) -> dict[str, object]:
    sources = (each.value for each in assignments(typed.ir.blocks))
    return {source.name: source.value for source in sources if isinstance(source, ir.Global | ir.FreeVar)}


def is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return isinstance(value, int | float | complex | str | np.number | np.bool_)


def is_compiled_in(array: Any) -> bool:
    return bool(array.nbytes <= BY_ADDRESS_ABOVE and array.flags.forc)


def _replaced_callees(compiled: Compiled, typed: TypedFunction) -> Iterator[Doubt]:
    """The jitted functions that the IR calls, but the machine code does not: they are gone, or were recompiled."""
    linked: list[Any] = []
    for assignment in assignments(typed.ir.blocks):
        if getattr(assignment.value, "op", "") != "call":
            continue
        for variable in assignment.value.list_vars():
            type = typed.descriptor.typemap.get(variable.name)
            if not isinstance(type, types.Dispatcher) or isinstance(type, types.ObjModeDispatcher):
                continue
            if (callee := dispatcher_if_alive(type)) is None:
                yield Doubt(_name_of(variable, typed), _place(compiled, assignment), Likelihood.HIGH)
            elif variable is assignment.value.func and not is_stable(callee.py_func.__module__):
                linked = linked or linked_into([compiled.result.library])
                if not any(overload.library in linked for overload in callee.overloads.values()):
                    yield Doubt(callee.py_func.__name__, _place(compiled, assignment), Likelihood.HIGH)


def _redefined_constants(compiled: Compiled) -> Iterator[Doubt]:
    """Numba's own code reads these too, some as it is lowered, so that no IR shows them."""
    for module in (math, np):
        for name, value in _CONSTANTS.items():
            if getattr(module, name, None) != value:
                yield Doubt(f"{module.__name__}.{name}", definition_of(compiled.py_func))


def _values_not_kept(compiled: Compiled, typed: TypedFunction) -> Iterator[Doubt]:
    """What lowering itself reads: mutable globals, the attributes of modules, and the variables of code generators."""
    typemap = typed.descriptor.typemap
    for assignment, name in _outside_reads(typed):
        source, type = assignment.value, typemap[assignment.target.name]
        location = _place(compiled, assignment)
        if not all(_is_fixed(value) for generator in _generators_of(type) for value in named_by(generator)):
            yield Doubt(name, location)
        elif isinstance(source, ir.Global | ir.FreeVar):
            if _is_mutable(source.value):
                yield Doubt(name, location)
        elif not hasattr(module := typemap[source.value.name].pymod, source.attr):
            yield Doubt(name, location, Likelihood.HIGH)
        elif not isinstance(type, types.Dummy) or is_plain(getattr(module, source.attr)):
            yield Doubt(name, location, Likelihood.LOW if is_stable(name) else Likelihood.FAIR)


def _names_resolved_again(compiled: Compiled, typed: TypedFunction) -> Iterator[Doubt]:
    """Numba's front end has run again, on today's value of every name that `typed.frozen` lacks.

    The type of a function or a module says which it is, so the old types vouch for those. A cache keeps none.
    """
    function, typemap = compiled.py_func, typed.descriptor.typemap
    old_types = {} if compiled.from_disk else compiled.result.type_annotation.typemap
    anything = Doubt("", definition_of(function), Likelihood.LOW)
    if compiled.from_disk:
        yield anything
    for assignment, name in _outside_reads(typed):
        type = typemap[assignment.target.name]
        is_vouched = isinstance(type, types.Dummy) and old_types.get(assignment.target.name) == type
        if isinstance(type, types.Dispatcher):
            is_vouched = is_vouched and type.dispatcher.targetoptions.get("inline", "never") == "never"
        elif name in typed.frozen or (compiled.from_disk and isinstance(type, types.Module | types.Function)):
            continue
        if not is_vouched:
            likelihood = Likelihood.LOW if "." in name and is_stable(name) else Likelihood.FAIR
            yield Doubt(name, _place(compiled, assignment), likelihood)
    # Array expressions, inlining and the pruning of branches remove reads from the IR.
    if any(old_types.get(name) != type for name, type in typemap.items() if isinstance(type, types.Function)):
        yield anything
    shown = values_read(typed)
    for name in outside_names(function):
        value = current_value(function, name)
        may_be_hidden = name not in shown or isinstance(value, python_types.ModuleType)
        if may_be_hidden and (not _is_fixed(value) or _is_unset(function, name)):
            yield anything


def _is_unset(function: Any, name: str) -> bool:
    """Whether it holds None, which can have pruned a branch that was there."""
    return current_value(function, name) is None and not hasattr(builtins, name)


def _outside_reads(typed: TypedFunction) -> Iterator[tuple[Any, str]]:
    """The assignments from globals, captured variables and the attributes of modules, with the names of those."""
    for assignment in assignments(typed.ir.blocks):
        source = assignment.value
        if isinstance(source, ir.Global | ir.FreeVar):
            yield assignment, source.name
        elif isinstance(source, ir.Expr) and source.op == "getattr":
            owner = typed.descriptor.typemap[source.value.name]
            if isinstance(owner, types.Module):
                yield assignment, f"{owner.pymod.__name__}.{source.attr}"


def _name_of(variable: Any, typed: TypedFunction) -> str:
    return next((name for each, name in _outside_reads(typed) if each.target.name == variable.name), "a callee")


def _is_mutable(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    if isinstance(value, np.ndarray):
        return bool(value.size) and is_compiled_in(value)
    return isinstance(value, np.void)


def _generators_of(type: Any) -> list[Any]:
    """The user's functions behind a stencil, an intrinsic or `lower_builtin`, which write code at each lowering."""
    key = getattr(type, "typing_key", None) if isinstance(type, types.Function) else None
    if isinstance(key, StencilFunc):
        return [key.kernel_ir.func_id.func]
    if isinstance(key, Intrinsic):
        found = [typer_of(key)]
    else:
        found = [lower for lower, function, _ in builtin_registry.functions if function is key] if key else []
    return [each for each in found if isinstance(each, python_types.FunctionType) and not is_stable(each.__module__)]


def named_by(function: Any) -> list[object]:
    """The values of its globals and captured variables, and of the attributes that it may read from modules."""
    values = [current_value(function, name) for name in outside_names(function)]
    attributes = {name for code in codes_in(function.__code__) for name in code.co_names}
    for value in values:
        if isinstance(value, python_types.ModuleType):
            members = (vars(value)[name] for name in attributes & vars(value).keys())
            values += [member for member in members if not any(member is known for known in values)]
    return values


def _is_fixed(value: Any) -> bool:
    """A module, function or class of a library. None stands for a builtin."""
    if isinstance(value, python_types.ModuleType):
        return is_stable(value.__name__) or value.__name__.startswith("llvmlite")
    if value is None or isinstance(value, np.ufunc):
        return True
    module = str(getattr(value, "__module__", ""))
    is_definition = isinstance(value, type | python_types.FunctionType | python_types.BuiltinFunctionType)
    return is_definition and (is_stable(module) or module.startswith("llvmlite"))


def _place(compiled: Compiled, statement: Any) -> Location | None:
    """Its line, or the function's if it was inlined from elsewhere."""
    line, function = (statement.loc.filename, statement.loc.line), compiled.py_func
    return Location(*line, function.__name__) if line in source_lines(function) else definition_of(function)
