package engine

import (
	"slices"
	"time"
)

// wholeRetries is how often a batch fails whole before it is halved, so that
// one bad record cannot hold the others for ever.
const wholeRetries = 3

// batch is a topic's next call, while it fills. Its records are held and claimed.
type batch struct {
	topic   string
	nodes   []*node
	limit   int
	startBy time.Duration
}

func (b *batch) full() bool { return len(b.nodes) >= b.limit }

func (b *batch) admits(n *node) bool {
	return n.Record.Kafka != nil && n.Record.Invalid == nil && !b.full() && (n.State.batchLimit == 0 || len(b.nodes) < n.State.batchLimit)
}

// dueBatch returns the oldest batch that is full or has waited long enough.
func (e *Engine) dueBatch() *batch {
	for _, b := range e.batches {
		if b.full() || b.startBy <= e.now {
			return b
		}
	}
	return nil
}

func (e *Engine) startBatch(call *Call) bool {
	for e.firstTurn != nil && !slices.ContainsFunc(e.batches, (*batch).full) {
		e.fill(e.takeTurn())
	}
	b := e.dueBatch()
	if b == nil || !e.takeToken() {
		return false
	}
	e.batches = slices.DeleteFunc(e.batches, func(other *batch) bool { return other == b })
	e.begin(call, b.nodes...)
	return true
}

// fill moves p's runnable records into its topic's batch, each with the run of
// its lane that waits behind it.
func (e *Engine) fill(p *partition) {
	i := slices.IndexFunc(e.batches, func(b *batch) bool { return b.topic == p.Topic })
	b := &batch{topic: p.Topic, limit: e.cfg.BatchSize, startBy: Never}
	if i >= 0 {
		b = e.batches[i]
	}
	for !b.full() {
		n := e.next(p)
		if n == nil {
			break
		}
		if !b.admits(n) {
			e.untake(n)
			b.limit = len(b.nodes)
			break
		}
		e.join(b, n)
	}
	// b.nodes grows meanwhile, which is what follows a lane to its end.
	for at := 0; at < len(b.nodes) && p.mayRun(); at++ {
		if n := b.nodes[at]; n.State.p == p {
			e.joinBehind(b, n)
		}
	}
	if i < 0 && len(b.nodes) > 0 {
		e.batches = append(e.batches, b)
	}
	if b.full() {
		e.offerTurn(p)
	}
	e.checkFlow(p)
}

func (e *Engine) joinBehind(b *batch, ahead *node) {
	n, p := ahead.Behind(), ahead.State.p
	if n == nil || n.Held() || n.Record.Due > e.now || !b.admits(n) {
		return
	}
	if n.State.p = p; e.claim(n) {
		n.State.readyAt = runnableSince(ahead)
		p.queue.Hold(n)
		e.join(b, n)
	}
}

func (e *Engine) join(b *batch, n *node) {
	setStatus(n, WaitWorker)
	b.nodes = append(b.nodes, n)
	if n.State.batchLimit > 0 {
		b.limit = min(b.limit, n.State.batchLimit)
	}
	b.startBy = min(b.startBy, runnableSince(n)+e.cfg.BatchWait)
	if b.startBy > e.now {
		e.advanceBy(b.startBy)
	}
}

// leaveBatches takes p's records out of the batches that have not started.
func (e *Engine) leaveBatches(p *partition) {
	e.batches = slices.DeleteFunc(e.batches, func(b *batch) bool {
		b.nodes = slices.DeleteFunc(b.nodes, func(n *node) bool {
			if n.State.p != p {
				return false
			}
			e.untake(n)
			return true
		})
		return len(b.nodes) == 0
	})
}

// failBatch handles an error that names no record of a batch of size records.
// It spends no attempt: halving narrows it down to a record that fails alone.
func (e *Engine) failBatch(nodes []*node, size int, f *Failure) {
	retries := wholeRetries
	if e.cfg.MaxAttempts > 0 {
		retries = min(retries, e.cfg.MaxAttempts)
	}
	for _, n := range nodes {
		n.State.failure = f
		if !f.Free && !f.Permanent {
			n.State.tries++
		}
		if f.Permanent || !f.Free && n.State.tries >= retries {
			n.State.batchLimit = (size + 1) / 2
		}
		if n.First() && !f.Permanent {
			e.sleep(n, WaitBackoff, e.after(f.Wait))
		} else {
			e.putBack(n)
		}
	}
}
