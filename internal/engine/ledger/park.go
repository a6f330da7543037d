package ledger

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/engine/retry"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// This file has what becomes of a lane's records once it is parked. relieve.go parks it.

// parkState is what a ledger keeps about parking, beside the table of its lanes.
type parkState struct {
	mix      parking.Mix
	lookAt   time.Duration
	obstacle Obstacle
	start    logStart
	// memory is the parked lanes' records. They have a budget of their own, and do
	// not count against the partition's share of the buffer.
	memory parking.Amount
	// legacies are for the parked lanes that are failing and have no record in memory.
	legacies map[*parking.Lane]retry.Standing
}

// count adds a parked lane's record to the memory, or with sign -1 takes it out.
func (s *parkState) count(entry *Entry, sign int64) {
	s.memory.Records += sign
	s.memory.Bytes += sign * entry.Record.Size()
}

// parkedLaneOf returns the parked tenant or else the parked lane that an unsorted entry belongs
// to, or nil. A barrier has no lane, but it may have a tenant.
func (l *Ledger[X]) parkedLaneOf(entry *Entry) *parking.Lane {
	if l.parked.Len() == 0 || entry.Record.Control || entry.Record.Kafka == nil {
		return nil
	}
	if tenant := l.parkedTenantOf(entry); tenant != nil || entry.Barrier {
		return tenant
	}
	return l.parked.Overrules(entry.Lane, entry.Offset)
}

// divert gives the front entry to its parked lane, in memory if the lane has caught up and has
// room. It reports whether the completed set had room for it.
func (l *Ledger[X]) divert(lane *parking.Lane, entry *Entry) bool {
	granted := entry.Record.inSet || l.finishUnclaimed(offsetsOf(entry))
	if l.noteClaim(entry.Offset, granted); !granted {
		return false
	}
	l.give(lane, entry)
	l.queue.DropFront()
	return true
}

// give makes an unsorted entry, which is in the completed set, a record of its parked lane.
func (l *Ledger[X]) give(lane *parking.Lane, entry *Entry) {
	if l.commits.version++; !entry.Record.inSet {
		lane.Add(entry.Offset)
	}
	l.place(lane, entry)
	l.count(entry, -1)
}

// place puts the newest record of a parked lane or tenant in memory, or leaves it in the log.
func (l *Ledger[X]) place(lane *parking.Lane, entry *Entry) {
	if lane.Tenant == nil {
		l.touch(entry)
	}
	switch {
	case lane.Behind() || !l.parked.Admits(lane, l.standsStill(lane), false):
		lane.PassOver(entry.Offset)
		l.wakeReader(lane)
	case lane.Tenant == nil:
		l.restore(lane, entry)
	default:
		if _, joins := l.draw(lane, entry, nil); joins != nil && !joins.Awaits(entry.Offset) {
			l.place(joins, entry)
		}
	}
}

// restore puts a copy of a parked lane's next record in memory.
func (l *Ledger[X]) restore(lane *parking.Lane, entry *Entry) {
	r := record(l.queue.Restore(entry))
	l.adopt(r)
	l.countAgain(&r.Entry)
	if l.enlist(lane, r); r.Record.Kafka.Value == nil {
		lane.Deletes(r.Offset)
	}
	r.Record.Kafka = records.Clone(r.Record.Kafka)
	if left, ok := l.park.legacies[lane]; ok {
		delete(l.park.legacies, lane)
		l.bequeath(r.Record.fetchedAt, left, r)
	}
}

// enlist makes a record that is set aside one of a parked lane's.
func (l *Ledger[X]) enlist(lane *parking.Lane, r *Record[X]) {
	if r.State.drawn != nil {
		l.undraw(r)
	}
	if r.State.parked, r.State.drawn = lane, nil; r.Record.Tenant != nil {
		lane.Of = r.Record.Tenant.ID
	}
	l.touch(&r.Entry)
	lane.Enter(r.Offset, r.Record.Size())
	l.park.count(&r.Entry, +1)
}

func (l *Ledger[X]) unparkEmpty() {
	for _, lane := range slices.Clone(l.parked.All()) {
		l.unparkIfEmpty(lane)
	}
}

// unparkIfEmpty makes a lane an ordinary one again if it has no record left. During a
// drain it stays, and while a transaction has results of it, which an abort brings back.
func (l *Ledger[X]) unparkIfEmpty(lane *parking.Lane) {
	if l.draining || lane.Tenant == nil && lane.InMemory().Records > 0 || !l.parked.CaughtUp(lane) || l.results.ofParked[lane] > 0 {
		return
	}
	if lane.Tenant != nil && l.tenants.pressed && l.tenants.accounts[ordering.Tenant(lane.Name)] != nil {
		return // it might be parked again at once
	}
	if l.lends(lane) {
		return // it has another record to come
	}
	settled, vanished := lane.Settle(l.seenTo(lane), max(l.end, l.reread.logEnd))
	if !settled || vanished && !l.reportVanished(lane) {
		return // Review comes back to it
	}
	if lost := l.parked.Remove(lane); lost > 0 {
		l.set.lost += lost
		l.notify(mail.Notice{Kind: mail.ParkedLost, Offset: lane.Cursor(), Count: lost})
	}
	delete(l.park.legacies, lane)
	l.commits.version++
	l.stalled, l.park.obstacle = false, NoObstacle
}

// seenTo is the offset below which a parked lane has been given all its records. Later ones may
// be unsorted, or under the entry of its tenant.
func (l *Ledger[X]) seenTo(lane *parking.Lane) int64 {
	seen := l.frontier()
	for _, t := range l.parked.Tenants() {
		if t.Behind() && (lane.Of == 0 || lane.Of == ordering.Tenant(t.Name)) {
			seen = min(seen, t.Cursor())
		}
	}
	return seen
}

// standsStill reports whether a parked lane's head fails or waits.
func (l *Ledger[X]) standsStill(lane *parking.Lane) bool {
	if lane.Tenant != nil {
		return !lane.Moving()
	}
	head := l.Head(lane.Name)
	return head != nil && (head.History().Failure() != nil || head.Status() == WaitDelay || head.Status() == WaitLane)
}
