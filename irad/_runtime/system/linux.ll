; What the runtime asks of Linux. Tapes ask from any thread, with or without the GIL, so this is not Python.

; A number in a file, after a key, times a factor. Each run of terms up to a last one adds up to one bound.
%Term = type {
  ptr,  ; 0 path; null ends the table
  ptr,  ; 1 key
  i64,  ; 2 factor
  i64   ; 3 nonzero for the last term of a bound
}

@irad_memory_terms = global ptr null
@read_only = internal constant [2 x i8] c"r\00"

declare ptr @fopen(ptr, ptr)
declare i64 @fread(ptr, i64, i64, ptr)
declare i32 @fclose(ptr)
declare ptr @strstr(ptr, ptr)
declare i64 @strlen(ptr)
declare i64 @strtoll(ptr, ptr, i32)
declare i64 @llvm.smin.i64(i64, i64)

; -1 if there is none, as for a limit of "max".
define internal i64 @number_in(ptr %path, ptr %key) {
entry:
  %text = alloca [8192 x i8]
  %rest = alloca ptr
  %file = call ptr @fopen(ptr %path, ptr @read_only)
  %missing = icmp eq ptr %file, null
  br i1 %missing, label %none, label %read
read:
  %length = call i64 @fread(ptr %text, i64 1, i64 8191, ptr %file)
  %closed = call i32 @fclose(ptr %file)
  %end = getelementptr i8, ptr %text, i64 %length
  store i8 0, ptr %end
  %found = call ptr @strstr(ptr %text, ptr %key)
  %absent = icmp eq ptr %found, null
  br i1 %absent, label %none, label %parse
parse:
  %skipped = call i64 @strlen(ptr %key)
  %digits = getelementptr i8, ptr %found, i64 %skipped
  %number = call i64 @strtoll(ptr %digits, ptr %rest, i32 10)
  %stop = load ptr, ptr %rest
  %empty = icmp eq ptr %stop, %digits
  %bounded = call i64 @llvm.smin.i64(i64 %number, i64 1152921504606846976)
  %result = select i1 %empty, i64 -1, i64 %bounded
  ret i64 %result
none:
  ret i64 -1
}

; The least of the bounds whose terms can all be read.
define i64 @irad_least_bound() {
entry:
  %first = load atomic ptr, ptr @irad_memory_terms acquire, align 8
  br label %test
test:
  %address = phi ptr [%first, %entry], [%following, %add]
  %least = phi i64 [1152921504606846976, %entry], [%lowered, %add]
  %sum = phi i64 [0, %entry], [%carried, %add]
  %was_whole = phi i1 [true, %entry], [%stays_whole, %add]
  %term = load %Term, ptr %address
  %path = extractvalue %Term %term, 0
  %done = icmp eq ptr %path, null
  br i1 %done, label %end, label %add
add:
  %key = extractvalue %Term %term, 1
  %factor = extractvalue %Term %term, 2
  %ends = extractvalue %Term %term, 3
  %number = call i64 @number_in(ptr %path, ptr %key)
  %amount = mul i64 %number, %factor
  %total = add i64 %sum, %amount
  %was_read = icmp sge i64 %number, 0
  %is_whole = and i1 %was_whole, %was_read
  %is_last = icmp ne i64 %ends, 0
  %counts = and i1 %is_whole, %is_last
  %lower = call i64 @llvm.smin.i64(i64 %least, i64 %total)
  %lowered = select i1 %counts, i64 %lower, i64 %least
  %carried = select i1 %is_last, i64 0, i64 %total
  %stays_whole = or i1 %is_whole, %is_last
  %following = getelementptr %Term, ptr %address, i64 1
  br label %test
end:
  ret i64 %least
}

declare ptr @pthread_self()
declare i32 @pthread_getattr_np(ptr, ptr)
declare i32 @pthread_attr_getstack(ptr, ptr, ptr)
declare i32 @pthread_attr_destroy(ptr)

define void @irad_find_stack(ptr %bottom, ptr %size) {
entry:
  %attributes = alloca [32 x i64], align 16
  %thread = call ptr @pthread_self()
  %status = call i32 @pthread_getattr_np(ptr %thread, ptr %attributes)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %end, label %read
read:
  %was_read = call i32 @pthread_attr_getstack(ptr %attributes, ptr %bottom, ptr %size)
  %was_destroyed = call i32 @pthread_attr_destroy(ptr %attributes)
  br label %end
end:
  ret void
}
