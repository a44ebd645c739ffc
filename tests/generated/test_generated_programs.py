"""irad's derivatives of random programs against dual numbers. `fuzz.campaign` does the same by the thousand."""

import gc
import itertools
from random import Random

import numpy as np
import pytest
from fuzz import oracle
from fuzz.campaign import named
from fuzz.check import WrongGradient, check, run_references
from fuzz.generator import ENTRY_WEIGHTS, FEATURES, generate
from fuzz.hazards import HAZARDS
from fuzz.program import Program, Unsuitable
from fuzz.shrink import shrink, shrunk_report


@pytest.fixture
def check_some(pytestconfig, tmp_path):
    """Checks the first programs that have a single right answer, and returns the loops that were checkpointed."""

    def run(draw, share):
        names = (f"{pytestconfig.getoption('program_seed')}/{number}" for number in itertools.count())
        count, replayed = max(int(share * pytestconfig.getoption("programs")), 1), []
        for name in itertools.islice(names, 3 + 2 * count):
            gc.freeze()  # Numba keeps all that it compiles, and collections would grow ever longer
            program = draw(name)
            try:
                replayed += check(program, run_references(program, tmp_path))
            except Unsuitable:
                continue
            except Exception as error:
                raise AssertionError(f"{program}\n{shrunk_report(program, error, tmp_path)}") from error
            if not (count := count - 1):
                return replayed
        pytest.fail(f"too many programs are unsuitable, such as:\n\n{program}")

    yield run
    gc.unfreeze()


def test_any_program(check_some):
    check_some(lambda name: named(name)[0], share=1)


def test_long_programs(check_some):
    check_some(lambda name: generate(Random(name), size=18), share=0.2)


@pytest.mark.parametrize("feature", FEATURES)
def test_feature(feature, check_some):
    check_some(lambda name: generate(Random(feature + name), frozenset({feature}), size=3), share=0.1)


@pytest.mark.parametrize("entry", ENTRY_WEIGHTS)
def test_entry(entry, check_some):
    check_some(lambda name: generate(Random(entry + name), entry=entry, size=5), share=0.1)


@pytest.mark.parametrize("rival", ["value_and_grad", "all"])
@pytest.mark.parametrize("hazard", HAZARDS)
def test_hazard(hazard, rival, check_some):
    check_some(lambda name: generate(Random(rival + name), frozenset({hazard}), "grad", 1, rival), share=0.1)


def test_checkpoints(check_some):
    assert check_some(lambda name: generate(Random(name), frozenset({"tape_limit"}), size=5), share=0.25)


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
