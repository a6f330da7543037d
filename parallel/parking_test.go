package parallel_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/parallel"
)

// The usual topic of these tests: one record in five belongs to the broken key.
const (
	parkingRecords = 1500
	parkingBroken  = parkingRecords / 5
	parkingHealthy = parkingRecords - parkingBroken
)

// withBrokenKeys returns n records, of which every fifth goes round that many broken keys.
func withBrokenKeys(n, keys int) []*kgo.Record {
	records := keyed(0, n, 300)
	for i := 0; i < n; i += 5 {
		records[i].Key = fmt.Appendf(nil, "broken%d", i/5%keys)
	}
	return records
}

// tenants is a downstream that fails the broken keys until it is mended.
type tenants struct {
	mended atomic.Bool
	mu     sync.Mutex
	served map[string][]int64 // by key
}

func (d *tenants) handle(_ context.Context, r *kgo.Record) error {
	if strings.HasPrefix(string(r.Key), "broken") && !d.mended.Load() {
		return errDeclined
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.served == nil {
		d.served = map[string][]int64{}
	}
	d.served[string(r.Key)] = append(d.served[string(r.Key)], r.Offset)
	return nil
}

func (d *tenants) config() parallel.Config {
	return parallel.Config{
		Handler: d.handle, MaxBufferedRecords: 100, CommitInterval: 200 * time.Millisecond,
		Backoff: func(int, error) time.Duration { return 200 * time.Millisecond },
	}
}

// wantServed checks that each of the records was served once, in the order of its key.
func (d *tenants) wantServed(t *testing.T, records []*kgo.Record) {
	t.Helper()
	want := map[string][]int64{}
	for _, r := range records {
		want[string(r.Key)] = append(want[string(r.Key)], r.Offset)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	wantIs(t, "keys served", len(d.served), len(want))
	for key, offsets := range want {
		wantSame(t, "offsets of "+key, d.served[key], offsets...)
	}
}

// awaitParked waits until so many records are finished and so many parked.
func (m *member) awaitParked(finished, parked int64) parallel.Stats {
	m.t.Helper()
	return m.awaitStats(fmt.Sprintf("%d finished and %d parked records", finished, parked), func(s parallel.Stats) bool {
		return s.Finished == finished && s.ParkedRecords == parked
	})
}

func TestAStuckKeyIsParkedSlowsNobodyAndCatchesUpInOrder(t *testing.T) {
	for _, batches := range []bool{false, true} {
		t.Run(fmt.Sprint("batches=", batches), func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var d tenants
				records, meters, cfg := withBrokenKeys(parkingRecords, 1), newMetering(), d.config()
				if cfg.MeterProvider = meters.provider; batches {
					cfg.Handler, cfg.BatchHandler = nil, namingFailures(d.handle)
				}
				m := k.start(cfg, k.backlog(50, records))
				s := m.awaitParked(parkingHealthy, parkingBroken)
				time.Sleep(10 * time.Second)
				p := m.partition(0)
				wantWithin(t, "records in memory", m.Stats().BufferedRecords, 1, 50)
				wantSame(t, "lanes, commit, lag, true lag, behind", []int64{int64(s.ParkedLanes), p.Committed, p.Lag, p.Remaining, int64(p.Oldest.Behind)},
					1, 0, parkingRecords, parkingBroken, parkingBroken-1)
				wantWithin(t, "age", p.Parked.OldestAge, 10*time.Second, 20*time.Second)
				wantIs(t, "bytes read again while it is stuck", m.Stats().RereadBytes, 0)
				wantIs(t, "the gauge", meters.read(t).sum("sluice.partition.parked.records"), parkingBroken)

				report, err := parallel.Inspect(t.Context(), k.admin, group)
				must(t, err)
				wantIs(t, "what remains, from outside", report.Remaining, parkingBroken)
				wantSame(t, "parked lanes, from outside", report.Partitions[0].Parked, parallel.ParkedLane{Records: parkingBroken})
				wantIs(t, "failing records, from outside", len(report.Partitions[0].Failing), 1)

				d.mended.Store(true)
				k.awaitCommit(0, parkingRecords)
				d.wantServed(t, records)
				wantIs(t, "parked lanes at the end", m.Stats().ParkedLanes, 0)
				wantIs(t, "the counter", meters.read(t).sum("sluice.reread.size"), float64(m.Stats().RereadBytes))
				stored, err := commit.Decode(k.committed(0).Metadata)
				must(t, err)
				wantIs(t, "lanes and notes in the last commit", len(stored.Parked.Lanes)+len(stored.Notes), 0)
			})
		})
	}
}

// namingFailures fails single records of a batch, and leaves the rest of their lanes alone.
func namingFailures(handler parallel.Handler) parallel.BatchHandler {
	return func(ctx context.Context, batch []*kgo.Record) error {
		failures, stopped := parallel.BatchErrors{}, map[string]bool{}
		for i, r := range batch {
			if !stopped[string(r.Key)] {
				failures[i] = handler(ctx, r)
				stopped[string(r.Key)] = failures[i] != nil
			}
		}
		return failures
	}
}

func TestANewOwnerGoesOnAboveParkedLanesAndRepeatsNothing(t *testing.T) {
	forEachProtocolOnFakeTime(t, 1, func(t *testing.T, k *cluster, protocol groupProtocol) {
		var d tenants
		records := withBrokenKeys(parkingRecords+500, 3)
		oneBatch := k.backlog(50, records[:parkingRecords])
		first := k.start(d.config(), oneBatch, protocol.option)
		first.awaitParked(parkingHealthy, parkingBroken)
		var polled polledRecords
		second := k.start(d.config(), oneBatch, protocol.option, kgo.WithHooks(&polled))
		must(t, first.stop())

		k.backlog(50, records[parkingRecords:])
		s := second.awaitParked(400, parkingBroken+100)
		wantWithin(t, "records polled", polled.Load(), 500, 800)
		wantWithin(t, "bytes read again", s.RereadBytes, 1, 3000) // a batch for each lane at most
		d.mended.Store(true)
		k.awaitCommit(0, int64(len(records)))
		d.wantServed(t, records)
	})
}

// polledRecords counts what the consuming client reads.
type polledRecords struct{ atomic.Int64 }

func (p *polledRecords) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	p.Add(int64(m.NumRecords))
}

func TestParkedRecordsKeepExactlyOnceThroughARestart(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var d tenants
		records, cfg := withBrokenKeys(parkingRecords, 2), d.config()
		cfg.TransactionalIDPrefix, cfg.Handler = "billing", func(ctx context.Context, r *kgo.Record) error {
			if err := d.handle(ctx, r); err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
			return emitReceipt(ctx, r)
		}
		oneBatch := k.backlog(50, records)
		m := k.start(cfg, oneBatch)
		m.awaitParked(parkingHealthy, parkingBroken)
		d.mended.Store(true)
		m.awaitFinished(parkingHealthy + 50)
		must(t, m.stop())
		wantWithin(t, "the commit while the lanes catch up", k.committed(0).At, 1, parkingRecords-1)

		k.start(cfg, oneBatch)
		k.awaitCommit(0, parkingRecords)
		k.wantOneReceiptEach(records)
	})
}

func TestAKeyFuncThatChangesBesideParkedLanesLosesNothing(t *testing.T) {
	same := func(r *kgo.Record) []byte { return r.Key }
	other := func(r *kgo.Record) []byte { return append([]byte("new "), r.Key...) }
	// It agrees with same on the head of the parked lane.
	sly := func(r *kgo.Record) []byte {
		return fmt.Append(slices.Clone(r.Key), strings.Repeat("!", int(r.Offset/1000)))
	}
	for name, c := range map[string]struct {
		before, after func(*kgo.Record) []byte
		replays       bool
	}{
		"kept": {same, same, false}, "added": {nil, other, true}, "removed": {other, nil, true},
		"changed": {same, other, true}, "changed for later records": {same, sly, true},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var d tenants
				records, cfg := withBrokenKeys(parkingRecords, 1), d.config()
				oneBatch := k.backlog(50, records)
				cfg.KeyFunc = c.before
				m := k.start(cfg, oneBatch)
				m.awaitParked(parkingHealthy, parkingBroken)
				must(t, m.stop())

				d.mended.Store(true)
				if cfg.KeyFunc = c.after; c.replays {
					d.served = nil
				}
				m = k.start(cfg, oneBatch)
				k.awaitCommit(0, parkingRecords)
				must(t, m.stop())
				wantIs(t, "replayed", len(m.linesWith("no longer match the log")) > 0, c.replays)
				for _, offsets := range d.served {
					if name == "changed for later records" {
						slices.Sort(offsets) // one key is two lanes
					}
				}
				d.wantServed(t, records)
			})
		})
	}
}

func TestNothingIsParkedWhereAKeyFuncCouldNotBeChecked(t *testing.T) {
	for _, obstacle := range []string{"transactions", "compacted"} {
		t.Run(obstacle, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var d tenants
				cfg := d.config()
				if cfg.KeyFunc = func(r *kgo.Record) []byte { return r.Key }; obstacle == "transactions" {
					cfg.TransactionalIDPrefix = "billing"
				} else {
					k.setTopicConfig("cleanup.policy", "compact,delete")
				}
				m := k.start(cfg, k.backlog(50, withBrokenKeys(parkingRecords, 1)))
				m.awaitLine("the buffer is full", "not parked", obstacle)
				wantIs(t, "parked lanes", m.Stats().ParkedLanes, 0)
				wantMentions(t, m.partition(0).Parked.Obstacle, obstacle)
				wantMentions(t, m.awaitStopped().Error, obstacle)
			})
		})
	}
}

func TestAPartitionThatCannotParkItsStuckRecordsIsAProblemWithACure(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var d tenants
		cfg := d.config()
		cfg.MaxMetadataBytes, cfg.DisableBreaker = 80, true
		m := k.start(cfg, k.backlog(50, withBrokenKeys(parkingRecords, parkingBroken)))
		wantMentions(t, m.awaitStopped().Error, "share no key or tenant", "TenantHeader", "RetryFor", errDeclined.Error())
		d.mended.Store(true)
		m.awaitStats("the end of the problem", func(s parallel.Stats) bool { return s.Finished == parkingRecords && len(s.Problems) == 0 })
	})
}

func TestAPartitionWhoseBufferIsFullOfStuckKeysIsAProblemToo(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		m := k.start(parallel.Config{MaxBufferedRecords: 100, Handler: func(_ context.Context, r *kgo.Record) error {
			return map[bool]error{true: errDeclined}[r.Offset%4 == 0]
		}}, k.backlog(20, keyed(0, 2000, 2000)))
		wantMentions(t, m.awaitStopped().Error, "share no key or tenant", errDeclined.Error())
	})
}

func (m *member) awaitStopped() parallel.Problem {
	m.t.Helper()
	isIt := func(p parallel.Problem) bool { return p.Subject == "stopped partitions" }
	s := m.awaitStats("a stopped partition", func(s parallel.Stats) bool { return slices.ContainsFunc(s.Problems, isIt) })
	return s.Problems[slices.IndexFunc(s.Problems, isIt)]
}

func (k *cluster) setTopicConfig(name, value string) {
	k.t.Helper()
	answers, err := k.admin.AlterTopicConfigs(k.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	must(k.t, err)
	must(k.t, answers[0].Err)
}

func TestAbortedRecordsDoNotComeBackWithAParkedLane(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var d tenants
		var kept []*kgo.Record
		producer := k.newClient(kgo.TransactionalID("source"))
		for i, batch := range slices.Collect(slices.Chunk(withBrokenKeys(2*parkingRecords, 1), 50)) {
			must(t, producer.BeginTransaction())
			must(t, producer.ProduceSync(t.Context(), batch...).FirstErr())
			must(t, producer.EndTransaction(t.Context(), kgo.TransactionEndTry(i%2 == 1)))
			if i%2 == 1 {
				kept = append(kept, batch...)
			}
		}
		m := k.start(d.config())
		m.awaitParked(parkingHealthy, parkingBroken)
		must(t, m.stop())
		d.mended.Store(true)
		k.start(d.config())
		k.awaitCommit(0, kept[len(kept)-1].Offset+2)
		d.wantServed(t, kept)
	})
}

func TestParkedRecordsAreWarnedOfBeforeRetentionAndCountedIfDeleted(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var d tenants
		k.setTopicConfig("retention.ms", "60000")
		records, cfg := withBrokenKeys(parkingRecords, 1), d.config()
		m := k.start(cfg, k.backlog(50, records))
		m.awaitParked(parkingHealthy, parkingBroken)
		time.Sleep(20 * time.Second)
		wantIs(t, "problems at a third of the retention", len(m.Stats().Problems), 0)
		m.awaitProblem("retention", "300 parked records")
		wantWithin(t, "retention used", m.partition(0).Parked.RetentionUsed, 0.5, 0.6)

		inMemory := int64(m.Stats().BufferedRecords)
		must(t, k.DeleteRecords(topic, 0, 1000))
		m.awaitLine("parked records were deleted", fmt.Sprint("records=", 200-inMemory), "below=1000")
		d.mended.Store(true)
		k.awaitCommit(0, parkingRecords)
		wantIs(t, "lost", m.Stats().ParkedLost, 200-inMemory)
		d.wantServed(t, slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Offset%5 == 0 && 5*inMemory <= r.Offset && r.Offset < 1000 }))
		m.awaitNoProblem()
	})
}

func TestAReadThatFailsHoldsOnlyTheParkedLaneAndIsReported(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var d tenants
		records := withBrokenKeys(parkingRecords+500, 1)
		m := k.start(d.config(), k.backlog(50, records[:parkingRecords]))
		m.awaitParked(parkingHealthy, parkingBroken)
		fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: topic, Err: kerr.KafkaStorageError, Count: -1, When: isSecondRead})
		d.mended.Store(true)
		m.awaitProblem("parked records of orders/0", "KAFKA_STORAGE_ERROR")
		before := m.Stats().Finished
		k.backlog(50, records[parkingRecords:])
		m.awaitFinished(before + 400)
		fault.Remove()
		k.awaitCommit(0, int64(len(records)))
		d.wantServed(t, records)
		m.awaitNoProblem()
	})
}

func TestARetryAfterAndTheTimeFailingSurviveADeployAndABackoffDoesNot(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("ab")...)
		began := time.Now()
		m := k.start(parallel.Config{Backoff: func(attempt int, _ error) time.Duration { return time.Duration(attempt*attempt) * 6 * time.Second },
			Handler: func(_ context.Context, r *kgo.Record) error {
				if r.Offset == 0 {
					return errDeclined
				}
				return parallel.RetryAfter(40*time.Second, errDeclined)
			}})
		time.Sleep(10 * time.Second)
		must(t, m.stop())

		var j journal
		m = k.start(parallel.Config{Handler: j.handler(failAt(errDeclined, 0)), Backoff: func(int, error) time.Duration { return time.Hour }})
		wantIs(t, "attempts shown", m.awaitOldest(0, "backoff").Attempts, 3)
		wantSame(t, "attempts given to the handler", j.attemptsAt(0), 1)
		wantWithin(t, "the first retry", j.at(0)[0].at.Sub(began), 10*time.Second, 12*time.Second)
		m.awaitFinished(1)
		wantWithin(t, "the call that was asked to wait", j.at(1)[0].at.Sub(began), 40*time.Second, 42*time.Second)
		report, err := parallel.Inspect(t.Context(), k.admin, group)
		must(t, err)
		wantWithin(t, "failing since", report.Partitions[0].Failing[0].Since.Sub(began), 0, 2*time.Second)
	})
}
