package retry

import (
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
)

// batchRetries is how often a batch fails whole before it is halved, so that
// one bad record cannot hold the others for ever.
const batchRetries = 3

// Policy is a route's bounds on retries. Each is 0 for none.
type Policy struct {
	MaxAttempts int
	RetryFor    time.Duration
}

// Verdict is what becomes of a record that has failed.
type Verdict uint8

const (
	// Again says that it is retried.
	Again Verdict = iota
	// UsedUp says that it is out of attempts or time, and is given up unless the window spares it.
	UsedUp
	// ForGood says that it fails for good.
	ForGood
)

// TimeLeft is how much longer a record's lane is retried: 0 once RetryFor has
// passed, and Never without a deadline.
func (p Policy) TimeLeft(now time.Duration, h *History) time.Duration {
	if p.RetryFor == 0 || !h.standing.failing {
		return mail.Never
	}
	return max(0, p.RetryFor-max(0, now-h.standing.since))
}

// Spend charges a failure to a record that it names, and returns how long that waits
// if it is retried. One that was hurried in vain goes on with its wait, and spends nothing.
func (p Policy) Spend(now time.Duration, h *History, f *mail.Failure) (_ Verdict, wait time.Duration) {
	rest := h.hurriedFrom - now
	if h.hurriedFrom = 0; rest > 0 && f.Backoff > 0 && f.Plain() {
		return Again, rest
	}
	if !f.Free {
		h.attempts = count(h.Attempts() + 1)
	}
	switch left := p.TimeLeft(now, h); {
	case f.Permanent:
		return ForGood, 0
	case f.Free:
		return Again, f.Wait
	case f.Final, left == 0, p.MaxAttempts > 0 && h.Attempts() >= p.MaxAttempts:
		return UsedUp, f.Wait
	default:
		return Again, min(f.Wait, left)
	}
}

// SpendInBatch charges a record for an error that named none of a batch of size
// records, and returns how long it waits. It spends no attempt: halving narrows
// the batch down to a record that fails alone.
func (p Policy) SpendInBatch(now time.Duration, h *History, size int, f *mail.Failure) (wait time.Duration) {
	half := count((size + 1) / 2)
	if h.hurriedFrom = 0; f.Permanent {
		h.batchLimit = half
	}
	if !f.Plain() {
		return f.Wait
	}
	allowed := batchRetries
	if p.MaxAttempts > 0 {
		allowed = min(allowed, p.MaxAttempts)
	}
	h.tries = count(int(h.tries) + 1)
	left := p.TimeLeft(now, h)
	if left == 0 {
		h.Isolate()
	} else if int(h.tries) >= allowed {
		h.batchLimit = half
	}
	return min(f.Wait, left)
}

// Bequeath gives a record the standing of a head that left its lane failing.
func (p Policy) Bequeath(now time.Duration, s Standing, next *History) {
	if next.standing = s; p.TimeLeft(now, next) == 0 {
		next.Isolate() // it has one attempt, and is likely to fail it
	}
}
