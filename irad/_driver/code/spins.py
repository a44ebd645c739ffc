"""Finds the loops that may be waiting for another thread or process, as they make no progress of their own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .assembler import Original

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_PROGRESS = ("FOR_ITER", "YIELD_VALUE", "STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")


@dataclass(frozen=True, eq=False)
class Spin:
    index: int
    """Of the instruction ahead of which to look: the loop's first if it is certain, and else its jump back."""
    is_certain: bool
    """Whether it calls nothing, so that nothing in this thread can end it."""


def spins_in(originals: Sequence[Original]) -> Iterator[Spin]:
    jumps = [(each.target, end) for end, each in enumerate(originals) if each.target is not None and each.target <= end]
    jumps = [(start, end) for start, end in jumps if originals[start].name != "FOR_ITER"]
    predecessors = _predecessors(originals) if jumps else {}
    for start, end in jumps:
        loop = [originals[index] for index in _loop(predecessors, start, end)]
        if loop and not any(each.name in _PROGRESS for each in loop) and not _advances_a_variable(loop):
            is_certain = not any(each.name.startswith("CALL") for each in loop)
            yield Spin(_first_test(originals, start, loop) if is_certain else end, is_certain)


def _predecessors(originals: Sequence[Original]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = defaultdict(list)
    for index, each in enumerate(originals):
        following = None if each.name.startswith(_ENDS) else index + 1
        for successor in (following, each.target, each.handler.target if each.handler else None):
            if successor is not None:
                found[successor].append(index)
    return found


def _loop(predecessors: dict[int, list[int]], start: int, end: int) -> set[int]:
    """Empty if the jump closes no loop, as that from the end of an exception's handler may not."""
    found, pending = {start}, [end]
    while pending:
        if (index := pending.pop()) not in found:
            found.add(index)
            pending += predecessors[index]
    return set() if 0 in found else found


def _advances_a_variable(loop: Sequence[Original]) -> bool:
    """Whether one is computed from itself and used on another line too, unlike a mere count of the turns."""
    stores: dict[str, set[int]] = defaultdict(set)
    loads: dict[str, set[int]] = defaultdict(set)
    for each in loop:
        names = each.value if isinstance(each.value, tuple) else [each.value]  # Python fuses two into one
        kinds = [word for word in each.name.split("_") if word in ("LOAD", "STORE")] if "_FAST" in each.name else []
        for kind, name in zip(kinds, names, strict=False):
            (stores if kind == "STORE" else loads)[name].add(_line_of(each))
    return any(lines & loads[name] and loads[name] - lines for name, lines in stores.items())


def _first_test(originals: Sequence[Original], start: int, loop: Sequence[Original]) -> int:
    """The compiler may have put a copy of the condition ahead of the loop."""
    header = min(filter(None, map(_line_of, loop)), default=0)
    while header and _line_of(originals[start - 1]) >= header and originals[start - 1].name != "RESUME":
        start -= 1
    return start


def _line_of(instruction: Original) -> int:
    return (instruction.position.lineno if instruction.position else None) or 0
