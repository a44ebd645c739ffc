"""A pytest plugin that stands in for the CUDA driver, so that numba-cuda's linker and launcher really run.

Device memory is host memory. A launch takes its parameters as the driver would, by the sizes that the loaded cubin
declares, and hands them to the emulator. NUMBA_CUDA_DRIVER names the library built from mock_driver.c.
"""

import ctypes
import gc
import math
import os
import re
import struct
import traceback
from ctypes import c_int, c_uint, c_uint64, c_void_p

import numpy as np

UNSUPPORTED, OUT_OF_MEMORY, LAUNCH_FAILED, INVALID_VALUE = 801, 2, 719, 1
CONTEXT, CAPACITY, ALWAYS_ALLOWED = 0xC0, 1 << 28, 48 * 1024
# The multiprocessors and the threads of each, the compute capability, and the most shared memory.
ATTRIBUTES = {16: 16, 39: 2048, 75: 8, 76: 0, 97: 163 * 1024}
OUT_OF_RESOURCES, REGISTER_FILE = 701, 1 << 16


def give(type, address, value):
    type.from_address(address).value = value


def section(cubin, name):
    table, count, names = struct.unpack_from("<Q", cubin, 40)[0], *struct.unpack_from("<HH", cubin, 60)
    sections = [struct.unpack_from("<I20xQQ4xI", cubin, table + 64 * number) for number in range(count)]
    wanted = f"{name}\0".encode()
    ((_, start, size, info),) = [each for each in sections if cubin.startswith(wanted, sections[names][1] + each[0])]
    return cubin[start : start + size], info


def parameter_sizes(cubin, entry):
    """From the records of kind EIATTR_KPARAM_INFO, or of its second version, in the kernel's .nv.info section."""
    records = re.findall(rb"(?s)\x04([\x17\x45])\x0c\x00\0\0\0\0(.{8})", section(cubin, f".nv.info.{entry}")[0])
    fields = sorted((*struct.unpack("<HHI", record), kind) for kind, record in records)
    return [packed >> 18 if kind == b"\x17" else packed & 0xFFFF for _, _, packed, kind in fields]


def register_count(cubin, entry):
    """Of each thread, with those of the kernel's callees. A warp gets them in steps of 8."""
    return -(-(section(cubin, f".text.{entry}")[1] >> 24) // 8) * 8


class Driver:
    def __init__(self):
        self.memory, self.cubins, self.kernels, self.allowed = {}, [], [], {}
        self.calls = []
        self.launches, self.streams, self.code = [], 0x5000, {}

    def cuDriverGetVersion(self, version, *_):
        give(c_int, version, 12090)

    def cuDeviceGetCount(self, count, *_):
        give(c_int, count, 1)

    def cuDeviceGet(self, number, *_):
        give(c_int, number, 0)

    cuCtxGetDevice = cuKernelGetAttribute = cuPointerGetAttribute = cuDeviceGet

    def cuCtxGetCurrent(self, context, *_):
        give(c_void_p, context, CONTEXT)

    cuDevicePrimaryCtxRetain = cuCtxGetCurrent

    def cuStreamGetCtx(self, stream, context, *_):
        give(c_void_p, context, CONTEXT)

    def cuDeviceGetAttribute(self, value, attribute, *_):
        give(c_int, value, ATTRIBUTES.get(c_int(attribute).value, 0))

    def cuDeviceGetName(self, name, *_):
        ctypes.memmove(name, b"mock of a GPU\0\0\0", 16)

    cuDeviceGetUuid = cuDeviceGetName

    def cuMemGetInfo(self, free, total, *_):
        give(c_uint64, free, CAPACITY)
        give(c_uint64, total, CAPACITY)

    def cuMemAlloc(self, address, size, *_):
        if size > CAPACITY:
            return OUT_OF_MEMORY
        block = np.full(size // 8 + 1, -1).view(np.uint8)[:size]
        self.memory[block.ctypes.data] = block
        give(c_void_p, address, block.ctypes.data)

    def cuMemFree(self, address, *_):
        del self.memory[address]

    def is_allocated(self, address, size):
        return any(0 <= address - start <= block.size - size for start, block in list(self.memory.items()))

    def copy(self, target, source, size, on_device):
        if on_device != (self.is_allocated(target, size), self.is_allocated(source, size)):
            return INVALID_VALUE
        ctypes.memmove(target, source, size)

    def cuMemcpyHtoD(self, target, source, size, *_):
        return self.copy(target, source, size, (True, False))

    def cuMemcpyDtoH(self, target, source, size, *_):
        return self.copy(target, source, size, (False, True))

    def cuMemcpyDtoD(self, target, source, size, *_):
        return self.copy(target, source, size, (True, True))

    def cuMemsetD8(self, target, value, size, *_):
        assert self.is_allocated(target, size)
        ctypes.memset(target, value & 0xFF, size)

    def cuStreamCreate(self, stream, *_):
        self.streams += 16
        give(c_void_p, stream, self.streams)

    cuEventCreate = cuStreamCreate

    def cuLibraryLoadData(self, library, image, *_):
        table, count = struct.unpack("<Q12xH", ctypes.string_at(image + 40, 22))
        self.cubins.append(ctypes.string_at(image, table + 64 * count))
        give(c_void_p, library, len(self.cubins))

    def cuLibraryGetKernel(self, kernel, library, name, *_):
        entry = ctypes.string_at(name).decode()
        cubin = self.cubins[library - 1]
        self.kernels.append((entry, parameter_sizes(cubin, entry), register_count(cubin, entry)))
        give(c_void_p, kernel, len(self.kernels))

    def cuKernelSetAttribute(self, attribute, value, kernel, *_):
        self.allowed[kernel] = c_int(value).value

    def cuLaunchKernelEx(self, configuration, kernel, parameters, *_):
        from irad.cuda._emulator.device import Emulator
        from irad.cuda._numba.configuration import Configuration
        from irad.cuda._views import View
        from irad.passes.gpu.interface import Controls

        (entry, sizes, registers), numbers = self.kernels[kernel - 1], tuple((c_uint * 7).from_address(configuration))
        if registers * -(-math.prod(numbers[3:6]) // 32) * 32 > REGISTER_FILE:
            return OUT_OF_RESOURCES
        self.launches.append((entry, c_uint64.from_address(configuration + 32).value))
        places = (c_void_p * len(sizes)).from_address(parameters)
        slots = [np.void(ctypes.string_at(place, size)) for place, size in zip(places, sizes, strict=True)]
        compiled = self.code[entry] = self.code.get(entry) or code_of(entry)
        layout, dynamic = compiled.code.shared, numbers[6]
        assert dynamic <= self.allowed.get(kernel, ALWAYS_ALLOWED - layout.static_bytes)
        if entry.startswith("irad_"):
            requested = int(slots[-len(Controls._fields)].view(np.int64))
            assert dynamic == layout.dynamic_bytes(requested)
        else:  # the emulator's code for a plain kernel takes unused shadows and controls too
            requested, unused = dynamic, sum(leaf.has_shadow for leaf in compiled.problem.leaves)
            slots += map(np.int64, [*[0] * unused, *Controls(dynamic, 0, 0, 0, 0, 0)])
        shape = Configuration(None, None, numbers[:3], numbers[3:6], None, requested)
        Emulator(True, 0).run(compiled, shape, slots, [], list(map(View.of_host, list(self.memory.values()))))

    def succeed(self, *_):
        pass

    cuInit = cuCtxPushCurrent = cuCtxPopCurrent = cuCtxSetCurrent = cuCtxSynchronize = succeed
    cuEventRecord = cuEventDestroy = cuStreamWaitEvent = succeed
    cuStreamSynchronize = cuStreamDestroy = cuLibraryUnload = cuDevicePrimaryCtxRelease = succeed


def code_of(entry):
    from numba.cuda.dispatcher import CUDADispatcher

    from irad.cuda._compile import CompiledKernel, compiled_for
    from irad.cuda._problem import DeviceProblem
    from irad.passes.gpu.interface import Purpose
    from irad.passes.gpu.ptx import entry_name
    from irad.passes.interface import Role

    gc.unfreeze()  # conftest.py hides the objects of earlier modules from the collector
    for item in gc.get_objects():
        if type(item) is CompiledKernel and entry_name(item.code) == entry:
            return item
        for signature, kernel in list(item.overloads.items()) if type(item) is CUDADispatcher else ():
            if getattr(kernel, "entry_name", None) == entry:
                return compiled_for(DeviceProblem(item, signature, Purpose.PLAIN, (Role.CONSTANT,) * len(signature)))
    raise KeyError(entry)


driver, functions = Driver(), {}
library = ctypes.CDLL(os.environ["NUMBA_CUDA_DRIVER"], ctypes.RTLD_GLOBAL)


@ctypes.CFUNCTYPE(c_void_p, ctypes.c_char_p)
def find_function(name):
    def call(*args):
        driver.calls.append(name.decode().removesuffix("Async"))
        try:
            return getattr(driver, name.decode().removesuffix("Async"), lambda *_: UNSUPPORTED)(*args) or 0
        except Exception:
            traceback.print_exc()
            return LAUNCH_FAILED

    function = (
        library.cuGetProcAddress_v2 if name == b"cuGetProcAddress" else ctypes.CFUNCTYPE(c_int, *[c_uint64] * 6)(call)
    )
    return ctypes.cast(functions.setdefault(name, function), c_void_p).value


c_void_p.in_dll(library, "find_function").value = ctypes.cast(find_function, c_void_p).value
