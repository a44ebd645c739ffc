"""numba-cuda's device arrays, to and from plain addresses."""

from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import devicearray, driver

from .._views import View


def lies_on_device(value: Any) -> bool:
    """Mapped and managed arrays count as NumPy's, which they also are."""
    return not isinstance(value, np.ndarray) and bool(cuda.is_cuda_array(value))


def view_of(array: Any) -> View | None:
    """None for an array that is not on the device."""
    if not devicearray.is_cuda_ndarray(array):
        array = array.detach() if getattr(array, "requires_grad", False) else array  # PyTorch would not say where it is
        if not cuda.is_cuda_array(array):
            return None
        array = cuda.as_cuda_array(array)
    return View(array.device_ctypes_pointer.value or 0, array.shape, tuple(array.strides), array.dtype, array)


def pointer_to(view: View) -> Any:
    address = driver.binding.CUdeviceptr(view.address)
    return driver.MemoryPointer(cuda.current_context(), address, view.span.size, view.owner)


def device_array(view: View, stream: Any) -> Any:
    return devicearray.DeviceNDArray(view.shape, view.strides, view.dtype, stream, pointer_to(view))


def require_valid_index(array: Any, key: Any) -> None:
    """Raises numba-cuda's own error, without touching the device."""
    array._dummy[key]
