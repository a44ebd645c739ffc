"""Greedy colouring of a sparsity pattern: columns that share no row get one colour, so that one lane computes them all.

A column looks up the colours of its neighbours in short rows. That would be cubic for a dense pattern, so each long row
keeps a set of bits instead, and knows how many of its first words are full.
"""

from typing import Any

import numpy as np
from numba import njit

_SHORT = 64  # entries of a row
_FULL = ~np.uint64(0)


def colour_columns(pattern: Any) -> Any:
    """A colour for each column of a CSR matrix with sorted indices, and -1 for the empty ones."""
    transposed = pattern.tocsc()
    is_long = np.diff(pattern.indptr) > _SHORT
    slots = np.where(is_long, np.cumsum(is_long) - 1, -1)
    taken = np.zeros((is_long.sum(), 1), np.uint64)
    full_words = np.zeros(len(taken), np.int64)
    colours = np.full(pattern.shape[1], -1, np.int32)
    layout = pattern.indptr, pattern.indices, transposed.indptr, transposed.indices
    done = 0
    while (done := _greedy(*layout, slots, taken, full_words, colours, done)) < colours.size:
        taken = np.hstack([taken, np.zeros_like(taken)])
    return colours


@njit
def _greedy(
    row_starts: Any,
    columns: Any,
    column_starts: Any,
    rows: Any,
    slots: Any,
    taken: Any,
    full_words: Any,
    colours: Any,
    first_column: int,
) -> int:
    """Returns the first column whose colour `taken` has no room for."""
    words = taken.shape[1]
    seen_by = np.full(64 * words, -1, np.int32)
    for column in range(first_column, colours.size):
        start, stop = column_starts[column], column_starts[column + 1]
        word = 0
        for entry in range(start, stop):
            row = rows[entry]
            if slots[row] >= 0:
                word = max(word, full_words[slots[row]])
                continue
            for neighbour in range(row_starts[row], row_starts[row + 1]):
                if columns[neighbour] >= column:
                    break
                seen_by[colours[columns[neighbour]]] = column
        while start < stop and colours[column] < 0:
            if word == words:
                return column
            used = np.uint64(0)
            for entry in range(start, stop):
                if slots[rows[entry]] >= 0:
                    used |= taken[slots[rows[entry]], word]
            for bit in range(64):
                if not (used >> np.uint64(bit)) & np.uint64(1) and seen_by[64 * word + bit] != column:
                    colours[column] = 64 * word + bit
                    break
            word += 1
        for entry in range(start, stop):
            slot = slots[rows[entry]]
            if slot >= 0:
                taken[slot, colours[column] // 64] |= np.uint64(1) << np.uint64(colours[column] % 64)
                while full_words[slot] < words and taken[slot, full_words[slot]] == _FULL:
                    full_words[slot] += 1
    return int(colours.size)
