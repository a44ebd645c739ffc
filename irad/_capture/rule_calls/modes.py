"""What a call with a rule does to the shadows: in reverse mode, in forward mode, and to find a sparsity pattern."""

from typing import Any

from numba.core import cgutils, types

from ..._emit import markers
from ..._functions.captured import is_stable
from ..._tree.emitted.arrays import allocate_like, clear_array
from ..._tree.emitted.checksum import checksum
from ..._tree.leaves import Path, Typed, assemble, gradient_type, is_group, member_of, pack
from ...passes.interface import JOIN_SETS, Structure
from ..level import Level
from .native import RuleWriter
from .search import any_float, is_nonzero
from .seeds import Seeds


def writer_for(level: Level) -> type[RuleWriter]:
    return _DependenceWriter if level.structure else PushforwardWriter if level.forward else _PullbackWriter


class _PullbackWriter(RuleWriter):
    decorator = "defvjp"

    def write_lane(self) -> None:
        rules = self.site.rule.pullbacks
        self.require_rules(rules)
        if self.wanted and self.site.rule.in_place and self.site.level.is_plain_gradient:
            self._pull_in_place()
            return
        cotangent = self._take_cotangent()
        saved = self._saved() if self.wanted else []
        seeds = Seeds(self, [cotangent], saved)
        for position, dispatcher in rules.items():
            if position in self.wanted or (position is None and self.wanted):
                seeds.apply(dispatcher, position)

    def _take_cotangent(self) -> Typed:
        """A copy. The call overwrote its outputs, so their shadows are cleared."""
        outputs = self.shadows_of(None)
        type = gradient_type(self.seen[self.count][0])
        cotangent = type, assemble(self.context, self.builder, type, lambda path: outputs[path].read(self.lane))
        self.held.append(cotangent)
        for shadow in outputs.values():
            shadow.clear(self.lane)
        return cotangent

    def _pull_in_place(self) -> None:
        """The shadow of a new array serves as it is. That of an `out` may share memory with the others."""
        context, builder, rule = self.context, self.builder, self.site.rule
        result = self.shadows_of(None).get(())
        lent = result if result and result.address and result.target.is_array and not rule.outputs else None
        cotangent = lent.view if lent else self._take_cotangent()
        inputs = [shadow for target, shadow in self.shadows.items() if target.position is not None]
        shadows = [each.view if each.address else (types.none, context.get_dummy_value()) for each in inputs]
        with builder.if_then(any_float(context, builder, [cotangent], is_nonzero)):
            self.call(rule.in_place, [*map(_of_any_layout, (*self.seen, cotangent, *shadows))])
            if lent:
                lent.clear(self.lane)

    def _saved(self) -> list[Typed]:
        """An outer derivative has to know how what was saved depends on the arguments, so it is computed again."""
        context, builder, forward = self.context, self.builder, self.site.rule.forward
        if not (forward and self.site.level.outer):
            return self.seen[self.count + 1 :]
        self.held.append(again := self.call(forward, self.seen[: self.count]))
        saved = member_of(builder, again, (1,))
        if not is_stable(forward.py_func.__module__):
            sums = [checksum(context, builder, each) for each in (saved, self.seen[-1])]
            problem = "saves something else when its forward function runs again, as a second derivative makes it"
            advice = "Compute what varies outside, and pass it as an argument."
            self.refuse_if(builder.icmp_signed("!=", *sums), problem, advice)
        return [saved]

    def parts(self, returned: Typed, position: int | None) -> dict[int | None, Typed]:
        type = returned[0]
        if position is not None:
            return {position: returned}
        if isinstance(type, types.BaseTuple) and len(type) == self.count:
            return {n: member_of(self.builder, returned, (n,)) for n in sorted(self.wanted)}
        if self.count == 1 and is_group(type) == is_group(self.seen[0][0]):
            return {0: returned}
        advice = (
            f"It has to return a tuple of {self.count}: a derivative or None for each of ({', '.join(self.names)})."
        )
        raise self.refusal(f"returns {type}", advice)


def _of_any_layout(value: Typed) -> Typed:
    """So that a rule is compiled once for all layouts."""
    type = value[0]
    return (types.Array(type.dtype, type.ndim, "A") if isinstance(type, types.Array) else type), value[1]


class PushforwardWriter(RuleWriter):
    decorator = "defjvp"

    def write_lane(self) -> None:
        rules = self.site.rule.pushforwards
        self.require_rules(rules)
        needed = range(self.count) if None in rules and self.wanted else sorted(self.wanted)
        tangents = {position: self.tangent(position, self.seen[position], ()) for position in needed}
        self.held += tangents.values()
        for shadow in self.shadows_of(None).values():
            shadow.clear(self.lane)
        for position, dispatcher in rules.items():
            if position in self.wanted or (position is None and self.wanted):
                given = list(tangents.values()) if position is None else [tangents[position]]
                Seeds(self, given, []).apply(dispatcher, position)

    def parts(self, returned: Typed, position: int | None) -> dict[int | None, Typed]:
        return {None: returned}

    def tangent(self, position: int, whole: Typed, path: Path) -> Typed:
        context, builder, (type, _) = self.context, self.builder, whole
        if is_group(type):
            members = [member_of(builder, whole, (n,)) for n in range(len(type.types))]
            return pack(context, builder, [self.tangent(position, m, (*path, n)) for n, m in enumerate(members)], type)
        if shadow := self.shadows_of(position).get(path):
            return gradient_type(type), shadow.read(self.lane)
        if isinstance(type, types.Integer):
            return types.float64, context.get_constant(types.float64, 0.0)
        if isinstance(type, types.Array) and isinstance(type.dtype, types.Integer):
            zeros = allocate_like(context, builder, whole, types.Array(types.float64, type.ndim, "C"))
            clear_array(context, builder, zeros)
            return zeros
        return types.none, context.get_dummy_value()


class _DependenceWriter(RuleWriter):
    """For all that is known, each float of the result depends on each float of the arguments."""

    def write_lane(self) -> None:
        builder = self.builder
        total = cgutils.alloca_once_value(builder, markers.I32(0))
        for target, shadow in self.shadows.items():  # the arguments come first
            for address in shadow.each_scalar(self.lane):
                cell = builder.bitcast(address, markers.I32.as_pointer())
                if target.position is None:
                    builder.store(builder.load(total), cell, align=1)
                else:
                    builder.store(self._join(builder.load(total), builder.load(cell, align=1)), total)

    def _join(self, left: Any, right: Any) -> Any:
        builder = self.builder
        if self.site.level.structure is Structure.SETS:
            return markers.call(builder, JOIN_SETS, [left, right], markers.I32)
        return builder.add(builder.mul(left, markers.I32(1_000_003)), right)
