"""Pathwise derivatives of random draws, and the samplers for which they would be biased."""

import numpy as np
import pytest
from numba import njit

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
    function = jitted([" + ".join(f"np.sum(np.sin(np.asarray({e})))" for e in expressions)], [*INPUTS, "rng"])
    rng, plain, step = np.random.default_rng(3), np.random.default_rng(3), 1e-6
    slopes = irad.autodiff(irad.Reverse, function, *map(irad.Active, INPUTS.values()), rng, seed=(1.0,))

    def shifted(sign):
        args = [value + sign * step * (n + 1) for n, value in enumerate(INPUTS.values())]
        return function(*args, np.random.default_rng(3))[0]

    along = sum((n + 1) * np.sum(slope) for n, slope in enumerate(slopes[:3]))
    assert along == pytest.approx((shifted(1) - shifted(-1)) / (2 * step), rel=1e-6)
    function(*INPUTS.values(), plain)
    assert rng.bit_generator.state == plain.bit_generator.state


BIASED = [
    *("gamma(s, 1.0)", "poisson(s)", "standard_gamma(s)", "beta(s, 2.0)", "beta(0.5, s)", "chisquare(s)", "f(s, 2.0)"),
    *("standard_t(s)", "wald(s, 1.0)", "wald(1.0, s)", "noncentral_chisquare(3.0, s)", "gamma(s, 1.0, 3).sum()"),
    *("binomial(4, s)", "geometric(s)", "zipf(1 + s)", "logseries(s)", "negative_binomial(3, s)"),
]
BIASED_LEGACY = [
    *(f"np.random.{draw}" for draw in BIASED),
    *("np.random.vonmises(0.0, s)", "np.random.dirichlet(np.array([s, 1.0]))[0]", "random.gammavariate(s, 1.0)"),
    *("random.betavariate(s, 1.0)", "random.vonmisesvariate(0.0, s)", "np.random.multinomial(3, (s, 1 - s))[0]"),
]


def mostly_long(draws):
    return pytest.mark.parametrize("draw", [*draws[:2], *(pytest.param(d, marks=pytest.mark.long) for d in draws[2:])])


@mostly_long(BIASED_LEGACY)
def test_biased_draws_are_refused(draw):
    check_refused(f"1.0 * {draw}", "biased estimate", s=0.6)


@mostly_long([*BIASED, "noncentral_f(3.0, 4.0, s)", "standard_gamma(s, dtype=np.float32)"])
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
