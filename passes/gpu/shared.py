"""Shared memory. To the engine each array is one more argument, whose shadow lies in dynamic shared memory."""

from dataclasses import dataclass, replace

from ..errors import Refusal
from ..interface import Argument, Role
from ..ir.builder import Builder
from ..ir.ops import Global, Op, Var
from ..ir.types import I8, I32, I64, PTR, array, pointer, round_up
from ..ir.values import Value, i64, symbol, undef, zero
from ..program import Program
from .emit import calls, expand, position, when
from .interface import BARRIER, DYNAMIC_BYTES, SHARED, SHARED_ALIGNMENT, SharedLayout

DYNAMIC = "irad_dynamic_shared"
STATIC = "irad_shared_"
_SHARED_POINTER = pointer(3)
_STATIC_ALIGNMENT = 16


@dataclass(frozen=True)
class _Array:
    name: str
    number: int
    size: int  # 0 for all the dynamic arrays together, which start at one address
    data: Op
    shadow: Op


def declared_bytes(name: str) -> int:
    return int(name.removeprefix(SHARED).split(".")[1])


class SharedMemory:
    def __init__(self, program: Program, dynamic_bytes: Value) -> None:
        """Replaces the front end's calls by arguments. Where they lie is left open until `place`."""
        self.program, self.body, self.dynamic_bytes = program, program.root.body, dynamic_bytes
        self.arrays: list[_Array] = []
        self.doubled: set[Op] = set()
        self.scratches: dict[Op, int] = {}
        arguments, top = list(program.request.arguments), Builder([])
        names = list(dict.fromkeys(op.callee or "" for op in self.body.walk() if calls(op, SHARED)))
        sizes = {name: declared_bytes(name) for name in names}
        dynamic = [name for name in names if not sizes[name]]
        markers: dict[str | None, Var] = {}
        for group in filter(None, [dynamic, *([name] for name in names if sizes[name])]):
            data, shadow = top.op("gpu.shared", [], [PTR]), top.op("gpu.shared", [], [PTR])
            self.arrays.append(_Array(group[0], len(arguments), sizes[group[0]], data, shadow))
            marker = top.value("argument", [data.result, shadow.result], number=len(arguments))
            markers.update(dict.fromkeys(group, marker))
            arguments.append(Argument(Role.CONSTANT, mixed=any(name.startswith(SHARED + "mixed") for name in group)))
        program.request = replace(program.request, arguments=arguments)
        self.body.ops[:0] = top.ops
        expand(self.body, lambda op: op.callee in markers, lambda op, _: markers[op.callee])
        expand(self.body, lambda op: op.callee == DYNAMIC_BYTES, lambda _, b: b.resize(dynamic_bytes, I32))
        self.numbers = frozenset(each.number for each in self.arrays)

    def size_of(self, number: int) -> Value:
        (size,) = [each.size for each in self.arrays if each.number == number]
        return i64(size) if size else self.dynamic_bytes

    def double_shadow(self, shadow: Op) -> None:
        if not next(each.size for each in self.arrays if each.shadow is shadow):
            problem = "a derivative passes through float16 in dynamic shared memory"
            raise Refusal(problem, "Give that array a constant shape, or make it float32.", None)
        self.doubled.add(shadow)

    def scratch(self, size: int) -> Value:
        """Memory for a pass's own use, which starts as zeros."""
        self.body.ops.insert(0, start := Op("gpu.shared", [], [PTR]))
        self.scratches[start] = size
        return start.result

    def leave_to_outer(self, suffix: str) -> None:
        """In place of `place`: arrays and their tangents become the front end's calls again."""
        names = {each.data: each.name for each in self.arrays}
        names |= {each.shadow: f"{each.name}.{suffix}" for each in self.arrays}
        expand(self.body, names.__contains__, lambda op, builder: builder.call(names[op], [], PTR).result)

    def place(self) -> SharedLayout:
        """Shadows stay out of static shared memory, which is limited to 48 KB."""
        if not self.arrays and not self.scratches:
            return SharedLayout()
        used_values = {value for op in self.body.walk() if op.opcode != "argument" for value in op.args}
        used_values.update(value for region in self.body.regions() for value in region.yields)
        shadowed = {each.number for each in self.arrays if each.shadow.result in used_values}
        builder, addresses = Builder([]), dict[Op, Value]()
        start, used = self._declare(builder, DYNAMIC, 0), 0
        for scratch, size in self.scratches.items():
            addresses[scratch] = builder.offset(start, used)
            used += round_up(size, _STATIC_ALIGNMENT)
        static = [each for each in self.arrays if each.size]
        for each in static:
            addresses[each.data] = self._declare(builder, f"{STATIC}{each.number}", each.size)
            addresses[each.shadow] = builder.offset(start, used)
            size = 2 * each.size if each.shadow in self.doubled else each.size
            used += round_up(size, _STATIC_ALIGNMENT) if each.number in shadowed else 0
        # The padding up to each array, and up to the dynamic memory, counts towards the driver's limits.
        reserved = sum(round_up(each.size, _STATIC_ALIGNMENT) for each in static)
        layout = SharedLayout(round_up(reserved, SHARED_ALIGNMENT), round_up(used, SHARED_ALIGNMENT))
        if used:
            _clear(builder, start, i64(used))
        for each in self.arrays:
            if not each.size:
                padded = builder.add(self.dynamic_bytes, SHARED_ALIGNMENT - 1)
                padded = builder.value("and", [padded, i64(-SHARED_ALIGNMENT)])
                addresses[each.data] = builder.offset(start, layout.shadow_bytes)
                addresses[each.shadow] = builder.offset(addresses[each.data], padded)
                if each.number in shadowed:
                    layout = replace(layout, shadows_dynamic=True)
                    _clear(builder, addresses[each.shadow], padded)
        if used or layout.shadows_dynamic:
            builder.call(BARRIER, [])
        self.body.ops[:0] = builder.ops
        expand(self.body, addresses.__contains__, lambda op, _: addresses[op])
        return layout

    def _declare(self, builder: Builder, name: str, size: int) -> Var:
        type = array(I8, size)
        storage = f"internal addrspace(3) global {type} undef" if size else f"external addrspace(3) global {type}"
        alignment = _STATIC_ALIGNMENT if size else SHARED_ALIGNMENT
        self.program.module.globals[name] = Global(f"@{name} = {storage}, align {alignment}", type, constant=False)
        return builder.value("addrspacecast", [symbol(name, _SHARED_POINTER)], PTR)


def _clear(builder: Builder, start: Value, size: Value) -> None:
    """The threads of the block take turns, a word each."""
    thread, threads = position(builder, "tid", "ntid")
    words = builder.value("lshr", [size, i64(2)])
    has_a_turn = builder.compare("ult", thread, words)
    with when(builder, has_a_turn), builder.inside(builder.loop(undef(I64), "while").body) as body:
        word = builder.add(builder.mul(body.params[0], threads), thread)
        builder.store(zero(I32), builder.offset(start, word, 4), alignment=4)
        body.yields = [builder.compare("ult", builder.add(word, threads), words)]
