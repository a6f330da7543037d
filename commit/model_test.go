package commit_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
)

// offsets is the naive model of a set: one flag for each offset from zero.
type offsets []bool

func (o offsets) has(offset int64) bool { return offset < int64(len(o)) && o[offset] }

// with returns a copy in which all of r is in the set, or out of it.
func (o offsets) with(r commit.Range, in bool) offsets {
	c := slices.Clone(o)
	c = append(c, make(offsets, max(0, int(r.End)-len(c)))...)
	for i := r.Start; i < r.End; i++ {
		c[i] = in
	}
	return c
}

func (o offsets) prefix() (next int64) {
	for o.has(next) {
		next++
	}
	return next
}

func (o offsets) from(offset int64) (ranges []commit.Range) {
	for ; offset < int64(len(o)); offset++ {
		if start := offset; o[start] {
			for o.has(offset) {
				offset++
			}
			ranges = append(ranges, commit.Range{Start: start, End: offset})
		}
	}
	return ranges
}

// fits reports whether the set can be stored whole under the longest header.
func (o offsets) fits(limit int) bool {
	const far = 1 << 60
	m := commit.Metadata{Next: far + o.prefix(), FinishedEpoch: 1 << 30}
	for _, r := range o.from(o.prefix()) {
		m.Finished = append(m.Finished, commit.Range{Start: far + r.Start, End: far + r.End})
	}
	_, whole := m.Encode(limit)
	return whole
}

// trackerModel drives a Tracker beside two naive sets.
type trackerModel struct {
	tracker           *commit.Tracker
	limit             int
	finished, claimed offsets
	position          int64
	epoch             int32
	epochs            map[int64]int32 // of fetched records
	waiting, running  []commit.Range
}

func takeAny(t *rapid.T, list *[]commit.Range) commit.Range {
	if len(*list) == 0 {
		t.Skip("nothing to take")
	}
	i := rapid.IntRange(0, len(*list)-1).Draw(t, "index")
	r := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return r
}

func (m *trackerModel) Fetch(t *rapid.T) {
	for _, gap := range rapid.SliceOfN(rapid.SampledFrom([]int64{0, 0, 1, 7, 130}), 1, 12).Draw(t, "gaps") {
		offset := m.position + gap
		if m.tracker.Diverges(offset, m.epoch) || m.tracker.Fetched(offset, m.epoch) {
			t.Fatalf("the new offset %d passes for an old one", offset)
		}
		if gap > 0 {
			m.waiting = append(m.waiting, commit.Range{Start: m.position, End: offset})
		}
		m.waiting = append(m.waiting, commit.Range{Start: offset, End: offset + 1})
		m.position, m.epochs[offset] = offset+1, m.epoch
	}
}

func (m *trackerModel) Elect(*rapid.T) { m.epoch++ }

// alwaysFits tries each outcome of the open claims.
func alwaysFits(finished offsets, open []commit.Range, limit int) bool {
	if len(open) == 0 {
		return finished.fits(limit)
	}
	return alwaysFits(finished, open[1:], limit) && alwaysFits(finished.with(open[0], true), open[1:], limit)
}

// bitsetFits reports whether there is room for a bit for each offset up to r and all claims.
func (m *trackerModel) bitsetFits(r commit.Range) bool {
	const header = 36
	all := m.claimed.with(r, true).from(0)
	return all[len(all)-1].End-m.finished.prefix() <= 8*int64((m.limit-3)*3/4-header)
}

func (m *trackerModel) Claim(t *rapid.T) {
	for range min(len(m.waiting), 3) {
		r := takeAny(t, &m.waiting)
		lowest, got := r.Start == m.finished.prefix(), m.tracker.Claim(r, m.limit)
		// Beside other claims it may refuse what would have fitted, but not what a bitset holds.
		must := lowest || len(m.running) == 0 && m.finished.with(r, true).fits(m.limit) || m.bitsetFits(r)
		if must && !got || got && !lowest && !alwaysFits(m.finished.with(r, true), m.running[:min(len(m.running), 5)], m.limit) {
			t.Fatalf("Claim(%v) beside %v and the claims %v is %t", r, m.finished.from(0), m.running, got)
		}
		if got {
			m.claimed, m.running = m.claimed.with(r, true), append(m.running, r)
		} else {
			m.waiting = append(m.waiting, r)
		}
	}
}

func (m *trackerModel) Finish(t *rapid.T) {
	r := takeAny(t, &m.running)
	m.tracker.Finish(r)
	m.finished = m.finished.with(r, true)
}

func (m *trackerModel) FinishWithin(t *rapid.T) {
	r := takeAny(t, &m.running)
	want := r.Start == m.finished.prefix() || m.finished.with(r, true).fits(m.limit)
	if got := m.tracker.FinishWithin(r, m.limit); got != want {
		t.Fatalf("FinishWithin(%v) beside %v is %t", r, m.finished.from(0), got)
	}
	if m.finished = m.finished.with(r, want); !want {
		m.running = append(m.running, r)
	}
}

func (m *trackerModel) Unclaim(t *rapid.T) {
	r := takeAny(t, &m.running)
	if rapid.Bool().Draw(t, "finished first") {
		m.tracker.Finish(r)
	}
	m.tracker.Unclaim(r)
	m.claimed, m.waiting = m.claimed.with(r, false), append(m.waiting, r)
}

func (m *trackerModel) Truncate(t *rapid.T) {
	if m.position == 0 {
		t.Skip("nothing is fetched")
	}
	offset := m.position - rapid.Int64Range(1, m.position).Draw(t, "lost")
	if m.epoch++; !m.tracker.Diverges(offset, m.epoch) {
		t.Fatalf("fetching %d again goes unnoticed", offset)
	}
	m.tracker.Rewind(offset)
	m.tracker.Fetched(offset, m.epoch)
	lost := commit.Range{Start: offset, End: m.position}
	m.finished, m.claimed = m.finished.with(lost, false), m.claimed.with(lost, false)
	m.waiting = append(commit.Below(m.waiting, offset), commit.Range{Start: offset, End: offset + 1})
	m.running = commit.Below(m.running, offset)
	for i := offset; i < m.position; i++ {
		delete(m.epochs, i)
	}
	m.position, m.epochs[offset] = offset+1, m.epoch
}

func (m *trackerModel) Check(t *rapid.T) {
	s, next := m.tracker.SnapshotAt(math.MaxInt64), m.finished.prefix()
	if s.Next != next || m.tracker.Position() != m.position || !slices.Equal(s.Finished, m.finished.from(next)) {
		t.Fatalf("got %+v at %d, want %d and %v at %d", s, m.tracker.Position(), next, m.finished.from(next), m.position)
	}
	if len(s.Finished) > 0 {
		if want, isRecord := m.epochs[s.Finished[len(s.Finished)-1].End-1]; isRecord && s.FinishedEpoch != want {
			t.Fatalf("FinishedEpoch is %d, want %d", s.FinishedEpoch, want)
		}
	}
	// An epoch that is too old looks like truncation, and none hides one.
	if want, isRecord := m.epochs[next-1]; isRecord && s.Epoch < want {
		t.Fatalf("Epoch is %d after a record of epoch %d", s.Epoch, want)
	}
}

func TestTrackerAgreesWithNaiveSets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		t.Repeat(rapid.StateMachineActions(&trackerModel{
			tracker: commit.NewTracker(commit.Snapshot{Epoch: commit.NoEpoch}),
			limit:   rapid.SampledFrom([]int{4096, 51, 53, 57, 64}).Draw(t, "limit"),
			epochs:  map[int64]int32{},
		}))
	})
}
