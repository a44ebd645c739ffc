"""Cuts a chosen loop's chain of records into segments, and has its mirror ask for them one by one.

The first record of a segment links to a mark: the address of the loop's words, plus one. The mirror is left as it was,
except that on meeting a mark it first replays the segment before, and goes on with the last record of that.
"""

from collections.abc import Sequence

from ..analysis.cfg import reverse_postorder
from ..codegen.shortage import Site
from ..interface import OUT_OF_MEMORY
from ..ir.builder import Builder
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Function, Op, Var, definition
from ..ir.rewrite import clone, substitute, uses
from ..ir.types import I32, I64, PTR, round_up
from ..ir.values import NULL, Value, const, i64, is_undef, undef, zero
from ..threads.kernel import defined_in
from ..threads.marks import is_parallel
from .calls import ask, holds, require
from .choice import Choice
from .protocol import AT_ONCE, WORD, Action, Word
from .state import State

_MIX = 0x5851F42D4C957F2D


def is_linked(choice: Choice) -> bool:
    """Whether the mirror still follows the loop's records, which it does not if all that they hold has proved dead."""
    link = definition(choice.mirror.body.yields[-1], "tape.load")
    stores = [
        op for op in choice.loop.body.ops if op.opcode == "tape.store" and op.args[0] is choice.loop.body.params[-1]
    ]
    return link is not None and any(op.access is link.access for op in stores)


class Replay:
    def __init__(self, choice: Choice, state: State) -> None:
        self.choice, self.state, self.loop, self.mirror = choice, state, choice.loop, choice.mirror
        self.count, self.loop.args[0] = self.loop.args[0], undef(I64)
        self.template = self._for_replays()
        own = defined_in(self.loop)
        outside = dict.fromkeys(
            v for v in uses(self.loop)[len(self.loop.args) :] if isinstance(v, Var) and v not in own
        )
        self.outside: list[Value] = [] if choice.is_outermost else [*outside]
        self.variables = self.loop.body.params[1:-1]
        self.offsets = [WORD * Word.VARIABLES]
        for value in [*self.variables, *self.outside]:
            self.offsets.append(self.offsets[-1] + round_up(value.type.size, WORD))
        self.checked = [
            place
            for place, (initial, param, following, _) in enumerate([*self.loop.carried()][:-1])
            if param.type.is_pointer and self._is_defined(initial) and self._is_defined(following)
        ]

    def write(self) -> None:
        self._first_pass()
        self._reverse()

    def _is_defined(self, value: Value) -> bool:
        """Only such a pointer is bound to come out the same in a replay."""

        def sources(each: Value) -> list[Value]:
            if not isinstance(each, Var):
                return []
            if each in self.variables:
                place = self.loop.body.params.index(each)
                return [self.loop.args[place], self.loop.body.yields[place]]
            if op := definition(each, "if"):
                return [region.yields[op.results.index(each)] for region in op.regions]
            if op := definition(each, *PURE, "data"):
                return op.args[op.opcode == "select" :][: 2 if op.opcode == "select" else 1]
            return [] if definition(each, "tape.call", "argument") else [undef(PTR)]

        return not any(map(is_undef, reverse_postorder([value], sources)))

    def _around(self, op: Op) -> tuple[list[Op], int]:
        functions: list[Function] = self.state.program.functions
        ops = next(region.ops for function in functions for region in function.body.regions() if op in region.ops)
        return ops, ops.index(op)

    def _first_pass(self) -> None:
        choice, loop = self.choice, self.loop
        body, before, top, after = loop.body, *(Builder([], loop.location) for _ in range(3))
        index, earlier, last = body.params[0], body.params[-1], loop.results[-1]
        if choice.begins_at_once:
            _leave_untaped(loop)
        on_entry = i64(AT_ONCE) if choice.begins_at_once else ask(before, "stored_bytes")
        rounds = i64(0) if is_undef(self.count) else before.add(self.count, choice.batch - 1)
        rounds = before.value("udiv", [rounds, i64(choice.batch)])
        loop.results[-1] = record = Var(PTR, loop)
        so_far, final = loop.carry(NULL)

        cut = top.branch(holds(top, "is_due", so_far, on_entry, choice.tag, index, rounds))
        with top.inside(cut.body):
            begin = top.branch(top.compare("eq", so_far, NULL))
            with top.inside(begin.body):
                begin.body.yields = [self._begin(top, earlier, rounds)]
            begin.regions[1].yields = [so_far]
            words = begin.add_result(PTR)
            self._put(top, words, index, self.variables)
            require(top, "cut", words)
        cut.body.yields, cut.regions[1].yields = [words], [so_far]
        body.ops[:0] = top.ops
        body.yields.append(cut.add_result(PTR))

        end = after.branch(after.compare("ne", final, NULL))
        with after.inside(end.body):
            ask(after, "finish", final, loop.result)
            end.body.yields, end.regions[1].yields = [after.offset(final, 1)], [record]
        end.results, last.op = [last], end
        ops, position = self._around(loop)
        ops[position : position + 1] = [*before.ops, loop, *after.ops]

    def _begin(self, builder: Builder, earlier: Value, rounds: Value) -> Value:
        choice, variable_bytes = self.choice, self.offsets[len(self.variables)] - self.offsets[0]
        site = Site(self.loop.location).address(self.state.program.module)
        words = require(builder, "begin", variable_bytes, self.offsets[-1], choice.tag, rounds, site, type=PTR)
        builder.store(earlier, _word(builder, words, Word.EARLIER))
        for value, offset in zip(self.outside, self.offsets[len(self.variables) :], strict=False):
            builder.store(value, builder.offset(words, offset), alignment=WORD)
        return words

    def _put(self, builder: Builder, words: Value, index: Value, values: Sequence[Value], all: bool = True) -> None:
        """The checksum of the pointers lets the runtime notice a replay that went another way."""
        checksum: Value = i64(0)
        for place in self.checked:
            checksum = builder.add(builder.mul(checksum, _MIX), builder.value("ptrtoint", [values[place]], I64))
        builder.store(index, _word(builder, words, Word.INDEX))
        builder.store(checksum, _word(builder, words, Word.CHECKSUM))
        for value, offset in zip(values if all else (), self.offsets, strict=False):
            builder.store(value, builder.offset(words, offset), alignment=WORD)

    def _reverse(self) -> None:
        body, top = self.mirror.body, Builder([], self.loop.location)
        link = body.params[-1]
        branch = top.branch(top.value("trunc", [top.value("ptrtoint", [link], I64)], self.loop.body.yields[0].type))
        substitute(body, {link: branch.add_result(PTR)})
        with top.inside(branch.body):
            branch.body.yields, branch.regions[1].yields = [self._replays(top, link)], [link]
        body.ops[:0] = top.ops
        if self.choice.begins_at_once:  # the first round too leaves a mark
            ops, position = self._around(self.mirror)
            after = Builder([], self.loop.location)
            require(after, "next", after.offset(self.mirror.results[-1], -1))
            ops[position + 1 : position + 1] = after.ops

    def _replays(self, builder: Builder, mark: Value) -> Value:
        """Runs segments until one is taped or none is left, and gives the record to go on with."""
        words = builder.offset(mark, -1)
        steps = builder.loop(undef(I64), "while")
        _, record = steps.carry(NULL)
        with builder.inside(steps.body):
            action = require(builder, "next", words)
            advances = builder.compare("eq", action, int(Action.ADVANCE))
            choice = builder.branch(builder.compare("eq", action, int(Action.NONE)))
            with builder.inside(choice.body):
                choice.body.yields = [builder.load(PTR, _word(builder, words, Word.EARLIER))]
            with builder.inside(choice.regions[1]):
                if self.choice.is_heavy:
                    kind = builder.branch(advances)
                    for region, is_taped in zip(kind.regions, (False, True), strict=True):
                        with builder.inside(region):
                            region.yields = [self._segment(builder, words, is_taped, advances=not is_taped)]
                    choice.regions[1].yields = [kind.add_result(PTR)]
                else:
                    choice.regions[1].yields = [self._segment(builder, words, is_taped=True, advances=True)]
            steps.body.yields = [advances, choice.add_result(PTR)]
        return record

    def _segment(self, builder: Builder, words: Value, is_taped: bool, advances: bool) -> Value:
        first, stop = (builder.load(I64, _word(builder, words, word)) for word in (Word.INDEX, Word.STOP))
        loaded: list[Value] = [
            builder.load(value.type, builder.offset(words, offset), alignment=WORD)
            for value, offset in zip([*self.variables, *self.outside], self.offsets, strict=False)
        ]
        loop = clone(self.template, dict(zip(self.outside, loaded[len(self.variables) :], strict=True)))
        loop.args = [undef(I64), *loaded[: len(self.variables)], builder.offset(words, 1)]
        body, top = loop.body, Builder([], loop.location)
        if not is_taped:
            _leave_untaped(loop)
        index = top.add(first, step := Var(I64), "nuw nsw")
        substitute(body, {body.params[0]: index})
        body.params[0], body.ops[:0] = step, top.ops
        end = Builder(body.ops, loop.location)
        has_room = end.negate(holds(end, "is_due", words, 0, 0, 0, 0))
        body.yields[0] = end.value("and", [has_room, end.compare("ne", end.add(index, 1), stop)])
        builder.ops.append(loop)
        self._put(builder, words, builder.add(first, loop.result), loop.results[1:-1], all=advances)
        return loop.results[-1]

    def _for_replays(self) -> Op:
        """A copy without what only the first pass does. That raised nothing, so a replay can only run out of memory."""
        loop = clone(self.loop, {})
        twins = zip(self.loop.body.walk(), loop.body.walk(), strict=True)
        logging = {twin for op, twin in twins if op in self.choice.survey.logs.ops}
        substitute(loop.body, {result: zero(result.type) for op in logging for result in op.results})
        threaded = {inner for op in loop.body.walk() if is_parallel(op) for inner in op.body.walk()}
        for region in loop.body.regions():
            ops, region.ops = region.ops, []
            for op in ops:
                builder = Builder(region.ops, op.location)
                if op.opcode != "exit":
                    region.ops += [] if op in logging or self.state.is_unread(op, self.choice) else [op]
                elif _tests_call(op) and op in threaded:
                    region.ops.append(op)
                elif _tests_call(op):
                    builder.op("check", [builder.select(op.args[0], const(I32, OUT_OF_MEMORY), const(I32, 0))])
        return loop


def _word(builder: Builder, words: Value, word: Word) -> Value:
    return builder.offset(words, WORD * word)


def _tests_call(exit: Op) -> bool:
    def operands(value: Value) -> list[Value]:
        op = definition(value, "icmp", "xor", "or", "and", "select", "add")
        return op.args if op else []

    return any(definition(value, "call", "invoke") for value in reverse_postorder(exit.args[:1], operands))


def _leave_untaped(loop: Op) -> None:
    """It still reserves its room, which touches no memory, so that the runtime counts the same bytes."""
    assert loop.opcode in LOOPS
    for region in loop.body.regions():
        region.ops = [op for op in region.ops if op.opcode not in ("tape.store", "tape.copy")]
