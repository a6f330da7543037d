package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// This file parks lanes, and takes memory back from those that are parked. park.go
// has what becomes of their records from then on.

const (
	// reviewInterval is how often partitions that stand still are looked at.
	reviewInterval = 100 * time.Millisecond
	// After a look that parked nothing, the next waits for lookAgain, and longer for
	// a large buffer, since a look walks through it.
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

// MetadataDropped notes that the broker accepts commit metadata and does not keep it.
func (e *Engine) MetadataDropped() { e.parker.unstored = true }

// relieve parks lanes of p if it stands still and that would help. It reports
// whether it did.
func (pk *parker) relieve(now time.Duration, p *partition) bool {
	bufferFull := p.fetch.full && p.queue.Ready() == 0 && p.queue.Len() == p.queue.Sorted()
	if !bufferFull && !p.progress.full || now < p.park.lookAt ||
		p.route.ordering != ordering.Key || !p.active() || p.pause.reason == PausedByUser {
		return false
	}
	if p.route.fixedDelay && p.awaitsTime(now) {
		return false // what is still in the log is due later yet
	}
	p.park.lookAt = now + lookAgain + time.Duration(p.queue.Sorted())*lookPerRecord

	situation := parking.Situation{SetFull: p.progress.full, More: p.fetch.end > p.progress.offsets.Position(), Mixed: p.park.mix.Mixed()}
	lanes := candidates(now, p)
	room := commit.MaxParked(p.progress.room.forWork()) - p.progress.parked.Len()
	wanted := len(parking.Choose(slices.Clone(lanes), situation, len(lanes))) > 0
	if !wanted {
		p.park.obstacle = NoObstacle
		return false
	}
	if p.park.obstacle = pk.obstacle(p); p.park.obstacle != NoObstacle {
		return false
	}
	if chosen := parking.Choose(lanes, situation, max(0, room)); len(chosen) == 0 || !pk.park(now, p, chosen) {
		p.park.obstacle = ObstacleMetadata
		return false
	}
	p.park.lookAt = now
	return true
}

// obstacle says what forbids parking on p. Under a key function a new owner checks
// the parked lanes against the log, and runs records again if they differ.
// Compaction would bring that about, and a transaction must never have it. Without
// leader epochs or stored metadata a new owner has no set, which would repeat all
// since the first parked record.
func (pk *parker) obstacle(p *partition) Obstacle {
	retention, known := pk.retention[p.Topic]
	switch keyFunc := p.route.keyFunc; {
	case keyFunc && p.progress.room.neverCut:
		return ObstacleTransactions
	case keyFunc && !known:
		return obstacleUnknownPolicy
	case keyFunc && retention.Compacted:
		return ObstacleCompaction
	case p.progress.offsets.LastEpoch() == commit.NoEpoch && !p.progress.room.neverCut:
		return ObstacleEpochs
	case pk.unstored:
		return ObstacleUnstored
	case !pk.budget.HasRoom():
		return ObstacleMemory
	}
	return NoObstacle
}

// candidates describes p's lanes that are not parked.
func candidates(now time.Duration, p *partition) (list []parking.Candidate) {
	for line := range p.queue.Lines() {
		head := line.Head
		if p.progress.parked.Lane(line.Lane) != nil || head.Record.Kafka == nil || line.Tail.Barrier {
			continue
		}
		c := parking.Candidate{Name: line.Lane, First: head.Offset, Waited: now - head.Record.fetchedAt}
		for n := head; n != nil; n = n.Behind() {
			c.Held.Records++
			c.Held.Bytes += int64(n.Record.size)
		}
		var since time.Duration
		c.Trouble, since = lane(line).trouble(now)
		c.Overtaken = p.route.emptiedAt > since
		c.Brief = head.State.attempts+head.State.tries == 1 && head.State.status != Failed && now-since < parking.Patience
		list = append(list, c)
	}
	return list
}

// park parks the chosen lanes, unless the completed set has no room for them.
func (pk *parker) park(now time.Duration, p *partition, chosen []parking.Candidate) bool {
	var ranges []commit.Range
	for _, c := range chosen {
		for n := p.lane(c.Name).Head; n != nil; n = n.Behind() {
			ranges = append(ranges, offsetsOf(n))
		}
	}
	if !p.progress.coverLanes(ranges, len(chosen)) {
		return false
	}
	for _, c := range chosen {
		l := p.progress.parked.Park(c.Name, c.First)
		if c.Trouble != parking.Stuck {
			l.Moved()
		}
		for n := p.lane(c.Name).Head; n != nil; n = n.Behind() {
			p.copied.leave(n)
			p.queue.SetAside(n)
			if pk.adopt(p, l, n); !n.State.inCommit {
				l.Add(n.Offset)
			}
		}
	}
	for _, c := range chosen {
		pk.trim(p, p.progress.parked.Lane(c.Name), pk.budget.Allowance(c.Trouble != parking.Stuck))
		for n := p.lane(c.Name).Head; n != nil; n = n.Behind() {
			n.Record.Kafka = records.Clone(n.Record.Kafka) // the copier no longer sees it
		}
	}
	p.progress.full = false
	pk.mail.notify(Notice{Kind: Parked, TopicPartition: p.TopicPartition, Offset: chosen[0].First, Count: int64(len(chosen))})
	pk.mail.advanceBy(now + reviewInterval)
	return true
}

// trim drops a parked lane's newest records until it is within an allowance. It
// never drops the head, nor a record that has run or is about to.
func (pk *parker) trim(p *partition, l *parking.Lane, allowance parking.Amount) {
	var offsets []int64
	for l.InMemory().Records > allowance.Records || l.InMemory().Bytes > allowance.Bytes {
		n := p.lane(l.Name).Tail
		if n.First() || n.Held() || n.State.failure != nil || n.Ahead().State.parked == nil {
			break
		}
		offsets = append(offsets, n.Offset)
		p.remove(pk.buffer, n)
	}
	if len(offsets) > 0 {
		slices.Reverse(offsets)
		l.GiveBack(offsets...)
	}
}

// reclaim takes memory back from p's parked lanes that have more than their part.
func (pk *parker) reclaim(now time.Duration, p *partition) {
	for _, l := range p.progress.parked.Lanes() {
		if l.InMemory().Records == 0 {
			continue
		}
		trouble, since := p.lane(l.Name).trouble(now)
		stuck := trouble == parking.Stuck && now-since >= parking.Patience
		allowance := pk.budget.Allowance(!stuck)
		if !stuck {
			allowance.Records = l.InMemory().Records // it was given a read whole
		}
		pk.trim(p, l, allowance)
	}
}

// reviewParking does for each partition what no event of its own brings about:
// time makes lanes qualify, and others' needs make them give memory back.
func (e *Engine) reviewParking() {
	if e.now < e.parker.reviewAt {
		return
	}
	e.parker.reviewAt = e.now + reviewInterval
	tight := e.parker.budget.Tight()
	for _, p := range e.owned.all {
		if tight && p.active() {
			e.parker.reclaim(e.now, p)
		}
		lanes := p.progress.parked.Len()
		if e.parker.unparkEmpty(p); p.progress.parked.Len() < lanes || e.parker.relieve(e.now, p) {
			e.changed(p)
		}
		if p.progress.parked.Len() > 0 && p.reread.next(p, &e.reader.pace).wanted {
			e.mail.raise(SignalReads)
		}
	}
	e.flow.checkRoom()
}
