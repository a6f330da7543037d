package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
)

// Take returns the oldest record that is first in its lane and queued, or nil. The caller
// holds it from then on, until it releases, finishes or drops it.
func (l *Ledger[X]) Take() (r *Record[X]) {
	for r == nil && l.queue.Ready() == 0 {
		var sorted bool
		if r, sorted = l.sortFront(); !sorted {
			l.stalled = l.stalled || l.queue.Front() != nil
			break
		}
	}
	if r == nil && l.queue.Ready() > 0 {
		r = record(l.queue.Take())
	}
	if r != nil {
		r.move(PhaseTaken, Queued)
	}
	l.sorted()
	return r
}

// Take is Ledger.Take for a chosen record that is queued: a head, or one that is to run
// behind another in a batch.
func (r *Record[X]) Take() {
	if r.move(PhaseTaken, Queued); r.First() {
		r.State.ledger.queue.TakeReady(r.node())
	} else {
		r.State.ledger.queue.Hold(r.node())
	}
}

// Retake ends whatever a held record does or waits for, and gives its room back.
func (r *Record[X]) Retake() {
	if r.Unclaim(); r.State.phase != PhaseTaken {
		r.move(PhaseTaken, Queued)
	}
}

// Release returns a held record to the queue, as if it had not been taken.
func (r *Record[X]) Release() {
	r.Retake()
	r.move(PhaseQueued, Queued)
	r.State.ledger.queue.Release(r.node())
}

// Requeue is Release for a record that has run or waited, and is runnable as of now.
func (r *Record[X]) Requeue(now time.Duration) {
	r.State.readyAt = now
	r.Release()
}

// Stall is Release for a head that the completed set has no room for. Nothing more may start
// until Reconsider.
func (r *Record[X]) Stall() {
	r.Release()
	r.State.ledger.stalled = true
}

// Reconsider follows a change that may have made room in the completed set.
func (l *Ledger[X]) Reconsider() { l.stalled = false }

// Wait is why a lane stands aside, and until when. With mail.Never, some event ends it.
type Wait struct {
	Why   Status
	Until time.Duration
	// Yields says that under LatestOnly a later record of its key ends it.
	Yields bool
}

// Wait sets a held record, and so its lane, aside. It reports false if the record should
// not wait after all, since its partition drains or it has a successor to yield to. The
// commit tells of its failure either way.
func (r *Record[X]) Wait(now time.Duration, w Wait) bool {
	l := r.State.ledger
	if (w.Why == WaitBackoff || w.Why == Failed) && l.notes.write(now, r.Offset, r.History(), w.Until) {
		l.commits.version++
	}
	if l.draining || w.Yields && l.versions != nil && !l.versions.await(r) {
		return false
	}
	r.Unclaim()
	r.move(PhaseWaiting, w.Why)
	if r.State.trial == untried || r.State.trial == putOff {
		r.setTrial(trialWhile(w.Why))
	}
	if w.Until != mail.Never {
		r.State.readyAt, r.State.timed = w.Until, true
	}
	return true
}

// WaitBehind is for a record that has failed behind another of its lane, and may not run until
// then. A wait that the downstream has asked for is noted, and Recall tells of it as of an inherited one.
func (r *Record[X]) WaitBehind(now, until time.Duration) {
	if !r.History().Failure().Free {
		r.Record.Due = until
		return
	}
	l := r.State.ledger
	l.notes.put(r.Offset, note{since: now, until: min(until, farthest), unread: true, own: true})
	l.commits.version++
}

// Batch puts a claimed record in a batch that is filling. One that follows another of its lane
// has been runnable for as long as that.
func (r *Record[X]) Batch() {
	if ahead := r.Ahead(); ahead != nil {
		r.State.readyAt = ahead.ReadyAt()
	}
	r.move(PhaseBatched, WaitWorker)
}

// Begin notes that the call of a claimed record starts. Unless that is likely to be brief,
// the record becomes a copy: a call that hangs would keep its whole fetch alive.
func (r *Record[X]) Begin(now time.Duration, brief bool) {
	r.move(PhaseRunning, Running)
	if !brief {
		r.Record.detach()
	}
	if r.State.startedAt, r.State.absolved = now, false; r.State.trial != tried {
		r.setTrial(tried)
		r.State.drawn.Tenant.FrugalAt = now
	}
	r.State.history.Begin(now)
	if vs := r.State.ledger.versions; vs != nil {
		vs.begin(r)
	}
}

// Returned notes that a record's call is over. Unless it was dropped, the caller holds it, claimed.
// A record that has succeeded alone may Finish or Await without this.
func (r *Record[X]) Returned() {
	switch r.State.phase {
	case PhaseStray:
		r.State.ledger.strays--
		r.move(PhaseDropped, Queued)
	case PhaseDropped:
	default:
		r.move(PhaseTaken, Queued)
	}
}

// StandIn returns a copy of a running record that counts as dropped, to take its place in a
// call that is abandoned.
func (r *Record[X]) StandIn() *Record[X] {
	standIn := &Record[X]{Entry: r.Entry, State: r.State}
	standIn.State.phase, standIn.State.status = PhaseDropped, Queued
	return standIn
}

// Await notes that a claimed record has a result that is not yet safe.
func (r *Record[X]) Await() { r.move(PhaseOutput, WaitOutput) }

// Absolve notes that the handler has succeeded with the record, which ends its lane's trouble.
// The records behind it have a part in that if they were in a batch that failed.
func (r *Record[X]) Absolve() {
	if r.State.history.Failing() {
		r.State.ledger.notes.erase(r.Offset)
	}
	r.State.history.Absolve()
	if r.Dropped() {
		return
	}
	for later := r.Behind(); later != nil && (!later.History().Clean() || later.runsAgain()); later = later.Behind() {
		later.History().Absolve()
		later.State.absolved = later.State.phase == PhaseQueued
	}
}

// AbsolveRest is for the first record of its lane that fails in a batch. If the one ahead has
// succeeded in that call, the record and those behind it lose what earlier calls have cost them.
func (r *Record[X]) AbsolveRest() {
	if r.Dropped() || r.Ahead() == nil || r.Ahead().State.phase != PhaseRunning {
		return
	}
	for later := r; later != nil && later.State.startedAt > 0; later = later.Behind() {
		later.History().Absolve()
	}
}

// runsAgain reports whether the record is back in the queue after a call, in which one behind it may have failed.
// That matters only once, or a batch that runs again singly would take the square of its size in steps.
func (r *Record[X]) runsAgain() bool {
	return r.State.phase == PhaseQueued && r.State.startedAt > 0 && !r.State.absolved
}

// Spare notes whether a record that is out of attempts or time is retried all the same, for
// want of evidence that the downstream works.
func (r *Record[X]) Spare(now time.Duration, spared bool) {
	l := r.State.ledger
	if l.spared == 0 {
		l.sparedSince = now
	}
	l.spared += r.State.history.Spare(spared)
}

// Resolve ends a failure of the record's output. before is the failure that its result tells of, or nil.
func (r *Record[X]) Resolve(before *mail.Failure) {
	if r.State.history.Resolve(before); before == nil {
		r.State.ledger.notes.erase(r.Offset)
	}
}

// Recall gives a record the history that an earlier owner noted, if there is one that it has
// not been given. It returns the end of its RetryAfter, or 0. Only a head is given the
// history, since its standing is the lane's.
func (r *Record[X]) Recall() time.Duration {
	if !r.First() {
		return r.State.ledger.notes.notes[r.Offset].until
	}
	return r.State.ledger.notes.recall(r.Offset, r.History())
}
