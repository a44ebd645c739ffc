"""A sparse Jacobian. Columns that share no row have one colour, and one lane computes them all; likewise for rows."""

from typing import Any

import numpy as np
from numba import njit

from ..._errors import IradError
from ...passes.interface import Structure
from .dense import MOST_LANES, lanes_covering
from .pattern import detect
from .point import Point


def csr_array(*args: Any, **options: Any) -> Any:
    try:
        from scipy import sparse
    except ImportError:
        raise IradError("sparse=True returns a SciPy matrix. Install SciPy: pip install scipy") from None
    return sparse.csr_array(*args, **options)


class SparseJacobian:
    """Keeps a pattern for as long as a cheap sweep finds that every output still comes about in the same way."""

    def __init__(self, size: int, forward: bool, reverse: bool) -> None:
        self.modes = forward, reverse
        self.labels = np.random.default_rng(0).integers(1, 2**32, (size, 1))
        self.known: tuple[Any, _Colouring] | None = None

    def __call__(self, point: Point) -> Any:
        digests, known = point.push(self.labels, Structure.DIGEST), self.known
        if known is None or not np.array_equal(known[0], digests):
            pointers, indices = detect(point)
            pointers = pointers.astype(np.int32 if indices.size < 2**31 else np.int64)
            pattern = csr_array((np.ones(indices.size, bool), indices, pointers), shape=(len(digests), point.size))
            pattern.sort_indices()
            is_same = known and known[1].pattern.shape == pattern.shape and not (known[1].pattern != pattern).nnz
            known = self.known = digests, known[1] if known and is_same else _Colouring(pattern, *self.modes)
        return known[1].evaluate(point)


class _Colouring:
    def __init__(self, pattern: Any, forward: bool, reverse: bool) -> None:
        self.pattern = pattern
        by_row = _dense_rows(pattern) if forward and reverse else np.full(pattern.shape[0], reverse)
        self.rows = np.flatnonzero(~by_row), np.flatnonzero(by_row)
        self.column_colours = _colour(pattern[self.rows[0]] if by_row.any() else pattern)
        self.row_colours = np.full(pattern.shape[0], -1, np.int32)
        self.row_colours[by_row] = _colour(pattern[self.rows[1]].T.tocsr())
        self.first_seeds = _seeds(self.column_colours, 0, lanes_covering(int(self.column_colours.max(initial=-1)) + 1))

        self.places = None
        if not by_row.any() and (lanes := self.first_seeds.shape[1]) > self.column_colours.max(initial=-1):
            rows = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
            places = lanes * rows + self.column_colours[pattern.indices]
            self.places = places.astype(np.min_scalar_type(max(lanes * pattern.shape[0], 2**16)))

    def evaluate(self, point: Point) -> Any:
        pattern, entries = self.pattern, np.empty(self.pattern.nnz)
        if self.places is None:
            self._in_batches(point, entries)
        else:  # one sweep has every entry, at a known place
            _gather(entries, point.push(self.first_seeds).ravel(), self.places)
        return csr_array((entries, pattern.indices.copy(), pattern.indptr.copy()), shape=pattern.shape)

    def _in_batches(self, point: Point, entries: Any) -> None:
        layout, count = (self.pattern.indptr, self.pattern.indices), int(self.column_colours.max(initial=-1)) + 1
        for first in range(0, count, lanes := lanes_covering(count)):
            seeds = _seeds(self.column_colours, first, lanes) if first else self.first_seeds
            _from_columns(entries, *layout, self.rows[0], self.column_colours, first, point.push(seeds))
        if count := int(self.row_colours.max(initial=-1)) + 1:
            pull = point.pullback(lanes := lanes_covering(count))
            for first in range(0, count, lanes):
                _from_rows(entries, *layout, self.row_colours, first, pull(_seeds(self.row_colours, first, lanes)))


def _dense_rows(pattern: Any) -> Any:
    """The rows to take by reverse mode: the longest ones, as far as that saves more lanes than it costs."""
    lengths = np.diff(pattern.indptr)
    tallest = np.bincount(pattern.indices, minlength=1).max()
    longest_left = np.append(np.sort(lengths)[::-1], 0)
    reverse_lanes = np.minimum(np.arange(longest_left.size), tallest)
    costs = -(-longest_left // MOST_LANES) + 2 * -(-reverse_lanes // MOST_LANES)
    return lengths > longest_left[costs.argmin()]


def _colour(pattern: Any) -> Any:
    """A colour for each column, and -1 for the empty ones."""
    transposed = pattern.tocsc()
    return _greedy(pattern.indptr, pattern.indices, transposed.indptr, transposed.indices)


@njit
def _greedy(row_starts: Any, columns: Any, column_starts: Any, rows: Any) -> Any:
    colours = np.full(column_starts.size - 1, -1, np.int32)
    taken_for = np.full(colours.size + 1, -1, np.int32)
    for column in range(colours.size):
        for row in rows[column_starts[column] : column_starts[column + 1]]:
            for other in columns[row_starts[row] : row_starts[row + 1]]:
                if other >= column:
                    break
                taken_for[colours[other]] = column
        if column_starts[column] < column_starts[column + 1]:
            colours[column] = 0
            while taken_for[colours[column]] == column:
                colours[column] += 1
    return colours


def _seeds(colours: Any, first: int, lanes: int) -> Any:
    return (colours[:, None] == np.arange(first, first + lanes)).astype(float)


@njit(nogil=True)
def _gather(entries: Any, pushed: Any, places: Any) -> None:
    for entry in range(entries.size):
        entries[entry] = pushed[places[entry]]


@njit(nogil=True)
def _from_columns(entries: Any, starts: Any, columns: Any, rows: Any, colours: Any, first: int, pushed: Any) -> None:
    for row in rows:
        for entry in range(starts[row], starts[row + 1]):
            lane = colours[columns[entry]] - first
            if 0 <= lane < pushed.shape[1]:
                entries[entry] = pushed[row, lane]


@njit(nogil=True)
def _from_rows(entries: Any, starts: Any, columns: Any, colours: Any, first: int, pulled: Any) -> None:
    for row in range(colours.size):
        lane = colours[row] - first
        if 0 <= lane < pulled.shape[1]:
            for entry in range(starts[row], starts[row + 1]):
                entries[entry] = pulled[columns[entry], lane]
