package engine_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/ordering"
)

func near(got, want float64) bool { return math.Abs(got-want) <= 0.02*want }

func costs(cost int) func(int) []limit.Charge {
	return func(int) []limit.Charge { return []limit.Charge{{Cost: cost}} }
}

func TestLimitsChargeRecordsOrCalls(t *testing.T) {
	for _, c := range []struct {
		spec      limit.Spec
		charges   func(int) []limit.Charge
		batchSize int
		want      float64 // records a second
	}{
		{limit.Spec{Rate: 50, Burst: 1}, nil, 0, 50},
		{limit.Spec{Rate: 50, Burst: 1}, nil, 10, 500},
		{limit.Spec{Calls: 2}, nil, 5, 500},
		{limit.Spec{Rate: 600, Burst: 30, Costed: true}, costs(3), 0, 200},
		{limit.Spec{Rate: 600, Burst: 30, Costed: true}, costs(3), 10, 200},
		{limit.Spec{Rate: 100, Burst: 1, Keyed: true}, costs(1), 10, 100},
		{limit.Spec{Calls: 2, Keyed: true}, costs(1), 0, 100},
	} {
		l := load{Config: Config{Limits: []limit.Spec{c.spec}, BatchSize: c.batchSize}, records: 6000, keys: 500, partitions: 2, handle: healthy, charges: c.charges}.start(t)
		rate := l.runUntil(time.Second).rate(10 * time.Second)
		if s := l.Stats(l.now); !near(rate, c.want) || s.Limits[0].Waiting == 0 {
			t.Errorf("%+v, batches of %d: %.0f records a second, want %.0f; Stats has %+v", c.spec, c.batchSize, rate, c.want, s.Limits)
		}
	}
}

func TestTenantAtItsLimitWaitsWithoutAWorker(t *testing.T) {
	specs := []limit.Spec{{Name: "tenant", Rate: 5, Burst: 1, Keyed: true}, {Name: "all", Rate: 1000, Burst: 10, Costed: true}}
	l := load{Config: Config{Limits: specs}, records: 4000, keys: endless, handle: healthy, charges: func(id int) []limit.Charge {
		return []limit.Charge{{Key: strconv.Itoa(max(id, 2999)), Cost: 1}, {Cost: 1}}
	}}.start(t)
	s := l.runUntil(1100 * ms).Stats(l.now)
	if s.Finished < 1000 || s.Finished > 1007 || s.Counts[engine.WaitLimit] < 2990 || s.Limits[0].Waiting < 2990 || s.Limits[1].Waiting > 0 {
		t.Errorf("%d records finished, want the 1000 of other tenants and 6 more; the counts are %v and the limits %+v", s.Finished, s.Counts, s.Limits)
	}
	l.Revoke(l.now, l.Owned(), errRevoked)
	if waiting, keys := l.Stats(l.now).Limits[0].Waiting, l.runUntil(5 * time.Second).Stats(l.now).Limits[0].Keys; waiting+keys > 0 {
		t.Errorf("after a revoke the limit keeps %d records and %d keys", waiting, keys)
	}
}

func TestTenantWithMoreThanABufferSlowsNoOther(t *testing.T) {
	// The big tenant has 40 lanes, and two thirds of the records.
	big := func(id int) bool { return id%3 > 0 }
	l := load{Config: Config{MaxBufferedRecords: 1000, Limits: []limit.Spec{{Rate: 20, Burst: 1, Keyed: true}}}, records: 15_000, keys: 1, handle: healthy,
		keyOf: func(id int) int { return map[bool]int{true: -1 - id%40, false: id}[big(id)] },
		charges: func(id int) []limit.Charge {
			return []limit.Charge{{Key: map[bool]string{true: "big", false: strconv.Itoa(id)}[big(id)], Cost: 1}}
		}}.start(t)
	if got := l.runUntil(5 * time.Second).succeeded(); got < 5000 {
		t.Errorf("%d records have succeeded, want the 5000 of the other tenants", got)
	}
	if rate := l.rate(time.Minute); !near(rate, 20) {
		t.Errorf("the parked tenant has %.1f records a second, want 20", rate)
	}
}

func TestCostlyRecordKeepsItsPlaceWhileTheLimiterWaits(t *testing.T) {
	hasToken := true
	s := newScript(t, func(c *Config) {
		c.Limits = []limit.Spec{{Rate: 10, Burst: 10, Keyed: true, Costed: true}}
		c.TakeToken = func(time.Duration) (bool, time.Duration) { return hasToken, ms }
	})
	f := engine.Fetch{TopicPartition: partition(0)}
	for i, cost := range []int{10, 10, 1} {
		f.Entries = append(f.Entries, engine.Entry{Offset: int64(i), Lane: ordering.Lane(i + 1),
			Record: engine.Record{Kafka: &kgo.Record{Offset: int64(i)}, Charges: new(costs(cost)(i))}})
	}
	s.Fetched(s.now, f)
	s.start(0, 0)
	s.start(0)
	s.wait(time.Second)
	hasToken = false
	s.start(0)
	s.wait(ms)
	hasToken = true
	s.start(0, 1)
}

func TestGroupRateFollowsThePartitionsOwned(t *testing.T) {
	l := load{Config: Config{Limits: []limit.Spec{{Rate: 400, Burst: 1, Group: true}}}, records: 8000, keys: 1000, partitions: 4, handle: healthy}.start(t)
	expect := func(want float64) {
		t.Helper()
		if rate := l.runUntil(l.now + time.Second).rate(5 * time.Second); !near(rate, want) {
			t.Errorf("the rate is %.0f, want %.0f", rate, want)
		}
	}
	l.SetTopicSizes(l.now, map[string]int{"t": 4, "other": 4})
	expect(200)
	l.Revoke(l.now, l.Owned()[:2], errRevoked)
	l.paused[0], l.paused[1] = true, true
	expect(100)
	l.SetTopicSizes(l.now, map[string]int{"t": -1})
	expect(200)
}

func TestKeysThatHangDoNotTakeAllCallsOfALimit(t *testing.T) {
	l := load{Config: Config{Concurrency: 256, Limits: []limit.Spec{{Calls: 20}}}, records: endless, keys: endless,
		handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
			if id := idOf(call.Records[0]); id < 1000 && id%10 == 9 {
				return engine.Result{Failure: &engine.Failure{Wait: 100 * ms}}, time.Second
			}
			return healthy(l, call)
		}}.start(t)
	if rate := l.runUntil(10 * time.Second).rate(5 * time.Second); rate < 700 {
		t.Errorf("%.0f records a second succeed, want three quarters of 1000", rate)
	}
}

func TestRecordThatIsBeingSkippedDoesNotStartFromALine(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Limits = []limit.Spec{{Rate: 1, Burst: 1, Keyed: true}} })
	s.fetchCharged(partition(0), 2, limit.Charge{Cost: 1})
	s.succeed(s.start(0, 0))
	s.start(0)
	s.wait(2 * time.Hour) // the lease ends, and the skip waits for the next
	if _, err := s.Skip(s.now, partition(0), 1, false); err != nil {
		t.Fatal(err)
	}
	s.commit()
	s.start(0)
}
