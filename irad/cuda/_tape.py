"""`irad.cuda.Tape`: the explicit form of what `irad.driver` records by itself."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._driver.tape.tape import HostTape
from .._errors import IradError
from .._runtime.memory import parse_size
from ._call import problem_of
from ._device import Device, assign, current_device, downloaded
from ._host.launches import Launch
from ._host.steps import Copy, DeviceStep, Fill
from ._host.tape import DeviceTape
from ._numba.configuration import Configuration
from ._numba.streams import borrowed, follow, stream_of
from ._plain import PlainLaunch
from ._views import View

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
        self._host = HostTape(is_forward=False)
        self._tape = DeviceTape(self._host, None if tape_limit is None else parse_size(tape_limit), keeps_all=True)
        self._seen: dict[View, tuple[str, int | None]] = {}  # a description, and the fingerprint

    def launch(self, configured: Any, *args: Any) -> None:
        """Run `kernel[grid, block](*args)` now."""
        configuration = Configuration.of(configured)
        device, problem = current_device(configuration.stream), problem_of(configuration, args)
        names = {n: f"`{leaf.name}` of {problem.function.__name__}" for n, leaf in enumerate(problem.leaves)}
        arrays = {n: _view(device, leaf.of(args), names[n]) for n, leaf in enumerate(problem.leaves) if leaf.is_array}
        step = Launch(PlainLaunch(configuration, args, arrays), {})
        if step.plain.global_arrays(device):
            problem_text = "this kernel reads a device array as a global, where the tape cannot follow it"
            raise problem.refusal(problem_text, "Pass the array as an argument.")
        self._record(device, step, [names[number] for number in arrays], partial(self._tape.launch, step))

    def copy(self, target: Any, source: Any) -> None:
        """Run `target[...] = source` now, on the target's stream."""
        device, names = _device_of(target), ["the target of a copy", "the source of a copy"]
        to, start = _view(device, target, names[0]), _view(device, source, names[1])
        if (to.shape, to.dtype) != (start.shape, start.dtype):
            raise ValueError(f"cannot copy {start.dtype}{start.shape} to {to.dtype}{to.shape}")
        if to.overlaps_itself or start.overlaps_itself:
            raise IradError("a tape cannot copy an array whose entries share memory\n\nWrite the copy as a kernel.")
        step, perform = Copy(to, start), partial(assign, device, to, start)
        self._record(device, step, names, partial(self._tape.run, step, device.handle, perform))

    def fill(self, target: Any, value: Any) -> None:
        """Run `target[...] = value` now, on the target's stream. The value is a constant number."""
        device, name = _device_of(target), "the target of a fill"
        view = _view(device, target, name)
        number = view.dtype.type(value)
        step, perform = Fill([view], [view], number), partial(device.fill, view, number)
        self._record(device, step, [name], partial(self._tape.run, step, device.handle, perform))

    def _record(self, device: Device, step: DeviceStep, names: Sequence[str], run: Callable[[], None]) -> None:
        touched = [seen for seen in self._seen if any(map(seen.overlaps, step.arrays))] if self._check else []
        if touched:
            with self._tape.on(device.handle):
                follow(device.handle, [view.owner for view in step.arrays])
                self._verify(device, touched)
        run()
        fresh = {view: name for view, name in zip(step.arrays, names, strict=True) if view not in self._seen}
        changed = {seen: self._seen[seen][0] for seen in touched if any(map(seen.overlaps, step.written))}
        for view, name in (fresh | changed).items():
            self._seen[view] = name, _fingerprint(device, view) if self._check else None

    def _verify(self, device: Device, views: Sequence[View]) -> None:
        for view in views:
            name, fingerprint = self._seen[view]
            if _fingerprint(device, view) != fingerprint:
                problem = f"an array on the tape, first seen as {name}, was written behind the tape's back"
                raise IradError(f"{problem}\n\n{_ONLY_THROUGH_THE_TAPE}")

    def gradient(self, of: Any, wrt: Any, seed: Any = None) -> Any:
        """The derivative of the array `of`, as it is now, with respect to `wrt`, as the tape first saw it.

        Either may be a tuple of arrays, and the result has the form of `wrt`. `seed` is the cotangent of `of`: an
        array, a number for all its entries, or a tuple of those. It is 1 by default if `of` has one entry. No array
        changes, so the tape can go on recording, and be asked again.
        """
        device, tape = current_device(), self._tape
        outputs, inputs = (self._floats_on_tape(device, arrays, name) for arrays, name in ((of, "of"), (wrt, "wrt")))
        seeds = seed if isinstance(of, tuple | list) and isinstance(seed, tuple | list) else [seed] * len(outputs)
        if len(seeds) != len(outputs):
            raise ValueError(f"`of` has {len(outputs)} arrays, but there are {len(seeds)} seeds")
        if any(a.overlaps(b) for place, a in enumerate(outputs) for b in outputs[:place]):
            raise IradError("the arrays in `of` overlap\n\nName each entry once, and add up its seeds.")
        device.synchronize()
        self._verify(device, list(self._seen) if self._check else [])
        for view in (*outputs, *inputs):
            tape.stretches.locate(device, view)
        try:
            for place, view in enumerate(inputs):
                self._vary(device, [view])
                if view.size and not any(map(tape.stretches.is_tracked, outputs)):
                    name = f"`wrt[{place}]`" if isinstance(wrt, tuple | list) else "`wrt`"
                    raise IradError(f"no step on the tape leads from {name} to `of`\n\n{_ONLY_RECORDED_STEPS}")
            self._vary(device, inputs)
            cotangents = (_cotangent(device, view, each) for view, each in zip(outputs, seeds, strict=True))
            self._host.pull(list(zip(map(tape.place, outputs), cotangents, strict=True)), [])
            for view in inputs:
                tape.stretches.shadow(device, view)  # zeros, where nothing has arrived
            gradients = tuple(tape.place(view).get() for view in inputs)
        finally:
            tape.stretches.clear()
            tape.stretches.forget_tracking()
        return gradients if isinstance(wrt, tuple | list) else gradients[0]

    def _vary(self, device: Device, inputs: Sequence[View]) -> None:
        """Leaves tracked what depends on these, and the steps active that meet it."""
        stretches = self._tape.stretches
        stretches.forget_tracking()
        for view in inputs:
            stretches.track(device, view)
        for step in self._tape.history.steps:
            step.spread(device, stretches)

    def _floats_on_tape(self, device: Device, arrays: Any, name: str) -> list[View]:
        views = [
            _view(device, each, f"`{name}`") for each in (arrays if isinstance(arrays, tuple | list) else [arrays])
        ]
        for view in views:
            if not view.has_floats:
                raise IradError(f"`{name}` has an array of {view.dtype}, which has no derivative\n\nName float arrays.")
            if not any(map(view.overlaps, self._seen)):
                advice = "Pass the very device array that tape.launch was given, not a copy."
                raise IradError(f"`{name}` has an array that the tape has never seen\n\n{advice}")
        return views


def _cotangent(device: Device, view: View, seed: Any) -> Any:
    if seed is None and view.size != 1:
        raise IradError(
            f"`of` has {view.size} entries, so it needs a seed\n\nPass seed=1.0 for their sum, or an array."
        )
    if seed is None or np.isscalar(seed):
        return 1.0 if seed is None else seed
    if not hasattr(seed, "__cuda_array_interface__"):
        seed = np.asarray(seed, view.dtype)
    source = device.view(seed) or View.of_host(seed)
    if (source.shape, source.dtype) != (view.shape, view.dtype):
        raise ValueError(f"the seed is {source.dtype}{source.shape}, but `of` is {view.dtype}{view.shape}")
    return seed


def _fingerprint(device: Device, view: View) -> int:
    return int(downloaded(device, device.checksum(view))[0])


def _device_of(array: Any) -> Device:
    return current_device(borrowed(stream_of(array)))


def _view(device: Device, array: Any, name: str) -> View:
    if (view := device.view(array)) is None:
        raise IradError(f"{name} is not a device array, and a tape follows only those\n\nUse irad.cuda.to_device.")
    return view
