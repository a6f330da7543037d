package parallel_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestAmongQuickCallsASlowOrFailingOneHoldsOnlyItsLane(t *testing.T) {
	parallel.CountAllCallsAsQuick(t)
	const total, keys, slow = 6000, 500, 3000
	k := newCluster(t, 1)
	records := keyed(0, total, keys)
	k.produce(records...)
	var served tenants
	var contexts [total]atomic.Pointer[context.Context]
	release := make(chan struct{})
	m := k.start(parallel.Config{Backoff: briefBackoff, Handler: func(ctx context.Context, r *kgo.Record) error {
		first := parallel.Attempt(ctx) == 1
		switch contexts[r.Offset].Store(&ctx); {
		case r.Offset == slow:
			<-release
		case r.Offset == 1000 && first:
			return errDeclined
		case r.Offset == 1700 && first:
			runtime.Goexit()
		case r.Offset%400/2 == 50: // in pairs, so that a streak which went on would lose the output of the first
			must(t, emitReceipt(ctx, r))
		}
		return served.handle(ctx, r)
	}})
	m.awaitFinished(total - (total-slow)/keys)
	k.awaitCommit(0, slow)
	close(release)
	k.awaitCommit(0, total)
	served.wantServed(t, records)
	wantIs(t, "receipts", len(k.contents(outTopic)), 2*total/400)
	for offset := range total {
		if emitReceipt(*contexts[offset].Load(), records[0]) == nil {
			t.Fatalf("the context of offset %d still takes output", offset)
		}
	}
}

func TestQuickCallsAreAllMeasuredAtEachCollectionAndAfterRun(t *testing.T) {
	const total = 1000
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		meters := newMetering()
		wantMeasured := func(want float64) {
			t.Helper()
			r := meters.read(t)
			wantIs(t, "successes", r.sum("sluice.attempts", "sluice.outcome=success", "messaging.destination.name="+topic), want)
			wantIs(t, "durations", r.sum("messaging.process.duration"), want)
			wantIs(t, "queue times", r.sum("sluice.queue.duration"), want)
		}
		release := make(chan struct{})
		k.produce(keyed(0, total, total)...)
		m := k.start(parallel.Config{MeterProvider: meters.provider, CommitInterval: 5 * time.Second, Handler: func(_ context.Context, r *kgo.Record) error {
			if r.Offset == total-1 {
				<-release
			}
			return nil
		}})
		m.awaitFinished(total - 1)
		wantMeasured(total - 1)
		close(release)
		k.produce(keyed(0, total, total)...)
		m.awaitFinished(2 * total)
		must(t, m.stop())
		wantMeasured(2 * total)
	})
}
