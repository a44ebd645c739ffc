; Opens and closes tapes. Closed ones wait in a pool for the next call on any thread, since fresh pages cost more than
; the derivative that fills them. A driver has a tape for each call, so once all slots are taken, the first holds a stack.

@pool = internal global [64 x ptr] zeroinitializer
@pool_bytes = internal global i64 0
@irad_pool_limit = global i64 1073741824
@irad_last_tape_bytes = global i64 0
@irad_malloc_trim = global ptr null  ; glibc keeps freed chunks until this is called

define internal i64 @weight(ptr %tape) alwaysinline {
  %capacity = call i64 @number(ptr %tape, i64 $Tape.capacity)
  %record = call i64 @bytes_in(i64 $Tape.words)
  %bytes = add i64 %capacity, %record
  ret i64 %bytes
}

; Whether a slot was free for this list of tapes.
define internal i1 @offer(ptr %list) {
entry:
  br label %look
look:
  %slot = phi i64 [0, %entry], [%following, %next]
  %address = call ptr @field(ptr @pool, i64 %slot)
  %seen = load atomic ptr, ptr %address monotonic, align 8
  %empty = icmp eq ptr %seen, null
  br i1 %empty, label %claim, label %next
claim:
  %outcome = cmpxchg ptr %address, ptr null, ptr %list release monotonic
  %placed = extractvalue { ptr, i1 } %outcome, 1
  br i1 %placed, label %end, label %next
next:
  %following = add i64 %slot, 1
  %more = icmp ult i64 %following, 64
  br i1 %more, label %look, label %end
end:
  %is_placed = phi i1 [true, %claim], [false, %next]
  ret i1 %is_placed
}

; If no slot is free, it takes the tapes out of the first, appends them, and tries again.
define internal void @add_to_pool(ptr %list) {
entry:
  br label %try
try:
  %placed = call i1 @offer(ptr %list)
  br i1 %placed, label %end, label %walk
walk:
  %last = phi ptr [%list, %try], [%next, %walk]
  %next = call ptr @get(ptr %last, i64 $Tape.next)
  %at_end = icmp eq ptr %next, null
  br i1 %at_end, label %append, label %walk
append:
  %others = atomicrmw xchg ptr @pool, ptr null acquire
  call void @set(ptr %last, i64 $Tape.next, ptr %others)
  br label %try
end:
  ret void
}

define internal ptr @take_from_pool() {
entry:
  br label %look
look:
  %slot = phi i64 [0, %entry], [%following, %next]
  %address = call ptr @field(ptr @pool, i64 %slot)
  %seen = load atomic ptr, ptr %address monotonic, align 8
  %empty = icmp eq ptr %seen, null
  br i1 %empty, label %next, label %take
take:
  %tape = atomicrmw xchg ptr %address, ptr null acquire
  %lost = icmp eq ptr %tape, null
  br i1 %lost, label %next, label %found
next:
  %following = add i64 %slot, 1
  %more = icmp ult i64 %following, 64
  br i1 %more, label %look, label %none
found:
  %rest = call ptr @get(ptr %tape, i64 $Tape.next)
  %alone = icmp eq ptr %rest, null
  br i1 %alone, label %count, label %put_back
put_back:
  call void @set(ptr %tape, i64 $Tape.next, ptr null)
  call void @add_to_pool(ptr %rest)
  br label %count
count:
  %weight = call i64 @weight(ptr %tape)
  %before = atomicrmw sub ptr @pool_bytes, i64 %weight monotonic
  ret ptr %tape
none:
  ret ptr null
}

define internal void @destroy(ptr %tape) {
entry:
  %first = call ptr @get(ptr %tape, i64 $Tape.first_chunk)
  br label %test
test:
  %chunk = phi ptr [%first, %entry], [%next, %body]
  %done = icmp eq ptr %chunk, null
  br i1 %done, label %end, label %body
body:
  %next = load ptr, ptr %chunk
  call void @free(ptr %chunk)
  br label %test
end:
  call void @free(ptr %tape)
  ret void
}

define void @irad_empty_tape_pool() {
entry:
  br label %take
take:
  %tape = call ptr @take_from_pool()
  %done = icmp eq ptr %tape, null
  br i1 %done, label %emptied, label %body
body:
  call void @destroy(ptr %tape)
  br label %take
emptied:
  %trim = load ptr, ptr @irad_malloc_trim
  %absent = icmp eq ptr %trim, null
  br i1 %absent, label %end, label %give_back
give_back:
  %ignored = call i32 %trim(i64 0)
  br label %end
end:
  ret void
}

define ptr @irad_tape_open(ptr %release) {
entry:
  %waiting = call ptr @take_from_pool()
  %none = icmp eq ptr %waiting, null
  br i1 %none, label %create, label %ready
create:
  %fresh = call ptr @calloc(i64 $Tape.words, i64 8)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %ready
ready:
  %tape = phi ptr [%waiting, %entry], [%fresh, %create]
  call void @set(ptr %tape, i64 $Tape.release, ptr %release)
  ret ptr %tape
fail:
  ret ptr null
}

define void @irad_tape_close(ptr %tape) {
entry:
  %absent = icmp eq ptr %tape, null
  br i1 %absent, label %end, label %inspect
inspect:
  %governor = call ptr @get(ptr %tape, i64 $Tape.governor)
  %unlimited = icmp eq ptr %governor, null
  br i1 %unlimited, label %reset, label %dismiss
dismiss:
  %governed = call ptr @get(ptr %tape, i64 $Tape.run)
  %ignored = call i64 %governor(ptr %governed, i64 -1)
  br label %reset
reset:
  call void @drop_ledgers(ptr %tape)
  call void @irad_tape_release(ptr %tape, i64 $Tape.live_blocks)
  call void @irad_tape_release(ptr %tape, i64 $Tape.kept_blocks)
  %taped = call i64 @irad_tape_size(ptr %tape)
  %earlier = call i64 @number(ptr %tape, i64 $Tape.peak)
  %peak = call i64 @llvm.umax.i64(i64 %taped, i64 %earlier)
  store atomic i64 %peak, ptr @irad_last_tape_bytes monotonic, align 8
  %first = call ptr @get(ptr %tape, i64 $Tape.first_chunk)
  %capacity = call i64 @number(ptr %tape, i64 $Tape.capacity)
  %scarcity = call i64 @number(ptr %tape, i64 $Tape.scarcity)
  %cleared = call i64 @bytes_in(i64 $Tape.stack_floor)
  call void @llvm.memset.p0.i64(ptr %tape, i8 0, i64 %cleared, i1 false)
  call void @set(ptr %tape, i64 $Tape.first_chunk, ptr %first)
  call void @set_number(ptr %tape, i64 $Tape.capacity, i64 %capacity)
  %weight = call i64 @weight(ptr %tape)
  %before = atomicrmw add ptr @pool_bytes, i64 %weight monotonic
  %after = add i64 %before, %weight
  %limit = load i64, ptr @irad_pool_limit
  %small = icmp ule i64 %after, %limit
  %plenty = icmp eq i64 %scarcity, 0
  %fits = and i1 %small, %plenty
  br i1 %fits, label %keep, label %discard
keep:
  call void @add_to_pool(ptr %tape)
  br label %end
discard:
  %again = atomicrmw sub ptr @pool_bytes, i64 %weight monotonic
  call void @destroy(ptr %tape)
  br label %end
end:
  ret void
}
