"""Gives functions of an LLVM module an attribute each."""

import re
import weakref
from collections.abc import Mapping

import llvmlite
import llvmlite.binding as llvm

from ..ir.values import unquote

# Before 0.48, llvmlite's `add_function_attribute` puts the attribute on the function's result.
_MISPLACES_ATTRIBUTES = tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) < (0, 48)
_DEFINITION = re.compile(r'^(define [^@\n]*@("[^"]*"|[-\w.$]+)\(.*?)((?: #\d+)?(?: ![\w.]+ !\d+)* \{)$', re.MULTILINE)


def with_attributes(module: llvm.ModuleRef, attributes: Mapping[str, str]) -> llvm.ModuleRef:
    """`attributes` goes by the names of defined functions. The result may be the same module, or another."""
    if not _MISPLACES_ATTRIBUTES:
        for name, attribute in attributes.items():
            module.get_function(name).add_function_attribute(attribute)
        return module

    def add(definition: re.Match[str]) -> str:
        head, name, tail = definition.groups()
        return f"{head} {attributes.get(unquote(name), '')}{tail}"

    context = llvm.create_context()
    marked = llvm.parse_assembly(_DEFINITION.sub(add, str(module)), context)
    weakref.finalize(marked, id, context)  # in a cycle, the collector might else free the context ahead of its module
    return marked
