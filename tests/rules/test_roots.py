"""`defroot`. Each solver here has a path with the wrong slope, or none, and an equation with a closed form."""

import ctypes
import math
import pickle
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from numba import njit, objmode, prange
from numba.typed import List
from support import LIBM, close, leaks, refused, vector

import irad

long = pytest.mark.long


def cube_root():
    @njit
    def bisect(a):
        low, high = 0.0, 1.0 + a
        for _ in range(64):
            middle = 0.5 * (low + high)
            low, high = (middle, high) if middle**3 < a else (low, middle)
        return low

    irad.defroot(bisect)(lambda a, root: root**3 - a)
    return bisect


def test_a_scalar_root_to_third_order():
    root = cube_root()
    assert irad.value_and_grad(root)(8.0) == (root(8.0), pytest.approx(1 / 12))
    close(irad.hvp(root)(8.0, 1.0), -2 / 9 / 32)
    close(irad.grad(irad.grad(irad.grad(root)))(8.0), 10 / 27 / 256)


@long
def test_roots_in_a_parallel_loop_and_under_a_tape_limit():
    root = cube_root()

    @njit(parallel=True)
    def total(a):
        s = 0.0
        for i in prange(a.size):
            s += root(a[i])
        return s

    def iterated(x):
        for _ in range(20_000):
            x = root(x**3 * 1.0001)
        return x

    a = vector(5000)
    close(irad.grad(total)(a), a ** (-2 / 3) / 3)
    close(irad.grad(iterated, tape_limit="32KB")(1.0), 1.0001 ** (20_000 / 3), rtol=1e-9)


def test_a_double_root_is_refused_unless_it_is_unused():
    solve = njit(lambda a: math.sqrt(a))
    irad.defroot(solve)(lambda a, root: root * root - a)
    weighted = irad.grad(lambda a, weight: weight * solve(a) + a)
    assert weighted(0.0, 0.0) == 1.0
    assert math.isnan(weighted(math.nan, 1.0))
    with refused("singular", r"root \* root - a"):
        weighted(0.0, 1.0)


def test_a_residual_with_the_wrong_parameters():
    def solve(a, tolerance):
        return a

    with refused("the residual for solve takes", r"\(a, tolerance, result\)"):
        irad.defroot(solve)(lambda a, result: result - a)


Outcome = namedtuple("Outcome", "root calls converged")


@long
def test_a_general_root_finder_that_takes_the_function():
    @njit
    def bisect(f, low, high, args=(), steps=60):
        for _ in range(steps):
            middle = 0.5 * (low + high)
            low, high = (middle, high) if f(middle, *args) < 0 else (low, middle)
        return Outcome(low, steps, True)

    irad.defroot(bisect)(lambda f, low, high, args, steps, result: f(result.root, *args))
    power = njit(lambda x, a, n: x**n - a)
    nested = njit(lambda y, a: bisect(power, 0.0, 9.0, (y, 2)).root - a)

    def f(p):
        return bisect(power, 0.0, 9.0, args=(p[0], 3)).root * bisect(nested, 0.0, 9.0, (p[1],)).root

    point = np.array([8.0, 1.5])
    close(irad.hessian(f)(point), [[-2.25 / 144, 0.25], [0.25, 4]], rtol=1e-10)


@long
@pytest.mark.parametrize("place", [0, 1])
def test_a_minimiser_that_returns_the_strided_array_that_it_writes(place):
    @njit
    def descend(target, x):
        for _ in range(200):
            x -= 0.1 * (np.exp(x) - target)
        return x

    slope = irad.grad(lambda x, target: (np.exp(x) - target * x).sum())
    residuals = (lambda t, x, result: (slope(result[0], t), None)), (lambda t, x, result: (None, slope(result[1], t)))
    irad.defroot(descend, out="x", symmetric=True)(residuals[place])

    def f(target):
        x = np.zeros((2, 6))
        descend(target, x[:, ::2])[0, 0] *= 3
        return x.sum()

    target = 1 + vector(6).reshape(2, 3)
    close(irad.grad(f)(target), [[3, 1, 1], [1, 1, 1]] / target)


@long
def test_large_systems_on_threads():
    @njit
    def solve(a):
        return np.sqrt(irad.stop_gradient(a))

    irad.defroot(solve)(lambda a, x: x * x - a)
    indices = np.arange(201)

    @njit(parallel=True)
    def total(a):
        s = 0.0
        for i in prange(len(a)):
            s += irad.spsolve(solve(a[i]), indices[:-1], indices, a[i]).sum()
        return s

    a = vector(8000).reshape(40, 200)
    close(irad.grad(total)(a), 0.5 / np.sqrt(a))


@njit
def heat(k, u):
    """-u'' + k u^3 with a drift, and zero beyond the ends."""
    out = np.empty(u.size)
    for i in range(u.size):
        left = u[i - 1] if i else 0.0
        right = u[i + 1] if i + 1 < u.size else 0.0
        out[i] = 2 * u[i] - 1.2 * left - 0.8 * right + k[i] * u[i] ** 3
    return out


def heat_jacobian(k, u):
    return np.diag(2 + 3 * k * u**2) - 1.2 * np.eye(u.size, k=-1) - 0.8 * np.eye(u.size, k=1)


def heat_newton(k, source, u):
    for _ in range(40):
        u = u - np.linalg.solve(heat_jacobian(k, u), heat(k, u) - source)
    return u


def steady_state(**options):
    @njit
    def solve(k, source, u, work):
        with objmode(answer="float64[::1]"):
            answer = heat_newton(k, source, u)
        for i in range(u.size):
            u[i] = answer[i]
            work[i] = k[i]
        return 40

    @irad.defroot(solve, out=("u", "work"), **options)
    def _(k, source, u, work, result):
        return None, heat(k, result[1]) - source, None

    @njit
    def state(k, source, guess):
        u, work = guess.copy(), source.copy()
        solve(k, source, u, work)
        return u

    return state


@pytest.mark.long
def test_a_foreign_system_in_place_at_every_size():
    state = steady_state()
    gradient = irad.grad(lambda k, source, guess: (state(k, source, guess) ** 2).sum(), (0, 1, 2))
    for size in (0, 1, 7, 33, 200):
        k, source, guess = (vector(size, seed) for seed in range(3))
        u = heat_newton(k, source, guess)
        adjoint = np.linalg.solve(heat_jacobian(k, u).T, 2 * u)
        dk, dsource, dguess = gradient(k, source, guess)
        close(dk, -adjoint * u**3, rtol=1e-10)
        close(dsource, adjoint, rtol=1e-10)
        assert not dguess.any()
        assert not leaks(lambda: gradient(k, source, guess))  # noqa: B023


@long
def test_a_system_in_forward_mode_and_to_second_order():
    state = steady_state()
    jacobian = irad.jacobian(state, "source", mode="forward")
    curvature = irad.hvp(lambda source, k, guess: state(k, source, guess).sum())
    for size in (3, 150):
        k, source, guess, direction = (vector(size, seed) for seed in range(4))
        u = heat_newton(k, source, guess)
        inverse = np.linalg.inv(heat_jacobian(k, u))
        close(jacobian(k, source, guess), inverse, rtol=1e-9)
        expected = -inverse.T @ (inverse.sum(axis=0) * 6 * k * u * (inverse @ direction))
        close(curvature(source, direction, k, guess), expected, rtol=1e-8)


@long
def test_the_users_linear_solver_gets_the_residuals_structure():
    @njit
    def linear(k, source, u, work, result, rhs, transposed):
        with objmode(solution="float64[::1]"):
            matrix = heat_jacobian(k, result[1])
            solution = np.linalg.solve(matrix.T if transposed else matrix, rhs[1])
        k[0] = math.nan  # it has copies
        return solution

    state = steady_state(solve=linear)
    k, source, guess, direction = (vector(5, seed) for seed in range(4))
    inverse = np.linalg.inv(heat_jacobian(k, heat_newton(k, source, guess)))
    close(irad.jvp(state, "source")(k, source, direction, guess)[1], inverse @ direction)
    close(irad.vjp(state, "source")(k, source, guess)[1](direction), direction @ inverse)


@long
def test_a_rough_linear_solver_is_refined_and_a_wrong_one_refused():
    solve = njit(lambda b, diagonal: np.array([b[0] - b[1] / 8, b[1]]) / 2)

    def jacobi(b, diagonal, x, rhs, transposed):
        return rhs[0] / diagonal, rhs[1] / diagonal

    irad.defroot(solve, solve=jacobi)(lambda b, diagonal, x: (2 * x[0] + x[1] / 4 - b[0], 2 * x[1] - b[1]))
    gradient = irad.grad(lambda b, diagonal: solve(b, diagonal)[0])
    close(gradient(np.ones(2), 2.2), [1 / 2, -1 / 16], rtol=1e-5)
    assert not leaks(lambda: gradient(np.ones(2), 2.2))
    with refused("does not solve", "def jacobi"):
        gradient(np.ones(2), -2.0)
    with refused("singular"):
        gradient(np.ones(2), 0.0)


@long
def test_a_linear_solver_serves_a_residual_that_is_foreign_in_the_result():
    @njit
    def foreign_cube(x):
        with objmode(cube="float64"):
            cube = x**3
        return cube

    solve = njit(lambda a: irad.stop_gradient(a) ** (1 / 3))
    irad.defroot(solve, solve=lambda a, x, rhs, transposed: rhs / (3 * x * x))(lambda a, x: foreign_cube(x) - a)
    close(irad.grad(solve)(8.0), 1 / 12)


@long
def test_a_guess_that_is_handed_back_and_a_state_that_is_updated():
    @njit
    def fixed_point(a, x):
        while abs(x[0] - a * math.cos(x[0])) > 1e-15:
            x = a * np.cos(x)
        return x

    @njit
    def implicit_euler(y, rate):
        y[0] = (math.sqrt(1 + 4 * rate * y[0]) - 1) / (2 * rate)

    irad.defroot(fixed_point)(lambda a, x, result: [a * math.cos(result[0]) - result[0]])
    irad.defroot(implicit_euler, out="y")(lambda y, rate, new: new[0] - y[0] + rate * new[0] ** 2)

    def f(a, guess):
        y = fixed_point(a, guess).copy()
        implicit_euler(y, 0.5)
        return y[0]

    x = fixed_point(0.5, np.zeros(1))
    da, dguess = irad.grad(f, (0, 1))(0.5, x)
    close(da, math.cos(x[0]) / (1 + 0.5 * math.sin(x[0])) / math.sqrt(1 + 2 * x[0]))
    assert dguess == [0]


Pair = namedtuple("Pair", "z scale")


@long
def test_trees_lists_complex_numbers_and_single_precision():
    @njit
    def solve(p, terms, power=2):
        return Pair(irad.stop_gradient(p["w"] ** (1 / power)), np.float32(terms[0] + terms[1]))

    @irad.defroot(solve)
    def _(p, terms, power, result):
        return result.scale - terms[0] - terms[1], result.z**power - p["w"]

    def f(p, terms):
        root = solve(p, terms)
        return root.z.imag * root.scale

    dp, dterms = irad.grad(f, (0, 1))({"w": 3 + 4j}, List([1.0, 2.0]))
    close(dp["w"], 3 * 1j * np.conj(0.5 / (2 + 1j)), rtol=1e-6)
    close(list(dterms), [1, 1], rtol=1e-6)


@long
def test_variables_that_the_residual_reads():
    offset, stiffness = 1.0, 2.0
    solve = njit(lambda load: irad.stop_gradient(load / stiffness))
    irad.defroot(solve)(lambda load, x: stiffness * x - offset * load)
    close(irad.grad(solve, "stiffness")(3.0), -0.75)
    gradient = irad.grad(solve)
    caller = njit(lambda load: gradient(load))
    assert caller(3.0) == 0.5
    offset = 3.0
    assert caller(3.0) == 1.5


@long
def test_pure_foreign_code_is_checkpointed():
    library = ctypes.CDLL(LIBM)
    cbrt = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("cbrt", library))
    root = njit(lambda a: cbrt(a))
    with_rule = njit(lambda a: cbrt(a))
    irad.defroot(root, pure=True)(lambda a, x: x**3 - a)
    irad.defvjp(with_rule, pure=True)(lambda a, x, cotangent: cotangent / (3 * x * x))

    def iterated(x):
        for _ in range(20_000):
            x = with_rule(root(x**9 * 1.0001))
        return x

    close(irad.grad(iterated, tape_limit="32KB")(1.0), 1.0001 ** (20_000 / 9), rtol=1e-9)


@long
def test_faults_of_a_system():
    @njit
    def solve(b, case):
        return b.copy()

    @irad.defroot(solve)
    def _(b, case, x):
        if case == 4:
            b[0] += 1
        equations = np.empty(x.size + (case == 1) - (case == 2))
        for i in range(equations.size):
            equations[i] = x[i % x.size] - b[i % x.size] - (x[i - 1] if case == 3 else 0.0)
        return equations

    gradient = irad.grad(lambda b, case: solve(b, case)[0])
    for case, words in enumerate(["more floats", "fewer floats", "singular", "writes its argument `b`"], 1):
        for size in (5, 300):
            with refused(words, r"@irad\.defroot\(solve\)"):
                gradient(vector(size), case)
    close(gradient(vector(300), 0), np.eye(300)[0])


@long
def test_a_root_travels_in_a_pickle():
    program = "import pickle, sys; print(round(12 * pickle.load(sys.stdin.buffer)(8.0), 9))"
    stored = pickle.dumps(irad.grad(cube_root()))
    assert subprocess.run([sys.executable, "-c", program], input=stored, capture_output=True).stdout == b"1.0\n"


CACHED = """
import irad, numba, numpy as np
@numba.njit
def solve(a):
    return np.sqrt(irad.stop_gradient(a))
@irad.defroot(solve)
def _(a, x):
    return x * x - {} * a
print(round(irad.grad(lambda a: solve(a)[0], cache=True)(np.full(40, 4.0))[0], 9))
"""


@long
def test_a_root_in_the_disk_cache(tmp_path, monkeypatch):
    def run(factor):
        (tmp_path / "main.py").write_text(CACHED.format(factor))
        done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert run(1) == "0.25\n"
    with monkeypatch.context() as patch:
        patch.setenv("IRAD_DUMP", "all")
        assert run(1) == "0.25\n"
    assert run(2) == "0.5\n"
