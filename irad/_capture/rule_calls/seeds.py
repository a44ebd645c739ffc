"""Applies a rule to its seeds, the cotangent or the tangents, so that zeros among them do no harm.

A rule that is right in exact arithmetic can fail at a zero in two ways. It may multiply it by an infinite slope. And
it may take a short cut there, which has the right value, but not the derivative that an outer one is after.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..._emit import markers
from ..._functions.captured import is_stable
from ..._runtime.link import late_address
from ..._tree.leaves import Typed, has_floats, member_of, pack
from ..fallback import FALLBACK, PROVIDER
from .linear import LateLinearization, linearize_for
from .memory import Scrambler, private_copy
from .native import RuleWriter
from .search import any_float, is_nan, is_nonzero, is_not_finite, is_zero

_UNEXPLAINED_NAN = (
    "returns NaN where some entries of its cotangent or tangents are zero. That may be zero times an infinite slope, "
    "which counts as zero, but irad cannot follow those entries through the rule",
    "Leave out the entries that are zero in the rule itself, or give the foreign code that it calls a defjvp rule.",
)


class Seeds:
    def __init__(self, writer: RuleWriter, seeds: list[Typed], after: list[Typed]) -> None:
        self.writer, self.context, self.builder = writer, writer.context, writer.builder
        self.before = writer.seen[: writer.count + 1]
        self.seeds = seeds
        self.after = after
        self.outer = writer.site.level.outer
        self.has_nonzero = self._any(seeds, is_nonzero)

    def apply(self, rule: Any, position: int | None) -> None:
        """Zero in means zero out. That says nothing of the rule's derivative, so for an outer one it always runs."""
        writer, builder = self.writer, self.builder
        self.rule, self.position = rule, position
        with builder.if_then(cgutils.true_bit if self.outer else self.has_nonzero), self._call(self.seeds) as returned:
            if is_stable(rule.py_func.__module__) or not has_floats(returned[0]):  # irad's own rules mind their zeros
                self._add_plainly(returned)
                return
            writer.parts(returned, position)  # a wrong result is refused as such
            self.has_nonfinite = self._any(self.seeds, is_not_finite)
            is_doubtful = builder.or_(self._any(self.seeds, is_zero), self.has_nonfinite)
            with builder.if_else(is_doubtful if self.outer else self._has_nan(returned, is_doubtful)) as (doubt, usual):
                with usual:
                    self._add_plainly(returned)
                with doubt:
                    (self._add_traced if self.outer else self._add_mended)(returned)

    def _add_plainly(self, returned: Typed) -> None:
        def merge(amount: Any) -> Any:
            return self._traced_as(amount, amount) if self.outer else amount

        self.writer.add(self.position, [returned], merge)

    def _add_mended(self, returned: Typed) -> None:
        writer, context, builder = self.writer, self.context, self.builder
        late = LateLinearization(self.rule, self._grouped_types(), returned[0], writer.site.level.owner)
        writer.site.level.late_code.append(late)
        provider = late_address(builder, late.name + PROVIDER)
        address = cgutils.alloca_once_value(builder, late_address(builder, late.name + FALLBACK))
        with builder.if_then(cgutils.is_null(builder, builder.load(address))):
            provide = builder.bitcast(provider, ir.FunctionType(markers.POINTER, []).as_pointer())
            builder.store(builder.call(provide, []), address)
        with builder.if_else(cgutils.is_null(builder, builder.load(address))) as (missing, compiled):
            with missing:
                writer.refuse_if(builder.not_(self.has_nonfinite), *_UNEXPLAINED_NAN)
                self._add_plainly(returned)
            with compiled:
                type, kinds = late.signature.return_type, late.signature.args
                pointer = context.call_conv.get_function_type(type, kinds).as_pointer()
                function = builder.bitcast(builder.load(address), pointer)
                with self._grouped() as groups:
                    status, both = context.call_conv.call_function(
                        builder, function, type, kinds, [v for _, v in groups]
                    )
                writer.propagate(status)
                with writer.holding((type, both)):
                    writer.add(self.position, [returned, member_of(builder, (type, both), (1,))], self._mended)

    def _add_traced(self, returned: Typed) -> None:
        writer, context, builder = self.writer, self.context, self.builder
        assert self.outer is not None
        if (linear := linearize_for(self.outer, self.rule, self._grouped_types())) is None:
            self._add_shifted(returned)
            return
        with self._grouped() as groups:
            both = linear.result_type, linear.emit(context, builder, pack(context, builder, groups))
        with writer.holding(both):
            versions = [returned, member_of(builder, both, (1,))]
            writer.add(self.position, versions, lambda plain, exact: self._traced_as(self._mended(plain, exact), exact))

    def _add_shifted(self, returned: Typed) -> None:
        """By linearity, rule(seeds) = rule(seeds + s) - rule(s), for a constant s that fills in the zeros."""
        builder = self.builder
        is_tame = builder.and_(self.has_nonzero, builder.not_(self.has_nonfinite))
        self.writer.refuse_if(self._has_nan(returned, is_tame), *_UNEXPLAINED_NAN)

        def filler(seed: Any, number: Any) -> Any:
            return builder.select(is_zero(builder, seed), number, seed.type(0))

        def merge(plain: Any, base: Any, shifted: Any) -> Any:
            return self._traced_as(plain, builder.fsub(shifted, base))

        with (
            self._changed(filler) as fillers,
            self._changed(lambda seed, number: builder.fadd(seed, filler(seed, number))) as filled,
            self._call(fillers) as base,
            self._call(filled) as shifted,
        ):
            self.writer.add(self.position, [returned, base, shifted], merge)

    def _mended(self, plain: Any, exact: Any) -> Any:
        """All else stays as the rule has it, which may be nonlinear on purpose, to clip a gradient."""
        return self.builder.select(is_nan(self.builder, plain), exact, plain)

    def _traced_as(self, amount: Any, surrogate: Any) -> Any:
        builder = self.builder
        return markers.math(builder, "proxy", builder.select(self.has_nonzero, amount, amount.type(0)), surrogate)

    def _call(self, seeds: list[Typed]) -> Any:
        return self.writer.holding(self.writer.call(self.rule, [*self.before, *seeds, *self.after]))

    def _grouped_types(self) -> tuple[Any, ...]:
        groups = self.before, self.seeds, self.seeds, self.after
        return tuple(pack(self.context, self.builder, group)[0] for group in groups)

    @contextmanager
    def _grouped(self) -> Iterator[list[Typed]]:
        """The arguments of the rule's derivative."""
        start = len(self.before)
        end = len(self.before) + len(self.seeds)
        with (
            self._changed(lambda seed, number: number) as point,
            self.writer.as_on_entry(self.rule, [*self.before, *point, *self.after]) as copies,
        ):
            groups = copies[:start], copies[start:end], self.seeds, copies[end:]
            yield [pack(self.context, self.builder, group) for group in groups]

    @contextmanager
    def _changed(self, change: Callable[[Any, Any], Any]) -> Iterator[list[Typed]]:
        """Copies of the seeds. `change` takes each float, and an arbitrary number between 1 and 2."""
        context, builder = self.context, self.builder
        type, copy = private_copy(context, builder, pack(context, builder, self.seeds))
        with self.writer.holding((type, _Change(context, builder, change).visit(type, copy))) as changed:
            yield [member_of(builder, changed, (n,)) for n in range(len(self.seeds))]

    def _has_nan(self, returned: Typed, is_of_interest: Any) -> Any:
        builder = self.builder
        found = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_then(is_of_interest):
            builder.store(self._any(self.writer.parts(returned, self.position).values(), is_nan), found)
        return builder.load(found)

    def _any(self, values: Iterable[Typed], test: Callable[[Any, Any], Any]) -> Any:
        return any_float(self.context, self.builder, values, test)


class _Change(Scrambler):
    def __init__(self, context: Any, builder: Any, change: Callable[[Any, Any], Any]) -> None:
        super().__init__(context, builder)
        self.change = change

    def scalar(self, value: Any) -> Any:
        return self.change(value, self.draw(value.type))
