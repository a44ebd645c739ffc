"""Compare irad with the oracle and with a plain Numba call."""

import importlib.util
import sys
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from numba.core.errors import TypingError

import irad

from . import oracle
from .modes import MODES
from .program import Unsuitable

TOLERANCE = 1e-10


class WrongGradient(AssertionError):
    pass


class WrongPrimal(AssertionError):
    pass


def differentiate(program, f, arguments):
    """(result, gradient by active parameter), through the entry point that the program names."""
    if program.entry == "value_and_grad":
        result, gradient = irad.value_and_grad(f, wrt=tuple(program.activity))(*arguments.values())
        return result, dict(zip(program.activity, gradient, strict=True))
    shadows = program.shadows()
    annotated = [
        irad.Duplicated(value, shadows[name])
        if name in shadows
        else (irad.Active if name in program.activity else irad.Const)(value)
        for name, value in arguments.items()
    ]
    returned, result = irad.autodiff(irad.ReverseWithPrimal, f, *annotated, seed=program.seed)
    return result, {name: d for name, d in zip(arguments, returned, strict=True) if d is not None} | shadows


def check(program, references, differentiate=differentiate):
    expected, f, plain, plain_result = references
    arguments = program.arguments()
    if program.entry in MODES:
        pairs = MODES[program.entry](program, f, arguments, expected)
        _check_primal(plain_result, plain_result, arguments, plain)
        for got, want in pairs:
            if got.shape != want.shape or not np.all(np.abs(got - want) <= TOLERANCE * max(1.0, np.abs(want).max())):
                raise WrongGradient(f"{program.entry} gives\n{got!r}\nbut the oracle gives\n{want!r}")
        return
    result, gradient = differentiate(program, f, arguments)
    _check_primal(result, plain_result, arguments, plain)

    if gradient.keys() != expected.gradient.keys():
        raise WrongGradient(f"got derivatives for {list(gradient)}, asked for {list(expected.gradient)}")
    # Inputs and shadows are of order one, so a smaller gradient may be what cancellation left of such terms.
    scale = max(1.0, *(np.abs(want).max() for want in expected.gradient.values()))
    for name, want in expected.gradient.items():
        got = gradient[name]
        if np.shape(got) != want.shape or not np.all(np.abs(got - want) <= TOLERANCE * scale):
            raise WrongGradient(f"the derivative for {name} is\n{got!r}\nbut the oracle gives\n{want!r}")


def _check_primal(result, plain_result, arguments, plain):
    for name, got, want in [("the result", result, plain_result), *((n, arguments[n], plain[n]) for n in plain)]:
        if np.asarray(got).tobytes() != np.asarray(want).tobytes():
            raise WrongPrimal(f"{name} is {got!r}, but a plain call gives {want!r}")


def run_references(program, folder):
    """Run the oracle, which also proves the indices in bounds, and then Numba. The two must agree."""
    expected = oracle.evaluate(program)
    f, arguments = load(program, folder), program.arguments()
    try:
        result = f(*arguments.values())
    except TypingError:
        raise Unsuitable("Numba cannot unify its types") from None
    pairs = [(result, expected.result), *((arguments[name], final) for name, final in expected.final.items())]
    if not all(np.allclose(got, want, rtol=1e-12, atol=1e-12) for got, want in pairs):
        raise Unsuitable("Python and Numba disagree on the primal")
    return expected, f, arguments, result


def load(program, folder):
    """Import from a real file: irad's messages quote it, and it outlives a crash of the process."""
    path = Path(mkdtemp(prefix="program_", dir=folder), "program.py")
    path.write_text(str(program))
    spec = importlib.util.spec_from_file_location(path.parent.name, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f
