package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/records"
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
	spared  sparedRecords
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
	p.spared.set(0, n, false)
	if l := n.State.parked; l != nil {
		l.Leave(int64(n.Record.size))
		p.park.count(n, -1)
	}
	b.count(&p.held, &n.Entry, -1)
	p.queue.Remove(n)
}

// restore undoes remove. The records may now stay long, so they become copies.
func (p *partition) restore(b *buffer, nodes []*node) {
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, n := range nodes {
		if n.Record.Kafka != nil {
			n.Record.Kafka = records.Clone(n.Record.Kafka)
		}
		p.held.counts[n.State.status]++
		if l := n.State.parked; l != nil {
			l.Return(int64(n.Record.size))
			p.park.count(n, +1)
		}
		b.count(&p.held, &n.Entry, +1)
	}
	p.queue.Reinstate(nodes, func(n *node) bool { return n.State.parked != nil })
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
	case p.fetch.full && !p.fetch.seeking && !p.awaitsTime(now):
		reason = PausedByBackpressure
	}
	p.pause.set(now, reason)
}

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
