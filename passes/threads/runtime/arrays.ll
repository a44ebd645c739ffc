; Passes over a whole array that would otherwise leave all threads but one idle.
;
; Their jobs have an iteration for each unit of the array, its address in word 18, and a detail in word 19.

define internal i64 @over_array(ptr %kernel, ptr %data, i64 %iterations, i64 %bytes, i64 %detail) {
  %job = alloca [20 x i64]
  %outcome = alloca [8 x i64]
  store [20 x i64] zeroinitializer, ptr %job
  %work = uitofp i64 %bytes to double
  %work_bits = bitcast double %work to i64
  call void @point(ptr %job, i64 0, ptr %kernel)
  call void @write(ptr %job, i64 4, i64 %iterations)
  call void @write(ptr %job, i64 5, i64 %work_bits)
  call void @write(ptr %job, i64 8, i64 64)
  call void @point(ptr %job, i64 9, ptr %outcome)
  call void @point(ptr %job, i64 18, ptr %data)
  call void @write(ptr %job, i64 19, i64 %detail)
  call ptr @irad_tape_launch(ptr null, ptr %job)
  call void @irad_threads_finish(ptr %job)
  %status = load i64, ptr %outcome
  ret i64 %status
}

define internal { i32 } @fill_block(ptr %tape, ptr %job, ptr %slot) {
  %data = call ptr @follow(ptr %job, i64 18)
  %detail = call i64 @read(ptr %job, i64 19)
  %byte = trunc i64 %detail to i8
  %start = call i64 @read(ptr %slot, i64 1)
  %length = call i64 @read(ptr %slot, i64 2)
  %first = getelementptr i8, ptr %data, i64 %start
  call void @llvm.memset.p0.i64(ptr %first, i8 %byte, i64 %length, i1 false)
  ret { i32 } zeroinitializer
}

define void @irad_threads_fill(ptr %data, i8 %byte, i64 %bytes) {
entry:
  %is_short = icmp ult i64 %bytes, 65536
  br i1 %is_short, label %here, label %share
here:
  call void @llvm.memset.p0.i64(ptr %data, i8 %byte, i64 %bytes, i1 false)
  ret void
share:
  %detail = zext i8 %byte to i64
  call i64 @over_array(ptr @fill_block, ptr %data, i64 %bytes, i64 %bytes, i64 %detail)
  ret void
}

define internal i64 @is_double_nan(ptr %data, i64 %unused, i64 %index) alwaysinline {
  %address = getelementptr inbounds double, ptr %data, i64 %index
  %value = load double, ptr %address, align 1
  %difference = fsub double %value, %value
  %is_nan = fcmp uno double %difference, %difference
  %bits = sext i1 %is_nan to i64
  ret i64 %bits
}

define internal i64 @is_single_nan(ptr %data, i64 %unused, i64 %index) alwaysinline {
  %address = getelementptr inbounds float, ptr %data, i64 %index
  %value = load float, ptr %address, align 1
  %difference = fsub float %value, %value
  %is_nan = fcmp uno float %difference, %difference
  %bits = sext i1 %is_nan to i64
  ret i64 %bits
}

define internal { i32 } @search_block(ptr %tape, ptr %job, ptr %slot) {
entry:
  %data = call ptr @follow(ptr %job, i64 18)
  %itemsize = call i64 @read(ptr %job, i64 19)
  %start = call i64 @read(ptr %slot, i64 1)
  %length = call i64 @read(ptr %slot, i64 2)
  %stop = add i64 %start, %length
  %is_single = icmp eq i64 %itemsize, 4
  br i1 %is_single, label %singles, label %doubles
singles:
  %in_singles = call i64 @each(ptr @is_single_nan, ptr %data, i64 0, i64 %start, i64 %stop)
  br label %end
doubles:
  %in_doubles = call i64 @each(ptr @is_double_nan, ptr %data, i64 0, i64 %start, i64 %stop)
  br label %end
end:
  %found = phi i64 [%in_singles, %singles], [%in_doubles, %doubles]
  %status = trunc i64 %found to i32
  %result = insertvalue { i32 } undef, i32 %status, 0
  ret { i32 } %result
}

; Not zero if one of the floats is NaN or infinite, either of which leaves a NaN when it is taken from itself.
define i64 @irad_threads_find_nan(ptr %data, i64 %count, i64 %itemsize) {
  %bytes = mul i64 %count, %itemsize
  %found = call i64 @over_array(ptr @search_block, ptr %data, i64 %count, i64 %bytes, i64 %itemsize)
  ret i64 %found
}
