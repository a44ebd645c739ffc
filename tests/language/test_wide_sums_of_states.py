"""Float32 cotangents of a float64 sum, for the state that a loop rewrites from step to step.

The oracle is the closed form. `KEEP` is close to one, so that the terms of all steps add up.
"""

import numpy as np
import pytest
from numba import float32, float64, njit, prange
from numba.experimental import jitclass
from numba.typed import List
from numpy.testing import assert_allclose
from support import leaks

import irad
from irad import Duplicated, Reverse, autodiff

long = pytest.mark.long
N = 300_000
KEEP = np.float32(1 - 2**-22)
LAST = float(KEEP) ** N
SLOPE = 0.1 * np.sum(float(KEEP) ** np.arange(1, N + 1))


def ones(*shape):
    return np.ones(shape, np.float32)


def close(got, want):
    assert_allclose(got, want, rtol=1e-6)


def weights(size):
    """The gradient, where each step adds a tenth of the first entry and two tenths of the last."""
    return SLOPE * np.array([1, *[0] * (size - 2), 2])


@njit
def probe(u):
    return 0.1 * u[0] + 0.2 * u[-1]


@njit
def in_place(u, steps):
    total = 0.0
    for _ in range(steps):
        for i in range(u.size):
            u[i] *= KEEP
        total += probe(u)
    return total


@njit
def swapped(start, steps):
    u, v, total = start.copy(), np.empty_like(start), 0.0
    for _ in range(steps):
        for i in range(u.size):
            v[i] = KEEP * u[i]
        u, v = v, u
        total += probe(u)
    return total


@njit
def allocated(u, steps):
    total = 0.0
    for _ in range(steps):
        u = KEEP * u
        total += probe(u)
    return total


@njit
def copied_back(start, steps):
    u, v, total = start.copy(), np.empty_like(start), 0.0
    for _ in range(steps):
        v[:] = 0
        for i in range(u.size):
            v[i] += u[i] if u[i] < 0 else u[i] * KEEP
        u[:] = v
        total += probe(u)
    return total


@njit
def recorded(start, steps):
    u, history = start.copy(), np.empty((steps, 2), np.float32)
    for step in range(steps):
        u *= KEEP
        history[step, 0], history[step, 1] = u[0], u[-1]
    total = 0.0
    for row in history:
        total += probe(row)
    return total


@njit
def shrink(u, first):
    if first < u.size:
        u[first] *= KEEP
        shrink(u, first + 1)


@njit
def by_a_call(u, steps):
    total = 0.0
    for _ in range(steps):
        shrink(u, 0)
        total += probe(u)
    return total


@njit
def fetched(start, steps):
    levels, total = [start.copy(), start.copy()], 0.0
    for step in range(steps):
        old, new = levels[step % 2], levels[1 - step % 2]
        for i in range(old.size):
            new[i] = KEEP * old[i]
        total += probe(new)
    return total


@njit
def unrolled(u, steps):
    total = 0.0
    for _ in range(steps):
        u[0] *= KEEP
        u[-1] *= KEEP
        total += probe(u)
    return total


@njit
def in_variables(start, steps):
    first, last, total = start[0], start[-1], 0.0
    for _ in range(steps):
        first, last = KEEP * first, KEEP * last
        total += 0.1 * first + 0.2 * last
    return total


OTHERS = [swapped, copied_back, recorded, by_a_call, fetched, unrolled, in_variables]


@pytest.mark.parametrize("f", [in_place, allocated, *(pytest.param(f, marks=long) for f in OTHERS)])
def test_time_steps(f):
    gradient = irad.grad(f)
    for size in (2, 37):
        close(gradient(ones(size), N), weights(size))
    assert not gradient(ones(3), 0).any()


@long
@pytest.mark.parametrize("f", [in_place, swapped, allocated, by_a_call, fetched])
def test_other_transforms(f):
    want = weights(37)
    _, pullback = irad.vjp(f)(ones(37), N)
    for seed in (1.0, 2.0):
        close(pullback(seed), seed * want)
    limited = irad.grad(f, tape_limit="20MB" if f is fetched else "256kB")
    close(limited(ones(37), N), want)
    assert leaks(lambda: limited(ones(37), 100)) == 0
    both = irad.jacobian(lambda u: np.array([1.0, 2.0]) * f(u.copy(), N), mode="reverse")
    close(both(ones(3)), [weights(3), 2 * weights(3)])


@long
def test_a_second_derivative():
    def squares(start, steps):
        u, total = start.copy(), 0.0
        for _ in range(steps):
            for i in range(u.size):
                u[i] += np.float32(2**-30)
            total += 0.05 * np.float64(u[0]) ** 2
        return total

    close(irad.hvp(squares)(ones(3), ones(3), N), [N / 10, 0, 0])


@long
def test_views_and_the_callers_shadow():
    @njit
    def grid(u, steps):
        total = 0.0
        for _ in range(steps):
            for index in np.ndindex(u.shape):
                u[index] *= KEEP
            total += probe(u[0])
        return total

    want = np.array([weights(3), np.zeros(3)])
    close(irad.grad(grid)(ones(6, 4)[::-2, ::2].T, N), want)
    packed = np.ones((2, 3), [("u", np.float32), ("padding", np.int8)])
    close(irad.grad(grid)(packed["u"], N), want)
    shadow = np.full((2, 6), 5000, np.float32)
    autodiff(Reverse, grid, Duplicated(ones(2, 6)[:, ::2], shadow[:, ::2]), N)
    close(shadow[:, ::2], want + 5000 * LAST)
    assert (shadow[:, 1::2] == 5000).all()


@long
def test_a_state_that_is_an_output_or_a_constant():
    _, pullback = irad.vjp(in_place, out="u")(ones(3), N)
    close(pullback((1.0, 5000 * ones(3))), weights(3) + 5000 * LAST)

    def started(x, u, steps):
        u[:] = x
        return in_place(u, steps)

    close(irad.grad(started)(ones(3), ones(3), N), weights(3))


@jitclass([("u", float32[::1]), ("total", float64)])
class Model:
    def __init__(self):
        self.u, self.total = np.ones(3, np.float32), 0


@long
def test_states_in_arguments_that_are_containers():
    def of_model(model, steps):
        for _ in range(steps):
            model.u *= KEEP
            model.total += probe(model.u)
        return model.total

    def of_list(states, steps):
        total = 0.0
        for step in range(2 * steps):
            total += in_place(states[step % 2], 1)
        return total

    close(irad.grad(of_model)(Model(), N).u, weights(3))
    for got in irad.grad(of_list)(List([ones(2), ones(5)]), N):
        close(got, weights(got.size))


@long
def test_a_complex_state():
    def loss(u, steps):
        total = 0.0
        for _ in range(steps):
            for i in range(u.size):
                u[i] *= KEEP
            total += 0.1 * u[0].real + 0.2 * u[-1].imag
        return total

    close(irad.grad(loss)(np.ones(2, np.complex64), N), [SLOPE, 2j * SLOPE])


def heat(start, rate, steps):
    u, v, total = start.copy(), start.copy(), 0.0
    for _ in range(steps):
        for i in prange(1, u.size - 1):
            v[i] = u[i] + rate[0] * np.tanh(u[i - 1] - u[i] - u[i] + u[i + 1]) / (rate[1] + u[i] * u[i])
        u, v = v, u
        for i in prange(u.size):
            total += np.float64(u[i]) ** 2
    return total


@long
@pytest.mark.parametrize("parallel", [False, True])
def test_a_nonlinear_stencil(parallel):
    f = njit(parallel=parallel)(heat)
    start, rate = np.sin(np.arange(20_001) / 3), np.array([0.25, 1.0])
    direction = np.cos(np.arange(20_001) / 7) + start
    d_start, d_rate = irad.grad(f, (0, 1))(start.astype(np.float32), rate.astype(np.float32), 30)
    for got, move in ((d_start @ direction, (direction, 0)), (d_rate.sum(), (0, 1))):
        up, down = (f(start + h * move[0], rate + h * move[1], 30) for h in (1e-5, -1e-5))
        assert_allclose(got, (up - down) / 2e-5, rtol=1e-5)


@long
def test_an_array_that_a_rule_sees_keeps_its_shadow():
    def loss(start, matrix, steps):
        u, total = start.copy(), 0.0
        for _ in range(steps):
            u = u @ matrix
            total += probe(u[0])
        return total

    close(irad.grad(loss)(ones(2, 2), np.eye(2, dtype=np.float32), 20), [[2, 4], [0, 0]])


@long
def test_only_a_sum_over_the_steps_widens_the_state(monkeypatch):
    from irad.passes.cpu.long_sums.wide_shadows import WideShadows

    widened, provide = [], WideShadows.provide
    monkeypatch.setattr(WideShadows, "provide", lambda self: (widened.extend(self.program.wide_shadows), provide(self)))

    def at_the_end(u, steps):
        for _ in range(steps):
            u *= KEEP
        return probe(u)

    def through_scratch(w, steps):
        scratch, total = np.empty_like(w), 0.0
        for step in range(steps):
            for i in range(w.size):
                scratch[i] = np.float32(step) * w[i]
            total += probe(scratch)
        return total

    def all_single(u, steps):
        total = np.float32(0)
        for _ in range(steps):
            u *= KEEP
            total += u[0]
        return np.float64(total)

    for f in (at_the_end, through_scratch, all_single):
        irad.grad(f)(ones(3), 1)
        assert not widened
    irad.grad(in_place.py_func)(ones(3), 1)
    assert widened


@njit
def squares_of_fetches(w, steps):
    layers, total = [w.copy(), w + w], 0.0
    for step in range(steps):
        total += 0.05 * np.float64(layers[step % 2][0]) ** 2
    return total


@njit
def squares_of_halves(w, steps):
    if steps == 1:
        return 0.125 * np.float64(w[0]) ** 2 + 0.05 * np.float64(w[1]) ** 2
    return squares_of_halves(w, steps // 2) + squares_of_halves(w, steps - steps // 2)


@long
@pytest.mark.parametrize(("f", "diagonal"), [(squares_of_fetches, [0.25, 0]), (squares_of_halves, [0.25, 0.1])])
def test_second_derivatives_over_fetches_and_recursions(f, diagonal):
    want, gradient = N * np.array(diagonal), irad.grad(f)
    close(irad.hvp(f)(ones(2), ones(2), N), want)
    close(irad.grad(lambda w: gradient(w, N).sum())(ones(2)), want)


@long
def test_reverse_over_reverse():
    def squares(u, steps):
        total = 0.0
        for _ in range(steps):
            for i in range(u.size):
                u[i] += np.float32(2**-30)
            total += 0.05 * np.float64(u[0]) ** 2
        return total

    gradient = irad.grad(njit(squares))
    close(irad.grad(lambda u: gradient(u.copy(), N).sum())(ones(3)), [N / 10, 0, 0])


@long
def test_a_state_under_two_names_keeps_its_one_shadow():
    @njit
    def loss(u, same, steps):
        total = 0.0
        for _ in range(steps):
            for i in range(u.size):
                u[i] = 2 * same[i]
            total += same[0]
        return total

    state = Duplicated(ones(2), shadow := np.zeros(2, np.float32))
    autodiff(Reverse, loss, state, state, 3)
    close(shadow, [2 + 4 + 8, 0])
