"""What a tape records. Each step is a linear map between places, and has its transpose."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .places import Place

LinearMap = Callable[[Any], Any]


class Step:
    __slots__ = ()

    exposed: Sequence[Place] = ()
    """The places whose cotangents `pull` hands to code that need not pass a NaN on."""

    def push(self) -> None:
        """Forward mode, right after the operation has run: sets the tangents of what it has written."""

    def pull(self) -> None:
        """Reverse mode: takes the cotangents of what it has written, and adds to those of what it has read."""


class Dependence(NamedTuple):
    """Of a result on one operand."""

    operand: Place
    push: LinearMap
    pull: LinearMap


class LinearStep(Step):
    """The result is the sum of a linear function of each operand. With none, it has been overwritten by a constant."""

    __slots__ = ("dependences", "name", "result")

    def __init__(self, result: Place, dependences: Sequence[Dependence], name: str = "") -> None:
        self.result, self.dependences, self.name = result, dependences, name

    def push(self) -> None:
        total = None
        for operand, push, _ in self.dependences:
            if (tangent := operand.get()) is not None:
                total = push(tangent) if total is None else total + push(tangent)
        self.result.set(total)

    def pull(self) -> None:
        if (cotangent := self.result.take()) is not None:
            for operand, _, pull in self.dependences:
                operand.add(pull(cotangent))


class JointStep(Step):
    """Maps the derivatives of all operands at once to those of all results. Each is None where it is zero."""

    __slots__ = ("_pull", "_push", "exposed", "operands", "results")

    def __init__(
        self,
        operands: Sequence[Place | None],
        results: Sequence[Place],
        push: Callable[[list[Any]], Sequence[Any]],
        pull: Callable[[list[Any]], Sequence[Any]],
    ) -> None:
        self.operands, self.results, self._push, self._pull = operands, results, push, pull
        self.exposed = results

    def push(self) -> None:
        tangents = [operand and operand.get() for operand in self.operands]
        for result, tangent in zip(self.results, self._push(tangents), strict=True):
            result.set(tangent)

    def pull(self) -> None:
        cotangents = [result.take() for result in self.results]
        if all(cotangent is None for cotangent in cotangents):
            return
        for operand, derivative in zip(self.operands, self._pull(cotangents), strict=True):
            if operand is not None and derivative is not None:
                operand.add(derivative)


def same(derivative: Any) -> Any:
    return derivative
