"""Writes the reverse sweep: the mirror image of each region, with the adjoint of each active operation.

In the equations `dv` is the cotangent of a value `v`, and `dp` the shadow of a pointer `p`. The result still uses the
forward sweep's values as if they were in scope; `tape` makes that true.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..analysis.activity import Activity
from ..analysis.effects import counts_references, touched
from ..errors import Refusal
from ..interface import Goal
from ..ir.builder import Builder
from ..ir.memory import Access, Space
from ..ir.ops import Cell, Function, LongSum, Op, Region, Var
from ..ir.rewrite import Rewriter, clone_region, erase_all, substitute
from ..ir.types import BOOL, F64, PTR, Type
from ..ir.values import TRUE, Value, const, i64, number_of, zero
from ..loops.bodies import defined_in
from ..program import Program, Sweeps
from ..scalar.promote import promote
from ..scalar.simplify import simplify
from .algebra import Numbers
from .linearize import Slope, linearize
from .shadows import Shadows, has_memory_adjoint, only_marks
from .wide_arguments import hand_back, take_seeds


@dataclass(frozen=True)
class _Adjoint:
    """The reverse sweep of a function, as one of its own. It takes the frame, and then these two groups in order."""

    function: Function
    cotangents: dict[int, Var]
    """By the position of the result."""
    repeated: dict[int, Var]
    """By position, the arguments that a recursion passes on unchanged. They need no room in each call's frame."""

    @staticmethod
    def of(primal: Function, algebra: Numbers) -> "_Adjoint":
        body = primal.body
        results = enumerate(body.yields)
        cotangents = {place: Var(algebra.type(result.type)) for place, result in results if result.type.is_float}
        calls = [op for op in body.walk() if op.opcode == "invoke" and op.invoked is primal]
        repeated = {
            place: Var(param.type)
            for place, param in enumerate(body.params)
            if calls and all(call.args[place] is param for call in calls)
        }
        params = [Var(PTR), *cotangents.values(), *repeated.values()]
        return _Adjoint(Function(primal.name + ".reverse", Region(params)), cotangents, repeated)


def reverse(program: Program, activity: Activity, shadows: Shadows, replayed: set[Op]) -> list[Sweeps]:
    """The iterations of `replayed` loops come first in the result, as sweeps of their own inside the root's."""
    functions = _with_adjoints(program, activity, shadows)
    adjoints = {function: _Adjoint.of(function, Numbers(program)) for function in functions}
    if not program.request.split:
        del adjoints[program.root]
    return [
        sweeps
        for function in functions
        for sweeps in _Reverser(program, function, activity, shadows, adjoints, replayed).run()
    ]


def _with_adjoints(program: Program, activity: Activity, shadows: Shadows) -> list[Function]:
    """The root, and the callees that a derivative passes through."""

    def is_active(op: Op) -> bool:
        if op.opcode == "invoke":
            return op.invoked in found
        return has_memory_adjoint(op, activity) or op.opcode.startswith("shadow.") or op in shadows.operands

    found = [program.root]
    found += [f for f in program.functions[1:] if any(result in activity for result in f.body.yields)]
    while more := [f for f in program.functions if f not in found and any(map(is_active, f.body.walk()))]:
        found += more
    return found


def _with_own_scratch(body: Region) -> Region:
    """Names the arrays that it writes afresh, since the replay reads nothing that this copy leaves in them."""
    ops = body.walk()
    renamed = {memory: replace(memory) for op in ops if op.opcode == "store" for memory in touched(op)}
    for op in ops:
        if op.access and op.access.space is Space.PRIMAL:
            op.access = replace(op.access, memories=frozenset(renamed.get(m, m) for m in op.access.memories))
    return body


class _Reverser:
    """Of one function. To the adjoints of externals it is a `ReverseSweep`."""

    def __init__(
        self,
        program: Program,
        function: Function,
        activity: Activity,
        shadows: Shadows,
        adjoints: dict[Function, _Adjoint],
        replayed: set[Op],
    ) -> None:
        self.program = program
        self.request = program.request
        self.function = function
        self.activity = activity
        self.shadows = shadows
        self.adjoints = adjoints
        self.replayed = replayed
        self.slopes = linearize(function.body, activity, program.request)
        self.builder = Builder([])
        # A rule may fail on a NaN, and a sweep that has failed cannot be tried again.
        may_hope = self.request.goal is Goal.TRY_SWEEP and not shadows.operands
        self.algebra = Numbers(program, self.builder.value("tape.is_hopeful", [], BOOL) if may_hope else None)
        self.rewriter = Rewriter(function.body)  # of the forward sweep
        self.is_in_one_pass = False
        self.cells: dict[Value, Cell] = {}
        self.mirrors: dict[Region, Region] = {}
        self.iterations: list[Sweeps] = []
        self.long_sums: dict[Op, list[LongSum]] = defaultdict(list)  # of an access, from the outside in
        self.operands: dict[Value, Access] = {}  # of the external at hand

    def run(self) -> list[Sweeps]:
        body = self.function.body
        turn = Op("turn", body.yields)
        adjoint = self.adjoints.get(self.function)
        for place, cotangent in adjoint.cotangents.items() if adjoint else ():
            self.add_cotangent(body.yields[place], cotangent)
        for mark in (op for op in body.ops if op.opcode == "wide_shadow" and op.is_seeded):
            take_seeds(mark, self.builder, self.algebra)
        with self.rewriter:
            self._region(body)
        body.yields = [self.cotangent(param) for param in self._inputs(self.function)]
        erase_all(body, lambda op: op.opcode in ("output", "wide_shadow") or only_marks(op, self.program))
        body.ops += [turn, *self.builder.ops]
        erase_all(body, lambda op: op.opcode in ("long_sum", "tally", "scope"))  # replayed iterations have them too
        promote(body)
        simplify(body)
        remaining = set(body.regions())
        iterations = [each for each in self.iterations if each.function.body in remaining]
        if adjoint is None:
            return [*iterations, Sweeps(self.function, turn, self.mirrors, None)]
        repeated = {body.params[place]: param for place, param in adjoint.repeated.items()}
        return [*iterations, Sweeps(self.function, turn, self.mirrors, adjoint.function, repeated=repeated)]

    def cotangent(self, value: Value) -> Value:
        if value not in self.cells:
            return self._zero(value)
        return self.builder.resize(self._sum(value), self.algebra.type(value.type))

    def _sum(self, value: Value) -> Value:
        """The cotangent as precise as it is kept, for what only passes it on."""
        return self.builder.get(self.cells[value]) if value in self.cells else zero(self._sum_type(value))

    def _sum_type(self, value: Value) -> Type:
        return self.algebra.type(F64 if value in self.program.wide_cotangents else value.type)

    def add_cotangent(self, value: Value, amount: Value) -> None:
        if value not in self.activity:
            return
        builder = self.builder
        type = self._sum_type(value)
        cell = self.cells.setdefault(value, Cell(zero(type)))
        builder.set(cell, self.algebra.add(builder, builder.get(cell), builder.resize(amount, type)))

    def shadow(self, pointer: Value) -> tuple[Value, Access] | None:
        return (self.shadows.pointers[pointer], self.operands[pointer]) if pointer in self.operands else None

    def _zero(self, value: Value) -> Value:
        return zero(self.algebra.type(value.type))

    def _inputs(self, function: Function) -> list[Var]:
        return [param for param in function.body.params if param in self.activity]

    def _region(self, region: Region) -> None:
        for op in reversed(region.ops):
            self.builder.location = op.location
            if op in self.shadows.operands:
                self._external(op)
            elif op.opcode in _CASES:
                _CASES[op.opcode](self, op)
            elif op in self.slopes:
                self._arithmetic(op)

    def _arithmetic(self, op: Op) -> None:
        """r = f(x, y)  reverses to  dx += dr * f_x; dy += dr * f_y."""
        cotangent = self._sum(op.result) if op.opcode == "select" else self.cotangent(op.result)
        is_wide = op.result in self.program.wide_cotangents and op.opcode != "select"
        for slope in self.slopes[op]:
            if is_wide and self._sum_type(slope.operand) is self._sum_type(op.result):
                amount = self.algebra.scale(self.builder, self._sum(op.result), self._widened(slope))
            else:
                amount = self.algebra.scale(self.builder, cotangent, slope)
            self.add_cotangent(slope.operand, amount)

    def _widened(self, slope: Slope) -> Slope:
        def wide(factor: Value) -> Value:
            number = number_of(factor)
            return self.builder.resize(factor, F64) if number is None else const(F64, number)

        divisor = None if slope.divisor is None else wide(slope.divisor)
        return replace(slope, factors=tuple(map(wide, slope.factors)), divisor=divisor)

    def _input(self, marker: Op) -> None:
        """r = input(x, gradient)  reverses to  dx += dr; *gradient += dr."""
        if marker.result in self.activity:
            self._arithmetic(marker)
            self.builder.accumulate(self.cotangent(marker.result), marker.seed, alignment=1)

    def _output(self, marker: Op) -> None:
        """output(y, seed)  reverses to  dy += *seed."""
        seed = marker.seed
        if seed.type.is_pointer:
            seed = self.builder.load(self.algebra.type(marker.value.type), seed, alignment=1)
        self.add_cotangent(marker.value, seed)

    def _load(self, load: Op) -> None:
        """v = *p  reverses to  *dp += dv."""
        if has_memory_adjoint(load, self.activity):
            long_sum = next(reversed(self.long_sums.get(load, ())), None)
            slot = self.shadows.slot(load)
            type = self.algebra.type(F64 if slot.is_wide else load.result.type)
            slot.accumulate(self.builder, self.builder.resize(self._sum(load.result), type), long_sum)

    def _store(self, store: Op) -> None:
        """*p = v  reverses to  dv += *dp; *dp = 0."""
        if not has_memory_adjoint(store, self.activity):
            return
        slot = self.shadows.slot(store)
        for long_sum in self.long_sums.get(store, ()):
            self.builder.op("settle", [self._zero(store.value), slot.address], long_sum=long_sum)
        type = self.algebra.type(F64 if slot.is_wide else store.value.type)
        if store.value in self.activity:
            self.add_cotangent(store.value, slot.load(self.builder, type))
        # The store overwrote *p, so nothing flows back to its old contents.
        slot.store(self.builder, zero(type))
        # A placeholder: the tape planner may restore the old *p here rather than save the loads of it.
        self.builder.op("undo", [store.address], original=store)

    def _fill(self, fill: Op) -> None:
        """p[:n] = constant  reverses to  dp[:n] = 0."""
        if has_memory_adjoint(fill, self.activity):
            slot = self.shadows.slot(fill)
            slot.clear(self.builder, self.builder.mul(fill.size, self.request.lanes * (2 if slot.is_wide else 1)))

    def _allocation(self, shadow: Op) -> None:
        """Where an allocation's life starts, its shadow's ends. A pooled one has to be zero for its next user."""
        if shadow.is_pooled:
            self.builder.op("shadow.clear", [shadow.result])

    def _resize(self, shadow: Op) -> None:
        """new[:n] = old[:n]  reverses to a move of the cotangents back into the old memory."""
        self.builder.op("shadow.unresize", [shadow.result])

    def _external(self, call: Op) -> None:
        external = self.program.external(call)
        if external is None or external.adjoint is None:
            raise Refusal("the call here has no derivative in reverse mode", "Use forward mode.", call.location)
        self.operands = self.shadows.operands[call]
        external.adjoint(call, self)
        self._spill(call)

    def _spill(self, call: Op) -> None:
        for long_sum in self.long_sums.get(call, ()):
            self.builder.op("spill", long_sum=long_sum)

    def _invoke(self, call: Op) -> None:
        """r = f(x)  becomes  r, frame = f(x),  and reverses to  dx += f.reverse(frame, dr)."""
        if (adjoint := self.adjoints.get(call.invoked)) is None:
            return
        arguments = dict(zip(call.invoked.body.params, call.arguments, strict=True))
        inputs = self._inputs(call.invoked)
        types = [self.algebra.type(param.type) for param in inputs]
        given = [self.cotangent(call.results[place]) for place in adjoint.cotangents]
        given += [call.args[place] for place in adjoint.repeated]
        mirror = self.builder.op("invoke", [call.add_result(PTR), *given], types, invoked=adjoint.function)
        for param, derivative in zip(inputs, mirror.results, strict=True):
            self.add_cotangent(arguments[param], derivative)
        self._spill(call)

    def _long_sum(self, mark: Op) -> None:
        """The mark after a loop becomes one ahead of its mirror, where `wide_sums` finds it."""
        first, *_ = mark.accesses
        outer = self.long_sums.get(first, ()) if first.opcode == "load" else ()
        long_sum = LongSum(Access(mark.memories, Space.SHADOW), next(iter(outer), None))
        for access in mark.accesses:
            self.long_sums[access].append(long_sum)
        _, _, *conditions = mark.rest
        self.builder.op("widen", [*self._whole_shadow(mark), *conditions], long_sum=long_sum)

    def _wide_shadow(self, mark: Op) -> None:
        hand_back(mark, self.builder, self.algebra)

    def _tally(self, mark: Op) -> None:
        _, _, loads = mark.rest
        args = [i64(mark.number), *self._whole_shadow(mark), self.builder.mul(loads, self.request.lanes)]
        self.builder.op("ledger", args, routine="tally", memories=mark.memories)

    def _scope(self, mark: Op) -> None:
        self.builder.op("ledger", [i64(mark.number)], routine=mark.routine, memories=mark.memories)

    def _whole_shadow(self, mark: Op) -> tuple[Value, Value]:
        """Its start and its size."""
        builder = self.builder
        lanes = self.request.lanes
        position, size, *_ = mark.rest
        return builder.offset(self.shadows.pointers[mark.base], builder.mul(position, -lanes)), builder.mul(size, lanes)

    def _branch(self, branch: Op) -> None:
        """r = a if c else b  reverses to  if c: da += dr, else: db += dr,  each followed by the mirror of its arm."""
        active = [place for place, result in enumerate(branch.results) if result in self.activity]
        cotangents = {place: self._sum(branch.results[place]) for place in active}
        reversal = self.builder.branch(branch.condition)
        reversal.is_mirror = True
        for arm, mirror in zip(branch.regions, reversal.regions, strict=True):
            self.mirrors[arm] = mirror
            with self.builder.inside(mirror):
                for place, cotangent in cotangents.items():
                    self.add_cotangent(arm.yields[place], cotangent)
                self._region(arm)

    def _loop(self, loop: Op) -> None:
        """v = initial; n times v = f(v)  reverses to  dv = dfinal; n times dv = f.reverse(dv); dinitial += dv."""
        if loop.is_one_pass:
            self._one_pass(loop)
            return
        if loop in self.replayed and any(result in self.activity for result in loop.results):
            self._replay(loop)
            return
        builder = self.builder
        cells = {variable: Cell(zero(self._sum_type(variable.param))) for variable in self.activity.carried_by(loop)}
        for variable, cell in cells.items():
            builder.set(cell, builder.resize(self._sum(variable.final), cell.initial.type))
        mirror = builder.loop(loop.count if loop.opcode == "for" else loop.result)
        mirror.parallel = loop.parallel
        self.mirrors[loop.body] = mirror.body
        with builder.inside(mirror.body):
            for variable, cell in cells.items():
                self.add_cotangent(variable.following, builder.get(cell))
            self._region(loop.body)
            for variable, cell in cells.items():
                builder.set(cell, self._sum(variable.param))
        for variable, cell in cells.items():
            self.add_cotangent(variable.initial, builder.get(cell))

    def _one_pass(self, loop: Op) -> None:
        """for i: s += f(i, a)  becomes  for i: s += f(i, a); part += f.reverse(i, a),  and reverses to  da += part."""
        body = loop.body
        own = defined_in(loop)
        forward = Region([], [*body.ops])
        outer = self.builder, self.cells, self.is_in_one_pass
        is_outermost = not self.is_in_one_pass
        self.builder, self.cells, self.is_in_one_pass = Builder(body.ops, loop.location), {}, True
        turn = self.builder.op("turn")
        self._region(forward)
        if is_outermost:
            self.builder.op("tape.rewind", [self.rewriter.before(loop).value("tape.mark", [], PTR)])
        after = self.rewriter.after(loop)
        parts = {value: after.get(cell) for value, cell in self.cells.items() if value not in own}
        self.builder, self.cells, self.is_in_one_pass = outer
        for value, part in parts.items():
            self.add_cotangent(value, part)
        for total in self.activity.carried_by(loop):
            self.add_cotangent(total.initial, self.cotangent(total.final))
        self.iterations.append(Sweeps(Function("iteration", body), turn, self.mirrors, None, is_iteration=True))

    def _replay(self, loop: Op) -> None:
        """for i: s += f(i)  reverses to  for i: f(i); f.reverse(ds).

        The loop's body moves to the reverse sweep, and the forward sweep keeps a copy that tapes nothing.
        """
        builder = self.builder
        body = loop.body
        sums = list(loop.carried())
        loop.regions = (_with_own_scratch(clone_region(body, {})),)
        cotangents = [self._sum(total.final) for total in sums]
        erase_all(body, lambda op: op.opcode == "exit" or counts_references(op, self.program))
        substitute(body, {total.param: zero(total.param.type) for total in sums})
        _, *terms = body.yields
        del body.params[1:]
        body.yields = [TRUE]

        forward = Region([], [*body.ops])
        position = builder.value("tape.mark", [], PTR)
        builder.loop(loop.count).regions = (body,)
        with builder.inside(body):
            builder.ops.append(turn := Op("turn"))
            for term, cotangent in zip(terms, cotangents, strict=True):
                self.add_cotangent(term, cotangent)
            self._region(forward)
            builder.op("tape.rewind", [position])
        for total, cotangent in zip(sums, cotangents, strict=True):
            self.add_cotangent(total.initial, cotangent)
        self.iterations.append(Sweeps(Function("iteration", body), turn, self.mirrors, None, is_iteration=True))


_CASES: dict[str, Callable[[_Reverser, Op], None]] = {
    "input": _Reverser._input,
    "output": _Reverser._output,
    "load": _Reverser._load,
    "store": _Reverser._store,
    "fill": _Reverser._fill,
    "shadow.allocate": _Reverser._allocation,
    "shadow.resize": _Reverser._resize,
    "invoke": _Reverser._invoke,
    "long_sum": _Reverser._long_sum,
    "wide_shadow": _Reverser._wide_shadow,
    "tally": _Reverser._tally,
    "scope": _Reverser._scope,
    "if": _Reverser._branch,
    "for": _Reverser._loop,
    "while": _Reverser._loop,
}
