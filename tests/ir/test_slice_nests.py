"""Generated simulations in slices, in every mode, have the plain call's value and the slope of NumPy's complex step."""

import random

import numpy as np
import pytest
from numba import njit
from test_speed_passes import define

import irad

LAYOUTS = (lambda a: a.copy(), lambda a: a.copy("F"), lambda a: np.repeat(a, 2, axis=-1)[..., ::2])
WINDOWS = ((":",), ("1:", ":-1", "k:"), ("1:-1", "2:", ":-2", "k:-k"))  # by the entries that they leave out; k is 1


class SliceWriter:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.ndim = self.rng.choice((1, 2, 2, 2, 3))

    def source(self):
        rng = self.rng
        lines = [f"{name} = {name}.copy()" for name in "uv" if rng.random() < 0.6]
        step = [line for _ in range(rng.randint(1, 3)) for line in self.statement()]
        step += ["u, v = v, u"] * (lines == ["u = u.copy()", "v = v.copy()"] and rng.random() < 0.5)
        lines += ["for t in range(steps):", *(f"    {line}" for line in step)] if rng.random() < 0.7 else step
        lines.append(f"return np.sum(u * v) + np.sum({self.expression(self.margins())} * c)")
        return "def f(u, v, c, k, steps):\n" + "".join(f"    {line}\n" for line in lines)

    def margins(self):
        """None stands for an integer index."""
        margins = [self.rng.choice((0, 1, 2, 2)) for _ in range(self.ndim)]
        if self.ndim > 1 and self.rng.random() < 0.2:
            margins[self.rng.randrange(self.ndim)] = None
        return margins

    def view(self, margins, may_broadcast=False):
        rng = self.rng
        parts = [rng.choice(("0", "-1", "k - 1") if each is None else WINDOWS[each]) for each in margins]
        if may_broadcast and rng.random() < 0.2:
            parts[rng.choice([n for n, each in enumerate(margins) if each is not None])] = rng.choice((":1", "-1:"))
        return f"{rng.choice('uv')}[{', '.join(parts)}]"

    def expression(self, margins):
        whole, a, b = self.view(margins), self.view(margins, True), self.view(margins, True)
        neighbours = " + ".join(self.view(margins) for _ in range(self.rng.randint(1, 4)))
        return self.rng.choice(
            (
                f"(0.2 * ({whole} + {neighbours}))",
                f"({whole} + 0.1 * {a} * ({neighbours} - c * {b}))",
                f"np.sin({a} * {whole} - {b})",
                f"np.where({whole}.real > 0.1, {a} * c, {self.rng.choice((b, '0.5'))})",
                f"(c * {whole})",
            )
        )

    def statement(self):
        margins = self.margins()
        target, value = self.view(margins), self.expression(margins)
        return self.rng.choice(
            (
                [f"{target} = {value}"],
                [f"{target} = {value}"],
                [f"{target} {self.rng.choice('+-')}= 0.3 * {value}"],
                [f"{target} *= np.cos({value})"],
                [f"{target} = 0.5 * {self.view(margins, True)}"],
                [f"{target} = {self.view(margins)}.copy()"],
            )
        )


def slope_by(mode, f, arguments, tangents):
    """The value, if this mode has one, and the slope along the tangents."""
    if mode == "jvp":
        return irad.jvp(f, (0, 1, 2))(*arguments[:3], tangents, *arguments[3:])
    if mode == "vjp":
        value, pullback = irad.vjp(f, (0, 1, 2))(*arguments)
        gradient = pullback(1.0)
    elif mode == "grad":
        value, gradient = None, irad.grad(f, (0, 1, 2))(*arguments)
    else:
        value, gradient = irad.value_and_grad(f, (0, 1, 2), tape_limit="1MB" if mode == "limit" else None)(*arguments)
    return value, sum(np.vdot(*pair) for pair in zip(gradient, tangents, strict=True))


def check(seed):
    writer, rng = SliceWriter(seed), np.random.default_rng(seed)
    source = writer.source()
    plain = define(source, np=np)
    f, arrange = njit(plain), writer.rng.choice(LAYOUTS[:1] * 3 + LAYOUTS)
    mode = writer.rng.choice(("grad", "grad", "value_and_grad", "value_and_grad", "vjp", "jvp", "limit"))
    for sizes in (4, 5, 21), (3, 3, 3), (2, 2, 9), (5, 4, 2):
        u, v, du, dv = rng.uniform(-1, 1, (4, *sizes[-writer.ndim :]))
        rest = 1, int(rng.integers(4))
        want = plain(u + 1e-30j * du, v + 1e-30j * dv, 0.7 + 1e-30j, *rest).imag / 1e-30
        called, differentiated = ([arrange(u), arrange(v), 0.7, *rest] for _ in range(2))
        value, slope = slope_by(mode, f, differentiated, (du, dv, 1.0))
        assert value in (None, f(*called)), source
        assert all(np.array_equal(*pair) for pair in zip(called, differentiated, strict=True)), source
        assert slope == pytest.approx(want, rel=1e-9, abs=1e-10), source


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 1)) for n in range(30)])
def test_a_simulation_in_slices(seed):
    check(seed)
