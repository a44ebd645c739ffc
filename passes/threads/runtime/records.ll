; The records of `job.py`, and loops over their parts. The files of this folder make one module.
;
; Beside those of `job.py`, a job has the words: 12 the slots if they are to be freed, 13 the tape, 14 and 15 the step
; that the threads are to take and its argument, 16 the number of threads, 17 the end of the buffers. The slot after the
; last block's holds the union of all footprints. A footprint is empty if its high end is not positive.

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
  %entry = getelementptr [8 x i64], ptr %slot, i64 %footprint, i64 4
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

define internal i64 @work(ptr %job) alwaysinline {
  %bits = call i64 @read(ptr %job, i64 5)
  %estimate = bitcast i64 %bits to double
  %work = call i64 @llvm.fptosi.sat.i64.f64(double %estimate)
  ret i64 %work
}
