; Follows the program's allocations: keeps them alive, and hands the shadows of freed ones to later ones.

define internal void @hold(ptr %tape, i64 %list, ptr %block, ptr %handle) alwaysinline {
  %count = atomicrmw add ptr %handle, i64 1 monotonic
  call void @set(ptr %block, i64 $Block.handle, ptr %handle)
  call void @push(ptr %tape, i64 %list, ptr %block)
  ret void
}

; Drops the references that one of the lists of blocks holds.
define void @irad_tape_release(ptr %tape, i64 %list) {
entry:
  %release = call ptr @get(ptr %tape, i64 $Tape.release)
  %first = call ptr @get(ptr %tape, i64 %list)
  br label %test
test:
  %block = phi ptr [%first, %entry], [%next, %body]
  %done = icmp eq ptr %block, null
  br i1 %done, label %end, label %body
body:
  %handle = call ptr @get(ptr %block, i64 $Block.handle)
  call void %release(ptr %handle)
  %next = load ptr, ptr %block
  br label %test
end:
  ret void
}

define ptr @irad_tape_keep(ptr %tape, ptr %handle) {
entry:
  %absent = icmp eq ptr %handle, null
  br i1 %absent, label %skip, label %claim
claim:
  %size = call i64 @number(ptr %handle, i64 $Handle.size)
  %bytes = add i64 %size, 96  ; the handle, and the allocator's own
  %spare = call i64 @irad_tape_budget(ptr %tape, i64 %bytes)
  %refused = icmp slt i64 %spare, 0
  br i1 %refused, label %fail, label %allocate
allocate:
  %held = call i64 @add(ptr %tape, i64 $Tape.held, i64 %bytes)
  %charged = call i64 @add(ptr %tape, i64 $Tape.charged, i64 %bytes)
  %block = call ptr @irad_shadow_scratch(ptr %tape, i64 16)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %end, label %link
link:
  call void @hold(ptr %tape, i64 $Tape.kept_blocks, ptr %block, ptr %handle)
  br label %end
end:
  ret ptr %block
skip:
  ret ptr %tape
fail:
  ret ptr null
}

; Frees the allocations that only the tape still holds, and lists their shadows for reuse. It looks at the newest
; few, and at all whenever their number has doubled.
define internal void @collect(ptr %tape) {
entry:
  %length = call i64 @number(ptr %tape, i64 $Tape.live_count)
  %threshold = call i64 @number(ptr %tape, i64 $Tape.collect_at)
  %thorough = icmp uge i64 %length, %threshold
  %budget = select i1 %thorough, i64 %length, i64 12
  %head = call ptr @field(ptr %tape, i64 $Tape.live_blocks)
  br label %test
test:
  %link = phi ptr [%head, %entry], [%block, %look], [%link, %retire]
  %left = phi i64 [%budget, %entry], [%fewer, %look], [%fewer, %retire]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  %spent = icmp eq i64 %left, 0
  %done = or i1 %at_end, %spent
  br i1 %done, label %end, label %look
look:
  %fewer = sub i64 %left, 1
  %handle = call ptr @get(ptr %block, i64 $Block.handle)
  %references = load atomic i64, ptr %handle acquire, align 8
  %ours = call i64 @number(ptr %block, i64 $Block.references)
  %unused = icmp eq i64 %references, %ours
  br i1 %unused, label %retire, label %test
retire:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  call void @push(ptr %tape, i64 $Tape.free_blocks, ptr %block)
  %shorter = call i64 @add(ptr %tape, i64 $Tape.live_count, i64 -1)
  %release = call ptr @get(ptr %tape, i64 $Tape.release)
  call void %release(ptr %handle)
  br label %test
end:
  %remaining = call i64 @number(ptr %tape, i64 $Tape.live_count)
  %twice = shl i64 %remaining, 1
  %renewed = select i1 %thorough, i64 %twice, i64 %threshold
  call void @set_number(ptr %tape, i64 $Tape.collect_at, i64 %renewed)
  ret void
}

define internal ptr @reuse(ptr %tape, i64 %bytes) {
entry:
  %head = call ptr @field(ptr %tape, i64 $Tape.free_blocks)
  br label %test
test:
  %link = phi ptr [%head, %entry], [%block, %look]
  %left = phi i64 [32, %entry], [%fewer, %look]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  %spent = icmp eq i64 %left, 0
  %done = or i1 %at_end, %spent
  br i1 %done, label %none, label %look
look:
  %fewer = sub i64 %left, 1
  %size = call i64 @number(ptr %block, i64 $Block.size)
  %fits = icmp eq i64 %size, %bytes
  br i1 %fits, label %found, label %test
found:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  %sharers = call i64 @add(ptr %block, i64 $Block.sharers, i64 1)
  ret ptr %block
none:
  ret ptr null
}

; With `references` zero, the shadow is never reused.
define ptr @irad_shadow_allocate(ptr %tape, ptr %handle, i64 %bytes, i64 %references) {
entry:
  %absent = icmp eq ptr %handle, null
  br i1 %absent, label %fail, label %choose
choose:
  %charged = call i64 @add(ptr %tape, i64 $Tape.charged, i64 %bytes)
  %pooled = icmp ne i64 %references, 0
  br i1 %pooled, label %search, label %create
search:
  call void @collect(ptr %tape)
  %used = call ptr @reuse(ptr %tape, i64 %bytes)
  %missing = icmp eq ptr %used, null
  br i1 %missing, label %create, label %track
create:
  %with_block = add i64 %bytes, 64
  %fresh = call ptr @irad_shadow_scratch(ptr %tape, i64 %with_block)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %describe
describe:
  %memory = getelementptr i8, ptr %fresh, i64 64
  call void @set_number(ptr %fresh, i64 $Block.size, i64 %bytes)
  call void @set(ptr %fresh, i64 $Block.data, ptr %memory)
  br i1 %pooled, label %track, label %untracked
track:
  %block = phi ptr [%used, %search], [%fresh, %describe]
  call void @set_number(ptr %block, i64 $Block.references, i64 %references)
  call void @hold(ptr %tape, i64 $Tape.live_blocks, ptr %block, ptr %handle)
  %longer = call i64 @add(ptr %tape, i64 $Tape.live_count, i64 1)
  ret ptr %block
untracked:
  ret ptr %fresh
fail:
  ret ptr null
}

; The reverse of an allocation: hands the shadow back, zeroed, to the allocation that had it before.
define void @irad_shadow_clear(ptr %tape, ptr %block) {
entry:
  %sharers = call i64 @number(ptr %block, i64 $Block.sharers)
  %shared = icmp ne i64 %sharers, 0
  %waiting = call ptr @get(ptr %tape, i64 $Tape.frame)
  %repeats = icmp ne ptr %waiting, null
  %needed = or i1 %shared, %repeats
  br i1 %needed, label %count, label %end
count:
  %fewer = call i64 @add(ptr %block, i64 $Block.sharers, i64 -1)
  br label %clear
clear:
  %each = phi ptr [%block, %count], [%tangent, %clear]
  %memory = call ptr @get(ptr %each, i64 $Block.data)
  %bytes = call i64 @number(ptr %each, i64 $Block.size)
  call void @clear(ptr %tape, ptr %memory, i64 %bytes)
  %tangent = call ptr @get(ptr %each, i64 $Block.tangent)
  %last = icmp eq ptr %tangent, null
  br i1 %last, label %end, label %clear
end:
  ret void
}

; If two tapes hold one allocation, each would wait for the other to let go. So the inner one goes first.
define internal void @discount_hold(ptr %tape, ptr %inner) {
entry:
  %newest = call ptr @get(ptr %tape, i64 $Tape.live_blocks)
  %none = icmp eq ptr %newest, null
  br i1 %none, label %end, label %compare
compare:
  %ours = call ptr @get(ptr %newest, i64 $Block.handle)
  %theirs = call ptr @get(ptr %inner, i64 $Block.handle)
  %same = icmp eq ptr %ours, %theirs
  br i1 %same, label %discount, label %end
discount:
  %more = call i64 @add(ptr %inner, i64 $Block.references, i64 1)
  br label %end
end:
  ret void
}

; In an outer forward sweep, the shadow of an inner derivative's block. It is reused and cleared along with that one.
define ptr @irad_shadow_tangent(ptr %tape, ptr %block, i64 %bytes) {
entry:
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %fail, label %look
look:
  call void @discount_hold(ptr %tape, ptr %block)
  %known = call ptr @get(ptr %block, i64 $Block.tangent)
  %missing = icmp eq ptr %known, null
  br i1 %missing, label %create, label %found
found:
  ret ptr %known
create:
  %fresh = call ptr @irad_shadow_allocate(ptr %tape, ptr %block, i64 %bytes, i64 0)
  call void @set(ptr %block, i64 $Block.tangent, ptr %fresh)
  ret ptr %fresh
fail:
  ret ptr null
}

; Starts with the free blocks that an earlier forward sweep has bequeathed, from the cell that the caller has put them in.
define ptr @irad_tape_inherit(ptr %tape, ptr %cell) {
  %blocks = load ptr, ptr %cell
  call void @set(ptr %tape, i64 $Tape.free_blocks, ptr %blocks)
  ret ptr %tape
}

; Ends a forward sweep whose reverse sweep comes later: lets go of its allocations, and returns the free blocks. A later
; tape may use these, if it is reversed first and this one lasts as long.
define ptr @irad_tape_bequeath(ptr %tape) {
  call void @set_number(ptr %tape, i64 $Tape.collect_at, i64 0)
  call void @collect(ptr %tape)
  %blocks = call ptr @get(ptr %tape, i64 $Tape.free_blocks)
  call void @irad_tape_forget(ptr %tape)
  ret ptr %blocks
}

; Lets no later allocation have the shadow of an earlier one.
define void @irad_tape_forget(ptr %tape) {
  call void @irad_tape_release(ptr %tape, i64 $Tape.live_blocks)
  call void @set(ptr %tape, i64 $Tape.live_blocks, ptr null)
  call void @set(ptr %tape, i64 $Tape.free_blocks, ptr null)
  call void @set_number(ptr %tape, i64 $Tape.live_count, i64 0)
  call void @set_number(ptr %tape, i64 $Tape.collect_at, i64 0)
  ret void
}
