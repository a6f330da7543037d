package engine

import "time"

// PauseReason is why a partition does not move on.
type PauseReason uint8

// The reasons. When several hold, the first counts.
const (
	NotPaused PauseReason = iota
	PausedByUser
	PausedByMetadata
	PausedByBackpressure
	// PauseReasons is the length of an array indexed by PauseReason.
	PauseReasons
)

func (r PauseReason) String() string {
	return [PauseReasons]string{"", "user", "metadata", "backpressure"}[r]
}

// pauseState is the user's pauses, which outlast assignments.
type pauseState struct {
	allPaused  bool
	userPaused map[TopicPartition]bool
}

type partitionPause struct {
	userPaused  bool
	reason      PauseReason
	reasonSince time.Duration
	pausedFor   [PauseReasons]time.Duration // before reasonSince
	// refusedAt is the offset that the completed set last had no room for, while
	// refused. Unlike crowded it outlasts the retries of older records.
	refused   bool
	refusedAt int64
}

// PauseAll stops or allows new calls on every partition.
func (e *Engine) PauseAll(now time.Duration, paused bool) {
	e.now, e.allPaused = now, paused
	for _, p := range e.owned {
		e.updatePause(p)
	}
	e.signals |= SignalFlow
}

// Pause stops or allows new calls on a partition, owned or not.
func (e *Engine) Pause(now time.Duration, tp TopicPartition, paused bool) {
	e.now = now
	if paused {
		e.userPaused[tp] = true
	} else {
		delete(e.userPaused, tp)
	}
	if p := e.partitions[tp]; p != nil {
		p.userPaused = paused
		e.leaveBatches(p)
		e.updatePause(p)
		e.changed(p)
	}
}

// noteClaim keeps the metadata pause up to date with a claim of n.
func (e *Engine) noteClaim(p *partition, n *node) {
	switch {
	case !n.State.claimed:
		p.refused, p.refusedAt = true, n.Offset
	case p.refused && n.Offset >= p.refusedAt:
		p.refused = false
	default:
		return
	}
	e.updatePause(p)
}

func (e *Engine) updatePause(p *partition) {
	reason := NotPaused
	switch {
	case !p.active():
	case e.allPaused || p.userPaused:
		reason = PausedByUser
	case p.refused:
		reason = PausedByMetadata
	case p.full && !p.unchecked:
		reason = PausedByBackpressure
	}
	if reason != p.reason {
		p.pausedFor[p.reason] += e.now - p.reasonSince
		p.reason, p.reasonSince = reason, e.now
	}
}
