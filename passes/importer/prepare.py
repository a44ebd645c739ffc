"""LLVM's share of the work before differentiation: inline, and optimise without vectorising."""

from collections import Counter
from collections.abc import Collection

import llvmlite.binding as llvm

from ..analysis.cfg import components, on_cycles, reverse_postorder
from ..analysis.views import marker_parts
from ..ir.values import unquote
from . import limits
from .attributes import with_attributes

_SMALL, _MOST_COPIED = 2_500, 20_000  # lines of IR


def prepare(
    module: llvm.ModuleRef, root: str, opaque: Collection[str], machine: llvm.TargetMachine, optimizes: bool = True
) -> str:
    """The optimised text. `opaque` functions stay calls."""
    module.verify()  # the passes would abort the process on invalid IR
    _run(module, machine, "sroa", "simplify_cfg", "aggressive_dce")
    defined = {function.name: function for function in module.functions if not function.is_declaration}
    outlined = {root, *opaque, *_not_inlined(defined, root)}
    outlined |= {name for name in defined if (parts := marker_parts(name)) and parts[1] in outlined - {root}}
    for name, function in defined.items():
        if name != root:
            function.linkage = "internal"
    module = with_attributes(module, {name: "noinline" if name in outlined else "alwaysinline" for name in defined})
    _run(module, machine, "global_dead_code_eliminate", "always_inliner")
    if optimizes:
        _optimize_functions(module, machine, 2)
        _optimize_functions(module, machine, 3)  # this sees the loops that are now free of reference counting
    else:
        _run(module, machine, "sroa", "instruction_combine", "simplify_cfg", "aggressive_dce")
    _run(module, machine, "lower_switch", "global_dead_code_eliminate", "strip_dead_prototype")
    return str(module)


def _optimize_functions(module: llvm.ModuleRef, machine: llvm.TargetMachine, level: int) -> None:
    for function in module.functions:
        if not function.is_declaration:
            builder = _pass_builder(machine, level)
            builder.getFunctionPassManager().run(function, builder)
    _run(module, machine, "refprune")


def _not_inlined(defined: dict[str, llvm.ValueRef], root: str) -> set[str]:
    """Recursive functions, and those whose copies would add up to too much. These are differentiated once."""
    lines = {name: str(function).split("\n") for name, function in defined.items()}
    calls = {name: [callee for callee in map(_callee, text) if callee in defined] for name, text in lines.items()}
    cycles = components(reverse_postorder([root], calls.__getitem__), calls.__getitem__)
    kept = on_cycles(cycles, calls.__getitem__)
    order = [name for cycle in cycles for name in cycle]
    sites = Counter(callee for name in order for callee in calls[name])
    size: dict[str, int] = {}
    for name in reversed(order):
        size[name] = len(lines[name]) + sum(size[callee] for callee in calls[name] if callee not in kept)
        if size[name] > _SMALL and size[name] * (sites[name] - 1) > _MOST_COPIED:
            kept.add(name)
    limits.require_size(sum(size[name] for name in {root, *kept}))
    return kept


def _callee(line: str) -> str:
    return unquote(line.partition("@")[2].partition("(")[0]) if " call " in line else ""


def _pass_builder(machine: llvm.TargetMachine, level: int) -> llvm.PassBuilder:
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = True  # in this pipeline, only of short loops with a constant length
    return llvm.create_pass_builder(machine, options)


def _run(module: llvm.ModuleRef, machine: llvm.TargetMachine, *passes: str) -> None:
    manager = llvm.create_new_module_pass_manager()
    for name in passes:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, _pass_builder(machine, 2))
