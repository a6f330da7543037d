package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

func TestATenantWhoseProbeIsRejectedForGoodIsBack(t *testing.T) {
	m := newMeter(20 * ms)
	m.fails = func(l *load, call *engine.Call, tenant int) *engine.Failure {
		switch {
		case tenant > 0:
			return nil
		case l.now < time.Minute:
			return l.failure(call)
		}
		return &engine.Failure{Permanent: true}
	}
	l := load{records: 10_000, handle: m.handle}.withTenants(oneInTen).start(t)
	if l.runUntil(2 * time.Minute); len(l.dead) != 1000 {
		t.Errorf("%d of its 1000 records are dead letters, and the tenants are %q", len(l.dead), l.states())
	}
}

func TestAProbeGetsThroughTheLongLineOfALimit(t *testing.T) {
	for _, batchSize := range []int{0, 10} {
		m := deadIf(func(l *load, tenant int) bool { return tenant == 0 && l.now < time.Minute })
		l := load{Config: Config{BatchSize: batchSize, Limits: []limit.Spec{{Rate: 10, Burst: 1, Keyed: true}}}, records: 8000, gap: 80 * ms, handle: m.handle}.
			withTenants(func(id int) int { return map[bool]int{false: 1 + id%7}[id < 20] }).start(t)
		l.charges = func(int) []limit.Charge { return []limit.Charge{{Cost: 1, Key: "one host"}} }
		if l.runUntil(5 * time.Minute); m.successes[0] != 20 {
			t.Errorf("batches of %d: %d of its 20 records have succeeded in %d calls, and the tenants are %q", batchSize, m.successes[0], m.calls[0], l.states())
		}
	}
}

func TestSomeBadRecordsOfADeadTenantDoNotRestartItsRetryFor(t *testing.T) {
	m := newMeter(20 * ms)
	m.fails = func(l *load, call *engine.Call, tenant int) *engine.Failure {
		switch {
		case tenant > 0:
			return nil
		case idOf(call.Records[0])%30 == 0:
			return &engine.Failure{Permanent: true}
		}
		return l.failure(call)
	}
	l := load{Config: Config{RetryFor: 30 * time.Second}, records: 4000, gap: 10 * ms, handle: m.handle}.withTenants(oneInTen).start(t)
	// A few sit out a backoff of their own first.
	if early := len(l.runUntil(41 * time.Second).dead); early < 395 || len(l.runUntil(75*time.Second).dead) != 400 {
		t.Errorf("%d of its 400 records are dead letters as the last arrives, and %d in the end", early, len(l.dead))
	}
}

func TestTenantsThatShareAnOverloadedDownstreamNarrowTheWindow(t *testing.T) {
	for _, tenants := range []int{1, 3, 1000} {
		refused, running := 0, 0
		l := load{records: 8000, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
			if running >= 10 {
				f := l.failure(call)
				f.Free, f.Overloaded, refused = true, true, refused+1
				return engine.Result{Failure: f}, ms
			}
			took := l.about(50 * ms)
			running++
			l.after(took, func() { running-- })
			return engine.Result{}, took
		}}.withTenants(func(id int) int { return id % tenants }).start(t)
		l.runUntil(10 * time.Second)
		refused = 0
		rate := l.rate(10 * time.Second)
		if rate < 150 || refused > 400 {
			t.Errorf("%d tenants: %.0f of 200 successes a second, and %d refusals in 10 s", tenants, rate, refused)
		}
	}
}

func TestRetryNowKeepsItsProbeFromARecordAheadInTheLineOfALimit(t *testing.T) {
	calls := map[int]int{}
	l := load{Config: Config{Limits: []limit.Spec{{Rate: 10, Burst: 1, Keyed: true}}}, records: 11, handle: func(_ *load, call *engine.Call) (engine.Result, time.Duration) {
		id := idOf(call.Records[0])
		if calls[id]++; id < 5 || id == 10 {
			return engine.Result{Failure: &engine.Failure{Free: true, Wait: time.Minute}}, ms
		}
		return engine.Result{}, ms
	}}.withTenants(func(id int) int { return id / 5 % 2 }).start(t)
	l.charges = func(int) []limit.Charge { return []limit.Charge{{Cost: 1, Key: "one host"}} }
	if err := l.RetryNow(l.runUntil(650*ms).now, partition(0), 0); err != nil {
		t.Fatal(err)
	}
	if l.runUntil(5 * time.Second); calls[0] != 2 {
		t.Errorf("the calls are %v, want a second one of record 0", calls)
	}
}

// Record 10 is ahead of record 0 in the limit's line, and record 12 is offered a probe while both wait there.
func TestRetryNowKeepsItsProbeWhileAnotherIsOffered(t *testing.T) {
	calls := map[int]int{}
	l := load{Config: Config{Limits: []limit.Spec{{Rate: 0.5, Burst: 1, Keyed: true}}}, records: 13, gap: 700 * ms, handle: func(_ *load, call *engine.Call) (engine.Result, time.Duration) {
		id := idOf(call.Records[0])
		switch calls[id]++; {
		case id == 4 && calls[id] == 1:
			return engine.Result{Failure: &engine.Failure{Wait: 7 * time.Second}}, ms
		case id < 5 || id >= 10:
			return engine.Result{Failure: &engine.Failure{Free: id >= 10, Wait: time.Hour}}, ms
		}
		return engine.Result{}, ms
	}}.withTenants(func(id int) int { return id / 5 % 2 }).start(t)
	l.charges = func(int) []limit.Charge { return []limit.Charge{{Cost: 1, Key: "one host"}} }
	if err := l.RetryNow(l.runUntil(13*time.Second).now, partition(0), 0); err != nil {
		t.Fatal(err)
	}
	if l.runUntil(time.Minute); calls[0] != 2 {
		t.Errorf("the calls are %v, want a second one of record 0", calls)
	}
}

// The first probe hangs. Meanwhile a retry brings the tenant back, and it goes down again.
func TestAProbeFromAnEarlierFallDoesNotEndTheWaitForThePresentOne(t *testing.T) {
	var probes []time.Duration
	l := load{records: 100, gap: 200 * ms, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		switch id := idOf(call.Records[0]); {
		case call.Probes > 0:
			probes = append(probes, l.now)
			return engine.Result{Failure: &engine.Failure{Wait: ms}}, time.Duration(len(probes)) * time.Minute
		case id == 4 && call.Attempt == 1:
			return engine.Result{Failure: &engine.Failure{Wait: 100 * ms}}, ms
		case id == 4 && call.Attempt == 2:
			return engine.Result{}, time.Second
		}
		return engine.Result{Failure: &engine.Failure{Wait: 10 * time.Second}}, ms
	}}.withTenants(func(int) int { return 0 }).start(t)
	if l.runUntil(110 * time.Second); len(probes) != 2 {
		t.Errorf("probes started at %v, want one for each fall", probes)
	}
}
