; The emulator's fibers, and the parts of libdevice that the C library lacks. `passes.gpu.host.Field` gives the words
; of a thread's record: 0 the site, 1 to 4 the operands, 5 the reply, 6 the context.

@emulator.thread = global ptr null
@emulator.scheduler = global ptr null  ; its context
@emulator.checker = global ptr null
@emulator.memory = global ptr null     ; the checker's state
@emulator.slots = global ptr null

declare i32 @swapcontext(ptr, ptr)
declare void @emulator.kernel(ptr)

define i64 @emulator.request(i64 %site, i64 %a, i64 %b, i64 %c, i64 %d) noinline {
  %record = load ptr, ptr @emulator.thread
  %with_site = insertvalue [5 x i64] poison, i64 %site, 0
  %with_a = insertvalue [5 x i64] %with_site, i64 %a, 1
  %with_b = insertvalue [5 x i64] %with_a, i64 %b, 2
  %with_c = insertvalue [5 x i64] %with_b, i64 %c, 3
  %request = insertvalue [5 x i64] %with_c, i64 %d, 4
  store [5 x i64] %request, ptr %record
  %context_field = getelementptr i64, ptr %record, i64 6
  %context = load ptr, ptr %context_field
  %scheduler = load ptr, ptr @emulator.scheduler
  call i32 @swapcontext(ptr %context, ptr %scheduler)
  %reply_field = getelementptr i64, ptr %record, i64 5
  %reply = load i64, ptr %reply_field
  ret i64 %reply
}

; A fiber plays the same thread of every block.
define void @emulator.fiber() {
  br label %block
block:
  %slots = load ptr, ptr @emulator.slots
  call void @emulator.kernel(ptr %slots)
  call i64 @emulator.request(i64 0, i64 0, i64 0, i64 0, i64 0)
  br label %block
}

; Runs each of at least one thread up to its next request.
define void @emulator.resume(ptr %records, i64 %count) {
entry:
  %scheduler = load ptr, ptr @emulator.scheduler
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %loop]
  %place = getelementptr ptr, ptr %records, i64 %index
  %record = load ptr, ptr %place
  store ptr %record, ptr @emulator.thread
  %context_field = getelementptr i64, ptr %record, i64 6
  %context = load ptr, ptr %context_field
  call i32 @swapcontext(ptr %scheduler, ptr %context)
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}

; A thread that is at fault is never resumed. The verdict is -1 out of bounds, or else the stamp of a rival access.
define void @emulator.access(i64 %site, ptr %address, i64 %size, i64 %use, i64 %bits) noinline {
  %checker = load ptr, ptr @emulator.checker
  %memory = load ptr, ptr @emulator.memory
  %record = load ptr, ptr @emulator.thread
  %verdict = call i64 %checker(ptr %memory, ptr %record, i64 %site, ptr %address, i64 %size, i64 %use, i64 %bits)
  %fine = icmp eq i64 %verdict, 0
  br i1 %fine, label %done, label %fault
fault:
  %number = ptrtoint ptr %address to i64
  call i64 @emulator.request(i64 %site, i64 %verdict, i64 %number, i64 0, i64 0)
  unreachable
done:
  ret void
}

define void @emulator.aligned(i64 %site, ptr %address, i64 %alignment) noinline {
  %number = ptrtoint ptr %address to i64
  %mask = sub i64 %alignment, 1
  %excess = and i64 %number, %mask
  %fine = icmp eq i64 %excess, 0
  br i1 %fine, label %done, label %fault
fault:
  call i64 @emulator.request(i64 %site, i64 0, i64 %number, i64 0, i64 0)
  unreachable
done:
  ret void
}

define void @emulator.within(i64 %site, ptr %address, i64 %size, ptr %array, i64 %length) noinline {
  %number = ptrtoint ptr %address to i64
  %start = ptrtoint ptr %array to i64
  %offset = sub i64 %number, %start
  %end = add i64 %offset, %size
  %starts_inside = icmp ule i64 %offset, %length
  %ends_inside = icmp ule i64 %end, %length
  %fine = and i1 %starts_inside, %ends_inside
  br i1 %fine, label %done, label %fault
fault:
  call i64 @emulator.request(i64 %site, i64 -1, i64 %number, i64 0, i64 0)
  unreachable
done:
  ret void
}

define float @__nv_fast_fdividef(float %x, float %y) {
  %quotient = fdiv float %x, %y
  ret float %quotient
}

define i32 @__nv_isnand(double %x) {
  %found = call i32 @classify.f64(double %x, i32 1)
  ret i32 %found
}

define i32 @__nv_isnanf(float %x) {
  %found = call i32 @classify.f32(float %x, i32 1)
  ret i32 %found
}

define i32 @__nv_isinfd(double %x) {
  %found = call i32 @classify.f64(double %x, i32 4)
  ret i32 %found
}

define i32 @__nv_isinff(float %x) {
  %found = call i32 @classify.f32(float %x, i32 4)
  ret i32 %found
}

define i32 @__nv_isfinited(double %x) {
  %found = call i32 @classify.f64(double %x, i32 8)
  ret i32 %found
}

define i32 @__nv_finitef(float %x) {
  %found = call i32 @classify.f32(float %x, i32 8)
  ret i32 %found
}

; for each float type
; Whether the class of x, which is 1 for NaN, 4 for an infinity and 8 for any other, is among the bits of `classes`.
define internal i32 @classify.$N($T %x, i32 %classes) {
  %magnitude = call $T @llvm.fabs.$N($T %x)
  %is_nan = fcmp uno $T %x, %x
  %is_infinite = fcmp oeq $T %magnitude, 0x7FF0000000000000
  %ordered = select i1 %is_infinite, i32 4, i32 8
  %class = select i1 %is_nan, i32 1, i32 %ordered
  %common = and i32 %class, %classes
  %found = icmp ne i32 %common, 0
  %result = zext i1 %found to i32
  ret i32 %result
}

define $T @__nv_rsqrt$F($T %x) {
  %root = call $T @llvm.sqrt.$N($T %x)
  %result = fdiv $T 1.0, %root
  ret $T %result
}

declare $T @__nv_cbrt$F($T)
declare $T @__nv_erfc$F($T)

define $T @__nv_rcbrt$F($T %x) {
  %root = call $T @__nv_cbrt$F($T %x)
  %result = fdiv $T 1.0, %root
  ret $T %result
}

define $T @__nv_normcdf$F($T %x) {
  %root = call $T @llvm.sqrt.$N($T 2.0)
  %negated = fneg $T %x
  %scaled = fdiv $T %negated, %root
  %tail = call $T @__nv_erfc$F($T %scaled)
  %result = fmul $T %tail, 0.5
  ret $T %result
}

define $T @__nv_powi$F($T %x, i32 %n) {
  %exponent = sitofp i32 %n to $T
  %result = call $T @llvm.pow.$N($T %x, $T %exponent)
  ret $T %result
}

; for each integer type
define $T @__nv_brev$F($T %x) {
  %result = call $T @llvm.bitreverse.$N($T %x)
  ret $T %result
}
