package engine

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/records"
)

// What output takes in memory beside its content. Each record exists twice, as
// sluice keeps it and as the client holds it, with the client's bookkeeping.
const (
	sendOverhead   = 512
	outputOverhead = 640
	headerOverhead = 112
	// letterOverhead covers the headers that a dead letter gets, but for its error.
	letterOverhead = 2048
	// joinedOverhead is for an input that has left the queue but is still kept.
	joinedOverhead = 384
)

// outputRoom sums up the output that is not yet safe, and says whom it stops.
//
// Output may take half of the buffer. Beyond that, a partition starts no more
// calls while it has more than its equal share of that half, so output that is
// held stops only its own partition. Each partition may pass its share by what
// its running calls emit. To bound that over many partitions, all stop at three
// halves, toward which no partition counts for more than one.
type outputRoom struct {
	half int64

	bytes, capped int64
	joined        int64 // the part that a commit would free
}

func (r *outputRoom) add(p *partition, bytes int64, joined bool) {
	r.capped += min(p.output+bytes, r.half) - min(p.output, r.half)
	p.output, r.bytes = p.output+bytes, r.bytes+bytes
	if joined {
		r.joined += bytes
	}
}

// tight reports whether output may stop anything.
func (r *outputRoom) tight() bool { return r.bytes > r.half }

func (r *outputRoom) full() bool { return r.tight() && r.capped >= 3*r.half }

// pressing reports whether a commit should come early, to make room in time.
func (r *outputRoom) pressing() bool { return r.joined > r.half/2 || r.joined > 0 && r.full() }

// stops reports whether n may not start while room is tight, among that many
// partitions. A partition's oldest record may, if results are waiting that
// nothing else would free.
func (r *outputRoom) stops(n *node, partitions int) bool {
	p := n.Own().p
	if n.Older() == nil && p.output > 0 && p.ledger.Joined() == 0 {
		return false
	}
	return r.full() || p.output > r.half/int64(partitions)
}

// stallForOutput keeps n's partition from starting more, until its output or the sum has fallen.
func (e *Engine) stallForOutput(n *node) {
	if e.stall(n); n.Own().p.ledger.Joined() > 0 || e.output.pressing() {
		e.schedule.hurry()
	}
}

func outputCost(r *kgo.Record) int64 {
	return int64(records.Size(r) + outputOverhead + headerOverhead*len(r.Headers))
}

// charge counts s against its partitions, in place of what it counted before.
func (e *Engine) charge(s *Send, joined bool) {
	cost := int64(sendOverhead)
	for _, r := range s.Output {
		cost += outputCost(r)
	}
	if s.Dead != nil {
		cost += outputCost(s.Dead.Source) + letterOverhead + int64(len(s.Dead.Failure.Text))
	}
	for _, n := range s.nodes {
		if joined && !n.Barrier {
			cost += n.Record.Size() + joinedOverhead
		}
	}
	e.setCharge(s, cost/int64(len(s.partitions)), joined)
}

func (e *Engine) uncharge(s *Send) { e.setCharge(s, 0, false) }

func (e *Engine) setCharge(s *Send, charge int64, joined bool) {
	room := &e.output
	wasFull := room.full()
	for _, p := range s.partitions {
		room.add(p, -s.charge, s.chargedJoined)
		room.add(p, charge, joined)
	}
	s.charge, s.chargedJoined = charge, joined
	if !room.tight() || wasFull && !room.full() {
		e.unstall()
	}
	e.flow.Use(e.usage())
}
