"""The threads of one block, each with a stack of its own."""

import ctypes
from collections.abc import Sequence
from functools import cache

import numpy as np

from ...passes.gpu.host import REGISTERS, Field
from ...passes.gpu.interface import WARP
from .program import HostProgram

_CONTEXT_WORDS = 1024  # more than a ucontext_t takes on x86-64 or AArch64
_STACK_START, _STACK_SIZE = 2, 4  # its words `uc_stack.ss_sp` and `uc_stack.ss_size`, on both
_STACK_BYTES = 1 << 17


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class Fibers:
    def __init__(self, program: HostProgram, grid: Sequence[int], block: Sequence[int]) -> None:
        self.program, self.grid, count = program, grid, int(np.prod(block))
        self.records = np.zeros((count, Field.COUNT), np.int64)
        self.contexts = np.zeros((count + 1, _CONTEXT_WORDS), np.int64)
        self.stacks = np.empty((count, _STACK_BYTES + 2 * program.local_bytes), np.uint8)
        numbers = np.arange(count)
        self.addresses = self.records.ctypes.data + numbers * self.records.strides[0]
        starts = self.stacks.ctypes.data + numbers * self.stacks.strides[0]
        self.records[:, Field.NUMBER] = numbers
        self.records[:, Field.CONTEXT] = self.contexts.ctypes.data + numbers * self.contexts.strides[0]
        self.records[:, Field.STACK], self.records[:, Field.STACK + 1] = starts, starts + self.stacks.shape[1]
        self._set("tid.x", np.column_stack(np.unravel_index(numbers, block, order="F")))
        self._set("ntid.x", np.array([block]))
        self._set("nctaid.x", np.array([grid]))
        self._set("laneid", np.column_stack([numbers % WARP, np.full(count, WARP), (1 << numbers % WARP) - 1]))
        library = _c_library()
        for context, start in zip(self.contexts, starts, strict=False):
            library.getcontext(pointer := ctypes.c_void_p(context.ctypes.data))
            context[[_STACK_START, _STACK_SIZE]] = start, self.stacks.shape[1]
            library.makecontext(pointer, ctypes.c_void_p(program.fiber), 0)
        program.set("scheduler", self.contexts[-1].ctypes.data)

    def _set(self, first_register: str, values: np.ndarray[tuple[int, ...], np.dtype[np.int64]]) -> None:
        start = Field.REGISTERS + REGISTERS.index(first_register)
        self.records[:, start : start + 3] = values

    def start_block(self, number: int) -> None:
        self._set("ctaid.x", np.array([np.unravel_index(number, self.grid, order="F")]))

    def resume(self, threads: Sequence[int]) -> list[list[int]]:
        """Runs the threads in this order, and returns the site and operands of what each asks for next."""
        chosen = self.addresses[threads]
        self.program.resume(chosen.ctypes.data, len(chosen))
        requests: list[list[int]] = self.records[threads, : Field.REPLY].tolist()
        return requests

    def reply(self, threads: Sequence[int], values: Sequence[int] | int) -> None:
        self.records[threads, Field.REPLY] = values
