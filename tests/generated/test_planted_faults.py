"""Plants faults in the compiler, to show that the check of generated programs would catch them."""

from dataclasses import replace
from random import Random

import pytest
from fuzz.check import WrongGradient, check, run_references
from fuzz.generator import generate
from fuzz.program import Program

from irad.passes.analysis import singularities
from irad.passes.analysis.points_to import PointsTo
from irad.passes.calculus import partials
from irad.passes.ir.builder import Builder
from irad.passes.ir.values import number_of
from irad.passes.loops import scratch
from irad.passes.pipeline import stages

SOURCE = """
@njit
def f(x, y, m, a, b, idx, k):
    for n in range(4 * x.size):
        i = n % x.size
        x[i] = math.sin(x[i - 1] * y[i] + x[i])
        x, y = y, x
        m[n % 2, 0] *= x[i]
    return x[0] * y[1] + m[0, 0]
"""
INPUTS = (
    "np.array([0.5, 0.3, 0.9])",
    "np.array([1.1, 0.7, 0.2])",
    "np.ones((2, 2))",
    "2.0",
    "1.0",
    "np.arange(2)",
    "0",
)


def wrong_partial(monkeypatch):
    monkeypatch.setitem(partials.PARTIALS, "sin", (lambda r, x: r,))


def dropped_tape_save(monkeypatch):
    find = stages.find_overwrites

    def nothing_is_overwritten(program, points_to):
        return replace(find(program, points_to), stable={op for op in program.walk() if op.opcode == "load"})

    monkeypatch.setattr(stages, "find_overwrites", nothing_is_overwritten)


def uncleared_shadow(monkeypatch):
    store = Builder.store

    def never_zero(builder, value, pointer, **fields):
        is_clear = value.type.is_float and number_of(value) == 0
        return store(Builder([]) if is_clear else builder, value, pointer, **fields)

    monkeypatch.setattr(Builder, "store", never_zero)


def missed_alias(monkeypatch):
    targets = PointsTo.__call__

    def only_the_first(points_to, value):
        return frozenset(sorted(targets(points_to, value), key=lambda memory: memory.name)[:1])

    monkeypatch.setattr(PointsTo, "__call__", only_the_first)


def program_for(entry):
    return Program(SOURCE, INPUTS, {"y": "Duplicated"}, entry)


@pytest.mark.parametrize("entry", ["autodiff", "forward"])
def test_without_a_fault(entry, tmp_path):
    check(program_for(entry), run_references(program_for(entry), tmp_path))


@pytest.mark.parametrize(
    "plant, entry",
    [
        *((plant, "autodiff") for plant in (wrong_partial, dropped_tape_save, uncleared_shadow, missed_alias)),
        (wrong_partial, "forward"),
    ],
)
def test_fault_is_caught(plant, entry, monkeypatch, tmp_path):
    references = run_references(program_for(entry), tmp_path)
    plant(monkeypatch)
    with pytest.raises(WrongGradient):
        check(program_for(entry), references)


def site_taken_for_one_array(monkeypatch):
    monkeypatch.setattr(scratch._Finder, "_is_one_array", lambda *_: True)


def nothing_is_singular(monkeypatch):
    monkeypatch.setattr(singularities, "_singular_operands", lambda *_: ([], []))


@pytest.mark.long
@pytest.mark.parametrize(
    "plant, hazard", [(site_taken_for_one_array, "time_loop"), (nothing_is_singular, "cancellation")]
)
def test_generated_programs_find_an_unsound_optimisation(plant, hazard, monkeypatch, tmp_path):
    plant(monkeypatch)
    with pytest.raises(WrongGradient):
        for seed in range(100):
            program = generate(Random(seed), frozenset({hazard}), "grad", size=0)
            check(program, run_references(program, tmp_path))
