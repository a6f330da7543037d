package ledger

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// This file brings a parked tenant's records back. Each is drawn: it becomes an ordinary record
// and a hole in the completed set, and the tenant's entry moves past it, all in one version of
// the commit.

// restAfter is how long a tenant whose records in memory have all been tried waits for more.
const restAfter = time.Second

// frugalFor is how long a tenant stays Frugal while none of its records has a first call. Those that it
// has may wait for hours, for a limit or behind a failure, and those in the log need not.
const frugalFor = 10 * time.Second

// The record at the entry of a tenant without room may be a bad one too. So up to mostPassed that have
// failed there become holes beyond the tenant's part, while half of the completed set is free.
// Only the owner that has parked it allows that, or each deploy would add as many.
const mostPassed = 16

// parkedTenantOf returns the parked tenant whose entry an unsorted record is under, or nil.
func (l *Ledger[X]) parkedTenantOf(entry *Entry) *parking.Lane {
	if t := l.entryOf(entry.Record.Tenant); t != nil && entry.Offset >= t.Cursor() {
		return t
	}
	return nil
}

// entryOf returns the entry of a record's tenant, or nil.
func (l *Ledger[X]) entryOf(tenant *Tenant) *parking.Lane {
	if tenant == nil {
		return nil
	}
	return l.parked.Tenant(tenant.ID)
}

// draw takes the next record of a parked tenant, which the tenant Admits. If the record's lane is
// parked too, the record joins the lane's entry instead, and that lane is returned. near is a
// sorted record shortly before it, or nil.
func (l *Ledger[X]) draw(t *parking.Lane, entry *Entry, near *Record[X]) (_ *Record[X], joins *parking.Lane) {
	l.learnName(t, entry.Record.Tenant)
	t.Tenant.Written = entry.Record.Kafka.Timestamp
	if lane := l.parked.Overrules(entry.Lane, entry.Offset); lane != nil {
		t.Forget(entry.Offset)
		t.Step(entry.Offset)
		lane.Add(entry.Offset)
		l.touch(entry)
		return near, lane
	}
	cramped := l.parked.Cramps(t) || t.Filled()
	r := record(l.queue.Insert(entry, near.node()))
	l.adopt(r)
	r.Record.Kafka, r.Record.copied, r.Record.end = records.Clone(r.Record.Kafka), true, r.Offset+1
	l.count(&r.Entry, +1)
	t.Enter(r.Offset, r.Record.Size())
	l.countDrawn(t, r)

	// The record at the entry may always run without a hole, or a full set could wait for it for ever.
	r.State.covered, r.Record.inSet, t.Tenant.Covered = true, true, true
	if cramped || !l.makeHole(r) {
		l.tenants.covered[t] = r
	}
	return r, nil
}

// countDrawn makes a record whose size the tenant has been told of one of those that it has in memory.
func (l *Ledger[X]) countDrawn(t *parking.Lane, r *Record[X]) {
	r.State.drawn = t
	l.park.count(&r.Entry, +1)
	switch {
	case r.State.startedAt != 0:
	case r.First():
		r.setTrial(trialWhile(r.State.status))
	default:
		r.setTrial(following)
	}
}

// countInherited counts a parked tenant's hole as lasting until the next look, and as drawn if the entry says that
// the tenant is failing. Otherwise each new owner would draw as many again, and in time they would fill the set.
func (l *Ledger[X]) countInherited(r *Record[X]) {
	t := l.parked.Tenant(r.Record.Tenant.ID)
	if t == nil {
		return
	}
	if t.Tenant.Lasting++; t.Tenant.Since == 0 || !l.parked.HasRoomFor(t) || !l.set.budget.HasRoom() {
		return
	}
	t.Return(r.Record.Size())
	l.countDrawn(t, r)
	r.setTrial(tried)
	r.chargeHole(parking.HoleBytes)
}

// chargeHole counts a drawn record's hole against its tenant's part of the set.
func (r *Record[X]) chargeHole(bytes int) {
	r.State.holeBytes = uint8(min(max(bytes, 0), math.MaxUint8))
	r.State.drawn.Tenant.HoleBytes += int(r.State.holeBytes)
}

// trial says whether a drawn record can yet show that its tenant works.
type trial uint8

const (
	tried     trial = iota // it has begun its first call, or is an earlier owner's hole
	untried                // it could run
	putOff                 // it waits for a reason of its own, maybe for days, so others must be drawn to be tried
	following              // it came in behind another of its lane
)

// trialWhile is the trial of a head that has had no call.
func trialWhile(s Status) trial {
	if s == WaitDelay || s == WaitBackoff || s == WaitLane || s == Failed {
		return putOff
	}
	return untried
}

// setTrial is for a drawn record.
func (r *Record[X]) setTrial(to trial) {
	t := r.State.drawn.Tenant
	counts := [...]*int{tried: new(int), untried: &t.Untried, putOff: &t.PutOff, following: &t.Following}
	*counts[r.State.trial]--
	*counts[to]++
	r.State.trial, t.Frugal = to, t.Frugal && t.Untried+t.Following > 0
}

// undraw undoes countDrawn, but for the record's tie to its tenant.
func (l *Ledger[X]) undraw(r *Record[X]) {
	t := r.State.drawn
	r.setTrial(tried)
	t.Leave(r.Record.Size())
	l.park.count(&r.Entry, -1)
	t.Tenant.HoleBytes, r.State.holeBytes = t.Tenant.HoleBytes-int(r.State.holeBytes), 0
}

// makeHole takes a covered record that is not claimed out of the completed set, and moves its
// tenant's entry past it. It reports whether the set had room, of which it leaves a quarter. A sound
// tenant leaves less, or the holes of others would hold it to one record at a time.
func (l *Ledger[X]) makeHole(r *Record[X]) bool {
	room := l.room() * 3 / 4
	if r.State.drawn.Sound() {
		room = l.room() * 15 / 16
	}
	bytes, ok := l.offsets.Reopen(offsetsOf(&r.Entry), room)
	if !ok {
		return false
	}
	r.State.drawn.Forget(r.Offset)
	r.chargeHole(bytes)
	l.uncover(r)
	l.commits.version++
	return true
}

// uncover lets a tenant go on beyond a record that had no hole.
func (l *Ledger[X]) uncover(r *Record[X]) {
	if t := r.State.drawn; r.State.covered {
		r.State.covered, r.Record.inSet, t.Tenant.Covered, t.Tenant.Joined = false, false, false, false
		delete(l.tenants.covered, t)
	}
}

// movedOn follows the end of a drawn record that has finished, or has joined a transaction.
func (l *Ledger[X]) movedOn(t *parking.Lane) {
	if l.isParked(t) {
		t.Moved()
		t.Tenant.Clean++
		l.learnTrouble(t)
		l.wakeReader(t)
		l.unparkIfEmpty(t)
	}
}

func (l *Ledger[X]) isParked(t *parking.Lane) bool {
	return l.parked.Tenant(ordering.Tenant(t.Name)) == t
}

func (l *Ledger[X]) learnName(t *parking.Lane, tenant *Tenant) {
	if !t.Tenant.Named {
		t.Tenant.Name, t.Tenant.Named = tenant.Name, true
		l.learnTrouble(t)
	}
}

// learnTrouble takes over what the engine knows of a parked tenant. An inherited time stays
// until the engine has an earlier one, or the tenant has moved.
func (l *Ledger[X]) learnTrouble(t *parking.Lane) {
	s := t.Tenant
	trouble, down := l.rules.Troubles[s.Name]
	down = down && s.Named
	s.Down = down && l.isHeld(s.Name)
	since := s.Since
	if down && trouble.Failing {
		since = min(cmp.Or(since, math.MaxInt64), l.notes.seconds(trouble.Since))
	} else if t.Moving() {
		since = 0
	}
	if since != s.Since {
		s.Since = since
		l.commits.version++
	}
}

// reviewTenants does for the parked tenants what time brings about.
func (l *Ledger[X]) reviewTenants(now time.Duration) {
	l.parked.SetRoom(l.setRoom())
	l.tenants.swellsAt = min(l.tenants.swellsAt, l.nextSwell())
	for _, t := range l.parked.Tenants() {
		l.learnTrouble(t)
		if t.Tenant.Rested = now-t.Tenant.FedAt >= restAfter; !l.tenants.pressed {
			t.Tenant.Holes = parking.Holes{}
		}
		t.Tenant.Frugal = t.Tenant.Frugal && now-t.Tenant.FrugalAt < frugalFor
		t.NoteStuck(now, l.parked.Stuck(t))
		switch r := l.tenants.covered[t]; {
		case r == nil || r.State.booked != unclaimed:
		case !t.Filled() && (t.InMemory().Records == 1 || !l.parked.Cramps(t)):
			l.makeHole(r)
		case t.Tenant.Passes > 0 && r.History().Failure() != nil && l.offsets.Fits(l.room()/2) && l.makeHole(r):
			t.Tenant.Passes--
		}
	}
}

// setRoom is how many bytes the completed set may take.
func (l *Ledger[X]) setRoom() int { return commit.SetBytes(l.room()) }
