"""What the functions of Numba's C runtime do, as far as derivatives are concerned."""

from dataclasses import replace

from ..passes.interface import EXTENT, RANDOM_EXTENT, Effect, External, ReplayPolicy
from .imitations import IMITATIONS

_INERT = External(Effect.INERT)
_CHANGE_CONTAINERS = (
    "list_new list_append list_setitem list_delitem list_delete_slice dict_new_sized dict_insert dict_delitem dict_iter"
)
_READ_CONTAINERS = (
    "list_base_ptr list_size_address list_allocated list_is_mutable list_set_is_mutable list_set_method_table "
    "dict_length dict_iter_sizeof dict_set_method_table"
)
_WALK_DICTS = tuple(f"numba_dict_{name}" for name in ("iter", "iter_sizeof", "iter_next", "popitem"))

PLAIN_ALLOCATORS = frozenset(f"NRT_MemInfo_alloc{kind}" for kind in ("", "_safe", "_aligned", "_safe_aligned"))
RANDOM_STATES = tuple((f"numba_get_{kind}_random_state", 2520) for kind in ("np", "py", "internal"))
"""With the size of `rnd_state_t`."""

_KNOWN = {
    **dict.fromkeys(
        (*PLAIN_ALLOCATORS, "NRT_MemInfo_alloc_dtor", "NRT_MemInfo_alloc_dtor_safe"), External(Effect.ALLOCATES)
    ),
    "NRT_Allocate": External(Effect.ALLOCATES_RAW),
    "NRT_MemInfo_new_varsize": External(Effect.ALLOCATES_RESIZABLE),
    "NRT_MemInfo_new_varsize_dtor": External(Effect.ALLOCATES_RESIZABLE),
    "NRT_MemInfo_varsize_realloc": External(Effect.RESIZES),
    "NRT_MemInfo_varsize_alloc": External(Effect.REPLACES),
    **dict.fromkeys(("NRT_incref", "NRT_decref", "NRT_Free", "NRT_MemInfo_varsize_free"), _INERT),
    **{symbol: External(Effect.PRIVATE_STATE) for symbol, _ in RANDOM_STATES},
    **dict.fromkeys(("numba_rnd_shuffle", "numba_rnd_init"), External(Effect.INERT, writes=(0,))),
    **dict.fromkeys(("numba_frexp", "numba_frexpf"), External(Effect.INERT, writes=(1,))),
    "irad.adopt": External(Effect.ALLOCATES_RESIZABLE),
    "irad.resized": External(Effect.RESIZES),
    # `containers` notes what these store.
    **{f"numba_{name}": External(Effect.INERT, writes=(0,)) for name in _CHANGE_CONTAINERS.split()},
    **{f"numba_{name}": _INERT for name in _READ_CONTAINERS.split()},
    "numba_dict_lookup": External(Effect.INERT, writes=(3,)),
    "numba_dict_popitem": External(Effect.INERT, writes=(0, 1, 2)),
    "numba_dict_iter_next": External(Effect.INERT, writes=(0, 1, 2)),
    "numba_attempt_nocopy_reshape": External(Effect.INERT, writes=(5,)),
    **dict.fromkeys(("numba_signbit", "numba_signbitf", "printf", "memcmp", EXTENT, RANDOM_EXTENT), _INERT),
}
EXTERNALS = {
    name: replace(
        each,
        replay_policy=ReplayPolicy.SKIPPED if name == "printf" else ReplayPolicy.RUNS,
        imitation=IMITATIONS.get(name),
        keeps_items=name.startswith(("numba_list_", "numba_dict_")) and name not in _WALK_DICTS,
        keys=(1,) if name in ("numba_dict_lookup", "numba_dict_insert") else (),
        lends_items=name in _WALK_DICTS,
    )
    for name, each in _KNOWN.items()
}
