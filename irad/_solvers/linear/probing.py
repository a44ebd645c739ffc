"""Recovers a sparse matrix from its products with vectors.

The columns are dealt into p buckets by their index modulo a prime. A bucket's indicator vector gives each row's sum
over that bucket, and the same weighted by the index gives its first moment. Where a row has one entry in the bucket,
the sum is its value and the quotient its column. Entries that are known are subtracted, and those that shared a bucket
are parted by the next prime. So the products needed grow with the entries of a row, and not with the size.

Nothing here is trusted: the matrix only preconditions the true products.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .system import System, Vector

_MOST_PER_COLUMN = 100
_SAMPLED_COLUMNS = 5
_MOST_PRIMES = 12


class Recovered(NamedTuple):
    matrix: Any
    """SciPy's, by columns."""
    is_complete: bool
    """If not, a few rows are too long, as that of a constraint on a sum is. They hold their sums over buckets."""


def recover_sparse(system: System) -> Recovered | None:
    """None if the matrix is not sparse."""
    per_column = _typical_column_length(system)
    if per_column > min(_MOST_PER_COLUMN, system.size // 8):
        return None
    from scipy.sparse import csc_array

    def as_matrix(entries: list[tuple[Any, Any, Vector]]) -> Any:
        rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
        return csc_array((values, (rows, columns)), shape=(system.size, system.size))

    known = csc_array((system.size, system.size))
    for prime in itertools.islice(_primes_from(per_column + 2), _MOST_PRIMES):
        magnitudes = abs(known)
        buckets = [_probe(system, known, magnitudes, first, prime) for first in range(prime)]
        found = as_matrix([singles for singles, _ in buckets])
        lumps = as_matrix([shared for _, shared in buckets])
        known += found
        if not found.nnz:
            break
    # Rounding in the residual leaves traces where there is no entry.
    is_long = abs(lumps).sum(axis=1) > system.epsilon**0.75 * abs(known).sum(axis=1)
    if is_long.sum() > system.size // 8:
        return None
    return Recovered(known + lumps if is_long.any() else known, not is_long.any())


def _probe(system: System, known: Any, magnitudes: Any, first: int, prime: int) -> tuple[Any, Any]:
    """The new entries of one bucket that are alone in their row, and the sums of those that are not."""
    indicator = np.zeros(system.size)
    indicator[first::prime] = 1.0
    sums = system.product(indicator) - known @ indicator
    tolerance = system.epsilon**0.7
    # Entries that cancel in the sum, as a central difference's do, are parted by another prime.
    rows = np.flatnonzero(np.abs(sums) > tolerance * (magnitudes @ indicator))
    sums = sums[rows]
    if not rows.size:
        return (rows, rows, sums), (rows, rows, sums)
    # The square root keeps several entries from passing for one at their centre, as two equal ones would.
    weights = np.zeros(system.size)
    weights[first::prime] = np.sqrt(np.arange(1, len(weights[first::prime]) + 1) + np.pi)
    quotients = (system.product(weights) - known @ weights)[rows] / sums
    places = np.clip(np.rint(quotients**2 - np.pi) - 1, 0, (system.size - 1 - first) // prime)
    columns = first + prime * np.nan_to_num(places).astype(np.intp)
    is_single = np.abs(quotients - weights[columns]) <= tolerance * weights[columns]
    singles = rows[is_single], columns[is_single], sums[is_single]
    shared = rows[~is_single], np.full((~is_single).sum(), first), sums[~is_single]
    return singles, shared


def _typical_column_length(system: System) -> int:
    lengths = []
    for column in np.random.default_rng(0).integers(system.size, size=_SAMPLED_COLUMNS):
        unit = np.zeros(system.size)
        unit[column] = 1.0
        lengths.append(np.count_nonzero(system.product(unit)))
    return int(np.median(lengths))


def _primes_from(least: int) -> Iterator[int]:
    return (n for n in itertools.count(least) if all(n % divisor for divisor in range(2, n)))
