package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/ordering"
)

// otherRoute is the one partition of the second route of twoRoutes.
var otherRoute = engine.TopicPartition{Topic: "u", Partition: 2}

// twoRoutes gives partitions 0 and 1 to the first route, and partition 2 to a plain one.
func twoRoutes(t *testing.T, first engine.RouteConfig, shared ...limit.Spec) *script {
	s := newScript(t, func(c *Config) {
		c.Limits, c.Routes = shared, []engine.RouteConfig{first, {}}
		c.RouteOf = func(topic string) int { return map[string]int{"u": 1}[topic] }
	})
	s.Activate(s.now, engine.Assignment{TopicPartition: otherRoute, From: commit.Snapshot{Epoch: commit.NoEpoch}})
	return s
}

// fetchCharged adds n records with those charges, each in a lane of its own.
func (s *script) fetchCharged(tp engine.TopicPartition, n int, charges ...limit.Charge) {
	f := engine.Fetch{TopicPartition: tp}
	for range n {
		r := &kgo.Record{Partition: tp.Partition, Offset: s.next[tp.Partition]}
		f.Entries = append(f.Entries, engine.Entry{Offset: r.Offset, Lane: ordering.Lane(r.Offset + 1), Record: engine.Record{Kafka: r, Charges: &charges}})
		s.next[tp.Partition]++
	}
	s.Fetched(s.now, f)
}

// runFor makes calls that take no time, and counts them by partition.
func (s *script) runFor(d time.Duration) map[int32]int {
	calls := map[int32]int{}
	for end := s.now + d; s.now < end; s.now = min(end, s.Advance(s.now)) {
		s.Advance(s.now)
		for call := new(engine.Call); s.Runnable() && s.Start(s.now, call); s.succeed(call) {
			calls[call.Records[0].Partition]++
		}
	}
	return calls
}

func TestOwnLimitOfARouteHoldsNoOtherAtASharedKey(t *testing.T) {
	tenant := limit.Charge{Key: "tenant", Cost: 1}
	s := twoRoutes(t, engine.RouteConfig{Limits: []limit.Spec{{Rate: 1, Burst: 2, Costed: true}}}, limit.Spec{Rate: 20, Burst: 1, Keyed: true})
	s.fetchCharged(partition(0), 300, tenant, limit.Charge{Cost: 1})
	s.runFor(time.Second)
	s.fetchCharged(otherRoute, 300, tenant)
	if calls := s.runFor(10 * time.Second); calls[0] < 9 || calls[2] < 185 {
		t.Errorf("the routes made %d and %d calls, want 10 and the other 190 of the tenant's", calls[0], calls[2])
	}
}

func TestRecordIsNotPassedForEverBetweenItsRoutesLimitAndASharedKey(t *testing.T) {
	s := twoRoutes(t, engine.RouteConfig{Limits: []limit.Spec{{Rate: 13, Burst: 10, Costed: true}}}, limit.Spec{Rate: 10, Burst: 10, Keyed: true, Costed: true})
	s.fetchCharged(otherRoute, 10, limit.Charge{Key: "busy", Cost: 1})
	s.fetchCharged(partition(1), 300, limit.Charge{Key: "free"}, limit.Charge{Cost: 1})
	s.runFor(ms)
	s.fetchCharged(partition(0), 1, limit.Charge{Key: "busy", Cost: 10}, limit.Charge{Cost: 10})
	s.runFor(200 * ms)
	s.fetchCharged(otherRoute, 300, limit.Charge{Key: "busy", Cost: 1})
	if calls := s.runFor(10 * time.Second); calls[0] != 1 {
		t.Errorf("the costly record has not started beside %v calls", calls)
	}
}

func TestRecordsKeepTheirOrderAtALimitWhileTheirRouteIsFull(t *testing.T) {
	s := twoRoutes(t, engine.RouteConfig{Concurrency: 2}, limit.Spec{Rate: 10, Burst: 10, Keyed: true, Costed: true})
	s.fetchCharged(partition(0), 2, limit.Charge{Key: "tenant", Cost: 10})
	s.start(0, 0)
	s.start(0)
	s.fetchCharged(partition(1), 1, limit.Charge{Key: "other", Cost: 1})
	other := s.start(1, 0)
	s.fetchCharged(partition(1), 5, limit.Charge{Key: "tenant", Cost: 1})

	// The costly record's tokens are there, and its route is full. The other route may have them.
	s.fetchCharged(otherRoute, 1, limit.Charge{Key: "tenant", Cost: 1})
	s.start(0)
	s.wait(time.Second)
	s.start(2, 0)

	s.succeed(other)
	s.start(0)
	s.wait(100 * ms)
	s.start(0, 1)
}

func TestEveryRecordOfEveryRouteGetsThroughItsLimits(t *testing.T) {
	specs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) limit.Spec {
		return limit.Spec{Rate: pick(t, "Rate", 0., 20, 70), Burst: pick(t, "Burst", 1, 4), Calls: pick(t, "Calls", 0, 1, 3),
			Keyed: rapid.Bool().Draw(t, "Keyed"), Costed: rapid.Bool().Draw(t, "Costed")}
	}), 0, 2)
	rapid.Check(t, func(rt *rapid.T) {
		shared := specs.Draw(rt, "shared")
		first := engine.RouteConfig{Limits: specs.Draw(rt, "own"), Concurrency: pick(rt, "cap", 0, 1, 2), BatchSize: pick(rt, "BatchSize", 0, 3), BatchWait: 20 * ms}
		s := twoRoutes(t, first, shared...)
		s.SetConcurrency(pick(rt, "workers", 1, 3, 100))
		w := &waker{script: s, rt: rt, advanceAt: engine.Never}
		records := rapid.IntRange(1, 50).Draw(rt, "records")
		for range records {
			tp, all := pick(rt, "partition", partition(0), partition(1), otherRoute, otherRoute), shared
			if tp != otherRoute {
				all = slices.Concat(shared, first.Limits)
			}
			var charges []limit.Charge
			for _, spec := range all {
				if spec.PerRecord() {
					charges = append(charges, limit.Charge{Key: pick(rt, "key", "a", "b"), Cost: pick(rt, "cost", 1, 0, 5)})
				}
			}
			s.fetchCharged(tp, 1, charges...)
			s.Pause(s.now, tp, pick(rt, "paused", false, false, false, true))
			w.run(pick(rt, "gap", 0, ms, 15*ms))
		}
		for _, tp := range s.Owned() {
			s.Pause(s.now, tp, false)
		}
		w.run(time.Minute)
		stats := s.Stats(s.now)
		if int(stats.Finished) != records || slices.ContainsFunc(stats.Limits, func(l engine.LimitStats) bool { return l.Waiting+l.Keys > 0 }) {
			rt.Fatalf("%d of %d records have finished, and the limits have %+v", stats.Finished, records, stats.Limits)
		}
	})
}

// waker makes calls and advances the engine only when that asks for it.
type waker struct {
	*script
	rt        *rapid.T
	advanceAt time.Duration
	returns   line.Line[*engine.Call]
}

func (w *waker) run(d time.Duration) {
	for end := w.now + d; ; {
		if w.Signals()&engine.SignalAdvance != 0 || w.now >= w.advanceAt {
			w.advanceAt = w.Advance(w.now)
		}
		switch call, next := new(engine.Call), w.returns.Front(); {
		case w.Runnable():
			if w.Start(w.now, call) {
				w.returns.Join(&line.Place[*engine.Call]{Value: call}, int64(w.now+pick(w.rt, "took", ms, 30*ms, 200*ms)))
			}
		case next != nil && time.Duration(next.Rank()) <= min(end, w.advanceAt):
			next.Leave()
			w.now = time.Duration(next.Rank())
			result := engine.Result{}
			if pick(w.rt, "refused", false, false, false, true) {
				result.Failure = &engine.Failure{Free: true, Overloaded: true, Wait: 10 * ms}
			}
			w.Return(w.now, next.Value, result)
		case w.advanceAt <= end:
			w.now = w.advanceAt
		default:
			w.now = end
			return
		}
	}
}

func TestSlowRouteDoesNotTakeAllCallsOfASharedLimit(t *testing.T) {
	s := twoRoutes(t, engine.RouteConfig{}, limit.Spec{Calls: 20})
	s.fetchCharged(partition(0), 100)
	s.fetchCharged(otherRoute, 100)
	hung, quick := 0, 0
	for call := new(engine.Call); s.Start(s.now, call); call = new(engine.Call) {
		if call.Route == 0 {
			hung++
		} else {
			quick++
			s.succeed(call)
		}
	}
	if quick != 100 || hung != 19 {
		t.Errorf("%d calls of the quick route ran beside %d that hang, want 100 beside 19", quick, hung)
	}
}

func TestProbeGetsThroughALimitThatAnotherRouteKeepsBusy(t *testing.T) {
	tenant := limit.Charge{Key: "tenant", Cost: 1}
	s := twoRoutes(t, engine.RouteConfig{}, limit.Spec{Rate: 20, Burst: 1, Keyed: true})
	s.TripBreakers(s.now)
	s.fetchCharged(otherRoute, 40, tenant)
	s.runFor(time.Second)
	s.fetchCharged(partition(0), 3, tenant)
	for range 10 {
		s.fetchCharged(otherRoute, 20, tenant)
		s.runFor(time.Second)
	}
	if stats := s.Stats(s.now); len(stats.Breakers) > 0 || stats.Routes[0].Finished != 3 {
		t.Errorf("%d breakers are open, and the first route has finished %d of 3 records", len(stats.Breakers), stats.Routes[0].Finished)
	}
}
