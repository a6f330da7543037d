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

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/group"
)

// This file has the steps of one transaction: its writes, and its end.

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
		if !clock.Sleep(ctx, resendAfter) {
			return &fault.Error{Err: fmt.Errorf("the outcome of the last transaction is unknown: %w", err), Fix: fixRestart}
		}
	}
}
