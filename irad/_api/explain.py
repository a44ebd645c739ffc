"""`explain`: the source of a function, marked with what its derivative does."""

import html
import linecache
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

from .._core.call import Call
from .._core.derivative import tape_counts
from .._core.dispatch import as_dispatcher
from .._core.front_ends import front_end_of
from .._core.linearization import linearization_of
from .._core.options import Keywords, Options
from .._core.problem import Problem, require_floats
from .._functions.arguments import Selector, inputs_of
from .._functions.rule import source_lines
from .._tree.native import to_native
from .._tree.values import copy_tree
from ..passes.ir.ops import Location
from .following import by_name, is_followed, run_now, wanted_by

Place = tuple[str, int]


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: str
    active: bool
    taped: dict[str, int]
    """Bytes, by the reason for them."""
    decision: str = ""
    """If it holds a decision that may hide a derivative: of what kind, and what irad does about it."""

    @property
    def mark(self) -> str:
        if self.decision:
            return "?"
        return "*" if self.active else ""

    @property
    def note(self) -> str:
        tapes = [f"{_size(count)}: {reason}" for reason, count in self.taped.items()]
        return "; ".join([self.decision, *tapes] if self.decision else tapes)


@dataclass(frozen=True)
class Explanation:
    """Prints as text, and shows as HTML in a notebook."""

    title: str
    lines: list[Line]
    warnings: list[str]

    @property
    def tape_bytes(self) -> int:
        return sum(count for line in self.lines for count in line.taped.values())

    @property
    def decisions(self) -> list[Line]:
        return [line for line in self.lines if line.decision]

    def _heading(self) -> str:
        heading = f"{self.title}: {_size(self.tape_bytes)} taped; * marks the lines on the derivative's path"
        return f"{heading}, and ? the suspect decisions" if self.decisions else heading

    def _rows(self) -> list[Line | str]:
        rows: list[Line | str] = []
        for previous, line in zip([None, *self.lines], self.lines, strict=False):
            if previous is None or (previous.file, previous.number + 1) != (line.file, line.number):
                rows.append(f"{os.path.basename(line.file)}:")
            rows.append(line)
        return rows

    def __repr__(self) -> str:
        width = max((len(line.text) for line in self.lines), default=0)
        rows = [
            row
            if isinstance(row, str)
            else f"{row.number:5} {row.mark:1} {row.text:{width}}  {row.note and '# '}{row.note}"
            for row in self._rows()
        ]
        return "\n".join([self._heading(), *map(str.rstrip, rows), *(f"warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        def render(row: Line | str) -> str:
            if isinstance(row, str):
                return f'<tr><th colspan="4" style="text-align:left">{html.escape(row)}</th></tr>'
            cells = (str(row.number), row.mark, row.text, row.note)
            style = "text-align:left;white-space:pre;font-family:monospace;" + ("" if row.mark else "opacity:.55")
            return "<tr>" + "".join(f'<td style="{style}">{html.escape(cell)}</td>' for cell in cells) + "</tr>"

        notes = "".join(f"<p><b>warning:</b> {html.escape(text)}</p>" for text in self.warnings)
        return f"<p>{html.escape(self._heading())}</p><table>{''.join(map(render, self._rows()))}</table>{notes}"


def explain(f: Callable[..., Any], *args: Any, wrt: Selector = 0, **keywords: Unpack[Keywords]) -> Explanation:
    """Differentiate `f` once, on copies of `args`, and show which lines are active, what each tapes, and why.

    The outputs are the result, or for a function that returns nothing, the final contents of its arguments.
    It warns if they do not depend on an input in `wrt`. It marks the decisions that may hide a derivative, and is not
    refused at any of them.
    """
    explanation = explanation_of(f, args, wrt, Options.of(keywords))
    for note in explanation.warnings:
        warnings.warn(note, stacklevel=2)
    return explanation


def explanation_of(f: Callable[..., Any], args: tuple[Any, ...], wrt: Selector, options: Options) -> Explanation:
    if front_end := front_end_of(f):
        return cast(Explanation, front_end.explain(f, args, wrt, options))
    function = as_dispatcher(f)
    wrt = by_name(function, wrt) if is_followed(function) else wrt
    found = run_now(
        function, wanted_by(function, wrt), lambda now, hidden: _explain(now, (*hidden, *args), wrt, options)
    )
    return cast(Explanation, found)


def _explain(function: Any, args: tuple[Any, ...], wrt: Selector, options: Options) -> Explanation:
    inputs, captured = inputs_of(function, wrt)
    call = Call(function, args, {}, inputs)
    roles = call.roles(inputs)
    problem = Problem(function, tuple(call.types), roles, captured=captured, options=replace(options, cache=False))
    require_floats(problem)
    if not problem.returns_floats:
        problem = replace(problem, outputs=tuple(range(len(roles))))
    sweep = linearization_of(problem).counted()
    copies = (to_native(copy_tree(original)) for original in call.originals)
    sweep(None, None, *(None if value is None else copy for value, copy in zip(call.values, copies, strict=True)))
    adjoint, names = sweep.derivative, [problem.input_names[position] for position in inputs]

    active = {(each.file, each.line) for location in adjoint.report.active for each in _calls(location)}
    taped: dict[Place, Counter[str]] = defaultdict(Counter)
    code = function.py_func.__code__
    for (location, reason), count in zip(adjoint.report.taped, tape_counts(adjoint), strict=True):
        if count:
            place = (location.file, location.line) if location else (code.co_filename, code.co_firstlineno)
            taped[place][reason] += count
    decisions = {(location.file, location.line): text for location, text in adjoint.report.decisions.items()}
    marked = active | taped.keys() | decisions.keys()
    shown = _filled(source_lines(function))
    for places in adjoint.program.user_functions:
        shown |= _filled(places) if not places.isdisjoint(marked) else set()
    lines = [
        Line(*place, _text(place), place in active, dict(taped.get(place, {})), decisions.get(place, ""))
        for place in sorted(shown | marked, key=lambda place: (place[0] != code.co_filename, place))
    ]
    unused = [name for position, name in zip(inputs, names, strict=True) if position not in adjoint.active_inputs]
    otherwise = "except through decisions, if at all" if decisions else "so its derivative is zero"
    notes = [f"the result does not depend on `{name}`, {otherwise}" for name in unused]
    return Explanation(f"{function.__name__} with respect to {', '.join(names)}", lines, notes)


def _text(place: Place) -> str:
    return linecache.getline(*place).rstrip()


def _calls(location: Location | None) -> list[Location]:
    return [location, *_calls(location.caller)] if location else []


def _filled(places: set[Place]) -> set[Place]:
    """With the comments and blank lines between them."""
    (file, first), (last_file, last) = min(places), max(places)
    is_dense = file == last_file and last - first < 10 * len(places)
    return {(file, line) for line in range(first, last + 1)} if is_dense else places


def _size(count: int) -> str:
    unit = min((len(str(count)) - 1) // 3, 3)
    return f"{count / 1000**unit:.3g} {('B', 'kB', 'MB', 'GB')[unit]}"
