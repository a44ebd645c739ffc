"""Writes graphs as LLVM IR, and trees as an indented listing for people."""

from itertools import zip_longest

from .locations import NamedLocation, name_for
from .operations import CASTS, FLOAT_ARITHMETIC, INT_ARITHMETIC
from .ops import Block, Function, Graph, Module, Op, Region
from .types import VOID, Type
from .values import Const, Value, quote


def print_module(module: Module) -> str:
    parts = [
        *module.header,
        *(entity.text for entity in module.globals.values()),
        *(declaration.text for declaration in module.declarations.values()),
        *(print_graph(graph) for graph in module.graphs.values()),
        *module.metadata,
    ]
    return "\n".join(parts) + "\n"


def print_graph(graph: Graph) -> str:
    names = _Names()
    for number, op in enumerate(graph.walk()):
        if isinstance(op.location, NamedLocation) and op.results and (op.callee or "").startswith("irad."):
            names.given[op.result] = "%" + name_for(op.location, str(number))
    params = ", ".join(map(names.typed, graph.params))
    lines = [_join("define", graph.linkage, f"{graph.result} @{quote(graph.name)}({params})", graph.attributes, "{")]
    for block in graph.blocks:
        lines.append(f"{names.label(block)[1:]}:")
        for op in block.ops:
            target = f"{names(op.result)} = " if op.results else ""
            lines.append(f"  {target}{_instruction(op, names)}")
    return "\n".join([*lines, "}"])


def print_function(function: Function) -> str:
    lines = [f"function {function.name}"]
    _list_region(function.body, _Names(), "  ", lines)
    return "\n".join(lines)


class _Names:
    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self.given: dict[Value, str] = {}

    def __call__(self, value: Value) -> str:
        if isinstance(value, Const):
            return value.text
        return self.given.get(value) or f"%v{self._numbers.setdefault(value, len(self._numbers))}"

    def typed(self, value: Value) -> str:
        return f"{value.type} {self(value)}"

    def label(self, block: Block) -> str:
        return f"%b{self._numbers.setdefault(block, len(self._numbers))}"


def _join(*words: str | None) -> str:
    return " ".join(filter(None, words))


def _instruction(op: Op, names: _Names) -> str:
    opcode = op.opcode
    args = op.args
    head = _join(opcode, op.flags, op.predicate if opcode in ("icmp", "fcmp") else "")
    typed = ", ".join(map(names.typed, args))
    alignment = f", align {op.alignment}" if op.alignment else ""
    if opcode in FLOAT_ARITHMETIC or opcode in INT_ARITHMETIC or opcode in ("icmp", "fcmp"):
        return f"{head} {args[0].type} {', '.join(map(names, args))}"
    if opcode in CASTS:
        return f"{head} {typed} to {op.result.type}"
    if opcode in ("load", "store", "atomicrmw", "cmpxchg", "fence"):
        # In a graph, a memory operation's flags are its metadata attachments.
        detail = f"{op.result.type}," if opcode == "load" else op.operator if opcode == "atomicrmw" else ""
        return _join(opcode, op.modifiers, detail, typed, op.ordering) + alignment + op.flags
    if opcode in ("getelementptr", "alloca"):
        return f"{head} {op.element}, {typed}{alignment}"
    if opcode in ("extractvalue", "insertvalue"):
        return f"{head} {typed}, {', '.join(map(str, op.path))}"
    if opcode == "phi":
        edges = zip(args, op.predecessors, strict=True)
        return f"{head} {op.result.type} " + ", ".join(
            f"[{names(value)}, {names.label(block)}]" for value, block in edges
        )
    if opcode == "call":
        return _call(op, names)
    if opcode == "br":  # likewise
        targets = [f"label {names.label(block)}" for block in op.targets]
        return "br " + ", ".join([typed, *targets] if args else targets) + op.flags
    if opcode == "switch":
        cases = [f"{names.typed(v)}, label {names.label(b)}" for v, b in zip(args, op.targets, strict=True)]
        return "\n    ".join([f"switch {cases[0]} [", *cases[1:], "]"])
    return _join(head, typed or ("void" if opcode == "ret" else ""))


def _call(op: Op, names: _Names) -> str:
    abi = op.abi
    pairs = zip_longest(op.arguments, abi.argument_attributes)
    args = ", ".join(_join(value.type.text, attributes, names(value)) for value, attributes in pairs)
    result = op.result.type if op.results else VOID
    signature = _join(abi.convention, abi.result_attributes, result.text, abi.variadic_type)
    return _join("call", op.flags, signature, f"{names(op.target)}({args})", abi.attributes)


def _list_region(region: Region, names: _Names, indent: str, lines: list[str]) -> None:
    if region.params:
        lines.append(f"{indent}({', '.join(map(names.typed, region.params))}):")
    for op in region.ops:
        results = ", ".join(map(names.typed, op.results))
        attributes = _join(*(_attribute(name, value) for name, value in vars(op).items()))
        operands = ", ".join(map(names, op.args))
        text = _join(results and f"{results} =", op.opcode, op.flags, operands, attributes and f"[{attributes}]")
        notes = _join(str(op.access or ""), f"line {op.location.line}" if op.location else "")
        lines.append(indent + _join(text, notes and f" ; {notes}"))
        for position, inner in enumerate(op.regions):
            if position and (inner.ops or inner.yields):
                lines.append(f"{indent}else")
            _list_region(inner, names, indent + "  ", lines)
    if region.yields:
        lines.append(f"{indent}yield {', '.join(map(names, region.yields))}")


def _attribute(name: str, value: object) -> str:
    if value is None or value is False or value == "" or name == "abi":
        return ""
    if isinstance(value, Function | Graph):
        return f"{name}={value.name}"
    is_readable = isinstance(value, str | int | Type) or name == "path"
    return f"{name}={value}" if is_readable and value is not True else name
