"""The ways to ask for a gradient.

Each takes a program, its function and fresh arguments, and returns the result and the gradient by active parameter.
"""

import os
from unittest.mock import patch

import irad
from irad.passes.cpu.host import host

UNSEEN = object()
PASSES = [*dict.fromkeys(each.name for each in host().passes if each.is_optional), "all"]
RIVALS = [*PASSES, *["value_and_grad"] * 6]


def _wanted(program):
    return tuple(program.packed(program.activity, build=str))


def _by_name(program, gradient):
    return program.unpacked(dict(zip(_wanted(program), gradient, strict=True)))


def autodiff(program, f, arguments):
    shadows = program.packed(program.shadows())
    annotated = [
        irad.Duplicated(value, shadows[name])
        if name in shadows
        else (irad.Active if name in _wanted(program) else irad.Const)(value)
        for name, value in arguments.items()
    ]
    returned, result = irad.autodiff(irad.ReverseWithPrimal, f, *annotated, seed=program.seed)
    return result, program.unpacked({n: d for n, d in zip(arguments, returned, strict=True) if d is not None} | shadows)


def grad(program, f, arguments):
    return UNSEEN, _by_name(program, irad.grad(f, _wanted(program))(*arguments.values()))


def value_and_grad(program, f, arguments):
    result, gradient = irad.value_and_grad(f, _wanted(program))(*arguments.values())
    return result, _by_name(program, gradient)


def vjp(program, f, arguments):
    """The second use of a pullback counts, to show that the first leaves the tape as it was."""
    limit = "1MB" if program.checkpointed else None  # a pullback then runs the function again
    result, pullback = irad.vjp(f, _wanted(program), tape_limit=limit)(*arguments.values())
    pullback(0.7)
    return result, _by_name(program, pullback(1.0 if program.seed is None else program.seed))


ENTRIES = {entry.__name__: entry for entry in (autodiff, grad, value_and_grad, vjp)}


def rival(program, f, arguments):
    """`value_and_grad`, or `grad` with one speed pass switched off."""
    if program.rival == "value_and_grad":
        return value_and_grad(program, f, arguments)
    del f._irad_gradients  # or it would not compile again
    with patch.dict(os.environ, IRAD_DISABLE=program.rival):
        return grad(program, f, arguments)
