"""The derivative of a call with a rule: a native function that runs the rule on the shadows."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.runtime import rtsys

from ..._compat.compiled import Compiled, plain_context
from ..._compat.deferred import load
from ..._emit import markers
from ..._errors import IradError, MissingRuleError, definition_of, refusal
from ..._functions.arguments import parameters_of
from ..._functions.captured import is_stable
from ..._functions.rule import Rule
from ..._tree.emitted.arrays import contiguous_copy, copy_into, fields_of, shape_of
from ..._tree.leaves import Path, Typed, gradient_type, holds, insert, is_group, leaves_of, member_of
from ...passes.interface import ReplayPolicy, Sweep
from ...passes.ir.ops import Location, Op
from ...passes.ir.types import I32, PTR
from ...passes.ir.values import NULL
from ..context import CaptureContext
from ..level import Level
from ..purity import again_of
from .memory import full_checksum, private_copy
from .parts import CompiledPart
from .references import POINTERS, written_pointers
from .shadow import RuleShadow, ShadowTarget
from .state import (
    GENERATORS,
    EntryState,
    GeneratorState,
    LinkedState,
    Overlap,
    draws_by_name,
    thread_states_of,
    uses_argument,
)

_SAVE_IT = "Or let a forward= function save the numbers that the rule needs."
_serial_numbers = itertools.count()


@dataclass
class RuleSite:
    """What a rule's marker turns into. It compiles only the parts of the rule that some active argument needs."""

    compiled: Compiled
    real: Any
    """What runs in its place: the same, or `forward`."""
    rule: Rule
    level: Level
    writer: "type[RuleWriter]"
    seen_types: list[Any]
    """Of the arguments, the result, what `forward` saved if there is one, and the copies of `states`."""
    value_types: list[Any]
    targets: list[ShadowTarget]
    states: list[EntryState]
    symbols: dict[tuple[tuple[bool, ...], Location | None], str] = field(default_factory=dict)

    def __call__(self, marker: Op, sweep: Sweep) -> None:
        values = marker.args[1 : 1 + len(self.value_types)]
        memories = marker.args[1 + len(self.value_types) :]
        shadows = [sweep.shadow(pointer) for pointer in memories[: len(self.targets)]]
        active = tuple(shadow is not None for shadow in shadows)
        key = active, marker.location if any(isinstance(state, Overlap) for state in self.states) else None
        if key not in self.symbols:
            self.symbols[key] = self._compile(*key)
        builder = sweep.builder
        args = [NULL, builder.value("tape.error", [], PTR), *values, *(shadow[0] for shadow in shadows if shadow)]
        builder.op("check", [builder.call(self.symbols[key], args, I32).result])

    def _compile(self, active: tuple[bool, ...], call: Location | None) -> str:
        name = f"rule.{next(_serial_numbers)}"
        with plain_context() as real:
            context = CaptureContext.like(real) if self.level.outer else real
            library = context.codegen().create_library(name)
            leading = context.call_conv.get_function_type(types.none, ()).args
            params = [*leading, *self.value_types, *[markers.POINTER] * sum(active)]
            function = ir.Function(library.create_ir_module(name), ir.FunctionType(markers.I32, params), name)
            with context.push_code_library(library):
                writer = self.writer(self, context, ir.IRBuilder(function.append_basic_block()), active)
                writer.write(call)
        if not self.level.outer:
            library.add_linking_library(rtsys.library)
        library.add_ir_module(function.module)
        library.finalize()
        self.level.attachments += [library, *writer.unlinked]  # a linker takes only what is called so far
        return name


class RuleWriter:
    """Subclasses say what happens in each lane."""

    decorator: str

    def __init__(self, site: RuleSite, context: Any, builder: Any, active: tuple[bool, ...]) -> None:
        self.site, self.context, self.builder = site, context, builder
        self.params = iter(builder.function.args[2:])
        self.names = [parameter.name for parameter in parameters_of(site.compiled.dispatcher)]
        self.count = len(site.compiled.result.signature.args)
        self.seen = [(type, self._take(context.get_value_type(type))) for type in site.seen_types]
        self.on_entry = {state: self.seen.pop() for state in reversed(site.states)}
        strides = [[next(self.params) for _ in range(t.type.ndim if t.is_array else 0)] for t in site.targets]
        self.shadows: dict[ShadowTarget, RuleShadow] = {}
        for target, steps, is_active in zip(site.targets, strides, active, strict=True):
            whole = self.seen[self.count if target.position is None else target.position]
            primal = member_of(builder, whole, target.path)
            address = next(self.params) if is_active else None
            self.shadows[target] = RuleShadow(context, builder, target, primal, address, steps, site.level.lanes)
        self.wanted = {t.position for t, shadow in self.shadows.items() if shadow.address and t.position is not None}
        self.held: list[Typed] = []
        self.unlinked: list[Any] = []
        """The libraries whose code it calls by name."""

    def _take(self, type: Any) -> Any:
        value = ir.Constant(type, ir.Undefined)
        for path, _ in markers.scalars(type):
            value = insert(self.builder, value, next(self.params), path)
        return value

    def write(self, call: Location | None) -> None:
        for state, (_, is_harmful) in self.on_entry.items() if self.wanted else ():
            if isinstance(state, Overlap):
                error = refusal(state.problem, state.advice, call or definition_of(self.site.compiled.py_func))
                markers.raise_if(self.context, self.builder, is_harmful, error)
        with cgutils.for_range(self.builder, markers.I64(self.site.level.lanes)) as loop:
            self.lane = loop.index
            self.write_lane()
            self._release()
        self.builder.ret(markers.I32(0))

    def write_lane(self) -> None:
        raise NotImplementedError

    def _release(self) -> None:
        for value in self.held:
            self.context.nrt.decref(self.builder, *value)

    def shadows_of(self, position: int | None) -> dict[Path, RuleShadow]:
        return {target.path: shadow for target, shadow in self.shadows.items() if target.position == position}

    def require_rules(self, rules: dict[int | None, Any]) -> None:
        function = self.site.compiled.py_func
        for position in () if None in rules else sorted(self.wanted - rules.keys()):
            name = self.names[position]
            mode = "forward" if self.site.level.forward else "reverse"
            problem = (
                f"the derivative passes through `{name}`, for which {function.__name__} has no rule in {mode} mode"
            )
            option = f", wrt={name!r}" if rules else ""
            advice = f"Add one with @irad.{self.decorator}({function.__name__}{option})."
            raise refusal(problem, advice, definition_of(function), MissingRuleError)

    @contextmanager
    def holding(self, value: Typed) -> Iterator[Typed]:
        """Releases it at the end, or when a call raises."""
        self.held.append(value)
        yield value
        self.context.nrt.decref(self.builder, *self.held.pop())

    def call(self, dispatcher: Any, args: list[Typed]) -> Typed:
        part = self._part(dispatcher, args)
        links = self.site.level.outer is not None or part.is_worth_linking
        if not links:
            load(part.overload.library)
            self.unlinked.append(part.overload.library)
        with self.as_on_entry(dispatcher, args) as given:
            status, returned = part.try_call(self.context, self.builder, given, links)
        self.propagate(status)
        return returned

    def _part(self, dispatcher: Any, args: list[Typed]) -> CompiledPart:
        self.location = definition_of(dispatcher.py_func)
        title = f"the rule for {self.site.compiled.py_func.__name__}"
        return CompiledPart.of(dispatcher, [type for type, _ in args], title)

    @contextmanager
    def as_on_entry(self, dispatcher: Any, args: list[Typed]) -> Iterator[list[Typed]]:
        """The arguments for one run of the user's code, which then leaves no trace in them or in a generator."""
        context, builder = self.context, self.builder
        if is_stable(dispatcher.py_func.__module__):
            yield args
            return
        copies = [private_copy(context, builder, arg) for arg in args]  # they are the tape, or the caller's memory
        overload = self._part(dispatcher, args).overload
        self._refuse_uncopied(dispatcher, overload)
        self._check_links()
        views = self._random_states(overload)
        backups = [contiguous_copy(context, builder, view) for view in views.values()]
        for state in views.keys() & self.on_entry.keys():
            copy_into(context, builder, views[state], self.on_entry[state])
        yield copies
        for view, backup in zip(views.values(), backups, strict=True):
            copy_into(context, builder, view, backup)
        for temporary in [*copies, *backups]:
            context.nrt.decref(builder, *temporary)
        self._check_links()

    def _refuse_uncopied(self, dispatcher: Any, overload: Any) -> None:
        real = self.site.real
        kinds = [type for type, _ in self.seen[: self.count]]
        for position, leaf in [(n, leaf) for n, type in enumerate(kinds) for leaf in leaves_of(type, self.names[n])]:
            is_used = uses_argument(dispatcher, position)
            if is_used and holds(leaf.type, types.IteratorType):
                problem = f"uses the iterator in `{leaf.name}`, which irad cannot wind back for it"
                raise self.refusal(problem, "Pass the array and an index. " + _SAVE_IT)
            is_buried = holds(leaf.type, GENERATORS) and not isinstance(leaf.type, GENERATORS)
            if is_used and is_buried and again_of(overload) is ReplayPolicy.NEVER:
                problem = f"may draw from the generator in `{leaf.name}`, which irad cannot wind back for it"
                raise self.refusal(problem, "Pass the generator as an argument of its own. " + _SAVE_IT)
            is_native = isinstance(leaf.type, POINTERS) and again_of(real) is not ReplayPolicy.NEVER
            if is_native and position in written_pointers(self.context, real):
                problem = f"cannot declare what the function may write through the pointer `{leaf.name}`"
                raise self.refusal(problem, "Pass the array, and name it in out=.")

    def _check_links(self) -> None:
        for state, (_, before) in self.on_entry.items():
            if isinstance(state, LinkedState):
                now = full_checksum(self.context, self.builder, self.seen[state.position])
                problem = f"uses `{self.names[state.position]}`, and what its links lead to has changed since the call"
                advice = "Leave those objects alone. " + _SAVE_IT
                self.refuse_if(self.builder.icmp_signed("!=", now, before), problem, advice)

    def _random_states(self, overload: Any) -> dict[EntryState, Typed]:
        context = self.context
        builder = self.builder
        drawn = thread_states_of(overload)
        if {*draws_by_name(overload)} & {*draws_by_name(self.site.real)} - self.on_entry.keys():
            advice = "Draw in the rule itself. " + _SAVE_IT
            raise self.refusal("draws random numbers, in code where irad did not look for that", advice)
        views: dict[EntryState, Typed] = {state: state.view(context, builder) for state in drawn}
        for state, copy in self.on_entry.items():
            if isinstance(state, GeneratorState):
                views[state] = state.view(context, builder, self.seen, fields_of(context, builder, copy).nitems)
        return views

    def propagate(self, status: Any) -> None:
        with cgutils.if_unlikely(self.builder, status.is_error):
            self._release()
            self.context.call_conv.return_status_propagate(self.builder, status)

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(f"the rule for {self.site.compiled.py_func.__name__} {problem}", advice, self.location)

    def refuse_if(self, condition: Any, problem: str, advice: str) -> None:
        error = self.refusal(problem, advice)
        with cgutils.if_unlikely(self.builder, condition):
            self._release()
            self.context.call_conv.return_user_exc(self.builder, type(error), error.args)

    def parts(self, returned: Typed, position: int | None) -> dict[int | None, Typed]:
        """Of what the rule for one argument, or for all, has returned: what is to be added to which shadows."""
        raise NotImplementedError

    def add(self, position: int | None, versions: list[Typed], merge: Callable[..., Any]) -> None:
        """Adds what a rule has returned, merged float by float with other versions of that."""
        parts = [self.parts(version, position) for version in versions]
        for receiver in parts[0]:
            for path, shadow in self.shadows_of(receiver).items():
                if shadow.address:
                    self._add(shadow, [each[receiver] for each in parts], path, merge)

    def _add(self, shadow: RuleShadow, givens: list[Typed], path: Path, merge: Callable[..., Any]) -> None:
        context = self.context
        builder = self.builder
        target = shadow.target
        type = givens[0][0]
        name = target.name if target.position is None else f"`{target.name}`"
        if type == types.none:
            return
        if any(each == types.none for each, _ in givens):  # integers, which have no tangents
            givens = [givens[0]] * len(givens)
        if isinstance(type, types.Optional):
            self._add_optional(shadow, givens, path, merge)
            return
        if path and is_group(type) and path[0] < len(type):
            self._add(shadow, [member_of(builder, given, path[:1]) for given in givens], path[1:], merge)
            return
        if path or not _fits(type, target.type):
            raise self.refusal(f"returns {type} for {name}", f"Expected {gradient_type(target.type)}, or None.")
        for given in givens if target.is_array else ():
            shapes = [shape_of(context, builder, array) for array in (given, shadow.primal)]
            for axis, pair in enumerate(zip(*shapes, strict=True)):
                problem = f"returns an array of the wrong shape for {name}"
                advice = f"Expected the shape of {name}, but axis {axis} differs."
                self.refuse_if(builder.icmp_signed("!=", *pair), problem, advice)
        shadow.add(self.lane, givens, merge)

    def _add_optional(self, shadow: RuleShadow, givens: list[Typed], path: Path, merge: Callable[..., Any]) -> None:
        """A version that is None counts as zero. The last is for seeds without zeros, and so takes no short cut."""
        context, builder = self.context, self.builder
        optionals = [context.make_helper(builder, *given) for given in givens]
        present = [cgutils.as_bool_bit(builder, optional.valid) for optional in optionals]

        def merge_present(*amounts: Any) -> Any:
            return merge(*(builder.select(p, each, each.type(0)) for p, each in zip(present, amounts, strict=True)))

        with builder.if_then(present[-1]):
            data = [builder.select(p, o.data, optionals[-1].data) for p, o in zip(present, optionals, strict=True)]
            self._add(shadow, [(givens[0][0].type, each) for each in data], path, merge_present)


def _fits(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, types.Array):
        return isinstance(given, types.Array) and given.ndim == wanted.ndim and _fits(given.dtype, wanted.dtype)
    return isinstance(given, types.Number) and isinstance(given, types.Complex) <= isinstance(wanted, types.Complex)
