"""Runs a kernel with its derivative: checks the annotations, finds memory for shadows and tape, and launches."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np

from .._annotations import Active, Const, Duplicated
from .._core.shadows import overlaps_itself
from ..passes.gpu.interface import TAPE_WORD, Controls, DeviceReport, LaunchOptions, Purpose, TapeKind
from ..passes.interface import Role
from ._call import KernelCall
from ._device import current_device, duplicate, zeros
from ._numba.configuration import Configuration
from ._numba.streams import follow, lead
from ._parameters import KernelLeaf, map_leaves
from ._problem import DeviceProblem
from ._views import Mirror, View

_ROLES = {Const: Role.CONSTANT, Active: Role.INPUT, Duplicated: Role.DUPLICATED}
_REMEMBERED_LAUNCHES = 64


class KernelSweep:
    """One direction, in either mode."""

    def __init__(self, configuration: Configuration, args: Sequence[Any], forward: bool = False) -> None:
        annotated: list[Any] = [arg if type(arg) in _ROLES else Const(arg) for arg in args]
        self.configuration, self.device = configuration, current_device(configuration.stream)
        self.values = [arg.value for arg in annotated]
        signature, roles = configuration.signature_for(self.values), tuple(_ROLES[type(arg)] for arg in annotated)
        self.problem = DeviceProblem(
            configuration.kernel, signature, Purpose.KERNEL, roles, configuration.geometry, forward=forward
        )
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
        self._add_gradients()
        self.call = KernelCall(self.problem, self.values, self.arrays, self.shadows)
        if not self.call.meets_premises(configuration):
            self.call = KernelCall(replace(self.problem, may_assume=False), self.values, self.arrays, self.shadows)
        self.code = self.call.compiled.code
        self.updated = [number for number in self.given if not forward or number in self.call.written]
        self._check_updated_shadows()
        self._check_overlaps()
        self._add_hidden_shadows()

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
            if overlaps_itself(self.given[number].as_numpy()):
                raise self._bad_shadow(self.leaves[number], "has entries that share memory")
        for (number, shadow), (other, array) in product(self.given.items(), self.arrays.items()):
            if (number in self.updated or other in self.call.written) and shadow.overlaps(array):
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
            if self.problem.role(leaf) is not Role.CONSTANT and number not in self.given | self.tangents:
                model = self.arrays.get(number) or View.of_host(np.zeros((), leaf.scalar_dtype))
                self.shadows[number] = Mirror([model], partial(zeros, self.device))[model]

    def _add_hidden_shadows(self) -> None:
        """For constant arrays that derivatives pass through."""
        shadowed, memory = self.call.among(self.code.shadowed), self.call.problem.memory
        for number in shadowed:
            if overlaps_itself(self.arrays[number].as_numpy()):
                problem = f"a derivative passes through `{self.leaves[number].name}`, whose entries share memory"
                raise self.problem.refusal(problem, "Pass a copy of it.")
        hidden = [number for number in shadowed if number not in self.shadows]
        for group in {memory(number) for number in hidden}:
            members = {number: self.arrays[number] for number in hidden if memory(number) == group}
            mirror = Mirror(members.values(), partial(zeros, self.device))
            self.shadows |= {number: mirror[view] for number, view in members.items()}

    def _check_overlaps(self) -> None:
        memory, written = self.call.problem.memory, self.call.written
        for first, second in combinations(self.arrays, 2):
            names = f"`{self.leaves[first].name}` and `{self.leaves[second].name}`"
            is_one, clash = memory(first) == memory(second), first in written or second in written
            if not is_one and clash and self.arrays[first].overlaps(self.arrays[second]):
                advice = "Pass a copy, or make both Duplicated with shadows that overlap in the same way."
                raise self.problem.refusal(f"{names} share memory, and one of them is written", advice)
            may_clash = {first, second} <= self.given.keys() and (first in self.updated or second in self.updated)
            if not is_one and may_clash and self.given[first].overlaps(self.given[second]):
                raise self.problem.refusal(f"the shadows of {names} overlap", "Give each a shadow of its own.")
        for captured in self.call.compiled.capture.library.referenced_objects.values():
            view = self.device.view(captured)
            if view and any(view.overlaps(self.arrays[n]) for n in self.arrays if n in written or n in self.shadows):
                problem = "this kernel reads one of its arguments as a global device array too"
                raise self.problem.refusal(problem, "Reach the array through the argument alone.")

    def run(self, options: LaunchOptions = LaunchOptions.NONE, keeps_arrays: bool = False) -> tuple[Any, ...]:
        """One entry for each argument: its derivative if it is `Active`, and None otherwise."""
        self._check_shared_memory()
        backup = self._back_up([self.arrays[number] for number in self.call.written if keeps_arrays])
        if self.code.settled:
            self._settle_extrema(options)
        self._launch_until_the_tape_fits(LaunchOptions.QUIET if self.code.settled else options)
        self._restore(backup)
        for number in self.updated:
            if self.shadows[number] is not self.given[number]:
                self.device.copy(self.given[number], self.shadows[number])
        for (number, is_shadow), host in self.on_host.items():
            if number in (self.updated if is_shadow else self.call.written):
                host.as_numpy()[...] = self._fetch(self.staged[host])
        lead(self.device.handle, self.user_arrays)
        gradients = map_leaves(self._gradient, self.values)
        return tuple(
            each if role is Role.INPUT else None for each, role in zip(gradients, self.problem.roles, strict=True)
        )

    def _check_shared_memory(self) -> None:
        layout, requested = self.code.shared, self.configuration.shared_bytes
        needed = layout.static_bytes + layout.dynamic_bytes(requested)
        if needed > self.device.shared_limit():
            raise self.problem.refusal(
                f"this kernel uses {layout.static_bytes + requested:,} bytes of shared memory and its derivative "
                f"{needed:,}, but a block can have only {self.device.shared_limit():,}",
                "Use smaller tiles or blocks.",
            )

    def _settle_extrema(self, options: LaunchOptions) -> None:
        """A first run leaves the final maxima and minima in place, where a second one does not change them."""
        settled = self.call.among(self.code.settled)
        backup = self._back_up([self.arrays[number] for number in self.call.written if number not in settled])
        self._launch(1, options | LaunchOptions.FORWARD_ONLY, wants_report=False)
        self._restore(backup)

    def _launch_until_the_tape_fits(self, options: LaunchOptions) -> None:
        """Waits for the kernel's report, unless an earlier launch has shown what that would be."""
        has_tape = self.code.tape is not TapeKind.NONE
        if not has_tape and not self.code.checked:
            self._launch(0, options, wants_report=False)
            return
        enough: dict[object, int] = self.call.compiled.loaded.setdefault("tape rows", {})
        key = None if self.code.tape is TapeKind.DATA_DEPENDENT else tuple(self._sizes())
        if key is not None and key in enough:
            self._launch(enough[key], options, wants_report=self.code.indexes_by_data)
            return
        changed = [*(self.arrays[number] for number in self.call.written), *self.shadows.values()]
        backup = self._back_up(changed if has_tape else [])
        rows = enough.get(key, 1 if has_tape else 0)
        try:
            while needed := self._launch(rows, options, wants_report=True):
                self._restore(backup)
                rows, options = needed, options | LaunchOptions.QUIET
        except MemoryError:
            raise self.problem.refusal(
                f"the tape needs {rows * TAPE_WORD:,} bytes for each of {self.configuration.threads:,} threads, "
                "which is more than the device has free",
                "Launch fewer threads at a time, or spread the loop over several launches with irad.cuda.Tape.",
            ) from None
        if len(enough) >= _REMEMBERED_LAUNCHES:
            enough.clear()
        enough[key] = rows

    def _sizes(self) -> Iterator[object]:
        """All that a predictable tape, or an index that comes from no data, can depend on."""
        yield from (self.configuration.grid, self.configuration.shared_bytes)
        for number, leaf in enumerate(self.leaves):
            view = self.arrays.get(number)
            yield (view.shape, view.strides) if view else repr(leaf.of(self.values))

    def _launch(self, rows: int, options: LaunchOptions, wants_report: bool) -> int:
        """Returns the rows of tape that it lacked, if asked. Asking waits for the kernel."""
        device, configuration = self.device, self.configuration
        wants_report |= bool(configuration.kernel.targetoptions.get("debug"))
        nothing = View.of_bytes(0, 0, None)
        tape = device.allocate(rows * TAPE_WORD * configuration.threads) if rows else nothing
        report = zeros(device, KernelCall.REPORT) if rows or wants_report else nothing
        controls = Controls(configuration.shared_bytes, tape.address, rows, report.address, int(options))
        read = [*self.arrays.values(), *self.shadows.values()]
        written = [*(self.arrays[number] for number in self.call.written), tape.as_array(np.uint64), report]
        only_read = self.given.keys() - self.updated
        written += [shadow for number, shadow in self.shadows.items() if number not in only_read]
        slots = self.call.slots(self.shadows | self.tangents, controls)
        device.run(self.call.compiled, configuration, slots, read, written)
        if not wants_report:
            return 0
        reported = DeviceReport(*self._fetch(report.as_array(np.int64)).tolist())
        self.call.raise_reported(reported)
        return reported.rows

    def _back_up(self, views: list[View]) -> Mirror:
        return Mirror(views, partial(duplicate, self.device))

    def _restore(self, backup: Mirror) -> None:
        for span, twin in zip(backup.spans, backup.twins, strict=True):
            self.device.copy(span, twin)

    def _fetch(self, view: View) -> Any:
        return Mirror([view], self.device.download)[view].as_numpy()

    def _gradient(self, number: int, _: Any) -> Any:
        """An array's comes back on the side where the array is."""
        if self.problem.role(self.leaves[number]) is not Role.INPUT:
            return None
        if number in self.arrays and (number, False) not in self.on_host:
            return self.device.export(self.shadows[number], like=self.leaves[number].of(self.values))
        gradient = self._fetch(self.shadows[number])
        return np.array(gradient) if number in self.arrays else gradient[()]


def _is_read_only(array: Any) -> bool:
    return not array.flags.writeable if isinstance(array, np.ndarray) else array.__cuda_array_interface__["data"][1]
