"""`explain`: which lines are active, and what they tape."""

import math

import numpy as np
import pytest
from numba import njit
from support import close, square_into

from irad import explain


@njit
def step(u):
    return math.sin(u * u)


@njit
def iterate(x, c, steps):
    offset = math.cos(c)  # <b> & </table>
    for _ in range(steps):
        x[0] = step(x[0]) + offset
    return x[0]


def line(explanation, text):
    (found,) = (each for each in explanation.lines if text in each.text)
    return found


def test_active_lines_and_their_tape():
    x = np.array([0.5])
    short, longer = explain(iterate, x, 1.0, 1000), explain(iterate, x, 1.0, 3000)
    assert line(short, "step(x[0])").active and line(short, "math.sin").active
    assert not line(short, "math.cos").active
    assert (longer.tape_bytes - short.tape_bytes) / 2000 in (8, 16)
    assert "kB" in str(short) and "test_explain.py" in str(short) and not short.warnings
    close(x, [0.5])


def test_source_is_escaped_in_html():
    page = explain(iterate, np.ones(1), 1.0, 3, wrt="c")._repr_html_()
    assert "&lt;b&gt; &amp; &lt;/table&gt;" in page and page.count("</table>") == 1


def test_warning_for_an_input_that_does_not_matter():
    with pytest.warns(UserWarning, match="does not depend on `y`"):
        explanation = explain(lambda x, y: x * (y > 0), 1.0, 2.0, wrt=(0, 1))
    assert len(explanation.warnings) == 1 and "warning: " in str(explanation)


def test_in_place_function():
    explanation = explain(square_into, np.zeros(2), np.ones(2), wrt="x")
    assert line(explanation, "out[i]").active and not explanation.warnings


@pytest.mark.long
def test_trees_and_captured_variables():
    k = 2.0
    explanation = explain(lambda p, scale=2: k * p["w"] * scale, {"w": np.ones(2)}, wrt=("p", "k"))
    assert "with respect to p, k" in str(explanation) and not explanation.warnings
