"""Other libraries' arrays as leaves of trees: PyTorch's, JAX's, those on a device. None of them is imported."""

import re
from typing import Any

import numpy as np

from .._errors import IradError, refusal
from .device_arrays import copy_on_device, cupy_of, is_numba_array, uploaded, zeros_on_device

_FLOAT_NAME = re.compile("float|complex", re.IGNORECASE)


def is_foreign_array(value: Any) -> bool:
    """NumPy's arrays count if their dtype is another library's float, such as bfloat16."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "V" and not value.dtype.names and has_float_dtype(value)
    return not isinstance(value, type) and hasattr(value, "dtype") and hasattr(value, "shape")


def has_float_dtype(array: Any) -> bool:
    return _FLOAT_NAME.search(str(array.dtype)) is not None


def _is_tensor(array: Any) -> bool:
    return hasattr(array, "new_tensor")


def on_host(leaf: Any) -> Any:
    """The numbers of any leaf as a NumPy array, which may share its memory. Floats that NumPy lacks become float32."""
    if not is_foreign_array(leaf):
        return np.asarray(leaf)
    try:
        if _is_tensor(leaf):
            is_native = leaf.element_size() >= 4 or str(leaf.dtype) == "torch.float16"
            return (leaf if is_native else leaf.float()).numpy(force=True)
        if cupy_of(leaf):
            return leaf.get()
        array = leaf.copy_to_host() if hasattr(leaf, "copy_to_host") else np.asarray(leaf)
    except (TypeError, RuntimeError) as error:
        raise _unsupported("read the numbers of", leaf) from error
    if array.shape != tuple(leaf.shape) or array.dtype.kind == "O":
        raise _unsupported("read the numbers of", leaf)
    return array.astype(np.float32) if is_foreign_array(array) else array


def like(model: Any, numbers: Any) -> Any:
    """A NumPy array's numbers in an array of the library, dtype and device of a foreign one."""
    if _is_tensor(model):
        return model.new_tensor(numbers)
    if isinstance(model, np.ndarray | np.generic):
        return numbers.astype(model.dtype)
    if is_numba_array(model):
        return uploaded(numbers, model.dtype)
    if cupy := cupy_of(model):
        return cupy.asarray(numbers, model.dtype)
    if not hasattr(model, "__array_namespace__"):
        raise _unsupported("make", model)
    return model.__array_namespace__().asarray(numbers, dtype=model.dtype, device=getattr(model, "device", None))


def zeros_of(model: Any) -> Any:
    if is_numba_array(model):
        return zeros_on_device(model)
    if cupy := cupy_of(model):
        return cupy.zeros_like(model)
    return model.new_zeros(model.shape) if _is_tensor(model) else like(model, np.zeros(model.shape, np.float32))


def detached(array: Any) -> Any:
    """A copy that its library's own differentiation does not connect with the original."""
    if is_numba_array(array):
        return copy_on_device(array)
    if cupy_of(array):
        return array.copy("K")
    return array.detach().clone() if _is_tensor(array) else like(array, on_host(array).copy())


def _unsupported(action: str, array: Any) -> IradError:
    return refusal(
        f"irad cannot {action} an array of type {type(array).__name__}",
        "Convert it to a NumPy array first, or call that library's own function on each leaf with irad.tree_map.",
        None,
    )
