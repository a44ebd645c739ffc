"""The passes that run several iterations of an outer loop at once."""

from hand_built import RAISE
from pass_cases import ZERO, fires, must_not_fire

from irad.passes.ir.types import F64, vector
from irad.passes.ir.values import symbol


def recurrences(f, also=lambda outer, level: None):
    """A sum over paths, each of which LLVM has to run one step after the other."""
    with f.each(f.n, ZERO) as outer:
        with f.each(f.k, f.value("sitofp", [outer.loop_index], F64)) as inner:
            level = inner.body.params[1]
            for _ in range(4):
                level = f.value("fmul", [level, f.value("fadd", [level, f.read(f.x, inner.loop_index)])])
            inner.body.yields.append(level)
        level = inner.results[1]
        f.add_to(f.dx, 0, level)
        also(outer, level)
        outer.body.yields.append(f.value("fadd", [outer.body.params[1], level]))
    outer.is_one_pass = True
    f.store(outer.results[1], f.result)
    return f.run()


@fires("lockstep")
def test_paths_share_vectors_and_add_their_results_in_order(f):
    assert recurrences(f)
    assert any(op.result.type is vector(F64, 8) for op in f.find("fmul"))
    assert sum(op.result.type is F64 and not op.flags for op in f.find("fadd")) >= 8


@must_not_fire("lockstep")
def test_paths_that_write_what_others_read_keep_their_order(f):
    assert not recurrences(f, lambda outer, level: f.write(f.x, 0, level))


@must_not_fire("lockstep")
def test_paths_that_raise_two_kinds_of_error_keep_their_order(f):
    def check(outer, level):
        f.op("exit", [f.compare("olt", level, 0), symbol("negative")], error_path=RAISE)
        f.op("exit", [f.compare("ogt", level, 1), symbol("large")], error_path=RAISE)

    assert not recurrences(f, check)


def rows_times_vector(f, target):
    with f.each(f.n) as outer:
        with f.each(f.k, ZERO) as inner:
            entry = f.read(f.x, f.add(f.mul(outer.loop_index, f.k), inner.loop_index))
            term = f.value("fmul", [entry, f.read(f.y, inner.loop_index)])
            inner.body.yields.append(f.value("fadd", [inner.body.params[1], term]))
        f.write(target, outer.loop_index, inner.results[1])
    return f.run()


@fires("jam")
def test_four_rows_meet_a_vector_at_once(f):
    assert rows_times_vector(f, f.array(f.n))
    assert sorted(len(loop.rest) for loop in f.find("for")) == [0, 0, 1, 4]


@must_not_fire("jam")
def test_a_row_that_reads_the_result_of_the_one_before_waits_for_it(f):
    assert not rows_times_vector(f, f.y)


@fires("clearing")
def test_an_outer_product_stores_its_rows_in_any_order(f):
    with f.each(f.n) as outer, f.each(f.k) as inner:
        f.add_to(f.dx, f.add(f.mul(f.reversed_index(outer), f.k), inner.loop_index), f.a)
    assert f.run() and f.find("store", inside=inner) and not f.find("accumulate")


@must_not_fire("clearing")
def test_rows_that_overlap_are_added(f):
    with f.each(f.n) as outer, f.each(f.k) as inner:
        f.add_to(f.dx, f.add(outer.loop_index, inner.loop_index), f.a)
    f.run()
    assert f.find("accumulate", inside=inner)


def sums_down_columns(f, target):
    """`target(j)` is where in the matrix the sum of a column goes."""
    with f.each(f.n) as outer:
        with f.each(f.k, ZERO) as inner:
            entry = f.read(f.x, f.add(f.mul(inner.loop_index, f.n), outer.loop_index))
            inner.body.yields.append(f.value("fadd", [inner.body.params[1], entry]))
        f.write(f.x, target(outer.loop_index), inner.results[1])
    return f.run()


@fires("interchange")
def test_columns_are_summed_row_by_row(f):
    assert sums_down_columns(f, lambda j: j)
    assert len(f.find("alloca")) == 1 and len(f.find("fadd")) == 2


@must_not_fire("interchange")
def test_a_column_that_reads_the_sum_of_the_one_before_waits_for_it(f):
    assert not sums_down_columns(f, lambda j: f.add(j, 1))


def rank_one_updates(f, between=lambda: None):
    f.compilation.program.has_strong_zeros = False
    with f.each(f.n) as steps:
        with f.each(f.n) as rows:
            weight = f.read(f.y, f.add(steps.loop_index, rows.loop_index))
            with f.each(f.k) as columns:
                term = f.value("fmul", [weight, f.read(f.y, columns.loop_index)])
                f.add_to(f.dx, f.add(f.mul(rows.loop_index, f.k), columns.loop_index), term)
        between()
    return f.run()


@fires("batches")
def test_updates_of_one_matrix_wait_for_each_other(f):
    assert rank_one_updates(f)
    assert [call.callee for call in f.find("call")] == ["irad_batch_offer", "irad_batch_close"]


@must_not_fire("batches")
def test_updates_of_a_shadow_that_the_loop_reads_do_not_wait(f):
    assert not rank_one_updates(f, lambda: f.write(f.y, 0, f.read(f.dx, 0)))


@must_not_fire("batches")
def test_updates_in_a_loop_that_may_be_left_do_not_wait(f):
    assert not rank_one_updates(f, lambda: f.op("exit", [f.compare("sge", f.k, f.n)], error_path=RAISE))
