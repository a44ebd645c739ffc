; Memory for tapes and shadows. A function that returns a pointer returns null when there is none left.
;
; A tape is a list of chunks that only grows during a call. Closed tapes wait in `idle` for the next call on any
; thread, since fresh pages cost more than the derivative that fills them.

%Tape = type {
  ptr,  ; 0  cursor
  ptr,  ; 1  end of the current chunk
  ptr,  ; 2  current chunk
  ptr,  ; 3  first chunk
  i64,  ; 4  bytes taped in earlier chunks, less those given to shadows
  i64,  ; 5  bytes in all chunks
  ptr,  ; 6  blocks whose allocation may be in use
  ptr,  ; 7  blocks free for reuse
  ptr,  ; 8  blocks that only keep an allocation alive
  i64,  ; 9  length of list 6
  i64,  ; 10 the length at which to search all of it
  ptr,  ; 11 function that drops a reference
  ptr,  ; 12 frame of a forward sweep that waits for its reverse sweep
  ptr,  ; 13 where to report an error
  i64,  ; 14 the most that was taped before a rewind
  ptr,  ; 15 for the tape of a thread, the tape that its chunks are cut from
  i64,  ; 16 a lock, held while a thread uses this tape in that way
  i64,  ; 17 bytes of shadows and of allocations kept alive
  i64,  ; 18 bytes claimed since the memory available was looked up
  i64,  ; 19 how many may be claimed until the next time
  i64,  ; 20 nonzero if memory was scarce, so that the chunks must not wait for another call
  ptr,  ; 21 under a limit, `i64 (ptr, i64 bytes)`: allows growth by returning a chunk size; bytes -1 is the end
  ptr,  ; 22 its first argument
  [3 x i64],  ; 23 why the limit was not met: the rest of a `Shortage`
  i64,  ; 26 as 17, but as if no shadow were reused, and so the same on any number of threads
  ptr   ; 27 in a derivative that uses threads, `void (ptr, i8, i64)`: their `memset`
}
%Chunk = type { ptr, i64 }  ; next, size; the memory starts 16 bytes in
%Block = type {
  ptr,  ; 0 next
  ptr,  ; 1 handle of the allocation
  i64,  ; 2 size
  ptr,  ; 3 shadow memory, where a handle has its data
  i64,  ; 4 the allocation's reference count once the program is done with it
  i64   ; 5 earlier allocations that share this shadow
}

@idle = internal global [64 x ptr] zeroinitializer
@idle_bytes = internal global i64 0
@irad_idle_limit = global i64 1073741824
@irad_last_tape_bytes = global i64 0
@irad_available_memory = global ptr null  ; `i64 ()`, if the front end has one
@irad_shortage = global [4 x i64] zeroinitializer  ; see `shortage.py`

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

define internal ptr @field(ptr %record, i64 %number) alwaysinline {
  %address = getelementptr i64, ptr %record, i64 %number
  ret ptr %address
}

define internal ptr @get(ptr %record, i64 %number) alwaysinline {
  %address = call ptr @field(ptr %record, i64 %number)
  %value = load ptr, ptr %address
  ret ptr %value
}

define internal void @set(ptr %record, i64 %number, ptr %value) alwaysinline {
  %address = call ptr @field(ptr %record, i64 %number)
  store ptr %value, ptr %address
  ret void
}

define internal i64 @number(ptr %record, i64 %number) alwaysinline {
  %address = call ptr @field(ptr %record, i64 %number)
  %value = load i64, ptr %address
  ret i64 %value
}

define internal void @set_number(ptr %record, i64 %number, i64 %value) alwaysinline {
  %address = call ptr @field(ptr %record, i64 %number)
  store i64 %value, ptr %address
  ret void
}

define internal i64 @add(ptr %record, i64 %number, i64 %amount) alwaysinline {
  %old = call i64 @number(ptr %record, i64 %number)
  %new = add i64 %old, %amount
  call void @set_number(ptr %record, i64 %number, i64 %new)
  ret i64 %new
}

define internal void @push(ptr %tape, i64 %list, ptr %block) alwaysinline {
  %head = call ptr @get(ptr %tape, i64 %list)
  store ptr %head, ptr %block
  call void @set(ptr %tape, i64 %list, ptr %block)
  ret void
}

define internal ptr @take_idle() {
entry:
  br label %look
look:
  %slot = phi i64 [0, %entry], [%following, %next]
  %address = call ptr @field(ptr @idle, i64 %slot)
  %seen = load atomic ptr, ptr %address monotonic, align 8
  %empty = icmp eq ptr %seen, null
  br i1 %empty, label %next, label %claim
claim:
  %tape = atomicrmw xchg ptr %address, ptr null acquire
  %lost = icmp eq ptr %tape, null
  br i1 %lost, label %next, label %found
next:
  %following = add i64 %slot, 1
  %more = icmp ult i64 %following, 64
  br i1 %more, label %look, label %none
found:
  %capacity = call i64 @number(ptr %tape, i64 5)
  %before = atomicrmw sub ptr @idle_bytes, i64 %capacity monotonic
  ret ptr %tape
none:
  ret ptr null
}

define internal void @destroy(ptr %tape) {
entry:
  %first = call ptr @get(ptr %tape, i64 3)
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

define void @irad_release_idle_tapes() {
entry:
  br label %take
take:
  %tape = call ptr @take_idle()
  %done = icmp eq ptr %tape, null
  br i1 %done, label %end, label %body
body:
  call void @destroy(ptr %tape)
  br label %take
end:
  ret void
}

define ptr @irad_tape_open(ptr %release) {
entry:
  %waiting = call ptr @take_idle()
  %none = icmp eq ptr %waiting, null
  br i1 %none, label %create, label %ready
create:
  %fresh = call ptr @calloc(i64 28, i64 8)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %ready
ready:
  %tape = phi ptr [%waiting, %entry], [%fresh, %create]
  call void @set(ptr %tape, i64 11, ptr %release)
  ret ptr %tape
fail:
  ret ptr null
}

; Drops the references that one of the lists of blocks holds.
define void @irad_tape_release(ptr %tape, i64 %list) {
entry:
  %release = call ptr @get(ptr %tape, i64 11)
  %first = call ptr @get(ptr %tape, i64 %list)
  br label %test
test:
  %block = phi ptr [%first, %entry], [%next, %body]
  %done = icmp eq ptr %block, null
  br i1 %done, label %end, label %body
body:
  %handle = call ptr @get(ptr %block, i64 1)
  call void %release(ptr %handle)
  %next = load ptr, ptr %block
  br label %test
end:
  ret void
}

; The bytes taped, shadows aside.
define i64 @irad_tape_size(ptr %tape) {
  %cursor = load ptr, ptr %tape
  %chunk = call ptr @get(ptr %tape, i64 2)
  %start = getelementptr i8, ptr %chunk, i64 16
  %from = ptrtoint ptr %start to i64
  %to = ptrtoint ptr %cursor to i64
  %span = sub i64 %to, %from
  %unused = icmp eq ptr %chunk, null
  %bytes = select i1 %unused, i64 0, i64 %span
  %earlier = call i64 @number(ptr %tape, i64 4)
  %total = add i64 %earlier, %bytes
  ret i64 %total
}

define void @irad_tape_close(ptr %tape) {
entry:
  %absent = icmp eq ptr %tape, null
  br i1 %absent, label %end, label %inspect
inspect:
  %governor = call ptr @get(ptr %tape, i64 21)
  %unlimited = icmp eq ptr %governor, null
  br i1 %unlimited, label %reset, label %dismiss
dismiss:
  %governed = call ptr @get(ptr %tape, i64 22)
  %ignored = call i64 %governor(ptr %governed, i64 -1)
  br label %reset
reset:
  call void @irad_tape_release(ptr %tape, i64 6)
  call void @irad_tape_release(ptr %tape, i64 8)
  %taped = call i64 @irad_tape_size(ptr %tape)
  %earlier = call i64 @number(ptr %tape, i64 14)
  %peak = call i64 @llvm.umax.i64(i64 %taped, i64 %earlier)
  store atomic i64 %peak, ptr @irad_last_tape_bytes monotonic, align 8
  %first = call ptr @get(ptr %tape, i64 3)
  %capacity = call i64 @number(ptr %tape, i64 5)
  %scarcity = call i64 @number(ptr %tape, i64 20)
  call void @llvm.memset.p0.i64(ptr %tape, i8 0, i64 224, i1 false)
  call void @set(ptr %tape, i64 3, ptr %first)
  call void @set_number(ptr %tape, i64 5, i64 %capacity)
  %before = atomicrmw add ptr @idle_bytes, i64 %capacity monotonic
  %after = add i64 %before, %capacity
  %limit = load i64, ptr @irad_idle_limit
  %small = icmp ule i64 %after, %limit
  %plenty = icmp eq i64 %scarcity, 0
  %fits = and i1 %small, %plenty
  br i1 %fits, label %offer, label %discard
offer:
  %slot = phi i64 [0, %reset], [%following, %next]
  %address = call ptr @field(ptr @idle, i64 %slot)
  %outcome = cmpxchg ptr %address, ptr null, ptr %tape release monotonic
  %placed = extractvalue { ptr, i1 } %outcome, 1
  br i1 %placed, label %end, label %next
next:
  %following = add i64 %slot, 1
  %more = icmp ult i64 %following, 64
  br i1 %more, label %offer, label %discard
discard:
  %again = atomicrmw sub ptr @idle_bytes, i64 %capacity monotonic
  call void @destroy(ptr %tape)
  br label %end
end:
  ret void
}

; Whether the process can take that many bytes more and keep a margin. Systems grant memory that they do not have, and
; kill the process that touches it. Returns what would be left, as far as is known, or a negative number.
define i64 @irad_tape_claim(ptr %tape, i64 %bytes) {
entry:
  %unchecked = call i64 @add(ptr %tape, i64 18, i64 %bytes)
  %granted = call i64 @number(ptr %tape, i64 19)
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
  %capacity = call i64 @number(ptr %tape, i64 5)
  %held = call i64 @number(ptr %tape, i64 17)
  %owned = add i64 %capacity, %held
  %share = lshr i64 %owned, 4
  %margin = add i64 %share, 50331648
  %usable = sub i64 %available, %margin
  %spare = sub i64 %usable, %bytes
  %scarce = icmp slt i64 %spare, %owned
  %scarcity = zext i1 %scarce to i64
  %noted = call i64 @add(ptr %tape, i64 20, i64 %scarcity)
  %fits = icmp sge i64 %spare, 0
  br i1 %fits, label %grant, label %short
short:
  br i1 %is_retry, label %refuse, label %retry
retry:
  call void @irad_release_idle_tapes()
  br label %measure
grant:
  %eighth = lshr i64 %spare, 3
  call void @set_number(ptr %tape, i64 18, i64 0)
  call void @set_number(ptr %tape, i64 19, i64 %eighth)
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
  %lender = call ptr @get(ptr %tape, i64 15)
  %is_lent = icmp ne ptr %lender, null
  %owner = select i1 %is_lent, ptr %lender, ptr %tape
  %reason = call ptr @field(ptr %owner, i64 23)
  call void @llvm.memcpy.p0.p0.i64(ptr %rest, ptr %reason, i64 24, i1 false)
  br label %end
end:
  ret void
}

; Memory of the system's. If it is much of what is left it is touched now, or it would go on counting as available.
define ptr @irad_tape_malloc(ptr %tape, i64 %bytes) {
entry:
  %spare = call i64 @irad_tape_claim(ptr %tape, i64 %bytes)
  %refused = icmp slt i64 %spare, 0
  br i1 %refused, label %fail, label %allocate
allocate:
  %memory = call ptr @malloc(i64 %bytes)
  %granted = icmp ne ptr %memory, null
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

; Moves on to a chunk with room for `bytes`, and returns its start. The caller sets the cursor.
define ptr @irad_tape_grow(ptr %tape, i64 %bytes) {
entry:
  %lender = call ptr @get(ptr %tape, i64 15)
  %is_lent = icmp ne ptr %lender, null
  br i1 %is_lent, label %borrow, label %own
borrow:
  %borrowed = call ptr @borrow_chunk(ptr %tape, ptr %lender, i64 %bytes)
  ret ptr %borrowed
own:
  %current = call ptr @get(ptr %tape, i64 2)
  %at_start = icmp eq ptr %current, null
  %head = call ptr @field(ptr %tape, i64 3)
  %link = select i1 %at_start, ptr %head, ptr %current
  %spare = load ptr, ptr %link
  %no_spare = icmp eq ptr %spare, null
  br i1 %no_spare, label %inspect, label %measure
measure:
  %spare_size = call i64 @number(ptr %spare, i64 1)
  %fits = icmp uge i64 %spare_size, %bytes
  br i1 %fits, label %enter, label %drop
drop:
  %after_spare = load ptr, ptr %spare
  store ptr %after_spare, ptr %link
  call void @free(ptr %spare)
  %lost = sub i64 0, %spare_size
  %reduced = call i64 @add(ptr %tape, i64 5, i64 %lost)
  br label %inspect
inspect:
  %governor = call ptr @get(ptr %tape, i64 21)
  %unlimited = icmp eq ptr %governor, null
  br i1 %unlimited, label %allocate, label %ask
ask:
  %governed = call ptr @get(ptr %tape, i64 22)
  %allowed = call i64 %governor(ptr %governed, i64 %bytes)
  %refused = icmp eq i64 %allowed, 0
  br i1 %refused, label %fail, label %allocate
allocate:
  %longest = phi i64 [33554432, %inspect], [%allowed, %ask]
  %capacity = call i64 @number(ptr %tape, i64 5)
  %doubled = call i64 @llvm.umax.i64(i64 %capacity, i64 65536)
  %usual = call i64 @llvm.umin.i64(i64 %doubled, i64 %longest)
  %size = call i64 @llvm.umax.i64(i64 %usual, i64 %bytes)
  %with_header = add i64 %size, 16
  %fresh = call ptr @irad_tape_malloc(ptr %tape, i64 %with_header)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %insert
insert:
  %rest = load ptr, ptr %link
  store ptr %rest, ptr %fresh
  call void @set_number(ptr %fresh, i64 1, i64 %size)
  store ptr %fresh, ptr %link
  %increased = call i64 @add(ptr %tape, i64 5, i64 %size)
  br label %enter
enter:
  %chunk = phi ptr [%spare, %measure], [%fresh, %insert]
  %taped = call i64 @irad_tape_size(ptr %tape)
  call void @set_number(ptr %tape, i64 4, i64 %taped)
  %start = getelementptr i8, ptr %chunk, i64 16
  %room = call i64 @number(ptr %chunk, i64 1)
  %end = getelementptr i8, ptr %start, i64 %room
  call void @set(ptr %tape, i64 2, ptr %chunk)
  call void @set(ptr %tape, i64 1, ptr %end)
  ret ptr %start
fail:
  ret ptr null
}

define internal void @clear(ptr %tape, ptr %memory, i64 %bytes) alwaysinline {
entry:
  %fill = call ptr @get(ptr %tape, i64 27)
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
  %taped = call i64 @add(ptr %tape, i64 4, i64 %not_taped)
  %cursor = load ptr, ptr %tape
  %end = call ptr @get(ptr %tape, i64 1)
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
  %held = call i64 @add(ptr %tape, i64 17, i64 %size)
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

; A copy of fields 0 to 4.
define ptr @irad_tape_mark(ptr %tape) {
entry:
  %mark = call ptr @irad_shadow_scratch(ptr %tape, i64 40)
  %failed = icmp eq ptr %mark, null
  br i1 %failed, label %end, label %copy
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %mark, ptr %tape, i64 40, i1 false)
  br label %end
end:
  ret ptr %mark
}

define void @irad_tape_rewind(ptr %tape, ptr %mark) {
  %taped = call i64 @irad_tape_size(ptr %tape)
  %earlier = call i64 @number(ptr %tape, i64 14)
  %peak = call i64 @llvm.umax.i64(i64 %taped, i64 %earlier)
  call void @set_number(ptr %tape, i64 14, i64 %peak)
  call void @llvm.memcpy.p0.p0.i64(ptr %tape, ptr %mark, i64 40, i1 false)
  ret void
}

define internal void @hold(ptr %tape, i64 %list, ptr %block, ptr %handle) alwaysinline {
  %count = atomicrmw add ptr %handle, i64 1 monotonic
  call void @set(ptr %block, i64 1, ptr %handle)
  call void @push(ptr %tape, i64 %list, ptr %block)
  ret void
}

define ptr @irad_tape_keep(ptr %tape, ptr %handle) {
entry:
  %absent = icmp eq ptr %handle, null
  br i1 %absent, label %skip, label %claim
claim:
  %size = call i64 @number(ptr %handle, i64 4)
  %bytes = add i64 %size, 96  ; the handle, and the allocator's own
  %spare = call i64 @irad_tape_claim(ptr %tape, i64 %bytes)
  %refused = icmp slt i64 %spare, 0
  br i1 %refused, label %fail, label %allocate
allocate:
  %held = call i64 @add(ptr %tape, i64 17, i64 %bytes)
  %charged = call i64 @add(ptr %tape, i64 26, i64 %bytes)
  %block = call ptr @irad_shadow_scratch(ptr %tape, i64 16)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %end, label %link
link:
  call void @hold(ptr %tape, i64 8, ptr %block, ptr %handle)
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
  %length = call i64 @number(ptr %tape, i64 9)
  %threshold = call i64 @number(ptr %tape, i64 10)
  %thorough = icmp uge i64 %length, %threshold
  %budget = select i1 %thorough, i64 %length, i64 12
  %head = call ptr @field(ptr %tape, i64 6)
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
  %handle = call ptr @get(ptr %block, i64 1)
  %references = load atomic i64, ptr %handle acquire, align 8
  %ours = call i64 @number(ptr %block, i64 4)
  %unused = icmp eq i64 %references, %ours
  br i1 %unused, label %retire, label %test
retire:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  call void @push(ptr %tape, i64 7, ptr %block)
  %shorter = call i64 @add(ptr %tape, i64 9, i64 -1)
  %release = call ptr @get(ptr %tape, i64 11)
  call void %release(ptr %handle)
  br label %test
end:
  %remaining = call i64 @number(ptr %tape, i64 9)
  %twice = shl i64 %remaining, 1
  %renewed = select i1 %thorough, i64 %twice, i64 %threshold
  call void @set_number(ptr %tape, i64 10, i64 %renewed)
  ret void
}

define internal ptr @reuse(ptr %tape, i64 %bytes) {
entry:
  %head = call ptr @field(ptr %tape, i64 7)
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
  %size = call i64 @number(ptr %block, i64 2)
  %fits = icmp eq i64 %size, %bytes
  br i1 %fits, label %found, label %test
found:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  %sharers = call i64 @add(ptr %block, i64 5, i64 1)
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
  %charged = call i64 @add(ptr %tape, i64 26, i64 %bytes)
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
  call void @set_number(ptr %fresh, i64 2, i64 %bytes)
  call void @set(ptr %fresh, i64 3, ptr %memory)
  br i1 %pooled, label %track, label %untracked
track:
  %block = phi ptr [%used, %search], [%fresh, %describe]
  call void @set_number(ptr %block, i64 4, i64 %references)
  call void @hold(ptr %tape, i64 6, ptr %block, ptr %handle)
  %longer = call i64 @add(ptr %tape, i64 9, i64 1)
  ret ptr %block
untracked:
  ret ptr %fresh
fail:
  ret ptr null
}

; The reverse of an allocation: hands the shadow back, zeroed, to the allocation that had it before.
define void @irad_shadow_clear(ptr %tape, ptr %block) {
entry:
  %sharers = call i64 @number(ptr %block, i64 5)
  %shared = icmp ne i64 %sharers, 0
  %waiting = call ptr @get(ptr %tape, i64 12)
  %repeats = icmp ne ptr %waiting, null
  %needed = or i1 %shared, %repeats
  br i1 %needed, label %clear, label %end
clear:
  %fewer = call i64 @add(ptr %block, i64 5, i64 -1)
  %memory = call ptr @get(ptr %block, i64 3)
  %bytes = call i64 @number(ptr %block, i64 2)
  call void @clear(ptr %tape, ptr %memory, i64 %bytes)
  br label %end
end:
  ret void
}

; Gives a block new memory, and notes ahead of it what `irad_shadow_unresize` has to move back.
define ptr @irad_shadow_resize(ptr %tape, ptr %block, i64 %bytes, i64 %copies) {
entry:
  %memory = call ptr @irad_shadow_scratch(ptr %tape, i64 %bytes)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %end, label %move
move:
  %old = call ptr @get(ptr %block, i64 3)
  %old_bytes = call i64 @number(ptr %block, i64 2)
  %common = call i64 @llvm.umin.i64(i64 %old_bytes, i64 %bytes)
  %moved = mul i64 %common, %copies
  call void @llvm.memcpy.p0.p0.i64(ptr %memory, ptr %old, i64 %moved, i1 false)
  call void @set(ptr %memory, i64 -2, ptr %old)
  call void @set_number(ptr %memory, i64 -1, i64 %moved)
  call void @set_number(ptr %block, i64 2, i64 %bytes)
  call void @set(ptr %block, i64 3, ptr %memory)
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

; Threads. A block of a parallel loop has a tape whose chunks lie on the caller's, and so last as long as that does.

define internal void @lock(ptr %tape) {
entry:
  %address = call ptr @field(ptr %tape, i64 16)
  br label %try
try:
  %before = atomicrmw xchg ptr %address, i64 1 acquire
  %is_ours = icmp eq i64 %before, 0
  br i1 %is_ours, label %end, label %try
end:
  ret void
}

define internal void @unlock(ptr %tape) {
  %address = call ptr @field(ptr %tape, i64 16)
  store atomic i64 0, ptr %address release, align 8
  ret void
}

; `irad_tape_grow` for a lent tape. Chunks grow slowly, as what is left of the last one is lost.
define internal ptr @borrow_chunk(ptr %tape, ptr %lender, i64 %bytes) {
entry:
  %current = call ptr @get(ptr %tape, i64 2)
  %at_start = icmp eq ptr %current, null
  %head = call ptr @field(ptr %tape, i64 3)
  %link = select i1 %at_start, ptr %head, ptr %current
  %spare = load ptr, ptr %link
  %no_spare = icmp eq ptr %spare, null
  br i1 %no_spare, label %ask, label %measure
measure:
  %spare_size = call i64 @number(ptr %spare, i64 1)
  %fits = icmp uge i64 %spare_size, %bytes
  br i1 %fits, label %enter, label %ask
ask:
  %capacity = call i64 @number(ptr %tape, i64 5)
  %eighth = lshr i64 %capacity, 3
  %usual = call i64 @llvm.umax.i64(i64 %eighth, i64 1024)
  %unit = call i64 @llvm.umax.i64(i64 %bytes, i64 8)
  %fitting = udiv i64 %usual, %unit
  %units = call i64 @llvm.umax.i64(i64 %fitting, i64 1)
  %size = mul i64 %units, %unit
  %with_header = add i64 %size, 16
  call void @lock(ptr %lender)
  %cursor = load ptr, ptr %lender
  %limit = call ptr @get(ptr %lender, i64 1)
  %reach = getelementptr i8, ptr %cursor, i64 %with_header
  %full = icmp ugt ptr %reach, %limit
  br i1 %full, label %grow, label %cut
grow:
  %grown = call ptr @irad_tape_grow(ptr %lender, i64 %with_header)
  %failed = icmp eq ptr %grown, null
  br i1 %failed, label %fail, label %cut
cut:
  %fresh = phi ptr [%cursor, %ask], [%grown, %grow]
  %stop = getelementptr i8, ptr %fresh, i64 %with_header
  store ptr %stop, ptr %lender
  %not_taped = sub i64 0, %with_header  ; the lender counts only what is used, once the tape is given back
  %counted = call i64 @add(ptr %lender, i64 4, i64 %not_taped)
  call void @unlock(ptr %lender)
  store ptr %spare, ptr %fresh
  call void @set_number(ptr %fresh, i64 1, i64 %size)
  store ptr %fresh, ptr %link
  %increased = call i64 @add(ptr %tape, i64 5, i64 %size)
  br label %enter
enter:
  %chunk = phi ptr [%spare, %measure], [%fresh, %cut]
  %taped = call i64 @irad_tape_size(ptr %tape)
  call void @set_number(ptr %tape, i64 4, i64 %taped)
  %start = getelementptr i8, ptr %chunk, i64 16
  %room = call i64 @number(ptr %chunk, i64 1)
  %end = getelementptr i8, ptr %start, i64 %room
  call void @set(ptr %tape, i64 2, ptr %chunk)
  call void @set(ptr %tape, i64 1, ptr %end)
  ret ptr %start
fail:
  call void @unlock(ptr %lender)
  ret ptr null
}

define ptr @irad_tape_fill_with(ptr %tape, ptr %fill) {
  call void @set(ptr %tape, i64 27, ptr %fill)
  ret ptr %tape
}

; Lets no later allocation have the shadow of an earlier one.
define void @irad_tape_forget(ptr %tape) {
  call void @irad_tape_release(ptr %tape, i64 6)
  call void @set(ptr %tape, i64 6, ptr null)
  call void @set(ptr %tape, i64 7, ptr null)
  call void @set_number(ptr %tape, i64 9, i64 0)
  call void @set_number(ptr %tape, i64 10, i64 0)
  ret void
}

; Gives the status of `kernel(a new tape, job, slot)`. The lender takes over the allocations that it keeps alive.
define i32 @irad_tape_lend(ptr %lender, ptr %kernel, ptr %job, ptr %slot) {
entry:
  %tape = alloca %Tape
  store %Tape zeroinitializer, ptr %tape
  %release = call ptr @get(ptr %lender, i64 11)
  %waiting = call ptr @get(ptr %lender, i64 12)
  call void @set(ptr %tape, i64 11, ptr %release)
  call void @set(ptr %tape, i64 12, ptr %waiting)
  call void @set(ptr %tape, i64 15, ptr %lender)
  %returned = call { i32 } %kernel(ptr %tape, ptr %job, ptr %slot)
  %status = extractvalue { i32 } %returned, 0
  call void @irad_tape_forget(ptr %tape)
  %taped = call i64 @irad_tape_size(ptr %tape)
  %held = call i64 @number(ptr %tape, i64 17)
  %unchecked = call i64 @number(ptr %tape, i64 18)
  %charged = call i64 @number(ptr %tape, i64 26)
  call void @lock(ptr %lender)
  %all_taped = call i64 @add(ptr %lender, i64 4, i64 %taped)
  %all_held = call i64 @add(ptr %lender, i64 17, i64 %held)
  %spare = call i64 @irad_tape_claim(ptr %lender, i64 %unchecked)
  %all_charged = call i64 @add(ptr %lender, i64 26, i64 %charged)
  call void @unlock(ptr %lender)
  %first = call ptr @get(ptr %tape, i64 8)
  %keeps_none = icmp eq ptr %first, null
  br i1 %keeps_none, label %end, label %walk
walk:
  %last = phi ptr [%first, %entry], [%next, %walk]
  %next = load ptr, ptr %last
  %at_end = icmp eq ptr %next, null
  br i1 %at_end, label %hand_over, label %walk
hand_over:
  call void @lock(ptr %lender)
  call void @push(ptr %lender, i64 8, ptr %last)
  call void @set(ptr %lender, i64 8, ptr %first)
  call void @unlock(ptr %lender)
  br label %end
end:
  %refused = icmp slt i64 %spare, 0
  br i1 %refused, label %fail, label %return
return:
  ret i32 %status
fail:
  call void @irad_note_shortage(ptr %lender, ptr null)
  ret i32 -100  ; OUT_OF_MEMORY
}
