; Compares the footprints of the blocks.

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
  %windows = getelementptr i64, ptr %whole, i64 4
  %window = getelementptr i64, ptr %part, i64 4
  call void @widen(ptr %windows, ptr %window)
  %periods = getelementptr i64, ptr %whole, i64 6
  %period = getelementptr i64, ptr %part, i64 6
  call void @widen(ptr %periods, ptr %period)
  call void @flag(ptr %whole, i64 %use)
  ret i64 0
}

define internal i64 @summarize(ptr %job, i64 %unused, i64 %block) {
  call i64 @each_footprint(ptr @add_to_whole, ptr %job, i64 %block)
  ret i64 0
}

; Copies the range at that word of an entry to `copy`, moved by `shift` unless it is empty.
define internal void @copy_range(ptr %copy, ptr %entry, i64 %word, i64 %shift) alwaysinline {
  %range = getelementptr i64, ptr %entry, i64 %word
  %low = load i64, ptr %range
  %high = call i64 @read(ptr %range, i64 1)
  %is_there = icmp sgt i64 %high, 0
  %distance = select i1 %is_there, i64 %shift, i64 0
  %new_low = add i64 %low, %distance
  %new_high = add i64 %high, %distance
  store i64 %new_low, ptr %copy
  call void @write(ptr %copy, i64 1, i64 %new_high)
  ret void
}

; Whether the range at that word of `one` meets, in any block, that of `other` in a block at least `gap` before it.
define internal i1 @meets_earlier(ptr %job, i64 %one, i64 %other, i64 %gap, i64 %word, i64 %shift) noinline {
entry:
  %range = alloca [2 x i64]
  %earlier = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %earlier
  %blocks = call i64 @read(ptr %job, i64 11)
  br label %look
look:
  %block = phi i64 [%gap, %entry], [%next, %go_on]
  %behind = sub i64 %block, %gap
  %theirs = call ptr @entry(ptr %job, i64 %behind, i64 %other)
  call void @copy_range(ptr %range, ptr %theirs, i64 %word, i64 0)
  call void @widen(ptr %earlier, ptr %range)
  %ours = call ptr @entry(ptr %job, i64 %block, i64 %one)
  call void @copy_range(ptr %range, ptr %ours, i64 %word, i64 %shift)
  %meet = call i1 @overlap(ptr %range, ptr %earlier)
  br i1 %meet, label %end, label %go_on
go_on:
  %next = add i64 %block, 1
  %more = icmp ult i64 %next, %blocks
  br i1 %more, label %look, label %end
end:
  ret i1 %meet
}

define internal i1 @meet(ptr %job, i64 %one, i64 %other, i64 %gap, i64 %word, i64 %shift) {
  %back = sub i64 0, %shift
  %later = call i1 @meets_earlier(ptr %job, i64 %one, i64 %other, i64 %gap, i64 %word, i64 %shift)
  %earlier = call i1 @meets_earlier(ptr %job, i64 %other, i64 %one, i64 %gap, i64 %word, i64 %back)
  %either = or i1 %later, %earlier
  ret i1 %either
}

; Whether two footprints may share an address between blocks that are at least `gap` apart.
;
; The ranges of columns overlap. But if both footprints repeat with one period, and a shift by whole periods brings all
; their windows within one period, then they share an address only where those windows do.
define internal i1 @clash(ptr %job, i64 %one, i64 %other, i64 %gap) noinline {
entry:
  %hull = alloca [2 x i64]
  %range = alloca [2 x i64]
  %ranges_meet = call i1 @meet(ptr %job, i64 %one, i64 %other, i64 %gap, i64 0, i64 0)
  %left = call ptr @whole(ptr %job, i64 %one)
  %right = call ptr @whole(ptr %job, i64 %other)
  call void @copy_range(ptr %hull, ptr %left, i64 6, i64 0)
  call void @copy_range(ptr %range, ptr %right, i64 6, i64 0)
  call void @widen(ptr %hull, ptr %range)
  %least_period = load i64, ptr %hull
  %period = call i64 @read(ptr %hull, i64 1)
  %is_one = icmp eq i64 %least_period, %period
  %is_there = icmp sgt i64 %period, 0
  %repeats = and i1 %is_one, %is_there
  %may_help = and i1 %ranges_meet, %repeats
  br i1 %may_help, label %fold, label %end
fold:
  %left_low = call i64 @read(ptr %left, i64 4)
  %right_low = call i64 @read(ptr %right, i64 4)
  %distance = sub i64 %right_low, %left_low
  %half = lshr i64 %period, 1
  %minus_half = sub i64 0, %half
  %is_below = icmp slt i64 %distance, 0
  %rounding = select i1 %is_below, i64 %minus_half, i64 %half
  %rounded = add i64 %distance, %rounding
  %periods = sdiv i64 %rounded, %period
  %shift = mul i64 %periods, %period
  call void @copy_range(ptr %hull, ptr %left, i64 4, i64 %shift)
  call void @copy_range(ptr %range, ptr %right, i64 4, i64 0)
  call void @widen(ptr %hull, ptr %range)
  %low = load i64, ptr %hull
  %high = call i64 @read(ptr %hull, i64 1)
  %width = sub i64 %high, %low
  %fits = icmp ule i64 %width, %period
  br i1 %fits, label %compare, label %end
compare:
  %windows_meet = call i1 @meet(ptr %job, i64 %one, i64 %other, i64 %gap, i64 4, i64 %shift)
  ret i1 %windows_meet
end:
  ret i1 %ranges_meet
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
