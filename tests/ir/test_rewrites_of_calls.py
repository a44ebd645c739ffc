"""The passes that take the cost out of calls: of those that were inlined, and of those that were not."""

from hand_built import RAISE
from pass_cases import ZERO, fires, must_not_fire, spread_an_entry

from irad.passes.codegen.splitting import MOST_LOOPS
from irad.passes.ir.builder import Builder
from irad.passes.ir.ops import Function, Region, Var
from irad.passes.ir.types import F64, I32, PTR
from irad.passes.ir.values import const
from irad.passes.ir.verifier import verify


def borrow(f, meanwhile):
    f.call("retain", [f.dx])
    meanwhile()
    f.call("free", [f.dx])
    return f.run()


@fires("references")
def test_a_reference_is_not_needed_while_only_younger_memory_is_freed(f):
    def meanwhile():
        f.call("free", [f.call("allocate", [f.n], PTR).result])
        f.write(f.y, 0, f.a)
        f.call("free", [f.dy])

    assert borrow(f, meanwhile) and [call.callee for call in f.find("call")] == ["allocate", "free", "free"]


@must_not_fire("references")
def test_a_reference_is_needed_after_what_may_be_the_only_other_one_has_gone(f):
    def meanwhile():
        with f.each(f.n):
            f.write(f.y, 0, f.a)
            f.call("free", [f.dy])

    assert not borrow(f, meanwhile)


@must_not_fire("references")
def test_a_reference_is_needed_across_unknown_code(f):
    assert not borrow(f, lambda: f.call("unknown", []))


def call_with_a_slot(f, passes_it_twice):
    slot, other, number = Var(PTR), Var(PTR), Var(F64)
    callee = Function("square", Region([slot, other, number], [], [const(I32, 0)]))
    inside = Builder(callee.body.ops)
    inside.store(inside.value("fmul", [number, inside.load(F64, other)]), slot)
    f.compilation.program.functions.append(callee)
    place = f.alloca(F64, 8)
    f.store(ZERO, place)
    f.op("invoke", [place, place if passes_it_twice else f.x, f.a], [I32], invoked=callee)
    f.store(f.load(F64, place), f.result)
    return f.run()


@fires("results")
def test_a_callee_returns_what_it_stored(f):
    assert call_with_a_slot(f, passes_it_twice=False)
    assert not f.find("alloca") and f.find("store")[0].value is f.find("invoke")[0].results[1]


@must_not_fire("results")
def test_a_slot_with_a_second_name_stays_in_memory(f):
    assert not call_with_a_slot(f, passes_it_twice=True)


def many_loops(f):
    for _ in range(MOST_LOOPS + 1):
        spread_an_entry(f, f.y)


@fires("splitting")
def test_the_loops_of_a_long_function_become_functions(f):
    many_loops(f)
    assert f.run() and not f.find("for")
    for part in f.compilation.program.functions[1:]:
        verify(part)
    assert len(f.find("invoke")) == len(f.compilation.program.functions) - 1 == MOST_LOOPS + 1


@must_not_fire("splitting")
def test_those_inside_a_loop_that_allocates_nothing_stay(f):
    with f.each(f.k):
        f.op("exit", [f.compare("sge", f.k, f.n)], error_path=RAISE)
        many_loops(f)
    assert not f.run()
