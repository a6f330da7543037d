package engine

import (
	"fmt"

	"github.com/sluice/sluice/commit"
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
	topicID [16]byte
	tenure  rebalance.Tenure
	offsets *commit.Tracker
	queue   ordering.Queue[Record, state]
	counts  [Statuses]int // held records; counts[queued] means nothing
	bytes   int64
	keyless int   // records in the lane of null keys
	end     int64 // of the log, or -1

	nextTurn *partition
	inTurns  bool
	hadExtra bool // it had an extra turn since its last regular one
	// crowded: the completed set has no room for the oldest runnable record.
	crowded bool
	// unfit are results that a transaction cannot take until the set has room.
	unfit []*Send

	partitionCommit
	partitionFlow
	partitionPause
	partitionCopy
}

func (p *partition) active() bool { return p.tenure.Phase() == rebalance.Active }

// mayRun reports whether anything but its own records keeps p from starting one.
func (p *partition) mayRun() bool {
	return p.active() && !p.userPaused && !p.crowded && p.committedVersion >= p.neededVersion
}

// finish marks a record as finished and frees its lane.
func (e *Engine) finish(n *node) {
	p := n.State.p
	p.offsets.Finish(offsetsOf(n))
	p.version++
	if n.Record.Kafka != nil {
		e.totals.Finished++
	}
	if next := n.Behind(); next != nil {
		next.State.readyAt, e.freed = e.now, p
	}
	e.remove(p, n)
	p.queue.Recycle(n)
	e.changed(p)
}

// putBack returns a held record to the queue, to run again.
func (e *Engine) putBack(n *node) {
	p := n.State.p
	unclaim(n)
	setStatus(n, queued) // its call, if it had one, has returned
	if p.active() {
		n.State.readyAt = e.now
		p.queue.Release(n)
	} else {
		e.drop(p, n)
	}
	e.changed(p)
}

// park keeps a held record, and so its lane, out of the queue.
func (e *Engine) park(n *node, why Status) {
	p := n.State.p
	if !p.active() {
		e.putBack(n)
		return
	}
	unclaim(n)
	setStatus(n, why)
	e.changed(p)
}

func unclaim(n *node) {
	if n.State.claimed {
		n.State.claimed = false
		n.State.p.offsets.Unclaim(offsetsOf(n))
	}
}

// drop forgets an unfinished record. It still holds the commit back.
func (e *Engine) drop(p *partition, n *node) {
	if n.State.status == Running {
		e.closeLane(n)
	}
	n.State.dropped = true
	e.remove(p, n)
}

func (e *Engine) remove(p *partition, n *node) {
	p.counts[n.State.status]--
	if p.lastCopied == n {
		p.lastCopied = n.Older()
	}
	e.account(p, &n.Entry, -1)
	p.queue.Remove(n)
}

// account adds an entry to the buffer's sums, or with sign -1 takes it out.
func (e *Engine) account(p *partition, entry *Entry, sign int) {
	size := int64(sign) * int64(entry.Record.size)
	p.bytes += size
	e.bytes += size
	e.records += sign
	if entry.Lane == ordering.Keyless {
		p.keyless += sign
	}
}

// changed follows any change to p's records or claims.
func (e *Engine) changed(p *partition) {
	if !p.active() {
		e.stepTenure(p)
		return
	}
	p.crowded = false // until the next Start has tried again
	e.offerTurn(p)
	e.checkFlow(p)
}
