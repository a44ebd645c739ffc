"""One-pass sums: reverses each iteration of a sum as soon as it has run, if the sum's cotangent is known beforehand.

    for i in range(n):                      weight = 1 / n
        total += term(x, i)         =>      for i in range(n):
    return total / n                            total += term(x, i)
                                                dx += weight * term.reverse(x, i)

A loss over samples, an energy over pairs or a mean over paths then reads its data once, computes nothing twice, and
tapes one iteration at most. The function's own work stays where it is, so it may draw random numbers or raise.

The cotangent is known if every way from the sum to an output is linear, with factors and conditions that can be
computed ahead of the loop. The updates of shadows come early, which nothing can tell as long as the rest of the
reverse sweep, up to the loop's own place, only adds to them too: the loop reads what nothing overwrites, in memory
whose shadow no later allocation takes over. The only active memory that it may write is the scratch of `loops.scratch`.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from ..ad.algebra import Numbers
from ..ad.linearize import Slope, slopes_of
from ..ad.shadows import has_memory_adjoint
from ..analysis.effects import touched
from ..analysis.plan import is_exact_call
from ..analysis.polynomials import Polynomials
from ..analysis.reductions import Reductions
from ..analysis.tree import Tree
from ..codegen.instructions import SUM_FLAGS
from ..interface import Role
from ..ir.builder import Builder
from ..ir.memory import Memory, Origin
from ..ir.operations import LOOPS, MARKERS, PURE
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import F64
from ..ir.values import Value, is_undef, zero
from ..loops.bodies import is_innermost
from ..pipeline import Compilation
from ..scalar.simplify import may_run_early
from ..threads.marks import is_parallel

_LINEAR = ("fadd", "fsub", "fneg", "fmul", "fdiv", "select")
_UNDERSTOOD = ("load", "store", "fill", "if", "exit", "data", "view", "reach", *LOOPS)
_MOST_STEPS = 100  # from a sum to the outputs


def reverse_sums_in_one_pass(c: Compilation, may_tape: bool = True) -> None:
    """Marks the loops, and puts in each an `output` of its terms with the cotangent as the seed.

    Unless they `may_tape`, it takes only nests that are sums all the way down.
    """
    body = c.program.root.body
    chosen = _Finder(c, may_tape).choose(body)
    with Rewriter(body) as rewriter:
        for loop, weights in chosen:
            loop.is_one_pass = True
            c.replayed -= {loop, *loop.body.walk()}
            rewriter.before(loop).ops += weights.builder.ops
            for total in c.activity.carried_by(loop):
                Builder(loop.body.ops, loop.location).op("output", [total.following, weights.of(total.final)])


class _UnknownError(Exception):
    """A cotangent depends on what the loop, or something after it, computes."""


class _Finder:
    def __init__(self, c: Compilation, may_tape: bool) -> None:
        self.c = c
        self.may_tape = may_tape
        self.activity = c.activity
        self.tree = Tree(c.program.root.body)
        self.polynomials = Polynomials()

    def choose(self, region: Region) -> list[tuple[Op, "_Weights"]]:
        """A loop inside another is chosen only along with that, or its results would need a tape."""
        chosen = []
        for op in region.ops:
            if op.opcode == "if":
                chosen += [each for arm in op.regions for each in self.choose(arm)]
            elif op.opcode == "for" and self._gains(op) and self._is_sum(op) and (weights := self._weights(op)):
                inner = self.choose(op.body)
                if self.may_tape or len(inner) == sum(each.opcode in LOOPS for each in op.body.walk()):
                    chosen += [(op, weights), *inner]
        return chosen

    def _gains(self, loop: Op) -> bool:
        """An innermost loop is better off with a mirror of its own if that is plain vector code."""
        if not is_innermost(loop):
            return True
        active = [op for op in loop.body.walk() if op.results and op.result in self.activity]
        return any(is_exact_call(op) or (op.opcode == "load" and self._is_strided(op, loop)) for op in active)

    def _is_strided(self, load: Op, loop: Op) -> bool:
        parts = self.polynomials(load.address).linear_in(loop.loop_index)
        return parts is not None and (bool(parts[1].terms) or abs(parts[1].constant) > load.accessed_type.size)

    def _is_sum(self, loop: Op) -> bool:
        totals = self.activity.carried_by(loop)
        if not totals or not all(self._may_be_inside(op, loop) for op in [loop, *loop.body.walk()]):
            return False
        reductions = Reductions(loop)
        return all(reductions.additions(total.param) is not None for total in totals)

    def _may_be_inside(self, op: Op, loop: Op) -> bool:
        """Nothing may allocate, since the tape is rewound, or have a sum in float32, which wants a wider one."""
        active = [value for value in (*op.args, *op.results) if value in self.activity]
        if is_parallel(op) or any(value.type is not F64 for value in active):
            return False
        if op.opcode == "call":
            external = self.c.program.external(op)
            return not (op in self.activity or active or (external and external.adjoint) or _may_allocate(op))
        if not (op.opcode in PURE or op.opcode in MARKERS or op.opcode in _UNDERSTOOD):
            return False
        if not all(map(self._is_allocated_once, touched(op))):
            return False
        if not has_memory_adjoint(op, self.activity):
            return True
        if touched(op) and touched(op) <= self._scratch_arrays.get(loop, set()):
            return True
        return op in self.c.overwrites.stable and all(self._is_only_added_to(memory, loop) for memory in touched(op))

    @cached_property
    def _scratch_arrays(self) -> dict[Op, set[Memory]]:
        return {
            loop: {memory for op in loop.body.walk() if op.opcode == "store" for memory in touched(op)}
            for loop in self.c.replayed
        }

    def _is_allocated_once(self, memory: Memory) -> bool:
        """The tape holds on to what an iteration reads, and would so to every instance."""
        if memory.origin is not Origin.HEAP:
            return True
        return memory.site in self.tree.region and not self.tree.loops_around(self.tree.region[memory.site])

    def _is_only_added_to(self, memory: Memory, loop: Op) -> bool:
        """The caller's own shadows are left out, as an exception must find them unchanged."""
        if memory.origin is Origin.HEAP:
            return not any(self.tree.may_follow(op, loop) for op in self._allocations)
        arguments = zip(self.c.points_to.arguments, self.c.request.arguments, strict=True)
        return any(each is memory and argument.role is Role.INPUT for each, argument in arguments)

    @cached_property
    def _allocations(self) -> list[Op]:
        return [op for op in self.tree.root.walk() if _may_allocate(op)]

    @cached_property
    def uses(self) -> dict[Value, list[tuple[Op | Region, int]]]:
        found: dict[Value, list[tuple[Op | Region, int]]] = defaultdict(list)
        for region in self.tree.root.regions():
            users: list[tuple[Op | Region, list[Value]]] = [(op, op.args) for op in region.ops]
            for user, values in [*users, (region, region.yields)]:
                for position, value in enumerate(values):
                    found[value].append((user, position))
        return found

    def _weights(self, loop: Op) -> "_Weights | None":
        weights = _Weights(self, loop)
        try:
            for total in self.activity.carried_by(loop):
                weights.of(total.final)
        except _UnknownError:
            return None
        return weights


def _may_allocate(op: Op) -> bool:
    return op.opcode == "invoke" or (op.opcode == "call" and any(result.type.is_pointer for result in op.results))


class _Weights:
    """Computes, ahead of a loop, the cotangents of values that follow it."""

    def __init__(self, finder: _Finder, loop: Op) -> None:
        self.finder = finder
        self.tree = finder.tree
        self.loop = loop
        self.builder = Builder([], loop.location)
        self.known: dict[Value, Value] = {}
        self.copies: dict[Value, Value] = {}
        self.steps = 0

    def of(self, value: Value) -> Value:
        if value not in self.finder.activity:
            return zero(F64)
        if value not in self.known:
            self._take_step()
            total: Value = zero(F64)
            for share in self._shares(value):
                total = self.builder.value("fadd", [total, share], flags=SUM_FLAGS)
            self.known[value] = total
        return self.known[value]

    def _take_step(self) -> None:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _UnknownError

    def _shares(self, value: Value) -> Iterator[Value]:
        for user, position in self.finder.uses[value]:
            region = user if isinstance(user, Region) else self.tree.region[user]
            if (share := self._share(user, position)) is not None:
                yield self._where_run(share, region, self.tree.region[value])

    def _share(self, user: Op | Region, position: int) -> Value | None:
        """What one use adds to the cotangent, if anything."""
        activity = self.finder.activity
        if isinstance(user, Region):
            return self._past(self.tree.owner[user], position)
        if user.opcode in LOOPS:
            return self._past(user, position)
        if user.opcode == "output" and user.seed.type is F64:
            return self._ahead(user.seed)
        if user.opcode in ("store", "exit") and not has_memory_adjoint(user, activity):
            return None
        if user.opcode in PURE and user.result not in activity:
            return None
        if user.opcode == "select" and any(
            is_undef(self._by_way_of_loop(arm)) for arm in (user.chosen, user.otherwise)
        ):
            return self.of(user.result)
        if user.opcode not in _LINEAR or user.args.count(user.args[position]) > 1:
            raise _UnknownError
        slopes = slopes_of(user, Builder([user]), activity, self.finder.c.request)
        (slope,) = (each for each in slopes if each.operand is user.args[position])
        return Numbers(self.finder.c.program).scale(self.builder, self.of(user.result), self._slope_ahead(slope))

    def _past(self, owner: Op, position: int) -> Value:
        """For a value that becomes a result of a branch, or the running total of another sum."""
        if owner.opcode in LOOPS and Reductions(owner).additions(owner.body.params[position]) is None:
            raise _UnknownError
        return self.of(owner.results[position])

    def _where_run(self, share: Value, region: Region, home: Region) -> Value:
        """Zero unless the branches between a definition and its use lead there."""
        while region is not home:
            branch = self.tree.owner[region]
            if branch.opcode != "if":
                raise _UnknownError
            arms = [share if arm is region else zero(F64) for arm in branch.regions]
            share = self.builder.select(self._ahead(branch.condition), *arms)
            region = self.tree.region[branch]
        return share

    def _slope_ahead(self, slope: Slope) -> Slope:
        divisor, gate = (None if value is None else self._ahead(value) for value in (slope.divisor, slope.gate))
        return Slope(slope.operand, tuple(map(self._ahead, slope.factors)), divisor, gate)

    def _by_way_of_loop(self, value: Value) -> Value:
        """The result of a branch around the loop is what the loop's own arm yields."""
        while (branch := definition(value, "if")) and self.tree.contains(branch, self.loop):
            arm = next(arm for arm in branch.regions if self.tree.common(arm, self.tree.region[self.loop]) is arm)
            value = next(given for result, given in zip(branch.results, arm.yields, strict=True) if result is value)
        return value

    def _ahead(self, value: Value) -> Value:
        value = self._by_way_of_loop(value)
        start = self.tree.start
        if not isinstance(value, Var) or start.get(value, len(start)) < start[self.loop]:
            return value
        if value not in self.copies:
            self._take_step()
            if value.op is None or value.op.opcode not in PURE or not may_run_early(value.op):
                raise _UnknownError
            self.builder.ops.append(copy := value.op.copy([self._ahead(arg) for arg in value.op.args]))
            self.copies[value] = copy.result
        return self.copies[value]
