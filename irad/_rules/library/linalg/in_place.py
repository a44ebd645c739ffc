"""What the pullbacks that work in place are made of. They take any strides, and no outer derivative traces them.

For a small matrix, an allocation or a call of BLAS or LAPACK takes longer than the arithmetic, so those are loops.
"""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from ...._compat.values import value_of
from ..routes import jit
from .fortran import blas
from .matrices import lies_by_rows

SMALL = 8
"""The order up to which loops are faster."""
_PLAIN, _TRANSPOSED = np.uint8(ord("N")), np.uint8(ord("T"))
_LONGEST_ROW = 2**31 - 1


@intrinsic
def small_zeros(typing_context: Any, model: Any) -> Any:
    """`np.zeros_like` of a small matrix, on the stack of the function that calls this, which must not return it."""
    type = types.Array(model.dtype, 2, "C")

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        element = context.get_data_type(model.dtype)
        itemsize = cgutils.intp_t(context.get_abi_sizeof(element))
        rows, columns = cgutils.unpack_tuple(builder, context.make_array(model)(context, builder, args[0]).shape)
        row_bytes = builder.mul(columns, itemsize)
        data = cgutils.alloca_once(builder, element, SMALL * SMALL)
        cgutils.memset(builder, data, builder.mul(rows, row_bytes), 0)
        array = context.make_array(type)(context, builder)
        shape, strides = [rows, columns], [row_bytes, itemsize]
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
        return value_of(array)

    return type(model), emit


@jit
def add_matrix(total: Any, term: Any) -> None:
    for i in range(total.shape[0]):
        for j in range(total.shape[1]):
            total[i, j] += term[i, j]


@jit
def add_product(total: Any, sign: float, seed: Any, slopes: Any) -> None:
    """total += sign * seed @ slopes, in which a zero in the seed gives zero even where a slope is infinite or NaN."""
    if total.size * len(slopes) <= SMALL**3 or not _is_finite(slopes):
        _add_by_loops(total, sign, seed, slopes)
    elif lies_by_rows(total):
        _add_by_blas(total, sign, seed, slopes)
    else:
        _add_by_blas(total.T, sign, slopes.T, seed.T)


@jit
def _add_by_loops(total: Any, sign: float, seed: Any, slopes: Any) -> None:
    """Four sums at a time, which stay in registers."""
    rows, columns = total.shape
    zero = total.dtype.type(0)
    for i in range(rows):
        for block in range(columns // 4):
            j = 4 * block
            first = second = third = fourth = zero
            for k in range(len(slopes)):
                weight = seed[i, k]
                if weight != 0:
                    first += weight * slopes[k, j]
                    second += weight * slopes[k, j + 1]
                    third += weight * slopes[k, j + 2]
                    fourth += weight * slopes[k, j + 3]
            total[i, j] += sign * first
            total[i, j + 1] += sign * second
            total[i, j + 2] += sign * third
            total[i, j + 3] += sign * fourth
        for j in range(columns // 4 * 4, columns):
            rest = zero
            for k in range(len(slopes)):
                if seed[i, k] != 0:
                    rest += seed[i, k] * slopes[k, j]
            total[i, j] += sign * rest


@jit
def _add_by_blas(total: Any, sign: float, left: Any, right: Any) -> None:
    """BLAS takes matrices by columns, so it sees the transpose of all this."""
    m, n = total.shape
    step, rest = divmod(total.strides[0], total.itemsize)
    has_rows = total.strides[1] == total.itemsize and n <= step <= _LONGEST_ROW and rest == 0
    target = total if has_rows else np.zeros((m, n), total.dtype)
    a, a_form = _stored(left)
    b, b_form = _stored(right)
    k = len(right)
    blas("gemm", (b_form, a_form, n, m, k, sign, b, b.shape[1], a, a.shape[1], 1.0, target, step if has_rows else n))
    if not has_rows:
        add_matrix(total, target)


@jit
def _stored(a: Any) -> Any:
    """The matrix or its transpose, whichever lies by rows, and the letter that tells BLAS which."""
    if lies_by_rows(a):
        return np.ascontiguousarray(a), _PLAIN
    return np.ascontiguousarray(a.T), _TRANSPOSED


@jit
def _is_finite(a: Any) -> bool:
    stored = _stored(a)[0]
    is_finite = True
    for i in range(stored.shape[0]):
        for j in range(stored.shape[1]):
            is_finite &= stored[i, j] - stored[i, j] == 0
    return is_finite


@jit
def substitute_adjoint(lu: Any, pivots: Any, x: Any) -> None:
    """X = A^-H X, from LAPACK's factors of A."""
    n = len(lu)
    for column in range(x.shape[1]):
        for i in range(n):
            rest = x[i, column]
            for k in range(i):
                rest -= np.conj(lu[k, i]) * x[k, column]
            x[i, column] = rest / np.conj(lu[i, i])
        for i in range(n - 1, -1, -1):
            rest = x[i, column]
            for k in range(i + 1, n):
                rest -= np.conj(lu[k, i]) * x[k, column]
            x[i, column] = rest
        for i in range(n - 1, -1, -1):
            other = pivots[i] - 1
            x[i, column], x[other, column] = x[other, column], x[i, column]


@jit
def add_cofactors(total: Any, weight: Any, a: Any, is_relative: bool) -> bool:
    """total += weight * conj(det A) * A^-H, or without the determinant if it `is_relative`.

    Near a singular matrix the errors of the two factors cancel, as they come from one elimination. It declines, and
    adds nothing, if the matrix is not small or a factor leaves the range of floats.
    """
    n = len(a)
    if n > SMALL:
        return False
    upper, inverse = small_zeros(a), small_zeros(a)
    for i in range(n):
        inverse[i, i] = 1
        for j in range(n):
            upper[i, j] = a[i, j]
    determinant = _eliminate(upper, inverse)
    if determinant == 0:
        return False
    for i in range(n - 1, -1, -1):
        for j in range(n):
            rest = inverse[i, j]
            for k in range(i + 1, n):
                rest -= upper[i, k] * inverse[k, j]
            inverse[i, j] = rest / upper[i, i]
            if not np.isfinite(inverse[i, j] * determinant):
                return False
    for i in range(n):
        for j in range(n):
            total[j, i] += weight * np.conj(inverse[i, j] if is_relative else inverse[i, j] * determinant)
    return True


@jit
def _eliminate(a: Any, other: Any) -> Any:
    """Makes `a` upper triangular, and treats the rows of `other` alike. Gives the determinant, or 0 on underflow."""
    n = len(a)
    determinant = a.dtype.type(1)
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[pivot, k]):
                pivot = i
        if pivot != k:
            determinant = -determinant
            for j in range(n):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
                other[k, j], other[pivot, j] = other[pivot, j], other[k, j]
        determinant *= a[k, k]
        if not abs(determinant) >= np.finfo(a.real.dtype).tiny:
            return a.dtype.type(0)
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            for j in range(n):
                a[i, j] -= factor * a[k, j]
                other[i, j] -= factor * other[k, j]
    return determinant


@jit
def reverse_cholesky(lower: Any, dlower: Any, da: Any) -> None:
    """The adjoint of L[i, j] = (A[i, j] - L[i, :j] @ conj(L[j, :j])) / L[j, j], by columns. It spoils `dlower`."""
    n = len(lower)
    for j in range(n - 1, -1, -1):
        diagonal = lower[j, j].real
        for i in range(j + 1, n):
            share = dlower[i, j] / diagonal
            da[i, j] += share
            dlower[j, j] -= share * np.conj(lower[i, j])
            for k in range(j):
                dlower[i, k] -= share * lower[j, k]
                dlower[j, k] -= np.conj(share) * lower[i, k]
        twice = dlower[j, j].real / diagonal
        da[j, j] += twice / 2
        for k in range(j):
            dlower[j, k] -= twice * lower[j, k]
