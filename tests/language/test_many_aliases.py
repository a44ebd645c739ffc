"""The check for shared memory among many arrays, which sorts them by address."""

import numpy as np
import pytest
from numba import njit, types
from numba.typed import List
from support import close, leaks, refused

import irad
from irad._emit import sweep_line
from irad._tree.footprints import overlapping_pairs


@njit
def square_all(arrays):
    total = 0.0
    for array in arrays:
        array[0] *= array[0]
        total += array[0]
    return total


def views(items):
    result = List.empty_list(types.float64[:])
    for item in items:
        result.append(item)
    return result


@pytest.mark.parametrize("split", [list, np.transpose, lambda matrix: matrix[::-1, ::-1].T])
def test_rows_and_columns_are_distinct_until_one_is_repeated(split):
    matrix = np.arange(1600.0).reshape(40, 40)
    want = [2 * part[0] for part in split(matrix)]
    close([part[0] for part in irad.grad(square_all)(views(split(matrix)))], want)
    arrays, before = views([*split(matrix), split(matrix)[17][39:]]), matrix.copy()

    def call():
        with refused("shares memory"):
            irad.grad(square_all)(arrays)

    assert leaks(call) == 0
    close(matrix, before)


def test_the_search_misses_no_overlap_and_clears_columns():
    def row(first, step, count, is_written):
        return [first, first + step * (count - 1) + 1, is_written, step if count > 1 else 0, 1]

    def may_overlap(rows):
        table = np.array(sorted(rows))
        sweep_line.fold_interleaved(table, len(rows))
        return sweep_line.has_conflict(np.array(sorted(table.tolist())), len(rows))

    rng, cleared = np.random.default_rng(0), 0
    for _ in range(2000):
        regions = [(rng.integers(60), rng.choice([1, 7, 7, 7]), rng.integers(1, 4), rng.integers(2)) for _ in range(5)]
        cells = [set(range(first, first + step * count, step)) for first, step, count, _ in regions]
        overlaps = any(cells[i] & cells[j] for i in range(5) for j in range(5) if i != j and regions[i][3])
        found = may_overlap([row(*region) for region in regions])
        assert found or not overlaps
        cleared += not found
    assert cleared > 500
    assert not may_overlap([row(n, 50, 9, 1) for n in range(50)])


def test_overlapping_pairs_are_those_of_numpy():
    memory, rng = np.zeros(100), np.random.default_rng(0)
    arrays = [
        memory[start : start + size][::step] for start, size, step in rng.integers([0, 0, 1], [95, 9, 4], (40, 3))
    ]
    arrays += [memory[50:40:-3], np.zeros(3)]
    want = [(i, j) for i in range(42) for j in range(i + 1, 42) if np.shares_memory(arrays[i], arrays[j])]
    assert want and overlapping_pairs(arrays) == want
