package parallel_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func emitReceiptAfter(call time.Duration) parallel.Handler {
	return func(ctx context.Context, r *kgo.Record) error {
		time.Sleep(call)
		return emitReceipt(ctx, r)
	}
}

func TestTheOutputOfBusyWorkersSharesItsRequests(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const records = 2000
		k.produce(keyed(0, records, records)...)
		count := &requestCount{requests: map[string]int{}, bytes: map[string]int{}}
		m := k.start(parallel.Config{Concurrency: 1, Handler: emitReceiptAfter(200 * time.Microsecond)}, kgo.WithHooks(count))
		k.awaitCommit(0, records)
		must(t, m.stop())
		wantWithin(t, "produce requests", count.requests["Produce"], 1, records*2/3)
	})
}

func TestOutputThatGathersKeepsNoWorkerIdleForLong(t *testing.T) {
	for name, c := range map[string]struct {
		keys, records int
		call, idle    time.Duration
	}{
		"a lone lane never waits":    {keys: 1, records: 10, call: time.Second},
		"a few lanes seldom run out": {keys: 3, records: 1000, call: 200 * time.Microsecond, idle: 8 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				k.produce(keyed(0, c.records, c.keys)...)
				k.start(parallel.Config{Concurrency: 1, Handler: j.handler(emitReceiptAfter(c.call))})
				k.awaitCommit(0, int64(c.records))
				calls := j.all()[c.keys:] // the first writes wait for their topic
				last := len(calls) - 1
				wantWithin(t, "the worker's idle time", calls[last].at.Sub(calls[0].at)-time.Duration(last)*c.call, 0, c.idle)
			})
		})
	}
}
