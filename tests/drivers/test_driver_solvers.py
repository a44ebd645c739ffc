"""Rules on plain Python functions, and solvers that are written in Python."""

import struct

import numpy as np
import pytest
import scipy.integrate
import scipy.ndimage
import scipy.optimize
from driven import X, cases, check, check_refused, differences, weighed

import irad


def blurred(x, sigma=1.0):
    return scipy.ndimage.gaussian_filter1d(x, sigma, mode="wrap")


irad.defvjp(blurred)(lambda x, sigma, result, cotangent: (blurred(cotangent, sigma), None))
irad.defjvp(blurred)(lambda x, sigma, result, dx, dsigma: blurred(dx, sigma))


def square_into(out, x):
    out[:] = struct.unpack(f"{x.size}d", (x * x).tobytes())


irad.defvjp(square_into, out="out")(lambda out, x, result, cotangent: (None, 2 * x * cotangent))


def test_rules_get_past_foreign_code():
    check(weighed(lambda x: blurred(x * x, sigma=0.7) * x))

    def f(x):
        out = x + 1
        square_into(out, np.sin(x))
        return out @ x

    check(f, forward=False)
    with pytest.raises(irad.IradError, match="defjvp"):
        irad.jvp(irad.driver(f))(X, X)


def test_a_rule_does_not_cover_what_its_function_captures():
    def f(x):
        def scaled(t):
            return t * x[1]

        irad.defvjp(scaled)(lambda t, result, cotangent: cotangent * x[1])
        return scaled(x[0])  # here

    check_refused(f, forward=False)


def test_a_rule_of_the_wrong_shape_is_refused():
    def doubled(x):
        return 2 * x

    irad.defvjp(doubled)(lambda x, result, cotangent: cotangent[1:])
    with pytest.raises(irad.IradError, match="shape"):
        irad.grad(irad.driver(lambda x: doubled(x).sum()))(X)


def cubic_root(a, b):
    return scipy.optimize.brentq(lambda t: t**3 + a * t - b, 0, 5, xtol=1e-15)


irad.defroot(cubic_root)(lambda a, b, result: result**3 + a * result - b)


class Network:
    def __init__(self, x):
        self.weights = np.outer(x[:3], x[3:]) / 4

    def rest(self, guess):
        return scipy.optimize.fsolve(lambda u: np.tanh(self.weights @ u + 1) - u, guess, xtol=1e-13)


irad.defroot(Network.rest)(lambda self, guess, result: np.tanh(self.weights @ result + 1) - result)


def test_roots():
    check(lambda x: cubic_root(x[0], x[1] ** 2) * x[2])
    check(weighed(lambda x: Network(x).rest(x[:3])))


def right_newton_from_afar(x):
    t = 3.0
    while abs(residual := t**3 + x[0] * t - x[1]) > 1e-12:
        t -= residual / (3 * t * t + x[0])
    return t


def right_fixed_point(x):
    u = np.zeros(6)
    for _ in range(500):
        u, previous = np.cos(x * u[::-1]) / 2, u
        if np.linalg.norm(u - previous) < 1e-13:
            break
    return u @ u


def right_series(x):
    total, term, n = 0.0, 1.0, 0
    while abs(term) > 1e-16:
        total, term, n = total + term, term * x[3] / (n + 1), n + 1
    return total


def right_event_in_a_time_loop(x):
    height, speed = x[3], x[0]
    while height > 0:
        height, speed = height + 1e-3 * speed, speed - 1e-3 * x[1]
    return speed


def right_search_in_a_table(x):
    table, low, high = np.linspace(0, 2, 2**20 + 1), 0, 2**20
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if table[middle] < x[0] else (low, middle)
    return x[0] * (x[0] - 1) + 1e-9 * table[low]


def right_guard_against_zero(x):
    distances = np.abs(x[:, None] - x)
    return np.sum(1 / distances[distances != 0])


def right_scipy_newton(x):
    return scipy.optimize.newton(lambda t: t**3 - x[0], 2.0, lambda t: 3 * t * t, tol=1e-13)


@cases(globals(), "right_")
def test_paths_with_the_right_slope_are_not_refused(f):
    check(f)


def test_an_explicit_integrator_is_followed():
    def f(x):
        solution = scipy.integrate.solve_ivp(
            lambda t, y: [y[1], -x[0] * np.sin(y[0])], (0, x[3]), x[1:3], rtol=1e-9, atol=1e-9
        )
        return solution.y[0, -1]

    check(f, rtol=1e-5)


def wrong_bisection(x):
    low, high = 0.0, 2.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        low, high = (low, middle) if middle**3 > x[0] else (middle, high)  # here
    return low


def wrong_bisection_of_arrays(x):
    low, high = np.zeros(6), x + 1
    for _ in range(40):
        middle = (low + high) / 2
        is_above = middle**3 > x  # here
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return low.sum()


def wrong_golden_section(x):
    low, high, ratio = 0.0, 2.0, (5**0.5 - 1) / 2
    for _ in range(40):
        left, right = high - ratio * (high - low), low + ratio * (high - low)
        low, high = (low, right) if (left - x[0]) ** 2 < (right - x[0]) ** 2 else (left, high)  # here
    return low


def wrong_warm_start(x):
    t = X[0] ** 0.5
    while abs(t * t - x[0]) > 1e-10:  # here
        t = (t + x[0] / t) / 2
    return t


def wrong_warm_start_under_a_square(x):
    u = X.copy()
    for _ in range(100):
        residual = u - x
        if residual @ residual < 1e-20:  # here
            break
        u = u - residual / 2
    return u.sum()


def wrong_brent(x):
    return scipy.optimize.brentq(lambda t: t**3 - x[0], 0, 2)  # here


def wrong_fsolve(x):
    return scipy.optimize.fsolve(lambda u: u**3 - x, np.ones(6)).sum()  # here


def wrong_quadrature(x):
    return scipy.integrate.quad(lambda t: np.exp(x[0] * t), 0, 1)[0]  # here


def wrong_odeint(x):
    return scipy.integrate.odeint(lambda y, t: -x[0] * y, 1.0, [0, 1])[-1, 0]  # here


@cases(globals(), "wrong_")
def test_paths_with_another_slope_are_refused(f):
    check_refused(f)


@pytest.mark.parametrize(
    "solve",
    [
        lambda x: scipy.optimize.minimize_scalar(lambda t: np.cosh(t - x[0]) + t).x,
        lambda x: scipy.optimize.minimize_scalar(lambda t: np.cosh(t - x[0]) + t, bounds=(-3, 3)).x,
        lambda x: scipy.optimize.minimize(lambda u: np.cosh(u - x[:2]).sum(), [0.0, 0.1], method="Nelder-Mead").x[0],
        lambda x: scipy.optimize.minimize(lambda u: np.cosh(u - x[:2]).sum(), [0.0, 0.1], method="BFGS").x[0],
        lambda x: scipy.optimize.minimize(lambda u: np.cosh(u - x[:2]).sum(), [0.0, 0.1], method="L-BFGS-B").x[0],
        lambda x: scipy.optimize.least_squares(lambda u: np.sinh(u - x[:2]), [0.0, 0.1]).x[0],
        lambda x: scipy.optimize.newton(lambda t: np.sinh(t - x[0]), 0.0),
        lambda x: scipy.optimize.newton(lambda t: np.sinh(t - x[0]), X[0]),
        lambda x: scipy.optimize.toms748(lambda t: np.sinh(t - x[0]), -1, 2),
        lambda x: float(scipy.optimize.fixed_point(lambda t: t / 2 + np.sinh(t - x[0]) / 9 + x[0] / 2, 0.0)),
        lambda x: scipy.integrate.solve_ivp(lambda t, y: 50 * (x[0] - y), (0, 1), [X[0]]).y[0, -1],
        lambda x: scipy.integrate.solve_ivp(lambda t, y: 50 * (x[0] - y), (0, 1), [0.0], method="BDF").y[0, -1],
        lambda x: scipy.integrate.solve_ivp(lambda t, y: 50 * (x[0] - y), (0, 1), [0.0], method="LSODA").y[0, -1],
    ],
)
def test_scipy_is_right_or_refused(solve):
    """Each answer moves one for one with x[0]."""
    try:
        slope = irad.grad(irad.driver(solve))(X)[0]
    except irad.IradError as error:
        assert "defroot" in str(error) or "rule" in str(error)
    else:
        assert slope == pytest.approx(1, abs=1e-2)


def test_follow_path_gives_the_slope_of_the_path():
    assert not irad.grad(irad.driver(wrong_bisection), follow_path=True)(X).any()
    assert differences(wrong_bisection, X, 0.01)[0] > 0.5


def test_a_running_maximum_of_residuals_that_are_exactly_zero():
    def settled(target, start):
        x = np.full(3, start)
        for _ in range(100):
            worst = 0.0
            for entry in x:
                worst = max(worst, abs(entry - target))
            if worst < 1e-13:
                break
            x = x - (x - target)
        return x[1]

    gradient = irad.grad(irad.driver(settled))
    assert gradient(2.0, 1.0) == 1
    with pytest.raises(irad.IradError, match="has met its tolerance"):
        gradient(2.0, 2.0)
