"""Computes the entries of a known sparsity pattern, with one lane for each colour of columns or of rows."""

from typing import Any

import numpy as np
from numba import njit

from ..._errors import IradError
from ...passes.interface import Structure
from .colouring import colour_columns
from .lanes import MOST_LANES, lanes_covering
from .probes import Probes


def csr_array(*args: Any, **options: Any) -> Any:
    try:
        from scipy import sparse
    except ImportError:
        raise IradError("sparse=True returns a SciPy matrix. Install SciPy: pip install scipy") from None
    return sparse.csr_array(*args, **options)


class Compression:
    """Takes columns by forward mode and rows by reverse mode, as far as each is allowed."""

    def __init__(self, pattern: Any, forward: bool, reverse: bool) -> None:
        self.pattern = pattern
        by_row = _dense_rows(pattern) if forward and reverse else np.full(pattern.shape[0], reverse)
        rows = np.repeat(np.arange(pattern.shape[0], dtype=pattern.indptr.dtype), np.diff(pattern.indptr))
        column_colours = colour_columns(pattern[np.flatnonzero(~by_row)] if by_row.any() else pattern)
        row_colours = np.full(pattern.shape[0], -1, np.int32)
        row_colours[by_row] = colour_columns(pattern[np.flatnonzero(by_row)].T.tocsr())
        self._columns = _Batches(column_colours, pattern.indices, rows, np.flatnonzero(~by_row[rows]))
        self._rows = _Batches(row_colours, rows, pattern.indices, np.flatnonzero(by_row[rows]))

    def prepare_columns(self, probes: Probes) -> None:
        if self._columns.count:
            probes.forward_derivative(self._columns.lanes)

    def prepare_rows(self, probes: Probes) -> None:
        if self._rows.count:
            probes.reverse_derivative(self._rows.lanes)

    def evaluate(self, probes: Probes) -> Any:
        pattern, entries = self.pattern, np.empty(self.pattern.nnz)
        if not pattern.nnz:  # one sweep still has to have the effects of the call
            probes.push(np.zeros((probes.size, 1), np.int64), Structure.DIGEST, is_last=True)
        for batch in range(self._columns.count):
            is_last = batch == self._columns.count - 1 and not self._rows.count
            self._columns.gather(entries, batch, probes.push(self._columns.seeds(batch), is_last=is_last))
        if self._rows.count:
            pull = probes.pullback(self._rows.lanes)
            for batch in range(self._rows.count):
                self._rows.gather(entries, batch, pull(self._rows.seeds(batch)))
        return csr_array((entries, pattern.indices.copy(), pattern.indptr.copy()), shape=pattern.shape)


class _Batches:
    """The sweeps of one mode. Of each entry, `seeded` has the index that is seeded, and `read` the one that is read."""

    def __init__(self, colours: Any, seeded: Any, read: Any, entries: Any) -> None:
        self._colours = colours
        colour_count = int(colours.max(initial=-1)) + 1
        self.lanes = lanes_covering(colour_count)
        self.count = -(-colour_count // self.lanes)
        batches, lanes = np.divmod(colours[seeded[entries]], self.lanes)
        order = np.argsort(batches, kind="stable") if self.count > 1 else slice(None)
        self._starts = np.searchsorted(batches[order], np.arange(self.count + 1))
        self._sources = _narrowed((self.lanes * read[entries].astype(np.int64) + lanes)[order])
        self._targets = None if self.count == 1 and entries.size == seeded.size else _narrowed(entries[order])
        self._first_seeds = self._seeds_from(0)

    def seeds(self, batch: int) -> Any:
        return self._seeds_from(batch * self.lanes) if batch else self._first_seeds

    def _seeds_from(self, first_colour: int) -> Any:
        return (self._colours[:, None] == np.arange(first_colour, first_colour + self.lanes)).astype(float)

    def gather(self, entries: Any, batch: int, found: Any) -> None:
        _gather(entries, found.ravel(), self._sources, self._targets, self._starts[batch], self._starts[batch + 1])


def _narrowed(indices: Any) -> Any:
    """Gathering is bound by memory."""
    return indices.astype(np.uint32 if indices.max(initial=0) < 2**32 else np.uint64)


def _dense_rows(pattern: Any) -> Any:
    """The rows to take by reverse mode: the longest ones, as far as that saves more lanes than it costs."""
    lengths = np.diff(pattern.indptr)
    tallest = np.bincount(pattern.indices, minlength=1).max()
    longest_left = np.append(np.sort(lengths)[::-1], 0)
    reverse_lanes = np.minimum(np.arange(longest_left.size), tallest)
    costs = -(-longest_left // MOST_LANES) + 2 * -(-reverse_lanes // MOST_LANES)
    return lengths > longest_left[costs.argmin()]


@njit(nogil=True)
def _gather(entries: Any, found: Any, sources: Any, targets: Any, start: int, stop: int) -> None:
    """Without `targets`, the entries are in order."""
    for number in range(np.uint64(start), np.uint64(stop)):
        if targets is None:
            entries[number] = found[sources[number]]
        else:
            entries[targets[number]] = found[sources[number]]
