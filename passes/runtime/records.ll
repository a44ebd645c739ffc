; Reads and writes the records of `layout.py`. The files of this folder make one module.
;
; A function that returns a pointer returns null when there is no memory left.

%Tape = type { [$Tape.words x i64] }

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)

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

define internal i64 @bytes_in(i64 %words) alwaysinline {
  %bytes = shl i64 %words, 3
  ret i64 %bytes
}
