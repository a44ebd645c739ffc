"""The CPU's tools for `kernel[grid, block]`. A launch is the smallest driver, so most are that driver's."""

import inspect
import linecache
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._annotations import Active, Duplicated
from .._api.explain import Explanation, Line
from .._driver import Driver
from .._driver.calls import follow
from .._driver.registry import handles
from .._driver.run import Run
from .._functions.arguments import Selector, parameters_of, positions_of
from .._functions.rule import source_lines
from .._tree.device_arrays import dtype_of
from .._tree.foreign_arrays import on_host
from .._tree.values import copy_tree, float_leaves, ravel, tree_map
from ..passes.gpu.interface import LaunchOptions
from ..passes.ir.ops import Location
from ._call import problem_of
from ._numba.configuration import Configuration
from ._plain import PlainLaunch
from ._rules import sweep_of
from ._sweep import KernelSweep
from ._views import View


class _Launcher:
    """To the transforms and their messages it looks like the kernel's own function."""

    def __init__(self, configured: Any) -> None:
        function = Configuration.of(configured).kernel.py_func
        self.configured = configured
        self.__name__, self.__code__ = function.__name__, function.__code__
        self.__signature__ = inspect.signature(function, follow_wrapped=False)

    def __call__(self, *args: Any) -> None:
        self.configured(*args)


@handles(_Launcher.__call__)
def _launch(run: Run, function: Any, launcher: _Launcher, *args: Any) -> None:
    follow(launcher.configured)(*args)


def as_driver(configured: Any) -> Driver[..., None]:
    return Driver(_Launcher(configured))


def explain(configured: Any, args: Sequence[Any], wrt: Selector) -> Explanation:
    """The outputs are the final contents of the float arrays that the kernel writes."""
    configuration = Configuration.of(configured)
    kernel, names = configuration.kernel, [parameter.name for parameter in parameters_of(configuration.kernel)]
    inputs, outputs = positions_of(kernel, wrt), _written_positions(configuration, args)
    random = np.random.default_rng(0)

    def annotated(position: int, value: Any) -> Any:
        if position in outputs:
            return Duplicated(value, tree_map(lambda leaf: _weights(leaf, random), value))
        return Active(value) if position in inputs else value

    given = [annotated(position, value) for position, value in enumerate(copy_tree(tuple(args)))]
    sweep = sweep_of(configuration, given)
    decisions = sweep.code.report.decisions if isinstance(sweep, KernelSweep) else {}
    if isinstance(sweep, KernelSweep) and sweep.code.refusals:  # those are to be marked, not raised
        sweep = sweep_of(replace(configuration, follow_path=True), given)
    returned = sweep.run(LaunchOptions.QUIET)
    derivatives = {n: given[n].shadow if n in outputs else returned[n] for n in inputs}
    unused = [
        names[n] for n, tree in derivatives.items() if not any(on_host(leaf).any() for leaf in float_leaves(tree))
    ]
    notes = [f"the result does not depend on `{name}` here, so its derivative is zero" for name in unused]
    title = f"{kernel.__name__} with respect to {', '.join(names[position] for position in inputs)}"
    if not isinstance(sweep, KernelSweep):
        return Explanation(f"{title}, by its rule", _lines(kernel, set(), 0), notes)
    marks = {(each.file, each.line): text for each, text in decisions.items()}
    lines = _lines(kernel, sweep.code.report.active | decisions.keys(), sweep.tape_bytes)
    return Explanation(
        title, [replace(each, decision=marks.get((each.file, each.number), "")) for each in lines], notes
    )


def _written_positions(configuration: Configuration, args: Sequence[Any]) -> set[int]:
    leaves = problem_of(configuration, args).leaves
    models = {n: View.of_host(np.empty(0, dtype_of(leaf.of(args)))) for n, leaf in enumerate(leaves) if leaf.is_array}
    return {leaves[number].path[0] for number in PlainLaunch(configuration, args, models).outputs}


def _weights(leaf: Any, random: np.random.Generator) -> Any:
    vector, unravel = ravel(leaf)
    return unravel(random.uniform(0.5, 1.5, vector.size))


def _lines(kernel: Any, locations: set[Location], tape_bytes: int) -> list[Line]:
    """The tape belongs to the launch as a whole, so it stands at the kernel's first line."""
    active = set()
    for location in locations:
        each: Location | None = location
        while each:
            active.add((each.file, each.line))
            each = each.caller
    own = source_lines(kernel)
    (file, first), (_, last) = min(own), max(own)
    shown = [(file, line) for line in range(first, last + 1)]
    shown += [place for place in sorted(active - {*shown}) if linecache.getline(*place)]
    taped = {(file, first): {"the tape of all threads": tape_bytes}} if tape_bytes else {}
    return [Line(*place, linecache.getline(*place).rstrip(), place in active, taped.get(place, {})) for place in shown]
