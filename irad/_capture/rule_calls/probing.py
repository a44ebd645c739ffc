"""Carries the probe of `passes/decisions` through a call with a rule, whichever mode the derivative itself is in.

A forward rule does that as it stands. A reverse rule gives `J.T @ w`, so `J @ t` is the gradient of `t @ pullback(w)`
in `w`. Where all that fails the probe becomes NaN, which stands for unknown: the derivative itself may yet be fine.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numba.core import cgutils, types
from numba.core.extending import overload

from ..._emit import markers
from ..._errors import IradError
from ..._tree.leaves import Typed, assemble, gradient_type, pack
from ...passes.interface import Effect, External, ReplayPolicy
from ...passes.ir.builder import Builder
from ...passes.ir.ops import Op
from ...passes.ir.types import I32, PTR
from ...passes.ir.values import NULL, Value
from .modes import PushforwardWriter
from .native import RuleSite
from .providers import PROVIDERS
from .state import Overlap

_MOST_PULLBACKS = 64


class ProbeSite(RuleSite):
    @classmethod
    def beside(cls, site: RuleSite) -> "ProbeSite":
        same = {each.name: getattr(site, each.name) for each in fields(site)}
        level = replace(site.level, forward=True, lanes=1, structure=None)
        return replace(cls(**same), level=level, symbols={})

    def write(self, marker: Op, builder: Builder, twins: Mapping[Value, Value]) -> tuple[Op, External]:
        values = marker.arguments[: len(self.value_types)]
        memories = marker.arguments[len(values) :][: len(self.targets)]
        active = tuple(memory in twins for memory in memories)
        if (active, None) not in self.symbols:
            self.symbols[active, None] = self._compile_best(active)
        args = [NULL, builder.alloca(PTR, alignment=8), *values]
        writes = [1]
        for memory, target in zip(memories, self.targets, strict=True):
            if memory in twins:
                writes += [len(args)] if target.position is None else []
                args.append(twins[memory])
        external = External(Effect.INERT, writes=tuple(writes), replay_policy=ReplayPolicy.RUNS)
        return builder.call(self.symbols[active, None], args, I32), external

    def _compile_best(self, active: tuple[bool, ...]) -> str:
        has_arrays = any(target.is_array for target in self.targets if target.position is None)
        for writer in [_Forward, *([_Transposed] if has_arrays else []), _ByEntries]:
            with suppress(IradError):
                return replace(self, writer=writer)._compile(active, None)
        return replace(self, writer=_Unknown)._compile(active, None)


class _Forward(PushforwardWriter):
    """It passes over the rule's errors, and leaves those of the call to the derivative itself."""

    def __init__(self, site: RuleSite, context: Any, builder: Any, active: tuple[bool, ...]) -> None:
        super().__init__(site, context, builder, active)
        self.on_entry = {state: copy for state, copy in self.on_entry.items() if not isinstance(state, Overlap)}

    def results(self) -> Iterator[Any]:
        """The address of each float in the result's tangent."""
        for shadow in self.shadows_of(None).values():
            yield from shadow.each_scalar(self.lane)

    def give_up_if(self, condition: Any) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self._release()
            for address in self.results():
                self.builder.store(address.type.pointee(math.nan), address, align=1)
            self.builder.ret(markers.I32(0))

    def propagate(self, status: Any) -> None:
        """One that Python has raised stays pending there, and so cannot be passed over."""
        self.give_up_if(self.builder.and_(status.is_error, self.builder.not_(status.is_python_exc)))
        super().propagate(status)

    def refuse_if(self, condition: Any, problem: str, advice: str) -> None:
        self.give_up_if(condition)


class _Unknown(_Forward):
    def write_lane(self) -> None:
        self.give_up_if(cgutils.true_bit)


class _FromPullbacks(_Forward):
    def pullbacks(self) -> dict[Any, Typed]:
        """Each with the tangents of what it returns. Those of the result are zero afterwards."""
        rules = self.site.rule.pullbacks
        self.require_rules(rules)
        nothing = types.none, self.context.get_dummy_value()
        tangents = [self.tangent(n, self.seen[n], ()) if n in self.wanted else nothing for n in range(self.count)]
        self.held += tangents
        for shadow in self.shadows_of(None).values():
            shadow.clear(self.lane)
        found = {rules[position]: tangents[position] for position in sorted(self.wanted & rules.keys())}
        if None in rules and self.wanted:
            self.held.append(cotangent := self.cotangent())
            type = self._part(rules[None], self._arguments(cotangent)).result_type
            is_tuple = isinstance(type, types.BaseTuple) and len(type) == self.count
            found[rules[None]] = pack(self.context, self.builder, tangents) if is_tuple else tangents[0]
        return found

    def cotangent(self) -> Typed:
        """A copy of the result's tangent."""
        outputs, type = self.shadows_of(None), gradient_type(self.seen[self.count][0])
        return type, assemble(self.context, self.builder, type, lambda path: outputs[path].read(self.lane))

    def _arguments(self, cotangent: Typed) -> list[Typed]:
        return [*self.seen[: self.count + 1], cotangent, *self.seen[self.count + 1 :]]

    @contextmanager
    def applied(self, function: Any, rule: Any, cotangent: Typed, tangents: Typed) -> Iterator[Typed]:
        """The result of a function with the parameters of `_pairing`."""
        place = self.count + 1
        with self.as_on_entry(rule, self._arguments(cotangent)) as copies:
            before, after = (pack(self.context, self.builder, each) for each in (copies[:place], copies[place + 1 :]))
            returned = self.call(function, [copies[place], before, after, tangents])
        with self.holding(returned):
            yield returned


class _Transposed(_FromPullbacks):
    def write_lane(self) -> None:
        pullbacks = self.pullbacks()
        for address in self.results():  # no zeros, at which the rule may take a short cut
            self.builder.store(address.type.pointee(2**-10), address, align=1)
        self.held.append(point := self.cotangent())
        for shadow in self.shadows_of(None).values():
            shadow.clear(self.lane)
        for rule, tangents in pullbacks.items():
            with self.applied(_transpose(rule), rule, point, tangents) as tangent:
                self.add(None, [tangent], lambda amount: amount)


class _ByEntries(_FromPullbacks):
    """One pullback for each float of a small result, which serves foreign code too."""

    def write_lane(self) -> None:
        builder, pullbacks = self.builder, self.pullbacks()
        entries = cgutils.alloca_once(builder, self.context.get_value_type(types.float64), _MOST_PULLBACKS)
        for _, index in self._numbered():
            self.give_up_if(builder.icmp_unsigned(">=", index, index.type(_MOST_PULLBACKS)))
        for address, index in self._numbered():
            builder.store(address.type.pointee(1), address, align=1)
            total = entries.type.pointee(0)
            with self.holding(self.cotangent()) as unit:
                for rule, tangents in pullbacks.items():
                    with self.applied(_pairing(rule), rule, unit, tangents) as (_, term):
                        total = builder.fadd(total, term)
            builder.store(total, builder.gep(entries, [index]))
            builder.store(address.type.pointee(0), address, align=1)
        for address, index in self._numbered():
            entry = builder.load(builder.gep(entries, [index]))
            builder.store(markers.resize(builder, entry, address.type.pointee), address, align=1)

    def _numbered(self) -> Iterator[tuple[Any, Any]]:
        builder = self.builder
        count = cgutils.alloca_once_value(builder, markers.I64(0))
        for address in self.results():
            builder.store(builder.add(index := builder.load(count), markers.I64(1)), count)
            yield address, index


@cache
def _pairing(rule: Any) -> Any:
    return njit(lambda w, before, after, tangents: _inner_product(rule(*(before + (w,) + after)), tangents))  # noqa: RUF005


@cache
def _transpose(rule: Any) -> Any:
    gradient = PROVIDERS.grad(_pairing(rule))
    return njit(lambda w, before, after, tangents: gradient(w, before, after, tangents))


def _inner_product(a: Any, b: Any) -> float:
    """Of two trees of numbers and arrays, in which None is zero. Only compiled code calls it."""
    raise NotImplementedError


@overload(_inner_product)
def _(a, b):  # type: ignore[no-untyped-def]
    if types.none in (a, b) or (isinstance(b, types.BaseTuple) and not len(b)):
        return lambda a, b: 0.0
    if isinstance(b, types.BaseTuple):
        return lambda a, b: _inner_product(a[0], b[0]) + _inner_product(a[1:], b[1:])
    if isinstance(b, types.Array):
        return lambda a, b: 0.0 if a is None else np.float64((np.conj(a) * b).real.sum())
    return lambda a, b: 0.0 if a is None else np.float64((np.conj(a) * b).real)
