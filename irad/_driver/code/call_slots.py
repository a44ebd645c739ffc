"""Where on the stack a call finds its callable.

A call has two slots below its arguments. From Python 3.13 on, the lower one is the callable. Before, it is either that
or NULL, and then the callable is the upper one.
"""

import dis
import inspect
import sys
from collections.abc import Sequence
from types import CodeType

from .assembler import Original

CALLABLE_COMES_FIRST = sys.version_info >= (3, 13)
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def loads_method(load: Original) -> bool:
    """Whether the instruction fills both slots of a call."""
    has_flag = load.name == "LOAD_SUPER_ATTR" or (load.name == "LOAD_ATTR" and sys.version_info >= (3, 12))
    return load.name == "LOAD_METHOD" or (has_flag and bool(load.arg & 1))


def operands_above_slots(call: Original) -> int:
    if call.name == "CALL_FUNCTION_EX":
        return 2 if sys.version_info >= (3, 14) else 1 + (call.arg & 1)
    return call.arg + 1 if call.name == "CALL_KW" else call.arg


def callable_depths(code: CodeType, originals: Sequence[Original]) -> dict[int, int]:
    """For each call by its index, counting the top of the stack as 1. Methods are taken to be loaded bound."""
    calls = {n: each for n, each in enumerate(originals) if each.name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")}
    on_null = set() if CALLABLE_COMES_FIRST else _calls_on_null(code, originals)
    return {n: operands_above_slots(call) + (1 if n in on_null else 2) for n, call in calls.items()}


def _calls_on_null(code: CodeType, originals: Sequence[Original]) -> set[int]:
    """Walks the control flow with the height of the stack and the levels that hold NULL."""
    found, seen = set(), set()
    pending = [(0, 1 if code.co_flags & _SUSPENDS else 0, frozenset[int]())]
    while pending:
        index, height, nulls = pending.pop()
        if index in seen:
            continue
        seen.add(index)
        original = originals[index]
        after = height + _effect(original, jumps=False)
        if handler := original.handler:
            kept = frozenset(level for level in nulls if level < handler.depth)
            pending.append((handler.target, handler.depth + (2 if handler.pushes_offset else 1), kept))
        if original.name == "PUSH_NULL":
            nulls |= {height}
        elif loads_method(original) or (original.name == "LOAD_GLOBAL" and original.arg & 1):
            nulls |= {after - 2}
        elif original.name in ("CALL", "CALL_FUNCTION_EX") and after - 1 in nulls:
            nulls -= {after - 1}
            found.add(index)
        if original.target is not None:
            pending.append((original.target, height + _effect(original, jumps=True), nulls))
        if not original.name.startswith(_ENDS):
            pending.append((index + 1, after, nulls))
    return found


def _effect(original: Original, jumps: bool) -> int:
    if original.name in ("PRECALL", "CALL"):  # Python 3.11 spreads the effect over the two
        return -original.arg - 1 if original.name == "CALL" else 0
    number = dis.opmap[original.name]
    return dis.stack_effect(number, original.arg if number >= dis.HAVE_ARGUMENT else None, jump=jumps)
