"""Looks through an absolute value, a square or a norm, which has no slope at zero, to what it measures."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from .tape.places import Place, Region
from .tape.steps import LinearStep, Step
from .tape.tape import RECENT

_MEASURES = ("fabs", "square", "hypot")
_COMBINES = ("fadd", "fmul", "fdiv", "copy", "add.reduce", "maximum.reduce")
_SCALES = ("sqrt", "pow", "fabs", "fmul", "fdiv", "copy")
_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_LARGEST_UNIT = 1e-5

Measured = list[tuple[Place, Any]]
"""Places, each with a mask of its entries."""


def measured_by(place: Place, mask: Any, steps: Sequence[Step]) -> Measured:
    """What has to be zero for these entries of a size to be. Nothing, unless the latest steps have made it a size."""
    return _measured(place, mask, _recent(steps))


def unscaled(place: Place, steps: Sequence[Step]) -> Place:
    """What the latest steps have made it of, by roots and factors alone."""
    step, earlier = _maker(place, _recent(steps))
    return unscaled(step.dependences[0].operand, earlier[::-1]) if step and step.name in _SCALES else place


def under_logarithm(place: Place, steps: Sequence[Step]) -> tuple[Place, float] | None:
    """The `x` and `k` of a number that the latest steps have made as `k * log(x)`."""
    step, earlier = _maker(place, _recent(steps))
    if step is None or len(step.dependences) > 1 or place.shape:
        return None
    operand, _, pull = step.dependences[0]
    if step.name in _BASES:
        return operand, 1 / math.log(_BASES[step.name])
    found = under_logarithm(operand, earlier[::-1]) if step.name in ("fneg", "fmul", "copy") else None
    return found and (found[0], found[1] * float(pull(1.0)))


def in_units(place: Place, steps: Sequence[Step]) -> tuple[Place, float] | None:
    """What the latest steps have divided by something tiny on the way to a size, and the largest such divisor."""
    step, earlier = _maker(place, _recent(steps))
    if step is None or step.name not in (*_MEASURES, *_COMBINES, "sqrt", "dot", "maximum"):
        return None
    operand, _, pull = step.dependences[0]
    if step.name == "fdiv" and operand.shape == place.shape:
        with np.errstate(all="ignore"):
            divisor = float(1 / np.min(np.abs(pull(np.ones(place.shape))), initial=np.inf))
        if 0 < divisor <= _LARGEST_UNIT:
            return operand, divisor
    return in_units(step.dependences[-1 if step.name == "maximum" else 0].operand, earlier[::-1])


def _recent(steps: Sequence[Step]) -> list[LinearStep]:
    return [step for step in islice(reversed(steps), RECENT) if isinstance(step, LinearStep) and step.dependences]


def _measured(place: Place, mask: Any, steps: list[LinearStep]) -> Measured:
    step, earlier = _maker(place, steps)
    if step is None:
        return []
    operands = [each.operand for each in step.dependences]
    if step.name in _MEASURES:
        return [(operand, mask) for operand in operands]
    if step.name in ("fmul", "dot") and len(operands) == 2:
        is_square = _are_same(*(_original(operand, earlier) for operand in operands))
        is_whole = step.name == "fmul" or not place.shape
        return [(operands[0], mask)] if is_square and is_whole else []
    if step.name == "sqrt" or (step.name == "hypot.reduce" and not place.shape):
        return _measured(operands[0], mask, earlier)
    if step.name == "maximum":  # a running one, whose start is no size
        return [each for operand in operands for each in _measured(operand, mask, earlier)]
    if step.name not in _COMBINES:
        return []
    with np.errstate(all="ignore"):
        masks = [np.not_equal(each.pull(np.broadcast_to(mask, place.shape) * 1.0), 0) for each in step.dependences]
    parts = [_measured(operand, each, earlier) for operand, each in zip(operands, masks, strict=True)]
    return [each for part in parts for each in part] if all(parts) else []


def _maker(place: Place, steps: list[LinearStep]) -> tuple[LinearStep | None, list[LinearStep]]:
    """With the steps before it, the latest first."""
    position = next((n for n, step in enumerate(steps) if _are_same(step.result, place)), None)
    return (None, []) if position is None else (steps[position], steps[position + 1 :])


def _original(place: Place, steps: list[LinearStep]) -> Place:
    step, earlier = _maker(place, steps)
    return _original(step.dependences[0].operand, earlier) if step and step.name == "copy" else place


def _are_same(first: Place, second: Place) -> bool:
    if isinstance(first, Region) and isinstance(second, Region):
        return (first.address, first.shape, first.strides) == (second.address, second.shape, second.strides)
    return first is second
