package engine

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/ordering"
)

// LaneStats describes a lane that is failing, parked or in a long call.
type LaneStats struct {
	TopicPartition
	Offset    int64
	Key       []byte
	Status    Status
	Attempts  int
	LastError string
	Since     time.Duration
	// NextAttempt is Never unless the lane waits for a time.
	NextAttempt time.Duration
	Behind      int64
	Parked      bool
}

// troubled is a lane that is worth showing. Its head is nil if it is parked, and
// has no record in memory.
type troubled struct {
	p      *partition
	name   ordering.Lane
	head   *node
	offset int64
	since  time.Duration
}

func longestFirst(a, b troubled) int {
	if a.since != b.since {
		return cmp.Compare(a.since, b.since)
	}
	return cmp.Or(cmp.Compare(a.p.Topic, b.p.Topic), cmp.Compare(a.p.Partition, b.p.Partition), cmp.Compare(a.offset, b.offset))
}

// Lanes returns up to limit troubled lanes, longest first. It looks at each lane
// once, and at each unsorted record once at most.
func (e *Engine) Lanes(now time.Duration, limit int) []LaneStats {
	if limit <= 0 {
		return nil
	}
	var found []troubled
	cut := false
	trim := func() {
		slices.SortFunc(found, longestFirst)
		found = found[:min(len(found), limit)]
	}
	for _, p := range e.owned.all {
		p.eachTroubled(now, func(t troubled) {
			if cut && longestFirst(t, found[limit-1]) > 0 {
				return
			}
			if found = append(found, t); len(found)/2 >= limit {
				trim()
				cut = true
			}
		})
	}
	trim()

	list := make([]LaneStats, len(found))
	unsorted := map[*partition]map[ordering.Lane]*LaneStats{}
	for i, t := range found {
		list[i] = t.describe(e.gate.runnableStatus(now))
		if t.head != nil && t.head.Barrier {
			continue
		}
		if unsorted[t.p] == nil {
			unsorted[t.p] = map[ordering.Lane]*LaneStats{}
		}
		unsorted[t.p][t.name] = &list[i]
	}
	for p, lanes := range unsorted {
		for entry := range p.queue.Unsorted(0) {
			// A parked lane's count has those that came in the inherited set.
			if s := lanes[entry.Lane]; s != nil && !entry.Barrier && !entry.Record.inSet {
				s.Behind++
			}
		}
	}
	return list
}

func (p *partition) eachTroubled(now time.Duration, visit func(troubled)) {
	for line := range p.queue.Lines() {
		head := line.Head
		t := troubled{p: p, name: line.Lane, head: head, offset: head.Offset}
		switch busy := lane(line).busyFor(now); {
		case head.Record.Kafka == nil:
			continue
		case head.State.failure != nil:
			t.since = head.State.failingSince
		case busy >= parking.Patience:
			t.since = now - busy
		case head.State.parked != nil, head.State.status == WaitLane:
			t.since = head.Record.fetchedAt
		default:
			continue
		}
		visit(t)
	}
	for _, l := range p.progress.parked.Lanes() {
		if l.Behind() && p.lane(l.Name).Head == nil {
			visit(troubled{p: p, name: l.Name, offset: l.Cursor(), since: now})
		}
	}
}

// describe counts the sorted and the parked records behind the head.
func (t troubled) describe(runnable Status) LaneStats {
	s := LaneStats{TopicPartition: t.p.TopicPartition, Offset: t.offset, Since: t.since, NextAttempt: Never}
	if t.head == nil {
		s.Status, s.Parked, s.Behind = WaitLane, true, max(0, t.p.progress.parked.Lane(t.name).Count()-1)
		return s
	}
	if !t.p.mayRun() {
		runnable = WaitWorker
	}
	l := t.p.lane(t.name)
	s.Key, s.Status, s.Parked = bytes.Clone(t.head.Record.Kafka.Key), l.status(runnable), t.head.State.parked != nil
	s.Attempts, s.LastError, s.Behind = l.retries().allAttempts(), l.retries().lastError(), int64(t.p.behind(l))
	if t.head.State.timer > 0 {
		s.NextAttempt = t.head.State.readyAt
	}
	return s
}
