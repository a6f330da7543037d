package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/ordering"
)

// lane is one lane of a partition, as far as it is sorted. Only its head can run
// or wait for anything but its turn, so the head's state is the lane's. A lane is
// a view: it is good until the partition's queue next changes.
type lane ordering.Line[Record, state]

// status says what the lane is doing or waits for. runnable is the answer for one
// that could start.
func (l lane) status(runnable Status) Status {
	if s := l.Head.State.status; s != queued {
		return s
	}
	return runnable
}

// retries is how the lane's head has fared.
func (l lane) retries() retries { return l.Head.State.retries }

// behind counts the sorted records that wait for the head.
func (l lane) behind() int { return l.Len - 1 }

// busyFor is the time since the lane's call began, while that or its output is
// under way.
func (l lane) busyFor(now time.Duration) time.Duration {
	if s := &l.Head.State; s.status == Running || s.status == WaitOutput {
		return now - max(s.startedAt, runnableSince(l.Head))
	}
	return 0
}

// trouble says what keeps the lane from moving, and since when.
func (l lane) trouble(now time.Duration) (parking.Trouble, time.Duration) {
	switch s := &l.Head.State; {
	case s.status == WaitLimit:
		return parking.Limited, l.Head.Record.fetchedAt
	case s.failure != nil:
		return parking.Stuck, min(s.firstStart, now)
	case l.busyFor(now) >= parking.Patience:
		return parking.Stuck, s.startedAt
	case s.status == WaitLane:
		return parking.Stuck, l.Head.Record.fetchedAt
	case s.status == WaitDelay:
		return parking.Delayed, l.Head.Record.fetchedAt
	}
	return parking.Busy, now
}

// laneID names a lane across assignments.
type laneID struct {
	TopicPartition
	lane ordering.Lane
}

func laneOf(n *node) laneID { return laneID{n.State.p.TopicPartition, n.Lane} }
