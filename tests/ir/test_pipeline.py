"""Lists of passes, the switches that debug them, and the modes of a request."""

import ctypes

import llvmlite.binding as llvm
import numpy as np
import pytest
from hosting import ENGINES, ROOT, compile_text, derive, machine, value_and_gradient
from test_control_flow import PRODUCT

from irad.passes.interface import Argument, Goal, Request, Role, Split
from irad.passes.ir.builder import Builder
from irad.passes.ir.rewrite import Rewriter
from irad.passes.ir.verifier import VerifyError
from irad.passes.pipeline import Pass, Pipeline, differentiate, on_bodies
from irad.passes.pipeline.stages import GENERIC


def with_first(*passes):
    return Pipeline([*passes, *GENERIC.passes])


def add_in_place_of_multiplying(body):
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if op.opcode == "fmul":
                rewriter.replace(op, rewriter.before(op).value("fadd", [op.left, op.right]))


@pytest.mark.parametrize("disabled, expected", [("", [1, 1, 1]), ("sums", [15, 10, 6]), ("all", [15, 10, 6])])
def test_an_optional_pass_can_be_disabled(disabled, expected, monkeypatch):
    monkeypatch.setenv("IRAD_DISABLE", disabled)
    pipeline = with_first(on_bodies("sums", add_in_place_of_multiplying, is_optional=True))
    assert list(value_and_gradient(PRODUCT, [2, 3, 5], 3, pipeline)[1]) == expected


def test_the_verifier_names_the_pass_at_fault(monkeypatch):
    faulty = with_first(on_bodies("faulty", lambda body: Builder(body.ops).op("frobnicate")))
    monkeypatch.setenv("IRAD_VERIFY", "1")
    with pytest.raises(VerifyError, match="after the pass `faulty`: unknown operation"):
        derive(PRODUCT, faulty)


def test_a_fault_is_found_without_being_asked(monkeypatch):
    faulty = with_first(on_bodies("faulty", lambda body: Builder(body.ops).op("tape.forget", body.params)))
    monkeypatch.delenv("IRAD_VERIFY", raising=False)
    with pytest.raises(VerifyError, match="operands"):
        derive(PRODUCT, faulty)


def test_each_pass_that_runs_has_a_dump_and_a_time(monkeypatch, capsys):
    monkeypatch.setenv("IRAD_DUMP", "all,times")
    derive(PRODUCT, with_first(Pass("mine", lambda c: None), Pass("never", lambda c: None, only_if=lambda c: False)))
    listing = capsys.readouterr().err
    for name in ("prepare", "lift", "mine", "reverse", "tape", "lower"):
        assert f"after {name} ***" in listing and f"ms  {name}\n" in listing
    assert "never" not in listing and "after tangent" not in listing


@pytest.mark.parametrize("goal, has_strong_zeros", [(Goal.RUN, True), (Goal.TRY, False)])
def test_strong_zeros_wait_for_a_second_try(goal, has_strong_zeros):
    request = Request("root", [Argument(Role.INPUT)], goal=goal)
    derivative = differentiate(llvm.parse_assembly(PRODUCT + ROOT), request, machine(), GENERIC)
    assert derivative.has_strong_zeros == ("fcmp une" in derivative.text) == has_strong_zeros


@pytest.mark.parametrize("lends_arguments, writes, slope", [(False, False, 15), (True, False, 21), (True, True, 15)])
def test_only_a_lent_argument_that_is_not_written_is_read_again(lends_arguments, writes, slope):
    """The caller breaks its promise here, which shows what the reverse sweep reads."""
    root = ROOT.replace("i64 %n) {", "i64 %n, ptr %tape) {")
    if writes:
        root = root.replace(
            "  %y =", "  %end = getelementptr double, ptr %x, i64 %n\n  store double 0.0, ptr %end\n  %y ="
        )
    request = Request("root", [Argument(Role.INPUT)], mode=Split(lends_arguments=lends_arguments))
    text = differentiate(llvm.parse_assembly(PRODUCT + root), request, machine(), GENERIC).text
    pointer = ctypes.c_void_p
    forward = compile_text(text, "root", ctypes.c_int32, pointer, pointer, pointer, ctypes.c_int64, pointer)
    reverse = ctypes.CFUNCTYPE(ctypes.c_int32, *[pointer] * 3)(ENGINES[-1].get_function_address("root.reverse"))
    value, x, dx, tape = np.zeros(1), np.array([2.0, 3.0, 5.0, 0.0]), np.zeros(4), pointer()
    assert forward(value.ctypes.data, x.ctypes.data, dx.ctypes.data, 3, ctypes.byref(tape)) == 0
    x[2] = 7
    assert (reverse(None, None, tape), dx[0]) == (0, slope)
