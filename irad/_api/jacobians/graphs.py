"""Reads a sparse Jacobian off the linearised graph of a call, if the paths through that are few and short.

That takes one sweep, and neither a pattern nor colours. The edges of a plain stencil are the matrix as they lie.
"""

from typing import Any

import numpy as np
from numba import njit

from ..._errors import IradError
from ...passes.interface import MOST_EDGES, GraphField, Structure
from .compression import csr_array
from .probes import Probes

# Beyond these, pushing lanes of numbers is less work.
_EDGES_PER_FLOAT = 16  # of the inputs and outputs
_STEPS_PER_EDGE = 3
_LARGEST = 2**31 - 1
_ZERO, _ONE, _TWO = map(np.uint64, range(3))  # an unsigned index is not tested for wrapping around


class GraphReader:
    """For the calls of one size. Once it has declined, it goes on doing so."""

    def __init__(self, size: int) -> None:
        self._inputs = np.arange(1, size + 1).reshape(-1, 1)
        self._room = 0, 0
        self._declines = False

    def matrix(self, probes: Probes) -> Any:
        """None leaves the effects of the call to other sweeps."""
        matrix = None if self._declines or not _has_graph(probes) else self._read(probes)
        self._declines = matrix is None
        if matrix is not None and not probes.latest.is_repeatable:
            self._record(probes, _Graph(probes.size, 0, 0), is_last=True)
        return matrix

    def _read(self, probes: Probes) -> Any:
        nodes, edges = self._room  # which another thread may change meanwhile
        while True:
            graph = _Graph(probes.size, nodes, edges)
            outputs = self._record(probes, graph)
            floats = probes.size + outputs.size
            if graph.edges > _EDGES_PER_FLOAT * floats or floats + graph.edges > _LARGEST // _STEPS_PER_EDGE:
                return None
            if graph.nodes <= nodes and graph.edges <= edges:
                break
            self._room = nodes, edges = max(graph.nodes, nodes), max(graph.edges, edges)
        parts = graph.as_it_lies(outputs) or graph.by_paths(outputs)
        return csr_array(parts, shape=(outputs.size, probes.size)) if parts else None

    def _record(self, probes: Probes, graph: "_Graph", is_last: bool = False) -> Any:
        """The node of each output."""
        return probes.record(graph.table, self._inputs, is_last).ravel()


def _has_graph(probes: Probes) -> bool:
    """If the function itself is at fault, the other sweeps will say so."""
    try:
        probes.forward_derivative(1, Structure.GRAPH)
    except IradError:
        return False
    return True


class _Graph:
    """Room for so many nodes and edges. After a sweep it tells how many there are, even if they did not fit."""

    def __init__(self, inputs: int, nodes: int, edges: int) -> None:
        self._inputs = inputs
        self._starts = np.empty(nodes + 2, np.int32)
        self._starts[0] = 0
        self._sources = np.empty(edges + MOST_EDGES, np.int32)
        self._slopes = np.empty(edges + MOST_EDGES)
        words = {
            GraphField.ENDS: self._starts[1:].ctypes.data,
            GraphField.SOURCES: self._sources.ctypes.data,
            GraphField.SLOPES: self._slopes.ctypes.data,
            GraphField.INPUTS: inputs,
            GraphField.NODES: nodes,
            GraphField.EDGES: edges,
        }
        self.table = np.array([words.get(field, 0) for field in GraphField], np.int64)

    @property
    def nodes(self) -> int:
        return int(self.table[GraphField.NODES])

    @property
    def edges(self) -> int:
        return int(self.table[GraphField.EDGES])

    def as_it_lies(self, outputs: Any) -> tuple[Any, ...] | None:
        """The entries, column indices and row pointers of a CSR matrix, if each node is the next row that has any."""
        pointers = np.empty(outputs.size + 1, np.int32)
        if not self.table[GraphField.IS_MATRIX] or not _are_in_order(outputs, self._inputs, self._starts, pointers):
            return None
        return self._slopes[: pointers[-1]], self._sources[: pointers[-1]], pointers

    def by_paths(self, outputs: Any) -> tuple[Any, ...] | None:
        """The same in any case, unless it takes too long."""
        steps = _STEPS_PER_EDGE * (self.edges + outputs.size)
        entries, columns = np.empty(steps), np.empty(steps, np.int32)  # pages that stay untouched cost nothing
        pointers = np.empty(outputs.size + 1, np.int32)
        graph = self._inputs, self._starts, self._sources[: self.edges], self._slopes
        if not _sum_paths(outputs, *graph, entries, columns, pointers):
            return None
        for array in (entries, columns):
            array.resize(pointers[-1], refcheck=False)
        return entries, columns, pointers


@njit(nogil=True)
def _are_in_order(outputs: Any, inputs: int, starts: Any, pointers: Any) -> bool:
    pointers[0] = taken = 0
    for row in range(outputs.size):
        if outputs[row]:
            taken += 1
            if outputs[row] != inputs + taken:
                return False
        pointers[row + 1] = starts[taken]
    return True


@njit(nogil=True)
def _sum_paths(
    outputs: Any, inputs: int, starts: Any, sources: Any, slopes: Any, entries: Any, columns: Any, pointers: Any
) -> bool:
    """An entry is the sum, over all paths from its output to its input, of the product of the slopes on the way.

    Gives up after as many steps as `entries` has room for, and where an infinite slope makes their order matter.
    """
    pending, weights = np.empty(sources.size + 1, np.int32), np.empty(sources.size + 1)
    used, steps = _ZERO, np.uint64(outputs.size)
    pointers[0] = 0
    for row in range(outputs.size):
        first, last, waiting = used, -1, _ZERO
        node, weight = outputs[row] - 1, 1.0
        if 0 <= node < inputs:
            entries[used], columns[used] = weight, node
            used += _ONE
        while node >= inputs:
            start, stop = np.uint64(starts[node - inputs]), np.uint64(starts[node - inputs + 1])
            steps += stop - start
            if steps > np.uint64(entries.size) or not np.isfinite(weight):
                return False
            for edge in range(start, stop):
                source, product = sources[edge], weight * slopes[edge] if weight else 0.0
                if source >= inputs:
                    pending[waiting], weights[waiting] = source, product
                    waiting += _ONE
                elif source > last:
                    entries[used], columns[used], last = product, source, source
                    used += _ONE
                elif source >= 0:
                    place = used - _ONE
                    while place > first and columns[place - _ONE] >= source:
                        place -= _ONE
                    steps += (used - place) >> _TWO
                    if columns[place] == source:
                        entries[place] += product
                        continue
                    later = used
                    while later > place:
                        entries[later], columns[later] = entries[later - _ONE], columns[later - _ONE]
                        later -= _ONE
                    entries[place], columns[place] = product, source
                    used += _ONE
            if not waiting:
                break
            waiting -= _ONE
            node, weight = pending[waiting], weights[waiting]
        pointers[row + 1] = used
    return True
