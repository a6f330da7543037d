package commit

import (
	"encoding/binary"
	"math"
	"slices"
)

// Parked is a partition's parked lanes and tenants. Their records are in the completed set
// although they are not finished, which keeps the set compact. So whoever keeps
// any of a set must keep its Parked too.
type Parked struct {
	Lanes []ParkedLane
	// Tenancy is how the route named its tenants, and so its lanes.
	Tenancy Tenancy
	// KeyFunc says that the lanes were named through a function of the user's,
	// which may have changed since. Sum is then the sum of OffsetHash over the
	// records that are in the set and belong to Lanes. Tenants that a header names add nothing.
	KeyFunc bool
	Sum     uint64
}

// NeedsAudit reports whether a new owner with those settings may believe the entries only
// after it has checked them against the log.
func (p Parked) NeedsAudit(keyFunc bool, tenancy Tenancy) bool {
	return len(p.Lanes) > 0 && (p.KeyFunc || p.Tenancy != tenancy || p.Summed(keyFunc))
}

// Summed is what KeyFunc must be for these entries, on a route that has a key function or not.
func (p Parked) Summed(keyFunc bool) bool {
	return p.Tenancy == TenantsByFunc || keyFunc && slices.ContainsFunc(p.Lanes, func(l ParkedLane) bool { return !l.Tenant })
}

// ParkedLane overrules the completed set: the lane's records from First up are
// not finished, whatever the set says.
type ParkedLane struct {
	Lane  uint64
	First int64
	// Count is how many of those records are in the set. It is only shown.
	Count int64
	// Tenant says that Lane names a tenant instead. Its entry goes before those of its lanes,
	// and it may have unfinished records below First, which are holes or in parked lanes.
	Tenant bool
	// Since is the Unix time from which a tenant has been failing, or 0.
	Since int64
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
	// tenantBytes is the same for a tenant, whose name is shorter and which has a time.
	tenantNameBytes = 6
	tenantBytes     = tenantNameBytes + 5 + 4 + 5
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

func (p Parked) appendTo(raw []byte, next int64) []byte {
	appendEntries := func(tenants bool) {
		entries := slices.DeleteFunc(slices.Clone(p.Lanes), func(l ParkedLane) bool { return l.Tenant != tenants })
		raw = binary.AppendUvarint(raw, uint64(len(entries)))
		for _, l := range entries {
			name := binary.BigEndian.AppendUint64(nil, l.Lane)
			if tenants {
				name = name[8-tenantNameBytes:]
			}
			raw = binary.AppendUvarint(append(raw, name...), uint64(l.First-next))
			if raw = binary.AppendUvarint(raw, uint64(min(max(l.Count, 0), maxCount))); tenants {
				raw = binary.AppendUvarint(raw, uint64(min(max(l.Since, 0), maxTime/2-1)))
			}
		}
	}
	if appendEntries(false); p.Tenancy != NoTenants {
		raw = binary.BigEndian.AppendUint64(raw, uint64(p.Tenancy))
		appendEntries(true)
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

// word reads a big-endian number of so many bytes.
func (f *fields) word(size int) (value uint64) {
	if f.ok = f.ok && len(f.rest) >= size; !f.ok {
		return 0
	}
	for _, b := range f.rest[:size] {
		value = value<<8 | uint64(b)
	}
	f.rest = f.rest[size:]
	return value
}

func (f *fields) parked(next int64, keyFunc, tenants bool) Parked {
	p := Parked{KeyFunc: keyFunc, Lanes: f.entries(next, false)}
	if tenants {
		p.Tenancy = Tenancy(f.word(8))
		p.Lanes = append(p.Lanes, f.entries(next, true)...)
		f.ok = f.ok && p.Tenancy != NoTenants && len(p.Lanes) > 0
	}
	if keyFunc {
		p.Sum = f.word(8)
		f.ok = f.ok && len(p.Lanes) > 0
	}
	return p
}

func (f *fields) entries(next int64, tenants bool) (entries []ParkedLane) {
	seen, size := map[uint64]bool{}, 8
	if tenants {
		size = tenantNameBytes
	}
	for left := f.number(MaxMetadataBytes); left > 0 && f.ok; left-- {
		l := ParkedLane{Lane: f.word(size), First: next + f.number(math.MaxInt64-next), Count: f.number(maxCount), Tenant: tenants}
		if tenants {
			l.Since = f.number(maxTime/2 - 1)
		}
		f.ok, seen[l.Lane] = f.ok && !seen[l.Lane], true
		entries = append(entries, l)
	}
	return entries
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
