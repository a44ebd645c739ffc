"""Pathwise derivatives of random draws, and the samplers for which they would be biased."""

import random

import numpy as np
import pytest
from numba import njit
from scipy import special

import irad

from .table import check, check_refused, groups, jitted

SEED = "np.random.seed(5); random.seed(5)"
INPUTS = {"m": 0.4, "s": 1.3, "v": np.array([0.5, 1.5, 2.0])}

LOCATION_SCALE = ["normal(m, s)", "uniform(m, s)", "laplace(m, s)", "logistic(m, s)", "lognormal(m, s)"]
ONE_PARAMETER = ["exponential(s)", "rayleigh(s)", "pareto(s)", "weibull(s)", "power(s)"]
MIXED = ["gamma(2.5, s)", "gamma(0.5, s, 3)", "triangular(-s, m, 2 * s, 4)", "normal(m, s, (2, 2))", "permutation(v)"]
INACTIVE = [
    *("beta(2.0, 3.0)", "chisquare(3.0)", "f(3.0, 4.0)", "standard_t(3.0)", "wald(1.0, 2.0)", "standard_cauchy()"),
    *("noncentral_chisquare(3.0, 1.0)", "standard_gamma(2.0)", "standard_exponential()", "standard_normal()"),
    *("poisson(30.0)", "binomial(5, 0.4)", "geometric(0.2)", "zipf(2.0)", "logseries(0.5)", "random()"),
    "negative_binomial(3, 0.4)",
]
SHARED = {
    "location and scale": LOCATION_SCALE,
    "one parameter": ONE_PARAMETER,
    "mixed": MIXED,
    "inactive": [f"{draw} * s" for draw in INACTIVE],
}
LEGACY = {name: [f"np.random.{draw}" for draw in draws] for name, draws in SHARED.items()} | {
    "np.random only": [
        *("np.random.gumbel(m, s)", "np.random.vonmises(m, 2.0)", "np.random.choice(v, 2)", "np.random.rand(2) * s"),
        *("np.random.randn(2) * s", "np.random.dirichlet((1.0, 2.0)) * s", "np.random.hypergeometric(4, 5, 3) * s"),
        *("np.random.ranf() * s", "np.random.sample() * s", "np.random.random_sample() * s"),
        *("np.random.multinomial(9, (0.3, 0.7)) * s", "np.random.shuffle(v) is None and v[0]"),
    ],
    "random": [
        *("random.gauss(m, s)", "random.normalvariate(m, s)", "random.lognormvariate(m, s)", "random.uniform(m, s)"),
        *("random.expovariate(s)", "random.paretovariate(s)", "random.weibullvariate(m, s)", "random.random() * s"),
        *("random.gammavariate(2.0, s)", "random.triangular(m, s)", "random.triangular(-s, s, m)"),
        *("random.vonmisesvariate(m, 2.0)", "random.betavariate(2.0, 3.0) * s", "random.shuffle(v) is None and v[0]"),
    ],
}


@groups(LEGACY, quick=("location and scale",))
def test_global_state(expressions):
    check(expressions, INPUTS, before=SEED)


@groups({name: [f"rng.{draw}" for draw in draws] for name, draws in SHARED.items()}, quick=("location and scale",))
def test_generator(expressions):
    function = jitted([" + ".join(f"np.sum(np.sin(np.asarray({e}).ravel()))" for e in expressions)], [*INPUTS, "rng"])
    rng, plain, step = np.random.default_rng(3), np.random.default_rng(3), 1e-6
    slopes = irad.autodiff(irad.Reverse, function, *map(irad.Active, INPUTS.values()), rng, seed=(1.0,))

    def shifted(sign):
        args = [value + sign * step * (n + 1) for n, value in enumerate(INPUTS.values())]
        return function(*args, np.random.default_rng(3))[0]

    along = sum((n + 1) * np.sum(slope) for n, slope in enumerate(slopes[:3]))
    assert along == pytest.approx((shifted(1) - shifted(-1)) / (2 * step), rel=1e-6)
    function(*INPUTS.values(), plain)
    assert rng.bit_generator.state == plain.bit_generator.state


def test_a_gamma_draw_moves_as_its_quantile():
    @njit
    def draws(shape, scale):
        np.random.seed(2)
        return np.random.gamma(shape, scale, 50)

    along = irad.jvp(draws)
    for shape in (0.05, 1.0, 2.0, 7.5, 1e4):
        plain, (value, tangent) = draws(shape, 3.0), along(shape, shape, 3.0)
        level = special.gammainc(shape, plain / 3)
        ahead, behind = (3 * special.gammaincinv(shape * (1 + step), level) for step in (1e-6, -1e-6))
        assert value.tobytes() == plain.tobytes()
        np.testing.assert_allclose(tangent, (ahead - behind) / 2e-6, rtol=1e-6)


@pytest.mark.long
def test_a_beta_draw_moves_as_its_quantile_to_second_order():
    def draw(p, rng):
        return rng.beta(p[0], p[1])

    slope, product = irad.value_and_grad(draw), irad.hvp(draw)
    for seed, p in enumerate(np.array([[0.5, 1.0], [1.0, 1.0], [2.0, 3.0], [40.0, 0.7]])):
        value, gradient = slope(p, np.random.default_rng(seed))
        assert value == np.random.default_rng(seed).beta(*p)
        level, steps = special.betainc(*p, value), 1e-4 * np.diag(p)

        def differences(p, level=level, steps=steps):
            changes = [special.betaincinv(*(p + h), level) - special.betaincinv(*(p - h), level) for h in steps]
            return changes / (2 * steps.diagonal())

        np.testing.assert_allclose(gradient, differences(p), rtol=1e-6)
        expected = (differences(p * (1 + 1e-4)) - differences(p * (1 - 1e-4))) / 2e-4
        np.testing.assert_allclose(product(p, p, np.random.default_rng(seed)), expected, rtol=1e-4, atol=1e-7)


@pytest.mark.long
def test_gamma_draws_are_replayed_under_a_tape_limit():
    @njit
    def walk(shape, scale):
        np.random.seed(3)
        position = 0.0
        for _ in range(20_000):
            position = np.sin(position) / 2 + np.random.gamma(shape, scale)
        return position

    value, slopes = irad.value_and_grad(walk, (0, 1), tape_limit="64KB")(2.5, 0.5)
    assert value == walk(2.5, 0.5)
    assert slopes[0] == pytest.approx(irad.jvp(walk)(2.5, 1.0, 0.5)[1])
    assert slopes[1] == pytest.approx((walk(2.5, 0.5 + 1e-6) - walk(2.5, 0.5 - 1e-6)) / 2e-6)


# Draws, and the slopes of their means at s = 12.
IMPLICIT = {
    "np.random.standard_gamma(s)": 1,
    "np.random.chisquare(s)": 1,
    "np.random.beta(s, 4.0)": 4 / 16**2,
    "np.random.f(3.0, s)": -2 / 10**2,
    "np.random.standard_t(s) ** 2": -2 / 10**2,
    "np.random.dirichlet(np.array([s, 1.0, 3.0]))[0]": 4 / 16**2,
    "np.random.noncentral_chisquare(s, 2.0)": 1,
    "random.gammavariate(s / 20, s)": 1.2,
    "random.betavariate(4.0, s)": -4 / 16**2,
    "rng.gamma(s / 20, 2.0, 2).sum()": 0.2,
    "rng.standard_gamma(s, dtype=np.float32)": 1,
    "rng.standard_t(s) ** 2": -2 / 10**2,
    "rng.beta(s / 20, 0.4)": 0.02,
}


@pytest.mark.long
def test_slopes_of_draws_are_unbiased():
    single = jitted([f"1.0 * {draw}" for draw in IMPLICIT], ["s", "rng"])

    @njit
    def means(s, rng):
        np.random.seed(1)
        random.seed(1)
        total = np.zeros(13)
        for _ in range(40_000):
            total += np.array(single(s, rng))
        return total / 40_000

    value, pullback = irad.vjp(means)(12.0, np.random.default_rng(0))
    assert value.tobytes() == means(12.0, np.random.default_rng(0)).tobytes()
    np.testing.assert_allclose([pullback(row) for row in np.eye(13)], list(IMPLICIT.values()), rtol=0.1)


BIASED = [
    *("wald(s, 1.0)", "poisson(s)", "wald(1.0, s)", "noncentral_chisquare(3.0, s)"),
    *("binomial(4, s)", "geometric(s)", "zipf(1 + s)", "logseries(s)", "negative_binomial(3, s)"),
]
BIASED_LEGACY = [
    *(f"np.random.{draw}" for draw in BIASED),
    *("np.random.vonmises(0.0, s)", "random.vonmisesvariate(0.0, s)", "np.random.multinomial(3, (s, 1 - s))[0]"),
]


def mostly_long(draws):
    return pytest.mark.parametrize("draw", [*draws[:2], *(pytest.param(d, marks=pytest.mark.long) for d in draws[2:])])


@mostly_long(BIASED_LEGACY)
def test_biased_draws_are_refused(draw):
    check_refused(f"1.0 * {draw}", "biased estimate", s=0.6)


@mostly_long([*BIASED, "noncentral_f(3.0, 4.0, s)"])
def test_biased_generator_draws_are_refused(draw):
    function = jitted([f"1.0 * rng.{draw}"], ["s", "rng"])
    with pytest.raises(irad.IradError, match="biased estimate") as refusal:
        irad.autodiff(irad.Reverse, function, irad.Active(0.6), np.random.default_rng(0), seed=(1.0,))
    assert draw in str(refusal.value)


def test_only_the_parameter_in_question_is_refused():
    @njit
    def jumps(size, rate, shape):
        np.random.seed(1)
        total = 0.0
        for _ in range(np.random.poisson(rate)):
            total += np.random.gamma(shape, size)
        return total

    irad.check_grad(jumps, 0.5, 12.0, 2.0, wrt="size")
    with pytest.raises(irad.IradError, match="poisson"):
        irad.grad(jumps, wrt="rate")(0.5, 12.0, 2.0)
