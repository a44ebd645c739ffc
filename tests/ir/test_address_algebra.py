"""The address algebra, against the addresses that plain arithmetic gives for many sizes."""

import itertools
import math
import random

import pytest

from irad.passes.analysis.addresses import AccessPattern, Recurrences
from irad.passes.analysis.polynomials import LowerBounds, Polynomial, Polynomials
from irad.passes.analysis.tree import Tree
from irad.passes.ir.builder import Builder
from irad.passes.ir.ops import Region, Var, definition
from irad.passes.ir.types import F64, I64, PTR
from irad.passes.ir.values import i64, integer_of

U, V, M, N = Var(PTR), Var(PTR), Var(I64), Var(I64)
m, n = Polynomial.of(M), Polynomial.of(N)
ARITHMETIC = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "xor": int.__xor__,
    "and": int.__and__,
    "shl": int.__lshift__,
}


def run(value, given):
    if value in given:
        return given[value]
    if op := definition(value, *ARITHMETIC):
        return ARITHMETIC[op.opcode](*(run(arg, given) for arg in op.args))
    return integer_of(value)


def evaluate(number, given):
    return sum(c * math.prod(run(atom, given) for atom in monomial.factors) for monomial, c in number.items())


def expression(builder, rng, depth):
    if not depth:
        return rng.choice([M, N, i64(rng.randint(-3, 3))])
    opcode = rng.choice(list(ARITHMETIC))
    right = {"shl": i64(2), "xor": i64(-1)}.get(opcode) or expression(builder, rng, depth - 1)
    return builder.value(opcode, [expression(builder, rng, depth - 1), right])


def test_a_polynomial_and_the_code_built_from_it_have_the_value_of_the_expression():
    rng, builder = random.Random(0), Builder([])
    for _ in range(200):
        value, given = expression(builder, rng, 4), {M: rng.randint(-9, 9), N: rng.randint(-9, 9)}
        number = Polynomials()(value)
        assert evaluate(number, given) == run(number.build(builder), given) == run(value, given)


def test_the_order_of_factors_and_terms_does_not_count():
    assert (m + 1) * (n - 1) == n * m + n - m - 1
    assert len({m * n + m, m + n * m}) == 1


def test_repeated_squaring_stays_small():
    builder, value = Builder([]), N
    for _ in range(100):
        value = builder.mul(builder.add(value, M), builder.add(value, 1))
    assert len(Polynomials()(value).terms) < 100


def test_division_splits_an_offset_by_a_stride():
    assert divmod(m * n * 8 + n * 16 + m * 8 + 4, n * 8) == (m + 2, m * 8 + 4)
    assert (m * n + 3).linear_in(M) == (Polynomial(3), n)
    assert (m * m).linear_in(M) is None


def test_signs_follow_from_the_counts_of_loops():
    bounds = LowerBounds.of_positive([n - 2])
    assert bounds.is_natural(n * n - n * 3) and bounds.magnitude(-n) == n
    assert not bounds.is_natural(n - 4) and not bounds.is_natural(m) and bounds.magnitude(n - 4) is None


class Nest:
    """Loops over `i` and `j`, around loads of doubles."""

    def __init__(self, rows=m, columns=n):
        self.body, self.polynomials = Region([U, V, M, N]), Polynomials()
        self.builder = builder = Builder(self.body.ops)
        counts, self.loops = [rows.build(builder), columns.build(builder)], []
        for count in counts:
            self.loops.append(builder.loop(count))
            builder.ops = self.loops[-1].body.ops
        self.i, self.j = (Polynomial.of(loop.body.params[0]) for loop in self.loops)

    def load(self, index, base=U):
        return self.builder.load(F64, self.builder.offset(base, index.build(self.builder), 8)).op

    def is_invariant(self, depth):
        return lambda value: not Tree(self.body).contains(self.loops[depth], value)

    def pattern(self, index, base=U, depth=0):
        return AccessPattern.of(self.load(index, base), self.loops[depth:], self.polynomials, self.is_invariant(depth))


def test_a_column_is_an_add_recurrence_with_a_symbolic_step():
    nest = Nest()
    recurrence = Recurrences(nest.polynomials, nest.loops[1], nest.is_invariant(1))
    found = recurrence((nest.j + 1) * n + nest.i)
    assert (found.start, found.step) == (n + nest.i, n)
    assert recurrence(nest.j * nest.j) is None


def test_the_strides_tell_which_loops_an_operand_of_a_contraction_ignores():
    nest = Nest()
    strides = [[axis.stride for axis in nest.pattern(index).axes] for index in (nest.i * n + nest.j, nest.j, nest.i)]
    assert strides == [[n * 8, Polynomial(8)], [Polynomial(), Polynomial(8)], [Polynomial(8), Polynomial()]]


def test_products_of_indices_and_looked_up_indices_have_no_pattern():
    nest = Nest()
    assert nest.pattern(nest.i * nest.j) is None
    assert nest.pattern(Polynomial.of(nest.builder.load(I64, V))) is None


@pytest.mark.parametrize("width", [n, n + 2, Polynomial(10)], ids=["n", "n + 2", "10"])
def test_the_taps_of_a_stencil_are_shifts_of_each_other(width):
    nest = Nest()
    centre = nest.pattern(nest.i * width + nest.j)
    for down, right in itertools.product((-2, 0, 1), repeat=2):
        assert centre.shift_to(nest.pattern((nest.i + down) * width + nest.j + right)) == (down, right)
    assert centre.shift_to(nest.pattern(nest.i * width + nest.j + m)) is None
    assert centre.shift_to(nest.pattern(nest.i * width + nest.j, base=V)) is None


def test_what_is_proved_of_patterns_holds_at_every_size():
    strides = [Polynomial(0), Polynomial(1), Polynomial(-1), Polynomial(3), n, -n, n - 1, n + 2, m, n * 2]
    proved = {"injective": 0, "dense": 0, "disjoint": 0}
    for columns, down, across in itertools.product([n, n - 2, Polynomial(3)], strides, strides):
        nest = Nest(m, columns)
        index = nest.i * down + nest.j * across
        pattern = nest.pattern(index)
        beyond = [gap for gap in (n, m * n, m * n - 1) if pattern.is_disjoint_from(nest.pattern(index + gap))]
        for given in ({M: rows, N: size} for rows in (1, 2, 4) for size in range(1, 7)):
            steps = evaluate(down, given), evaluate(across, given)
            places = [i * steps[0] + j * steps[1] for i in range(given[M]) for j in range(evaluate(columns, given))]
            if places and pattern.is_injective():
                assert len(set(places)) == len(places)
                proved["injective"] += 1
            if places and (size := pattern.dense_size()):
                assert sorted(places) == list(range(evaluate(size, given) // 8))
                proved["dense"] += 1
            for gap in beyond:
                assert set(places).isdisjoint(place + evaluate(gap, given) for place in places)
                proved["disjoint"] += 1
    assert all(proved.values())


def test_the_interior_of_a_matrix_is_injective_but_not_dense_and_its_rows_are_disjoint():
    nest = Nest(m - 2, n - 2)
    index = (nest.i + 1) * n + nest.j + 1
    assert nest.pattern(index).is_injective() and nest.pattern(index).dense_size() is None
    assert nest.pattern(index, depth=1).is_disjoint_from(nest.pattern(index - n, depth=1))
    assert not nest.pattern(index).is_disjoint_from(nest.pattern(index - n))
