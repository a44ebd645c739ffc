"""For each speed pass that shortens a recurrence, a case where it fires and one where it must not."""

from hand_built import RAISE
from pass_cases import ZERO, fires, must_not_fire

from irad.passes.ad.products import multiply


def sweep(f, distance, also_at=None, may_leave=False):
    with f.each(f.n) as loop:
        index = loop.loop_index
        if may_leave:
            f.op("exit", [f.compare("sge", index, f.k)], error_path=RAISE)
        amount = f.value("fmul", [f.read(f.dx, index), f.a])
        f.add_to(f.dx, f.add(index, distance), amount)
        if also_at is not None:
            f.add_to(f.dx, f.add(index, also_at), amount)
    return loop


@fires("carried_stores")
def test_what_the_next_iteration_loads_stays_in_a_variable(f):
    loop = sweep(f, 1, also_at=-1)
    assert f.run() and len(list(loop.carried())) == 1


@fires("carried_stores")
def test_a_row_at_an_unknown_distance_is_tested(f):
    sweep(f, 1, also_at=f.k)
    assert f.run() and [len(list(loop.carried())) for loop in f.find("for")] == [1, 0]


@must_not_fire("carried_stores")
def test_a_far_write_an_exit_and_a_write_to_any_entry_keep_the_load(f):
    sweep(f, 2)
    sweep(f, 1, may_leave=True)
    with f.each(f.n) as loop:
        f.add_to(f.dx, f.add(loop.loop_index, 1), f.read(f.dx, loop.loop_index))
        f.add_to(f.dx, f.k, f.a)
    assert not f.run()


@fires("nan_branches")
def test_a_product_that_the_next_iteration_waits_for_branches_on_a_nan(f):
    with f.each(f.n, f.a) as loop:
        loop.body.yields.append(multiply(f, loop.body.params[1], [f.read(f.x, loop.loop_index)], has_strong_zeros=True))
    f.store(loop.results[1], f.result)
    assert f.run() and [branch.is_cold for branch in f.find("if")] == [True]


@must_not_fire("nan_branches")
def test_vector_loops_exact_products_and_other_selections_get_no_branch(f):
    with f.each(f.n) as loop:
        f.add_to(f.dx, loop.loop_index, multiply(f, f.a, [f.read(f.x, loop.loop_index)], has_strong_zeros=True))
    for flags in ("", "nsz contract"):
        with f.each(f.n, f.a) as loop:
            entry = f.read(f.x, loop.loop_index)
            product = f.value("fmul", [loop.body.params[1], f.a if flags else entry], flags=flags)
            loop.body.yields.append(f.select(f.compare("une", entry, 0), product, ZERO))
        f.store(loop.results[1], f.result)
    assert not f.run()
