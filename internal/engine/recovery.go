package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/line"
)

// An outage on few lanes opens no breaker, and leaves each lane in a long backoff. So a lane that
// comes back after many failures has a few others of that kind tried at once, and each of those
// that succeeds a few more. Bad records never come back, and so cause no extra calls.

const (
	// manyInARow is more failures than chance gives a working downstream, or successes one that is down.
	manyInARow = 4
	// hurriedEach makes the early tries die out while under a quarter of them succeed.
	hurriedEach = 4
)

// recovery is a route's heads that are in their backoff after many failures.
type recovery struct {
	off     bool
	resting line.Line[*ledger.Record[state]] // the fewest failures first, since the others may be bad records
	due     int                              // early tries that the present call has earned
	// A lane may have come back by chance, before the outage was over. So its early tries are
	// made again after the next run of successes.
	unconfirmed bool
	run         int
	successAt   time.Duration
}

// rest takes a head that has begun to wait after a failure.
func (rc *recovery) rest(n *node) {
	h := n.History()
	far := h.Failure().Backoff >= manyInARow && !rc.off
	if rc.run = 0; far {
		rc.resting.Join(&admissionOf(n).place, int64(h.Lane().Failures()))
	}
	// A batch that is halved while others succeed has a bad record, and the other half will succeed
	// with no outage ending. To hurry all those would leave only bad records, which look like one.
	halved := h.BatchLimit() > 0 && h.Attempts() == 0 && rc.successAt > h.Standing().Since()
	n.Own().telling = far && !halved
}

// absolve notes that the handler has succeeded with n. It reports whether its lane was failing.
func (rc *recovery) absolve(n *node) (wasFailing bool) {
	if n.Own().telling {
		rc.due, rc.unconfirmed = rc.due+hurriedEach, true
	}
	wasFailing = n.History().Failing()
	n.Absolve()
	return wasFailing
}

// hurry follows a call that has succeeded, and ends the backoffs that it has given reason to.
func (e *Engine) hurry(rc *recovery) {
	rc.run, rc.successAt = rc.run+1, e.now
	if rc.unconfirmed && rc.run >= manyInARow {
		rc.due, rc.unconfirmed = max(rc.due, hurriedEach), false
	}
	for ; rc.due > 0 && rc.resting.Len() > 0; rc.due-- {
		n := rc.resting.Front().Value
		n.History().Hurry(n.Until())
		e.putBack(n)
	}
	rc.due = 0
}
