package limit

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine/line"
)

const ms = time.Millisecond

type record struct {
	charges []Charge
	request *Request[*record]
	started time.Duration
	again   bool // another like it arrives when it starts
}

// member runs records in fake time, with a worker for each.
type member struct {
	set        Set[*record]
	scope      *Scope[*record]
	now        time.Duration
	took, late time.Duration // of each call, and of each timer
	fresh, log []*record
	running    line.Line[*record]
	onStart    func(*record)
}

func newMember(specs ...Spec) *member {
	m := &member{took: ms}
	m.scope = m.set.Scope(m.set.Add(specs))
	return m
}

func (m *member) add(again bool, charges ...Charge) *record {
	r := &record{charges: charges, started: Never, again: again}
	m.fresh = append(m.fresh, r)
	return r
}

func (m *member) dispatch() {
	for m.scope.StopsCall(m.now) == nil {
		c := m.scope.Next(m.now)
		if c == nil {
			if len(m.fresh) == 0 || m.scope.Blocked() != nil {
				return
			}
			c, m.fresh = m.scope.NewRequest(m.fresh[0], m.fresh[0].charges), m.fresh[1:]
			c.Value.request = c
		}
		if !m.set.Ask(m.now, c) {
			continue
		}
		m.set.Take(m.now, c)
		m.scope.BeginCall(m.now)
		r := c.Value
		r.started, m.log = m.now, append(m.log, r)
		m.running.Join(&line.Place[*record]{Value: r}, int64(m.now+m.took))
		if r.again {
			m.add(true, r.charges...)
		}
		if m.onStart != nil {
			m.onStart(r)
		}
	}
	if len(m.fresh) > 0 {
		m.scope.Want(m.now)
	}
}

func (m *member) run(d time.Duration) {
	for end := m.now + d; m.now < end; {
		m.dispatch()
		next := min(m.set.WakeAt(m.now), end) + m.late
		if p := m.running.Front(); p != nil && time.Duration(p.Rank()) <= next {
			next = time.Duration(p.Rank())
			p.Leave()
			m.set.Release(p.Value.request, false)
			m.scope.EndCall()
		}
		m.now = next
		m.set.Forget(m.now)
	}
}

// spent sums what the records of key have taken from the first limit.
func (m *member) spent(key string) (tokens float64) {
	for _, r := range m.log {
		if len(r.charges) == 0 {
			tokens++
		} else if r.charges[0].Key == key {
			tokens += float64(r.charges[0].Cost)
		}
	}
	return tokens
}

func within(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > 0.02*want {
		t.Errorf("%s is %.0f, want %.0f within 2%%", what, got, want)
	}
}

func TestRatesHoldThoughTimersAreLate(t *testing.T) {
	for _, rate := range []float64{10, 300, 2000} {
		for _, spec := range []Spec{{}, {Keyed: true}, {Costed: true}} {
			for _, waiting := range []int{1, 50} {
				spec.Rate, spec.Burst = rate, 1
				m := newMember(spec)
				m.late, m.took = 3*ms, time.Minute
				for range waiting {
					if r := m.add(true); spec.PerRecord() {
						r.charges = []Charge{{Cost: 1}}
					}
				}
				m.run(10 * time.Second)
				within(t, fmt.Sprintf("the count under %+v", spec), m.spent(""), 10*rate)
			}
		}
	}
}

func TestTenantAtItsLimitSlowsNoOther(t *testing.T) {
	m := newMember(Spec{Rate: 10, Burst: 1, Keyed: true}, Spec{Rate: 1000, Burst: 10, Costed: true})
	for range 5000 {
		m.add(false, Charge{"big", 1}, Charge{Cost: 1})
	}
	m.run(time.Second)
	r, arrived := m.add(false, Charge{"small", 1}, Charge{Cost: 1}), m.now
	m.run(9 * time.Second)
	if r.started != arrived {
		t.Errorf("the small tenant waited %v", r.started-arrived)
	}
	within(t, "the big tenant's count", m.spent("big"), 100)
}

func TestWaitingRecordTakesNothingFromItsOtherLimits(t *testing.T) {
	m := newMember(Spec{Rate: 0.001, Burst: 2, Keyed: true}, Spec{Calls: 1, Keyed: true})
	m.took = time.Hour
	m.add(false, Charge{"other", 1}, Charge{"hung", 1})
	waiter := m.add(false, Charge{"tenant", 2}, Charge{"hung", 1})
	free := m.add(false, Charge{"tenant", 2}, Charge{"free", 1})
	if m.run(time.Second); free.started != 0 || !waiter.request.WaitsForKey() {
		t.Errorf("the record for the free host started at %v", free.started)
	}
}

func TestCostlyRecordIsNotStarved(t *testing.T) {
	m := newMember(Spec{Rate: 100, Burst: 50, Keyed: true}, Spec{Rate: 70, Burst: 50, Keyed: true}, Spec{Rate: 150, Burst: 50, Costed: true})
	m.add(true, Charge{"x", 1}, Charge{"g", 0}, Charge{Cost: 1})
	m.add(true, Charge{"y", 0}, Charge{"h", 1}, Charge{Cost: 1})
	m.run(5 * time.Second)
	costly := m.add(false, Charge{"x", 50}, Charge{"h", 50}, Charge{Cost: 50})
	if m.run(5 * time.Second); costly.started == Never {
		t.Error("it has not started after 5 s")
	}
}

func TestCostAboveTheBurstLeavesADebt(t *testing.T) {
	m := newMember(Spec{Rate: 10, Burst: 10, Costed: true})
	m.add(false, Charge{Cost: 5})
	huge, next := m.add(false, Charge{Cost: 100}), m.add(false, Charge{Cost: 1})
	if m.run(time.Minute); huge.started.Round(ms) != 500*ms || next.started.Round(ms) != 9600*ms {
		t.Errorf("they started at %v and %v, want 500ms and 9.6s", huge.started, next.started)
	}
}

func TestGroupRateFollowsTheShare(t *testing.T) {
	m := newMember(Spec{Rate: 400, Burst: 8, Keyed: true, Group: true})
	m.add(true, Charge{"k", 1})
	for _, share := range []float64{0.25, 1, 0.05, 0.5} {
		m.set.SetShare(m.now, m.set.Limits()[0], share)
		m.log = nil
		m.run(10 * time.Second)
		within(t, fmt.Sprint("the count at a share of ", share), m.spent("k"), 4000*share)
	}
}

func TestMemoryFollowsTheKeysInUse(t *testing.T) {
	m := newMember(Spec{Rate: 10, Burst: 1, Calls: 1, Keyed: true})
	keys := func() int { return m.set.Limits()[0].Stats().Keys }
	for i := range 2000 {
		m.add(false, Charge{fmt.Sprint(i), 1})
		if m.run(10 * ms); keys() > 11 {
			t.Fatalf("%d keys are kept after %d", keys(), i)
		}
	}
	if m.run(2 * time.Second); keys() != 0 {
		t.Errorf("%d keys are kept at rest", keys())
	}
}

func TestRefundGivesTokensBack(t *testing.T) {
	m := newMember(Spec{Rate: 1, Burst: 5, Keyed: true})
	for range 2 {
		c := m.scope.NewRequest(nil, []Charge{{"k", 5}})
		if !m.set.Ask(0, c) {
			t.Fatal("a record that never ran has spent its tokens")
		}
		m.set.Take(0, c)
		m.set.Release(c, true)
	}
}

func TestEveryRecordStartsAndNoLimitIsPassed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		specs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Spec {
			return Spec{Rate: float64(rapid.IntRange(0, 4).Draw(t, "rate") * 20), Burst: rapid.IntRange(1, 5).Draw(t, "burst"),
				Calls: rapid.IntRange(0, 3).Draw(t, "calls"), Keyed: rapid.Bool().Draw(t, "keyed"), Costed: true}
		}), 1, 4).Draw(t, "specs")
		m := newMember(specs...)
		m.took = 30 * ms
		m.onStart = func(r *record) { checkStart(t, m, specs, r) }
		var records []*record
		for range rapid.IntRange(1, 60).Draw(t, "records") {
			r := m.add(false)
			for _, spec := range specs {
				c := Charge{Cost: rapid.IntRange(0, 7).Draw(t, "cost")}
				if spec.Keyed {
					c.Key = fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "key"))
				}
				r.charges = append(r.charges, c)
			}
			records = append(records, r)
			m.run(time.Duration(rapid.IntRange(0, 20).Draw(t, "gap")) * ms)
			if i := rapid.IntRange(0, 200).Draw(t, "leaver"); i < len(records) && records[i].request != nil && records[i].started == Never {
				m.set.Release(records[i].request, false)
				records = slices.Delete(records, i, i+1)
			}
		}
		if m.run(time.Hour); len(m.log) != len(records) {
			t.Fatalf("%d of %d records started", len(m.log), len(records))
		}
		for _, l := range m.set.Limits() {
			if s := l.Stats(); s.Keys != 0 || s.Waiting != 0 {
				t.Fatalf("at rest a limit has %+v", s)
			}
		}
	})
}

// checkStart checks every span of time that ends with the start of r.
func checkStart(t *rapid.T, m *member, specs []Spec, r *record) {
	for i, spec := range specs {
		calls, tokens := 0, -float64(max(0, r.charges[i].Cost-spec.Burst))
		for _, earlier := range slices.Backward(m.log) {
			if earlier.charges[i].Key != r.charges[i].Key {
				continue
			}
			if earlier.started+m.took > m.now {
				calls++
			}
			tokens += float64(earlier.charges[i].Cost)
			if most := float64(spec.Burst) + spec.Rate*(m.now-earlier.started+slack).Seconds(); spec.Rate > 0 && tokens > most+1e-6 {
				t.Fatalf("limit %d gave %v tokens since %v, want at most %v", i, tokens, earlier.started, most)
			}
		}
		if spec.Calls > 0 && calls > spec.Calls {
			t.Fatalf("limit %d has %d calls", i, calls)
		}
	}
}
