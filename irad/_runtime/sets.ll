; Sets of inputs, for sparsity patterns. Zero is the empty set, the inputs' own come next, and each later number
; stands for the union of a pair of earlier ones. Past the room for pairs, the count goes on, to say how much is needed.

%Sets = type {
  ptr,  ; the pairs
  i64,  ; how many have been asked for
  i64,  ; how many fit
  i64   ; the number of the first
}

@irad_sets = global %Sets zeroinitializer

define i32 @irad_join_sets(i32 %left, i32 %right) nounwind {
entry:
  %same = icmp eq i32 %left, %right
  %no_left = icmp eq i32 %left, 0
  %no_right = icmp eq i32 %right, 0
  %either = or i1 %no_left, %no_right
  %trivial = or i1 %same, %either
  br i1 %trivial, label %known, label %count
known:
  %only = or i32 %left, %right
  ret i32 %only
count:
  %counter = getelementptr %Sets, ptr @irad_sets, i32 0, i32 1
  %index = load i64, ptr %counter
  %following = add i64 %index, 1
  store i64 %following, ptr %counter
  %room_address = getelementptr %Sets, ptr @irad_sets, i32 0, i32 2
  %room = load i64, ptr %room_address
  %fits = icmp ult i64 %index, %room
  br i1 %fits, label %note, label %number
note:
  %pairs = load ptr, ptr @irad_sets
  %first = getelementptr [2 x i32], ptr %pairs, i64 %index, i32 0
  %second = getelementptr [2 x i32], ptr %pairs, i64 %index, i32 1
  store i32 %left, ptr %first
  store i32 %right, ptr %second
  br label %number
number:
  %start_address = getelementptr %Sets, ptr @irad_sets, i32 0, i32 3
  %start = load i64, ptr %start_address
  %wide = add i64 %start, %index
  %set = trunc i64 %wide to i32
  ret i32 %set
}
