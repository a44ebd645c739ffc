; Takes memory from the system only while there is some, and notes where it ran out.

@irad_available_memory = global ptr null  ; `i64 ()`, if the front end has one
@irad_madvise = global ptr null  ; Linux's `madvise`, where huge pages are wanted
@irad_shortage = global [4 x i64] zeroinitializer  ; see `shortage.py`

; Whether the process can take that many bytes more and keep a margin. Systems grant memory that they do not have, and
; kill the process that touches it. Returns what would be left, as far as is known, or a negative number.
define i64 @irad_tape_budget(ptr %tape, i64 %bytes) {
entry:
  %unchecked = call i64 @add(ptr %tape, i64 $Tape.unchecked, i64 %bytes)
  %granted = call i64 @number(ptr %tape, i64 $Tape.allowance)
  %allowance = call i64 @llvm.umax.i64(i64 %granted, i64 16777216)
  %covered = icmp ule i64 %unchecked, %allowance
  br i1 %covered, label %plenty, label %ask
ask:
  %look_up = load ptr, ptr @irad_available_memory
  %unknown = icmp eq ptr %look_up, null
  br i1 %unknown, label %plenty, label %measure
measure:
  %is_retry = phi i1 [false, %ask], [true, %retry]
  %available = call i64 %look_up()
  %capacity = call i64 @number(ptr %tape, i64 $Tape.capacity)
  %held = call i64 @number(ptr %tape, i64 $Tape.held)
  %owned = add i64 %capacity, %held
  %share = lshr i64 %owned, 4
  %margin = add i64 %share, 50331648
  %usable = sub i64 %available, %margin
  %spare = sub i64 %usable, %bytes
  %scarce = icmp slt i64 %spare, %owned
  %scarcity = zext i1 %scarce to i64
  %noted = call i64 @add(ptr %tape, i64 $Tape.scarcity, i64 %scarcity)
  %fits = icmp sge i64 %spare, 0
  br i1 %fits, label %grant, label %short
short:
  br i1 %is_retry, label %refuse, label %retry
retry:
  call void @irad_empty_tape_pool()
  br label %measure
grant:
  %eighth = lshr i64 %spare, 3
  call void @set_number(ptr %tape, i64 $Tape.unchecked, i64 0)
  call void @set_number(ptr %tape, i64 $Tape.allowance, i64 %eighth)
  ret i64 %spare
refuse:
  ret i64 -1
plenty:
  ret i64 9223372036854775807
}

define void @irad_note_shortage(ptr %tape, ptr %site) {
entry:
  call void @llvm.memset.p0.i64(ptr @irad_shortage, i8 0, i64 32, i1 false)
  store ptr %site, ptr @irad_shortage
  %absent = icmp eq ptr %tape, null
  br i1 %absent, label %end, label %copy
copy:
  %rest = call ptr @field(ptr @irad_shortage, i64 1)
  %arena = call ptr @get(ptr %tape, i64 $Tape.arena)
  %has_arena = icmp ne ptr %arena, null
  %owner = select i1 %has_arena, ptr %arena, ptr %tape
  %reason = call ptr @field(ptr %owner, i64 $Tape.limit)
  call void @llvm.memcpy.p0.p0.i64(ptr %rest, ptr %reason, i64 24, i1 false)
  br label %end
end:
  ret void
}

; As NumPy does from 4 MiB up. Faulting in small pages takes several times as long as a simple sweep over them.
define void @irad_prefer_huge_pages(ptr %memory, i64 %bytes) {
entry:
  %advise = load ptr, ptr @irad_madvise
  %can = icmp ne ptr %advise, null
  %large = icmp uge i64 %bytes, 4194304
  %granted = icmp ne ptr %memory, null
  %worth = and i1 %can, %large
  %asks = and i1 %worth, %granted
  br i1 %asks, label %ask, label %end
ask:
  %address = ptrtoint ptr %memory to i64
  %before = and i64 %address, 4095
  %back = sub i64 0, %before
  %page = getelementptr i8, ptr %memory, i64 %back
  %length = add i64 %bytes, %before
  %ignored = call i32 %advise(ptr %page, i64 %length, i32 14)  ; MADV_HUGEPAGE
  br label %end
end:
  ret void
}

; Memory of the system's. If it is much of what is left it is touched now, or it would go on counting as available.
define ptr @irad_tape_malloc(ptr %tape, i64 %bytes) {
entry:
  %spare = call i64 @irad_tape_budget(ptr %tape, i64 %bytes)
  %refused = icmp slt i64 %spare, 0
  br i1 %refused, label %fail, label %allocate
allocate:
  %memory = call ptr @malloc(i64 %bytes)
  %granted = icmp ne ptr %memory, null
  call void @irad_prefer_huge_pages(ptr %memory, i64 %bytes)
  %eighth = lshr i64 %spare, 3
  %much = icmp ugt i64 %bytes, %eighth
  %touches = and i1 %granted, %much
  br i1 %touches, label %touch, label %end
touch:
  %offset = phi i64 [0, %allocate], [%following, %touch]
  %page = getelementptr i8, ptr %memory, i64 %offset
  store volatile i8 0, ptr %page
  %following = add i64 %offset, 4096
  %more = icmp ult i64 %following, %bytes
  br i1 %more, label %touch, label %end
end:
  ret ptr %memory
fail:
  ret ptr null
}
