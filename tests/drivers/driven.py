"""Checks a driver against central differences of its plain call."""

import inspect

import numpy as np
import pytest

import irad

X = np.array([0.31, 0.87, 0.52, 1.24, 0.66, 1.05])


def differences(f, x, step=1e-6):
    units = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([(f(x + unit) - f(x - unit)) / (2 * step) for unit in units], x.shape)


def weighed(f):
    """A real number that depends on every entry of the result, each in another way."""

    def total(x):
        flat = np.ravel(f(x))
        return np.sum((flat * np.exp(1j * np.arange(flat.size))).real * (1 + np.arange(flat.size) / 7))

    return total


def function_of(expression, prelude, names):
    """It has no source, which a driver does not need."""
    namespace = dict(names)
    body = "".join(f"    {line}\n" for line in [*prelude.strip().splitlines(), f"return {expression.strip()}"])
    exec(f"def f(x):\n{body}", namespace)
    return weighed(namespace["f"])


def check(f, x=X, rtol=2e-6, forward=True, step=1e-6, **options):
    expected = differences(f, x, step)
    assert np.any(expected)
    tolerance = {"rtol": rtol, "atol": rtol * np.abs(expected).max()}
    value, gradient = irad.value_and_grad(irad.driver(f), **options)(x.copy())
    plain = f(x.copy())
    assert value == plain and type(value) is type(plain)
    np.testing.assert_allclose(gradient, expected, **tolerance)
    if forward:
        direction = np.linspace(0.5, 1.5, x.size).reshape(x.shape)
        value, slope = irad.jvp(irad.driver(f), **options)(x.copy(), direction)
        assert value == plain
        np.testing.assert_allclose(slope, np.sum(expected * direction), **tolerance)


def check_refused(f, x=X, forward=True):
    """The refusal has to show the line that is marked by a comment."""
    (line,) = [text.strip() for text in inspect.getsource(f).splitlines() if text.endswith("# here")]
    calls = [lambda: irad.grad(irad.driver(f))(x.copy()), lambda: irad.jvp(irad.driver(f))(x.copy(), 1 + x)]
    for call in calls[: 2 if forward else 1]:
        with pytest.raises(irad.IradError) as caught:
            call()
        assert line in str(caught.value)
    return str(caught.value)


def cases(namespace, prefix):
    """Parametrises a test over the functions whose names start so."""
    found = {name.removeprefix(prefix): f for name, f in namespace.items() if name.startswith(prefix)}
    return pytest.mark.parametrize("f", found.values(), ids=found)
