; The references that a function holds: their number, then up to 63 handles. Any more go unlisted.

define void @irad_references_add(ptr %list, ptr %handle) {
entry:
  %count = load i64, ptr %list
  %fits = icmp ult i64 %count, 63
  %present = icmp ne ptr %handle, null
  %both = and i1 %fits, %present
  br i1 %both, label %append, label %end
append:
  %more = add i64 %count, 1
  call void @set(ptr %list, i64 %more, ptr %handle)
  store i64 %more, ptr %list
  br label %end
end:
  ret void
}

define void @irad_references_remove(ptr %list, ptr %handle) {
entry:
  %count = load i64, ptr %list
  br label %test
test:
  %place = phi i64 [%count, %entry], [%earlier, %look]
  %absent = icmp eq i64 %place, 0
  br i1 %absent, label %end, label %look
look:
  %earlier = sub i64 %place, 1
  %listed = call ptr @get(ptr %list, i64 %place)
  %same = icmp eq ptr %listed, %handle
  br i1 %same, label %remove, label %test
remove:
  %last = call ptr @get(ptr %list, i64 %count)
  call void @set(ptr %list, i64 %place, ptr %last)
  %fewer = sub i64 %count, 1
  store i64 %fewer, ptr %list
  br label %end
end:
  ret void
}

define void @irad_references_drop(ptr %list, ptr %release) {
entry:
  %count = load i64, ptr %list
  br label %test
test:
  %place = phi i64 [%count, %entry], [%earlier, %drop]
  %done = icmp eq i64 %place, 0
  br i1 %done, label %end, label %drop
drop:
  %handle = call ptr @get(ptr %list, i64 %place)
  call void %release(ptr %handle)
  %earlier = sub i64 %place, 1
  br label %test
end:
  ret void
}
