"""irad's derivatives of random programs against dual numbers. For a long run: pytest --programs 1000 -n 2"""

import gc
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from fuzz import oracle
from fuzz.check import WrongGradient, check, run_references
from fuzz.generator import generate, programs
from fuzz.modes import MODES
from fuzz.program import Program, Unsuitable
from fuzz.shrink import shrink
from hypothesis import HealthCheck, Phase, given, seed, settings

SHARDS = 4


def failure(program, folder):
    """What irad gets wrong on this program: None if nothing, or if the program itself is at fault."""
    try:
        references = run_references(program, folder)
    except Exception:
        return None
    try:
        check(program, references)
    except Exception as error:
        return error
    return None


def shrunk_report(program, error, folder):
    errors = {str(program): error}

    def fails(candidate):
        errors[str(candidate)] = failure(candidate, folder)
        return type(errors[str(candidate)]) is type(error)

    small = shrink(program, fails)
    return f"The program:\n\n{program}\nShrunk:\n\n{small}\n{type(error).__name__}: {errors[str(small)]}"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_gradients_match_the_oracle(shard, pytestconfig, tmp_path):
    count = len(range(shard, pytestconfig.getoption("programs"), SHARDS))
    if not count:
        pytest.skip("fewer programs than shards")
    discarded = check_stream(f"{pytestconfig.getoption('program_seed')}/{shard}", count, tmp_path)
    assert len(discarded) <= 1 + count // 50, f"Python and Numba disagree too often, as on:\n\n{discarded[0]}"


@pytest.mark.parametrize("mode", MODES)
def test_other_modes_match_the_oracle(mode, pytestconfig, tmp_path):
    count = max(pytestconfig.getoption("programs") // (2 * len(MODES)), 1)
    discarded = check_stream(f"{pytestconfig.getoption('program_seed')}/{mode}", count, tmp_path, mode)
    assert len(discarded) <= count // 2


def check_stream(stream, count, tmp_path, mode=None):
    """Returns the programs that had no single right answer."""
    discarded, failures = [], []

    # A failure is set aside for `shrink`: Hypothesis could only shrink the seed.
    @seed(stream)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(stream))
    def run(program):
        if failures:
            return
        gc.freeze()  # Numba keeps all that it compiles, and collections would grow ever longer
        program = replace(program, entry=mode or program.entry)
        try:
            check(program, run_references(program, tmp_path))
        except Unsuitable:
            discarded.append(program)
        except Exception as error:
            failures.append((program, error))

    run()
    gc.unfreeze()
    for program, error in failures:
        raise AssertionError(shrunk_report(program, error, tmp_path)) from error
    return discarded


def test_a_wrong_gradient_is_caught(tmp_path):
    source = """
@njit
def f(x, y, m, a, b, idx, k):
    x[0] = a * x[1] if a == 2.0 else 0.0
    return max(x[0], 6.0)
"""
    inputs = ("np.array([5.0, 3.0])", "np.ones(2)", "np.ones((2, 2))", "2.0", "1.0", "np.arange(2)", "0")
    program = Program(source, inputs, {"x": "Duplicated", "a": "Active"})
    references = run_references(program, tmp_path)
    d0, d1 = program.shadows()["x"]
    right = {"x": np.array([0.0, d1 + 2 * (d0 + 0.5)]), "a": 3 * (d0 + 0.5)}

    def claim(gradient):
        check(program, references, lambda _, f, arguments: (f(*arguments.values()), gradient))

    claim(right)
    mistakes = (
        {"a": 0.0},  # `a` replaced by the constant that it equals
        {"a": 3 * (d0 + 1)},  # the tie not split
        {"x": right["x"] + (d0, 0.0)},  # the overwritten element's shadow not cleared
        {"a": right["a"] + 1e-8},
        {"a": np.nan},
    )
    for mistake in mistakes:
        with pytest.raises(WrongGradient):
            claim(right | mistake)


def test_shrinking_keeps_the_cause():
    def fails(candidate):
        try:
            oracle.evaluate(candidate)
        except Exception:
            return False
        return "math.sin" in candidate.source

    program = next(filter(fails, (generate(Random(number)) for number in range(20))))
    small = shrink(program, fails)
    assert fails(small)
    assert len(small.source) < len(program.source) / 4
