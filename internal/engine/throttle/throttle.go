// Package throttle takes tokens from a rate.Limiter without blocking, so that
// waiting for one holds no worker. It has no clock and is not safe for
// concurrent use, though others may share the limiter.
package throttle

import (
	"time"

	"golang.org/x/time/rate"
)

const (
	// slack is how late a timer commonly fires. A bucket that fills in less
	// would spill tokens at each wake-up, so the rest is reserved ahead.
	slack = 4 * time.Millisecond
	// recheck bounds the wait before a changed limit is noticed.
	recheck = 100 * time.Millisecond
	// maxInterval keeps a tiny rate from overflowing a Duration.
	maxInterval = 365 * 24 * time.Hour
)

// Throttle hands out a limiter's tokens.
type Throttle struct {
	limiter *rate.Limiter
	// reserved tokens, earliest first. Holding one keeps this consumer's place
	// in the line when the limiter is shared.
	reserved []token
	limit    rate.Limit // under which they were reserved
	// refilledAt is when a bucket that paid for each token as it was spent would be
	// full again. It keeps a token that is spent late apart from the next one.
	refilledAt time.Time
}

type token struct {
	reservation *rate.Reservation
	at          time.Time
}

// New returns a Throttle for limiter.
func New(limiter *rate.Limiter) *Throttle { return &Throttle{limiter: limiter} }

// Take spends one token. If none is due, it says how long to wait.
func (t *Throttle) Take(now time.Time) (ok bool, wait time.Duration) {
	t.discardStale(now)
	if len(t.reserved) == 0 || t.reserved[0].at.After(now) {
		t.reserve(now)
	}
	if len(t.reserved) == 0 {
		return false, recheck
	}
	// Longer by the slack in each second, so that a quota per second holds exactly.
	interval := time.Duration(min(float64(time.Second+slack)/float64(t.limit), float64(maxInterval)))
	allowance := time.Duration(min(float64(interval)*float64(t.limiter.Burst()-1), float64(maxInterval))) + slack
	if wait = max(t.reserved[0].at.Sub(now), t.refilledAt.Add(-allowance).Sub(now)); wait > 0 {
		return false, min(wait, recheck)
	}
	t.reserved = t.reserved[1:]
	if t.refilledAt.Before(now) {
		t.refilledAt = now
	}
	if t.limit > 0 {
		t.refilledAt = t.refilledAt.Add(interval)
	}
	return true, 0
}

// discardStale gives back tokens of an earlier limit, and drops those so old
// that the bucket has refilled since: spending them would exceed the burst.
func (t *Throttle) discardStale(now time.Time) {
	if limit := t.limiter.Limit(); limit != t.limit {
		for i := len(t.reserved) - 1; i >= 0; i-- {
			t.reserved[i].reservation.CancelAt(now)
		}
		t.reserved, t.limit, t.refilledAt = nil, limit, now
	}
	for len(t.reserved) > 0 {
		late := now.Sub(t.reserved[0].at)
		if late <= slack || late.Seconds()*float64(t.limit) < 1 {
			return
		}
		t.reserved = t.reserved[1:]
	}
}

func (t *Throttle) reserve(now time.Time) {
	want := 1.0
	if t.limit != rate.Inf {
		want = max(1, slack.Seconds()*float64(t.limit)-float64(t.limiter.Burst()))
	}
	for float64(len(t.reserved)) < want {
		if t.limit <= 0 && t.limiter.TokensAt(now) < 1 {
			return // it would be a debt that is never paid
		}
		r := t.limiter.ReserveN(now, 1)
		if !r.OK() {
			return
		}
		wait := r.DelayFrom(now)
		t.reserved = append(t.reserved, token{r, now.Add(wait)})
		if wait == 0 || wait >= slack {
			return
		}
	}
}
