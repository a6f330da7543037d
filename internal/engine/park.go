package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/internal/records"
)

// parker moves lanes between memory and the log, as package parking decides. It
// works on the queue and the progress of one partition at a time.
type parker struct {
	budget *parking.Budget
	buffer *buffer
	mail   *mailbox
	// retention has the topics that have been looked up.
	retention map[string]Retention
	lost      int64 // parked records that were deleted
	reviewAt  time.Duration
	// unstored: the broker does not keep what a commit says of parked lanes.
	unstored bool
}

// parkState is what the parker keeps for one partition. The parked lanes
// themselves are part of its progress.
type parkState struct {
	mix      parking.Mix
	lookAt   time.Duration
	obstacle Obstacle
	start    logStart
	// memory is the parked lanes' records. They have a budget of their own, and do
	// not count against the partition's share of the buffer.
	memory parking.Amount
	// legacies are for the parked lanes that are failing and have no record in memory.
	legacies map[*parking.Lane]legacy
}

// count adds a parked lane's record to the memory, or with sign -1 takes it out.
func (s *parkState) count(n *node, sign int64) {
	s.memory.Records += sign
	s.memory.Bytes += sign * int64(n.Record.size)
}

// take is Queue.Take for a partition that may have parked lanes. It sets
// progress.full if the completed set has no room for a record of one.
func (pk *parker) take(p *partition) *node {
	table := &p.progress.parked
	if table.Len() == 0 {
		return p.queue.Take()
	}
	defer pk.sorted(p)
	for p.queue.Ready() == 0 {
		entry := p.queue.Front()
		if entry == nil {
			return nil
		}
		switch l := p.progress.parkedLaneOf(entry); {
		case l == nil:
			if n := p.queue.TakeFront(); n != nil {
				return n
			}
		case !pk.divert(p, l, entry):
			p.progress.full = true
			return nil
		}
	}
	return p.queue.Take()
}

// sortBehind sorts records until it is known whether head's lane has another.
func (pk *parker) sortBehind(head *node) {
	p, parked := head.State.p, head.State.parked
	for head.Behind() == nil && (parked == nil || !parked.Behind()) {
		if !pk.sortFront(p) {
			break
		}
	}
	pk.sorted(p)
	if next := head.Behind(); next != nil {
		next.State.p = p
	}
}

// sortFront sorts p's next record without taking it, and reports whether it could.
// The caller follows up with sorted.
func (pk *parker) sortFront(p *partition) bool {
	entry := p.queue.Front()
	if entry == nil {
		return false
	}
	if l := p.progress.parkedLaneOf(entry); l != nil {
		return pk.divert(p, l, entry)
	}
	if n := p.queue.TakeFront(); n != nil {
		p.queue.Release(n)
	}
	return true
}

// divert gives the front entry to its parked lane, in memory if the lane has
// caught up and has room.
func (pk *parker) divert(p *partition, l *parking.Lane, entry *Entry) bool {
	granted := p.progress.cover(l, entry)
	if p.pause.noteClaim(entry.Offset, granted); !granted {
		return false
	}
	if !l.Behind() && p.progress.parked.Admits(l, p.standsStill(l), false) {
		pk.restore(p, l, entry)
	} else {
		l.PassOver(entry.Offset)
		p.reread.wake(pk.mail, p, l)
	}
	pk.buffer.count(&p.held, entry, -1)
	p.queue.DropFront()
	return true
}

// restore puts a copy of a parked lane's next record in memory.
func (pk *parker) restore(p *partition, l *parking.Lane, entry *Entry) {
	n := p.queue.Restore(entry)
	pk.buffer.count(&p.held, &n.Entry, +1)
	if pk.adopt(p, l, n); n.Record.Kafka.Value == nil {
		l.Deletes(n.Offset)
	}
	n.Record.Kafka = records.Clone(n.Record.Kafka)
	if left, ok := p.park.legacies[l]; ok {
		delete(p.park.legacies, l)
		left.give(n.Record.fetchedAt, n)
	}
}

func (pk *parker) adopt(p *partition, l *parking.Lane, n *node) {
	n.State.p, n.State.parked = p, l
	l.Enter(n.Offset, int64(n.Record.size))
	p.park.count(n, +1)
}

// sorted follows any step of p's sorting. Once that has passed the inherited set,
// lanes that have nothing left are no longer parked.
func (pk *parker) sorted(p *partition) {
	table := &p.progress.parked
	if table.Len() == 0 {
		return
	}
	if table.SortedTo(p.frontier()) {
		pk.unparkEmpty(p)
	}
}

// frontier is the offset below which every record has been sorted.
func (p *partition) frontier() int64 {
	for entry := range p.queue.Unsorted(0) {
		return entry.Offset
	}
	return p.progress.offsets.Position()
}

func (pk *parker) unparkEmpty(p *partition) {
	for _, l := range slices.Clone(p.progress.parked.Lanes()) {
		pk.unparkIfEmpty(p, l)
	}
}

// unparkIfEmpty makes l an ordinary lane again if it has no record left. During a
// drain it stays, and while a transaction has results of it, which an abort brings back.
func (pk *parker) unparkIfEmpty(p *partition, l *parking.Lane) {
	table := &p.progress.parked
	if !p.active() || l.InMemory().Records > 0 || !table.CaughtUp(l) || p.results.ofParked[l] > 0 {
		return
	}
	settled, vanished := l.Settle(p.frontier(), max(p.fetch.end, p.reread.logEnd))
	if !settled {
		return // reviewParking comes back to it
	}
	if vanished {
		pk.lost++
		pk.mail.notify(Notice{Kind: ParkedVanished, TopicPartition: p.TopicPartition, Offset: l.Last()})
	}
	if lost := table.Remove(l); lost > 0 {
		pk.lost += lost
		pk.mail.notify(Notice{Kind: ParkedLost, TopicPartition: p.TopicPartition, Offset: l.Cursor(), Count: lost})
	}
	delete(p.park.legacies, l)
	p.progress.version++
	p.progress.full, p.park.obstacle = false, NoObstacle
}

// standsStill reports whether a parked lane's head fails or waits.
func (p *partition) standsStill(l *parking.Lane) bool {
	head := p.lane(l.Name).Head
	if head == nil {
		return false
	}
	s := head.State.status
	return head.State.failure != nil || s == WaitDelay || s == WaitLane
}
