package ledger

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
)

// Only a lane's head can run or wait for anything but its turn, so the head's state is the
// lane's. The methods here are for heads.

// statusOr says what the lane is doing or waits for. runnable is the answer for one that could start.
func (r *Record[X]) statusOr(runnable Status) Status {
	if r.State.status != Queued && r.State.status != WaitShare {
		return r.State.status
	}
	return runnable
}

// underWay reports whether the lane's call or its output is.
func (r *Record[X]) underWay() bool { return r.State.status == Running || r.State.status == WaitOutput }

// busyFor is the time since the lane's call began, while that or its output is under way.
func (r *Record[X]) busyFor(now time.Duration) time.Duration {
	if r.underWay() {
		return now - max(r.State.startedAt, r.ReadyAt())
	}
	return 0
}

// followers counts the sorted and the parked records that wait for the head.
func (r *Record[X]) followers() int64 {
	if r.State.parked != nil {
		return r.State.parked.Count() - 1
	}
	return int64(r.State.ledger.queue.Line(r.Lane).Len) - 1
}

// trouble says what keeps the lane from moving, and since when.
func (r *Record[X]) trouble(now time.Duration) (parking.Trouble, time.Duration) {
	switch s := &r.State; {
	case s.status == WaitLimit:
		return parking.Limited, r.Record.fetchedAt
	case s.history.Failure() != nil:
		return parking.Stuck, min(s.history.FirstStart(), now)
	case r.busyFor(now) >= parking.Patience:
		return parking.Stuck, s.startedAt
	case s.status == WaitLane, s.status == WaitTenant:
		return parking.Stuck, r.Record.fetchedAt
	case s.status == WaitDelay:
		return parking.Delayed, r.Record.fetchedAt
	}
	return parking.Busy, now
}

// ParkedAs is the name of the parked lane or tenant that the record has come from, or 0.
func (r *Record[X]) ParkedAs() uint64 {
	if from := cmp.Or(r.State.parked, r.State.drawn); from != nil {
		return uint64(from.Name)
	}
	return 0
}

// ParkedForFailing reports whether the record has come from a parked lane, or from a parked tenant that has
// failures to show. The others are parked for a backlog.
func (r *Record[X]) ParkedForFailing() bool {
	t := r.State.drawn
	return r.State.parked != nil || t != nil && (t.Tenant.Down || t.Tenant.Since != 0 || t.Tenant.Lasting > 0)
}
