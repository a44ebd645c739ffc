"""Function splitting: the nests of loops in a very long function become functions of their own.

    allocate y                                  allocate y
    for i in range(n): y[i] = ...       =>      part1(n, y, ...)

LLVM's vectoriser and its code generator go over the whole function again for each loop, and array expressions make
hundreds of loops. A nest that only computes and accesses memory does the same wherever it stands. The call must not
matter, so inside a loop this is done only if each iteration allocates an array.
"""

from ..analysis.views import is_overrun
from ..ir.memory import Origin
from ..ir.operations import LOOPS, PURE
from ..ir.ops import Function, Op, Region, Var
from ..ir.rewrite import clone, uses
from ..ir.values import Const, Value
from ..program import Program

MOST_LOOPS = 60
_MOVABLE = PURE | LOOPS | {"if", "load", "store", "accumulate", "fill", "tape.load", "tape.store"}
_LARGEST_PART = 12  # loops


def split_long_functions(program: Program) -> None:
    for function in [each for each in program.functions if len(_loops_in(each.body)) > MOST_LOOPS]:
        for number, nest in enumerate(_nests_in(function.body)):
            program.functions.append(_outline(nest, f"{function.name}.part{number}"))


def _loops_in(region: Region) -> list[Op]:
    return [op for op in region.walk() if op.opcode in LOOPS]


def _nests_in(region: Region) -> list[Op]:
    found = []
    for op in region.ops:
        whole = Region([], [op])
        loops = _loops_in(whole) if op.regions else []
        if all(isinstance(loop.count, Const) and loop.opcode == "for" for loop in loops):
            continue
        is_small = len(loops) <= _LARGEST_PART or op.opcode in LOOPS
        if is_small and all(map(_is_movable, whole.walk())):
            found.append(op)
        elif op.opcode == "if" or _allocates(op.body):
            found += [nest for inner in op.regions for nest in _nests_in(inner)]
    return found


def _is_movable(op: Op) -> bool:
    """A variable on the stack could no longer be kept in a register."""
    is_on_stack = op.access is not None and op.access.includes(Origin.STACK)
    return (op.opcode in _MOVABLE or is_overrun(op)) and not is_on_stack


def _allocates(body: Region) -> bool:
    """Or mirrors a loop that does."""
    return any(op.opcode in ("shadow.allocate", "shadow.clear") for op in body.ops)


def _outline(nest: Op, name: str) -> Function:
    """Leaves a call in its place."""
    regions = Region([], [nest]).regions()
    own = {value for region in regions for value in (*region.params, *(r for op in region.ops for r in op.results))}
    outside = [value for value in uses(nest) if isinstance(value, Var) and value not in own]
    params: dict[Value, Var] = {value: Var(value.type) for value in outside}
    copy = clone(nest, {**params})
    part = Function(name, Region([*params.values()], [copy], [*copy.results]), is_kept_apart=True)
    nest.become("invoke", [*params], invoked=part)
    nest.regions = ()
    return part
