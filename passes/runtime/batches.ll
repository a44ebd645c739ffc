; Applies eight rank-one updates of a float64 matrix in one pass over it. `cpu/outer_loops/batches.py` says when.
;
; The vectors are copied to a panel of 8 by 256 floats, which stays in the first cache. It is zero where one has no entry.

declare double @llvm.fmuladd.f64(double, double, double)

define internal i1 @is_near(ptr %batch, i64 %field, i64 %address) alwaysinline {
  %last = call i64 @number(ptr %batch, i64 %field)
  %gap = sub i64 %address, %last
  %shifted = add i64 %gap, 32
  %others = and i64 %shifted, -57
  %is_near = icmp eq i64 %others, 0  ; from four whole entries before to three after
  ret i1 %is_near
}

define internal i1 @is_same(ptr %batch, i64 %field, i64 %value) alwaysinline {
  %last = call i64 @number(ptr %batch, i64 %field)
  %is_same = icmp eq i64 %last, %value
  ret i1 %is_same
}

define internal ptr @update_of(ptr %batch, i64 %number) alwaysinline {
  %memory = call ptr @get(ptr %batch, i64 $Batch.memory)
  %room = call i64 @number(ptr %batch, i64 $Batch.room)
  %position = mul i64 %room, %number
  %update = call ptr @field(ptr %memory, i64 %position)
  ret ptr %update
}

; Gives the place for an update's weights and vector, or null if the caller is to apply it. That is so for the first few
; of a streak, since a batch takes as long however few it holds. An update has more than four columns, so it overlaps
; the one before it, and a batch leaves no gaps.
define ptr @irad_batch_offer(ptr %batch, i64 %start, i64 %columns, i64 %rows, i64 %stride, i64 %distance, ptr %target, i64 %step) {
entry:
  %bytes = call i64 @bytes_in(i64 %columns)
  %stop = add i64 %start, %bytes
  %starts_near = call i1 @is_near(ptr %batch, i64 $Batch.start, i64 %start)
  %stops_near = call i1 @is_near(ptr %batch, i64 $Batch.stop, i64 %stop)
  %same_rows = call i1 @is_same(ptr %batch, i64 $Batch.rows, i64 %rows)
  %same_stride = call i1 @is_same(ptr %batch, i64 $Batch.stride, i64 %stride)
  %same_distance = call i1 @is_same(ptr %batch, i64 $Batch.distance, i64 %distance)
  %is_near = and i1 %starts_near, %stops_near
  %same_shape = and i1 %same_rows, %same_stride
  %same_matrix = and i1 %same_shape, %same_distance
  %is_alike = and i1 %is_near, %same_matrix
  call void @set_number(ptr %batch, i64 $Batch.start, i64 %start)
  call void @set_number(ptr %batch, i64 $Batch.stop, i64 %stop)
  br i1 %is_alike, label %extend, label %restart
restart:
  call void @apply_batch(ptr %batch)
  call void @set_number(ptr %batch, i64 $Batch.streak, i64 0)
  call void @set_number(ptr %batch, i64 $Batch.rows, i64 %rows)
  call void @set_number(ptr %batch, i64 $Batch.stride, i64 %stride)
  call void @set_number(ptr %batch, i64 $Batch.distance, i64 %distance)
  br label %decline
extend:
  %streak = call i64 @add(ptr %batch, i64 $Batch.streak, i64 1)
  %is_short = icmp ult i64 %streak, 4
  br i1 %is_short, label %decline, label %make_room
make_room:
  %floats = add i64 %rows, %columns
  %words = add i64 %floats, $Update.words
  %has_room = call i1 @make_room_in_batch(ptr %batch, i64 %words)
  br i1 %has_room, label %accept, label %decline
accept:
  %count = call i64 @add(ptr %batch, i64 $Batch.count, i64 1)
  %number = sub i64 %count, 1
  %is_first = icmp eq i64 %number, 0
  %old_low = call i64 @number(ptr %batch, i64 $Batch.low)
  %old_high = call i64 @number(ptr %batch, i64 $Batch.high)
  %least = call i64 @llvm.umin.i64(i64 %old_low, i64 %start)
  %greatest = call i64 @llvm.umax.i64(i64 %old_high, i64 %stop)
  %low = select i1 %is_first, i64 %start, i64 %least
  %high = select i1 %is_first, i64 %stop, i64 %greatest
  call void @set_number(ptr %batch, i64 $Batch.low, i64 %low)
  call void @set_number(ptr %batch, i64 $Batch.high, i64 %high)
  %update = call ptr @update_of(ptr %batch, i64 %number)
  call void @set_number(ptr %update, i64 $Update.start, i64 %start)
  call void @set_number(ptr %update, i64 $Update.stop, i64 %stop)
  call void @set(ptr %update, i64 $Update.target, ptr %target)
  call void @set_number(ptr %update, i64 $Update.step, i64 %step)
  %weights = call ptr @field(ptr %update, i64 $Update.words)
  ret ptr %weights
decline:
  ret ptr null
}

define void @irad_batch_close(ptr %batch) {
  call void @apply_batch(ptr %batch)
  %memory = call ptr @get(ptr %batch, i64 $Batch.memory)
  call void @free(ptr %memory)
  ret void
}

; For one more update of so many words.
define internal i1 @make_room_in_batch(ptr %batch, i64 %words) alwaysinline {
entry:
  %room = call i64 @number(ptr %batch, i64 $Batch.room)
  %fits = icmp ule i64 %words, %room
  br i1 %fits, label %count, label %grow
count:
  %is_full = call i1 @is_same(ptr %batch, i64 $Batch.count, i64 8)
  br i1 %is_full, label %apply, label %end
apply:
  call void @apply_batch(ptr %batch)
  br label %end
grow:
  call void @irad_batch_close(ptr %batch)
  %wanted = add i64 %words, 256
  %bytes = shl i64 %wanted, 6
  %memory = call ptr @malloc(i64 %bytes)
  %granted = icmp ne ptr %memory, null
  %new_room = select i1 %granted, i64 %wanted, i64 0
  call void @set(ptr %batch, i64 $Batch.memory, ptr %memory)
  call void @set_number(ptr %batch, i64 $Batch.room, i64 %new_room)
  ret i1 %granted
end:
  ret i1 true
}

define internal void @apply_batch(ptr %batch) noinline {
entry:
  %panel = alloca [8 x [256 x double]], align 64
  %low = call i64 @number(ptr %batch, i64 $Batch.low)
  %high = call i64 @number(ptr %batch, i64 $Batch.high)
  %is_empty = call i1 @is_same(ptr %batch, i64 $Batch.count, i64 0)
  br i1 %is_empty, label %end, label %strip
strip:
  %start = phi i64 [%low, %entry], [%stop, %strip]
  %reach = add i64 %start, 2048
  %stop = call i64 @llvm.umin.i64(i64 %reach, i64 %high)
  call void @fill_panel(ptr %batch, ptr %panel, i64 %start, i64 %stop)
  call void @apply_panel(ptr %batch, ptr %panel, i64 %start, i64 %stop)
  %more = icmp ult i64 %stop, %high
  br i1 %more, label %strip, label %end
end:
  call void @set_number(ptr %batch, i64 $Batch.count, i64 0)
  ret void
}

define internal void @fill_panel(ptr %batch, ptr %panel, i64 %start, i64 %stop) alwaysinline {
entry:
  call void @llvm.memset.p0.i64(ptr %panel, i8 0, i64 16384, i1 false)
  %count = call i64 @number(ptr %batch, i64 $Batch.count)
  %rows = call i64 @number(ptr %batch, i64 $Batch.rows)
  %skipped = add i64 %rows, $Update.words
  br label %clip
clip:
  %number = phi i64 [0, %entry], [%following, %next]
  %update = call ptr @update_of(ptr %batch, i64 %number)
  %own_start = call i64 @number(ptr %update, i64 $Update.start)
  %own_stop = call i64 @number(ptr %update, i64 $Update.stop)
  %from = call i64 @llvm.umax.i64(i64 %start, i64 %own_start)
  %to = call i64 @llvm.umin.i64(i64 %stop, i64 %own_stop)
  %overlaps = icmp ult i64 %from, %to
  br i1 %overlaps, label %copy, label %next
copy:
  %vector = call ptr @field(ptr %update, i64 %skipped)
  %in_vector = sub i64 %from, %own_start
  %source = getelementptr i8, ptr %vector, i64 %in_vector
  %in_panel = sub i64 %from, %start
  %place = getelementptr [2048 x i8], ptr %panel, i64 %number, i64 %in_panel
  %bytes = sub i64 %to, %from
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %source, i64 %bytes, i1 false)
  br label %next
next:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %clip, label %end
end:
  ret void
}

define internal void @apply_panel(ptr %batch, ptr %panel, i64 %start, i64 %stop) alwaysinline {
entry:
  %weights = alloca [8 x double]
  %sums = alloca [8 x double]
  call void @llvm.memset.p0.i64(ptr %weights, i8 0, i64 64, i1 false)
  %count = call i64 @number(ptr %batch, i64 $Batch.count)
  %rows = call i64 @number(ptr %batch, i64 $Batch.rows)
  %stride = call i64 @number(ptr %batch, i64 $Batch.stride)
  %distance = call i64 @number(ptr %batch, i64 $Batch.distance)
  %has_product = icmp ne i64 %distance, 0
  %bytes = sub i64 %stop, %start
  %columns = lshr i64 %bytes, 3
  br label %row
row:
  %index = phi i64 [0, %entry], [%next_index, %next]
  %address = phi i64 [%start, %entry], [%next_address, %next]
  %word = add i64 %index, $Update.words
  br label %gather
gather:
  %number = phi i64 [0, %row], [%next_number, %gather]
  %update = call ptr @update_of(ptr %batch, i64 %number)
  %weight = call i64 @number(ptr %update, i64 %word)
  call void @set_number(ptr %weights, i64 %number, i64 %weight)
  %next_number = add i64 %number, 1
  %gathers = icmp ult i64 %next_number, %count
  br i1 %gathers, label %gather, label %add, !llvm.loop !0
add:
  %shadow = inttoptr i64 %address to ptr
  call void @add_to_row(ptr %shadow, ptr %weights, ptr %panel, i64 %columns)
  br i1 %has_product, label %multiply, label %next
multiply:
  %moved = add i64 %address, %distance
  %entries = inttoptr i64 %moved to ptr
  call void @multiply_row(ptr %sums, ptr %entries, ptr %panel, i64 %columns)
  br label %scatter
scatter:
  %each = phi i64 [0, %multiply], [%next_each, %scatter]
  %owner = call ptr @update_of(ptr %batch, i64 %each)
  %target = call ptr @get(ptr %owner, i64 $Update.target)
  %step = call i64 @number(ptr %owner, i64 $Update.step)
  %offset = mul i64 %index, %step
  %place = getelementptr i8, ptr %target, i64 %offset
  %old = call double @get_float(ptr %place, i64 0)
  %sum = call double @get_float(ptr %sums, i64 %each)
  %new = fadd double %old, %sum
  call void @set_float(ptr %place, i64 0, double %new)
  %next_each = add i64 %each, 1
  %scatters = icmp ult i64 %next_each, %count
  br i1 %scatters, label %scatter, label %next
next:
  %next_index = add i64 %index, 1
  %next_address = add i64 %address, %stride
  %more = icmp ult i64 %next_index, %rows
  br i1 %more, label %row, label %end
end:
  ret void
}

; row += weights @ panel, in two sums whose latencies overlap.
define internal void @add_to_row(ptr noalias %row, ptr noalias %weights, ptr noalias %panel, i64 %columns) alwaysinline {
entry:
  br label %add
add:
  %index = phi i64 [0, %entry], [%following, %add]
  %column = call ptr @field(ptr %panel, i64 %index)
  %old = call double @get_float(ptr %row, i64 %index)
  %sum0 = call double @add_term(double %old, ptr %weights, ptr %column, i64 0)
  %sum1 = call double @add_term(double -0.0, ptr %weights, ptr %column, i64 1)
  %sum2 = call double @add_term(double %sum0, ptr %weights, ptr %column, i64 2)
  %sum3 = call double @add_term(double %sum1, ptr %weights, ptr %column, i64 3)
  %sum4 = call double @add_term(double %sum2, ptr %weights, ptr %column, i64 4)
  %sum5 = call double @add_term(double %sum3, ptr %weights, ptr %column, i64 5)
  %sum6 = call double @add_term(double %sum4, ptr %weights, ptr %column, i64 6)
  %sum7 = call double @add_term(double %sum5, ptr %weights, ptr %column, i64 7)
  %new = fadd double %sum6, %sum7
  call void @set_float(ptr %row, i64 %index, double %new)
  %following = add nuw nsw i64 %index, 1
  %more = icmp ult i64 %following, %columns
  br i1 %more, label %add, label %end
end:
  ret void
}

; sums = panel @ row
define internal void @multiply_row(ptr noalias %sums, ptr noalias %row, ptr noalias %panel, i64 %columns) alwaysinline {
entry:
  br label %add
add:
  %index = phi i64 [0, %entry], [%following, %add]
  %sum0 = phi double [0.0, %entry], [%next0, %add]
  %sum1 = phi double [0.0, %entry], [%next1, %add]
  %sum2 = phi double [0.0, %entry], [%next2, %add]
  %sum3 = phi double [0.0, %entry], [%next3, %add]
  %sum4 = phi double [0.0, %entry], [%next4, %add]
  %sum5 = phi double [0.0, %entry], [%next5, %add]
  %sum6 = phi double [0.0, %entry], [%next6, %add]
  %sum7 = phi double [0.0, %entry], [%next7, %add]
  %column = call ptr @field(ptr %panel, i64 %index)
  %value = call double @get_float(ptr %row, i64 %index)
  %next0 = call double @add_product(double %sum0, double %value, ptr %column, i64 0)
  %next1 = call double @add_product(double %sum1, double %value, ptr %column, i64 1)
  %next2 = call double @add_product(double %sum2, double %value, ptr %column, i64 2)
  %next3 = call double @add_product(double %sum3, double %value, ptr %column, i64 3)
  %next4 = call double @add_product(double %sum4, double %value, ptr %column, i64 4)
  %next5 = call double @add_product(double %sum5, double %value, ptr %column, i64 5)
  %next6 = call double @add_product(double %sum6, double %value, ptr %column, i64 6)
  %next7 = call double @add_product(double %sum7, double %value, ptr %column, i64 7)
  %following = add nuw nsw i64 %index, 1
  %more = icmp ult i64 %following, %columns
  br i1 %more, label %add, label %end
end:
  call void @set_float(ptr %sums, i64 0, double %next0)
  call void @set_float(ptr %sums, i64 1, double %next1)
  call void @set_float(ptr %sums, i64 2, double %next2)
  call void @set_float(ptr %sums, i64 3, double %next3)
  call void @set_float(ptr %sums, i64 4, double %next4)
  call void @set_float(ptr %sums, i64 5, double %next5)
  call void @set_float(ptr %sums, i64 6, double %next6)
  call void @set_float(ptr %sums, i64 7, double %next7)
  ret void
}

define internal double @add_term(double %sum, ptr %weights, ptr %column, i64 %number) alwaysinline {
  %weight = call double @get_float(ptr %weights, i64 %number)
  %place = getelementptr [256 x double], ptr %column, i64 %number
  %value = load double, ptr %place
  %total = call double @llvm.fmuladd.f64(double %weight, double %value, double %sum)
  ret double %total
}

define internal double @add_product(double %sum, double %factor, ptr %column, i64 %number) alwaysinline {
  %place = getelementptr [256 x double], ptr %column, i64 %number
  %value = load double, ptr %place
  %product = fmul contract double %factor, %value
  %total = fadd reassoc nsz contract double %sum, %product
  ret double %total
}

define internal double @get_float(ptr %floats, i64 %index) alwaysinline {
  %place = getelementptr double, ptr %floats, i64 %index
  %value = load double, ptr %place, align 1
  ret double %value
}

define internal void @set_float(ptr %floats, i64 %index, double %value) alwaysinline {
  %place = getelementptr double, ptr %floats, i64 %index
  store double %value, ptr %place, align 1
  ret void
}

!0 = distinct !{!0, !{!"llvm.loop.vectorize.width", i32 1}}
