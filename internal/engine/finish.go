package engine

// This file has the two ways in which a record leaves its lane: it is finished, or
// it is dropped and left for the next owner.

// finish marks a record as finished and frees its lane.
func (e *Engine) finish(n *node) {
	p := n.State.p
	p.progress.finish(n)
	e.countFinished(n)
	e.leaveLane(n)
	p.queue.Recycle(n)
	e.changed(p)
}

// finishAtOnce finishes a record that has no output, unless something that it
// builds on may yet be undone. An abort must leave a completed set that fits, so
// in a transaction that is any result of its partition.
func (e *Engine) finishAtOnce(n *node) bool {
	p := n.State.p
	if !n.First() {
		return false
	}
	if pr := &p.progress; e.cfg.Transactional {
		if p.results.joined > 0 || !pr.finishIfFits(n) {
			return false
		}
		pr.lastingTo = max(pr.lastingTo, n.Offset+1)
		pr.resultsTo = pr.lastingTo
	}
	e.finish(n)
	return true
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
	if n.State.status == Running {
		n.State.stray = true
		p.drain.strays++
	}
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
