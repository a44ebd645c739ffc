"""`spsolve`. SuperLU factors the matrix once, and the tape keeps those factors for every direction and order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.extending import intrinsic, overload, register_jitable
from numba.np.numpy_support import as_dtype, from_dtype

from .._errors import IradError
from .._rules.library.routes import constant_in, defjvp, defvjp, jit, weigh
from .jacobian import typed
from .python_calls import HANDLE, call_python

_SOLVED, _MALFORMED, _SINGULAR, _NO_SCIPY = range(4)


class SingularMatrixError(IradError, np.linalg.LinAlgError):
    """`spsolve` refuses as irad does, and fails as `np.linalg.solve` does."""


@register_jitable
def spsolve(data: Any, indices: Any, indptr: Any, b: Any) -> Any:
    """Solves A x = b for the square CSR matrix `(data, indices, indptr)`, in Python or in compiled code.

    `b` is a vector, or a matrix of right-hand sides. The derivatives for `data` and `b` reuse the factors of A, so each
    costs a small part of the solve. Entries may be in any order, and duplicates add up. It needs SciPy.
    """
    return _spsolve(data, indices, indptr, b)


def _spsolve(data: Any, indices: Any, indptr: Any, b: Any) -> Any:
    data, indices, indptr, b = map(np.asarray, (data, indices, indptr, b))
    x = b.astype(_common_dtype(data.dtype, b.dtype), order="C")
    _raise_for(_solve_in_place(_Factors(data.astype(x.dtype), indices, indptr), x, is_adjoint=False))
    return x


@overload(_spsolve, strict=False)
def _compiled_spsolve(data: Any, indices: Any, indptr: Any, b: Any) -> Any:
    if not all(isinstance(each, types.Array) for each in (data, indices, indptr, b)):
        raise errors.TypingError("irad.spsolve takes four arrays: a CSR matrix's data, indices and indptr, and b")
    dtype = from_dtype(_common_dtype(as_dtype(data.dtype), as_dtype(b.dtype)))

    def solve(data: Any, indices: Any, indptr: Any, b: Any) -> Any:
        entries = _packed(data, dtype)
        factors = _factor(entries, _packed(indices, indices.dtype), _packed(indptr, indptr.dtype))
        return _solution(entries, indices, indptr, _packed(b, dtype), factors, False)

    return solve


def _common_dtype(*dtypes: Any) -> Any:
    return np.result_type(*(dtype if dtype.kind in "fc" else np.float64 for dtype in dtypes), np.float32)


@register_jitable
def _raise_for(status: int) -> None:
    if status == _MALFORMED:
        raise ValueError("irad.spsolve: data, indices and indptr are not a square CSR matrix with a row for each of b")
    if status == _SINGULAR:
        raise SingularMatrixError("irad.spsolve: the matrix is singular")
    if status == _NO_SCIPY:
        raise IradError("irad.spsolve factors the matrix with SciPy. Install it: pip install scipy")


class _Factors:
    """A failure is a status, since an exception would be lost on a thread of a parallel loop."""

    def __init__(self, data: Any, indices: Any, indptr: Any) -> None:
        self.size = indptr.size - 1
        self.lu: Any = None
        self.status = self._factor(data, indices, indptr)

    def _factor(self, data: Any, indices: Any, indptr: Any) -> int:
        try:
            from scipy.sparse import csr_array
            from scipy.sparse.linalg import splu
        except ImportError:
            return _NO_SCIPY
        if indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu":
            return _MALFORMED
        try:
            matrix = csr_array((data, indices, indptr), shape=(self.size, self.size), copy=True)
            matrix.check_format(full_check=True)
        except ValueError:
            return _MALFORMED
        if not (self.size and np.isfinite(matrix.data).all()):
            return _SOLVED
        try:
            self.lu = splu(matrix.tocsc())
        except RuntimeError:
            return _SINGULAR
        return _SOLVED


def _solve_in_place(factors: _Factors, x: Any, is_adjoint: bool) -> int:
    if factors.status != _SOLVED:
        return factors.status
    if x.ndim not in (1, 2) or len(x) != factors.size:
        return _MALFORMED
    x[...] = np.nan if factors.lu is None else factors.lu.solve(x, "H" if is_adjoint else "N")
    return _SOLVED


@intrinsic
def _call_factors(typing_context: Any, data: Any, indices: Any, indptr: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Sequence[Any]) -> Any:
        return call_python(context, builder, _Factors, typed(sig, values), HANDLE)

    return HANDLE(data, indices, indptr), emit


@intrinsic
def _call_solve(typing_context: Any, factors: Any, x: Any, is_adjoint: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Sequence[Any]) -> Any:
        return call_python(context, builder, _solve_in_place, typed(sig, values), types.intp)

    return types.intp(factors, x, types.boolean), emit


def _packed(array: Any, dtype: Any) -> Any:
    """In C order. It is a copy only if need be."""
    return np.ascontiguousarray(array, dtype)


@overload(_packed, strict=False)
def _compiled_packed(array: Any, dtype: Any) -> Any:
    is_packed = array.layout == "C" and array.dtype == dtype.dtype
    return (lambda array, dtype: array) if is_packed else (lambda array, dtype: _converted(array, dtype))


@jit
def _converted(array: Any, dtype: Any) -> Any:
    copy = np.empty(array.shape, dtype)
    for place, entry in enumerate(array.flat):
        copy.flat[place] = entry
    return copy


@jit
def _factor(data: Any, indices: Any, indptr: Any) -> Any:
    return _call_factors(data, indices, indptr)


@jit
def _solution(data: Any, indices: Any, indptr: Any, b: Any, factors: Any, is_adjoint: bool) -> Any:
    """A^-1 B or A^-H B, from the factors of A."""
    x = b.copy()
    _raise_for(_call_solve(factors, x, is_adjoint))
    return x


@defvjp(_solution)
@jit
def _(data: Any, indices: Any, indptr: Any, b: Any, factors: Any, is_adjoint: bool, x: Any, cotangent: Any) -> Any:
    db = _solution(data, indices, indptr, cotangent, factors, not is_adjoint)
    ddata = np.zeros(data.size, data.dtype)
    width = x.size // max(len(x), 1)
    for row in range(len(x)):
        for entry in range(np.intp(indptr[row]), np.intp(indptr[row + 1])):
            here, there = row * width, np.intp(indices[entry]) * width
            for side in range(width):
                if is_adjoint:
                    ddata[entry] -= weigh(db.flat[there + side].conjugate(), x.flat[here + side])
                else:
                    ddata[entry] -= weigh(db.flat[here + side], x.flat[there + side].conjugate())
    return ddata, None, None, db, None, None


@defjvp(_solution)
@jit
def _(data: Any, indices: Any, indptr: Any, b: Any, factors: Any, is_adjoint: bool, x: Any, *tangents: Any) -> Any:
    ddata, _, _, db, _, _ = tangents
    rhs = db.copy()
    width = x.size // max(len(x), 1)
    for row in range(len(x)):
        for entry in range(np.intp(indptr[row]), np.intp(indptr[row + 1])):
            here, there = row * width, np.intp(indices[entry]) * width
            for side in range(width):
                if is_adjoint:
                    rhs.flat[there + side] -= weigh(ddata[entry].conjugate(), x.flat[here + side])
                else:
                    rhs.flat[here + side] -= weigh(ddata[entry], x.flat[there + side])
    return _solution(data, indices, indptr, rhs, factors, is_adjoint)


constant_in(_factor, "data", "indices", "indptr")
constant_in(_solution, "indices", "indptr", "factors")
