"""A cursor over the tokens of one line of LLVM IR, which reads types and constants."""

import re
import struct as packing

from . import types
from .types import Type
from .values import Const, const, escaped_bytes, literal, symbol, undef, unquote, zero

_TOKEN = re.compile(
    r"""\s*(
        [%@!$c]?"[^"]*"            # quoted name or string
      | [%@!$\#]?[-\w.$]+(?:\+\d+)? # name, keyword or number
      | ;.*
      | \S
    )""",
    re.VERBOSE | re.ASCII,
)
_SIMPLE_TYPES = {type.text: type for type in (types.VOID, types.F16, types.F32, types.F64)}
_CONSTANT_EXPRESSIONS = {"getelementptr", "inttoptr", "ptrtoint", "bitcast", "addrspacecast", "trunc", "add", "sub"}
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


class ParseError(Exception):
    pass


class Tokens:
    def __init__(self, line: str, named_types: dict[str, Type]) -> None:
        self.line = line
        self.items: list[str] = _TOKEN.findall(line)
        if self.items and self.items[-1].startswith(";"):
            self.items.pop()
        self.items.append("")
        self.position = 0
        self.named_types = named_types

    def error(self, expected: str) -> ParseError:
        return ParseError(f"expected {expected} at {self.peek()!r} in: {self.line.strip()[:200]}")

    def peek(self) -> str:
        return self.items[self.position]

    def next(self) -> str:
        token = self.items[self.position]
        if not token:
            raise self.error("more")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.items[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(repr(token))

    def words(self, allowed: frozenset[str]) -> str:
        start = self.position
        while self.items[self.position] in allowed:
            self.position += 1
        return " ".join(self.items[start : self.position])

    def keyword(self) -> str:
        if not re.fullmatch(r"[a-z_]+", self.peek()):
            raise self.error("a keyword")
        return self.next()

    def integer(self) -> int:
        if not re.fullmatch(r"-?\d+", self.peek()):
            raise self.error("an integer")
        return int(self.next())

    def name(self, sigil: str) -> str:
        if not self.peek().startswith(sigil) or len(self.peek()) < 2:
            raise self.error(f"a {sigil}name")
        return unquote(self.next()[1:])

    def bracketed(self) -> str:
        """The text of a balanced group."""
        start = self.position
        closers = [_CLOSERS[self.next()]]
        while closers:
            token = self.next()
            if token == closers[-1]:
                closers.pop()
            elif token in _CLOSERS:
                closers.append(_CLOSERS[token])
        return " ".join(self.items[start : self.position])

    def at_type(self) -> bool:
        token = self.peek()
        return (
            token in _SIMPLE_TYPES
            or token in ("ptr", "[", "{", "<")
            or token in self.named_types
            or (token[:1] == "i" and token[1:].isdigit())
        )

    def type(self) -> Type:
        if not self.at_type():
            raise self.error("a type")
        token = self.next()
        if token == "ptr":
            if not self.accept("addrspace"):
                return types.PTR
            self.expect("(")
            space = self.integer()
            self.expect(")")
            return types.pointer(space)
        if token[0] == "i":
            return types.integer(int(token[1:]))
        if token == "{":
            return self._struct(packed=False)
        if token == "<" and self.accept("{"):
            result = self._struct(packed=True)
            self.expect(">")
            return result
        if token in ("[", "<"):
            count = self.integer()
            self.expect("x")
            element = self.type()
            self.expect(_CLOSERS[token])
            return (types.array if token == "[" else types.vector)(element, count)
        return _SIMPLE_TYPES.get(token) or self.named_types[token]

    def _struct(self, packed: bool) -> Type:
        fields: list[Type] = []
        while not self.accept("}"):
            if fields:
                self.expect(",")
            fields.append(self.type())
        return types.struct(tuple(fields), packed)

    def constant(self, type: Type) -> Const:
        token = self.peek()
        if token.startswith("@"):
            return symbol(self.name("@"), type)
        if token in _CONSTANT_EXPRESSIONS:
            return self._expression(type)
        if token in ("{", "[", "<"):
            return self._aggregate(type)
        if token in ("undef", "poison"):
            result = undef(type)
        elif token in ("null", "zeroinitializer"):
            result = zero(type)
        elif token == "splat":
            self.next()
            return literal(type, "splat " + self.bracketed())
        elif token.startswith('c"'):
            result = literal(type, token)
            result.elements = tuple(const(types.I8, byte) for byte in escaped_bytes(token[2:-1]))
        else:
            result = const(type, self._number(token, type))
        self.next()
        return result

    def _number(self, token: str, type: Type) -> float:
        try:
            if type.is_int:
                return int({"true": "1", "false": "0"}.get(token, token))
            if type.is_float and token.startswith("0xH"):
                return float(packing.unpack(">e", bytes.fromhex(token[3:]))[0])
            if type.is_float and token.startswith("0x"):
                return float(packing.unpack(">d", bytes.fromhex(token[2:].zfill(16)))[0])
            if type.is_float:
                return float(token)
        except (ValueError, packing.error):
            pass
        raise self.error(f"a constant of type {type}")

    def _expression(self, type: Type) -> Const:
        start = self.position
        while self.peek() != "(":
            self.next()
        self.bracketed()
        tokens = self.items[start : self.position]
        result = literal(type, " ".join(tokens))
        result.symbol = next((unquote(token[1:]) for token in tokens if token.startswith("@")), None)
        return result

    def _aggregate(self, type: Type) -> Const:
        brackets = [self.next()]
        if type.packed:
            brackets.append(self.next())
        if not type.fields and type.kind != "struct":
            raise self.error(f"a constant of type {type}")
        elements = []
        for index in range(type.count):
            if index:
                self.expect(",")
            elements.append(self.constant(self.type()))
        closers = [_CLOSERS.get(bracket, "}") for bracket in reversed(brackets)]
        for closer in closers:
            self.expect(closer)
        result = literal(type, "".join(brackets) + ", ".join(map(repr, elements)) + "".join(closers))
        result.elements = tuple(elements)
        return result
