"""Follows launches in a driver, and sorts the rest of numba-cuda's functions.

Ufuncs and reductions need nothing here: their Python code is followed down to its launches and copies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import types
from numba.cuda.args import ArgHint, In
from numba.cuda.cudadrv import devicearray, driver
from numba.cuda.cudadrv.devicearray import DeviceNDArray, DeviceNDArrayBase, DeviceRecord
from numba.cuda.dispatcher import CUDADispatcher, ForAll

from ..._capture.references import named_globals
from ..._driver.calls import follow
from ..._driver.code.rewrite import rewritten
from ..._driver.frames import here, refused
from ..._driver.opaque import call_unfollowed
from ..._driver.reach import close, reaches_tracked
from ..._driver.registry import handles, handles_instances
from ..._driver.run import Run, is_float
from ..._driver.tape.devices import DEVICE_MEMORY
from ..._driver.tape.memory import FLOATS
from ..._errors import IradError, refusal
from ..._functions.captured import current_value
from ..._tree.device_arrays import is_on_device
from .._call import problem_of
from .._device import downloaded, uploaded
from .._launch import launch
from .._numba.arrays import lies_on_device
from .._numba.configuration import Configuration, ConfiguredKernel
from .._numba.streams import handle_of
from .._plain import PlainLaunch
from .._views import Mirror, View
from .launches import Launch
from .memory import RunMemory, memory_of
from .transfers import before_host_write, device_view, guarding, link_download, link_upload

DEVICE_MEMORY.append(RunMemory)
close(CUDADispatcher, types.Type)


@handles_instances(ConfiguredKernel, ForAll)
def _launch(run: Run, configured: Any, /, *args: Any) -> None:
    guarding(run, _follow_launch, run, configured, args)


@handles(launch)
def _portable_launch(run: Run, function: Any, configured: Any, *args: Any) -> None:
    follow(configured)(*args)


def _follow_launch(run: Run, configured: Any, given: Sequence[Any]) -> None:
    memory, kernel = memory_of(run), configured.dispatcher
    if kernel not in memory.frozen:
        memory.frozen[kernel] = _variables_of(kernel)
    variables = [value for value in memory.frozen[kernel] if _is_tracked(run, value)]
    args = [arg.value if isinstance(arg, ArgHint) else arg for arg in given]
    is_empty = isinstance(configured, ForAll) and not configured.ntasks
    is_followed = not is_empty and bool(variables or any(_concerns_tape(run, leaf) for leaf in _leaves_in(args)))
    changed_globals = memory.watch(list(filter(is_on_device, memory.frozen[kernel])), is_followed)
    if not is_followed:
        configured(*given)
        changed_globals()
        return
    try:
        step, on_host = _step_of(run, Configuration.of(configured), args)
    except IradError as error:
        _launch_unfollowed(run, configured, given, memory.frozen[kernel], error)
        return
    memory.tape.launch(step)
    changed = [view for array in changed_globals() if (view := device_view(run, array)).has_floats]
    if variables or (changed and step.is_active):
        problem = f"{kernel.__name__} has differentiated data in a global or closure variable, which Numba freezes"
        outputs = [step.plain.arrays[number] for number in step.plain.outputs]
        memory.tape.block(outputs + changed, refused(problem, "Pass it as an argument."))
    _copy_back(run, step.plain, given, on_host)


def _copy_back(run: Run, plain: PlainLaunch, given: Sequence[Any], on_host: dict[int, Any]) -> None:
    for number in plain.written:
        is_returned = not isinstance(given[plain.problem.leaves[number].path[0]], In)
        if number in on_host and is_returned and on_host[number].flags.writeable:
            before_host_write(run, host := on_host[number])
            with memory_of(run).tape.on(handle_of(plain.configuration.stream)) as device:
                np.asarray(host)[...] = downloaded(device, plain.arrays[number])
            link_download(run, host, plain.arrays[number])


def _step_of(run: Run, configuration: Configuration, args: Sequence[Any]) -> tuple[Launch, dict[int, Any]]:
    """It works on device copies of the host's arrays, which are returned by the number of their leaf."""
    leaves = problem_of(configuration, args).leaves
    values = {number: leaf.of(args) for number, leaf in enumerate(leaves)}
    on_host = {number: value for number, value in values.items() if isinstance(value, np.ndarray)}
    arrays = {n: device_view(run, value) for n, value in values.items() if leaves[n].is_array and n not in on_host}
    views = {number: View.of_host(array) for number, array in on_host.items()}
    with memory_of(run).tape.on(handle_of(configuration.stream)) as device:
        staged = Mirror([view for view in views.values() if not view.overlaps_itself], device.upload)
        for number, view in views.items():
            arrays[number] = uploaded(device, np.array(on_host[number])) if view.overlaps_itself else staged[view]
    plain = PlainLaunch(replace(configuration, follow_path=run.options.follow_path), args, dict(sorted(arrays.items())))
    for number, array in on_host.items():
        link_upload(run, arrays[number], array)
    numbers = {n: cell for n, value in values.items() if leaves[n].has_floats and (cell := run.cells.get(id(value)))}
    return Launch(plain, numbers, here()), on_host


def _launch_unfollowed(run: Run, configured: Any, given: Sequence[Any], variables: list[Any], cause: IradError) -> None:
    """Nothing is known of what it writes, and it may write the numbers that were there."""
    error = refusal(f"{cause}\n\nThe driver launches {configured.dispatcher.__name__} here:", "", here(), type(cause))
    is_exposed = reaches_tracked(run, given, variables)
    call_unfollowed(run, lambda *_: configured(*given), [*given, *variables], {}, error)
    for leaf in _leaves_in([arg.value if isinstance(arg, ArgHint) else arg for arg in given]) if is_exposed else ():
        if isinstance(leaf, np.ndarray) and is_float(leaf):
            run.tape.block([run.memory.track(leaf)], error)
        elif lies_on_device(leaf) and (view := device_view(run, leaf)).has_floats:
            memory_of(run).tape.block([view], error)


def _leaves_in(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from _leaves_in(value) if isinstance(value, tuple) else [value]


def _concerns_tape(run: Run, value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return run.memory.guarded(value) is not None
    if lies_on_device(value):
        return bool(memory_of(run).known(device_view(run, value)))
    return reaches_tracked(run, value)


def _is_tracked(run: Run, value: Any) -> bool:
    memory = memory_of(run)
    if lies_on_device(value):
        memory.use(view := device_view(run, value))
        return memory.tape.stretches.is_tracked(view)
    return run.memory.place(value) is not None


def _variables_of(kernel: Any) -> list[Any]:
    """The numbers and arrays that it and its callees name as globals or closure variables."""
    functions, found = [kernel.py_func], []
    for function in functions:
        cells = [current_value(function, name) for name in function.__code__.co_freevars]
        named = [*cells, *(function.__defaults__ or ()), *named_globals(function.__code__, function.__globals__)]
        for value in _leaves_in(named):
            if isinstance(value, (*FLOATS, np.ndarray)) or is_on_device(value):
                found.append(value)
            elif isinstance(callee := getattr(value, "py_func", value), FunctionType) and callee not in functions:
                functions.append(callee)
    return found


def _members(owner: type, names: str) -> list[Any]:
    """The functions behind its methods and properties."""
    members = (vars(owner)[name] for name in names.split())
    return [getattr(member, "fget", None) or getattr(member, "func", member) for member in members]


@handles(
    *_members(CUDADispatcher, "__getitem__ configure forall specialize"),
    *_members(DeviceNDArrayBase, "__init__ bind split squeeze view nbytes _numba_type_ _default_stream"),
    *_members(DeviceNDArray, "is_c_contiguous is_f_contiguous flags __len__ reshape ravel"),
    *_members(DeviceRecord, "__init__ flags"),
    *(cuda.device_array, cuda.device_array_like, cuda.pinned_array_like, cuda.mapped_array_like, cuda.pinned),
    *(cuda.is_cuda_array, cuda.from_cuda_array_interface, cuda.synchronize, devicearray.is_cuda_ndarray),
    ArgHint.__init__,
)
def _moves_no_numbers(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return run.quietly(function, *args, **keywords)


@handles(cuda.as_cuda_array)
def _as_cuda_array(run: Run, function: Any, obj: Any, sync: bool = True) -> Any:
    alias = run.quietly(function, obj, sync)
    if isinstance(obj, np.ndarray):
        raise run.fail(_mapping_error())
    run.quietly(device_view, run, obj)
    return alias


@handles(cuda.mapped)
def _mapped(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    raise run.fail(_mapping_error())


def _mapping_error() -> IradError:
    problem = "this gives host memory a second name on the device, where irad cannot follow it"
    return refused(problem, "Pass the NumPy array, or one from cuda.mapped_array, to the kernel itself.")


@handles(*_members(DeviceNDArrayBase, "T transpose"), DeviceNDArray.__array__)
def _follow_method(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return run.quietly(rewritten, function)(*args, **keywords)


class _Interface(dict[str, Any]):
    """A `__cuda_array_interface__`. It may be handed on, but its address is not for the driver to read."""

    array: Any

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(key)


@handles(*_members(DeviceNDArrayBase, "__cuda_array_interface__"))
def _interface(run: Run, function: Any, array: Any) -> Any:
    interface = _Interface(run.quietly(function, array))
    interface.array = array
    return interface


@handles(_Interface.__getitem__)
def _read_interface(run: Run, function: Any, interface: _Interface, key: str) -> Any:
    if key == "data":
        _refuse_address(run, interface.array)
    return function(interface, key)


@handles(*_members(DeviceNDArrayBase, "device_ctypes_pointer as_cuda_arg"), "torch:Tensor.data_ptr")
def _address_of_array(run: Run, function: Any, array: Any) -> Any:
    _refuse_address(run, array)
    return run.quietly(function, array)


@handles(*_members(driver.MemoryPointer, "device_ctypes_pointer"))
def _address_of_memory(run: Run, function: Any, memory: Any) -> Any:
    pointer = run.quietly(function, memory)
    if any(
        stretch.number_types for stretch in memory_of(run).known(View.of_bytes(pointer.value or 0, memory.size, None))
    ):
        raise run.fail(_address_error())
    return pointer


def _refuse_address(run: Run, array: Any) -> None:
    if run.memory.place(array):
        raise run.fail(_address_error())


def _address_error() -> IradError:
    return refused("this hands out the address of differentiated data, where irad cannot follow it")
