"""What `jacobian` and `hessian` return with `sparse=True`: Python callables that keep what they find out."""

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from ..._core.call import Call
from ..._core.options import Options
from ..._errors import MissingRuleError
from ..._functions.watch import mark_harmless
from ...passes.interface import Structure
from .compression import Compression, csr_array
from .graphs import GraphReader
from .layout import JacobianLayout
from .pattern import detect
from .probes import Probes
from .subjects import JacobianMode, Subject


class SparseJacobian:
    def __init__(self, subject: Subject, layout: JacobianLayout, options: Options, text: str) -> None:
        functools.update_wrapper(self, subject.function.py_func, updated=())
        self._subject = subject
        self._layout = layout
        self._options = options
        self._text = text
        self._known: dict[object, tuple[GraphReader, _KnownPattern]] = {}
        self._derivatives: dict[tuple[Any, ...], Any] = {}

    def __repr__(self) -> str:
        return self._text

    @property
    def signatures(self) -> list[Any]:
        return list(self._derivatives)

    def inspect_llvm(self, signature: Any = None) -> Any:
        """The optimised LLVM IR of the sweep that ran last for one signature, or a dict of them all."""
        return self._inspect(signature, lambda library: library.get_llvm_str())

    def inspect_asm(self, signature: Any = None) -> Any:
        """Likewise, its assembly."""
        return self._inspect(signature, lambda library: library.get_asm_str())

    def _inspect(self, signature: Any, show: Callable[[Any], str]) -> Any:
        if signature is None:
            return {each: self._inspect(each, show) for each in self._derivatives}
        return show(self._derivatives[tuple(signature)].library)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        layout = self._layout
        call = Call(self._subject.function, args, keywords, (*layout.positions, *layout.outputs))
        function, mode = self._subject.for_types(tuple(call.types))
        probes = Probes(function, layout, self._options, call)
        try:
            matrix = self._matrix(probes, mode)
        except Exception as error:
            if probes.latest:
                mark_harmless(error, False)
            raise
        self._derivatives[tuple(call.types)] = probes.latest
        if not layout.as_tuple:
            return matrix
        columns = [probes.columns[position] for position in layout.positions]
        if not layout.of_gradient:
            return tuple(matrix[:, each] for each in columns)
        ends = np.cumsum([0, *(probes.widths[position] for position in layout.positions)])
        return tuple(tuple(matrix[start:stop, each] for each in columns) for start, stop in pairwise(ends))

    def _matrix(self, probes: Probes, mode: JacobianMode) -> Any:
        key = probes.problem.argument_types, probes.size
        if (known := self._known.get(key)) is None:
            known = GraphReader(probes.size), _KnownPattern(probes.size)
            self._known = {key: known}
        graphs, pattern = known
        if mode == "auto" and not self._layout.of_gradient and (matrix := graphs.matrix(probes)) is not None:
            return matrix
        return pattern.compression(probes, mode).evaluate(probes)


class _KnownPattern:
    """Lasts for as long as a cheap sweep finds that every output still comes about in the same way."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: tuple[Any, Compression] | None = None

    @functools.cached_property
    def _labels(self) -> Any:
        return np.random.default_rng(0).integers(1, 2**32, (self._size, 1))

    def compression(self, probes: Probes, mode: JacobianMode) -> Compression:
        digests, known = probes.push(self._labels, Structure.DIGEST), self._known
        if known and np.array_equal(known[0], digests):
            compression = known[1]
        else:
            pattern = _detected(probes, len(digests))
            is_same = known and known[1].pattern.shape == pattern.shape and not (known[1].pattern != pattern).nnz
            compression = known[1] if known and is_same else Compression(pattern, mode != "reverse", mode != "forward")
        if mode == "auto":
            compression = _with_the_rules_at_hand(compression, probes)
        self._known = digests, compression
        return compression


def _detected(probes: Probes, rows: int) -> Any:
    pointers, indices = detect(probes)
    pointers = pointers.astype(np.int32 if indices.size < 2**31 else np.int64)
    pattern = csr_array((np.ones(indices.size, bool), indices, pointers), shape=(rows, probes.size))
    pattern.sort_indices()
    return pattern


def _with_the_rules_at_hand(compression: Compression, probes: Probes) -> Compression:
    """Finds out before any sweep has had the function's effects."""
    try:
        compression.prepare_columns(probes)
    except MissingRuleError:
        return Compression(compression.pattern, forward=False, reverse=True)
    try:
        compression.prepare_rows(probes)
    except MissingRuleError:
        return Compression(compression.pattern, forward=True, reverse=False)
    return compression
