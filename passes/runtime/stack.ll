; Stops a recursion before it overflows the machine's stack, which a derivative's larger frames reach sooner.

; `pthread_self`, `pthread_getattr_np`, `pthread_attr_getstack` and `pthread_attr_destroy`, if the system has them all.
@irad_stack_queries = global [4 x ptr] zeroinitializer

define i1 @irad_stack_is_low(ptr %tape, ptr %here) {
entry:
  %address = ptrtoint ptr %here to i64
  %floor = call i64 @number(ptr %tape, i64 $Tape.stack_floor)
  %depth = call i64 @number(ptr %tape, i64 $Tape.stack_depth)
  %room = sub i64 %address, %floor
  %inside = icmp ult i64 %room, %depth
  br i1 %inside, label %enough, label %look
enough:
  ret i1 false
look:  ; the tape may last have been on another thread
  %low = call i1 @measure_stack(ptr %tape, i64 %address)
  ret i1 %low
}

; An eighth of the stack, and at most 256 KiB, is left for the calls that the deepest frame makes.
define internal i1 @measure_stack(ptr %tape, i64 %address) noinline {
entry:
  %attributes = alloca [32 x i64], align 16
  %bounds = alloca [2 x i64]
  call void @set_number(ptr %tape, i64 $Tape.stack_floor, i64 0)
  call void @set_number(ptr %tape, i64 $Tape.stack_depth, i64 -1)
  %self = call ptr @get(ptr @irad_stack_queries, i64 0)
  %absent = icmp eq ptr %self, null
  br i1 %absent, label %unknown, label %ask
ask:
  %describe = call ptr @get(ptr @irad_stack_queries, i64 1)
  %thread = call ptr %self()
  %status = call i32 %describe(ptr %thread, ptr %attributes)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %unknown, label %read
read:
  %get_stack = call ptr @get(ptr @irad_stack_queries, i64 2)
  %destroy = call ptr @get(ptr @irad_stack_queries, i64 3)
  %size_slot = call ptr @field(ptr %bounds, i64 1)
  %was_read = call i32 %get_stack(ptr %attributes, ptr %bounds, ptr %size_slot)
  %was_destroyed = call i32 %destroy(ptr %attributes)
  %bottom = call i64 @number(ptr %bounds, i64 0)
  %size = load i64, ptr %size_slot
  %room = sub i64 %address, %bottom
  %on_it = icmp ult i64 %room, %size
  br i1 %on_it, label %note, label %unknown
note:
  %eighth = lshr i64 %size, 3
  %margin = call i64 @llvm.umin.i64(i64 %eighth, i64 262144)
  %floor = add i64 %bottom, %margin
  %depth = sub i64 %size, %margin
  call void @set_number(ptr %tape, i64 $Tape.stack_floor, i64 %floor)
  call void @set_number(ptr %tape, i64 $Tape.stack_depth, i64 %depth)
  %low = icmp ult i64 %room, %margin
  ret i1 %low
unknown:
  ret i1 false
}
