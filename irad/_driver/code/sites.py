"""What the code around an instruction says about a decision that is made there."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import CodeType, FrameType

from ...passes.analysis.cfg import reverse_postorder
from .assembler import Original

_HALVINGS = ("//", ">>", "//=", ">>=")
_OPPOSITES = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")
_GLUE = ("POP_JUMP", "JUMP_IF", "COPY", "TO_BOOL", "POP_TOP", "NOT_TAKEN")


@dataclass(frozen=True, eq=False)
class CodeSite:
    """There is one for each instruction of the original code."""

    is_in_loop: bool
    """Also ahead of one, where a solver first tests its guess."""
    searches_integers: bool
    """Whether the innermost loop, or else the function, halves an integer, as a search in a table does."""
    only_validates: bool
    """Whether the next branch has a side that does nothing but raise."""
    completes_equality: bool
    """Whether it is the second comparison of `a > b or a < b`, or of `a >= b and a <= b`."""
    gives_verdict: bool
    """Whether the outcome goes to the caller, as from a function `has_converged`."""
    may_end_loop: bool
    """Or skip one. Not if both sides of its branch go on with the loop."""


class Sites:
    """The last constant of rewritten code, by which such code is known."""

    def __init__(self, originals: Sequence[Original], starts: Sequence[int]) -> None:
        self._originals, self._starts = originals, starts
        self._known: dict[int, CodeSite] = {}

    def at(self, offset: int) -> CodeSite:
        index = bisect_right(self._starts, offset) - 1
        if index not in self._known:
            loop = self._innermost_loop(index)
            is_in_loop = self._is_in_loop(index)
            code = [self._originals[each] for each in loop] if is_in_loop else self._originals
            self._known[index] = CodeSite(
                is_in_loop,
                any(each.text in _HALVINGS or each.value == "int" for each in code),
                self._validates(index),
                self._completes_equality(index),
                self._gives_verdict(index),
                self._may_end(index),
            )
        return self._known[index]

    def _loops(self) -> list[tuple[int, int]]:
        jumps = ((each.target, end) for end, each in enumerate(self._originals) if each.target is not None)
        return [(start, end) for start, end in jumps if start <= end]

    def _is_in_loop(self, index: int) -> bool:
        return any(end >= index for _, end in self._loops())

    def _innermost_loop(self, index: int) -> range:
        start, end = max(((start, end) for start, end in self._loops() if start <= index <= end), default=(0, -1))
        return range(start, end + 1)

    def _successors(self, index: int) -> list[int]:
        step = self._originals[index]
        goes_on = not step.name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE"))
        return [*[index + 1] * goes_on, *([] if step.target is None else [step.target])]

    def _may_end(self, index: int) -> bool:
        """By its own branch, or by one on the flag that it sets."""
        stores = takewhile(lambda each: "STORE_" in each.name, self._originals[self._end_of_expression(index) :])
        flags = _values([*stores])
        loads = (n for n, each in enumerate(self._originals) if "LOAD_" in each.name and "CONST" not in each.name)
        readers = [n for n in loads if any(value in flags for value in _values([self._originals[n]]))]
        return any(map(self._branches_out, [index, *readers]))

    def _branches_out(self, index: int) -> bool:
        def within(each: int) -> list[int]:
            return [following for following in self._successors(each) if following >= loop.start]

        step, end, loop = self._originals[index], self._end_of_expression(index), self._innermost_loop(index)
        if self._originals[end].target is None or not self._is_in_loop(index):
            return False
        # Python repeats the test of a `while` ahead of its loop.
        is_repeated = sum((each.name, each.position) == (step.name, step.position) for each in self._originals) > 1
        leaves = (index not in reverse_postorder([side], within) for side in self._successors(end))
        return not loop or is_repeated or any(leaves)

    def _gives_verdict(self, index: int) -> bool:
        end = self._end_of_expression(index)
        last = self._originals[end]
        if last.target is not None:
            return any(map(self._returns_truth, self._successors(end)))
        if last.name == "STORE_ATTR":
            return end == index + 2
        if any(each.name.startswith(_VARIABLES) for each in self._originals[index:end]):
            return False  # as in `np.where(x < limit, 0, x)`
        is_returned = last.name.startswith("STORE_FAST") and _values([last])[0] in self._returned()
        return is_returned or last.name == "RETURN_VALUE"

    def _returns_truth(self, index: int) -> bool:
        """`True`, `False`, or what a short circuit has left on the stack."""
        steps = self._originals[index : self._end_of_expression(index) + 1]
        operands = [each.value for each in steps if each.name not in ("NOT_TAKEN", "RETURN_VALUE")]
        return steps[-1].name.startswith("RETURN_") and all(isinstance(each, bool) for each in operands)

    def _returned(self) -> list[object]:
        """The variables that are returned as they are, alone or in a tuple."""
        found = []
        for end in (index for index, each in enumerate(self._originals) if each.name == "RETURN_VALUE"):
            ahead = reversed(self._originals[:end])
            found += _values([*takewhile(lambda each: "LOAD_FAST" in each.name or each.name == "BUILD_TUPLE", ahead)])
        return found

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
