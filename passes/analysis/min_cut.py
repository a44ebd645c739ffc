"""Minimum cuts, by Dinic's algorithm."""

from collections import defaultdict, deque
from collections.abc import Hashable
from itertools import pairwise

UNBOUNDED = 1 << 400


class Network:
    def __init__(self) -> None:
        self._capacity: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        self.flow = 0
        """After `sink_side`, the cost of its cut."""

    def connect(self, source: Hashable, target: Hashable, capacity: int = UNBOUNDED) -> None:
        self._capacity[source][target] = self._capacity[source].get(target, 0) + capacity
        self._capacity[target].setdefault(source, 0)

    def sink_side(self, source: Hashable, sink: Hashable) -> set[Hashable]:
        """The smallest set around `sink` that can be cut off from `source` at the least cost."""
        while source in (distance := self._distances_to(sink)):
            onward = {
                node: [n for n, room in self._capacity[node].items() if room and distance.get(n) == steps - 1]
                for node, steps in distance.items()
            }
            while self._augment(source, sink, onward):
                pass
        return set(distance)

    def _distances_to(self, sink: Hashable) -> dict[Hashable, int]:
        distance = {sink: 0}
        queue = deque([sink])
        while queue:
            node = queue.popleft()
            for before in self._capacity[node]:
                if before not in distance and self._capacity[before][node]:
                    distance[before] = distance[node] + 1
                    queue.append(before)
        return distance

    def _augment(self, source: Hashable, sink: Hashable, onward: dict[Hashable, list[Hashable]]) -> bool:
        path = [source]
        capacity = self._capacity
        while path and path[-1] != sink:
            choices = onward[path[-1]]
            if not choices:
                path.pop()
            elif capacity[path[-1]][choices[-1]] and (choices[-1] == sink or onward[choices[-1]]):
                path.append(choices[-1])
            else:
                choices.pop()
        edges = list(pairwise(path))
        flow = min((capacity[start][end] for start, end in edges), default=0)
        self.flow += flow
        for start, end in edges:
            capacity[start][end] -= flow
            capacity[end][start] += flow
        return bool(path)
