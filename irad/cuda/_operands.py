"""The annotated arguments of a kernel: checks them, finds device memory for them and their shadows, and copies back."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from .._annotations import Active, Const, Duplicated
from ..passes.gpu.interface import LaunchOptions, Purpose
from ..passes.interface import Role
from ._checks import Checks
from ._device import current_device, downloaded, duplicate, zeros_like
from ._numba.configuration import Configuration
from ._numba.streams import follow, lead
from ._parameters import KernelLeaf, map_leaves
from ._problem import DeviceProblem
from ._views import Mirror, View

_ROLES = {Const: Role.CONSTANT, Active: Role.INPUT, Duplicated: Role.DUPLICATED}


class Operands:
    """One direction, in either mode. A subclass supplies the derivative."""

    written: list[int]
    depends_on_order: bool

    def __init__(
        self,
        configuration: Configuration,
        args: Sequence[Any],
        forward: bool = False,
        *,
        sums: Mapping[int, View] | None = None,
        checks: Checks | None = None,
        models: Sequence[Any] | None = None,
    ) -> None:
        """The keywords are for a tape.

        `sums` has zeros on the device for the derivatives of numbers. `checks` takes what can be checked later.
        `models` are the user's own arguments, for which `args` stand.
        """
        annotated: list[Any] = [arg if type(arg) in _ROLES else Const(arg) for arg in args]
        self.configuration, self.device = configuration, current_device(configuration.stream)
        self.values = [arg.value for arg in annotated]
        self.checks, self.models = checks, models or self.values
        signature, roles = configuration.signature_for(self.values), tuple(_ROLES[type(arg)] for arg in annotated)
        problem = DeviceProblem(configuration.kernel, signature, Purpose.KERNEL, roles, configuration.geometry)
        self.problem = replace(problem, forward=forward, follow_path=configuration.follow_path)
        self.problem.require_floats()
        self.leaves = self.problem.leaves
        given = {(n, False): leaf.of(self.values) for n, leaf in enumerate(self.leaves) if leaf.is_array}
        self.tangents: dict[int, Any] = {}  # of numbers
        for number, leaf in enumerate(self.leaves):
            if (role := self.problem.role(leaf)) is Role.INPUT and forward:
                advice = "Pass it as Duplicated, with its tangent."
                raise self.problem.refusal(f"`{leaf.name}` is Active, which is for reverse mode", advice)
            if self.problem.takes_tangent(leaf):
                self.tangents[number] = self._given_tangent(leaf, annotated[leaf.path[0]].shadow)
            elif role is Role.DUPLICATED and (leaf.is_array or len(leaf.path) == 1):
                given[number, True] = self._given_shadow(leaf, annotated[leaf.path[0]].shadow)
        self.read_only = {n for (n, is_shadow), array in given.items() if is_shadow and _is_read_only(array)}
        self.user_arrays = list(given.values())
        follow(self.device.handle, self.user_arrays)
        views = {key: self.device.view(array) for key, array in given.items()}
        self.on_host = {key: self._host_view(key[0], given[key]) for key, view in views.items() if view is None}
        self.staged = Mirror(self.on_host.values(), self.device.upload)
        placed = {key: view or self.staged[self.on_host[key]] for key, view in views.items()}
        self.arrays = {number: view for (number, is_shadow), view in placed.items() if not is_shadow}
        self.given = {number: view for (number, is_shadow), view in placed.items() if is_shadow}
        self._check_shapes()
        self.shadows = {number: self._like_its_array(number, shadow) for number, shadow in self.given.items()}
        self.shadows |= sums or {}
        self._add_gradients()
        self._prepare()
        self.updated = [number for number in self.given if not forward or number in self.written]
        self._check_updated_shadows()

    def _prepare(self) -> None:
        """Sets `written` and `depends_on_order`, or refuses. Nothing has run by then."""
        raise NotImplementedError

    def _run(self, options: LaunchOptions) -> None:
        raise NotImplementedError

    def launch(self, options: LaunchOptions = LaunchOptions.NONE, keeps_arrays: bool = False) -> None:
        backup = self._back_up([self.arrays[number] for number in self.written if keeps_arrays])
        self._run(options)
        self._restore(backup)
        for number in self.updated:
            if self.shadows[number] is not self.given[number]:
                self.device.copy(self.given[number], self.shadows[number])
        for (number, is_shadow), host in self.on_host.items():
            if number in (self.updated if is_shadow else self.written):
                host.as_numpy()[...] = downloaded(self.device, self.staged[host])
        lead(self.device.handle, self.user_arrays)

    def run(self, options: LaunchOptions = LaunchOptions.NONE, keeps_arrays: bool = False) -> tuple[Any, ...]:
        """One entry for each argument: its derivative if it is `Active`, and None otherwise."""
        self.launch(options, keeps_arrays)
        gradients = map_leaves(self._gradient, self.values)
        return tuple(
            each if role is Role.INPUT else None for each, role in zip(gradients, self.problem.roles, strict=True)
        )

    def _given_shadow(self, leaf: KernelLeaf, shadow: Any) -> Any:
        if not leaf.is_array:
            problem = f"`{leaf.name}` is a number, so reverse mode cannot update its shadow in place"
            raise self.problem.refusal(problem, "Annotate it as Active, and its derivative is returned.")
        shadow = self._member(leaf, shadow)
        if not isinstance(shadow, np.ndarray) and not hasattr(shadow, "__cuda_array_interface__"):
            raise self._bad_shadow(leaf, f"is a {type(shadow).__name__}, not an array")
        return shadow

    def _given_tangent(self, leaf: KernelLeaf, shadow: Any) -> Any:
        tangent, is_real = self._member(leaf, shadow), leaf.scalar_dtype.kind == "f"
        if not isinstance(tangent, numbers.Real if is_real else numbers.Complex):
            raise self._bad_shadow(leaf, f"is a {type(tangent).__name__}")
        return tangent

    def _member(self, leaf: KernelLeaf, shadow: Any) -> Any:
        for position in leaf.path[1:]:
            if not isinstance(shadow, tuple) or position >= len(shadow):
                raise self._bad_shadow(leaf, "is missing")
            shadow = shadow[position]
        return shadow

    def _bad_shadow(self, leaf: KernelLeaf, fault: str) -> Exception:
        model = "a separate array with the shape and dtype" if leaf.is_array else "a number of the kind"
        return self.problem.refusal(f"the shadow of `{leaf.name}` {fault}", f"Pass {model} of `{leaf.name}`.")

    def _host_view(self, number: int, array: Any) -> View:
        if not isinstance(array, np.ndarray):
            problem = f"`{self.leaves[number].name}` is a {type(array).__name__}"
            raise self.problem.refusal(problem, "Pass a NumPy array, or one with __cuda_array_interface__.")
        return View.of_host(array)

    def _check_shapes(self) -> None:
        for number, shadow in self.given.items():
            leaf, array = self.leaves[number], self.arrays[number]
            if (shadow.shape, shadow.dtype) != (array.shape, array.dtype):
                raise self._bad_shadow(leaf, f"is {shadow.dtype}{shadow.shape}, not {array.dtype}{array.shape}")

    def _check_updated_shadows(self) -> None:
        """A tangent that is only read may be any array at all, as long as nothing writes there."""
        for number in self.updated:
            if number in self.read_only:
                raise self._bad_shadow(self.leaves[number], "is read-only")
            if self.given[number].overlaps_itself:
                raise self._bad_shadow(self.leaves[number], "has entries that share memory")
        for (number, shadow), (other, array) in product(self.given.items(), self.arrays.items()):
            if (number in self.updated or other in self.written) and shadow.overlaps(array):
                raise self._bad_shadow(self.leaves[number], f"overlaps the argument `{self.leaves[other].name}`")

    def _like_its_array(self, number: int, shadow: View) -> View:
        """The code reaches a shadow with the strides of its array."""
        array = self.arrays[number]
        if shadow.has_layout_of(array):
            return shadow
        self.device.copy(twin := Mirror([array], lambda span: self.device.allocate(span.size))[array], shadow)
        return twin

    def _add_gradients(self) -> None:
        for number, leaf in enumerate(self.leaves):
            if self.problem.role(leaf) is not Role.CONSTANT and number not in self.shadows | self.tangents:
                model = self.arrays.get(number) or View.of_host(np.zeros((), leaf.scalar_dtype))
                self.shadows[number] = zeros_like(self.device, model)

    def _back_up(self, views: list[View]) -> Mirror:
        return Mirror(views, partial(duplicate, self.device))

    def _restore(self, backup: Mirror) -> None:
        for span, twin in zip(backup.spans, backup.twins, strict=True):
            self.device.copy(span, twin)

    def _gradient(self, number: int, _: Any) -> Any:
        """An array's comes back on the side where the array is."""
        if self.problem.role(self.leaves[number]) is not Role.INPUT:
            return None
        if number in self.arrays and (number, False) not in self.on_host:
            return self.device.export(self.shadows[number], like=self.leaves[number].of(self.values))
        gradient = downloaded(self.device, self.shadows[number])
        return np.array(gradient) if number in self.arrays else gradient[()]


def _is_read_only(array: Any) -> bool:
    return not array.flags.writeable if isinstance(array, np.ndarray) else array.__cuda_array_interface__["data"][1]
