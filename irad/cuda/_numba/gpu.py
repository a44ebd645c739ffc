# mypy: disable-error-code="untyped-decorator"
"""A real GPU, through numba-cuda's driver, linker and memory manager."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver
from numba.cuda.dispatcher import LaunchConfig, launch

from ...passes.gpu.ptx import entry_name
from .._compile import CompiledKernel
from .._views import Mirror, View
from .arrays import device_array, pointer_to, view_of
from .configuration import Configuration
from .pool import POOL, allocate_unpooled
from .streams import borrowed, handle_of, order

_ALWAYS_ALLOWED = 48 * 1024  # of shared memory; a kernel has to ask for more
_HELPER_BLOCK, _MOST_HELPER_BLOCKS = 256, 2048


@cuda.jit
def _copy(target: Any, source: Any) -> None:
    for i in range(cuda.grid(1), target.size, cuda.gridsize(1)):
        target.flat[i] = source.flat[i]


@cuda.jit
def _add(target: Any, source: Any) -> None:
    for i in range(cuda.grid(1), target.size, cuda.gridsize(1)):
        target.flat[i] += source.flat[i]


@cuda.jit
def _scatter(memory: Any, first: int, steps: tuple[int, ...], source: Any) -> None:
    """Adds to an array whose entries share memory."""
    for i in range(cuda.grid(1), source.size, cuda.gridsize(1)):
        rest, offset = i, first
        for axis in range(source.ndim - 1, -1, -1):
            offset += rest % source.shape[axis] * steps[axis]
            rest //= source.shape[axis]
        cuda.atomic.add(memory, offset, source.flat[i])


@cuda.jit
def _fill(target: Any, value: Any) -> None:
    for i in range(cuda.grid(1), target.size, cuda.gridsize(1)):
        target.flat[i] = value


@cuda.jit
def _hash(total: Any, words: Any) -> None:
    """Sums a bijection of each word and its place, so any change of one word shows."""
    part = np.uint64(0)
    for i in range(cuda.grid(1), words.size, cuda.gridsize(1)):
        mixed = (np.uint64(words[i]) + (np.uint64(i + 1) << np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        part += mixed ^ (mixed >> np.uint64(29))
    if part:
        cuda.atomic.add(total, 0, part)


class Gpu:
    def __init__(self, stream: Any) -> None:
        self.context = cuda.current_context()
        self.handle = handle_of(stream)
        self.stream = borrowed(self.handle)

    def view(self, array: Any) -> View | None:
        return view_of(array)

    def as_array(self, view: View) -> Any:
        return device_array(view, self.stream)

    def export(self, view: View, like: Any = None) -> Any:
        """A copy outside the pool, as the user may take it to any stream. It names none, as it may outlive this one."""

        def copy(span: View) -> View:
            memory = allocate_unpooled(self.context, span.size)
            self.copy(fresh := View.of_bytes(memory.device_ctypes_pointer.value, span.size, memory), span)
            return fresh

        exported = device_array(Mirror([view], copy)[view], 0)
        order(self.handle, 0)
        return exported

    def allocate(self, size: int) -> View:
        return POOL.allocate(self.context, self.handle, size)

    def upload(self, span: View) -> View:
        fresh = self.allocate(span.size)
        driver.host_to_device(pointer_to(fresh), span.as_numpy(), span.size, self.stream)
        return fresh

    def download(self, span: View) -> View:
        host = np.empty(span.size, np.uint8)
        driver.device_to_host(host, pointer_to(span), span.size, self.stream)
        if self.stream:
            self.stream.synchronize()
        return View.of_host(host)

    def copy(self, target: View, source: View) -> None:
        if not target.size:
            return
        if target.is_dense and source.dtype == target.dtype and source.has_layout_of(target):
            driver.device_to_device(pointer_to(target.span), pointer_to(source.span), target.span.size, self.stream)
        else:
            self._help(_copy, target, source)

    def add(self, target: View, source: View) -> None:
        if not target.size:
            return
        if not target.overlaps_itself:
            self._help(_add, target, source)
            return
        width, memory = target.dtype.itemsize, target.span.as_array(target.dtype)
        steps = tuple(stride // width for stride in target.strides)
        self._help(_scatter, memory, (target.address - memory.address) // width, steps, source)

    def fill(self, target: View, value: Any) -> None:
        if not target.size:
            return
        value = np.array(value).astype(target.dtype)
        if target.is_dense and not any(value.tobytes()):
            driver.device_memset(pointer_to(target.span), 0, target.span.size, self.stream)
        else:
            self._help(_fill, target, value[()])

    def checksum(self, view: View) -> View:
        words = view.span
        if not view.is_dense:
            words = self.allocate(view.nbytes)
            self.copy(words.as_array(view.dtype, view.shape), view)
        width = 1 if words.size % 4 or words.address % 4 else 4
        self.fill(total := self.allocate(8).as_array(np.uint64), 0)
        self._help(_hash, total, words.as_array(f"u{width}"))
        return total

    def _help(self, kernel: Any, *args: Any) -> None:
        entries = max(getattr(arg, "size", 1) for arg in args)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a small grid, which the user did not choose
            configured = kernel[min(entries // _HELPER_BLOCK + 1, _MOST_HELPER_BLOCKS), _HELPER_BLOCK, self.stream]
        configured(
            *(self.as_array(arg.with_shape(arg.shape or (1,))) if isinstance(arg, View) else arg for arg in args)
        )

    def synchronize(self) -> None:
        self.context.synchronize()

    def shared_limit(self) -> int:
        return int(self.context.device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)

    def launch(self, configuration: Configuration, args: Sequence[Any]) -> None:
        configuration.configured(*args)

    def run(
        self,
        code: CompiledKernel,
        shape: Configuration,
        slots: Sequence[np.generic],
        read: Sequence[View],
        written: Sequence[View],
    ) -> None:
        function, layout = self._load(code), code.code.shared
        dynamic = layout.dynamic_bytes(shape.shared_bytes)
        if layout.static_bytes + dynamic > _ALWAYS_ALLOWED:
            attribute = driver.binding.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.driver.cuKernelSetAttribute(attribute, dynamic, function.handle, self.context.device.id)
        launch(
            driver._to_core_stream(self.stream),
            LaunchConfig(grid=shape.grid, block=shape.block, shmem_size=dynamic),
            function.kernel,
            *slots,
        )

    def _load(self, code: CompiledKernel) -> Any:
        """Modules belong to the context, which forgets them when it is reset."""
        cached = code.loaded.get(self.context.device.id)
        if cached is None or cached[0] not in self.context.modules:
            cc, library = tuple(self.context.device.compute_capability), code.capture.library
            linker = driver._Linker(max_registers=code.problem.function.targetoptions.get("max_registers"), cc=cc)
            linker.add_ptx(code.ptx(cc).encode())
            for file in library._linking_files:
                linker.add_file_guess_ext(file)
            known = set(self.context.modules)
            module = self.context.create_module_image(linker.complete(), library._setup_functions, None)
            module.setup()
            (key,) = set(self.context.modules) - known
            cached = code.loaded[self.context.device.id] = key, module.get_function(entry_name(code.code))
        return cached[1]
