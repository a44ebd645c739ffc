"""Runs a grid block by block, in a random order of threads, and answers their barriers and warp operations."""

import ctypes
import math
import random
import re
import struct
import sys
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..._errors import refusal
from ...passes.gpu.emit import ACTIVE_MASK, BALLOT, FENCE, MATCH, SYNCWARP
from ...passes.gpu.host import MISALIGNED, EmulatedSite
from ...passes.gpu.interface import PRINT, WARP, Purpose
from .errors import EmulationError, RaceError
from .fibers import Fibers
from .memory import OUT_OF_BOUNDS, MemoryChecker, Stamp

_BARRIER, _SHUFFLE = "llvm.nvvm.barrier.", "llvm.nvvm.shfl.sync."
_UNDEFINED = 0xFFFFFFFF  # part of a NaN, in either precision
_VERBS = ("reads", "writes", "atomically updates")
Request = list[int]  # the site, then the operands


class Scheduler:
    def __init__(self, fibers: Fibers, memory: MemoryChecker, block: Sequence[int], order: random.Random) -> None:
        self.fibers, self.memory, self.block, self.order = fibers, memory, block, order
        self.sites, self.threads = fibers.program.sites, math.prod(block)
        self.block_number = 0
        self.live: list[int] = []  # a mask for each warp
        self.at_barrier: dict[int, Request] = {}
        self.in_warp: dict[tuple[int, str, int], dict[int, Request]] = defaultdict(dict)

    def run(self) -> None:
        blocks = math.prod(self.fibers.grid)
        for number in self.order.sample(range(blocks), blocks):
            self._run_block(number)

    def _run_block(self, number: int) -> None:
        self.block_number = number
        self.fibers.start_block(number)
        self.memory.start_block(number)
        self.live = [(1 << min(WARP, self.threads - first)) - 1 for first in range(0, self.threads, WARP)]
        ready = list(range(self.threads))
        while ready:
            self.order.shuffle(ready)
            requests = zip(ready, self.fibers.resume(ready), strict=True)
            ready = [thread for thread, request in requests if self._accept(thread, request)]
            ready = ready + self._release_warps() or self._release_barrier()

    def _accept(self, thread: int, request: Request) -> bool:
        """Returns whether the thread can go on at once."""
        name, warp = self.sites[request[0]].name, thread // WARP
        if request[0] == 0:
            self.live[warp] &= ~(1 << thread % WARP)
        elif name.startswith(_BARRIER):
            self.at_barrier[thread] = request
        elif name.startswith((_SHUFFLE, BALLOT, MATCH, SYNCWARP)):
            if not request[1] >> thread % WARP & 1:
                raise self._error(f"{self._name(thread)} is missing from the mask that it passes", request[0])
            self.in_warp[warp, name, request[1]][thread] = request
        elif name == ACTIVE_MASK:
            self.in_warp[warp, name, request[0]][thread] = request
        elif name == PRINT:
            _print(request[1], request[2])
        elif not name.startswith((FENCE, "llvm.nvvm.nanosleep")):
            raise self._fault(thread, request)
        return name.startswith((PRINT, FENCE, "llvm.nvvm.nanosleep"))

    def _release_warps(self) -> list[int]:
        released: list[int] = []
        for (warp, name, mask), waiting in list(self.in_warp.items()):
            present = sum(1 << thread % WARP for thread in waiting)
            if name == ACTIVE_MASK or present == mask & self.live[warp]:
                del self.in_warp[warp, name, mask]
                if name == SYNCWARP:
                    self.memory.pass_warp_barrier(list(waiting))
                elif name != ACTIVE_MASK:
                    self._require_one_line(sorted({request[0] for request in waiting.values()}))
                lanes = {thread % WARP: request for thread, request in waiting.items()}
                self.fibers.reply(list(waiting), _warp_replies(name, lanes, present))
                released += waiting
        return released

    def _require_one_line(self, sites: list[int]) -> None:
        """CUDA leaves it undefined, and the analyses follow values only through each shuffle by itself."""
        if len(sites) > 1 and self.fibers.program.code.request.purpose is not Purpose.PLAIN:
            raise self._error("lanes meet in different shuffles or votes, which a derivative cannot follow", *sites[:2])

    def _release_barrier(self) -> list[int]:
        waiting, self.at_barrier = self.at_barrier, {}
        for stuck in self.in_warp.values():
            thread, request = next(iter(stuck.items()))
            raise self._error(f"{self._name(thread)} waits here for a lane of its mask that never comes", request[0])
        sites = sorted({request[0] for request in waiting.values()})
        names = {self.sites[site].name for site in sites}
        if len(names) > 1 or (len(sites) > 1 and "aligned" in names.pop()):
            raise self._error("the threads of a block wait at different barriers", *sites[:2])
        if waiting:
            self.memory.pass_barrier()
            self.fibers.reply(list(waiting), sum(request[2] for request in waiting.values()))
        return list(waiting)

    def _name(self, thread: int, block: int | None = None) -> str:
        numbers = ((thread, self.block), (self.block_number if block is None else block, self.fibers.grid))
        inner, outer = (tuple(map(int, np.unravel_index(number, shape, order="F"))) for number, shape in numbers)
        return f"thread {inner} of block {outer}"

    def _fault(self, thread: int, request: Request) -> EmulationError:
        site, verdict = request[:2]
        if self.sites[site].name == MISALIGNED:
            return self._error(f"{self._name(thread)} uses a misaligned address", site)
        if (use := self.sites[site].use) is None:
            return self._error(f"{self._name(thread)} reaches `{self.sites[site].name}`", site)
        if verdict == OUT_OF_BOUNDS:
            return self._error(f"{self._name(thread)} {_VERBS[use]} out of bounds", site)
        rival = Stamp.of(verdict)
        block, number = divmod(rival.thread, self.threads)
        problem = (
            f"data race: {self._name(thread)} {_VERBS[use]} an address that {self._name(number, block)} "
            f"{_VERBS[self.sites[rival.site].use or 0]}, with no barrier between them"
        )
        return RaceError(*self._error(problem, site, rival.site).args)

    def _error(self, problem: str, *sites: int) -> EmulationError:
        return EmulationError("\n\n".join([problem, *filter(None, (_source(self.sites[site]) for site in sites))]))


def _source(site: EmulatedSite) -> str:
    return str(refusal("", "", site.location))


def _warp_replies(name: str, lanes: dict[int, Request], present: int) -> list[int] | int:
    if name == BALLOT:
        return sum(request[2] << lane for lane, request in lanes.items())
    if name.startswith(MATCH):
        agreeing: dict[int, int] = defaultdict(int)
        for lane, request in lanes.items():
            agreeing[request[2]] |= 1 << lane
        return [agreeing[request[2]] for request in lanes.values()]
    if not name.startswith(_SHUFFLE):
        return present
    mode, replies = name.removeprefix(_SHUFFLE).partition(".")[0], []
    for lane, request in lanes.items():
        operand = request[3] % WARP
        source = {"idx": operand, "up": lane - operand, "down": lane + operand, "bfly": lane ^ operand}[mode]
        source = source if 0 <= source < WARP else lane
        replies.append(lanes[source][2] if source in lanes else _UNDEFINED)
    return replies


def _print(template: int, values: int) -> None:
    """As `vprintf`, for the conversions that numba-cuda writes."""
    offset = 0

    def convert(found: re.Match[str]) -> str:
        nonlocal offset
        code = {"lld": "q", "llu": "Q", "d": "i", "f": "d", "s": "P"}[found[1]]
        size = struct.calcsize(code)
        offset += -offset % size + size
        (value,) = struct.unpack(code, ctypes.string_at(values + offset - size, size))
        return ctypes.string_at(value).decode() if code == "P" else f"{value:f}" if code == "d" else str(value)

    sys.stdout.write(re.sub(r"%(ll[du]|[dfs])", convert, ctypes.string_at(template).decode()))
