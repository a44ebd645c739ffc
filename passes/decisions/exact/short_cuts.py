"""Gives a short cut at an exact value the derivative of the general side.

    if w != 0:                  if w != 0:
        total += w * x    =>        total += w * x
                                else:
                                    total = proxy(total, total + w * x)      # if the two agree

Each number and each entry keeps the short cut's value, and takes the other derivative only if the general side has the
same value there, and so no NaN from data that a zero weight masks.
"""

from functools import partial

from ...analysis.cfg import reverse_postorder
from ...analysis.effects import touched
from ...calculus.formula import Term
from ...ir.builder import Builder
from ...ir.ops import Cell, Op, Region, Var, definition
from ...ir.rewrite import Rewriter
from ...ir.values import FALSE, TRUE, Value, is_undef, zero
from ..gaps import ROUNDING
from ..refusals import GENERAL_SIDE, refuse_if
from ..speculation import Speculation, agrees, keep_alive
from ..suspects.dependences import Dependences
from ..suspects.special_cases import SpecialCase
from ..terms import all_of, get, negation, proxy, raise_flag, reading, truth
from .new_arrays import NewArray


def can_follow(case: SpecialCase, dependences: Dependences) -> bool:
    if not case.is_short_cut or case.branch.opcode == "select":
        return case.is_short_cut
    special, general = (Speculation(side.ops, dependences) for side in case.sides)
    if not general.is_possible():
        return False
    if _makes_array(case, general) and not NewArray.of(case.branch, *case.sides, dependences):
        return False
    is_kernel = not dependences.program.request.runtime.allocator
    if is_kernel and not all(map(_is_update, general.stores)):  # a thread would read what others may write
        return False
    rereads = (op for op in general.stores if not general.read.isdisjoint(touched(op)))
    return special.written.isdisjoint(general.read) and all(map(_is_update, rereads))


def _makes_array(case: SpecialCase, general: Speculation) -> bool:
    return any(general.dependences.points_to(value) & general.own for value in case.sides[1].yields)


def _is_update(store: Op) -> bool:
    """As opposed to scratch space, whose later readers would miss what the copy leaves out."""
    change = definition(store.value, "fadd", "fsub", "fmul", "fdiv", "add") if store.opcode == "store" else None
    loads = (definition(arg, "load") for arg in (change.args if change else ()))
    return any(load and touched(load) == touched(store) for load in loads)


def advances_a_cursor(case: SpecialCase, dependences: Dependences) -> bool:
    """As in `y[mask] = x`. The entry at the cursor then belongs to a later iteration, and only a rerun is right."""
    branch = case.branch

    def operands(value: Value) -> list[Value]:
        return value.op.args if isinstance(value, Var) and value.op and not value.op.regions else []

    def is_decided(value: Value) -> bool:
        choice = definition(value, "if", "select")
        return choice is not None and choice.condition is branch.condition

    accesses = (op for side in branch.regions for op in side.walk() if op.opcode in ("load", "store"))
    behind = set(reverse_postorder([op.address for op in accesses], operands))
    loops = (op for op, _ in dependences.enclosing(branch) if op.opcode != "if")
    return any(each.param in behind and is_decided(each.following) for loop in loops for each in loop.carried())


def follow(case: SpecialCase, dependences: Dependences, only_if: Cell | None = None) -> Cell:
    """Returns a flag for the end of the special side: whether some value has had to keep the slope of its path."""
    branch, missed = case.branch, Cell(FALSE)
    if branch.opcode == "select":
        with Rewriter(dependences.tree(branch).root) as rewriter:
            builder = rewriter.before(branch)
            special, general = (1, 2) if case.condition else (2, 1)
            applies = _is_at_point(case, builder) if case.is_direct else truth(builder, TRUE)
            branch.args[special] = _merged(builder, branch.args[special], branch.args[general], applies, missed)
        return missed

    side, _ = case.sides
    ahead, behind = (Builder([], case.equality.comparison.location) for _ in range(2))
    keep_alive(side, ahead, behind, dependences.program)
    ahead.set(missed, FALSE)
    addition = Region(yields=[*side.yields])
    _write_general_side(case, addition, missed, dependences)
    builder = Builder(side.ops, ahead.location)
    if only_if:
        gate = builder.op("if", [builder.get(only_if)], regions=(addition, Region(yields=side.yields)))
        side.yields = [gate.add_result(each.type) for each in side.yields]
    else:
        side.ops += addition.ops
        side.yields = addition.yields
    side.ops = [*ahead.ops, *side.ops, *behind.ops]
    return missed


def _write_general_side(case: SpecialCase, region: Region, missed: Cell, dependences: Dependences) -> None:
    """Into a region that yields what the special side does."""
    branch, (_, general_side) = case.branch, case.sides
    builder = Builder(region.ops, case.equality.comparison.location)
    abandoned = Cell(FALSE)
    copies: dict[Value, Value] = {}

    def merged(inner: Builder, special: Value, general: Value) -> Value:
        is_running = negation(get(inner, abandoned))
        is_valid = all_of(_is_at_point(case, inner), is_running) if case.is_direct else is_running
        return _merged(inner, special, general, is_valid, missed)

    def on_store(store: Op, inner: Builder) -> None:
        if store.opcode == "call":
            address, term = store.arguments
            inner.call(store.callee or "", [address, merged(inner, zero(term.type), term)], term.type)
        elif store.value.type.is_float and not dependences.useful.isdisjoint(touched(store)):
            old = inner.load(store.value.type, store.address, alignment=store.alignment, access=store.access)
            inner.store(merged(inner, old, store.value), store.address, alignment=store.alignment, access=store.access)

    def on_error(exit: Op, inner: Builder) -> None:
        refuse_if(dependences.program, Term(exit.condition, inner), GENERAL_SIDE, builder.location)

    speculation = Speculation(general_side.ops, dependences)
    array = NewArray.of(branch, *case.sides, dependences) if _makes_array(case, speculation) else None
    builder.ops += speculation.copy(copies, abandoned, on_store, on_error).ops
    yields = [copies.get(value, value) for value in general_side.yields]
    if array:
        array.hand_on(builder, region, yields, partial(merged, builder), dependences)
    for place, result in enumerate(branch.results):
        value, other = region.yields[place], yields[place]
        if result.type.is_float and result in dependences.useful and not (is_undef(value) or is_undef(other)):
            region.yields[place] = merged(builder, value, other)


def _is_at_point(case: SpecialCase, builder: Builder) -> Term:
    return truth(builder, case.equality.comparison.op.result, case.equality.outcome)


def _merged(builder: Builder, special: Value, general: Value, applies: Term, missed: Cell) -> Value:
    is_same = all_of(applies, agrees(reading(builder, special), reading(builder, general), ROUNDING.of(special)))
    raise_flag(missed, negation(is_same))
    return builder.select(is_same.value, proxy(builder, special, general), special)
