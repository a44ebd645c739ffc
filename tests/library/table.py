"""Checks lists of expressions. Each list is one jitted function, since compiling is what takes the time."""

import ast
import cmath
import functools
import heapq
import linecache
import math
import os
import random

import numpy as np
import pytest
from numba import njit
from numpy.polynomial import polynomial, polyutils

import irad

NAMESPACE = {module.__name__: module for module in (cmath, heapq, math, random)}
NAMESPACE |= {"np": np, "la": np.linalg, "poly": polynomial, "polyutils": polyutils, "reduce": functools.reduce}


def each(names, form):
    return [form.format(name) for name in names.split()]


def jitted(expressions, parameters, before="", namespace=None, **options):
    """`def f(<parameters>): <before>; return <expressions>,`, with a source that messages can quote."""
    source = f"def f({', '.join(parameters)}):\n    {before}\n    return {', '.join(f'({e})' for e in expressions)},\n"
    path, scope = os.path.abspath(f"table{abs(hash(source))}.py"), NAMESPACE | (namespace or {})
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    exec(compile(source, path, "exec"), scope)
    return njit(**options)(scope["f"])


def used(expressions, inputs, before=""):
    tree = ast.parse("\n".join([before, *expressions]))
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return {name: value for name, value in inputs.items() if name in names}


def check(expressions, inputs, before="", namespace=None, **options):
    """Compares derivatives with finite differences, and values with a plain call. Names the expressions that fail."""
    try:
        given = used(expressions, inputs, before)
        check_function(jitted(expressions, given, before, namespace, **options), *given.values())
    except Exception as error:
        if len(expressions) == 1:
            raise AssertionError(f"{expressions[0]}: {error}") from error
        failures = []
        for expression in expressions:
            try:
                check([expression], inputs, before, namespace, **options)
            except AssertionError as failure:
                failures.append(str(failure))
        raise AssertionError("\n".join(failures) or str(error)) from error


def check_function(function, *args):
    irad.check_grad(function, *args)
    plain = function(*_copies(args))
    annotated = [irad.Active(arg) if np.asarray(arg).dtype.kind in "fc" else arg for arg in _copies(args)]
    value = irad.autodiff(irad.ReverseWithPrimal, function, *annotated, seed=plain)[1]
    assert _bits(value) == _bits(plain), f"the value is {value}, not {plain}"


def check_forward(expressions, inputs, before="", namespace=None):
    """Compares the tangent of each expression, along a random direction, with finite differences."""
    given = used(expressions, inputs, before)
    function, point = jitted(expressions, given, before, namespace), tuple(given.values())
    direction = _direction(point)
    tangents = irad.autodiff(irad.Forward, function, *map(irad.Duplicated, _copies(point), _copies(direction)))
    for n, expression in enumerate(expressions):
        _check_along(tangents[n], lambda p, n=n: function(*p)[n], point, direction, expression)


def second_derivatives(expressions, inputs, namespace=None):
    """Of a loss whose cotangents are `tilt` times some weights: at zero they vanish, and their derivatives do not."""
    given = used(expressions, inputs)
    function, point = jitted(expressions, given, namespace=namespace), tuple(given.values())
    centre = np.concatenate(irad.leaves(function(*point)))
    weights = _direction(centre)

    @njit
    def loss(p, tilt, centre):
        total, i = 0.0, 0
        for leaf in irad.leaves(function(*p)):
            for entry in leaf:
                offset = entry - centre[i]
                total, i = total + (offset * (tilt * weights[i] + np.conj(offset))).real, i + 1
        return total

    along, slope = irad.jvp(loss), irad.grad(loss)

    def projected(p, v, tilt, centre):
        total = 0.0
        for a, b in zip(irad.leaves(slope(p, tilt, centre)), irad.leaves(v)):  # noqa: B905 (Numba's has no `strict`)
            for i in range(a.size):
                total += (a[i] * np.conj(b[i])).real
        return total

    products = {
        "forward over reverse": irad.hvp(loss),
        "reverse over forward": irad.grad(lambda p, v, tilt, centre: along(p, v, tilt, centre)[1]),
        "reverse over reverse": irad.grad(projected),
    }
    return point, centre, loss, products


def check_second_order(expressions, inputs, mode="forward over reverse", namespace=None):
    """Compares Hessian-vector products with second differences of the plain function."""
    point, centre, loss, products = second_derivatives(expressions, inputs, namespace)
    direction, (vector, unravel), step = _direction(point), irad.ravel(point), 1e-4

    def slope(tilt, p):
        at, shifts = irad.ravel(p)[0], step * np.eye(vector.size)
        changes = [loss(unravel(at + h), tilt, centre) - loss(unravel(at - h), tilt, centre) for h in shifts]
        return np.array(changes) / (2 * step)

    for tilt in (1.0, 0.0):
        product = products[mode](point, direction, tilt, centre)
        _check_along(product, functools.partial(slope, tilt), point, direction, f"tilt {tilt}", step, 1e-5)


def _direction(point):
    vector, unravel = irad.ravel(point)
    return unravel(np.random.default_rng(4).uniform(-1, 1, vector.size))


def _check_along(computed, function, point, direction, label, step=1e-6, tolerance=1e-6):
    (at, unravel), along = irad.ravel(point), irad.ravel(direction)[0]
    ahead, behind = (irad.ravel(function(unravel(at + h * along)))[0] for h in (step, -step))
    expected = (ahead - behind) / (2 * step)
    allowed = tolerance * np.abs(expected).max(initial=1e-2)
    np.testing.assert_allclose(irad.ravel(computed)[0], expected, 0, allowed, equal_nan=False, err_msg=label)


def gradient(expression, **inputs):
    """Of a real scalar expression, with one entry for each input."""
    function = jitted([expression], inputs)
    return irad.autodiff(irad.Reverse, function, *map(irad.Active, inputs.values()), seed=(1.0,))


def check_refused(expression, message, **inputs):
    """The refusal gives the reason and quotes the user's line."""
    with pytest.raises(irad.IradError, match=message) as refusal:
        gradient(expression, **inputs)
    assert expression in str(refusal.value)


def groups(table, quick=()):
    """Parametrises a test by the lists of a dict. Only those named in `quick` run without --long."""
    marks = {name: () if name in quick else pytest.mark.long for name in table}
    assert set(quick) <= set(table)
    return pytest.mark.parametrize("expressions", [pytest.param(table[n], id=n, marks=marks[n]) for n in table])


def _copies(args):
    return [arg.copy("K") if isinstance(arg, np.ndarray) else arg for arg in args]


def _bits(value):
    return [_bits(part) for part in value] if isinstance(value, tuple | list) else np.asarray(value).tobytes()
