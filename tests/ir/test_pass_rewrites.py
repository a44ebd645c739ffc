"""For each speed pass, a case where it fires and one where it must not. `test_speed_passes` checks the numbers."""

import importlib
import pkgutil
from collections import defaultdict

import pytest
from hand_built import LINE, RAISE, HandBuilt

from irad.passes import cpu
from irad.passes.analysis.polynomials import Polynomial, Polynomials
from irad.passes.analysis.views import OVERRUN
from irad.passes.checkpoint.target import Budget, limited
from irad.passes.cpu.accumulators import merge_accumulations
from irad.passes.cpu.host import host
from irad.passes.gpu.atomics import sum_outside_loops
from irad.passes.ir.ops import definition
from irad.passes.ir.types import F64, I64, PTR
from irad.passes.ir.values import const, i64, zero
from irad.passes.loops.bodies import free_variables
from irad.passes.pipeline import stages
from irad.passes.scalar.simplify import simplify
from irad.passes.threads.nesting import hoist_frames
from irad.passes.traceable import traceable

LINES = {(LINE.file, LINE.line): True}
HOST = host(64, LINES)
TESTED = defaultdict(set)
ZERO = zero(F64)


def _testing(outcome):
    def for_pass(name):
        TESTED[outcome].add(name)
        return pytest.mark.parametrize("f", [name], indirect=True)

    return for_pass


fires, must_not_fire = _testing("fires"), _testing("must not fire")


@pytest.fixture
def f(request):
    return HandBuilt(HOST, request.param)


def test_every_speed_pass_has_both_kinds_of_test():
    pipelines = HOST, traceable(LINES), limited(Budget.within(1 << 20), False, 64, LINES)
    names = {each.name for pipeline in pipelines for each in pipeline.passes if each.is_optional}
    assert TESTED["fires"] == TESTED["must not fire"] == names


def test_every_speed_pass_shows_its_rewrite():
    helpers = ("host", "long_sums", "vectors", "straight", "vector_math")
    modules = pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}.")
    names = [module.name for module in modules if not module.name.endswith(helpers)]
    assert [name for name in names if "=>" not in importlib.import_module(name).__doc__] == []


def sum_of_entries(f, count):
    with f.each(count, ZERO) as loop:
        loop.body.yields.append(f.value("fadd", [loop.body.params[1], f.read(f.x, loop.loop_index)]))
    return loop.results[1]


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


def spread_an_entry(f, target, checks_first=False):
    with f.each(f.n) as loop:
        if checks_first:
            f.op("exit", [f.compare("sge", f.k, f.n)], error_path=RAISE)
        f.write(target, loop.loop_index, f.read(f.x, f.k))
    return loop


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


def wrapped_reads(f, index_of):
    with f.each(f.n) as loop:
        index = index_of(loop.loop_index)
        wrapped = f.select(f.compare("slt", index, 0), f.add(index, f.n), index)
        f.write(f.y, loop.loop_index, f.read(f.x, wrapped))


@fires("wraparound")
def test_a_shifted_index_gets_a_version_without_wraparound(f):
    wrapped_reads(f, lambda i: f.add(i, f.k))
    assert f.run()
    fast, general = f.find("for")
    assert not f.find("select", inside=fast) and f.find("select", inside=general) and general.is_cold


@must_not_fire("wraparound")
def test_an_index_from_data_or_one_that_starts_negative_keeps_its_wraparound(f):
    wrapped_reads(f, lambda i: f.load(I64, f.at(f.x, i)))
    wrapped_reads(f, lambda i: f.sub(i, 1))
    assert not f.run()


def read_rows(f, columns):
    with f.each(f.n) as loop:
        for place, column in enumerate(columns):
            entry = f.read(f.x, f.add(f.mul(loop.loop_index, f.k), column))
            f.write(f.y, f.add(f.mul(loop.loop_index, 8), place), entry)


@fires("strides")
def test_three_columns_get_a_version_for_rows_of_three(f):
    read_rows(f, (0, 1, 2))
    assert f.run()
    fast, general = f.find("for")
    _, stride = Polynomials()(f.find("load", inside=fast)[0].address).linear_in(fast.loop_index)
    assert stride.number == 24 and general.is_cold


@must_not_fire("strides")
def test_one_column_or_two_with_a_gap_tell_no_length(f):
    read_rows(f, (1,))
    read_rows(f, (0, 2))
    assert not f.run()


def sum_of_quotients(f, flags="", feeds_back=False):
    with f.each(f.n, ZERO) as loop:
        total = loop.body.params[1]
        root = f.value("math", [f.read(f.x, loop.loop_index)], function="sqrt")
        term = f.value("fdiv", [total if feeds_back else f.a, root])
        loop.body.yields.append(f.value("fsub", [total, term], flags=flags))
    f.store(loop.results[1], f.result)


@fires("ordered_sums")
def test_an_exact_sum_of_dear_terms_gets_a_loop_of_its_own(f):
    sum_of_quotients(f)
    assert f.run()
    simplify(f.body)
    _, terms, adding = f.find("for")
    assert f.find("fdiv", inside=terms) and f.find("fsub") == f.find("fsub", inside=adding) != []


@must_not_fire("ordered_sums")
def test_a_recurrence_a_free_sum_and_a_cheap_one_stay_whole(f):
    sum_of_quotients(f, feeds_back=True)
    sum_of_quotients(f, flags="reassoc")
    f.store(sum_of_entries(f, f.n), f.result)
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


def read_a_frame(f, index_of):
    frame = f.value("tape.reserve", [f.n], PTR, record_bytes=8)
    with f.each(f.n) as loop:
        f.write(f.y, loop.loop_index, f.value("tape.load", [f.at(frame, index_of(loop))], F64))


@fires("prefetch")
def test_a_frame_that_is_read_upwards_is_prefetched(f):
    read_a_frame(f, lambda loop: loop.loop_index)
    assert f.run() and [call.callee for call in f.find("call")] == ["llvm.prefetch.p0"]


@must_not_fire("prefetch")
def test_a_frame_that_is_read_downwards_is_left_to_the_processor(f):
    read_a_frame(f, f.reversed_index)
    assert not f.run()


@fires("addresses")
def test_the_start_of_a_row_is_computed_ahead_of_the_loop(f):
    with f.each(f.n) as loop:
        store = f.write(f.y, f.add(f.mul(f.k, f.n), loop.loop_index), f.a)
    before = Polynomials()(store.address)
    assert f.run() and Polynomials()(store.address) == before
    assert [op.opcode for op in loop.body.ops] == ["offset", "store"]


@must_not_fire("addresses")
def test_an_address_that_is_not_affine_stays(f):
    with f.each(f.n) as loop:
        f.write(f.y, f.mul(loop.loop_index, loop.loop_index), f.a)
    assert not f.run()


def exponentials(f, flags):
    with f.each(f.n) as loop:
        value = f.value("math", [f.read(f.x, loop.loop_index)], function="exp", flags=flags)
        f.write(f.y, loop.loop_index, value)
    return loop


@fires("masks")
def test_a_loop_with_vector_math_masks_its_tail(f):
    loop = exponentials(f, "contract")
    assert f.run() and loop.is_masked


@must_not_fire("masks")
def test_a_loop_with_exact_math_has_no_mask(f):
    exponentials(f, "")
    assert not f.run()


@fires("interleave")
def test_an_outermost_loop_with_vector_math_takes_two_vectors(f):
    loop = exponentials(f, "contract")
    assert f.run() and loop.is_interleaved


@must_not_fire("interleave")
def test_an_inner_loop_takes_one(f):
    with f.each(f.k):
        exponentials(f, "contract")
    assert not f.run()


def vector_forms(f, flags):
    exponentials(f, flags)
    stages.LOWER.run(f.compilation)
    next(each for each in HOST.passes if each.name == f.name).run(f.compilation)
    return [name for name in f.compilation.program.module.graphs if name.startswith("vector.exp")]


@fires("vector_math")
def test_a_relaxed_call_is_offered_vector_forms(f):
    assert vector_forms(f, "contract")


@must_not_fire("vector_math")
def test_an_exact_call_is_offered_none(f):
    assert not vector_forms(f, "")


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
