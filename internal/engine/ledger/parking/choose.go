package parking

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/ordering"
)

// Patience is how long a lane that has not failed may hold others up. Shorter
// waits pass by themselves, at less cost than a second read.
const Patience = time.Second

// Trouble is what keeps a lane from moving.
type Trouble uint8

// The kinds of trouble.
const (
	// Busy: it moves, but may have more records than it can get through.
	Busy Trouble = iota
	// Stuck: its head has failed, has run for long, or was asked to wait. That is
	// the lane's own trouble only if other lanes get through meanwhile.
	Stuck
	// Limited: it waits for an allowance that other lanes do not need.
	Limited
	// Delayed: its head is not due yet. Later records seldom are.
	Delayed
)

// Candidate is a lane of a partition that stands still with a full buffer or a
// full completed set.
type Candidate struct {
	Name    ordering.Lane
	First   int64
	Held    Amount
	Trouble Trouble
	// Waited is how long its head has been in memory.
	Waited time.Duration
	// Overtaken: since its trouble began, another lane has finished all its records.
	Overtaken bool
	// Running: its head is in a first call, which is not a long one yet.
	Running bool
	// Brief: its head has failed once, a moment ago.
	Brief bool
}

// Situation is what the partition as a whole is like.
type Situation struct {
	// SetFull: the completed set is full, so sorting is far ahead of its holes.
	SetFull bool
	// More: the log has records that are not fetched.
	More bool
	// Idle: workers have nothing to do, and what is not fetched might give them some.
	Idle bool
	// Mixed: many of the records that finish are the last of their lanes. With an
	// even backlog next to none are.
	Mixed bool
}

// Rank returns the lanes that are worth parking, those that hold most first. all is what all lanes hold.
func Rank(lanes []Candidate, all Amount, s Situation) []Candidate {
	lanes = slices.DeleteFunc(lanes, func(l Candidate) bool { return !qualifies(l, s, l.Held.partOf(all)) })
	slices.SortFunc(lanes, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(b.Held.partOf(all), a.Held.partOf(all)), cmp.Compare(a.First, b.First))
	})
	return lanes
}

// Frees reports whether the lanes hold a quarter of all. To park less would not help.
func Frees(lanes []Candidate, all Amount) bool {
	var freed Amount
	for _, l := range lanes {
		freed.Add(l.Held)
	}
	return freed.partOf(all) >= 0.25
}

func (a Amount) partOf(all Amount) float64 {
	return max(float64(a.Records)/float64(max(1, all.Records)), float64(a.Bytes)/float64(max(1, all.Bytes)))
}

// qualifies decides on one lane, which holds that part of all that is held.
func qualifies(l Candidate, s Situation, part float64) bool {
	late := l.Waited >= Patience && (s.More || s.SetFull)
	switch {
	case l.Trouble == Stuck && (s.SetFull || l.Overtaken && !l.Brief):
		return true
	case l.Trouble == Delayed:
		return late && l.Overtaken && part >= 0.25 && s.Mixed
	case l.Trouble == Limited:
		return late
	}
	return late && (part >= 0.25 || (s.Mixed || s.Idle && l.Running) && part >= 1.0/32)
}

// Mix follows how many of a partition's finished records were the last of their lanes.
type Mix struct{ finished, last uint16 }

// Finished counts a record. Older ones fade.
func (m *Mix) Finished(last bool) {
	if m.finished++; last {
		m.last++
	}
	if m.finished == 512 {
		m.finished, m.last = m.finished/2, m.last/2
	}
}

// Mixed is Situation.Mixed.
func (m *Mix) Mixed() bool { return m.last > 0 && 20*m.last >= m.finished }
