"""Emits code that measures a function's outputs, and later checks a cotangent against them and flattens it."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types

from ..._emit import markers
from ..._errors import IradError
from ..._tree.emitted.arrays import clear_array, element_pointers, fields_of, shape_of
from ..._tree.leaves import Leaf, Typed, has_floats, leaves_of, member_of, skeleton
from ..calls.flat_values import Misfit, ToFlat, converts, matching_part, new_buffer
from .tape import Mark, TapeFields

Refuse = Callable[[str, str], IradError]
"""Takes a problem and advice."""

OTHER_SHAPE = "the cotangent differs from the result in shape or keys", "Match them."


def float_leaves_of(outcome: Any) -> list[Leaf]:
    return [leaf for leaf in leaves_of(outcome, "the result") if has_floats(leaf.type)]


def measure(context: Any, builder: Any, outcome: Typed, lanes: int) -> list[Mark]:
    counter, marks = ToFlat(context, builder, lanes=lanes), []
    for leaf in float_leaves_of(outcome[0]):
        _flatten(counter, leaf.type, member_of(builder, outcome, leaf.path))
        marks.append((counter.position, counter.digest))
    return marks


def flat_cotangent(context: Any, builder: Any, tape: Typed, cotangent: Typed, refuse: Refuse) -> Typed:
    """A new buffer of seeds. A plain 0 stands for zeros."""
    leaves = float_leaves_of(tape[0].outcome)
    header = TapeFields(context, builder, tape, len(leaves))
    parts = [_part_for(context, builder, cotangent, tape[0].outcome, leaf, refuse) for leaf in leaves]

    counter = ToFlat(context, builder)
    for number, (leaf, part) in enumerate(zip(leaves, parts, strict=True)):
        position, digest = header.mark(number)
        if part is None:
            counter.skip_to(position, digest)
            continue
        _flatten(counter, leaf.type, part)
        pairs = (counter.position, position), (counter.digest, digest)
        differs = builder.or_(*(builder.icmp_unsigned("!=", *pair) for pair in pairs))
        markers.raise_if(context, builder, differs, refuse(*OTHER_SHAPE))

    seeds = new_buffer(context, builder, header.seed_count)
    if any(part is None for part in parts):
        clear_array(context, builder, seeds)
    writer = ToFlat(context, builder, fields_of(context, builder, seeds).data)
    for number, (leaf, part) in enumerate(zip(leaves, parts, strict=True)):
        if part is None:
            writer.skip_to(*header.mark(number))
        else:
            _flatten(writer, leaf.type, part)
    return seeds


def _part_for(context: Any, builder: Any, cotangent: Typed, outcome: Any, leaf: Leaf, refuse: Refuse) -> Typed | None:
    """None for zeros."""
    try:
        part = matching_part(builder, cotangent, outcome, leaf.path)
        if _fits(part[0], leaf.type):
            return part
    except Misfit as misfit:
        part = misfit.part
    problem = f"the cotangent for {leaf.name} has type {part[0]}, which does not fit"
    error = refuse(problem, f"Give it the structure of the result, which is {outcome}, or pass 0 for zeros.")
    if not isinstance(part[0], types.Integer | types.Float):
        raise error
    markers.raise_if(context, builder, context.is_true(builder, *part), error)
    return None


def _holds_numbers(type: Any) -> bool:
    return isinstance(type, types.Array) and isinstance(type.dtype, types.Number)


def _fits(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, types.Number):
        return converts(given, wanted)
    if _holds_numbers(wanted):
        return isinstance(given, types.Array) and given.ndim == wanted.ndim and converts(given.dtype, wanted.dtype)
    is_optional = isinstance(wanted, types.Optional)
    return (
        has_floats(given) and isinstance(given, types.Optional) == is_optional and skeleton(given) == skeleton(wanted)
    )


def _flatten(cursor: ToFlat, wanted: Any, given: Typed) -> None:
    """Numbers are converted on the way, as they may be real where complex ones are wanted."""
    context, builder = cursor.context, cursor.builder
    if isinstance(wanted, types.Number):
        cursor.visit(wanted, context.cast(builder, given[1], given[0], wanted))
    elif not _holds_numbers(wanted):
        cursor.visit(*given)
    else:
        for extent in shape_of(context, builder, given):
            cursor.length(extent)
        if cursor.data is None:
            parts = 2 if isinstance(wanted.dtype, types.Complex) else 1
            cursor.advance(builder.mul(fields_of(context, builder, given).nitems, cgutils.intp_t(parts)))
            return
        for (address,) in element_pointers(context, builder, given, order="C"):
            _flatten(cursor, wanted.dtype, (given[0].dtype, context.unpack_value(builder, given[0].dtype, address)))
