"""Arrays on a GPU as leaves of trees: numba-cuda's and CuPy's. Their copies and zeros are made on the device."""

import sys
from functools import lru_cache
from typing import Any

import numpy as np


def is_on_device(value: Any) -> bool:
    """Of any library, PyTorch too. Mapped and managed arrays count as NumPy's, which they also are."""
    if not _has_interface(type(value)):  # type: ignore[arg-type]
        return False
    if hasattr(type(value), "__cuda_ndarray__"):
        return True
    if hasattr(type(value), "is_cuda"):  # PyTorch withholds the interface of a tensor that requires a gradient
        return bool(value.is_cuda)
    try:  # JAX's arrays have the property wherever they are
        return all(hasattr(value, name) for name in ("dtype", "shape", "__cuda_array_interface__"))
    except (TypeError, RuntimeError):
        return False


@lru_cache(maxsize=4096)
def _has_interface(kind: type) -> bool:
    classes = type.__dict__["__mro__"].__get__(kind)  # runs no code of a metaclass
    return np.ndarray not in classes and any("__cuda_array_interface__" in vars(base) for base in classes)


def is_numba_array(value: Any) -> bool:
    return is_on_device(value) and hasattr(value, "__cuda_ndarray__")


def cupy_of(value: Any) -> Any:
    """The module, if the value is one of its arrays."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(value, cupy.ndarray) else None


def dtype_of(array: Any) -> np.dtype[Any]:
    """PyTorch has dtypes of its own, and names NumPy's only in the interface."""
    is_tensor = not isinstance(array.dtype, np.dtype)
    dtype: np.dtype[Any] = np.dtype(array.detach().__cuda_array_interface__["typestr"] if is_tensor else array.dtype)
    return dtype


def uploaded(numbers: Any, dtype: Any) -> Any:
    from numba import cuda

    return cuda.to_device(np.array(numbers, dtype))


def zeros_on_device(model: Any) -> Any:
    from numba import cuda
    from numba.cuda.cudadrv.driver import device_memset

    zeros = cuda.device_array_like(model)
    if zeros.size:
        device_memset(zeros, 0, zeros.nbytes)
    return zeros


def copy_on_device(array: Any, order: str = "K") -> Any:
    from numba import cuda

    if order == "K":
        copy = cuda.device_array_like(array, array.stream)
    else:
        copy = cuda.device_array(array.shape, array.dtype, order=order, stream=array.stream)
    assign_on_device(copy, array)
    return copy


def assign_on_device(target: Any, source: Any) -> None:
    """`target[...] = source`, for a target of any library, and a source on either side."""
    from numba import cuda

    target = target if is_numba_array(target) else cuda.as_cuda_array(target)
    if not is_on_device(source):
        source = uploaded(np.broadcast_to(source, target.shape), target.dtype)
    is_dense = target.is_c_contiguous() or target.is_f_contiguous()
    if is_dense and is_numba_array(source) and (source.dtype, source.strides) == (target.dtype, target.strides):
        target.copy_to_device(source)
    elif target.size:
        target[(slice(None),) * target.ndim] = source


def flat_on_device(array: Any) -> Any:
    """A view if the array is in C order."""
    return (array if array.is_c_contiguous() else copy_on_device(array, "C")).reshape(array.size)
