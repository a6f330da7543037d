package output

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/report/fault"
)

const askAgainAfter = 250 * time.Millisecond

// clientProducer is the writing client's transactional id, for transactions with output.
type clientProducer struct {
	clients  *clients
	problems *fault.Board
	id       string
	open     bool
	// last is who the last transaction was written as; zero if that is not known.
	last group.Producer
}

// begin renews the client if it is asked to, or if a write has failed in the present epoch.
func (p *clientProducer) begin(ctx context.Context, renew bool) error {
	if renew || p.mayReuseNumbers(ctx) {
		if err := p.clients.renew(ctx); err != nil {
			return err
		}
	}
	p.clients.failed.Store(false)
	// BeginTransaction loads the id too, but cannot be cancelled. It deals with
	// every other error of that load.
	if _, err := p.identity(ctx); errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	err := p.clients.current().BeginTransaction()
	if p.open = err == nil; p.open {
		var unknown error
		if p.last, unknown = p.identity(ctx); unknown != nil { // beginning may have changed it
			p.last = group.Producer{}
		}
	}
	return err
}

// mayReuseNumbers reports whether the next writes could get the epoch and sequence numbers
// of one that failed. With transaction.version 2 the abort has given a new epoch. A client
// that was too slow to send anything is kept, since the next would be as slow.
func (p *clientProducer) mayReuseNumbers(ctx context.Context) bool {
	if !p.clients.failed.Load() || p.clients.unused.Load() {
		return false
	}
	next, err := p.identity(ctx)
	return err != nil || next == p.last || p.last == group.Producer{}
}

func (p *clientProducer) identity(ctx context.Context) (group.Producer, error) {
	ctx, cancel := context.WithTimeout(ctx, group.RequestTimeout)
	defer cancel()
	id, epoch, err := p.clients.current().ProducerID(ctx) // under KIP-890 each transaction has its own epoch
	return group.Producer{TransactionalID: p.id, ID: id, Epoch: epoch}, err
}

func (p *clientProducer) commit(ctx context.Context) error {
	return p.end(ctx, kgo.TryCommit)
}

func (p *clientProducer) abort(ctx context.Context) error {
	if !p.open {
		return nil
	}
	if err := p.clients.current().AbortBufferedRecords(ctx); err != nil {
		return &fault.Error{Err: err, Fix: fixRestart}
	}
	return p.end(ctx, kgo.TryAbort)
}

// end repeats its request until the outcome is known.
func (p *clientProducer) end(ctx context.Context, try kgo.TransactionEndTry) error {
	return insist(ctx, p.problems, func(ctx context.Context) (bool, error) {
		err := p.clients.current().EndTransaction(ctx, try)
		code, known := errors.AsType[*kerr.Error](err)
		abortable := code == kerr.TransactionAbortable || code == kerr.OperationNotAttempted
		switch {
		case err == nil, expired(err) && try == kgo.TryAbort:
			p.open = false
			return true, nil
		case abortable && try == kgo.TryCommit:
			return true, err
		case fault.FatalInTransaction(err) != nil:
			return true, fault.FatalInTransaction(err)
		case known && !errors.Is(err, context.DeadlineExceeded) && !abortable && !code.Retriable && code != kerr.UnknownServerError,
			refusesToAsk(err):
			return true, &fault.Error{Err: err, Fix: fixRestart}
		}
		return false, err
	})
}

// expired reports whether the broker has forgotten the transactional id, as it does after
// a long time without a transaction. It forgets none that is open, so there is nothing to
// abort, and the next begins with a new producer. Only a commit's outcome would be in doubt.
func expired(err error) bool { return errors.Is(err, kerr.InvalidProducerIDMapping) }

// refusesToAsk reports whether kgo will not send the request, however often it is
// tried, because an earlier commit is in doubt. Only its text tells that from a fault
// of the network, which may pass.
func refusesToAsk(err error) bool {
	return strings.Contains(err.Error(), "did not learn whether the last commit happened")
}

// insist repeats request until that reports a final result. It bounds each try,
// since kgo would retry in silence.
func insist(ctx context.Context, problems *fault.Board, request func(context.Context) (final bool, err error)) error {
	defer problems.Set(stepSubject, nil)
	for {
		limited, cancel := context.WithTimeout(ctx, group.RequestTimeout)
		final, err := request(limited)
		if cancel(); final {
			return err
		}
		if problems.Set(stepSubject, err); !clock.Sleep(ctx, askAgainAfter) {
			return &fault.Error{Err: fmt.Errorf("the outcome of the last transaction is unknown: %w", err), Fix: fixRestart}
		}
	}
}

// offsetsProducer is a second transactional id, for transactions without output.
//
// A plain commit is not fenced, so a late one could undo a later transaction's
// offsets. kgo ends no transaction that produced nothing, and would not learn
// the new epoch from a request that ended one behind its back. So these
// transactions have their own id. Each takes a new epoch, which fences every
// request of those before it.
type offsetsProducer struct {
	client   *kgo.Client
	problems *fault.Board
	id       string
	timeout  time.Duration

	current group.Producer
	open    bool
}

func (p *offsetsProducer) identity(ctx context.Context) (group.Producer, error) {
	ctx, cancel := context.WithTimeout(ctx, group.RequestTimeout)
	defer cancel()
	err := p.newEpoch(ctx)
	p.open = err == nil
	return p.current, err
}

// newEpoch also ends a transaction that is open: the broker completes it if it
// was committing, and otherwise aborts it.
func (p *offsetsProducer) newEpoch(ctx context.Context) error {
	return whileBusy(ctx, func() error {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID, req.TransactionTimeoutMillis = &p.id, int32(p.timeout.Milliseconds())
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		p.current = group.Producer{TransactionalID: p.id, ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// commit may report a failure for a transaction that did commit. That does no
// harm, since it has no output that could be written twice.
func (p *offsetsProducer) commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, group.RequestTimeout)
	defer cancel()
	err := whileBusy(ctx, func() error {
		req := kmsg.NewPtrEndTxnRequest()
		req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = p.id, p.current.ID, p.current.Epoch, true
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	p.open = err != nil
	return err
}

func (p *offsetsProducer) abort(ctx context.Context) error {
	if !p.open {
		return nil
	}
	return insist(ctx, p.problems, func(ctx context.Context) (bool, error) {
		err := p.newEpoch(ctx)
		p.open = err != nil
		if fatal := fatalInTransaction(p.problems, stepSubject, err); fatal != nil {
			return true, fatal
		}
		return err == nil, err
	})
}

// whileBusy repeats request while the transaction before has not quite ended.
func whileBusy(ctx context.Context, request func() error) error {
	for wait := time.Millisecond; ; wait = min(2*wait, askAgainAfter) {
		if err := request(); !errors.Is(err, kerr.ConcurrentTransactions) || !clock.Sleep(ctx, wait) {
			return err
		}
	}
}
