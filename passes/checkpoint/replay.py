"""Cuts a chosen loop's chain of records into segments, and has its mirror ask for them one by one.

The first record of a segment links to a mark: the address of the loop's words, plus one. The mirror is left as it was,
except that on meeting a mark it first replays the segment before, and goes on with the last record of that.
"""

from collections.abc import Sequence

from ..analysis.addresses import sources
from ..analysis.cfg import reverse_postorder
from ..codegen.shortage import Site
from ..interface import OUT_OF_MEMORY
from ..ir.builder import Builder
from ..ir.operations import PURE
from ..ir.ops import Op, Var, definition
from ..ir.rewrite import Rewriter, clone, erase_all, substitute
from ..ir.types import BOOL, I32, I64, PTR, round_up
from ..ir.values import NULL, Value, const, i64, is_undef, undef, zero
from ..loops.bodies import free_variables, remap_index
from ..threads.marks import is_parallel
from .calls import ask, holds, require
from .choice import Choice
from .protocol import AT_ONCE, WORD, Action, Word
from .state import SnapshotState

_MIX = 0x5851F42D4C957F2D


def is_linked(choice: Choice) -> bool:
    """Whether the mirror still follows the loop's records, which it does not if all that they hold has proved dead."""
    link = definition(choice.mirror.body.yields[-1], "tape.load")
    stores = [
        op for op in choice.loop.body.ops if op.opcode == "tape.store" and op.value is choice.loop.body.params[-1]
    ]
    return link is not None and any(op.access is link.access for op in stores)


class SegmentWriter:
    def __init__(self, choice: Choice, state: SnapshotState) -> None:
        self.choice = choice
        self.state = state
        self.loop = choice.loop
        self.mirror = choice.mirror
        self.count = self.loop.count
        self.loop.count = undef(I64)
        self.template = self._for_replays()
        self.outside: list[Value] = [] if choice.is_outermost else [*free_variables(self.loop)]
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
        with self._rewriter_around(self.loop) as rewriter:
            self._first_pass(rewriter)
        with self._rewriter_around(self.mirror) as rewriter:
            self._reverse(rewriter)

    def _is_defined(self, value: Value) -> bool:
        """Only such a pointer is bound to come out the same in a replay."""

        def origins(each: Value) -> list[Value]:
            if not isinstance(each, Var):
                return []
            if each in self.variables:
                place = self.loop.body.params.index(each)
                return [self.loop.args[place], self.loop.body.yields[place]]
            if op := definition(each, "if"):
                return [region.yields[op.results.index(each)] for region in op.regions]
            if op := definition(each, "select"):
                return [op.chosen, op.otherwise]
            if op := definition(each, *PURE, "data"):
                return op.args[:1]
            return [] if definition(each, "tape.call", "argument") else [undef(PTR)]

        return not any(map(is_undef, reverse_postorder([value], origins)))

    def _rewriter_around(self, op: Op) -> Rewriter:
        return Rewriter(next(each.body for each in self.state.program.functions if op in each.body.walk()))

    def _first_pass(self, rewriter: Rewriter) -> None:
        choice, loop, body = self.choice, self.loop, self.loop.body
        before, after = rewriter.before(loop), rewriter.after(loop)
        top = rewriter.at_start(body)
        top.location = loop.location
        *_, link = loop.carried()
        index = loop.loop_index
        if choice.begins_at_once:
            _leave_untaped(loop)
        on_entry = i64(AT_ONCE) if choice.begins_at_once else ask(before, "stored_bytes")
        iterations = i64(0) if is_undef(self.count) else before.add(self.count, choice.batch - 1)
        iterations = before.value("udiv", [iterations, i64(choice.batch)])
        loop.results[-1] = record = Var(PTR, loop)
        so_far, final = loop.carry(NULL)

        cut = top.branch(holds(top, "is_due", so_far, on_entry, choice.tag, index, iterations))
        with top.inside(cut.body):
            begin = top.branch(top.compare("eq", so_far, NULL))
            with top.inside(begin.body):
                begin.body.yields = [self._begin(top, link.param, iterations)]
            begin.regions[1].yields = [so_far]
            words = begin.add_result(PTR)
            self._put(top, words, index, self.variables)
            require(top, "cut", words)
        cut.body.yields = [words]
        cut.regions[1].yields = [so_far]
        body.yields.append(cut.add_result(PTR))

        end = after.branch(after.compare("ne", final, NULL))
        with after.inside(end.body):
            ask(after, "finish", final, loop.result)
            end.body.yields = [after.offset(final, 1)]
        end.regions[1].yields = [record]
        end.take_results([link.final])

    def _begin(self, builder: Builder, earlier: Value, iterations: Value) -> Value:
        choice, variable_bytes = self.choice, self.offsets[len(self.variables)] - self.offsets[0]
        site = Site(self.loop.location).address(self.state.program.module)
        words = require(builder, "begin", variable_bytes, self.offsets[-1], choice.tag, iterations, site, type=PTR)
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

    def _reverse(self, rewriter: Rewriter) -> None:
        body = self.mirror.body
        top = rewriter.at_start(body)
        top.location = self.loop.location
        *_, link = self.mirror.carried()
        is_mark = top.value("trunc", [top.value("ptrtoint", [link.param], I64)], BOOL)
        branch = top.branch(is_mark)
        substitute(body, {link.param: branch.add_result(PTR)})
        with top.inside(branch.body):
            branch.body.yields = [self._replays(top, link.param)]
        branch.regions[1].yields = [link.param]
        if self.choice.begins_at_once:  # the first iteration too leaves a mark
            after = rewriter.after(self.mirror)
            require(after, "next", after.offset(link.final, -1))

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
        body = loop.body
        if not is_taped:
            _leave_untaped(loop)
        index = remap_index(loop, lambda top, step: top.add(first, step, "nuw nsw"))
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
        with Rewriter(loop.body) as rewriter:
            for op in loop.body.walk():
                if op.opcode != "exit":
                    if op in logging or self.state.is_unread(op, self.choice):
                        rewriter.erase(op)
                elif not _tests_call(op):
                    rewriter.erase(op)
                elif op not in threaded:
                    builder = rewriter.before(op)
                    builder.op("check", [builder.select(op.condition, const(I32, OUT_OF_MEMORY), const(I32, 0))])
                    rewriter.erase(op)
        return loop


def _word(builder: Builder, words: Value, word: Word) -> Value:
    return builder.offset(words, WORD * word)


def _tests_call(exit: Op) -> bool:
    inputs = sources(exit.condition, through=("icmp", "xor", "or", "and", "select", "add"))
    return any(definition(value, "call", "invoke") for value in inputs)


def _leave_untaped(loop: Op) -> None:
    """It still reserves its room, which touches no memory, so that the runtime counts the same bytes."""
    erase_all(loop.body, lambda op: op.opcode in ("tape.store", "tape.copy"))
