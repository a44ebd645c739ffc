"""Chooses, for each value of the forward sweep that the reverse sweep needs, between saving and recomputing it.

The cheapest choice is a minimum cut. Each value is two nodes, `recomputed` and `needed`, which count as chosen when
they fall on the sink's side. An unbounded edge from A to B says that choosing B means choosing A. The edges that can
be cut cost what the choice does: the work of recomputing, the traffic of saving, or that of undoing a store so that
loads can be repeated.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..calculus.partials import FIRST_OPERAND
from ..ir.memory import Memory
from ..ir.operations import FLOAT_ARITHMETIC, INT_DIVISIONS, MARKERS, PURE
from ..ir.ops import Op, Region, Var
from ..ir.values import Value, integer_of
from ..program import Sweeps
from .min_cut import UNBOUNDED, Network
from .overwrites import Overwrites
from .tree import Tree

# Costs in tenths of a cycle, as they come out in vectorised loops whose tape does not fit the fastest caches.
_SAVE, _SAVE_PER_BYTE = 20, 12
_VECTOR_COSTS = dict.fromkeys(("log", "sin", "cos", "tanh", "expm1"), 150) | {"exp": 120, "pow": 300}
_MATH_COSTS = {"sqrt": 30, "fabs": 3, "copysign": 3, "floor": 5, "ceil": 5, "trunc": 5, "rint": 5} | _VECTOR_COSTS
_TRANSCENDENTAL = 400
_USUAL_ITERATIONS = 64
_DEEP_NEST, _DEEP_PERCENT = 3, 125  # saving costs more within so many loops, whose tape seldom fits any cache
_OUTGROWS_DATA = 16  # the penalty on a tape that could be recomputed from far less memory, as over all pairs


@dataclass(frozen=True)
class Plan:
    saved: list[Var]
    recomputed: set[Var]
    undone: list[Op]
    stand_ins: dict[Var, Op]
    """What gives a recomputed value, where that is not its own operation."""
    cost: int

    def recipe(self, value: Var) -> Op:
        assert value.op is not None
        return self.stand_ins.get(value, value.op)


class StandIn(NamedTuple):
    """Reads what a load did, from a copy. Those that share one pay for it once, as for one saved value."""

    op: Op
    copy: Hashable


def plan_tape(
    sweeps: Sweeps, overwrites: Overwrites, network: Network | None = None, stand_ins: Mapping[Op, StandIn] = {}
) -> Plan:
    """A target with other costs passes an empty network that weighs the edges its own way."""
    if network:
        return _Planner(sweeps, overwrites, network, recomputation_cost, stand_ins).run()
    planner = _Planner(sweeps, overwrites, Network(), _cost_on_cpu, stand_ins)
    plan = planner.run()
    # Where a loop needs a tape in any case, one more value does not make it outgrow the data.
    taped = {planner.innermost_loop(value) for value in plan.saved} - {None}
    dear = [value for value in plan.recomputed if value.op and _cost_on_cpu(value.op) >= _TRANSCENDENTAL]
    if taped.isdisjoint(map(planner.innermost_loop, dear)):
        return plan
    return _Planner(sweeps, overwrites, Network(), _cost_on_cpu, stand_ins, frozenset(taped)).run()


class _Planner:
    def __init__(
        self,
        sweeps: Sweeps,
        overwrites: Overwrites,
        network: Network,
        cost: Callable[[Op], int],
        stand_ins: Mapping[Op, StandIn],
        taped: frozenset[Op | None] = frozenset(),
    ) -> None:
        self.cost = cost
        self.stand_ins = stand_ins
        self.taped = taped  # the loops that are known to save something in each iteration
        self.whole = sweeps.function.body
        self.turn = sweeps.turn
        self.mirrors = sweeps.mirrors
        self.in_one_call = sweeps.adjoint is None
        self.overwrites = overwrites
        self.tree = Tree(self.whole)
        self.network = network
        self.seen: dict[Var, None] = {}
        self.pending: list[Var] = []
        self.reverse_ops = [op for op in self.whole.walk() if self.tree.start[op] > self.tree.start[self.turn]]
        self.undo_points = {op.original: op for op in self.reverse_ops if op.opcode == "undo"}
        self.free: dict[Value, bool] = {}
        self.priced: set[Hashable] = set()
        self.first_use = self._find_first_uses()

    def run(self) -> Plan:
        required = [value for op in self.reverse_ops if op.opcode != "undo" for value in op.args]
        required += [value for op in self.reverse_ops for region in op.regions for value in region.yields]
        for value in [*required, *self.whole.yields]:
            self._require(value, "sink")
        while self.pending:
            self._add_value(self.pending.pop())
        chosen = self.network.sink_side("source", "sink")
        needed = sorted((value for value in self.seen if ("needed", value) in chosen), key=self.tree.start.__getitem__)
        recomputed = {value for value in needed if ("recomputed", value) in chosen}
        undone = [store for store in self.undo_points if store in chosen]
        stand_ins = {load.result: each.op for load, each in self.stand_ins.items() if load.result in recomputed}
        saved = [value for value in needed if value not in recomputed]
        return Plan(saved, recomputed, undone, stand_ins, self.network.flow)

    def innermost_loop(self, value: Var) -> Op | None:
        return next(iter(self.tree.loops_around(self.tree.region[value])), None)

    def _is_at_hand(self, value: Var) -> bool:
        tree = self.tree
        region = tree.region.get(value)
        if region is None or tree.start[value] > tree.start[self.turn]:
            return True
        if region in tree.owner and value in region.params[:1]:  # the mirror of a loop knows its index
            return True
        return self.in_one_call and not tree.loops_around(region)

    def _require(self, value: Value, user: Hashable) -> None:
        if isinstance(value, Var) and not self._is_at_hand(value):
            self.network.connect(("needed", value), user)
            if value not in self.seen:
                self.seen[value] = None
                self.pending.append(value)

    def _frequency(self, region: Region) -> int:
        """Branches do not count: room on the tape is reserved whether or not they are taken."""
        frequency = 1
        for loop in self.tree.loops_around(region)[:12]:
            frequency *= min(max(integer_of(loop.count) or _USUAL_ITERATIONS, 1), 4096)
        return frequency

    def _add_value(self, value: Var) -> None:
        op = value.op
        node = ("recomputed", value)
        frequency = self._frequency(self.tree.region[value])
        loops = self.tree.loops_around(self.tree.region[value])
        outgrows = len(loops) > 1 and loops[0] not in self.taped and self._needs_no_tape_in(loops[0], value)
        penalty = _OUTGROWS_DATA if outgrows else 1
        percent = _DEEP_PERCENT if len(loops) >= _DEEP_NEST else 100
        saving = (_SAVE + _SAVE_PER_BYTE * value.type.size) * percent // 100
        self.network.connect(node, ("needed", value), penalty * frequency * saving)
        if op is None or not (op in self.stand_ins or self._can_repeat(op)):
            self.network.connect("source", node, UNBOUNDED)
            return
        self.network.connect("source", node, frequency * self.cost(op))
        if stand_in := self.stand_ins.get(op):
            self._require(stand_in.op.address, node)
            self.network.connect(stand_in.copy, node)
            self._price(stand_in.copy, frequency * (_SAVE + _SAVE_PER_BYTE * value.type.size))
            return
        for arg in op.args:
            self._require(arg, node)
        if op.access and op not in self.overwrites.stable:
            for memory in op.access.memories & self.overwrites.stores.keys():
                self.network.connect(memory, node)
                self._add_memory(memory)

    def _needs_no_tape_in(self, loop: Op, value: Value) -> bool:
        if not self.tree.contains(loop, value) or value is loop.loop_index:
            return True
        if value not in self.free:
            op = value.op if isinstance(value, Var) else None
            memories = op.access.memories if op and op.access and op not in self.overwrites.stable else frozenset()
            stores = [store for memory in memories for store in self.overwrites.stores.get(memory, ())]
            is_free = op is not None and op not in self.stand_ins and self._can_repeat(op)
            is_free = is_free and not any(self.tree.contains(loop, store) for store in stores)
            self.free[value] = is_free and op is not None and all(self._needs_no_tape_in(loop, a) for a in op.args)
        return self.free[value]

    def _add_memory(self, memory: Memory) -> None:
        for store in self.overwrites.stores[memory]:
            self.network.connect(store, memory)
            cost = 2 * _SAVE + _SAVE_PER_BYTE * store.value.type.size
            self._price(store, self._frequency(self.tree.region[store]) * cost)
            self._require(store.address, store)

    def _price(self, shared: Hashable, cost: int) -> None:
        if shared not in self.priced:
            self.priced.add(shared)
            self.network.connect("source", shared, cost)

    def _can_repeat(self, op: Op) -> bool:
        if op.opcode != "load":
            return (op.opcode in PURE or op.opcode in MARKERS) and not (op.opcode == "freeze" and op.result.type.is_int)
        if op in self.overwrites.stable:
            return True
        if op not in self.overwrites.restorable or op.access is None:
            return False
        stores = [store for memory in op.access.memories for store in self.overwrites.stores.get(memory, ())]
        if not all(store in self.undo_points for store in stores):
            return False
        # The contents are back only when the reverse sweep has passed the stores that follow in the same region.
        tree = self.tree
        region = tree.region[op]
        later = [s for s in stores if tree.start[s] > tree.start[op] and tree.common(region, tree.region[s]) is region]
        undone_by = (tree.end[tree.ancestor_in(self.mirrors[region], self.undo_points[store])] for store in later)
        return self.first_use[op.result] >= max(undone_by, default=0)

    def _find_first_uses(self) -> dict[Value, int]:
        """Where the reverse sweep may first need each value, directly or to recompute another."""
        tree = self.tree
        never = len(tree.start)
        first: dict[Value, int] = defaultdict(lambda: never)
        for op in reversed(self.whole.walk()):
            if tree.start[op] > tree.start[self.turn]:
                position = tree.start[op]
                args = [*op.args, *(v for region in op.regions for v in region.yields)]
            elif op.results and not op.regions:
                position = first[op.result]
                args = op.args
            else:
                continue
            for arg in args:
                first[arg] = min(first[arg], position)
        return first


def is_exact_call(op: Op) -> bool:
    """Whether a function that has a vector form has to call the C library, for the sake of its rounding."""
    return op.opcode == "math" and op.function in _VECTOR_COSTS and "contract" not in op.flags


def _cost_on_cpu(op: Op) -> int:
    return _TRANSCENDENTAL if is_exact_call(op) else recomputation_cost(op)


def recomputation_cost(op: Op) -> int:
    if op.opcode == "math":
        return 0 if op.function in FIRST_OPERAND else _MATH_COSTS.get(op.function, _TRANSCENDENTAL)
    if op.opcode in ("fdiv", *INT_DIVISIONS):
        return 25 if op.opcode == "fdiv" or integer_of(op.right) else 200
    if op.opcode == "frem" or (op.opcode == "pure_call" and not (op.callee or "").startswith("llvm.")):
        return _TRANSCENDENTAL
    return 5 if op.opcode == "load" else 3 if op.opcode in FLOAT_ARITHMETIC else 1
