"""For each speed pass on the loads and stores of a derivative, a case where it fires and one where it must not."""

from dataclasses import replace

import pytest
from hand_built import HandBuilt
from pass_cases import HOST, ZERO, fires, must_not_fire, spread_an_entry

from irad.passes.analysis.polynomials import Polynomial, Polynomials
from irad.passes.analysis.views import OVERRUN
from irad.passes.cpu.accumulators import merge_accumulations
from irad.passes.gpu.atomics import sum_outside_loops
from irad.passes.interface import Goal
from irad.passes.ir.builder import Builder
from irad.passes.ir.ops import Function, Region, Var
from irad.passes.ir.types import F64, PTR
from irad.passes.ir.values import i64
from irad.passes.pipeline import stages
from irad.passes.program import Sweeps


@fires("dead_stores")
def test_a_temporary_that_nothing_loads_is_not_filled(f):
    spread_an_entry(f, f.array(f.n))
    assert f.run() and not f.find("for")


@must_not_fire("dead_stores")
def test_stores_stay_if_the_caller_or_a_load_may_see_them(f):
    spread_an_entry(f, f.y)
    spread_an_entry(f, temporary := f.array(f.n))
    f.store(f.read(temporary, f.k), f.result)
    assert not f.run()


@fires("forwarding")
def test_clear_then_accumulate_becomes_one_store(f):
    f.write(f.dy, f.k, ZERO)
    f.add_to(f.dy, f.k, f.a)
    assert f.run() and [store.value for store in f.find("store")] == [f.a] and not f.find("accumulate")


@fires("forwarding")
def test_putting_back_what_was_there_leaves_nothing(f):
    cotangent = f.read(f.dy, f.k)
    f.write(f.dy, f.k, ZERO)
    f.add_to(f.dy, f.k, cotangent)
    assert f.run() and not f.find("store") and not f.find("accumulate")


@must_not_fire("forwarding")
def test_a_store_that_may_alias_blocks_forwarding(f):
    f.write(f.dy, f.k, ZERO)
    f.write(f.dy, f.n, f.a)
    f.add_to(f.dy, f.k, f.a)
    assert not f.run()


def reversed_copy(f, count, distance):
    """The adjoint of `x[i] = x[i + distance]`."""
    with f.each(count) as loop:
        i = f.reversed_index(loop)
        cotangent = f.read(f.dx, i)
        f.write(f.dx, i, ZERO)
        update = f.add_to(f.dx, f.add(i, distance), cotangent)
    return loop, update


@fires("direction")
def test_a_reversed_loop_over_two_rows_ascends_with_no_test(f):
    loop, update = reversed_copy(f, f.sub(f.n, 2), f.n)
    assert f.run() and not f.find("if")
    _, stride = Polynomials()(update.address).linear_in(loop.loop_index)
    assert stride.number == 8


@must_not_fire("direction")
def test_stretches_that_may_overlap_keep_their_order(f):
    for distance in (i64(-1), f.sub(f.n, 1), f.k):
        reversed_copy(f, f.n, distance)
    assert not f.run()


def cutoff_adjoint(f, stride=3, is_mirror=True, reads_between=False):
    """Returns the branch, whose result is a cotangent or zero."""
    with f.each(f.n, ZERO) as loop:
        at = f.mul(loop.loop_index, stride)
        branch = f.branch(f.compare("olt", distance := f.read(f.x, at), f.a))
        branch.is_mirror = is_mirror
        with f.inside(branch.body):
            branch.body.yields.append(f.value("fdiv", [f.a, distance]))
        branch.regions[1].yields.append(ZERO)
        amount = f.value("fmul", [branch.add_result(F64), f.read(f.y, at)])
        if reads_between:
            f.store(f.read(f.dx, f.k), f.result)
        f.add_to(f.dx, at, amount)
        if not reads_between:
            loop.body.yields.append(f.value("fadd", [loop.body.params[1], amount]))
        else:
            loop.body.yields.append(distance)
    f.store(loop.results[1], f.result)
    return branch


@fires("zero_cotangents")
def test_a_strided_update_and_a_sum_move_under_the_cutoff(f):
    branch = cutoff_adjoint(f)
    assert f.run()
    assert all(f.find(opcode) == f.find(opcode, inside=branch) != [] for opcode in ("accumulate", "fmul", "fadd"))


@must_not_fire("zero_cotangents")
def test_contiguous_updates_and_the_zeros_of_the_function_itself_stay(f):
    cutoff_adjoint(f, stride=1)
    cutoff_adjoint(f, is_mirror=False)
    assert not f.run()


@must_not_fire("zero_cotangents")
def test_an_update_does_not_pass_a_load_of_its_shadow(f):
    branch = cutoff_adjoint(f, reads_between=True)
    f.run()
    assert f.find("accumulate") and not f.find("accumulate", inside=branch)


def stencil_adjoint(f, source):
    with f.each(f.n) as loop:
        cotangent = f.read(source, loop.loop_index)
        for tap in range(3):
            f.add_to(f.dx, f.add(loop.loop_index, tap), cotangent)
        f.add_to(f.dx, f.k, cotangent)
    return loop


@fires("accumulators")
def test_a_stencil_and_a_fixed_entry_leave_one_update_in_the_loop(f):
    loop = stencil_adjoint(f, f.dy)
    assert f.run() and len(f.find("accumulate", inside=loop)) == 1 and len(f.find("accumulate")) == 4


@must_not_fire("accumulators")
def test_updates_stay_beside_a_load_of_their_shadow_and_in_a_branch(f):
    stencil_adjoint(f, f.dx)
    with f.each(f.n) as loop, f.when(f.compare("slt", loop.loop_index, f.k)):
        f.add_to(f.dx, f.k, f.a)
    assert not f.run()


def step_between_rows(f, distance):
    """The adjoint of `x[i + distance] = x[i] + x[i + 1]`."""
    with f.each(f.sub(f.n, 1)) as loop:
        i = f.reversed_index(loop)
        cotangent = f.read(f.dx, f.add(i, distance))
        f.write(f.dx, f.add(i, distance), ZERO)
        for tap in range(2):
            f.add_to(f.dx, f.add(i, tap), cotangent)
    return loop


@fires("accumulators")
def test_a_stencil_from_the_row_before_is_merged(f):
    loop = step_between_rows(f, f.n)
    assert f.run() and len(f.find("accumulate", inside=loop)) == 1


@must_not_fire("accumulators")
def test_a_stencil_that_reaches_its_own_row_is_not(f):
    step_between_rows(f, f.sub(f.n, 1))
    step_between_rows(f, f.k)
    assert not f.run()


@fires("direction")
def test_a_stencil_between_rows_at_an_unknown_distance_is_tested_and_then_merged(f):
    step_between_rows(f, f.k)
    assert f.run()
    merge_accumulations(f.body)
    assert [len(f.find("accumulate", inside=loop)) for loop in f.find("for")] == [1, 2]


@fires("clearing")
def test_the_first_sweep_over_a_shadow_stores_in_place_of_adding(f):
    with f.each(f.k) as loop:
        f.add_to(f.dx, f.add(loop.loop_index, 1), f.a)
    assert f.run() and f.find("store", inside=loop) and not f.find("accumulate") and len(f.find("fill")) == 2


@must_not_fire("clearing")
def test_a_sweep_with_gaps_needs_the_whole_shadow_cleared(f):
    with f.each(f.k) as loop:
        f.add_to(f.dx, f.mul(loop.loop_index, 2), f.a)
    f.run()
    (fill,) = f.find("fill")
    assert f.find("accumulate") and Polynomials()(fill.size) == Polynomial.of(f.n) * 8


def marks_nans(f):
    program = f.compilation.program
    program.request, program.has_strong_zeros = replace(program.request, goal=Goal.TRY), False
    return f.run() and f.compilation.report.marks_nans


@fires("nan_marks")
def test_the_terms_of_a_gradient_are_summed_as_they_are_written(f):
    for update in (f.write, f.add_to):
        with f.each(f.k) as loop:
            update(f.dx, loop.loop_index, f.a)
    f.add_to(f.dx, f.k, f.a)
    assert marks_nans(f) and len(f.find("fadd")) == 3


@must_not_fire("nan_marks")
def test_a_gradient_that_a_loop_comes_back_to_is_left_to_the_caller(f):
    with f.each(f.n), f.each(f.k) as inner:
        f.add_to(f.dx, inner.loop_index, f.a)
    assert not marks_nans(f)


@must_not_fire("nan_marks")
def test_so_is_one_that_is_read(f):
    with f.each(f.k) as loop:
        f.write(f.dx, loop.loop_index, f.read(f.dx, f.k))
    assert not marks_nans(f)


def read_a_frame(f, index_of):
    frame = f.value("tape.reserve", [f.n], PTR, record_bytes=8)
    with f.each(f.n) as loop:
        f.write(f.y, loop.loop_index, f.value("tape.load", [f.at(frame, index_of(loop))], F64))


@fires("prefetch")
def test_a_frame_that_is_read_upwards_is_prefetched(f):
    read_a_frame(f, lambda loop: loop.loop_index)
    assert f.run() and [call.callee for call in f.find("call")] == ["llvm.prefetch.p0"]


@fires("prefetch")
def test_rows_that_are_written_fetch_room_unless_the_tape_is_rewound(f):
    for rewinds in (False, True):
        with f.each(f.k):
            mark, frame = f.value("tape.mark", [], PTR), f.value("tape.reserve", [f.n], PTR, record_bytes=8)
            with f.each(f.n) as row:
                f.op("tape.store", [f.a, f.at(frame, row.loop_index)])
            if rewinds:
                f.op("tape.rewind", [mark])
    assert f.run()
    assert [len(f.find("call", inside=loop)) for loop in f.body.ops if loop.opcode == "for"] == [1, 0]


@fires("prefetch")
def test_a_callee_fetches_below_each_line_of_its_record(f):
    record = Var(PTR)
    callee = Builder([])
    fields = [callee.value("tape.load", [callee.offset(record, place)], F64) for place in (0, 8, 64)]
    body = Region([record], callee.ops, fields)
    f.compilation.program.functions.append(Function("adjoint", body))
    f.run()
    assert [op.callee for op in body.ops if op.callee] == ["llvm.prefetch.p0"] * 2


@must_not_fire("prefetch")
def test_a_frame_that_is_read_downwards_is_left_to_the_processor(f):
    read_a_frame(f, f.reversed_index)
    assert not f.run()


@pytest.mark.parametrize("uses_index", [False, True])
def test_a_loop_of_checks_runs_once_unless_they_differ(uses_index):
    f = HandBuilt(HOST, stages.DROP_CHECKS.name)
    with f.each(f.n) as loop:
        strays = f.compare("sge", loop.loop_index if uses_index else f.n, f.k)
        f.op("exit", [strays, f.result], error_path=OVERRUN)
    f.run()
    assert loop.count is (f.n if uses_index else i64(1))


@pytest.mark.parametrize("is_read", [False, True])
def test_a_kernel_adds_once_after_a_loop_unless_it_reads_the_shadow(is_read):
    f = HandBuilt(HOST, "noalias")
    with f.each(f.n) as loop:
        f.add_to(f.dx, f.k, f.read(f.dx if is_read else f.dy, loop.loop_index))
    f.run()
    sum_outside_loops(f.body)
    assert len(f.find("accumulate")) == 1 and bool(f.find("accumulate", inside=loop)) == is_read


def compaction(f, step):
    """Of the positive entries of `x`, with a reverse sweep that still uses the forward sweep's count."""
    with f.each(f.n, f.k) as loop:
        count = loop.body.params[1]
        is_kept = f.compare("ogt", f.read(f.x, loop.loop_index), 0)
        place = f.at(f.dy, count)
        loop.body.yields.append(f.select(is_kept, f.add(count, step), count))
    turn = f.op("turn")
    with f.each(f.n) as mirror, f.when(is_kept):
        clear = f.store(ZERO, place)
    sweeps = Sweeps(f.compilation.program.root, turn, {loop.body: mirror.body}, None)
    f.compilation.sweeps = [sweeps]
    next(each for each in f.pipeline.passes if each.name == "counters").run(f.compilation)
    return clear.address is not place and len(list(mirror.carried())) == 1


@fires("counters")
def test_a_counter_with_a_constant_step_is_counted_down(f):
    assert compaction(f, 3)


@must_not_fire("counters")
def test_one_with_another_step_is_taped(f):
    assert not compaction(f, f.n)
