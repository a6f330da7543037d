package engine

import "time"

// Runnable reports whether Start is worth calling. It is false after a Start
// that failed, until something changes.
func (e *Engine) Runnable() bool {
	for _, r := range e.routes.all {
		if e.routes.mayStart(e.now, r, e.calls.limit) {
			return e.gate.open(e.now)
		}
	}
	return e.blocksLimits() != nil && e.gate.open(e.now)
}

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
			if r.latestOnly {
				for _, n := range call.nodes {
					n.State.p.held.versions.begin(n)
				}
			}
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
			p.untake(n)
			r.turns.giveBack(p)
			return false
		}
		r.charge(e.now, n)
		e.begin(r, call, false, n)
		e.offerStreak(p, call)
		r.turns.offer(p)
		e.flow.recheck(p)
		return true
	}
}

// next takes and claims p's oldest record that can go to a handler now. On the
// way it deals with those that need no handler, or must wait.
func (e *Engine) next(p *partition) *node {
	for !p.lent && p.route.limits.Blocked() == nil && (p.mayRun() || p.progress.full && e.parker.relieve(e.now, p) && p.mayRun()) {
		n := e.parker.take(p)
		if n == nil {
			p.updatePause(e.now, &e.gate.pauses)
			if e.readAheadIsFull(p) || e.parker.relieve(e.now, p) {
				continue
			}
			if p.route.starvedByKeyless(p) {
				e.mail.notify(Notice{Kind: Keyless, TopicPartition: p.TopicPartition})
			}
			break
		}
		n.State.p = p
		if p.skips.bars(n) {
			e.wait(n, wait{WaitLane, Never}) // its skip takes it from there
			continue
		}
		if retryAt := p.progress.notes.recall(n); retryAt > e.now {
			e.wait(n, wait{WaitBackoff, retryAt})
			continue
		}
		if p.held.versions != nil && e.keepLatest(n) {
			continue
		}
		switch w := e.gate.check(e.now, n); {
		case w != wait{}:
			e.wait(n, w)
		case e.buffer.output.tight() && e.buffer.output.stops(n, len(e.owned.all)):
			p.queue.Release(n)
			e.stopForOutput(p)
		case !e.claim(n):
			p.queue.Release(n)
			p.progress.full = true
		case needsHandler(n):
			if e.pass(n, false) {
				return n
			}
		case p.held.counts[WaitWorker] > 0:
			// A batch of p is filling, and may yet be given up. A record that needs no
			// handler must not finish ahead of it, so it ends that batch instead.
			return n
		case n.Record.Kafka == nil:
			e.succeed(n, nil)
		default:
			e.giveUp(n, n.Record.Invalid)
		}
	}
	e.flow.recheck(p)
	return nil
}

// claim asks the completed set for room for n.
func (e *Engine) claim(n *node) bool {
	p := n.State.p
	ok := p.progress.claim(n)
	if p.pause.noteClaim(n.Offset, ok) {
		p.updatePause(e.now, &e.gate.pauses)
	}
	return ok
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
	for r.latestOnly && b != nil && e.refresh(r, b) {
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
			p.untake(n)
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
	p := n.State.p
	b := p.route.batches.of(p.Topic)
	if !b.admits(n) {
		e.postpone(n)
		b.close()
		return
	}
	p.route.charge(e.now, n)
	b.add(n)
	e.extend(b, p, len(b.nodes)-1)
}

// extend adds what waits behind p's records in b, from that index on.
func (e *Engine) extend(b *batch, p *partition, from int) {
	// b.nodes grows meanwhile, which is what follows a lane to its end.
	for at := from; at < len(b.nodes) && p.mayRun(); at++ {
		if n := b.nodes[at]; n.State.p == p {
			e.addBehind(b, n)
		}
	}
	p.route.batches.keep(b)
	if b.startBy > e.now {
		e.mail.advanceBy(b.startBy)
	}
	if b.full() {
		p.route.turns.offer(p)
	}
	e.flow.recheck(p)
}

// addBehind adds the next record of ahead's lane to b, if it may run with it.
func (e *Engine) addBehind(b *batch, ahead *node) {
	e.replaceBehind(ahead)
	n, p := ahead.Behind(), ahead.State.p
	if n == nil || replaced(n) || n.Held() || p.skips.bars(n) || n.Record.Due > e.now || !b.admits(n) {
		return
	}
	if n.State.p = p; !p.route.ask(e.now, n) || !e.claim(n) {
		p.route.leave(n, false)
	} else {
		p.route.charge(e.now, n)
		n.State.readyAt = runnableSince(ahead)
		p.queue.Hold(n)
		b.add(n)
	}
}
