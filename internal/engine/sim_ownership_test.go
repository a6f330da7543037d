package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/rebalance"
)

// state is where an item stands, judged only by what went in and out of the engine.
type state string

const (
	waiting  state = "waiting"
	running  state = "running"
	ran      state = "ran"     // it succeeded in a streak, and the engine has yet to hear
	sending  state = "sending" // it has a result, which is neither acknowledged nor in a transaction
	joined   state = "joined"  // its result is in a transaction that has not committed
	doomed   state = "doomed"  // it failed for good, and no dead letter is sent yet
	held     state = "held"    // its dead letter is refused
	finished state = "finished"
)

// item is a record within one ownership.
type item struct {
	*record
	ownership *ownership
	name      ordering.Lane // of its lane, under its owner's key function
	tenant    *engine.Tenant
	state     state
	dropped   bool // no result for it counts any more
	spoiled   bool // its running call will not count
	// Its result is a dead letter, and has so many records left to write.
	dead      bool
	unwritten int
	badOutput bool // of its latest call
	outcome   *outcome
	attempts  int
	// It may start at notBefore, and sooner only with mayHurry.
	notBefore time.Duration
	mayHurry  bool
	// askedUntil is the end of a RetryAfter that named it, which no successor ends.
	askedUntil time.Duration
	skipping
	replacing
	// What the poller made of it, which a second read must make of it too.
	due             time.Duration
	invalidWhenRead bool
	// idleSince is since when it has been runnable, if idle is set.
	idle      bool
	idleSince time.Duration
}

// entry is what the engine needs to find an item.
func (it *item) entry() *engine.Entry {
	return &engine.Entry{Offset: it.offset, Lane: it.name, Barrier: it.barrier, Record: engine.Record{Kafka: someRecord, Tenant: it.tenant}}
}

var someRecord = new(kgo.Record)

func (it *item) open() bool { return !it.passed() && !it.dropped }

// needsNoCall reports whether it may be finished, or dead-lettered, without a call.
func (it *item) needsNoCall() bool { return it.mayBeSkipped() || it.successor != nil }

func (it *item) followsInLane(earlier *item) bool {
	return earlier.log == it.log && earlier.lane == it.lane && earlier.offset < it.offset
}

func (it *item) hasNoResult() bool {
	return it.state == waiting || it.state == doomed || it.state == held
}

// excuse gives it the result of a record that needs neither a call nor output.
func (it *item) excuse() {
	it.state, it.dead, it.unwritten, it.outcome = sending, false, 0, nil
	it.excused, it.done = true, true
}

// moved reports whether the engine has a result for an item that had none.
func (it *item) moved(s engine.Standing) bool {
	return s.Joined || s.InLane && s.Status == engine.WaitOutput || s.InCommit && !s.InLane && !it.gone()
}

// passed reports whether it has left its lane.
func (it *item) passed() bool { return it.state == finished || it.state == joined && !it.barrier }

func (it *item) finish() {
	if !it.dropped {
		it.state, it.done = finished, true
	}
}

// ownership is the model of one assignment of a partition.
type ownership struct {
	log       *partitionLog
	since     time.Duration
	inherited map[*record]bool
	retryAt   map[int64]time.Duration // by the inherited notes
	items     []*item                 // ascending
	fetchedTo int64
	// leapable is the inherited set's records below where the client began, that the engine has yet to pass.
	leapable []*record
	// inheritedTo is the top of the inherited set.
	inheritedTo int64
	orders      []*skipOrder
	horizon
	deadlines
	// parks: it has had a parked lane, so not all its items are in memory.
	// mayReplay: it has inherited lanes that are audited.
	// unordered: under another key function it cannot know those lanes until it replays.
	parks, mayReplay, unordered bool

	// The client's cursor.
	position int64
	epoch    int32

	// Nothing may start until a commit is accepted that knows of every rewind.
	// An unsaved start counts as one.
	rewinds, savedRewinds int
	// reopened: an abort has taken results out of the completed set.
	reopened bool

	draining             bool
	cancelAt             time.Duration
	uncommitted, shutOut bool
}

func (w *world) newOwnership(l *partitionLog, r resumption) *ownership {
	t := &ownership{log: l, since: w.now, inherited: map[*record]bool{}, retryAt: map[int64]time.Duration{}}
	for _, note := range r.From.Notes {
		t.retryAt[note.Offset] = time.Unix(note.Until, 0).Sub(w.Origin)
	}
	t.deadlines = w.inheritDeadlines(r.From.Notes)
	if w.inheritMark(l, r.From.Hunt); r.Unsaved {
		t.rewinds++
	}
	for _, rec := range l.records {
		if w.passes(&r, rec) {
			t.inherited[rec] = true
		} else if r.distrusted {
			rec.written = 0 // with transactions an operator must reset the offset, and so asks for repeats
		}
	}
	for _, done := range r.From.Finished {
		t.inheritedTo = done.End
	}
	return t
}

// fetchFrom is where the client reads next: further back if the log was truncated.
func (t *ownership) fetchFrom() int64 {
	_, end := t.log.endOf(t.epoch)
	return min(t.position, end)
}

func (t *ownership) fetched(r *record, entry engine.Entry) {
	as := entry.Record
	if r.offset < t.fetchedTo {
		t.forgetFrom(r.offset)
	}
	t.fetchedTo = r.offset + 1
	it := &item{record: r, ownership: t, name: entry.Lane, tenant: as.Tenant, state: waiting, notBefore: as.Due, due: as.Due, invalidWhenRead: as.Invalid != nil}
	it.notBefore = max(it.notBefore, t.retryAt[r.offset])
	switch {
	case r.control:
		return
	case t.inherited[r]:
		it.state = finished
	case as.Invalid != nil:
		it.state = doomed
	}
	t.items = append(t.items, it)
	t.noteSuccessor(it)
	t.recallFailure(it)
}

func (t *ownership) forgetFrom(offset int64) {
	gone := func(it *item) bool { return it.offset >= offset }
	t.drop(gone)
	maps.DeleteFunc(t.retryAt, func(at int64, _ time.Duration) bool { return at >= offset })
	t.items = slices.DeleteFunc(t.items, gone)
}

// forgetWaitsFrom follows a rewind. The inherited notes from there up may be those of other records.
func (t *ownership) forgetWaitsFrom(offset int64) {
	maps.DeleteFunc(t.retryAt, func(at int64, _ time.Duration) bool { return at >= offset })
	for _, it := range t.items {
		if it.offset >= offset {
			it.notBefore = it.due
		}
	}
}

func (t *ownership) find(id int64) *item {
	return t.first(func(it *item) bool { return it.id == id })
}

func (t *ownership) at(offset int64) *item {
	return t.first(func(it *item) bool { return it.offset == offset })
}

// first returns nil if no item is chosen, or t is nil.
func (t *ownership) first(chosen func(*item) bool) *item {
	if t != nil {
		if i := slices.IndexFunc(t.items, chosen); i >= 0 {
			return t.items[i]
		}
	}
	return nil
}

func (t *ownership) drop(chosen func(*item) bool) {
	for _, it := range t.items {
		it.dropped = it.dropped || it.state != finished && chosen(it)
	}
}

func (t *ownership) revoke(cancelAt time.Duration) {
	if !t.draining {
		t.draining, t.cancelAt = true, cancelAt
		t.drop(func(it *item) bool { return it.state == waiting || it.state == held })
	}
}

func (t *ownership) timedOut(now time.Duration) bool {
	return t.draining && now >= t.cancelAt+rebalance.Grace
}

// holds reports whether a record has failed for good and stays.
func (t *ownership) holds() bool {
	return slices.ContainsFunc(t.items, func(it *item) bool {
		return it.state == held || it.state == doomed && t.log.route.DeadLetterTopic == ""
	})
}

// blocker returns an unfinished item that it must wait for, other than those in with.
func (it *item) blocker(with []*item) *item {
	if it.unbound() {
		return nil
	}
	for _, earlier := range it.ownership.items {
		if earlier == it {
			break
		}
		if !earlier.passed() && earlier.state != ran && !earlier.gone() && earlier.before(it.record) && !slices.Contains(with, earlier) {
			return earlier
		}
	}
	return nil
}

// relative prints a snapshot with offsets counted from the log's first.
type relative struct {
	commit.Snapshot
	log *partitionLog
}

func (r relative) String() string {
	text := fmt.Sprintf("%d (epoch %d)", r.Next-r.log.base, r.Epoch)
	for _, done := range r.Finished {
		text += fmt.Sprintf(" [%d,%d)", done.Start-r.log.base, done.End-r.log.base)
	}
	if len(r.Finished) > 0 {
		text += fmt.Sprintf(" (epoch %d)", r.FinishedEpoch)
	}
	for _, l := range r.Parked.Lanes {
		text += fmt.Sprintf(" (%d parked from %d, of a tenant: %t)", l.Count, l.First-r.log.base, l.Tenant)
	}
	return text
}
