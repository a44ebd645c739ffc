"""Spells single operations as LLVM instructions."""

import sys
from collections.abc import Callable

from ..analysis.alias_classes import AliasClasses
from ..calculus.partials import FIRST_OPERAND
from ..interface import HANDLE_DATA
from ..ir.builder import Builder
from ..ir.operations import FLOAT_ARITHMETIC, MARKERS
from ..ir.ops import Declaration, Module, Op
from ..ir.types import BOOL, F32, I8, I32, PTR, VOID, Type, array
from ..ir.values import FALSE, Value, i64, quote

SUM_FLAGS = "reassoc nsz contract"
RELAXED = "nsz contract"
_RETURN_LAST_OPERAND = frozenset({"irad.claim", "irad.adopt", "irad.adopt.shadow", "irad.resized"})
_INTRINSICS = frozenset(
    {"sqrt", "pow", "exp", "exp2", "log", "log2", "log10", "sin", "cos", "fabs", "copysign", "fma"}
    | {"floor", "ceil", "trunc", "round", "roundeven", "rint", "nearbyint", "minnum", "maxnum", "minimum", "maximum"}
)


def math_symbol(function: str, type: Type) -> str:
    if function in _INTRINSICS:
        return f"llvm.{function}.f{type.bits}"
    if function == "ldexp":  # the C library of Windows has no `ldexpf`
        return f"llvm.ldexp.f{type.bits}.i32"
    prefix = "_" if function == "hypot" and sys.platform == "win32" else ""
    return prefix + function + ("f" if type is F32 else "")


class Instructions:
    def __init__(self, module: Module, aliases: AliasClasses, fast_math: str) -> None:
        self.module = module
        self.aliases = aliases
        self.fast_math = fast_math

    def _is_known(self, name: str) -> bool:
        return name in self.module.declarations or name in self.module.graphs

    def call(self, builder: Builder, name: str, args: list[Value], type: Type = VOID, pure: bool = False) -> Op:
        if not self._is_known(name):
            signature = f"{type} @{quote(name)}({', '.join(arg.type.text for arg in args)})"
            text = f"declare {signature} nounwind" + (" willreturn memory(none)" if pure else "")
            self.module.declarations[name] = Declaration(text, pure)
        return builder.call(name, args, type)

    def emit(self, op: Op, builder: Builder) -> None:
        """Appends instructions, the last of which defines the results of `op`."""
        if (same := _passed_on(op)) is not None:
            builder.value("bitcast", [same])
        elif op.opcode in _CASES:
            _CASES[op.opcode](self, op, builder)
        elif op.callee and not op.callee.startswith("irad.") and not self._is_known(op.callee):
            self.call(builder, op.callee, op.arguments, op.result.type if op.results else VOID)
        elif not _only_informs(op):
            self._copy(op, builder)
        if op.results:
            builder.ops[-1].results = op.results

    def _flags(self, op: Op) -> str:
        """`contract` alone stands for the user's fast-math flags."""
        return self.fast_math if self.fast_math and op.flags == "contract" else op.flags

    def _copy(self, op: Op, builder: Builder) -> None:
        builder.ops.append(copy := op.copy(op.args))
        if op.opcode == "pure_call":
            copy.opcode = "call"
        if op.access:
            copy.flags = self.aliases.tag(op.access)
        elif op.opcode in FLOAT_ARITHMETIC:
            copy.flags = self._flags(op)

    def _math(self, op: Op, builder: Builder) -> None:
        args = op.args
        if op.function == "ldexp" and not op.symbol:
            fraction, exponent = args
            args = [fraction, builder.resize(exponent, I32)]
        name = op.symbol or math_symbol(op.function, op.result.type)
        self.call(builder, name, args, op.result.type, pure=True).flags = self._flags(op)

    def _offset(self, op: Op, builder: Builder) -> None:
        element = I8 if op.stride == 1 else array(I8, op.stride)
        builder.value("getelementptr", [op.base, op.index], flags="nusw", element=element)

    def _data(self, op: Op, builder: Builder) -> None:
        builder.load(PTR, builder.value("getelementptr", [op.base, i64(HANDLE_DATA)], element=I8))

    def _fill(self, op: Op, builder: Builder) -> None:
        self.call(builder, f"llvm.memset.p0.{op.size.type}", [op.address, op.byte, op.size, FALSE])

    def _accumulate(self, op: Op, builder: Builder) -> None:
        tag = self.aliases.tag(op.access)
        old = builder.load(op.value.type, op.address, alignment=op.alignment, flags=tag)
        total = builder.value("fadd", [old, op.value], flags=SUM_FLAGS)
        builder.store(total, op.address, alignment=op.alignment, flags=tag)

    def _tape_copy(self, op: Op, builder: Builder) -> None:
        self.call(builder, "llvm.memcpy.p0.p0.i64", [*op.args, FALSE])

    def _tape_store(self, op: Op, builder: Builder) -> None:
        value = builder.resize(op.value, _taped(op.value.type), signed=False)
        builder.store(value, op.address, alignment=min(value.type.size, 8), flags=self.aliases.tag(op.access))

    def _tape_load(self, op: Op, builder: Builder) -> None:
        type = _taped(op.result.type)
        value = builder.load(type, op.address, alignment=min(type.size, 8), flags=self.aliases.tag(op.access))
        builder.resize(value, op.result.type)


_CASES: dict[str, Callable[[Instructions, Op, Builder], None]] = {
    "math": Instructions._math,
    "offset": Instructions._offset,
    "data": Instructions._data,
    "fill": Instructions._fill,
    "accumulate": Instructions._accumulate,
    "tape.copy": Instructions._tape_copy,
    "tape.store": Instructions._tape_store,
    "tape.load": Instructions._tape_load,
}


def _passed_on(op: Op) -> Value | None:
    """The operand that a marker returns."""
    if op.opcode in MARKERS:
        return op.base
    if op.opcode == "snapshot":
        return op.address
    if op.opcode == "input" or (op.opcode == "math" and op.function in FIRST_OPERAND):
        return op.value
    if op.callee in _RETURN_LAST_OPERAND or (op.opcode == "data" and len(op.args) == 2):
        return op.args[-1]
    return None


def _only_informs(op: Op) -> bool:
    return op.opcode in ("output", "tape.keep") or op.is_noted or (op.callee or "").startswith("irad.rule")


def _taped(type: Type) -> Type:
    """The vectoriser leaves alone loops that load or store an i1."""
    return I8 if type is BOOL else type
