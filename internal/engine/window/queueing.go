package window

import (
	"math"
	"time"
)

// queueing sizes the window by timeouts. When more calls run than the downstream
// can serve, they queue there, and even those that succeed take nearly as long as
// those that time out. When keys hang, or times merely vary, some successes are quick.
type queueing struct {
	size, most float64
	timeout    time.Duration // the length of the latest call that timed out; 0 before any
	// The ends of the latest success that was nearly as slow as that, and of any other.
	nearAt, farAt time.Duration
	cutAt         time.Duration
	// inherent says that a call was that slow in a window of one, so it is no queue.
	inherent bool
}

// timedOut halves the window, once for all the calls that run together.
func (q *queueing) timedOut(now, took time.Duration, running int) {
	began := now - took
	if q.timeout > 0 && began >= q.cutAt && q.nearAt > began && q.farAt <= began && !q.inherent {
		q.size, q.cutAt = max(1, min(q.size, float64(running))/2), now
	}
	q.timeout = took
}

// settling reports whether calls may still time out in the queue for which the window was cut.
func (q *queueing) settling(now time.Duration) bool { return now < q.cutAt+q.timeout }

// succeeded widens the window by more, the quicker the call was. From half the
// timeout up, that is by one for a whole window of calls.
func (q *queueing) succeeded(now, took time.Duration) {
	if q.timeout == 0 {
		return
	}
	step := 1 - 2*took.Seconds()/q.timeout.Seconds()
	switch {
	case step > 0 || took > q.timeout+q.timeout/slowFactor:
		q.farAt, q.inherent, step = now, false, math.Abs(step)
	case q.size < 2 && now-took >= q.cutAt:
		q.inherent, step = true, q.most
	default:
		q.nearAt = now
	}
	q.size = min(q.most, q.size+max(step, 1/q.size))
}
