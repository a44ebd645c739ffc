"""Host code for the functions of libdevice that the C library lacks. Of the roundings, it has only that to nearest."""

from functools import cache

from .._templates import read_ir

_THROUGH_DOUBLE = ("erfinv", "erfcinv", "normcdfinv", "erfcx", "sinpi", "cospi")
_SINGLE = """
define float @__nv_{name}f(float %x) {{
  %wide = fpext float %x to double
  %exact = call double @__nv_{name}(double %wide)
  %result = fptrunc double %exact to float
  ret float %result
}}"""


@cache
def libdevice_on_host() -> str:
    definitions = [_SINGLE.format(name=name) for name in _THROUGH_DOUBLE]
    for letter, type, fma in (("f", "float", "fmaf"), ("d", "double", "fma")):
        x, y, z = (f"{type} %{name}" for name in "xyz")
        definitions += [
            _one_line(f"{letter}{operator}_rn", type, [x, y], f"f{operator} {x}, %y")
            for operator in ("add", "sub", "mul", "div")
        ]
        definitions += [
            _one_line(f"{letter}rcp_rn", type, [x], f"fdiv {type} 1.0, %x"),
            _one_line(f"{letter}sqrt_rn", type, [x], f"call {type} @llvm.sqrt({x})"),
            _one_line(f"{fma}_rn", type, [x, y, z], f"call {type} @llvm.fma({x}, {y}, {z})"),
        ]
    definitions.append(_one_line("double2float_rn", "float", ["double %x"], "fptrunc double %x to float"))
    return "\n".join([read_ir(__package__, "libdevice.ll"), *definitions])


def _one_line(name: str, type: str, parameters: list[str], instruction: str) -> str:
    return f"define {type} @__nv_{name}({', '.join(parameters)}) {{\n  %r = {instruction}\n  ret {type} %r\n}}"
