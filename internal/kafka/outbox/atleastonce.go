package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

const (
	resendAfter = 250 * time.Millisecond
	// silentAfter is when a topic without an answer is a problem. The client
	// retries some refusals for ever, and tells nobody.
	silentAfter = 5 * time.Second
)

var errSilent = errors.New("it acknowledges nothing: it may be missing, or short of a leader or of replicas")

// AtLeastOnce writes output outside transactions. An input is finished when its
// output is acknowledged.
//
// A suspect goes out record by record, each in a batch of its own, so that a
// refusal is that record's own. Other output goes on meanwhile.
type AtLeastOnce struct {
	jobs   jobs
	topics topics

	written  []*job // of which the engine has yet to hear, so that many share one turn at its lock
	ready    []*job
	failed   []*job // until resendAt
	resendAt time.Duration
	// troubled are the jobs that have failed and are not through yet.
	troubled map[*job]error
	flying   []*Write // in no order
	// overdueAt is when to look for overdue writes again.
	overdueAt time.Duration
}

// NewAtLeastOnce returns an outbox with nothing to write.
func NewAtLeastOnce(host Host) *AtLeastOnce {
	return &AtLeastOnce{jobs: newJobs(host), troubled: map[*job]error{}}
}

// Next implements Outbox.
func (a *AtLeastOnce) Next(now time.Duration) Orders {
	a.jobs.finish(take(&a.written))
	o := newOrders()
	o.Renew = a.topics.takeRenewal()
	o.Recall = o.Renew // so that the old client is soon idle
	if len(a.failed) > 0 && now >= a.resendAt {
		a.ready = append(take(&a.failed), a.ready...)
	}
	a.writeOffOverdue(now)
	for {
		offered, swept := a.jobs.collect()
		if swept {
			a.sweep(&o)
		}
		for _, t := range a.topics.list {
			for len(t.suspects) > 0 && !t.alone {
				a.dispatch(now, shift(&t.suspects), t, &o)
			}
			for len(t.queue) > 0 && a.obstacle(now, t.queue[0], t) != t {
				a.dispatch(now, shift(&t.queue), t, &o)
			}
		}
		next := append(take(&a.ready), offered...)
		if len(next) == 0 {
			break
		}
		for _, j := range next {
			a.dispatch(now, j, nil, &o)
		}
	}
	if len(a.failed) > 0 {
		o.wakeBy(a.resendAt)
	}
	if a.crowded() {
		o.wakeBy(max(a.overdueAt, now+resendAfter))
	}
	if a.jobs.shrink(now, &o) {
		a.flying = append([]*Write(nil), a.flying...)
	}
	o.Problem = summarize(a.problems(now, &o))
	return o
}

// crowded reports whether any job waits for room beside what is in flight.
func (a *AtLeastOnce) crowded() bool {
	return slices.ContainsFunc(a.topics.list, func(t *topic) bool { return len(t.queue) > 0 })
}

func (a *AtLeastOnce) writeOffOverdue(now time.Duration) {
	if now < a.overdueAt || !a.crowded() {
		return
	}
	a.overdueAt = now + time.Second
	for _, w := range a.flying {
		if !w.overdue && now-w.sentAt >= silentAfter {
			a.topics.writeOff(w)
		}
	}
}

// sweep forgets ended jobs. Their output would land after the next owner's, so
// it is recalled if it is in flight. The client can recall only everything, and
// the rest is then written again.
func (a *AtLeastOnce) sweep(o *Orders) {
	a.topics.sweep()
	a.ready, a.failed = withoutEnded(a.ready), withoutEnded(a.failed)
	for _, w := range a.flying {
		o.Recall = o.Recall || w.jobs[0].ended
	}
}

// obstacle returns a topic whose traffic j must wait for, or nil. turn is a
// topic in whose queue j is first.
func (a *AtLeastOnce) obstacle(now time.Duration, j *job, turn *topic) *topic {
	for _, r := range j.records {
		if t := a.topics.get(now, r.Topic); turn == nil && len(t.queue) > 0 {
			return t
		}
	}
	full, _ := a.topics.hasRoom(now, j.records)
	return full
}

func (a *AtLeastOnce) dispatch(now time.Duration, j *job, turn *topic, o *Orders) {
	if len(j.records) == 0 {
		a.jobs.finish([]*job{j})
		return
	}
	if !a.topics.admit(now, &a.jobs, j, open) {
		return
	}
	if j.suspect {
		a.isolate(now, j, o)
		return
	}
	if t := a.obstacle(now, j, turn); t != nil {
		t.queue = append(t.queue, j)
		return
	}
	if j.send.Followed {
		run, records := a.extend(now, []*job{j}, slices.Clone(j.records))
		a.send(a.topics.write(now, records, run...), o)
		return
	}
	a.send(a.topics.write(now, j.records, j), o)
}

// isolate writes a suspect's next record, or has it wait for the one in flight.
func (a *AtLeastOnce) isolate(now time.Duration, j *job, o *Orders) {
	t := a.topics.get(now, j.records[0].Topic)
	if t.alone {
		t.suspects = append(t.suspects, j)
		return
	}
	w := a.topics.write(now, j.records[:1:1], j)
	w.Alone, t.alone = true, true
	a.send(w, o)
}

func (a *AtLeastOnce) send(w *Write, o *Orders) {
	w.index, a.flying = len(a.flying), append(a.flying, w)
	o.Writes = append(o.Writes, w)
}

// extend adds the results that follow a job in its lane, as far as they can go
// at once. Otherwise a batch of one key would take a round trip for each record.
func (a *AtLeastOnce) extend(now time.Duration, run []*job, records []*kgo.Record) ([]*job, []*kgo.Record) {
	var followers []*engine.Send
	a.jobs.host.Update(func(e *engine.Engine, _ time.Duration) { followers = e.TakeFollowers(run[0].send) })
	size := wireSize(records...)
	for _, s := range followers {
		j := a.jobs.of(s)
		size += wireSize(j.records...)
		if j.suspect || slices.ContainsFunc(j.records, func(r *kgo.Record) bool {
			t := a.topics.get(now, r.Topic)
			return t.access != open || len(t.queue) > 0 || t.narrow > 0 && t.flyingBytes-t.overdueBytes+size > t.narrow ||
				a.jobs.host.Oversize(r, t.limit) != nil
		}) {
			break
		}
		run, records = append(run, j), append(records, j.records...)
	}
	a.giveBack(followers[len(run)-1:])
	return run, records
}

func (a *AtLeastOnce) giveBack(sends []*engine.Send) {
	if len(sends) == 0 {
		return
	}
	a.jobs.host.Update(func(e *engine.Engine, _ time.Duration) {
		for _, s := range sends {
			e.GiveBack(s)
		}
	})
}

// Answered implements Outbox.
func (a *AtLeastOnce) Answered(now time.Duration, w *Write) {
	last := len(a.flying) - 1
	a.flying[w.index], a.flying[last].index = a.flying[last], w.index
	a.flying = slices.Delete(a.flying, last, last+1)
	a.topics.answered(now, w)
	if w.Alone {
		a.topics.get(now, w.Records[0].Topic).alone = false
	}
	errs := keepUnwritten(w, make([]error, 0, 1))
	done := 0
	for ; done < len(w.jobs) && len(w.jobs[done].records) == 0; done++ {
		delete(a.troubled, w.jobs[done])
	}
	if done == len(w.jobs) {
		a.written = append(a.written, w.jobs...)
		return
	}
	a.jobs.finish(w.jobs[:done])
	var behind []*engine.Send
	for i := done + 1; i < len(w.jobs); i++ {
		// Otherwise they would be refused together again after each suspect.
		w.jobs[i].suspect = w.jobs[i].suspect || refusesRecord(errs[i])
		behind = append(behind, w.jobs[i].send)
	}
	a.giveBack(behind)

	j, err := w.jobs[done], errs[done]
	delete(a.troubled, j)
	switch {
	case j.ended:
	case err == nil || errors.Is(err, context.Canceled): // a suspect's next record, or a recall
		a.ready = append(a.ready, j)
	case refusesRecord(err) && !w.Alone:
		j.suspect, a.ready = true, append(a.ready, j)
	case refusesRecord(err) || a.jobs.host.Fail(err): // the drain must not wait for a fatal one
		a.jobs.refuse(j, err)
	default:
		a.retry(now, w, j, err)
	}
}

// retry writes a job again after a moment. Only a missing topic holds other jobs too.
func (a *AtLeastOnce) retry(now time.Duration, w *Write, j *job, err error) {
	for i, r := range w.Records {
		switch cause := w.Results[i].Err; {
		case errors.Is(cause, kerr.UnknownTopicID):
			a.topics.get(now, r.Topic).pause(now, &a.jobs, cause)
		case errors.Is(cause, kerr.UnknownTopicOrPartition):
			a.topics.get(now, r.Topic).close(&a.jobs, cause, now+resendAfter)
		}
	}
	if len(a.failed) == 0 {
		a.resendAt = now + resendAfter
	}
	a.failed, a.troubled[j] = append(a.failed, j), err
	a.jobs.explain([]*job{j}, err)
}

// keepUnwritten leaves in each job of w the records that failed or have not
// gone, and those that overtook a failed one in its partition, so that the last
// copies are in order. It returns each job's first error, in the room of errs.
func keepUnwritten(w *Write, errs []error) []error {
	errs = append(errs[:0], make([]error, len(w.jobs))...)
	var broken []engine.TopicPartition
	results := w.Results
	for i, j := range w.jobs {
		var kept []*kgo.Record
		sent := min(len(j.records), len(results))
		for at, r := range j.records[:sent] {
			tp, err := engine.TopicPartition{Topic: r.Topic, Partition: results[at].Partition}, results[at].Err
			whole := engine.TopicPartition{Topic: r.Topic, Partition: -1}
			overtook := slices.Contains(broken, tp) || slices.Contains(broken, whole)
			if err != nil && !refusesRecord(err) && tp.Partition == r.Partition {
				tp = whole // it may have failed before the client chose its partition
			}
			if err != nil && !slices.Contains(broken, tp) {
				broken = append(broken, tp)
			}
			if err != nil && errs[i] == nil {
				errs[i] = writeError(r, err)
			}
			if err != nil || overtook {
				kept = append(kept, r)
			}
		}
		if j.records, results = j.records[sent:], results[sent:]; kept != nil {
			j.records = append(kept, j.records...)
		}
	}
	return errs
}

// Looked implements Outbox.
func (a *AtLeastOnce) Looked(now time.Duration, found map[string]Topic) {
	a.ready = append(a.ready, a.topics.looked(now, &a.jobs, found)...)
}

func (a *AtLeastOnce) problems(now time.Duration, o *Orders) []error {
	problems := a.topics.order(now, o)
	for _, t := range a.topics.list {
		switch {
		case t.flyingBytes == 0:
		case now >= t.heardAt+silentAfter:
			problems = append(problems, fmt.Errorf("output for topic %q is held: %w", t.name, errSilent))
		default:
			o.wakeBy(t.heardAt + silentAfter)
		}
	}
	for j, err := range a.troubled {
		if !j.ended {
			return append(problems, err)
		}
		delete(a.troubled, j)
	}
	return problems
}
