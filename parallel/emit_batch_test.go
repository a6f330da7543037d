package parallel_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestABatchThatEmittedSucceedsOrFailsWhole(t *testing.T) {
	withAndWithoutTransactions(t, func(t *testing.T, prefix string) {
		t.Parallel()
		s := newSite(t, 1)
		var j journal
		s.produce(spelled("abcd")...)
		s.start(parallel.Config{
			DeadLetterTopic: deadTopic, TransactionalIDPrefix: prefix,
			BatchHandler: j.batchHandler(func(ctx context.Context, batch []*kgo.Record) error {
				if err := eachInBatch(emitReceipt)(ctx, batch); err != nil {
					return err
				}
				return nameOffset(parallel.Permanent(errDeclined), 2)(ctx, batch)
			}),
		})
		s.awaitCommit(0, 4)
		wantSame(t, "calls", j.sortedOffsets(), 0, 0, 1, 1, 2, 3, 3)
		wantSame(t, "attempts of a good record", j.attemptsAt(0), 1, 1)
		s.wantValues(outTopic, "0", "1", "3")
		s.wantValues(deadTopic, "2")
	})
}

func TestUnsendableOutputOfABatchIsNarrowedDownToItsInput(t *testing.T) {
	withAndWithoutTransactions(t, func(t *testing.T, prefix string) {
		t.Parallel()
		s := newSite(t, 1)
		s.produce(spelled("abcabcab")...)
		s.start(parallel.Config{
			DeadLetterTopic: deadTopic, TransactionalIDPrefix: prefix, BatchWait: time.Millisecond,
			BatchHandler: eachInBatch(func(ctx context.Context, r *kgo.Record) error {
				receipt := receiptFor(r)
				if r.Offset == 4 {
					receipt.Value = oversized()
				}
				return parallel.Emit(ctx, receipt)
			}),
		})
		s.awaitCommit(0, 8)
		s.wantValues(deadTopic, "4")
		sent := slices.Sorted(slices.Values(valuesOf(s.contents(outTopic))))
		if prefix == "" {
			sent = slices.Compact(sent)
		}
		wantSame(t, "outputs", sent, "0", "1", "2", "3", "5", "6", "7")
	})
}
