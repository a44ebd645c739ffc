"""Keeps what a derivative notes about its NaNs and infinities, and words the error."""

import ctypes
import math
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import llvmlite.binding as llvm

from ..._errors import IradError, refusal
from ...passes.ad.nan_origins import MOST_OPERANDS, NOTE, NanSite, RuleCall
from ...passes.ir.ops import Location

_QUIET_NAN = 0x7FF8 << 48
_SHIFT, _NUMBER_BITS = 29, 22  # those that a float32 keeps too
_MOST_RECORDS = 100_000  # beyond that, the latest record of a site stands for the next

PROBLEM = "this derivative is NaN or infinite"
_ADVICE = "Keep the operands away from this point, or give the function around it a rule with @irad.defvjp."


@dataclass(frozen=True)
class _Record:
    site: NanSite
    result: float
    operands: Sequence[float]

    def __str__(self) -> str:
        numbers, operation = list(map(repr, self.operands)), self.site.operation
        return f"{operation}({', '.join(numbers)})" if operation[0].isalpha() else f" {operation} ".join(numbers)


@dataclass
class Records:
    """Of one run."""

    sites: Sequence[object]
    records: list[_Record] = field(default_factory=list)
    latest: dict[int, int] = field(default_factory=dict)
    infinities: dict[tuple[int, float], _Record] = field(default_factory=dict)
    """The first of each sign from each site, since an infinity has no bits to spare."""

    def note(self, number: int, result: float, operands: Sequence[float]) -> float:
        site = self.sites[number]
        assert isinstance(site, NanSite)
        record = _Record(site, result, operands[: site.operand_count])
        if inherited := next(filter(self._record_of, record.operands), None):
            return inherited
        if math.isinf(result) and not site.is_slope:
            self.infinities.setdefault((number, result), record)
            return result
        if len(self.records) < _MOST_RECORDS or number not in self.latest:
            self.records.append(record)
            self.latest[number] = len(self.records)
        return float(struct.unpack("d", struct.pack("Q", _QUIET_NAN | self.latest[number] << _SHIFT))[0])

    def _record_of(self, value: float) -> _Record | None:
        number = struct.unpack("Q", struct.pack("d", value))[0] >> _SHIFT & (1 << _NUMBER_BITS) - 1
        return self.records[number - 1] if math.isnan(value) and 0 < number <= len(self.records) else None

    def error_for(self, value: float, definition: Location | None) -> IradError:
        """For one of the numbers in the derivative."""
        record = self._record_of(value)
        if record is None:
            return self._without_record(definition)
        cause = f"the slope of {record} makes it {record.result}" if record.site.is_slope else f"{record} is nan"
        advice = _ADVICE
        if any(map(math.isnan, record.operands)):
            advice = "That NaN comes from an argument, a global variable or a function with a rule."
        elif sources := [each for (_, result), each in self.infinities.items() if result in record.operands]:
            shown = (refusal(f"{each} is {each.result}", "", each.site.location) for each in sources[:3])
            advice = "\n\n".join(["Such an infinity arose earlier:", *map(str, shown), advice])
        return refusal(f"{PROBLEM}, because {cause}", advice, record.site.location or definition)

    def _without_record(self, definition: Location | None) -> IradError:
        calls = list(
            dict.fromkeys(site.location for site in self.sites if isinstance(site, RuleCall) and site.location)
        )
        others = "a tangent or cotangent that was passed in, or a sum of derivatives that has overflowed"
        if not calls:
            return refusal(f"{PROBLEM}, though no operation's slope is", f"Look for {others}.", definition)
        more = [str(refusal("or of this one:", "", location)) for location in calls[1:]]
        advice = "\n\n".join([*more, f"If not, look for {others}."])
        return refusal(f"{PROBLEM}. It seems to come from the rule of this call:", advice, calls[0])


class _Running(threading.local):
    records: Records


running = _Running()

_callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, *[ctypes.c_double] * (1 + MOST_OPERANDS))(
    lambda site, result, *operands: running.records.note(site, result, operands)
)
llvm.add_symbol(NOTE, ctypes.cast(_callback, ctypes.c_void_p).value)
