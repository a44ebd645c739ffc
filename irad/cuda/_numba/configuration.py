"""Reads `kernel[grid, block, stream, shared]` and `kernel.forall(n)`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from numba.cuda.dispatcher import CUDADispatcher, ForAll, _LaunchConfiguration

from ..._errors import definition_of, refusal
from ...passes.gpu.interface import Geometry

ConfiguredKernel = _LaunchConfiguration
_FORALL_BLOCK = 128


def is_configured(function: Any) -> bool:
    return isinstance(function, _LaunchConfiguration | ForAll)


@dataclass(frozen=True)
class Configuration:
    configured: Any
    kernel: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    stream: Any
    shared_bytes: int
    follow_path: bool = False
    """The option, for the derivative of this launch."""

    @classmethod
    def of(cls, configured: Any) -> "Configuration":
        if isinstance(configured, ForAll):
            block = configured.thread_per_block or _FORALL_BLOCK
            if not configured.ntasks:
                raise ValueError("irad cannot launch a kernel for no tasks")
            grid = -(-configured.ntasks // block)
            configured = configured.dispatcher[grid, block, configured.stream, configured.sharedmem]
        if isinstance(configured, CUDADispatcher):
            advice = f"Write {configured.__name__}[grid, block]. For a device function, use irad.grad inside a kernel."
            raise refusal("this kernel has no launch configuration", advice, definition_of(configured.py_func))
        if not isinstance(configured, _LaunchConfiguration):
            raise TypeError(f"expected a configured kernel such as kernel[grid, block], not {configured!r}")
        kernel = configured.dispatcher
        if kernel.targetoptions.get("device") or kernel.extensions:
            problem = "a device function, or a kernel with `extensions`, cannot be launched by irad"
            raise refusal(problem, "Call it from a plain kernel.", definition_of(kernel.py_func))
        grid, block = (tuple(map(int, extents)) for extents in (configured.griddim, configured.blockdim))
        return cls(configured, kernel, grid, block, configured.stream, int(configured.sharedmem))

    @property
    def threads(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)

    @property
    def on_default_stream(self) -> "Configuration":
        if not self.stream:
            return self
        moved = Configuration.of(self.kernel[self.grid, self.block, 0, self.shared_bytes])
        return replace(moved, follow_path=self.follow_path)

    @property
    def geometry(self) -> Geometry:
        used = [axis for axis, extents in enumerate(zip(self.grid, self.block, strict=True), 1) if max(extents) > 1]
        return Geometry(max(used, default=1), self.block)

    def signature_for(self, args: Sequence[Any]) -> tuple[Any, ...]:
        return accepted_signature(self.kernel, tuple(map(self.kernel.typeof_pyval, args)))


def accepted_signature(kernel: Any, signature: tuple[Any, ...]) -> tuple[Any, ...]:
    """A kernel with declared signatures converts its arguments to one of those."""
    if kernel._can_compile or signature in kernel.overloads:
        return signature
    declared = [overload.signature for overload in kernel.overloads.values()]
    if (chosen := kernel.typingctx.resolve_overload(kernel.__name__, declared, signature, {})) is None:
        raise TypeError(f"{kernel.__name__} has no signature for the arguments {signature}")
    return tuple(chosen.args)
