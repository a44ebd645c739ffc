"""Which values, and which decisions to run a region, may differ from thread to thread."""

from collections.abc import Callable, Collection

from ..analysis.flow import moves
from ..analysis.overwrites import base_of
from ..ir.operations import LOOPS, MARKERS, PURE
from ..ir.ops import Op, Region, definition
from ..ir.values import Const, Value
from .emit import REGISTER, calls
from .interface import COUNT

Varying = frozenset[Value | Region]
_PER_THREAD = (REGISTER + "tid", REGISTER + "lane")


def dependents(body: Region, is_source: Callable[[Op], bool]) -> Varying:
    """All that the results of some operations may influence, through data or control."""
    ops, found = body.walk(), set[Value | Region]()
    found.update(result for op in ops if not op.regions and is_source(op) for result in op.results)
    size = -1
    while size != len(found):
        size = len(found)
        for op in ops:
            if not found.isdisjoint(_deciding(op)):
                found.update(op.results, (inner for region in op.regions for inner in region.regions()))
            found.update([target for source, target in moves(op) if source in found])
    return frozenset(found)


def _deciding(op: Op) -> list[Value]:
    if op.opcode in LOOPS:
        return [op.count, op.body.yields[0]]
    return [op.condition] if op.opcode == "if" else op.args


def varying_in_block(body: Region) -> Varying:
    """Threads that read one address of global or shared memory at one point agree, or else the kernel has a race."""
    return dependents(body, lambda op: op.callee != COUNT and _differs(op, (), _PER_THREAD))


def varying_in_grid(body: Region, shared: Collection[int]) -> Varying:
    return dependents(body, lambda op: _differs(op, shared, (*_PER_THREAD, REGISTER + "ctaid")))


def data_dependent(body: Region) -> Varying:
    """All that does not follow from the thread's position and the parameters other than addresses."""
    return dependents(body, lambda op: op.opcode == "argument" or not _computes(op))


def _computes(op: Op) -> bool:
    return op.opcode in PURE or op.opcode in MARKERS or op.opcode == "input"


def _differs(op: Op, private_arguments: Collection[int], registers: tuple[str, ...]) -> bool:
    if op.opcode == "load":
        base = base_of(op.address)
        argument = definition(base, "argument")
        return argument.number in private_arguments if argument else not isinstance(base, Const)
    # Inline assembly may read any register.
    is_foreign = op.opcode == "pure_call" and not calls(op, "llvm.", "__nv_")
    return not _computes(op) or is_foreign or calls(op, *registers)
