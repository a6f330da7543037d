// Package workload defines the benchmark workloads, writes them to Kafka and
// measures a consumer that works them. The benchmark and the comparison share
// it, so that their figures mean the same.
//
// A [Spec] expands to a [Plan], the same one every time. Each record's value
// tells the handler, a [Probe], what to do. The probe leaves a [Trace], which
// [Plan.Measure] turns into figures. Where a workload has [Trouble], the handler
// is a [Downstream], and [Plan.Progress] shows how the healthy records fared.
package workload

import (
	"math/rand/v2"
	"time"
)

// Spec describes a workload.
type Spec struct {
	Name string
	// About says in a few words what sets the workload apart.
	About      string
	Partitions int
	Records    int
	// Keys is how many keys the records draw from: evenly, or by Zipf's law if
	// Zipf, its exponent, is above zero.
	Keys int
	Zipf float64
	// KeyEach gives each record a key of its own instead. Keys is then Records.
	KeyEach bool
	// Tenants, if above zero, is how many tenants the healthy keys belong to. The troubled
	// keys are then those of one more.
	Tenants int
	// Work draws a record's handler time. With nil the handler is empty.
	Work func(*rand.Rand) time.Duration
	// Concurrency is the limit on handlers, over all members of the group.
	Concurrency int
	// Load, if above zero, makes the records arrive steadily at that share of
	// what Concurrency handlers can do. Otherwise they are a backlog.
	Load float64
	// Restarts is how often a member of a group of two is replaced.
	Restarts int
	// Trouble is what goes wrong, or nil.
	Trouble *Trouble
	// Efficiency is sluice's target, or zero if it has none.
	Efficiency float64
}

// The standard workloads.
var (
	W1Keys20    = w1("W1-20", "20 keys", 20, 0.97)
	W1Keys100   = w1("W1-100", "100 keys", 100, 0.97)
	W1Keys10000 = w1("W1-10000", "10,000 keys", 10_000, 0.93)

	W2 = Spec{
		Name: "W2", About: "2,000 handlers", Partitions: 10, Records: 200_000, Keys: 100_000,
		Work: Fixed(50 * time.Millisecond), Concurrency: 2000, Efficiency: 0.97,
	}
	W3 = Spec{
		Name: "W3", About: "1% slow records", Partitions: 8, Records: 100_000, Keys: 10_000,
		Work: sometimesSlow, Concurrency: 256, Efficiency: 0.85,
	}
	W4 = Spec{
		Name: "W4", About: "hot keys", Partitions: 8, Records: 100_000, Keys: 10_000, Zipf: 0.57,
		Work: Fixed(5 * time.Millisecond), Concurrency: 128, Efficiency: 0.95,
	}
	W5 = Spec{
		Name: "W5", About: "empty handler", Partitions: 8, Records: 1_000_000, Keys: 10_000,
		Concurrency: 64,
	}
	W6 = func() Spec {
		s := W3
		s.Name, s.About, s.Load, s.Efficiency = "W6", "steady arrivals", 0.7, 0
		return s
	}()
	W7 = func() Spec {
		s := W4
		s.Name, s.About, s.Restarts, s.Efficiency = "W7", "five restarts", 5, 0
		return s
	}()
	W12 = func() Spec {
		s := W5
		s.Name, s.About, s.Work, s.Concurrency = "W12", "empty handler, 0.1% slow", rarelySlow, 256
		return s
	}()
	W16 = Spec{
		Name: "W16", About: "100,000 handlers", Partitions: 100, Records: 1_000_000, Keys: 1_000_000, KeyEach: true,
		Work: Fixed(time.Second), Concurrency: 100_000, Efficiency: 0.9,
	}
)

// All lists the standard workloads in order.
func All() []Spec {
	return []Spec{W1Keys20, W1Keys100, W1Keys10000, W2, W3, W4, W5, W6, W7, W8, W8b, W9, W10, W11, W12, W13, W14, W15, W16}
}

// Fixed is a Spec.Work that takes d for every record.
func Fixed(d time.Duration) func(*rand.Rand) time.Duration {
	return func(*rand.Rand) time.Duration { return d }
}

func w1(name, about string, keys int, efficiency float64) Spec {
	return Spec{
		Name: name, About: about, Partitions: 1, Records: 10_000, Keys: keys,
		Concurrency: 100, Efficiency: efficiency,
		// From 1 µs, since zero would mean an empty, untimed handler.
		Work: func(r *rand.Rand) time.Duration { return time.Duration(1+r.IntN(5000)) * time.Microsecond },
	}
}

func sometimesSlow(r *rand.Rand) time.Duration {
	if r.IntN(100) == 0 {
		return 500 * time.Millisecond
	}
	return 5 * time.Millisecond
}

func rarelySlow(r *rand.Rand) time.Duration {
	if r.IntN(1000) == 0 {
		return 50 * time.Millisecond
	}
	return 0
}

// Shrunk returns s with its records and keys divided by factor, for a trial.
// Its trouble passes up to ten times as fast.
func (s Spec) Shrunk(factor int) Spec {
	s.Records = max(s.Records/factor, 2*clockEvery)
	s.Keys = max(s.Keys/factor, min(s.Keys, 100))
	if s.KeyEach {
		s.Keys = s.Records
	}
	s.Trouble = s.Trouble.hastened(min(factor, 10))
	return s
}
