"""Programs whose path has another slope than their answer, and others that only look so."""

import math

import numpy as np
from numba import njit


def bisect(a):
    low, high = 0.0, 1.0 + a
    for _ in range(60):
        middle = 0.5 * (low + high)
        if middle**3 < a:
            low = middle
        else:
            high = middle
    return 0.5 * (low + high)


def short_bisect(a):
    low, high = 0.0, 4.0
    for _ in range(26):
        middle = (low + high) / 2
        if middle * middle * middle > a:
            high = middle
        else:
            low = middle
    return low


@njit
def cubic(x, a):
    return x * x * x - a


def bisect_by_signs(a):
    low, high = 0.0, 4.0
    at_low = cubic(low, a)
    while high - low > 1e-12:
        middle = 0.5 * (low + high)
        value = cubic(middle, a)
        if value == 0:
            return middle
        if value * at_low > 0:
            low, at_low = middle, value
        else:
            high = middle
    return 0.5 * (low + high)


def halving_steps(a):
    x, step = 0.0, 4.0
    while step > 1e-12:
        step *= 0.5
        if np.sign(cubic(x + step, a)) <= 0:
            x += step
    return x


def illinois(a):
    left, right = 0.5, 4.0
    at_left, at_right, x = cubic(left, a), cubic(right, a), 0.0
    for _ in range(100):
        x = (left * at_right - right * at_left) / (at_right - at_left)
        value = cubic(x, a)
        if abs(value) < 1e-12:
            break
        if value * at_right > 0:
            right, at_right, at_left = x, value, at_left / 2
        else:
            left, at_left, at_right = x, value, at_right / 2
    return x


def golden_section(a):
    """The minimum of x**4 / 4 - a * x."""
    ratio = (math.sqrt(5) - 1) / 2
    low, high = 0.0, 5.0
    left, right = high - ratio * (high - low), low + ratio * (high - low)
    at_left, at_right = left**4 / 4 - a * left, right**4 / 4 - a * right
    while high - low > 1e-9:
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = high - ratio * (high - low)
            at_left = left**4 / 4 - a * left
        else:
            low, left, at_left = left, right, at_right
            right = low + ratio * (high - low)
            at_right = right**4 / 4 - a * right
    return (low + high) / 2


def newton(a, x):
    while abs(x**3 - a) > 1e-13:
        x -= (x**3 - a) / (3 * x * x)
    return x


def newton_by_steps(a, x):
    for _ in range(50):
        step = cubic(x, a) / (3 * x * x)
        x -= step
        if abs(step) <= 1e-13 * abs(x):
            return x
    raise ValueError("no convergence")


def newton_to_a_zero(a, x):
    for _ in range(50):
        value = cubic(x, a)
        if value == 0 or abs(value) < 1e-13:
            break
        x -= value / (3 * x * x)
    return x


def relaxation(a, x):
    change = 1.0
    while change > 1e-13:
        new = x - 0.02 * (x**3 - a)
        change = abs(new - x)
        x = new
    return x


def secant(a, x):
    before = x + 0.5
    at_before, value = cubic(before, a), cubic(x, a)
    while abs(value) > 1e-13:
        x, before, at_before = x - value * (x - before) / (value - at_before), x, value
        value = cubic(x, a)
    return x


def conjugate_gradients(b, matrix, start):
    x = start.copy()
    r = b - matrix @ x
    p, size = r.copy(), r @ r
    for _ in range(200):
        if math.sqrt(size) < 1e-12:
            break
        q = matrix @ p
        step = size / (p @ q)
        x += step * p
        r -= step * q
        size, before = r @ r, size
        p = r + size / before * p
    return x


def jacobi(b, matrix, x):
    """In place."""
    new = np.empty_like(x)
    while True:
        change = 0.0
        for i in range(b.size):
            total = b[i]
            for j in range(b.size):
                if j != i:
                    total -= matrix[i, j] * x[j]
            new[i] = total / matrix[i, i]
            change = max(change, abs(new[i] - x[i]))
        x[:] = new
        if change < 1e-12:
            return x.copy()


def richardson(b, matrix, start):
    x = start.copy()
    while np.linalg.norm(b - matrix @ x) > 1e-11:
        x = x + 0.2 * (b - matrix @ x)
    return x


def richardson_by_entries(b, matrix, start):
    x = start.copy()
    for _ in range(1000):
        new = x + 0.2 * (b - matrix @ x)
        if np.max(np.abs(new - x)) < 1e-12:
            break
        x = new
    return x


def richardson_until_close(b, matrix, start):
    x = start.copy()
    for _ in range(1000):
        new = x + 0.2 * (b - matrix @ x)
        if np.allclose(new, x, rtol=1e-13, atol=1e-13):
            break
        x = new
    return x


def simplex_search(target):
    """Nelder and Mead's, for the point nearest to `target`."""
    points = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    values = np.empty(3)
    for _ in range(150):
        for i in range(3):
            values[i] = ((points[i] - target) ** 2).sum()
        worst = np.argmax(values)
        centre = (points[0] + points[1] + points[2] - points[worst]) / 2
        trial = 2 * centre - points[worst]
        if ((trial - target) ** 2).sum() < values[worst]:
            points[worst] = trial
        else:
            points[worst] = (centre + points[worst]) / 2
    return points[0, 0]


def median_by_bisection(x):
    low, high = -10.0, 10.0
    for _ in range(50):
        middle, below = (low + high) / 2, 0
        for value in x:
            if value < middle:
                below += 1
        if 2 * below < x.size:
            low = middle
        else:
            high = middle
    return low


@njit
def halve(a, low, high):
    middle = (low + high) / 2
    if high - low < 1e-12:
        return middle
    return halve(a, middle, high) if cubic(middle, a) < 0 else halve(a, low, middle)


def recursive_root(a):
    return halve(a, 0.0, 4.0)


def yield_of(price, payments):
    low, high = 0.0, 1.0
    times = np.arange(1.0, payments.size + 1)
    while high - low > 1e-12:
        rate = (low + high) / 2
        if np.sum(payments * np.exp(-rate * times)) > price:
            low = rate
        else:
            high = rate
    return low


def adaptive_decay(y):
    """y' = 1 - y until t = 2, by Heun's method with Euler's as the estimate."""
    t, step = 0.0, 1e-3
    while t < 2.0:
        step = min(step, 2.0 - t)
        first = 1 - y
        second = 1 - (y + step * first)
        error = abs(0.5 * step * (second - first))
        if error <= 1e-8:
            t, y = t + step, y + 0.5 * step * (first + second)
        step *= min(4.0, 0.9 * math.sqrt(1e-8 / (error + 1e-300)))
    return y
