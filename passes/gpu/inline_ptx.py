"""A device function as one statement of inline PTX, for a caller that NVIDIA's compiler builds.

ptxas gives a function that is linked in as many registers as it likes, whatever bounds the kernel has. As a statement,
the code is part of the kernel: it shares the kernel's registers, and keeps to its `launch_bounds` and `max_registers`.
"""

import re
from collections.abc import Iterable

import llvmlite.binding as llvm

from ..ir.ops import Graph
from .interface import DeviceCode
from .ptx import Dialect, link, optimize

_ENTRY, _OPERAND = "irad_statement", "irad_operand_"


def write_statement(code: DeviceCode, cc: tuple[int, int], libdevice: bytes, libraries: Iterable[str]) -> str | None:
    """In LLVM's syntax for inline assembly, with a 64-bit operand for each parameter. None if it calls other code."""
    dialect = Dialect.of(code, cc)
    module = link(code, dialect, _ENTRY, _entry(code.module.graphs[code.request.root], dialect), libdevice, libraries)
    optimize(module, dialect)
    module = _with_slow_paths_inlined(module, dialect)
    ptx = re.sub(r"//.*", "", str(dialect.machine.emit_assembly(module)))
    if len(re.findall(r"\.func\b", ptx)) > 1:
        return None
    body = ptx[ptx.index("{", ptx.index(".func")) + 1 : ptx.rindex("}")]
    tables = re.findall(r"(?m)^\.(?:global|const) .*;", ptx)
    statement = "\n".join(["{", *tables, re.sub(r"\bret;", "bra $L__done;", body), "$L__done:", "}"])
    return re.sub(_OPERAND, "$", _with_own_names(statement, tables).replace("$", "$$"))


def _with_slow_paths_inlined(module: llvm.ModuleRef, dialect: Dialect) -> llvm.ModuleRef:
    """Those of libdevice, which it asks to keep as calls."""
    module = llvm.parse_assembly(re.sub(r"(?m)^(attributes .*)noinline", r"\1alwaysinline", str(module)))
    manager = llvm.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    manager.run(module, llvm.create_pass_builder(dialect.machine, llvm.create_pipeline_tuning_options()))
    return module


def _entry(root: Graph, dialect: Dialect) -> str:
    """Reads each parameter from a placeholder."""
    lines = [f"define void @{_ENTRY}(){dialect.attributes} {{"]
    for place, param in enumerate(root.params):
        lines.append(f'%word{place} = call i64 asm "mov.b64 $0, {_OPERAND}{place};", "=l"()')
        if param.type.is_pointer:
            lines.append(f"%p{place} = inttoptr i64 %word{place} to ptr")
            continue
        bits = param.type.bits
        lines.append(f"%bits{place} = {'trunc' if bits < 64 else 'bitcast'} i64 %word{place} to i{bits}")
        lines.append(f"%p{place} = bitcast i{bits} %bits{place} to {param.type}")
    operands = ", ".join(f"{param.type} %p{place}" for place, param in enumerate(root.params))
    return "\n".join([*lines, f"call i32 @{root.name}({operands})", "ret void", "}"])


def _with_own_names(statement: str, tables: list[str]) -> str:
    """Its registers would otherwise hide those of the caller, in which the operands arrive."""
    for family in set(re.findall(r"\.reg\s+\.\w+\s+%([A-Za-z]+)", statement)):
        statement = re.sub(rf"%{family}(?=\d*\b)", f"%irad_{family}", statement)
    for name in [*(re.findall(r"([\w$]+)(?:\[\d*\])?\s*[=;]", table)[0] for table in tables), "__local_depot"]:
        statement = re.sub(rf"(?<![\w$]){re.escape(name)}", lambda found: "irad" + found[0], statement)
    return statement
