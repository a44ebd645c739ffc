"""For each speed pass that runs ahead of differentiation, a case where it fires and one where it must not."""

from dataclasses import replace

import pytest
from hand_built import RAISE, HandBuilt
from pass_cases import HOST, ZERO, fires, must_not_fire, spread_an_entry, sum_of_entries

from irad.passes.cpu.host import host
from irad.passes.interface import Runtime
from irad.passes.ir.ops import definition
from irad.passes.ir.types import F64, PTR
from irad.passes.ir.values import NULL, const
from irad.passes.loops.bodies import free_variables
from irad.passes.threads.nesting import hoist_frames


def search(f, overwrites):
    with f.each(f.n, f.a) as loop:
        best, entry = loop.body.params[1], f.read(f.x, f.mul(loop.loop_index, f.k))
        loop.body.yields.append(f.select(f.compare("ogt", entry, best), entry, best))
        if overwrites:
            f.write(f.x, 0, ZERO)
    return f.store(loop.results[1], f.result)


@fires("selection")
def test_a_maximum_is_loaded_again_by_its_index_at_any_stride(f):
    store = search(f, overwrites=False)
    assert f.run() and len(f.find("load", inside=definition(store.value, "if"))) == 1


@must_not_fire("selection")
def test_a_search_that_writes_keeps_its_value(f):
    search(f, overwrites=True)
    assert not f.run()


def maximum(f, entry_from):
    f.pipeline = host()  # with no parallel loops
    with f.each(f.n, f.a) as loop:
        best = loop.body.params[1]
        entry = entry_from(f.read(f.x, loop.loop_index), best)
        chosen = f.select(f.compare("ogt", entry, best), entry, best)
        loop.body.yields.append(f.value("math", [chosen, best, entry], function="extremum"))
    f.store(loop.results[1], f.result)
    return loop


@fires("extrema")
def test_a_maximum_runs_again_over_the_range_that_a_search_has_found(f):
    loop = maximum(f, lambda entry, best: f.value("math", [entry], function="fabs"))
    assert f.run() and len(f.find("for")) == 2 and loop.count is not f.n


@must_not_fire("extrema")
def test_a_maximum_of_rounded_entries_or_of_those_that_depend_on_it_stays_whole(f):
    maximum(f, lambda entry, best: f.value("fmul", [entry, f.a]))
    maximum(f, lambda entry, best: f.select(f.compare("ogt", entry, ZERO), entry, best))
    assert not f.run()


@fires("threads")
def test_a_prange_sum_is_launched(f):
    f.store(sum_of_entries(f, f.n), f.result)
    assert f.run()
    f.name = "outline"
    assert f.run() and len(f.find("tape.launch")) == 1


@must_not_fire("threads")
def test_a_loop_that_hands_its_own_array_on_is_not_marked(f):
    with f.each(f.n, f.y) as loop:
        f.write(fresh := f.array(f.k), 0, f.read(loop.body.params[1], 0))
        loop.body.yields.append(fresh)
    assert not f.run()


@must_not_fire("threads")
def test_a_marked_recurrence_is_not_launched(f):
    with f.each(f.n, f.a) as loop:
        loop.body.yields.append(f.value("math", [loop.body.params[1]], function="sin"))
    f.store(loop.results[1], f.result)
    assert f.run()
    f.name = "outline"
    f.run()
    assert not f.find("tape.launch")


def product_of_row_sums(f, also=lambda product: None):
    program = f.compilation.program
    runtime = Runtime(allocator="allocate", error_at=lambda *details: NULL)
    program.request = replace(program.request, runtime=runtime)
    with f.each(f.k, f.a) as loop:
        product = loop.body.params[1]
        loop.body.yields.append(f.value("fmul", [product, sum_of_entries(f, f.add(f.n, loop.loop_index))]))
        also(product)
    f.store(loop.results[1], f.result)
    return loop


@fires("fission")
def test_a_product_leaves_its_parallel_nest(f):
    loop = product_of_row_sums(f)
    assert f.run() and not loop.rest and f.find("fmul") and not f.find("fmul", inside=loop)


@must_not_fire("fission")
def test_a_product_stays_if_the_nest_uses_it_or_may_raise(f):
    product_of_row_sums(f, lambda product: f.write(f.y, 0, product))
    product_of_row_sums(f, lambda product: f.op("exit", [f.compare("sge", f.k, f.n)], error_path=RAISE))
    assert not f.run()


@fires("relax")
def test_a_sum_that_only_the_derivative_needs_may_be_reassociated(f):
    f.op("output", [sum_of_entries(f, f.n), const(F64, 1)])
    assert f.run() and "reassoc" in f.find("fadd")[0].flags


@must_not_fire("relax")
def test_a_sum_that_is_returned_or_decides_stays_strict(f):
    f.store(sum_of_entries(f, f.n), f.result)
    with f.when(f.compare("ogt", sum_of_entries(f, f.k), 0)):
        f.write(f.y, 0, ZERO)
    assert not f.run()


@fires("hoist_loads")
def test_an_invariant_load_leaves_its_loop(f):
    loop = spread_an_entry(f, f.y)
    assert f.run() and not f.find("load", inside=loop) and f.find("load")


@must_not_fire("hoist_loads")
def test_a_load_stays_with_a_store_to_its_array_and_behind_a_check(f):
    spread_an_entry(f, f.x)
    spread_an_entry(f, f.y, checks_first=True)
    assert not f.run()


def reciprocals(f, target):
    with f.each(f.n) as loop:
        divisor = f.read(f.x, loop.loop_index)
        is_zero = f.compare("oeq", divisor, 0)
        is_zero.op.is_zero_check = True
        f.op("exit", [is_zero], error_path=RAISE)
        f.write(target, loop.loop_index, f.value("fdiv", [f.a, divisor]))
    return loop


@fires("zero_checks")
def test_a_check_for_zero_moves_behind_a_loop_that_fills_a_temporary(f):
    loop = reciprocals(f, f.array(f.n))
    assert f.run() and not f.find("exit", inside=loop) and len(f.find("exit")) == 1


@must_not_fire("zero_checks")
def test_a_check_for_zero_stays_where_the_caller_would_see_infinities(f):
    reciprocals(f, f.y)
    assert not f.run()


def time_steps(f, following):
    """Whether the load and the store of a step may alias."""
    with f.each(f.k, f.array(f.n), f.array(f.n)) as steps:
        _, u, v = steps.body.params
        with f.each(f.n) as loop:
            store = f.write(v, loop.loop_index, value := f.read(u, loop.loop_index))
        steps.body.yields += following(u, v)
    f.run()
    return store.access.may_alias(value.op.access)


@fires("noalias")
def test_swapped_buffers_do_not_alias(f):
    assert not time_steps(f, lambda u, v: [v, u])


@must_not_fire("noalias")
def test_buffers_that_become_one_may_alias(f):
    assert time_steps(f, lambda u, v: [v, v])


def sum_with_scratch(f, filled):
    scratch = f.array(f.n)
    with f.each(f.k, ZERO) as outer:
        with f.each(filled) as loop:
            f.write(scratch, loop.loop_index, f.read(f.x, f.add(loop.loop_index, outer.loop_index)))
        term = f.read(scratch, outer.loop_index)
        outer.body.yields.append(f.value("fadd", [outer.body.params[1], term]))
    f.store(outer.results[1], f.result)
    f.run()
    return outer


@fires("replay")
def test_a_sum_that_refills_its_scratch_array_is_replayed(f):
    assert {sum_with_scratch(f, f.n)} == f.compilation.replayed


@must_not_fire("replay")
def test_a_scratch_array_that_is_one_entry_short_of_full_prevents_replay(f):
    sum_with_scratch(f, f.sub(f.n, 1))
    assert not f.compilation.replayed


def mean_of_rows(f, finish=None, overwrites=False):
    """Whether the sum over the rows is reversed in one pass."""
    with f.each(f.k, ZERO) as outer:
        term = f.value("math", [sum_of_entries(f, f.add(f.n, outer.loop_index))], function="sin")
        outer.body.yields.append(f.value("fadd", [outer.body.params[1], term]))
    if overwrites:
        f.write(f.x, 0, ZERO)
    mean = f.value("fdiv", [outer.results[1], f.value("sitofp", [f.k], F64)])
    f.op("output", [finish(mean) if finish else mean, const(F64, 1)])
    f.run()
    return outer.is_one_pass


@fires("one_pass")
def test_a_mean_is_reversed_as_it_is_summed(f):
    assert mean_of_rows(f) and len(f.find("output")) == 2


@must_not_fire("one_pass")
def test_a_cotangent_that_depends_on_the_sum_has_to_wait(f):
    assert not mean_of_rows(f, lambda mean: f.value("fmul", [mean, f.value("fadd", [mean, f.a])]))


@must_not_fire("one_pass")
def test_a_sum_over_what_is_overwritten_later_has_to_wait(f):
    assert not mean_of_rows(f, overwrites=True)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_frames_leave_a_parallel_loop_only_if_all_iterations_reserve_the_same(is_ragged):
    f = HandBuilt(HOST, "threads")
    with f.each(f.n) as loop:
        frame = f.value("tape.reserve", [loop.loop_index if is_ragged else f.k], PTR, record_bytes=4)
        f.op("tape.store", [f.a, frame])
    f.run()
    hoist_frames(f.body)
    assert bool(f.find("tape.reserve", inside=loop)) == is_ragged
    assert any(definition(value, "tape.reserve") for value in free_variables(loop)) != is_ragged
