"""Loop variables that only sum terms, and so do not care about the order of the iterations."""

from collections import defaultdict

from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, Var
from ..ir.values import Value

_Use = tuple[Op | Region, int]
_INVERSES = {"fadd": "fsub", "add": "sub"}


class Reductions:
    def __init__(self, loop: Op) -> None:
        self.loop = loop
        self._owner: dict[Region, Op] = {}
        self._uses: dict[Value, list[_Use]] = defaultdict(list)
        for region in loop.body.regions():
            for position, value in enumerate(region.yields):
                self._uses[value].append((region, position))
            for op in region.ops:
                self._owner.update(dict.fromkeys(op.regions, op))
                for position, arg in enumerate(op.args):
                    self._uses[arg].append((op, position))

    def additions(self, param: Var) -> list[Op] | None:
        return self.steps(param, "fadd") if param.type.is_float else None

    def is_reassociable(self, param: Var) -> bool:
        """Whether it is a sum that may be taken in any order."""
        additions = self.additions(param)
        return additions is not None and all("reassoc" in addition.flags for addition in additions)

    def steps(self, param: Var, operator: str) -> list[Op] | None:
        """The steps of a reduction, if its running total is used for nothing else, in inner loops and branches too."""
        place = self.loop.body.params.index(param)
        chain, found = [param], []
        for total in chain:
            for user, position in self._uses[total]:
                if user is self.loop.body:
                    if position != place:
                        return None
                    continue
                following = self._next_totals(user, position, operator)
                if following is None:
                    return None
                if isinstance(user, Op) and user.opcode not in ("select", *LOOPS):
                    found.append(user)
                chain += [value for value in following if value not in chain]
        totals = set(chain)
        is_closed = self.loop.body.yields[place] in totals and all(self._stays_inside(t, totals) for t in chain[1:])
        return found if is_closed else None

    def _next_totals(self, user: Op | Region, position: int, operator: str) -> list[Var] | None:
        if isinstance(user, Region):
            owner = self._owner[user]
            return [owner.results[position], *user.params[position : position + 1]]
        if user.opcode in LOOPS:
            return [user.body.params[position]]
        passes_on = {operator: (0, 1), _INVERSES.get(operator): (0,), "select": (1, 2)}.get(user.opcode, ())
        return [user.result] if position in passes_on else None

    def _stays_inside(self, total: Var, totals: set[Var]) -> bool:
        """Whether a total continues an earlier one on every path, and only one."""
        op = total.op or next(owner for region, owner in self._owner.items() if total in region.params)
        if not op.regions:
            return sum(arg in totals for arg in op.args) == (2 if op.opcode == "select" else 1)
        position = (op.results if total.op else op.body.params).index(total)
        sources = [region.yields[position] for region in op.regions]
        if op.opcode in LOOPS:
            sources.append(op.args[position])
        return totals.issuperset(sources)
