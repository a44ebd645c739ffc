"""For each speed pass that prepares for LLVM's vectoriser, a case where it fires and one where it must not."""

from pass_cases import HOST, ZERO, fires, must_not_fire, sum_of_entries

from irad.passes.analysis.polynomials import Polynomials
from irad.passes.analysis.views import OVERRUN
from irad.passes.ir.types import BOOL, F64, I64
from irad.passes.pipeline import stages
from irad.passes.scalar.simplify import simplify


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


def read_view(f, has_rows):
    with f.each(f.n) as rows, f.each(f.n) as columns:
        start = f.offset(f.x, f.mul(rows.loop_index, f.n)) if has_rows else f.x
        f.write(f.y, columns.loop_index, f.load(F64, f.offset(start, f.mul(columns.loop_index, f.k))))


@fires("strides")
def test_the_rows_of_a_view_get_a_version_without_gaps_beside_one_that_is_still_optimised(f):
    read_view(f, has_rows=True)
    assert f.run()
    _, fast, general, _ = f.find("for")
    _, stride = Polynomials()(f.find("load", inside=fast)[0].address).linear_in(fast.loop_index)
    assert stride.number == 8 and not general.is_cold


@must_not_fire("strides")
def test_a_view_with_one_axis_is_likely_to_have_gaps(f):
    read_view(f, has_rows=False)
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


@fires("ordered_sums")
def test_an_exact_sum_leaves_a_loop_that_calls_the_c_library(f):
    with f.each(f.n, ZERO) as loop:
        term = f.value("math", [f.read(f.x, loop.loop_index)], function="exp")
        loop.body.yields.append(f.value("fadd", [loop.body.params[1], term]))
    f.store(loop.results[1], f.result)
    assert f.run()
    simplify(f.body)
    _, terms, adding = f.find("for")
    assert f.find("math", inside=terms) and f.find("fadd") == f.find("fadd", inside=adding)


@must_not_fire("ordered_sums")
def test_a_recurrence_a_free_sum_and_a_cheap_one_stay_whole(f):
    sum_of_quotients(f, feeds_back=True)
    sum_of_quotients(f, flags="reassoc")
    f.store(sum_of_entries(f, f.n), f.result)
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


@fires("interleave")
def test_an_inner_loop_with_a_chain_of_quotients_takes_two_vectors(f):
    with f.each(f.k), f.each(f.n) as loop:
        root = f.value("math", [f.read(f.x, loop.loop_index)], function="sqrt")
        f.write(f.y, loop.loop_index, f.value("fdiv", [root, f.value("fdiv", [f.a, root])]))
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


def search(f, writes=False, counts=False, threshold=None):
    with f.each(f.n, f.a, f.k) as loop:
        _, best, at = loop.body.params
        entry = f.read(f.x, loop.loop_index)
        is_better = f.compare("ogt", entry, threshold or best)
        following = f.add(at, 1) if counts else f.select(is_better, loop.loop_index, at)
        loop.body.yields += [f.select(is_better, entry, best), following]
        if writes:
            f.write(f.y, loop.loop_index, best)
    f.store(loop.results[1], f.result)
    f.store(loop.results[2], f.result)


@fires("searches")
def test_a_search_tests_each_strip_first(f):
    search(f)
    assert f.run()
    simplify(f.body)
    _, test, *_ = f.find("for")
    assert [variable.param.type for variable in test.carried()] == [BOOL]


@must_not_fire("searches")
def test_a_search_that_writes_counts_or_has_a_fixed_threshold_skips_nothing(f):
    search(f, writes=True)
    search(f, counts=True)
    search(f, threshold=f.a)
    assert not f.run()


def clamped_reads(f, index_of):
    with f.each(f.n) as loop:
        clamped = f.call("llvm.umin.i64", [index_of(loop.loop_index), f.k], I64, pure=True).result
        f.op("exit", [f.compare("uge", f.mul(clamped, 8), f.n), f.result], error_path=OVERRUN)
        f.write(f.y, loop.loop_index, f.read(f.x, clamped))


@fires("wraparound")
def test_a_copy_that_may_broadcast_gets_a_version_without_clamp_or_check(f):
    clamped_reads(f, lambda index: index)
    assert f.run()
    fast, fallback = f.find("for")
    assert not f.find("pure_call", inside=fast) + f.find("exit", inside=fast) and f.find("exit", inside=fallback)


@must_not_fire("wraparound")
def test_a_clamp_of_the_next_entry_stays(f):
    clamped_reads(f, lambda index: f.add(index, 1))
    assert not f.run()


def update_rows(f, *starts, step=1):
    with f.each(f.n) as loop:
        for start in starts:
            f.add_to(f.dx, f.add(f.mul(loop.loop_index, step), start), f.read(f.x, loop.loop_index))
    return loop


@fires("independent")
def test_rows_that_follow_each_other_need_no_test(f):
    loop = update_rows(f, 0, f.n)
    assert f.run() and loop.is_independent


@fires("independent")
def test_rows_at_an_unknown_distance_get_a_tested_version(f):
    update_rows(f, 0, f.k, f.mul(f.k, 2))
    assert f.run() and [loop.is_independent for loop in f.find("for")] == [True, False]


@must_not_fire("independent")
def test_neighbours_strides_and_a_load_of_what_may_be_written_are_left_to_llvm(f):
    update_rows(f, 0, 1)
    update_rows(f, 0, f.mul(f.n, 2), step=2)
    with f.each(f.n) as loop:
        f.write(f.y, loop.loop_index, f.read(f.y, f.add(loop.loop_index, f.k)))
    assert not f.run()
