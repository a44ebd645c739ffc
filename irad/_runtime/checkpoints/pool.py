"""Allocates arrays so that a replay finds each at the address, and with the shadow, that it had the first time.

A slot is an allocation of Numba's that the pool holds a reference to. The choice of one depends only on which are in
use, and snapshots include that: it is the first free slot of its size, and a new slot comes after all others. So no
pointer ever needs correcting. A slot that the reverse sweep will read is pinned until its scope ends.
"""

from ...passes.checkpoint.protocol import Traits
from .records import (
    BLOCK,
    BUCKET,
    SLOT,
    Block,
    Bucket,
    Handle,
    Loop,
    Run,
    Slot,
    calloc,
    discard_pages,
    free,
    memset,
    native,
    new_handle,
    release_handle,
    tape_budget,
)

_KEPT, _REPEATED, _SHADOWED, _WIDE = map(int, (Traits.KEPT, Traits.REPEATED, Traits.SHADOWED, Traits.WIDE))
_ALIGNMENT = 64
_OVERHEAD = 192  # of a handle and its slot
_LARGEST = 1 << 60


@native
def slot_of(handle: int) -> int:
    return int(Handle(handle).data + Handle(handle).size - SLOT)


@native
def shadow_scale(traits: int) -> int:
    return 2 if traits & _WIDE else 1


@native
def bucket_for(run: int, size: int, traits: int) -> int:
    """Sizes are rounded up to four significant bits, so that arrays which grow a little at a time share slots."""
    traits &= _KEPT | _WIDE
    step = 16
    while size > 16 * step and step < _LARGEST // 16:
        step *= 2
    capacity, bucket = (size + step - 1) & -step, Run(run).buckets
    while bucket and (Bucket(bucket).capacity != capacity or Bucket(bucket).traits != traits):
        bucket = Bucket(bucket).next
    if bucket:
        return int(bucket)
    bucket = calloc(1, BUCKET)
    if bucket:
        Bucket(bucket).capacity, Bucket(bucket).traits = capacity, traits
        Bucket(bucket).next, Run(run).buckets = Run(run).buckets, bucket
    return int(bucket)


@native
def free_slot(bucket: int) -> int:
    """Kept slots stay pinned, so their search goes on from where it last stopped."""
    slot = Bucket(bucket).cursor if Bucket(bucket).traits & _KEPT else Bucket(bucket).first
    while slot and (Slot(slot).pin or Handle(Slot(slot).handle).references > 1):
        slot = Slot(slot).next
    Bucket(bucket).cursor, Bucket(bucket).is_in_use = slot, True
    return int(slot)


@native
def new_slot(run: int, bucket: int) -> int:
    size = Bucket(bucket).capacity + SLOT
    handle = new_handle(size, _ALIGNMENT) if 0 < size < _LARGEST and tape_budget(Run(run).tape, size) >= 0 else 0
    if not handle:
        return 0
    Handle(handle).owner = run  # a field that only a destructor would read
    slot = slot_of(handle)
    memset(slot, 0, SLOT)
    Slot(slot).handle, Slot(slot).older, Run(run).slots = handle, Run(run).slots, slot
    if Bucket(bucket).last:
        Slot(Bucket(bucket).last).next = slot
    else:
        Bucket(bucket).first = slot
    Bucket(bucket).last = slot
    return int(slot)


@native
def pin(run: int, slot: int) -> None:
    traits = Slot(slot).traits
    if traits & _KEPT and not Slot(slot).pin and Handle(Slot(slot).handle).references > 1:
        Slot(slot).pin = Loop(Run(run).scope).depth + 1
        if traits & _REPEATED:
            copies = 1 + shadow_scale(traits) if traits & _SHADOWED else 1
            Run(run).charged += (Handle(Slot(slot).handle).size + _OVERHEAD) * copies


@native
def repin(run: int, depth: int) -> None:
    """Unpins for the scopes deeper than `depth`, and has the current scope pin what is in use."""
    slot, bucket = Run(run).slots, Run(run).buckets
    while slot:
        if Slot(slot).pin > depth + 1:
            Slot(slot).pin = 0
        if depth == Loop(Run(run).scope).depth:
            pin(run, slot)
        slot = Slot(slot).older
    while bucket:
        Bucket(bucket).cursor = Bucket(bucket).first
        bucket = Bucket(bucket).next


@native
def note_use(run: int) -> None:
    """At the start of a segment of an outermost loop."""
    bucket = Run(run).buckets
    while bucket:
        slot = Bucket(bucket).first
        while slot and not Slot(slot).pin and Handle(Slot(slot).handle).references == 1:
            slot = Slot(slot).next
        Bucket(bucket).is_in_use, bucket = slot != 0, Bucket(bucket).next


@native
def trim(run: int, with_shadows: int) -> None:
    """Gives the system the pages of the sizes that the segment did not use, as arrays that grow leave many behind.

    Their shadows are only sure to be zero if the segment has just been reversed.
    """
    address = Run(run).buckets
    while address:
        bucket, slot = Bucket(address), Bucket(address).first
        if bucket.is_in_use:
            bucket.has_data, bucket.has_shadows = True, bucket.has_shadows | with_shadows
        elif bucket.has_data or bucket.has_shadows & with_shadows:
            while slot:
                discard_pages(Handle(Slot(slot).handle).data, bucket.capacity)
                if with_shadows and Slot(slot).shadow:
                    discard_pages(Block(Slot(slot).shadow).data, Block(Slot(slot).shadow).size)
                slot = Slot(slot).next
            bucket.has_data, bucket.has_shadows = False, bucket.has_shadows & ~with_shadows
        address = bucket.next


@native
def shadow_of(run: int, handle: int) -> int:
    """A block as the tape's runtime has them. It counts as shared, so that reversing each allocation clears it."""
    slot = slot_of(handle)
    size = (Handle(handle).size - SLOT) * shadow_scale(Slot(slot).traits)
    if Slot(slot).shadow:
        return int(Slot(slot).shadow)
    block = calloc(1, BLOCK + _ALIGNMENT + size) if tape_budget(Run(run).tape, size) >= 0 else 0
    if block:
        Block(block).data = (block + BLOCK + _ALIGNMENT) & -_ALIGNMENT
        Block(block).size, Block(block).sharers = size, _LARGEST
        Slot(slot).shadow = block
    return int(Slot(slot).shadow)


@native
def close_pool(run: int) -> None:
    while Run(run).slots:
        slot, Run(run).slots = Run(run).slots, Slot(Run(run).slots).older
        free(Slot(slot).shadow)
        Handle(Slot(slot).handle).owner = 0
        release_handle(Slot(slot).handle)
    while Run(run).buckets:
        bucket, Run(run).buckets = Run(run).buckets, Bucket(Run(run).buckets).next
        free(bucket)
