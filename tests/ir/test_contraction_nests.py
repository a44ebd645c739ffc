"""Loops whose outer iterations run several at a time keep the plain call's value, errors and the gradient of duals."""

import math

import numpy as np
import pytest
from contraction_nests import ContractionWriter, ReorderedWriter
from numba import njit
from test_stencil_nests import check

import irad
from irad.passes.cpu.outer_loops import batches

SIZES = ((2, 0), (9, 2), (35, 3), (45, 4), (57, 2), (54, 8))
pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 4)) for n in range(200)])
def test_a_contraction_with_every_pass(seed):
    check(seed, ContractionWriter, SIZES)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(20))
def test_a_contraction_with_no_pass(seed, monkeypatch):
    monkeypatch.setenv("IRAD_DISABLE", "all")
    check(seed, ContractionWriter, SIZES)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= 2)) for n in range(100)])
def test_columns_and_repeated_products(seed, monkeypatch):
    """Duals are too slow for the sizes at which batches pay."""
    for name, least in (("_FEWEST_ROWS", 1), ("_FEWEST_COLUMNS", 5), ("_FEWEST_ENTRIES", 1)):
        monkeypatch.setattr(batches, name, least)
    check(seed, ReorderedWriter, ((9, 2), (36, 8), (57, 10)))


def test_the_first_sample_that_fails_names_the_error():
    @njit
    def paths(rate, shocks, limits):
        total = 0.0
        for i in range(len(shocks)):
            if limits[i] < 0:
                raise ValueError("no limit")
            level = 1.0
            for t in range(shocks.shape[1]):
                level = math.sin(level) * rate + shocks[i, t]
            total += level / limits[i]
        return total

    limits = np.ones(16)
    limits[2], limits[5] = 0, -1
    with pytest.raises(ZeroDivisionError):
        irad.grad(paths)(0.5, np.ones((16, 3)), limits)


def test_a_sample_whose_label_is_out_of_bounds_is_refused():
    @njit
    def paths(rates, labels):
        total = 0.0
        for i in range(len(labels)):
            level = rates[labels[i]]
            for _ in range(rates.size):
                level = math.sin(level)
            total += 1 / level
        return total

    slope, labels = irad.grad(paths), np.zeros(16, int)
    first = math.sin(0.5)
    expected = -math.cos(0.5) * math.cos(first) / math.sin(first) ** 2
    np.testing.assert_allclose(slope(np.array([0.5, 1.0]), labels), [16 * expected, 0])
    labels[5] = 2
    with pytest.raises(irad.IradError, match="out of bounds"):
        slope(np.array([0.5, 1.0]), labels)
