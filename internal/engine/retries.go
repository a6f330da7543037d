package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/window"
)

// batchRetries is how often a batch fails whole before it is halved, so that
// one bad record cannot hold the others for ever.
const batchRetries = 3

// retries is the failures of one record.
type retries struct {
	attempts   int      // failed, of its own
	tries      int      // failed batches that it was in
	batchLimit int      // the largest batch that may hold it; 0 for any
	failure    *Failure // the latest
	standing
	spared bool // it is out of attempts or time, and was not given up
	// failingSince is when the lane's first plain error came, if it is failing. Until
	// then it is when the record's first failure came, and means nothing without one.
	failingSince    time.Duration
	firstStart      time.Duration // of its first call under this owner
	earlierAttempts int           // failed under earlier owners; only shown
}

// allAttempts counts the failed attempts under all owners, as far as commits tell.
func (r retries) allAttempts() int { return r.earlierAttempts + r.attempts }

// note makes f the latest failure.
func (r *retries) note(now time.Duration, f *Failure) {
	if !r.failing && (r.failure == nil || f.plain()) {
		r.failingSince = now
	}
	r.failure, r.failing = f, r.failing || f.plain()
}

// lastError is the text of the latest failure, if there is one.
func (r retries) lastError() string {
	if r.failure == nil {
		return ""
	}
	return r.failure.Text
}

// round is the number of a record's next call, if failed batches count too.
func (r *retries) round() int { return r.attempts + r.tries + 1 }

// head is what the window goes by when the record asks for a call.
func (r *retries) head() window.Head {
	return window.Head{Lane: r.Lane, Round: r.round(), Spared: r.spared}
}

// timeLeft is how much longer the lane of a record is retried: 0 once
// Config.RetryFor has passed, and Never without a deadline.
func (r *route) timeLeft(now time.Duration, record *retries) time.Duration {
	if r.retryFor == 0 || !record.failing {
		return Never
	}
	return max(0, r.retryFor-max(0, now-record.failingSince))
}

// blame notes the failure of a call that n was in.
func (r *route) blame(now time.Duration, n *node, f *Failure) {
	n.State.note(now, f)
	if f.Overloaded {
		n.State.Refuse()
	} else if f.plain() {
		n.State.Fail(r.window.IsSlow(now - n.State.startedAt))
	}
}

// absolve notes that the handler has succeeded with n.
func absolve(n *node) {
	if n.State.failing {
		n.State.p.progress.notes.erase(n.Offset)
	}
	n.State.standing = standing{}
}

// spend charges a failure to a record that it names. It reports whether to give
// the record up, and if not, how long it waits.
func (r *route) spend(now time.Duration, n *node, f *Failure) (last bool, wait time.Duration) {
	record, spared := &n.State.retries, &n.State.p.spared
	if f.Free {
		return f.Permanent, f.Wait
	}
	record.attempts++
	left := r.timeLeft(now, record)
	switch usedUp := f.Final || left == 0 || r.maxAttempts > 0 && record.attempts >= r.maxAttempts; {
	case f.Permanent:
		spared.set(now, n, false)
		return true, 0
	case usedUp:
		spared.set(now, n, !r.window.GiveUp(now, r.turns.any()))
		return !record.spared, min(f.Wait, window.LongestGap)
	}
	return false, min(f.Wait, left)
}

// spendInBatch charges a record for an error that named none of a batch of size
// records, and returns how long it waits. It spends no attempt: halving narrows
// the batch down to a record that fails alone.
func (r *route) spendInBatch(now time.Duration, record *retries, size int, f *Failure) (wait time.Duration) {
	if f.Permanent {
		record.batchLimit = (size + 1) / 2
	}
	if !f.plain() {
		return f.Wait
	}
	allowed := batchRetries
	if r.maxAttempts > 0 {
		allowed = min(allowed, r.maxAttempts)
	}
	record.tries++
	left := r.timeLeft(now, record)
	if left == 0 {
		record.batchLimit = 1
	} else if record.tries >= allowed {
		record.batchLimit = (size + 1) / 2
	}
	return min(f.Wait, left)
}
