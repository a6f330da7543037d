package engine_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// Some records kill each process that runs them, also once faults have stopped. So the group
// finishes only if it finds them.
func TestSimulatedCrashesKeepThePromises(t *testing.T) {
	for _, v := range variants(4) {
		simulate(t, v.String(), func(w *world) bool { return w.convicted }, func(t *rapid.T) settings {
			s := drawSettings(t, pick(t, "mode", modes...), v)
			s.Crashed, s.killers, s.stuckKeys = errCrashed, pick(t, "some killers", 1, 2, 3), pick(t, "stuckKeys", 0, 0, 1)
			return s
		})
	}
}

// crashesFeature is the hunt for a record that kills the process. Crashes and losses soon after a
// start set it off in histories without such a record too.
func crashesFeature() feature {
	return feature{
		draw: func(t *rapid.T, s *settings) {
			if pick(t, "hunts", true, true, true, false) {
				s.Crashed, s.killers = errCrashed, pick(t, "killers", 0, 0, 0, 0, 1, 2)
			}
		},
		holdsBack: func(m *member, t *ownership, _ *engine.Stats, p *engine.PartitionStats) bool {
			return m.engine.HeldByHunt(t.log.tp) || len(p.Hunt.Accused) > 0 && p.Counts[engine.WaitDelay] > 0
		},
		atStart: (*member).checkMark,
		always:  (*member).followConvictions,
	}
}

// crashes is the settings' part.
type crashes struct {
	killers int // how many of the first records kill their process

	convicted bool
	// calmDeaths counts the processes that were killed after faults had stopped, less those that
	// an operator's retries account for.
	calmDeaths int
	// awaited has the accused records whose last trial the group has been given time for.
	awaited []accused
	// unlucky has those during whose last trial an owner has ended. No owner can tell a fault that
	// comes just then from a death by the record.
	unlucky []accused
}

type accused struct {
	log    *partitionLog
	offset int64
}

// leastControl is how long an owner must have lasted before a last trial, at the least.
const leastControl = 10 * time.Second

// onLastTrial reports whether a death would convict the record at the start of h.Running.
func onLastTrial(h commit.Hunt) bool {
	return h.Owned && h.Alone && slices.Contains(h.Accused, commit.Accused{Offset: h.Running.Start, Strikes: commit.Convicted - 1})
}

// inheritMark takes the mark that a new owner finds.
func (w *world) inheritMark(l *partitionLog, h commit.Hunt) {
	if onLastTrial(h) {
		w.unlucky = append(w.unlucky, accused{l, h.Running.Start})
	}
}

// timeForTrials is how much longer the group may take, since a last trial waits until its owner has
// outlasted every dead one by up to five minutes. It counts each accused record once.
func (w *world) timeForTrials() (wait time.Duration) {
	for _, l := range w.logs {
		mark := w.decode(l.stored).Hunt
		for _, a := range mark.Accused {
			if this := (accused{l, a.Offset}); a.Strikes < commit.Convicted && !slices.Contains(w.awaited, this) {
				w.awaited, wait = append(w.awaited, this), wait+time.Duration(mark.Lived)*time.Second+5*time.Minute
			}
		}
	}
	return wait
}

// kills spares the histories that could not end: those whose commits have no room for a hunt, and
// those in which nobody would free the record's lane.
func (w *world) kills(r *record) bool {
	first := int64(w.partitions * w.backlog)
	return r.id < first && (r.id+int64(w.salt>>40))%first*7%first < int64(w.killers) &&
		!w.tight() && (r.log.route.DeadLetterTopic != "" || w.operated)
}

// diesOf ends the process if c has a record that kills it.
func (m *member) diesOf(c *call) bool {
	w := m.w
	if !slices.ContainsFunc(c.items, func(it *item) bool { return w.kills(it.record) }) {
		return false
	}
	// A truncation sets a hunt back. A call that has outlasted its drain may kill after the release is committed.
	abandoned := c.cancelled && c.items[0].ownership.draining
	if w.calm && !m.expelled && !c.items[0].log.truncated && !abandoned {
		if w.calmDeaths++; w.calmDeaths > 6*w.killers {
			m.failf("%d records have killed %d processes", w.killers, w.calmDeaths)
		}
	}
	for _, t := range m.ownerships {
		if t == nil || t.log.stored == nil || m.expelled || !t.log.whole() {
			continue
		}
		h := w.decode(t.log.stored).Hunt
		if onLastTrial(h) && !slices.ContainsFunc(t.log.records, func(r *record) bool { return r.offset == h.Running.Start && w.kills(r) }) {
			m.failf("%v kills the process, and the commit of %s blames a sound record: %+v", c.items, t.log.tp, h)
		}
	}
	m.exit("is killed by a record")
	return true
}

// hungAfter is how long a hunt waits for a call, at the least.
const hungAfter = 5 * time.Minute

// checkMark holds the engine to its word that a death would be noticed, and that a suspect is
// committed first and runs alone.
func (m *member) checkMark(c *call) {
	c.startedAt = m.w.now
	company := func(other *call) bool { return (c.Suspect || other.Suspect) && m.w.now-other.startedAt < hungAfter }
	if slices.ContainsFunc(m.calls, company) || c.Suspect && len(c.items) > 1 {
		m.failf("%v starts beside a suspect, or is one and has company", c.items)
	}
	if m.w.Crashed == nil || m.w.tight() {
		return
	}
	for _, it := range c.items {
		h := m.w.decode(it.log.stored).Hunt
		if lasted := m.w.now - it.ownership.since; onLastTrial(h) && lasted < leastControl && !m.w.operated {
			m.failf("%s has its last trial when its owner has lasted %v", it, lasted)
		}
		if !h.Owned && !m.w.huge || c.Suspect != h.Alone || h.Alone && h.Running.Start != it.offset {
			m.failf("%s starts, alone: %t, and the stored commit says %+v", it, c.Suspect, h)
		}
	}
}

func (m *member) followConvictions(s *engine.Stats) {
	for _, p := range s.Partitions {
		for _, offset := range p.Hunt.Convicted {
			it := m.ownerships[p.Partition].at(offset)
			if it == nil || it.state != waiting || it.dropped {
				continue
			}
			if it.state, m.w.convicted = doomed, true; !m.w.kills(it.record) && !it.log.truncated && !slices.Contains(m.w.unlucky, accused{it.log, offset}) {
				m.failf("%s is convicted, and kills nobody", it)
			}
		}
	}
}
