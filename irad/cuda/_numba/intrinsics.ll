; What numba-cuda calls, in terms of what the passes know. `standard.X` stands in for the function X.

declare i32 @irad.gpu.count(i1) convergent nounwind
declare void @irad.gpu.barrier() convergent nounwind
declare i32 @llvm.nvvm.vote.ballot.sync(i32, i1)

define void @standard.llvm.nvvm.barrier0() convergent {
  call void @irad.gpu.barrier()
  ret void
}

define i32 @standard.llvm.nvvm.barrier0.popc(i32 %vote) convergent {
  %yes = icmp ne i32 %vote, 0
  %count = call i32 @irad.gpu.count(i1 %yes)
  ret i32 %count
}

define i32 @standard.llvm.nvvm.barrier0.or(i32 %vote) convergent {
  %count = call i32 @standard.llvm.nvvm.barrier0.popc(i32 %vote)
  %any = icmp ne i32 %count, 0
  %result = zext i1 %any to i32
  ret i32 %result
}

define i32 @standard.llvm.nvvm.barrier0.and(i32 %vote) convergent {
  %no = icmp eq i32 %vote, 0
  %count = call i32 @irad.gpu.count(i1 %no)
  %all = icmp eq i32 %count, 0
  %result = zext i1 %all to i32
  ret i32 %result
}

; The modes are all, any, equal and ballot.
define {i32, i1} @standard.llvm.nvvm.vote.sync(i32 %mask, i32 %mode, i1 %vote) convergent {
  %ayes = call i32 @llvm.nvvm.vote.ballot.sync(i32 %mask, i1 %vote)
  %any = icmp ne i32 %ayes, 0
  switch i32 %mode, label %done [i32 0, label %count_noes
                                 i32 2, label %count_noes]
count_noes:
  %against = xor i1 %vote, true
  %noes = call i32 @llvm.nvvm.vote.ballot.sync(i32 %mask, i1 %against)
  %all = icmp eq i32 %noes, 0
  %equal = icmp eq i1 %all, %any
  %wants_all = icmp eq i32 %mode, 0
  %agreed = select i1 %wants_all, i1 %all, i1 %equal
  br label %done
done:
  %outcome = phi i1 [%any, %0], [%agreed, %count_noes]
  %half = insertvalue {i32, i1} poison, i32 %ayes, 0
  %result = insertvalue {i32, i1} %half, i1 %outcome, 1
  ret {i32, i1} %result
}

define {i32, i1} @standard.llvm.nvvm.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %operand, i32 %limit) convergent {
  %moved = call i32 @standard.shuffle.i32(i32 %mask, i32 %mode, i32 %value, i32 %operand)
  %result = insertvalue {i32, i1} zeroinitializer, i32 %moved, 0
  ret {i32, i1} %result
}

define {i32, i1} @standard.no_shuffle() {
  ret {i32, i1} zeroinitializer
}

declare float @irad.math.__nv_fast_sinf(float) nounwind willreturn memory(none)
declare float @irad.math.__nv_fast_cosf(float) nounwind willreturn memory(none)

define ptr @standard.__nv_fast_sincosf(float %x, ptr %sine, ptr %cosine) {
  %s = call float @irad.math.__nv_fast_sinf(float %x)
  %c = call float @irad.math.__nv_fast_cosf(float %x)
  store float %s, ptr %sine
  store float %c, ptr %cosine
  ret ptr null
}

define i32 @standard.llvm.nvvm.atomic.load.inc.32.p0i32(ptr %target, i32 %limit) {
  %old = atomicrmw uinc_wrap ptr %target, i32 %limit syncscope("device") monotonic
  ret i32 %old
}

define i32 @standard.llvm.nvvm.atomic.load.dec.32.p0i32(ptr %target, i32 %limit) {
  %old = atomicrmw udec_wrap ptr %target, i32 %limit syncscope("device") monotonic
  ret i32 %old
}

define i64 @standard.___numba_atomic_u64_inc(ptr %target, i64 %limit) {
  %old = atomicrmw uinc_wrap ptr %target, i64 %limit syncscope("device") monotonic
  ret i64 %old
}

define i64 @standard.___numba_atomic_u64_dec(ptr %target, i64 %limit) {
  %old = atomicrmw udec_wrap ptr %target, i64 %limit syncscope("device") monotonic
  ret i64 %old
}

; for each integer type
declare i32 @llvm.nvvm.match.any.sync.$T(i32, $T)

define {i32, i1} @standard.llvm.nvvm.match.all.sync.$T(i32 %mask, $T %value) convergent {
  %same = call i32 @llvm.nvvm.match.any.sync.$T(i32 %mask, $T %value)
  %present = call i32 @llvm.nvvm.vote.ballot.sync(i32 %mask, i1 true)
  %all = icmp eq i32 %same, %present
  %lanes = select i1 %all, i32 %present, i32 0
  %half = insertvalue {i32, i1} poison, i32 %lanes, 0
  %result = insertvalue {i32, i1} %half, i1 %all, 1
  ret {i32, i1} %result
}

; for each shuffled type
declare $T @irad.gpu.shuffle.idx.$N(i32, $T, i32) convergent nounwind memory(inaccessiblemem: readwrite)
declare $T @irad.gpu.shuffle.up.$N(i32, $T, i32) convergent nounwind memory(inaccessiblemem: readwrite)
declare $T @irad.gpu.shuffle.down.$N(i32, $T, i32) convergent nounwind memory(inaccessiblemem: readwrite)
declare $T @irad.gpu.shuffle.bfly.$N(i32, $T, i32) convergent nounwind memory(inaccessiblemem: readwrite)

define $T @standard.shuffle.$N(i32 %mask, i32 %mode, $T %value, i32 %operand) convergent {
  switch i32 %mode, label %idx [i32 1, label %up
                                i32 2, label %down
                                i32 3, label %bfly]
idx:
  %from_lane = call $T @irad.gpu.shuffle.idx.$N(i32 %mask, $T %value, i32 %operand)
  ret $T %from_lane
up:
  %from_below = call $T @irad.gpu.shuffle.up.$N(i32 %mask, $T %value, i32 %operand)
  ret $T %from_below
down:
  %from_above = call $T @irad.gpu.shuffle.down.$N(i32 %mask, $T %value, i32 %operand)
  ret $T %from_above
bfly:
  %from_across = call $T @irad.gpu.shuffle.bfly.$N(i32 %mask, $T %value, i32 %operand)
  ret $T %from_across
}

; for each float type
declare $T @irad.gpu.atomic.add.$N(ptr, $T) nounwind
declare $T @irad.math.__nv_sin$F($T) nounwind willreturn memory(none)
declare $T @irad.math.__nv_cos$F($T) nounwind willreturn memory(none)
declare $T @irad.math.__nv_trunc$F($T) nounwind willreturn memory(none)
declare $T @irad.math.__nv_ldexp$F($T, i32) nounwind willreturn memory(none)
declare $T @irad.math.irad.proxy.$N($T, $T) nounwind willreturn memory(none)
declare $T @__nv_frexp$F($T, ptr)
declare $T @__nv_remquo$F($T, $T, ptr)
declare $T @__nv_remainder$F($T, $T) nounwind willreturn memory(none)
declare $T @__nv_sinpi$F($T) nounwind willreturn memory(none)
declare $T @__nv_cospi$F($T) nounwind willreturn memory(none)
declare i1 @irad.compare.oeq.$N($T, $T) nounwind willreturn memory(none)

define $T @standard.___numba_atomic_$T_sub(ptr %target, $T %value) {
  %negated = fneg $T %value
  %old = call $T @irad.gpu.atomic.add.$N(ptr %target, $T %negated)
  ret $T %old
}

define ptr @standard.__nv_sincos$F($T %x, ptr %sine, ptr %cosine) {
  %s = call $T @irad.math.__nv_sin$F($T %x)
  %c = call $T @irad.math.__nv_cos$F($T %x)
  store $T %s, ptr %sine
  store $T %c, ptr %cosine
  ret ptr null  ; Numba's None
}

define ptr @standard.__nv_sincospi$F($T %x, ptr %sine, ptr %cosine) {
  %s = call $T @__nv_sinpi$F($T %x)
  %c = call $T @__nv_cospi$F($T %x)
  store $T %s, ptr %sine
  store $T %c, ptr %cosine
  ret ptr null
}

define $T @standard.__nv_remquo$F($T %x, $T %y, ptr %quotient) {
  call $T @__nv_remquo$F($T %x, $T %y, ptr %quotient)
  %remainder = call $T @__nv_remainder$F($T %x, $T %y)
  ret $T %remainder
}

; To the passes the call is inert, so the mantissa takes its slope from the same scaling done again.
define $T @standard.__nv_frexp$F($T %x, ptr %place) {
  %mantissa = call $T @__nv_frexp$F($T %x, ptr %place)
  %exponent = load i32, ptr %place
  %negated = sub i32 0, %exponent
  %scaled = call $T @irad.math.__nv_ldexp$F($T %x, i32 %negated)
  %result = call $T @irad.math.irad.proxy.$N($T %mantissa, $T %scaled)
  ret $T %result
}

define $T @standard.__nv_modf$F($T %x, ptr %whole) {
  %truncated = call $T @irad.math.__nv_trunc$F($T %x)
  store $T %truncated, ptr %whole
  %magnitude = call $T @llvm.fabs.$N($T %truncated)
  %is_infinite = call i1 @irad.compare.oeq.$N($T %magnitude, $T 0x7FF0000000000000)
  %difference = fsub $T %x, %truncated
  %fraction = select i1 %is_infinite, $T 0.0, $T %difference
  ret $T %fraction
}
