"""What a function with a rule may not do, since the rule would then not state its whole derivative."""

import itertools
from typing import Any, NamedTuple

from numba.core import types

from ..._compat.compiled import compiled_into
from ..._emit import markers
from ..._emit.overlap import Layout
from ..._functions.captured import is_stable
from ..._tree.emitted.arrays import fields_of
from ..._tree.leaves import Path, Typed, has_floats, leaves_of, member_of
from .callee import ArgumentMemory, Callee, is_plain
from .memory import full_checksum, shares_with


def require_plain_outputs(callee: Callee) -> None:
    for position in callee.rule.outputs:
        for leaf in leaves_of(callee.args[position][0], callee.names[position]):
            if has_floats(leaf.type) and not is_plain(leaf.type):
                problem = f"a function with a rule cannot write `{leaf.name}`, of type {leaf.type}"
                raise callee.refusal(problem, "Let it write arrays of numbers only.")


def require_plain_result(callee: Callee, type: Any) -> None:
    for leaf in leaves_of(type, "its result"):
        if isinstance(leaf.type, types.Optional) or (has_floats(leaf.type) and not is_plain(leaf.type)):
            problem = f"a function with a rule cannot return {leaf.type}"
            raise callee.refusal(problem, "Return numbers, arrays and tuples of them.")


def require_no_captured_input(callee: Callee) -> None:
    """A variable in `wrt` has no place among a rule's arguments. A residual is traced, and so may read it itself."""
    root = callee.rule.root
    captured = [variable for level in callee.levels for variable in level.captured]
    lost = [variable for variable in captured if not (root and variable.is_read_by(root.residual.py_func))]
    if not lost:
        return
    # Callees that the function does not name, such as methods and arguments, may read it too.
    linked = [] if callee.is_trusted else [each.py_func for each in compiled_into([callee.compiled.result.library])]
    readers = [callee.compiled.py_func, *(function for function in linked if not is_stable(function.__module__))]
    for reader, variable in itertools.product(readers, lost):
        if variable.is_read_by(reader):
            problem = f"this function reads `{variable.name}`, but its rule can give no derivative for it"
            raise callee.refusal(problem, "Pass it as an argument.")


class UndeclaredWrites:
    """Checksums of the memory that the function could write, but is not declared to."""

    def __init__(self, callee: Callee) -> None:
        self.callee = callee
        self.before = [
            (memory, full_checksum(callee.context, callee.builder, memory.part))
            for memory in ([] if callee.is_trusted else callee.memories())
            if memory.position not in callee.rule.outputs and (not memory.is_array or memory.part[0].mutable)
        ]

    def changes(self) -> list[tuple[str, Any]]:
        """The name of each, and whether it has changed by now."""
        context, builder = self.callee.context, self.callee.builder
        outputs = [Layout.of(context, builder, *array.part) for array in self.callee.written_arrays()]
        found = []
        for memory, before in self.before:
            has_changed = builder.icmp_signed("!=", full_checksum(context, builder, memory.part), before)
            for output in outputs if memory.is_array else ():
                is_output_too = Layout.of(context, builder, *memory.part).meets(builder, output)
                has_changed = builder.and_(has_changed, builder.not_(is_output_too))
            found.append((memory.name, has_changed))
        return found

    def refuse(self) -> None:
        callee = self.callee
        advice = f"Name it in {'defroot' if callee.rule.root else 'defvjp'}(..., out=...)."
        for name, has_changed in self.changes():
            problem = f"this function writes its argument `{name}`, which its rule does not declare"
            markers.raise_if(callee.context, callee.builder, has_changed, callee.refusal(problem, advice))


def refuse_shared_outputs(callee: Callee) -> None:
    context, builder = callee.context, callee.builder
    for first, second in itertools.combinations(callee.written_arrays(), 2):
        error = callee.refusal("this function has a rule, and two of its `out` arrays share memory", "Pass a copy.")
        markers.raise_if(context, builder, shares_with(context, builder, first.part, second.part), error)


class ReturnedOutput(NamedTuple):
    """A leaf of what a solver returns that may be one of its `out` arrays over again, and whether it is."""

    path: Path
    output: ArgumentMemory
    is_same: Any


def returned_outputs(callee: Callee, returned: Typed) -> list[ReturnedOutput]:
    """Solvers often end with `return x`. A root can follow that, since its stand-in writes the result itself."""
    context, builder = callee.context, callee.builder
    found = []
    for leaf, output in itertools.product(leaves_of(returned[0], ""), callee.written_arrays()):
        if callee.rule.root and leaf.type == output.part[0]:
            first = fields_of(context, builder, member_of(builder, returned, leaf.path))
            second = fields_of(context, builder, output.part)
            is_same = builder.icmp_unsigned("==", first.data, second.data)
            for field, axis in itertools.product(("shape", "strides"), range(leaf.type.ndim)):
                pair = (builder.extract_value(getattr(array, field), axis) for array in (first, second))
                is_same = builder.and_(is_same, builder.icmp_signed("==", *pair))
            found.append(ReturnedOutput(leaf.path, output, is_same))
    return found


def refuse_shared_results(callee: Callee, returned: Typed, followed: list[ReturnedOutput]) -> None:
    """The caller gets copies, so it must not be able to tell them from what the function returned."""
    context, builder = callee.context, callee.builder
    leaves = () if callee.is_trusted else leaves_of(returned[0], "")
    results = {leaf.path: member_of(builder, returned, leaf.path) for leaf in leaves if leaf.is_array}
    memories = callee.memories()
    if callee.rule.root:  # a solver may hand back a guess that is right already, and does not at any point nearby
        memories = [memory for memory in memories if memory.position in callee.rule.outputs]
    for (path, result), memory in itertools.product(results.items(), memories):
        if memory.is_array:
            is_shared = Layout.of(context, builder, *result).meets(builder, Layout.of(context, builder, *memory.part))
        else:
            is_shared = shares_with(context, builder, result, memory.part)
        for each in followed:
            if each.path == path and each.output.name == memory.name:
                is_shared = builder.and_(is_shared, builder.not_(each.is_same))
        problem = f"this function has a rule, and returns memory of its argument `{memory.name}`"
        markers.raise_if(context, builder, is_shared, callee.refusal(problem, "Return a copy, or nothing."))
    for pair in itertools.combinations(results.values(), 2):
        error = callee.refusal("this function has a rule, and returns arrays that share memory", "Copy one of them.")
        markers.raise_if(context, builder, shares_with(context, builder, *pair), error)
