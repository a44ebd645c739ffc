"""Store-to-load forwarding through shared memory, for the derivative alone, so that `sums` can see past a tile.

    tile[x] = a[start + x]                 tile[x] = a[start + x]
    syncthreads()                  =>      syncthreads()
    ... tile[k] ...                        ... proxy(tile[k], a[start + k]) ...

A proxy has the value of its first operand and the derivative of its second. So the kernel still runs on its tiles, but
they need no shadows. The second operand is the backward slice of the stores, for the thread that made them.

The two are equal. Each thread fills its own slot, on every path, from memory that the kernel never writes. A barrier
that all threads reach lies between the stores and the loads, and in a loop another between those and the next stores.
That the slots are distinct, and that some thread has the slot which is read, are premises on the shape of the block.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from ...analysis.effects import touched
from ...analysis.points_to import PointsTo
from ...analysis.polynomials import Polynomial
from ...analysis.tree import Tree
from ...ir.builder import Builder
from ...ir.memory import Memory
from ...ir.operations import PURE
from ...ir.ops import Cell, Op, Region, definition
from ...ir.rewrite import Rewriter
from ...ir.values import Value, undef
from ...scalar.promote import promote
from ..interface import BARRIER, Geometry
from ..premises import Premise
from ..variance import varying_in_block
from .axes import Axes
from .coordinates import ThreadPolynomials
from .gather import is_understood
from .slices import Copier, Slice, Slicer, are_cheap, build


@dataclass(frozen=True)
class Tiles:
    loaded: frozenset[Value] = frozenset()
    """The first operands of the proxies."""
    sources: frozenset[int] = frozenset()
    """The numbers of the arguments that their second operands read."""
    premises: frozenset[Premise] = frozenset()

    @contextmanager
    def seen_through(self, body: Region) -> Iterator[None]:
        """Inside, the proxies have their values from global memory too. Afterwards they are gone."""
        proxies = {op: op.value for op in body.walk() if _is_proxy(op) and op.value in self.loaded}
        for proxy in proxies:
            proxy.become("freeze", proxy.rest)
        yield
        with Rewriter(body) as rewriter:
            for proxy, loaded in proxies.items():
                rewriter.replace(proxy, loaded)

    def are_needed_after(self, body: Region, turn: Op) -> bool:
        """Whether the reverse sweep uses what was loaded. With no shadow, a tile would be saved load by load."""
        ops, derived = body.walk(), set(self.loaded)
        place = ops.index(turn)
        for op in ops[:place]:
            if op.opcode in PURE and not derived.isdisjoint(op.args):
                derived.update(op.results)
        return any(not derived.isdisjoint(op.args) for op in ops[place:])


def _is_proxy(op: Op) -> bool:
    return op.opcode == "math" and op.function == "proxy"


@dataclass(frozen=True)
class _Tile:
    filling: Slice
    region: Region
    """The innermost that holds all its accesses."""
    writers: Mapping[Op, Mapping[Value, Polynomial]]
    """For each load, the coordinates of the thread whose slot it reads."""
    premises: list[Premise]


def forward_tiles(
    body: Region, geometry: Geometry, points_to: PointsTo, shared: Collection[Memory], contended: Collection[Memory]
) -> Tiles:
    """All of `shared` or nothing, and only if threads of different blocks may meet in a source that is `contended`.

    All threads of a block have to reach every barrier.
    """
    ops = body.walk()
    written = {memory for op in ops for memory in points_to.written(op)}
    finder = _Finder(body, geometry, written)
    accesses = [[op for op in ops if memory in touched(op) | points_to.written(op)] for memory in shared]
    tiles = [tile for each in accesses if (tile := finder.tile(each))] if all(map(is_understood, ops)) else []
    sources = {memory for tile in tiles for op in tile.filling if isinstance(op, Op) for memory in touched(op)}
    if len(tiles) < len(shared) or sources.isdisjoint(contended):
        return Tiles()
    with Rewriter(body) as rewriter:
        for tile in tiles:
            finder.forward(tile, rewriter)
    promote(body)
    loaded = frozenset(load.result for tile in tiles for load in tile.writers)
    numbers = frozenset(number for number, memory in enumerate(points_to.arguments) if memory in sources)
    return Tiles(loaded, numbers, frozenset(each for tile in tiles for each in tile.premises))


class _Finder:
    def __init__(self, body: Region, geometry: Geometry, written: set[Memory]) -> None:
        self.tree = Tree(body)
        self.polynomials = ThreadPolynomials(body, geometry)
        self.axes = Axes(body, self.tree, self.polynomials)
        self.slicer = Slicer(self.tree, lambda load: bool(touched(load)) and written.isdisjoint(touched(load)))
        self.varying = varying_in_block(body)

    def tile(self, accesses: list[Op]) -> _Tile | None:
        stores, loads = ([op for op in accesses if op.opcode == opcode] for opcode in ("store", "load"))
        is_plain = all(op.is_plain and len(touched(op)) == 1 for op in accesses)
        if not (stores and loads and is_plain) or len(stores) + len(loads) < len(accesses):
            return None
        slots = {self.polynomials(store.address) for store in stores}
        region = reduce(self.tree.common, (self.tree.region[op] for op in accesses))
        if (
            len(slots) > 1
            or len({op.accessed_type for op in accesses}) > 1
            or not self._is_staged(region, stores, loads)
        ):
            return None
        filling = self.slicer.slice(stores, self._at_hand(region), region)
        if filling is None or not are_cheap([filling]):
            return None
        return self._with_writers(filling, region, slots.pop(), loads)

    def _is_staged(self, region: Region, stores: list[Op], loads: list[Op]) -> bool:
        tree = self.tree
        filled, read = ([tree.start[tree.ancestor_in(region, op)] for op in ops] for ops in (stores, loads))
        barriers = [tree.start[op] for op in region.ops if op.callee == BARRIER]
        is_published = any(max(filled) < barrier < min(read) for barrier in barriers)
        is_kept = not tree.loops_around(region) or any(not min(filled) < barrier < max(read) for barrier in barriers)
        is_once = not any(tree.loops_around(tree.region[store], region) for store in stores)
        return is_published and is_kept and is_once and _always_runs(region, stores)

    def _scopes(self, region: Region) -> list[Region]:
        """The region and those around it, from the outside in."""
        return [region, *(self.tree.region[op] for op in self.tree.enclosing(region))][::-1]

    def _at_hand(self, region: Region) -> set[Value]:
        """The values that the threads of a block have in common there."""
        scopes = self._scopes(region)
        defined: list[Value] = [value for scope in scopes for op in scope.ops for value in op.results]
        return {*defined, *(param for scope in scopes for param in scope.params)}.difference(self.varying)

    def _with_writers(self, filling: Slice, region: Region, slot: Polynomial, loads: list[Op]) -> _Tile | None:
        """Reads each address as a number whose digits are a thread's coordinates."""
        strides: dict[Value, int] = {}
        for coordinate in self.polynomials.coordinates("tid"):
            slot, stride = slot.linear_in(coordinate) or (slot, Polynomial())
            strides[coordinate] = stride.number or 0
        start = definition(slot.base, "argument") if slot.base else None
        size = loads[0].accessed_type.size
        if not start or slot.symbolic != Polynomial.of(start.result) or min(strides.values(), default=0) < size:
            return None
        order, count = sorted(strides, key=strides.__getitem__), self.polynomials.count
        premises = [
            self.axes.at_most(Polynomial(strides[coarse]), count(fine) * strides[fine])
            for fine, coarse in pairwise(order)
        ]
        writers: dict[Op, dict[Value, Polynomial]] = {load: {} for load in loads}
        for load, writer in writers.items():
            rest = self.polynomials(load.address) - slot
            for coordinate in reversed(order):
                digit, symbolic = divmod(rest.symbolic, Polynomial(strides[coordinate]))
                writer[coordinate] = digit + rest.constant // strides[coordinate]
                rest = symbolic + rest.constant % strides[coordinate]
                premises.append(self.axes.premise(load, writer[coordinate], count(coordinate)))
            if rest:
                return None
        return _Tile(filling, region, writers, list(filter(None, premises))) if all(premises) else None

    def forward(self, tile: _Tile, rewriter: Rewriter) -> None:
        ops = [op for scope in self._scopes(tile.region) for op in scope.ops]
        for load, writer in tile.writers.items():
            builder = rewriter.after(load)
            known = {coordinate: build(builder, number) for coordinate, number in writer.items()}
            slot = Cell(undef(load.result.type))
            _Filler(self.slicer, builder, tile.filling, known, slot).copy(ops)
            builder.location = load.location
            # The proxy takes over the load's variable, and so its users.
            users, load.results = load.results, []
            loaded = load.add_result(slot.initial.type)
            builder.op("math", [loaded, builder.get(slot)], function="proxy").take_results(users)


def _always_runs(region: Region, ops: Collection[Op]) -> bool:
    """Whether every path through the region meets one of them."""
    return any(
        op in ops or (op.opcode == "if" and all(_always_runs(arm, ops) for arm in op.regions)) for op in region.ops
    )


class _Filler(Copier):
    def __init__(
        self, slicer: Slicer, builder: Builder, wanted: Slice, known: Mapping[Value, Value], slot: Cell
    ) -> None:
        super().__init__(slicer, builder, wanted, known)
        self.slot = slot

    def write(self, op: Op, value: Value) -> None:
        self.builder.set(self.slot, value)
