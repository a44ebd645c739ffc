; Zeroed memory on the tape, and the shadows of memory that moves.

define ptr @irad_tape_fill_with(ptr %tape, ptr %fill) {
  call void @set(ptr %tape, i64 $Tape.fill, ptr %fill)
  ret ptr %tape
}

define internal void @clear(ptr %tape, ptr %memory, i64 %bytes) alwaysinline {
entry:
  %fill = call ptr @get(ptr %tape, i64 $Tape.fill)
  %alone = icmp eq ptr %fill, null
  br i1 %alone, label %here, label %share
here:
  call void @llvm.memset.p0.i64(ptr %memory, i8 0, i64 %bytes, i1 false)
  ret void
share:
  call void %fill(ptr %memory, i8 0, i64 %bytes)
  ret void
}

; Zeroed memory, aligned for vectors, with 16 bytes of room ahead of it.
define ptr @irad_shadow_scratch(ptr %tape, i64 %bytes) {
entry:
  %bounded = call i64 @llvm.umin.i64(i64 %bytes, i64 1152921504606846976)
  %padded = add i64 %bounded, 55
  %size = and i64 %padded, -8
  %not_taped = sub i64 0, %size
  %taped = call i64 @add(ptr %tape, i64 $Tape.earlier_bytes, i64 %not_taped)
  %cursor = load ptr, ptr %tape
  %end = call ptr @get(ptr %tape, i64 $Tape.end)
  %reach = getelementptr i8, ptr %cursor, i64 %size
  %full = icmp ugt ptr %reach, %end
  br i1 %full, label %grow, label %claim
grow:
  %fresh = call ptr @irad_tape_grow(ptr %tape, i64 %size)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %claim
claim:
  %start = phi ptr [%cursor, %entry], [%fresh, %grow]
  %stop = getelementptr i8, ptr %start, i64 %size
  store ptr %stop, ptr %tape
  %held = call i64 @add(ptr %tape, i64 $Tape.held, i64 %size)
  %roomy = getelementptr i8, ptr %start, i64 16
  %address = ptrtoint ptr %roomy to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, 31
  %memory = getelementptr i8, ptr %roomy, i64 %gap
  call void @clear(ptr %tape, ptr %memory, i64 %bytes)
  ret ptr %memory
fail:
  ret ptr null
}

; Gives a block new memory, and notes ahead of it what `irad_shadow_unresize` has to move back.
define ptr @irad_shadow_resize(ptr %tape, ptr %block, i64 %bytes, i64 %copies) {
entry:
  %memory = call ptr @irad_shadow_scratch(ptr %tape, i64 %bytes)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %end, label %move
move:
  %old = call ptr @get(ptr %block, i64 $Block.data)
  %old_bytes = call i64 @number(ptr %block, i64 $Block.size)
  %common = call i64 @llvm.umin.i64(i64 %old_bytes, i64 %bytes)
  %moved = mul i64 %common, %copies
  call void @llvm.memcpy.p0.p0.i64(ptr %memory, ptr %old, i64 %moved, i1 false)
  call void @set(ptr %memory, i64 -2, ptr %old)
  call void @set_number(ptr %memory, i64 -1, i64 %moved)
  call void @set_number(ptr %block, i64 $Block.size, i64 %bytes)
  call void @set(ptr %block, i64 $Block.data, ptr %memory)
  br label %end
end:
  ret ptr %memory
}

define void @irad_shadow_unresize(ptr %tape, ptr %memory) {
  %old = call ptr @get(ptr %memory, i64 -2)
  %moved = call i64 @number(ptr %memory, i64 -1)
  call void @llvm.memcpy.p0.p0.i64(ptr %old, ptr %memory, i64 %moved, i1 false)
  call void @llvm.memset.p0.i64(ptr %memory, i8 0, i64 %moved, i1 false)
  ret void
}

; The transpose of `irad_shadow_unresize`, for a derivative of a derivative.
define void @irad_shadow_reresize(ptr %tape, ptr %memory) {
  %old = call ptr @get(ptr %memory, i64 -2)
  %moved = call i64 @number(ptr %memory, i64 -1)
  call void @llvm.memcpy.p0.p0.i64(ptr %memory, ptr %old, i64 %moved, i1 false)
  call void @llvm.memset.p0.i64(ptr %old, i8 0, i64 %moved, i1 false)
  ret void
}
