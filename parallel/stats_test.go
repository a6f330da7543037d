package parallel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/parallel"
)

// startWithEveryWait leaves a member with records in every state, for 10 s. The
// first record has finished, and the second has failed twice.
func (k *cluster) startWithEveryWait(cfg parallel.Config) *member {
	k.t.Helper()
	k.refuseWrites(outTopic, kerr.NotEnoughReplicas, -1)
	cfg.DrainTimeout = time.Millisecond
	cfg.Backoff = func(attempt int, _ error) time.Duration { return time.Duration(attempt-1) * time.Minute }
	cfg.Limiter = rate.NewLimiter(rate.Every(time.Hour), 6)
	cfg.DueAt = func(r *kgo.Record) (due time.Time) {
		if r.Key[0] == 'd' {
			return time.Now().Add(20 * time.Second)
		}
		return due
	}
	cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
		switch r.Key[0] {
		case 'b':
			return errDeclined
		case 'f':
			return parallel.Permanent(errDeclined)
		case 'o':
			return parallel.Emit(ctx, &kgo.Record{Topic: outTopic, Value: make([]byte, 1000)})
		case 'r':
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	}
	m := k.start(cfg)
	k.produce(spelled("sbbbfordd")...)
	time.Sleep(time.Second)
	k.produce(spelled("tuvw")...)
	time.Sleep(time.Second)
	return m
}

func TestStatsSayWhatEveryRecordWaitsFor(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		m := k.startWithEveryWait(parallel.Config{})
		stats := m.Stats()
		p := stats.Partitions[0]
		waiting := parallel.Waiting{Lane: 3, Backoff: 1, Delay: 1, Token: 4, Output: 1, Failed: 1}
		wantIs(t, "waiting", stats.Waiting, waiting)
		wantIs(t, "waiting in the partition", p.Waiting, waiting)
		wantSame(t, "running and buffered", []int{stats.Running, p.Running, stats.BufferedRecords, p.BufferedRecords}, 1, 1, 12, 12)
		wantSame(t, "finished, failed attempts", []int64{stats.Finished, stats.FailedAttempts}, 1, 3)
		wantSame(t, "committed, end, lag", []int64{p.Committed, p.End, p.Lag}, 1, 13, 12)
		wantSame(t, "bytes of input, and with output", []int64{p.BufferedBytes, stats.BufferedBytes}, 24, 2176)
		wantIs(t, "metadata bytes", p.MetadataBytes, len(k.committed(0).Metadata))
		wantWithin(t, "age", p.Oldest.Age, 1800*time.Millisecond, 2*time.Second)
		p.Oldest.Age = 0
		wantIs(t, "oldest", *p.Oldest, parallel.OldestRecord{Offset: 1, State: "backoff", Attempts: 2, LastError: "card declined", Behind: 2})
	})
}

func TestRecordsWaitForAWorkerWhenAllAreBusy(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("abcd")...)
		m := k.start(parallel.Config{Concurrency: 1, Handler: takeASecond})
		m.awaitOldest(1, "running")
		wantIs(t, "waiting", m.Stats().Waiting, parallel.Waiting{Worker: 2})
	})
}

// Dashboards read these names, so they are spelled out.
func TestTheJSONFormOfStats(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(spelled("aa")...)
		m := k.start(parallel.Config{Handler: rejectAll})
		m.awaitOldest(0, "failed")
		stats := m.Stats()
		stats.Partitions[0].Oldest.Age, stats.Partitions[0].MetadataBytes = time.Second, 7
		text, err := json.Marshal(stats)
		must(t, err)
		const waiting = `"waiting":{"lane":1,"backoff":0,"delay":0,"token":0,"limit":0,"window":0,"tenant":0,"worker":0,"output":0,"failed":1}`
		wantIs(t, "JSON", string(text), `{"group":"mailer","state":"running","lease_expired":false,"paused":false,"running":0,"concurrency":64,"window":64,"breaker_open":false,"limits":[],`+
			`"buffered_records":2,"buffered_bytes":4,`+waiting+`,"backlog":0,"backlog_age":0,"throttled":0,"parked_lanes":0,"parked_records":0,"down_tenants":0,"parked_tenants":0,`+
			`"finished":0,"failed_attempts":1,"dead_letters":0,"skipped":0,"replaced":0,"reread_bytes":0,"parked_lost":0,"cancelled_calls":0,"problems":[],`+
			`"routes":[{"topics":["orders"],"weight":1,"concurrency":0,"ordering":"key","key_func":false,"running":0,"window":64,"breaker_open":false,"buffered_records":2,"buffered_bytes":4,`+waiting+`,`+
			`"remaining":2,"backlog":0,"finished":0,"failed_attempts":1,"dead_letters":0,"skipped":0,"replaced":0,`+
			`"narrowed":false,"last_success":"0001-01-01T00:00:00Z","last_dead_letter":""}],`+
			`"partitions":[{"topic":"orders","partition":0,"route":0,"dead_letter_topic":"","committed":0,"end":2,"lag":2,"remaining":2,"not_due":0,"unfetched":0,"backlog":0,"backlog_age":0,"throttled":0,"running":0,`+waiting+`,`+
			`"buffered_records":2,"buffered_bytes":4,"metadata_bytes":7,"draining":false,"pause_reason":"","paused_for":0,"parked":null,`+
			`"oldest":{"offset":0,"state":"failed","age":1000000000,"attempts":1,"last_error":"card declined","behind":1,"keyless":false}}]}`)
	})
}

func TestAStuckRecordIsLoggedAtIntervalsAndNotOnEveryRetry(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("abbb")...)
		m := k.start(parallel.Config{Handler: j.handler(failAt(errDeclined, 1)), Backoff: func(int, error) time.Duration { return 100 * time.Millisecond }},
			kgo.FetchMaxWait(5*time.Second))
		time.Sleep(time.Minute)
		wantMentions(t, m.awaitLine("stuck"), "topic=orders", "partition=0", "offset=1", "age=", "attempts=", "behind=2", "card declined")
		time.Sleep(time.Minute)
		wantWithin(t, "attempts", len(j.at(1)), 1000, 1300)
		wantWithin(t, "lines about it", len(m.linesWith("card declined")), 3, 6)
	})
}

func TestAHandlerThatHangsIsLoggedAsStuckButABacklogIsNot(t *testing.T) {
	onFakeTime(t, 2, func(t *testing.T, k *cluster) {
		m := k.start(parallel.Config{MaxBufferedRecords: 20, Handler: func(ctx context.Context, r *kgo.Record) error {
			if r.Partition == 0 {
				time.Sleep(70 * time.Second)
			}
			return takeASecond(ctx, r)
		}}, kgo.FetchMaxWait(5*time.Second))
		time.Sleep(time.Second)
		k.produce(append(keyed(0, 1, 1), keyed(1, 100, 1)...)...)
		time.Sleep(75 * time.Second)
		wantMentions(t, m.awaitLine("stuck"), "partition=0", "offset=0", "state=running")
		wantSame(t, "lines about the partition that flows", m.linesWith("partition=1"))
	})
}

func TestAStuckKeyThatCannotBeParkedStallsOnlyAtALimitAndSaysWhy(t *testing.T) {
	for reason, c := range map[string]struct {
		cfg  parallel.Config
		text string
	}{
		"backpressure": {parallel.Config{MaxBufferedRecords: 10, MaxMetadataBytes: 100}, "the buffer is full, and the commit metadata has no room for more parked lanes"},
		"metadata":     {parallel.Config{MaxMetadataBytes: 100}, "the completed set is full, and the commit metadata has no room for more parked lanes"},
	} {
		t.Run(reason, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				const total, first = 4000, 7
				var served journal
				mended := time.Now().Add(20 * time.Second)
				c.cfg.Backoff = func(int, error) time.Duration { return time.Second }
				c.cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
					if string(r.Key) == "bad" && time.Now().Before(mended) {
						return errDeclined
					}
					served.note(ctx, r)
					return nil
				}
				m := k.start(c.cfg)
				random := rand.New(rand.NewPCG(1, 2))
				for i := range total / 100 {
					records := keyed(0, 100, 100)
					records[min(i, 1)*random.IntN(90)+first].Key = []byte("bad")
					k.produce(records...)
					time.Sleep(100 * time.Millisecond)
				}
				wantMentions(t, m.awaitLine(c.text), fmt.Sprint("offset=", first), "card declined")
				time.Sleep(5 * time.Second)
				p := m.partition(0)
				wantIs(t, "reason", p.PauseReason, reason)
				wantWithin(t, "paused for", p.PausedFor, 5*time.Second, 10*time.Second)
				wantSame(t, "oldest, commit, lag", []int64{p.Oldest.Offset, k.committed(0).At, p.Lag}, first, first, total-first)
				wantWithin(t, "served before the stall", served.count(), 500, 3500)

				k.awaitCommit(0, total)
				for i, offset := range served.sortedOffsets() {
					if offset != int64(i) {
						t.Fatalf("offset %d was skipped, or the one before it repeated", i)
					}
				}
				wantIs(t, "reason at the end", m.partition(0).PauseReason, "")
			})
		})
	}
}
