; What the runtime asks of Windows.

; MEMORYSTATUSEX: its length, the load, then the total and the available bytes of RAM, of commit and of addresses.
%Status = type { i32, i32, i64, i64, i64, i64, i64, i64, i64 }

declare i32 @GlobalMemoryStatusEx(ptr)
declare void @GetCurrentThreadStackLimits(ptr, ptr)
declare i64 @llvm.umin.i64(i64, i64)

define i64 @irad_least_bound() {
  %status = alloca %Status
  store i32 64, ptr %status
  %outcome = call i32 @GlobalMemoryStatusEx(ptr %status)
  %fields = load %Status, ptr %status
  %physical = extractvalue %Status %fields, 3
  %commit = extractvalue %Status %fields, 5
  %least = call i64 @llvm.umin.i64(i64 %physical, i64 %commit)
  %failed = icmp eq i32 %outcome, 0
  %bound = select i1 %failed, i64 1152921504606846976, i64 %least
  ret i64 %bound
}

define void @irad_find_stack(ptr %bottom, ptr %size) {
  %top = alloca i64
  call void @GetCurrentThreadStackLimits(ptr %bottom, ptr %top)
  %low = load i64, ptr %bottom
  %high = load i64, ptr %top
  %bytes = sub i64 %high, %low
  store i64 %bytes, ptr %size
  ret void
}
