"""Kernels that have a rule. Its parts run as Python, on copies, and may launch kernels of their own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._driver.rules import as_python
from .._errors import MissingRuleError, definition_of, refusal
from .._functions.rule import Rule, rule_of
from ..passes.gpu.interface import LaunchOptions
from ..passes.interface import Role
from ._device import add_floats, downloaded, snapshot, uploaded, zeros_like
from ._numba.arrays import lies_on_device
from ._numba.configuration import Configuration
from ._numba.streams import follow, order
from ._operands import Operands
from ._parameters import KernelLeaf, map_leaves
from ._plain import PlainLaunch
from ._sweep import KernelSweep
from ._views import View


def sweep_of(configuration: Configuration, args: Sequence[Any], forward: bool = False, **context: Any) -> Operands:
    kind = RuleSweep if rule_of(configuration.kernel) else KernelSweep
    return kind(configuration, args, forward, **context)


class RuleSweep(Operands):
    def _prepare(self) -> None:
        rule = rule_of(self.configuration.kernel)
        assert rule is not None
        self._rule: Rule = rule
        self._plain = PlainLaunch(self.configuration, self.values, self.arrays)
        self.written, self.depends_on_order = self._plain.written, self._plain.depends_on_order
        for number in self._plain.uncovered:
            if number in self.shadows:
                raise uncovered_error(self._plain, number)
        varied = (leaf.path[0] for leaf in self.leaves if self.problem.role(leaf) is not Role.CONSTANT)
        positions = [position for position in dict.fromkeys(varied) if position not in rule.constants]
        parts = rule.pushforwards if self.problem.forward else rule.pullbacks
        wanted: Sequence[int | None] = [None] if None in parts else [n for n in positions if self._needs_part(n, parts)]
        if not parts or any(position not in parts for position in wanted) or rule.forward:
            problem = "this kernel has a rule, but not for this mode or for each differentiated argument"
            advice = f"Give it one with @irad.{'defjvp' if self.problem.forward else 'defvjp'}, without `forward`."
            raise refusal(problem, advice, definition_of(self.configuration.kernel.py_func), MissingRuleError)
        self._parts = [(position, as_python(parts[position])) for position in wanted]

    def _needs_part(self, position: int, parts: Mapping[int | None, Any]) -> bool:
        """An output without a part of its own is taken to be overwritten."""
        return position in parts or position not in self._rule.outputs

    def _run(self, options: LaunchOptions) -> None:
        device, outputs = self.device, self._plain.outputs
        before = self.arrays | {number: snapshot(device, self.arrays[number]) for number in self.written}
        incoming = self.shadows | {n: snapshot(device, self.shadows[n]) for n in outputs if n in self.shadows}
        if LaunchOptions.QUIET in options:
            self._plain.repeat(device, self.arrays)
        else:
            self._plain.run(device)
        for number in self.shadows.keys() & outputs:
            device.fill(self.shadows[number], 0)
        for position, part in self._parts:
            derivatives = self._derivatives(incoming)
            if self.problem.forward:
                extras = derivatives if position is None else [derivatives[position]]
            else:
                extras = [self._rule.result_of(None, derivatives)]
            given = *self._copies(before), self._rule.result_of(None, self._copies(self.arrays)), *extras
            for leaf, derivative in self._matched(part, position, part(*given)):
                self._add(part, leaf, derivative)

    def _copies(self, views: Mapping[int, View]) -> tuple[Any, ...]:
        return map_leaves(lambda n, model: self._like(model, views[n]) if n in views else model, self.models)

    def _derivatives(self, shadows: Mapping[int, View]) -> Sequence[Any]:
        def derivative(number: int, model: Any) -> Any:
            if not self.leaves[number].has_floats:
                return None
            if number not in self.arrays:
                return self.tangents.get(number, 0.0)
            return self._like(model, shadows.get(number) or zeros_like(self.device, self.arrays[number]))

        return map_leaves(derivative, self.models)

    def _like(self, model: Any, view: View) -> Any:
        """A copy on the side where the user's array is."""
        if isinstance(model, np.ndarray):
            return downloaded(self.device, view)
        return self.device.export(snapshot(self.device, view), like=model)

    def _matched(self, part: Callable[..., Any], position: int | None, found: Any) -> Iterator[tuple[KernelLeaf, Any]]:
        rule = self._rule
        if self.problem.forward:
            positions, is_tuple = rule.outputs, rule.outputs_as_tuple or len(rule.outputs) > 1
        elif position is None:
            positions, is_tuple = tuple(range(len(self.values))), len(self.values) > 1 or isinstance(found, tuple)
        else:
            positions, is_tuple = (position,), False
        if is_tuple and not (isinstance(found, tuple | list) and len(found) == len(positions)):
            raise self._misfit(part, f"no tuple of {len(positions)} derivatives")
        by_position = dict(zip(positions, found if is_tuple else [found], strict=True))
        for leaf in self.leaves:
            derivative = by_position.get(leaf.path[0])
            for index in leaf.path[1:]:
                derivative = None if derivative is None else derivative[index]
            if not (derivative is None or (type(derivative) is int and derivative == 0)):
                yield leaf, derivative

    def _add(self, part: Callable[..., Any], leaf: KernelLeaf, derivative: Any) -> None:
        device = self.device
        if (shadow := self.shadows.get(self.leaves.index(leaf))) is None:
            return
        if lies_on_device(derivative):
            order(0, device.handle)
            follow(device.handle, [derivative])
        view = (lies_on_device(derivative) and device.view(derivative)) or uploaded(device, np.asarray(derivative))
        if not leaf.is_array and view.size == 1:
            view = view.with_shape(())
        if view.shape != shadow.shape:
            raise self._misfit(part, f"the shape {view.shape} for `{leaf.name}`, in place of {shadow.shape}")
        if not view.has_floats:
            view = uploaded(device, downloaded(device, view).astype(float))
        add_floats(device, shadow, view)

    def _misfit(self, part: Callable[..., Any], what: str) -> Exception:
        advice = "Give each derivative the shape of its value, or return None for zero."
        return refusal(f"the rule for {self.problem.function.__name__} returns {what}", advice, definition_of(part))


def uncovered_error(plain: PlainLaunch, number: int) -> Any:
    problem = f"this kernel writes `{plain.problem.leaves[number].name}`, but its rule does not cover that"
    return plain.problem.refusal(problem, "Name it in the rule's `out`.")
