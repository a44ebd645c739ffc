; The functions of libdevice that the C library lacks, and that need more than a line or two.

declare double @__nv_erf(double)
declare double @__nv_erfc(double)

; The t >= 0 at which erf is `head` and erfc is `tail`, by bisection of its bits.
define internal double @invert_erf(double %head, double %tail) {
entry:
  %goes_by_tail = fcmp olt double %tail, 0.5
  %beyond = bitcast double 28.0 to i64
  br label %step
step:
  %low = phi i64 [0, %entry], [%next_low, %step]
  %high = phi i64 [%beyond, %entry], [%next_high, %step]
  %sum = add i64 %low, %high
  %middle = lshr i64 %sum, 1
  %t = bitcast i64 %middle to double
  %its_head = call double @__nv_erf(double %t)
  %its_tail = call double @__nv_erfc(double %t)
  %head_is_short = fcmp ole double %its_head, %head
  %tail_is_long = fcmp oge double %its_tail, %tail
  %is_below = select i1 %goes_by_tail, i1 %tail_is_long, i1 %head_is_short
  %next_low = select i1 %is_below, i64 %middle, i64 %low
  %next_high = select i1 %is_below, i64 %high, i64 %middle
  %gap = sub i64 %next_high, %next_low
  %goes_on = icmp ugt i64 %gap, 1
  br i1 %goes_on, label %step, label %done
done:
  %found = bitcast i64 %next_low to double
  %is_inside = fcmp ogt double %tail, 0.0
  %is_at_end = fcmp oeq double %tail, 0.0
  %limit = select i1 %is_at_end, double 0x7FF0000000000000, double 0x7FF8000000000000
  %result = select i1 %is_inside, double %found, double %limit
  ret double %result
}

define double @__nv_erfinv(double %x) {
  %head = call double @llvm.fabs.f64(double %x)
  %tail = fsub double 1.0, %head
  %size = call double @invert_erf(double %head, double %tail)
  %result = call double @llvm.copysign.f64(double %size, double %x)
  ret double %result
}

define double @__nv_erfcinv(double %y) {
  %x = fsub double 1.0, %y
  %head = call double @llvm.fabs.f64(double %x)
  %mirrored = fsub double 2.0, %y
  %tail = call double @llvm.minnum.f64(double %y, double %mirrored)
  %size = call double @invert_erf(double %head, double %tail)
  %result = call double @llvm.copysign.f64(double %size, double %x)
  ret double %result
}

define double @__nv_normcdfinv(double %p) {
  %y = fmul double %p, 2.0
  %t = call double @__nv_erfcinv(double %y)
  %result = fmul double %t, -1.4142135623730951
  ret double %result
}

; Far out, by Laplace's continued fraction.
define double @__nv_erfcx(double %x) {
entry:
  %is_far = fcmp ogt double %x, 5.0
  br i1 %is_far, label %step, label %near
near:
  %square = fmul double %x, %x
  %scale = call double @llvm.exp.f64(double %square)
  %tail = call double @__nv_erfc(double %x)
  %product = fmul double %scale, %tail
  ret double %product
step:
  %numerator = phi double [20.0, %entry], [%next_numerator, %step]
  %inner = phi double [%x, %entry], [%outer, %step]
  %quotient = fdiv double %numerator, %inner
  %outer = fadd double %x, %quotient
  %next_numerator = fsub double %numerator, 0.5
  %goes_on = fcmp ogt double %next_numerator, 0.0
  br i1 %goes_on, label %step, label %far
far:
  %result = fdiv double 0.5641895835477563, %outer
  ret double %result
}

define double @__nv_sinpi(double %x) {
  %half = fmul double %x, 0.5
  %turns = call double @llvm.rint.f64(double %half)
  %reduced = call double @llvm.fma.f64(double %turns, double -2.0, double %x)
  %size = call double @llvm.fabs.f64(double %reduced)
  %mirrored = fsub double 1.0, %size
  %nearer = call double @llvm.minnum.f64(double %size, double %mirrored)
  %signed = call double @llvm.copysign.f64(double %nearer, double %reduced)
  %angle = fmul double %signed, 3.141592653589793
  %result = call double @llvm.sin.f64(double %angle)
  ret double %result
}

define double @__nv_cospi(double %x) {
  %reduced = frem double %x, 2.0
  %size = call double @llvm.fabs.f64(double %reduced)
  %shifted = fsub double 0.5, %size
  %result = call double @__nv_sinpi(double %shifted)
  ret double %result
}

define float @__nv_saturatef(float %x) {
  %above = call float @llvm.maxnum.f32(float %x, float 0.0)
  %result = call float @llvm.minnum.f32(float %above, float 1.0)
  ret float %result
}
