"""Derivatives of hand-written and random control-flow graphs, irreducible ones included."""

import math
import random

import numpy as np
import pytest
from hosting import derive, value_and_gradient

from irad.passes.cpu.host import host
from irad.passes.errors import Refusal
from irad.passes.pipeline.stages import GENERIC

PRODUCT = """
define double @f(ptr %x, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %p = phi double [1.0, %entry], [%q, %loop]
  %at = getelementptr double, ptr %x, i64 %i
  %v = load double, ptr %at
  %q = fmul double %p, %v
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %end
end:
  ret double %q
}
"""


@pytest.mark.parametrize("pipeline", [GENERIC, host()])
def test_a_loop(pipeline):
    value, gradient = value_and_gradient(PRODUCT, [2, 3, 5], 3, pipeline)
    assert (value, list(gradient)) == (30, [15, 10, 6])


def test_a_counted_loop_reserves_its_tape_once():
    text = derive(PRODUCT).text
    assert text.count("call ptr @irad_tape_grow") == 1
    assert text.index("call ptr @irad_tape_grow") < text.index("fmul")


def test_inactive_code_has_no_tape():
    text = PRODUCT.replace("%v = load double, ptr %at", "%v = sitofp i64 %i to double")
    assert "irad_tape" not in derive(text).text
    assert not derive(text).shadowed


def test_an_unknown_call_is_refused():
    with pytest.raises(Refusal, match="foreign"):
        derive("declare double @g(double)" + PRODUCT.replace("fmul double %p, %v", "call double @g(double %v)"))


def test_the_dump_switch(monkeypatch, capsys):
    monkeypatch.setenv("IRAD_DUMP", "tape")
    derive(PRODUCT)
    listing = capsys.readouterr().err
    assert "after tape" in listing and "tape.store" in listing and "after lift" not in listing


def random_graph(successors):
    """Block `b` sets `s = sin(s * x[b] + x[0])`, then branches on the sign of `s`, or ends after n steps."""
    lines = [
        "declare double @sin(double)",
        "define double @f(ptr %x, i64 %n) {",
        "%s = alloca double",
        "%left = alloca i64",
    ]
    lines += ["store double 0.5, ptr %s", "store i64 %n, ptr %left", "%x0 = load double, ptr %x", "br label %b0"]
    for b, (positive, negative) in enumerate(successors):
        lines += f"""b{b}:
          %at{b} = getelementptr double, ptr %x, i64 {b}
          %x.{b} = load double, ptr %at{b}
          %s{b} = load double, ptr %s
          %m{b} = fmul double %s{b}, %x.{b}
          %a{b} = fadd double %m{b}, %x0
          %t{b} = call double @sin(double %a{b})
          store double %t{b}, ptr %s
          %l{b} = load i64, ptr %left
          %k{b} = sub i64 %l{b}, 1
          store i64 %k{b}, ptr %left
          %done{b} = icmp eq i64 %k{b}, 0
          br i1 %done{b}, label %end, label %c{b}
        c{b}:
          %up{b} = fcmp ogt double %t{b}, 0.0
          br i1 %up{b}, label %b{positive}, label %b{negative}""".split("\n")
    return "\n".join([*lines, "end:", "%r = load double, ptr %s", "ret double %r", "}"])


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    draw = random.Random(seed)
    size = draw.randint(2, 7)
    successors = [(draw.randrange(size), draw.randrange(size)) for _ in range(size)]
    x = [draw.uniform(-0.3, 0.3), *(draw.uniform(-3, 3) for _ in range(size - 1))]
    block, s, tangent, basis = 0, 0.5, np.zeros(size), np.eye(size)
    for _ in range(12):
        angle = s * x[block] + x[0]
        s, tangent = math.sin(angle), math.cos(angle) * (tangent * x[block] + s * basis[block] + basis[0])
        block = successors[block][s <= 0]
    value, gradient = value_and_gradient(random_graph(successors), x, 12)
    assert value == s
    np.testing.assert_allclose(gradient, tangent, rtol=1e-10, atol=1e-13)
