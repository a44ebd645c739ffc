"""`scipy.sparse`. A matrix is an ordinary object around an array `data`, so most of its code is simply followed.

Of what is written in C++, some routines only move entries. The others are described here by the coordinates of entries.
"""

import copy
import sys
from typing import Any

import numpy as np

from ..arrays.equivalents import evaluate, relabelled
from ..arrays.indexing import store
from ..arrays.moves import Numbering
from ..arrays.screening import numeric
from ..arrays.slopes import bilinear, scaled
from ..calls import follow
from ..code.rewrite import rewritten
from ..decisions import EQUAL
from ..frames import refused
from ..opaque import is_identical
from ..reach import reaches_tracked
from ..registry import handles, harmless
from ..run import Run, is_float
from ..tape.places import Array

Entries = tuple[Array, Array, Array]
"""Rows, columns and values. Values at the same place add up."""

_FORMATS = ("csr", "csc", "coo", "dia", "bsr")
_DROPPED = (
    "this sparse matrix drops an entry that is zero here, though its derivative is not",
    "Build the matrix from (data, (rows, columns)), which keeps explicit zeros. " + EQUAL[1].rpartition(". ")[2],
)


def _methods(formats: str, names: str) -> str:
    return "scipy.sparse:" + " ".join(f"{kind}_matrix.{name}" for kind in formats.split() for name in names.split())


def is_stored(matrix: Any) -> bool:
    return getattr(matrix, "format", None) in _FORMATS and len(matrix.shape) == 2


def _with_data(matrix: Any, data: Any) -> Any:
    other = copy.copy(matrix)
    other.data = data
    return other


def coordinates(matrix: Any) -> Entries:
    """With the positions in `data.ravel()` as the values."""
    numbered = _with_data(matrix, np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)).tocoo()
    return numbered.row.astype(np.int64), numbered.col.astype(np.int64), numbered.data - 1


handles(coordinates)(lambda run, function, matrix: run.quietly(function, matrix))
handles(_with_data)(harmless)


def _entries(matrix: Any) -> Entries:
    rows, columns, positions = coordinates(matrix)
    return rows, columns, matrix.data.ravel()[positions]


def _assembled(entries: Entries, matrix: Any) -> tuple[Array, Array]:
    """The `data` of a matrix that is the sum of these entries, and the sums that it does not store."""
    rows, columns, values = entries
    keys, groups = np.unique(rows * matrix.shape[1] + columns, return_inverse=True)
    sums = np.zeros(keys.size, values.dtype)
    np.add.at(sums, groups, values)
    rows, columns, positions = coordinates(matrix)
    _, found, stored = np.intersect1d(keys, rows * matrix.shape[1] + columns, return_indices=True)
    data = np.zeros(matrix.data.size, values.dtype)
    data[positions[stored]] = sums[found]
    return data, np.delete(sums, found)


def _link(run: Run, function: Any, matrix: Any, entries: Entries) -> Any:
    data, dropped = evaluate(_assembled, entries, matrix)
    run.decisions.equality(dropped, 0, _DROPPED)
    relabelled(run, function, matrix.data, data)
    return matrix


def _on_stored(*functions: str) -> Any:
    """The handler is called if `self` is a matrix around `data`, and the call has differentiated data."""

    def register(handler: Any) -> Any:
        def screen(run: Run, function: Any, matrix: Any, /, *args: Any, **keywords: Any) -> Any:
            result = NotImplemented
            if is_stored(matrix) and run.quietly(reaches_tracked, run, matrix, args):
                result = run.quietly(handler, run, function, matrix, *args, **keywords)
            return run.quietly(rewritten, function)(matrix, *args, **keywords) if result is NotImplemented else result

        handles(*functions)(screen)
        return handler

    return register


@numeric(
    "scipy.sparse._sparsetools:coo_tocsr csr_tocsc csc_tocsr bsr_tocsr csr_sort_indices get_csr_submatrix "
    "csr_row_index csr_row_slice csr_column_index2 csr_hstack bsr_transpose bsr_sort_indices"
)
def _moved(run: Run, function: Any, *args: Any) -> Any:
    """The entries go to the last array of floats, or to one in the result."""
    floats = [n for n, arg in enumerate(args) if isinstance(arg, np.ndarray) and is_float(arg)]
    if not any(run.memory.place(args[n]) for n in floats):
        return NotImplemented
    numbering = Numbering(run)
    scratch = [np.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    numbered = [numbering.of(arg) if n in floats else copy.copy(arg) for n, arg in enumerate(args)]
    result, numbers = function(*scratch), function(*numbered)
    if result is not None:
        return (*result[:-1], numbering.link(result[-1], numbers[-1]))
    scratch[floats[-1]] = numbering.link(scratch[floats[-1]], numbered[floats[-1]])
    for position, (arg, written) in enumerate(zip(args, scratch, strict=True)):
        if position == floats[-1] or (isinstance(arg, np.ndarray) and not is_identical(arg, written)):
            store(run, arg, ..., written)
    return None


@_on_stored(_methods("csr", "sum_duplicates eliminate_zeros"))
def _compacted(run: Run, function: Any, matrix: Any) -> Any:
    if function.__name__ == "sum_duplicates" and matrix.has_canonical_format:
        return None
    entries, old = evaluate(_entries, matrix), matrix.data
    for array in (matrix.data, matrix.indices, matrix.indptr):
        if region := run.memory.guarded(array):
            run.tape.before_write(region, array)
    function(matrix)
    problem = "this array was the data of a sparse matrix, which has since been compacted in place"
    run.tape.block([run.memory.track(old)], refused(problem, "Build the matrix with copy=True."))
    _link(run, function, matrix, entries)
    return None


@_on_stored(_methods("dia", "tocsr tocsc tocoo"), _methods("csr", "tobsr"))
def _converted(run: Run, function: Any, matrix: Any, *args: Any, **keywords: Any) -> Any:
    return _link(run, function, function(matrix, *args, **keywords), evaluate(_entries, matrix))


@_on_stored(_methods("csr", "_binopt"))
def _combined(run: Run, function: Any, matrix: Any, other: Any, operation: str) -> Any:
    if operation not in ("_plus_", "_minus_", "_elmul_") or not is_stored(other):
        return NotImplemented
    return _link(run, function, function(matrix, other, operation), evaluate(_combination, matrix, other, operation))


def _combination(left: Any, right: Any, operation: str) -> Entries:
    (rows, columns, values), (other_rows, other_columns, others) = _entries(left), _entries(right)
    if operation == "_elmul_":
        own, theirs = _matches(rows * left.shape[1] + columns, other_rows * left.shape[1] + other_columns)
        return rows[own], columns[own], values[own] * others[theirs]
    others = -others if operation == "_minus_" else others
    return np.append(rows, other_rows), np.append(columns, other_columns), np.append(values, others)


@_on_stored(_methods("csr dia", "_matmul_sparse"))
def _multiplied(run: Run, function: Any, matrix: Any, other: Any) -> Any:
    if not is_stored(other):
        return NotImplemented
    return _link(run, function, function(matrix, other), evaluate(_product, matrix, other))


def _product(left: Any, right: Any) -> Entries:
    (rows, inner, values), (other_inner, columns, others) = _entries(left), _entries(right)
    own, theirs = _matches(inner, other_inner)
    return rows[own], columns[theirs], values[own] * others[theirs]


def _matches(keys: Array, others: Array) -> tuple[Array, Array]:
    """The positions of all pairs of equal keys."""
    order = np.argsort(others, kind="stable")
    first = np.searchsorted(others[order], keys, "left")
    counts = np.searchsorted(others[order], keys, "right") - first
    own = np.repeat(np.arange(keys.size), counts)
    return own, order[first[own] + np.arange(own.size) - (np.cumsum(counts) - counts)[own]]


@_on_stored(_methods("csr coo", "toarray _add_dense"), _methods("csr", "diagonal _get_arrayXarray"))
def _densified(run: Run, function: Any, matrix: Any, *args: Any, **keywords: Any) -> Any:
    if keywords.get("out") is not None:
        return NotImplemented
    result = function(matrix, *args, **keywords)
    return relabelled(run, function, result, evaluate(_dense, function.__name__, matrix, *args, **keywords))


def _dense(name: str, matrix: Any, *args: Any, k: int = 0, **options: Any) -> Any:
    rows, columns, values = _entries(matrix)
    if name in ("toarray", "_add_dense"):
        dense = np.zeros(matrix.shape, values.dtype)
        np.add.at(dense, (rows, columns), values)
        return dense if name == "toarray" else dense + args[0]
    if name == "diagonal":
        k = args[0] if args else k
        wanted_rows = np.arange(max(-k, 0), min(matrix.shape[0], matrix.shape[1] - k))
        args = wanted_rows, wanted_rows + k
    wanted = np.ravel_multi_index(np.broadcast_arrays(*args), matrix.shape, mode="wrap").ravel()
    own, found = _matches(wanted, rows * matrix.shape[1] + columns)
    picked = np.zeros(wanted.size, values.dtype)
    np.add.at(picked, own, values[found])
    return picked


def kept_matrix(run: Run, matrix: Any) -> Any:
    other = copy.copy(matrix)
    for name, value in vars(matrix).items():
        if isinstance(value, np.ndarray):
            vars(other)[name] = run.tape.keep(value)
        elif name == "coords":
            vars(other)[name] = tuple(map(run.tape.keep, value))
    return other


@_on_stored(_methods(" ".join(_FORMATS), "_matmul_vector _matmul_multivector _mul_vector _mul_multivector"))
def _applied(run: Run, function: Any, matrix: Any, x: Array) -> Any:
    if x.ndim > 2:
        return NotImplemented
    result, saved = function(matrix, x), kept_matrix(run, matrix)
    vectors, shape, x_shape = run.tape.keep(x) if run.memory.place(matrix.data) else None, result.shape, x.shape

    def times(data: Array, vectors: Array) -> Any:
        return (_with_data(saved, data) @ vectors).reshape(shape)

    def pull_data(cotangent: Array) -> Array:
        rows, columns, positions = coordinates(saved)
        left, right = cotangent.reshape(saved.shape[0], -1), np.reshape(vectors, (saved.shape[1], -1))  # type: ignore[arg-type]
        derivative = np.zeros(saved.data.size, np.result_type(left, right))
        derivative[positions] = scaled(left[rows], [right[columns].conj()]).sum(1)
        return derivative.reshape(saved.data.shape)

    def pull_x(cotangent: Array) -> Any:
        transposed = lambda c, data: _with_data(saved, data.conj()).T @ c.reshape(saved.shape[0], -1)  # noqa: E731
        return bilinear(transposed, cotangent, saved.data).reshape(x_shape)

    along_data = matrix.data, lambda tangent: bilinear(times, tangent, vectors), pull_data
    along_x = x, lambda tangent: bilinear(lambda t, data: times(data, t), tangent, saved.data), pull_x
    return run.link(result, [along_data, along_x])


# A LIL matrix keeps its numbers in Python's lists, where they stay the objects that they are.
handles("scipy.sparse._csparsetools:lil_get1 lil_get_lengths lil_fancy_get lil_get_row_ranges")(harmless)


@handles("scipy.sparse._csparsetools:lil_insert")
def _insert(run: Run, function: Any, *args: Any) -> None:
    run.quietly(run.decisions.equality, args[-1], 0, _DROPPED)
    function(*args)


@handles("scipy.sparse._csparsetools:lil_fancy_set")
def _insert_many(run: Run, function: Any, *args: Any) -> None:
    *matrix, rows, columns, values = args
    if run.memory.place(values) is None:
        function(*args)
        return
    insert = sys.modules["scipy.sparse._csparsetools"].lil_insert
    numbers = follow(np.ndarray.tolist)(follow(np.ravel)(values))
    for entry in zip(rows.ravel().tolist(), columns.ravel().tolist(), numbers, strict=True):
        _insert(run, insert, *matrix, *entry)


@handles("scipy.sparse._csparsetools:lil_flatten_to_array")
def _flatten_lists(run: Run, function: Any, lists: Array, out: Array) -> None:
    follow(out.__setitem__)(..., [number for numbers in lists for number in numbers])
