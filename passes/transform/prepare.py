"""LLVM's share of the work before differentiation: inline, and optimise without vectorising or unrolling."""

from collections.abc import Collection

import llvmlite.binding as llvm

from ..analysis.cfg import components


def prepare(module: llvm.ModuleRef, root: str, opaque: Collection[str], machine: llvm.TargetMachine) -> str:
    """The optimised text. `opaque` functions stay calls, and so does enough of every recursion to end it."""
    module.verify()  # the passes would abort the process on invalid IR
    defined = {function.name: function for function in module.functions if not function.is_declaration}
    outlined = {root, *opaque, *_recursive(defined)}
    for name, function in defined.items():
        if name != root:
            function.linkage = "internal"
        function.add_function_attribute("noinline" if name in outlined else "alwaysinline")
    _run(module, machine, "global_dead_code_eliminate", "sroa", "simplify_cfg", "always_inliner")
    for level in (2, 3):  # the second round sees the loops that the first one freed of reference counting
        for function in module.functions:
            if not function.is_declaration:
                builder = _pass_builder(machine, level)
                builder.getFunctionPassManager().run(function, builder)
        _run(module, machine, "refprune")
    _run(module, machine, "lower_switch", "global_dead_code_eliminate", "strip_dead_prototype")
    return str(module)


def _recursive(defined: dict[str, llvm.ValueRef]) -> list[str]:
    def callees(function: llvm.ValueRef) -> set[str]:
        calls = (line for line in str(function).split("\n") if " call " in line and "@" in line)
        return {line.partition("@")[2].partition("(")[0].strip('"') for line in calls}

    calls = {name: sorted(callees(function) & defined.keys()) for name, function in defined.items()}
    cycles = components(list(defined), calls.__getitem__)
    return [name for cycle in cycles for name in cycle if len(cycle) > 1 or name in calls[name]]


def _pass_builder(machine: llvm.TargetMachine, level: int) -> llvm.PassBuilder:
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    return llvm.create_pass_builder(machine, options)


def _run(module: llvm.ModuleRef, machine: llvm.TargetMachine, *passes: str) -> None:
    manager = llvm.create_new_module_pass_manager()
    for name in passes:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, _pass_builder(machine, 2))
