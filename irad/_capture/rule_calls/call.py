"""Writes what stands in for a function with a rule: a call of the real one, and a marker for each derivative.

The marker's operands are all that the rule gets to see, then the memory of each argument's leaves, that of the
result's, and any `References`. Numbers go through memory too, so that the passes know of nothing but reads and writes.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, imputils, types

from ..._compat.compiled import Compiled, everything_compiled
from ..._emit import markers
from ..._emit.overlap import Layout, may_overlap_itself
from ..._errors import IradError, definition_of, refusal
from ..._functions.captured import is_stable
from ..._functions.overloads import resolve_overload
from ..._functions.rule import Rule, source_lines
from ..._runtime.link import REAL_PREFIX
from ..._tree.arrays import byte_count, contiguous_copy, fields_of
from ..._tree.leaves import (
    Typed,
    extract,
    has_floats,
    holds,
    insert,
    leaves_of,
    map_leaves,
    member_of,
    pack,
    unreachable_floats,
    with_default,
)
from ..._tree.walk import Walk
from ...passes.analysis.points_to import HIDDEN_FOREIGN
from ...passes.interface import Again, Effect, External, Sweep
from ...passes.ir.ops import Op
from ..context import CaptureContext, TextLibrary, written_function
from ..level import Level
from ..purity import again_of
from .memory import BUFFERS, as_array, can_change, full_checksum, full_clone, shares_with
from .modes import writer_for
from .native import RuleSite
from .overlap import is_as_if_apart
from .references import POINTERS, References, arrays_read_in_place, written_pointers
from .shadow import Target
from .state import LinkedState, Overlap, State, bytes_at, generators_used_by, may_draw, thread_states_of, uses_argument

_PURE_PACKAGE = "irad._rules.library."
_serial_numbers = itertools.count()


def write_rule_call(compiled: Compiled, rule: Rule, level: Level) -> TextLibrary:
    result = compiled.result
    with written_function(result.fndesc.mangled_name, result.signature) as (context, builder, args):
        library: TextLibrary = context.active_code_library
        _RuleCall(compiled, rule, level, context, builder).write(list(zip(result.signature.args, args, strict=True)))
    library.source_lines = source_lines(compiled.dispatcher)
    library.arrays_by_address += arrays_read_in_place([compiled.dispatcher])
    return library


class _RuleCall:
    def __init__(self, compiled: Compiled, rule: Rule, level: Level, context: CaptureContext, builder: Any) -> None:
        self.compiled, self.rule, self.context, self.builder = compiled, rule, context, builder
        self.levels = level.outermost_first
        self.forward = None if all(each.forward for each in self.levels) else rule.forward
        self.names = list(compiled.dispatcher._compiler.pysig.parameters)
        self.is_trusted = is_stable(compiled.py_func.__module__)
        self.temporaries: list[Typed] = []

    def write(self, args: list[Typed]) -> None:
        context, builder, rule = self.context, self.builder, self.rule
        self._check_outputs(args)
        self._check_callees()
        self.real = self._real_function(args)
        self.again = Again.RUNS if self._is_from_library() else again_of(self.real)
        given = [with_default(context, builder, arg) for arg in args]
        on_entry = {level: [self._preserve(arg, level) for arg in given] for level in self.levels}
        states = {
            level: self._random_states(given, level) | self._links(on_entry[level], level) for level in self.levels
        }
        inputs = [target for position, arg in enumerate(given) for target in self._targets(arg, position)]
        watched = self._watch(args)
        overlaps = self._harmful_overlaps(args)
        returned, saved = self._call(args)
        self._check(watched, args, returned)
        fresh = map_leaves(context, builder, returned, self._trace)
        context.nrt.decref(builder, *returned)
        outcome = [args[position] for position in rule.outputs]
        outcome = [fresh, *outcome] if returned[0] != types.none or not outcome else outcome
        result = outcome[0] if len(outcome) == 1 and not rule.outputs_as_tuple else pack(context, builder, outcome)
        prefix, outputs = () if result is fresh else (0,), self._targets(result, None)
        for level in self.levels:  # what an inner one sees of the result then has its derivative for the outer ones
            later = [result, *([] if level.forward else saved)]
            seen = [*on_entry[level], *(self._preserve(part, level) for part in later)]
            self._mark(level, seen, states[level] | overlaps, inputs, outputs, self._references(given, level))
            for target, memory, _ in outputs:
                if not target.is_array:
                    result = result[0], insert(builder, result[1], builder.load(memory), target.path)
        self._refuse_active_containers(args, outputs)
        for temporary in [*self.temporaries, *saved]:
            context.nrt.decref(builder, *temporary)
        value = context.get_dummy_value() if returned[0] == types.none else extract(builder, result[1], prefix)
        self._return(self.compiled.result.signature.return_type, returned[0], value)

    def _check_outputs(self, args: list[Typed]) -> None:
        for position in self.rule.outputs:
            for leaf in leaves_of(args[position][0], self.names[position]):
                if has_floats(leaf.type) and not _is_plain(leaf.type):
                    problem = f"a function with a rule cannot write `{leaf.name}`, of type {leaf.type}"
                    raise self._refusal(problem, "Let it write arrays of numbers only.")

    def _check_callees(self) -> None:
        """Those that it does not name, such as methods and arguments, may also read a variable in `wrt`."""
        captured = [variable for level in self.levels for variable in level.captured]
        if self.is_trusted or not captured:
            return
        linked = [self.compiled.result.library]
        for library in linked:
            linked += [each for each in dict.fromkeys(library._linking_libraries) if each not in linked]
        callees = (each.py_func for each in everything_compiled() if each.result.library in linked)
        for callee, variable in itertools.product(callees, captured):
            if not is_stable(callee.__module__) and variable.is_read_by(callee):
                problem = f"this function reads `{variable.name}`, but its rule can give no derivative for it"
                raise self._refusal(problem, "Pass it as an argument.")

    def _return(self, type: Any, own_type: Any, value: Any) -> None:
        context, builder = self.context, self.builder
        value = context.cast(builder, value, own_type, type)
        context.call_conv.return_value(builder, context.get_return_value(builder, type, value))

    def _refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.compiled.py_func))

    def _is_from_library(self) -> bool:
        return bool((self.compiled.py_func.__module__ or "").startswith(_PURE_PACKAGE))

    def _real_function(self, args: list[Typed]) -> Any:
        context, forward = self.context, self.forward
        real = resolve_overload(forward, tuple(type for type, _ in args)) if forward else self.compiled.result
        sig = real.signature
        if forward and not (isinstance(sig.return_type, types.BaseTuple) and len(sig.return_type) == 2):
            problem = f"the forward function of this rule returns {sig.return_type}"
            raise refusal(problem, "It has to return (result, saved).", definition_of(forward.py_func))
        wanted = self.compiled.result.signature.return_type
        if forward and context.typing_context.can_convert(sig.return_type[0], wanted) is None:
            problem = f"the forward function of this rule returns {sig.return_type[0]} as the result"
            raise refusal(problem, f"It has to return ({wanted}, saved).", definition_of(forward.py_func))
        for leaf in leaves_of(sig.return_type[0] if forward else sig.return_type, "its result"):
            if isinstance(leaf.type, types.Optional) or (has_floats(leaf.type) and not _is_plain(leaf.type)):
                problem = f"a function with a rule cannot return {leaf.type}"
                raise self._refusal(problem, "Return numbers, arrays and tuples of them.")
        return real

    def _run(self, args: list[Typed], builder: Any, values: Sequence[Any]) -> tuple[Any, Typed]:
        """Under another name for now, since this function has taken over the real one's. `values` has no defaults."""
        context, sig, symbol = self.context, self.real.signature, REAL_PREFIX + self.real.fndesc.llvm_func_name
        context.active_code_library.real_functions[symbol] = self.real.library
        function_type = context.call_conv.get_function_type(sig.return_type, sig.args)
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        passed = dict(zip(_passed(args), values, strict=True))
        cast = [context.cast(builder, passed.get(n), args[n][0], type) for n, type in enumerate(sig.args)]
        status, value = context.call_conv.call_function(builder, function, sig.return_type, sig.args, cast)
        return status, (sig.return_type, imputils.fix_returning_optional(context, builder, sig, status, value))

    def _call(self, args: list[Typed]) -> tuple[Typed, list[Typed]]:
        context, builder, type, passed = self.context, self.builder, self.real.signature.return_type, _passed(args)

        def emit(inner: Any, values: Sequence[Any]) -> Any:
            status, (_, value) = self._run(args, inner, values)
            with cgutils.if_unlikely(inner, status.is_error):
                context.call_conv.return_status_propagate(inner, status)
            return value

        unchecked = [n for n in passed if holds(args[n][0], types.IteratorType)]
        if self.again is not Again.NEVER and any(holds(args[n][0], POINTERS) for n in passed):
            unchecked += written_pointers(context, self.real)
        writes = [passed.index(position) for position in (*self.rule.outputs, *unchecked)]
        value = context.outline(builder, type, [args[n][1] for n in passed], emit, writes, self.again)
        if self.again is Again.NEVER and not self.is_trusted:
            markers.call(builder, HIDDEN_FOREIGN, [])
        if not self.forward:
            return (type, value), []
        result, saved = (member_of(builder, (type, value), (n,)) for n in range(2))
        return result, [saved]

    def _harmful_overlaps(self, args: list[Typed]) -> dict[State, Typed]:
        context, builder, outputs = self.context, self.builder, self.rule.outputs
        written = [(name, array) for n, name, array in self._arrays(args) if n in outputs]
        others = [(f"`{name}`", part) for n, name, part in self._memories(args) if n not in outputs]
        overlaps = [
            (name, other_name, _overlap(context, builder, array, other))
            for (name, array), (other_name, other) in itertools.product(written, others)
        ]
        for name, array in written:
            if array[0].layout == "A":
                overlaps.append((name, "itself", may_overlap_itself(builder, Layout.of(context, builder, *array))))
        if not overlaps:
            return {}
        matters = cgutils.alloca_once_value(builder, cgutils.true_bit)
        effect = "irad cannot try out what difference that makes to a function with effects"
        if self.again is Again.RUNS:
            effect = "the result depends on that, while the rule is for arrays that lie apart"
            with cgutils.if_unlikely(builder, reduce(builder.or_, (condition for _, _, condition in overlaps))):
                builder.store(builder.not_(self._is_as_if_apart(args)), matters)
        problem = "the function that is called here has a rule, and writes `{}`, which shares memory with {}; {}"
        return {
            Overlap(problem.format(name, other, effect)): (
                types.boolean,
                builder.and_(condition, builder.load(matters)),
            )
            for name, other, condition in overlaps
        }

    def _is_as_if_apart(self, args: list[Typed]) -> Any:
        passed = _passed(args)

        def emit(inner: Any, values: Sequence[Any]) -> Any:
            typed = [(args[position][0], value) for position, value in zip(passed, values, strict=True)]
            outputs = [passed.index(position) for position in self.rule.outputs]
            return is_as_if_apart(self.context, inner, typed, outputs, partial(self._run, args))

        return self.context.outline(self.builder, types.boolean, [args[n][1] for n in passed], emit, [], Again.RUNS)

    def _memories(self, args: list[Typed]) -> list[tuple[int, str, Typed]]:
        return [
            (position, leaf.name, (leaf.type, extract(self.builder, value, leaf.path)))
            for position, (type, value) in enumerate(args)
            for leaf in leaves_of(type, self.names[position])
            if can_change(leaf.type) or _hides_floats(leaf.type)
        ]

    def _arrays(self, args: list[Typed]) -> list[tuple[int, str, Typed]]:
        return [(n, name, part) for n, name, part in self._memories(args) if isinstance(part[0], types.Array)]

    def _watch(self, args: list[Typed]) -> list[tuple[str, Typed, Any]]:
        """Checksums of the memory that the function could write, but is not declared to."""
        return [
            (name, part, full_checksum(self.context, self.builder, part))
            for position, name, part in ([] if self.is_trusted else self._memories(args))
            if position not in self.rule.outputs and (not isinstance(part[0], types.Array) or part[0].mutable)
        ]

    def _check(self, watched: list[tuple[str, Typed, Any]], args: list[Typed], returned: Typed) -> None:
        context, builder = self.context, self.builder
        written = [array for n, _, array in self._arrays(args) if n in self.rule.outputs]
        outputs = [Layout.of(context, builder, *array) for array in written]
        for pair in itertools.combinations(written, 2):
            error = self._refusal("this function has a rule, and two of its `out` arrays share memory", "Pass a copy.")
            markers.raise_if(context, builder, shares_with(context, builder, *pair), error)
        for name, part, before in watched:
            changed = builder.icmp_signed("!=", full_checksum(context, builder, part), before)
            for output in outputs if isinstance(part[0], types.Array) else ():  # it may also have been passed as one
                changed = builder.and_(changed, builder.not_(Layout.of(context, builder, *part).meets(builder, output)))
            problem = f"this function writes its argument `{name}`, which its rule does not declare"
            markers.raise_if(context, builder, changed, self._refusal(problem, "Name it in defvjp(..., out=...)."))
        leaves = () if self.is_trusted else leaves_of(returned[0], "")
        results = [(leaf.type, extract(builder, returned[1], leaf.path)) for leaf in leaves if leaf.is_array]
        for result, (_, name, part) in itertools.product(results, self._memories(args)):
            if isinstance(part[0], types.Array):
                shared = Layout.of(context, builder, *result).meets(builder, Layout.of(context, builder, *part))
            else:
                shared = shares_with(context, builder, result, part)
            problem = f"this function has a rule, and returns memory of its argument `{name}`"
            markers.raise_if(context, builder, shared, self._refusal(problem, "Return a copy, or nothing."))
        for pair in itertools.combinations(results, 2):  # `_trace` would part them
            error = self._refusal("this function has a rule, and returns arrays that share memory", "Copy one of them.")
            markers.raise_if(context, builder, shares_with(context, builder, *pair), error)

    def _trace(self, leaf: Typed) -> Typed:
        """The passes did not see the real function allocate its result, so it moves to memory that they know."""
        if isinstance(leaf[0], types.Array):
            return leaf[0], contiguous_copy(self.context, self.builder, leaf)[1]
        self.context.nrt.incref(self.builder, *leaf)
        return leaf

    def _rules_for(self, level: Level) -> list[Any]:
        """The user's code that runs for one derivative. Under an outer one, that includes `forward`."""
        rules = [*self.rule.pullbacks.values(), level.outer and self.rule.forward]
        rules = [] if level.structure else list(self.rule.pushforwards.values()) if level.forward else rules
        return [rule for rule in rules if rule and not is_stable(rule.py_func.__module__)]

    def _used(self, args: list[Typed], level: Level, kinds: Any) -> list[int]:
        """The positions of the arguments that hold one of these kinds, and that a rule looks at."""
        holders = [position for position, (type, _) in enumerate(args) if holds(type, kinds)]
        return [n for n in holders if any(uses_argument(rule, n) for rule in self._rules_for(level))]

    def _links(self, args: list[Typed], level: Level) -> dict[State, Typed]:
        return {
            LinkedState(position): (types.int64, full_checksum(self.context, self.builder, args[position]))
            for position in self._used(args, level, types.DeferredType)
        }

    def _references(self, args: list[Typed], level: Level) -> list[Any]:
        """The cells of `References`, if the reverse sweep is to read anything in place."""
        arrays, positions = arrays_read_in_place(self._rules_for(level)), self._used(args, level, POINTERS)
        if level.forward or not (arrays or positions):
            self.context.active_code_library.arrays_by_address += arrays
            return []
        references = References(self.context, self.builder)
        for array in arrays:
            references.add_global(array)
        for position in positions:
            references.visit(*args[position])
        return [references.cell, references.kept]

    def _random_states(self, args: list[Typed], level: Level) -> dict[State, Typed]:
        """Copies of those that the rule may draw from, if they could have changed by then."""
        context, builder, rules, kinds = self.context, self.builder, self._rules_for(level), [type for type, _ in args]
        drawn = thread_states_of(self.real) if rules else []
        views: dict[State, Typed] = {each: each.view(context, builder) for each in drawn if may_draw(rules, kinds)}
        for generator in generators_used_by(rules, kinds):
            problem = f"the rule of this function uses `{self.names[generator.position]}`, whose state irad cannot copy"
            error = self._refusal(problem, "Use one of NumPy's own bit generators, or let forward= save the draws.")
            views[generator] = generator.view(context, builder, args, generator.size(context, builder, args, error))
        return {state: self._preserve(view, level, is_volatile=True) for state, view in views.items()}

    def _preserve(self, whole: Typed, level: Level, is_volatile: bool = False) -> Typed:
        """A value that stays as it is now until `level` runs the rule. An outer level has to see any copy made."""
        context, builder = self.context, self.builder
        if level.forward and not level.outer and not (self.rule.outputs or is_volatile):
            return whole
        copies = level.forward or level.outer is not None

        def copy(type: Any, inner: Any, values: Sequence[Any]) -> Any:
            return full_clone(context, inner, (type, values[0]))

        def preserve(leaf: Typed) -> Typed:
            if isinstance(leaf[0], types.Record):
                contents = bytes_at(context, builder, leaf[1], markers.I64(leaf[0].size))
                data = fields_of(context, builder, preserve(contents)).data
                return leaf[0], builder.bitcast(data, leaf[1].type)
            if isinstance(leaf[0], BUFFERS):
                return leaf[0], preserve((as_array(leaf[0]), leaf[1]))[1]
            if not isinstance(leaf[0], types.Array):
                if can_change(leaf[0]):
                    leaf = leaf[0], context.outline(builder, leaf[0], [leaf[1]], partial(copy, leaf[0]), [], Again.RUNS)
                    self.temporaries.append(leaf)
                for _, handle in context.nrt.get_meminfos(builder, *leaf):
                    markers.call(builder, "irad.keep", [markers.raw(builder, handle)])
                return leaf
            if leaf[0].layout == "A" or copies:
                self.temporaries.append(leaf := contiguous_copy(context, builder, leaf))
            array = fields_of(context, builder, leaf)
            if copies:
                markers.call(builder, "irad.keep", [markers.raw(builder, array.meminfo)])
            else:
                details = [markers.raw(builder, array.data), byte_count(context, builder, leaf)]
                kept = markers.call(builder, "irad.snapshot", details, markers.POINTER)
                array.data = builder.bitcast(kept, array.data.type)
            array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
            return leaf[0], array._getvalue()

        return map_leaves(context, builder, whole, preserve)

    def _targets(self, whole: Typed, position: int | None) -> list[tuple[Target, Any, list[Any]]]:
        """For each leaf with floats: what it is, its memory, and an array's strides."""
        context, builder, found = self.context, self.builder, []
        for leaf in leaves_of(whole[0], "the result" if position is None else self.names[position]):
            value, target = extract(builder, whole[1], leaf.path), Target(leaf.path, leaf.type, leaf.name, position)
            if leaf.is_array and _is_plain(leaf.type):
                array = fields_of(context, builder, (leaf.type, value))
                found.append((target, array.data, cgutils.unpack_tuple(builder, array.strides, leaf.type.ndim)))
            elif _is_plain(leaf.type):
                found.append((target, cgutils.alloca_once_value(builder, value), []))
        return found

    def _mark(
        self,
        level: Level,
        seen: list[Typed],
        states: dict[State, Typed],
        inputs: list[Any],
        outputs: list[Any],
        cells: list[Any],
    ) -> None:
        builder, targets, seen = self.builder, [*inputs, *outputs], [*seen, *states.values()]
        values = [extract(builder, value, path) for _, value in seen for path, _ in markers.scalars(value.type)]
        values += [stride for _, _, strides in targets for stride in strides]
        name, first, middle = f"irad.rule.{next(_serial_numbers)}", len(values), len(values) + len(inputs)
        memories = [*(memory for _, memory, _ in targets), *cells]
        markers.call(builder, name, [*values, *(markers.raw(builder, memory) for memory in memories)])
        seen_types, value_types = [type for type, _ in seen], [value.type for value in values]
        leaves, writer = [target for target, _, _ in targets], writer_for(level)
        site = RuleSite(self.compiled, self.real, self.rule, level, writer, seen_types, value_types, leaves, [*states])
        reads, writes = tuple(range(first, middle)), tuple(range(middle, middle + len(outputs)))
        library = self.context.active_code_library
        rereads = (middle + len(outputs),) if cells else ()
        library.externals[name] = External(
            Effect.DIFFERENTIABLE, writes, reads, site, site, is_for_all_orders=False, rereads=rereads
        )
        library.levels[name] = level

    def _refuse_active_containers(self, args: list[Typed], outputs: list[Any]) -> None:
        """A rule can return no derivative for these, so it is refused if one is due."""
        context, builder = self.context, self.builder
        for _, name, (type, value) in self._memories(args) if outputs else ():
            if (has_floats(type) and not _is_plain(type)) or _hides_floats(type):
                total = _Total(context, builder)
                total.visit(type, value)
                cell = cgutils.alloca_once_value(builder, builder.load(total.sum))
                if _hides_floats(type):  # all that it leads to
                    pointers = [
                        extract(builder, value, path) for path, t in markers.scalars(value.type) if t.is_pointer
                    ]
                    self._mark_flow(pointers, [cell], lambda marker, sweep: None)
                problem = f"the derivative passes through `{name}`, but a rule can return none for a {type}"
                error = self._refusal(problem, "Pass its floats as numbers, arrays or tuples of them.")
                self._mark_flow([cell], [memory for _, memory, _ in outputs], partial(_refuse_if_active, error))

    def _mark_flow(self, sources: list[Any], targets: list[Any], derivative: Callable[[Op, Sweep], None]) -> None:
        builder, name, count = self.builder, f"irad.rule.{next(_serial_numbers)}", len(sources)
        markers.call(builder, name, [markers.raw(builder, pointer) for pointer in (*sources, *targets)])
        reads, writes = tuple(range(count)), tuple(range(count, count + len(targets)))
        external = External(Effect.DIFFERENTIABLE, writes, reads, derivative, derivative)
        self.context.active_code_library.externals[name] = external


class _Total(Walk):
    """A number that depends on every float."""

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.sum = cgutils.alloca_once_value(builder, ir.DoubleType()(0))

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        builder.store(builder.fadd(builder.load(self.sum), markers.resize(builder, value, ir.DoubleType())), self.sum)
        return value


def _passed(args: list[Typed]) -> list[int]:
    return [position for position, (_, value) in enumerate(args) if value is not None]


def _overlap(context: Any, builder: Any, array: Typed, other: Typed) -> Any:
    if isinstance(other[0], types.Array) and "A" not in (array[0].layout, other[0].layout):
        return Layout.of(context, builder, *array).meets(builder, Layout.of(context, builder, *other))
    return shares_with(context, builder, array, other)


def _refuse_if_active(error: IradError, marker: Op, sweep: Sweep) -> None:
    if sweep.shadow(marker.args[1]):
        raise error


def _hides_floats(type: Any) -> bool:
    return holds(type, POINTERS) or bool(unreachable_floats(type))


def _is_plain(type: Any) -> bool:
    """A float, a complex number, or an array of them."""
    return isinstance(type.dtype if isinstance(type, types.Array) else type, types.Float | types.Complex)
