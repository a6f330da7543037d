package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
)

// Runnable reports whether Start is worth calling. It is false after a Start
// that failed, until something changes.
func (e *Engine) Runnable() bool { return e.canPick() && e.gate.open(e.now) }

// Start fills call with the next work and reports whether there was any. The
// caller must Return every call that started.
func (e *Engine) Start(now time.Duration, call *Call) bool {
	e.now = now
	e.takeBackStanding() // the clock may wait long for a processor while workers are busy
	for e.gate.open(now) {
		switch r := e.pick(); {
		case r == nil:
			return false
		case r.batched() && e.startBatch(r, call), !r.batched() && e.startRecord(r, call):
			return true
		}
	}
	return false
}

func (e *Engine) startRecord(r *route, call *Call) bool {
	for {
		if n, probe := e.nextWaited(r); n != nil {
			return e.startWaited(r, call, n, probe)
		}
		if !r.hasTurns() {
			return false
		}
		p := r.turns.begin()
		n := e.next(p)
		if n == nil {
			continue
		}
		if !e.gate.pay(e.now) {
			untake(n)
			r.turns.giveBack(p)
			e.recheck(p) // the records before n may have been left in the log
			return false
		}
		r.charge(e.now, n)
		e.begin(r, call, false, n)
		e.offerStreak(p, call)
		e.offer(p)
		return true
	}
}

// next takes and claims p's oldest record that can go to a handler now. On the
// way it deals with those that need no handler, or must wait.
func (e *Engine) next(p *partition) *node {
	for !p.ledger.Lent() && p.route.limits.Blocked() == nil && (p.mayRun() || p.ledger.Stalled() && e.relieve(p) && p.mayRun()) {
		if p.ledger.Swells() && e.relieve(p) {
			continue
		}
		n := p.ledger.Take()
		if n == nil {
			e.updatePause(p)
			if e.readAheadIsFull(p) || e.relieve(p) {
				continue
			}
			if p.route.starvedByKeyless(p) {
				e.mail.Notify(Notice{Kind: Keyless, TopicPartition: p.TopicPartition})
			}
			break
		}
		switch {
		case !e.admitTurn(n):
		case n.Record.NeedsHandler():
			if e.pass(n, false) {
				return n
			}
		case p.ledger.Count(WaitWorker) > 0:
			// A batch of p is filling, and may yet be given up. A record that needs no
			// handler must not finish ahead of it, so it ends that batch instead.
			return n
		case n.Record.Kafka == nil:
			e.succeed(n, nil)
		default:
			e.giveUp(n, n.Record.Invalid)
		}
	}
	e.recheck(p)
	return nil
}

// untake returns a record that was taken, and has not started, to the queue.
func untake(n *node) {
	n.Own().p.route.leave(n, false)
	n.Release()
}

func (e *Engine) startBatch(r *route, call *Call) bool {
	for !r.batches.anyFull() && (r.hasWaited(e.now) || r.hasTurns()) {
		switch n, probe := e.nextWaited(r); {
		case probe:
			return e.startWaited(r, call, n, true) // alone, since a batch may hide a bad record
		case n != nil:
			e.addWaited(n)
		case r.hasTurns():
			e.fill(r.turns.pop())
		}
	}
	b := r.batches.due(e.now)
	for r.rules.LatestOnly && b != nil && e.refresh(r, b) {
		b = r.batches.due(e.now)
	}
	if b == nil || !e.gate.pay(e.now) {
		return false
	}
	r.batches.remove(b)
	e.begin(r, call, false, b.nodes...)
	return true
}

// fill moves p's runnable records into its topic's batch, each with the run of
// its lane that waits behind it.
func (e *Engine) fill(p *partition) {
	b := p.route.batches.of(p.Topic)
	for !b.full() {
		n := e.next(p)
		if n == nil {
			break
		}
		if !b.admits(n) {
			untake(n)
			b.close()
			break
		}
		p.route.charge(e.now, n)
		b.add(n)
	}
	e.extend(b, p, 0)
}

// addWaited adds a record from nextWaited to its topic's batch, or ends that batch.
func (e *Engine) addWaited(n *node) {
	p := n.Own().p
	b := p.route.batches.of(p.Topic)
	if !b.admits(n) {
		e.postpone(n)
		b.close()
		return
	}
	headsFirst := n.Status() == WaitShare && p.ledger.Count(WaitBackoff) > 0
	p.route.charge(e.now, n)
	switch b.add(n); {
	case !headsFirst:
		e.extend(b, p, len(b.nodes)-1)
	case p.route.hasTurns() || p.route.tenantsHaveNext(e.now, false):
		// A lane that ran far ahead would keep a failing tenant from being parked. While nothing
		// fails, whole lanes are better, since they leave the other heads to other workers.
		e.extend(b, p, len(b.nodes))
	default:
		e.extend(b, p, 0)
	}
}

// extend adds what waits behind p's records in b, from that index on.
func (e *Engine) extend(b *batch, p *partition, from int) {
	// b.nodes grows meanwhile, which is what follows a lane to its end.
	for at := from; at < len(b.nodes) && p.mayRun(); at++ {
		if n := b.nodes[at]; n.Own().p == p {
			e.addBehind(b, n)
		}
	}
	p.route.batches.keep(b)
	if b.startBy > e.now {
		e.mail.AdvanceBy(b.startBy)
	}
	if b.full() {
		p.route.turns.offer(p)
	}
	e.recheck(p)
}

// addBehind adds the next record of ahead's lane to b, if it may run with it.
func (e *Engine) addBehind(b *batch, ahead *node) {
	e.replaceBehind(ahead)
	if n := ahead.Behind(); n != nil && n.Phase() == ledger.PhaseQueued && b.admits(n) && e.admitBehind(n) {
		n.Take()
		n.Own().p.route.charge(e.now, n)
		b.add(n)
	}
}
