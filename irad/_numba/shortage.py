"""The error of a derivative whose tape found no room."""

import ctypes

from .._errors import IradError, refusal
from ..passes.shortage import Shortage, Site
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
    loop = _site(shortage.site).loop
    problem = f"the tape {'of this loop' if loop else 'for the reverse sweep'} would outgrow the memory available"
    advice = (
        'Give grad, value_and_grad or vjp a tape_limit that fits, such as tape_limit="256MB". '
        "irad then stores checkpoints, and recomputes the rest."
    )
    return refusal(problem, advice, loop)
