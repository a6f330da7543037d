package window

// blocks groups calls in the order of their start. Failures and successes seldom
// take equally long, so the order in which they return would mislead.
type blocks struct {
	calls   uint64 // begun so far
	filling *block
	spare   []*block
}

// block is calls that started one after another.
type block struct {
	first         uint64 // its first call
	room, running int
	score         int // for its owner to keep
}

// Mark is what a Breaker or an Evidence needs to recognise a call when it ends.
type Mark struct {
	call  uint64 // calls are numbered from 1
	block *block // nil if the call is in none
}

// pass numbers a call that is in no block.
func (bs *blocks) pass() Mark {
	bs.calls++
	return Mark{call: bs.calls}
}

// enter puts a call of so many records in a block of size records.
func (bs *blocks) enter(records, size int) Mark {
	m := bs.pass()
	if bs.filling == nil {
		if last := len(bs.spare) - 1; last >= 0 {
			bs.filling, bs.spare = bs.spare[last], bs.spare[:last]
		} else {
			bs.filling = new(block)
		}
		*bs.filling = block{first: m.call, room: size}
	}
	m.block = bs.filling
	m.block.running++
	if m.block.room -= records; m.block.room <= 0 {
		bs.filling = nil
	}
	return m
}

// leave reports whether the call was the last of a full block. That block may be
// read until the next call enters.
func (bs *blocks) leave(b *block) bool {
	if b.running--; b.running > 0 || b.room > 0 {
		return false
	}
	bs.spare = append(bs.spare, b)
	return true
}
