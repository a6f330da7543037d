package parallel_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// wantEachKeyToAscendTo checks that no key's calls go back, and that they end at
// its last record.
func wantEachKeyToAscendTo(t *testing.T, j *journal, written []*kgo.Record) {
	t.Helper()
	ran, last := map[string]int64{}, map[string]int64{}
	for _, call := range j.all() {
		for _, r := range call.records {
			if r.Offset < ran[string(r.Key)] {
				t.Fatalf("offset %d of key %s ran after %d", r.Offset, r.Key, ran[string(r.Key)])
			}
			ran[string(r.Key)] = r.Offset
		}
	}
	for _, r := range written {
		last[string(r.Key)] = r.Offset
	}
	for key, offset := range last {
		wantIs(t, "last call of key "+key, ran[key], offset)
	}
}

func TestABacklogOfUpdatesTakesOneCallForEachKey(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		records := keyed(0, 100_000, 100)
		k.produce(records...)
		m := k.start(parallel.Config{LatestOnly: true, Handler: j.handler(handleNothing)}, kgo.FetchMaxPartitionBytes(16<<10))
		k.awaitCommit(0, 100_000)
		wantIs(t, "calls", j.count(), 100)
		wantEachKeyToAscendTo(t, &j, records)
		s := m.Stats()
		wantSame(t, "replaced and finished", []int64{s.Replaced, s.Finished}, 99_900, 100_000)
	})
}

func TestReadingAheadGoesOnWhileReplacedRecordsCanMakeRoom(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("a" + strings.Repeat("b", 100))...) // one fetch, which overfills the buffer
		k.produce(spelled("a")...)
		k.start(parallel.Config{LatestOnly: true, Concurrency: 1, MaxBufferedRecords: 20, Handler: j.handler(handleNothing)}, kgo.FetchMaxPartitionBytes(1))
		k.awaitCommit(0, 102)
		wantSame(t, "offsets", j.sortedOffsets(), 100, 101)
	})
}

func TestOnlyRecordsWithTheSameRecordKeyReplaceEachOther(t *testing.T) {
	for name, cfg := range map[string]parallel.Config{
		"by key":       {},
		"by partition": {Ordering: ordering.Partition},
		"in one lane":  {KeyFunc: func(*kgo.Record) []byte { return []byte("tenant") }},
		"in many":      {KeyFunc: func(r *kgo.Record) []byte { return r.Value }},
		"transactions": {TransactionalIDPrefix: "state"},
	} {
		for _, batches := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,batches=%t", name, batches), func(t *testing.T) {
				onFakeTime(t, 1, func(t *testing.T, k *cluster) {
					var j journal
					records := spelled("cab---ab-a")
					records[3].Key, records[4].Key, records[5].Key, records[8].Key = nil, nil, []byte{}, []byte{}
					k.produce(records...)
					cfg := cfg
					if cfg.LatestOnly = true; batches {
						cfg.BatchHandler = j.batchHandler(func(context.Context, []*kgo.Record) error { return nil })
					} else {
						cfg.Handler = j.handler(handleNothing)
					}
					k.start(cfg).awaitFinished(10)
					wantSame(t, "calls", j.sortedOffsets(), 0, 3, 4, 5, 7, 8, 9)
					if batches && name == "in one lane" {
						wantIs(t, "batches, since a lane that can be parked finishes in order", j.count(), 3)
					} else if batches {
						wantIs(t, "batches", j.count(), 1)
					}
				})
			})
		}
	}
}

func TestLatestOnlyIsRefusedWithoutAnOrder(t *testing.T) {
	_, err := parallel.New(parallel.Config{Group: group, Topics: []string{topic}, Handler: handleNothing, LatestOnly: true, Ordering: ordering.Unordered},
		kgo.SeedBrokers("localhost:1"))
	wantErrorWith(t, err, "Config.LatestOnly", "ordering.Unordered")
}

func TestARunningCallIsNotReplacedAndTheRecordsBehindItAre(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		p := newPuppet(t, holdOffsets(0))
		k.produce(spelled("a")...)
		k.start(parallel.Config{LatestOnly: true, Handler: p.handle})
		call := p.await(0, 0)
		k.produce(spelled("aaa")...)
		time.Sleep(time.Second)
		must(t, call.ctx.Err())
		k.wantCommit(0, 0)
		call.finish()
		k.awaitCommit(0, 4)
		p.wantRan(0, 0, 3)
	})
}

func TestAFailingRecordGivesWayToItsSuccessor(t *testing.T) {
	for name, c := range map[string]struct {
		err         error
		deadLetters string
		readFirst   bool // the successor is read during the call
		wait        time.Duration
	}{
		"in its backoff":            {err: errDeclined},
		"after it failed for good":  {err: parallel.Permanent(errDeclined)},
		"as it fails":               {err: errDeclined, readFirst: true},
		"in place of a dead letter": {err: parallel.Permanent(errDeclined), deadLetters: deadTopic, readFirst: true},
		"after its RetryAfter":      {err: parallel.RetryAfter(10*time.Second, nil), wait: 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				p := newPuppet(t, holdOffsets(0))
				k.produce(spelled("a")...)
				m := k.start(parallel.Config{
					LatestOnly: true, Handler: p.handle, DeadLetterTopic: c.deadLetters, Backoff: func(int, error) time.Duration { return time.Hour },
				})
				call := p.await(0, 0)
				steps := []func(){func() { call.verdict <- c.err }, func() { k.produce(spelled("a")...) }}
				if c.readFirst {
					steps[0], steps[1] = steps[1], steps[0]
				}
				steps[0]()
				time.Sleep(time.Second)
				steps[1]()
				began := time.Now()
				k.awaitCommit(0, 2)
				wantWithin(t, "wait of the successor", time.Since(began), c.wait, c.wait+200*time.Millisecond)
				p.wantRan(0, 0, 1)
				s := m.Stats()
				wantSame(t, "replaced and dead letters", []int64{s.Replaced, s.DeadLetters}, 1, 0)
			})
		})
	}
}

func TestARecordThatWaitsForALimitIsReplaced(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		limit := parallel.Limit{Name: "key", Rate: 0.1, Key: func(r *kgo.Record) string { return string(r.Key) }}
		k.start(parallel.Config{LatestOnly: true, Limits: []parallel.Limit{limit}, Handler: j.handler(handleNothing)})
		for range 4 {
			k.produce(spelled("a")...)
			time.Sleep(2 * time.Second)
		}
		k.awaitCommit(0, 4)
		wantSame(t, "calls", j.offsets(), 0, 3)
	})
}

func TestABatchHasTheLatestOfAKeyThatIsWrittenWhileItFills(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.start(parallel.Config{LatestOnly: true, BatchWait: time.Second, BatchHandler: j.batchHandler(func(context.Context, []*kgo.Record) error { return nil })}).awaitOwned(1)
		time.Sleep(time.Second)
		for range 8 {
			k.produce(spelled("a")...)
			time.Sleep(300 * time.Millisecond)
		}
		k.awaitCommit(0, 8)
		wantSame(t, "calls", j.offsets(), 3, 7)
	})
}

func TestTheLastUpdateRunsThroughParkingAndAHandOver(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		var stuck sync.Once
		cfg := parallel.Config{LatestOnly: true, MaxBufferedRecords: 200, Handler: j.handler(func(_ context.Context, r *kgo.Record) (err error) {
			if time.Sleep(time.Millisecond); r.Offset == 0 {
				stuck.Do(func() { err = parallel.RetryAfter(20*time.Second, nil) })
			}
			return err
		})}
		records := spelled("h")
		k.produce(records...)
		first := k.start(cfg, kgo.FetchMaxPartitionBytes(1000))
		first.awaitOldest(0, "backoff")
		random := rand.New(rand.NewPCG(1, 2))
		for range 40 {
			some := keyed(0, 50, 50)
			for _, r := range some {
				if random.IntN(2) == 0 {
					r.Key = []byte("h")
				}
			}
			k.produce(some...)
			records = append(records, some...)
		}
		first.awaitStats("the key to be parked", func(s parallel.Stats) bool { return s.ParkedRecords > 900 })
		must(t, first.stop())
		second := k.start(cfg)
		k.awaitCommit(0, int64(len(records)))
		wantEachKeyToAscendTo(t, &j, records)
		wantWithin(t, "parked records that were replaced", second.Stats().Replaced, 850, 1100)
	})
}

func TestAJobRunsEachKeyBeforeItStopsAlthoughUpdatesGoOn(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(keyed(0, 30, 10)...)
		m := k.start(parallel.Config{LatestOnly: true, StopAtEnd: true, Concurrency: 1, Handler: j.handler(taking(100 * time.Millisecond))})
		eventually(t, "the first call", func() bool { return j.count() > 0 })
		k.keepWriting(m, 10)
		must(t, m.wait())
		wantSame(t, "first calls", j.offsets()[:min(10, j.count())], offsetsIn(20, 30)...)
	})
}
