// Package retry keeps a record's failures and its lane's standing, and says what each
// failure costs: how long the record waits, how large its next batch may be, and when
// it has used up its attempts or its time.
//
// A lane's standing is how it has fared since its last success. Its head carries it in
// its [History], and hands it to the next record, so it ends when the lane becomes empty.
//
// The package is passive, and not safe for concurrent use.
package retry

import (
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/engine/window"
)

// inheritedFailure stands for the failures of a record under earlier owners.
var inheritedFailure = &mail.Failure{Text: "it was failing under the partition's previous owner", Free: true}

// History is the failures of one record. The zero value has none.
type History struct {
	attempts        int32 // failed, of its own
	tries           int32 // failed batches that it was in
	batchLimit      int32 // the largest batch that may hold it; 0 for any
	earlierAttempts int32 // failed under earlier owners; only shown
	spared          bool  // it is out of attempts or time, and was not given up
	failure         *mail.Failure
	standing        Standing
	firstStart      time.Duration // of its first call under this owner
	hurriedFrom     time.Duration // the end of a backoff that was cut short, until its next failure
}

// Standing is how a lane has fared since its last success.
type Standing struct {
	lane window.Lane
	// failing says that a plain error has come.
	failing bool
	// since is when the first of those came. Until then it is when the record's first
	// failure came, and means nothing without one.
	since time.Duration
}

// Since is when the lane began to fail.
func (s Standing) Since() time.Duration { return s.since }

// Attempts counts the record's failed attempts under this owner.
func (h *History) Attempts() int { return int(h.attempts) }

// AllAttempts counts them under all owners, as far as commits tell.
func (h *History) AllAttempts() int { return int(h.earlierAttempts) + int(h.attempts) }

// Round is the number of the record's next call, if failed batches count too.
func (h *History) Round() int { return int(h.attempts) + int(h.tries) + 1 }

// BatchLimit is the largest batch that may hold the record, or 0 for any.
func (h *History) BatchLimit() int { return int(h.batchLimit) }

// Failure is the latest, or nil.
func (h *History) Failure() *mail.Failure { return h.failure }

// LastError is the text of the latest failure, if there is one.
func (h *History) LastError() string {
	if h.failure == nil {
		return ""
	}
	return h.failure.Text
}

// Failing reports whether the lane has had a plain error since its last success.
func (h *History) Failing() bool { return h.standing.failing }

// Standing is that of the record's lane.
func (h *History) Standing() Standing { return h.standing }

// Lane is what the window knows of the record's lane.
func (h *History) Lane() window.Lane { return h.standing.lane }

// Spared reports whether the record is out of attempts or time, and is retried all the same.
func (h *History) Spared() bool { return h.spared }

// Head is what the window goes by when the record asks for a call.
func (h *History) Head() window.Head {
	return window.Head{Lane: h.standing.lane, Round: h.Round(), Spared: h.spared}
}

// FirstStart is when the record's first call under this owner began.
func (h *History) FirstStart() time.Duration { return h.firstStart }

// Blank reports whether nothing has gone wrong for the record or its lane.
func (h *History) Blank() bool { return *h == History{firstStart: h.firstStart} }

// Begin notes the start of a call.
func (h *History) Begin(now time.Duration) {
	if h.failure == nil {
		h.firstStart = now
	}
}

// Note makes f the latest failure.
func (h *History) Note(now time.Duration, f *mail.Failure) {
	s := &h.standing
	if !s.failing && (h.failure == nil || f.Plain()) {
		s.since = now
	}
	h.failure, s.failing = f, s.failing || f.Plain()
}

// Blame notes the failure of a call that the record was in. slow says that the call
// took far longer than a success.
func (h *History) Blame(now time.Duration, f *mail.Failure, slow bool) {
	h.Note(now, f)
	if f.Overloaded {
		h.standing.lane.Refuse()
	} else if f.Plain() {
		h.standing.lane.Fail(slow)
	}
}

// Refused notes that the record's output can never be written, which spends an attempt.
func (h *History) Refused(now time.Duration, f *mail.Failure) {
	h.attempts++
	h.Note(now, f)
}

// Resolve ends a failure of the record's output. before is the one that preceded it, or nil.
func (h *History) Resolve(before *mail.Failure) { h.failure = before }

// Absolve notes that the handler has succeeded with the record.
func (h *History) Absolve() { h.standing = Standing{since: h.standing.since} }

// Clean reports whether Absolve would change nothing.
func (h *History) Clean() bool { return h.standing == Standing{since: h.standing.since} }

// Spare notes whether the record is retried although it is used up, and returns by how many
// that changes the count of such records.
func (h *History) Spare(spared bool) (change int) {
	switch before := h.spared; {
	case spared && !before:
		change = +1
	case before && !spared:
		change = -1
	}
	h.spared = spared
	return change
}

// Hurry notes that the record runs before its backoff ends, at until.
func (h *History) Hurry(until time.Duration) { h.hurriedFrom = until }

// Isolate keeps the record out of batches with others.
func (h *History) Isolate() { h.batchLimit = 1 }

// ForgetBatches undoes what failed batches have cost the record, when an outage explains them.
func (h *History) ForgetBatches() { h.tries, h.batchLimit = 0, 0 }

// Inherit gives the record the history that an earlier owner noted.
func (h *History) Inherit(attempts int, since time.Duration) {
	h.failure, h.earlierAttempts = inheritedFailure, count(attempts)
	h.standing.failing, h.standing.since = attempts > 0, since
}

// Follow gives the record the standing of a head that was not failing. The record's own
// failure, if it has had one in a batch, keeps its time.
func (h *History) Follow(head *History) {
	h.standing = Standing{lane: head.standing.lane, since: h.standing.since}
}

// count keeps a number within what a History stores, with room to go on counting.
func count(n int) int32 { return int32(min(n, 1<<30)) }
