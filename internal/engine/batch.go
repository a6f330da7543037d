package engine

import (
	"slices"
	"time"
)

// batch is a topic's next call, while it fills. Its records are held and claimed.
type batch struct {
	topic   string
	nodes   []*node
	limit   int
	wait    time.Duration
	startBy time.Duration
}

func (b *batch) full() bool { return len(b.nodes) >= b.limit }

// close makes b full as it is.
func (b *batch) close() { b.limit = len(b.nodes) }

func (b *batch) admits(n *node) bool {
	return n.Record.NeedsHandler() && !b.full() && (company(n) == 0 || len(b.nodes) < company(n))
}

func (b *batch) add(n *node) {
	n.Batch()
	b.nodes = append(b.nodes, n)
	if company(n) > 0 {
		b.limit = min(b.limit, company(n))
	}
	b.startBy = min(b.startBy, n.ReadyAt()+b.wait)
}

// batcher holds a route's batches that have not started, one for each topic.
type batcher struct {
	size    int // 0 when records run one by one
	wait    time.Duration
	filling []*batch // oldest first; none is empty
}

// of returns a topic's batch, or a new one that counts only after keep.
func (bs *batcher) of(topic string) *batch {
	if i := slices.IndexFunc(bs.filling, func(b *batch) bool { return b.topic == topic }); i >= 0 {
		return bs.filling[i]
	}
	return &batch{topic: topic, limit: bs.size, wait: bs.wait, startBy: Never}
}

func (bs *batcher) keep(b *batch) {
	if len(b.nodes) > 0 && !slices.Contains(bs.filling, b) {
		bs.filling = append(bs.filling, b)
	}
}

func (bs *batcher) remove(b *batch) {
	bs.filling = slices.DeleteFunc(bs.filling, func(other *batch) bool { return other == b })
}

func (bs *batcher) anyFull() bool { return slices.ContainsFunc(bs.filling, (*batch).full) }

// due returns the oldest batch that is full or has waited long enough, or nil.
func (bs *batcher) due(now time.Duration) *batch {
	for _, b := range bs.filling {
		if b.full() || b.startBy <= now {
			return b
		}
	}
	return nil
}

// nextDue is when the next batch will have waited long enough, or Never.
func (bs *batcher) nextDue(now time.Duration) time.Duration {
	next := Never
	for _, b := range bs.filling {
		if b.startBy > now {
			next = min(next, b.startBy)
		}
	}
	return next
}

// withdraw returns p's records to its queue.
func (bs *batcher) withdraw(p *partition) {
	bs.filling = slices.DeleteFunc(bs.filling, func(b *batch) bool {
		b.nodes = slices.DeleteFunc(b.nodes, func(n *node) bool {
			if n.Own().p != p {
				return false
			}
			untake(n)
			return true
		})
		return len(b.nodes) == 0
	})
}
