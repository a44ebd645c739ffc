; Stops a recursion before it overflows the machine's stack, which a derivative's larger frames reach sooner.

; `void (ptr bottom, ptr size)`, if the front end has one: writes those of this thread's stack, where it knows them.
@irad_stack_finder = global ptr null

; Notes the bounds of this thread's stack in the tape, where callers look first.
; An eighth of the stack, and at most 256 KiB, is left for the calls that the deepest frame makes.
define i1 @irad_stack_is_low(ptr %tape, i64 %address) {
entry:
  %bounds = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %bounds
  call void @set_number(ptr %tape, i64 $Tape.stack_floor, i64 0)
  call void @set_number(ptr %tape, i64 $Tape.stack_depth, i64 -1)
  %find = load ptr, ptr @irad_stack_finder
  %absent = icmp eq ptr %find, null
  br i1 %absent, label %unknown, label %ask
ask:
  %size_slot = call ptr @field(ptr %bounds, i64 1)
  call void %find(ptr %bounds, ptr %size_slot)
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
