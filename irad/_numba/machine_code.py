"""Compares what Numba has compiled with what it would compile today, by the LLVM IR that it keeps for linking."""

import re
from typing import Any

from numba.core import lowering, targetconfig

from ..passes.ir.values import escaped_bytes
from .compiled import Compiled, TypedFunction

_ARRAY = r'@"?\.const\.array\.data[\w."]*'
_ARRAY_DATA = re.compile(rf'^({_ARRAY}) = .*? \[(\d+) x i8\] (?:c"([^"]*)"|zeroinitializer)', re.M)
_FUNCTION = re.compile(r'^define [^@]*@"?([^"(]*)"?\(.*?$(.*?)^}', re.M | re.S)
_FLOAT = r"-?\d+\.\d+e[-+]\d+|0x[0-9A-F]+"
# A constant may also have become an operation: times -1 is a subtraction.
_TOKEN = re.compile(rf"(?<![\w.%!#@$-])(?:{_FLOAT}|-?\d+|f?add|f?sub|f?mul|fdiv|fneg|[ou][lg][te])(?![\w.])|{_ARRAY}")


def stored_arrays(compiled: Compiled) -> set[bytes]:
    return set(_Listing(compiled.result.library).arrays.values())


def compiles_the_same(compiled: Compiled, typed: TypedFunction) -> bool:
    """Compiles `typed` as Numba did, without loading it, and compares the constants in the two."""
    result, context, flags = compiled.result, compiled.context(), compiled.flags()
    library = context.codegen().create_library(result.library.name)
    library._finalize_final_module = lambda: setattr(library, "_finalized", True)
    with targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
        lowering.Lower(context, library, typed.descriptor, typed.ir, metadata={}).lower()
    library.finalize()
    context.codegen()._tm.emit_object(library._final_module)  # code generation has changed the original's IR too
    old, new, symbol = _Listing(result.library), _Listing(library), result.fndesc.mangled_name
    return old.tokens[symbol] == new.tokens[symbol] and new.floats() <= old.floats()


def compiles_the_same_in_parallel(compiled: Compiled) -> bool:
    """Parallel loops become functions under names that never repeat, so all of a module's constants are compared."""
    signature = compiled.result.signature
    fresh = compiled.dispatcher._compiler.compile(signature.args, signature.return_type)
    old, new = (_Listing(result.library).tokens.values() for result in (compiled.result, fresh))
    return set().union(*old) == set().union(*new)


class _Listing:
    def __init__(self, library: Any) -> None:
        text = str(library._get_module_for_linking())
        found = _ARRAY_DATA.findall(text)
        self.arrays = {name: escaped_bytes(data) if data else bytes(int(size)) for name, size, data in found}
        self.tokens = {name: self._tokens(body) for name, body in _FUNCTION.findall(text)}
        """The numbers and arithmetic of each function, in order, with the contents of the arrays that it names."""

    def _tokens(self, body: str) -> list[str | bytes]:
        code = re.sub(r";.*|^\S+:|, align \d+", "", body, flags=re.M)
        return [self.arrays.get(token, token) for token in _TOKEN.findall(code)]

    def floats(self) -> set[str]:
        tokens = (token for body in self.tokens.values() for token in body)
        return {token for token in tokens if isinstance(token, str) and re.fullmatch(_FLOAT, token)}
