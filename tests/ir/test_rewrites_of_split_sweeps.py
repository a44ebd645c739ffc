"""The speed pass for a reverse sweep that is first tried without strong zeros."""

from dataclasses import replace

from pass_cases import ZERO, fires, must_not_fire

from irad.passes.interface import Goal
from irad.passes.ir.types import BOOL


def allow_hope(f):
    program = f.compilation.program
    program.request = replace(program.request, goal=Goal.TRY_SWEEP)


@fires("hope")
def test_each_version_of_a_loop_has_one_kind_of_product(f):
    allow_hope(f)
    is_hopeful = f.value("tape.is_hopeful", [], BOOL)
    with f.each(f.n) as loop:
        product = f.value("fmul", [f.a, f.read(f.x, loop.loop_index)])
        strong = f.select(f.compare("une", f.a, 0), product, ZERO)
        f.add_to(f.dx, loop.loop_index, f.select(is_hopeful, product, strong))
    assert f.run()
    (branch,) = f.find("if")
    hasty, careful = f.find("for")
    assert branch.condition is is_hopeful and not careful.is_cold
    assert (len(f.find("select", hasty)), len(f.find("select", careful))) == (0, 1)


@must_not_fire("hope")
def test_a_loop_without_products_has_one_version(f):
    allow_hope(f)
    with f.each(f.n) as loop:
        f.add_to(f.dx, loop.loop_index, f.a)
    assert not f.run()
