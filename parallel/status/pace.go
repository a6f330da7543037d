package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// This file has the findings about whether the member keeps up.

const (
	// A member is behind once so many records are due, and they would take that long.
	behindRecords = 20
	behindTime    = 3 * time.Second
	// A trend is read from the samples of the last trendSpan, and needs leastTrend of them.
	trendSpan  = 30 * time.Second
	leastTrend = 6 * time.Second
	// noise is the share of the rate that a steady lag may seem to gain or lose.
	noise = 0.03
)

// trend is the latest samples since the partitions last changed.
type trend []parallel.Sample

func trendOf(history []parallel.Sample) trend {
	first := len(history) - 1
	for first > 0 && !history[first].Rebalanced && history[len(history)-1].Time.Sub(history[first-1].Time) <= trendSpan {
		first--
	}
	return history[max(0, first):]
}

// due counts the records that wait for nothing but their turn at a worker or a limit.
func due(s parallel.Sample) int64 { return s.Backlog + s.Throttled }

func (t trend) last() parallel.Sample { return t[len(t)-1] }

func (t trend) lasted() time.Duration { return t.last().Time.Sub(t[0].Time) }

// perSecond is how fast a figure has changed from the first sample to the last.
func (t trend) perSecond(figure func(parallel.Sample) int64) float64 {
	if len(t) < 2 {
		return 0
	}
	return float64(figure(t.last())-figure(t[0])) / t.lasted().Seconds()
}

func (t trend) rate() float64 {
	return t.perSecond(func(s parallel.Sample) int64 { return s.Finished - s.Skipped })
}

// fromPeak is the part of t from its highest lag on. What came before a burst says
// nothing of how fast the burst goes.
func (t trend) fromPeak() trend {
	peak := 0
	for i := range t {
		if due(t[i]) >= due(t[peak]) {
			peak = i
		}
	}
	return t[peak:]
}

// growth is by how much the lag grows each second, or 0 unless it has grown in both
// halves of the last few samples. A burst is one step, so it grows in only one.
func (t trend) growth() float64 {
	t = t[max(0, len(t)-9):]
	if t.lasted() < leastTrend {
		return 0
	}
	early, late := t[:len(t)/2+1].perSecond(due), t[len(t)/2:].perSecond(due)
	if min(early, late) <= noise*t.rate() {
		return 0
	}
	return min(t.perSecond(due), 2*min(early, late))
}

// pace is given the other findings, since they may be why the member is behind.
func (x *examination) pace(others []finding) []finding {
	t, waiting := trendOf(x.history), x.stats.Backlog+x.stats.Throttled
	if len(t) == 0 || waiting < behindRecords || float64(waiting) < behindTime.Seconds()*t.rate() {
		return nil
	}
	state := are(waiting, "record") + " waiting"
	if x.stats.BacklogAge >= time.Second {
		state += ", the oldest for " + span(x.stats.BacklogAge)
	}
	f := finding{Verdict: verdictFallingBehind, Level: levelWatch, list: listPartitions}
	falling := t.fromPeak()
	switch gain, growth := -falling.perSecond(due), t.growth(); {
	case growth > 0:
		f.Level, f.Title, f.Detail = levelAct, "Falling behind.", fmt.Sprintf("%s, and that grows by %s a second.", state, figure(growth))
	case gain > noise*falling.rate():
		left := time.Duration(min(float64(waiting)/gain, 1e9) * float64(time.Second))
		f.Verdict, f.Level, f.Title = verdictCatchingUp, levelOK, "Catching up."
		f.Detail = fmt.Sprintf("%s. That falls by %s a second, so it will be done in about %s, at %s.", state, figure(gain), span(left), clock(x.now.Add(left), x.now))
		f.Cure = "There is nothing to do, unless that is too late."
		return []finding{f}
	case t.lasted() < trendSpan/2 || due(t[0]) < waiting/2:
		f.Verdict, f.Title, f.Detail = verdictCatchingUp, "Records have piled up.", state+". It is too early to tell whether that will clear by itself."
		return []finding{f}
	default:
		f.Title, f.Detail = "Behind, and not gaining.", state+", and that is not getting less."
	}
	why, cure := x.bottleneck(t, others)
	f.Detail, f.Cure = f.Detail+" "+why, cure
	return []finding{f}
}

// bottleneck says what sets the pace, and how to raise it.
func (x *examination) bottleneck(t trend, others []finding) (why, cure string) {
	failures := t.perSecond(func(s parallel.Sample) int64 { return s.FailedAttempts })
	running, hung, latest := x.stats.Running, 0, t[max(0, len(t)-3):]
	for _, s := range latest {
		running += s.Running
	}
	running /= len(latest) + 1
	for _, r := range x.routes {
		hung += len(r.hung)
	}
	busy := 5*running >= 4*x.stats.Concurrency
	worst := slices.MaxFunc(x.stats.Partitions, func(a, b parallel.PartitionStats) int { return cmp.Compare(a.Backlog, b.Backlog) })
	r := &x.routes[worst.Route]
	idle := fmt.Sprintf("Only %s of %s workers are busy, because ", grouped(running), grouped(x.stats.Concurrency))

	switch {
	case slices.ContainsFunc(others, is(verdictOverload)):
		return "The overloaded downstream sets the pace.", "Give the downstream more room. More workers or members would make it worse."
	case slices.ContainsFunc(others, is(verdictDeadLetters)), busy && failures > t.rate()/3:
		return "Many calls fail.", "Mend what their errors name first, since more workers would only fail faster."
	case 2*hung > x.stats.Concurrency:
		return "Long calls take up most workers.", cureManyHang
	case x.stats.Throttled > x.stats.Backlog:
		why = "A rate limit sets the pace."
		if len(x.stats.Limits) > 0 {
			if l := slices.MaxFunc(x.stats.Limits, func(a, b parallel.LimitStats) int { return cmp.Compare(a.Waiting, b.Waiting) }); l.Waiting > 0 {
				why = "The limit " + quoted(l.Name) + " sets the pace."
			}
		}
		return why, "Raise that limit if the downstream allows it. More workers will not help."
	case busy:
		return "Every worker is busy.", "Raise the concurrency or add members, if the downstream has room for more calls."
	case worst.BufferedRecords < behindRecords:
		return idle + "records come from Kafka more slowly than they are handled.", "Look at the brokers, the network and the client's quota. More workers will not help."
	case r.Concurrency > 0 && r.Running >= r.Concurrency:
		return idle + "the route" + r.of + " may use only " + grouped(r.Concurrency) + ".", "Raise that route's own concurrency, if the downstream has room for more calls."
	case r.Ordering == ordering.Partition:
		return idle + "each partition's records run one at a time.", "Order the records by key instead, or add partitions. More workers will not help."
	case r.Ordering == ordering.Key && worst.Oldest != nil && worst.Oldest.Keyless:
		return idle + "records without a key run one at a time on each partition.", "Give them keys, or let them run unordered if their order does not matter. More workers will not help."
	case r.Ordering == ordering.Key && worst.PauseReason != "metadata":
		return idle + "most of the records share a few keys, and a key's records run one at a time.", "Make the calls quicker, handle them in batches, or use finer keys. More workers will not help."
	}
	return idle + "a slow record keeps " + partitionName(&worst) + " from running further ahead.", "Give the calls a time limit. More workers will not help."
}
