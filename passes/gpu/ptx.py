"""From device code to PTX, through LLVM's own NVPTX target: NVIDIA's libNVVM cannot read this LLVM's IR."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from ..ir.printer import print_module
from .emit import AXES, REGISTER
from .interface import WITH_ALL_REGISTERS, DeviceCode, Purpose
from .libdevice import PREFIX

TRIPLE = "nvptx64-nvidia-cuda"
OLDEST = (7, 0)
"""Barriers and votes that threads reach at different instructions need Volta's scheduler."""
MOST_PARAMETER_BYTES = 32_764
_USUAL_PARAMETER_BYTES = 4096
_TARGETS = (70, 75, 80, 86, 89, 90)  # later GPUs compile the PTX of the last

# libdevice asks for its settings by name, and the eighth letter tells them apart. LLVM would answer 0 to
# __CUDA_PREC_SQRT and __CUDA_PREC_DIV, which selects the approximate forms.
_SETTINGS = """
define i32 @irad.settings(ptr %name) alwaysinline {{
  %place = getelementptr i8, ptr %name, i64 7
  %letter = load i8, ptr %place
  switch i8 %letter, label %other [i8 65, label %arch  i8 70, label %ftz  i8 80, label %precise]
arch: ret i32 {architecture}0
ftz: ret i32 {fast}
precise: ret i32 {precise}
other: ret i32 0
}}"""
_READ_COEFFICIENTS = ("__nv_sin", "__nv_cos")
_SETTLED = """
declare double @{name}(double)
define double @irad.settled.{name}(double %x) alwaysinline {{
  %result = call double @{name}(double %x)
  call void asm sideeffect "", "d"(double %result)
  ret double %result
}}"""
_KNOWN_AXIS = """
declare i32 @{register}tid.{axis}()
define i32 @irad.known.ntid.{axis}() alwaysinline {{
  ret i32 {extent}
}}
define i32 @irad.known.tid.{axis}() alwaysinline {{
  %index = call range(i32 0, {extent}) i32 @{register}tid.{axis}()
  ret i32 %index
}}"""


@cache
def target_machine(architecture: int = 80, version: int = 78) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TRIPLE)
    return target.create_target_machine(cpu=f"sm_{architecture}", features=f"+ptx{version}", opt=3)


def parse_for_device(text: str) -> llvm.ModuleRef:
    return _retarget(llvm.parse_assembly(text))


def _retarget(module: llvm.ModuleRef) -> llvm.ModuleRef:
    module.triple, module.data_layout = TRIPLE, str(target_machine().target_data)
    return module


def entry_name(code: DeviceCode) -> str:
    root = code.request.root
    return root if code.request.purpose is Purpose.FUNCTION else root + "_kernel"


@dataclass(frozen=True)
class Dialect:
    architecture: int
    version: int
    is_fast: bool

    @classmethod
    def of(cls, code: DeviceCode, cc: tuple[int, int]) -> "Dialect":
        """The later version of PTX needs a driver for CUDA 12.1, so only long lists of parameters ask for it."""
        major, minor = cc
        architecture = max(each for each in _TARGETS if each <= 10 * major + minor)
        version = 78 if code.parameter_bytes <= _USUAL_PARAMETER_BYTES else 81
        return cls(architecture, version, code.request.fast_math)

    @property
    def machine(self) -> llvm.TargetMachine:
        return target_machine(self.architecture, self.version)

    @property
    def attributes(self) -> str:
        return ' "denormal-fp-math-f32"="preserve-sign,preserve-sign"' if self.is_fast else ""


def write_ptx(code: DeviceCode, cc: tuple[int, int], libdevice: bytes, libraries: Iterable[str] = ()) -> str:
    """`libraries` are modules of IR that define what the code calls."""
    dialect = Dialect.of(code, cc)
    entry = "" if code.request.purpose is Purpose.FUNCTION else _entry(code, dialect.attributes)
    module = link(code, dialect, entry_name(code), entry, libdevice, libraries)
    optimize(module, dialect)
    return str(dialect.machine.emit_assembly(module))


def link(
    code: DeviceCode, dialect: Dialect, exported: str, entry: str, libdevice: bytes, libraries: Iterable[str]
) -> llvm.ModuleRef:
    """`entry` is the IR of the function `exported`, unless that is the root itself."""
    root = code.module.graphs[code.request.root]
    inlined = replace(root, attributes=("alwaysinline" if entry else "") + dialect.attributes)
    module = parse_for_device(
        print_module(replace(code.module, graphs={**code.module.graphs, root.name: inlined})) + entry
    )
    for library in libraries:
        module.link_in(parse_for_device(library))
    _assume_block(module, code.request.geometry.block or ())
    if any(function.name.startswith(PREFIX) for function in module.functions):
        _settle_in_place(module)
        math = _retarget(llvm.parse_bitcode(libdevice))
        math.get_function("__nvvm_reflect").name = "irad.settings"
        module.link_in(math)
        fast, precise = int(dialect.is_fast), int(not dialect.is_fast)
        module.link_in(
            parse_for_device(_SETTINGS.format(architecture=dialect.architecture, fast=fast, precise=precise))
        )
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name != exported and not value.name.startswith("llvm."):
            value.linkage = "internal"
    module.verify()
    return module


def _assume_block(module: llvm.ModuleRef, block: tuple[int, ...]) -> None:
    """With the range of each thread index, LLVM drops the bounds checks of a tile in shared memory."""
    for axis, extent in zip(AXES, block, strict=False):
        for function in list(module.functions):
            if function.name in (f"{REGISTER}tid.{axis}", f"{REGISTER}ntid.{axis}"):
                function.name = function.name.replace(REGISTER, "irad.known.")
        module.link_in(parse_for_device(_KNOWN_AXIS.format(register=REGISTER, axis=axis, extent=extent)))


def _settle_in_place(module: llvm.ModuleRef) -> None:
    """LLVM would move a polynomial down to its use in the reverse sweep, and hold its coefficients in registers."""
    for function in [function for function in module.functions if function.name in _READ_COEFFICIENTS]:
        name, function.name = function.name, "irad.settled." + function.name
        module.link_in(parse_for_device(_SETTLED.format(name=name)))


def optimize(module: llvm.ModuleRef, dialect: Dialect) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    builder = llvm.create_pass_builder(dialect.machine, options)
    builder.getModulePassManager().run(module, builder)


def _entry(code: DeviceCode, attributes: str) -> str:
    """Told the size of a large block, ptxas keeps to the registers that it can have.

    It would also spill to fit a second block beside that, unless it is told that one is enough.
    """
    root, geometry = code.module.graphs[code.request.root], code.request.geometry
    params = ", ".join(f"{param.type} %p{position}" for position, param in enumerate(root.params))
    block = geometry.block or (geometry.most_threads or 1,)
    if math.prod(block) > WITH_ALL_REGISTERS:
        attributes += f' "nvvm.maxntid"="{",".join(map(str, block))}" "nvvm.minctasm"="1"'
    header = f"define ptx_kernel void @{entry_name(code)}({params}){attributes}"
    return f"{header} {{\n  call i32 @{root.name}({params})\n  ret void\n}}\n"
