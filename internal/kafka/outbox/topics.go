package outbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

const (
	// A topic that is missing or unwell is looked up this often.
	lookEvery = 500 * time.Millisecond
	// A record is refused for its size only by a limit that is newer than this.
	limitLasts = 5 * time.Second
	// A topic without output for this long is forgotten.
	forgetAfter = 5 * time.Minute
	// A topic rests before its trial, and before it causes a renewal. The rest doubles
	// with each failure, until the topic has been open for twice the longest.
	firstRest, longestRest = 100 * time.Millisecond, 16 * time.Second
	// DeadLetterBatch bounds the bytes in flight to a dead-letter topic whose own
	// limit is not known. It is Kafka's default limit.
	DeadLetterBatch = 1_000_012
	namedTopics     = 5
)

// access says whether output may go to a topic.
type access uint8

const (
	// closed: a lookup must come first.
	closed access = iota
	// onTrial: it looks well, but failed a transaction. One job tries it alone.
	onTrial
	open
)

// topic is what is known of one output topic.
type topic struct {
	name   string
	access access
	cause  error // why it is not open; nil before the first lookup
	// failed is set from a failed transaction until a trial succeeds.
	failed bool
	// stale is set from a write whose topic id was unknown until a lookup finds the topic.
	stale bool
	// held are the jobs that wait for a lookup or a trial.
	held []*job

	limit            int
	looking          bool
	lookAt, lookedAt time.Duration
	rest, openedAt   time.Duration

	// narrow bounds the bytes in flight, so that the client cannot build a batch
	// that is too large for the topic. It is 0 for no bound. overdueBytes are the part
	// of flyingBytes that does not count.
	narrow, flyingBytes, overdueBytes int
	// heardAt is the latest answer, or the start of the first write in flight.
	heardAt time.Duration

	// The rest is for AtLeastOnce. queue waits for room beside what is in flight.
	// suspects wait their turn while alone says that one of them is in flight.
	queue, suspects []*job
	alone           bool
}

// topics decides which jobs are held because of their topics.
type topics struct {
	byName map[string]*topic
	list   []*topic // the same, in the order of their first use
	// renew is set when the client may hold the id of a topic that was created again.
	renew bool
}

func (ts *topics) get(now time.Duration, name string) *topic {
	t := ts.byName[name]
	if t == nil {
		if ts.byName == nil {
			ts.byName = map[string]*topic{}
		}
		t = &topic{name: name, heardAt: now}
		ts.byName[name], ts.list = t, append(ts.list, t)
	}
	return t
}

// admit reports whether j may be written, if its topics need at least that
// access. Otherwise it holds j, or refuses it for its size. Nothing of a job is
// written before all of it is admitted.
func (ts *topics) admit(now time.Duration, js *jobs, j *job, least access) bool {
	for _, r := range j.records {
		t := ts.get(now, r.Topic)
		if t.access < least {
			if t.held = append(t.held, j); t.cause != nil {
				js.explain([]*job{j}, t.cause)
			}
			return false
		}
		if err := js.host.Oversize(r, t.limit); err != nil {
			if now-t.lookedAt > limitLasts {
				t.held = append(t.held, j)
			} else {
				js.refuse(j, writeError(r, err))
			}
			return false
		}
		if j.send.Dead != nil && t.narrow == 0 {
			t.narrow = DeadLetterBatch // the client's own bound is lifted for dead letters
		}
	}
	return true
}

// looked takes the answer to a lookup, and returns the jobs that may try again.
func (ts *topics) looked(now time.Duration, js *jobs, found map[string]Topic) (freed []*job) {
	for _, t := range ts.list {
		state, ok := found[t.name]
		if !ok {
			continue
		}
		t.looking, t.lookedAt = false, now
		if state.Err == nil {
			t.limit, t.stale, ts.renew = state.Limit, false, ts.renew || t.stale
		}
		switch {
		case t.access == open: // only its limit was wanted
			freed = append(freed, take(&t.held)...)
		case now < t.lookAt: // it failed while it was looked up
		case state.Err != nil:
			t.close(js, state.Err, now+lookEvery)
		case t.failed && state.Unwell != nil:
			t.close(js, state.Unwell, now+lookEvery)
		case t.failed:
			t.access = onTrial
		default:
			freed = append(freed, t.open(now, js)...)
		}
	}
	return freed
}

func (t *topic) close(js *jobs, cause error, until time.Duration) {
	cause = fmt.Errorf("output for topic %q is held: %w", t.name, cause)
	if t.cause == nil || t.cause.Error() != cause.Error() {
		js.explain(t.held, cause)
	}
	t.access, t.cause, t.lookAt = closed, cause, until
}

func (t *topic) open(now time.Duration, js *jobs) (freed []*job) {
	if t.cause != nil {
		js.explain(t.held, nil)
	}
	t.access, t.cause, t.failed, t.openedAt = open, nil, false, now
	return take(&t.held)
}

// fail closes a topic that made a transaction abort.
func (t *topic) fail(now time.Duration, js *jobs, cause error) {
	t.failed = t.failed || t.access != closed
	t.pause(now, js, cause)
}

// pause closes a topic for its next rest.
func (t *topic) pause(now time.Duration, js *jobs, cause error) {
	if t.access == closed {
		return
	}
	if t.access == open && now-t.openedAt > 2*longestRest {
		t.rest = 0
	}
	t.rest = min(max(2*t.rest, firstRest), longestRest)
	t.close(js, cause, now+t.rest)
}

// hasRoom reports whether records may join what is in flight. It returns the
// topic that has no room.
func (ts *topics) hasRoom(now time.Duration, records []*kgo.Record) (full *topic, ok bool) {
	for _, r := range records {
		t := ts.get(now, r.Topic)
		if used := t.flyingBytes - t.overdueBytes; t.narrow > 0 && used > 0 && used+wireSize(records...) > t.narrow {
			return t, false
		}
	}
	return nil, true
}

// write counts records as in flight.
func (ts *topics) write(now time.Duration, records []*kgo.Record, of ...*job) *Write {
	for _, r := range records {
		t := ts.get(now, r.Topic)
		if t.flyingBytes == 0 {
			t.heardAt = now
		}
		t.flyingBytes += wireSize(r)
	}
	w := &Write{Records: records, sentAt: now}
	w.jobs, w.Results = append(w.oneJob[:0], of...), append(w.oneResult[:0], make([]Result, len(records))...)
	return w
}

// writeOff stops counting w against the bounds. It may be waiting for a partition without
// a leader, which must not hold up the topic's others.
func (ts *topics) writeOff(w *Write) {
	w.overdue = true
	for _, r := range w.Records {
		ts.byName[r.Topic].overdueBytes += wireSize(r)
	}
}

// answered undoes write, and learns what the errors say of their topics.
func (ts *topics) answered(now time.Duration, w *Write) {
	for i, r := range w.Records {
		t := ts.byName[r.Topic]
		t.flyingBytes, t.heardAt = t.flyingBytes-wireSize(r), now
		if w.overdue {
			t.overdueBytes -= wireSize(r)
		}
		switch err := w.Results[i].Err; {
		case errors.Is(err, kerr.UnknownTopicID):
			t.stale = true
		case errors.Is(err, kerr.MessageTooLarge) && t.limit > 0 && !w.Alone:
			t.narrow = t.limit * 3 / 4
		}
	}
}

// takeRenewal reports whether a new client is due, and forgets that.
func (ts *topics) takeRenewal() (due bool) {
	due, ts.renew = ts.renew, false
	return due
}

// order adds the lookups that are due, and the problems of held output.
func (ts *topics) order(now time.Duration, o *Orders) (problems []error) {
	ts.list = slices.DeleteFunc(ts.list, func(t *topic) bool {
		idle := len(t.held)+len(t.queue)+len(t.suspects)+t.flyingBytes == 0 && !t.looking && now-max(t.heardAt, t.lookedAt) > forgetAfter
		if idle {
			delete(ts.byName, t.name)
		}
		return idle
	})
	for _, t := range ts.list {
		if len(t.held) == 0 {
			continue
		}
		if t.cause != nil {
			problems = append(problems, t.cause)
		}
		switch {
		case t.looking || t.access == onTrial:
		case now >= t.lookAt:
			t.looking, o.Look = true, append(o.Look, t.name)
		default:
			o.wakeBy(t.lookAt)
		}
	}
	return problems
}

// sweep forgets the jobs that have ended.
func (ts *topics) sweep() {
	for _, t := range ts.list {
		t.held, t.queue, t.suspects = withoutEnded(t.held), withoutEnded(t.queue), withoutEnded(t.suspects)
	}
}

func newOrders() Orders { return Orders{WakeAt: engine.Never} }

func (o *Orders) wakeBy(at time.Duration) { o.WakeAt = min(o.WakeAt, at) }

// summarize returns one error for the first few problems, on one line.
func summarize(problems []error) error {
	if len(problems) == 0 {
		return nil
	}
	var more strings.Builder
	for _, err := range problems[1:min(len(problems), namedTopics)] {
		fmt.Fprintf(&more, "; %v", err)
	}
	if n := len(problems) - namedTopics; n > 0 {
		fmt.Fprintf(&more, "; and %d more", n)
	}
	return fmt.Errorf("%w%s", problems[0], more.String())
}
