; A tape is a list of chunks that only grows during a call.

; The bytes taped, shadows aside.
define i64 @irad_tape_size(ptr %tape) {
  %cursor = load ptr, ptr %tape
  %chunk = call ptr @get(ptr %tape, i64 $Tape.chunk)
  %start = getelementptr i8, ptr %chunk, i64 16
  %from = ptrtoint ptr %start to i64
  %to = ptrtoint ptr %cursor to i64
  %span = sub i64 %to, %from
  %unused = icmp eq ptr %chunk, null
  %bytes = select i1 %unused, i64 0, i64 %span
  %earlier = call i64 @number(ptr %tape, i64 $Tape.earlier_bytes)
  %total = add i64 %earlier, %bytes
  ret i64 %total
}

; With the shadows, and the allocations that it keeps alive.
define i64 @irad_tape_footprint(ptr %tape) {
  %taped = call i64 @irad_tape_size(ptr %tape)
  %held = call i64 @number(ptr %tape, i64 $Tape.held)
  %total = add i64 %taped, %held
  ret i64 %total
}

define internal ptr @enter_chunk(ptr %tape, ptr %chunk) alwaysinline {
  %taped = call i64 @irad_tape_size(ptr %tape)
  call void @set_number(ptr %tape, i64 $Tape.earlier_bytes, i64 %taped)
  %start = getelementptr i8, ptr %chunk, i64 16
  %room = call i64 @number(ptr %chunk, i64 $Chunk.size)
  %end = getelementptr i8, ptr %start, i64 %room
  call void @set(ptr %tape, i64 $Tape.chunk, ptr %chunk)
  call void @set(ptr %tape, i64 $Tape.end, ptr %end)
  ret ptr %start
}

; Moves on to a chunk with room for `bytes`, and returns its start. The caller sets the cursor.
define ptr @irad_tape_grow(ptr %tape, i64 %bytes) {
entry:
  %arena = call ptr @get(ptr %tape, i64 $Tape.arena)
  %has_arena = icmp ne ptr %arena, null
  br i1 %has_arena, label %cut, label %own
cut:
  %piece = call ptr @cut_chunk(ptr %tape, ptr %arena, i64 %bytes)
  ret ptr %piece
own:
  %current = call ptr @get(ptr %tape, i64 $Tape.chunk)
  %at_start = icmp eq ptr %current, null
  %head = call ptr @field(ptr %tape, i64 $Tape.first_chunk)
  %link = select i1 %at_start, ptr %head, ptr %current
  %spare = load ptr, ptr %link
  %no_spare = icmp eq ptr %spare, null
  br i1 %no_spare, label %inspect, label %measure
measure:
  %spare_size = call i64 @number(ptr %spare, i64 $Chunk.size)
  %fits = icmp uge i64 %spare_size, %bytes
  br i1 %fits, label %enter, label %drop
drop:
  %after_spare = load ptr, ptr %spare
  store ptr %after_spare, ptr %link
  call void @free(ptr %spare)
  %lost = sub i64 0, %spare_size
  %reduced = call i64 @add(ptr %tape, i64 $Tape.capacity, i64 %lost)
  br label %inspect
inspect:
  %governor = call ptr @get(ptr %tape, i64 $Tape.governor)
  %unlimited = icmp eq ptr %governor, null
  br i1 %unlimited, label %allocate, label %ask
ask:
  %governed = call ptr @get(ptr %tape, i64 $Tape.run)
  %allowed = call i64 %governor(ptr %governed, i64 %bytes)
  %refused = icmp eq i64 %allowed, 0
  br i1 %refused, label %fail, label %allocate
allocate:
  %longest = phi i64 [33554432, %inspect], [%allowed, %ask]
  %capacity = call i64 @number(ptr %tape, i64 $Tape.capacity)
  %doubled = call i64 @llvm.umax.i64(i64 %capacity, i64 512)
  %usual = call i64 @llvm.umin.i64(i64 %doubled, i64 %longest)
  %size = call i64 @llvm.umax.i64(i64 %usual, i64 %bytes)
  %with_header = add i64 %size, 16
  %fresh = call ptr @irad_tape_malloc(ptr %tape, i64 %with_header)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %insert
insert:
  %rest = load ptr, ptr %link
  store ptr %rest, ptr %fresh
  call void @set_number(ptr %fresh, i64 $Chunk.size, i64 %size)
  store ptr %fresh, ptr %link
  %increased = call i64 @add(ptr %tape, i64 $Tape.capacity, i64 %size)
  br label %enter
enter:
  %chunk = phi ptr [%spare, %measure], [%fresh, %insert]
  %start = call ptr @enter_chunk(ptr %tape, ptr %chunk)
  ret ptr %start
fail:
  ret ptr null
}

define ptr @irad_tape_mark(ptr %tape) {
entry:
  %bytes = call i64 @bytes_in(i64 $Tape.capacity)
  %mark = call ptr @irad_shadow_scratch(ptr %tape, i64 %bytes)
  %failed = icmp eq ptr %mark, null
  br i1 %failed, label %end, label %copy
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %mark, ptr %tape, i64 %bytes, i1 false)
  br label %end
end:
  ret ptr %mark
}

define void @irad_tape_rewind(ptr %tape, ptr %mark) {
  %taped = call i64 @irad_tape_size(ptr %tape)
  %earlier = call i64 @number(ptr %tape, i64 $Tape.peak)
  %peak = call i64 @llvm.umax.i64(i64 %taped, i64 %earlier)
  call void @set_number(ptr %tape, i64 $Tape.peak, i64 %peak)
  %bytes = call i64 @bytes_in(i64 $Tape.capacity)
  call void @llvm.memcpy.p0.p0.i64(ptr %tape, ptr %mark, i64 %bytes, i1 false)
  ret void
}
