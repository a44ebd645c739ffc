"""The LLVM IR that Numba keeps for linking, with digests that are the same for any two compilations of one program.

Names, and the order of blocks, of phis and of pure instructions, vary with counters and hash seeds. So all that a
function does is numbered in the order in which a walk from its entry first needs it. Equal digests then mean isomorphic
graphs of control and data, with the same effects in the same order, so the functions compute the same.
"""

import hashlib
import re
from typing import Any

from ..passes.ir.values import escaped_bytes, unquote

_NAME = r'(?:"[^"]*"|[-\w.$]+)'
_LOCAL, _GLOBAL = re.compile(rf'@"[^"]*"|%{_NAME}'), re.compile(rf'c"[^"]*"|@({_NAME})')
_FUNCTION = re.compile(rf"^define [^@\n]*@({_NAME})([^\n]*)\n(.*?)^}}", re.M | re.S)
_VARIABLE = re.compile(rf"^@({_NAME}) = (?!external).*?\b(?:global|constant|alias) (.*)", re.M)
_ARRAY = re.compile(r'^@"?\.const\.array\.data[\w."]* = .*? \[(\d+) x i8\] (?:c"([^"]*)"|zeroinitializer)', re.M)
_LABEL = re.compile(rf"({_NAME}):")
_INCOMING = re.compile(rf"\[ (.*?), (%{_NAME}) \](?:, |$)")

_EFFECT = re.compile(r"(store|fence|atomicrmw|cmpxchg|load (atomic|volatile)|call|invoke)\b")
_PURE_CALL = re.compile(r"call [^@]*@llvm\.(?!mem|masked|trap|stack)")
_BOOKKEEPING = re.compile(r"#dbg_|call [^@]*@(NRT_(in|de)cref|llvm\.(lifetime|assume|dbg|experimental\.noalias))")
_FAST_MATH = "fast|nnan|ninf|nsz|arcp|contract|afn|reassoc"
_HINTS = re.compile(rf", ![\w.]+ !\d+| #\d+|, align \d+|(?<!\S)(tail|notail|{_FAST_MATH}) ")
_MESSAGES = (".const.pickle", ".const.missing Environment")
"""These hold paths, line numbers and serial numbers. A pickle is an exception, or something that runs in Python."""
_SERIALS = re.compile(r'%"?deferred\.[\w.]*"?|(?<=@\.const\.pickledata)[\w.]*, i32 \d+')


class Listing:
    def __init__(self, text: str) -> None:
        self._text = text
        self._functions = {unquote(name): rest for name, *rest in _FUNCTION.findall(self._text)}
        self.variables = {unquote(name): value for name, value in _VARIABLE.findall(self._text)}
        self._digests: dict[str, str] = {}

    @classmethod
    def of(cls, library: Any) -> "Listing":
        return cls(str(library._get_module_for_linking()))

    @property
    def has_fast_math(self) -> bool:
        return bool(re.search(f" ({_FAST_MATH}) ", self._text))

    def arrays(self) -> set[bytes]:
        """The contents of the global arrays that are compiled in."""
        return {escaped_bytes(data) if data else bytes(int(size)) for size, data in _ARRAY.findall(self._text)}

    def digest(self, symbol: str) -> str:
        """Of a function or a variable, and of all that it refers to."""
        if symbol not in self._digests:
            self._digests[symbol] = "recursion"
            text = _GLOBAL.sub(lambda m: self.digest(unquote(m[1])) if m[1] else m[0], self.normal_form(symbol))
            self._digests[symbol] = hashlib.sha256(text.encode()).hexdigest()
        return self._digests[symbol]

    def normal_form(self, symbol: str) -> str:
        if symbol.startswith(_MESSAGES):
            return ""
        if symbol in self._functions:
            return "\n".join(_Function(*self._functions[symbol]).normal_form())
        return self.variables.get(symbol) or symbol.encode().hex()


class _Function:
    def __init__(self, header: str, body: str) -> None:
        self.effects: dict[str, list[str]] = {}
        """Those of each block, of which the last is its terminator."""
        self.values: dict[str, tuple[str, str, int]] = {}
        """The instruction of each, its block, and the number of effects ahead of it there."""
        self.parameters = _LOCAL.findall(_SERIALS.sub("", header))
        self.numbers: dict[str, int] = {}
        self.order: list[str] = []
        block = f"%{sum(name[1:].isdigit() for name in self.parameters)}"  # as LLVM names an entry without a label
        body = re.sub(r"\n    (?!#dbg)|\n  (?=\])", " ", _SERIALS.sub("", body))  # a switch takes several lines
        for line in filter(None, body.split("\n")):
            if label := _LABEL.match(line):
                block = f"%{label[1]}"
            else:
                self._add(block, _HINTS.sub("", line.strip()))

    def _add(self, block: str, line: str) -> None:
        effects = self.effects.setdefault(block, [])
        result, instruction = line.split(" = ", 1) if line.startswith("%") else ("", line)
        if result:
            self.values[result] = instruction, block, len(effects)
        has_effect = not result or (_EFFECT.match(instruction) and not _PURE_CALL.match(instruction))
        if has_effect and not _BOOKKEEPING.match(instruction):
            effects.append(line)

    def normal_form(self) -> list[str]:
        self._number(next(iter(self.effects)))
        for block in self.order:
            for successor in re.findall(f"label (%{_NAME})", self.effects[block][-1]):
                self._number(successor)
        blocks = list(self.order)
        lines = [self._renamed(name) for name in self.parameters]
        lines += [self._renamed(line) for block in blocks for line in (block, *self.effects[block])]
        for name in self.order:  # which grows meanwhile
            if name in self.values:
                lines.append(self._renamed(self._definition(name)))
        return lines

    def _number(self, name: str) -> int:
        if name not in self.numbers:
            self.numbers[name] = len(self.order)
            self.order.append(name)
        return self.numbers[name]

    def _renamed(self, text: str) -> str:
        return _LOCAL.sub(lambda m: m[0] if m[0].startswith("@") else f"%{self._number(m[0])}", text)

    def _definition(self, name: str) -> str:
        instruction, block, position = self.values[name]
        if instruction.startswith("phi "):
            start = instruction.index(" [ ")
            edges = [(self.numbers.get(source, -1), value) for value, source in _INCOMING.findall(instruction, start)]
            listed = ", ".join(f"{value} from {source}" for source, value in sorted(edges))
            return f"{instruction[:start]} {listed} in {block}"
        if instruction.startswith(("load ", "alloca ")):
            return f"{instruction} in {block} after {position}"
        return instruction
