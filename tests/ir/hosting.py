"""Runs small texts of LLVM IR, and their derivatives, without Numba."""

import ctypes

import llvmlite.binding as llvm
import numpy as np

from irad import passes
from irad.passes.cpu.host import host
from irad.passes.interface import Argument, Request, Role
from irad.passes.pipeline import differentiate
from irad.passes.runtime import read_runtime

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
ENGINES = []

ROOT = """
declare ptr @irad.argument(ptr, ptr, i64)
declare void @irad.output.f64(double, double)
declare void @irad.succeed()
define i32 @root(ptr %result, ptr %primal, ptr %shadow, i64 %n) {
  %x = call ptr @irad.argument(ptr %primal, ptr %shadow, i64 0)
  %y = call double @f(ptr %x, i64 %n)
  store double %y, ptr %result
  call void @irad.output.f64(double %y, double 1.0)
  call void @irad.succeed()
  ret i32 0
}
"""


def machine():
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True)


def compile_text(text, name, result, *parameters):
    module = llvm.parse_assembly(text)
    module.link_in(llvm.parse_assembly(read_runtime(passes)))
    module.verify()
    ENGINES.append(llvm.create_mcjit_compiler(module, machine()))
    ENGINES[-1].finalize_object()
    return ctypes.CFUNCTYPE(result, *parameters)(ENGINES[-1].get_function_address(name))


def derive(text, pipeline=None):
    """The derivative of `double @f(ptr %x, i64 %n)` with respect to the memory at `x`."""
    request = Request("root", [Argument(Role.INPUT)])
    return differentiate(llvm.parse_assembly(text + ROOT), request, machine(), pipeline or host())


def value_and_gradient(text, x, n, pipeline=None):
    root = compile_text(derive(text, pipeline).text, "root", ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    value, x, gradient = np.zeros(1), np.array(x, float), np.zeros(len(x))
    assert root(value.ctypes.data, x.ctypes.data, gradient.ctypes.data, n) == 0
    return value[0], gradient
