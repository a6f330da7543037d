package parallel_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// The consumer can do 10 records a second and gets 11, behind a backlog of two seconds.
func TestABusyKeyRunsAsOftenAsAKeyThatWaitsItsTurn(t *testing.T) {
	const call = 100 * time.Millisecond
	for name, cfg := range map[string]parallel.Config{
		"by key":       {Concurrency: 1, Handler: taking(call)},
		"by partition": {Ordering: ordering.Partition, Handler: taking(call)},
		"at a limit":   {Limits: []parallel.Limit{{Name: "tenant", Rate: 10, Key: func(*kgo.Record) string { return "one" }}}, Handler: handleNothing},
		"in batches": {Concurrency: 1, Ordering: ordering.Partition, BatchSize: 2, BatchHandler: func(_ context.Context, batch []*kgo.Record) error {
			time.Sleep(time.Duration(len(batch)) * call)
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				if cfg.LatestOnly, cfg.CommitInterval = true, time.Second; cfg.Handler != nil {
					cfg.Handler = j.handler(cfg.Handler)
				} else {
					cfg.BatchHandler = j.batchHandler(cfg.BatchHandler)
				}
				k.produce(keyed(0, 20, 20)...)
				k.start(cfg)
				var written []*kgo.Record
				for i := range 100 {
					written = append(written, &kgo.Record{Key: []byte("busy")})
					for n := range 2 + i%5/4 {
						written = append(written, &kgo.Record{Key: fmt.Append(nil, i, "-", n)})
					}
					k.produce(written[len(written)-3-i%5/4:]...)
					time.Sleep(2 * call)
				}
				calls := 0
				for _, e := range j.all() {
					for _, r := range e.records {
						if string(r.Key) == "busy" {
							calls++
						}
					}
				}
				// A turn takes from 2 s to 4 s, and the first two show that the key is put off.
				wantWithin(t, "calls of the busy key in 20 s", calls, 4, 9)
				k.awaitCommit(0, int64(20+len(written)))
				wantEachKeyToAscendTo(t, &j, written)
			})
		})
	}
}

func TestABurstOfUpdatesFarBeyondTheBufferTakesFewCalls(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("a")...)
		k.start(parallel.Config{LatestOnly: true, Concurrency: 1, MaxBufferedRecords: 200, CommitInterval: time.Second, Handler: j.handler(taking(50 * time.Millisecond))},
			kgo.FetchMaxPartitionBytes(1))
		k.awaitCommit(0, 1)
		for range 40 {
			k.produce(keyed(0, 100, 50)...)
		}
		k.awaitCommit(0, 4001)
		wantWithin(t, "calls for 50 keys and 20 buffers", j.count(), 50, 150)
	})
}
