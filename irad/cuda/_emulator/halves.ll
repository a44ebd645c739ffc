; The host may have no instructions for float16, and no library for them either.

define double @emulator.from_half(i64 %half) {
  %magnitude = and i64 %half, 32767
  %moved = shl i64 %magnitude, 42
  %tiny = bitcast i64 %moved to double
  %finite = fmul double %tiny, 0x7EF0000000000000  ; 2^1008 makes up for the bias of the exponent
  %topped = or i64 %moved, 9218868437227405312
  %special = bitcast i64 %topped to double
  %is_finite = icmp ult i64 %magnitude, 31744
  %size = select i1 %is_finite, double %finite, double %special
  %negated = fneg double %size
  %is_positive = icmp ult i64 %half, 32768
  %result = select i1 %is_positive, double %size, double %negated
  ret double %result
}

define i64 @emulator.to_half(double %x) {
  %size = call double @llvm.fabs.f64(double %x)
  %bits = bitcast double %size to i64
  %kept = lshr i64 %bits, 42
  %odd = and i64 %kept, 1
  %nudged = add i64 %bits, 2199023255551  ; just under half a step, and a tie goes to even
  %rounded = add i64 %nudged, %odd
  %upper = lshr i64 %rounded, 42
  %normal = sub i64 %upper, 1032192
  %lifted = fadd double %size, 0x41B0000000000000  ; beside 2^28 the last digit is 2^-24
  %lifted.bits = bitcast double %lifted to i64
  %subnormal = and i64 %lifted.bits, 2047
  %is_subnormal = fcmp olt double %size, 0x3F10000000000000
  %finite = select i1 %is_subnormal, i64 %subnormal, i64 %normal
  %capped = call i64 @llvm.umin.i64(i64 %finite, i64 31744)
  %is_nan = fcmp uno double %x, %x
  %magnitude = select i1 %is_nan, i64 32256, i64 %capped
  %signed.bits = bitcast double %x to i64
  %high = lshr i64 %signed.bits, 48
  %sign = and i64 %high, 32768
  %result = or i64 %magnitude, %sign
  ret i64 %result
}
