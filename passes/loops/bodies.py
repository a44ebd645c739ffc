"""Questions about the body of a loop, and the rewrites of it that several passes share."""

from collections.abc import Callable

from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Op, Region, Var
from ..ir.rewrite import clone, substitute, uses
from ..ir.values import Value


def is_innermost(loop: Op) -> bool:
    return not any(op.opcode in LOOPS for op in loop.body.walk())


def defined_in(loop: Op) -> set[Value]:
    regions = loop.body.regions()
    params = [param for region in regions for param in region.params]
    return {*params, *(result for region in regions for op in region.ops for result in op.results)}


def free_variables(loop: Op) -> list[Var]:
    """What its body takes from outside, in the order of first use."""
    own = defined_in(loop)
    used = dict.fromkeys(uses(loop)[len(loop.args) :])
    return [value for value in used if isinstance(value, Var) and value not in own]


def remap_index(loop: Op, old_index: Callable[[Builder, Var], Value]) -> Value:
    """Gives the loop a new index, from which the body first computes its old one. Returns that."""
    top = Builder([], loop.location)
    index = Var(loop.loop_index.type)
    computed = old_index(top, index)
    substitute(loop.body, {loop.loop_index: computed})
    loop.body.params[0] = index
    loop.body.ops[:0] = top.ops
    return computed


def version_loop(op: Op, condition: Value) -> Op:
    """Loop versioning: turns a loop into an `if` between itself and a cold copy.

    Returns the version that runs if `condition` holds, which has the original body and is the caller's to specialise.
    """
    fast = op.copy(op.args, op.regions)
    fallback = clone(op, {})
    fallback.is_cold = True
    op.become("if", [condition])
    op.regions = tuple(Region([], [version], [*version.results]) for version in (fast, fallback))
    return fast
