package engine

// turns is the line of partitions that may have a runnable record. A turn is one
// call.
type turns struct {
	first, last *partition
	count       int
	// freed is the partition in which a finished record has just let a waiting one
	// come first. A lane with a queue is the longest path through the work, so that
	// partition gets an extra turn, once between its regular ones.
	freed *partition
}

// place is a partition's place in the line.
type place struct {
	next     *partition
	waiting  bool
	hadExtra bool // since its last regular turn
}

func (t *turns) any() bool { return t.first != nil }

// offer puts p at the end of the line, if it is not in it and may have work.
func (t *turns) offer(p *partition) {
	p.route.watch()
	if p.place.waiting || p.ledger.Lent() || p.ledger.Candidates() == 0 || !p.mayRun() {
		return
	}
	p.place.waiting = true
	t.count++
	if t.first == nil {
		t.first = p
	} else {
		t.last.place.next = p
	}
	t.last = p
}

// pop takes the first partition out of the line.
func (t *turns) pop() *partition {
	p := t.first
	t.count--
	t.first, p.place.next, p.place.waiting = p.place.next, nil, false
	return p
}

// begin returns the partition whose turn it is. One that has an extra turn keeps
// its place in the line.
func (t *turns) begin() *partition {
	p, extra := t.freed, t.freed != nil && t.freed.place.waiting && !t.freed.place.hadExtra
	if t.freed = nil; !extra {
		p = t.pop()
	}
	p.place.hadExtra = extra
	return p
}

// giveBack puts p in front again, to go on with its turn.
func (t *turns) giveBack(p *partition) {
	if p.place.waiting {
		return
	}
	if t.first == nil {
		t.last = p
	}
	t.count++
	t.first, p.place.next, p.place.waiting = p, t.first, true
}
