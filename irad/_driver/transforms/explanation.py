"""`explain` for a driver: its lines that record steps, and what each keeps for the reverse sweep."""

import linecache
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._api.explain import Explanation, Line
from ..._capture.references import is_library
from ..._tree.values import copy_tree, float_leaves
from ..frames import followed_frames
from ..recording import Recording
from ..tape.places import float_fields
from .posed import Posed


def explain(posed: Posed, args: Sequence[Any]) -> Explanation:
    """A line counts as active if it has computed with differentiated data."""
    bound = posed.bind(copy_tree(tuple(args)), {})
    recording = Recording(posed.values(bound), posed.options)
    kept: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    codes = {}

    def observe(count: int, reason: str) -> None:
        frames = [frame for frame in followed_frames() if not is_library(frame.f_globals)]
        for frame in frames:
            codes[id(frame.f_code)] = frame.f_code
            kept[frame.f_code.co_filename, frame.f_lineno][reason] += count if frame is frames[0] else 0

    ledger = recording.run.tape.ledger
    ledger.is_open, ledger.observer = True, observe
    outcome = posed.run(recording, bound)
    ledger.observer = None
    recording.finish(posed.f.function, outcome if float_leaves(outcome) else recording.copies)
    random = np.random.default_rng(0)
    seeds = list(recording.outputs.split(random.uniform(0.5, 1.5, recording.outputs.size)))
    derivatives = recording.as_trees(recording.pull(seeds))

    names = list(dict.fromkeys(posed.inputs))
    unused = [name for name, tree in zip(names, derivatives, strict=True) if _is_zero(tree)]
    lines = [
        Line(*place, linecache.getline(*place).rstrip(), place in kept, dict(+kept.get(place, Counter())))
        for place in _places_in(list(codes.values()))
    ]
    notes = [f"the result does not depend on `{name}` here, so its derivative is zero" for name in unused]
    return Explanation(f"{posed.f.__name__} with respect to {', '.join(names)}", lines, notes)


def _is_zero(tree: Any) -> bool:
    return not any(np.any(field) for leaf in float_leaves(tree) for field in float_fields(leaf))


def _places_in(codes: Sequence[Any]) -> list[tuple[str, int]]:
    """All lines of these functions, file by file."""
    files: dict[str, set[int]] = defaultdict(set)
    for code in codes:
        last = max(line for _, _, line in code.co_lines() if line)
        files[code.co_filename] |= set(range(code.co_firstlineno, last + 1))
    return [(file, line) for file, lines in files.items() for line in sorted(lines)]
