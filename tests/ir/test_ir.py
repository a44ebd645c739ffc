"""The parser, the printer and the verifier."""

import ctypes
import re
from random import Random

import llvmlite.binding as llvm
import numpy as np
import pytest
from fuzz.parser_text import edited, parses_or_complains
from hosting import ENGINES, compile_text, machine

from irad.passes.cpu.host import host
from irad.passes.interface import Argument, Request, Role
from irad.passes.ir import types
from irad.passes.ir.builder import Builder
from irad.passes.ir.ops import Function, Region, Var
from irad.passes.ir.parser import parse_module
from irad.passes.ir.printer import print_module
from irad.passes.ir.tokens import ParseError
from irad.passes.ir.values import TRUE, quote, unquote
from irad.passes.ir.verifier import VerifyError, verify
from irad.passes.pipeline import differentiate

EVERYTHING = r"""
@table = internal constant [3 x i8] c"a\00\22"
@"odd name" = global { i32, double } { i32 1, double 2.5 }
declare i32 @printf(ptr, ...)
declare double @half(double, i16 signext)
define { double, i1 } @f(ptr %p, <2 x float> %v, i64 %n) {
entry:
  %slot = alloca <{ i8, double }>, i64 2, align 8
  %a = getelementptr inbounds { i32, double }, ptr %p, i64 %n, i32 1
  %x = load double, ptr %a, align 8
  %y = fmul reassoc nsz double %x, 0x7FF0000000000000
  %z = call double @half(double %y, i16 signext -3)
  %e = extractelement <2 x float> %v, i32 1
  %w = shufflevector <2 x float> %v, <2 x float> zeroinitializer, <2 x i32> <i32 1, i32 2>
  %old = atomicrmw add ptr %p, i64 1 monotonic, align 8
  %pair = cmpxchg ptr %p, i64 %old, i64 0 acq_rel monotonic, align 8
  fence release
  store volatile float %e, ptr getelementptr (i8, ptr @"odd name", i64 4), align 4
  %count = call i32 (ptr, ...) @printf(ptr @table, double %z)
  switch i32 %count, label %loop [
    i32 0, label %end
    i32 7, label %never
  ]
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %next = add nuw nsw i64 %i, 1
  %more = icmp samesign ult i64 %next, %n
  br i1 %more, label %loop, label %end
never:
  unreachable
end:
  %less = fcmp olt double %z, -1.000000e-01
  %r = insertvalue { double, i1 } { double 1.0, i1 undef }, i1 %less, 1
  ret { double, i1 } %r
}
"""


def canonical(text):
    """LLVM's own spelling, with local names numbered in order of appearance."""
    body = re.sub(r";.*", "", str(llvm.parse_assembly(text).get_function("f")))
    names = {}
    return re.sub(
        r"%\w+|^\w+(?=:)", lambda m: str(names.setdefault(m[0].lstrip("%"), len(names))), body, flags=re.M
    ).split()


def test_llvm_reads_back_what_it_wrote():
    original = str(llvm.parse_assembly(EVERYTHING))
    assert canonical(print_module(parse_module(original))) == canonical(original)


@pytest.mark.parametrize(
    "line, complaint",
    [
        ("%y = frobnicate double %x", "known instruction"),
        ("%y = fadd double %x, %missing", "undefined"),
        ("%y = fadd double %x, %x extra", "end of the instruction"),
        ("%y = fadd float %x, %x", "both"),
        ("%x = fneg double 1.0", "twice"),
        ("%y = fadd x86_fp80 1.0, 2.0", "a type"),
        ("%y = fadd double %x, 1.0.0", "constant"),
        ("%y = call double @g(double mystery %x)", "constant"),
        ("br label %nowhere", "missing"),
    ],
)
def test_what_is_not_understood_is_an_error(line, complaint):
    with pytest.raises(ParseError, match=complaint):
        parse_module(f"define void @f(double %x) {{\n{line}\nret void\n}}")


@pytest.mark.parametrize("name", ["plain", 'quo"te', "back\\slash", "line\nbreak", "größe", "a b"])
def test_names_stay_names(name):
    assert unquote(quote(name)) == name
    assert llvm.parse_assembly(f"declare void @{quote(name)}()").get_function(name).name == name


@pytest.mark.parametrize(
    "type",
    [
        types.struct((types.I8, types.F64, types.I32), False),
        types.struct((types.I8, types.F64), True),
        types.array(types.struct((types.F32, types.BOOL), False), 3),
        types.vector(types.F32, 3),
    ],
)
def test_sizes_agree_with_llvm(type):
    variable = llvm.parse_assembly(f"@g = global {type} zeroinitializer").get_global_variable("g")
    assert type.size == llvm.create_target_data("e-i64:64").get_abi_size(variable.global_value_type)


def test_verifier_rejects_a_value_out_of_scope():
    body = Region([Var(types.F64)])
    builder = Builder(body.ops)
    with builder.inside(builder.branch(TRUE).body):
        inner = builder.value("fneg", body.params)
    verify(Function("f", body))
    builder.value("fneg", [inner])
    with pytest.raises(VerifyError, match="scope"):
        verify(Function("f", body))


def test_verifier_rejects_mixed_types():
    body = Region([Var(types.F64), Var(types.F32)])
    Builder(body.ops).value("fadd", body.params)
    with pytest.raises(VerifyError, match="types"):
        verify(Function("f", body))


def test_edited_text_round_trips_or_is_an_error():
    random = Random(0)
    outcomes = [
        parses_or_complains(edited(EVERYTHING, random.randbytes(3 * random.randint(1, 3)))) for _ in range(1500)
    ]
    assert 50 < sum(outcomes) < 1450


@pytest.mark.parametrize("opcode", ["atomicrmw", "icmp", "fcmp"])
def test_a_control_character_is_no_keyword(opcode):
    with pytest.raises(ParseError, match="a keyword"):
        parse_module(re.sub(rf"{opcode} \w+", f"{opcode} \x1e", EVERYTHING))


@pytest.mark.parametrize("opcode", ["load", "cmpxchg", "br"])
def test_a_flag_where_none_belongs(opcode):
    with pytest.raises(ParseError):
        parse_module(EVERYTHING.replace(f" {opcode} ", f" {opcode} nsw "))


SHARED_ENDING = """
declare ptr @irad.argument(ptr, ptr, i64)
declare void @irad.output.f64(double, double)
declare void @irad.succeed()
@released = global i64 0
define i32 @root(ptr %primal, ptr %shadow, i64 %n) {
entry:
  %x = call ptr @irad.argument(ptr %primal, ptr %shadow, i64 0)
  %fails = icmp slt i64 %n, 0
  br i1 %fails, label %end, label %work
work:
  %v = load double, ptr %x
  %y = fmul double %v, %v
  call void @irad.output.f64(double %y, double 1.0)
  call void @irad.succeed()
  br label %end
end:
  %status = phi i32 [1, %entry], [0, %work]
  %count = phi i64 [2, %entry], [%n, %work]
  store i64 %count, ptr @released
  ret i32 %status
}
"""


def test_clean_up_that_success_shares_with_an_error_still_runs():
    request = Request("root", [Argument(Role.INPUT)])
    derivative = differentiate(llvm.parse_assembly(SHARED_ENDING), request, machine(), host())
    root = compile_text(derivative.text, "root", ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    released = ctypes.c_int64.from_address(ENGINES[-1].get_global_value_address("released"))
    x, dx = np.full(1, 3.0), np.zeros(1)
    assert (root(x.ctypes.data, dx.ctypes.data, 7), released.value, dx[0]) == (0, 7, 6)
    assert (root(x.ctypes.data, dx.ctypes.data, -1), released.value, dx[0]) == (1, 2, 6)


def test_the_inliners_hints_about_scopes_are_dropped():
    hint = "  tail call void @llvm.experimental.noalias.scope.decl(metadata !98)\n"
    text = "define i64 @f(i64 %x) {{\n{}  ret i64 %x\n}}\n"
    assert print_module(parse_module(text.format(hint))) == print_module(parse_module(text.format("")))
