"""Puts a stand-in beneath numba-cuda, in place of the driver and the GPU."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, Protocol
from unittest.mock import patch

import numpy as np
from numba import cuda
from numba.cuda.args import ArgHint
from numba.cuda.cudadrv import devices, driver
from numba.cuda.dispatcher import CUDADispatcher, ForAll, _Kernel

from .._views import View
from .configuration import Configuration

WITHOUT_GPU = (8, 0)
_MEMORY = 16 << 30
_ATTRIBUTES = {  # those of an A100
    **dict.fromkeys(["MAX_THREADS_PER_BLOCK", "MAX_BLOCK_DIM_X", "MAX_BLOCK_DIM_Y"], 1024),
    **dict.fromkeys(["MAX_GRID_DIM_Y", "MAX_GRID_DIM_Z"], 65535),
    **dict.fromkeys(["MAX_REGISTERS_PER_BLOCK", "MAX_REGISTERS_PER_MULTIPROCESSOR", "TOTAL_CONSTANT_MEMORY"], 65536),
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 163 * 1024,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_THREADS_PER_MULTI_PROCESSOR": 2048,
    "MULTIPROCESSOR_COUNT": 108,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
    "WARP_SIZE": 32,
}
_RELEASES = re.compile("Free|Destroy|Unload|Unregister")
_event_handles = count(1)
_beneath: list[bool] = []  # for each stand-in in place, whether there is a real GPU


class Machine(Protocol):
    @property
    def driver(self) -> object:
        """Has functions of the CUDA driver as its methods."""

    def allocate(self, size: int) -> View: ...

    def adopt(self, array: Any) -> None:
        """Lets the device reach a host array."""

    def open_stream(self, handle: int | None) -> int:
        """A new one, or the external one with this handle."""

    def launch(self, configuration: Configuration, args: Sequence[Any]) -> None: ...

    def unsupported(self, name: str) -> Exception: ...


def has_gpu() -> bool:
    """Whether there is a real one. `cuda.is_available` counts a stand-in."""
    return _beneath[0] if _beneath else bool(cuda.is_available())


@contextlib.contextmanager
def standing_in(machine: Machine) -> Iterator[None]:
    """For all threads. Afterwards numba-cuda is as it was."""
    is_real = has_gpu()
    context = _Context(machine, tuple(cuda.get_current_device().compute_capability) if is_real else WITHOUT_GPU)
    unbound: list[Any] = []

    def launch(configured: Any, *args: Any) -> None:
        if not isinstance(configured, ForAll) or configured.ntasks:
            machine.launch(Configuration.of(configured), [a.value if isinstance(a, ArgHint) else a for a in args])

    def missing(real: Any, name: str) -> Any:
        if is_real and _RELEASES.search(name):  # what the real GPU holds may be collected meanwhile
            return real._cuda_python_wrap_fn(name)
        raise machine.unsupported(name) if name.startswith("cu") else AttributeError(name)

    def get_device(number: int = 0) -> Any:
        return context.device

    state = {name: value for name, value in vars(driver.driver).items() if not name.startswith("cu")}
    state |= {name: getattr(machine.driver, name) for name in dir(machine.driver) if name.startswith("cu")}
    state |= {"is_initialized": True, "initialization_error": None, "cuMemHostGetDevicePointer": _device_pointer}
    state |= {"get_device": get_device, "get_device_count": lambda: 1}
    patches: list[Any] = [
        patch.dict(vars(driver.driver), state, clear=True),
        patch.object(driver.Driver, "__getattr__", missing),
        patch.object(devices._DeviceList, "lst", [context.device]),
        patch.object(devices._DeviceList, "current", context.device),
        patch.object(devices._Runtime, "ensure_context", contextlib.nullcontext),
        patch.object(devices._Runtime, "get_or_create_context", lambda _, number: context.on(number)),
        patch.object(devices._Runtime, "reset", lambda _: context.synchronize()),
        patch.object(_Kernel, "bind", lambda kernel: unbound.append(kernel)),
        patch.object(CUDADispatcher, "call", lambda _, args, configured: launch(configured, *args)),
        patch.object(ForAll, "__call__", launch),
    ]
    with contextlib.ExitStack() as stack:
        if is_real:  # a kernel that was compiled meanwhile may be launched on the GPU later
            stack.callback(lambda: [kernel.bind() for kernel in unbound])
        _beneath.append(is_real)
        stack.callback(_beneath.pop)
        for each in patches:
            stack.enter_context(each)
        yield


def _device_pointer(host_pointer: int, flags: int) -> Any:
    return driver.binding.CUdeviceptr(host_pointer)


class _Device(driver.Device):
    id = 0
    name = "irad's emulator"
    uuid = "GPU-00000000-0000-0000-0000-000000000000"

    def __init__(self, context: "_Context", compute_capability: tuple[int, ...]) -> None:
        self.primary_context = context
        self.compute_capability = compute_capability

    def __getattr__(self, name: str) -> int:
        if not name.isupper():
            raise AttributeError(name)
        return _ATTRIBUTES.get(name, 0)

    def __enter__(self) -> None:
        """As in `with cuda.gpus[0]`."""

    def __exit__(self, *_: object) -> None:
        pass

    def reset(self) -> None:
        self.primary_context.synchronize()


class _Stream(driver.Stream):
    def add_callback(self, callback: Callable[[Any, int, Any], None], arg: Any = None) -> None:
        callback(self, 0, arg)


class _Deallocations:
    def clear(self) -> None:
        """Python frees the memory, so none is ever pending."""


class _Context:
    def __init__(self, machine: Machine, compute_capability: tuple[int, ...]) -> None:
        self._machine = machine
        self.device = _Device(self, compute_capability)
        self.deallocations = _Deallocations()

    def __getattr__(self, name: str) -> Any:
        raise self._machine.unsupported(name) if hasattr(driver.Context, name) else AttributeError(name)

    def on(self, number: int | None) -> "_Context":
        if number:
            raise IndexError(f"the emulator has one device, so none has the number {number}")
        return self

    def memalloc(self, size: int) -> Any:
        memory = self._machine.allocate(size)
        return driver.MemoryPointer(self, driver.binding.CUdeviceptr(memory.address), size, owner=memory)

    def memhostalloc(self, size: int, mapped: bool = False, portable: bool = False, wc: bool = False) -> Any:
        memory = self._machine.allocate(size)
        return self._pin(memory, memory.address, size, mapped)

    def memallocmanaged(self, size: int, attach_global: bool = True) -> Any:
        return self.memhostalloc(size, mapped=True)

    def mempin(self, owner: Any, pointer: int, size: int, mapped: bool = False) -> Any:
        self._machine.adopt(np.asarray(owner))
        return self._pin(owner, pointer, size, mapped)

    def _pin(self, owner: Any, pointer: int, size: int, mapped: bool) -> Any:
        if not mapped:
            return driver.PinnedMemory(self, pointer, size, owner=owner)
        memory = driver.MappedMemory(self, pointer, size, owner=owner)
        handed_out = memory.own()
        handed_out.kept = memory  # it refers to that only weakly
        return handed_out

    def create_stream(self) -> Any:
        return _Stream(driver.binding.CUstream(self._machine.open_stream(None)))

    def create_external_stream(self, handle: int) -> Any:
        return _Stream(driver.binding.CUstream(self._machine.open_stream(handle)), external=True)

    def get_default_stream(self) -> Any:
        return self.create_external_stream(0)

    def get_legacy_default_stream(self) -> Any:
        return self.create_external_stream(int(driver.binding.CU_STREAM_LEGACY))

    def get_per_thread_default_stream(self) -> Any:
        return self.create_external_stream(int(driver.binding.CU_STREAM_PER_THREAD))

    def create_event(self, timing: bool = True) -> Any:
        return driver.Event(driver.binding.CUevent(next(_event_handles)))

    def synchronize(self) -> None:
        driver.driver.cuCtxSynchronize()

    reset = synchronize

    def get_memory_info(self) -> Any:
        return driver.MemoryInfo(_MEMORY, _MEMORY)

    def defer_cleanup(self) -> Any:
        return contextlib.nullcontext()
