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

// pauses are the user's, which outlast assignments.
type pauses struct {
	all        bool
	partitions map[TopicPartition]bool
}

func (u *pauses) set(tp TopicPartition, paused bool) {
	if !paused {
		delete(u.partitions, tp)
		return
	}
	if u.partitions == nil {
		u.partitions = map[TopicPartition]bool{}
	}
	u.partitions[tp] = true
}

// pauseState is why one partition is paused, and how long it has been.
type pauseState struct {
	byUser bool
	reason PauseReason
	since  time.Duration
	before [PauseReasons]time.Duration // the time for each reason, up to since
}

// updatePause follows any change to what may hold p back.
func (e *Engine) updatePause(p *partition) {
	reason := NotPaused
	switch {
	case !p.active():
	case e.gate.pauses.all || p.pause.byUser:
		reason = PausedByUser
	case p.ledger.Crowded():
		reason = PausedByMetadata
	case p.fetch.HeldBack() && !p.ledger.AwaitsTime(e.now):
		reason = PausedByBackpressure
	}
	p.pause.set(e.now, reason)
}

func (s *pauseState) set(now time.Duration, reason PauseReason) {
	if reason != s.reason {
		s.before[s.reason] += now - s.since
		s.reason, s.since = reason, now
	}
}

// times returns how long the present pause has lasted, and the totals with it.
func (s *pauseState) times(now time.Duration) (present time.Duration, totals [PauseReasons]time.Duration) {
	if totals = s.before; s.reason != NotPaused {
		present = now - s.since
		totals[s.reason] += present
	}
	return present, totals
}

// AllPaused reports what PauseAll last set.
func (e *Engine) AllPaused() bool { return e.gate.pauses.all }

// PauseAll stops or allows new calls on every partition.
func (e *Engine) PauseAll(now time.Duration, paused bool) {
	e.now, e.gate.pauses.all = now, paused
	e.takeBackStreaks()
	for _, p := range e.owned.all {
		e.updatePause(p)
	}
	e.mail.Raise(SignalFlow)
}

// Pause stops or allows new calls on a partition, owned or not.
func (e *Engine) Pause(now time.Duration, tp TopicPartition, paused bool) {
	e.now = now
	e.takeBackStreaks()
	e.gate.pauses.set(tp, paused)
	if p := e.owned.byName[tp]; p != nil {
		p.pause.byUser = paused
		p.route.batches.withdraw(p)
		e.updatePause(p)
		e.changed(p)
	}
	e.settle()
}
