"""Numba's own functions that irad calls, or lowers in another way."""

from collections.abc import Callable
from typing import Any

from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.np import linalg
from numba.np.ufunc import parallel
from numba.typed import dictobject, listobject

Intrinsic = _Intrinsic
launch_threads = parallel._launch_threads
singular_values_of = linalg._compute_singular_values
vector_norm = linalg._oneD_norm_2

make_list = listobject._make_list
list_append = listobject._list_append
list_getitem = listobject._list_getitem
list_setitem = listobject._list_setitem
list_delitem = listobject._list_delitem
list_delete_slice = listobject._list_delete_slice
make_dict = dictobject._make_dict
dict_insert = dictobject._dict_insert
dict_lookup = dictobject._dict_lookup
dict_popitem = dictobject._dict_popitem


def typer_of(intrinsic: _Intrinsic) -> Callable[..., Any]:
    typer: Callable[..., Any] = intrinsic._defn
    return typer


def typed_globals() -> dict[object, Any]:
    """Numba's types of global values, by weak references to those."""
    known: dict[object, Any] = cpu_target.typing_context._globals
    return known


def overload_of(template: Any) -> Callable[..., Any] | None:
    """The function under `@overload`."""
    return getattr(template, "_overload_func", None)


def jit_options_of(template: Any) -> dict[str, Any]:
    return dict(template._jit_options)
