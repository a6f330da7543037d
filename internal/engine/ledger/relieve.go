package ledger

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// This file parks lanes, and takes memory back from those that are parked. park.go
// has what becomes of their records from then on.

const (
	// ReviewInterval is how often a ledger wants Review, while it has records or parked lanes.
	ReviewInterval = 100 * time.Millisecond
	// After a look that parked nothing, the next waits for lookAgain, and longer for
	// a large buffer, since the looks of all partitions together walk through it.
	lookAgain     = 20 * time.Millisecond
	lookPerRecord = 2 * time.Microsecond
)

// Obstacle is why lanes that ought to be parked are not.
type Obstacle uint8

// The obstacles.
const (
	NoObstacle Obstacle = iota
	ObstacleMetadata
	ObstacleMemory
	ObstacleTransactions
	ObstacleCompaction
	ObstacleEpochs
	ObstacleUnstored
	obstacleUnknownPolicy
)

func (o Obstacle) String() string {
	return [...]string{
		"",
		"the commit metadata has no room for more parked lanes",
		"the first records of parked lanes fill half the buffer",
		"lanes are not parked with both a KeyFunc and transactions",
		"lanes are not parked with a KeyFunc on a compacted topic",
		"lanes are not parked in a log without leader epochs",
		"lanes are not parked, because the broker drops commit metadata",
		"with a KeyFunc, lanes are not parked until the topic's cleanup policy has been looked up",
	}[o]
}

// Pressure is what a ledger cannot know by itself when it considers parking.
type Pressure struct {
	// Full says that the partition has all of the buffer that it may.
	Full bool
	// Idle says that a worker has nothing to do.
	Idle bool
	// EmptiedAt is just after the start of the route's latest call that succeeded and left
	// its lane empty. In an outage there is none.
	EmptiedAt time.Duration
	// Outage says that the route's breaker is open, so that no tenant's trouble is its own.
	Outage bool
	// Floor is the offset below which records must not go back to a tenant's entry.
	Floor int64
}

// Relieve parks lanes if the partition stands still and that would help. It reports
// whether it did.
func (l *Ledger[X]) Relieve(now time.Duration, p Pressure) bool {
	bufferFull := p.Full && l.queue.Ready()+l.counts[WaitShare] == 0 && l.queue.Len() == l.queue.Sorted()
	stands := bufferFull || l.stalled
	if !stands && !l.cramped() || now < l.park.lookAt || l.rules.Ordering != ordering.Key || l.draining {
		return false
	}
	if l.rules.FixedDelay > 0 && l.AwaitsTime(now) {
		return false // what is still in the log is due later yet
	}
	l.park.lookAt = l.nextLook(now)

	situation := parking.Situation{SetFull: l.stalled || l.cramped(), More: l.end > l.offsets.Position(), Idle: p.Idle, Mixed: l.park.mix.Mixed()}
	lanes, held := l.candidates(now, p.EmptiedAt, stands)
	lanes = parking.Rank(lanes, held, situation)
	if !parking.Frees(lanes, held) {
		l.park.obstacle = NoObstacle
		return false
	}
	if l.park.obstacle = l.obstacle(l.rules.KeyFunc || l.rules.Tenancy == commit.TenantsByFunc); l.park.obstacle != NoObstacle {
		return false
	}
	room := l.laneRoom()
	if short := slices.IndexFunc(lanes, func(c parking.Candidate) bool { return c.Held.Records < entryHoles }); !stands && short >= 0 && l.tenants.pressed {
		room = min(room, max(short, l.tenants.spareEntries)) // those must not take the room in which other tenants work
	}
	if lanes = lanes[:min(len(lanes), room)]; !parking.Frees(lanes, held) || !l.parkLanes(now, lanes) {
		l.park.obstacle = ObstacleMetadata
		return false
	}
	l.park.lookAt = now
	return true
}

// laneRoom is how many more lanes may be parked. They leave a quarter of the entries to tenants,
// or one tenant's keys could take them all, and its next key would stop the partition.
func (l *Ledger[X]) laneRoom() int {
	most := l.rules.Tenancy.MaxParked(l.set.room.forWork())
	room := most - l.parked.Len()
	if l.rules.Tenancy != commit.NoTenants {
		room = min(room, most-most/4-len(l.parked.Lanes()))
	}
	return max(0, room)
}

func (l *Ledger[X]) nextLook(now time.Duration) time.Duration {
	return now + lookAgain + time.Duration(l.set.records)*lookPerRecord
}

// obstacle says what forbids parking. Under a key function a new owner checks
// the parked lanes against the log, and runs records again if they differ.
// Compaction would bring that about, and a transaction must never have it. Without
// leader epochs or stored metadata a new owner has no set, which would repeat all
// since the first parked record.
func (l *Ledger[X]) obstacle(keyFunc bool) Obstacle {
	retention, known := l.set.retention[l.name.Topic]
	switch {
	case keyFunc && l.set.room.neverCut:
		return ObstacleTransactions
	case keyFunc && !known:
		return obstacleUnknownPolicy
	case keyFunc && retention.Compacted:
		return ObstacleCompaction
	case l.offsets.LastEpoch() == commit.NoEpoch && !l.set.room.neverCut:
		return ObstacleEpochs
	case l.set.unstored:
		return ObstacleUnstored
	case !l.set.budget.HasRoom():
		return ObstacleMemory
	}
	return NoObstacle
}

// candidates describes the lanes that could be parked, and sums up what those that are not parked hold.
// Unless the whole partition stands still, only the lanes of tenants that they have cramped count.
func (l *Ledger[X]) candidates(now, emptiedAt time.Duration, whole bool) (list []parking.Candidate, held parking.Amount) {
	for line := range l.queue.Lines() {
		head := record(line.Head)
		if l.parked.Lane(line.Lane) != nil || head.Record.Kafka == nil || line.Tail.Barrier || line.Tail.State.covered {
			continue
		}
		tenant := l.entryOf(head.Record.Tenant)
		if !whole && !l.crampedByLanes(tenant) || whole && tenant != nil && tenant.Filled() && line.Len < entryHoles {
			continue // in the second case it has ceased to grow, and its entry would take more room than it frees
		}
		c := parking.Candidate{Name: line.Lane, First: head.Offset, Waited: now - head.Record.fetchedAt}
		for r := head; r != nil; r = r.Behind() {
			c.Held.Records++
			c.Held.Bytes += r.Record.Size()
		}
		if held.Add(c.Held); c.Held.Records < 2 {
			continue // its first record stays in memory anyway
		}
		if t := head.Record.Tenant; t != nil && l.isHeld(t.Name) && l.parked.Tenant(t.ID) == nil {
			continue // one entry will do for all its tenant's lanes
		}
		var since time.Duration
		c.Trouble, since = head.trouble(now)
		c.Overtaken, c.Running = emptiedAt > since, c.Trouble == parking.Busy && head.Status() == Running
		c.Brief = head.History().Round() == 2 && head.Status() != Failed && now-since < parking.Patience
		list = append(list, c)
	}
	return list, held
}

// parkLanes parks the chosen lanes, unless the completed set has no room for their records
// and their entries.
func (l *Ledger[X]) parkLanes(now time.Duration, chosen []parking.Candidate) bool {
	var ranges []commit.Range
	for _, c := range chosen {
		for r := l.Head(c.Name); r != nil; r = r.Behind() {
			ranges = append(ranges, offsetsOf(&r.Entry))
		}
	}
	if !l.offsets.Cover(ranges, l.roomBeside(l.parked.Len()+len(chosen))) {
		return false
	}
	l.commits.version++
	for _, c := range chosen {
		lane := l.parked.Park(c.Name, c.First)
		if c.Trouble != parking.Stuck {
			lane.Moved()
		}
		for r := l.Head(c.Name); r != nil; r = r.Behind() {
			l.copied.leave(r)
			l.queue.SetAside(r.node())
			if l.enlist(lane, r); r.owed() {
				lane.Add(r.Offset)
			}
		}
	}
	for _, c := range chosen {
		l.trim(l.parked.Lane(c.Name), l.set.budget.Allowance(c.Trouble != parking.Stuck))
		for r := l.Head(c.Name); r != nil; r = r.Behind() {
			r.Record.Kafka = records.Clone(r.Record.Kafka) // no sweep sees it from now on
		}
	}
	l.stalled = false
	l.notify(mail.Notice{Kind: mail.Parked, Offset: chosen[0].First, Count: int64(len(chosen))})
	l.set.mail.AdvanceBy(now + ReviewInterval)
	return true
}

// trim drops a parked lane's newest records until it is within an allowance. It
// never drops the head, nor a record that has run or is about to, nor any once a barrier is sorted.
func (l *Ledger[X]) trim(lane *parking.Lane, allowance parking.Amount) {
	var offsets []int64
	for lane.InMemory().Records > allowance.Records || lane.InMemory().Bytes > allowance.Bytes {
		r := record(l.queue.Line(lane.Name).Tail)
		if r.First() || r.State.phase != PhaseQueued || r.History().Failure() != nil || l.atBarrier() || !r.Ahead().Parked() {
			break
		}
		offsets = append(offsets, r.Offset)
		r.move(PhaseDropped, Queued)
		l.remove(r)
	}
	if len(offsets) > 0 {
		slices.Reverse(offsets)
		lane.GiveBack(offsets...)
	}
}

// Review does for the parked lanes what no event of their own brings about. If memory is tight,
// those that have more than their part give it back. It reports whether a lane has ceased to be parked.
func (l *Ledger[X]) Review(now time.Duration, tight bool) (unparked bool) {
	for _, lane := range l.parked.Lanes() {
		if !tight || l.draining || lane.InMemory().Records == 0 {
			continue
		}
		trouble, since := l.Head(lane.Name).trouble(now)
		stuck := trouble == parking.Stuck && now-since >= parking.Patience
		allowance := l.set.budget.Allowance(!stuck)
		if !stuck {
			allowance.Records = lane.InMemory().Records // it was given a read whole
		}
		l.trim(lane, allowance)
	}
	l.reviewTenants(now)
	before := l.parked.Len()
	l.unparkEmpty()
	return l.parked.Len() < before
}
