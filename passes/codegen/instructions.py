"""Spells single operations as LLVM instructions."""

import sys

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
_INTRINSICS = frozenset(
    {"sqrt", "pow", "exp", "exp2", "log", "log2", "log10", "sin", "cos", "fabs", "copysign", "fma"}
    | {"floor", "ceil", "trunc", "round", "roundeven", "rint", "nearbyint", "minnum", "maxnum", "minimum", "maximum"}
)


def math_symbol(function: str, type: Type) -> str:
    if function in _INTRINSICS:
        return f"llvm.{function}.f{type.bits}"
    if function == "ldexp":  # the C library of Windows has no `ldexpf`
        return f"llvm.ldexp.f{type.bits}.i32"
    return "_" * (function == "hypot" and sys.platform == "win32") + function + "f" * (type is F32)


class Instructions:
    def __init__(self, module: Module, aliases: AliasClasses, fast_math: str) -> None:
        self.module, self.aliases, self.fast_math = module, aliases, fast_math

    def _is_known(self, name: str) -> bool:
        return name in self.module.declarations or name in self.module.graphs

    def call(self, builder: Builder, name: str, args: list[Value], type: Type = VOID, pure: bool = False) -> Op:
        if not self._is_known(name):
            signature = f"{type} @{quote(name)}({', '.join(arg.type.text for arg in args)})"
            text = f"declare {signature} nounwind" + " willreturn memory(none)" * pure
            self.module.declarations[name] = Declaration(text, pure)
        return builder.call(name, args, type)

    def emit(self, op: Op, builder: Builder) -> None:
        """Appends instructions, the last of which defines the results of `op`."""
        opcode, args, tag = op.opcode, op.args, self.aliases.tag(op.access)
        flags = self.fast_math or op.flags if op.flags == "contract" else op.flags
        if opcode in MARKERS or opcode in ("input", "snapshot") or (opcode == "math" and op.function in FIRST_OPERAND):
            builder.value("bitcast", args[:1])
        elif op.callee in ("irad.claim", "irad.adopt", "irad.resized") or (opcode == "data" and len(args) == 2):
            builder.value("bitcast", args[-1:])
        elif opcode == "math":
            name = op.payload or math_symbol(op.name, op.result.type)
            if op.name == "ldexp" and not op.payload:
                args = [args[0], builder.resize(args[1], I32)]
            self.call(builder, name, args, op.result.type, pure=True).flags = flags
        elif opcode == "offset":
            element = I8 if op.scale == 1 else array(I8, op.scale)
            builder.value("getelementptr", args, flags="nusw", element=element)
        elif opcode == "data":
            builder.load(PTR, builder.value("getelementptr", [args[0], i64(HANDLE_DATA)], element=I8))
        elif opcode == "fill":
            self.call(builder, f"llvm.memset.p0.{args[2].type}", [*args, FALSE])
        elif opcode == "tape.copy":
            self.call(builder, "llvm.memcpy.p0.p0.i64", [*args, FALSE])
        elif opcode == "accumulate":
            old = builder.load(args[0].type, args[1], alignment=op.alignment, flags=tag)
            builder.store(
                builder.value("fadd", [old, args[0]], flags=SUM_FLAGS), args[1], alignment=op.alignment, flags=tag
            )
        elif opcode == "tape.store":  # the vectoriser leaves alone loops that load or store an i1
            value = builder.resize(args[0], I8, signed=False) if args[0].type is BOOL else args[0]
            builder.store(value, args[1], alignment=min(value.type.size, 8), flags=tag)
        elif opcode == "tape.load":
            stored = I8 if op.result.type is BOOL else op.result.type
            builder.resize(builder.load(stored, args[0], alignment=min(stored.size, 8), flags=tag), op.result.type)
        elif op.callee and not op.callee.startswith("irad.") and not self._is_known(op.callee):
            self.call(builder, op.callee, args[1:], op.result.type if op.results else VOID)
        elif (
            opcode not in ("output", "tape.keep") and not op.is_noted and not (op.callee or "").startswith("irad.rule")
        ):
            builder.ops.append(copy := op.copy(args))
            copy.opcode = "call" if opcode == "pure_call" else opcode
            copy.flags = tag if op.access else flags if opcode in FLOAT_ARITHMETIC else op.flags
        if op.results:
            builder.ops[-1].results = op.results
