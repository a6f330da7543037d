package parallel

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
)

// ownership is the driver's record of the member's place in its group. It holds
// a partition from OnAssigned until OnRevoked, which is longer than the engine
// does: the engine lets go as soon as the drain has ended.
//
// It is passive, and core.mu guards it.
type ownership struct {
	held map[engine.TopicPartition]holding
	// outSince is when the member began to wait for its group or its partitions.
	// It is zero while the member has both.
	outSince time.Time
}

type holding struct {
	// lost is true if the partition went without a drain and a last commit.
	lost bool
	// waiting is set until it is known where the partition goes on. The engine
	// does not have it meanwhile.
	waiting *group.Arrival
}

func newOwnership() *ownership { return &ownership{held: map[engine.TopicPartition]holding{}} }

// markOut notes that the member waits for partitions, unless it already does.
func (o *ownership) markOut(now time.Time) {
	if o.outSince.IsZero() {
		o.outSince = now
	}
}

// markIn notes that the member is in its group and has its partitions.
func (o *ownership) markIn() { o.outSince = time.Time{} }

// joined reports whether the member is in its group and has its partitions.
func (o *ownership) joined() bool { return o.outSince.IsZero() }

// outFor returns how long the member has waited for partitions, or 0.
func (o *ownership) outFor(now time.Time) time.Duration {
	if o.outSince.IsZero() {
		return 0
	}
	return now.Sub(o.outSince)
}

func (o *ownership) empty() bool { return len(o.held) == 0 }

// holds reports whether OnAssigned has announced tp, and OnRevoked has not.
func (o *ownership) holds(tp engine.TopicPartition) bool {
	_, held := o.held[tp]
	return held
}

// add takes on an announced partition that the engine can work on.
func (o *ownership) add(tp engine.TopicPartition) { o.held[tp] = holding{} }

// addWaiting takes on an announced partition that cannot run yet.
func (o *ownership) addWaiting(a *group.Arrival) { o.held[a.TopicPartition] = holding{waiting: a} }

// waits reports whether a is still waiting, and has not been given up.
func (o *ownership) waits(a *group.Arrival) bool { return o.held[a.TopicPartition].waiting == a }

// waiting lists the partitions that cannot run yet.
func (o *ownership) waiting() (arrivals []*group.Arrival) {
	for _, h := range o.held {
		if h.waiting != nil {
			arrivals = append(arrivals, h.waiting)
		}
	}
	return arrivals
}

// topics lists the topics of the partitions that are held.
func (o *ownership) topics() (names []string) {
	for tp := range o.held {
		names = append(names, tp.Topic)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// revoke begins to drain the partitions. Those that were waiting will not start.
func (o *ownership) revoke(e *engine.Engine, now time.Duration, tps []engine.TopicPartition) {
	for _, tp := range tps {
		if o.held[tp].waiting != nil {
			o.held[tp] = holding{}
		}
	}
	e.Revoke(now, tps, ErrRevoked)
}

// markLost notes that the partitions went without a drain and a last commit.
func (o *ownership) markLost(tps ...engine.TopicPartition) {
	for _, tp := range tps {
		o.held[tp] = holding{lost: true}
	}
}

// loseAll makes the engine give up everything without a commit.
func (o *ownership) loseAll(e *engine.Engine, now time.Duration) {
	o.markLost(e.Owned()...)
	for _, a := range o.waiting() {
		o.markLost(a.TopicPartition)
	}
	e.Lose(now, ErrLost)
}

// loseDraining is loseAll for the partitions that are draining.
func (o *ownership) loseDraining(e *engine.Engine, now time.Duration, ownedBefore []engine.TopicPartition) {
	e.LoseDraining(now, ErrLost)
	o.markLost(slices.DeleteFunc(ownedBefore, e.Owns)...)
}

// remove forgets the chosen partitions, and returns them for OnRevoked.
func (o *ownership) remove(chosen func(engine.TopicPartition) bool) (revoked, lost []engine.TopicPartition) {
	for tp, h := range o.held {
		switch {
		case !chosen(tp):
			continue
		case h.lost:
			lost = append(lost, tp)
		default:
			revoked = append(revoked, tp)
		}
		delete(o.held, tp)
	}
	return revoked, lost
}

func byTopic(tps []engine.TopicPartition) Partitions {
	partitions := Partitions{}
	for _, tp := range tps {
		partitions[tp.Topic] = append(partitions[tp.Topic], tp.Partition)
	}
	for _, numbers := range partitions {
		slices.Sort(numbers)
	}
	return partitions
}

func flatten(partitions Partitions) []engine.TopicPartition {
	var tps []engine.TopicPartition
	for topic, numbers := range partitions {
		for _, n := range numbers {
			tps = append(tps, engine.TopicPartition{Topic: topic, Partition: n})
		}
	}
	return tps
}
