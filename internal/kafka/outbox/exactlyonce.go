package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

const (
	// trialPatience is how long a topic on trial may hold the others up.
	trialPatience = time.Second
	// After a trial has failed, the next waits this many times as long as that took.
	// So failing topics take a quarter of the time at most, however many they are.
	trialPause = 3
)

var errReleased = errors.New("a partition was released during its transaction")

// ExactlyOnce writes output in transactions, and commits the offsets with it.
//
// A result joins a transaction only when it has a chance: its topics are open,
// the completed set has room, and the broker keeps pace. Joining puts its offsets
// in the completed set and lets its lane go on. What joins while a transaction
// commits belongs to the next one. An abort withdraws every result that has
// joined, and they then join again in the order of their lanes. An input is
// finished when its transaction commits.
type ExactlyOnce struct {
	jobs     jobs
	topics   topics
	entrance entrance
	pace     pace
	// timeout is the transaction timeout, after which the broker aborts and fences.
	timeout time.Duration

	txn     transaction
	next    []*job // joined after the cut
	written []*job // of which the engine has yet to hear
	// trialsAt is the earliest time for the next trial of a topic.
	trialsAt time.Duration

	asked   bool // for a commit, which has no outcome yet
	askedAt time.Duration
	outcome *Outcome
	// recovered is set if the transaction that is cut ends a recovery.
	recovered bool
	releases  int   // the engine's count when it was last checked
	trouble   error // why the last transaction aborted, if no topic explains it
}

// NewExactlyOnce returns an outbox for a producer with that transaction timeout.
func NewExactlyOnce(host Host, timeout time.Duration) *ExactlyOnce {
	return &ExactlyOnce{
		jobs: newJobs(host), timeout: timeout,
		entrance: entrance{barred: map[engine.TopicPartition]bool{}},
	}
}

// AskCommit asks for one commit, which ends in an Orders.Outcome.
func (x *ExactlyOnce) AskCommit(now time.Duration) { x.asked, x.askedAt = true, now }

// AwaitsPlan reports whether the next call of Next may choose the offsets to
// commit. The driver then reads the group's generation first.
func (x *ExactlyOnce) AwaitsPlan() bool { return x.asked && x.txn.plan == nil }

// Next implements Outbox.
func (x *ExactlyOnce) Next(now time.Duration) Orders {
	o := newOrders()
	if written := take(&x.written); len(written) > 0 {
		x.jobs.host.Update(func(e *engine.Engine, _ time.Duration) {
			for _, j := range written {
				e.Written(j.send)
			}
		})
	}
	for again := true; again; {
		x.admit(now)
		x.cut()
		x.checkReleases()
		x.checkTime(now)
		again = x.advance(now, &o)
	}
	o.Outcome, x.outcome = x.outcome, nil
	x.jobs.shrink(now, &o)

	problems := x.topics.order(now, &o)
	if j := x.txn.trial; j != nil && len(problems) == 0 { // it is held until it is through
		for _, r := range j.records {
			if cause := x.topics.get(now, r.Topic).cause; cause != nil {
				problems = []error{cause}
			}
		}
	}
	if x.trouble != nil {
		problems = append(problems, x.trouble)
	}
	o.Problem = summarize(problems)
	o.wakeBy(x.deadline())
	if now < x.trialsAt {
		o.wakeBy(x.trialsAt)
	}
	if len(x.entrance.unfit) > 0 && x.entrance.checkAt > now {
		o.wakeBy(x.entrance.checkAt)
	}
	if commitBy := x.txn.begunAt + x.timeout/3; x.txn.begun && !x.asked && now < commitBy {
		o.wakeBy(commitBy)
	}
	return o
}

// cut closes the transaction to further results, and plans its offsets.
func (x *ExactlyOnce) cut() {
	if !x.AwaitsPlan() || x.txn.doom != nil || x.txn.trial != nil {
		return
	}
	var plan engine.Plan
	var err error
	x.jobs.host.Update(func(e *engine.Engine, now time.Duration) {
		plan, err = e.PlanCommit(now)
		x.txn.releases = e.Releases()
	})
	if err != nil {
		x.asked, x.outcome = false, &Outcome{Fatal: err}
		return
	}
	x.txn.plan, x.recovered = &plan, x.entrance.caughtUp()
}

// checkReleases dooms a transaction that speaks for a released partition, whose
// next owner makes that output again. The broker's fence is not enough: under
// KIP-848 a member can lose its partitions and get them back in the same epoch.
func (x *ExactlyOnce) checkReleases() {
	if x.txn.step == Commit {
		return
	}
	x.jobs.host.Update(func(e *engine.Engine, _ time.Duration) {
		if e.Releases() == x.releases {
			return
		}
		x.releases = e.Releases()
		maps.DeleteFunc(x.entrance.barred, func(tp engine.TopicPartition, _ bool) bool { return !e.Owns(tp) })
		orphaned := func(j *job) bool { return e.Orphaned(j.send) }
		if x.txn.plan != nil && x.txn.releases != x.releases || slices.ContainsFunc(x.txn.jobs, orphaned) || slices.ContainsFunc(x.next, orphaned) {
			x.txn.fail(errReleased)
		}
	})
}

// deadline is when to stop waiting for the writes in flight. It leaves time to
// abort before the broker does.
func (x *ExactlyOnce) deadline() time.Duration {
	t := &x.txn
	if t.flying == 0 || t.doom != nil {
		return engine.Never
	}
	deadline := t.begunAt + x.timeout*3/4
	if x.asked {
		deadline = min(deadline, max(x.askedAt, t.heardAt)+x.timeout/3)
	}
	if t.trial != nil && !t.trial.suspect {
		deadline = min(deadline, t.heardAt+trialPatience)
	}
	return deadline
}

func (x *ExactlyOnce) checkTime(now time.Duration) {
	if x.txn.begun && !x.asked && now >= x.txn.begunAt+x.timeout/3 {
		x.commitSoon()
	}
	if now < x.deadline() {
		return
	}
	if x.txn.trial == nil {
		x.pace.slowDown()
	}
	for _, t := range x.topics.list {
		if t.flyingBytes > 0 {
			t.fail(now, &x.jobs, errSilent)
			x.txn.fail(cmp.Or(t.cause, errSilent))
		}
	}
	x.recover()
}

func (x *ExactlyOnce) commitSoon() {
	x.jobs.host.Update(func(e *engine.Engine, _ time.Duration) { e.CommitSoon() })
}

// recover follows a failed write.
func (x *ExactlyOnce) recover() {
	x.entrance.recovering = x.entrance.recovering || x.txn.written > 0 || x.txn.flying > 1
}

// advance orders the transaction's next writes or step. It reports whether the
// transaction has ended instead, so that another can begin.
func (x *ExactlyOnce) advance(now time.Duration, o *Orders) (ended bool) {
	t := &x.txn
	switch {
	case t.step != NoStep:
	case t.doom != nil && (t.begun || t.offsetsSent) && !t.aborted:
		o.Step = t.start(Abort)
	case t.doom != nil:
		if t.flying == 0 {
			if t.trial != nil && t.trial == t.topicTrial {
				x.trialsAt = now + min(trialPause*(now-t.topicTrialAt), longestRest)
			}
			x.withdraw()
			return true
		}
	case !x.write(now, o):
		o.Renew, o.Step = x.topics.takeRenewal(), t.start(Begin)
	case t.plan == nil || !t.flushed():
	case len(t.plan.Commits) == 0 && !t.begun:
		x.committed()
		return true
	case !t.offsetsSent:
		o.Step = t.start(SendOffsets)
	default:
		o.Step = t.start(Commit)
	}
	return false
}

// write orders what may be written now. It returns false if the transaction
// must begin first.
func (x *ExactlyOnce) write(now time.Duration, o *Orders) (begun bool) {
	t := &x.txn
	for len(t.unsent) > 0 {
		j := t.unsent[0]
		records := j.records[j.sent:]
		if len(records) > 0 && !t.begun {
			return false
		}
		if j.suspect && t.flying > 0 {
			break // also after its last record, which must be answered alone
		}
		if len(records) == 0 {
			shift(&t.unsent)
			continue
		}
		if j.suspect {
			records = records[:1:1]
		} else if _, ok := x.topics.hasRoom(now, records); !ok {
			break
		}
		w := x.topics.write(now, records, j)
		if w.Alone = j.suspect; t.flying == 0 {
			t.heardAt = now
		}
		j.sent, t.flying, o.Writes = j.sent+len(records), t.flying+1, append(o.Writes, w)
	}
	return true
}

// Answered implements Outbox. Every failure dooms the transaction, since an earlier
// try of that write may be in the log.
func (x *ExactlyOnce) Answered(now time.Duration, w *Write) {
	t, j := &x.txn, w.jobs[0]
	x.topics.answered(now, w)
	doomed := t.doom != nil // then most errors are only the abort's doing
	for i, r := range w.Records {
		switch err := w.Results[i].Err; {
		case err == nil:
			t.written, j.accepted = t.written+1, j.accepted+1
			x.pace.acknowledge(now, wireSize(r))
		case refusesRecord(err) && w.Alone:
			j.refusal = writeError(r, err)
			t.fail(j.refusal)
		case refusesRecord(err):
			j.suspect = true
			t.fail(writeError(r, err))
		case x.jobs.host.Fail(writeError(r, err)):
			t.fail(writeError(r, err))
		case !doomed:
			x.topics.get(now, r.Topic).fail(now, &x.jobs, err)
			t.fail(writeError(r, err))
		}
	}
	if j.accepted == len(j.records) {
		x.accepted(now, j)
	}
	if t.doom != nil && !doomed {
		x.recover()
	}
	t.flying, t.heardAt = t.flying-1, now
}

// accepted notes that the broker has taken all of a job.
func (x *ExactlyOnce) accepted(now time.Duration, j *job) {
	j.proven, j.suspect, x.written = true, false, append(x.written, j)
	if j != x.txn.trial {
		return
	}
	x.txn.trial = nil
	for _, r := range j.records {
		if t := x.topics.get(now, r.Topic); t.failed {
			x.entrance.arrived = append(x.entrance.arrived, t.open(now, &x.jobs)...)
		}
	}
}

// Looked implements Outbox.
func (x *ExactlyOnce) Looked(now time.Duration, found map[string]Topic) {
	x.entrance.arrived = append(x.entrance.arrived, x.topics.looked(now, &x.jobs, found)...)
}

// Done takes the end of the step that is under way.
func (x *ExactlyOnce) Done(now time.Duration, err error) {
	t := &x.txn
	kind := t.step
	t.step = NoStep
	switch {
	case kind == Abort:
		t.aborted = true
	case kind == SendOffsets:
		x.checkOffsets()
	case err != nil:
		x.trouble = fmt.Errorf("the transaction failed: %w", err)
		t.fail(err)
		x.barAll()
	case kind == Begin:
		t.begun, t.begunAt = true, now
	default:
		x.committed()
	}
}

// barAll keeps the transaction's results out until a commit has succeeded.
func (x *ExactlyOnce) barAll() {
	maps.Copy(x.entrance.barred, x.txn.partitions())
}

// checkOffsets dooms the transaction, unless the offsets of every partition with
// a result in it were accepted. So one deleted topic does not stop the others.
func (x *ExactlyOnce) checkOffsets() {
	t := &x.txn
	var with map[engine.TopicPartition]bool
	refused := 0
	for _, c := range t.plan.Commits {
		if c.Err == nil {
			continue
		}
		if refused++; with == nil {
			with = t.partitions()
		}
		if with[c.TopicPartition] {
			x.entrance.barred[c.TopicPartition] = true
			t.fail(c.Err)
		}
		if refused == len(t.plan.Commits) {
			t.fail(c.Err)
		}
	}
}

func (x *ExactlyOnce) committed() {
	x.jobs.finish(x.txn.jobs)
	for _, c := range x.txn.plan.Commits {
		if c.Err == nil {
			delete(x.entrance.barred, c.TopicPartition)
		}
	}
	x.entrance.recovering, x.entrance.refused = x.entrance.recovering && !x.recovered, false
	x.entrance.arrived = append(take(&x.entrance.deferred), x.entrance.arrived...)
	x.asked, x.outcome, x.trouble = false, &Outcome{Plan: *x.txn.plan}, nil
	x.txn = transaction{}
	x.txn.add(take(&x.next)...)
}

// withdraw follows an abort. The engine offers the results again.
func (x *ExactlyOnce) withdraw() {
	joined := slices.Concat(x.txn.jobs, take(&x.next))
	x.jobs.host.Update(func(e *engine.Engine, now time.Duration) { e.Withdraw(now, sendsOf(joined)...) })
	for _, j := range joined {
		if j.sent, j.accepted = 0, 0; j.refusal != nil {
			x.jobs.refuse(j, j.refusal)
			x.entrance.refused = true
		}
	}
	if len(x.entrance.barred) > 0 || x.entrance.refused {
		x.commitSoon()
	}
	if plan := x.txn.plan; plan != nil {
		for i := range plan.Commits {
			if c := &plan.Commits[i]; c.Err == nil {
				c.Err = aborted{x.txn.doom}
			}
		}
		x.asked, x.outcome = false, &Outcome{Plan: *plan}
	}
	x.txn = transaction{}
	x.pace.cancel()
	x.entrance.reconsider()
}

// aborted is the error of a commit that failed for another's sake. It does not
// wrap its cause, which the engine would take for this partition's own.
type aborted struct{ cause error }

func (a aborted) Error() string { return "the transaction was aborted: " + a.cause.Error() }
