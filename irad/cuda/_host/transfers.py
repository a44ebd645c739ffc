"""Follows copies to, from and within the device, and the reading and writing of items."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver
from numba.cuda.cudadrv.devicearray import DeviceNDArray, DeviceNDArrayBase, DeviceRecord

from ..._driver.calls import follow
from ..._driver.frames import refused
from ..._driver.opaque import call_opaquely
from ..._driver.registry import handles
from ..._driver.run import Run, is_float
from ..._driver.tape.steps import Dependence, LinearStep, same
from ..._tree.device_arrays import is_numba_array
from .._launch import to_device, to_host
from .._numba.arrays import lies_on_device, require_valid_index
from .._numba.streams import handle_of, stream_of
from .._views import View
from .memory import memory_of
from .steps import Copy, DeviceStep, Fill, ForeignWrite
from .stretches import Reinterpreted


def device_view(run: Run, array: Any) -> View:
    """What foreign code has made of differentiated data becomes a dead end here."""
    memory = memory_of(run)
    if (view := memory.view(array)) is None:
        raise TypeError(f"a {type(array).__name__} is no device array")
    if stranger := run.strangers.pop(id(array), None):
        memory.tape.block([view], stranger[1])
    return view


def guarding(run: Run, work: Callable[..., Any], /, *args: Any) -> Any:
    """Runs irad's own part of an operation."""
    try:
        return run.quietly(work, *args)
    except Reinterpreted:
        raise run.fail(refused(Reinterpreted.problem, Reinterpreted.advice)) from None


def link_upload(run: Run, target: View, source: Any) -> None:
    """After `target[...] = source`, for a number or array of the host."""
    if not target.has_floats or run.memory.place(source) is None:
        return
    if 0 in target.strides and np.shape(source) == target.shape:
        source, target = source[target.core], target[target.core]
    operand = run.memory.place(source)
    assert operand is not None
    run.tape.record(LinearStep(memory_of(run).tape.track(target, is_for_host=True), [Dependence(operand, same, same)]))


def link_download(run: Run, target: Any, source: View) -> None:
    """After `target[...] = source`, for an array of the host."""
    if 0 in target.strides:
        core = View.of_host(target).core
        target, source = target[core], source[core]
    if dependences := _dependences(run, source):
        run.tape.record(LinearStep(run.memory.track(target), dependences))
    elif place := run.memory.place(target):
        run.tape.overwrite([place])


def before_host_write(run: Run, array: Any) -> None:
    if region := run.memory.guarded(array):
        run.tape.before_write(region, array)


def _dependences(run: Run, source: View) -> list[Dependence]:
    memory = memory_of(run)
    memory.use(source)
    if not memory.tape.stretches.is_tracked(source):
        return []
    return [Dependence(memory.tape.place(source, is_for_host=True), same, same)]


def _as_array(run: Run, value: Any) -> Any:
    """A list or another object may hold differentiated numbers."""
    is_ready = isinstance(value, np.ndarray | np.generic | float | complex | int) or run.quietly(lies_on_device, value)
    return value if is_ready else follow(np.asanyarray)(value)


def _assign(run: Run, target: View, source: Any, stream: int, perform: Callable[[], object]) -> None:
    step: DeviceStep
    if lies_on_device(source):
        step = Copy(target, device_view(run, source).broadcast_to(target.shape))
    elif np.size(source) == 1 and not target.dtype.names:
        step = Fill([target], [target], np.ravel(source)[0])
    else:
        step = ForeignWrite([target], [target])
    memory_of(run).tape.run(step, stream, perform)
    if not isinstance(step, Copy):
        link_upload(run, target, source)


def _stream(array: Any, stream: Any) -> int:
    return handle_of(stream) or stream_of(array)


@handles(cuda.to_device)
def _to_device(run: Run, function: Any, obj: Any, stream: Any = 0, copy: bool = True, to: Any = None) -> Any:
    if to is not None and copy:
        follow(to.copy_to_device)(obj, stream=stream)
        return to
    source = _as_array(run, obj)
    result = run.quietly(function, source, stream, copy, to)
    if copy and not run.quietly(lies_on_device, source):
        if isinstance(result, np.ndarray):  # it was mapped already
            return result
        guarding(run, link_upload, run, device_view(run, result), source)
    return result


@handles(to_device)
def _portable_to_device(run: Run, function: Any, array: Any) -> Any:
    source = follow(np.array)(array)
    result = run.quietly(function, source)
    if isinstance(result, np.ndarray):
        return source
    guarding(run, link_upload, run, device_view(run, result), source)
    return result


@handles(to_host)
def _portable_to_host(run: Run, function: Any, array: Any) -> Any:
    if not run.quietly(lies_on_device, array):
        return follow(np.array)(array)
    result = run.quietly(function, array)
    guarding(run, link_download, run, result, device_view(run, array))
    return result


@handles(DeviceNDArrayBase.copy_to_device)
def _copy_to_device(run: Run, function: Any, array: Any, ary: Any, stream: Any = 0) -> None:
    def copy() -> None:
        target, perform = device_view(run, array), partial(function, array, ary, stream)
        if not ary.size or _squeezed(ary.shape) != _squeezed(target.shape):
            perform()  # does nothing, or raises
        else:
            _assign(run, target.with_shape(tuple(ary.shape)), ary, _stream(array, stream), perform)

    if is_numba_array(array):
        guarding(run, copy)
    else:
        call_opaquely(run, function, array, ary, stream)


@handles(DeviceNDArrayBase.copy_to_host)
def _copy_to_host(run: Run, function: Any, array: Any, ary: Any = None, stream: Any = 0) -> Any:
    def copy() -> Any:
        if ary is not None:
            before_host_write(run, ary)
        result = function(array, ary, stream)
        link_download(run, result, device_view(run, array).with_shape(result.shape))
        return result

    return guarding(run, copy) if is_numba_array(array) else call_opaquely(run, function, array, ary, stream)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


@handles(DeviceNDArray.__getitem__, DeviceNDArray.getitem, DeviceRecord.__getitem__, DeviceRecord.getitem)
def _get_item(run: Run, function: Any, array: Any, item: Any, *stream: Any, **keywords: Any) -> Any:
    def get() -> Any:
        result = function(array, item, *stream, **keywords)
        if is_numba_array(result):
            return result
        dependences = _dependences(run, device_view(run, array)[item])
        return run.derive(result, dependences) if dependences and is_float(result) else result

    return guarding(run, get)


@handles(DeviceNDArray.__setitem__, DeviceNDArray.setitem, DeviceRecord.__setitem__, DeviceRecord.setitem)
def _set_item(run: Run, function: Any, array: Any, key: Any, value: Any, *stream: Any, **keywords: Any) -> None:
    def put(source: Any) -> None:
        perform = partial(function, array, key, source, *stream, **keywords)
        if not isinstance(key, str):
            require_valid_index(array, key)
        chosen = _stream(array, stream[0] if stream else keywords.get("stream"))
        _assign(run, device_view(run, array)[key], source, chosen, perform)

    guarding(run, put, _as_array(run, value))


@handles(driver.device_memset)
def _memset(run: Run, function: Any, dst: Any, val: int, size: int, stream: Any = 0) -> None:
    if not is_numba_array(dst):
        call_opaquely(run, function, dst, val, size, stream)
        return
    target = View.of_bytes(device_view(run, dst).address, size, dst)
    perform = partial(function, dst, val, size, stream)
    guarding(run, memory_of(run).tape.run, Fill([target], [target], val), run.quietly(handle_of, stream), perform)


# These return nothing, so that a copy of equal numbers would pass unseen for a tool's.
handles(driver.device_to_device, driver.device_to_host, driver.host_to_device)(call_opaquely)
