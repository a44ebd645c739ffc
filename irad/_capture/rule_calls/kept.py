"""Keeps all that a rule gets to see as it was at the call, until a derivative runs the rule."""

from collections.abc import Sequence
from typing import Any

from numba.core import types

from ..._compat.values import value_of
from ..._emit import markers
from ..._functions.captured import is_stable
from ..._tree.emitted.arrays import byte_count, contiguous_copy, fields_of
from ..._tree.leaves import Typed, holds, leaves_of, map_leaves
from ...passes.interface import ReplayPolicy
from ..level import Level
from .memory import BUFFERS, as_array, can_change, full_checksum, full_clone
from .real import RealCall
from .references import POINTERS, References, arrays_read_in_place
from .state import EntryState, LinkedState, bytes_at, generators_used_by, may_draw, thread_states_of, uses_argument


class Kept:
    """For one of the derivatives around a call. It is made ahead of the call, from the arguments with defaults."""

    def __init__(self, real: RealCall, level: Level, given: list[Typed]) -> None:
        self.callee, self.real, self.level, self.given = real.callee, real, level, given
        self.context, self.builder = real.callee.context, real.callee.builder
        self.temporaries: list[Typed] = []
        self.users_rules = self._users_rules()
        self.args = [self.keep(arg, position) for position, arg in enumerate(given)]
        self.states = self._random_states() | self._links()

    def _users_rules(self) -> list[Any]:
        """The user's code that runs for this derivative. Under an outer one, that includes `forward`."""
        rule, level = self.callee.rule, self.level
        if level.structure:
            return []
        parts = list(rule.pushforwards.values() if level.forward else rule.pullbacks.values())
        if rule.forward and level.outer and not level.forward:
            parts.append(rule.forward)
        return [part for part in parts if not is_stable(part.py_func.__module__)]

    def _used(self, kinds: Any) -> list[int]:
        """The positions of the arguments that hold one of these kinds, and that a rule looks at."""
        holders = [position for position, (type, _) in enumerate(self.given) if holds(type, kinds)]
        return [n for n in holders if any(uses_argument(rule, n) for rule in self.users_rules)]

    def _links(self) -> dict[EntryState, Typed]:
        return {
            LinkedState(position): (types.int64, full_checksum(self.context, self.builder, self.args[position]))
            for position in self._used(types.DeferredType)
        }

    def _random_states(self) -> dict[EntryState, Typed]:
        """Copies of those that the rule may draw from, if they could have changed by then."""
        context, builder, rules, args = self.context, self.builder, self.users_rules, self.given
        kinds = [type for type, _ in args]
        drawn = thread_states_of(self.real.overload) if rules else []
        views: dict[EntryState, Typed] = {each: each.view(context, builder) for each in drawn if may_draw(rules, kinds)}
        for generator in generators_used_by(rules, kinds):
            name = self.callee.names[generator.position]
            error = self.callee.refusal(
                f"the rule of this function uses `{name}`, whose state irad cannot copy",
                "Use one of NumPy's own bit generators, or let forward= save the draws.",
            )
            views[generator] = generator.view(context, builder, args, generator.size(context, builder, args, error))
        return {state: self.preserve(view, is_volatile=True) for state, view in views.items()}

    def references(self) -> list[Any]:
        """The cells of `References`, if the reverse sweep is to read anything in place."""
        # A library's rule runs the user's code where an argument's type brings that along, as a residual's does.
        leaves = [leaf for type, _ in self.given for leaf in leaves_of(type, "")]
        brought = [each for leaf in leaves for each in getattr(leaf.type, "users_code", ())]
        arrays = arrays_read_in_place([*self.users_rules, *brought])
        positions = self._used(POINTERS)
        if self.level.forward or not (arrays or positions):
            self.context.active_code_library.arrays_by_address += arrays
            return []
        references = References(self.context, self.builder)
        for array in arrays:
            references.add_global(array)
        for position in positions:
            references.visit(*self.given[position])
        return [references.cell, references.kept]

    def keep(self, whole: Typed, position: int | None) -> Typed:
        """Of an argument, or with None of the result: as much as the rule reads."""
        if self._is_read(position) or not isinstance(whole[0], types.Array):
            return self.preserve(whole)
        array = fields_of(self.context, self.builder, whole)
        for field in ("data", "meminfo", "parent"):
            setattr(array, field, getattr(array, field).type(None))
        return whole[0], value_of(array)

    def _is_read(self, position: int | None) -> bool:
        rule = self.callee.rule
        if rule.in_place and self.level.is_plain_gradient:
            return uses_argument(rule.in_place, len(self.given) if position is None else position)
        return position not in rule.shapes_only

    def preserve(self, whole: Typed, is_volatile: bool = False) -> Typed:
        """A value that stays as it is now until the rule runs."""
        runs_at_once = self.level.forward and not self.level.outer
        if runs_at_once and not (self.callee.rule.outputs or is_volatile):
            return whole
        return map_leaves(self.context, self.builder, whole, self._preserve_leaf)

    def _preserve_leaf(self, leaf: Typed) -> Typed:
        context, builder = self.context, self.builder
        type, value = leaf
        if isinstance(type, types.Record):
            contents = self._preserve_array(bytes_at(context, builder, value, markers.I64(type.size)))
            return type, builder.bitcast(fields_of(context, builder, contents).data, value.type)
        if isinstance(type, BUFFERS):
            return type, self._preserve_array((as_array(type), value))[1]
        if isinstance(type, types.Array):
            return self._preserve_array(leaf)

        def copy(inner: Any, values: Sequence[Any]) -> Any:
            return full_clone(context, inner, (type, values[0]))

        if can_change(type):
            leaf = type, context.outline(builder, type, [value], copy, [], ReplayPolicy.RUNS)
            self.temporaries.append(leaf)
        for _, handle in context.nrt.get_meminfos(builder, *leaf):
            markers.call(builder, "irad.keep", [markers.raw(builder, handle)])
        return leaf

    def _preserve_array(self, leaf: Typed) -> Typed:
        context, builder = self.context, self.builder
        # Only a reverse sweep has snapshots, and an outer derivative has to see any copy made.
        must_copy = self.level.forward or self.level.outer is not None
        if leaf[0].layout == "A" or must_copy:
            leaf = contiguous_copy(context, builder, leaf)
            self.temporaries.append(leaf)
        array = fields_of(context, builder, leaf)
        if must_copy:
            markers.call(builder, "irad.keep", [markers.raw(builder, array.meminfo)])
        else:
            extent = [markers.raw(builder, array.data), byte_count(context, builder, leaf)]
            snapshot = markers.call(builder, "irad.snapshot", extent, markers.POINTER)
            array.data = builder.bitcast(snapshot, array.data.type)
        array.meminfo = array.meminfo.type(None)
        array.parent = array.parent.type(None)
        return leaf[0], value_of(array)
