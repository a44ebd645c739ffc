; What the runtime asks of macOS.

declare ptr @pthread_self()
declare i64 @pthread_get_stackaddr_np(ptr)
declare i64 @pthread_get_stacksize_np(ptr)

; It compresses and swaps as needed, so no figure says what is left.
define i64 @irad_least_bound() {
  ret i64 1152921504606846976
}

define void @irad_find_stack(ptr %bottom, ptr %size) {
  %thread = call ptr @pthread_self()
  %top = call i64 @pthread_get_stackaddr_np(ptr %thread)
  %bytes = call i64 @pthread_get_stacksize_np(ptr %thread)
  %low = sub i64 %top, %bytes
  store i64 %low, ptr %bottom
  store i64 %bytes, ptr %size
  ret void
}
