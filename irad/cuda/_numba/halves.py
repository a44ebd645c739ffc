"""Stand-ins for numba-cuda's float16: its conversions, which are inline PTX, and its operators, which are CUDA C.

float32 has more than twice the digits, so an operation that is done in it and then rounded gives the same result.
"""

from ...passes.gpu.interface import NARROW, WIDEN

_PURE = "nounwind willreturn memory(none) speculatable"
_ARITHMETIC = {"pl": "fadd", "mi": "fsub", "ml": "fmul", "dv": "fdiv"}
_RELATIONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_CONVERSIONS = f"""
declare float @{WIDEN}(i16) {_PURE}
declare i16 @{NARROW}f32(float) {_PURE}
declare i16 @{NARROW}f64(double) {_PURE}
"""


def half_stand_ins() -> str:
    widened = f"%x = call float @{WIDEN}(i16 %h)"
    functions = [
        _function("float", "cvt.f32.f16", "i16 %h", widened, "ret float %x"),
        _function("double", "cvt.f64.f16", "i16 %h", widened, "%r = fpext float %x to double", "ret double %r"),
        _function("i16", "cvt.rn.f16.f32", "float %x", f"%h = call i16 @{NARROW}f32(float %x)", "ret i16 %h"),
        _function("i16", "cvt.rn.f16.f64", "double %x", f"%h = call i16 @{NARROW}f64(double %x)", "ret i16 %h"),
    ]
    for sign, bits in ((sign, bits) for sign in "su" for bits in (16, 32, 64)):
        steps = f"%x = {sign}itofp i{bits} %n to float", f"%h = call i16 @{NARROW}f32(float %x)", "ret i16 %h"
        functions.append(_function("i16", f"cvt.rn.f16.{sign}{bits}", f"i{bits} %n", *steps))
    rounded = f"%h = call i16 @{NARROW}f32(float %r)", "store i16 %h, ptr %out"
    functions.append(_operator("ngRK6__half", "x", "%r = fneg float %x", *rounded))
    for name, opcode in _ARITHMETIC.items():
        functions.append(_operator(f"{name}RK6__halfS1_", "xy", f"%r = {opcode} float %x, %y", *rounded))
    for name, relation in _RELATIONS.items():
        test = f"%t = call i1 @irad.compare.{relation}.f32(float %x, float %y)"
        functions.append(_operator(f"{name}RK6__halfS1_", "xy", test, "%b = zext i1 %t to i8", "store i8 %b, ptr %out"))
        if relation != "oeq":  # the rest of the prelude declares that one
            functions.append(f"declare i1 @irad.compare.{relation}.f32(float, float) nounwind willreturn memory(none)")
    return "\n".join([_CONVERSIONS, *functions])


def _function(result: str, name: str, parameters: str, *lines: str) -> str:
    return "\n".join([f"define {result} @standard.{name}({parameters}) {{", *lines, "}"])


def _operator(mangled: str, operands: str, *lines: str) -> str:
    """It takes pointers to its result and its operands, and returns a status."""
    parameters = ", ".join(["ptr %out", *(f"ptr %{name}.at" for name in operands)])
    loads = [f"%{n}.bits = load i16, ptr %{n}.at\n%{n} = call float @{WIDEN}(i16 %{n}.bits)" for n in operands]
    return _function("i32", f"_Z{mangled}_nbst", parameters, *loads, *lines, "ret i32 0")
