"""Random draws.

A draw that is a continuous function of its parameters, given the random bits, is traced: its pathwise derivative is an
unbiased estimate. Where a parameter decides a rejection, a jump or a count, it is biased, and so refused.
"""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.core import types
from numba.np.random import distributions, generator_core

from .._numba.overrides import Lowering, overrides
from ..passes.interface import Again
from .routes import count_as_result, depending_on, stopped, tripwire, untraced

_ADVICE = (
    "Differentiating along the draw would give a biased estimate. Draw by inverse transform, or pass "
    "irad.stop_gradient(...) and account for the parameter with a score-function term."
)

# The positions of the parameters in question. Numba builds its other samplers from these: beta, chisquare, dirichlet,
# f, standard_t and negative_binomial from gamma, and multinomial from binomial. `distributions` serves Generator.
_CONTINUOUS: dict[str, dict[object, tuple[int, ...]]] = {
    "the shape of a gamma draw, or of one built on it (beta, chi-square, Dirichlet, F, t)": {
        np.random.gamma: (0,),
        random.gammavariate: (0,),
        distributions.random_standard_gamma: (1,),
        distributions.random_standard_gamma_f: (1,),
    },
    "the parameters of a beta draw": {distributions.random_beta: (1, 2)},
    "the concentration of a von Mises draw": {np.random.vonmises: (1,), random.vonmisesvariate: (1,)},
    "the parameters of a Wald draw": {np.random.wald: (0, 1), distributions.random_wald: (1, 2)},
    "the parameters of a noncentral chi-square or F draw": {
        np.random.noncentral_chisquare: (0, 1),
        distributions.random_noncentral_chisquare: (1, 2),
    },
}
_DISCRETE = ("binomial", "geometric", "logseries", "negative_binomial", "poisson", "zipf")


def _continuous(
    what: str, positions: tuple[int, ...], original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]
) -> Any:
    guarded = list(args)
    for position in positions:
        if isinstance(sig.args[position], types.Float):
            wire = tripwire(context, builder, [args[position]], f"the derivative passes through {what}", _ADVICE)
            guarded[position] = depending_on(context, builder, args[position], wire)
    return original(context, builder, sig, guarded)


def _discrete(name: str, original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """A count can steer the program without entering its arithmetic, so it is taken to reach the result."""
    is_float = [isinstance(type, types.Float) for type in sig.args]
    sources = [arg for arg, wanted in zip(args, is_float, strict=True) if wanted]
    problem = f"a parameter of this {name} draw depends on what is being differentiated"
    count_as_result(context, builder, tripwire(context, builder, sources, problem, _ADVICE))
    fixed = [stopped(context, builder, arg) if wanted else arg for arg, wanted in zip(args, is_float, strict=True)]
    return original(context, builder, sig, fixed)


for _what, _samplers in _CONTINUOUS.items():
    for _sampler, _positions in _samplers.items():
        overrides(_sampler)(partial(_continuous, _what, _positions))

for _name in _DISCRETE:
    overrides(getattr(np.random, _name), getattr(distributions, f"random_{_name}"))(partial(_discrete, _name))

# A Generator's bits come through function pointers, which would otherwise count as foreign code that may keep floats.
overrides(generator_core.next_double, generator_core.next_uint32, generator_core.next_uint64)(
    partial(untraced, again=Again.DRAWS)
)
