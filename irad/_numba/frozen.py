"""Recovers a function as it was compiled, although its globals may have changed since.

Numba freezes globals when it compiles. Its IR keeps scalars, and the listing in its disk cache keeps their text. But
arrays are held by reference, and the attributes of modules not at all. Those are checked against the machine code's
own LLVM IR, from which a changed array can often be read back.
"""

import ast
import copy
import re
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import ir, lowering, targetconfig, types

from .._errors import definition_of, refusal
from ..passes.ir.values import escaped_bytes
from .captured import current_value
from .compiled import Compiled, TypedFunction, assignments, kept_ir, retyped_ir

_LISTED = re.compile(r"= (?:global|freevar)\((\w+): (.*?)\)  :: ")
_ARRAY_DATA = re.compile(r'^@"?\.const\.array\.data[^ ]* = .*? \[(\d+) x i8\] (?:c"([^"]*)"|zeroinitializer)', re.M)
_NUMBER = re.compile(r"(?<![\w.%!#@$-])(?:-?\d+(?:\.\d+e[-+]\d+)?|0x[0-9A-F]+)(?![\w.])")
_STABLE_PACKAGES = ("math", "cmath", "numpy", "numba", "scipy", "sys", "operator", "builtins")
_BY_ADDRESS_ABOVE = 10**6  # Numba refers to larger arrays in place, so they are never frozen


def as_compiled(compiled: Compiled) -> TypedFunction:
    typed = kept_ir(compiled) or retyped_ir(compiled, _frozen_scalars(compiled), inline=True)
    if compiled.py_func.__module__ and compiled.py_func.__module__.partition(".")[0] in ("numba", "irad"):
        return typed
    arrays, others = _open_to_change(compiled, typed)
    if not arrays and not others:
        return typed
    original = _module_text(compiled.result.library)
    stored = {bytes(int(size)) if not text else escaped_bytes(text) for size, text in _ARRAY_DATA.findall(original)}
    missing = {name: array for name, array in arrays.items() if _bytes(array) not in stored}
    if compiled.is_parallel:  # its machine code has another shape, so only stored data can be compared
        changed = {name for name, array in missing.items() if _candidates(array, stored, arrays)}
        if not changed:
            return _with_arrays(typed, {})
    elif (not missing and not others) or _matches(compiled, typed, original):
        return typed
    choices = {name: _candidates(array, stored, arrays) for name, array in missing.items()}
    recovered = {name: _from_bytes(found[0], missing[name]) for name, found in choices.items() if len(found) == 1}
    if (
        recovered
        and not compiled.is_parallel
        and _matches(compiled, restored := _with_arrays(typed, recovered), original)
    ):
        return restored
    names = ", ".join(f"`{name}`" for name in sorted({*missing, *others}))
    raise refusal(
        f"a value that this function reads from outside ({names}) has changed since Numba compiled and froze it",
        "Pass the value as an argument, or call .recompile() on the function so that it sees the new one.",
        definition_of(compiled.py_func),
    )


def without_inlining(compiled: Compiled) -> TypedFunction:
    """As `as_compiled`, but with calls where Numba inlined functions."""
    frozen = _values_by_name(as_compiled(compiled).ir.blocks)
    return retyped_ir(
        compiled, {n: v for n, v in frozen.items() if _is_plain(v) or isinstance(v, np.ndarray)}, inline=False
    )


def _values_by_name(blocks: dict[int, Any]) -> dict[str, object]:
    sources = [each.value for each in assignments(blocks) if isinstance(each.value, ir.Global | ir.FreeVar)]
    return _unambiguous([(source.name, source.value) for source in sources])


def _unambiguous(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Names that stand for several values, through inlining, are left to the comparison of machine code."""
    values = dict(pairs)
    clashing = {name for name, value in pairs if value is not values[name] and repr(value) != repr(values[name])}
    return {name: value for name, value in values.items() if name not in clashing}


def _frozen_scalars(compiled: Compiled) -> dict[str, object]:
    annotation = compiled.result.type_annotation
    if compiled.from_disk:
        listed = _LISTED.findall(annotation)
        values = _unambiguous(
            [(name, _parse_like(text, current_value(compiled.py_func, name))) for name, text in listed]
        )
    else:
        values = _values_by_name(annotation.blocks)
    return {name: value for name, value in values.items() if _is_plain(value)}


def _is_plain(value: object) -> bool:
    return (
        all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | complex | np.number)
    )


def _parse_like(text: str, current: object) -> object:
    if str(current) == text:
        return current
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return None
    return type(current)(value) if isinstance(current, np.number) and not isinstance(value, tuple) else value


def _open_to_change(compiled: Compiled, typed: TypedFunction) -> tuple[dict[str, Any], set[str]]:
    """The arrays that the function reads by name, and the names of other values that it may have frozen otherwise."""
    arrays, others, typemap = {}, set(), typed.descriptor.typemap
    listed = set(_LISTED.findall(compiled.result.type_annotation)) if compiled.from_disk else set()
    for assignment in assignments(typed.ir.blocks):
        source, type = assignment.value, typemap[assignment.target.name]
        if isinstance(source, ir.Global | ir.FreeVar):
            value = source.value
            if isinstance(value, np.ndarray):
                if value.size and value.nbytes <= _BY_ADDRESS_ABOVE and type.layout in "CF":
                    arrays[source.name] = value
            elif _is_data(type):
                is_immutable = _is_plain(value) or isinstance(value, str)
                if not is_immutable or (compiled.from_disk and (source.name, str(value)) not in listed):
                    others.add(source.name)
        elif isinstance(source, ir.Expr) and source.op == "getattr" and _is_data(type):
            owner = typemap[source.value.name]
            if isinstance(owner, types.Module) and owner.pymod.__name__.partition(".")[0] not in _STABLE_PACKAGES:
                others.add(f"{owner.pymod.__name__}.{source.attr}")
    return arrays, others


def _is_data(type: Any) -> bool:
    if isinstance(type, types.BaseTuple):
        return any(map(_is_data, type))
    return isinstance(type, types.Number | types.Boolean | types.Array | types.Record | types.StringLiteral)


def _bytes(array: Any) -> bytes:
    return bytes(array.tobytes(order="A"))


def _from_bytes(data: bytes, model: Any) -> Any:
    return np.frombuffer(data, model.dtype).reshape(model.shape, order="F" if np.isfortran(model) else "C")


def _candidates(array: Any, stored: set[bytes], arrays: dict[str, Any]) -> list[bytes]:
    return [data for data in stored - set(map(_bytes, arrays.values())) if len(data) == array.nbytes]


def _with_arrays(typed: TypedFunction, arrays: dict[str, Any]) -> TypedFunction:
    function = typed.ir.copy()
    for block in function.blocks.values():
        for position, statement in enumerate(block.body):
            source = getattr(statement, "value", None)
            if isinstance(source, ir.Global | ir.FreeVar) and source.name in arrays:
                source = copy.copy(source)
                source.value = arrays[source.name]
                block.body[position] = ir.Assign(source, statement.target, statement.loc)
    return replace(typed, ir=function)


def _module_text(library: Any) -> str:
    return str(library._get_module_for_linking())


def _matches(compiled: Compiled, typed: TypedFunction, original: str) -> bool:
    """Compiles `typed` as Numba did, without loading it, and compares the constants in the two."""
    result, context, flags = compiled.result, compiled.context(), compiled.flags()
    library = context.codegen().create_library(result.library.name)
    library._finalize_final_module = lambda: setattr(library, "_finalized", True)
    with targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
        lower = lowering.Lower(context, library, typed.descriptor, typed.ir, metadata={})
        lower.lower()
    library.finalize()
    context.codegen()._tm.emit_object(library._final_module)  # code generation has changed the original's IR too
    stem = result.fndesc.mangled_name
    return _constants(_module_text(library), stem) == _constants(original, stem)


def _constants(text: str, symbol: str) -> list[str]:
    """The numbers in a function, in order, with the contents of the arrays that it names."""
    start = re.search(rf'^define [^@]*@"?{re.escape(symbol)}"?\(.*$', text, re.M)
    assert start is not None
    body = re.sub(r";.*|^\S+:|, align \d+", "", text[start.end() : text.index("\n}", start.end())], flags=re.M)
    data = dict(re.findall(r'^(@"?\.const\.array\.data\S*) = .*? constant (.*?), align', text, re.M))
    return _NUMBER.findall(body) + [data.get(name, "") for name in re.findall(r'@"?\.const\.array\.data[\w."]*', body)]
