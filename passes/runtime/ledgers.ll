; Sums float32 shadows in float64, for arrays that are only known as the reverse sweep runs.
;
; A tape has a stack of open ledgers. Each is a hash table of accounts, which is never more than half full.

define ptr @irad_ledger_note_strides(ptr %tape, i64 %bits) {
  %old = call i64 @number(ptr %tape, i64 $Tape.stride_bits)
  %new = or i64 %old, %bits
  call void @set_number(ptr %tape, i64 $Tape.stride_bits, i64 %new)
  ret ptr %tape
}

; No tally finds it if an array has floats that do not lie whole floats apart.
define ptr @irad_ledger_open(ptr %tape, i64 %number) {
entry:
  %ledger = call ptr @calloc(i64 $Ledger.words, i64 8)
  %failed = icmp eq ptr %ledger, null
  br i1 %failed, label %end, label %link
link:
  %bits = call i64 @number(ptr %tape, i64 $Tape.stride_bits)
  %odd = and i64 %bits, 3
  %is_aligned = icmp eq i64 %odd, 0
  %name = select i1 %is_aligned, i64 %number, i64 -1
  call void @set_number(ptr %ledger, i64 $Ledger.number, i64 %name)
  call void @push(ptr %tape, i64 $Tape.ledgers, ptr %ledger)
  br label %end
end:
  ret ptr %ledger
}

define ptr @irad_ledger_close(ptr %tape, i64 %number) {
  call void @pop_ledger(ptr %tape, i1 true)
  ret ptr %tape
}

; Those that an error has left open.
define internal void @drop_ledgers(ptr %tape) {
entry:
  br label %test
test:
  %ledger = call ptr @get(ptr %tape, i64 $Tape.ledgers)
  %done = icmp eq ptr %ledger, null
  br i1 %done, label %end, label %drop
drop:
  call void @pop_ledger(ptr %tape, i1 false)
  br label %test
end:
  ret void
}

; Spills after 16 tallies, or as many more as pay for a pass: each for 256 entries, and each of its loads for 4.
define ptr @irad_ledger_tally(ptr %tape, i64 %number, ptr %start, i64 %bytes, i64 %loads) {
entry:
  %top = call ptr @field(ptr %tape, i64 $Tape.ledgers)
  %count = lshr i64 %bytes, 2
  %is_empty = icmp eq i64 %count, 0
  br i1 %is_empty, label %end, label %search
search:
  %link = phi ptr [%top, %entry], [%ledger, %compare]
  %ledger = load ptr, ptr %link
  %absent = icmp eq ptr %ledger, null
  br i1 %absent, label %end, label %compare
compare:
  %name = call i64 @number(ptr %ledger, i64 $Ledger.number)
  %found = icmp eq i64 %name, %number
  br i1 %found, label %look_up, label %search
look_up:
  %account = call ptr @open_account(ptr %ledger, ptr %start, i64 %count)
  %no_room = icmp eq ptr %account, null
  br i1 %no_room, label %fail, label %note
note:
  %tallies = call i64 @add(ptr %account, i64 $Account.tallies, i64 1)
  %of_loads = shl i64 %loads, 2
  %earned = add i64 %of_loads, 256
  %credit = call i64 @add(ptr %account, i64 $Account.credit, i64 %earned)
  %is_long = icmp uge i64 %tallies, 16
  %is_paid = icmp uge i64 %credit, %count
  %is_due = and i1 %is_long, %is_paid
  br i1 %is_due, label %due, label %end
due:
  %spilled = call ptr @spill(ptr %tape, ptr %account)
  ret ptr %spilled
end:
  ret ptr %tape
fail:
  ret ptr null
}

define internal ptr @account_at(ptr %accounts, i64 %slot) alwaysinline {
  %word = mul i64 %slot, $Account.words
  %account = call ptr @field(ptr %accounts, i64 %word)
  ret ptr %account
}

; That of these entries, or the empty slot for it.
define internal ptr @find_account(ptr %accounts, i64 %slots, ptr %start, i64 %count) {
entry:
  %address = ptrtoint ptr %start to i64
  %key = add i64 %address, %count
  %mixed = mul i64 %key, -7046029254386353131
  %hash = lshr i64 %mixed, 32
  %mask = sub i64 %slots, 1
  br label %look
look:
  %probe = phi i64 [%hash, %entry], [%following, %look]
  %slot = and i64 %probe, %mask
  %account = call ptr @account_at(ptr %accounts, i64 %slot)
  %its_start = call ptr @get(ptr %account, i64 $Account.start)
  %its_count = call i64 @number(ptr %account, i64 $Account.entries)
  %is_empty = icmp eq i64 %its_count, 0
  %same_start = icmp eq ptr %its_start, %start
  %same_count = icmp eq i64 %its_count, %count
  %is_same = and i1 %same_start, %same_count
  %done = or i1 %is_empty, %is_same
  %following = add i64 %probe, 1
  br i1 %done, label %end, label %look
end:
  ret ptr %account
}

define internal ptr @open_account(ptr %ledger, ptr %start, i64 %count) {
entry:
  %used = call i64 @number(ptr %ledger, i64 $Ledger.used)
  %needed = shl i64 %used, 1
  %before = call i64 @number(ptr %ledger, i64 $Ledger.slots)
  %is_full = icmp uge i64 %needed, %before
  br i1 %is_full, label %grow, label %find
grow:
  %has_grown = call i1 @grow_ledger(ptr %ledger)
  br i1 %has_grown, label %find, label %fail
find:
  %accounts = call ptr @get(ptr %ledger, i64 $Ledger.accounts)
  %slots = call i64 @number(ptr %ledger, i64 $Ledger.slots)
  %account = call ptr @find_account(ptr %accounts, i64 %slots, ptr %start, i64 %count)
  %its_count = call i64 @number(ptr %account, i64 $Account.entries)
  %is_new = icmp eq i64 %its_count, 0
  br i1 %is_new, label %claim, label %end
claim:
  call void @set(ptr %account, i64 $Account.start, ptr %start)
  call void @set_number(ptr %account, i64 $Account.entries, i64 %count)
  %more = call i64 @add(ptr %ledger, i64 $Ledger.used, i64 1)
  br label %end
end:
  ret ptr %account
fail:
  ret ptr null
}

define internal i1 @grow_ledger(ptr %ledger) noinline {
entry:
  %old = call ptr @get(ptr %ledger, i64 $Ledger.accounts)
  %old_slots = call i64 @number(ptr %ledger, i64 $Ledger.slots)
  %doubled = shl i64 %old_slots, 1
  %slots = call i64 @llvm.umax.i64(i64 %doubled, i64 8)
  %record = call i64 @bytes_in(i64 $Account.words)
  %new = call ptr @calloc(i64 %slots, i64 %record)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %test
test:
  %slot = phi i64 [0, %entry], [%following, %move]
  %done = icmp eq i64 %slot, %old_slots
  br i1 %done, label %end, label %move
move:
  %from = call ptr @account_at(ptr %old, i64 %slot)
  %start = call ptr @get(ptr %from, i64 $Account.start)
  %count = call i64 @number(ptr %from, i64 $Account.entries)
  %to = call ptr @find_account(ptr %new, i64 %slots, ptr %start, i64 %count)
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %record, i1 false)
  %following = add i64 %slot, 1
  br label %test
end:
  call void @free(ptr %old)
  call void @set(ptr %ledger, i64 $Ledger.accounts, ptr %new)
  call void @set_number(ptr %ledger, i64 $Ledger.slots, i64 %slots)
  ret i1 true
fail:
  ret i1 false
}

; wide += shadow; shadow[:] = 0
define internal ptr @spill(ptr %tape, ptr %account) noinline {
entry:
  call void @set_number(ptr %account, i64 $Account.tallies, i64 0)
  call void @set_number(ptr %account, i64 $Account.credit, i64 0)
  %start = call ptr @get(ptr %account, i64 $Account.start)
  %count = call i64 @number(ptr %account, i64 $Account.entries)
  %known = call ptr @get(ptr %account, i64 $Account.wide)
  %is_first = icmp eq ptr %known, null
  br i1 %is_first, label %allocate, label %ready
allocate:
  %bytes = call i64 @bytes_in(i64 %count)
  %fresh = call ptr @irad_tape_malloc(ptr %tape, i64 %bytes)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %clear
clear:
  call void @llvm.memset.p0.i64(ptr %fresh, i8 0, i64 %bytes, i1 false)
  call void @set(ptr %account, i64 $Account.wide, ptr %fresh)
  br label %ready
ready:
  %wide = phi ptr [%known, %entry], [%fresh, %clear]
  br label %move
move:
  %index = phi i64 [0, %ready], [%following, %move]
  %from = getelementptr float, ptr %start, i64 %index
  %to = getelementptr double, ptr %wide, i64 %index
  %single = load float, ptr %from, align 1
  store float 0.0, ptr %from, align 1
  %part = fpext float %single to double
  %old = load double, ptr %to
  %new = fadd double %old, %part
  store double %new, ptr %to
  %following = add i64 %index, 1
  %done = icmp eq i64 %following, %count
  br i1 %done, label %end, label %move
end:
  ret ptr %tape
fail:
  ret ptr null
}

; shadow += wide
define internal void @pay_out(ptr %account, ptr %wide) {
entry:
  %start = call ptr @get(ptr %account, i64 $Account.start)
  %count = call i64 @number(ptr %account, i64 $Account.entries)
  br label %move
move:
  %index = phi i64 [0, %entry], [%following, %move]
  %from = getelementptr double, ptr %wide, i64 %index
  %to = getelementptr float, ptr %start, i64 %index
  %most = load double, ptr %from
  %single = load float, ptr %to, align 1
  %rest = fpext float %single to double
  %total = fadd double %most, %rest
  %rounded = fptrunc double %total to float
  store float %rounded, ptr %to, align 1
  %following = add i64 %index, 1
  %done = icmp eq i64 %following, %count
  br i1 %done, label %end, label %move
end:
  ret void
}

define internal void @pop_ledger(ptr %tape, i1 %pays) noinline {
entry:
  %ledger = call ptr @get(ptr %tape, i64 $Tape.ledgers)
  %below = call ptr @get(ptr %ledger, i64 $Ledger.next)
  call void @set(ptr %tape, i64 $Tape.ledgers, ptr %below)
  %accounts = call ptr @get(ptr %ledger, i64 $Ledger.accounts)
  %slots = call i64 @number(ptr %ledger, i64 $Ledger.slots)
  br label %test
test:
  %slot = phi i64 [0, %entry], [%following, %release]
  %done = icmp eq i64 %slot, %slots
  br i1 %done, label %end, label %look
look:
  %account = call ptr @account_at(ptr %accounts, i64 %slot)
  %wide = call ptr @get(ptr %account, i64 $Account.wide)
  %has_spilled = icmp ne ptr %wide, null
  %owes = and i1 %has_spilled, %pays
  br i1 %owes, label %pay, label %release
pay:
  call void @pay_out(ptr %account, ptr %wide)
  br label %release
release:
  call void @free(ptr %wide)
  %following = add i64 %slot, 1
  br label %test
end:
  call void @free(ptr %accounts)
  call void @free(ptr %ledger)
  ret void
}
