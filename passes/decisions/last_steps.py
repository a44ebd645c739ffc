"""Recognises the loops on arrays whose last step, which they test only after taking it, makes their derivative right.

    step = f(x) / slope(x)                  term = term * x / k
    x -= step                               total += term
    if abs(step).max() < tol: break         if abs(term).max() < tol: break

From the answer, or at `x == 0`, that step has a large derivative, as that of any warm start has. But the next one would
have none, so the test is no suspect for a first derivative.
"""

import math
from collections.abc import Hashable

from ..analysis.effects import touched
from ..ir.memory import Memory
from ..ir.ops import Op, Var, definition
from ..ir.values import Value
from .suspects.dependences import LoopScope
from .suspects.sampling import RANGES, Sample, Setting
from .suspects.tolerances import Tolerance

_SHIFT = 1e-5


def is_final(test: Tolerance, scope: LoopScope) -> bool:
    return _follows_newton_step(test, scope) or _follows_term(test, scope)


def _follows_term(test: Tolerance, scope: LoopScope) -> bool:
    """Of a power series in each entry, whose first term holds no parameter that the factor lacks."""
    dependences, magnitude = scope.dependences, test.gap.magnitude
    made_of = scope.slice(magnitude.leaves if magnitude else ())
    state = scope.state(made_of)
    ops = [node.op for node in made_of if isinstance(node, Var) and node.op is not None and node.op in scope.inside]
    varied = [op for op in ops if op.results and op.result in dependences.varied and not op.regions]
    if not state or any(op.opcode not in ("load", "fmul", "fdiv", "fneg", "select") for op in varied):
        return False
    arrays = [each for each in state if isinstance(each, Memory)]
    firsts = [op.value for each in arrays for op in dependences.writers[each] if op.opcode == "store"]
    firsts = [value for value in firsts if value not in scope.inside and value in dependences.varied]
    are_factors = all((load := definition(value, "load")) and touched(load) <= made_of for value in firsts)
    start = dependences.tree(scope.loop).start
    sums = [op for op in scope.ops if op.opcode == "fadd" and not state.isdisjoint(scope.slice(op.results))]
    is_added = bool(sums) and all(start.get(op, math.inf) < start[test.comparison.op] for op in sums)
    return len(arrays) == len(state) and are_factors and is_added


def _follows_newton_step(test: Tolerance, scope: LoopScope) -> bool:
    magnitude, tree = test.gap.magnitude, scope.dependences.tree(scope.loop)
    state = scope.state(scope.slice([test.gap.left]))
    if magnitude is None or len(state) != 1 or not isinstance(memory := next(iter(state)), Memory):
        return False
    stores = [op for op in scope.dependences.writers[memory] if op in scope.inside]
    if not all(op.opcode == "store" and tree.start.get(op, math.inf) < tree.start[test.comparison.op] for op in stores):
        return False
    steps = [_step_of(each, state, scope) for store in stores for each in scope.origins(store.value, state)]
    tested = [each for leaf in magnitude.leaves for each in scope.origins(leaf, state)]
    quotients = [definition(each, "fdiv") for step in steps for each in step]
    is_tested = all(any(each in step for step in steps) for each in tested)
    return all(steps) and is_tested and all(op and _divides_by_slope(op, memory, scope) for op in quotients)


def _step_of(value: Value, state: set[Hashable], scope: LoopScope) -> list[Value]:
    """What it adds to an entry of the state, if it is such a sum."""
    update = definition(value, "fadd", "fsub")
    old = definition(update.left, "load") if update else None
    return scope.origins(update.right, state) if update and old and touched(old) <= state else []


def _divides_by_slope(quotient: Op, memory: Memory, scope: LoopScope) -> bool:
    """With all entries moved at once, so that a residual which couples them fails, as Gauss and Seidel's does."""
    for bounds in RANGES:
        setting = Setting(scope.dependences, quotient, scope.loop, bounds)
        below, above = (Sample(setting, shifts={memory: shift}) for shift in (-_SHIFT, _SHIFT))
        slope = (above(quotient.left) - below(quotient.left)) / (2 * _SHIFT)
        if math.isfinite(slope):
            return math.isclose(abs(slope), abs(above(quotient.right) + below(quotient.right)) / 2, rel_tol=1e-6)
    return False
