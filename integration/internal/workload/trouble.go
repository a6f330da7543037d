package workload

import (
	"math/rand/v2"
	"time"
)

// Kind is a kind of trouble.
type Kind string

// The kinds of trouble. The troubled keys are further to a Spec's, which are healthy.
const (
	// Stuck makes the calls of the troubled keys fail at once.
	Stuck Kind = "stuck"
	// Burst puts the records of the troubled keys before all others. No call fails.
	Burst Kind = "burst"
	// Outage makes every call fail, after its usual time.
	Outage Kind = "outage"
	// Hang makes the calls of the troubled keys last until they time out.
	Hang Kind = "hang"
)

// Trouble is what goes wrong in a workload, and the rules for retrying that all
// contenders share. Its times count from the first call. The Java driver reads it
// as JSON.
type Trouble struct {
	Kind Kind `json:"kind"`
	// Keys is the number of troubled keys. Together they have Share of the records,
	// and each of those takes Work when it succeeds.
	Keys  int           `json:"-"`
	Share float64       `json:"-"`
	Work  time.Duration `json:"-"`

	// The trouble lasts from From until Until, and the run is cut off at Cut.
	From  time.Duration `json:"fromNanos"`
	Until time.Duration `json:"untilNanos"`
	Cut   time.Duration `json:"-"`
	// Deploy is when the member is stopped and another starts, unless it is zero.
	Deploy time.Duration `json:"deployNanos"`
	// Settled is when the measuring of the healthy records' rate begins.
	Settled time.Duration `json:"-"`

	// The wait after a failed attempt begins at Backoff, and doubles up to MaxBackoff.
	Backoff    time.Duration `json:"backoffNanos"`
	MaxBackoff time.Duration `json:"maxBackoffNanos"`
	// Timeout ends a call, unless it is zero.
	Timeout time.Duration `json:"timeoutNanos"`
	// MaxAttempts makes a dead letter of a record that fails so often, unless it is zero.
	MaxAttempts int `json:"maxAttempts"`
}

// tenants is how many healthy ones a workload has, if any.
const tenants = 1000

// These are sluice's defaults.
const (
	backoff    = 100 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// The workloads with trouble.
var (
	W8  = stuckKeys("W8", "one stuck key", 1)
	W8b = stuckKeys("W8b", "100 stuck keys", 100)
	W9  = Spec{
		Name: "W9", About: "a burst", Partitions: 1, Records: 400_000, Keys: 10_000, Concurrency: 64,
		Trouble: &Trouble{Kind: Burst, Keys: 1, Share: 0.5, Work: 5 * time.Millisecond, Until: 10 * time.Second, Cut: 10 * time.Second},
	}
	W10 = Spec{
		Name: "W10", About: "an outage", Partitions: 8, Records: 100_000, Keys: 10_000, Concurrency: 64,
		Work: Fixed(20 * time.Millisecond),
		Trouble: &Trouble{
			Kind: Outage, From: 2 * time.Second, Until: 12 * time.Second, Cut: 18 * time.Second,
			Backoff: backoff, MaxBackoff: maxBackoff, MaxAttempts: 3,
		},
	}
	// W11 takes minutes to settle with calls of 20 ms and a timeout of 5 s. So its
	// times are all a tenth, which keeps the share of the workers that can hang.
	W11 = Spec{
		Name: "W11", About: "hanging keys", Partitions: 8, Records: 800_000, Keys: 99_000, Concurrency: 64,
		Work: Fixed(2 * time.Millisecond),
		Trouble: &Trouble{
			Kind: Hang, Keys: 1000, Share: 0.01, Work: 2 * time.Millisecond,
			Settled: 20 * time.Second, Until: 25 * time.Second, Cut: 25 * time.Second,
			Backoff: backoff / 10, MaxBackoff: maxBackoff / 10, Timeout: 500 * time.Millisecond,
		},
	}
	W13 = Spec{
		Name: "W13", About: "a dead tenant", Partitions: 1, Records: 1_000_000, Keys: 1_000_000, KeyEach: true, Tenants: tenants,
		Work: Fixed(time.Millisecond), Concurrency: 64,
		Trouble: &Trouble{
			Kind: Stuck, Share: 0.1, Work: time.Millisecond, Until: 22 * time.Second, Cut: 35 * time.Second,
			Backoff: backoff, MaxBackoff: maxBackoff,
		},
	}
	W14 = liveTenants("W14", "a tenant's burst", 6000, 500_000, Trouble{Kind: Burst, Cut: 14 * time.Second})
	W15 = liveTenants("W15", "a hanging tenant", 12_000, 3000, Trouble{
		Kind: Hang, Deploy: 13 * time.Second, Cut: 26 * time.Second,
		Backoff: backoff, MaxBackoff: maxBackoff, Timeout: 10 * time.Second,
	})
)

// liveTenants has healthy records arrive at 500 a second, and one more tenant write a burst.
func liveTenants(name, about string, healthy, burst int, t Trouble) Spec {
	const perSecond, work, concurrency = 500, 50 * time.Millisecond, 64
	records := healthy + burst
	t.Share, t.Work, t.Until = float64(burst)/float64(records), work, t.Cut
	return Spec{
		Name: name, About: about, Partitions: 4, Records: records, Keys: records, KeyEach: true, Tenants: tenants,
		Work: Fixed(work), Concurrency: concurrency, Load: perSecond * work.Seconds() / concurrency, Trouble: &t,
	}
}

func stuckKeys(name, about string, keys int) Spec {
	return Spec{
		Name: name, About: about, Partitions: 1, Records: 1_000_000, Keys: 10_000, Concurrency: 64,
		Work: Fixed(100 * time.Microsecond),
		Trouble: &Trouble{
			Kind: Stuck, Keys: keys, Share: 0.05, Until: 10 * time.Second, Cut: 20 * time.Second,
			Backoff: backoff, MaxBackoff: maxBackoff,
		},
	}
}

// Wait is the backoff after a failed attempt, counted from 1.
func (t *Trouble) Wait(attempt int) time.Duration {
	return min(t.Backoff<<min(attempt-1, 20), t.MaxBackoff)
}

// Calm returns t with the same rules, and no time in which calls fail.
func (t *Trouble) Calm() *Trouble {
	calm := *t
	calm.From, calm.Until = 0, 0
	return &calm
}

// drawsTrouble reports whether record i belongs to a troubled key. With a Load, those
// come all at once, after a twentieth of the healthy records.
func (s Spec) drawsTrouble(r *rand.Rand, i int) bool {
	t, n := s.Trouble, float64(s.Records)
	switch {
	case t == nil:
		return false
	case s.Load > 0:
		first := int((1 - t.Share) * n / 20)
		return i >= first && float64(i-first) < t.Share*n
	case t.Kind == Burst:
		return float64(i) < t.Share*n
	}
	return r.Float64() < t.Share
}

// hastened returns t with its times divided by factor. t may be nil.
func (t *Trouble) hastened(factor int) *Trouble {
	if t == nil {
		return nil
	}
	h := *t
	for _, d := range []*time.Duration{&h.From, &h.Until, &h.Cut, &h.Deploy, &h.Settled, &h.Backoff, &h.MaxBackoff, &h.Timeout} {
		*d /= time.Duration(factor)
	}
	return &h
}
