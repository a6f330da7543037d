package engine_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
)

// Partitions with old holes move often, and their logs change while the new owners leap between those.
func TestSimulatedOldHolesKeepThePromises(t *testing.T) {
	for name, upset := range map[string]func(*world, *partitionLog){
		"retention": (*world).deleteOldest, "compaction": (*world).compact, "truncation": (*world).truncate,
	} {
		for _, transactional := range []bool{false, true} {
			simulate(t, fmt.Sprint(name, ",transactional=", transactional), func(w *world) bool { return w.upsetRefill }, func(t *rapid.T) settings {
				v := variant{pick(t, "batches", false, true), transactional, false}
				s := drawSettings(t, pick(t, "mode", ordering.Key, ordering.Key, ordering.Unordered), v)
				s.upset, s.spare, s.MaxBufferedRecords, s.MaxBufferedBytes = upset, 1, pick(t, "buffer", 12, 1000), 1<<20
				s.keys, s.stuckKeys, s.backlog = pick(t, "lanes", 8, 16), pick(t, "stuckKeys", 1, 2), 30
				s.partitions, s.Routes[0].MaxAttempts, s.invalid, s.brisk = 1, 0, 3*s.invalid, true
				s.Concurrency, s.deadTenants = max(4, s.Concurrency), min(s.tenants/3, pick(t, "deadTenants", 0, 1))
				if s.keyFuncs = !transactional && pick(t, "keyFuncs", false, false, true); pick(t, "tight", false, false, true) {
					s.MaxMetadataBytes = pick(t, "MaxMetadataBytes", 160, 196)
				}
				return s
			})
		}
	}
}

// holesFeature has a new owner's client begin above old holes in most histories.
func holesFeature() feature {
	return feature{
		draw: func(_ *rapid.T, s *settings) { s.spare = []int64{1, 1, 4, 0}[s.salt>>8%4] },
		events: func(w *world) []event {
			if w.upset == nil {
				return nil
			}
			return []event{{8, func(w *world, _ *member, l *partitionLog) { w.upsetNextOwner(l) }}}
		},
	}
}

// oldHoles is the settings' part.
type oldHoles struct {
	spare int64
	// upset changes a log, and upsetRefill says that it has done so under a client that was ahead.
	upset       func(*world, *partitionLog)
	upsetRefill bool
}

func (w *world) spareOf(l *partitionLog) int64 {
	route := *l.route
	route.KeyFunc = w.keyFuncs
	return min(route.Spare(), w.spare)
}

// upsetNextOwner moves a partition, and changes its log at some point of the refill that follows.
func (w *world) upsetNextOwner(l *partitionLog) {
	refills := func() bool { return l.owner != nil && l.owner.refills(l) }
	w.move(l)
	for range 100 {
		if !l.moving && refills() && w.oneIn(4) || !w.act() {
			break
		}
	}
	if refills() {
		w.upset(w, l)
		w.upsetRefill = true
	}
}

// refills reports whether the client is ahead of the engine.
func (m *member) refills(l *partitionLog) bool {
	position, _ := m.engine.Position(l.tp)
	client, _ := m.engine.ClientPosition(l.tp)
	return client > position
}

// findLeaps notes the records that an owner need not read, since they are finished and its client begins above them.
func (m *member) findLeaps(t *ownership, from commit.Snapshot) {
	for _, r := range t.log.records {
		if r.offset < t.position && slices.ContainsFunc(from.Finished, func(run commit.Range) bool { return run.Start <= r.offset && r.offset < run.End }) {
			t.leapable = append(t.leapable, r)
		}
	}
	if t.position > from.Next {
		m.leap(t, from.FirstHole())
		t.fetchedTo = from.FirstHole()
	}
}

// leap takes on the records below offset that the engine has passed without reading them.
func (m *member) leap(t *ownership, offset int64) {
	for ; len(t.leapable) > 0 && t.leapable[0].offset < offset; t.leapable = t.leapable[1:] {
		if r := t.leapable[0]; r.offset >= t.fetchedTo && (!r.removed || !t.inherited[r]) {
			t.fetched(r, m.entry(r))
		}
	}
}
