"""Passes on the error of a `@vectorize` or `@guvectorize` kernel, where Numba's compiled callers ignore its status.

That is done for the kernels that may call one of irad's derivatives, and for all within a derivative, where a rule may
refuse. Any other call compiles as ever.
"""

from typing import Any

from numba.core import cgutils, rewrites

from .._compat.ufuncs import compiled_kernels, extend_element_calls, ufunc_of
from .._runtime.link import calls_a_derivative


class _Checked:
    context: Any
    builder: Any
    cres: Any
    inner_sig: Any
    outer_sig: Any
    cast: Any

    def generate(self, *args: Any) -> Any:
        context, builder, inner, outer = self.context, self.builder, self.inner_sig, self.outer_sig
        is_ours = getattr(context, "is_capturing", False) or calls_a_derivative(self.cres)
        if self.cres.objectmode or not is_ours:
            return super().generate(*args)  # type: ignore[misc]
        context.add_linking_libs([self.cres.library])
        type = context.call_conv.get_function_type(inner.return_type, inner.args)
        kernel = cgutils.get_or_insert_function(builder.module, type, self.cres.fndesc.llvm_func_name)
        kernel.attributes.add("alwaysinline")
        operands = [self.cast(*each) for each in zip(args, outer.args, inner.args, strict=False)]
        status, result = context.call_conv.call_function(builder, kernel, inner.return_type, inner.args, operands)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return self.cast(result, inner.return_type, outer.return_type)


def check_calls_of(ufunc: Any) -> None:
    extend_element_calls(ufunc, _Checked)


def may_fail_in_irad(ufunc: Any) -> bool:
    return any(map(calls_a_derivative, compiled_kernels(ufunc)))


@rewrites.register_rewrite("after-inference")
class _FindUfuncs(rewrites.Rewrite):
    """It changes no IR, and only looks at a function's types before that is lowered."""

    is_due = True

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        if self.is_due:
            self.is_due = False
            for ufunc in filter(may_fail_in_irad, filter(None, map(ufunc_of, typemap.values()))):
                check_calls_of(ufunc)
        return False
