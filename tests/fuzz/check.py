"""Compare irad with the oracle and with a plain Numba call."""

import importlib.util
import sys
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import numpy as np
from numba.core.errors import NumbaWarning

from irad import IradError
from irad.passes.pipeline import stages

from . import oracle
from .entries import ENTRIES, UNSEEN, rival
from .forcing import as_if_large
from .modes import MODES
from .prelude import Stop, next_draw, restart_draws
from .program import Unsuitable

TOLERANCE, SINGLE_TOLERANCE = 1e-10, 2e-4


class WrongGradient(AssertionError):
    pass


class WrongPrimal(AssertionError):
    pass


@dataclass(frozen=True)
class Outcome:
    returned: object  # None if the call raised
    traces: dict  # the arguments afterwards, and the next random number


def _outcome(program, call):
    arguments = program.packed(program.arguments())
    restart_draws()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NumbaWarning)
            returned = call(arguments)
    except Stop as error:
        assert error.args == ("stopped",)
        returned = None
    return Outcome(returned, program.unpacked(arguments) | {"the next draw": next_draw()})


def check(program, references, differentiate=None):
    """Returns the loops that were checkpointed."""
    with noting_decisions() as decisions:
        try:
            return _check(program, references, differentiate)
        except (WrongGradient, IradError):
            if decisions:
                raise Unsuitable("it has a suspect decision by chance, and the oracle follows its path") from None
            raise


@contextmanager
def noting_decisions():
    noted, settle = {}, stages.settle_decisions

    def settle_and_note(program, report):
        settle(program, report)
        noted.update(report.decisions)

    with patch.object(stages, "settle_decisions", settle_and_note):
        yield noted


def _check(program, references, differentiate):
    expected, f, plain = references
    with as_if_large(program) as replayed:
        if program.entry in MODES:
            found = _outcome(program, lambda arguments: (UNSEEN, MODES[program.entry](program, f, arguments, expected)))
        else:
            found = _outcome(
                program, lambda arguments: (differentiate or ENTRIES[program.entry])(program, f, arguments)
            )
    if (found.returned is None) != (plain.returned is None):
        raise WrongPrimal("only one of the derivative and a plain call raises")
    result, derivative = found.returned or (UNSEEN, None)
    _check_primal(program, found.traces | {"the result": result}, plain.traces | {"the result": plain.returned})
    if derivative is not None:
        _check_derivative(program, derivative if program.entry in MODES else _paired(derivative, expected.gradient))
    if derivative is not None and program.rival:
        with as_if_large(program):
            _, other = _outcome(program, lambda arguments: rival(program, f, arguments)).returned
        _check_derivative(program, [(derivative[name], np.asarray(other[name])) for name in other], program.rival)
    return replayed


def _paired(gradient, expected):
    if gradient.keys() != expected.keys():
        raise WrongGradient(f"got derivatives for {list(gradient)}, asked for {list(expected)}")
    return [(gradient[name], want) for name, want in expected.items()]


def _check_derivative(program, pairs, judge="the oracle"):
    # Inputs and shadows are of order one, so a smaller derivative may be what cancellation left of such terms.
    scale = max(1.0, *(np.abs(want).max() for _, want in pairs))
    tolerance = SINGLE_TOLERANCE if program.is_single else TOLERANCE
    for got, want in pairs:
        if np.shape(got) != want.shape or not np.all(np.abs(got - want) <= tolerance * scale):
            raise WrongGradient(f"{program.entry} gives\n{got!r}\nbut {judge} gives\n{want!r}")


def _check_primal(program, found, plain):
    for name, got in found.items():
        is_same = got is UNSEEN or np.asarray(got).tobytes() == np.asarray(plain[name]).tobytes()
        if not is_same and (program.is_exact or not _is_near(program, got, plain[name])):
            raise WrongPrimal(f"{name} is {got!r}, but a plain call gives {plain[name]!r}")


def _is_near(program, got, want):
    tolerance = 2e-5 if program.is_single else 1e-12
    return got is want if got is None or want is None else np.allclose(got, want, rtol=tolerance, atol=tolerance)


def run_references(program, folder):
    """Run the oracle, which also proves the indices in bounds, and then Numba. The two must agree."""
    expected, f = oracle.evaluate(program), load(program, folder)
    try:
        plain = _outcome(program, lambda arguments: f(*arguments.values()))
    except Exception as error:
        raise Unsuitable(f"Numba fails on it with {type(error).__name__}") from error
    pairs = [(plain.returned, expected.result), *((plain.traces[name], end) for name, end in expected.final.items())]
    if not all(_is_near(program, *pair) for pair in pairs):
        raise Unsuitable("Python and Numba disagree on the primal")
    return expected, f, plain


def load(program, folder):
    """Import from a real file: irad's messages quote it, and it outlives a crash of the process."""
    path = Path(mkdtemp(prefix="program_", dir=folder), "program.py")
    path.write_text(str(program))
    spec = importlib.util.spec_from_file_location(path.parent.name, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f
