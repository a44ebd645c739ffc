"""Lowers one function's typed Numba IR again, into text."""

import os
from typing import Any

import numba
from numba.core import debuginfo, lowering, targetconfig

from .compiled import Compiled
from .context import CaptureContext, TextLibrary
from .frozen import as_compiled, without_inlining

_LIBRARY_FOLDERS = tuple(os.path.join(os.path.dirname(path), "") for path in (numba.__file__, __file__))


def lower_again(compiled: Compiled, inline: bool) -> TextLibrary:
    typed = as_compiled(compiled) if inline else without_inlining(compiled)
    context = CaptureContext.like(compiled.context())
    library: TextLibrary = context.codegen().create_library(compiled.result.library.name)
    with targetconfig.ConfigStack().enter(compiled.flags()), context.push_code_library(library):
        _CaptureLower(context, library, typed.descriptor, typed.ir, metadata={}).lower()
    statements = (statement for block in typed.ir.blocks.values() for statement in block.body)
    library.source_lines = {(statement.loc.filename, statement.loc.line) for statement in statements}
    return library


class _LinesOnly(debuginfo.DIBuilder):
    def mark_variable(self, *args: Any, **options: Any) -> None:
        pass

    def _di_subroutine_type(self, line: int, function: Any, argmap: Any) -> Any:
        return self.module.add_debug_info("DISubroutineType", {"types": self.module.add_metadata([])})


class _CaptureLower(lowering.Lower):
    def init(self) -> None:
        super().init()
        path = self.func_ir.loc.filename
        if not path.startswith(_LIBRARY_FOLDERS):  # library code takes the line of the user's call
            self.debuginfo = _LinesOnly(self.module, path, self.context, directives_only=False)
            self.debuginfo.filepath = path
