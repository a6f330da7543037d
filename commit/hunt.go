package commit

// Hunt is what a partition's owners know of deaths of the process. The zero value says that the
// last owner released the partition, and that nothing is wrong.
//
// A reader that knows nothing of it takes no harm. Owned is stored by writing the offset with a byte
// to spare, which such a reader does not notice. The rest is stored only after a death, as
// notes without attempts whose wait ended long ago.
type Hunt struct {
	// Owned says that the writer had not released the partition. Whoever inherits that
	// knows that it died.
	Owned bool
	// Deaths is how many owners in a row have died before the writer, up to MaxDeaths.
	Deaths int
	// Since is the Unix time at which the first of those deaths was noticed.
	Since int64
	// Lived is the longest that one of them has lasted, in seconds, up to MaxLived.
	Lived int64
	// InARow counts the records accused since a call last succeeded, up to MaxInARow.
	InARow int

	// Running has every record of the partition that may be in a call. It is empty unless the
	// writer runs suspects apart. Alone says that it is one record, and the process's only call.
	Running Range
	Alone   bool
	// Fatal is the last Running in which an owner died, other than alone.
	Fatal   Range
	Accused []Accused
}

// Accused is a record that was the only call of a process that died.
type Accused struct {
	Offset int64
	// Strikes is how often, from 1 to Convicted.
	Strikes int
}

// The largest values that a Hunt can store. MaxWidth is for the offsets in a Range.
const (
	MaxDeaths = 2
	Convicted = 3
	MaxInARow = 1<<3 - 1
	MaxLived  = 1<<11 - 1
	MaxWidth  = 1<<kindShift - 1
)

// The last number of a hunt's note is huntBase, a kind, and a value in the bits below that.
const (
	huntBase  = MaxSpan + 1
	huntEnd   = 2 * huntBase
	kindShift = 26

	// The value of kindState.
	aloneBit    = 1
	deathsShift = 1
	inARowShift = 3
	livedShift  = 6
)

const (
	kindState = iota
	kindRunning
	kindFatal
	kindAccused
)

const (
	// huntNoteBytes is the room for one note, up to 2^35 above the committed offset.
	huntNoteBytes = 5 + 1 + 5 + 5
	// AccusedBytes is how much of a limit on metadata each accused record takes.
	AccusedBytes = (huntNoteBytes*4 + 2) / 3
	// HuntBytes is the same for the rest of a Hunt, the fields that notes need, and
	// one more accused record.
	HuntBytes = ((9+1+2+4*huntNoteBytes)*4 + 2) / 3
)

// quiet reports whether no death is on record.
func (h Hunt) quiet() bool { return h.Deaths == 0 && h.InARow == 0 && len(h.Accused) == 0 }

// notes returns h for a commit of offset next, with the most needed first.
func (h Hunt) notes(next int64) (notes []Note) {
	if h.quiet() {
		return nil
	}
	add := func(offset, kind, value int64) {
		notes = append(notes, Note{Offset: offset, Since: h.Since, Until: huntBase | kind<<kindShift | value})
	}
	addRange := func(kind int64, r Range) {
		if start := max(r.Start, next); start < r.End {
			add(start, kind, min(r.End-start, MaxWidth))
		}
	}
	state := int64(min(h.Deaths, MaxDeaths)<<deathsShift|min(h.InARow, MaxInARow)<<inARowShift) | min(h.Lived, MaxLived)<<livedShift
	if h.Alone {
		state |= aloneBit
	}
	add(next, kindState, state)
	addRange(kindRunning, h.Running)
	addRange(kindFatal, h.Fatal)
	for _, a := range h.Accused {
		if a.Offset >= next {
			add(a.Offset, kindAccused, int64(a.Strikes))
		}
	}
	return notes
}

// splitHunt takes a hunt's notes out of those that were stored.
func splitHunt(stored []Note) (h Hunt, others []Note) {
	for _, n := range stored {
		if n.Until < huntBase || n.Until >= huntEnd {
			others = append(others, n)
			continue
		}
		switch value := n.Until & MaxWidth; (n.Until - huntBase) >> kindShift {
		case kindState:
			h.Alone, h.Since = value&aloneBit != 0, n.Since
			h.Deaths, h.InARow = min(int(value>>deathsShift&3), MaxDeaths), int(value>>inARowShift&MaxInARow)
			h.Lived = value >> livedShift & MaxLived
		case kindRunning:
			h.Running = rangeFrom(n.Offset, value)
		case kindFatal:
			h.Fatal = rangeFrom(n.Offset, value)
		case kindAccused:
			h.Accused = append(h.Accused, Accused{n.Offset, int(min(max(value, 1), Convicted))})
		}
	}
	if h.quiet() {
		return Hunt{}, others
	}
	return h, others
}

func rangeFrom(start, width int64) Range {
	if width == 0 || start > maxOffset-width {
		return Range{}
	}
	return Range{start, start + width}
}
