"""From device code to PTX, through LLVM's own NVPTX target: NVIDIA's libNVVM cannot read this LLVM's IR."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import llvmlite.binding as llvm

from ..ir.printer import print_module
from .interface import DeviceCode, Purpose
from .libdevice import PREFIX

TRIPLE = "nvptx64-nvidia-cuda"
OLDEST = (7, 0)
"""Barriers and votes that threads reach at different instructions need Volta's scheduler."""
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


@cache
def target_machine(architecture: int = 80) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(cpu=f"sm_{architecture}", features="+ptx78", opt=3)


def parse_for_device(text: str) -> llvm.ModuleRef:
    return _retarget(llvm.parse_assembly(text))


def _retarget(module: llvm.ModuleRef) -> llvm.ModuleRef:
    module.triple, module.data_layout = TRIPLE, str(target_machine().target_data)
    return module


def entry_name(code: DeviceCode) -> str:
    root = code.request.root
    return root if code.request.purpose is Purpose.FUNCTION else root + "_kernel"


def write_ptx(code: DeviceCode, cc: tuple[int, int], libdevice: bytes, libraries: Iterable[str] = ()) -> str:
    """`libraries` are modules of IR that define what the code calls."""
    major, minor = cc
    architecture = max(each for each in _TARGETS if each <= 10 * major + minor)
    fast = code.request.fast_math
    flush = ' "denormal-fp-math-f32"="preserve-sign,preserve-sign"' if fast else ""
    root = code.module.graphs[code.request.root]
    inlined = replace(root, attributes=flush if code.request.purpose is Purpose.FUNCTION else "alwaysinline" + flush)
    text = print_module(replace(code.module, graphs={**code.module.graphs, root.name: inlined}))
    module = parse_for_device(text if code.request.purpose is Purpose.FUNCTION else text + _entry(code, flush))
    for library in libraries:
        module.link_in(parse_for_device(library))
    if any(function.name.startswith(PREFIX) for function in module.functions):
        math = _retarget(llvm.parse_bitcode(libdevice))
        math.get_function("__nvvm_reflect").name = "irad.settings"
        module.link_in(math)
        module.link_in(
            parse_for_device(_SETTINGS.format(architecture=architecture, fast=int(fast), precise=int(not fast)))
        )
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name != entry_name(code) and not value.name.startswith("llvm."):
            value.linkage = "internal"
    module.verify()
    machine = target_machine(architecture)
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return str(machine.emit_assembly(module))


def _entry(code: DeviceCode, attributes: str) -> str:
    """Told the size of the block, ptxas keeps to the registers that such a block can have."""
    root, block = code.module.graphs[code.request.root], code.request.geometry.block
    params = ", ".join(f"{param.type} %p{position}" for position, param in enumerate(root.params))
    if block:
        attributes += f' "nvvm.maxntid"="{",".join(map(str, block))}"'
    header = f"define ptx_kernel void @{entry_name(code)}({params}){attributes}"
    return f"{header} {{\n  call i32 @{root.name}({params})\n  ret void\n}}\n"
