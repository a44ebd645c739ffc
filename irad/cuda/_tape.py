"""Differentiates host code that launches many kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba import from_dtype

from .._core.shadows import overlaps_itself
from .._errors import IradError
from .._runtime.memory import parse_size
from .._tree.leaves import has_floats
from ._call import KernelCall, problem_of
from ._device import Device, current_device, duplicate, snapshot, zeros
from ._history import History
from ._launch import to_device
from ._numba.configuration import Configuration
from ._numba.streams import borrowed, follow, lead, mark, stream_of
from ._steps import ArrayCopies, Copy, Fill, Launch, Step, assign
from ._views import Mirror, View

_ONLY_THROUGH_THE_TAPE = "Change it with tape.launch, tape.copy or tape.fill, or start a new Tape."
_ONLY_RECORDED_STEPS = (
    "A tape follows only tape.launch and tape.copy, not plain launches or work on the host. "
    "Put the host code under irad.driver, which follows those too."
)


class Tape:
    """Runs launches, copies and fills on device arrays, and records them for `gradient`.

    It saves each array that a step writes, so later steps may overwrite anything. Any other write to an array that it
    has seen is refused when the array is next used. That check costs a pass over the array and a wait for the device,
    and `check=False` skips it.

    `tape_limit`, in bytes or as text such as "2GB", bounds the saved copies. `gradient` then runs steps again from
    checkpoints, or says what limit would do.
    """

    def __init__(self, *, check: bool = True, tape_limit: float | str | None = None) -> None:
        self._check = check
        self._history = History(math.inf if tape_limit is None else parse_size(tape_limit))
        self._seen: dict[View, tuple[str, int | None]] = {}  # a description, and the fingerprint
        self._latest: Any = None  # an event after the last step
        self._streams: set[int] = set()

    def launch(self, configured: Any, *args: Any) -> None:
        """Run `kernel[grid, block](*args)` now."""
        configuration = Configuration.of(configured)
        device, problem = current_device(configuration.stream), problem_of(configuration, args)
        names = {n: f"`{leaf.name}` of {problem.function.__name__}" for n, leaf in enumerate(problem.leaves)}
        arrays = {n: _view(device, leaf.of(args), names[n]) for n, leaf in enumerate(problem.leaves) if leaf.is_array}
        call = KernelCall(problem, args, arrays, {})
        if call.compiled.capture.library.referenced_objects:
            problem_text = "this kernel reads a device array as a global, where the tape cannot follow it"
            raise problem.refusal(problem_text, "Pass the array as an argument.")
        step = Launch(list(arrays.values()), [arrays[number] for number in call.written], call, configuration)
        self._record(device, step, [names[number] for number in arrays], partial(step.run, device))

    def copy(self, target: Any, source: Any) -> None:
        """Run `target[...] = source` now, on the target's stream."""
        device, names = _device_of(target), ["the target of a copy", "the source of a copy"]
        to, start = _view(device, target, names[0]), _view(device, source, names[1])
        if (to.shape, to.dtype) != (start.shape, start.dtype):
            raise ValueError(f"cannot copy {start.dtype}{start.shape} to {to.dtype}{to.shape}")
        if overlaps_itself(to.as_numpy()) or overlaps_itself(start.as_numpy()):
            raise IradError("a tape cannot copy an array whose entries share memory\n\nWrite the copy as a kernel.")
        self._record(device, Copy([to, start], [to]), names, partial(assign, device, to, start))

    def fill(self, target: Any, value: Any) -> None:
        """Run `target[...] = value` now, on the target's stream. The value is a constant number."""
        device, name = _device_of(target), "the target of a fill"
        view = _view(device, target, name)
        number = view.dtype.type(value)
        self._record(device, Fill([view], [view], number), [name], partial(device.fill, view, number))

    def _record(self, device: Device, step: Step, names: Sequence[str], run: Callable[[], None]) -> None:
        owners = [view.owner for view in step.arrays]
        self._follow_earlier_steps(device)
        follow(device.handle, owners)
        touched = [seen for seen in self._seen if any(map(seen.overlaps, step.arrays))] if self._check else []
        self._verify(device, touched)
        saved = self._history.save(device, step)
        run()
        self._history.add(step, saved)
        fresh = {view: name for view, name in zip(step.arrays, names, strict=True) if view not in self._seen}
        changed = {seen: self._seen[seen][0] for seen in touched if any(map(seen.overlaps, step.written))}
        for view, name in (fresh | changed).items():
            self._seen[view] = name, device.fingerprint(view) if self._check else None
        lead(device.handle, owners)
        self._latest = mark(device.handle)

    def _follow_earlier_steps(self, device: Device) -> None:
        """The steps keep their order, whichever streams they are on."""
        if self._streams - {device.handle}:
            self._latest.wait(borrowed(device.handle))
        self._streams.add(device.handle)

    def _verify(self, device: Device, views: Sequence[View]) -> None:
        for view in views:
            name, fingerprint = self._seen[view]
            if device.fingerprint(view) != fingerprint:
                problem = f"an array on the tape, first seen as {name}, was written behind the tape's back"
                raise IradError(f"{problem}\n\n{_ONLY_THROUGH_THE_TAPE}")

    def gradient(self, of: Any, wrt: Any, seed: Any = None) -> Any:
        """The derivative of the array `of`, as it is now, with respect to `wrt`, as the tape first saw it.

        Either may be a tuple of arrays, and the result has the form of `wrt`. `seed` is the cotangent of `of`: an
        array, a number for all its entries, or a tuple of those. It is 1 by default if `of` has one entry. No array
        changes, so the tape can go on recording, and be asked again.
        """
        device = current_device()
        outputs, inputs = (self._floats_on_tape(device, arrays, name) for arrays, name in ((of, "of"), (wrt, "wrt")))
        seeds = seed if isinstance(of, tuple | list) and isinstance(seed, tuple | list) else [seed] * len(outputs)
        if len(seeds) != len(outputs):
            raise ValueError(f"`of` has {len(outputs)} arrays, but there are {len(seeds)} seeds")
        if any(a.overlaps(b) for place, a in enumerate(outputs) for b in outputs[:place]):
            raise IradError("the arrays in `of` overlap\n\nName each entry once, and add up its seeds.")
        self._history.require_room()
        device.synchronize()
        self._verify(device, list(self._seen) if self._check else [])
        replay = _Replay(device, self._history, [*self._seen, *outputs, *inputs], inputs)
        for place, view in enumerate(inputs):
            if view.size and not replay.connects(view, outputs):
                name = f"`wrt[{place}]`" if isinstance(wrt, tuple | list) else "`wrt`"
                raise IradError(f"no step on the tape leads from {name} to `of`\n\n{_ONLY_RECORDED_STEPS}")
        for view, cotangent in zip(outputs, seeds, strict=True):
            replay.seed(view, cotangent)
        replay.run()
        gradients = tuple(device.export(snapshot(device, replay.shadows[view]), like=view.owner) for view in inputs)
        if self._streams - {device.handle}:  # the saved copies go back to those streams' pools
            device.synchronize()
        return gradients if isinstance(wrt, tuple | list) else gradients[0]

    def _floats_on_tape(self, device: Device, arrays: Any, name: str) -> list[View]:
        views = [
            _view(device, each, f"`{name}`") for each in (arrays if isinstance(arrays, tuple | list) else [arrays])
        ]
        for view in views:
            if not _holds_floats(view):
                raise IradError(f"`{name}` has an array of {view.dtype}, which has no derivative\n\nName float arrays.")
            if not any(map(view.overlaps, self._seen)):
                advice = "Pass the very device array that tape.launch was given, not a copy."
                raise IradError(f"`{name}` has an array that the tape has never seen\n\n{advice}")
        return views


class _Replay:
    """Goes back through the steps on copies of the arrays. It tells memory apart only by its separate stretches."""

    def __init__(self, device: Device, history: History, views: Sequence[View], inputs: Sequence[View]) -> None:
        self.device, self.history = device, history
        self.work, self.shadows = Mirror(views, partial(duplicate, device)), Mirror(views, partial(zeros, device))
        self.useful: set[int] = set()
        self.varied = self._reached_from(inputs)
        dtypes = {(self.work.span_number(view), view.dtype) for view in views}
        if sum(number in self.varied for number, _ in dtypes) > len(self.varied):
            raise IradError("memory on the derivative's path is used with two dtypes\n\nConvert it in a kernel.")

    def connects(self, source: View, outputs: Sequence[View]) -> bool:
        return not self._reached_from([source]).isdisjoint(self._stretches(outputs))

    def _reached_from(self, sources: Sequence[View]) -> set[int]:
        reached = self._stretches(sources)
        for step in self.history.steps:
            if reached & self._stretches(step.arrays):
                reached |= self._stretches(step.written)
        return reached

    def _stretches(self, views: Sequence[View]) -> set[int]:
        return {self.work.span_number(view) for view in views if view.size and _holds_floats(view)}

    def seed(self, view: View, cotangent: Any) -> None:
        self.useful |= self._stretches([view])
        if cotangent is None and view.size != 1:
            raise IradError(
                f"`of` has {view.size} entries, so it needs a seed\n\nPass seed=1.0 for their sum, or an array."
            )
        if cotangent is None or np.isscalar(cotangent):
            self.device.fill(self.shadows[view], 1 if cotangent is None else cotangent)
            return
        if not hasattr(cotangent, "__cuda_array_interface__"):
            cotangent = to_device(np.asarray(cotangent, view.dtype))
        source = _view(self.device, cotangent, "the seed")
        if (source.shape, source.dtype) != (view.shape, view.dtype):
            raise ValueError(f"the seed is {source.dtype}{source.shape}, but `of` is {view.dtype}{view.shape}")
        self.device.copy(self.shadows[view], source)

    def run(self) -> None:
        wanted = []
        for step in reversed(self.history.steps):
            wanted.append(bool(self._stretches(step.written) & self.useful & self.varied))
            if wanted[-1]:
                self.useful |= self._stretches(step.arrays)
        copies = ArrayCopies(
            self.device, self.work, self.shadows, lambda views: bool(self._stretches(views) & self.varied)
        )
        for step in self.history.go_back(copies, wanted[::-1]):
            step.reverse(copies)


def _device_of(array: Any) -> Device:
    return current_device(borrowed(stream_of(array)))


def _view(device: Device, array: Any, name: str) -> View:
    if (view := device.view(array)) is None:
        raise IradError(f"{name} is not a device array, and a tape follows only those\n\nUse irad.cuda.to_device.")
    return view


def _holds_floats(view: View) -> bool:
    return bool(has_floats(from_dtype(view.dtype))) if view.dtype.fields else view.dtype.kind in "fc"
