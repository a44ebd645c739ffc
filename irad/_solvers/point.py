"""The point at which an equation is linearised, and the fault that a solve there has met."""

from collections.abc import Iterable, Sequence
from typing import Any

from numba.core import cgutils

from .._capture.rule_calls.search import any_float, is_not_finite
from .._emit import markers
from .._tree.leaves import Typed
from .equation import JacobianType
from .faults import Fault
from .jacobian import refuse_if
from .vectors import to_vector


class RootPoint:
    def __init__(self, context: Any, builder: Any, jacobian: Typed, args: Typed, answer: Typed) -> None:
        self.context, self.builder = context, builder
        self.jacobian: JacobianType = jacobian[0]
        self.equation = self.jacobian.equation
        self.args, self.answer = args, answer
        parts = self.equation.unknowns_in(builder, answer)
        self.unknowns = to_vector(context, builder, parts, self.equation.vector_type)
        self.operands = [jacobian, args, answer, self.unknowns]
        """What the residual's derivatives take."""
        self.fault = cgutils.alloca_once_value(builder, markers.I64(Fault.NONE))

    def fail_if(self, condition: Any, fault: Fault) -> None:
        """The refusal waits for `finish`, so that nothing leaks."""
        with self.builder.if_then(condition):
            self.builder.store(markers.I64(fault), self.fault)

    def has_failed(self) -> Any:
        return cgutils.is_not_null(self.builder, self.builder.load(self.fault))

    def is_finite(self, values: Iterable[Typed]) -> Any:
        return self.builder.not_(any_float(self.context, self.builder, values, is_not_finite))

    def finish(self, solution: Typed, possible: Sequence[Fault]) -> None:
        context, builder = self.context, self.builder
        context.nrt.decref(builder, *self.unknowns)
        with cgutils.if_unlikely(builder, self.has_failed()):
            context.nrt.decref(builder, *solution)
            for fault in possible:
                is_met = builder.icmp_signed("==", builder.load(self.fault), markers.I64(fault))
                refuse_if(context, builder, is_met, self.equation, fault)
