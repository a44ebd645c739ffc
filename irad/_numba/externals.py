"""What the functions of Numba's C runtime do, as far as derivatives are concerned."""

from ..passes.interface import Effect, External

_INERT = External(Effect.INERT)

EXTERNALS = {
    **{
        f"NRT_MemInfo_alloc{kind}": External(Effect.ALLOCATES)
        for kind in ("", "_safe", "_aligned", "_safe_aligned", "_dtor", "_dtor_safe")
    },
    "NRT_Allocate": External(Effect.ALLOCATES_RAW),
    "NRT_MemInfo_new_varsize": External(Effect.ALLOCATES_RESIZABLE),
    "NRT_MemInfo_new_varsize_dtor": External(Effect.ALLOCATES_RESIZABLE),
    "NRT_MemInfo_varsize_realloc": External(Effect.RESIZES),
    "NRT_MemInfo_varsize_alloc": External(Effect.REPLACES),
    **dict.fromkeys(("NRT_incref", "NRT_decref", "NRT_Free", "NRT_MemInfo_varsize_free"), _INERT),
    **{f"numba_get_{kind}_random_state": External(Effect.PRIVATE_STATE) for kind in ("np", "py", "internal")},
    **dict.fromkeys(("numba_rnd_shuffle", "numba_rnd_init"), External(Effect.INERT, writes=(0,))),
    **dict.fromkeys(("numba_frexp", "numba_frexpf"), External(Effect.INERT, writes=(1,))),
    "numba_attempt_nocopy_reshape": External(Effect.INERT, writes=(5,)),
    **dict.fromkeys(("numba_signbit", "numba_signbitf", "printf", "memcmp"), _INERT),
}
