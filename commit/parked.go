package commit

import (
	"encoding/binary"
	"math"
)

// Parked is a partition's parked lanes. Their records are in the completed set
// although they are not finished, which keeps the set compact. So whoever keeps
// any of a set must keep its Parked too.
type Parked struct {
	Lanes []ParkedLane
	// KeyFunc says that the lanes were named through a function of the user's,
	// which may have changed since. Sum is then the sum of OffsetHash over the
	// records that are in the set and belong to Lanes.
	KeyFunc bool
	Sum     uint64
}

// ParkedLane overrules the completed set: the lane's records from First up are
// not finished, whatever the set says.
type ParkedLane struct {
	Lane  uint64
	First int64
	// Count is how many of those records are in the set. It is only shown.
	Count int64
}

// Note tells the next owner of a record that keeps failing. Times are Unix seconds.
type Note struct {
	Offset   int64
	Attempts int
	Since    int64
	// Until is when the wait that the handler asked for ends, or 0.
	Until int64
	// Span, if not 0, makes the note a mark, which has no Until. Each lane whose first
	// unfinished record is up to that far above Offset has been failing since Since too.
	Span int64
}

// MaxSpan is the largest Note.Span. A span is stored in the place of Until, where a
// reader that knows no marks takes it for a time long past.
const MaxSpan = 1<<28 - 1

const (
	// laneBytes is the room kept for one parked lane: its name, a First of up to
	// 2^35 above the committed offset, and a Count of up to maxCount.
	laneBytes = 8 + 5 + 4
	maxCount  = 1<<28 - 1
	// parkedHeaderBytes is the room for version 2's other fields: the leading run,
	// the numbers of lanes and of notes, and the sum.
	parkedHeaderBytes = 9 + 2 + 1 + 8
	// maxTime is later than any clock, and too small to overflow a sum of times.
	maxTime = 1 << 36
)

// OffsetHash is one record's part of Parked.Sum. It is the last step of SplitMix64,
// applied to the offset plus one.
func OffsetHash(offset int64) uint64 {
	x := uint64(offset) + 1
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return x ^ x>>31
}

// ParkedBytes is how much of a limit on metadata that many parked lanes take from
// the completed set.
func ParkedBytes(lanes int) int {
	if lanes == 0 {
		return 0
	}
	return ((parkedHeaderBytes+lanes*laneBytes)*4 + 2) / 3
}

// MaxParked is how many lanes can be parked within limit bytes of metadata. A
// fifth of the room stays with the completed set.
func MaxParked(limit int) int { return max(0, bodyLimit(limit)-parkedHeaderBytes) * 4 / 5 / laneBytes }

func (p Parked) appendTo(raw []byte, next int64) []byte {
	raw = binary.AppendUvarint(raw, uint64(len(p.Lanes)))
	for _, l := range p.Lanes {
		raw = binary.BigEndian.AppendUint64(raw, l.Lane)
		raw = binary.AppendUvarint(raw, uint64(l.First-next))
		raw = binary.AppendUvarint(raw, uint64(min(max(l.Count, 0), maxCount)))
	}
	if p.KeyFunc {
		raw = binary.BigEndian.AppendUint64(raw, p.Sum)
	}
	return raw
}

// appendNotes writes the number of notes and as many as fit in room bytes, which
// is at least 1.
func appendNotes(raw []byte, next int64, notes []Note, room int) (_ []byte, written int) {
	var list []byte
	for _, n := range notes {
		longer, last := list, min(n.Span, MaxSpan)
		if last == 0 && n.Until > MaxSpan {
			last = min(n.Until, maxTime)
		}
		for _, field := range []int64{n.Offset - next, int64(min(n.Attempts, maxCount)), min(n.Since, maxTime), last} {
			longer = binary.AppendUvarint(longer, uint64(max(field, 0)))
		}
		if varintLen(int64(written+1))+len(longer) > room {
			break
		}
		list, written = longer, written+1
	}
	return append(binary.AppendUvarint(raw, uint64(written)), list...), written
}

// fields reads a string's fields in turn. After the first fault ok stays false.
type fields struct {
	rest []byte
	ok   bool
}

func (f *fields) number(limit int64) int64 {
	value, rest, ok := cutLength(f.rest, limit)
	f.rest, f.ok = rest, f.ok && ok
	return value
}

func (f *fields) word() (value uint64) {
	if f.ok = f.ok && len(f.rest) >= 8; f.ok {
		value, f.rest = binary.BigEndian.Uint64(f.rest), f.rest[8:]
	}
	return value
}

func (f *fields) parked(next int64, keyFunc bool) Parked {
	p := Parked{KeyFunc: keyFunc}
	seen := map[uint64]bool{}
	for left := f.number(MaxMetadataBytes); left > 0 && f.ok; left-- {
		l := ParkedLane{Lane: f.word(), First: next + f.number(math.MaxInt64-next), Count: f.number(maxCount)}
		f.ok, seen[l.Lane] = f.ok && !seen[l.Lane], true
		p.Lanes = append(p.Lanes, l)
	}
	if keyFunc {
		p.Sum = f.word()
		f.ok = f.ok && len(p.Lanes) > 0
	}
	return p
}

func (f *fields) notes(next int64) (notes []Note) {
	for left := f.number(MaxMetadataBytes); left > 0 && f.ok; left-- {
		n := Note{
			Offset: next + f.number(math.MaxInt64-next), Attempts: int(f.number(maxCount)),
			Since: f.number(maxTime), Until: f.number(maxTime),
		}
		if n.Until <= MaxSpan {
			n.Span, n.Until = n.Until, 0
		}
		notes = append(notes, n)
	}
	return notes
}
