"""Carries out a tape plan, after which every value is in scope where the reverse sweep uses it.

Saved values live in frames. A counted loop reserves one frame for all its iterations before it starts, so a push
is a plain store. A loop of unknown length reserves a record per iteration, linked to the one before. A callee has
one record. Each frame's address is itself saved in the frame around it, and nothing is ever popped.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ..analysis.cfg import reverse_postorder
from ..analysis.effects import touched
from ..analysis.overwrites import Overwrites
from ..analysis.plan import Plan
from ..analysis.tree import Tree
from ..ir.builder import Builder
from ..ir.memory import Access, Memory, Origin, Space
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import Rewriter, erase_all
from ..ir.types import PTR, round_up
from ..ir.values import NULL, Value, i64
from ..program import Program, Sweeps
from ..scalar.promote import promote, repair_scopes


class _Cursor(NamedTuple):
    """Which of the records that start at `base` is the current one."""

    base: Value
    records: Value = i64(1)
    current: Value = i64(0)


@dataclass(eq=False)
class _Frame:
    loop: Op | None
    values: list[Var] = field(default_factory=list)
    offsets: dict[Value, int] = field(default_factory=dict)
    accesses: dict[Value, Access] = field(default_factory=dict)
    size: int = 0
    in_columns: bool = False

    def lay_out(self) -> None:
        for value in sorted(self.values, key=lambda value: -value.type.size):
            self.offsets[value] = self.size
            self.accesses[value] = Access(frozenset({Memory("slot", Origin.HEAP)}), Space.TAPE)
            self.size += value.type.size
        # Columns let a loop vectorise. Records take fewer registers in one that cannot.
        if self.loop and self.loop.opcode == "for":
            recurrent = any(param in self.offsets for param in self.loop.body.params)
            self.in_columns = not recurrent and not any(op.opcode in LOOPS for op in self.loop.body.walk())
        if not self.in_columns:
            self.size = round_up(self.size, max(value.type.size for value in self.values))

    def address(self, builder: Builder, value: Value, cursor: _Cursor) -> Value:
        base, count, index = cursor
        if self.in_columns:
            return builder.offset(builder.offset(base, count, self.offsets[value]), index, value.type.size)
        return builder.offset(builder.offset(base, index, self.size), self.offsets[value])


def write_tape(sweeps: Sweeps, plan: Plan) -> None:
    _keep_decisions_exact(plan)
    _Taper(sweeps, plan).run()


def take_snapshots(program: Program, overwrites: Overwrites) -> None:
    """Copies to the tape the memory of each snapshot that something may overwrite. The rest need no copy."""
    for function in program.functions:
        with Rewriter(function.body) as rewriter:
            for op in function.body.walk():
                if op.opcode == "snapshot" and op not in overwrites.stable:
                    builder = rewriter.before(op)
                    copy = builder.value("tape.reserve", [op.size], PTR, record_bytes=1)
                    builder.op("tape.copy", [copy, op.address, op.size])
                    rewriter.replace(op, copy)


def keep_alive(program: Program, plans: list[Plan], iterations: list[Region]) -> None:
    """Holds on to the allocations that the reverse sweep reads or restores. `iterations` are those that it replays."""
    users = [plan.recipe(value) for plan in plans for value in plan.recomputed if value.op]
    users += [store for plan in plans for store in plan.undone]
    users += [op for op in program.walk() if op.opcode == "snapshot"]
    users += [op for body in iterations for op in body.walk()]
    sites = {memory.site for op in users for memory in touched(op) if memory.origin is Origin.HEAP}
    for function in program.functions:
        with Rewriter(function.body) as rewriter:
            for op in function.body.walk():
                if op in sites:
                    rewriter.after(op).op("tape.keep", [op.result])
                elif op.opcode == "shadow.allocate" and definition(op.handle, "call") in sites:
                    op.is_kept = True


def _keep_decisions_exact(plan: Plan) -> None:
    """A comparison or an index that is recomputed must come out the same, so its arithmetic loses fast-math."""

    def inputs(op: Op) -> list[Op]:
        return [arg.op for arg in op.args if isinstance(arg, Var) and arg in plan.recomputed and arg.op]

    decisions = [v.op for v in plan.recomputed if v.op and v.op.opcode in ("fcmp", "fptosi", "fptoui")]
    for op in reverse_postorder([op for op in decisions if not op.is_seam], inputs):
        if op.result.type.is_float:
            op.flags = ""


class _Taper:
    def __init__(self, sweeps: Sweeps, plan: Plan) -> None:
        self.sweeps = sweeps
        self.plan = plan
        self.body = sweeps.function.body
        self.tree = Tree(self.body)
        self.frames: dict[Region, _Frame] = {}
        self.frame_of: dict[Value, _Frame] = {}
        self.before: dict[Op, list[Op]] = defaultdict(list)
        self.overwritten: dict[Op, Var] = {}
        self.bases: dict[_Frame, Value] = {}  # where the reverse sweep starts to look for a frame
        forward = {
            region
            for op in self.body.walk()
            if self.tree.start[op] < self.tree.start[sweeps.turn]
            for region in op.regions
        }
        self.originals = {mirror: region for region, mirror in sweeps.mirrors.items() if region in forward}
        self.builders: dict[Region, Builder] = {}
        self.cursors: dict[_Frame, _Cursor] = {}
        self.fetched: dict[Value, Value] = dict(sweeps.repeated.items())

    def run(self) -> None:
        body = self.body
        adjoint = self.sweeps.adjoint
        position = body.ops.index(self.sweeps.turn)
        backward = Region([], body.ops[position + 1 :], body.yields)
        del body.ops[position:]
        body.yields = self.sweeps.turn.rest
        self._assign_frames()
        self._write_function()
        self.originals[backward] = body
        if adjoint and body in self.frames:
            self.cursors[self.frames[body]] = _Cursor(adjoint.body.params[0])
        self._read(backward, [])
        if adjoint:
            adjoint.body.ops = backward.ops
            adjoint.body.yields = backward.yields
        else:
            body.ops += backward.ops
            if self.sweeps.is_iteration:
                body.yields = backward.yields
                if not any(op.opcode == "tape.reserve" for op in body.walk()):
                    erase_all(body, lambda op: op.opcode == "tape.rewind")
            else:
                repair_scopes(body)
                promote(body)

    def _assign_frames(self) -> None:
        for value in self.plan.saved:
            if value not in self.sweeps.repeated:
                self._save(value, self.tree.region[value])
        for store in self.plan.undone:
            builder = Builder(self.before[store], store.location)
            old = builder.load(store.value.type, store.address, alignment=store.alignment, access=store.access)
            self.overwritten[store] = old
            self._save(old, self.tree.region[store])
        for loop in reversed([op for op in self.body.walk() if op.opcode in LOOPS]):  # inner loops first
            if frame := self.frames.get(loop.body):
                self._reserve(loop, frame)

    def _save(self, value: Var, region: Region) -> None:
        self.tree.region[value] = region
        loops = self.tree.loops_around(region)
        if loops or self.sweeps.adjoint:
            frame = self.frames.setdefault(loops[0].body if loops else self.body, _Frame(loops[0] if loops else None))
            frame.values.append(value)
            self.frame_of[value] = frame

    def _reserve(self, loop: Op, frame: _Frame) -> None:
        if loop.opcode == "for":
            frame.lay_out()
            builder = Builder(self.before[loop], loop.location)
            base = builder.value("tape.reserve", [loop.count], PTR, record_bytes=frame.size, is_frame=True)
        else:
            previous, base = loop.carry(NULL)
            self._save(previous, loop.body)
            frame.lay_out()
        self.bases[frame] = base
        self._save(base, self.tree.region[loop])

    def _write_function(self) -> None:
        record = []
        if frame := self.frames.get(self.body):
            frame.lay_out()
            record = [Op("tape.reserve", [i64(1)], [PTR], record_bytes=frame.size)]
            self.cursors[frame] = _Cursor(record[0].result)
        self._write(self.body, record)
        if self.sweeps.adjoint:
            self.body.yields.append(self.cursors[frame].base if frame else NULL)

    def _write(self, region: Region, prologue: list[Op]) -> None:
        ops = region.detach()
        region.ops += prologue
        builder = Builder(region.ops)
        self._push(builder, region.params)
        for op in [each for old in ops for each in (*self.before.get(old, ()), old)]:
            builder.location = op.location
            region.ops.append(op)
            for inner in op.regions:
                frame = self.frames.get(inner)
                record = []
                if frame and op.opcode == "for":
                    self.cursors[frame] = _Cursor(self.bases[frame], op.count, op.loop_index)
                elif frame:
                    record = [Op("tape.reserve", [i64(1)], [PTR], record_bytes=frame.size, location=op.location)]
                    inner.yields.append(record[0].result)
                    self.cursors[frame] = _Cursor(record[0].result)
                self._write(inner, record)
            self._push(builder, op.results)

    def _push(self, builder: Builder, values: list[Var]) -> None:
        for value in values:
            if frame := self.frame_of.get(value):
                address = frame.address(builder, value, self.cursors[frame])
                builder.op("tape.store", [value, address], access=frame.accesses[value])

    def _read(self, mirror: Region, prologue: list[Op]) -> None:
        """Each value is fetched in the mirror of its own region, just ahead of the first operation to need it."""
        ops = mirror.detach()
        mirror.ops += prologue
        builder = self.builders[self.originals.get(mirror, mirror)] = Builder(mirror.ops)
        for op in ops:
            builder.location = op.location
            if op.opcode == "undo":
                if (store := op.original) in self.overwritten:
                    old = self._fetch(self.overwritten[store])
                    builder.store(old, self._fetch(op.address), alignment=store.alignment, access=store.access)
                continue
            op.args = [self._fetch(arg) for arg in op.args]
            if op.opcode in LOOPS and op.body in self.originals:
                self._read_loop(op)
            else:
                for inner in op.regions:
                    self._read(inner, [])
            mirror.ops.append(op)
        mirror.yields = [self._fetch(value) for value in mirror.yields]

    def _read_loop(self, mirror: Op) -> None:
        original = self.originals[mirror.body]
        frame = self.frames.get(original)
        top = Builder([], mirror.location)
        index = top.sub(top.sub(mirror.count, 1, "nsw"), mirror.loop_index, "nuw nsw")
        self.fetched[original.params[0]] = index
        if frame and frame.loop and frame.loop.opcode == "while":
            record, _ = mirror.carry(self._fetch(self.bases[frame]))
            self.cursors[frame] = _Cursor(record)
            mirror.body.yields.append(original.params[-1])
        elif frame:
            self.cursors[frame] = _Cursor(self._fetch(self.bases[frame]), mirror.count, index)
        self._read(mirror.body, top.ops)

    def _fetch(self, value: Value) -> Value:
        if value in self.fetched or not (value in self.frame_of or value in self.plan.recomputed):
            return self.fetched.get(value, value)
        builder = self.builders[self.tree.region[value]]
        if frame := self.frame_of.get(value):
            address = frame.address(builder, value, self.cursors[frame])
            self.fetched[value] = builder.value("tape.load", [address], value.type, access=frame.accesses[value])
        else:
            assert isinstance(value, Var)
            recipe = self.plan.recipe(value)
            copy = recipe.copy([self._fetch(arg) for arg in recipe.args])
            builder.ops.append(copy)
            self.fetched[value] = copy.result
        return self.fetched[value]
