package engine

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/rebalance"
)

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

func (tp TopicPartition) String() string { return fmt.Sprintf("%s/%d", tp.Topic, tp.Partition) }

// partition is one assignment of a partition. When it comes back it gets a new
// one, so a stale result or commit can only reach a released value.
type partition struct {
	TopicPartition
	serial    uint64 // of the assignment
	route     *route
	ownership rebalance.Ownership
	drain     drain
	queue     ordering.Queue[Record, state]
	progress  progress
	lent      bool // its next unsorted records are in a streak

	// What other parts of the engine keep for each partition.
	held    held
	place   place
	fetch   fetchState
	pause   pauseState
	park    parkState
	reread  rereadState
	copied  copyMark
	skips   skips
	results results
}

func (p *partition) active() bool { return p.ownership.Phase() == rebalance.Active }

// mayRun reports whether p may start a record, if it has a runnable one.
func (p *partition) mayRun() bool {
	return p.active() && !p.pause.byUser && p.progress.allowsStart() && !p.results.stopped
}

func (p *partition) lane(name ordering.Lane) lane { return lane(p.queue.Line(name)) }

// ownRecords and ownBytes are what counts against p's share of the buffer.
func (p *partition) ownRecords() int64 { return int64(p.queue.Len()) - p.park.memory.Records }
func (p *partition) ownBytes() int64   { return p.held.bytes - p.park.memory.Bytes }

// untake returns a record that was taken, and has not started, to the queue.
func (p *partition) untake(n *node) {
	p.route.leave(n, false)
	p.progress.unclaim(n)
	setStatus(n, queued)
	p.queue.Release(n)
}

// remove takes a sorted record out of memory.
func (p *partition) remove(b *buffer, n *node) {
	p.held.counts[n.State.status]--
	p.copied.leave(n)
	if l := n.State.parked; l != nil {
		l.Leave(int64(n.Record.size))
		p.park.memory.Records--
		p.park.memory.Bytes -= int64(n.Record.size)
	}
	b.count(&p.held, &n.Entry, -1)
	p.queue.Remove(n)
}

// updatePause follows any change to what may hold p back.
func (p *partition) updatePause(now time.Duration, user *pauses) {
	reason := NotPaused
	switch {
	case !p.active():
	case user.all || p.pause.byUser:
		reason = PausedByUser
	case p.pause.setFull:
		reason = PausedByMetadata
	case p.fetch.full && !p.fetch.seeking:
		reason = PausedByBackpressure
	}
	p.pause.set(now, reason)
}

// finish marks a record as finished and frees its lane.
func (e *Engine) finish(n *node) {
	p := n.State.p
	p.progress.finish(n)
	e.countFinished(n)
	e.leaveLane(n)
	p.queue.Recycle(n)
	e.changed(p)
}

// countFinished counts a record once, even if an abort brings it back.
func (e *Engine) countFinished(n *node) {
	if n.Record.Kafka != nil && !n.State.counted {
		n.State.counted = true
		n.State.p.route.totals.Finished++
		if n.State.replaced {
			n.State.p.route.totals.Replaced++
		}
		if n.State.skipped {
			n.State.p.route.totals.Skipped++
		}
	}
}

// leaveLane lets n's lane go on without it.
func (e *Engine) leaveLane(n *node) {
	e.handOn(n)
	p, next, parked := n.State.p, n.Behind(), n.State.parked
	p.skips.left(n, p.progress.version)
	if next != nil {
		if !next.Held() {
			next.State.readyAt, p.route.turns.freed = e.now, p
		}
	} else if n.State.failure == nil {
		p.route.emptiedAt = max(p.route.emptiedAt, n.State.startedAt+1)
	}
	p.progress.notes.left(n)
	if p.remove(&e.buffer, n); p.held.counts[WaitOutput] > 0 {
		e.outbox.offerAfter(p, next)
	}
	if parked == nil {
		p.park.mix.Finished(next == nil)
	} else {
		parked.Moved()
		if p.reread.wake(&e.mail, p, parked); parked.InMemory().Records == 0 {
			e.mail.raise(SignalReads) // another lane may have waited for the memory
		}
		e.parker.unparkIfEmpty(p, parked)
	}
}

// drop forgets an unfinished record. It still holds the commit back.
// undoSpoiled must follow.
func (e *Engine) drop(p *partition, n *node) {
	e.spoilFor(n)
	if n.State.status == Running && !n.State.spoiled {
		e.calls.closed.close(n)
	} else {
		p.route.leave(n, false)
	}
	e.timers.clear(n)
	n.State.dropped = true
	p.progress.drop(n)
	p.remove(&e.buffer, n)
}

// dropFrom drops the unsorted records from offset up, and the sorted ones that
// are chosen.
func (e *Engine) dropFrom(p *partition, offset int64, chosen func(*node) bool) {
	for entry := range p.queue.Unsorted(offset) {
		e.buffer.count(&p.held, entry, -1)
	}
	p.queue.DropUnsorted(offset)
	for n := p.queue.Newest(); n != nil && n.Offset >= offset; {
		older := n.Older()
		if chosen(n) {
			e.drop(p, n)
		}
		n = older
	}
	for _, l := range p.progress.parked.Lanes() {
		for n := p.lane(l.Name).Tail; n != nil && n.Offset >= offset; {
			ahead := n.Ahead()
			if n.State.parked != nil && chosen(n) {
				e.drop(p, n)
			}
			n = ahead
		}
	}
	e.undoSpoiled()
}

func everyRecord(*node) bool { return true }

// changed follows any change to p's records or claims.
func (e *Engine) changed(p *partition) {
	if !p.active() {
		e.stepDrain(p)
		return
	}
	p.skips.stir(e.now, &e.mail)
	p.progress.full, p.results.stopped = false, false // until the next Start has tried again
	p.route.turns.offer(p)
	e.flow.recheck(p)
}
