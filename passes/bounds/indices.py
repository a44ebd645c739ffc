"""The add-recurrences of indices, seen through Numba's broadcasting and its wraparound of negative indices."""

from functools import cache

from ..analysis.addresses import AddRecurrence, Recurrences
from ..analysis.polynomials import Polynomial
from ..ir.ops import Op, definition
from ..ir.types import I64
from ..ir.values import Value, integer_of
from ..loops.comparisons import sign_test
from .drafts import Drafts


class IndexRecurrences(Recurrences):
    """With `assumed`, an index that would wrap around if negative is taken not to be, and is listed there."""

    def __init__(self, drafts: Drafts, loop: Op, assumed: list[AddRecurrence] | None = None) -> None:
        super().__init__(drafts.polynomials, loop, lambda value: drafts.is_invariant(value, loop))
        self.drafts = drafts
        self.assumed = assumed
        self._of_atom = cache(self._look_through)

    def __call__(self, number: Value | Polynomial) -> AddRecurrence | None:
        """A loop of unknown length has no last index to check, so there only what stays the same has an answer."""
        if isinstance(number, Value):
            return self(Polynomial.of(number)) if number.type is I64 else None
        varying = [atom for atom in number.atoms if not self.is_invariant(atom)]  # the others are not computed anew
        recurrence = super().__call__(number.substituted({atom: self.polynomials(atom) for atom in varying}))
        return None if recurrence and recurrence.step and self.loop.opcode != "for" else recurrence

    def of_atom(self, atom: Value) -> AddRecurrence | None:
        return self._of_atom(atom)

    def _look_through(self, atom: Value) -> AddRecurrence | None:
        if op := definition(atom, "select"):
            return self._choice(*op.args)
        signs = [definition(arg, "ashr") for arg in op.args] if (op := definition(atom, "and")) else []
        if any(sign and integer_of(sign.right) == 63 and self._is_natural(sign.left) for sign in signs):
            return AddRecurrence(Polynomial(), Polynomial())
        return None

    def _choice(self, condition: Value, chosen: Value, otherwise: Value) -> AddRecurrence | None:
        if self.is_invariant(condition):  # as for an axis that may be broadcast
            left, right = self(chosen), self(otherwise)
            if left is None or right is None:
                return None
            start = self.drafts.choose(condition, left.start, right.start)
            return AddRecurrence(start, self.drafts.choose(condition, left.step, right.step))
        test = definition(condition, "icmp")
        if test and (holds := sign_test(test)) is not None and self._is_natural(test.left):
            return self(chosen if holds else otherwise)
        return None

    def _is_natural(self, value: Value) -> bool:
        if value.type is I64 and self.drafts.is_natural(Polynomial.of(value)):
            return True
        if self.assumed is None or (recurrence := self(value)) is None:
            return False
        self.assumed.append(recurrence)
        return True
