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
