package engine

import (
	"slices"
	"time"
)

// assignments is the one home of which partitions the member owns. Each one's
// phase is in its rebalance.Ownership, and these lists follow it.
type assignments struct {
	byName   map[TopicPartition]*partition
	all      []*partition // active or draining, in the order of their assignment
	draining []*partition
	releases int
}

func (a *assignments) add(p *partition) {
	if a.byName == nil {
		a.byName = map[TopicPartition]*partition{}
	}
	a.byName[p.TopicPartition] = p
	p.serial = uint64(len(a.all) + a.releases)
	a.all = append(a.all, p)
}

// active returns a partition that is owned and not draining, or nil.
func (a *assignments) active(tp TopicPartition) *partition {
	if p := a.byName[tp]; p != nil && p.active() {
		return p
	}
	return nil
}

func (a *assignments) activeCount() int { return len(a.all) - len(a.draining) }

// drainingNow returns a list that releases do not change.
func (a *assignments) drainingNow() []*partition { return slices.Clone(a.draining) }

// revoke begins a partition's drain and returns it, or nil if it was not active.
func (a *assignments) revoke(now time.Duration, tp TopicPartition, timeout time.Duration) *partition {
	p := a.byName[tp]
	if p == nil || !p.ownership.Revoke(now, timeout) {
		return nil
	}
	a.draining = append(a.draining, p)
	return p
}

func (a *assignments) release(p *partition) {
	p.ownership.Release()
	a.releases++
	delete(a.byName, p.TopicPartition)
	isP := func(other *partition) bool { return other == p }
	a.all, a.draining = slices.DeleteFunc(a.all, isP), slices.DeleteFunc(a.draining, isP)
}

// Owned lists the partitions that are not released.
func (e *Engine) Owned() []TopicPartition {
	tps := make([]TopicPartition, len(e.owned.all))
	for i, p := range e.owned.all {
		tps[i] = p.TopicPartition
	}
	return tps
}

// Owns reports whether tp is active or draining.
func (e *Engine) Owns(tp TopicPartition) bool { return e.owned.byName[tp] != nil }

// Releases counts the partitions released so far.
func (e *Engine) Releases() int { return e.owned.releases }

// TopicID returns the ID by which an active partition's lanes are named.
func (e *Engine) TopicID(tp TopicPartition) (id [16]byte, active bool) {
	if p := e.owned.active(tp); p != nil {
		return p.ledger.TopicID(), true
	}
	return id, false
}

// ClientPosition is Position for the client, which may be ahead of old holes.
func (e *Engine) ClientPosition(tp TopicPartition) (offset int64, active bool) {
	if p := e.owned.active(tp); p != nil {
		return p.ledger.ClientPosition(), true
	}
	return 0, false
}

// Position returns the next offset to fetch of an active partition.
func (e *Engine) Position(tp TopicPartition) (offset int64, active bool) {
	if p := e.owned.active(tp); p != nil {
		return p.ledger.Position(), true
	}
	return 0, false
}
