package parallel_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// firstWaits delays offset 0 by wait, and no other record.
func firstWaits(wait time.Duration) func(*kgo.Record) time.Time {
	return func(r *kgo.Record) (due time.Time) {
		if r.Offset == 0 {
			return r.Timestamp.Add(wait)
		}
		return due
	}
}

func TestDelayCountsFromTheTimestampOrElseTheFetch(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.start(parallel.Config{Delay: 2 * time.Second, Concurrency: 1, Handler: j.handler(handleNothing)})
		time.Sleep(time.Second)
		now := time.Now()
		cases := []struct {
			name      string
			timestamp time.Time
			wait      time.Duration
		}{
			{"now", now, 2 * time.Second},
			{"partly over", now.Add(-1500 * time.Millisecond), 500 * time.Millisecond},
			{"long past", now.Add(-time.Hour), 0},
			{"future", now.Add(time.Hour), 2 * time.Second},
			{"missing", time.UnixMilli(-1), 2 * time.Second},
		}
		for i, c := range cases {
			k.produce(&kgo.Record{Key: []byte(strconv.Itoa(i)), Timestamp: c.timestamp})
		}
		fetched := time.Since(now)
		k.awaitCommit(0, 5)
		for i, c := range cases {
			wantWithin(t, "wait with a timestamp that is "+c.name, j.at(int64(i))[0].at.Sub(now), c.wait, c.wait+fetched+time.Millisecond)
		}
	})
}

func TestAStreamOfDelayedRecordsIsNeverEarlyAndNotLate(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		var j journal
		m := k.start(parallel.Config{Delay: 2 * time.Second, Concurrency: 2, Handler: j.handler(handleNothing)})
		for i, r := range keyed(0, 300, 7) {
			r.Partition = int32(i % 2)
			k.produce(r)
			time.Sleep(11 * time.Millisecond)
		}
		m.awaitFinished(300)
		for _, call := range j.all() {
			wantWithin(t, "time from the timestamp", call.at.Sub(call.records[0].Timestamp), 2*time.Second, 2*time.Second+time.Millisecond)
		}
	})
}

func TestAHalfHourWaitHoldsOnlyItsLane(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		var asked atomic.Int64
		waiting := spelled("aa")
		k.produce(waiting...)
		k.produce(keyed(0, 3000, 50)...)
		m := k.start(parallel.Config{
			MaxDelay: time.Hour, MaxBufferedRecords: 100, Concurrency: 1, CommitInterval: 20 * time.Second, Handler: j.handler(handleNothing),
			DueAt: func(r *kgo.Record) time.Time {
				asked.Add(1)
				return firstWaits(30 * time.Minute)(r)
			},
		}, kgo.FetchMaxWait(20*time.Second), kgo.HeartbeatInterval(10*time.Second))
		m.awaitFinished(3000)
		wantIs(t, "records behind it", m.awaitOldest(0, "delay").Behind, 1)
		wantIs(t, "commit", k.committed(0).At, 0)

		time.Sleep(30*time.Minute + 20*time.Second)
		k.awaitCommit(0, 3002)
		wantSame(t, "last calls", j.offsets()[3000:], 0, 1)
		wantIs(t, "wait", j.at(0)[0].at.Sub(waiting[0].Timestamp), 30*time.Minute)
		wantIs(t, "calls of DueAt", asked.Load(), 3002)
	})
}

func TestUnderPartitionOrderingADelayHoldsItsPartitionAndNoOther(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("abc")...)
		k.produce(&kgo.Record{Partition: 1, Timestamp: time.Now().Add(-time.Minute)}, &kgo.Record{Partition: 1})
		m := k.start(parallel.Config{Ordering: ordering.Partition, DueAt: firstWaits(3 * time.Second), Handler: j.handler(handleNothing)})
		k.awaitCommit(1, 2)
		wantIs(t, "records behind it", m.awaitOldest(0, "delay").Behind, 2)
		k.awaitCommit(0, 3)
		wantSame(t, "calls", j.offsets(), 0, 1, 0, 1, 2)
	})
}

func TestARevokeDoesNotWaitForDelayedRecordsAndEachRunsOnceWhenDue(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(append(keyed(0, 5, 2), keyed(1, 5, 2)...)...)
		began := time.Now()
		cfg := parallel.Config{Delay: 15 * time.Second, Handler: j.handler(handleNothing)}
		first := k.start(cfg)
		eventually(t, "the records to wait", func() bool { return first.Stats().BufferedRecords == 10 })
		second := k.start(cfg)
		eventually(t, "the second member to fetch", func() bool { return second.Stats().BufferedRecords == 5 })
		must(t, second.stop())
		eventually(t, "the records to come back", func() bool { return first.Stats().BufferedRecords == 10 })
		wantWithin(t, "time for both hand-overs", time.Since(began), 0, 5*time.Second)
		wantSame(t, "commits", []int64{k.committed(0).At, k.committed(1).At}, 0, 0)

		k.awaitCommit(0, 5)
		k.awaitCommit(1, 5)
		time.Sleep(5 * time.Second)
		wantIs(t, "calls", j.count(), 10)
		for _, call := range j.all() {
			wantIs(t, "time from the timestamp", call.at.Sub(call.records[0].Timestamp), 15*time.Second)
		}
	})
}

func TestARetryIsNotDelayedAgain(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(&kgo.Record{Timestamp: time.Now().Add(time.Hour)})
		k.start(parallel.Config{Delay: time.Second, Backoff: briefBackoff, Handler: j.handler(failUntil(2))})
		k.awaitCommit(0, 1)
		wantSame(t, "wait", j.gaps(), time.Millisecond)
	})
}

func TestADueAtThatIsTooFarOrPanicsFailsForGoodInLaneOrder(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("aaaaa")...)
		m := k.start(parallel.Config{
			MaxDelay: 2 * time.Second, DeadLetterTopic: deadTopic,
			Handler: j.handler(handleNothing),
			DueAt: func(r *kgo.Record) time.Time {
				// Offset 4 panics.
				return []time.Time{
					time.Now().Add(2 * time.Second), time.Now().Add(2*time.Second + time.Millisecond), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), time.Unix(0, 0),
				}[r.Offset]
			},
		})
		m.awaitOldest(0, "delay")
		k.wantValues(deadTopic)
		k.awaitCommit(0, 5)
		wantSame(t, "calls", j.offsets(), 0, 3)
		letters := k.contents(deadTopic)
		if wantSame(t, "dead letters", valuesOf(letters), "1", "2", "4"); !t.Failed() {
			wantMentions(t, headerOf(letters[0], parallel.HeaderError), "MaxDelay", "scheduler")
			wantMentions(t, headerOf(letters[2], parallel.HeaderError), "panic", "DueAt")
		}
	})
}
