; Applies eight rank-one updates of a float64 matrix in one pass over it. `cpu/outer_loops/batches.py` says when.
;
; It takes a strip of 256 columns at a time, and of that four rows, whose sums stay in registers. The vectors are copied
; to a panel that stays in the first cache, and is zero where one has no entry.

declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare <8 x double> @llvm.fmuladd.v8f64(<8 x double>, <8 x double>, <8 x double>)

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
; of a streak, since a small batch does not pay. An update has more than four columns, so it overlaps the one before
; it, and a batch leaves no gaps.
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

; Ahead of an access between two addresses: applies the batch if one of its products may go there.
define void @irad_batch_settle(ptr %batch, i64 %start, i64 %stop) {
entry:
  %count = call i64 @number(ptr %batch, i64 $Batch.count)
  %rows = call i64 @number(ptr %batch, i64 $Batch.rows)
  %steps = sub i64 %rows, 1
  %has_no_product = call i1 @is_same(ptr %batch, i64 $Batch.distance, i64 0)
  br i1 %has_no_product, label %end, label %test
test:
  %number = phi i64 [0, %entry], [%following, %compare]
  %more = icmp ult i64 %number, %count
  br i1 %more, label %compare, label %end
compare:
  %update = call ptr @update_of(ptr %batch, i64 %number)
  %first = call i64 @number(ptr %update, i64 $Update.target)
  %step = call i64 @number(ptr %update, i64 $Update.step)
  %span = mul i64 %steps, %step
  %last = add i64 %first, %span
  %low = call i64 @llvm.umin.i64(i64 %first, i64 %last)
  %greatest = call i64 @llvm.umax.i64(i64 %first, i64 %last)
  %high = add i64 %greatest, 8
  %is_below = icmp ule i64 %high, %start
  %is_above = icmp ule i64 %stop, %low
  %is_apart = or i1 %is_below, %is_above
  %following = add i64 %number, 1
  br i1 %is_apart, label %test, label %apply
apply:
  call void @apply_batch(ptr %batch)
  call void @set_number(ptr %batch, i64 $Batch.is_recurrent, i64 1)
  br label %end
end:
  ret void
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
  %panel = alloca [256 x <8 x double>], align 64
  %low = call i64 @number(ptr %batch, i64 $Batch.low)
  %high = call i64 @number(ptr %batch, i64 $Batch.high)
  %has_no_product = call i1 @is_same(ptr %batch, i64 $Batch.distance, i64 0)
  %is_empty = call i1 @is_same(ptr %batch, i64 $Batch.count, i64 0)
  br i1 %is_empty, label %end, label %strip
strip:
  %start = phi i64 [%low, %entry], [%stop, %next]
  %reach = add i64 %start, 2048
  %stop = call i64 @llvm.umin.i64(i64 %reach, i64 %high)
  %bytes = sub i64 %stop, %start
  %columns = lshr i64 %bytes, 3
  call void @fill_panel(ptr %batch, ptr %panel, i64 %start, i64 %stop, i1 false)
  call void @add_to_strip(ptr %batch, ptr %panel, i64 %start, i64 %columns)
  br i1 %has_no_product, label %next, label %multiply
multiply:
  call void @fill_panel(ptr %batch, ptr %panel, i64 %start, i64 %stop, i1 true)
  call void @multiply_strip(ptr %batch, ptr %panel, i64 %start, i64 %columns)
  br label %next
next:
  %more = icmp ult i64 %stop, %high
  br i1 %more, label %strip, label %end
end:
  call void @set_number(ptr %batch, i64 $Batch.count, i64 0)
  ret void
}

; A vector of the panel holds eight columns of one update, or if it `is_transposed` one column of all eight.
define internal void @fill_panel(ptr %batch, ptr %panel, i64 %start, i64 %stop, i1 %is_transposed) noinline {
entry:
  call void @llvm.memset.p0.i64(ptr %panel, i8 0, i64 16384, i1 false)
  %count = call i64 @number(ptr %batch, i64 $Batch.count)
  %rows = call i64 @number(ptr %batch, i64 $Batch.rows)
  %skipped = add i64 %rows, $Update.words
  br label %clip
clip:
  %number = phi i64 [0, %entry], [%following, %next]
  %update = call ptr @update_of(ptr %batch, i64 %number)
  %vector = call ptr @field(ptr %update, i64 %skipped)
  %own_start = call i64 @number(ptr %update, i64 $Update.start)
  %own_stop = call i64 @number(ptr %update, i64 $Update.stop)
  %from = call i64 @llvm.umax.i64(i64 %start, i64 %own_start)
  %to = call i64 @llvm.umin.i64(i64 %stop, i64 %own_stop)
  %overlaps = icmp ult i64 %from, %to
  br i1 %overlaps, label %copy, label %next
copy:
  %address = phi i64 [%from, %clip], [%next_address, %copy]
  %in_vector = sub i64 %address, %own_start
  %source = getelementptr i8, ptr %vector, i64 %in_vector
  %value = load double, ptr %source
  %in_strip = sub i64 %address, %start
  %column = lshr i64 %in_strip, 3
  %along = getelementptr [256 x double], ptr %panel, i64 %number, i64 %column
  %across = getelementptr [8 x double], ptr %panel, i64 %column, i64 %number
  %place = select i1 %is_transposed, ptr %across, ptr %along
  store double %value, ptr %place
  %next_address = add i64 %address, 8
  %copies = icmp ult i64 %next_address, %to
  br i1 %copies, label %copy, label %next
next:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %clip, label %end
end:
  ret void
}

; strip += weights.T @ panel.
define internal void @add_to_strip(ptr noalias %batch, ptr noalias %panel, i64 %start, i64 %columns) noinline {
entry:
  %sums = alloca [4 x <8 x double>]
  %count = call i64 @number(ptr %batch, i64 $Batch.count)
  %rows = call i64 @number(ptr %batch, i64 $Batch.rows)
  br label %four_rows
four_rows:
  %first = phi i64 [0, %entry], [%next_first, %next]
  %index0 = call i64 @row_index(ptr %batch, i64 %first, i64 0)
  %index1 = call i64 @row_index(ptr %batch, i64 %first, i64 1)
  %index2 = call i64 @row_index(ptr %batch, i64 %first, i64 2)
  %index3 = call i64 @row_index(ptr %batch, i64 %first, i64 3)
  %row0 = call ptr @row_of(ptr %batch, i64 %start, i64 %index0)
  %row1 = call ptr @row_of(ptr %batch, i64 %start, i64 %index1)
  %row2 = call ptr @row_of(ptr %batch, i64 %start, i64 %index2)
  %row3 = call ptr @row_of(ptr %batch, i64 %start, i64 %index3)
  %rows_left = sub i64 %rows, %first
  %height = call i64 @llvm.umin.i64(i64 %rows_left, i64 4)
  %is_high = icmp eq i64 %height, 4
  br label %tile
tile:
  %column = phi i64 [0, %four_rows], [%next_column, %added]
  br label %term
term:
  %number = phi i64 [0, %tile], [%following, %term]
  %sum0 = phi <8 x double> [zeroinitializer, %tile], [%next0, %term]
  %sum1 = phi <8 x double> [zeroinitializer, %tile], [%next1, %term]
  %sum2 = phi <8 x double> [zeroinitializer, %tile], [%next2, %term]
  %sum3 = phi <8 x double> [zeroinitializer, %tile], [%next3, %term]
  %update = call ptr @update_of(ptr %batch, i64 %number)
  %weights = call ptr @field(ptr %update, i64 $Update.words)
  %place = getelementptr [256 x double], ptr %panel, i64 %number, i64 %column
  %vector = load <8 x double>, ptr %place
  %next0 = call <8 x double> @add_multiple(<8 x double> %sum0, <8 x double> %vector, ptr %weights, i64 %index0)
  %next1 = call <8 x double> @add_multiple(<8 x double> %sum1, <8 x double> %vector, ptr %weights, i64 %index1)
  %next2 = call <8 x double> @add_multiple(<8 x double> %sum2, <8 x double> %vector, ptr %weights, i64 %index2)
  %next3 = call <8 x double> @add_multiple(<8 x double> %sum3, <8 x double> %vector, ptr %weights, i64 %index3)
  %following = add i64 %number, 1
  %more_terms = icmp ult i64 %following, %count
  br i1 %more_terms, label %term, label %add
add:
  %left = sub i64 %columns, %column
  %is_wide = icmp uge i64 %left, 8
  %is_whole = and i1 %is_wide, %is_high
  br i1 %is_whole, label %whole, label %edge
whole:
  call void @add_to_row(ptr %batch, ptr %row0, i64 %column, <8 x double> %next0)
  call void @add_to_row(ptr %batch, ptr %row1, i64 %column, <8 x double> %next1)
  call void @add_to_row(ptr %batch, ptr %row2, i64 %column, <8 x double> %next2)
  call void @add_to_row(ptr %batch, ptr %row3, i64 %column, <8 x double> %next3)
  br label %added
edge:
  %place0 = getelementptr <8 x double>, ptr %sums, i64 0
  %place1 = getelementptr <8 x double>, ptr %sums, i64 1
  %place2 = getelementptr <8 x double>, ptr %sums, i64 2
  %place3 = getelementptr <8 x double>, ptr %sums, i64 3
  store <8 x double> %next0, ptr %place0
  store <8 x double> %next1, ptr %place1
  store <8 x double> %next2, ptr %place2
  store <8 x double> %next3, ptr %place3
  %corner = getelementptr double, ptr %row0, i64 %column
  %width = call i64 @llvm.umin.i64(i64 %left, i64 8)
  call void @add_to_edge(ptr %batch, ptr %corner, ptr %sums, i64 %height, i64 %width)
  br label %added
added:
  %next_column = add i64 %column, 8
  %more_columns = icmp ult i64 %next_column, %columns
  br i1 %more_columns, label %tile, label %next
next:
  %next_first = add i64 %first, 4
  %more = icmp ult i64 %next_first, %rows
  br i1 %more, label %four_rows, label %end
end:
  ret void
}

; targets += strip @ panel, for the same strip of the matrix itself.
define internal void @multiply_strip(ptr noalias %batch, ptr noalias %panel, i64 %shadow, i64 %columns) noinline {
entry:
  %sums = alloca [4 x <8 x double>]
  %rows = call i64 @number(ptr %batch, i64 $Batch.rows)
  %distance = call i64 @number(ptr %batch, i64 $Batch.distance)
  %start = add i64 %shadow, %distance
  br label %four_rows
four_rows:
  %first = phi i64 [0, %entry], [%next_first, %add]
  %index0 = call i64 @row_index(ptr %batch, i64 %first, i64 0)
  %index1 = call i64 @row_index(ptr %batch, i64 %first, i64 1)
  %index2 = call i64 @row_index(ptr %batch, i64 %first, i64 2)
  %index3 = call i64 @row_index(ptr %batch, i64 %first, i64 3)
  %row0 = call ptr @row_of(ptr %batch, i64 %start, i64 %index0)
  %row1 = call ptr @row_of(ptr %batch, i64 %start, i64 %index1)
  %row2 = call ptr @row_of(ptr %batch, i64 %start, i64 %index2)
  %row3 = call ptr @row_of(ptr %batch, i64 %start, i64 %index3)
  br label %term
term:
  %column = phi i64 [0, %four_rows], [%following, %term]
  %sum0 = phi <8 x double> [zeroinitializer, %four_rows], [%next0, %term]
  %sum1 = phi <8 x double> [zeroinitializer, %four_rows], [%next1, %term]
  %sum2 = phi <8 x double> [zeroinitializer, %four_rows], [%next2, %term]
  %sum3 = phi <8 x double> [zeroinitializer, %four_rows], [%next3, %term]
  %place = getelementptr <8 x double>, ptr %panel, i64 %column
  %vector = load <8 x double>, ptr %place
  %next0 = call <8 x double> @add_multiple(<8 x double> %sum0, <8 x double> %vector, ptr %row0, i64 %column)
  %next1 = call <8 x double> @add_multiple(<8 x double> %sum1, <8 x double> %vector, ptr %row1, i64 %column)
  %next2 = call <8 x double> @add_multiple(<8 x double> %sum2, <8 x double> %vector, ptr %row2, i64 %column)
  %next3 = call <8 x double> @add_multiple(<8 x double> %sum3, <8 x double> %vector, ptr %row3, i64 %column)
  %turn = and i64 %column, 3
  %ahead = add i64 %turn, 4
  %here = getelementptr double, ptr %row0, i64 %column
  call void @fetch_below(ptr %batch, ptr %here, i64 %ahead)
  %following = add i64 %column, 1
  %more_terms = icmp ult i64 %following, %columns
  br i1 %more_terms, label %term, label %add
add:
  %place0 = getelementptr <8 x double>, ptr %sums, i64 0
  %place1 = getelementptr <8 x double>, ptr %sums, i64 1
  %place2 = getelementptr <8 x double>, ptr %sums, i64 2
  %place3 = getelementptr <8 x double>, ptr %sums, i64 3
  store <8 x double> %next0, ptr %place0
  store <8 x double> %next1, ptr %place1
  store <8 x double> %next2, ptr %place2
  store <8 x double> %next3, ptr %place3
  %next_first = add i64 %first, 4
  %stop = call i64 @llvm.umin.i64(i64 %next_first, i64 %rows)
  call void @add_to_targets(ptr %batch, ptr %sums, i64 %first, i64 %stop)
  %more = icmp ult i64 %next_first, %rows
  br i1 %more, label %four_rows, label %end
end:
  ret void
}

define internal void @add_to_targets(ptr %batch, ptr %sums, i64 %first, i64 %stop) alwaysinline {
entry:
  %count = call i64 @number(ptr %batch, i64 $Batch.count)
  br label %each
each:
  %number = phi i64 [0, %entry], [%following, %next]
  %update = call ptr @update_of(ptr %batch, i64 %number)
  %target = call ptr @get(ptr %update, i64 $Update.target)
  %step = call i64 @number(ptr %update, i64 $Update.step)
  br label %add
add:
  %index = phi i64 [%first, %each], [%next_index, %add]
  %in_tile = sub i64 %index, %first
  %source = getelementptr [8 x double], ptr %sums, i64 %in_tile, i64 %number
  %offset = mul i64 %index, %step
  %place = getelementptr i8, ptr %target, i64 %offset
  %sum = load double, ptr %source
  call void @add_to_float(ptr %place, double %sum)
  %next_index = add i64 %index, 1
  %more_rows = icmp ult i64 %next_index, %stop
  br i1 %more_rows, label %add, label %next
next:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %each, label %end
end:
  ret void
}

define internal void @add_to_row(ptr %batch, ptr %row, i64 %column, <8 x double> %sums) alwaysinline {
  %place = getelementptr double, ptr %row, i64 %column
  call void @fetch_below(ptr %batch, ptr %place, i64 4)
  %old = load <8 x double>, ptr %place, align 1
  %new = fadd <8 x double> %old, %sums
  store <8 x double> %new, ptr %place, align 1
  ret void
}

define internal void @add_to_edge(ptr %batch, ptr %corner, ptr %sums, i64 %height, i64 %width) alwaysinline {
entry:
  %stride = call i64 @number(ptr %batch, i64 $Batch.stride)
  br label %each
each:
  %index = phi i64 [0, %entry], [%next_index, %next]
  %offset = mul i64 %index, %stride
  %row = getelementptr i8, ptr %corner, i64 %offset
  br label %add
add:
  %column = phi i64 [0, %each], [%following, %add]
  %source = getelementptr [8 x double], ptr %sums, i64 %index, i64 %column
  %sum = load double, ptr %source
  %place = getelementptr double, ptr %row, i64 %column
  call void @add_to_float(ptr %place, double %sum)
  %following = add i64 %column, 1
  %more_columns = icmp ult i64 %following, %width
  br i1 %more_columns, label %add, label %next
next:
  %next_index = add i64 %index, 1
  %more = icmp ult i64 %next_index, %height
  br i1 %more, label %each, label %end
end:
  ret void
}

; The processor does not foresee the next rows of a strip.
define internal void @fetch_below(ptr %batch, ptr %place, i64 %rows) alwaysinline {
  %stride = call i64 @number(ptr %batch, i64 $Batch.stride)
  %offset = mul i64 %rows, %stride
  %below = getelementptr i8, ptr %place, i64 %offset
  call void @llvm.prefetch.p0(ptr %below, i32 0, i32 2, i32 1)
  ret void
}

define internal void @add_to_float(ptr %place, double %amount) alwaysinline {
  %old = load double, ptr %place, align 1
  %new = fadd double %old, %amount
  store double %new, ptr %place, align 1
  ret void
}

; Past the last row, that one is taken again, and its sums are dropped.
define internal i64 @row_index(ptr %batch, i64 %first, i64 %in_tile) alwaysinline {
  %rows = call i64 @number(ptr %batch, i64 $Batch.rows)
  %last = sub i64 %rows, 1
  %wanted = add i64 %first, %in_tile
  %index = call i64 @llvm.umin.i64(i64 %wanted, i64 %last)
  ret i64 %index
}

define internal ptr @row_of(ptr %batch, i64 %start, i64 %index) alwaysinline {
  %stride = call i64 @number(ptr %batch, i64 $Batch.stride)
  %offset = mul i64 %index, %stride
  %address = add i64 %start, %offset
  %row = inttoptr i64 %address to ptr
  ret ptr %row
}

; sum + vector * factors[index]
define internal <8 x double> @add_multiple(<8 x double> %sum, <8 x double> %vector, ptr %factors, i64 %index) alwaysinline {
  %place = getelementptr double, ptr %factors, i64 %index
  %factor = load double, ptr %place, align 1
  %single = insertelement <8 x double> poison, double %factor, i64 0
  %spread = shufflevector <8 x double> %single, <8 x double> poison, <8 x i32> zeroinitializer
  %total = call <8 x double> @llvm.fmuladd.v8f64(<8 x double> %spread, <8 x double> %vector, <8 x double> %sum)
  ret <8 x double> %total
}
