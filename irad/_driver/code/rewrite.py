"""Makes a copy of a function's code in which each instruction that can look into a value calls a hook.

    a * b        =>   HOOKS["*"](a, b)
    a.name       =>   HOOKS["getattr"](a, "name")
    f(a)         =>   HOOKS["callable"](f)(a)
    for x in a   =>   for x in HOOKS["iterable"](a)

A loop that may be waiting for another thread or process also calls HOOKS["spin"].

Working on bytecode needs no source, so it covers lambdas, the prompt, and the methods that `dataclass` writes. Nested
code stays as it is: a closure is an ordinary function, which is rewritten when it is called. Code with an instruction
that is not listed here is not rewritten at all, and so counts as code that irad cannot follow.
"""

import re
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

from .assembler import Assembly, Instruction, Original, disassemble
from .call_slots import CALLABLE_COMES_FIRST, callable_depths, loads_method, operands_above_slots
from .sites import Sites, sites_of
from .spins import spins_in

Hook = TypeVar("Hook", bound=Callable[..., Any])
HOOKS: dict[str, Callable[..., Any]] = {}

# These only move references, or run special methods whose results hold no floats.
_UNCHANGED = re.compile(
    r"(LOAD|STORE|DELETE)_(FAST|DEREF|GLOBAL|NAME|CLOSURE|CLASSDEREF|CONST|LOCALS|FROM_DICT_OR|SMALL_INT)\w*"
    r"|LOAD_(BUILD_CLASS|ASSERTION_ERROR|COMMON_CONSTANT|SPECIAL)|DELETE_(ATTR|SUBSCR)"
    r"|BUILD_(TUPLE|LIST|SET|MAP|CONST_KEY_MAP|STRING|SLICE|INTERPOLATION|TEMPLATE)"
    r"|(POP_)?JUMP_\w+|POP_(TOP|EXCEPT|ITER)|PUSH_(NULL|EXC_INFO)|COPY(_FREE_VARS)?|SWAP|NOP|NOT_TAKEN|RESUME"
    r"|RETURN_\w+|YIELD_VALUE|SEND|END_(FOR|SEND|ASYNC_FOR)|CLEANUP_THROW|FOR_ITER|GET_(AITER|ANEXT|AWAITABLE|LEN)"
    r"|RAISE_VARARGS|RERAISE|CHECK_(EXC|EG)_MATCH|PREP_RERAISE_STAR|WITH_EXCEPT_START|BEFORE_ASYNC_WITH|ASYNC_GEN_WRAP"
    r"|LIST_(APPEND|TO_TUPLE)|SET_ADD|MAP_ADD|DICT_(MERGE|UPDATE)|MAKE_(CELL|FUNCTION)|SET_FUNCTION_ATTRIBUTE"
    r"|IMPORT_\w+|MATCH_(MAPPING|SEQUENCE|KEYS|CLASS)|IS_OP|UNARY_NOT|TO_BOOL|SETUP_ANNOTATIONS"
    r"|KW_NAMES|PRECALL|CALL(_KW|_FUNCTION_EX|_INTRINSIC_[12])?"
)
_ITERATES = ("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE")
_TESTS_TRUTH = re.compile(r"TO_BOOL|UNARY_NOT|(POP_)?JUMP_\w*IF_(TRUE|FALSE)\w*")
_CONVERSIONS = (None, "str", "repr", "ascii")
_MORE_STACK = 4

_rewritten: dict[int, CodeType | None] = {}


def hook(name: str) -> Callable[[Hook], Hook]:
    def register(function: Hook) -> Hook:
        HOOKS[name] = function
        return function

    return register


def rewritten_code(code: CodeType) -> CodeType | None:
    key = id(code)  # equal code objects may come from different files
    if key not in _rewritten:
        if sites_of(code):
            return code
        _rewritten[key] = _Rewriter(code).run()
        weakref.finalize(code, _rewritten.pop, key, None)
    return _rewritten[key]


def rewritten(function: Any) -> Any:
    """A twin of a Python function with the same globals, cells and defaults, or None if there can be none."""
    code = _rewritten.get(id(function.__code__)) or rewritten_code(function.__code__)
    if code is None:
        return None
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


class _Rewriter:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.originals = disassemble(code)
        self.constants: list[object] = list(code.co_consts)
        self._numbers: dict[int, int] = {}

    def run(self) -> CodeType | None:
        groups = []
        for index, original in enumerate(self.originals):
            if (group := self._group(original, self.originals[index - 1])) is None:
                return None
            groups.append(group)
        for index, depth in callable_depths(self.code, self.originals).items():
            call, prefix = self.originals[index], self._apply_at(depth, "callable")
            if call.name == "CALL_FUNCTION_EX":
                prefix += self._apply_at(operands_above_slots(call), "iterable")
            while self.originals[index - 1].name in ("PRECALL", "KW_NAMES"):
                index -= 1
            groups[index] = prefix + groups[index]
        for spin in spins_in(self.originals):
            groups[spin.index][:0] = [self._load(spin), *self._call("spin", 1), Instruction("POP_TOP")]
        assembly = Assembly(self.originals, groups)
        return assembly.replace(self.code, [*self.constants, Sites(self.originals, assembly.starts)], _MORE_STACK)

    def _group(self, original: Original, previous: Original) -> list[Instruction] | None:
        if (replacement := self._replacement(original)) is not None:
            return replacement + self._empty_slot() if loads_method(original) else replacement
        if original.name in _ITERATES:
            return [*self._call("iterable", 1), original]
        if original.name == "BEFORE_WITH":
            return [*self._call("manager", 1), original]
        if self._tests_unknown_truth(original, previous):
            return [Instruction("COPY", 1), *self._call("tested", 1), Instruction("POP_TOP"), original]
        return [original] if _UNCHANGED.fullmatch(original.name) else None

    def _tests_unknown_truth(self, original: Original, previous: Original) -> bool:
        if "TO_BOOL" in (original.name, previous.name):
            return original.name == "TO_BOOL"
        return bool(_TESTS_TRUTH.fullmatch(original.name)) and previous.name not in ("COMPARE_OP", "IS_OP")

    def _replacement(self, original: Original) -> list[Instruction] | None:
        pop, swap = Instruction("POP_TOP"), Instruction("SWAP", 2)
        match original.name:
            case "BINARY_OP":
                return self._call("getitem" if original.text == "[]" else original.text, 2)
            case "COMPARE_OP":
                converts = [Instruction("TO_BOOL")] if original.text.startswith("bool") else []
                return [*self._call(original.value, 2), *converts]
            case "CONTAINS_OP":
                return self._call("not in" if original.arg else "in", 2)
            case "UNARY_INVERT":
                return self._call("invert", 1)
            case "UNARY_NEGATIVE":
                return self._call("negative", 1)
            case "UNARY_POSITIVE" | "CALL_INTRINSIC_1" if "POSITIVE" in original.name + original.text:
                return self._call("positive", 1)
            case "LOAD_ATTR" | "LOAD_METHOD":
                return [self._load(original.value), *self._call("getattr", 2)]
            case "LOAD_SUPER_ATTR":
                return [self._load(original.value), *self._call("super", 4)]
            case "STORE_ATTR":
                return [self._load(original.value), *self._call("store attribute", 3), pop]
            case "BINARY_SUBSCR":
                return self._call("getitem", 2)
            case "BINARY_SLICE":
                return [Instruction("BUILD_SLICE", 2), *self._call("getitem", 2)]
            case "STORE_SUBSCR":
                return [*self._call("store item", 3), pop]
            case "STORE_SLICE":
                return [Instruction("BUILD_SLICE", 2), *self._call("store item", 3), pop]
            case "FORMAT_VALUE":
                spec = [] if original.arg & 4 else [self._load("")]
                converter = _CONVERSIONS[original.arg & 3]
                converts = [swap, *self._call(converter, 1), swap] if converter else []
                return [*spec, *converts, *self._call("format", 2)]
            case "CONVERT_VALUE":
                return self._call(original.text, 1)
            case "FORMAT_SIMPLE":
                return [self._load(""), *self._call("format", 2)]
            case "FORMAT_WITH_SPEC":
                return self._call("format", 2)
        return None

    def _load(self, value: object) -> Instruction:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.constants)
            self.constants.append(value)
        return Instruction("LOAD_CONST", self._numbers[id(value)])

    def _call(self, name: str, count: int) -> list[Instruction]:
        """Replaces the top `count` values by the hook's result. The first stands where a method's `self` would."""
        sinks = [Instruction("SWAP", depth) for depth in range(count + 1, 1, -1)]
        prepares = [Instruction("PRECALL", count - 1)] if sys.version_info < (3, 12) else []
        return [self._load(HOOKS[name]), *sinks, *prepares, Instruction("CALL", count - 1)]

    def _apply_at(self, depth: int, name: str) -> list[Instruction]:
        swaps = [Instruction("SWAP", depth)] if depth > 1 else []
        return [*swaps, *self._call(name, 1), *swaps]

    def _empty_slot(self) -> list[Instruction]:
        """Beside a bound method."""
        return [Instruction("PUSH_NULL"), *([] if CALLABLE_COMES_FIRST else [Instruction("SWAP", 2)])]
