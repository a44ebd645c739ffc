"""For each speed pass on stencils, a case where it fires and one where it must not. `test_grids` checks the numbers."""

from unittest.mock import patch

from pass_cases import ZERO, fires, must_not_fire

from irad.passes.analysis.polynomials import Polynomials
from irad.passes.cpu import host
from irad.passes.ir.ops import definition
from irad.passes.ir.values import i64


def wrapped(f, index):
    return f.select(f.compare("slt", index, 0), f.add(index, f.n), index)


def read_rows(f, row_of):
    with f.each(f.n) as rows, f.each(f.k) as columns:
        entry = f.add(f.mul(wrapped(f, row_of(rows)), f.k), columns.loop_index)
        f.write(f.y, entry, f.a)


@fires("natural_indices")
def test_rows_that_count_up_from_one_or_down_to_zero_do_not_wrap(f):
    read_rows(f, lambda rows: f.add(rows.loop_index, 1))
    read_rows(f, f.reversed_index)
    assert f.run() and not f.find("select")


@fires("natural_indices")
def test_a_test_whose_offset_has_moved_to_its_other_side_is_known_too(f):
    with f.each(f.n) as loop:
        index = f.add(loop.loop_index, 2)
        for bound in (2, 3):
            f.write(f.y, f.add(index, f.select(f.compare("slt", index, bound), f.n, i64(0))), f.a)
    assert f.run() and [test.right for test in f.find("icmp")] == [i64(3)]


@must_not_fire("natural_indices")
def test_rows_that_pass_zero_or_start_anywhere_may_wrap(f):
    read_rows(f, lambda rows: f.sub(rows.loop_index, 1))
    read_rows(f, lambda rows: f.sub(f.reversed_index(rows), 1))
    read_rows(f, lambda rows: f.add(rows.loop_index, f.k))
    assert not f.run()


def stencils(f, target, is_ragged=False, overwrites=True):
    """The shifts of those that are found in a sweep over `x`, with taps above, left and right."""
    with f.each(f.n) as rows, f.each(rows.loop_index if is_ragged else f.n) as columns:
        here = f.add(f.mul(rows.loop_index, f.k), columns.loop_index)
        above, left, right = (f.read(f.x, place) for place in (f.sub(here, f.k), f.sub(here, 1), f.add(here, 1)))
        f.write(target, here, f.value("fmul", [above, f.value("fmul", [left, right])]))
    if overwrites:
        f.write(f.x, 0, ZERO)
    f.run()
    return [list(stencil.shifts.values()) for stencil in host.stencils_of(f.compilation)]


@fires("grid_copies")
def test_the_taps_of_a_stencil_are_shifts_of_one_in_its_widest_row(f):
    assert stencils(f, f.y) == [[(-1, 1), (0, 0), (0, 2)]]


@fires("grid_copies")
def test_rows_of_changing_length_are_copied_one_by_one(f):
    assert stencils(f, f.y, is_ragged=True) == [[(0,), (2,)]]


@must_not_fire("grid_copies")
def test_a_sweep_in_place_has_no_grid_to_copy(f):
    assert not stencils(f, f.x)


@must_not_fire("grid_copies")
def test_a_grid_that_nothing_overwrites_needs_no_copy(f):
    assert not stencils(f, f.y, overwrites=False)


def row_adjoint(f, stride, target):
    """That of `y[i, j] = target[i - 1, j]`."""
    with f.each(f.n) as rows, f.each(f.n) as columns:
        here = f.add(f.mul(f.reversed_index(rows), stride), columns.loop_index)
        cotangent = f.read(f.dy, here)
        clear = f.write(f.dy, here, ZERO)
        f.add_to(target, f.sub(here, stride), cotangent)
    return rows, clear


@fires("rows")
def test_rows_that_lie_apart_ascend(f):
    rows, clear = row_adjoint(f, f.n, f.dx)
    assert f.run()
    _, stride = Polynomials()(clear.address).linear_in(rows.loop_index)
    assert stride.leading[1] == 8


@fires("rows")
def test_rows_that_may_overlap_ascend_after_a_test(f):
    rows, _ = row_adjoint(f, f.k, f.dx)
    assert f.run()
    (choice,) = f.find("select", inside=rows)
    assert choice.otherwise is rows.loop_index and definition(choice.condition, "icmp")


@must_not_fire("rows")
def test_rows_that_feed_each_other_keep_their_order(f):
    row_adjoint(f, f.n, f.dy)
    assert not f.run()


def lanes_of_queue(f, sum_flags=None, target=None):
    with f.each(f.n, ZERO, ZERO) as loop:
        _, waiting, total = loop.body.params
        entry = f.read(f.x, loop.loop_index)
        f.write(f.y, loop.loop_index if target is None else target, f.value("fadd", [entry, waiting]))
        loop.body.yields += [entry, total if sum_flags is None else f.value("fadd", [total, entry], flags=sum_flags)]
    f.store(loop.results[2], f.result)
    with patch.object(host, "splits_vectors", lambda: True):
        f.run()
    return loop.vector_lanes


@fires("narrow_queues")
def test_a_queue_beside_a_free_sum_takes_two_lanes(f):
    assert lanes_of_queue(f, "reassoc") == 2


@must_not_fire("narrow_queues")
def test_no_width_is_given_where_a_sum_has_to_stay_in_order(f):
    assert not lanes_of_queue(f, "") and not lanes_of_queue(f, target=f.k)
