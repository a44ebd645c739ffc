; Finds out whether foreign code has changed the caller's memory.
;
; A watch is 6 zeroed words: its latest range, their bytes in all, how often it has been opened, its credit in bytes,
; whether it is looking this time, and the digest that it took then. A range is 5: the one before, an address, a size,
; its first axis, and how many pieces of that size its axes make. An axis is 4: the next, a length, a stride, an index.

declare i32 @memcmp(ptr, ptr, i64)

define i64 @irad_watch_add(ptr %tape, ptr %watch, ptr %start, i64 %bytes) {
entry:
  %range = call ptr @irad_shadow_scratch(ptr %tape, i64 40)
  %failed = icmp eq ptr %range, null
  br i1 %failed, label %fail, label %link
link:
  %latest = call ptr @get(ptr %watch, i64 0)
  call void @set(ptr %range, i64 0, ptr %latest)
  call void @set(ptr %range, i64 1, ptr %start)
  call void @set_number(ptr %range, i64 2, i64 %bytes)
  call void @set_number(ptr %range, i64 4, i64 1)
  call void @set(ptr %watch, i64 0, ptr %range)
  %total = call i64 @add(ptr %watch, i64 1, i64 %bytes)
  ret i64 1
fail:
  ret i64 0
}

; Repeats the latest range along an axis. Pieces that touch or overlap become one.
define i64 @irad_watch_repeat(ptr %tape, ptr %watch, i64 %length, i64 %stride) {
entry:
  %range = call ptr @get(ptr %watch, i64 0)
  %start = call ptr @get(ptr %range, i64 1)
  %bytes = call i64 @number(ptr %range, i64 2)
  %pieces = call i64 @number(ptr %range, i64 4)
  %steps = sub i64 %length, 1
  %back = call i64 @llvm.smin.i64(i64 %stride, i64 0)
  %ahead = mul i64 %steps, %back
  %lowest = getelementptr i8, ptr %start, i64 %ahead
  call void @set(ptr %range, i64 1, ptr %lowest)
  %both_ways = shl i64 %back, 1
  %distance = sub i64 %stride, %both_ways
  %touches = icmp ule i64 %distance, %bytes
  %has_entries = icmp sgt i64 %length, 0
  %merges = and i1 %touches, %has_entries
  br i1 %merges, label %merge, label %allocate
merge:
  %growth = mul i64 %steps, %distance
  %longer = call i64 @add(ptr %range, i64 2, i64 %growth)
  %grown = mul i64 %growth, %pieces
  br label %end
allocate:
  %axis = call ptr @irad_shadow_scratch(ptr %tape, i64 32)
  %failed = icmp eq ptr %axis, null
  br i1 %failed, label %fail, label %find
find:
  %head = call ptr @field(ptr %range, i64 3)
  br label %follow
follow:
  %link = phi ptr [%head, %find], [%inner, %follow]
  %inner = load ptr, ptr %link
  %is_last = icmp eq ptr %inner, null
  br i1 %is_last, label %append, label %follow
append:
  store ptr %axis, ptr %link
  call void @set_number(ptr %axis, i64 1, i64 %length)
  call void @set_number(ptr %axis, i64 2, i64 %distance)
  %copies = mul i64 %steps, %pieces
  %more = call i64 @add(ptr %range, i64 4, i64 %copies)
  %copied = mul i64 %copies, %bytes
  br label %end
end:
  %added = phi i64 [%grown, %merge], [%copied, %append]
  %total = call i64 @add(ptr %watch, i64 1, i64 %added)
  ret i64 1
fail:
  ret i64 0
}

; Looks the first four times, and after that whenever the allowances add up to the size of what it watches.
define i64 @irad_watch_open(ptr %tape, ptr %watch, i64 %allowance) {
entry:
  %count = call i64 @add(ptr %watch, i64 2, i64 1)
  %credit = call i64 @add(ptr %watch, i64 3, i64 %allowance)
  %total = call i64 @number(ptr %watch, i64 1)
  %is_early = icmp ule i64 %count, 4
  %is_paid = icmp uge i64 %credit, %total
  %looks = or i1 %is_early, %is_paid
  %left = select i1 %looks, i64 0, i64 %credit
  call void @set_number(ptr %watch, i64 3, i64 %left)
  %flag = zext i1 %looks to i64
  call void @set_number(ptr %watch, i64 4, i64 %flag)
  br i1 %looks, label %look, label %end
look:
  %digest = call i64 @digest_of_watch(ptr %watch)
  call void @set_number(ptr %watch, i64 5, i64 %digest)
  br label %end
end:
  ret i64 %flag
}

; Nonzero if it has seen a change.
define i64 @irad_watch_close(ptr %tape, ptr %watch) {
entry:
  %looking = call i64 @number(ptr %watch, i64 4)
  %rests = icmp eq i64 %looking, 0
  br i1 %rests, label %end, label %look
look:
  %before = call i64 @number(ptr %watch, i64 5)
  %now = call i64 @digest_of_watch(ptr %watch)
  %difference = xor i64 %before, %now
  ret i64 %difference
end:
  ret i64 0
}

; Takes the words under a store out of the digest, or with a `sign` of 1 puts them back. The watch has one range.
define i64 @irad_watch_amend(ptr %tape, ptr %watch, ptr %address, i64 %width, i64 %sign) {
entry:
  %looking = call i64 @number(ptr %watch, i64 4)
  %rests = icmp eq i64 %looking, 0
  br i1 %rests, label %end, label %locate
locate:
  %range = call ptr @get(ptr %watch, i64 0)
  %start = call ptr @get(ptr %range, i64 1)
  %bytes = call i64 @number(ptr %range, i64 2)
  %here = ptrtoint ptr %address to i64
  %origin = ptrtoint ptr %start to i64
  %place = sub i64 %here, %origin
  %is_inside = icmp ult i64 %place, %bytes
  br i1 %is_inside, label %amend, label %end
amend:
  %first = lshr i64 %place, 3
  %past = add i64 %place, %width
  %padded = add i64 %past, 7
  %rounded = and i64 %padded, -8
  %limit = call i64 @llvm.umin.i64(i64 %rounded, i64 %bytes)
  %part = call i64 @digest_of_bytes(ptr %start, i64 %first, i64 %limit)
  %signed = mul i64 %part, %sign
  %digest = call i64 @add(ptr %watch, i64 5, i64 %signed)
  br label %end
end:
  ret i64 0
}

; `cell` holds the front end's function that tells whether some foreign code can get at these bytes.
define i64 @irad_watch_ask(ptr %tape, ptr %cell, ptr %start, i64 %bytes) {
entry:
  %knows = load ptr, ptr %cell
  %answer = call i64 %knows(ptr %start, i64 %bytes)
  ret i64 %answer
}

define internal i64 @digest_of_watch(ptr %watch) {
entry:
  br label %test
test:
  %holder = phi ptr [%watch, %entry], [%range, %step]
  %digest = phi i64 [0, %entry], [%joined, %step]
  %range = call ptr @get(ptr %holder, i64 0)
  %done = icmp eq ptr %range, null
  br i1 %done, label %end, label %step
step:
  %own = call i64 @digest_of_range(ptr %range)
  %spread = mul i64 %digest, 1000003
  %joined = add i64 %spread, %own
  br label %test
end:
  ret i64 %digest
}

; The indices of the axes turn like the wheels of a counter, and so end at zero again.
define internal i64 @digest_of_range(ptr %range) {
entry:
  %start = call ptr @get(ptr %range, i64 1)
  %bytes = call i64 @number(ptr %range, i64 2)
  %first = call ptr @get(ptr %range, i64 3)
  %pieces = call i64 @number(ptr %range, i64 4)
  br label %test
test:
  %left = phi i64 [%pieces, %entry], [%fewer, %next]
  %place = phi i64 [0, %entry], [%following, %next]
  %digest = phi i64 [0, %entry], [%joined, %next]
  %done = icmp eq i64 %left, 0
  br i1 %done, label %end, label %piece
piece:
  %at = getelementptr i8, ptr %start, i64 %place
  %own = call i64 @digest_of_bytes(ptr %at, i64 0, i64 %bytes)
  %spread = mul i64 %digest, 6364136223846793005
  %joined = add i64 %spread, %own
  %fewer = sub i64 %left, 1
  br label %carry
carry:
  %axis = phi ptr [%first, %piece], [%outer, %wrap]
  %from = phi i64 [%place, %piece], [%rewound, %wrap]
  %is_past = icmp eq ptr %axis, null
  br i1 %is_past, label %next, label %turn
turn:
  %length = call i64 @number(ptr %axis, i64 1)
  %stride = call i64 @number(ptr %axis, i64 2)
  %index = call i64 @add(ptr %axis, i64 3, i64 1)
  %moved = add i64 %from, %stride
  %wraps = icmp eq i64 %index, %length
  br i1 %wraps, label %wrap, label %next
wrap:
  call void @set_number(ptr %axis, i64 3, i64 0)
  %whole = mul i64 %length, %stride
  %rewound = sub i64 %moved, %whole
  %outer = call ptr @get(ptr %axis, i64 0)
  br label %carry
next:
  %following = phi i64 [%from, %carry], [%moved, %turn]
  br label %test
end:
  ret i64 %digest
}

; A sum over the words from the `first` on. Each has an odd weight of its own, so that no single change cancels.
define internal i64 @digest_of_bytes(ptr %start, i64 %first, i64 %bytes) {
entry:
  %words = lshr i64 %bytes, 3
  %whole = shl i64 %words, 3
  %tail = getelementptr i8, ptr %start, i64 %whole
  %rest = and i64 %bytes, 7
  %last.at = alloca i64
  store i64 0, ptr %last.at
  %has_tail = icmp ne i64 %rest, 0
  br i1 %has_tail, label %copy, label %begin
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %last.at, ptr %tail, i64 %rest, i1 false)
  br label %begin
begin:
  %last = load i64, ptr %last.at
  %skipped = mul i64 %first, 4354685564936845354
  %lightest = add i64 %skipped, 3
  br label %test
test:
  %index = phi i64 [%first, %begin], [%next, %step]
  %weight = phi i64 [%lightest, %begin], [%heavier, %step]
  %sum = phi i64 [%last, %begin], [%larger, %step]
  %done = icmp eq i64 %index, %words
  br i1 %done, label %end, label %step
step:
  %at = getelementptr i64, ptr %start, i64 %index
  %word = load i64, ptr %at, align 1
  %high = lshr i64 %word, 32
  %folded = xor i64 %word, %high
  %term = mul i64 %folded, %weight
  %larger = add i64 %sum, %term
  %heavier = add i64 %weight, 4354685564936845354
  %next = add i64 %index, 1
  br label %test
end:
  ret i64 %sum
}

; A copy that lasts until the end of the reverse sweep. `latest` is 2 zeroed words, for the last one and its size.
define ptr @irad_watch_snapshot(ptr %tape, ptr %latest, ptr %start, i64 %bytes) {
entry:
  %old = load ptr, ptr %latest
  %size = call i64 @number(ptr %latest, i64 1)
  %exists = icmp ne ptr %old, null
  %fits = icmp eq i64 %size, %bytes
  %both = and i1 %exists, %fits
  br i1 %both, label %compare, label %allocate
compare:
  %order = call i32 @memcmp(ptr %old, ptr %start, i64 %bytes)
  %same = icmp eq i32 %order, 0
  br i1 %same, label %end, label %allocate
allocate:
  %new = call ptr @irad_shadow_scratch(ptr %tape, i64 %bytes)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %end, label %copy
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %start, i64 %bytes, i1 false)
  store ptr %new, ptr %latest
  call void @set_number(ptr %latest, i64 1, i64 %bytes)
  br label %end
end:
  %result = phi ptr [%old, %compare], [null, %allocate], [%new, %copy]
  ret ptr %result
}
