package parking

import (
	"math"
	"time"
)

// Lanes that catch up at about one speed still drift apart, since their records lie unevenly in
// the log. If each were read for as it ran low, each would soon make a pass of its own. So they go
// as a convoy: a read waits until it serves a good part of them, and brings no more than they can hold.

const (
	// quorum says which part of the moving lanes must be hungry for a read: one in so many.
	quorum = 2
	// Without that, a lane that has run out waits for as long as so many of its own calls take.
	// So slow lanes cannot hold a quick one to their pace.
	waitCalls   = 16
	longestWait = 10 * time.Second
	// Until a lane has finished so many calls it also waits for those that stand still, since
	// lanes that fail together mend within one backoff of each other.
	earlyCalls = 32
)

// Finished notes that a call of the lane, which took that long, has finished a record.
func (l *Lane) Finished(now, took time.Duration) {
	if l.calls > 0 { // the first may be the one that hung
		l.callTime += (took - l.callTime) / time.Duration(min(l.calls, keep))
	}
	l.proven, l.finishedAt, l.calls = true, now, l.calls+1
}

// SweepAt returns when the read that Sweep asks for may start, unless more lanes get hungry first.
func (t *Table) SweepAt(still func(*Lane) bool) time.Duration {
	if _, asking := t.Question(); asking {
		return 0
	}
	at, moving, hungry, early := time.Duration(math.MaxInt64), 0, 0, true
	for _, l := range t.all {
		stands := still(l)
		inConvoy := l.Tenant == nil && l.proven && !stands && l.Behind()
		if inConvoy {
			moving++
		}
		if !t.Hungry(l, stands) {
			continue
		}
		if !inConvoy {
			return 0
		}
		if hungry, early = hungry+1, early && l.calls < earlyCalls; l.memory.Records == 0 {
			at = min(at, l.finishedAt+min(waitCalls*l.callTime, longestWait))
		}
	}
	if quorum*hungry >= len(t.lanes) || quorum*hungry >= moving && !early {
		return 0
	}
	return at
}

// Met notes how many records of lanes that have moved a read found among so many offsets.
func (t *Table) Met(records int, offsets int64) {
	if offsets > 0 {
		t.density += (float64(records)/float64(offsets) - t.density) / 2
	}
}

// Span is how many offsets a wide read should cover, so that the lanes can take all their records.
func (t *Table) Span() int64 {
	fits := float64(t.budget.half().Records+1) * float64(len(t.lanes))
	if fits >= t.density*math.MaxInt32 {
		return math.MaxInt64
	}
	return int64(fits / t.density)
}
