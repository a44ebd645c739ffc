"""A rule's own forward derivative with respect to its seeds: the cotangent, or the tangents.

A rule is linear in its seeds, so that derivative, in their direction, is the rule over again. It is taken at other
seeds, none of them zero. So it goes past any short cut for zeros, and irad's products make zero times infinity zero.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba import njit
from numba.core import serialize, types
from numba.core.compiler_lock import global_compiler_lock

from ..._errors import IradError
from ..._tree.leaves import gradient_type
from ..fallback import bind_fallback
from ..level import Level
from .providers import PROVIDERS

_under_way: list[Any] = []
"""The rules whose derivatives are compiling. That of a linear function may call the function, and so itself."""


def linearize_for(outer: Level, rule: Any, argument_types: tuple[Any, ...]) -> Any:
    """A specialization for `outer` to capture, or None if the seeds pass through code that has no derivative.

    Its arguments are tuples: what precedes the seeds, the point, the seeds, and what follows them.
    """
    if rule in _under_way:
        return None
    try:
        with _compiling([rule]):
            return _derivative_of(rule).specialize(argument_types, outer)
    except IradError:
        return None


class LateLinearization:
    """The same as machine code, which is compiled only when a NaN shows it to be needed.

    `NAME.compile` gives its address, or null if there is none. The disk cache keeps this object with the derivative.
    """

    def __init__(self, rule: Any, argument_types: tuple[Any, ...], returned_type: Any, owner: str) -> None:
        self.name = f"rule.{uuid.uuid4().hex}"
        self.rule = rule
        self.signature = types.BaseTuple.from_types([returned_type, gradient_type(returned_type)])(*argument_types)
        bind_fallback(self.name, partial(_address, rule, self.signature, [*_under_way], owner))

    def __reduce__(self) -> tuple[Any, ...]:
        return _bind_stored, (self.name, serialize.dumps((self.rule, self.signature, [])))


def _bind_stored(name: str, stored: bytes) -> None:
    bind_fallback(name, lambda: _address(*serialize.cloudpickle.loads(stored)))


_compiled: list[Any] = []  # native code holds their addresses


@global_compiler_lock
def _address(rule: Any, signature: Any, chain: list[Any], owner: str = "") -> int:
    if rule in chain:
        return 0
    _compiled.append(derivative := _derivative_of(rule, owner))
    try:
        with _compiling([*chain, rule]):
            derivative.compile(signature.args)
    except IradError:
        return 0
    overload = derivative.overloads[signature.args]
    assert overload.signature == signature
    return int(overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name))


def _derivative_of(rule: Any, owner: str = "") -> Any:
    regrouped = njit(lambda before, seeds, after: rule(*(before + seeds + after)))
    return PROVIDERS.jvp(regrouped, 1, owner)


@contextmanager
def _compiling(rules: list[Any]) -> Iterator[None]:
    depth = len(_under_way)
    _under_way.extend(rules)
    try:
        yield
    finally:
        del _under_way[depth:]
