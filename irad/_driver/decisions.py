"""Finds the comparisons after which the slope of the path may not be that of the answer.

A comparison has a gap, and its outcome holds until the inputs have moved by about gap / slope of the gap. Three kinds
are suspects: values that are exactly equal, a loop that has met a tolerance, and a search whose gaps shrink
geometrically. Each is given the slope that it may have. One extra reverse sweep, from all suspects at once with random
signs, then tells whether any has more. Other comparisons cost no sweep.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np

from .._capture.references import package_of
from .._errors import IradError, refusal
from ..passes.ir.ops import Location
from .code.sites import CodeSite, site_of
from .frames import followed_frames, here
from .narrowing import Bracket, Gaps
from .sizes import in_units, measured_by, under_logarithm, unscaled
from .tape.places import Entries, Place, Region, float_fields
from .tape.steps import LinearStep, Step
from .tape.tape import RECENT, HostTape

_FOLLOW = "Pass follow_path=True for the slope of the path as it ran."
_ROOT = f"Put the solver in a function, and state its equation with @irad.defroot. {_FOLLOW}"
EQUAL = (
    "differentiated values are exactly equal here, and the case that this selects may have another slope",
    f"Write one formula for both cases, give the function a rule, or compare irad.stop_gradient(value). {_FOLLOW}",
)
_TOLERANCE = (
    "this loop has met its tolerance, but its derivative has not, as after a warm start or at rest",
    _ROOT,
)
_SEARCH = "this search narrows its answer by comparisons, which pass on no derivative", _ROOT

_NUMBERS = (int, float, np.number)
_REALS = (int, float, np.integer, np.floating)
_ROUNDING = 1e-10
_LOOSEST_TOLERANCE = 1e-2
_AT_REST = 1e-2
_KEEPS_MAGNITUDE = ("add.reduce", "maximum.reduce", "fmul", "fdiv", "copy")


class Suspect(Step):
    """The gap, times `weights`, may have a slope of 1."""

    def __init__(self, sides: Sequence[Place | None], weights: Any, wording: tuple[str, str]) -> None:
        self._sides, self._weights, self._wording = sides, weights, wording
        self._location: Location | None = here()
        self.is_probed = False
        self.slope = 0.0

    def error(self) -> IradError:
        return refusal(*self._wording, self._location)

    def push(self) -> None:
        tangents = [side.get() if side else None for side in self._sides]
        gap: Any = sum(sign * tangent for sign, tangent in zip((1, -1), tangents, strict=False) if tangent is not None)
        self.slope = float(np.nanmax(np.abs(np.where(self._weights, gap * self._weights, 0)), initial=0))

    def pull(self) -> None:
        for sign, side in zip((1, -1), self._sides if self.is_probed else (), strict=False):
            if side is not None:
                side.add(sign * self._weights)


class Decisions:
    def __init__(self, tape: HostTape, is_watching: bool) -> None:
        self._tape, self.is_watching = tape, is_watching
        self._suspects: list[Suspect] = []
        self._gaps: dict[CodeSite, Gaps] = defaultdict(Gaps)
        self._brackets: dict[object, Bracket] = defaultdict(Bracket)
        self.signs: dict[int, tuple[Any, Suspect]] = {}
        """The latest results of `np.sign` that hold a zero, each with what a test for that zero would make suspect."""
        self._zeros: deque[tuple[Place | None, Callable[[], float]]] = deque(maxlen=2)
        """The latest results of kernels that are zero, each with what gives its gauge."""
        self._last_bound: Any = 0.0
        """The latest tolerance that a value has been within, with its sign."""
        self.last_rounding: tuple[Any, Any] = 0.0, 0.0
        """The operand and the result of the latest `round`."""
        self._random = np.random.default_rng(0)

    def equality(self, left: Any, right: Any, wording: tuple[str, str] = EQUAL) -> None:
        sides = self._sides(left, right)
        if not sides or (np.isscalar(left) and np.isscalar(right) and left != right):
            return
        with np.errstate(all="ignore"):
            is_equal = np.equal(left, right) & np.isfinite(left)
        if np.any(is_equal) and not site_of(_deciding_frame()).only_validates:
            size = np.where(is_equal & np.not_equal(left, 0), np.abs(left), 1)
            self._suspect(sides, is_equal / (_ROUNDING * np.asarray(size, float)), wording)
            self._zero_size(left, right, sides)

    def order(self, left: Any, right: Any) -> None:
        if not (sides := self._sides(left, right)):
            return
        site = site_of(_deciding_frame())
        if site.only_validates:
            return
        if site.completes_equality:
            self.equality(left, right)
        else:
            self._zero_size(left, right, sides)
        bands = [each for each in ((left, right, sides[0]), (right, left, sides[1])) if self._closes_band(*each)]
        if not (use := site if site.is_in_loop else use_of_verdict()):
            return
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
            with np.errstate(all="ignore"):
                gaps = np.abs(np.subtract(left, right))
            gap, outcome = float(np.max(gaps, initial=0)), int(np.count_nonzero(np.less(left, right)))
            count = gaps.size
            if not gaps.all():
                self._gaps[use].note_tie()
        else:
            gap, outcome = abs(float(left.real) - float(right.real)), int(left.real < right.real)
            count = 1
        if site.is_in_loop or use.may_end_loop:
            self._tolerance(left, right, sides[0])
            self._tolerance(right, left, sides[1])
            for residual, bound, place in bands:
                self._tolerance(abs(residual), abs(bound), place)
        if use.may_end_loop and not all(sides):
            size, limit = (left, right) if sides[0] else (right, left)
            self._implied_tolerance(size, limit, sides[0] or sides[1])
        if use.may_end_loop and all(sides) and not gap and not np.any(left):  # as in `norm(r) <= 1e-8 * norm(b)`
            for place in filter(None, sides):
                self._zero_residual(place, True, _ROUNDING)
        if not use.searches_integers and (allowance := self._gaps[use].allowance(gap, outcome, count, use.is_in_loop)):
            self._suspect(sides, np.ones(np.broadcast(left, right).shape) / allowance, _SEARCH)

    def sign(self, operand: Any, result: Any) -> None:
        self.order(operand, 0.0)
        if (sides := self._sides(operand, 0)) and not np.all(result):
            self.signs[id(result)] = result, self._recorded(sides, np.equal(result, 0) / _ROUNDING, EQUAL)
            if len(self.signs) > RECENT:
                del self.signs[next(iter(self.signs))]

    def equality_of_sign(self, left: Any, right: Any) -> None:
        sign, other = (left, right) if id(left) in self.signs else (right, left)
        tests_zero = id(sign) in self.signs and isinstance(other, _NUMBERS) and other == 0
        if tests_zero and not site_of(_deciding_frame()).only_validates:
            self._suspects.append(self.signs.pop(id(sign))[1])

    def zero_from_kernel(self, number: float, gauge: Callable[[], float]) -> None:
        self._zeros.append((self._tape.memory.place(number), gauge))

    def met(self, gauge: float, allowance: float) -> None:
        """A kernel's residual has met a tolerance."""
        if place := self._tape.memory.place(gauge):
            self._suspect([place], np.ones(()) / allowance, _TOLERANCE)

    def verdict_of_kernel(self, use: CodeSite, args: Sequence[Any], index: int | None, verdict: bool) -> None:
        """The gaps of a search that compares there are out of sight. So none of the arguments may have a slope."""
        if not use.searches_integers and self._brackets[use, index].closes(args, verdict):
            for place in filter(None, map(self._tape.memory.place, args)):
                self._suspect([place], np.ones(place.shape) / _ROUNDING, _SEARCH)

    def check_pulled(self, inputs: Sequence[Place], values: Sequence[Any]) -> None:
        """After a run in reverse mode."""
        if self._suspects and (culprit := self._culprit(self._suspects, inputs, values)):
            raise culprit.error()

    def check_pushed(self, tangents: Sequence[Any], values: Sequence[Any]) -> None:
        """After a run in forward mode."""
        pairs = _paired_fields(tangents, values) if self._suspects else []
        speed = max((np.max(np.abs(tangent) / size, initial=0) for tangent, size in pairs), default=0)
        for suspect in self._suspects:
            if suspect.slope > speed:
                raise suspect.error()

    def _sides(self, left: Any, right: Any) -> list[Place | None]:
        sides = [self._tape.memory.place(left), self._tape.memory.place(right)]
        return sides if self.is_watching and any(sides) else []

    def _suspect(self, sides: Sequence[Place | None], weights: Any, wording: tuple[str, str]) -> None:
        self._suspects.append(self._recorded(sides, weights, wording))

    def _recorded(self, sides: Sequence[Place | None], weights: Any, wording: tuple[str, str]) -> Suspect:
        signs = np.copysign(
            self._random.uniform(0.5, 1, np.shape(weights)), self._random.normal(size=np.shape(weights))
        )
        self._tape.record(suspect := Suspect(sides, weights * signs, wording))
        return suspect

    def _zero_size(self, left: Any, right: Any, sides: Sequence[Place | None]) -> None:
        """`norm(v) == 0` and `abs(w) > 0` are equalities of what they measure."""
        size, place, other = (left, sides[0], right) if sides[1] is None else (right, sides[1], left)
        if place is None or all(sides) or not (isinstance(other, _NUMBERS) and other == 0):
            return
        is_zero = size == 0 if isinstance(size, _NUMBERS) else np.equal(size, 0)
        if is_zero is not False and np.any(is_zero):
            for measured, mask in measured_by(place, is_zero, self._tape.steps):
                shape = np.broadcast_shapes(np.shape(mask), measured.shape)
                self._suspect([measured], np.broadcast_to(mask, shape) / _ROUNDING, EQUAL)

    def _tolerance(self, error: Any, tolerance: Any, place: Place | None) -> None:
        """A converged derivative is within a modest multiple of the tolerance. Its square root is a generous one."""
        if place is None:
            return
        if isinstance(error, np.ndarray) or isinstance(tolerance, np.ndarray):
            if not np.size(error) or not np.all(np.less_equal(0, error) & np.less_equal(error, tolerance)):
                return
            if 0 < np.max(tolerance) <= _LOOSEST_TOLERANCE and np.any(error) and not np.all(error):
                self._zero_residual(place, np.equal(error, 0), np.max(tolerance) ** 0.25)
            error, tolerance = np.max(error), np.max(tolerance)
        error, tolerance = float(error.real), float(tolerance.real)
        is_tight = 0 <= error <= tolerance <= _LOOSEST_TOLERANCE and tolerance > 0
        if not (is_tight or (tolerance == 1 and 0 <= error < _AT_REST)):
            return
        residual, power = self._under_magnitude(place)
        if is_tight and not error and residual is place:
            self._zero_residual(place, True, tolerance**0.25)  # the sizes may be squares
        if is_tight:
            residual = place if power == 1 and error else residual
            self._suspect([residual], np.ones(residual.shape) / tolerance ** (0.5 / power), _TOLERANCE)
        elif residual is not place:  # step control, which measures an error in units of its tolerance
            self._suspect([residual], np.ones(residual.shape) * _AT_REST, _TOLERANCE)

    def _closes_band(self, residual: Any, bound: Any, place: Place | None) -> bool:
        """Whether it is the second half of `-tol < r < tol`, and both hold."""
        is_tight = isinstance(bound, _REALS) and 0 < math.fabs(bound) <= _LOOSEST_TOLERANCE
        if place is None or not is_tight or not np.all(abs(residual) <= abs(bound)):
            return False
        last, self._last_bound = self._last_bound, bound
        return bool(bound == -last)

    def _implied_tolerance(self, size: Any, limit: Any, place: Place | None) -> None:
        """That of `log10(norm) < -12`, or of `abs(r) / (atol + rtol * abs(u)) < 1`."""
        if place is None or not isinstance(limit, _REALS):
            return
        steps = self._tape.steps
        if found := under_logarithm(place, steps):
            residual, factor = found
            is_met = factor != 0 and size / factor <= limit / factor <= math.log(_LOOSEST_TOLERANCE)
            tolerance = math.exp(limit / factor) if is_met else 0
        elif limit == 1 and np.all(np.abs(size) <= 1) and (found := in_units(place, steps)):
            residual, tolerance = found
        else:
            return
        if tolerance:
            self._suspect([residual], np.ones(residual.shape) / tolerance**0.25, _TOLERANCE)
            self._zero_residual(residual, True, tolerance**0.25)

    def _zero_residual(self, size: Place, mask: Any, allowance: float) -> None:
        """These entries of a size are zero, where it has no slope. What it measures may have."""
        for measured, entries in measured_by(size, mask, self._tape.steps):
            shape = np.broadcast_shapes(np.shape(entries), measured.shape)
            self._suspect([measured], np.broadcast_to(entries, shape) / allowance, _TOLERANCE)
        source = unscaled(size, self._tape.steps)
        for gauge in [gauge for zero, gauge in self._zeros if zero is source]:
            self.met(gauge(), allowance)

    def _under_magnitude(self, place: Place) -> tuple[Place, float]:
        """What `place` is the size of, and to which power. At zero, sizes have no slope."""
        current, power = place, 1.0
        for step in islice(reversed(self._tape.steps), RECENT):
            if not (isinstance(step, LinearStep) and step.dependences and _is_same(step.result, current)):
                continue
            operands = [dependence.operand for dependence in step.dependences]
            is_product = step.name in ("fmul", "dot") and len(operands) == 2
            if step.name == "square" or (is_product and _is_same(*operands)):
                return operands[0], 2 * power
            if step.name == "fabs":
                return operands[0], power
            if step.name not in (*_KEEPS_MAGNITUDE, "sqrt"):
                break
            current, power = operands[0], power / 2 if step.name == "sqrt" else power
        return place, 1.0

    def _culprit(self, suspects: Sequence[Suspect], inputs: Sequence[Place], values: Sequence[Any]) -> Suspect | None:
        self._tape.is_probing = True
        for suspect in suspects:
            suspect.is_probed = True
        try:
            slopes = self._tape.pull([], inputs)
        finally:
            self._tape.is_probing = False
            for suspect in suspects:
                suspect.is_probed = False
        if not any(np.any(np.abs(slope) * size > 1) for slope, size in _paired_fields(slopes, values)):
            return None
        if len(suspects) == 1:
            return suspects[0]
        half = len(suspects) // 2
        return self._culprit(suspects[:half], inputs, values) or self._culprit(suspects[half:], inputs, values)


def _deciding_frame() -> FrameType:
    """A comparison inside NumPy, as in `allclose`, is its caller's."""
    frames = followed_frames()
    first = next(frames)
    if package_of(first.f_globals) not in ("numpy", "irad"):
        return first
    return next((frame for frame in frames if package_of(frame.f_globals) not in ("numpy", "irad")), first)


def may_end_loop() -> bool:
    """Whether what is being computed may."""
    site = site_of(_deciding_frame())
    use = site if site.is_in_loop else use_of_verdict()
    return use is not None and use.may_end_loop


def use_of_verdict() -> CodeSite | None:
    """Where the outcome of a test is acted on, and not just returned. None if it only decides whether to raise."""
    for frame in followed_frames():
        site = site_of(frame)
        if package_of(frame.f_globals) not in ("numpy", "irad") and (site.is_in_loop or not site.gives_verdict):
            return None if site.only_validates else site
    return None


def _is_same(first: Place, second: Place) -> bool:
    first, second = (place.region if isinstance(place, Entries) else place for place in (first, second))
    return first is second or (
        isinstance(first, Region) and isinstance(second, Region) and first.buffer is second.buffer
    )


def _paired_fields(derivatives: Sequence[Any], values: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each derivative, with the sizes by which its input may be expected to move."""
    return [
        (part, np.where(field == 0, 1, np.abs(field)))
        for derivative, value in zip(derivatives, values, strict=True)
        if derivative is not None
        for part, field in zip(float_fields(derivative), float_fields(value), strict=True)
    ]
