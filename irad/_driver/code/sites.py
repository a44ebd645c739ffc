"""What the code around an instruction says about a decision that is made there."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType, FrameType

from .assembler import Original

_HALVINGS = ("//", ">>", "//=", ">>=")
_OPPOSITES = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
_GLUE = ("POP_JUMP", "JUMP_IF", "COPY", "TO_BOOL", "POP_TOP", "NOT_TAKEN")


@dataclass(frozen=True)
class CodeSite:
    is_in_loop: bool
    """Also ahead of one, where a solver first tests its guess."""
    searches_integers: bool
    """Whether the innermost loop halves an integer, as a search in a table does."""
    only_validates: bool
    """Whether the next branch has a side that does nothing but raise."""
    completes_equality: bool
    """Whether it is the second comparison of `a > b or a < b`, or of `a >= b and a <= b`."""


class Sites:
    """The last constant of rewritten code, by which such code is known."""

    def __init__(self, originals: Sequence[Original], starts: Sequence[int]) -> None:
        self._originals, self._starts = originals, starts
        self._known: dict[int, CodeSite] = {}

    def at(self, offset: int) -> CodeSite:
        if offset not in self._known:
            index = bisect_right(self._starts, offset) - 1
            loop = self._innermost_loop(index)
            halves = any(each.text in _HALVINGS or each.value == "int" for each in loop)
            self._known[offset] = CodeSite(
                any(end >= index for _, end in self._loops()),
                halves,
                self._validates(index),
                self._completes_equality(index),
            )
        return self._known[offset]

    def _loops(self) -> list[tuple[int, int]]:
        jumps = ((each.target, end) for end, each in enumerate(self._originals) if each.target is not None)
        return [(start, end) for start, end in jumps if start <= end]

    def _innermost_loop(self, index: int) -> Sequence[Original]:
        around = [(start, end) for start, end in self._loops() if start <= index <= end]
        if not around:
            return ()
        start, end = max(around)
        return self._originals[start : end + 1]

    def _validates(self, index: int) -> bool:
        branch = self._end_of_expression(index)
        while self._originals[branch].name.startswith("POP_JUMP"):  # `a or b` has several
            target = self._originals[branch].target
            assert target is not None
            sides = [self._end_of_expression(target), self._end_of_expression(branch + 1)]
            if any(self._originals[side].name == "RAISE_VARARGS" for side in sides):
                return True
            branch = sides[1]
        return False

    def _completes_equality(self, index: int) -> bool:
        originals, second = self._originals, self._originals[index]
        first = next((n for n in reversed(range(index)) if originals[n].name == "COMPARE_OP"), None)
        if second.name != "COMPARE_OP" or first is None or originals[first].value != _OPPOSITES.get(second.value):
            return False
        between = originals[first + 1 : index]
        operands = _values([each for each in between if not each.name.startswith(_GLUE)])
        if operands != _values(originals[:first])[-len(operands) :]:
            return False
        jump, operator = ("IF_TRUE", "|") if second.value in ("<", ">") else ("IF_FALSE", "&")
        return any(jump in each.name for each in between) or originals[index + 1].text == operator

    def _end_of_expression(self, index: int) -> int:
        ends = ("STORE_", "RETURN_", "RAISE_", "RERAISE", "POP_TOP", "YIELD_")
        while not (self._originals[index].target is not None or self._originals[index].name.startswith(ends)):
            index += 1
        return index


def _values(originals: Sequence[Original]) -> list[object]:
    """From Python 3.13 on, one instruction may name two variables."""
    return [value for each in originals for value in (each.value if each.name.count("FAST") == 2 else [each.value])]


def sites_of(code: CodeType) -> Sites | None:
    last = code.co_consts[-1] if code.co_consts else None
    return last if isinstance(last, Sites) else None


def site_of(frame: FrameType) -> CodeSite:
    sites = sites_of(frame.f_code)
    assert sites is not None
    return sites.at(frame.f_lasti)
