"""Device code, compiled for the host."""

import ctypes
import platform
import re
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba.cuda.core.compiler_lock import global_compiler_lock

from ..._compat.interrupts import safe_interrupts
from ..._errors import IradError, refusal
from ...passes.gpu.externals import RESHAPE
from ...passes.gpu.host import EmulatedSite, instrument
from ...passes.gpu.interface import DeviceCode
from ...passes.gpu.libdevice import PREFIX
from ...passes.gpu.shared import DYNAMIC, STATIC
from ...passes.ir.ops import Module, Op
from ...passes.ir.types import F16, I8, array
from .._templates import read_ir
from .._views import View
from .libdevice import libdevice_on_host

SHARED_LIMIT = 163 * 1024  # as on an A100
_IN_THE_PROCESS = ("swapcontext", RESHAPE)
_MARGIN = 1024  # after each shared array, so that an overrun does not land in the next


class HostProgram:
    def __init__(self, code: DeviceCode, libraries: Sequence[DeviceCode]) -> None:
        if platform.libc_ver()[0] != "glibc":
            raise IradError("the emulator switches threads with glibc's swapcontext, so it needs Linux with glibc")
        modules = [each.module for each in (code, *libraries)]
        self.code, self.sites = code, [EmulatedSite("exit", None)]
        self.ops = [op for m in modules for graph in m.graphs.values() for block in graph.blocks for op in block.ops]
        with global_compiler_lock, safe_interrupts():
            linked = self._parse(read_ir(__package__, "runtime.ll"))
            linked.link_in(self._parse(self._entry()))
            if any((op.callee or "").startswith(PREFIX) for op in self.ops):
                linked.link_in(self._parse(libdevice_on_host()))
            if any(result.type is F16 for op in self.ops for result in op.results):
                linked.link_in(self._parse(read_ir(__package__, "halves.ll")))
            self.sizes: dict[str, int] = {}
            for number, module in enumerate(modules):
                linked.link_in(self._parse_device_module(module, number))
            self._bind_to_c_library(linked)
            linked.verify()
            machine = llvm.Target.from_default_triple().create_target_machine(opt=1, jit=True)
            self.engine = llvm.create_mcjit_compiler(linked, machine)
            self.engine.finalize_object()
        resume = self.engine.get_function_address("emulator.resume")
        self.resume = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(resume)
        self.fiber = self.engine.get_function_address("emulator.fiber")
        self.local_bytes = sum(op.element.size for op in self.ops if op.opcode == "alloca")

    @staticmethod
    def _parse(text: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text)
        module.triple = llvm.get_process_triple()
        return module

    def _entry(self) -> str:
        """Takes the parameters from an array of words."""
        root = self.code.module.graphs[self.code.request.root]
        lines = [f"declare i32 @{root.name}({', '.join(param.type.text for param in root.params)})"]
        lines.append("define void @emulator.kernel(ptr %slots) {")
        for place, param in enumerate(root.params):
            lines += [f"%at{place} = getelementptr i64, ptr %slots, i64 {place}"]
            lines += [f"%p{place} = load {param.type}, ptr %at{place}"]
        operands = ", ".join(f"{param.type} %p{place}" for place, param in enumerate(root.params))
        return "\n".join([*lines, f"call i32 @{root.name}({operands})", "ret void", "}"])

    def _parse_device_module(self, module: Module, number: int) -> llvm.ModuleRef:
        """Its globals become visible, since the memory check has to know where they are."""
        text = instrument(module, self.sites)
        for name, entity in module.globals.items():
            if name.startswith((STATIC, DYNAMIC)):
                padded = array(I8, (entity.type.size or SHARED_LIMIT) + _MARGIN)
                text = text.replace(entity.text, f"@{name} = addrspace(3) global {padded} zeroinitializer, align 128")
        parsed = self._parse(text)
        for variable in parsed.global_variables:
            if not variable.is_declaration:
                size = module.globals[variable.name].type.size
                variable.name, variable.linkage = f"{variable.name}.{number}", "external"
                self.sizes[variable.name] = size
        return parsed

    def _bind_to_c_library(self, module: llvm.ModuleRef) -> None:
        """LLVM would abort the process at a symbol that it cannot find."""
        libraries = [ctypes.CDLL("libm.so.6"), ctypes.CDLL("libc.so.6")]
        for function in module.functions:
            if not function.is_declaration or function.name.startswith("llvm.") or function.name in _IN_THE_PROCESS:
                continue
            name = re.sub(f"^{PREFIX}(fast_)?", "", function.name)
            found = [getattr(each, name) for each in libraries if name != function.name and hasattr(each, name)]
            if found:
                function.name = "irad.emulated." + function.name
                llvm.add_symbol(function.name, ctypes.cast(found[0], ctypes.c_void_p).value)
            elif callers := [op for op in self.ops if op.callee == function.name]:
                raise _cannot_run(callers[0])

    def set(self, name: str, address: int) -> None:
        ctypes.c_int64.from_address(self.engine.get_global_value_address(f"emulator.{name}")).value = address

    def memory(self, dynamic_bytes: int) -> tuple[list[View], list[View]]:
        """Its shared arrays, and its constants."""
        shared, constants = list[View](), list[View]()
        for name, size in self.sizes.items():
            address = self.engine.get_global_value_address(name)
            view = View.of_bytes(address, dynamic_bytes if name.startswith(DYNAMIC) else size, self)
            (shared if name.startswith((STATIC, DYNAMIC)) else constants).append(view)
        return shared, constants


def _cannot_run(call: Op) -> IradError:
    problem = f"the emulator cannot run `{call.callee}`, which exists only as code for a GPU"
    return refusal(problem, "Run this kernel on a GPU.", call.location)


def words_of(slots: Sequence[np.generic]) -> Any:
    return np.frombuffer(b"".join(slot.tobytes().ljust(8, b"\0") for slot in slots), np.int64)
