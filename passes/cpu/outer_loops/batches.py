"""Deferred updates: a loop of products with one matrix adds to that matrix's shadow once in eight iterations.

    for t in reversed(range(steps)):                for t in reversed(range(steps)):
        for i in range(m):                              copy dy and x to the batch; once it holds eight:
            for j in range(n):              =>              da += dy.T @ x
                da[i, j] += dy[i] * x[j]                for i in range(m):
                dx[j] += dy[i] * a[i, j]                    for j in range(n):
                                                                dx[j] += dy[i] * a[i, j]

A rank-one update waits for memory, while eight of them at once keep the multipliers busy. `runtime/batches.ll` applies
them. The slice of the matrix may move by a few columns from one iteration to the next.

This only reorders additions, so it is sound if all else in the loop that may touch the shadow adds to it too. The
loop holds no call and no way out, so the last batch is always applied. Its `shadow.clear`s are for arrays that began
in the loop, and the matrix is older.

Where the nest also multiplies each row by the same vector, and adds the sums to an older shadow, the batch takes that
over too, provided that the loop does not write the matrix. Ahead of any other use of that shadow the batch is applied
if it has sums for those addresses. The loop is then a recurrence, and from there on computes its own sums.

Shorter vectors are padded with zeros, which an infinite factor turns into NaN. So this is only for a derivative
without strong zeros, which is not kept if that shows.
"""

from collections.abc import Collection
from dataclasses import dataclass

from ...analysis.addresses import AccessPattern
from ...analysis.polynomials import Polynomial, Polynomials
from ...analysis.tree import Tree
from ...ir.builder import Builder
from ...ir.memory import Access, Memory, Origin, Space
from ...ir.operations import LOOPS, PURE
from ...ir.ops import Op, Region, definition
from ...ir.rewrite import Rewriter, clone, uses
from ...ir.types import F64, I8, I64, PTR, array
from ...ir.values import FALSE, NULL, TRUE, Value, i64, integer_of, number_of, zero
from ...loops.bodies import is_innermost
from ...program import Program
from ...runtime.layout import WORD, Batch
from ...scalar.dead_code import remove_dead_code
from ...scalar.simplify import simplify
from .nests import may_conflict, range_of

_FEWEST_ROWS, _FEWEST_COLUMNS, _FEWEST_ENTRIES = 8, 32, 4096
_MOST_READERS = 8
_ACCESSES = frozenset({"load", "store", "accumulate", "fill", "tape.load"})
_HARMLESS = PURE | LOOPS | {"if", "shadow.clear"}
_LOADS = ("load", "tape.load")


@dataclass(frozen=True)
class _Product:
    """`add` adds to a shadow the product of a row of the matrix and the update's vector."""

    matrix: AccessPattern
    add: Op
    target: AccessPattern
    readers: list[tuple[Op, AccessPattern]]
    """The accesses that have to see those sums, each with the loop that it is in."""


@dataclass(frozen=True)
class _Update:
    """`add` adds `weight` times what `load` reads, in the loops over `rows` and `columns`."""

    add: Op
    matrix: AccessPattern
    weight: Value
    load: Op
    vector: AccessPattern
    rows: Op
    columns: Op


def batch_updates(program: Program) -> None:
    for function in () if program.has_strong_zeros else program.functions:
        _batch_in(function.body)


def _batch_in(body: Region) -> None:
    if not _Finder(body).updates():
        return
    simplify(body)  # which moves the tests of versioned loops out of their nests
    finder = _Finder(body)
    updates: dict[Op, _Update] = {}
    for update in filter(finder.has_like_rows, finder.updates()):
        updates.setdefault(update.rows, update)  # of two versions, the first is the fast one
    taken: list[Op] = []
    plans = []
    for rows, update in updates.items():
        is_apart = not any(finder.tree.contains(rows, other) or finder.tree.contains(other, rows) for other in taken)
        if is_apart and (loop := finder.loop(update)):
            taken.append(rows)
            plans.append((update, loop, finder.product(update, loop, updates)))
    with Rewriter(body) as rewriter:
        for update, loop, product in plans:
            batch = _open_batch(loop, rewriter)
            for reader, pattern in product.readers if product else ():
                ahead = rewriter.before(reader)
                ahead.call("irad_batch_settle", [batch, *range_of(ahead, pattern)])
            _defer(update, product, batch, finder.tree, rewriter.before(update.rows))
    if taken:
        remove_dead_code(body)


class _Finder:
    def __init__(self, body: Region) -> None:
        self.tree = Tree(body)
        self.polynomials = Polynomials()

    def updates(self) -> list[_Update]:
        return [each for op in self.tree.root.walk() if op.opcode == "accumulate" and (each := self._update(op))]

    def has_like_rows(self, update: _Update) -> bool:
        """Whether all take the same way to the inner loop, and its count is known ahead of them."""
        conditions = [guard.condition for guard, _ in _guards(self.tree, update.rows, update.columns)]
        return not any(self.tree.contains(update.rows, value) for value in (update.columns.count, *conditions))

    def _update(self, add: Op) -> _Update | None:
        loops = self.tree.loops_around(self.tree.region[add])
        term = definition(add.value, "fmul")
        if len(loops) < 3 or term is None or add.value.type is not F64 or not _is_to_shadow(add):
            return None
        columns, rows = loops[:2]
        if add not in columns.body.ops or any(op.is_cold for op in loops) or not _may_be_large(rows, columns):
            return None
        matrix = self._pattern(add, rows, columns)
        if matrix is None or not matrix.axes[0].stride or not _may_be_dense(matrix.axes[1].stride):
            return None
        for weight, factor in (term.args, term.args[::-1]):
            load = definition(factor, *_LOADS)
            if load and load.is_plain and load in columns.body.ops and not self.tree.contains(columns, weight):
                vector = self._pattern(load, rows, columns)
                if vector and not vector.axes[0].stride and _commutes(load, rows):
                    return _Update(add, matrix, weight, load, vector, rows, columns)
        return None

    def loop(self, update: _Update) -> Op | None:
        """The outermost one whose iterations can share a batch."""
        found = None
        for loop in self.tree.loops_around(self.tree.region[update.rows]):
            if not (self._stays_close(update.matrix, loop) and _commutes(update.add, loop)):
                break
            found = loop
        return found

    def product(self, update: _Update, loop: Op, nests: Collection[Op]) -> _Product | None:
        rows, columns = update.rows, update.columns
        if len(columns.rest) != 1 or self.tree.region[columns] is not rows.body:
            return None
        (total,) = columns.carried()
        step = definition(total.following, "fadd")
        if step is None or "reassoc" not in step.flags or total.param not in step.args or number_of(total.initial) != 0:
            return None
        term = definition(_other(step, total.param), "fmul")
        if term is None or update.load.result not in term.args:
            return None
        load = definition(_other(term, update.load.result), "load")
        add = next((op for op in rows.body.ops if op.opcode == "accumulate" and op.value is total.final), None)
        if load is None or add is None or uses(rows).count(total.final) != 1 or not _is_to_shadow(add):
            return None
        if load not in columns.body.ops or not load.is_plain or not _commutes(load, loop):
            return None
        matrix, target = self._pattern(load, rows, columns), self._pattern(add, rows)
        if matrix is None or target is None or matrix.axes != update.matrix.axes:
            return None
        if self.tree.contains(loop, matrix.base) or self.tree.contains(loop, target.base):
            return None
        if load.access is None or load.access.space is not Space.PRIMAL or matrix.start != update.matrix.start:
            return None
        readers = self._readers(add, loop, nests)
        return None if readers is None else _Product(matrix, add, target, readers)

    def _readers(self, add: Op, loop: Op, nests: Collection[Op]) -> list[tuple[Op, AccessPattern]] | None:
        """None if one has no known range, or is in one of the `nests` that are to be rewritten."""
        found: dict[tuple[Op, AccessPattern], None] = {}
        for op in loop.body.walk():
            if op.opcode in _HARMLESS or not may_conflict(add, op):
                continue
            around = self.tree.loops_around(self.tree.region[op], loop.body)
            if op.opcode == "fill" or not around or any(each in nests for each in around):
                return None
            # Any other loop may hold the nest, whose sums would then come after the test.
            if not is_innermost(around[0]) or (pattern := self._pattern(op, around[0])) is None:
                return None
            found[around[0], pattern] = None
        return list(found) if len(found) <= _MOST_READERS else None

    def _pattern(self, access: Op, *nest: Op) -> AccessPattern | None:
        pattern = AccessPattern.of(access, nest, self.polynomials, lambda value: not self.tree.contains(nest[0], value))
        return pattern if pattern and all(axis.count for axis in pattern.axes) else None

    def _stays_close(self, matrix: AccessPattern, loop: Op) -> bool:
        """Whether it is the same array in each iteration, and seems to be the same rows of it."""
        rows = matrix.axes[0]
        assert rows.count is not None
        moves = [
            (len(monomial.factors), abs(scale))
            for monomial, scale in matrix.start.terms.items()
            if any(self.tree.contains(loop, atom) for atom in monomial.factors)
        ]
        fixed = [matrix.base, *rows.stride.atoms, *rows.count.atoms]
        return not any(self.tree.contains(loop, value) for value in fixed) and set(moves) <= {(1, F64.size)}


def _is_to_shadow(add: Op) -> bool:
    return add.access is not None and add.access.space is Space.SHADOW


def _may_be_dense(stride: Polynomial) -> bool:
    """That of a slice is a variable."""
    return stride.number == F64.size or any(stride == Polynomial.of(atom) for atom in stride.atoms)


def _may_be_large(rows: Op, columns: Op) -> bool:
    least = ((rows, _FEWEST_ROWS), (columns, _FEWEST_COLUMNS))
    return all((integer_of(loop.count) or fewest) >= fewest for loop, fewest in least)


def _other(op: Op, operand: Value) -> Value:
    return op.right if op.left is operand else op.left


def _commutes(access: Op, loop: Op) -> bool:
    """With all that the loop does."""
    others = [op for op in loop.body.walk() if op.opcode not in _HARMLESS]
    return all(op.opcode in _ACCESSES and op.is_plain and not may_conflict(access, op) for op in others)


def _guards(tree: Tree, rows: Op, columns: Op) -> list[tuple[Op, bool]]:
    """The branches between the two loops from the outside in, and whether the first arm of each leads on."""
    branches = [*tree.enclosing(tree.region[columns], rows.body)][::-1]
    return [(branch, columns in branch.body.walk()) for branch in branches]


def _open_batch(loop: Op, rewriter: Rewriter) -> Value:
    builder = rewriter.before(loop)
    batch = builder.alloca(array(I64, len(Batch)), WORD)
    builder.op("fill", [batch, zero(I8), i64(WORD * len(Batch))], access=_own_memory(Origin.STACK))
    rewriter.after(loop).call("irad_batch_close", [batch])
    return batch


def _own_memory(origin: Origin) -> Access:
    return Access(frozenset({Memory("batch", origin)}))


def _defer(update: _Update, product: _Product | None, batch: Value, tree: Tree, builder: Builder) -> None:
    """Turns the loop over the rows into a choice between a copy that fills the batch, and itself."""
    rows = update.rows
    takes_product: Value = TRUE
    if product and product.readers:
        takes_product = builder.compare("eq", builder.load(I64, builder.offset(batch, Batch.IS_RECURRENT.offset)), 0)
    offer = builder.branch(_is_worth_offering(update, tree, builder))
    with builder.inside(offer.body):
        offer.body.yields = [_offer(update, product, takes_product, batch, builder)]
    offer.regions[1].yields = [NULL]
    weights = offer.add_result(PTR)
    original, deferring = rows.copy(rows.args, rows.regions), Region()
    with builder.inside(deferring):
        _copy_vector(update, weights, builder)
        deferring.yields = _write_rest(update, product, takes_product, weights, builder)
    rows.become("if", [builder.compare("ne", weights, NULL)])
    rows.regions = (deferring, Region([], [original], [*original.results]))


def _is_worth_offering(update: _Update, tree: Tree, builder: Builder) -> Value:
    rows, columns = update.rows.count, update.columns.count
    guards = _guards(tree, update.rows, update.columns)
    tests = [branch.condition if is_first else builder.negate(branch.condition) for branch, is_first in guards]
    tests += [builder.compare("sge", rows, _FEWEST_ROWS), builder.compare("sge", columns, _FEWEST_COLUMNS)]
    tests.append(builder.compare("eq", update.matrix.axes[1].stride.build(builder), F64.size))
    outcome: Value = builder.compare("sge", builder.mul(rows, columns), _FEWEST_ENTRIES)
    for test in reversed(tests):  # what lies behind a guard may be undefined unless that holds
        outcome = builder.select(test, outcome, FALSE)
    return outcome


def _offer(update: _Update, product: _Product | None, takes_product: Value, batch: Value, builder: Builder) -> Value:
    start = builder.value("ptrtoint", [_first_address(update.matrix, builder)], I64)
    shape = [update.columns.count, update.rows.count, update.matrix.axes[0].stride.build(builder)]
    sums: list[Value] = [i64(0), NULL, i64(0)]
    if product:
        distance = builder.sub(builder.value("ptrtoint", [_first_address(product.matrix, builder)], I64), start)
        distance = builder.select(takes_product, distance, i64(0))
        sums = [distance, _first_address(product.target, builder), product.target.axes[0].stride.build(builder)]
    return builder.call("irad_batch_offer", [batch, start, *shape, *sums], PTR).result


def _first_address(pattern: AccessPattern, builder: Builder) -> Value:
    return (Polynomial.of(pattern.base) + pattern.start).build(builder)


def _copy_vector(update: _Update, weights: Value, builder: Builder) -> None:
    vector = builder.offset(weights, update.rows.count, F64.size)
    loop = builder.loop(update.columns.count)
    with builder.inside(loop.body):
        address = update.vector.address(Polynomial(), Polynomial.of(loop.loop_index)).build(builder)
        builder.ops.append(load := update.load.copy([address]))
        builder.store(load.result, builder.offset(vector, loop.loop_index, F64.size), access=_own_memory(Origin.HEAP))


def _write_rest(
    update: _Update, product: _Product | None, takes_product: Value, weights: Value, builder: Builder
) -> list[Value]:
    """What the batch leaves of the nest. Gives the results of that."""
    taken = [update.add, product.add] if product else [update.add]
    if takes_product is TRUE:
        return _copy_nest(update, taken, weights, builder)
    branch = builder.branch(takes_product)
    for arm, left_out in zip(branch.regions, (taken, [update.add]), strict=True):
        with builder.inside(arm):
            arm.yields = _copy_nest(update, left_out, weights, builder)
    return [branch.add_result(result.type) for result in update.rows.results]


def _copy_nest(update: _Update, left_out: list[Op], weights: Value, builder: Builder) -> list[Value]:
    """The copy also stores each row's weight."""
    values: dict[Value, Value] = {}
    builder.ops.append(nest := clone(update.rows, values))
    copies = dict(zip(update.rows.body.walk(), nest.body.walk(), strict=True))
    with Rewriter(nest.body) as rewriter:
        ahead = rewriter.before(copies[update.columns])
        place = ahead.offset(weights, nest.loop_index, F64.size)
        ahead.store(values.get(update.weight, update.weight), place, access=_own_memory(Origin.HEAP))
        for op in left_out:
            rewriter.erase(copies[op])
    return [*nest.results]
