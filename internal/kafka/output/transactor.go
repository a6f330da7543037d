package output

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/kafka/outbox"
	"github.com/sluice/sluice/internal/report/fault"
)

const (
	fixRestart = "nothing was committed twice; start the process again"
	fixLimit   = "set Config.MaxMetadataBytes to the broker's offset.metadata.max.bytes, and start the process again"
	fixLacking = "the broker has no transactions; turn them on there, or leave Config.TransactionalIDPrefix empty"
	// stepSubject names a transaction's unanswered requests on the board of problems.
	stepSubject = "transaction"
)

// producer is a transactional id, with the requests of its transactions.
type producer interface {
	// identity returns who the offsets of the open transaction are sent as.
	identity(ctx context.Context) (group.Producer, error)
	// commit and abort return when the outcome is known, or with a fatal error.
	commit(ctx context.Context) error
	abort(ctx context.Context) error
}

// Transactor writes output in transactions, and commits the offsets with it.
type Transactor struct {
	sender
	box     *outbox.ExactlyOnce
	member  *group.Member
	output  *clientProducer
	offsets *offsetsProducer

	supported  bool             // the broker has said that it has the requests; only steps use it
	generation group.Generation // as it was before the offsets were chosen
	outcomes   chan outbox.Outcome
	// fatal is set once, by the loop, before it closes failed. stopped is closed
	// when Run has returned.
	fatal           error
	failed, stopped chan struct{}
}

// NewTransactor returns a Transactor for a client with that id and timeout.
func NewTransactor(cfg Config, member *group.Member, id string, timeout time.Duration) *Transactor {
	writing := &clients{borrowed: cfg.Client, another: cfg.NewProducer}
	t := &Transactor{
		sender: sender{Config: cfg, clients: writing, isolated: writing}, member: member,
		output:   &clientProducer{clients: writing, problems: cfg.Problems, id: id},
		offsets:  &offsetsProducer{client: cfg.Client, problems: cfg.Problems, id: id + "-offsets", timeout: timeout},
		outcomes: make(chan outbox.Outcome, 1), failed: make(chan struct{}), stopped: make(chan struct{}),
	}
	t.box = outbox.NewExactlyOnce(newHost(cfg, t.failOnWrite), timeout)
	t.sender.box = t.box
	return t
}

// Run writes and commits until ctx ends.
func (t *Transactor) Run(ctx context.Context) {
	defer close(t.stopped)
	t.run(ctx, func(now time.Duration) outbox.Orders {
		if t.fatal != nil {
			return outbox.Orders{WakeAt: engine.Never}
		}
		if t.box.AwaitsPlan() {
			t.generation = t.member.Generation()
		}
		o := t.box.Next(now)
		if o.Step.Kind != outbox.NoStep {
			generation := t.generation
			t.requests.Go(func() {
				err := t.step(ctx, generation, o.Step, o.Renew)
				if group.Unsupported(err) {
					err = &fault.Error{Err: err, Fix: fixLacking}
				}
				t.post(func(now time.Duration) {
					if !t.failOn(fmt.Sprint(stepSubject, o.Step.Kind), err) {
						t.box.Done(now, err)
					}
				})
			})
		}
		switch {
		case o.Outcome == nil:
		case o.Outcome.Fatal != nil:
			t.failOn(stepSubject, &fault.Error{Err: o.Outcome.Fatal, Fix: fixLimit})
		default:
			t.outcomes <- *o.Outcome
		}
		return o
	})
}

// Commit commits what is ready, and sets each commit's Err. The error that it
// returns is fatal. Calls must not overlap.
func (t *Transactor) Commit(ctx context.Context) (engine.Plan, error) {
	t.post(t.box.AskCommit)
	select {
	case outcome := <-t.outcomes:
		return outcome.Plan, nil
	case <-t.failed:
		return engine.Plan{}, t.fatal
	case <-ctx.Done():
		return engine.Plan{}, ctx.Err()
	}
}

// Close aborts what is still open, so that readers need not wait for its
// timeout. The context of Run has ended.
func (t *Transactor) Close(ctx context.Context) {
	<-t.stopped
	// If these fail, the broker aborts later.
	_ = t.output.abort(ctx)
	_ = t.offsets.abort(ctx)
	t.clients.close()
}

// failOn stops all work if err is fatal, and has the next Commit say so.
func (t *Transactor) failOn(subject string, err error) bool {
	fatal := fatalInTransaction(t.Problems, subject, err)
	if fatal != nil && t.fatal == nil {
		t.fatal = fatal
		close(t.failed)
		t.Update(func(e *engine.Engine, _ time.Duration) { e.CommitSoon() })
	}
	return fatal != nil
}

// failOnWrite is failOn for a failed write. If the broker knows no such transaction, the
// id may only have expired. The abort that follows will tell.
func (t *Transactor) failOnWrite(err error) bool {
	return !expired(err) && !errors.Is(err, kerr.InvalidTxnState) && t.failOn(problemSubject, err)
}

// fatalInTransaction gives a denial of subject some time to pass. A nil err ends that.
func fatalInTransaction(problems *fault.Board, subject string, err error) error {
	if _, final := errors.AsType[*fault.Error](err); !final && (err == nil || fault.Denied(err)) {
		return problems.Fatal(subject, err)
	}
	return fault.FatalInTransaction(err)
}

// step makes one step's requests. It runs beside the loop.
func (t *Transactor) step(ctx context.Context, generation group.Generation, step outbox.Step, renew bool) error {
	if !t.supported {
		// kgo would write without a transaction, or try for ever.
		err := t.member.CheckTransactions(ctx)
		if t.supported = err == nil; group.Unsupported(err) {
			return err
		}
	}
	var p producer = t.output
	if step.OffsetsOnly {
		p = t.offsets
	}
	switch step.Kind {
	case outbox.Begin:
		return t.output.begin(ctx, renew)
	case outbox.SendOffsets:
		return t.sendOffsets(ctx, p, generation, step.Commits)
	case outbox.Commit:
		return p.commit(ctx)
	default:
		return p.abort(ctx)
	}
}

// sendOffsets sets each commit's Err, and returns one of them if it may be fatal.
func (t *Transactor) sendOffsets(ctx context.Context, p producer, generation group.Generation, commits []engine.Commit) error {
	identity, err := p.identity(ctx)
	if err != nil {
		for i := range commits {
			commits[i].Err = err
		}
		return err
	}
	for wait := time.Millisecond; ; wait *= 2 {
		t.member.CommitInTransaction(ctx, generation, identity, commits)
		busy := false // the transaction before has not quite ended
		for _, c := range commits {
			switch {
			case errors.Is(c.Err, engine.ErrMetadataTooLarge):
				return &fault.Error{Err: c.Err, Fix: fixLimit}
			case fault.FatalInTransaction(c.Err) != nil, errors.Is(c.Err, kerr.UnsupportedVersion):
				return c.Err
			}
			busy = busy || errors.Is(c.Err, kerr.ConcurrentTransactions)
		}
		if !busy || wait > time.Second || !clock.Sleep(ctx, wait) {
			return nil
		}
	}
}
