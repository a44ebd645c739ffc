"""Products in which an operand is a vector. Their derivative is that of plain loops, which need no temporary matrix.

The value comes from BLAS, bit for bit. Under `fastmath` the loops give it too, where BLAS would first have a strided
matrix copied, or is called for a single sum. They are written as IR, since Numba would take longer to type them than
all that follows.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import cgutils, types

from ...._compat.values import allocate_array, value_of
from ...._emit import markers
from ...._emit.overrides import Lowering
from ...._tree.emitted.arrays import clear_array, contiguous_copy, fields_of, shape_of
from ...._tree.leaves import Typed
from ..routes import proxied, untraced

_UNEQUAL_LENGTHS = "incompatible array sizes for np.dot(a, b) ({})"


def inner_product(
    original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any], conjugates: bool = False
) -> Any:
    loops = _Loops(context, builder, sig.args[0].dtype)
    a, b = zip(sig.args, args, strict=True)
    (length,), (other,) = shape_of(context, builder, a), shape_of(context, builder, b)
    loops.require(builder.icmp_signed("==", length, other), "vector * vector")
    value = None if loops.may_give_value else untraced(original, context, builder, sig, args)
    total = loops.new_sum()
    with loops.each(length) as i:
        left = loops.load(a, i)
        loops.add_product(total, loops.conjugate(left) if conjugates else left, loops.load(b, i))
    return builder.load(total) if value is None else proxied(context, builder, value, builder.load(total))


def product_with_vector(original: Lowering, context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    """`matrix @ vector` or `vector @ matrix`. The matrix is read in the order in which it lies."""
    loops = _Loops(context, builder, sig.args[0].dtype)
    a, b = zip(sig.args, args, strict=True)
    is_matrix_first = a[0].ndim == 2
    matrix, vector = (a, b) if is_matrix_first else (b, a)
    terms = shape_of(context, builder, a)[-1]
    fits = builder.icmp_signed("==", terms, shape_of(context, builder, b)[0])
    fits = builder.or_(fits, cgutils.is_null(builder, terms))  # Numba does not look at an empty sum
    loops.require(fits, "matrix * vector" if is_matrix_first else "vector * matrix")
    value = None
    if not (loops.may_give_value and matrix[0].layout == "A"):
        value = sig.return_type, untraced(original, context, builder, sig, args)
    product = _MatrixProduct(loops, matrix, vector, is_matrix_first, terms, value)
    by_rows, by_columns = product.sum_each_entry, product.add_each_term
    if not is_matrix_first:
        by_rows, by_columns = by_columns, by_rows
    if matrix[0].layout == "A":
        with builder.if_else(_lies_by_rows(context, builder, matrix)) as (rows, columns):
            with rows:
                by_rows()
            with columns:
                by_columns()
    else:
        (by_rows if matrix[0].layout == "C" else by_columns)()
    if value:
        context.nrt.decref(builder, *value)
    return product.result[1]


def _lies_by_rows(context: Any, builder: Any, matrix: Typed) -> Any:
    """The first test is a constant for a slice of a C array, so that the other loops are dropped."""
    fields = fields_of(context, builder, matrix)
    down, across = cgutils.unpack_tuple(builder, fields.strides, 2)
    itemsize = across.type(context.get_abi_sizeof(context.get_data_type(matrix[0].dtype)))
    return builder.or_(builder.icmp_signed("==", across, itemsize), builder.icmp_signed("<=", across, down))


class _Loops:
    """Arithmetic on real or complex entries."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.context = context
        self.builder = builder
        self.dtype = dtype

    @property
    def may_give_value(self) -> bool:
        """In single precision, one long sum would be far less accurate than the many short ones of BLAS."""
        flags = self.context.fastmath.flags if self.context.fastmath else set()
        return bool(flags & {"fast", "reassoc"}) and self.dtype in (types.float64, types.complex128)

    def require(self, lengths_agree: Any, operands: str) -> None:
        """Numba's error. Inside a `try`, the loops would run on after one that a callee has raised."""
        error = ValueError(_UNEQUAL_LENGTHS.format(operands))
        markers.raise_if(self.context, self.builder, self.builder.not_(lengths_agree), error)

    @contextmanager
    def each(self, count: Any) -> Iterator[Any]:
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index

    def new_vector(self, length: Any) -> Typed:
        type = types.Array(self.dtype, 1, "C")
        return type, value_of(allocate_array(self.context, self.builder, type, [length]))

    def new_sum(self) -> Any:
        return cgutils.alloca_once_value(self.builder, self.context.get_constant_null(self.dtype))

    def address(self, array: Typed, *index: Any) -> Any:
        fields = fields_of(self.context, self.builder, array)
        return cgutils.get_item_pointer(self.context, self.builder, array[0], fields, index)

    def load(self, array: Typed, *index: Any) -> Any:
        return self.builder.load(self.address(array, *index), align=None if array[0].aligned else 1)

    def conjugate(self, number: Any) -> Any:
        if not isinstance(self.dtype, types.Complex):
            return number
        return self.builder.insert_value(number, self.builder.fneg(self.builder.extract_value(number, 1)), 1)

    def add_product(self, address: Any, left: Any, right: Any) -> None:
        product = self._apply(operator.mul, left, right)
        self.builder.store(self._apply(operator.add, self.builder.load(address), product), address)

    def _apply(self, function: Any, *operands: Any) -> Any:
        return self.context.get_function(function, self.dtype(self.dtype, self.dtype))(self.builder, operands)


class _MatrixProduct:
    """result[i] is the sum over k of `_entry(i, k) * vector[k]`. With a `value`, the sum only gives slopes."""

    def __init__(
        self, loops: _Loops, matrix: Typed, vector: Typed, is_matrix_first: bool, terms: Any, value: Typed | None
    ) -> None:
        self.loops = loops
        self.matrix = matrix
        self.vector = vector
        self.is_matrix_first = is_matrix_first
        self.terms = terms
        self.value = value
        self.length = shape_of(loops.context, loops.builder, matrix)[0 if is_matrix_first else 1]
        self.result = loops.new_vector(self.length)

    def sum_each_entry(self) -> None:
        loops, context, builder = self.loops, self.loops.context, self.loops.builder
        vector = contiguous_copy(context, builder, self.vector)  # or one that changes later is taped for every row
        with loops.each(self.length) as i:
            total = loops.new_sum()
            with loops.each(self.terms) as k:
                loops.add_product(total, self._entry(i, k), loops.load(vector, k))
            self._store(i, builder.load(total))
        context.nrt.decref(builder, *vector)

    def add_each_term(self) -> None:
        loops, context, builder = self.loops, self.loops.context, self.loops.builder
        totals = loops.new_vector(self.length) if self.value else self.result
        clear_array(context, builder, totals)
        with loops.each(self.terms) as k:
            weight = loops.load(self.vector, k)
            with loops.each(self.length) as i:
                loops.add_product(loops.address(totals, i), self._entry(i, k), weight)
        if self.value:
            with loops.each(self.length) as i:
                self._store(i, loops.load(totals, i))
            context.nrt.decref(builder, *totals)

    def _entry(self, i: Any, k: Any) -> Any:
        return self.loops.load(self.matrix, i, k) if self.is_matrix_first else self.loops.load(self.matrix, k, i)

    def _store(self, i: Any, total: Any) -> None:
        loops = self.loops
        if self.value:
            total = proxied(loops.context, loops.builder, loops.load(self.value, i), total)
        loops.builder.store(total, loops.address(self.result, i))
