"""The reverse half of a call with a rule: native code that runs the rule, and adds what it returns to the shadows."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from llvmlite import ir
from numba.core import cgutils, errors, imputils, types
from numba.core.runtime import rtsys

from .._errors import IradError, definition_of, refusal
from ..passes.interface import Sweep
from ..passes.ir.ops import Op
from ..passes.ir.types import I32, PTR
from ..passes.ir.values import NULL
from . import markers
from .arrays import allocate_like, copy_into, element_pointers, fields_of, shape_of
from .captured import is_stable
from .clone import clone
from .compiled import Compiled, plain_context
from .leaves import Leaf, Path, Typed, assemble, extract, gradient_type, is_group, member_of
from .problem import resolve_overload
from .rule import Rule
from .walk import Walk

_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Target(Leaf):
    position: int | None
    """The argument that the leaf is part of, or None for the result."""


@dataclass
class Pullback:
    """The adjoint of a rule's marker. It compiles only the parts of the rule that some active argument needs."""

    compiled: Compiled
    rule: Rule
    seen_types: list[Any]
    """Of the arguments, the result, and what `forward` saved, if there is one."""
    value_types: list[Any]
    targets: list[Target]
    symbols: dict[tuple[bool, ...], tuple[str, Any]] = field(default_factory=dict)

    def __call__(self, marker: Op, sweep: Sweep) -> None:
        values, memories = marker.args[1 : 1 + len(self.value_types)], marker.args[1 + len(self.value_types) :]
        shadows = [sweep.shadow(pointer) for pointer in memories]
        active = tuple(shadow is not None for shadow in shadows)
        if active not in self.symbols:
            self.symbols[active] = self._compile(active)
        builder = sweep.builder
        args = [NULL, builder.value("tape.error", [], PTR), *values, *(shadow[0] for shadow in shadows if shadow)]
        builder.op("check", [builder.call(self.symbols[active][0], args, I32).result])

    def _compile(self, active: tuple[bool, ...]) -> tuple[str, Any]:
        name = f"pullback.{next(_serial_numbers)}"
        with plain_context() as context:
            library = context.codegen().create_library(name)
            leading = context.call_conv.get_function_type(types.none, ()).args
            params = [*leading, *self.value_types, *[markers.POINTER] * sum(active)]
            function = ir.Function(library.create_ir_module(name), ir.FunctionType(markers.I32, params), name)
            with context.push_code_library(library):
                _Writer(self, context, ir.IRBuilder(function.append_basic_block())).write(active)
        library.add_linking_library(rtsys.library)
        library.add_ir_module(function.module)
        library.finalize()
        return name, library


class _NonzeroSearch(Walk):
    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.found = cgutils.alloca_once_value(builder, cgutils.false_bit)

    def scalar(self, value: Any) -> Any:
        builder = self.builder
        builder.store(
            builder.or_(builder.load(self.found), builder.fcmp_unordered("!=", value, value.type(0))), self.found
        )
        return value


class _Writer:
    def __init__(self, pullback: Pullback, context: Any, builder: Any) -> None:
        self.pullback, self.context, self.builder = pullback, context, builder
        self.params = iter(builder.function.args[2:])
        self.count = len(pullback.compiled.result.signature.args)
        self.seen = [(type, self._take(context.get_value_type(type))) for type in pullback.seen_types]
        self.shadows: dict[Target, Any] = {}

    def _take(self, type: Any) -> Any:
        value = ir.Constant(type, ir.Undefined)
        for path, _ in markers.scalars(type):
            value = self.builder.insert_value(value, next(self.params), list(path)) if path else next(self.params)
        return value

    def _primal(self, target: Target) -> Typed:
        whole = self.seen[self.count if target.position is None else target.position]
        return member_of(self.builder, whole, target.path)

    def write(self, active: tuple[bool, ...]) -> None:
        context, builder, targets = self.context, self.builder, self.pullback.targets
        strides = {t: [next(self.params) for _ in range(t.type.ndim if t.is_array else 0)] for t in targets}
        for target in itertools.compress(targets, active):
            self.shadows[target] = self._shadow(target, next(self.params), strides[target])
        outputs = {target.path: target for target in targets if target.position is None}
        type = gradient_type(self.seen[self.count][0])
        cotangent = type, assemble(context, builder, type, lambda path: self._take_cotangent(outputs[path]))
        wanted = {target.position for target in self.shadows if target.position is not None}
        search = _NonzeroSearch(context, builder)
        search.visit(*cotangent)
        with builder.if_then(builder.load(search.found)):  # a result that went unused may have an infinite slope
            for position, dispatcher in self.pullback.rule.pullbacks.items():
                if position in wanted or (position is None and wanted):
                    self._apply(dispatcher, position, cotangent)
        for position in sorted(wanted - self.pullback.rule.pullbacks.keys()):
            if None not in self.pullback.rule.pullbacks:
                name = list(self.pullback.compiled.dispatcher._compiler.pysig.parameters)[position]
                problem = f"the derivative passes through `{name}`, for which this function has no rule"
                advice = f"Add one with defvjp(..., wrt={name!r})."
                raise refusal(problem, advice, definition_of(self.pullback.compiled.py_func))
        context.nrt.decref(builder, *cotangent)
        builder.ret(markers.I32(0))

    def _shadow(self, target: Target, address: Any, strides: list[Any]) -> Any:
        context, builder = self.context, self.builder
        if not target.is_array:
            return builder.bitcast(address, context.get_value_type(target.type).as_pointer())
        array = fields_of(context, builder, self._primal(target))
        array.data = builder.bitcast(address, array.data.type)
        array.strides = cgutils.pack_array(builder, strides, cgutils.intp_t)
        return target.type, array._getvalue()

    def _take_cotangent(self, target: Target) -> Any:
        """A copy of an output's shadow, which is cleared since the call overwrote the output."""
        context, builder, shadow = self.context, self.builder, self.shadows.get(target)
        zero = context.get_value_type(target.type.dtype if target.is_array else target.type)(None)
        if not target.is_array:
            value = builder.load(shadow) if shadow else zero
            if shadow:
                builder.store(zero, shadow)
            return value
        copy = allocate_like(context, builder, self._primal(target))
        if shadow:
            copy_into(context, builder, copy, shadow)
        for (pointer,) in element_pointers(context, builder, shadow or copy):
            builder.store(zero, pointer, align=1)
        return copy[1]

    def _apply(self, dispatcher: Any, position: int | None, cotangent: Typed) -> None:
        context, builder = self.context, self.builder
        args, copies = [*self.seen[: self.count + 1], cotangent, *self.seen[self.count + 1 :]], []
        if not is_stable(dispatcher.py_func.__module__):  # it may write to what is the tape, or the caller's memory
            args = copies = [(type, clone(context, builder, (type, value))) for type, value in args]
        self.location = definition_of(dispatcher.py_func)
        try:
            folded = dispatcher.fold_argument_types(tuple(type for type, _ in args), {})[1]
            overload = resolve_overload(dispatcher, tuple(folded))
        except errors.TypingError as error:
            given = ", ".join(str(type) for type, _ in args)
            raise self._refusal(f"does not compile for ({given})", f"Numba says:\n{error}") from None
        values = [value for _, value in args] + [None] * (len(folded) - len(args))
        if isinstance(folded[-1], types.StarArgTuple | types.StarArgUniTuple):
            values[len(folded) - 1 :] = [context.make_tuple(builder, folded[-1], values[len(folded) - 1 :])]
        values = [context.cast(builder, *each) for each in zip(values, folded, overload.signature.args, strict=True)]
        context.add_linking_libs([overload.library])
        type = overload.signature.return_type
        status, value = context.call_internal_no_propagate(builder, overload.fndesc, overload.signature, values)
        for copy in copies:
            context.nrt.decref(builder, *copy)
        with cgutils.if_unlikely(builder, status.is_error):
            context.nrt.decref(builder, *cotangent)
            context.call_conv.return_status_propagate(builder, status)
        value = imputils.fix_returning_optional(context, builder, overload.signature, status, value)
        parts = {position: (type, value)} if position is not None else self._one_per_argument(type, value)
        for target, shadow in self.shadows.items():
            if target.position is not None and target.position in parts:
                self._add(target, shadow, parts[target.position], target.path)
        context.nrt.decref(builder, type, value)

    def _refusal(self, problem: str, advice: str) -> IradError:
        return refusal(f"the rule for {self.pullback.compiled.py_func.__name__} {problem}", advice, self.location)

    def _one_per_argument(self, type: Any, value: Any) -> dict[int, Typed]:
        if isinstance(type, types.BaseTuple) and len(type) == self.count:
            return {n: (member, self.builder.extract_value(value, n)) for n, member in enumerate(type)}
        if self.count == 1 and is_group(type) == is_group(self.seen[0][0]):
            return {0: (type, value)}
        names = ", ".join(self.pullback.compiled.dispatcher._compiler.pysig.parameters)
        advice = f"It has to return a tuple of {self.count}: a derivative or None for each of ({names})."
        raise self._refusal(f"returns {type}", advice)

    def _add(self, target: Target, shadow: Any, given: Typed, path: Path) -> None:
        context, builder, (type, value) = self.context, self.builder, given
        if type == types.none:
            return
        if isinstance(type, types.Optional):
            optional = context.make_helper(builder, type, value)
            with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
                self._add(target, shadow, (type.type, optional.data), path)
        elif path and is_group(type) and path[0] < len(type):
            self._add(target, shadow, (type[path[0]], builder.extract_value(value, path[0])), path[1:])
        elif path or not _fits(type, target.type):
            expected = f"Expected {gradient_type(target.type)}, or None."
            raise self._refusal(f"returns {type} for `{target.name}`", expected)
        elif target.is_array:
            lengths = zip(shape_of(context, builder, given), shape_of(context, builder, shadow), strict=True)
            for axis, pair in enumerate(lengths):
                problem = f"returns an array of the wrong shape for `{target.name}`"
                error = self._refusal(problem, f"Expected the shape of `{target.name}`, but axis {axis} differs.")
                markers.raise_if(context, builder, builder.icmp_signed("!=", *pair), error)
            for total, part in element_pointers(context, builder, shadow, given):
                amount = type.dtype, context.unpack_value(builder, type.dtype, part)
                self._accumulate(total, target.type.dtype, amount)
        else:
            self._accumulate(shadow, target.type, given)

    def _accumulate(self, pointer: Any, type: Any, amount: Typed) -> None:
        builder, value = self.builder, self.context.cast(self.builder, amount[1], amount[0], type)
        for path, _ in markers.scalars(value.type):
            address = markers.member(builder, pointer, path)
            builder.store(builder.fadd(builder.load(address, align=1), extract(builder, value, path)), address, align=1)


def _fits(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, types.Array):
        return isinstance(given, types.Array) and given.ndim == wanted.ndim and _fits(given.dtype, wanted.dtype)
    return isinstance(given, types.Number) and isinstance(given, types.Complex) <= isinstance(wanted, types.Complex)
