package output

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/group"
)

const (
	fixRestart = "nothing was committed twice; start the process again"
	fixLimit   = "set Config.MaxMetadataBytes to the broker's offset.metadata.max.bytes, and start the process again"
)

var errOrphans = errors.New("the transaction holds output of a released partition")

// Transactor sends output in transactions, and commits the offsets with it.
// One goroutine drives it.
//
// Output goes out as it comes, and its acknowledgement frees its lane. It is
// kept until a transaction commits, and after an abort all of it is sent again
// in the same order. A transaction in which any write failed is aborted.
type Transactor struct {
	producer
	member *group.Member
	id     string
	// timeout is the transaction timeout, after which the broker aborts and fences.
	timeout time.Duration

	kept       []*job
	sent       int       // kept[:sent] is in the open transaction
	splitSince time.Time // since when a kept batch has had both owned and released partitions
	open       bool
	releases   int // the engine's count, when orphans were last looked for
	// recovering lasts from an abort to the next commit. No lane is freed
	// meanwhile, so that a stream of bad records cannot put the commit off for ever.
	recovering bool
}

// NewTransactor returns a Transactor for a client with that id and timeout.
func NewTransactor(cfg Config, member *group.Member, id string, timeout time.Duration) *Transactor {
	return &Transactor{producer: producer{Config: cfg}, member: member, id: id, timeout: timeout}
}

// Step deals with new sends and with the client's answers. Call it after each
// wake-up. Its error is fatal.
func (t *Transactor) Step(ctx context.Context) error {
	var err error
	var releases int
	var sends []*engine.Send
	t.Update(func(e *engine.Engine, _ time.Duration) { releases, sends = e.Releases(), e.TakeSends() })
	t.keep(sends)
	if releases != t.releases { // with no partition left, no Commit would come to end the transaction
		t.releases, err = releases, t.leaveOrphans()
	}
	if err == nil && t.recovering {
		return nil
	}
	if err == nil {
		err = t.settle(t.collect())
	}
	if err == nil {
		err = t.produce(ctx)
	}
	if err == nil {
		return nil
	}
	t.Update(func(e *engine.Engine, _ time.Duration) { e.CommitSoon() })
	return t.abort(ctx, err)
}

func (t *Transactor) keep(sends []*engine.Send) {
	for _, s := range sends {
		t.kept = append(t.kept, t.newJob(s))
	}
}

// Commit commits everything that is finished, and sets each commit's Err. The
// error that it returns is fatal.
func (t *Transactor) Commit(ctx context.Context) (plan engine.Plan, err error) {
	generation := t.member.Generation()
	var sends []*engine.Send
	t.Update(func(e *engine.Engine, now time.Duration) {
		plan, err = e.PlanCommit(now)
		sends = e.TakeSends()
	})
	if err != nil {
		return plan, &fault.Error{Err: err, Fix: fixLimit}
	}
	t.keep(sends)

	if err = t.leaveOrphans(); err == nil {
		err = t.commit(ctx, generation, plan.Commits)
	}
	if err == nil {
		t.acknowledge(t.kept, true)
		t.kept, t.sent, t.recovering = nil, 0, false
		t.Problems.Set(problemSubject, nil)
		return plan, nil
	}
	for i := range plan.Commits {
		plan.Commits[i].Err = err
	}
	return plan, t.abort(ctx, err)
}

// leaveOrphans drops the output of released partitions: their next owner makes
// it again. If there was any, this round must not commit, since the plan may
// have been made just before the release and cover it.
func (t *Transactor) leaveOrphans() error {
	before := len(t.kept)
	var split bool
	if t.kept, split = t.dropOrphans(t.kept); !split {
		t.splitSince = time.Time{}
	} else if t.splitSince.IsZero() {
		t.splitSince = time.Now()
	}
	switch {
	// A batch's output cannot be parted. That mends if the other partitions are lost too.
	case split && time.Since(t.splitSince) > t.member.SessionTimeout():
		return &fault.Error{Err: fmt.Errorf("%w, in one batch with that of a kept one", errOrphans), Fix: fixRestart}
	case split, len(t.kept) < before:
		return errOrphans
	}
	return nil
}

func (t *Transactor) commit(ctx context.Context, generation group.Generation, commits []engine.Commit) error {
	if len(t.kept) == 0 {
		// kgo ends no transaction that produced nothing, so it would stay open.
		t.member.Commit(ctx, generation, commits)
		return nil
	}
	if err := t.produce(ctx); err != nil {
		return err
	}
	if err := t.flush(ctx); err != nil {
		return err
	}
	for wait := time.Millisecond; ; wait *= 2 {
		t.member.CommitInTransaction(ctx, generation, t.id, commits)
		var err error
		for _, c := range commits {
			err = cmp.Or(err, c.Err)
		}
		switch {
		case err == nil:
			// Under KIP-848 a member can lose its partitions and get them back in the
			// same epoch. From here on the pending offsets hold any new owner back.
			if err := t.leaveOrphans(); err != nil {
				return err
			}
			return t.end(ctx, kgo.TryCommit)
		case errors.Is(err, engine.ErrMetadataTooLarge):
			return &fault.Error{Err: err, Fix: fixLimit}
		case !errors.Is(err, kerr.ConcurrentTransactions) || wait > time.Second || !sleep(ctx, wait):
			return err
		}
	}
}

// produce sends what the open transaction lacks. It goes on past a record that
// is refused alone, so that one abort does for all of them.
func (t *Transactor) produce(ctx context.Context) error {
	if t.sent == len(t.kept) {
		return nil
	}
	if !t.open {
		t.purgeRecreated()
		if err := t.Client.BeginTransaction(); err != nil {
			return err
		}
		t.open = true
	}
	var refused error
	for t.sent < len(t.kept) {
		j := t.kept[t.sent]
		if !j.suspect {
			t.start(ctx, j)
			t.sent++
			continue
		}
		if err := t.flush(ctx); err != nil {
			return err
		}
		t.sendAlone(ctx, j)
		switch err := j.err(); {
		case err == nil:
			t.sent++
		case !refusesRecord(err):
			t.noteRecreated(j)
			return err
		case j.acked:
			return &fault.Error{Err: fmt.Errorf("output that the broker took before an abort is now refused: %w", err), Fix: fixRestart}
		default:
			t.refuse(j)
			t.kept, refused = slices.Delete(t.kept, t.sent, t.sent+1), err
		}
	}
	return refused
}

// sendAlone sends j's records one by one, up to the first error. With nothing
// else in flight, a refusal is then that record's own.
func (t *Transactor) sendAlone(ctx context.Context, j *job) {
	j.results = make([]result, len(j.records))
	var err error
	for i, r := range j.records {
		if err == nil {
			err = t.Client.ProduceSync(ctx, t.sendable(ctx, r)).FirstErr()
		}
		j.results[i].err = err
	}
}

// flush waits for every answer, but not so long that the broker would fence.
func (t *Transactor) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeout/3)
	defer cancel()
	answered, err := t.await(ctx, t.Client.Flush)
	if err := t.settle(answered); err != nil {
		return err
	}
	if err != nil {
		return fmt.Errorf("output is not acknowledged, as when its topic is missing or has no leader: %w", err)
	}
	return nil
}

// await calls the client's flush, and collects every job. The client does not
// wait for records that it refused itself.
func (t *Transactor) await(ctx context.Context, flush func(context.Context) error) ([]*job, error) {
	err := flush(ctx)
	answered := t.collect()
	for err == nil && t.inFlight > 0 {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-t.Wake:
			answered = append(answered, t.collect()...)
		}
	}
	return answered, err
}

// settle returns the gravest error among jobs.
func (t *Transactor) settle(jobs []*job) (failed error) {
	for _, j := range jobs {
		err := j.err()
		j.suspect = j.suspect || refusesRecord(err)
		t.noteRecreated(j)
		failed = cmp.Or(fault.FatalInTransaction(err), failed, err)
	}
	if failed == nil && !t.recovering {
		t.acknowledge(jobs, false)
	}
	return failed
}

// abort ends the open transaction because of cause, and returns a fatal error.
func (t *Transactor) abort(ctx context.Context, cause error) error {
	fatal := fault.FatalInTransaction(cause)
	t.Problems.Set(problemSubject, cause)
	t.recovering, t.sent = true, 0
	if !t.open {
		return fatal
	}
	if fatal != nil { // the run is ending, and the broker aborts it in the end anyway
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Second)
		defer cancel()
	}
	answered, err := t.await(ctx, t.Client.AbortBufferedRecords)
	if err == nil {
		fatal = cmp.Or(fatal, fault.FatalInTransaction(t.settle(answered)))
		err = t.end(ctx, kgo.TryAbort)
	}
	if err != nil {
		return cmp.Or(fatal, fault.FatalInTransaction(err), error(&fault.Error{Err: err, Fix: fixRestart}))
	}
	return fatal
}

// Close aborts what is still open, so that readers need not wait for its timeout.
func (t *Transactor) Close(ctx context.Context) {
	if t.open {
		_ = t.abort(ctx, errOrphans) // if it fails, the broker aborts it later
	}
}

// end repeats its request until the outcome is known.
func (t *Transactor) end(ctx context.Context, try kgo.TransactionEndTry) error {
	for {
		limited, cancel := context.WithTimeout(ctx, group.RequestTimeout) // kgo would retry in silence
		err := t.Client.EndTransaction(limited, try)
		cancel()
		code, known := errors.AsType[*kerr.Error](err)
		abortable := code == kerr.TransactionAbortable || code == kerr.OperationNotAttempted
		switch {
		case err == nil:
			t.open = false
			return nil
		case abortable && try == kgo.TryCommit:
			return err
		case fault.FatalInTransaction(err) != nil:
			return fault.FatalInTransaction(err)
		case known && !errors.Is(err, context.DeadlineExceeded) && !abortable && !code.Retriable && code != kerr.UnknownServerError:
			return &fault.Error{Err: err, Fix: fixRestart}
		}
		t.Problems.Set(problemSubject, err)
		if !sleep(ctx, resendAfter) {
			return &fault.Error{Err: fmt.Errorf("the outcome of the last transaction is unknown: %w", err), Fix: fixRestart}
		}
	}
}

// sleep reports whether it lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
