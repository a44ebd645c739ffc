"""Refuses a search that `roots` cannot mend, if it has closed in on a comparison whose gap has not lost its derivative.

A comparison holds within about `gap / dgap` of the inputs. Where the path has the answer's slope, both shrink together.
"""

import math

from ..calculus.formula import call, where
from ..ir.ops import Op, Var
from ..ir.types import F64
from ..ir.values import FALSE, Value, const
from .gaps import NEGLIGIBLE, ROUNDING, Gap
from .probe import Probe
from .refusals import SEARCH, Verdicts
from .relays import read_record, relay
from .suspects.dependences import Comparison
from .suspects.searches import Search
from .terms import all_of, at_most, get, largest, put, raise_flag, started

_ZERO, _NONE = const(F64, 0), const(F64, math.inf)


def gaps_of(search: Search) -> list[tuple[Comparison, Gap]]:
    """An interpolating search makes many comparisons, of which only those of its function's values count."""
    if search.is_blind or not search.evaluations:
        return [(each, Gap(each.left, each.right)) for each in search.comparisons]
    if search.interpolates_extremum:
        return [(test, Gap(test.left, test.right)) for test in {each.comparison: None for each in search.evaluations}]
    return [(each.comparison, Gap(each.left, each.right)) for each in search.evaluations if each.is_root]


def relay_gaps(search: Search, probe: Probe) -> dict[Op, Value]:
    """Of those in other functions. Gives the record of each call."""
    tree = search.scope.dependences.tree(search.scope.loop)
    gaps = [(comparison, gap) for comparison, gap in gaps_of(search) if _maker(comparison, gap) not in tree.region]
    return relay([(_place(comparison, gap, probe), gap) for comparison, gap in gaps], search.scope, probe)


def check_search(search: Search, records: dict[Op, Value], probe: Probe, verdicts: Verdicts) -> None:
    if not (gaps := gaps_of(search)):
        return
    rewriter, loop = verdicts.rewriter, search.scope.loop
    ahead, first = rewriter.before(loop), rewriter.at_start(loop.body)
    closest, its_derivative = started(first, _NONE), started(first, _ZERO)
    peak, doubt = started(ahead, _ZERO), started(ahead, FALSE)
    readings = [read_record(rewriter.after(call), record) for call, record in records.items()]
    for comparison, gap in gaps:
        if _maker(comparison, gap) in search.scope.dependences.tree(loop).region:
            builder = rewriter.after(_place(comparison, gap, probe))
            readings.append((gap.size(builder), gap.derivative(builder, probe, ROUNDING)))
    for size, derivative in readings:
        builder = size.builder
        is_closer = all_of(size > 0, size < get(builder, closest))
        put(closest, where(is_closer, size, get(builder, closest)))
        put(its_derivative, where(is_closer, derivative, get(builder, its_derivative)))
        put(peak, largest(get(builder, peak), derivative))

    end = rewriter.after(loop.body.ops[-1])
    size, derivative = get(end, closest), get(end, its_derivative)
    is_known = size < math.inf
    if search.is_blind or search.interpolates_extremum:
        # Near an extremum both end as rounding noise. So any iteration counts, but not one small gap alone.
        last, before_last, widest = (started(ahead, _ZERO) for _ in range(3))
        latest = where(is_known, size, get(end, last))
        size = largest(latest, get(end, last), get(end, before_last))
        put(before_last, get(end, last))
        put(last, latest)
        has_narrowed = at_most(size, 1e-3 * put(widest, largest(get(end, widest), size)))
        is_open = all_of(has_narrowed, derivative > 30 * size)
        if search.is_blind:
            raise_flag(doubt, is_open)
        else:  # a later interpolation may still bring the slope
            put(doubt, where(derivative > 0, is_open, get(end, doubt)))
    else:
        highest = get(end, peak)
        allowed = largest(1e3 * size, call("sqrt", size * highest), 10 * NEGLIGIBLE.of(gaps[0][1].left) * highest)
        put(doubt, where(is_known, derivative > allowed, get(end, doubt)))
    verdicts.refuse_if(get(rewriter.after(loop), doubt), loop, SEARCH, gaps[0][0].location)


def _maker(comparison: Comparison, gap: Gap) -> Op:
    """The comparison, or the operation that gives a function's value for a later iteration to compare."""
    if gap.left in (comparison.left, comparison.right):
        return comparison.op
    assert isinstance(gap.left, Var) and gap.left.op is not None
    return gap.left.op


def _place(comparison: Comparison, gap: Gap, probe: Probe) -> Op:
    """After which the gap and its tangent are known."""
    op = _maker(comparison, gap)
    return op if op is comparison.op else probe.ends.get(op, op)
