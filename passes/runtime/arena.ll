; A block of a parallel loop has a tape whose chunks are cut from the caller's, its arena, and last as long as that.

define internal void @lock(ptr %tape) {
entry:
  %address = call ptr @field(ptr %tape, i64 $Tape.lock)
  br label %try
try:
  %before = atomicrmw xchg ptr %address, i64 1 acquire
  %is_ours = icmp eq i64 %before, 0
  br i1 %is_ours, label %end, label %try
end:
  ret void
}

define internal void @unlock(ptr %tape) {
  %address = call ptr @field(ptr %tape, i64 $Tape.lock)
  store atomic i64 0, ptr %address release, align 8
  ret void
}

; `irad_tape_grow` for a tape with an arena. Chunks grow slowly, as what is left of the last one is lost.
define internal ptr @cut_chunk(ptr %tape, ptr %arena, i64 %bytes) {
entry:
  %current = call ptr @get(ptr %tape, i64 $Tape.chunk)
  %at_start = icmp eq ptr %current, null
  %head = call ptr @field(ptr %tape, i64 $Tape.first_chunk)
  %link = select i1 %at_start, ptr %head, ptr %current
  %spare = load ptr, ptr %link
  %no_spare = icmp eq ptr %spare, null
  br i1 %no_spare, label %ask, label %measure
measure:
  %spare_size = call i64 @number(ptr %spare, i64 $Chunk.size)
  %fits = icmp uge i64 %spare_size, %bytes
  br i1 %fits, label %enter, label %ask
ask:
  %capacity = call i64 @number(ptr %tape, i64 $Tape.capacity)
  %eighth = lshr i64 %capacity, 3
  %usual = call i64 @llvm.umax.i64(i64 %eighth, i64 1024)
  %unit = call i64 @llvm.umax.i64(i64 %bytes, i64 8)
  %fitting = udiv i64 %usual, %unit
  %units = call i64 @llvm.umax.i64(i64 %fitting, i64 1)
  %size = mul i64 %units, %unit
  %with_header = add i64 %size, 16
  call void @lock(ptr %arena)
  %cursor = load ptr, ptr %arena
  %limit = call ptr @get(ptr %arena, i64 $Tape.end)
  %reach = getelementptr i8, ptr %cursor, i64 %with_header
  %full = icmp ugt ptr %reach, %limit
  br i1 %full, label %grow, label %cut
grow:
  %grown = call ptr @irad_tape_grow(ptr %arena, i64 %with_header)
  %failed = icmp eq ptr %grown, null
  br i1 %failed, label %fail, label %cut
cut:
  %fresh = phi ptr [%cursor, %ask], [%grown, %grow]
  %stop = getelementptr i8, ptr %fresh, i64 %with_header
  store ptr %stop, ptr %arena
  %not_taped = sub i64 0, %with_header  ; the arena counts only what is used, once the block is done
  %counted = call i64 @add(ptr %arena, i64 $Tape.earlier_bytes, i64 %not_taped)
  call void @unlock(ptr %arena)
  store ptr %spare, ptr %fresh
  call void @set_number(ptr %fresh, i64 $Chunk.size, i64 %size)
  store ptr %fresh, ptr %link
  %increased = call i64 @add(ptr %tape, i64 $Tape.capacity, i64 %size)
  br label %enter
enter:
  %chunk = phi ptr [%spare, %measure], [%fresh, %cut]
  %start = call ptr @enter_chunk(ptr %tape, ptr %chunk)
  ret ptr %start
fail:
  call void @unlock(ptr %arena)
  ret ptr null
}

; Gives the status of `kernel(a new tape, job, slot)`. The arena takes over the allocations that it keeps alive.
define i32 @irad_tape_in_arena(ptr %arena, ptr %kernel, ptr %job, ptr %slot) {
entry:
  %tape = alloca %Tape
  store %Tape zeroinitializer, ptr %tape
  %release = call ptr @get(ptr %arena, i64 $Tape.release)
  %waiting = call ptr @get(ptr %arena, i64 $Tape.frame)
  call void @set(ptr %tape, i64 $Tape.release, ptr %release)
  call void @set(ptr %tape, i64 $Tape.frame, ptr %waiting)
  call void @set(ptr %tape, i64 $Tape.arena, ptr %arena)
  %returned = call { i32 } %kernel(ptr %tape, ptr %job, ptr %slot)
  %status = extractvalue { i32 } %returned, 0
  call void @irad_tape_forget(ptr %tape)
  %taped = call i64 @irad_tape_size(ptr %tape)
  %held = call i64 @number(ptr %tape, i64 $Tape.held)
  %unchecked = call i64 @number(ptr %tape, i64 $Tape.unchecked)
  %charged = call i64 @number(ptr %tape, i64 $Tape.charged)
  call void @lock(ptr %arena)
  %all_taped = call i64 @add(ptr %arena, i64 $Tape.earlier_bytes, i64 %taped)
  %all_held = call i64 @add(ptr %arena, i64 $Tape.held, i64 %held)
  %spare = call i64 @irad_tape_budget(ptr %arena, i64 %unchecked)
  %all_charged = call i64 @add(ptr %arena, i64 $Tape.charged, i64 %charged)
  call void @unlock(ptr %arena)
  %first = call ptr @get(ptr %tape, i64 $Tape.kept_blocks)
  %keeps_none = icmp eq ptr %first, null
  br i1 %keeps_none, label %end, label %walk
walk:
  %last = phi ptr [%first, %entry], [%next, %walk]
  %next = load ptr, ptr %last
  %at_end = icmp eq ptr %next, null
  br i1 %at_end, label %hand_over, label %walk
hand_over:
  call void @lock(ptr %arena)
  call void @push(ptr %arena, i64 $Tape.kept_blocks, ptr %last)
  call void @set(ptr %arena, i64 $Tape.kept_blocks, ptr %first)
  call void @unlock(ptr %arena)
  br label %end
end:
  %refused = icmp slt i64 %spare, 0
  br i1 %refused, label %fail, label %return
return:
  ret i32 %status
fail:
  call void @irad_note_shortage(ptr %arena, ptr null)
  ret i32 -100  ; OUT_OF_MEMORY
}
