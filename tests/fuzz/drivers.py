"""Runs a generated program as a driver, split at random between Python and kernels.

`python -m fuzz.drivers FIRST COUNT SHARE`, from the folder `tests`, checks many. SHARE is that of compiled code.
"""

import ast
import sys
import tempfile
from dataclasses import replace
from random import Random

import numpy as np

import irad

from . import oracle
from .check import TOLERANCE, WrongGradient, WrongPrimal, load
from .generator import generate
from .program import FLOAT_ARRAYS, PARAMETERS, Unsuitable

FEATURES = {"arrays": 0.5, "containers": 0.2, "complex": 0.2, "recursion": 0.1, "linalg": 0.1}


def draw(name, share):
    """The program for the oracle, and its split form."""
    rng = Random(name)
    features = frozenset(feature for feature, chance in FEATURES.items() if rng.random() < chance)
    program = generate(rng, features, "vjp", size=rng.randint(2, 8))
    return program, replace(program, source=split(program.source, rng, share))


def split(source, rng, share):
    """`f` becomes Python. Helpers stay compiled or not, and some of its statements move into new kernels."""
    *helpers, main = ast.parse(source).body
    in_python = {main.name}
    for helper in helpers:  # each comes after those that it calls
        if rng.random() >= share or in_python & _names(helper, ast.Load):
            in_python.add(helper.name)
    kernels, defined = [], set(PARAMETERS)
    for position, statement in enumerate(main.body[:-1]):
        read, assigned = _names(statement, ast.Load), _names(statement, ast.Store)
        used_later = set().union(*(_names(later, ast.Load) for later in main.body[position + 1 :]))
        results = sorted(assigned & used_later)
        is_complete = isinstance(statement, ast.Assign) or defined.issuperset(results)
        leaves_early = any(isinstance(node, ast.Return | ast.FunctionDef | ast.Lambda) for node in ast.walk(statement))
        is_movable = is_complete and not leaves_early and not read & in_python and not _uses_containers(statement, main)
        if is_movable and rng.random() < share:
            call = f"part{position}({', '.join(sorted((read | assigned) & defined))})"
            kernel = ast.parse(f"@njit\ndef {call}:\n    return ({''.join(name + ',' for name in results)})").body[0]
            kernel.body.insert(0, statement)
            kernels.append(kernel)
            main.body[position] = ast.parse(f"[{', '.join(results)}] = {call}").body[0]
        defined |= assigned if isinstance(statement, ast.Assign) else set()
    for function in (*helpers, main):
        if function.name in in_python:
            function.decorator_list = []
    return "\n\n\n".join(map(ast.unparse, [*helpers, *kernels, main]))


def _names(tree, context):
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _uses_containers(statement, function):
    """Python's lists and dicts cannot pass to a kernel as they are."""
    kinds = (ast.List, ast.ListComp, ast.Dict, ast.DictComp)
    assignments = (
        node for node in ast.walk(function) if isinstance(node, ast.Assign) and isinstance(node.value, kinds)
    )
    containers = set().union(*(_names(node, ast.Store) for node in assignments))
    return bool(containers & (_names(statement, ast.Load) | _names(statement, ast.Store)))


def check_as_driver(program, divided, folder):
    """Both modes, of the result and of the arrays' final contents. The oracle follows the path, and so must irad."""
    expected, f = oracle.evaluate(program), load(divided, folder)
    plain_arguments = program.arguments()
    try:
        plain = f(**plain_arguments)
    except Exception as error:
        raise Unsuitable(f"its plain call fails with {type(error).__name__}") from error
    if not np.isclose(plain, expected.result, rtol=1e-11, atol=1e-11):
        raise Unsuitable("it disagrees with the oracle on the primal")
    wrt, rng = PARAMETERS[:5], np.random.default_rng(0)
    options = {"wrt": wrt, "out": FLOAT_ARRAYS, "follow_path": True}

    arguments = program.arguments()
    outcome, pullback = irad.vjp(irad.driver(f), **options)(**arguments)
    for got, want in zip((outcome[0], *arguments.values()), (plain, *plain_arguments.values()), strict=True):
        if np.asarray(got).tobytes() != np.asarray(want).tobytes():
            raise WrongPrimal(f"a driver leaves {got!r}, but a plain call {want!r}")
    outcome = (float(outcome[0]), *outcome[1:])
    for _ in range(2):
        seeds = rng.uniform(-1, 1, len(expected.jacobian))
        cotangent = irad.ravel(outcome)[1](seeds)
        _compare("vjp", irad.ravel(pullback(cotangent))[0], seeds @ expected.jacobian)

    arguments = program.arguments()
    direction = rng.uniform(-1, 1, expected.jacobian.shape[1])
    tangent = irad.ravel(tuple(arguments[name] for name in wrt))[1](direction)
    _, found = irad.jvp(irad.driver(f), **options)(**arguments, tangent=tangent)
    _compare("jvp", irad.ravel((found[0] or 0.0, *found[1:]))[0], expected.jacobian @ direction)


def _compare(entry, got, want):
    if not np.all(np.abs(got - want) <= TOLERANCE * max(1.0, np.abs(want).max())):
        raise WrongGradient(f"{entry} of the driver gives\n{got!r}\nbut the oracle gives\n{want!r}")


def check_many(names, share, folder):
    """Returns how many had a single right answer."""
    count = 0
    for name in names:
        program, divided = draw(name, share)
        try:
            check_as_driver(program, divided, folder)
        except Unsuitable:
            continue
        except Exception as error:
            raise AssertionError(f"program {name}:\n{divided}") from error
        count += 1
    return count


if __name__ == "__main__":
    first, total, compiled = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    with tempfile.TemporaryDirectory() as scratch:
        print(check_many(map(str, range(first, first + total)), compiled, scratch), "programs agree with the oracle")
