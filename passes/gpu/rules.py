"""Calls of device functions that have a custom rule.

The front end lets such a function run as usual, stops the derivative of its result, and passes that through

    {floats} irad.gpu.rule.N(arguments..., result...)      returns the floats of the result

To the engine this is an external, whose adjoint or tangent calls the parts of the rule. In between `split` and `join`,
the call has one result for each float.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

from ..analysis.activity import Activity
from ..analysis.points_to import PointsTo
from ..errors import Refusal
from ..interface import Effect, External, ReverseSweep, TangentSweep
from ..ir.builder import Builder
from ..ir.memory import Memory
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import Rewriter
from ..ir.types import I32, struct
from ..ir.values import NULL, TRUE, Value, zero
from .emit import calls, when
from .externals import TRAP
from .interface import RULE, RuledCall, RulePart

_ALIGNMENT = 8


class Rules:
    def __init__(self, ruled_calls: Mapping[str, RuledCall]) -> None:
        self.ruled_calls = ruled_calls
        self.parts: dict[Op, Sequence[RulePart]] = {}

    def externals(self) -> dict[str, External]:
        return {
            name: External(
                Effect.DIFFERENTIABLE,
                reads=call.arrays,
                adjoint=self._adjoint,
                tangent=self._tangent,
                is_output=call.writes_arguments,
            )
            for name, call in self.ruled_calls.items()
        }

    def choose_parts(
        self, body: Region, points_to: PointsTo, activity: Activity, written: frozenset[Memory], forward: bool
    ) -> None:
        """Only for the calls on the derivative's path, so that no other is a reason to refuse."""
        for op in _markers(body):
            self.parts[op] = []
            if op not in activity:
                continue
            active = {
                place
                for place, operand in enumerate(op.arguments)
                if operand in activity or (operand.type.is_pointer and activity.nodes & points_to(operand))
            }
            self.parts[op] = self.ruled_calls[op.callee or ""].parts(forward, active, op.location)
            if written & points_to.read(op):
                problem = "the function called here has a rule, and takes an array that this code writes"
                raise Refusal(problem, "Pass it the entries, as numbers or a tuple.", op.location)

    def _adjoint(self, marker: Op, sweep: ReverseSweep) -> None:
        cotangents = [sweep.cotangent(result) for result in marker.results]
        for part in self.parts[marker]:
            seeds = [NULL if place is None else cotangents[place] for place in part.seeds]
            for place, amount in _run(sweep.builder, part, _operands(marker), seeds):
                operand = marker.arguments[place]
                sweep.add_cotangent(operand, sweep.builder.resize(amount, operand.type))

    def _tangent(self, marker: Op, sweep: TangentSweep) -> None:
        builder = sweep.builder
        totals: list[Value] = [zero(result.type) for result in marker.results]
        for part in self.parts[marker]:
            seeds = [NULL if place is None else sweep.tangent(marker.arguments[place]) for place in part.seeds]
            for place, amount in _run(builder, part, _operands(marker), seeds):
                totals[place] = builder.value("fadd", [totals[place], builder.resize(amount, totals[place].type)])
        for result, total in zip(marker.results, totals, strict=True):
            sweep.set_tangent(result, total)


def _result_places(marker: Op) -> list[int]:
    """Of the operands that it returns."""
    floats = [place for place, operand in enumerate(marker.arguments) if operand.type.is_float]
    return floats[len(floats) - len(marker.results) :]


def _operands(marker: Op) -> list[Value]:
    """With the result as the marker returns it, which has a derivative for the next order."""
    results: dict[int, Value] = dict(zip(_result_places(marker), marker.results, strict=True))
    return [results.get(place, operand) for place, operand in enumerate(marker.arguments)]


def _run(builder: Builder, part: RulePart, operands: list[Value], seeds: list[Value]) -> list[tuple[int, Value]]:
    """The floats that a part returns, each with its target. Seeds of zero times an infinite slope give zero."""
    unused_tangent, returned = (builder.alloca(part.result, _ALIGNMENT) for _ in range(2))
    status = builder.alloca(I32, _ALIGNMENT)
    builder.call(part.root, [*operands, *seeds, *[NULL] * part.shadows, unused_tangent, returned, status], I32)
    with when(builder, builder.compare("sgt", builder.load(I32, status), 0)):  # a kernel would drop its exception
        builder.call(TRAP, [])
    zeros: list[Value] = [builder.compare("oeq", seed, 0.0) for seed in seeds if seed.type.is_float]
    is_unused = reduce(lambda left, right: builder.value("and", [left, right]), [TRUE, *zeros])
    found: list[tuple[int, Value]] = []
    for (_, offset, type), target in zip(part.result.leaves(), part.targets, strict=True):
        if target is not None:
            amount = builder.load(type, builder.offset(returned, offset))
            is_spoilt = builder.value("and", [is_unused, builder.compare("uno", amount, amount)])
            found.append((target, builder.select(is_spoilt, zero(type), amount)))
    return found


def _markers(body: Region) -> list[Op]:
    return [op for op in body.walk() if calls(op, RULE)]


def split(body: Region) -> None:
    """Its struct is only ever taken apart, right after the call."""
    parts = {op.result: [Var(type) for type in op.result.type.fields] for op in _markers(body) if op.results}
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if op.opcode == "extractvalue" and op.aggregate in parts:
                rewriter.replace(op, parts[op.aggregate][op.path[0]])
    for whole, floats in parts.items():
        marker = definition(whole, "call")
        assert marker is not None
        marker.take_results(floats)


def join(body: Region) -> None:
    """For a derivative that is differentiated again, where the rule applies once more."""
    with Rewriter(body) as rewriter:
        for op in _markers(body):
            if floats := op.results:
                op.take_results([Var(struct(tuple(each.type for each in floats), False))])
                for place, each in enumerate(floats):
                    rewriter.after(op).op("extractvalue", [op.result], path=(place,)).take_results([each])


def drop_markers(body: Region) -> None:
    """Ahead of the tape's plan, which may then compute the results again."""
    with Rewriter(body) as rewriter:
        for op in _markers(body):
            rewriter.replace(op, *(op.arguments[place] for place in _result_places(op)))
