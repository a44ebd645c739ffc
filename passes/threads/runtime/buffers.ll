; Private buffers, in which tasks add up what they would add to shared memory.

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
