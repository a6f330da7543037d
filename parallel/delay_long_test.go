package parallel_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

func TestALongDelayKeepsItsRecordsInTheLogAndRaisesNoAlertThroughADeploy(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		const delay, batches, batch = 10 * time.Minute, 30, 50
		var j journal
		cfg := parallel.Config{Delay: delay, MaxBufferedRecords: 100, CommitInterval: 10 * time.Second, Handler: j.handler(handleNothing)}
		opts := append([]kgo.Opt{kgo.FetchMaxPartitionBytes(1000)}, unhurried...)
		for i := range batches {
			k.produce(keyed(int32(i%2), batch, 3)...)
			time.Sleep(time.Second)
		}
		first := k.start(cfg, opts...)
		time.Sleep(delay * 2 / 3)

		s := first.Stats()
		wantWithin(t, "buffered records", s.BufferedRecords, 1, 4*batch)
		wantIs(t, "problems", len(s.Problems)+s.ParkedLanes, 0)
		for _, p := range s.Partitions {
			wantIs(t, "pause", p.PauseReason, "")
			wantIs(t, "age of the oldest", p.Oldest.Age, 0)
			wantIs(t, "records that are not due", p.NotDue, batches*batch/2)
		}
		must(t, first.Health())
		must(t, first.stop())
		second := k.start(cfg, opts...)
		time.Sleep(delay / 2)

		wantIs(t, "calls", j.count(), batches*batch)
		for _, call := range j.all() {
			wantWithin(t, "time from the timestamp", call.at.Sub(call.records[0].Timestamp), delay, delay+time.Millisecond)
		}
		wantSame(t, "warnings", append(first.linesWith("WARN"), second.linesWith("WARN")...))
	})
}

func TestADelayPastHalfOfTheRetentionIsAProblem(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		keep := func(d time.Duration) {
			_, err := k.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new(fmt.Sprint(d.Milliseconds()))}}, topic)
			must(t, err)
		}
		keep(47 * time.Hour)
		m := k.start(parallel.Config{Delay: 24 * time.Hour, Handler: handleNothing})
		m.awaitProblem("retention of orders", "24h", "47h", "retention.ms", "172800000")
		keep(48 * time.Hour)
		m.awaitNoProblem()
	})
}

func TestRetryTopicsTakeFailuresOutOfTheWayAndTryThemAgainLater(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const records, soon, later = 10_000, "orders.retry-1m", "orders.retry-5m"
		k.addTopics(soon, later)
		k.produce(keyed(0, records, records)...)
		began := time.Now()
		var done atomic.Int64
		// One in a hundred fails for six minutes, so all fail in the first retry topic. The first fails for ever.
		handle := func(_ context.Context, r *kgo.Record) error {
			origin, _ := parallel.Origin(r)
			if origin.Offset == 0 || origin.Offset%100 == 0 && time.Since(began) < 6*time.Minute {
				return fmt.Errorf("no luck with %d", origin.Offset)
			}
			done.Add(1)
			return nil
		}
		m := k.start(parallel.Config{Topics: []string{}, MaxBufferedRecords: 120, CommitInterval: 10 * time.Second, Routes: []parallel.Route{
			{Topics: []string{topic}, Handler: handle, MaxAttempts: 3, DeadLetterTopic: soon},
			{Topics: []string{soon}, Handler: handle, Delay: time.Minute, MaxAttempts: 1, DisableBreaker: true, DeadLetterTopic: later},
			{Topics: []string{later}, Handler: handle, Delay: 5 * time.Minute, MaxAttempts: 1, DisableBreaker: true, DeadLetterTopic: deadTopic},
		}}, unhurried...)
		k.awaitCommit(0, records)
		wantIs(t, "records done at once", done.Load(), records*99/100)
		time.Sleep(2 * time.Minute)
		wantIs(t, "records in the second retry topic", len(k.contents(later)), records/100)
		time.Sleep(5 * time.Minute)
		wantIs(t, "records done in the end", done.Load(), records-1)
		k.wantValues(deadTopic, "0")
		wantSame(t, "lines about stuck records", m.linesWith("stuck"))
		wantSame(t, "lines that promise a retry after the last attempt", m.linesWith("will be retried", soon))
	})
}

func TestOfALargeFetchADelayKeepsAShareOrTheNextMinuteAndSeldomFetchesTheRestAgain(t *testing.T) {
	const delay, records, share = 10 * time.Minute, 2000, 200
	for name, c := range map[string]struct {
		gap          time.Duration // between the records
		since        time.Duration // from the first record to the start
		buffer       int64
		held, copies int
	}{
		"due in minutes":                   {gap: 100 * time.Millisecond, since: 4 * time.Minute, held: share, copies: 4},
		"due in seconds":                   {gap: 10 * time.Millisecond, since: delay - 10*time.Second, held: records, copies: 1},
		"due in seconds, with little room": {gap: 10 * time.Millisecond, since: delay - 10*time.Second, buffer: smallBuffer, held: 900, copies: 2},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				writer := k.newClient(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ManualFlushing())
				first := time.Now().Add(-c.since)
				for i, r := range keyed(0, records, 7) {
					r.Value, r.Timestamp = make([]byte, 100), first.Add(time.Duration(i/100*100)*c.gap)
					writer.Produce(t.Context(), r, nil)
				}
				must(t, writer.Flush(t.Context()))
				var cost fetchCost
				var j journal
				m := k.start(parallel.Config{
					Delay: delay, MaxBufferedRecords: share, MaxBufferedBytes: c.buffer, CommitInterval: 10 * time.Second, Handler: j.handler(handleNothing),
				}, append([]kgo.Opt{kgo.WithHooks(&cost)}, unhurried...)...)
				time.Sleep(2 * time.Second)
				wantWithin(t, "buffered records", m.Stats().BufferedRecords, c.held-100, c.held+100)

				time.Sleep(time.Until(first.Add(delay + records*c.gap)))
				wantSame(t, "offsets", j.sortedOffsets(), offsetsIn(0, records)...)
				for _, call := range j.all() {
					wantWithin(t, "time from the timestamp", call.at.Sub(call.records[0].Timestamp), delay, delay+time.Millisecond)
				}
				wantWithin(t, "times that the log was fetched", int(cost.wire.Load()/(records*110)), 1, c.copies)
			})
		})
	}
}

func TestDueRecordsBehindACutFetchDoNotWaitForThoseThatFillOnlyPartOfTheShare(t *testing.T) {
	const share, soon, far, all = 200, 110, 146, 400
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(keyed(0, all, all)...)
		began := time.Now()
		var j journal
		k.start(parallel.Config{
			Ordering: ordering.Unordered, MaxBufferedRecords: share, MaxDelay: time.Hour, Handler: j.handler(handleNothing),
			DueAt: func(r *kgo.Record) time.Time {
				if soon <= r.Offset && r.Offset < soon+far {
					return began.Add(time.Hour)
				}
				return began.Add(5 * time.Second)
			},
		}, unhurried...)
		time.Sleep(20 * time.Second)
		wantIs(t, "calls", len(j.all()), all-far)
	})
}
