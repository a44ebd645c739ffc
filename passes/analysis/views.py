"""The markers that describe arrays, as operations. They only inform the checks of bounds, which remove them.

view   all that a pointer of otherwise unknown origin may reach
reach  an array that goes where the passes do not follow its extent, and so must be valid as a whole;
       or, with one number in place of the axes, an index into an array, beside the length of its axis
"""

from functools import reduce

from ..ir.builder import Builder
from ..ir.ops import Graph, Module, Op
from ..ir.types import I32
from ..ir.values import Value, i64

VIEW, REACH = "view", "reach"
OVERRUN = Graph("overrun", I32, [], [])
"""The error path of an `exit` that refuses an access out of bounds. Its one input is the error to report."""


def is_overrun(op: Op) -> bool:
    return op.opcode == "exit" and op.error_path is OVERRUN


def describes_array(op: Op) -> bool:
    return op.opcode in (VIEW, REACH)


def is_index(op: Op) -> bool:
    return op.opcode == REACH and len(op.rest) == 1


def marker_parts(symbol: str) -> tuple[str, str] | None:
    """Of `irad.KIND.COUNT` or `irad.KIND.COUNT.FUNCTION`: the kind, and the function."""
    owner, kind, _, function = [*symbol.split(".", 3), "", "", ""][:4]
    return (kind, function) if owner == "irad" and kind in (VIEW, REACH) else None


def recognize_views(module: Module) -> None:
    module.graphs = {name: graph for name, graph in module.graphs.items() if not marker_parts(name)}
    for op in (op for graph in module.graphs.values() for op in graph.walk()):
        if parts := marker_parts(op.callee or ""):
            op.become(parts[0], op.arguments)


def rank_of(view: Op) -> int:
    return len(view.rest) // 2


def axes_of(view: Op) -> tuple[list[Value], list[Value]]:
    """Its shape and its strides."""
    rank = rank_of(view)
    return view.rest[:rank], view.rest[rank : 2 * rank]


def copy_flag(view: Op) -> Value | None:
    """What is nonzero if this argument is a copy with other strides than the caller's array, where it can be."""
    return view.rest[-1] if len(view.rest) % 2 else None


def span_of(view: Op, builder: Builder) -> tuple[Value, Value]:
    """The bytes that lie ahead of its data pointer, and all its bytes, with any gaps."""
    size = view.size
    shape, strides = axes_of(view)
    ahead: Value = i64(0)
    if not shape:
        return ahead, size
    for length, stride in zip(shape, strides, strict=True):
        step = builder.mul(builder.sub(length, 1), stride)
        back = builder.select(builder.compare("slt", step, 0), builder.sub(i64(0), step), i64(0))
        ahead = builder.add(ahead, back)
        size = builder.add(size, builder.add(step, builder.mul(back, 2)))
    is_empty = reduce(lambda *pair: builder.value("or", pair), (builder.compare("sle", each, 0) for each in shape))
    return builder.select(is_empty, i64(0), ahead), builder.select(is_empty, i64(0), size)
