"""Reads the text that LLVM prints. Anything unknown is an error, never skipped."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from . import types
from .locations import Locations, location_in
from .operations import CASTS, FLOAT_ARITHMETIC, INT_ARITHMETIC, OPERATIONS
from .ops import (
    Block,
    CallAbi,
    Declaration,
    Global,
    Graph,
    Location,
    Module,
    Op,
    Var,
)
from .tokens import ParseError, Tokens
from .types import BOOL, PTR, Type
from .values import Value, i64, unquote


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_FLAGS = _set("nuw nsw nusw exact disjoint nneg samesign inbounds fast nnan ninf nsz arcp contract afn reassoc")
_WITHOUT_FLAGS = _set("load store atomicrmw cmpxchg fence alloca br switch ret unreachable")
_LINKAGE = _set(
    "private internal available_externally linkonce weak common appending extern_weak linkonce_odr weak_odr "
    "external dso_local hidden protected"
)
_CONVENTIONS = _set("ccc fastcc coldcc x86_stdcallcc ptx_kernel ptx_device")
_ORDERINGS = _set("unordered monotonic acquire release acq_rel seq_cst")
_ABI_ATTRIBUTES = _set("zeroext signext inreg byval sret")
_HINTS = _set(
    "noundef nonnull noalias nocapture captures readonly readnone writeonly returned nofree immarg align range "
    "dereferenceable dereferenceable_or_null nofpclass initializes writable dead_on_unwind dead_on_return "
    "allocalign allocptr"
)
_CALL_HINTS = _set("nounwind noinline alwaysinline cold convergent")
_METADATA = re.compile(r"(![-\w.]+) = (.*)")
_SCOPE_HINT = re.compile(r"(tail )?call void @llvm\.experimental\.noalias\.scope\.decl\(")  # left by inlining
_LABEL = re.compile(r'("[^"]*"|[-\w.$]+):\s*(;.*)?')
_GLOBAL = re.compile(r'@("[^"]*"|[-\w.$]+) = ([\w() ]*?)\b(global|constant) ')


def parse_module(text: str) -> Module:
    all_lines = text.split("\n")
    nodes = {m[1]: m[2] for line in all_lines if line.startswith("!") and (m := _METADATA.fullmatch(line))}
    groups = dict(re.findall(r"^attributes (#\d+) = \{(.*)\}", text, re.MULTILINE))
    module = Module()
    locations = Locations(nodes)
    named: dict[str, Type] = {}
    lines = iter(all_lines)
    for line in lines:
        if not line.strip() or line.lstrip().startswith((";", "attributes #", "source_filename")):
            continue
        if line.startswith("!") and _METADATA.fullmatch(line):
            continue
        if line.startswith("target "):
            module.header.append(line)
        elif line.startswith("%"):
            tokens = Tokens(line, named)
            name = tokens.next()
            tokens.expect("=")
            tokens.expect("type")
            named[name] = types.struct((), False) if tokens.accept("opaque") else tokens.type()
            module.header.append(line)
        elif found := _GLOBAL.match(line):
            # Only the type is tokenized: a constant array's data can run to megabytes.
            type = Tokens(line[found.end() :].split('c"')[0], named).type()
            module.globals[unquote(found[1])] = Global(line, type, found[3] == "constant")
        elif line.startswith("declare "):
            _declare(module, Tokens(line, named), groups)
        elif line.startswith("define "):
            graph = _GraphParser(named, locations).parse(line, lines, groups)
            module.graphs[graph.name] = graph
        else:
            raise ParseError(f"unknown top-level entity: {line[:200]}")
    return module


def _declare(module: Module, tokens: Tokens, groups: dict[str, str]) -> None:
    while not tokens.peek().startswith("@"):
        tokens.next()
    name = tokens.name("@")
    text = re.sub(r" (#\d+)$", lambda m: groups.get(m[1], ""), tokens.line)
    module.declarations[name] = Declaration(text, pure="memory(none)" in text and "convergent" not in text)


def _attributes(tokens: Tokens) -> str:
    """Reads parameter attributes, and returns those that the calling convention depends on."""
    kept = []
    while (word := tokens.peek()) in _HINTS or word in _ABI_ATTRIBUTES:
        tokens.next()
        detail = tokens.bracketed() if tokens.peek() == "(" else str(tokens.integer()) if word == "align" else ""
        if word in _ABI_ATTRIBUTES:
            kept.append(word + detail)
    return " ".join(kept)


class _GraphParser:
    def __init__(self, named: dict[str, Type], locations: Locations) -> None:
        self.named = named
        self.locations = locations
        self.values: dict[str, Var] = {}
        self.blocks: dict[str, Block] = {}
        self.defined: set[str] = set()
        self.location: Location | None = None
        self.without_line: set[Op] = set()

    def parse(self, header: str, lines: Iterator[str], groups: dict[str, str]) -> Graph:
        graph = self._header(Tokens(header, self.named), groups)
        for line in lines:
            line = line.strip()
            if line == "}":
                break
            if label := _LABEL.fullmatch(line):
                graph.blocks.append(self._block(unquote(label[1])))
            elif line and not line.startswith((";", "#dbg_")) and not _SCOPE_HINT.match(line):
                if line.endswith("["):
                    line += self._switch_cases(lines)
                if not graph.blocks:
                    graph.blocks.append(self._block(str(sum(name.isdigit() for name in self.values))))
                graph.blocks[-1].ops.append(self._instruction(Tokens(line, self.named)))
        else:
            raise ParseError(f"function {graph.name} does not end")
        if undefined := self.values.keys() - self.defined:
            raise ParseError(f"undefined value %{min(undefined)} in {graph.name}")
        for label_name, block in self.blocks.items():
            if not block.ops or block.ops[-1].opcode not in ("br", "switch", "ret", "unreachable"):
                raise ParseError(f"block %{label_name} of {graph.name} is missing or has no terminator")
        self._place_hoisted_loads(graph)
        return graph

    def _place_hoisted_loads(self, graph: Graph) -> None:
        """A load that LLVM has moved out of a loop takes the line of its first use, which is where it came from."""
        used_at: dict[Value, Location | None] = {}
        for op in reversed(graph.walk()):
            line = op.location
            if op in self.without_line:
                line = used_at.get(op.result) if op.results else None
            if line:
                used_at.update(dict.fromkeys(op.args, line))
                op.location = line if op.opcode == "load" else op.location

    @staticmethod
    def _switch_cases(lines: Iterator[str]) -> str:
        text = ""
        for line in lines:
            text += line
            if line.strip().startswith("]"):
                break
        return text

    def _header(self, tokens: Tokens, groups: dict[str, str]) -> Graph:
        tokens.expect("define")
        linkage = tokens.words(_LINKAGE | _CONVENTIONS)
        _attributes(tokens)
        result = tokens.type()
        graph = Graph(tokens.name("@"), result, [], [], linkage)
        tokens.expect("(")
        while not tokens.accept(")"):
            if graph.params:
                tokens.expect(",")
            type = tokens.type()
            _attributes(tokens)
            graph.params.append(self._define(tokens.name("%"), type))
        words = tokens.items[tokens.position :]
        words += [word for token in words for word in groups.get(token, "").split()]
        graph.attributes = " ".join(sorted(_CALL_HINTS.intersection(words)))
        return graph

    def _block(self, name: str) -> Block:
        return self.blocks.setdefault(name, Block())

    def _variable(self, name: str, type: Type) -> Var:
        variable = self.values.get(name) or self.values.setdefault(name, Var(type))
        if variable.type is not type:
            raise ParseError(f"%{name} is used as both {variable.type} and {type}")
        return variable

    def _define(self, name: str, type: Type) -> Var:
        if name in self.defined:
            raise ParseError(f"%{name} is defined twice")
        self.defined.add(name)
        return self._variable(name, type)

    def _value(self, tokens: Tokens, type: Type) -> Value:
        return self._variable(tokens.name("%"), type) if tokens.peek().startswith("%") else tokens.constant(type)

    def _typed(self, tokens: Tokens) -> Value:
        return self._value(tokens, tokens.type())

    def _label(self, tokens: Tokens) -> Block:
        tokens.expect("label")
        return self._block(tokens.name("%"))

    @staticmethod
    def _more(tokens: Tokens) -> bool:
        """Consumes a comma that leads to another operand, not to an alignment or metadata."""
        if tokens.peek() != ",":
            return False
        following = tokens.items[tokens.position + 1]
        return following != "align" and not following.startswith("!") and tokens.accept(",")

    def _list(self, tokens: Tokens) -> list[Value]:
        values = [self._typed(tokens)]
        while self._more(tokens):
            values.append(self._typed(tokens))
        return values

    def _instruction(self, tokens: Tokens) -> Op:
        target = None
        if tokens.peek().startswith("%"):
            target = tokens.name("%")
            tokens.expect("=")
        tokens.words(_set("tail notail"))
        if tokens.peek() not in _READERS:
            raise tokens.error("a known instruction")
        opcode = tokens.next()
        flags = "" if opcode in _WITHOUT_FLAGS else tokens.words(_FLAGS)
        op = _READERS[opcode](self, opcode, tokens)
        op.flags = op.flags or flags
        line = None
        while tokens.accept(","):
            if "alignment" in op.operation.attributes and tokens.accept("align"):
                op.alignment = tokens.integer()
            elif tokens.name("!") == "dbg":
                line = self.locations[tokens.next()]
            else:
                tokens.name("!")
        if tokens.peek():
            raise tokens.error("the end of the instruction")
        if line is None:
            self.without_line.add(op)
        op.location = self.location = line or self.location  # an instruction that lost its line takes its neighbour's
        if named := location_in(target or ""):
            is_kept = line is not None and (line.line, line.function) == (named.line, named.function)
            op.location = replace(named, caller=line.caller if line and is_kept else line)
        if target is not None:
            if not op.results:
                raise tokens.error("an instruction with a result")
            op.results = [self._define(target, op.result.type)]
            op.result.op = op
        return op

    def _arithmetic(self, opcode: str, tokens: Tokens) -> Op:
        args = [self._typed(tokens)]
        if opcode not in ("fneg", "freeze"):
            tokens.expect(",")
            args.append(self._value(tokens, args[0].type))
        return Op(opcode, args, [args[0].type])

    def _comparison(self, opcode: str, tokens: Tokens) -> Op:
        predicate = tokens.keyword()
        args = self._arithmetic(opcode, tokens).args
        type = args[0].type
        result = types.vector(BOOL, type.count) if type.kind == "vector" else BOOL
        return Op(opcode, args, [result], predicate=predicate)

    def _cast(self, opcode: str, tokens: Tokens) -> Op:
        value = self._typed(tokens)
        tokens.expect("to")
        return Op(opcode, [value], [tokens.type()])

    def _plain(self, opcode: str, tokens: Tokens) -> Op:
        args = self._list(tokens)
        if len(args) != OPERATIONS[opcode].required or not (opcode == "select" or args[0].type.fields):
            raise tokens.error(f"the operands of {opcode}")
        type = args[1 if opcode == "select" else 0].type
        if opcode == "extractelement":
            type = type.member(0)
        elif opcode == "shufflevector":
            type = types.vector(type.member(0), args[2].type.count)
        return Op(opcode, args, [type])

    def _member(self, opcode: str, tokens: Tokens) -> Op:
        args = [self._typed(tokens)]
        if opcode == "insertvalue":
            tokens.expect(",")
            args.append(self._typed(tokens))
        path = []
        member = args[0].type
        while self._more(tokens):
            path.append(tokens.integer())
            if not 0 <= path[-1] < member.count:
                raise tokens.error("an index inside the aggregate")
            member = member.member(path[-1])
        if not path:
            raise tokens.error("an index")
        return Op(opcode, args, [member if opcode == "extractvalue" else args[0].type], path=tuple(path))

    def _address(self, opcode: str, tokens: Tokens) -> Op:
        element = tokens.type()
        tokens.expect(",")
        args = self._list(tokens)
        return Op(opcode, args, [args[0].type], element=element)

    def _alloca(self, opcode: str, tokens: Tokens) -> Op:
        element = tokens.type()
        return Op(opcode, [self._typed(tokens) if self._more(tokens) else i64(1)], [PTR], element=element)

    def _memory(self, opcode: str, tokens: Tokens) -> Op:
        """Loads, stores and atomics."""
        attributes: dict[str, Any] = {"modifiers": tokens.words(_set("atomic weak volatile"))}
        if opcode == "atomicrmw":
            attributes["operator"] = tokens.keyword()
        results = []
        if opcode == "load":
            results.append(tokens.type())
            tokens.expect(",")
        args = [] if opcode == "fence" else self._list(tokens)
        if opcode in ("atomicrmw", "cmpxchg"):
            results.append(args[-1].type if opcode == "atomicrmw" else types.struct((args[-1].type, BOOL), False))
        scope = f"{tokens.next()}{tokens.bracketed()} " if tokens.peek() == "syncscope" else ""
        return Op(opcode, args, results, ordering=scope + tokens.words(_ORDERINGS), **attributes)

    def _phi(self, opcode: str, tokens: Tokens) -> Op:
        op = Op(opcode, [], [tokens.type()], predecessors=[])
        while not op.args or self._more(tokens):
            tokens.expect("[")
            op.args.append(self._value(tokens, op.result.type))
            tokens.expect(",")
            op.predecessors.append(self._block(tokens.name("%")))
            tokens.expect("]")
        return op

    def _call(self, opcode: str, tokens: Tokens) -> Op:
        convention = tokens.words(_CONVENTIONS)
        result_attributes = _attributes(tokens)
        result = tokens.type()
        variadic_type = tokens.bracketed() if tokens.peek() == "(" else ""
        args = [self._value(tokens, PTR)]
        attributes = []
        tokens.expect("(")
        while not tokens.accept(")"):
            if len(args) > 1:
                tokens.expect(",")
            type = tokens.type()
            attributes.append(_attributes(tokens))
            args.append(self._value(tokens, type))
        while tokens.peek().startswith("#") or tokens.peek() in _CALL_HINTS:
            tokens.next()
        abi = CallAbi(convention, result_attributes, tuple(attributes) if any(attributes) else (), variadic_type)
        return Op(opcode, args, [result], abi=abi)

    def _branch(self, opcode: str, tokens: Tokens) -> Op:
        if tokens.peek() == "label":
            return Op(opcode, targets=[self._label(tokens)])
        op = Op(opcode, [self._typed(tokens)], targets=[])
        while self._more(tokens):
            op.targets.append(self._label(tokens))
        if opcode == "switch":
            tokens.expect("[")
            while not tokens.accept("]"):
                op.args.append(self._typed(tokens))
                tokens.expect(",")
                op.targets.append(self._label(tokens))
        if len(op.targets) != (len(op.args) if opcode == "switch" else 2):
            raise tokens.error("the targets of a branch")
        return op

    def _leave(self, opcode: str, tokens: Tokens) -> Op:
        return Op(opcode, [] if opcode == "unreachable" or tokens.accept("void") else [self._typed(tokens)])


_READERS: dict[str, Callable[[_GraphParser, str, Tokens], Op]] = {
    **dict.fromkeys(FLOAT_ARITHMETIC | INT_ARITHMETIC | {"freeze"}, _GraphParser._arithmetic),
    **dict.fromkeys(CASTS, _GraphParser._cast),
    **dict.fromkeys(("icmp", "fcmp"), _GraphParser._comparison),
    **dict.fromkeys(("select", "extractelement", "insertelement", "shufflevector"), _GraphParser._plain),
    **dict.fromkeys(("extractvalue", "insertvalue"), _GraphParser._member),
    **dict.fromkeys(("load", "store", "atomicrmw", "cmpxchg", "fence"), _GraphParser._memory),
    **dict.fromkeys(("br", "switch"), _GraphParser._branch),
    **dict.fromkeys(("ret", "unreachable"), _GraphParser._leave),
    "getelementptr": _GraphParser._address,
    "alloca": _GraphParser._alloca,
    "phi": _GraphParser._phi,
    "call": _GraphParser._call,
}
