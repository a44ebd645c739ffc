"""Writes what stands in for a function with a rule: a call of the real one, and a marker for each derivative.

The marker's operands are all that the rule gets to see, then the memory of each argument's leaves, that of the
result's, and any `References`. Numbers go through memory too, so that the passes know of nothing but reads and writes.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types

from ..._compat.compiled import Compiled
from ..._emit import markers
from ..._errors import IradError
from ..._functions.rule import Rule, source_lines
from ..._tree.emitted.arrays import fields_of
from ..._tree.emitted.walk import Walk
from ..._tree.leaves import Typed, extract, has_floats, insert, leaves_of, with_default
from ...passes.interface import Effect, External, Sweep
from ...passes.ir.ops import Op
from ..context import TextLibrary, written_function
from ..level import Level
from .callee import Callee, hides_floats, is_plain
from .contract import UndeclaredWrites
from .kept import Kept
from .modes import writer_for
from .native import RuleSite
from .overlap import harmful_overlaps
from .probing import ProbeSite
from .providers import PROVIDERS
from .real import RealCall
from .references import arrays_read_in_place
from .shadow import ShadowTarget
from .state import EntryState

_SINGLE_PRECISION = (types.float32, types.complex64)
_NUMBERS = (types.float64, types.int64, types.int32)
_serial_numbers = itertools.count()


class _Place(NamedTuple):
    """A leaf with floats, and where those are."""

    target: ShadowTarget
    memory: Any
    strides: list[Any]


def write_rule_call(compiled: Compiled, rule: Rule, level: Level) -> TextLibrary:
    sig = compiled.result.signature
    with written_function(compiled.result.fndesc.mangled_name, sig) as (context, builder, values):
        library: TextLibrary = context.active_code_library
        args = list(zip(sig.args, values, strict=True))
        callee = Callee(compiled, rule, level.outermost_first, context, builder, args)
        if rule.root:
            PROVIDERS.write_root_call(callee)
        else:
            _write_marked_call(callee)
    library.source_lines = source_lines(compiled.dispatcher)
    library.arrays_by_address += arrays_read_in_place([compiled.dispatcher])
    return library


def _write_marked_call(callee: Callee) -> None:
    context, builder = callee.context, callee.builder
    real = RealCall(callee)
    given = [with_default(context, builder, arg) for arg in callee.args]
    kept_by_level = [Kept(real, level, given) for level in callee.levels]
    varied = [position for position in range(len(given)) if position not in callee.rule.constants]
    inputs = [place for position in varied for place in _places(callee, given[position], position)]
    writes = UndeclaredWrites(callee)
    overlaps = harmful_overlaps(real)
    returned, saved = real.call(writes)
    result = real.with_outputs(returned)
    outputs = _places(callee, result, None)
    # Outermost first: what an inner derivative sees of the result then has its derivative for the outer ones.
    for kept in kept_by_level:
        seen = [*kept.args, kept.keep(result, None)]
        if not kept.level.forward:
            seen += map(kept.preserve, saved)
        _mark(kept, seen, dict([*kept.states.items(), *overlaps.items()]), inputs, outputs)
        for target, memory, _ in outputs:
            if not target.is_array:
                result = result[0], insert(builder, result[1], builder.load(memory), target.path)
    _refuse_active_containers(callee, outputs)
    for temporary in [*(each for kept in kept_by_level for each in kept.temporaries), *saved]:
        context.nrt.decref(builder, *temporary)
    real.return_from(result)


def _places(callee: Callee, whole: Typed, position: int | None) -> list[_Place]:
    context, builder = callee.context, callee.builder
    found = []
    for leaf in leaves_of(whole[0], "the result" if position is None else callee.names[position]):
        value = extract(builder, whole[1], leaf.path)
        target = ShadowTarget(leaf.path, leaf.type, leaf.name, position)
        if leaf.is_array and is_plain(leaf.type):
            array = fields_of(context, builder, (leaf.type, value))
            found.append(_Place(target, array.data, cgutils.unpack_tuple(builder, array.strides, leaf.type.ndim)))
        elif is_plain(leaf.type):
            found.append(_Place(target, cgutils.alloca_once_value(builder, value), []))
    return found


def _mark(
    kept: Kept, seen: list[Typed], states: dict[EntryState, Typed], inputs: list[_Place], outputs: list[_Place]
) -> None:
    callee, level, builder = kept.callee, kept.level, kept.builder
    cells = kept.references()
    places = [*inputs, *outputs]
    seen = [*seen, *states.values()]
    values = [extract(builder, value, path) for _, value in seen for path, _ in markers.scalars(value.type)]
    values += [stride for place in places for stride in place.strides]
    memories = [*(place.memory for place in places), *cells]
    name = f"irad.rule.{next(_serial_numbers)}"
    markers.call(builder, name, [*values, *(markers.raw(builder, memory) for memory in memories)])
    site = RuleSite(
        callee.compiled,
        kept.real.overload,
        callee.rule,
        level,
        writer_for(level),
        seen_types=[type for type, _ in seen],
        value_types=[value.type for value in values],
        targets=[place.target for place in places],
        states=list(states),
    )
    first_input = len(values)
    first_output = first_input + len(inputs)
    first_cell = first_output + len(outputs)
    library = callee.context.active_code_library
    library.externals[name] = External(
        Effect.DIFFERENTIABLE,
        writes=tuple(range(first_output, first_cell)),
        reads=tuple(range(first_input, first_output)),
        adjoint=site,
        tangent=site,
        is_for_all_orders=False,
        rereads=(first_cell,) if cells else (),
        singles=tuple(n for n, place in enumerate(inputs, first_input) if place.target.dtype in _SINGLE_PRECISION),
        evaluate=_evaluation_of(kept.real),
        probe=ProbeSite.beside(site).write,
    )
    library.levels[name] = level


def _evaluation_of(real: RealCall) -> Callable[[Callable[[int], float]], float] | None:
    """Only of a function of real numbers."""
    overload = real.overload
    sig = overload.signature
    is_real = sig.return_type == types.float64 and all(type in _NUMBERS for type in sig.args)
    if not (is_real and real.may_be_tried):
        return None

    def evaluate(operand: Callable[[int], float]) -> float:
        args = [operand(position) for position in range(len(sig.args))]
        return float(overload.entry_point(*args)) if all(map(math.isfinite, args)) else math.nan

    return evaluate


def _refuse_active_containers(callee: Callee, outputs: list[_Place]) -> None:
    """A rule can return no derivative for these, so it is refused if one is due."""
    context, builder = callee.context, callee.builder
    for position, name, (type, value) in callee.memories() if outputs else ():
        is_container = (has_floats(type) and not is_plain(type)) or hides_floats(type)
        if not is_container or position in callee.rule.constants:
            continue
        total = _Total(context, builder)
        total.visit(type, value)
        cell = cgutils.alloca_once_value(builder, builder.load(total.sum))
        if hides_floats(type):  # all that it leads to
            pointers = [extract(builder, value, path) for path, part in markers.scalars(value.type) if part.is_pointer]
            _mark_flow(callee, pointers, [cell], lambda marker, sweep: None)
        problem = f"the derivative passes through `{name}`, but a rule can return none for a {type}"
        error = callee.refusal(problem, "Pass its floats as numbers, arrays or tuples of them.")
        _mark_flow(callee, [cell], [place.memory for place in outputs], partial(_refuse_if_active, error))


def _mark_flow(callee: Callee, sources: list[Any], targets: list[Any], derivative: Callable[[Op, Sweep], None]) -> None:
    builder = callee.builder
    name = f"irad.rule.{next(_serial_numbers)}"
    markers.call(builder, name, [markers.raw(builder, pointer) for pointer in (*sources, *targets)])
    callee.context.active_code_library.externals[name] = External(
        Effect.DIFFERENTIABLE,
        writes=tuple(range(len(sources), len(sources) + len(targets))),
        reads=tuple(range(len(sources))),
        adjoint=derivative,
        tangent=derivative,
    )


def _refuse_if_active(error: IradError, marker: Op, sweep: Sweep) -> None:
    _callee, source, *_ = marker.args
    if sweep.shadow(source):
        raise error


class _Total(Walk):
    """A number that depends on every float."""

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.sum = cgutils.alloca_once_value(builder, ir.DoubleType()(0))

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        builder.store(builder.fadd(builder.load(self.sum), markers.resize(builder, value, ir.DoubleType())), self.sum)
        return value
