package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// BenchmarkARecordFromFetchToFinish is the engine's cost for each record, with 64 calls under way
// or with one worker that has streaks.
func BenchmarkARecordFromFetchToFinish(b *testing.B) {
	b.Run("calls", func(b *testing.B) { benchmarkRecords(b, 64, 0) })
	b.Run("streaks", func(b *testing.B) { benchmarkRecords(b, 1, time.Microsecond) })
}

func benchmarkRecords(b *testing.B, workers int, quick time.Duration) {
	const fetch = 1000
	e := newEngine(Config{
		Concurrency: workers, QuickCall: quick, MaxBufferedRecords: 1 << 20, MaxBufferedBytes: 1 << 30,
		MaxMetadataBytes: roomyMetadata, CommitInterval: time.Hour,
	})
	e.Activate(0, engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Epoch: commit.NoEpoch}})
	plan, _ := e.PlanCommit(0)
	e.Committed(0, plan, time.Hour)
	calls, record, now := make([]engine.Call, workers), &kgo.Record{}, time.Duration(0)
	for next := int64(0); next < int64(b.N); {
		entries := make([]engine.Entry, fetch)
		for i := range entries {
			entries[i] = engine.Entry{Offset: next, Lane: ordering.Lane(next % 5000), Record: engine.Record{Kafka: record}}
			next++
		}
		e.Fetched(now, engine.Fetch{TopicPartition: partition(0), Entries: entries, End: next})
		for started := 1; started > 0; {
			for started = 0; started < workers && e.Start(now, &calls[started]); {
				started++
			}
			for i := range started {
				for now += 10; calls[i].Next(now); {
					now += 10
				}
				e.Return(now, &calls[i], engine.Result{})
				e.Signals()
			}
		}
	}
	if finished := e.Stats(now).Finished; finished < int64(b.N) {
		b.Fatalf("%d of %d records are finished", finished, b.N)
	}
}
