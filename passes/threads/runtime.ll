; Runs the blocks of a loop on Numba's threads. `job.py` describes jobs, slots and their entries.
;
; Each task has two neighbouring blocks. Their footprints decide how they run:
;   apart      no two blocks meet, so all run at once
;   in turns   only neighbours add to the same addresses, so the even blocks run before the odd ones
;   buffered   a footprint that is added to from further off moves to a buffer per task, added to memory at the end
;   atomic     the buffers would cost more than the loop
;   declined   blocks meet in other ways than by adding, so the loop runs on one thread
;
; Beside those of `job.py`, a job has the words: 12 the slots if they are to be freed, 13 the tape, 14 and 15 the step
; that the threads are to take and its argument, 16 the number of threads, 17 the end of the buffers. The slot after the
; last block's holds the union of all footprints. A footprint is empty if its high end is not positive.

@irad_thread_grain = global i64 200000  ; the least work for a task
@irad_thread_permits = global i64 0  ; how many more launches may be under way
@irad_thread_counts = global [5 x i64] zeroinitializer  ; launches of each kind, in the order above

declare void @numba_parallel_for(ptr, ptr, ptr, ptr, ptr, i64, i64, i32)
declare i32 @get_num_threads()
declare ptr @PyGILState_GetThisThreadState()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @irad_tape_lend(ptr, ptr, ptr, ptr)
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)

define internal i64 @read(ptr %record, i64 %word) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %word
  %content = load i64, ptr %place
  ret i64 %content
}

define internal ptr @follow(ptr %record, i64 %word) alwaysinline {
  %content = call i64 @read(ptr %record, i64 %word)
  %pointer = inttoptr i64 %content to ptr
  ret ptr %pointer
}

define internal void @write(ptr %record, i64 %word, i64 %content) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %word
  store i64 %content, ptr %place
  ret void
}

define internal void @point(ptr %record, i64 %word, ptr %pointer) alwaysinline {
  %content = ptrtoint ptr %pointer to i64
  call void @write(ptr %record, i64 %word, i64 %content)
  ret void
}

define internal i1 @has(i64 %flags, i64 %wanted) alwaysinline {
  %common = and i64 %flags, %wanted
  %any = icmp ne i64 %common, 0
  ret i1 %any
}

; Calls `step(job, argument, n)` for each n from `first` up to `stop`, and gives the union of the bits returned.
define internal i64 @each(ptr %step, ptr %job, i64 %argument, i64 %first, i64 %stop) alwaysinline {
entry:
  br label %test
test:
  %n = phi i64 [%first, %entry], [%next, %body]
  %bits = phi i64 [0, %entry], [%more, %body]
  %goes_on = icmp slt i64 %n, %stop
  br i1 %goes_on, label %body, label %end
body:
  %new = call i64 %step(ptr %job, i64 %argument, i64 %n)
  %more = or i64 %bits, %new
  %next = add i64 %n, 1
  br label %test
end:
  ret i64 %bits
}

define internal i64 @each_block(ptr %step, ptr %job, i64 %argument) alwaysinline {
  %blocks = call i64 @read(ptr %job, i64 11)
  %bits = call i64 @each(ptr %step, ptr %job, i64 %argument, i64 0, i64 %blocks)
  ret i64 %bits
}

define internal i64 @each_footprint(ptr %step, ptr %job, i64 %argument) alwaysinline {
  %footprints = call i64 @read(ptr %job, i64 7)
  %bits = call i64 @each(ptr %step, ptr %job, i64 %argument, i64 0, i64 %footprints)
  ret i64 %bits
}

define internal i64 @tasks(ptr %job) alwaysinline {
  %blocks = call i64 @read(ptr %job, i64 11)
  %tasks = lshr i64 %blocks, 1
  ret i64 %tasks
}

define internal ptr @slot(ptr %job, i64 %block) alwaysinline {
  %slots = call ptr @follow(ptr %job, i64 10)
  %bytes = call i64 @read(ptr %job, i64 8)
  %distance = mul i64 %block, %bytes
  %slot = getelementptr i8, ptr %slots, i64 %distance
  ret ptr %slot
}

define internal ptr @entry(ptr %job, i64 %block, i64 %footprint) alwaysinline {
  %slot = call ptr @slot(ptr %job, i64 %block)
  %entry = getelementptr [4 x i64], ptr %slot, i64 %footprint, i64 4
  ret ptr %entry
}

define internal ptr @whole(ptr %job, i64 %footprint) alwaysinline {
  %blocks = call i64 @read(ptr %job, i64 11)
  %entry = call ptr @entry(ptr %job, i64 %blocks, i64 %footprint)
  ret ptr %entry
}

define internal void @flag(ptr %entry, i64 %flags) alwaysinline {
  %old = call i64 @read(ptr %entry, i64 2)
  %new = or i64 %old, %flags
  call void @write(ptr %entry, i64 2, i64 %new)
  ret void
}

; What Numba calls, with the number of a thread's first task, plus one, in place of an address.
define internal void @on_thread(ptr %arrays, ptr %lengths, ptr %strides, ptr %job) {
  %position = load i64, ptr %arrays
  %length = load i64, ptr %lengths
  %first = sub i64 %position, 1
  %reach = add i64 %first, %length
  %tasks = call i64 @tasks(ptr %job)
  %stop = call i64 @llvm.smin.i64(i64 %reach, i64 %tasks)
  %step = call ptr @follow(ptr %job, i64 14)
  %argument = call i64 @read(ptr %job, i64 15)
  call i64 @each(ptr %step, ptr %job, i64 %argument, i64 %first, i64 %stop)
  ret void
}

define internal void @each_task(ptr %step, ptr %job, i64 %argument, i1 %on_threads) noinline {
entry:
  %one = alloca i64
  br i1 %on_threads, label %launch, label %here
launch:
  store i64 1, ptr %one
  call void @point(ptr %job, i64 14, ptr %step)
  call void @write(ptr %job, i64 15, i64 %argument)
  %length = getelementptr i64, ptr %job, i64 16
  %threads = load i64, ptr %length
  %count = trunc i64 %threads to i32
  call void @numba_parallel_for(ptr @on_thread, ptr %one, ptr %length, ptr %one, ptr %job, i64 0, i64 1, i32 %count)
  ret void
here:
  %tasks = call i64 @tasks(ptr %job)
  call i64 @each(ptr %step, ptr %job, i64 %argument, i64 0, i64 %tasks)
  ret void
}

; Calls the function in that word of the job.
define internal i64 @run_block(ptr %job, i64 %word, i64 %block) noinline {
entry:
  %slot = call ptr @slot(ptr %job, i64 %block)
  %rounds = call i64 @read(ptr %slot, i64 2)
  %empty = icmp eq i64 %rounds, 0
  br i1 %empty, label %skip, label %choose
choose:
  %function = call ptr @follow(ptr %job, i64 %word)
  %tape = call ptr @follow(ptr %job, i64 13)
  %needs = call i64 @read(ptr %job, i64 3)
  %blocks = call i64 @read(ptr %job, i64 11)
  %alone = icmp eq i64 %blocks, 1
  %reason = select i1 %alone, i64 2, i64 1
  %own_tape = call i1 @has(i64 %needs, i64 %reason)
  br i1 %own_tape, label %lend, label %share
lend:
  %lent = call i32 @irad_tape_lend(ptr %tape, ptr %function, ptr %job, ptr %slot)
  br label %note
share:
  %returned = call { i32 } %function(ptr %tape, ptr %job, ptr %slot)
  %shared = extractvalue { i32 } %returned, 0
  br label %note
note:
  %status = phi i32 [%lent, %lend], [%shared, %share]
  %wide = sext i32 %status to i64
  call void @write(ptr %slot, i64 0, i64 %wide)
  br label %skip
skip:
  ret i64 0
}

define internal i64 @run_both(ptr %job, i64 %word, i64 %task) {
  %first = shl i64 %task, 1
  %stop = add i64 %first, 2
  call i64 @each(ptr @run_block, ptr %job, i64 %word, i64 %first, i64 %stop)
  ret i64 0
}

; Runs a task's first block if `halves` has bit 1, and its second if it has bit 2.
define internal i64 @run_halves(ptr %job, i64 %halves, i64 %task) {
entry:
  %even = shl i64 %task, 1
  %odd = or i64 %even, 1
  %starts = call i1 @has(i64 %halves, i64 1)
  br i1 %starts, label %first, label %between
first:
  call i64 @each_footprint(ptr @clear_buffer, ptr %job, i64 %even)
  call i64 @run_block(ptr %job, i64 0, i64 %even)
  br label %between
between:
  %ends = call i1 @has(i64 %halves, i64 2)
  br i1 %ends, label %second, label %end
second:
  call i64 @run_block(ptr %job, i64 0, i64 %odd)
  br label %end
end:
  ret i64 0
}

; Where the part of that number starts, if a length is cut evenly. With few rounds, the even blocks get them first.
define internal i64 @cut(i64 %length, i64 %number, i64 %parts) alwaysinline {
  %share = udiv i64 %length, %parts
  %rest = urem i64 %length, %parts
  %whole = mul i64 %share, %number
  %spread = mul i64 %rest, %number
  %most = sub i64 %parts, 1
  %raised = add i64 %spread, %most
  %extra = udiv i64 %raised, %parts
  %start = add i64 %whole, %extra
  ret i64 %start
}

define internal i64 @assign_rounds(ptr %job, i64 %rounds, i64 %block) {
  %blocks = call i64 @read(ptr %job, i64 11)
  %next = add i64 %block, 1
  %start = call i64 @cut(i64 %rounds, i64 %block, i64 %blocks)
  %stop = call i64 @cut(i64 %rounds, i64 %next, i64 %blocks)
  %length = sub i64 %stop, %start
  %slot = call ptr @slot(ptr %job, i64 %block)
  call void @write(ptr %slot, i64 1, i64 %start)
  call void @write(ptr %slot, i64 2, i64 %length)
  ret i64 0
}

; Copies the slot of the first block that failed to the job's outcome.
define internal i64 @note_failure(ptr %job, i64 %unused, i64 %block) {
entry:
  %slot = call ptr @slot(ptr %job, i64 %block)
  %outcome = call ptr @follow(ptr %job, i64 9)
  %status = load i64, ptr %slot
  %earlier = load i64, ptr %outcome
  %failed = icmp ne i64 %status, 0
  %is_first = icmp eq i64 %earlier, 0
  %counts = and i1 %failed, %is_first
  br i1 %counts, label %copy, label %end
copy:
  %bytes = call i64 @read(ptr %job, i64 8)
  call void @llvm.memcpy.p0.p0.i64(ptr %outcome, ptr %slot, i64 %bytes, i1 false)
  br label %end
end:
  ret i64 %status
}

define internal void @widen(ptr %hull, ptr %part) {
entry:
  %high = call i64 @read(ptr %part, i64 1)
  %is_there = icmp sgt i64 %high, 0
  br i1 %is_there, label %join, label %end
join:
  %low = load i64, ptr %part
  %old_low = load i64, ptr %hull
  %old_high = call i64 @read(ptr %hull, i64 1)
  %was_there = icmp sgt i64 %old_high, 0
  %least = call i64 @llvm.smin.i64(i64 %low, i64 %old_low)
  %new_low = select i1 %was_there, i64 %least, i64 %low
  %new_high = call i64 @llvm.smax.i64(i64 %high, i64 %old_high)
  store i64 %new_low, ptr %hull
  call void @write(ptr %hull, i64 1, i64 %new_high)
  br label %end
end:
  ret void
}

define internal i1 @overlap(ptr %left, ptr %right) {
  %left_low = load i64, ptr %left
  %right_low = load i64, ptr %right
  %left_high = call i64 @read(ptr %left, i64 1)
  %right_high = call i64 @read(ptr %right, i64 1)
  %low = call i64 @llvm.smax.i64(i64 %left_low, i64 %right_low)
  %high = call i64 @llvm.smin.i64(i64 %left_high, i64 %right_high)
  %meet = icmp slt i64 %low, %high
  ret i1 %meet
}

define internal i64 @add_to_whole(ptr %job, i64 %block, i64 %footprint) {
  %whole = call ptr @whole(ptr %job, i64 %footprint)
  %part = call ptr @entry(ptr %job, i64 %block, i64 %footprint)
  %use = call i64 @read(ptr %part, i64 2)
  call void @widen(ptr %whole, ptr %part)
  call void @flag(ptr %whole, i64 %use)
  ret i64 0
}

define internal i64 @summarize(ptr %job, i64 %unused, i64 %block) {
  call i64 @each_footprint(ptr @add_to_whole, ptr %job, i64 %block)
  ret i64 0
}

; Whether either footprint, in any block, may meet the other in a block that is at least `gap` before it.
define internal i1 @clash(ptr %job, i64 %one, i64 %other, i64 %gap) noinline {
entry:
  %ones = alloca [2 x i64]
  %others = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %ones
  store [2 x i64] zeroinitializer, ptr %others
  %blocks = call i64 @read(ptr %job, i64 11)
  br label %look
look:
  %block = phi i64 [%gap, %entry], [%next, %go_on]
  %behind = sub i64 %block, %gap
  %one_behind = call ptr @entry(ptr %job, i64 %behind, i64 %one)
  %other_behind = call ptr @entry(ptr %job, i64 %behind, i64 %other)
  call void @widen(ptr %ones, ptr %one_behind)
  call void @widen(ptr %others, ptr %other_behind)
  %one_here = call ptr @entry(ptr %job, i64 %block, i64 %one)
  %other_here = call ptr @entry(ptr %job, i64 %block, i64 %other)
  %one_meets = call i1 @overlap(ptr %one_here, ptr %others)
  %other_meets = call i1 @overlap(ptr %other_here, ptr %ones)
  %meet = or i1 %one_meets, %other_meets
  br i1 %meet, label %end, label %go_on
go_on:
  %next = add i64 %block, 1
  %more = icmp ult i64 %next, %blocks
  br i1 %more, label %look, label %end
end:
  ret i1 %meet
}

; For two footprints that do not both add: 1 if they race. If they only meet within blocks, neither may move.
define internal i64 @check_pair(ptr %job, i64 %one, i64 %other) {
entry:
  %left = call ptr @whole(ptr %job, i64 %one)
  %right = call ptr @whole(ptr %job, i64 %other)
  %left_use = call i64 @read(ptr %left, i64 2)
  %right_use = call i64 @read(ptr %right, i64 2)
  %either = or i64 %left_use, %right_use
  %both = and i64 %left_use, %right_use
  %changes = call i1 @has(i64 %either, i64 3)
  %commute = call i1 @has(i64 %both, i64 2)
  %is_ordered = icmp ugt i1 %changes, %commute
  %meet = call i1 @overlap(ptr %left, ptr %right)
  %matters = and i1 %is_ordered, %meet
  br i1 %matters, label %compare, label %harmless
compare:
  call void @flag(ptr %left, i64 8)
  call void @flag(ptr %right, i64 8)
  %race = call i1 @clash(ptr %job, i64 %one, i64 %other, i64 1)
  %verdict = zext i1 %race to i64
  ret i64 %verdict
harmless:
  ret i64 0
}

define internal i64 @check_pairs(ptr %job, i64 %unused, i64 %one) {
  %stop = add i64 %one, 1
  %verdict = call i64 @each(ptr @check_pair, ptr %job, i64 %one, i64 0, i64 %stop)
  ret i64 %verdict
}

; For two footprints that add to memory: 1 if blocks must take turns, 2 if one has now got buffers, 4 if neither can.
; A footprint with buffers has the flag 16.
define internal i64 @separate_pair(ptr %job, i64 %distance, i64 %one) {
entry:
  %other = sub i64 %one, %distance
  %left = call ptr @whole(ptr %job, i64 %one)
  %right = call ptr @whole(ptr %job, i64 %other)
  %left_use = call i64 @read(ptr %left, i64 2)
  %right_use = call i64 @read(ptr %right, i64 2)
  %both = and i64 %left_use, %right_use
  %either = or i64 %left_use, %right_use
  %add = call i1 @has(i64 %both, i64 2)
  %moved = call i1 @has(i64 %either, i64 16)
  %in_place = icmp ugt i1 %add, %moved
  %meet = call i1 @overlap(ptr %left, ptr %right)
  %matters = and i1 %in_place, %meet
  br i1 %matters, label %compare, label %harmless
compare:
  %far = call i1 @clash(ptr %job, i64 %one, i64 %other, i64 2)
  br i1 %far, label %choose, label %neighbours
neighbours:
  %near = call i1 @clash(ptr %job, i64 %one, i64 %other, i64 1)
  %verdict = zext i1 %near to i64
  ret i64 %verdict
choose:
  %stuck = call i1 @has(i64 %both, i64 8)
  br i1 %stuck, label %fail, label %move
move:
  %left_is_pinned = call i1 @has(i64 %left_use, i64 8)
  %mover = select i1 %left_is_pinned, ptr %right, ptr %left
  call void @flag(ptr %mover, i64 16)
  ret i64 2
fail:
  ret i64 4
harmless:
  ret i64 0
}

; Distance zero comes first, so that a footprint which clashes with itself moves before it makes others move.
define internal i64 @separate_pairs(ptr %job, i64 %unused, i64 %distance) {
  %footprints = call i64 @read(ptr %job, i64 7)
  %verdict = call i64 @each(ptr @separate_pair, ptr %job, i64 %distance, i64 %distance, i64 %footprints)
  ret i64 %verdict
}

define internal i1 @has_buffers(ptr %job, i64 %footprint) alwaysinline {
  %whole = call ptr @whole(ptr %job, i64 %footprint)
  %use = call i64 @read(ptr %whole, i64 2)
  %answer = call i1 @has(i64 %use, i64 16)
  ret i1 %answer
}

; Rounds a footprint out to cache lines, and gives its length.
define internal i64 @round_out(ptr %entry) {
  %low = load i64, ptr %entry
  %high = call i64 @read(ptr %entry, i64 1)
  %is_there = icmp sgt i64 %high, 0
  %raised = add i64 %high, 63
  %mask = select i1 %is_there, i64 -64, i64 0
  %start = and i64 %low, %mask
  %stop = and i64 %raised, %mask
  store i64 %start, ptr %entry
  call void @write(ptr %entry, i64 1, i64 %stop)
  %length = sub i64 %stop, %start
  %bounded = call i64 @llvm.umin.i64(i64 %length, i64 1099511627776)
  ret i64 %bounded
}

; Puts a task's buffer at the end of those so far. The entry of its even block now describes it.
define internal i64 @place_buffer(ptr %job, i64 %footprint, i64 %task) {
  %even = shl i64 %task, 1
  %odd = or i64 %even, 1
  %first = call ptr @entry(ptr %job, i64 %even, i64 %footprint)
  %second = call ptr @entry(ptr %job, i64 %odd, i64 %footprint)
  call void @widen(ptr %first, ptr %second)
  %length = call i64 @round_out(ptr %first)
  %low = load i64, ptr %first
  %start = call i64 @read(ptr %job, i64 17)
  %stop = add i64 %start, %length
  %shift = sub i64 %start, %low
  call void @write(ptr %job, i64 17, i64 %stop)
  call void @write(ptr %first, i64 3, i64 %shift)
  call void @write(ptr %second, i64 3, i64 %shift)
  ret i64 0
}

define internal i64 @place_buffers(ptr %job, i64 %unused, i64 %footprint) noinline {
entry:
  %wanted = call i1 @has_buffers(ptr %job, i64 %footprint)
  %tasks = call i64 @tasks(ptr %job)
  %stop = select i1 %wanted, i64 %tasks, i64 0
  call i64 @each(ptr @place_buffer, ptr %job, i64 %footprint, i64 0, i64 %stop)
  ret i64 0
}

define internal i64 @clear_buffer(ptr %job, i64 %block, i64 %footprint) {
start:
  %wanted = call i1 @has_buffers(ptr %job, i64 %footprint)
  br i1 %wanted, label %clear, label %end
clear:
  %entry = call ptr @entry(ptr %job, i64 %block, i64 %footprint)
  %low = load i64, ptr %entry
  %high = call i64 @read(ptr %entry, i64 1)
  %shift = call i64 @read(ptr %entry, i64 3)
  %length = sub i64 %high, %low
  %address = add i64 %low, %shift
  %buffer = inttoptr i64 %address to ptr
  call void @llvm.memset.p0.i64(ptr %buffer, i8 0, i64 %length, i1 false)
  br label %end
end:
  ret i64 0
}

; A footprint may span memory that is not the loop's, so only what is not zero in the buffer is touched.
define internal i64 @add_double(ptr %buffer, i64 %memory, i64 %index) alwaysinline {
entry:
  %source = getelementptr inbounds double, ptr %buffer, i64 %index
  %amount = load double, ptr %source
  %is_used = fcmp une double %amount, 0.0
  br i1 %is_used, label %add, label %end
add:
  %base = inttoptr i64 %memory to ptr
  %target = getelementptr double, ptr %base, i64 %index
  %old = load double, ptr %target
  %new = fadd double %old, %amount
  store double %new, ptr %target
  br label %end
end:
  ret i64 0
}

define internal i64 @add_single(ptr %buffer, i64 %memory, i64 %index) alwaysinline {
entry:
  %source = getelementptr inbounds float, ptr %buffer, i64 %index
  %amount = load float, ptr %source
  %is_used = fcmp une float %amount, 0.0
  br i1 %is_used, label %add, label %end
add:
  %base = inttoptr i64 %memory to ptr
  %target = getelementptr float, ptr %base, i64 %index
  %old = load float, ptr %target
  %new = fadd float %old, %amount
  store float %new, ptr %target
  br label %end
end:
  ret i64 0
}

; Adds to memory the part of a task's buffer that lies in `window`: its two ends, and the number of the footprint.
define internal i64 @add_buffer(ptr %job, i64 %window_address, i64 %task) {
start:
  %window = inttoptr i64 %window_address to ptr
  %footprint = call i64 @read(ptr %window, i64 2)
  %even = shl i64 %task, 1
  %entry = call ptr @entry(ptr %job, i64 %even, i64 %footprint)
  %own_low = load i64, ptr %entry
  %own_high = call i64 @read(ptr %entry, i64 1)
  %window_low = load i64, ptr %window
  %window_high = call i64 @read(ptr %window, i64 1)
  %low = call i64 @llvm.smax.i64(i64 %own_low, i64 %window_low)
  %high = call i64 @llvm.smin.i64(i64 %own_high, i64 %window_high)
  %length = sub i64 %high, %low
  %shift = call i64 @read(ptr %entry, i64 3)
  %address = add i64 %low, %shift
  %buffer = inttoptr i64 %address to ptr
  %whole = call ptr @whole(ptr %job, i64 %footprint)
  %use = call i64 @read(ptr %whole, i64 2)
  %is_single = call i1 @has(i64 %use, i64 4)
  br i1 %is_single, label %singles, label %doubles
singles:
  %single_count = ashr i64 %length, 2
  call i64 @each(ptr @add_single, ptr %buffer, i64 %low, i64 0, i64 %single_count)
  ret i64 0
doubles:
  %double_count = ashr i64 %length, 3
  call i64 @each(ptr @add_double, ptr %buffer, i64 %low, i64 0, i64 %double_count)
  ret i64 0
}

; Each task adds all the buffers to its own share of the memory, always in the same order.
define internal i64 @merge_share(ptr %job, i64 %footprint, i64 %task) {
  %window = alloca [3 x i64]
  %whole = call ptr @whole(ptr %job, i64 %footprint)
  %low = load i64, ptr %whole
  %high = call i64 @read(ptr %whole, i64 1)
  %length = sub i64 %high, %low
  %lines = lshr i64 %length, 6
  %tasks = call i64 @tasks(ptr %job)
  %next = add i64 %task, 1
  %first_line = call i64 @cut(i64 %lines, i64 %task, i64 %tasks)
  %stop_line = call i64 @cut(i64 %lines, i64 %next, i64 %tasks)
  %first_byte = shl i64 %first_line, 6
  %stop_byte = shl i64 %stop_line, 6
  %start = add i64 %low, %first_byte
  %stop = add i64 %low, %stop_byte
  store i64 %start, ptr %window
  call void @write(ptr %window, i64 1, i64 %stop)
  call void @write(ptr %window, i64 2, i64 %footprint)
  %address = ptrtoint ptr %window to i64
  call i64 @each(ptr @add_buffer, ptr %job, i64 %address, i64 0, i64 %tasks)
  ret i64 0
}

define internal i64 @merge(ptr %job, i64 %unused, i64 %footprint) {
entry:
  %wanted = call i1 @has_buffers(ptr %job, i64 %footprint)
  br i1 %wanted, label %add, label %end
add:
  %whole = call ptr @whole(ptr %job, i64 %footprint)
  %length = call i64 @round_out(ptr %whole)
  %grain = load i64, ptr @irad_thread_grain
  %work = shl i64 %length, 1
  %is_long = icmp ugt i64 %work, %grain
  call void @each_task(ptr @merge_share, ptr %job, i64 %footprint, i1 %is_long)
  br label %end
end:
  ret i64 0
}

; Null if buffers would take more time than the loop, or too much memory.
define internal ptr @make_buffers(ptr %job) {
entry:
  call void @write(ptr %job, i64 17, i64 0)
  call i64 @each_footprint(ptr @place_buffers, ptr %job, i64 0)
  %bytes = call i64 @read(ptr %job, i64 17)
  %work = call i64 @work(ptr %job)
  %worth = lshr i64 %work, 1
  %most = call i64 @llvm.umin.i64(i64 %worth, i64 536870912)
  %fits = icmp ule i64 %bytes, %most
  br i1 %fits, label %allocate, label %refuse
allocate:
  %padded = add i64 %bytes, 64
  %memory = call ptr @malloc(i64 %padded)
  %address = ptrtoint ptr %memory to i64
  %raised = add i64 %address, 63
  %start = and i64 %raised, -64
  call void @write(ptr %job, i64 17, i64 %start)
  call i64 @each_footprint(ptr @place_buffers, ptr %job, i64 0)
  ret ptr %memory
refuse:
  ret ptr null
}

define internal i64 @work(ptr %job) alwaysinline {
  %bits = call i64 @read(ptr %job, i64 5)
  %estimate = bitcast i64 %bits to double
  %work = call i64 @llvm.fptosi.sat.i64.f64(double %estimate)
  ret i64 %work
}

; Inspects the blocks, and runs them unless it declines. Gives the kind of the launch.
define internal i64 @run_blocks(ptr %job) {
entry:
  %rounds = call i64 @read(ptr %job, i64 4)
  call i64 @each_block(ptr @assign_rounds, ptr %job, i64 %rounds)
  %inspected = call i64 @read(ptr %job, i64 6)
  %grain = load i64, ptr @irad_thread_grain
  %effort = mul i64 %inspected, 32
  %is_long = icmp ugt i64 %effort, %grain
  call void @each_task(ptr @run_both, ptr %job, i64 2, i1 %is_long)
  %failure = call i64 @each_block(ptr @note_failure, ptr %job, i64 0)
  call i64 @each_block(ptr @summarize, ptr %job, i64 0)
  %race = call i64 @each_footprint(ptr @check_pairs, ptr %job, i64 0)
  %obstacle = or i64 %failure, %race
  %is_clear = icmp eq i64 %obstacle, 0
  br i1 %is_clear, label %plan, label %decline
plan:
  %verdict = call i64 @each_footprint(ptr @separate_pairs, ptr %job, i64 0)
  %takes_turns = call i1 @has(i64 %verdict, i64 1)
  %is_buffered = call i1 @has(i64 %verdict, i64 2)
  %is_stuck = call i1 @has(i64 %verdict, i64 4)
  br i1 %is_stuck, label %decline, label %choose
choose:
  br i1 %is_buffered, label %allocate, label %start
allocate:
  %memory = call ptr @make_buffers(ptr %job)
  %has_none = icmp eq ptr %memory, null
  br i1 %has_none, label %last_resort, label %start
start:
  %buffers = phi ptr [null, %choose], [%memory, %allocate]
  %halves = select i1 %takes_turns, i64 1, i64 3
  call void @each_task(ptr @run_halves, ptr %job, i64 %halves, i1 true)
  br i1 %takes_turns, label %second_turn, label %finish
second_turn:
  call void @each_task(ptr @run_halves, ptr %job, i64 2, i1 true)
  br label %finish
finish:
  call i64 @each_footprint(ptr @merge, ptr %job, i64 0)
  call void @free(ptr %buffers)
  %kind = select i1 %is_buffered, i64 2, i64 %verdict
  ret i64 %kind
last_resort:
  %kernel = call i64 @read(ptr %job, i64 1)
  %is_absent = icmp eq i64 %kernel, 0
  br i1 %is_absent, label %decline, label %atomic
atomic:
  call void @each_task(ptr @run_both, ptr %job, i64 1, i1 true)
  ret i64 3
decline:
  ret i64 4
}

; Numba's allocator takes the GIL when `tracemalloc` is on, so it cannot be held while threads allocate.
define internal i64 @run_without_gil(ptr %job) {
entry:
  %needs = call i64 @read(ptr %job, i64 3)
  %allocates = call i1 @has(i64 %needs, i64 4)
  br i1 %allocates, label %release, label %run
release:
  %held = call i32 @PyGILState_Ensure()
  %saved = call ptr @PyEval_SaveThread()
  br label %run
run:
  %state = phi i32 [0, %entry], [%held, %release]
  %thread = phi ptr [null, %entry], [%saved, %release]
  %kind = call i64 @run_blocks(ptr %job)
  br i1 %allocates, label %restore, label %end
restore:
  call void @PyEval_RestoreThread(ptr %thread)
  call void @PyGILState_Release(i32 %state)
  br label %end
end:
  ret i64 %kind
}

; Whether the loop has run. Python knows nothing of Numba's own threads, and those launch no others.
define internal i1 @run_on_threads(ptr %job, i64 %most_tasks) noinline {
entry:
  %count = call i32 @get_num_threads()
  %threads = sext i32 %count to i64
  %tasks = call i64 @llvm.smin.i64(i64 %most_tasks, i64 %threads)
  %state = call ptr @PyGILState_GetThisThreadState()
  %is_pythons = icmp ne ptr %state, null
  %are_several = icmp sgt i64 %tasks, 1
  %may_launch = and i1 %is_pythons, %are_several
  br i1 %may_launch, label %prepare, label %not_run
prepare:
  %blocks = shl i64 %tasks, 1
  %with_whole = add i64 %blocks, 1
  %slot_bytes = call i64 @read(ptr %job, i64 8)
  %slots = call ptr @calloc(i64 %with_whole, i64 %slot_bytes)
  call void @point(ptr %job, i64 10, ptr %slots)
  call void @write(ptr %job, i64 11, i64 %blocks)
  call void @point(ptr %job, i64 12, ptr %slots)
  call void @write(ptr %job, i64 16, i64 %threads)
  %permits = atomicrmw sub ptr @irad_thread_permits, i64 1 acquire
  %is_permitted = icmp sgt i64 %permits, 0
  %has_slots = icmp ne ptr %slots, null
  %is_ready = and i1 %is_permitted, %has_slots
  br i1 %is_ready, label %run, label %leave
run:
  %kind = call i64 @run_without_gil(ptr %job)
  %counter = getelementptr i64, ptr @irad_thread_counts, i64 %kind
  atomicrmw add ptr %counter, i64 1 monotonic
  call i64 @each_block(ptr @note_failure, ptr %job, i64 0)
  %accepted = icmp ne i64 %kind, 4
  br label %leave
leave:
  %has_run = phi i1 [false, %prepare], [%accepted, %run]
  atomicrmw add ptr @irad_thread_permits, i64 1 release
  ret i1 %has_run
not_run:
  ret i1 false
}

define ptr @irad_tape_launch(ptr %tape, ptr %job) {
entry:
  %outcome = call ptr @follow(ptr %job, i64 9)
  store i64 0, ptr %outcome
  call void @write(ptr %job, i64 12, i64 0)
  call void @point(ptr %job, i64 13, ptr %tape)
  %rounds = call i64 @read(ptr %job, i64 4)
  %work = call i64 @work(ptr %job)
  %grain = load i64, ptr @irad_thread_grain
  %shares = sdiv i64 %work, %grain
  %most_tasks = call i64 @llvm.smin.i64(i64 %shares, i64 %rounds)
  %is_long = icmp sgt i64 %most_tasks, 1
  br i1 %is_long, label %try, label %alone
try:
  %has_run = call i1 @run_on_threads(ptr %job, i64 %most_tasks)
  br i1 %has_run, label %end, label %alone
alone:
  %slot_bytes = call i64 @read(ptr %job, i64 8)
  call void @llvm.memset.p0.i64(ptr %outcome, i8 0, i64 %slot_bytes, i1 false)
  call void @write(ptr %outcome, i64 2, i64 %rounds)
  call void @point(ptr %job, i64 10, ptr %outcome)
  call void @write(ptr %job, i64 11, i64 1)
  call i64 @run_block(ptr %job, i64 0, i64 0)
  br label %end
end:
  ret ptr %job
}

define void @irad_threads_finish(ptr %job) {
  %slots = call ptr @follow(ptr %job, i64 12)
  call void @free(ptr %slots)
  ret void
}
