"""Random draws.

A draw that is a continuous function of its parameters, given the random bits, is traced: its pathwise derivative is an
unbiased estimate. Where a parameter decides a rejection, a jump or a count, it is biased. A gamma or beta draw then
moves as the quantile that it is, which is known as implicit reparameterisation. The others are refused.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing import signature
from numba.np.random import distributions, generator_core

from ..._emit.overrides import Lowering, call_dispatcher, overrides
from ...passes.interface import ReplayPolicy
from .routes import (
    constant,
    constant_in,
    count_as_result,
    defjvp,
    defvjp,
    depending_on,
    jit,
    proxy,
    stopped,
    tripwire,
    untraced,
)
from .special.quantiles import beta_drift, gamma_drift

_ADVICE = (
    "Differentiating along the draw would give a biased estimate. Draw by inverse transform, or pass "
    "irad.stop_gradient(...) and account for the parameter with a score-function term."
)

# The positions of the parameters in question. `distributions` serves Generator.
_CONTINUOUS: dict[str, dict[object, tuple[int, ...]]] = {
    "the concentration of a von Mises draw": {np.random.vonmises: (1,), random.vonmisesvariate: (1,)},
    "the parameters of a Wald draw": {np.random.wald: (0, 1), distributions.random_wald: (1, 2)},
    "the noncentrality of a chi-square or F draw": {
        np.random.noncentral_chisquare: (1,),
        distributions.random_noncentral_chisquare: (2,),
    },
}
_DISCRETE = ("binomial", "geometric", "logseries", "negative_binomial", "poisson", "zipf")


def _continuous(
    what: str, positions: tuple[int, ...], original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]
) -> Any:
    wired = list(args)
    for position in positions:
        if isinstance(sig.args[position], types.Float):
            wire = tripwire(context, builder, [args[position]], f"the derivative passes through {what}", _ADVICE)
            wired[position] = depending_on(context, builder, args[position], wire)
    return original(context, builder, sig, wired)


def _discrete(name: str, original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """A count can steer the program without entering its arithmetic, so it is taken to reach the result."""
    is_float = [isinstance(type, types.Float) for type in sig.args]
    sources = [arg for arg, wanted in zip(args, is_float, strict=True) if wanted]
    problem = f"a parameter of this {name} draw depends on what is being differentiated"
    count_as_result(context, builder, tripwire(context, builder, sources, problem, _ADVICE))
    fixed = [stopped(context, builder, arg) if wanted else arg for arg, wanted in zip(args, is_float, strict=True)]
    return original(context, builder, sig, fixed)


@jit
def _gamma_quantile(a: float, x: float) -> float:
    """A draw `x`, as a function of the shape at a fixed probability."""
    return x


@jit
def _beta_quantile(a: float, b: float, x: float) -> float:
    return x


for _define in (defvjp, defjvp):
    _define(_gamma_quantile, wrt="a")(jit(lambda a, _, x, seed: seed * gamma_drift(a, x)))
    _define(_beta_quantile, wrt="a")(jit(lambda a, b, _, x, seed: seed * beta_drift(a, b, x, 1 - x, 1.0, 0.0)))
    _define(_beta_quantile, wrt="b")(jit(lambda a, b, _, x, seed: seed * beta_drift(a, b, x, 1 - x, 0.0, 1.0)))
constant_in(_gamma_quantile, "x")
constant_in(_beta_quantile, "x")


def _standard_gamma(draw: Any, shape: Any) -> Any:
    return proxy(draw, _gamma_quantile(np.float64(shape), np.float64(draw)))


def _gamma(draw: Any, shape: Any, scale: Any) -> Any:
    return proxy(draw, scale * _gamma_quantile(np.float64(shape), draw / constant(scale)))


def _beta(draw: Any, a: Any, b: Any) -> Any:
    return _beta_quantile(np.float64(a), np.float64(b), draw)


def _reparameterised(follow: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Numba draws from constants, and `follow` gives the draw its derivative in the last `count` arguments."""
    dispatcher = jit(follow)

    def override(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        parameters = args[-count:]
        draw = original(context, builder, sig, [*args[:-count], *(stopped(context, builder, p) for p in parameters)])
        extended = signature(sig.return_type, sig.return_type, *sig.args[-count:])
        return call_dispatcher(context, builder, dispatcher, extended, [draw, *parameters])

    return override


def _is_single(sig: Any) -> bool:
    return len(sig.args) == 2


# Numba builds the other forms of these, and chisquare, dirichlet, f and standard_t, from them.
overrides(np.random.gamma, random.gammavariate, when=_is_single)(_reparameterised(_gamma, 2))
overrides(np.random.beta, random.betavariate, when=_is_single)(_reparameterised(_beta, 2))
overrides(distributions.random_beta)(_reparameterised(_beta, 2))
overrides(distributions.random_standard_gamma, distributions.random_standard_gamma_f)(
    _reparameterised(_standard_gamma, 1)
)

for _what, _samplers in _CONTINUOUS.items():
    for _sampler, _positions in _samplers.items():
        overrides(_sampler)(partial(_continuous, _what, _positions))

for _name in _DISCRETE:
    overrides(getattr(np.random, _name), getattr(distributions, f"random_{_name}"))(partial(_discrete, _name))

# A Generator's bits come through function pointers, which would otherwise count as foreign code that may keep floats.
overrides(generator_core.next_double, generator_core.next_uint32, generator_core.next_uint64)(
    partial(untraced, replay_policy=ReplayPolicy.DRAWS)
)
