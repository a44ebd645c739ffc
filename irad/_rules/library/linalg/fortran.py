"""Calls the BLAS and LAPACK routines that Numba has no wrapper for, from the same SciPy that it uses."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.extending import intrinsic
from numba.np.linalg import F_INT_nbtype, F_INT_nptype, get_blas_kind

from ...._runtime.link import routine_address
from ..routes import jit

INTEGER = F_INT_nptype


def _caller(library: str) -> Any:
    def typer(typing_context: Any, name: Any, arguments: Any) -> Any:
        if not isinstance(name, types.StringLiteral):
            raise errors.RequireLiteralValue(name)
        dtype = next(type.dtype for type in arguments if isinstance(type, types.Array))
        routine = get_blas_kind(dtype) + name.literal_value

        def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            def reference(type: Any, value: Any) -> Any:
                if isinstance(type, types.Array):
                    return context.make_array(type)(context, builder, value).data
                if isinstance(type, types.StringLiteral):
                    return context.insert_const_string(builder.module, type.literal_value)
                if type == types.uint8:  # a letter that is chosen at run time
                    return cgutils.alloca_once_value(builder, value)
                wanted = F_INT_nbtype if isinstance(type, types.Integer) else dtype
                return cgutils.alloca_once_value(builder, context.cast(builder, value, type, wanted))

            pointers = list(map(reference, arguments, cgutils.unpack_tuple(builder, args[1])))
            function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
            builder.call(builder.bitcast(routine_address(builder, library, routine), function.as_pointer()), pointers)
            return context.get_dummy_value()

        return types.none(name, arguments), emit

    return intrinsic(prefer_literal=True)(typer)


# Each takes a routine's name without its type letter, and a tuple of its arguments with arrays in Fortran order.
blas = _caller("scipy.linalg.cython_blas")
lapack = _caller("scipy.linalg.cython_lapack")


@jit
def fortran_copy(a: Any) -> Any:
    return a.T.copy().T
