"""Numba's typed IR and its lowering, with a public method for each private one that capture replaces."""

from collections.abc import Callable
from typing import Any

from numba.core import debuginfo, ir, ir_utils, lowering


class OpenLower(lowering.Lower):
    def lower_objmode_call(self, function: Any, call: ir.Expr, sig: Any) -> Any:
        return super()._lower_call_ObjModeDispatcher(function, call, sig)

    def lower_pointer_call(self, function: Any, call: ir.Expr, sig: Any) -> Any:
        return super()._lower_call_ExternalFunctionPointer(function, call, sig)

    def lower_first_class_call(self, function: Any, call: ir.Expr, sig: Any) -> Any:
        return super()._lower_call_FunctionType(function, call, sig)

    def lower_external_call(self, function: Any, call: ir.Expr, sig: Any) -> Any:
        return super()._lower_call_ExternalFunction(function, call, sig)

    def _lower_call_ObjModeDispatcher(self, *operands: Any) -> Any:
        return self.lower_objmode_call(*operands)

    def _lower_call_ExternalFunctionPointer(self, *operands: Any) -> Any:
        return self.lower_pointer_call(*operands)

    def _lower_call_FunctionType(self, *operands: Any) -> Any:
        return self.lower_first_class_call(*operands)

    def _lower_call_ExternalFunction(self, *operands: Any) -> Any:
        return self.lower_external_call(*operands)


class LinesOnly(debuginfo.DIBuilder):
    """Debug information without variables or types."""

    def mark_variable(self, *args: Any, **options: Any) -> None:
        pass

    def mark_location(self, builder: Any, line: int | None) -> None:
        """A statement that Numba makes up has no line, and takes that of the one before."""
        if line is not None and line >= 0:
            super().mark_location(builder, line)

    def _di_subroutine_type(self, line: int, function: Any, argmap: Any) -> Any:
        return self.module.add_debug_info("DISubroutineType", {"types": self.module.add_metadata([])})


def rebuild_definitions(function: ir.FunctionIR) -> None:
    function._definitions = ir_utils.build_definitions(function.blocks)


def set_definition(function: ir.FunctionIR, statement: ir.Assign) -> None:
    function._definitions[statement.target.name] = [statement.value]


def intercept_returns(builder: Any, replacement: Callable[[Any], Any]) -> None:
    """Passes each status that the rest of this function returns through `replacement`, which may emit code."""
    ret = builder.ret
    builder.ret = lambda code: ret(replacement(code))
