package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
)

// When more lanes fail than a commit has room for notes, RetryFor would start again for
// the rest with each owner. Marks then stand in: each is one note for a run of heads that
// all fail. It has the latest of their times, so that none is given up early. Compaction or
// a new key function can make a head of any record, so that holds for the others under it too.

const (
	// noteBytes is about the most that a note or a mark takes.
	noteBytes = 16
	// markShare is the part of the metadata that the set leaves to marks, under RetryFor.
	markShare = 32
	// The times under one mark differ by at most this part of RetryFor.
	markSpread = 4
)

// spot is where an unfinished record stands.
type spot struct {
	lane   ordering.Lane
	offset int64
}

// inheritedMarks becomes notes as the records under it are fetched.
type inheritedMarks struct {
	list []commit.Note
	top  int64
	met  map[ordering.Lane]bool // the lanes whose head is known
	// outdated: a record has left its lane, so the next owner would find other heads.
	outdated bool
}

// inheritMarks takes the marks among a commit's notes.
func (b *notebook) inheritMarks(now time.Duration, from commit.Snapshot) {
	m := &inheritedMarks{met: map[ordering.Lane]bool{}}
	for _, n := range from.Notes {
		if n.Span > 0 {
			m.list, m.top = append(m.list, n), max(m.top, n.Offset+n.Span)
		}
	}
	if len(m.list) == 0 {
		return
	}
	b.marks = m
	for _, l := range from.Parked.Lanes {
		if !l.Tenant {
			b.meet(now, spot{ordering.Lane(l.Lane), l.First})
		}
	}
}

// fetched takes each unfinished record, in order, while there are inherited marks.
func (b *notebook) fetched(now time.Duration, entry *Entry) {
	if b.meet(now, spot{entry.Lane, entry.Offset}); entry.Offset >= b.marks.top {
		b.marks = nil
	}
}

// meet gives a record a note if it is a head under an inherited mark.
func (b *notebook) meet(now time.Duration, at spot) {
	if b.marks.met[at.lane] {
		return
	}
	b.marks.met[at.lane] = true
	i := slices.IndexFunc(b.marks.list, func(m commit.Note) bool { return m.Offset <= at.offset && at.offset-m.Offset <= m.Span })
	if _, noted := b.notes[at.offset]; i >= 0 && !noted {
		b.put(at.offset, note{attempts: 1, since: min(b.time(b.marks.list[i].Since), now), unread: true})
	}
}

// spotsUpTo lists the records in order, up to offset top. A drain drops them from memory,
// and keeps the whole list for the last commit.
func (l *Ledger[X]) spotsUpTo(top int64) (list []spot) {
	if l.draining {
		return l.spots
	}
	for n := l.queue.Oldest(); n != nil && n.Offset <= top; n = n.Newer() {
		list = append(list, spot{n.Lane, n.Offset})
	}
	for entry := range l.queue.Unsorted(0) {
		if entry.Offset > top {
			break
		}
		list = append(list, spot{entry.Lane, entry.Offset})
	}
	return list
}

// keepSpots comes before a drain. An abort may yet put the joined records back in their lanes.
func (l *Ledger[X]) keepSpots() {
	l.spots = l.spotsUpTo(math.MaxInt64)
	for _, r := range l.results.joined {
		l.spots = append(l.spots, spot{r.Lane, r.Offset})
	}
	slices.SortFunc(l.spots, func(a, b spot) int { return cmp.Compare(a.offset, b.offset) })
}

// unfinished is a record's offset, with that of its lane's first unfinished record.
type unfinished struct{ offset, head int64 }

// unfinishedRecords lists in order all that lie between two with notes. Of a parked lane it has
// only the head: the rest can get other names only in a replay, which drops the marks.
func (l *Ledger[X]) unfinishedRecords(parked commit.Parked) (list []unfinished) {
	top := int64(-1)
	for offset := range l.notes.notes {
		top = max(top, offset)
	}
	spots := l.spotsUpTo(top)
	heads := make(map[ordering.Lane]int64, len(spots))
	for _, lane := range parked.Lanes {
		if heads[ordering.Lane(lane.Lane)] = lane.First; lane.First < l.offsets.Position() {
			list = append(list, unfinished{lane.First, lane.First})
		}
	}
	for _, at := range spots {
		if l.offsets.Has(at.offset) {
			continue
		}
		head, met := heads[at.lane]
		if !met {
			head, heads[at.lane] = at.offset, at.offset
		}
		if !met || at.offset != head {
			list = append(list, unfinished{at.offset, head})
		}
	}
	slices.SortFunc(list, func(a, b unfinished) int { return cmp.Compare(a.offset, b.offset) })
	return list
}

// withMarks puts marks before the notes for a commit of offset next, if those may not all fit.
func (l *Ledger[X]) withMarks(notes []commit.Note, next int64, parked commit.Parked) []commit.Note {
	var marks []commit.Note
	room := l.offsets.Spare(l.set.room.limit-l.forHunt()-l.rules.Tenancy.ParkedBytes(len(parked.Lanes))) / noteBytes
	if inherited := l.notes.marks; inherited != nil && !inherited.outdated {
		marks = slices.DeleteFunc(slices.Clone(inherited.list), func(n commit.Note) bool { return n.Offset < next })
	} else if len(notes) > room && l.rules.RetryFor > 0 {
		marks = l.notes.summarize(l.unfinishedRecords(parked), room/2, l.rules.RetryFor/markSpread)
	}
	marked := map[int64]bool{}
	for _, n := range marks {
		marked[n.Offset] = true
	}
	return append(marks, slices.DeleteFunc(notes, func(n commit.Note) bool { return marked[n.Offset] && n.Until == 0 })...)
}

// summarize returns marks for the heads that fail, the longest failing first. Their times
// are as exact as is possible with so many marks, and never off by more than widest.
func (b *notebook) summarize(records []unfinished, want int, widest time.Duration) []commit.Note {
	var notes []commit.Note
	for _, r := range records {
		n := b.notes[r.head]
		next := commit.Note{Offset: r.offset, Attempts: n.attempts, Since: b.seconds(n.since)}
		// A record behind a head matters only if a mark could tell too early a time for it.
		if r.offset == r.head || len(notes) > 0 && notes[len(notes)-1].Attempts > 0 && (n.attempts == 0 || next.Since > notes[len(notes)-1].Since) {
			notes = append(notes, next)
		}
	}
	var marks []commit.Note
	for spread, most := int64(0), int64(widest/time.Second); ; spread = min(4*spread+1, most) {
		if marks = mergeRuns(marks[:0], notes, spread); len(marks) <= want || spread == most {
			slices.SortFunc(marks, longestFailing)
			return marks
		}
	}
}

// mergeRuns appends a mark for each run of notes whose times lie within spread seconds.
// A note without attempts is a record whose lane does not fail, and ends a run.
func mergeRuns(marks, notes []commit.Note, spread int64) []commit.Note {
	var earliest int64
	for i, n := range notes {
		if n.Attempts == 0 {
			continue
		}
		if i > 0 && notes[i-1].Attempts > 0 {
			last := &marks[len(marks)-1]
			from, to := min(earliest, n.Since), max(last.Since, n.Since)
			if to-from <= spread && n.Offset-last.Offset <= commit.MaxSpan {
				earliest, last.Since, last.Span = from, to, n.Offset-last.Offset
				continue
			}
		}
		marks, earliest = append(marks, n), n.Since
	}
	return marks
}
