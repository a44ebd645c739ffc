"""The error of a derivative whose tape found no room."""

import ctypes

from .._errors import IradError, refusal
from ..passes.codegen.shortage import DIVERGED, Shortage, Site
from .link import runtime_address


class TapeMemoryError(IradError, MemoryError):
    """Compiled code raises it without arguments, and it words what the runtime has noted."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(args or _explain(_latest()).args))


def _latest() -> Shortage:
    return Shortage(*(ctypes.c_int64 * len(Shortage._fields)).from_address(runtime_address("irad_shortage")))


def _site(address: int) -> Site:
    return Site.parse(ctypes.string_at(address)) if address else Site(None)


def _explain(shortage: Shortage) -> IradError:
    culprit = _site(shortage.culprit)
    if shortage.limit == DIVERGED:
        problem = "this loop took another course when it was run again from a checkpoint"
        return refusal(problem, "Let nothing else change its data meanwhile, or leave out tape_limit.", culprit.loop)
    if shortage.enough:
        return _unmet(shortage, culprit)
    loop = _site(shortage.site).loop
    problem = f"the tape {'of this loop' if loop else 'for the reverse sweep'} would outgrow the memory available"
    advice = (
        'Give grad, value_and_grad or vjp a tape_limit that fits, such as tape_limit="256MB". '
        "irad then stores checkpoints, and recomputes the rest."
    )
    return refusal(problem, advice, loop)


def _unmet(shortage: Shortage, culprit: Site) -> IradError:
    if shortage.enough > 0:
        advice = f'tape_limit="{_rounded_up(shortage.enough)}" would do.'
    else:
        advice = f"It stopped at {-shortage.enough:,} bytes, so only a tape_limit above that would do."
    problem = f"a tape_limit of {shortage.limit:,} bytes cannot be met"
    if culprit.obstacle:
        advice = str(refusal(f"irad cannot checkpoint it: {culprit.obstacle}.", advice, culprit.obstacle_location))
    if culprit.loop:
        problem += " by this loop"
        if not culprit.obstacle:
            problem += ", which needs room for one iteration and some checkpoints"
    return refusal(problem, advice, culprit.loop)


def _rounded_up(size: int) -> str:
    """To two digits."""
    step = 10 ** max(len(str(size)) - 2, 0)
    size = -(-size // step) * step
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:g}{('B', 'kB', 'MB', 'GB', 'TB')[power]}"
