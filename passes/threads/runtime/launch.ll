; Runs the blocks of a loop on Numba's threads.
;
; Each task has two neighbouring blocks. Their footprints decide how they run:
;   disjoint   no two blocks meet, so all run at once
;   in turns   only neighbours add to the same addresses, so the even blocks run before the odd ones
;   buffered   a footprint that is added to from further off moves to a buffer per task, added to memory at the end
;   atomic     the buffers would cost more than the loop
;   declined   blocks meet in other ways than by adding, so the loop runs on one thread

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
declare i32 @irad_tape_in_arena(ptr, ptr, ptr, ptr)
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)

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
  %iterations = call i64 @read(ptr %slot, i64 2)
  %empty = icmp eq i64 %iterations, 0
  br i1 %empty, label %skip, label %choose
choose:
  %function = call ptr @follow(ptr %job, i64 %word)
  %tape = call ptr @follow(ptr %job, i64 13)
  %needs = call i64 @read(ptr %job, i64 3)
  %blocks = call i64 @read(ptr %job, i64 11)
  %alone = icmp eq i64 %blocks, 1
  %reason = select i1 %alone, i64 2, i64 1
  %own_tape = call i1 @has(i64 %needs, i64 %reason)
  br i1 %own_tape, label %arena, label %share
arena:
  %in_arena = call i32 @irad_tape_in_arena(ptr %tape, ptr %function, ptr %job, ptr %slot)
  br label %note
share:
  %returned = call { i32 } %function(ptr %tape, ptr %job, ptr %slot)
  %shared = extractvalue { i32 } %returned, 0
  br label %note
note:
  %status = phi i32 [%in_arena, %arena], [%shared, %share]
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

; Where the part of that number starts, if a length is cut evenly. With few iterations, the even blocks get them first.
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

define internal i64 @assign_iterations(ptr %job, i64 %iterations, i64 %block) {
  %blocks = call i64 @read(ptr %job, i64 11)
  %next = add i64 %block, 1
  %start = call i64 @cut(i64 %iterations, i64 %block, i64 %blocks)
  %stop = call i64 @cut(i64 %iterations, i64 %next, i64 %blocks)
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

; Inspects the blocks, and runs them unless it declines. Gives the kind of the launch.
define internal i64 @run_blocks(ptr %job) {
entry:
  %iterations = call i64 @read(ptr %job, i64 4)
  call i64 @each_block(ptr @assign_iterations, ptr %job, i64 %iterations)
  %footprints = call i64 @read(ptr %job, i64 7)
  %shares_nothing = icmp eq i64 %footprints, 0
  br i1 %shares_nothing, label %disjoint, label %inspect
disjoint:
  call void @each_task(ptr @run_both, ptr %job, i64 0, i1 true)
  ret i64 0
inspect:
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

; Threads that allocate may need the GIL, as they do under `tracemalloc`.
define internal i64 @run_without_gil(ptr %job) {
entry:
  %needs = call i64 @read(ptr %job, i64 3)
  %allocates = call i1 @has(i64 %needs, i64 5)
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
  %iterations = call i64 @read(ptr %job, i64 4)
  %work = call i64 @work(ptr %job)
  %grain = load i64, ptr @irad_thread_grain
  %shares = sdiv i64 %work, %grain
  %most_tasks = call i64 @llvm.smin.i64(i64 %shares, i64 %iterations)
  %is_long = icmp sgt i64 %most_tasks, 1
  br i1 %is_long, label %try, label %alone
try:
  %has_run = call i1 @run_on_threads(ptr %job, i64 %most_tasks)
  br i1 %has_run, label %end, label %alone
alone:
  %slot_bytes = call i64 @read(ptr %job, i64 8)
  call void @llvm.memset.p0.i64(ptr %outcome, i8 0, i64 %slot_bytes, i1 false)
  call void @write(ptr %outcome, i64 2, i64 %iterations)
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
