"""Recovers a function as it was compiled, although its globals may have changed since.

Numba freezes globals when it compiles. Its IR keeps scalars, and the listing in its disk cache keeps their text. But
arrays are held by reference, and the attributes of modules not at all. Wherever `doubts` finds such a gap, the
recovered function has to compile to the very code that Numba runs. Each callee answers for itself when it is captured.
"""

import ast
import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import errors, event, ir, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from .._compat.compiled import Compiled, TypedFunction, assignments, kept_ir, old_assignments, retyped_ir
from .._compat.listing import Listing
from .._compat.machine_code import compiles_the_same
from .._errors import IradError, definition_of, refusal
from .captured import current_value, is_stable
from .doubts import Doubt, find_doubts, is_compiled_in, is_plain, reads_as_today, values_read
from .rule import source_lines

_LISTED = re.compile(r"= (?:global|freevar)\((\w+): (.*?)\)  :: ")
_new_results: list[dict[int, Any]] = []
"""For each `compiling_now` that is open, what Numba has compiled inside it, by id."""


class _Witness(event.Listener):
    def __init__(self) -> None:
        self.results: dict[int, Any] = {}

    def on_start(self, started: Any) -> None:
        pass

    def on_end(self, ended: Any) -> None:
        if result := ended.data["dispatcher"].overloads.get(tuple(ended.data["args"])):
            self.results[id(result)] = result


@contextmanager
def compiling_now() -> Iterator[None]:
    """The user's code waits meanwhile, so a function that Numba compiles inside needs no proof inside."""
    with global_compiler_lock, event.install_listener("numba:compile", witness := _Witness()):
        _new_results.append(witness.results)
        try:
            yield
        finally:
            _new_results.pop()


def as_compiled(compiled: Compiled) -> TypedFunction:
    typed = kept_ir(compiled) or _retyped(compiled, _frozen_values(compiled))
    if _is_new(compiled):
        return typed
    doubts = find_doubts(compiled, typed)
    if not doubts or compiles_the_same(compiled, typed, as_compiled):
        return typed
    if arrays := _recovered_arrays(typed, Listing.of(compiled.result.library).arrays()):
        typed = _with_arrays(typed, arrays)
        if compiles_the_same(compiled, typed, as_compiled):
            return typed
    raise _changed(compiled, doubts)


def without_inlining(compiled: Compiled) -> TypedFunction:
    """As `as_compiled`, but with calls where Numba inlined functions. Those have to be today's, on both sides."""
    statements = assignments(as_compiled(compiled).ir.blocks)
    lines = source_lines(compiled.py_func)
    frozen = _values_by_name([each for each in statements if (each.loc.filename, each.loc.line) in lines])
    typed = _retyped(compiled, frozen, inline=False)
    _require_as_today(compiled, frozen)
    for callee in {type.dispatcher for type in typed.descriptor.typemap.values() if isinstance(type, types.Dispatcher)}:
        if callee.targetoptions.get("inline", "never") != "never":
            for result in list(callee.overloads.values()):
                _require_as_today(Compiled(result, callee), {})
    return typed


def is_as_today(compiled: Compiled) -> bool:
    """Whether it would compile to the same now, given its callees."""
    try:
        if (kept := kept_ir(compiled)) is None or not reads_as_today(compiled, kept):
            _require_as_today(compiled, {})
        elif as_compiled(compiled).frozen:  # it had an array's old contents restored
            return False
    except IradError:
        return False
    return True


def _require_as_today(compiled: Compiled, frozen: dict[str, object]) -> None:
    if _is_new(compiled) or is_stable(compiled.py_func.__module__):
        return
    if not compiles_the_same(compiled, _retyped(compiled, frozen), as_compiled):
        raise _changed(compiled, [])


def _is_new(compiled: Compiled) -> bool:
    """The serial numbers of functions cannot tell, since PyTensor has Numba draw them at random."""
    return any(id(compiled.result) in results for results in _new_results)


def _retyped(compiled: Compiled, frozen: dict[str, object], inline: bool = True) -> TypedFunction:
    try:
        return retyped_ir(compiled, frozen, inline)
    except errors.TypingError as error:
        if not inline:  # it may compile only with its callees inlined
            raise
        raise _changed(compiled, []) from error


def _changed(compiled: Compiled, doubts: list[Doubt]) -> IradError:
    """Names the likeliest of the doubts."""
    highest = max((doubt.likelihood for doubt in doubts), default=None)
    likeliest = [doubt for doubt in doubts if doubt.likelihood == highest]
    names = " or ".join(sorted({f"`{doubt.name}`" for doubt in likeliest if doubt.name}))
    when = "put this function in its disk cache" if compiled.from_disk else "compiled this function"
    return refusal(
        f"{names or 'a global or a callee'} has changed since Numba {when} and froze what it reads from outside",
        "Pass the value as an argument, or call .recompile() on the function so that it sees the new one.",
        likeliest[0].location if likeliest else definition_of(compiled.py_func),
    )


def _values_by_name(statements: list[Any]) -> dict[str, object]:
    sources = [each.value for each in statements if isinstance(each.value, ir.Global | ir.FreeVar)]
    values = _unambiguous([(source.name, source.value) for source in sources])
    return {name: v for name, v in values.items() if is_plain(v) or isinstance(v, np.ndarray | Dispatcher)}


def _unambiguous(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Names that stand for several values, through inlining, are left to the comparison of machine code."""
    values = dict(pairs)
    clashing = {name for name, value in pairs if value is not values[name] and not _equal(value, values[name])}
    return {name: value for name, value in values.items() if name not in clashing}


def _equal(left: object, right: object) -> bool:
    return is_plain(left) and repr(left) == repr(right)


def _frozen_values(compiled: Compiled) -> dict[str, object]:
    if compiled.from_disk:
        listed = _LISTED.findall(compiled.result.type_annotation)
        pairs = [(name, _parse_like(text, current_value(compiled.py_func, name))) for name, text in listed]
        return {name: value for name, value in _unambiguous(pairs).items() if is_plain(value)}
    return _values_by_name(old_assignments(compiled))


def _parse_like(text: str, current: object) -> object:
    if str(current) == text:
        return current
    if isinstance(current, str):
        return text
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return None
    return type(current)(value) if isinstance(current, np.number) and not isinstance(value, tuple) else value


def _bytes(array: Any) -> bytes:
    return bytes(array.tobytes(order="A"))


def _from_bytes(data: bytes, model: Any) -> Any:
    return np.frombuffer(data, model.dtype).reshape(model.shape, order="F" if np.isfortran(model) else "C")


def _recovered_arrays(typed: TypedFunction, stored: set[bytes]) -> dict[str, Any]:
    """The old contents of arrays that have changed, where the machine code holds only one candidate."""
    arrays = {name: value for name, value in values_read(typed).items() if isinstance(value, np.ndarray)}
    arrays = {name: array for name, array in arrays.items() if is_compiled_in(array)}
    unclaimed, recovered = stored - set(map(_bytes, arrays.values())), {}
    for name, array in arrays.items():
        candidates = [data for data in unclaimed if len(data) == array.nbytes]
        if len(candidates) == 1 and _bytes(array) not in stored:
            recovered[name] = _from_bytes(candidates[0], array)
    return recovered


def _with_arrays(typed: TypedFunction, arrays: dict[str, Any]) -> TypedFunction:
    function = typed.ir.copy()
    for block in function.blocks.values():
        for position, statement in enumerate(block.body):
            source = getattr(statement, "value", None)
            if isinstance(source, ir.Global | ir.FreeVar) and source.name in arrays:
                source = copy.copy(source)
                source.value = arrays[source.name]
                block.body[position] = ir.Assign(source, statement.target, statement.loc)
    return replace(typed, ir=function, frozen=typed.frozen | arrays)
